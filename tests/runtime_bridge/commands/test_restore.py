import numpy as np
import pytest
from PIL import Image

import convert
from runtime_bridge import ArgumentError, Model
from runtime_bridge.files.pictures import read_picture, to_nearest_pixels
from tests.support.cases import DIGITS, DIGITS_FLAGS, PIXELS, psnr
from tests.support.commands import BRIDGE, contents, pixels_of, refusal, restoring, succeeds
from tests.support.networks import metadata

RANDOM = np.random.default_rng(1)
HOLE = RANDOM.random((13, 21)) < 0.3


@pytest.fixture(scope="module")
def digits(model):
    return model.sample(4, sampler="ddim", steps=25)


def test_results_agree_with_their_input_at_any_size(model):
    image = RANDOM.uniform(-1, 1, (2, 3, 5, 7)).astype(np.float32)
    filled = model.restore("inpaint", image, mask=HOLE[:5, :7], steps=4, resample=2)
    np.testing.assert_array_equal(filled[..., ~HOLE[:5, :7]], image[..., ~HOLE[:5, :7]])
    assert (filled != image)[..., HOLE[:5, :7]].all()
    enlarged = model.restore("upscale", image, factor=3, respacing="4")
    np.testing.assert_allclose(enlarged.reshape(2, 3, 5, 3, 7, 3).mean((3, 5)), image, atol=1e-6)
    np.testing.assert_allclose(
        model.restore("colorize", image, steps=4).mean(1), image.mean(1), atol=1e-6
    )
    assert model.restore("edit", image, steps=4).shape == image.shape


@pytest.mark.parametrize(
    ("factor", "height", "width"), [(1, 3, 4), (2, 1, 13), (3, 5, 7), (4, 9, 2), (7, 2, 3)]
)
def test_an_enlargement_shrinks_to_its_input(model, factor, height, width):
    def shrinking(length):
        unit, kinds = Image.fromarray(np.eye(factor * length, dtype=np.float32)), Image.Resampling
        both = [unit.resize((unit.width, length), kind) for kind in (kinds.BOX, kinds.BICUBIC)]
        return np.mean(both, 0)

    image = np.random.default_rng(0).uniform(-1, 1, (2, 3, height, width))
    large = model.restore("upscale", image, factor=factor, steps=2)
    np.testing.assert_allclose(shrinking(height) @ large @ shrinking(width).T, image, atol=1e-5)


def test_restoration_recovers_the_digits(model, digits):
    mask = RANDOM.random((4, 1, 16, 16)) < 0.5
    filled_with_the_mean = np.where(mask, digits.mean((2, 3), keepdims=True), digits)
    filled = model.restore("inpaint", np.where(mask, 0, digits), mask=mask, steps=50)
    assert psnr(filled, digits) > psnr(filled_with_the_mean, digits) + 6  # half the error
    small = digits.reshape(4, 3, 8, 2, 8, 2).mean((3, 5))
    nearest = small.repeat(2, 2).repeat(2, 3)
    assert psnr(model.restore("upscale", small, steps=50), digits) > psnr(nearest, digits)
    noisy = small + RANDOM.normal(0, 0.2, small.shape)
    trusting, wary = (model.restore("upscale", noisy, noise_level=s, steps=50) for s in (0, 0.1))
    assert psnr(wary, digits) > psnr(trusting, digits)


def test_inversion_returns_to_the_image(model, digits):
    assert psnr(model.sample(noise=model.invert(digits, steps=200), steps=200), digits) >= 35


def test_the_default_inversion_returns_to_the_image(model, digits):
    assert psnr(model.sample(noise=model.invert(digits)), digits) >= 35


def test_a_sampler_that_adds_noise_cannot_invert(model, digits):
    with pytest.raises(ValueError, match="cannot invert"):
        model.invert(digits, sampler="ddpm")


def test_one_step_cannot_invert(model, digits):
    with pytest.raises(ArgumentError, match="at least 2"):
        model.invert(digits, steps=1)


