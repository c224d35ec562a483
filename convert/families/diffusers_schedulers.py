"""The process of training that a diffusers scheduler's options describe."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from convert.families import consistency
from convert.networks.diffusion import (
    Diffusion,
    NoiseRange,
    cosine_betas,
    ending_in_noise,
    linear_betas,
)
from convert.plumbing.errors import ConvertError
from convert.settings.files.diffusers_folder import ConfigFile
from convert.settings.files.diffusers_options import (
    CONSISTENCY,
    CONSISTENCY_CLASS,
    SAMPLERS,
    SCHEDULER,
    Options,
)
from convert.settings.flags import Flags, Setting
from convert.settings.from_flags import FLOW

_PREDICTIONS = {"epsilon": "epsilon", "sample": "xstart", "v_prediction": "v"}


def scheduler_options(file: ConfigFile, flags: Flags) -> Options:
    if "training_mode" in flags or file.values.get("_class_name") == CONSISTENCY_CLASS:
        return Options(file, CONSISTENCY)
    options = Options(file, SCHEDULER)
    options.defaults |= (own := SAMPLERS[options["_class_name"]])
    if "clip_sample" not in own:  # the file may keep it from the scheduler that this one replaced
        options.stated.pop("clip_sample", None)
    return options


def _betas(scheduler: Options) -> list[float]:
    if scheduler["trained_betas"] is not None:
        return [float(beta) for beta in scheduler["trained_betas"]]
    steps, start, end = (
        scheduler[name] for name in ("num_train_timesteps", "beta_start", "beta_end")
    )
    match scheduler["beta_schedule"]:
        case "scaled_linear":
            return [root**2 for root in linear_betas(steps, math.sqrt(start), math.sqrt(end))]
        case "squaredcos_cap_v2":
            return cosine_betas(steps)
        case "sigmoid":
            return [start + (end - start) / (1 + math.exp(-x)) for x in np.linspace(-6, 6, steps)]
    return linear_betas(steps, start, end)


def _with_steps(scheduler: Options, learned: bool) -> tuple[Diffusion, Flags]:
    scheduler.defaults |= {"variance_type": "learned_range"} if learned else {}
    variance = scheduler["variance_type"].removesuffix("_log")
    if variance.startswith("learned") != learned:
        reason = "which does not fit the weights' output channels; give --model_var_type"
        raise scheduler.refusal("variance_type", variance, reason)
    prediction = _PREDICTIONS[scheduler["prediction_type"]]
    if prediction == "epsilon" and not scheduler["predict_epsilon"]:
        prediction = "xstart"
    betas = _betas(scheduler)
    if scheduler["rescale_betas_zero_snr"]:
        if prediction == "epsilon":
            reason = "so a prediction of the noise cannot start; give the --prediction of training"
            raise scheduler.refusal("rescale_betas_zero_snr", True, reason)
        betas = ending_in_noise(betas)
    settings = scheduler.settings(
        "beta_schedule", "num_train_timesteps", "prediction_type", "variance_type"
    )
    settings["prediction"] = replace(settings["prediction_type"], value=prediction)
    clips = bool(scheduler["clip_sample"])
    return Diffusion(prediction, betas, variance=variance, clip_denoised=clips), settings


def _without_steps(scheduler: Options, flags: Flags, weights: Path) -> tuple[Diffusion, Flags]:
    noise = NoiseRange(scheduler["sigma_min"], scheduler["sigma_max"], scheduler["sigma_data"])
    grid = scheduler["num_train_timesteps"]
    second = Setting(noise.level(grid // 2, grid, scheduler["rho"]), "diffusers' default")
    published = consistency.published_in_diffusers(weights)
    second = ((published.flags if published else {}) | flags).get("second_sigma", second)
    mode = flags.get("training_mode") or scheduler.settings("_class_name")["_class_name"]
    diffusion = consistency.diffusion(mode.value, replace(noise, second_sigma=second.value))
    settings = {"prediction": replace(mode, value=diffusion.prediction), "second_sigma": second}
    return replace(diffusion, clip_denoised=bool(scheduler["clip_denoised"])), settings


def diffusion_of(
    scheduler: Options, learned: bool, flags: Flags, weights: Path
) -> tuple[Diffusion, Flags]:
    """The process, and the settings that the summary shows of it."""
    is_flow = "prediction" in flags and flags["prediction"].value == "flow"
    if scheduler["_class_name"] != CONSISTENCY_CLASS and not is_flow:
        return _with_steps(scheduler, learned)
    if learned:
        raise ConvertError(
            "a model without steps has no learned variance, yet the weights give one; give the "
            "scheduler and the prediction of training"
        )
    if is_flow:
        return FLOW, {"prediction": flags["prediction"]}
    return _without_steps(scheduler, flags, weights)
