"""From the settings to the noise that a model was trained on."""

import math

import numpy as np

from convert.networks.diffusion import (
    Diffusion,
    NoiseRange,
    cosine_betas,
    ending_in_noise,
    linear_betas,
)
from convert.plumbing.errors import ConvertError
from convert.settings.values import Values


def betas_of(values: Values, has_scaled_ends: bool) -> list[float]:
    if values["betas"]:
        return [*map(float, values["betas"])]
    steps = values["diffusion_steps"]
    scale = 1000 / steps if has_scaled_ends else 1
    start, end = values["beta_start"] or scale * 1e-4, values["beta_end"] or scale * 0.02
    match values["noise_schedule"]:
        case "cosine":
            return cosine_betas(steps)
        case "scaled_linear":
            return [root**2 for root in linear_betas(steps, math.sqrt(start), math.sqrt(end))]
        case "sigmoid":
            return [start + (end - start) / (1 + math.exp(-x)) for x in np.linspace(-6, 6, steps)]
    return linear_betas(steps, start, end)


def _without_steps(values: Values) -> Diffusion:
    if not values["training_mode"]:  # as torchcfm has it, with a time from 0 to 1
        return Diffusion("flow", clip_denoised=False)
    # The network of consistency_models sees 1000 times EDM's time, and its samplers clip.
    noise = NoiseRange(**{name: values[name] for name in vars(NoiseRange()) if values[name]})
    prediction = "edm" if values["training_mode"] == "edm" else "consistency"
    return Diffusion(prediction, noise=noise, timestep_scale=250)


def diffusion_of(values: Values, learns_sigma: bool, has_scaled_ends: bool) -> Diffusion:
    """With `has_scaled_ends`, a linear schedule's usual ends shrink as its steps grow."""
    if values["training_mode"] or values["prediction"] == "flow":
        if learns_sigma:
            raise ConvertError(
                "a model without steps has no learned variance, yet this network gives twice its "
                "channels; only --raw can convert it"
            )
        return _without_steps(values)
    betas = betas_of(values, has_scaled_ends)
    fixed = "fixed_small" if values["sigma_small"] else "fixed_large"
    return Diffusion(
        values["prediction"],
        ending_in_noise(betas) if values["zero_terminal_snr"] else betas,
        variance=values["model_var_type"] or ("learned_range" if learns_sigma else fixed),
        timestep_scale=1000 / len(betas) if values["rescale_timesteps"] else 1.0,
    )
