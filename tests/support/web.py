"""What the tests of the web module and of its page share."""

import numpy as np

from tests.support.cases import ROOT

BUILD = ROOT / "build-web"
LEAST_DECIBELS = 50


def assert_alike(pixels, expected):
    """RGBA from the web, and the native grey or RGB."""
    assert pixels.shape[:-1] == expected.shape[:-1]
    assert (pixels[..., 3] == 255).all()
    error = np.mean((pixels[..., :3].astype(float) - expected) ** 2)
    assert error <= 255**2 / 10 ** (LEAST_DECIBELS / 10), f"{10 * np.log10(255**2 / error):.1f} dB"
