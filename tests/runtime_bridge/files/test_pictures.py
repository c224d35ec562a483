"""What a picture's file says beside its pixels is kept, or the file is refused."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from runtime_bridge import BridgeError, load_image
from runtime_bridge.files.pictures import read_picture
from tests.support.commands import BRIDGE, pixels_of, refusal, succeeds

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
PHOTO, GREY = Image.fromarray(PIXELS), Image.fromarray(PIXELS[..., 0])
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ORIENTATION, ACROSS, DOWN, UNIT, GPS = 0x112, 0x11A, 0x11B, 0x128, 0x8825
TEXT, SHORT, LONG, RATIO, SIGNED_RATIO, DOUBLE = 2, 3, 4, 5, 10, 12
TURNED = (ORIENTATION, SHORT, 1, struct.pack("<H", 6))


def directory(start, *tags):
    """Of EXIF, from each tag's number, type, count and bytes."""
    entries, values = b"", b""
    for *head, data in tags:
        place = struct.pack("<I", start + 6 + 12 * len(tags) + len(values))
        entries += struct.pack("<HHI4s", *head, place if len(data) > 4 else data)
        values += data
    return struct.pack("<H", len(tags)) + entries + bytes(4) + values


def exif(*tags):
    return b"Exif\0\0II*\0\x08\0\0\0" + directory(8, *tags)


def ratio(tag, above, below=1):
    return tag, RATIO, 1, struct.pack("<II", above, below)


def profile(space, connection, tags):
    table, data = b"", b""
    for name, value in tags.items():
        table += struct.pack(">4sII", name, 132 + 12 * len(tags) + len(data), len(value))
        data += value
    body = struct.pack(">I", len(tags)) + table + data
    head = struct.pack(
        ">I4xI4s4s4s12x4s", 128 + len(body), 2 << 24, b"scnr", space, connection, b"acsp"
    )
    return head.ljust(128, b"\0") + body


LINEAR_GREY = profile(b"GRAY", b"XYZ ", {b"kTRC": b"curv" + bytes(8)})


def chunks_of(path):
    data, at, found = path.read_bytes(), 8, {}
    while at < len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        found[name], at = data[at + 8 : at + 8 + length], at + length + 12
    return found


def save_with(image, path, chunks):
    image.save(plain := io.BytesIO(), "PNG")
    added = (
        struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        for name, data in chunks.items()
    )
    path.write_bytes(plain.getvalue()[:33] + b"".join(added) + plain.getvalue()[33:])


def restored(task, model_path, folder, *more):
    succeeds(BRIDGE, task, model_path, folder, "-o", folder / "out", "--steps", 2, *more)
    return folder / "out"


