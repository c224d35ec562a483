"""From whatever the user named to one checkpoint on disk."""

from pathlib import Path

from convert.containers.folders import find_model_candidates
from convert.plumbing.atomic import StrPath
from convert.plumbing.errors import blaming
from convert.sources import hub
from convert.sources.choice import choose


def locate_checkpoint(source: StrPath) -> tuple[Path, list[str]]:
    """Its path, and a note if it was chosen among several."""
    if isinstance(source, str) and source.startswith(hub.PREFIX):
        return hub.download(source)
    path = Path(source)
    with blaming(source):
        if not path.is_dir():
            return path, []
        names = [file.relative_to(path).as_posix() for file in find_model_candidates(path)]
        name, notes = choose(names, "folder")
        return path / name, notes
