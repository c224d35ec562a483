"""adm_to_bytes and adm_from_bytes, by each file's range and rounding."""

import ctypes

import numpy as np
import pytest

from runtime_bridge import Model
from runtime_bridge.binding.library import Images, library
from tests.support import synthetic
from tests.support.synthetic import Coder, Design

SAMPLE, PICTURE, STATE, CONDITION, MASK = range(5)


class Pixels(ctypes.Structure):
    _fields_ = (*Images._fields_, ("is_deep", ctypes.c_bool))


def model_with(folder, keys=(), **design):
    network = Design(**design)
    changed = network.keys() | {f"adm.{key}": value for key, value in dict(keys).items()}
    network.keys = lambda: changed
    return Model(synthetic.write(network, folder / "a.gguf"), "cpu", 1)


def call(function, model, meaning, *arguments, out):
    room = ctypes.c_void_p(out.ctypes.data), ctypes.c_size_t(out.size)
    if function(model._handle, meaning, *arguments, *room):
        raise ValueError(library().adm_last_error().decode())
    return out


def to_bytes(model, meaning, floats, channels):
    floats = np.ascontiguousarray(floats, np.float32)
    images = Images(floats.ctypes.data, *floats.shape)
    out = np.empty((len(floats), *floats.shape[2:], channels), np.uint8)
    return call(library().adm_to_bytes, model, meaning, ctypes.byref(images), channels, out=out)


def from_bytes(model, meaning, values, planes):
    count, height, width, channels = values.shape
    pixels = Pixels(values.ctypes.data, count, channels, height, width, values.itemsize == 2)
    out = np.empty((count, planes, height, width), np.float32)
    return call(library().adm_from_bytes, model, meaning, ctypes.byref(pixels), out=out)


def levels(channels, kind=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(kind).max, (2, 5, 7, channels), kind)


@pytest.mark.parametrize("rounds", [False, True])
def test_the_file_decides_the_range_and_the_rounding(tmp_path, rounds):
    keys = {"image.range": [0.0, 2.0], "image.rounds": rounds, "condition.range": [1.0, 5.0]}
    model, pixels = model_with(tmp_path, keys, kind="upsampler"), levels(3)
    exact = np.moveaxis(pixels, -1, 1) / 255
    for meaning, black, white, goes_up in (
        (SAMPLE, -1, 1, rounds),
        (PICTURE, -1, 1, True),
        (STATE, 0, 2, rounds),
        (CONDITION, 1, 5, True),
    ):
        floats = black + (white - black) * exact
        np.testing.assert_allclose(from_bytes(model, meaning, pixels, 3), floats, atol=1e-6)
        for above, step in ((0.3, 0), (0.7, int(goes_up))):
            made = to_bytes(model, meaning, floats + above * (white - black) / 255, 3)
            np.testing.assert_array_equal(made, pixels + step)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
def test_transparent_pixels_are_laid_on_white(tmp_path, kind):
    pixels = levels(4, kind)
    colour, alpha = np.split(np.moveaxis(pixels, -1, 1) / np.iinfo(kind).max, [3], 1)
    found = from_bytes(model_with(tmp_path), PICTURE, pixels, 3)
    np.testing.assert_allclose((found + 1) / 2, colour * alpha + 1 - alpha, atol=1e-6)


def test_a_grey_model_gives_rgba_and_takes_no_colours(tmp_path):
    model, grey = model_with(tmp_path, image_channels=1), levels(1)
    floats = from_bytes(model, PICTURE, grey, 1)
    rgba = to_bytes(model, PICTURE, floats, 4)
    np.testing.assert_array_equal(rgba, np.concatenate([grey] * 3 + [grey | 255], -1))
    np.testing.assert_array_equal(from_bytes(model, PICTURE, rgba, 1), floats)
    with pytest.raises(ValueError, match="give a grey model a grey picture"):
        from_bytes(model, PICTURE, levels(3), 1)


def test_a_fourth_channel_of_the_models_is_no_alpha(tmp_path):
    model = model_with(tmp_path, image_channels=4)
    floats = from_bytes(model, PICTURE, levels(4), 4)
    np.testing.assert_array_equal(to_bytes(model, PICTURE, floats, 4), levels(4))
    with pytest.raises(ValueError, match="4 channels"):
        from_bytes(model, PICTURE, levels(3), 4)


def test_a_latent_has_no_bytes(tmp_path):
    model = model_with(tmp_path, coders=[Coder("decoder")])
    with pytest.raises(ValueError, match="adm_decode"):
        to_bytes(model, STATE, np.zeros((1, 3, 2, 2)), 3)
