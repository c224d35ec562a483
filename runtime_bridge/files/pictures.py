"""Image files to floats, and floats to pixels."""

import math
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.appearance import Appearance, as_shown, to_srgb

Pixels = NDArray[np.uint8]  # [..., height, width, channels]

MAX_PIXELS = 1 << 26
SOFTWARE = "adm-gguf"
SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
# Pillow keeps only the high bytes of these. Each has a layout and channels that give the low ones.
_LOW_BYTES = {
    "RGB;16B": ("RGB;16L", [0, 1, 2]),
    "RGBA;16B": ("RGBA;16L", [0, 1, 2]),
    "LA;16B": ("RGBA", [1]),
}


def to_pixels(images: Floats) -> Pixels:
    """Truncated as guided-diffusion does, so that FID statistics stay comparable."""
    levels = images + 1
    levels *= np.float32(127.5)
    pixels: Pixels = np.clip(levels, 0, 255, out=levels).astype(np.uint8)
    return np.moveaxis(pixels, -3, -1)


def to_nearest_pixels(images: Floats) -> Pixels:
    """For restored images, in which a kept pixel must come back as it was."""
    return to_pixels(images + np.float32(0.5 / 127.5))


def to_deep_pixels(images: Floats) -> NDArray[np.uint16]:
    levels = np.rint((images.astype(np.float64).clip(-1, 1) + 1) * (65535 / 2))
    pixels: NDArray[np.uint16] = levels.astype(np.uint16)
    return np.moveaxis(pixels, -3, -1)


def from_pixels(pixels: NDArray[np.generic], white: float = 255) -> Floats:
    planes = np.moveaxis(pixels, -1, -3).astype(np.float32, "C")
    planes /= np.float32(white / 2)
    planes -= 1
    return planes


def grid(images: NDArray[Any]) -> NDArray[Any]:
    """Rows of images, as nearly square as can be. Spare cells are black."""
    count, height, width, channels = images.shape
    columns = math.isqrt(count - 1) + 1
    cells = np.pad(images, [(0, -count % columns), (0, 0), (0, 0), (0, 0)])
    rows = cells.reshape(-1, columns, height, width, channels).swapaxes(1, 2)
    return rows.reshape(-1, columns * width, channels)


def enlarged(picture: Pixels, zoom: int) -> Pixels:
    return picture if zoom == 1 else picture.repeat(zoom, 0).repeat(zoom, 1)


def require_png_channels(channels: int) -> None:
    if channels not in (1, 3):  # a second or a fourth would be taken for transparency
        raise BridgeError(f"a PNG cannot hold the model's {channels} channels; write an .npz file")


@dataclass(frozen=True)
class Picture:
    path: Path
    colour: Floats  # [1 or 3, height, width]
    alpha: Pixels | None = None  # [height, width]
    record: Mapping[str, str] = field(default_factory=dict)  # the settings, if we made this picture
    appearance: Appearance = field(default_factory=Appearance)
    is_deep: bool = False  # it has more than 8 bits

    @property
    def size(self) -> str:
        return f"{self.colour.shape[2]}x{self.colour.shape[1]}"

    def planes(self, channels: int) -> Floats:
        """The colours, in as many channels as a model has."""
        colour = self.colour
        if channels == 3 and len(colour) == 1:
            return np.repeat(colour, 3, axis=0)
        if channels == 1 and (colour == colour[:1]).all():
            return colour[:1]
        if channels != len(colour):
            remedy = "save it in grey" if channels == 1 else "pass arrays through the Python API"
            raise BridgeError(
                f"{self.path}: it has {len(colour)} channels, and the model {channels}; {remedy}"
            )
        return colour

    def for_colouring(self) -> "Picture":
        """A grey profile cannot describe colours, so its levels become those of sRGB."""
        if self.appearance.channels != 1:
            return self
        ramp = np.arange(256, dtype=np.uint8)[None]
        with _reading(self.path):
            shown = to_srgb(Image.fromarray(ramp), self.appearance.profile)
        levels = from_pixels(np.asarray(shown))[1, 0]
        colour = np.interp(self.colour, np.linspace(-1, 1, 256), levels).astype(np.float32)
        return replace(self, colour=colour, appearance=self.appearance.in_srgb())

    def on_white(self, channels: int) -> Floats:
        planes = self.planes(channels)
        if self.alpha is None:
            return planes
        return planes + (1 - planes) * (1 - self.alpha.astype(np.float32) / np.float32(255))


