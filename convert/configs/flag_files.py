"""Flags as people keep them: YAML, JSON, Python, or a script."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import yaml

from convert.architectures.flags import Flags, parse_pairs
from convert.configs.keys import Entry, Unclear, understand
from convert.configs.python_text import python_entries
from convert.configs.shell import shell_commands
from convert.containers import json_files
from convert.plumbing.errors import ConvertError, UsageError, blaming

MAX_BYTES = 100_000
_YAML_KEY = re.compile(r"""^\s*["']?[\w.]+["']?\s*:(\s|$)""", re.MULTILINE)
_SCRIPT = re.compile(r"^(#!|@echo|(export |set )?\w+=)", re.MULTILINE | re.IGNORECASE)


def _flatten(value: object, path: tuple[str, ...]) -> Iterator[Entry]:
    if isinstance(value, dict):
        yield Entry(path, "", "")  # so that empty sections count towards the limit
        for key, item in value.items():
            yield from _flatten(item, (*path, key))
    else:
        items = value if isinstance(value, list) else [value]
        texts = (item if isinstance(item, str) else "a nested value" for item in items)
        yield Entry(path[:-1], path[-1], ",".join(texts))


def _yaml_entries(text: str) -> list[Entry]:
    try:
        # The base loader leaves every value as text, so 32,16,8 and 010 mean what flags would.
        document = yaml.load(text, yaml.BaseLoader)
        if not isinstance(document, dict):
            raise ConvertError(
                "it is not a mapping of names to values; write one `name: value` on each line"
            )
        entries = list(itertools.islice(_flatten(document, ()), MAX_BYTES))  # aliases multiply
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ConvertError(f"the YAML is malformed ({cause}); correct it") from error
    if len(entries) == MAX_BYTES:
        raise ConvertError("its aliases expand without end; keep only the flags")
    return entries


def _entries(text: str) -> list[Entry]:
    if (entries := python_entries(text)) is not None:
        return entries
    if text.lstrip().startswith("{"):
        json_files.parse_object(text.encode())  # to say what is wrong with it
    if _YAML_KEY.search(text) and not _SCRIPT.search(text):
        return _yaml_entries(text)
    entries = []
    for pairs in shell_commands(text):
        parse_pairs((pair for pair in pairs if pair[0] is None), "")  # names a stray word
        # Within a command, a later flag replaces an earlier one.
        entries += [Entry((), name, value) for name, value in dict(pairs).items() if name]
    return entries


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1).replace("\N{NO-BREAK SPACE}", " ")
    except UnicodeDecodeError as error:
        raise ConvertError("it is not UTF-8 text; save it as UTF-8") from error
    if len(text) > MAX_BYTES:
        raise ConvertError(f"it is past the limit of {MAX_BYTES:,} characters; keep only the flags")
    return text


def _read(path: Path) -> tuple[Flags, list[Unclear]]:
    entries = _entries(_read_text(path))
    if any(entry.key == "_class_name" for entry in entries):
        raise ConvertError(
            "this is a diffusers configuration, and the weights are not diffusers'; leave it out"
        )
    flags: Flags = {}
    sources: dict[str, Entry] = {}
    unclear = []
    for found in understand(entries):
        if isinstance(found, Unclear):
            unclear.append(found)
            continue
        entry, name, text = found
        try:
            parsed = parse_pairs([(name, text)], path.name)
        except UsageError as error:  # in a file, it is bad input
            place = "" if entry.key == name else f"{entry}, so "
            raise ConvertError(place + error.message) from error
        if parsed and flags.setdefault(name, parsed[name]) != parsed[name]:
            raise ConvertError(
                f"--{name} is given twice: {sources[name]}, and {entry}; keep only the one that "
                "trained this model"
            )
        sources[name] = entry
    if not flags and not unclear:
        raise ConvertError(
            "it holds none of the model's flags; name the file that does, or leave it out"
        )
    return flags, unclear


def read_flag_files(paths: Sequence[Path], overruling: Flags) -> Flags:
    """A later file prevails, and `overruling` over all."""
    flags: Flags = {}
    doubts = []
    for path in paths:
        try:
            with blaming(path):
                found, unclear = _read(path)
        except UsageError as error:
            raise ConvertError(error.message, path) from error
        flags |= found
        doubts += [(path, doubt) for doubt in unclear]
    flags |= overruling
    for path, doubt in doubts:
        if not doubt.flag:
            raise ConvertError(
                f"{doubt.entry}, which seems to change the model in a way that is not supported; "
                "if it does not, take that key out",
                path,
            )
        if doubt.flag not in flags:
            raise ConvertError(
                f"{doubt.entry}, which is not understood, and may decide --{doubt.flag}; give "
                "that flag, or take the key out",
                path,
            )
    return flags