@pytest.mark.parametrize(
    ("task", "options", "cause"),
    [
        ("sharpen", {}, "unknown"),
        ("denoise", {"sigmas": [1]}, "noise sets the levels"),
        ("deblur", {}, "either a kernel or"),
        ("deblur", {"blur": 1, "kernel": np.ones((2, 2))}, "either a kernel or"),
        ("deblur", {"kernel": [[1, -1]]}, "no positive sum"),
        ("deblur", {"kernel": [[np.nan]]}, "NaN"),
        ("deblur", {"kernel": np.ones((3, 3, 3))}, "height, width"),
        ("deblur", {"kernel": np.ones((1, 300))}, "past the limit"),
        ("deblur", {"blur": 100}, "0.1 to 32"),
        ("inpaint", {}, "needs the mask"),
        ("inpaint", {"mask": np.ones((4, 6))}, "mask is 6x4, and the image 16x16"),
        ("upscale", {"factor": 33}, "1 to 32"),
        ("upscale", {"noise_level": 25}, "0 to 1"),
        ("upscale", {"sampler": "ddpm"}, "sampler of its own"),
        ("colorize", {"strength": 0.5}, "not an option of 'colorize'"),
        ("edit", {"strength": 2}, "0 to 1"),
        ("edit", {"width": 32}, "input decides the size"),
    ],
)
def test_bad_options(model, digits, task, options, cause):
    with pytest.raises(ArgumentError, match=cause):
        model.restore(task, digits, **options)


@pytest.mark.parametrize("task", ["inpaint", "upscale", "colorize", "edit", "invert"])
def test_what_cannot_be_an_image_is_refused(model, digits, task):
    def call(image):
        options = {"mask": np.eye(16)} if task == "inpaint" else {}
        if task == "invert":
            return model.invert(image, steps=2)
        return model.restore(task, image, steps=2, **options)

    with pytest.raises(ArgumentError, match="images run from -1 to 1"):
        call((digits + 1) * 127.5)
    with pytest.raises(ArgumentError, match=r"\[batch, channels, height, width\]"):
        call(digits.transpose(0, 2, 3, 1))
    assert np.isfinite(call(digits + RANDOM.normal(0, 0.4, digits.shape))).all()


def test_an_edit_of_strength_0_is_its_input(model, digits):
    image = digits[..., :13, :7]
    np.testing.assert_array_equal(model.restore("edit", image, strength=0), image)


def test_the_default_edit_goes_by_the_noise_and_the_models_size(tmp_path, model):
    def noise_of(flags):
        convert.to_gguf(
            DIGITS, path := tmp_path / "a.gguf", flags=flags, config=DIGITS_FLAGS, measure=False
        )
        steps = Model(path).plan(task="edit", image=np.zeros((1, 3, 4, 4)), steps=1000).steps
        signal = np.prod(1 - np.array(metadata(path)["adm.diffusion.betas"][:steps]))
        return (1 / signal - 1) ** 0.5

    larger = "--image_size 256 --attention_resolutions 128"
    levels = [noise_of(flags) for flags in ("", "--noise_schedule linear", larger)]
    assert levels == pytest.approx([0.25, 0.25, 4], rel=0.02)


def test_every_way_to_give_a_mask_keeps_the_same_pixels(tmp_path, model):
    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    Image.fromarray(np.dstack([PIXELS, ~HOLE * np.uint8(255)])).save(tmp_path / "transparent.png")
    Image.fromarray(HOLE).save(tmp_path / "mask.png")
    Image.fromarray(~HOLE).convert("RGB").save(tmp_path / "repaint.png")
    results = []
    for args in (
        "image.png --mask mask.png",
        "image.png --mask repaint.png --invert-mask",
        "transparent.png",
    ):
        succeeds(restoring(model, "inpaint"), *args.split(), "-o", "out.png", cwd=tmp_path)
        results.append(pixels_of(tmp_path / "out.png"))
        np.testing.assert_array_equal(results[-1], results[0])
    np.testing.assert_array_equal(results[0][~HOLE], PIXELS[~HOLE])