def _record_in(image: Image.Image) -> dict[str, str]:
    record = {k: v for k, v in image.info.items() if isinstance(k, str) and isinstance(v, str)}
    return record if record.get("Software") == SOFTWARE else {}


def read_record(path: Path) -> dict[str, str]:
    """The settings in a whole PNG of ours, of any size. Empty for any other file."""
    with path.open("rb") as file:
        try:
            image = PngImagePlugin.PngImageFile(file)
            image.verify()
        except (OSError, ValueError, SyntaxError, IndexError, struct.error):
            return {}
    return _record_in(image)


def _low_bytes(path: Path, layout: str) -> Pixels:
    swapped, channels = _LOW_BYTES[layout]
    with Image.open(path, formats=["PNG"]) as file:
        tile: Any = file.tile[0]  # a plain tuple in older Pillows
        tile = getattr(tile, "_make", tuple)((*tile[:3], swapped))
        file.tile = [tile]
        return np.asarray(as_shown(path, file)[0])[..., channels]


def _decode(path: Path, file: Image.Image) -> Picture:
    if file.width * file.height > MAX_PIXELS:
        raise _too_large(path)
    if (frames := getattr(file, "n_frames", 1)) > 1:
        raise BridgeError(
            f"{path}: it is an animation of {frames} frames; save each as a still picture"
        )
    layout = "".join(str(tile[3]) for tile in getattr(file, "tile", [])[:1])
    image, appearance = as_shown(path, file)
    alpha = None
    if image.mode.startswith("I"):  # 16-bit grey, which convert() would clip
        values = np.asarray(image)
        colour = from_pixels(values[..., None], 65535)
        if "transparency" in image.info:
            alpha = np.where(values == image.info["transparency"], 0, 255).astype(np.uint8)
    else:
        grey = image.mode in ("1", "L", "LA")
        pixels = np.asarray(image.convert("LA" if grey else "RGBA"))
        colour, alpha = from_pixels(pixels[..., :-1]), pixels[..., -1]
        if layout in _LOW_BYTES:
            low = _low_bytes(path, layout)
            colour = from_pixels(pixels[..., : low.shape[-1]].astype(np.uint16) * 256 + low, 65535)
    return Picture(
        path,
        colour,
        alpha if alpha is not None and alpha.min() < 255 else None,
        _record_in(image),
        appearance,
        ";16" in layout,
    )


def _too_large(path: Path) -> BridgeError:
    return BridgeError(f"{path}: it is past the limit of {MAX_PIXELS:,} pixels; crop or shrink it")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of odd EXIF data, and of sizes that we refuse anyway
            yield
    except Image.DecompressionBombError as error:
        raise _too_large(path) from error
    except UnidentifiedImageError as error:
        raise BridgeError(f"{path}: it is not a PNG, JPEG or WebP image; save it as one") from error
    except (OSError, ValueError, SyntaxError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise BridgeError(
            f"{path}: cannot be read ({cause}); check the path and the file"
        ) from error


class _Jpeg(JpegImagePlugin.JpegImageFile):
    """The main picture alone, without the previews and depth maps that phones add as frames."""

    def _open(self) -> None:
        self.info["dpi"] = 0, 0  # or Pillow looks for it in the EXIF data, and fails on odd types
        super()._open()


def _opened(path: Path) -> Image.Image:
    try:
        return _Jpeg(path)
    except SyntaxError:  # it is no JPEG
        return Image.open(path, formats=["PNG", "WEBP"])


def read_picture(path: Path) -> Picture:
    with _reading(path), _opened(path) as file:
        return _decode(path, file)


def picture_files(paths: Sequence[Path], suffixes: Sequence[str] = SUFFIXES) -> list[Path]:
    """The paths, with each folder replaced by the pictures in it."""
    files = []
    for path in paths:
        found = [path]
        if path.is_dir():
            found = sorted(
                p for p in path.glob("[!.]*") if p.suffix.lower() in suffixes and p.is_file()
            )
        if not found:
            raise BridgeError(
                f"{path}: the folder holds no PNG, JPEG or WebP image; name one that does"
            )
        files += found
    return files
