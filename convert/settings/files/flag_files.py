"""Flags as people keep them: YAML, JSON, Python, or a script."""

import itertools
import re
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path

import yaml

from convert.containers import json_files
from convert.plumbing.errors import ConvertError, DamagedError, UsageError, blaming_contents
from convert.settings.files.batch import batch_flags
from convert.settings.files.keys import Entry, Unclear, understand
from convert.settings.files.python_text import is_python, python_entries
from convert.settings.files.script import Pair
from convert.settings.flags import parse_flags, parse_pairs, with_one_prediction
from convert.settings.values import Flags

MAX_CHARACTERS = 100_000
# Whatever its steps, diffusers' scheduler scales neither the betas nor the time.
_OF_DIFFUSERS = "--beta_start 0.0001 --beta_end 0.02 --rescale_timesteps False"
_YAML_KEY = re.compile(r"""["']?[\w.-]+["']?\s*:\s""")
_STRING_OR_COMMENT = re.compile(r"""("(?:[^"\\\n]|\\.)*"|'[^'"\n]*')|//.*""")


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
        entries = list(itertools.islice(_flatten(document, ()), MAX_CHARACTERS))  # aliases multiply
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise ConvertError(f"the YAML is malformed ({cause}); correct it") from error
    if len(entries) == MAX_CHARACTERS:
        raise ConvertError("its aliases expand without end; keep only the flags")
    return entries


def _json_entries(text: str) -> list[Entry]:
    text = _STRING_OR_COMMENT.sub(r"\1", text)
    if not is_python(text):  # which allows the comments and last commas of a file written by hand
        try:
            json_files.parse_object(text.encode())
        except DamagedError as error:
            raise ConvertError(f"{error.message}; correct it") from error
    return python_entries(text)


def _script_entries(commands: list[list[Pair]]) -> list[Entry]:
    entries = []
    for pairs in commands:
        parse_pairs((pair for pair in pairs if pair[0] is None), "")  # names a stray word
        # Within a command, a later flag replaces an earlier one.
        entries += [Entry((), name, value) for name, value in dict(pairs).items() if name]
    return entries


def _shell_entries(text: str) -> list[Entry]:
    from convert.settings.files.shell import shell_flags  # only scripts need tree-sitter

    return _script_entries(shell_flags(text))


_READERS: dict[str, Callable[[str], list[Entry]]] = {
    **dict.fromkeys((".sh", ".bash", ".slurm", ".sbatch", ".pbs", ".flags"), _shell_entries),
    **dict.fromkeys((".bat", ".cmd"), lambda text: _script_entries(batch_flags(text))),
    **dict.fromkeys((".yaml", ".yml"), _yaml_entries),
    ".json": _json_entries,
    ".py": python_entries,
}


def _unlabelled_entries(text: str) -> list[Entry]:
    """The whole text must be of the one kind that its first statement can begin."""
    first = re.sub(r"(?m)^[ \t]*(#.*|--- *$)", "", text).lstrip()
    try:
        if is_python(text):
            return python_entries(text)
        if first.startswith("{"):
            return _json_entries(text)
        return _yaml_entries(text) if _YAML_KEY.match(first) else _shell_entries(text)
    except ConvertError as error:
        raise ConvertError(
            f"{error.message}. If it was taken for the wrong kind of file, end its name in .sh, "
            ".bat, .yaml, .json or .py"
        ) from error


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1).replace("\N{NO-BREAK SPACE}", " ")
    except UnicodeDecodeError as error:
        raise ConvertError("it is not UTF-8 text; save it as UTF-8") from error
    if re.search("[\0-\3]", text):  # as in UTF-16 with no byte-order mark
        raise ConvertError("it is not UTF-8 text; save it as UTF-8")
    if len(text) > MAX_CHARACTERS:
        raise ConvertError(
            f"it is past the limit of {MAX_CHARACTERS:,} characters; keep only the flags"
        )
    return text


def _without_wandb_wrappers(entries: list[Entry]) -> Iterator[Entry]:
    """Weights & Biases saves each setting as `name: {desc, value}`."""
    paths = [(*entry.sections, entry.key) for entry in entries]
    others = {path[0] for path in paths if path[1:2] not in (("value",), ("desc",), ("",))}
    wrapped = {path[0] for path in paths if path[1:2] == ("value",)} - others
    for entry, (name, *rest) in zip(entries, paths, strict=True):
        if name not in wrapped:
            yield entry
        elif rest[0] == "value":
            *sections, key = name, *rest[1:]
            yield Entry(tuple(sections), key, entry.text)


def _undotted(entry: Entry) -> Entry:
    """Loggers flatten sections into keys such as `data.rescaled`."""
    *sections, key = entry.key.split(".")
    return Entry((*entry.sections, *sections), key, entry.text)


def read_entries(path: Path) -> list[Entry]:
    with blaming_contents(path):
        read = _READERS.get(path.suffix.lower(), _unlabelled_entries)
        return [*map(_undotted, _without_wandb_wrappers(read(_read_text(path))))]


def _understood(path: Path, entries: list[Entry]) -> tuple[Flags, list[Unclear]]:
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
    return with_one_prediction(flags), unclear


def read_flag_files(paths: Sequence[Path], overruling: Flags) -> Flags:
    """For the weights of any family but diffusers, whose scheduler may still have trained them."""
    files = {path: read_entries(path) for path in paths}
    flags = flags_in(files, overruling)
    keys = {entry.key for entries in files.values() for entry in entries}
    if "num_train_timesteps" in keys and "diffusion_steps" in flags:
        return parse_flags(_OF_DIFFUSERS, "diffusers' default") | flags
    return flags


def flags_in(
    files: Mapping[Path, list[Entry]], overruling: Flags, has_more: Container[Path] = ()
) -> Flags:
    """A later file prevails, and `overruling` over all. Each must say something, here or not."""
    flags: Flags = {}
    doubts = []
    for path, entries in files.items():
        with blaming_contents(path):
            found, unclear = _understood(path, entries)
            if not (found or unclear or path in has_more):
                raise ConvertError(
                    "it holds none of the model's flags; name the file that does, or leave it out"
                )
        flags |= found
        doubts += [(path, doubt) for doubt in unclear]
    flags |= with_one_prediction(overruling)
    is_flow = "prediction" in flags and flags["prediction"].value == "flow"
    for path, doubt in doubts:
        if is_flow and doubt.flag in ("noise_schedule", "diffusion_steps", "rescale_timesteps"):
            continue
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
