"""Writes a PNG of 8 or 16 bits, with our record and its source's appearance."""

import io
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, PngImagePlugin

from runtime_bridge.files.appearance import Appearance
from runtime_bridge.files.pictures import SOFTWARE

_HEADER_BYTES = 33  # the signature and IHDR


def _deepened(png: bytes, pixels: NDArray[Any]) -> bytes:
    """Puts 16-bit pixels, which Pillow cannot write, into a PNG of one black pixel."""
    height, width, _ = pixels.shape
    rows = pixels.astype(">u2", "C").reshape(height, -1).view(np.uint8)
    data = zlib.compress(np.pad(rows, [(0, 0), (1, 0)]).tobytes())  # each starts with its filter
    file = io.BytesIO()
    file.write(png[:8])
    PngImagePlugin.putchunk(file, b"IHDR", struct.pack(">IIB", width, height, 16), png[25:29])
    file.write(png[_HEADER_BYTES : png.rindex(b"IDAT") - 4])
    PngImagePlugin.putchunk(file, b"IDAT", data)
    PngImagePlugin.putchunk(file, b"IEND")
    return file.getvalue()


def write_png(
    path: Path, pixels: NDArray[Any], record: Mapping[str, str], appearance: Appearance
) -> None:
    texts, encoded = PngImagePlugin.PngInfo(), io.BytesIO()
    for key, value in {"Software": SOFTWARE, **record}.items():
        texts.add_itxt(key, value.encode(errors="replace"))
    is_deep = pixels.dtype == np.uint16
    shown = np.zeros_like(pixels[:1, :1], np.uint8) if is_deep else pixels
    image = Image.fromarray(shown[..., 0] if shown.shape[-1] == 1 else shown)
    image.save(encoded, "PNG", pnginfo=texts, icc_profile=appearance.profile)
    if is_deep:
        encoded = io.BytesIO(_deepened(encoded.getvalue(), pixels))
    with path.open("wb") as file:  # Pillow would leave out the chunks that it does not know
        file.write(encoded.getbuffer()[:_HEADER_BYTES])
        for name, data in appearance.chunks().items():
            PngImagePlugin.putchunk(file, name, data)
        file.write(encoded.getbuffer()[_HEADER_BYTES:])
