"""Sources on the Hugging Face Hub: hf:owner/name[@revision][/file]."""

import glob
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from convert.containers.folders import is_checkpoint_name
from convert.containers.shards import INDEX_SUFFIX, read_index
from convert.plumbing.errors import ConvertError
from convert.settings.files.diffusers_folder import find_latent_pipeline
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


def _status(error: BaseException | None) -> int:
    """Of the Hub's answer, which the client may have wrapped in another error; or else 0."""
    if error is None:
        return 0
    return getattr(getattr(error, "response", None), "status_code", 0) or _status(error.__cause__)


def _explained(error: Exception) -> str:
    status, remedy = _status(error), "check the name and the network"
    if status in (401, 403, 404):
        remedy = (
            "check the name; if the repository is gated or private, ask for access on its page, "
            "and log in with `hf auth login`"
        )
    elif status == 429 or status >= 500:
        remedy = "the Hub is busy or down, so try again later"
    return f"the download failed ({' '.join(str(error).split())[:300]}); {remedy}"


def _download(repository: str, revision: str | None, name: str) -> tuple[Path, list[str]]:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class LateBar(tqdm):
        """Files that are in the cache need no bar."""

        def __init__(self, *arguments: Any, **style: Any) -> None:
            style |= {"delay": 1, "leave": False}
            super().__init__(*arguments, **style)  # type: ignore[no-untyped-call]

    def fetch(names: Iterable[str], offline: bool = False) -> Path:
        return Path(
            huggingface_hub.snapshot_download(
                repository,
                revision=revision,
                allow_patterns=[*_CONFIGS, *map(glob.escape, names)],
                local_files_only=offline,
                tqdm_class=LateBar,
            )
        )

    def listing() -> list[str]:
        """list_repo_files comes second, since its retries keep an offline user waiting."""
        brief = huggingface_hub.model_info(repository, revision=revision).siblings or []
        names = [file.rfilename for file in brief]
        return names or huggingface_hub.list_repo_files(repository, revision=revision)

    try:
        files, failure = listing(), None
    except Exception as error:  # what was downloaded earlier may do
        files, failure = [], error
        with suppress(Exception):
            folder = fetch([name] if name else [], offline=not name)
            files = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
            files = [file for file in files if (folder / file).is_file()]
    notes = list[str]()
    if name not in files:  # it is the repository, or a folder in it
        home = f"{name}/" if name else ""
        below = [file.removeprefix(home) for file in files if file.startswith(home)]
        converted = [file for file in below if file.endswith(".gguf")]
        candidates = [*filter(is_checkpoint_name, below)] or converted
        if failure and not candidates:
            lack = f"the Hub's cache has no file '{name}', and " if name else ""
            raise ConvertError(lack + _explained(failure)) from failure
        if name and not below:
            raise ConvertError(f"the repository has no file '{name}'; check the name")
        chosen, notes = choose(candidates, "repository", is_published=True)
        name = home + chosen

    def fetch_whole(name: str) -> Path:
        folder = fetch([name], offline=bool(failure))
        if not (folder / name).is_file():  # the client falls back on its cache without a word
            raise ConvertError(f"the download of '{name}' failed; try again later")
        if INDEX_SUFFIX.search(name):
            shards = set(read_index(folder / name).values())
            fetch(shard.relative_to(folder).as_posix() for shard in shards)
        return folder

    folder = fetch_whole(name)
    if not name.endswith(".gguf") and (pipeline := find_latent_pipeline(folder / name)):
        home = f"{Path(os.path.relpath(pipeline.folder, folder)).as_posix()}/"
        below = [file.removeprefix(home) for file in files if file.startswith(home)]
        fetch_whole(home + choose([*filter(is_checkpoint_name, below)], "autoencoder's folder")[0])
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
        raise ConvertError(_explained(error), source) from error
