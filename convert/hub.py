"""Sources on the Hugging Face Hub: hf:owner/name, or hf:owner/name/file."""

import glob
from collections.abc import Sequence
from pathlib import Path

from convert.configs.diffusers_folder import WEIGHT_NAMES
from convert.containers.folders import CHECKPOINT_SUFFIXES
from convert.containers.shards import INDEX_SUFFIX, read_index
from convert.plumbing.errors import ConvertError, some_of

PREFIX = "hf:"
# What a diffusers model needs beside its weights.
_CONFIGS = ["config.json", "*/config.json", "*scheduler_config.json", "model_index.json"]


def _choose(files: Sequence[str]) -> str:
    preferred = [
        name
        for home in ("unet/", "")
        for weights in WEIGHT_NAMES
        if (name := home + weights) in files
    ]
    indexes = [name for name in files if name.endswith(INDEX_SUFFIX)]
    candidates = (
        preferred[:1]
        or indexes
        or [name for name in files if name.lower().endswith(CHECKPOINT_SUFFIXES)]
    )
    if len(candidates) != 1:
        raise ConvertError(
            f"the repository holds {len(candidates)} checkpoints: {some_of(candidates, 20)}; add "
            "one's name to the source"
        )
    return candidates[0]


def _download(repository: str, name: str) -> Path:
    import huggingface_hub

    def fetch(names: Sequence[str]) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository, allow_patterns=[*_CONFIGS, *map(glob.escape, names)]
            )
        )

    if not name:
        folder = fetch([])
        cached = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        offline = huggingface_hub.constants.HF_HUB_OFFLINE
        name = _choose(cached if offline else huggingface_hub.list_repo_files(repository))
    folder = fetch([name])
    if not (folder / name).is_file():
        raise ConvertError(f"the repository has no file '{name}'; check the name")
    if name.endswith(INDEX_SUFFIX):
        fetch(
            [
                shard.relative_to(folder).as_posix()
                for shard in set(read_index(folder / name).values())
            ]
        )
    return folder / name


def download(source: str) -> Path:
    """Fetch the one checkpoint into the Hub's cache, and give its path there."""
    owner, repository, *file = [*source.removeprefix(PREFIX).split("/"), ""]
    try:
        if not owner or not repository or ".." in file:
            raise ConvertError("write a Hub source as hf:owner/name or hf:owner/name/file")
        return _download(f"{owner}/{repository}", "/".join(filter(None, file)))
    except ConvertError as error:
        raise ConvertError(error.message, source) from error
    except ImportError as error:
        raise ConvertError(
            "it needs huggingface_hub; run `pip install huggingface_hub`", source
        ) from error
    except Exception as error:  # the client raises those of its HTTP library too
        cause = " ".join(str(error).split())[:300]
        raise ConvertError(
            f"the download failed ({cause}); check the name and the network", source
        ) from error
