"""Windows, the regions around holes, variations, and the deblur command."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from runtime_bridge import Classifier
from runtime_bridge.files.pictures import read_picture, to_nearest_pixels
from tests.support.cases import PIXELS
from tests.support.commands import contents, pixels_of, refusal, restoring, succeeds

IMAGE = np.random.default_rng(0).uniform(-1, 1, (2, 3, 61, 90)).astype(np.float32)
KERNEL = np.uint8([[0, 0, 255], [0, 120, 0], [60, 0, 0]])


@pytest.mark.parametrize(
    ("task", "options"), [("edit", {}), ("colorize", {}), ("deblur", {"blur": 1})]
)
def test_the_batch_changes_nothing(model, task, options):
    image = IMAGE[..., :19, :45]
    together = model.restore(task, image, steps=3, **options)
    np.testing.assert_array_equal(
        model.restore(task, image[1:], steps=3, seed=1, batch_size=3, **options), together[1:]
    )


def test_a_window_is_the_network_on_its_own_pixels(model):
    steps = []
    model.restore("edit", IMAGE[:1, :, :16, :30], sigmas=[0.5], callback=steps.append)
    (step,) = steps
    left, right = (model.denoise(step.x[..., i : i + 16], 0.5).clip(-1, 1) for i in (0, 14))
    np.testing.assert_allclose(step.x0[..., :14], left[..., :14], atol=1e-5)
    np.testing.assert_allclose(step.x0[..., 16:], right[..., 2:], atol=1e-5)
    shared, sides = step.x0[..., 14:16], np.stack([left[..., 14:], right[..., :2]])
    assert ((sides.min(0) - 1e-5 <= shared) & (shared <= sides.max(0) + 1e-5)).all()


@settings(max_examples=25)
@given(st.lists(st.tuples(*(st.integers(0, n) for n in (1, 60, 89, 20, 20))), max_size=5))
def test_any_holes_are_filled_and_nothing_else(model, holes):
    mask = np.zeros((2, 1, 61, 90), bool)
    for image, top, left, height, width in holes:
        mask[image, 0, top : top + height + 1, left : left + width + 1] = True
    seen = []
    filled = model.restore("inpaint", IMAGE, mask=mask, steps=2, progress=lambda *p: seen.append(p))
    np.testing.assert_array_equal(filled != IMAGE, mask.repeat(3, 1))
    assert not holes or seen[-1][0] == seen[-1][1]
    other = model.restore("inpaint", np.where(mask, 0, IMAGE), mask=mask, steps=2)
    np.testing.assert_array_equal(other, filled)


def test_a_hole_gets_the_same_work_and_filling_in_a_picture_of_any_size(model):
    image, mask = np.zeros((1, 3, 700, 9000), np.float32), np.zeros((700, 9000), bool)
    crop = np.s_[..., 300:361, 8400:8490]
    image[crop], mask[320:332, 8440:8452] = IMAGE[0], True
    whole, part = {"image": image, "mask": mask}, {"image": image[crop], "mask": mask[crop]}
    assert (
        model.plan(task="inpaint", **whole).work == model.plan(task="inpaint", **part).work == 200
    )
    np.testing.assert_array_equal(
        model.restore("inpaint", steps=3, **whole)[crop], model.restore("inpaint", steps=3, **part)
    )


def test_a_classifier_of_one_size_guides_any(model, converted):
    guide = Classifier(converted("digits16_classifier"), "cpu")
    one, two = (
        model.restore("edit", IMAGE[:1, :, :20, :30], classifier=guide, labels=k, steps=9)
        for k in (1, 2)
    )
    assert (one != two).mean() > 0.5


def test_variations_go_into_a_grid_or_a_folder(tmp_path, model):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    image = read_picture(tmp_path / "a.png").colour[None]
    expected = to_nearest_pixels(model.restore("colorize", image, steps=3, seed=5, num_samples=2))
    words = [*restoring(model, "colorize"), "--num-samples", 2, "--seed", 5]
    succeeds(words, ".", "-o", ".", cwd=tmp_path)
    before = contents(tmp_path)
    assert "carrying on after 1 of 1" in succeeds(words, ".", "-o", ".", cwd=tmp_path).stderr
    assert contents(tmp_path) == before
    np.testing.assert_array_equal(pixels_of(tmp_path / "a_seed_000006.png"), expected[1])
    succeeds(words, "a.png", "-o", "grid.png", cwd=tmp_path)
    np.testing.assert_array_equal(pixels_of(tmp_path / "grid.png"), np.hstack(list(expected)))


def test_every_way_to_give_a_kernel_is_the_same(tmp_path, model):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    Image.fromarray(KERNEL).save(tmp_path / "grey.png")
    Image.fromarray(np.dstack([0 * KERNEL, KERNEL])).save(tmp_path / "layer.png")
    np.save(tmp_path / "k.npy", KERNEL[None] / 7)
    image = read_picture(tmp_path / "a.png").colour[None]
    expected = to_nearest_pixels(model.restore("deblur", image, kernel=KERNEL, steps=3))[0]
    for name in ("grey.png", "layer.png", "k.npy"):
        succeeds(restoring(model, "deblur"), "a.png", "-o", "b.png", "--kernel", name, cwd=tmp_path)
        assert abs(pixels_of(tmp_path / "b.png").astype(int) - expected).max() <= 1


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("", 2, "either --blur"),
        ("--blur 1 --kernel dark.png", 2, "either --blur"),
        ("--kernel inverted.png", 1, "inverted.png: the kernel may be the dark part"),
        ("--kernel dark.png", 1, "dark.png: the kernel's weights have no positive sum"),
        ("--kernel objects.npy", 1, "objects.npy: it is not a whole .npy"),
        ("--kernel absent.npy", 1, "absent.npy"),
    ],
)
def test_a_bad_kernel_is_named(tmp_path, model, words, status, cause):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    Image.fromarray(255 - KERNEL).save(tmp_path / "inverted.png")
    Image.fromarray(0 * KERNEL).save(tmp_path / "dark.png")
    np.save(tmp_path / "objects.npy", np.array([[None]]))
    arguments = ["a.png", "-o", "b.png", *words.split()]
    assert cause in refusal(restoring(model, "deblur"), *arguments, status=status, cwd=tmp_path)
