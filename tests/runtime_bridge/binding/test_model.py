import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from runtime_bridge import ArgumentError, BridgeError, Model
from runtime_bridge.binding.interruptible import Relay
from runtime_bridge.binding.models import label_of_seed
from tests.support import cases
from tests.support.cases import relative_error
from tests.support.commands import succeeds


@pytest.fixture(scope="module")
def conditional(converted):
    return Model(converted("updown_class_cond"), "cpu")


@settings(max_examples=15)
@given(
    st.sampled_from(["conv_resample", "additive_non_square", "grey"]),
    st.sampled_from(["f32", "f16", "bf16", "q8_0", "q5_0", "q4_0"]),
    st.tuples(st.integers(1, 3), st.integers(2, 9), st.integers(1, 9)),
    st.integers(1, 5),
)
def test_tuned_equals_portable_at_any_size(converted, name, weight_type, size, threads):
    tuned = Model(converted(name, weight_type), "cpu", threads, precision="exact")
    portable = Model(tuned.path, "cpu", 1, "portable")
    batch, height, width = size
    x = np.random.default_rng(size).standard_normal(
        (batch, tuned.info.channels, 4 * height, 4 * width)
    )
    t = np.linspace(0.5, 990, batch)
    assert relative_error(tuned.forward(x, t), portable.forward(x, t)) < 1e-4


def test_a_seed_gives_its_image_whatever_the_batch_and_threads(converted, conditional):
    options = {"sampler": "ddpm", "steps": 3}
    together = conditional.sample(5, seed=10, batch_size=3, **options)
    alone = Model(converted("updown_class_cond"), "cpu", threads=3)
    for i in (0, 4):
        label = label_of_seed(10 + i, 1000)
        np.testing.assert_array_equal(
            alone.sample(seed=10 + i, labels=label, **options)[0], together[i]
        )


@pytest.mark.parametrize("steps", [2, 7, 45, 333, 1000])
def test_any_number_of_steps(model, steps):
    assert model.plan(steps=steps).steps == steps


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpmpp2m"])
def test_one_step_gives_the_estimate_from_pure_noise(model, sampler):
    x = model.noise(3).astype(np.float64)
    alpha_bar = np.prod(1 - model.schedule.betas)
    x0 = (x - (1 - alpha_bar) ** 0.5 * model.forward(x, 999)[:, :3]) / alpha_bar**0.5
    np.testing.assert_allclose(model.sample(1, 3, sampler, steps=1), x0.clip(-1, 1), atol=1e-5)


def test_skipped_steps_add_the_noise_of_ddim_with_eta_1(tmp_path):
    """guided-diffusion's large variance would leave speckle. A respacing keeps it all the same."""
    flags = {"model_var_type": "fixed_large"}
    convert.to_gguf(cases.DIGITS, tmp_path / "a.gguf", flags=flags, config=cases.DIGITS_FLAGS)
    model = Model(tmp_path / "a.gguf", "cpu", precision="exact")
    clean = model.sample(sampler="ddim", eta=1, steps=10)
    assert relative_error(model.sample(sampler="ddpm", steps=10), clean) < 1e-4
    assert relative_error(model.sample(sampler="ddpm", respacing="10"), clean) > 1e-2


def test_clip_denoised_reaches_the_sampler(tmp_path, model):
    flags = {"clip_denoised": False}
    convert.to_gguf(cases.DIGITS, tmp_path / "a.gguf", flags=flags, config=cases.DIGITS_FLAGS)
    unclipped = Model(tmp_path / "a.gguf", "cpu")
    assert np.abs(model.sample(steps=1)).max() <= 1 < np.abs(unclipped.sample(steps=1)).max()


def test_guidance_chooses_the_digit(model, guide):
    labels = np.arange(100) % 10
    images = model.sample(
        100, sampler="ddpm", steps=50, labels=labels, classifier=guide, classifier_scale=3
    )
    assert np.mean(guide.logits(images, 0).argmax(1) == labels) >= 0.8


@pytest.mark.parametrize("sampler", [None, "ddim", "dpmpp2m"])
def test_guidance_does_not_blow_up_at_the_noisiest_step(model, guide, sampler):
    images = model.sample(
        10, sampler=sampler, steps=30, labels=range(10), classifier=guide, classifier_scale=3
    )
    assert np.mean(images > 0.99) < 0.2  # a run that has blown up is all black and white
    assert np.sum(guide.logits(images, 0).argmax(1) == np.arange(10)) >= 7


def test_an_upsampler_enlarges_by_its_factor(converted):
    upsampler = Model(converted("upsampler"), "cpu")
    assert upsampler.sample(2, steps=1, low_res=np.zeros((1, 3, 4, 6))).shape == (2, 3, 16, 24)
    with pytest.raises(ArgumentError, match="give it low-resolution images"):
        upsampler.sample()
    with pytest.raises(ArgumentError, match="from -1 to 1"):
        upsampler.sample(low_res=np.full((1, 3, 4, 4), 200.0))
    with pytest.raises(ArgumentError, match="2 images for 3 samples"):
        upsampler.sample(3, low_res=np.zeros((2, 3, 4, 4)))


