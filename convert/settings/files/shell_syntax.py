"""tree-sitter's parse of a shell script, corrected where it is known to differ from bash's."""

import re
from collections.abc import Iterator
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from convert.settings.files.script import refusal

_ONE_LINE = re.compile(r"(declaration_|unset_)?command|.*redirect.*|variable_assignments?")
_VARIABLE = re.compile(r"\\.|\$\$|\$([A-Za-z_]\w*|\d)", re.ASCII)


def line_of(node: Node) -> int:
    return node.start_point[0] + 1


def _nodes(root: Node) -> Iterator[Node]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def _corrections(root: Node, text: str) -> Iterator[tuple[int, int, str]]:
    """The grammar ends a word at a continuation, and overlooks some ends of lines."""
    for node in _nodes(root):
        one_line = _ONE_LINE.fullmatch(node.type) and node.type != "heredoc_redirect"
        parts = node.children if one_line else node.named_children * (node.type == "array")
        for left, right in pairwise(part for part in parts if part.type != "comment"):
            start, end = left.end_byte, right.start_byte
            if re.fullmatch(r"(\\\n)+", gap := text[start:end]):
                yield start, end, f'"{gap}"'
            elif one_line and "\n" in re.sub(r"#.*|\\\n", "", gap + text[end : end + 1]):
                yield start, start, ";"


def parse(text: str) -> tuple[Node, str]:
    """The tree, and the text that its offsets refer to."""
    parser = Parser(Language(tree_sitter_bash.language()))
    # Without braces, the grammar ends the word a/$B/$C/d at its second variable.
    text = _VARIABLE.sub(lambda found: f"${{{found[1]}}}" if found[1] else found[0], text) + "\n"
    for _ in range(4):
        root = parser.parse(text.encode("ascii", "replace")).root_node  # a byte for a character
        corrections = sorted(_corrections(root, text), reverse=True)
        if not corrections:
            break
        for start, end, correction in corrections:
            text = text[:start] + correction + text[end:]
    if not corrections and not root.has_error:
        return root, text
    fault = next((node for node in _nodes(root) if node.is_error or node.is_missing), root)
    raise refusal(line_of(fault), "it cannot be parsed from here (check the quotes and brackets)")
