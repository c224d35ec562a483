"""A script's variables and commands as far as they are known, and which command trained."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from convert.plumbing.errors import ConvertError
from convert.settings.flags import CLASSIFIER, PARSERS, is_flag, split_pairs
from convert.settings.table import HIDDEN

Pair = tuple[str | None, str | None]

_UNKNOWN = "\0"  # two of these enclose the reason why a value is not known
# These set up the environment, which is taken to be empty.
ACTIVATION = (
    r'\b(activate(\.bat)?|conda\.sh|bashrc|bash_profile|etc/profile|conda shell\S*)("|\s|$)'
)
_MAX_EXPANSION = 1_000_000
_RUNS_PYTHON = (
    r"python[\d.]*(\.exe)?|py|.*\.py|.*\0|torchrun|accelerate|deepspeed|mpiexec|mpirun|srun|nohup"
    "|time|env|exec|nice|timeout|stdbuf|taskset|numactl|uv|poetry|conda|singularity|apptainer|docker"
)
_NOT_FOLLOWED = (
    "this may train or set flags, but only plain commands and assignments are followed, since the "
    "rest may depend on the environment"
)
_CLASSIFIER_SCRIPT = r"classifier(?!.?free)"
_OTHER_SCRIPT = r"(?<![a-z])(sampl|nll|eval|generate|infer)"


def refusal(line: int, cause: str) -> ConvertError:
    return ConvertError(f"line {line}: {cause}; paste the flags on the command line instead")


def unknown(reason: str) -> str:
    return _UNKNOWN + reason.replace(" ", "\1") + _UNKNOWN  # one word, however it is split


@dataclass(frozen=True)
class _Command:
    line: int
    scripts: list[str]  # the names of those that it may run
    arguments: list[str]
    followed: bool = True

    def flags(self) -> dict[str | None, str | None]:
        return {name: value for name, value in split_pairs(self.arguments) if name in PARSERS}

    def trains(self) -> bool | None:
        """None if the names do not say."""
        names = [name for name in self.scripts if not re.search(_CLASSIFIER_SCRIPT, name)]
        if any(re.search("train(?!ed)", name) for name in names):
            return True
        return False if self.scripts and all(re.search(_OTHER_SCRIPT, n) for n in names) else None

    def pairs(self) -> Iterator[Pair]:
        if not self.followed:
            raise refusal(self.line, _NOT_FOLLOWED)
        last = None
        for name, value in split_pairs(self.arguments):
            word = name or value or ""
            if _UNKNOWN in (needed := f"{word}{value if name in PARSERS else ''}"):
                raise refusal(self.line, needed.split(_UNKNOWN)[1].replace("\1", " "))
            abbreviated = len(word) > 6 and any(flag.startswith(word) for flag in HIDDEN)
            if name and not is_flag(name) and (abbreviated or re.search(r"[^\w.-]", name)):
                raise refusal(self.line, f"it is unclear which flag '--{name[:60]}' is")
            # A stray word may be the rest of a value, or a flag that lost its dashes.
            is_rest = last in PARSERS and word[:1] not in "-\\"
            if name or is_rest or is_flag(word.lstrip("-\u2013\u2014").partition("=")[0]):
                yield name, value
            last = name


class Script:
    def __init__(self) -> None:
        self.values: dict[str, list[str]] = {}  # "" stands for every other variable
        self._unused: dict[str, int] = {}  # variables that went into no other, with their lines
        self.distrusted: dict[str, list[str]] = {}  # for good, as a function may run at any time
        self._commands: list[_Command] = []
        self._expanded = 0

    def value(self, name: str, line: int) -> list[str] | None:
        doubt = self.distrusted.get(name) or self.distrusted.get("")
        value = doubt or self.values.get(name, self.values.get(""))
        self._expanded += sum(len(item) + 1 for item in value or [])
        if self._expanded > _MAX_EXPANSION:
            raise refusal(line, "its variables expand without end")
        return value

    def assign(self, name: str, value: list[str], line: int, made_of: list[str]) -> None:
        for used in made_of:
            self._unused.pop(used, None)
        self.values[name], self._unused[name] = value, line

    def forget(self, line: int) -> None:
        doubt = unknown(f"line {line} runs other code, which may set any variable")
        self.values = {name: [doubt] for name in (*self.values, "")}

    def distrust(self, name: str, line: int) -> None:
        reason = f"line {line} may set {name or 'anything'} under a condition, or indirectly"
        self.distrusted.setdefault(name, [unknown(reason)])

    def mention(self, line: int, text: str) -> None:
        """Notes the scripts and the flags in something that is not followed."""
        words = re.findall(r"--\w+|[\w.]+", text)
        scripts = [word.lower() for word in words if word.endswith((".py", ".sh", ".bat"))]
        command = _Command(line, scripts + re.findall(r" -m +(\w+\.[\w.]+)", text), words, False)
        if command.scripts or command.flags():
            self._commands.append(command)

    def run(self, line: int, words: list[str]) -> bool:
        """Notes a Python program, or a line of bare flags. False for any other command."""
        names = [re.split(r"[/\\]", word)[-1].lower() for word in words]
        if words[0].startswith("--"):
            self._commands.append(_Command(line, [], words))
            return True
        places = [i for i, name in enumerate(names) if name.endswith(".py")]
        places += [i for i in reversed(range(1, len(words))) if words[i - 1] == "-m"]
        if _Command(line, [], " ".join(words).split()).flags() and ".py" in "".join(words):
            self._unused.clear()  # even a printed command outranks the variables
        if not places or not re.fullmatch(_RUNS_PYTHON, names[0]):
            return False
        launcher, (script, *arguments) = words[: places[0]], words[places[0] :]
        if _Command(line, [], " ".join([*launcher, script]).split()).flags():
            return False
        self._commands.append(_Command(line, [names[places[0]]], arguments))
        return True

    def flags(self) -> list[list[Pair]]:
        """Those of the command that trained. With no command, all those that stand about."""
        bare = [c for c in self._commands if c.followed and not c.scripts]
        commands = [c for c in self._commands if c.scripts or not c.followed]
        if not commands:
            for name, line in self._unused.items():
                text = " ".join(self.value(name, line) or [])
                if "--" in text or name.endswith("FLAGS"):
                    bare.append(_Command(line, [], [word.strip("\"'") for word in text.split()]))
            return [[*command.pairs()] for command in bare]
        if bare:
            cause = "these flags reach no command (does a space or a comment break a continuation?)"
            raise refusal(bare[0].line, cause)
        chosen = [c for c in commands if c.trains() or (c.trains() is None and c.flags())]
        chosen = chosen or [c for c in commands if c.trains() is None or c.flags()]
        found = [[*command.pairs()] for command in chosen]
        for command in chosen:
            if command.flags() != chosen[0].flags():
                cause = f"it is unclear whether this or line {chosen[0].line} trained the model"
                raise refusal(command.line, cause)
        others = (command.flags().items() for command in commands if command.followed)
        return found + [[pair for pair in pairs if pair[0] in CLASSIFIER] for pairs in others]
