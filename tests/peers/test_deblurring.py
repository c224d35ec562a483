"""Blurs are made by SciPy, and photographs come from scikit-image."""

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy import ndimage
from skimage import data

import convert
from runtime_bridge import Model
from runtime_bridge.files.pictures import from_pixels
from tests.support.cases import psnr

NAMES = "astronaut coffee chelsea rocket camera immunohistochemistry hubble_deep_field retina"
MOTION = np.zeros((7, 7))
MOTION[[3, 3, 3, 3, 2, 1, 0], range(7)] = np.arange(3, 10) / 42


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    convert.to_gguf(
        "hf:google/ddpm-cifar10-32", path := tmp_path_factory.mktemp("cifar") / "a.gguf"
    )
    return Model(path, "cpu")


def convolved(images, kernel):
    return ndimage.convolve(images, kernel[None, None], mode="mirror")


@pytest.mark.parametrize(("options", "gain"), [({"kernel": MOTION}, 8), ({"blur": 1.5}, 2.5)])
def test_the_defaults_sharpen_photographs(cifar, options, gain):
    photos = (Image.fromarray(getattr(data, name)()).convert("RGB") for name in NAMES.split())
    sharp = from_pixels(np.array([ImageOps.fit(photo, (32, 32)) for photo in photos]))
    if "kernel" in options:
        blurred = convolved(sharp, MOTION)
    else:
        blurred = ndimage.gaussian_filter(sharp, (0, 0, 1.5, 1.5), mode="mirror")
    blurred += np.random.default_rng(0).normal(0, 0.02, sharp.shape)
    result = cifar.restore("deblur", blurred, **options)
    assert (
        np.mean([psnr(r, s) - psnr(b, s) for r, b, s in zip(result, blurred, sharp, strict=True)])
        >= gain
    )


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (4, 3), (1, 6), (13, 13)])
@pytest.mark.parametrize("is_separable", [False, True])
@pytest.mark.parametrize("size", [(5, 7), (23, 18)])
def test_the_result_blurs_back_to_the_input(converted, shape, is_separable, size):
    random = np.random.default_rng(0)
    kernel = random.random(shape) ** 4
    kernel = np.outer(kernel[:, 0], kernel[0]) if is_separable else kernel
    blurred = convolved(random.uniform(-1, 1, (2, 3, *size)), kernel / kernel.sum())
    model = Model(converted("digits16_diffusion"), "cpu")
    result = model.restore("deblur", blurred, kernel=kernel, noise_level=1e-5, steps=10)
    assert (convolved(result, kernel / kernel.sum()) - blurred).std() < 0.05 * blurred.std()


@pytest.mark.parametrize("edges", ["constant", "wrap"])
def test_other_surroundings_than_a_mirror_image(cifar, edges):
    photos = (Image.fromarray(photo) for photo in (data.astronaut(), data.chelsea()))
    sharp = from_pixels(np.array([ImageOps.fit(photo, (30, 32)) for photo in photos]))
    blurred = ndimage.convolve(sharp, MOTION[None, None], mode=edges, cval=-1)
    blurred += np.random.default_rng(0).normal(0, 0.02, sharp.shape)
    assert psnr(cifar.restore("deblur", blurred, kernel=MOTION), sharp) > psnr(blurred, sharp) + 3


def test_a_crop_of_a_blurred_photograph(cifar):
    whole = from_pixels(np.array([ImageOps.fit(Image.fromarray(data.astronaut()), (64, 64))]))
    blurred = ndimage.gaussian_filter(whole, (0, 0, 1.5, 1.5))
    blurred += np.random.default_rng(0).normal(0, 0.02, whole.shape)
    sharp, blurred = whole[..., 16:48, 16:48], blurred[..., 16:48, 16:48]
    assert psnr(cifar.restore("deblur", blurred, blur=1.5), sharp) > psnr(blurred, sharp) + 2.5
