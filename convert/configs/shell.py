"""Flags from a shell script or a batch file, as they are when it runs with no arguments and no
environment. None of it is run, and whatever takes more than substitution to know is refused."""

import re
import shlex
from collections.abc import Iterator

from convert.architectures.flags import CLASSIFIER, PARSERS, is_flag, split_pairs
from convert.plumbing.errors import ConvertError

Pair = tuple[str | None, str | None]

_MAX_EXPANSION = 1_000_000
_TOKEN = re.compile(
    r"""\#.*|(?P<end>&&|\|\||[;&|\n])
    |(?P<word>(?:"(?:\\.|[^"\\])*"|'[^']*'|[=$]\([^()]*\)|\\.|[<>]&|[^\s;&|"'])+)|(?P<quote>["'])""",
    re.VERBOSE,
)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
_REFERENCE = re.compile(r"\$\{(\w+)(?:\[[@*]\])?(?::?([-=])([^{}]*))?\}|\$(\w+)")
_UNKNOWN = re.compile(r"\$[{(]?[\w(]+\}?|`")
_OPENS, _CLOSES = ("if", "case", "for", "while", "until"), ("fi", "esac", "done")
_BEFORE_A_COMMAND = (
    "then",
    "else",
    "do",
    "export",
    "local",
    "readonly",
    "declare",
    "-a",
    "-x",
    "{",
)
# What word processors and web pages make of quotes.
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_BATCH_SET = re.compile(r'(?im)^(.*[ \t]|@|)set (?:"(\w+)=(.*)"|(\w+)=(.*?))[ \t]*$')


def _batch_as_shell(text: str) -> str:
    def assignment(line: re.Match[str]) -> str:
        name, value = (line[2], line[3]) if line[2] else (line[4], line[5])
        before = line[1].strip("@ \t")
        return f"{before and before + ' && '}{name.upper()}={shlex.quote(value)}"

    text = re.sub(r"(?im)^\s*@?(rem\b|::|echo\b).*", "", text.replace("\\", "/"))
    text = re.sub(r"%(\w+)%", lambda found: f"${{{found[1].upper()}}}", text)
    text = re.sub(r"%~?(\d)", r"$\1", re.sub(r"\^[ \t]*\n", " ", text))
    text = re.sub(r"(?m)^\s*\)\s*$", "fi", re.sub(r"(?im)^\s*(if|for)\b.*\(\s*$", "if", text))
    return re.sub(r"(?im)^if (?=.* && )", "test ", _BATCH_SET.sub(assignment, text))


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConvertError(f"it cannot be split into words ({error}); check the quotes") from error


def _statements(text: str) -> Iterator[tuple[list[str], bool]]:
    """The words of each, and whether it runs only under some condition."""
    words: list[str] = []
    depth, chained = 0, False
    for token in _TOKEN.finditer(re.sub(r"\n\s*(?=--)", " ", text) + "\n"):
        if token["end"] is None:
            word = " ".join(_words(token["word"] or token["quote"] or ""))
            if token.lastgroup and (
                words or not (word in _BEFORE_A_COMMAND or (word.endswith(")") and "(" not in word))
            ):
                words.append(word)
            continue
        if words:
            depth += (words[0] in _OPENS) - (words[0] in _CLOSES)
            yield words, chained or depth > 0
        words, chained = [], token["end"] in ("&&", "||")


def _model_flags(words: list[str]) -> dict[str, str | None]:
    return {name: value for name, value in split_pairs(words) if name and name in PARSERS}


