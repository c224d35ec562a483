"""How close pictures come to those of a long run."""

from dataclasses import dataclass

import numpy as np

from runtime_bridge.binding.arguments import Floats

_NOISE_IN_DB = 0.5  # of a median of a few pictures
_TEXTURE_TOLERANCE = 0.08


def psnr(images: Floats, truth: Floats) -> Floats:
    """Of each image, in dB."""
    errors = np.mean((np.clip(images, -1, 1) - np.clip(truth, -1, 1)) ** 2, axis=(1, 2, 3))
    return np.asarray(10 * np.log10(4 / np.maximum(errors, 1e-20)))


def texture(images: Floats) -> float:
    """The mean size of the Laplacian."""
    x = np.clip(images, -1, 1)
    return float(np.abs(np.diff(x, 2, 2)[..., 1:-1] + np.diff(x, 2, 3)[..., 1:-1, :]).mean())


@dataclass(frozen=True)
class Quality:
    median: float  # PSNR
    tenth: float  # nine pictures in ten are above it
    texture: float  # below 1 is blurred, and above 1 is grainy

    @classmethod
    def of(cls, images: Floats, truth: Floats) -> "Quality":
        median, tenth = np.percentile(psnr(images, truth), [50, 10])
        return cls(median, tenth, (texture(images) + 1e-9) / (texture(truth) + 1e-9))

    def matches(self, other: "Quality") -> bool:
        allowed = max(_TEXTURE_TOLERANCE, abs(other.texture - 1))
        return self.median >= other.median - _NOISE_IN_DB and abs(self.texture - 1) <= allowed

    def __str__(self) -> str:
        return (
            f"median {self.median:.1f} dB, nine in ten above {self.tenth:.1f} dB, "
            f"texture {self.texture:.2f}"
        )
