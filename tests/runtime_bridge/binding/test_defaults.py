"""An option means the same whatever else is given, and no run is taken for another."""

import numpy as np
import pytest

import convert
from runtime_bridge import ArgumentError, Model
from tests.support import cases
from tests.support.commands import BRIDGE, ENVIRONMENT, refusal

IMAGE = np.random.default_rng(0).uniform(-1, 1, (1, 3, 16, 16)).astype(np.float32)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Its file names ddpm."""
    path = tmp_path_factory.mktemp("demo") / "digits.gguf"
    convert.to_gguf(cases.DIGITS, path, config=[cases.DIGITS_FLAGS], measure=False)
    return Model(path, "cpu")


@pytest.mark.parametrize("options", [{}, {"steps": 10}, {"respacing": "5"}, {"eta": 0, "steps": 4}])
def test_given_noise_gives_the_picture_of_its_seed(model, options):
    given = model.sample(noise=model.noise(1), **options)
    np.testing.assert_array_equal(given, model.sample(seed=1, **options))


@pytest.mark.parametrize("options", [{}, {"eta": 0.5}, {"guidance": lambda x, _: -x / 10}])
def test_given_noise_leaves_a_seeds_later_draws_alone(demo, options):
    given = demo.sample(noise=demo.noise(1), seed=1, steps=4, **options)
    np.testing.assert_array_equal(given, demo.sample(seed=1, steps=4, **options))


@pytest.mark.parametrize("options", [{}, {"steps": 10}, {"respacing": "ddim25"}])
def test_an_inversion_comes_back_though_the_files_sampler_adds_noise(demo, options):
    digit, seen = demo.sample(steps=20).clip(-1, 1), []
    noise = demo.invert(digit, progress=lambda *counts: seen.append(counts), **options)
    assert cases.psnr(demo.sample(noise=noise, **options), digit) >= 35
    assert seen[-1][0] == seen[-1][1]


def test_a_distant_hole_does_not_change_the_filling_of_another(model):
    image, mask = np.tile(IMAGE, (1, 1, 6, 6)), np.zeros((96, 96), bool)
    mask[44:50, 44:50] = True
    alone = model.restore("inpaint", image, mask=mask, steps=3)
    mask[2:5, 80:90] = mask[88:93, 3:6] = True
    among = model.restore("inpaint", image, mask=mask, steps=3)
    np.testing.assert_array_equal(among[..., 30:60, 30:60], alone[..., 30:60, 30:60])


def test_a_conditional_model_asks_what_the_image_shows(converted):
    model = Model(converted("updown_class_cond"), "cpu")
    with pytest.raises(ArgumentError, match="class of what the image shows"):
        model.restore("colorize", IMAGE, steps=1)


def test_a_zero_is_a_value(model):
    assert model.plan(eta=0).sampler == "ddim"
    measured, none, faint = (
        model.restore("deblur", IMAGE, blur=1, steps=2, noise_level=n) for n in (None, 0, 1e-12)
    )
    np.testing.assert_allclose(none, faint, atol=1e-5)
    assert not np.allclose(none, measured, atol=0.1)


def test_runs_that_differ_have_different_settings(model):
    runs = [{"task": "edit", "strength": 0.3, "steps": steps} for steps in (29, 30)]
    runs += [{"task": "deblur", "blur": 1, "noise_level": level} for level in (None, 0)]
    assert len({str(model.plan(image=IMAGE, **run).settings) for run in runs}) == len(runs)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_pass_refuses_what_is_not_finite(model, value):
    bad = IMAGE.copy()
    bad[0, 1, 2, 3] = value
    for call in (
        lambda: model.forward(bad, 1),
        lambda: model.forward(IMAGE, value),
        lambda: model.denoise(bad, 1),
        lambda: model.vjp(IMAGE, 1, bad),
    ):
        with pytest.raises(ArgumentError, match="NaN or infinity"):
            call()


def test_interpolated_images_count_toward_the_limit(tmp_path, model):
    words = ["-o", tmp_path / "a.npz", "--seed", "0-1001", "--interpolate", 10_000]
    assert "past the limit" in refusal(BRIDGE, "sample", model.path, *words)


def test_torchrun_does_not_repeat_the_run(tmp_path, model, sampler_command):
    variables = ENVIRONMENT | {"WORLD_SIZE": "2", "RANK": "1", "SLURM_STEP_NUM_TASKS": "1"}
    message = refusal(sampler_command, model.path, "-o", tmp_path / "a.png", env=variables)
    assert "the same work" in message
