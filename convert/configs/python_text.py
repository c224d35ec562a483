"""Settings from JSON, or from Python's dicts, keywords and assignments. None of it is run."""

import ast
import warnings
from collections.abc import Iterator

from convert.configs.keys import Entry


def _name(node: ast.expr | None) -> list[str]:
    """The path that a key or an assignment's target spells."""
    match node:
        case ast.Attribute(value=owner, attr=name):
            return [*_name(owner), name] if isinstance(owner, ast.Attribute) else [name]
        case ast.Subscript(slice=key):
            return _name(key)
        case ast.Constant(value=name) | ast.Name(id=name):
            return [str(name)]
    return [""]


def _text(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=value):
            return str(value)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return ",".join(map(_text, items))
    return ast.unparse(node)


def _members(node: ast.AST) -> list[tuple[list[str], ast.expr]]:
    match node:
        case ast.Dict(keys=keys, values=values):
            return [(_name(key), value) for key, value in zip(keys, values, strict=True)]
        case ast.Call(keywords=keywords):
            return [([keyword.arg or ""], keyword.value) for keyword in keywords]
    return []


def _entries(node: ast.AST, sections: tuple[str, ...]) -> Iterator[Entry]:
    members = _members(node)
    if isinstance(node, ast.Assign) and not any(map(_members, ast.walk(node.value))):
        members = [(_name(node.targets[0]), node.value)]
    for path, value in members:
        *above, key = *sections, *path
        if any(map(_members, ast.walk(value))):
            yield from _entries(value, (*above, key))
        else:
            yield Entry(tuple(filter(None, above)), key, _text(value))
    within = ast.iter_child_nodes(node) if not members else getattr(node, "args", [])
    for child in within:
        yield from _entries(child, sections)


def python_entries(text: str) -> list[Entry] | None:
    """None if the text is something else."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of escapes that only JSON has
            tree = ast.parse(text.strip())
        nodes = list(ast.walk(tree))
        is_yaml = any(isinstance(node, ast.AnnAssign) and not node.value for node in nodes)
        return list(_entries(tree, ())) if any(map(_members, nodes)) and not is_yaml else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
