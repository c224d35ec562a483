"""The name that somebody probably meant."""

import difflib
from collections.abc import Iterable


def _plain(name: str) -> str:
    return name.lower().replace("-", "_").lstrip("_")


def resembling(word: str, names: Iterable[str], likeness: float = 0.7) -> str | None:
    by_plain = {_plain(name): name for name in names}
    matches = difflib.get_close_matches(_plain(word), by_plain, 1, likeness)
    return by_plain[matches[0]] if matches else None


def suggestion(word: str, names: Iterable[str], otherwise: str = "--help lists what is") -> str:
    """The remedy for a word that is not known."""
    return f"did you mean {near}?" if (near := resembling(word, names)) else otherwise
