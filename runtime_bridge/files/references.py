"""A reference: what PyTorch computes from a checkpoint, and the settings with which it does.

Rounded weights can move a pass more than a wrong head count does, and a pass shows nothing of the
schedule. So the settings are compared as they are, which proves them for a file of any type.
"""

from collections.abc import Mapping
from typing import Any

import gguf
import numpy as np
from numpy.typing import ArrayLike, NDArray

from runtime_bridge.binding.models import LoadedModel, Model

Arrays = Mapping[str, NDArray[Any]]

_NO_SIGNAL = 1e-30  # stands for 0, so that its logarithm can be compared
PASS = ("x", "t", "y", "low_res", "condition", "out", "logits", "gradient")
# Each with the flags that decide it.
SETTINGS = {
    "heads": "--num_heads, --num_head_channels and --num_heads_upsample",
    "attention_order": "--use_new_attention_order and the heads",
    "noise_levels": "--noise_schedule and --diffusion_steps",
    "timestep_scale": "--rescale_timesteps",
    "prediction": "--prediction, --predict_xstart and --training_mode",
    "variance": "--sigma_small and --model_var_type",
    "clip_denoised": "--clip_denoised",
    "image_size": "--image_size, or --large_size",
    "low_res_size": "--small_size",
}


def noise_levels(betas: ArrayLike | None) -> NDArray[np.float64]:
    """The logarithm of the noise over the signal, at each step of training."""
    kept = np.maximum(1 - np.asarray([] if betas is None else betas, np.float64), _NO_SIGNAL)
    log_signal = np.cumsum(np.log(kept))
    levels: NDArray[np.float64] = (np.log(-np.expm1(log_signal)) - log_signal) / 2
    return levels


def settings_of(model: LoadedModel) -> Arrays:
    """Those of its file.

    `heads` has a count for each attention layer, in the order of running. `attention_order` joins
    their biases, as [q, k, v][head][channel]: no type rounds them, and a wrong order mixes them.
    """
    info, tensors = model.info, gguf.GGUFReader(model.path).tensors  # in the order of running
    biases = (tensor.data for tensor in tensors if tensor.name.endswith(".qkv.bias"))
    found: dict[str, Any] = {
        "heads": info.attention_heads,
        "attention_order": np.concatenate([[], *biases]),
        "image_size": [info.height, info.width],
        "low_res_size": info.low_res_size,
    }
    if isinstance(model, Model):
        found |= vars(model.schedule) | {"noise_levels": noise_levels(model.schedule.betas)}
    return {name: np.asarray(found.get(name, "")) for name in SETTINGS}
