"""Sources on the Hugging Face Hub: hf:owner/name[@revision][/file]."""

import glob
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from convert.containers.folders import is_checkpoint_name
from convert.containers.shards import INDEX_SUFFIX, read_index
from convert.plumbing.errors import ConvertError
from convert.sources.choice import choose

PREFIX = "hf:"
_REVISION = r"(?:@(refs/\w+/[^/]+|[^/]+))?"
# The revision may follow the file's name too.
_SOURCE = re.compile(rf"([^/@]+/[^/@]+){_REVISION}(?:/([^@]*))?{_REVISION}")
# What a diffusers model needs beside its weights, and the card that names its licence.
_CONFIGS = [
    "config.json",
    "*/config.json",
    "*scheduler_config.json",
    "model_index.json",
    "README.md",
]


def _download(repository: str, revision: str | None, name: str) -> tuple[Path, list[str]]:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Files that are in the cache need no bar."""

        def __init__(self, *arguments: Any, **style: Any) -> None:
            style |= {"delay": 1, "leave": False}
            super().__init__(*arguments, **style)  # type: ignore[no-untyped-call]

    def fetch(names: Iterable[str]) -> Path:
        patterns = [*_CONFIGS, *map(glob.escape, names)]
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision, allow_patterns=patterns, tqdm_class=LateBar
            )
        )

    folder, notes = fetch([name] if name else []), list[str]()
    if not (folder / name).is_file():  # it is the repository, or a folder in it
        try:
            files = huggingface_hub.list_repo_files(repository, revision=revision)
        except Exception:  # the Hub is out of reach, and fetch has fallen back on the cache
            files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
        home = f"{name}/" if name else ""
        below = [file.removeprefix(home) for file in files if file.startswith(home)]
        if name and not below:
            raise ConvertError(f"the repository has no file '{name}'; check the name")
        converted = [file for file in below if file.endswith(".gguf")]
        candidates = [*filter(is_checkpoint_name, below)] or converted
        name, notes = choose(candidates, "repository", is_published=True)
        folder = fetch([name := home + name])
    if INDEX_SUFFIX.search(name):
        shards = set(read_index(folder / name).values())
        fetch(shard.relative_to(folder).as_posix() for shard in shards)
    return folder / name, notes


def download(source: str) -> tuple[Path, list[str]]:
    """Fetch one checkpoint into the Hub's cache. Gives its path, and a note on the choice."""
    parts = _SOURCE.fullmatch(source.removeprefix(PREFIX))
    try:
        if parts is None or ".." in source.split("/"):
            raise ConvertError(
                "write a Hub source as hf:owner/name, hf:owner/name/file or hf:owner/name@revision"
            )
        return _download(parts[1], parts[2] or parts[4], (parts[3] or "").strip("/"))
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