def test_progress_counts_up_and_an_exception_from_it_cancels(model):
    seen = []
    model.sample(3, steps=4, batch_size=2, progress=lambda *counts: seen.append(counts))
    assert (sorted(seen), seen[-1]) == (seen, (12, 12))
    with pytest.raises(ZeroDivisionError):
        model.sample(10_000, steps=1000, progress=lambda *_: 1 / 0)
    assert np.isfinite(model.sample(steps=2)).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"labels": 1000}, "class 1000 is out of range; use 0 to 999"),
        ({"labels": [-1]}, "out of range"),
        ({"labels": [2**32 + 1]}, "out of range"),
        ({"labels": [1.5]}, "out of range"),
        ({"labels": [1, 2]}, "one for each image"),
        ({"num_samples": 0}, "whole number"),
        ({"num_samples": 2**31 - 1, "height": 8192, "width": 8192}, "memory"),
        ({"num_samples": 2**31 - 1, "labels": 1}, "memory"),
        ({"seed": 2**64}, "whole number"),
        ({"sampler": "plms"}, "unknown sampler"),
        ({"steps": 1001}, "use 1 to 1000"),
        ({"steps": 2**32 + 5}, "whole number"),
        ({"steps": 5, "respacing": "5"}, "leave one out"),
        ({"respacing": "ddim45"}, "no whole stride"),
        ({"respacing": "ddim0"}, "no whole stride"),
        ({"respacing": "600,1"}, "section of 500"),
        ({"respacing": "0"}, "leaves no steps"),
        ({"respacing": "ten"}, "not understood"),
        ({"eta": float("nan")}, "use 0 to 1"),
        ({"eta": "much"}, "use a number"),
        ({"eta": 0.5, "sampler": "ddpm"}, "has no eta"),
        ({"width": 30}, "multiples of 4"),
        ({"low_res": np.zeros((1, 3, 8, 8))}, "no upsampler"),
        ({"classifier": "classifier.gguf"}, "not a Classifier"),
    ],
)
def test_bad_options(conditional, options, cause):
    with pytest.raises(BridgeError, match=cause):
        conditional.sample(**options)


@pytest.mark.parametrize(
    ("shape", "t", "y", "cause"),
    [
        ((1, 3, 8, 8), 0, None, "needs a class"),
        ((3, 8, 8), 0, 0, "batch, channels"),
        ((1, 8, 8, 3), 0, 0, "8 channels"),
        ((0, 3, 8, 8), 0, 0, "batch of 0"),
        ((1, 3, 0, 8), 0, 0, "multiples of 4"),
        ((2, 3, 8, 8), [1, 2, 3], 0, "t has shape"),
    ],
)
def test_bad_inputs(conditional, shape, t, y, cause):
    with pytest.raises(ArgumentError, match=cause):
        conditional.forward(np.zeros(shape), t, y)


def test_a_class_needs_a_conditional_model_or_a_classifier(model):
    with pytest.raises(ArgumentError, match="unconditional"):
        model.sample(labels=3)


def test_a_classifier_must_fit(converted, model, conditional, guide):
    for other, classifier, cause in [
        (conditional, guide, "for 16x16 images"),
        (Model(converted("grey")), guide, "takes 3 channels"),
        (model, model, "not a classifier"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            other.sample(classifier=classifier)
    with pytest.raises(ArgumentError, match="attention pool"):
        model.sample(classifier=guide, width=32)
    with pytest.raises(BridgeError, match="this is a classifier"):
        Model(guide.path)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"device": "tpu"}, "unknown device"),
        ({"kernels": "mmx"}, "or portable"),
        ({"threads": 513}, "1 to 512"),
    ],
)
def test_bad_hardware_options(model, options, cause):
    with pytest.raises(ArgumentError, match=cause):
        Model(model.path, **options)


def test_a_closed_model_refuses(model):
    with Model(model.path) as other:
        pass
    with pytest.raises(BridgeError, match="closed"):
        other.sample()


def test_threads_may_share_a_model_or_have_one_each(model, guide):
    def work(other, seed):
        return other.sample(1 + seed % 2, seed, steps=3, classifier=guide)

    expected = [work(model, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(work, [model, model, Model(model.path, "cpu", 1), model] * 2, range(8))
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


@pytest.mark.skipif(sys.platform != "linux", reason="needs an affinity mask")
def test_the_default_threads_follow_the_affinity_mask(model):
    code = "import runtime_bridge, sys; print(runtime_bridge.Model(sys.argv[1]).info.threads)"
    one_core = [min(os.sched_getaffinity(0))]
    result = succeeds(
        [sys.executable, "-c", code],
        model.path,
        preexec_fn=lambda: os.sched_setaffinity(0, one_core),
    )
    assert result.stdout == "1\n"


def test_the_profile_counts_a_convolutions_arithmetic(model):
    model.forward(cases.reference("digits16_diffusion")["x"][:1], 0)
    first = next(row for row in model.profile() if row.operation == "conv 3x3")
    assert (first.flops, first.width) == (2 * 16 * 16 * 32 * 27, 16)


def test_an_interrupt_as_the_thread_starts_leaves_no_call_running(monkeypatch):
    """Python would end under the call, and abort."""
    entered, left, start = threading.Event(), threading.Event(), threading.Thread.start

    relay = Relay()

    def call():
        entered.set()
        while relay.post(lambda: None):
            time.sleep(0.05)
        left.set()

    def interrupted_start(thread):
        start(thread)
        entered.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)
    with pytest.raises(KeyboardInterrupt):
        relay.run(call)
    assert left.is_set()
