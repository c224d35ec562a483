"""The layout of a diffusers folder: a model alone, or a pipeline with its parts side by side or in
subfolders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convert.containers.json_files import read_object
from convert.plumbing.errors import ConvertError

# In diffusers' order of preference.
WEIGHT_NAMES = [
    f"diffusion_pytorch_model{variant}{suffix}"
    for variant in ("", ".fp16")
    for suffix in (".safetensors", ".safetensors.index.json", ".bin", ".bin.index.json")
]
_SCHEDULER = "scheduler_config.json"


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    values: Mapping[str, Any]


def _first_file(paths: Sequence[Path]) -> Path | None:
    return next((path for path in paths if path.is_file()), None)


def find_weights(folder: Path) -> Path | None:
    return _first_file([home / name for home in (folder / "unet", folder) for name in WEIGHT_NAMES])


def _refuse_latent_pipeline(root: Path) -> None:
    index = root / "model_index.json"
    if index.is_file() and not {"vae", "vqvae"}.isdisjoint(read_object(index)):
        raise ConvertError(
            "this is a latent-diffusion pipeline, which needs an autoencoder; only pixel-space "
            "models are supported",
            index,
        )


def find_configs(weights: Path, given: Sequence[Path]) -> tuple[ConfigFile, ConfigFile]:
    """The network's configuration and the scheduler's: those given, or else those nearby."""
    folder = weights.parent
    root = folder.absolute().parent if folder.absolute().name in ("unet", "unet_ema") else folder
    _refuse_latent_pipeline(root)
    configs = [ConfigFile(path, read_object(path)) for path in given]
    chosen = {"Scheduler" in str(config.values.get("_class_name")): config for config in configs}
    places = {
        False: [folder / "config.json"],
        True: [folder / _SCHEDULER, root / "scheduler" / _SCHEDULER, root / _SCHEDULER],
    }
    for is_scheduler, paths in places.items():
        if is_scheduler not in chosen:
            if (path := _first_file(paths)) is None:
                raise ConvertError(
                    f"these are diffusers weights, and their {paths[0].name} is missing; put it "
                    "beside them, or name it with --config"
                )
            chosen[is_scheduler] = ConfigFile(path, read_object(path))
    return chosen[False], chosen[True]
