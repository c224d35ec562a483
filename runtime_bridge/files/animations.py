"""Animated GIF and WebP files."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from convert.plumbing.guard import unless_empty
from runtime_bridge.files.pictures import SOFTWARE, Pixels

MAX_SIDE = 16383  # WebP's
_FRAME_MS, _LAST_FRAME_MS = 100, 1500
# The one field of each format that Pillow both writes and reads.
_MARKS = {"comment": SOFTWARE.encode(), "xmp": f"<CreatorTool>{SOFTWARE}</CreatorTool>".encode()}


@unless_empty
def unless_our_animation(path: Path) -> str | None:
    try:
        with Image.open(path, formats=["GIF", "WEBP"]) as image:
            if any(image.info.get(name) == mark for name, mark in _MARKS.items()):
                return None
    except (OSError, ValueError, Image.DecompressionBombError):
        pass
    return "it exists, and is not an animation of ours"


def write_animation(path: Path, suffix: str, frames: Sequence[Pixels]) -> None:
    first, *rest = (Image.fromarray(f[..., 0] if f.shape[-1] == 1 else f) for f in frames)
    durations = [*[_FRAME_MS] * len(rest), _LAST_FRAME_MS]
    first.save(
        path,
        suffix[1:].upper(),
        save_all=True,
        append_images=rest,
        duration=durations,
        loop=0,
        lossless=True,
        **_MARKS,
    )
