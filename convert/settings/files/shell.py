"""Follows a shell script's assignments and plain commands, as bash does with no arguments and no
environment. Anything else makes the variables that it names unknown. None of it is run."""

import re

from tree_sitter import Node

from convert.settings.files.script import ACTIVATION, Pair, Script, refusal, unknown
from convert.settings.files.shell_syntax import line_of, parse

_BREAK, _QUOTED = "\2", "\3"  # between two words; in a word that stays even if it is empty
_HARMLESS = re.compile(
    r"(echo|printf(?! -v)|:|cd|mkdir|cp|ls|cat|chmod|tee|module|conda activate)( |$)"
    rf"|set( [-+]\w*o \w+| [-+]\w+)*$|(source|\.) \S*{ACTIVATION}"
)
_CONDA_HOOK = re.compile(r'eval "\$\(\S*conda shell\S* hook\)"')
_FILTER = re.compile(r"(tee|cat|grep|tail|head|sed|awk)\b")
_OTHER_CODE = re.compile(
    r"(?:^|[\n;&|(){!]|\b(?:if|then|else|do|time|command|builtin))[ \t]*(?:source|eval|\.)\s"
    rf"(?![^;&|\n#]*{ACTIVATION})"
)
_REFERENCE = re.compile(r"\$\{?(\w+|[@*])(\[[@*]\])?(?:\}?$|(:?-))")
_LITERALS = ("word", "number", "string_content", "variable_name")
# As word processors and web pages leave them.
_BENT_QUOTES = re.compile(
    r'(?m)^((?:export )?\w+=)[\u201c\u2018]([^"\u201c\u2018]*?)[\u201d\u2019]'
)
_BLANKS = re.compile(r"(\s|\\\n)*")


