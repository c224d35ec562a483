"""The arguments of one constructor, in the configuration file of a family's own code."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from convert.plumbing.errors import ConvertError, UsageError
from convert.settings.files.keys import Entry
from convert.settings.flags import parse_pairs
from convert.settings.values import Flags, spell


@dataclass(frozen=True)
class Section:
    path: Path
    name: str
    texts: Mapping[str, str]  # without those that are null

    @classmethod
    def of(cls, path: Path, entries: Iterable[Entry], *sections: str) -> "Section":
        texts = {e.key: e.text or "" for e in entries if e.sections == sections and e.key}
        stated = {k: v for k, v in texts.items() if v.lower() not in ("null", "none", "~")}
        return cls(path, ".".join(sections), stated)

    def refusal(self, key: str, reason: str) -> ConvertError:
        return ConvertError(f"{self.name}.{key} is '{self.texts[key][:60]}', {reason}", self.path)

    def flags(self, names: Mapping[str, str], spellings: Mapping[str, str] | None = None) -> Flags:
        """`names` has our flag for each key, and `spellings` our words for its values."""
        flags: Flags = {}
        for key, flag in names.items():
            if (text := self.texts.get(key)) is not None:
                try:
                    flags |= parse_pairs(
                        [(flag, (spellings or {}).get(text, text))], self.path.name
                    )
                except UsageError as error:
                    raise self.refusal(key, f"so {error.message}") from error
        return flags

    def require_known(self, *keys: str) -> None:
        for key in self.texts:
            if key not in keys:
                remedy = "if it does not change the model, take that key out"
                raise self.refusal(key, f"which is not understood; {remedy}")

    def require_shapes(self, shown: Mapping[str, object]) -> None:
        """A list whose members are all alike may be given as one of them."""
        for key, value in shown.items():
            ours = spell(value).lower().split(",")
            theirs = self.texts.get(key, spell(value)).lower().split(",")
            if theirs != ours and theirs * len(ours) != ours:
                reason = f"and the weights have {spell(value)}; use the file that trained them"
                raise self.refusal(key, reason)
