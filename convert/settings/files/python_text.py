"""Settings from JSON, or from Python's dicts, keywords and assignments. None of it is run."""

import ast
import warnings
from collections.abc import Iterator

from convert.plumbing.errors import ConvertError
from convert.settings.files.keys import Entry

_UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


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


def _assignments(node: ast.AST) -> list[tuple[list[str], ast.expr]]:
    match node:
        case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
            return [*zip(map(_name, targets), values, strict=False)]
        case ast.Assign(targets=targets, value=value):
            return [(_name(target), value) for target in targets]
        case ast.AnnAssign(target=target, value=ast.expr() as value):
            return [(_name(target), value)]
        case ast.AugAssign(target=target, op=operator, value=value):
            return [(_name(target), ast.BinOp(target, operator, value))]
    return []


def _entries(node: ast.AST, sections: tuple[str, ...]) -> Iterator[Entry]:
    members = _members(node)
    if not any(any(map(_members, ast.walk(value))) for _, value in _assignments(node)):
        members += _assignments(node)
    for path, value in members:
        *above, key = *sections, *path
        if any(map(_members, ast.walk(value))):
            yield from _entries(value, (*above, key))
        else:
            yield Entry(tuple(filter(None, above)), key, _text(value))
    within = ast.iter_child_nodes(node) if not members else getattr(node, "args", [])
    for child in within:
        yield from _entries(child, sections)


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of escapes that only JSON has
        return ast.parse(text.strip())


def is_python(text: str) -> bool:
    """Whether it has a dict or a keyword argument, and can be neither YAML nor a script."""
    try:
        nodes = list(ast.walk(_parse(text)))
    except _UNPARSABLE:
        return False
    is_yaml = any(isinstance(node, ast.AnnAssign) and not node.value for node in nodes)
    return any(map(_members, nodes)) and not is_yaml


def python_entries(text: str) -> list[Entry]:
    try:
        return list(_entries(_parse(text), ()))
    except _UNPARSABLE as error:
        raise ConvertError(f"the Python is malformed ({error}); correct it") from error
