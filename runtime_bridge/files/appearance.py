"""What a picture's file says of showing its pixels: their colours, size and orientation."""

import io
import struct
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

Chunks = dict[bytes, bytes]  # of a PNG, by their names

_COLOUR_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"mDCV", b"cLLI")
_PROFILE_CHANNELS = {b"GRAY": 1, b"RGB ": 3, b"CMYK": 4}
_INCH, _CENTIMETRE = 0.0254, 0.01
_TAGS = ("Orientation", "XResolution", "YResolution", "ResolutionUnit")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True)
class Appearance:
    profile: bytes = b""  # ICC
    channels: int | None = None  # that the profile describes
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    density: tuple[float, float] = (0, 0)  # pixels across and down
    is_metric: bool = False  # the density is for a metre, or else gives only a pixel's shape

    @property
    def colours(self) -> object:
        return self.profile, self.colour_chunks

    def enlarged(self, across: float, down: float) -> "Appearance":
        """The picture keeps its size on paper."""
        return replace(self, density=(self.density[0] * across, self.density[1] * down))

    def in_srgb(self) -> "Appearance":
        return replace(self, profile=b"", channels=None, colour_chunks=((b"sRGB", b"\0"),))

    def chunks(self) -> Chunks:
        """All but the profile, as a PNG says it."""
        chunks = dict(self.colour_chunks)
        if all(1 <= value < 2**31 - 1 for value in self.density):
            chunks[b"pHYs"] = struct.pack(">IIB", *map(round, self.density), self.is_metric)
        return chunks


def to_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    from PIL import ImageCms  # Pillow can be built without it

    # Unoptimised, since a coarse table would crush the dark greys. Older Pillows lack the name.
    flags: Any = 0x100 if image.mode == "L" else 0
    try:
        transform = ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), image.mode, "RGB", flags=flags
        )
    except ImageCms.PyCMSError as error:
        raise ValueError("its colour profile is damaged") from error
    return transform.apply(image)


def _exif_numbers(file: Image.Image) -> dict[str, float]:
    """Viewers pass over a tag of another type, and EXIF data that is damaged."""
    numbers = {}
    for name in _TAGS:
        with suppress(SyntaxError, ValueError, TypeError, struct.error):
            value = file.getexif().get(ExifTags.Base[name])
            if isinstance(value, int | float | IFDRational):
                numbers[name] = value * 1.0  # float() can raise for a ratio of 1/0
    return numbers


def _png_chunks(path: Path) -> Chunks:
    """Pillow reports only some of these."""
    chunks: Chunks = {}
    with path.open("rb") as file:
        file.seek(8)
        while (head := struct.unpack(">I4s", file.read(8)))[1] != b"IDAT":
            length, name = head
            following = file.tell() + length + 4
            if name in (*_COLOUR_CHUNKS, b"pHYs"):
                chunks.setdefault(name, file.read(length))
            file.seek(following)
    return chunks


def _density(
    file: Image.Image, chunks: Chunks, exif: dict[str, float]
) -> tuple[float, float, bool]:
    """Pillow's own `dpi` will not do: it makes up 72, and reads only one of EXIF's two axes."""
    if b"pHYs" in chunks:
        across, down, unit = struct.unpack_from(">IIB", chunks[b"pHYs"])
        return across, down, unit == 1
    across, down = file.info.get("jfif_density", (0, 0))
    length = {1: _INCH, 2: _CENTIMETRE}.get(file.info.get("jfif_unit", 0))
    if not length and "XResolution" in exif:
        across, down = exif["XResolution"], exif.get("YResolution", exif["XResolution"])
        length = {2.0: _INCH, 3.0: _CENTIMETRE}.get(exif.get("ResolutionUnit", 2))
    if length:
        return across / length, down / length, True
    return (0, 0, False) if across == down else (across, down, False)


def _profile(file: Image.Image) -> tuple[bytes, int | None]:
    """One that cannot describe these pixels is void. That of RGB describes greys too."""
    profile = file.info.get("icc_profile")
    own = 4 if file.mode == "CMYK" else 1 if Image.getmodebase(file.mode) == "L" else 3
    if not (profile and isinstance(profile, bytes)):
        return b"", None
    channels = _PROFILE_CHANNELS.get(profile[16:20], own)
    return (profile, channels) if channels == own or (own, channels) == (1, 3) else (b"", None)


def as_shown(path: Path, file: Image.Image) -> tuple[Image.Image, Appearance]:
    """The image upright and in colours that a PNG can hold, and what else a copy must say."""
    file.load()
    exif, chunks = _exif_numbers(file), _png_chunks(path) if file.format == "PNG" else {}
    across, down, is_metric = _density(file, chunks, exif)
    image = file
    # ImageOps.exif_transpose writes all the tags anew, and fails on any of an unusual type.
    if (orientation := exif.get("Orientation", 1)) in _TURNS:
        image = image.transpose(_TURNS[int(orientation)])
        across, down = (down, across) if orientation > 4 else (across, down)
    colour_chunks = tuple(item for item in chunks.items() if item[0] in _COLOUR_CHUNKS)
    appearance = Appearance(*_profile(file), colour_chunks, (across, down), is_metric)
    if appearance.channels == 4:
        return to_srgb(image, appearance.profile), appearance.in_srgb()
    return image, appearance
