"""The schedule, the denoiser, and the caller's own functions."""

import pickle
import re
import threading

import numpy as np
import pytest
from PIL import Image

from runtime_bridge import ArgumentError, BridgeError, Classifier, Model
from tests.support import cases
from tests.support.cases import SAMPLE_TOLERANCE, psnr, relative_error
from tests.support.commands import refusal, succeeds
from tests.support.networks import metadata


@pytest.fixture(scope="module")
def digits(converted):
    return Model(converted("digits16_diffusion"), "cpu")


@pytest.fixture(scope="module")
def guide(converted):
    return Classifier(converted("digits16_classifier"), "cpu")


def test_the_loop_in_the_docs_is_guided_diffusions_ddim(digits):
    page = (cases.ROOT / "docs/python.md").read_text()
    names = {"np": np, "model": digits}
    exec(re.search(r"```python\n(sigmas = .*?)```", page, re.DOTALL)[1], names)
    assert psnr(names["x"], digits.sample(seed=1, sampler="ddim", respacing="ddim25")) >= 60
    assert psnr(names["x"], cases.reference("digits16_diffusion")["sample_1"]) >= 60


@pytest.mark.parametrize(
    "name", ["updown_class_cond", "predict_xstart", "upsampler", "conv_resample"]
)
def test_denoise_follows_from_guided_diffusions_pass(converted, name):
    model, data = Model(converted(name), "cpu"), cases.reference(name)
    schedule, x, out = model.schedule, data["x"], data["out"][:, : model.info.channels]
    alpha_bar = np.cumprod(1 - np.array(metadata(model.path)["adm.diffusion.betas"]))
    np.testing.assert_allclose(schedule.sigmas, (1 / alpha_bar - 1) ** 0.5, rtol=1e-9)
    steps = data["t"] / schedule.timestep_scale  # some lie between two
    sigma = np.exp(np.interp(steps, np.arange(len(alpha_bar)), np.log(schedule.sigmas)))
    s = sigma[:, None, None, None]
    noisy = x * np.hypot(1, s)
    expected = out if schedule.prediction == "xstart" else noisy - s * out
    ours = model.denoise(noisy, sigma, data.get("y"), data.get("low_res"))
    trained = steps < len(alpha_bar)
    assert relative_error(ours[trained], expected[trained]) < 1e-4


def test_the_time_between_steps_and_beyond_them(digits):
    table, seen = digits.schedule.sigmas, []
    sigmas = [2 * table[-1], table[700], (table[300] ** 3 * table[301]) ** 0.25, table[0] / 2]
    digits.sample(sigmas=sigmas, callback=seen.append)
    assert [step.timestep for step in seen] == pytest.approx([999, 700, 300.25, 0])
    x = digits.noise()
    np.testing.assert_array_equal(digits.denoise(x, 0), x)


def test_sigmas_at_whole_steps_are_a_respacing(digits):
    sigmas = digits.schedule.sigmas[::40][::-1]
    for given in (sigmas, [*sigmas, 0], sigmas.astype(np.float32)):
        ours = digits.sample(seed=1, sampler="ddim", sigmas=given)
        assert (
            relative_error(ours, cases.reference("digits16_diffusion")["sample_1"])
            <= SAMPLE_TOLERANCE
        )


def test_sigmas_on_the_command_line(tmp_path, digits, sampler_command):
    command = [*sampler_command, digits.path, "-o", tmp_path / "a.png", "--device", "cpu"]
    succeeds(command, "--sigmas", "20, 2.5,0.1")
    with Image.open(tmp_path / "a.png") as image:
        assert (image.text["sigmas"], image.text["steps"]) == ("20,2.5,0.1", "3")
        expected = (digits.sample(sigmas=[20, 2.5, 0.1])[0].transpose(1, 2, 0) + 1) * 127.5
        np.testing.assert_allclose(np.asarray(image), expected, atol=1)
    assert "do not fall" in refusal(command, "--sigmas", "1,2")
    assert "--sigmas" in refusal(command, "--sigmas", "2,1", "--steps", 2, status=2)


@pytest.mark.parametrize(
    "sigmas", [[], [0], [1, 1], [1, 0, 0], [1, -1], [np.nan], [np.inf, 1], [[1]]]
)
def test_bad_sigmas(digits, sigmas):
    with pytest.raises(ArgumentError, match="sigma"):
        digits.sample(sigmas=sigmas)