class _Shell(Script):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.root, self._text = parse(text)
        self._functions: set[str] = set()
        self._ended = False

    def _source(self, node: Node) -> str:
        """Within quotes, a node takes in the blanks before it."""
        return _BLANKS.sub("", self._text[node.start_byte : node.end_byte], 1)

    def _skip(self, node: Node, expanded: str = "") -> str:
        """Assumes the worst of something that is not followed, and gives its unknown value."""
        line, text = line_of(node), re.sub("\0.*?\0", "", expanded or self._source(node))
        values = [
            v for name in re.findall(r"\$\{(\w+)", text) for v in self.value(name, line) or []
        ]
        self.mention(line, " ".join([text, *values]))
        if node.type != "command_substitution":  # which has variables of its own
            for name in re.findall(r"(?<![\w%])(?<!\$\{)[A-Za-z_]\w*|\b\w+(?=:?=)", text):
                self.distrust("@" if name == "set" else name, line)
            if _OTHER_CODE.search(text):
                self.forget(line)
                if re.search(r"\(\s*\)|\bfunction\b", text):
                    self.distrust("", line)
        return unknown(f"line {line} computes a value, which may depend on the environment")

    def _span(self, node: Node, start: int, end: int, quoted: bool) -> str:
        """The grammar finds the quotes and the expansions, and what lies between is literal."""
        escapes = r'\\\n|\\([$`"\\])' if quoted else r"\\\n|\\(.)|([ \t\n])"
        parts = [
            c for c in node.named_children if c.start_byte >= start and c.type not in _LITERALS
        ]
        text = ""
        for part in [*parts, None]:
            literal = self._text[start : part.end_byte - len(self._source(part)) if part else end]
            if re.search(r'\$[{(]|[`"]' + "|'" * (not quoted), re.sub(r"\\.", "", literal)):
                return self._skip(node)  # it missed one
            text += re.sub(
                escapes, lambda found: found[1] or _BREAK * (found.lastindex == 2), literal
            )
            if part:
                text, start = text + self._expand(part, quoted), part.end_byte
        return text

    def _expand(self, node: Node, quoted: bool = False) -> str:
        source = self._source(node)
        start, end = node.end_byte - len(source), node.end_byte
        if node.type == "raw_string" and not quoted:
            return _QUOTED + source[1:-1]
        if node.type == "string":
            return _QUOTED + self._span(node, start + 1, end - 1, True)
        if node.type in (*_LITERALS, "concatenation", "command_name"):
            return self._span(node, start, end, quoted)
        if not node.type.endswith("expansion") or not (reference := _REFERENCE.match(source)):
            return self._skip(node)
        if not quoted and ("IFS" in self.values or "IFS" in self.distrusted):
            return unknown("IFS is set, which changes how variables are split")
        name, every, default = reference.groups()
        value = self.value("@" if name.isdigit() or name == "*" else name, line_of(node))
        items = (value or [])[: None if every else 1]
        if default and (not items or (default == ":-" and items == [""])):
            return self._span(node, start + reference.end(), end - 1, quoted)
        if value is None and name not in "@*":
            return unknown(f"${name} is not set here, so the flags depend on the environment")
        text = (" " if every == "[*]" else _BREAK + _QUOTED * quoted).join(items)
        return text if quoted else re.sub(r"[ \t\n]", _BREAK, text)

    def _words(self, nodes: list[Node]) -> list[str]:
        words = _BREAK.join(self._expand(node) for node in nodes if node.type != "comment")
        return [word.replace(_QUOTED, "") for word in words.split(_BREAK) if word]

    def _assignment(self, node: Node) -> tuple[str, list[str], int, list[str]]:
        target, operator, *rest = node.children
        name, source, line = self._source(target), self._source(node), line_of(node)
        kept = (self.value(name, line) or []) if operator.type == "+=" else []
        if re.search(r"\]\+?=", source):  # an element of an array
            value = [self._skip(node)]
        elif rest and rest[0].type == "array":
            value = kept + self._words(rest[0].named_children)
        else:
            text = "".join([*kept[:1], *map(self._expand, rest)])
            value = [text.replace(_QUOTED, "").replace(_BREAK, " "), *self.values.get(name, [])[1:]]
        return name, value, line, re.findall(r"\$\{(\w+)", source)

    def follow(self, node: Node, aside: bool = False) -> bool:
        """`aside`: it has a shell of its own, or may not run. True if it is meant to succeed."""
        parts = [part for part in node.named_children if part.type != "comment"]
        aside |= node.next_sibling is not None and node.next_sibling.type == "&"
        if self._ended:
            return True
        match node.type:
            case "command" if not _CONDA_HOOK.fullmatch(self._source(node)):
                words = self._words([p for p in parts if p.type != "variable_assignment"])
                text = " ".join(words)
                self._ended = not aside and bool(re.match(r"exit( |$)|exec ", text))
                is_plain = words and self._functions.isdisjoint(words[:2])
                if not (is_plain and (self.run(line_of(node), words) or _HARMLESS.match(text))):
                    self._skip(node, text)
                return not re.match(r"(test|false)\b", text)
            case "variable_assignment" if not aside:
                self.assign(*self._assignment(node))
            case "declaration_command" if not aside and _only_assigns(node):
                # All of the values are expanded before any is assigned.
                made = [self._assignment(p) for p in parts if p.type == "variable_assignment"]
                for assignment in made:
                    self.assign(*assignment)
                if len(made) > 1 and "+=" in self._source(node):
                    self._skip(node)
            case "program" | "variable_assignments":
                for part in parts:
                    self.follow(part, aside)
            case "pipeline" if all(_FILTER.match(self._source(part)) for part in parts[1:]):
                for part in parts:
                    self.follow(part, aside=True)
            case "redirected_statement" if all(map(_only_redirects, parts[1:])):
                return self.follow(parts[0], aside)
            case "list":
                if self.follow(parts[0], aside) and node.children[1].type == "&&":
                    return self.follow(parts[1], aside or not _only_assigns(parts[0]))
                self._skip(parts[1])
                return False
            case _:
                if node.type == "function_definition":
                    self._functions.add(self._source(parts[0]))
                self._skip(node)
                return False
        return True


def _only_assigns(node: Node) -> bool:
    if node.type in ("list", "declaration_command"):
        return all(map(_only_assigns, node.children))
    return node.type.startswith("variable") or node.text in (b"&&", b"export", b"declare", b"-a")


def _only_redirects(node: Node) -> bool:
    """The grammar takes any later arguments for further targets."""
    targets = node.children_by_field_name("destination")
    return (
        node.type == "file_redirect"
        and len(targets) == 1
        and not re.search(rb"&-|\{\w+:?=", node.text or b"")
    )


def shell_flags(text: str) -> list[list[Pair]]:
    shell = _Shell(_BENT_QUOTES.sub(r'\1"\2"', text))
    try:
        shell.follow(shell.root)
    except RecursionError as error:
        raise refusal(1, "the script is nested too deeply") from error
    return shell.flags()
