"""The reference cases in tests/data."""

import functools
import json
import math
import zlib
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
DATA = ROOT / "tests" / "data"
STORED = DATA / "stored.npz"
DIGITS = ROOT / "models" / "digits16_diffusion.pt"
DIGITS_FLAGS = DIGITS.with_suffix(".flags")
PIXELS = np.random.default_rng(0).integers(0, 256, (13, 21, 3), np.uint8)  # of odd sides

PASS_TOLERANCE = {"f32": 1e-4, "f16": 6e-3, "q8_0": 8e-2}
SAMPLE_TOLERANCE = 2e-3
GPU_TOLERANCE = 3e-2

PATHS = {path.stem: path for path in sorted(DATA.glob("[st]*/*.json"))}


@functools.cache
def case(name):
    return json.loads(PATHS[name].read_text())


LOCAL = [name for name in PATHS if "hub" not in case(name)]


def reference(name):
    with np.load(PATHS[name].with_suffix(".npz")) as archive:
        return dict(archive)


def synthesized(name, shape, seed):
    """The weights from which the references were computed. No layer is zero."""
    count = math.prod(shape)
    words = np.random.PCG64([seed, zlib.crc32(name.encode())]).random_raw(-(-count // 4))
    uniform = words.view("<i2")[:count].astype(np.float32).reshape(shape) / np.float32(32768)
    if name.endswith(".bias"):
        return uniform * np.float32(0.1)
    if len(shape) == 1:
        return 1 + uniform * np.float32(0.2)
    if name.startswith("label_emb") or name.endswith("positional_embedding"):
        return uniform * np.float32(0.5)
    gain = 1.5 if ".qkv" in name else 1.0
    return uniform * np.float32(gain * math.sqrt(3 / math.prod(shape[1:])))


def weights(name):
    described = case(name)
    return {
        k: synthesized(k, shape, described["seed"]) for k, shape in described["tensors"].items()
    }


def relative_error(ours, expected):
    assert ours.shape == expected.shape
    return np.linalg.norm(ours - expected) / np.linalg.norm(expected)


def psnr(a, b):
    """Of images from -1 to 1."""
    return 10 * np.log10(4 / np.mean((np.clip(a, -1, 1) - np.clip(b, -1, 1)) ** 2))