def test_a_folder_of_pictures(tmp_path, model):
    (tmp_path / "in").mkdir()
    Image.fromarray(PIXELS).save(tmp_path / "in/a.JPG")
    Image.fromarray(np.dstack([PIXELS // 4 + 96, HOLE * np.uint8(255)])[:4]).save(
        tmp_path / "in/b.png"
    )
    (tmp_path / "in/notes.txt").touch()
    succeeds(restoring(model, "upscale"), "in", "-o", "out", "--factor", 3, cwd=tmp_path)
    assert pixels_of(tmp_path / "out/a.png").shape == (39, 63, 3)
    np.testing.assert_array_equal(pixels_of(tmp_path / "out/b.png")[::3, ::3, 3], HOLE[:4] * 255)


def test_picture_i_of_a_folder_has_the_seed_s_plus_i(tmp_path, model):
    (tmp_path / "in").mkdir()
    for name in ("a", "b"):
        Image.fromarray(PIXELS).save(tmp_path / f"in/{name}.png")
    succeeds(restoring(model, "colorize"), "in", "-o", "out", "--seed", 5, cwd=tmp_path)
    for name, seed in (("a", 5), ("b", 6)):
        image = read_picture(tmp_path / "in/a.png").colour[None]
        alone = to_nearest_pixels(model.restore("colorize", image, steps=3, seed=seed))
        np.testing.assert_array_equal(pixels_of(tmp_path / f"out/{name}.png"), alone[0])


def test_pictures_as_people_have_them(tmp_path):
    grey = PIXELS[..., 0]
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "16-bit.png")
    Image.fromarray(grey).convert("P").save(tmp_path / "palette.png")
    Image.fromarray(grey).convert("RGBA").save(tmp_path / "opaque.webp", lossless=True)
    Image.fromarray(np.rot90(grey)).save(tmp_path / "turned.png", exif=turned)
    for path in tmp_path.iterdir():
        picture = read_picture(path)
        np.testing.assert_allclose(
            picture.planes(3), [grey / 127.5 - 1] * 3, atol=1e-6, err_msg=path.name
        )
        assert picture.alpha is None


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ("inpaint a.png -o out.png --mask wide.png", "the mask is 30x13, and a.png is 21x13"),
        ("inpaint a.png -o out.png", "no transparent pixel"),
        ("inpaint wide.png -o out.png --mask wide.png", "no white pixel"),
        ("inpaint wide.png -o a.png --mask a.png", "the mask is 21x13"),
        ("edit a.png -o a.png", "the output is the input"),
        ("edit cut.png -o out.png", "cut.png: cannot be read"),
        ("edit huge.png -o out.png", "past the limit"),
        (f"edit a.png -o out --seed {2**64 - 1} --num-samples 2", "start lower"),
        ("edit . -o out.png", "write a folder"),
        ("edit . -o out", "cut.png"),
        ("upscale a.png -o out.png --factor 1000", "from 1 to 32"),
        ("upscale square.png -o out.png --factor 32", "square.png: enlarged, it is past the limit"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, model, args, cause):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    Image.new("L", (30, 13)).save(tmp_path / "wide.png")
    Image.new("L", (300, 300)).save(tmp_path / "square.png")
    Image.new("1", (9000, 8000)).save(tmp_path / "huge.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "a.png").read_bytes()[:300])
    before = contents(tmp_path)
    task, *rest = args.split()
    assert cause in refusal(restoring(model, task), *rest, cwd=tmp_path)
    assert contents(tmp_path) == before
    assert len(list(tmp_path.iterdir())) == len(before)


@pytest.mark.parametrize("is_guided", [False, True])
def test_a_class_is_asked_for(tmp_path, converted, is_guided):
    Image.fromarray(PIXELS).resize((16, 16)).save(tmp_path / "a.png")
    models = [converted("updown_class_cond")]
    if is_guided:
        models = [converted("digits16_diffusion"), "--classifier", converted("digits16_classifier")]
    edit = [*BRIDGE, "edit", "--steps", 2, models[0], "a.png", "-o", "out", *models[1:]]
    assert "give --class" in refusal(edit, cwd=tmp_path)
    assert not (tmp_path / "out").exists()
    succeeds(edit, "--class", 3, cwd=tmp_path)
    assert read_picture(tmp_path / "out/a.png").record["class"] == "3"
