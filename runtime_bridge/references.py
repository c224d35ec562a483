"""A reference: what PyTorch computes from a checkpoint, and the settings with which it does.

Rounded weights can move a pass more than a wrong head count does, and a pass shows nothing of the
schedule. So the settings are compared as they are, which proves them for a file of any type.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import ArrayLike, NDArray

Arrays = Mapping[str, NDArray[Any]]

PASS = ("x", "t", "y", "low_res", "out", "logits", "gradient")
# Each with the flags that decide it.
SETTINGS = {
    "heads": "--num_heads, --num_head_channels and --num_heads_upsample",
    "attention_order": "--use_new_attention_order and the heads",
    "noise_levels": "--noise_schedule and --diffusion_steps",
    "timestep_scale": "--rescale_timesteps",
    "prediction": "--predict_xstart",
    "variance": "--sigma_small and --model_var_type",
    "clip_denoised": "--clip_denoised",
    "image_size": "--image_size, or --large_size",
    "low_res_size": "--small_size",
}


def noise_levels(betas: ArrayLike) -> NDArray[np.float64]:
    """The logarithm of the noise over the signal, at each step of training."""
    log_signal = np.cumsum(np.log1p(-np.asarray(betas, np.float64)))
    levels: NDArray[np.float64] = (np.log(-np.expm1(log_signal)) - log_signal) / 2
    return levels


def _place_in_pass(name: str) -> tuple[int, int, int]:
    part, level, block = [*name.split("."), ""][:3]
    order = ("down", "middle", "up", "output").index(part)
    if part in ("down", "up"):
        return order, int(level) * (-1 if part == "up" else 1), int(block)
    return order, 0, 0


def settings_of_file(path: Path) -> Arrays:
    """Of a file that the runner has opened, and so checked.

    `heads` has a count for each attention layer, in the order of running. `attention_order` joins
    their biases, as [q, k, v][head][channel]: no type rounds them, and a wrong order mixes them.
    """
    reader = gguf.GGUFReader(path)
    keys = {
        name.removeprefix("adm."): field.contents()
        for name, field in reader.fields.items()
        if name.startswith("adm.")
    }

    def heads_of(name: str) -> Any:
        part, level = name.split(".")[:2]
        heads = keys["classifier.pool_heads" if part == "output" else f"unet.{part}_heads"]
        return heads[int(level)] if part in ("down", "up") else heads

    biases = {t.name: t.data for t in reader.tensors if t.name.endswith(".qkv.bias")}
    layers = sorted(biases, key=_place_in_pass)
    found = {
        "heads": [heads_of(name) for name in layers],
        "attention_order": np.concatenate([[], *(biases[name] for name in layers)]),
        "noise_levels": noise_levels(keys.get("diffusion.betas", [])),
        "image_size": [keys["image.height"], keys["image.width"]],
        "low_res_size": keys.get("upsampler.low_res_size", 0),
    }
    return {
        name: np.asarray(found.get(name, keys.get(f"diffusion.{name}", ""))) for name in SETTINGS
    }