@pytest.mark.parametrize("sigma", [-1, np.nan, [1, 2]])
def test_a_bad_sigma(digits, sigma):
    with pytest.raises(ArgumentError, match="sigma"):
        digits.denoise(digits.noise(), sigma)


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpmpp2m"])
def test_a_callback_sees_each_estimate_and_may_call_the_model(digits, sampler):
    seen = []

    def look(step):
        assert threading.current_thread() is threading.main_thread()
        again = digits.denoise(step.x[-1:], step.sigma).clip(-1, 1)
        np.testing.assert_allclose(step.x0[-1:], again, atol=1e-4)
        seen.append(step)

    options = {"num_samples": 17, "sampler": sampler, "respacing": "ddim4"}
    images = digits.sample(**options, callback=look)
    np.testing.assert_array_equal(images, digits.sample(**options))
    assert [(step.index, step.timestep) for step in seen] == [(0, 750), (1, 500), (2, 250), (3, 0)]
    np.testing.assert_array_equal(seen[-1].x0, images)
    np.testing.assert_allclose(
        seen[0].x[3:4], digits.noise(3) * np.hypot(1, seen[0].sigma), rtol=1e-6
    )


def test_a_callback_may_change_the_estimate(digits):
    def in_place(step):
        step.x0[..., :8] = 0.25

    def anew(step):
        step.x0 = np.where(np.arange(16) < 8, 0.25, step.x0)

    plain, changed = digits.sample(steps=5), digits.sample(steps=5, callback=in_place)
    assert (changed[..., :8] == 0.25).all()
    assert not np.allclose(changed[..., 8:], plain[..., 8:], atol=0.01)
    np.testing.assert_array_equal(digits.sample(steps=5, callback=anew), changed)


def test_batches_and_repeats_are_numbered(digits):
    seen = []
    options = {"steps": 2, "resample": 2, "batch_size": 2, "callback": seen.append}
    digits.restore("colorize", np.zeros((3, 1, 4, 4)), **options)
    assert [(s.first_image, s.index) for s in seen] == [(i, j) for i in (0, 2) for j in range(3)]


@pytest.mark.parametrize("index", range(len(cases.case("digits16_guided")["samples"])))
def test_a_function_guides_as_in_guided_diffusion(digits, guide, index):
    options = dict(cases.case("digits16_guided")["samples"][index])
    labels, scale, _ = map(options.pop, ("labels", "classifier_scale", "classifier"))
    ours = digits.sample(**options, guidance=lambda x, t: scale * guide.gradient(x, t, labels))
    assert (
        relative_error(ours, cases.reference("digits16_guided")[f"sample_{index}"])
        <= SAMPLE_TOLERANCE
    )


@pytest.mark.parametrize("name", ["callback", "guidance"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_raising_cancels_the_run_and_leaves_the_model_sound(digits, name, error):
    before, calls = digits.sample(steps=2), []

    def raising(*_):
        calls.append(name)
        raise error

    with pytest.raises(error):
        digits.sample(steps=1000, **{name: raising})
    assert len(calls) == 1
    np.testing.assert_array_equal(digits.sample(steps=2), before)


@pytest.mark.parametrize(
    ("guidance", "cause"),
    [
        (lambda x, t: x[..., :1], "give it that of x"),
        (lambda x, t: None, "real numbers"),
        (lambda x, t: x * np.inf, "NaN or infinity"),
        ("classifier.gguf", "pass a function"),
    ],
)
def test_bad_guidance(digits, guidance, cause):
    with pytest.raises(BridgeError, match=cause):
        digits.sample(steps=2, guidance=guidance)


def test_a_model_from_memory(converted, digits):
    data = bytearray(converted("digits16_diffusion").read_bytes())
    model = Model(data, "cpu")
    data[-1000] ^= 1  # the model has what it needs
    assert model.info == digits.info
    np.testing.assert_array_equal(model.sample(steps=2), digits.sample(steps=2))
    for bad, cause in [
        (data, "checksum"),
        (data[:-1000], "truncated"),
        (data[:99], "truncated"),
        (b"PK", "not a GGUF"),
        (b"", "empty"),
    ]:
        with pytest.raises(BridgeError, match=f"the model in memory.* {cause}"):
            Model(bad)
    with pytest.raises(TypeError, match="from memory"):
        pickle.dumps(model)
