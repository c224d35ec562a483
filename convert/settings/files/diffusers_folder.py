"""Finds a diffusers model's configurations and autoencoder, in its pipeline or its run."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from convert.containers.json_files import read_object
from convert.plumbing.errors import ConvertError

_UPSCALER = "LDMSuperResolutionPipeline"
_SCHEDULER = "scheduler_config.json"
# What tells a scheduler's file from a network's, where it was written by hand.
_SCHEDULER_KEY = re.compile(r"beta|predict|variance|clip_sample")


@dataclass(frozen=True)
class ConfigFile:
    path: Path | None = None  # if there is none
    values: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LatentPipeline:
    index: Path
    upscales: bool
    folder: Path  # of the autoencoder
    autoencoder: object  # its class, as the index has it

    @property
    def config(self) -> Path:
        return self.folder / "config.json"


def _is_schedulers(config: ConfigFile) -> bool:
    if name := config.values.get("_class_name"):
        return "Scheduler" in str(name)
    keys = config.values.keys()
    return keys == {"num_train_timesteps"} or any(map(_SCHEDULER_KEY.search, keys))


def homes_of(weights: Path) -> list[Path]:
    """The weights' folder, and then those of its pipeline or checkpoint, and of its run."""
    homes = [weights.parent]
    for pattern in ("unet(_ema)?", r"checkpoint-\d+"):
        if re.fullmatch(pattern, (home := Path(os.path.abspath(homes[-1]))).name):
            homes.append(home.parent)
    return homes


def find_latent_pipeline(weights: Path) -> LatentPipeline | None:
    """That of a UNet's weights, if it has an autoencoder."""
    for index in (home / "model_index.json" for home in homes_of(weights)):
        parts = read_object(index) if index.is_file() else {}
        for name in ("vqvae", "vae"):
            if (part := parts.get(name)) in (None, [None, None]):
                continue
            if (pipeline := parts.get("_class_name")) not in ("LDMPipeline", _UPSCALER):
                raise ConvertError(
                    f"this latent-diffusion pipeline is a {str(pipeline)[:60]}, and only "
                    f"LDMPipeline and {_UPSCALER} are supported; use diffusers for it",
                    index,
                )
            kind = part[-1] if isinstance(part, list) and part else part
            return LatentPipeline(index, pipeline == _UPSCALER, index.with_name(name), kind)
    return None


def find_configs(weights: Path, given: Sequence[ConfigFile]) -> tuple[ConfigFile, ConfigFile]:
    """The network's configuration and the scheduler's: those given, or else those nearby."""
    homes = homes_of(weights)
    chosen = {_is_schedulers(config): config for config in given}
    places = {
        False: [weights.parent / "config.json"],
        True: [home / part / _SCHEDULER for home in homes for part in ("scheduler", "")],
    }
    for is_scheduler, paths in places.items():
        if is_scheduler not in chosen:
            path = next(filter(Path.is_file, paths), None)
            chosen[is_scheduler] = ConfigFile(path, read_object(path) if path else {})
    return chosen[False], chosen[True]
