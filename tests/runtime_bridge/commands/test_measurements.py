"""Levels that come from the input, denoising, arrays, 16 bits and means."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from runtime_bridge.files.pictures import read_picture
from tests.support.cases import psnr
from tests.support.commands import contents, refusal, restoring, succeeds

RANDOM = np.random.default_rng(0)
FLOATS = RANDOM.uniform(-1.3, 1.3, (2, 3, 6, 7)).astype(np.float32)
HOLE = np.eye(6, 7, dtype=bool)


@pytest.fixture(scope="module")
def digits(model):
    return model.sample(4)


def test_each_image_has_its_own_levels_in_any_batch(model, digits):
    noisy = digits + RANDOM.normal(size=digits.shape) * np.reshape([0.1, 0.2, 0.3, 0], (4, 1, 1, 1))
    framed = digits.copy()
    framed[1, :, 0] = 1
    runs = {"inpaint": (digits, {"mask": np.eye(16)}), "denoise": (noisy, {})}
    for task, (images, options) in (runs | {"deblur": (framed[..., :13], {"blur": 1})}).items():
        together = model.restore(task, images, steps=3, **options)
        for i in range(4):
            alone = model.restore(task, images[i : i + 1], steps=3, seed=i, **options)
            np.testing.assert_array_equal(alone[0], together[i], task)


def test_so_has_each_hole_of_a_large_image(model):
    images, mask = np.zeros((2, 3, 16, 80), np.float32), np.zeros((16, 80), bool)
    mask[2:14, 2:14] = mask[8, 70] = True  # the first has the highest level, in both images
    images[1, :, 7, 70] = 1
    together = model.restore("inpaint", images, mask=mask, steps=2)
    alone = model.restore("inpaint", images[1:], mask=mask, steps=2, seed=1)
    np.testing.assert_array_equal(together[1:], alone)


def test_a_hole_that_hides_the_subject_gets_new_ones(model):
    mask = np.pad(np.ones((14, 14), bool), 1)
    filled = model.restore("inpaint", -np.ones((1, 3, 16, 16)), mask=mask, num_samples=4)
    assert (filled.max((1, 2, 3)) > 0.5).all()
    assert filled.std(0).mean() > 0.15


def test_denoising_is_the_models_estimate(model, digits):
    noisy = digits + RANDOM.normal(0, 0.3, digits.shape)
    expected = model.denoise(noisy, 0.3).clip(-1, 1)
    np.testing.assert_allclose(
        model.restore("denoise", noisy, noise_level=0.15), expected, atol=1e-4
    )
    assert psnr(model.restore("denoise", noisy), digits) > psnr(noisy, digits) + 5
    np.testing.assert_allclose(model.restore("denoise", digits, noise_level=0), digits, atol=1e-3)


def test_arrays_go_in_and_out_unclipped(tmp_path, model):
    np.save(tmp_path / "planes.npy", FLOATS)
    np.savez(tmp_path / "pixels.npz", y=FLOATS.transpose(0, 2, 3, 1).astype(float))
    np.save(tmp_path / "mask.npy", HOLE)
    expected = model.restore("inpaint", FLOATS, mask=HOLE, steps=3)
    for name in ("planes.npy", "pixels.npz"):
        succeeds(
            restoring(model, "inpaint"), name, "--mask", "mask.npy", "-o", "a.npz", cwd=tmp_path
        )
        np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["arr_0"], expected)
    np.testing.assert_array_equal(expected[..., ~HOLE], FLOATS[..., ~HOLE])


def test_a_folder_of_arrays_is_resumed(tmp_path, model):
    np.save(tmp_path / "a.npy", FLOATS)
    succeeds(restoring(model, "denoise"), ".", "-o", ".", cwd=tmp_path)
    assert (
        "after 2 of 2" in succeeds(restoring(model, "denoise"), ".", "-o", ".", cwd=tmp_path).stderr
    )
    assert read_picture(tmp_path / "a_000001.png").is_deep


def test_the_mean(tmp_path, model):
    np.save(tmp_path / "a.npy", FLOATS[0])
    words = ["a.npy", "-o", "a.npz", "--mean", "--num-samples", 3]
    succeeds(restoring(model, "upscale"), *words, cwd=tmp_path)
    expected = model.restore("upscale", FLOATS[:1], steps=3, num_samples=3).mean(0, keepdims=True)
    np.testing.assert_allclose(np.load(tmp_path / "a.npz")["arr_0"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("array", "output", "cause"),
    [
        (FLOATS * 255, "b.npz", "a.npy: the image holds"),
        (FLOATS * np.nan, "b.npz", "a.npy: it holds NaN"),
        (FLOATS.astype(int), "b.npz", "a.npy: it is int64"),
        (FLOATS, "b.png", "write a folder or an .npz"),
        (FLOATS, "theirs.npz", "not an archive of restored images"),
    ],
)
def test_a_refusal_of_arrays(tmp_path, model, array, output, cause):
    np.save(tmp_path / "a.npy", array)
    np.savez(tmp_path / "theirs.npz", FLOATS)
    before = contents(tmp_path)
    assert cause in refusal(restoring(model, "denoise"), "a.npy", "-o", output, cwd=tmp_path)
    assert contents(tmp_path) == before


def test_16_bits_are_kept(tmp_path, model):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    levels = RANDOM.integers(0, 65536, (6, 7, 4)).astype(">u2")
    levels[..., 3] = 65535
    kinds = {0: [0], 2: [0, 1, 2], 4: [0, 3], 6: [0, 1, 2, 3]}  # a PNG's colour types
    (tmp_path / "in").mkdir()
    for kind, channels in kinds.items():
        rows = b"".join(b"\0" + row[:, channels].tobytes() for row in levels)
        header = b"IHDR" + struct.pack(">IIBBBBB", 7, 6, 16, kind, 0, 0, 0)
        chunks = map(chunk, (header, b"IDAT" + zlib.compress(rows), b"IEND"))
        (tmp_path / f"in/{kind}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    Image.fromarray(HOLE).save(tmp_path / "mask.png")
    succeeds(restoring(model, "inpaint"), "in", "-o", "out", "--mask", "mask.png", cwd=tmp_path)
    for kind in kinds:
        result = (read_picture(tmp_path / f"out/{kind}.png").colour + 1) * (65535 / 2)
        expected = levels[..., :3] if kind & 2 else levels[..., [0, 0, 0]]
        np.testing.assert_array_equal(np.rint(result).transpose(1, 2, 0)[~HOLE], expected[~HOLE])
