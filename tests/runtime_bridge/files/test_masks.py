"""Masks as people make them."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from runtime_bridge import ArgumentError, BridgeError
from runtime_bridge.binding import arguments
from runtime_bridge.files.masks import mask_from_picture
from runtime_bridge.files.pictures import read_picture

PHOTO = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
DARK = PHOTO * (PHOTO[..., :1] > 200)
HOLE = np.zeros((24, 32), bool)
HOLE[5:17, 9:22] = True
WHITE = np.uint8(255) * HOLE


def layer(colour, opaque):
    return np.dstack([np.broadcast_to(np.uint8(colour), PHOTO.shape), np.uint8(255) * opaque])


def read(folder, pixels, name="mask.png", inverted=False, photo=PHOTO):
    Image.fromarray(photo).save(folder / "photo.png")
    Image.fromarray(pixels).save(folder / name)
    return mask_from_picture(
        read_picture(folder / name), read_picture(folder / "photo.png"), inverted
    )


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(
    ("pixels", "name"),
    [
        (HOLE, "bits.png"),
        (HOLE.astype(np.uint8), "0 and 1.png"),
        (HOLE.astype(np.uint16), "0 and 1, deep.png"),
        (WHITE.astype(np.uint16), "0 and 255, deep.png"),
        (WHITE, "lossy.jpg"),
        (np.dstack([WHITE, 0 * WHITE, 0 * WHITE]), "red.png"),
        (np.uint8(np.where(HOLE[..., None], (253, 231, 37), (68, 1, 84))), "matplotlib.png"),
        (layer(PHOTO, ~HOLE), "erased.png"),
        (layer(PHOTO[::-1], ~HOLE), "erased from another photograph.png"),
    ],
)
def test_a_file(tmp_path, pixels, name, inverted):
    np.testing.assert_array_equal(read(tmp_path, pixels, name, inverted), inverted != HOLE)


def test_strokes_soft_edges_and_dark_photographs(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, layer(255, HOLE)), HOLE)
    np.testing.assert_array_equal(read(tmp_path, layer(0, HOLE), inverted=True), HOLE)
    np.testing.assert_array_equal(read(tmp_path, layer(DARK, ~HOLE), photo=DARK), HOLE)
    soft = np.asarray(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(2)))
    np.testing.assert_array_equal(read(tmp_path, soft), soft > 127)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.maximum(PHOTO, WHITE[..., None]), "looks like a picture"),
        (layer(255, ~HOLE), "transparent part or the rest"),
        (layer(0, ~HOLE), "transparent part or the rest"),
        (PHOTO[..., 0] % 3, "several dark levels"),
    ],
)
def test_an_unclear_file_is_refused_by_name(tmp_path, pixels, cause):
    with pytest.raises(BridgeError, match=rf"mask\.png: .*{cause}"):
        read(tmp_path, pixels)


def test_an_array():
    noisy = np.where(HOLE, 255 - PHOTO[..., 0] % 9, PHOTO[..., 0] % 9)
    for mask in (
        HOLE,
        1 * HOLE,
        noisy,
        1.0 * noisy,
        noisy / 255,
        257 * noisy.astype(int),
        HOLE / 255,
    ):
        np.testing.assert_array_equal(arguments.mask(mask), HOLE[None, None])
    with pytest.raises(ArgumentError, match="several dark levels"):
        arguments.mask(PHOTO[..., 0] % 3)