class _Variables:
    def __init__(self) -> None:
        self.values: dict[str, str] = {}
        self.unused: dict[str, None] = {}  # those that hold flags, in the order of assignment
        self._expanded = 0

    def expand(self, word: str) -> str:
        return _REFERENCE.sub(self._value, word)

    def assign(self, name: str, appends: bool, word: str, conditionally: bool) -> None:
        before = self.values.get(name, "")
        value = self.expand(word[1:-1] if word.startswith("(") else word)
        value = before + " " * word.startswith("(") + value if appends else value
        holds_flags = "--" in value or name.endswith("FLAGS")
        if conditionally and value != before:
            if not holds_flags:
                value = f"${name}"
            elif _model_flags(value.split()) != _model_flags(before.split()):
                value = f"--${name}"
        self.values[name] = value
        if holds_flags:
            self.unused[name] = None

    def _value(self, reference: re.Match[str]) -> str:
        name, operator, default = reference[1] or reference[4], reference[2], reference[3]
        self.unused.pop(name, None)
        value = self.values.get(name, reference[0])
        if operator and not self.values.get(name):
            value = self.expand(default)
            self.values |= {name: value} if operator == "=" else {}
        self._expanded += len(value)
        if self._expanded > _MAX_EXPANSION:
            raise ConvertError("its variables expand without end; keep only the flags")
        return value


def _pairs(words: list[str]) -> Iterator[Pair]:
    """A command has other words too: a launcher, the script, and redirections."""
    script = next((i for i, word in enumerate(words) if word.endswith(".py")), -1)
    words = words[script + 1 :]
    end = next((i for i, word in enumerate(words) if re.match(r"\d?[<>]", word)), len(words))
    among_flags = script >= 0
    for name, value in split_pairs(words[:end]):
        among_flags |= name is not None and is_flag(name)
        stray = value or "" if name is None else ""
        matters = name in PARSERS or (name is None and (among_flags or "FLAGS" in stray))
        if unknown := _UNKNOWN.search(f"{name} {value if matters else ''}"):
            raise ConvertError(
                f"its flags depend on the environment: {unknown[0]} is not set here, or only "
                "under a condition; write its value in, or give the flags on the command line"
            )
        # A stray word may be a flag that lost its dashes, or whose two became one long one.
        if name is not None or is_flag(stray.lstrip("-\u2013\u2014").partition("=")[0]):
            yield name, value


def _training_command(commands: list[list[str]]) -> list[list[str]]:
    """A script may also sample, and train a classifier. Only training shaped the model."""

    def trains(words: list[str]) -> bool:
        return any("train" in w and "classifier" not in w for w in words if w.endswith(".py"))

    training = [*filter(trains, commands)]
    if any(_model_flags(words) != _model_flags(training[0]) for words in training):
        raise ConvertError("it trains several models; keep only the command for this one")
    if not training:
        return commands
    theirs = (_model_flags(words).items() for words in commands)
    return [*training, *([f"--{k}={v}"] for flags in theirs for k, v in flags if k in CLASSIFIER)]


def shell_commands(text: str) -> list[list[Pair]]:
    """The flags of each command that matters. With no command, those of the variables."""
    text = text.translate(_TYPOGRAPHY)
    text = _batch_as_shell(text) if _BATCH_SET.search(text) or "^\n" in text else text
    text = re.sub(r"""(?m)^(\w+) = (?=["'])""", r"\1=", re.sub(r"\\[ \t]*\n", " ", text))
    variables, commands = _Variables(), []
    for words, conditionally in _statements(text):
        while words and (assignment := _ASSIGNMENT.fullmatch(words[0])):
            variables.assign(assignment[1], bool(assignment[2]), assignment[3], conditionally)
            del words[0]
        if words and words[0] not in ("echo", "printf", "[", "[[", "test", *_OPENS):
            expanded = (variables.expand(word) if "$" in word else None for word in words)
            command = [
                part
                for word, text in zip(words, expanded, strict=True)
                for part in ([word] if text is None else re.split(r"(?<!,)\s+", text.strip()))
            ]
            command = [word.strip("\"'") for word in command]
            if any(name and (is_flag(name) or "$" in name) for name, _ in split_pairs(command)):
                commands.append(command)
    saved = [word for name in variables.unused for word in _words(variables.values[name])]
    return [list(_pairs(words)) for words in _training_command(commands) or [saved]]