BELOW_THE_SEA = directory(38, (6, SIGNED_RATIO, 1, struct.pack("<ii", -5, 1)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
@pytest.mark.parametrize(
    ("data", "turns"),
    [
        (exif(TURNED, (ACROSS, TEXT, 3, b"72\0"), (UNIT, SHORT, 1, b"\2")), -1),
        (exif(TURNED, (ACROSS, TEXT, 2, b"1\0"), (UNIT, SHORT, 1, b"\2")), -1),
        (exif(TURNED, ratio(ACROSS, 1, 0)), -1),
        (exif(TURNED, (0x10F, DOUBLE, 1, bytes(8))), -1),
        (exif(TURNED, (GPS, LONG, 1, b"\x26"))[:44] + BELOW_THE_SEA, -1),
        (exif((ORIENTATION, LONG, 1, b"\x08")), 1),
        (exif(ratio(ORIENTATION, 1, 0)), 0),
        (exif(TURNED)[:12], 0),
        (b"Exif\0\0no TIFF at all", 0),
    ],
    ids=["text", "one-letter", "1/0", "double", "altitude", "long", "no-number", "cut", "garbage"],
)
def test_odd_exif_data_reads_as_clean_data_does(tmp_path, suffix, data, turns):
    PHOTO.save(clean := tmp_path / f"clean{suffix}")
    PHOTO.save(odd := tmp_path / f"odd{suffix}", exif=data)
    np.testing.assert_array_equal(load_image(odd), np.rot90(load_image(clean), turns, (2, 3)))


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_an_animation_is_refused(tmp_path, model, suffix):
    PHOTO.save(path := tmp_path / f"a{suffix}", save_all=True, append_images=[PHOTO.rotate(180)])
    with pytest.raises(BridgeError, match="an animation of 2 frames"):
        load_image(path)
    message = refusal(BRIDGE, "edit", model.path, tmp_path, "-o", tmp_path / "out")
    assert f"{path.name}: it is an animation" in message
    assert list(tmp_path.iterdir()) == [path]


def test_a_phones_jpeg_with_a_second_picture_is_no_animation(tmp_path):
    PHOTO.save(tmp_path / "a.jpg", "MPO", save_all=True, append_images=[PHOTO.rotate(180)])
    PHOTO.save(tmp_path / "b.jpg")
    np.testing.assert_array_equal(load_image(tmp_path / "a.jpg"), load_image(tmp_path / "b.jpg"))


def test_an_enlarged_picture_keeps_its_size_on_paper(tmp_path, model):
    cases = {
        "a.png": ({"dpi": (300, 100)}, (600, 200)),
        "b.jpg": ({"dpi": (300, 100), "exif": exif(TURNED)}, (200, 600)),
        "c.jpg": ({"exif": exif(ratio(ACROSS, 300), ratio(DOWN, 100))}, (600, 200)),
        "d.webp": ({"exif": exif(ratio(ACROSS, 50), (UNIT, SHORT, 1, b"\3"))}, (254, 254)),
        "e.jpg": ({"exif": exif(TURNED)}, None),
        "f.jpg": ({"exif": exif(ratio(ACROSS, 1, 0))}, None),
        "g.jpg": ({"exif": exif(ratio(ACROSS, 2**32 - 1))}, None),
        "h.jpg": ({}, None),
    }
    for name, (options, _) in cases.items():
        PHOTO.save(tmp_path / name, **options)
    out = restored("upscale", model.path, tmp_path, "--factor", 2)
    for name, (_, dpi) in cases.items():
        with Image.open((out / name).with_suffix(".png")) as result:
            assert result.info.get("dpi") == pytest.approx(dpi, abs=0.05), name
            assert "aspect" not in result.info


def test_colours_keep_their_meaning(tmp_path, model):
    chunks = {
        b"gAMA": struct.pack(">I", 100000),
        b"cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
        b"sRGB": b"\1",
        b"cICP": bytes([12, 13, 0, 1]),
        b"pHYs": struct.pack(">IIB", 2, 1, 0),
    }
    save_with(PHOTO, tmp_path / "chunks.png", chunks)
    cases = {
        "grey.png": (GREY, LINEAR_GREY, "L", LINEAR_GREY),
        "clear.png": (Image.merge("LA", [GREY, GREY]), LINEAR_GREY, "LA", LINEAR_GREY),
        "deep.png": (
            Image.fromarray(PIXELS[..., 0] * np.uint16(257)),
            LINEAR_GREY,
            "I;16",
            LINEAR_GREY,
        ),
        "made_grey.png": (GREY, SRGB, "RGB", SRGB),
        "made_rgb.png": (PHOTO, LINEAR_GREY, "RGB", None),
        "colour.png": (PHOTO, SRGB, "RGB", SRGB),
    }
    for name, (image, icc, _, _) in cases.items():
        image.save(tmp_path / name, icc_profile=icc)
    out = restored("edit", model.path, tmp_path, "--strength", 0)
    assert chunks.items() <= chunks_of(out / "chunks.png").items()
    for name, (_, _, mode, icc) in cases.items():
        with Image.open(out / name) as result:
            assert (result.mode, result.info.get("icc_profile")) == (mode, icc), name
        np.testing.assert_allclose(load_image(out / name), load_image(tmp_path / name), atol=1e-6)

    save_with(PHOTO, tmp_path / "chunks.png", {b"gAMA": struct.pack(">I", 45455)})
    again = ["edit", model.path, tmp_path, "-o", out, "--steps", 2, "--strength", 0]
    assert "another input" in refusal(BRIDGE, *again)


def test_an_upsamplers_result_keeps_the_colours_and_the_size_on_paper(tmp_path, converted):
    def said_by(*inputs, output="out.png"):
        words = ["--low-res", *inputs, "-o", output, "--steps", 1]
        succeeds(BRIDGE, "sample", converted("upsampler"), *words, cwd=tmp_path)
        files = [tmp_path / output] if "." in output else sorted((tmp_path / output).iterdir())
        return [(p.profile, p.chunks()) for p in (read_picture(f).appearance for f in files)]

    PHOTO.save(tmp_path / "a.jpg", icc_profile=SRGB, dpi=(254, 127))
    PHOTO.save(tmp_path / "b.png", icc_profile=SRGB)
    PHOTO.save(tmp_path / "plain.png")
    GREY.save(tmp_path / "grey.png", icc_profile=LINEAR_GREY)
    fourfold = {b"pHYs": struct.pack(">IIB", 40_000, 20_000, 1)}
    each = [(SRGB, fourfold), (b"", {}), (b"", {b"sRGB": b"\0"})]
    assert said_by("a.jpg", "plain.png", "grey.png", output="out") == each
    assert said_by("a.jpg", "b.png") == [(SRGB, {})]
    assert said_by("a.jpg", "plain.png") == [(b"", {})]


def test_a_grey_profile_is_applied_before_colouring(tmp_path, model):
    GREY.save(tmp_path / "a.png", icc_profile=LINEAR_GREY)
    light = PIXELS[..., 0] / 255
    srgb = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    Image.fromarray(np.uint8(np.round(255 * srgb))).save(tmp_path / "b.png")
    ours = read_picture(tmp_path / "a.png").for_colouring().colour
    np.testing.assert_allclose(ours, load_image(tmp_path / "b.png", 1)[0], atol=0.01)
    result = restored("colorize", model.path, tmp_path) / "a.png"
    assert b"iCCP" not in chunks_of(result)
    pixels = pixels_of(result)
    unclipped = (pixels % 255).all(2)
    assert abs(pixels.mean(2) - 255 * srgb)[unclipped].max() < 2


def test_cmyk_is_read_through_its_profile(tmp_path):
    """Under this one, only the black ink shows, and the picture has none."""
    ramp = bytes(range(256))
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + np.eye(3).dot(65536).astype(">i4").tobytes()
    table += 4 * ramp + bytes([255, 128, 128, 0, 128, 128] * 8) + 3 * ramp
    inks = PHOTO.convert("CMYK")
    inks.save(tmp_path / "a.jpg", icc_profile=profile(b"CMYK", b"Lab ", {b"A2B0": table}))
    np.testing.assert_allclose(load_image(tmp_path / "a.jpg"), 1, atol=0.02)
    inks.save(tmp_path / "a.jpg", icc_profile=profile(b"CMYK", b"Lab ", {}))
    with pytest.raises(BridgeError, match="colour profile is damaged"):
        load_image(tmp_path / "a.jpg")
