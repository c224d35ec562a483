"""Finds the tensors in an unpickled object, and names them as a state dict would."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

from convert.containers import limits
from convert.containers.torch_tensors import is_tensor
from convert.containers.unpickle import Stub, as_text, origin_of
from convert.plumbing.errors import ConvertError

Children = list[tuple[Any, Any]]  # key, object

_CONTAINERS = (Stub, dict, list, tuple, set, frozenset)
_NO_KEY = object()  # adds nothing to the name


def pairs_of(value: object) -> Children:
    """The items of a dict, an OrderedDict or any other mapping."""
    if isinstance(value, dict):
        return list(value.items())
    if not isinstance(value, Stub):
        return []
    first = value.args[0] if value.args else None
    if value.origin[1] == "OrderedDict" and isinstance(first, list):  # as Python 2 wrote it
        return [(p[0], p[1]) for p in first if isinstance(p, list | tuple) and len(p) == 2]
    return value.entries


def class_and_state(stub: Stub) -> tuple[str, Any]:
    """NVlabs' projects wrap the two in a dict, beside source code that we pay no heed."""
    if stub.origin[1] == "_reconstruct_persistent_obj" and stub.args:
        wrapped = {key: value for key, value in pairs_of(stub.args[0]) if isinstance(key, str)}
        return as_text(wrapped.get("class_name")) or "", wrapped.get("state")
    return stub.origin[1], stub.state


def _members(value: object) -> list[Any]:
    if isinstance(value, Stub) and value.args:  # a set, below protocol 4
        value = value.args[0]
    return list(value) if isinstance(value, list | set | frozenset) else []


class _Graph:
    def __init__(self) -> None:
        self.budget = limits.Budget("the number of references among its objects")

    def children(self, node: Any) -> Children:
        if isinstance(node, Stub):
            found = self._of_object(node)
        elif isinstance(node, dict):
            found = list(node.items())
        elif isinstance(node, list | tuple):
            limits.require(2 * len(node), limits.STEPS, self.budget.what)
            found = list(enumerate(node))
        else:
            stubs = (member for member in node if isinstance(member, Stub))
            found = list(enumerate(sorted(stubs, key=lambda stub: stub.serial)))
        self.budget.spend(2 * len(found))
        containers = [pair for pair in found if isinstance(pair[1], _CONTAINERS)]
        self.budget.spend(limits.OBJECT_STEPS * len(containers))
        return containers

    def _of_object(self, stub: Stub) -> Children:
        self.budget.spend(len(pairs_of(stub.args[0])) if stub.args else 0)
        _, state = class_and_state(stub)
        if isinstance(state, dict) and ("_parameters" in state or b"_parameters" in state):
            return self._of_module(state)
        found = [*pairs_of(stub), *enumerate(stub.elements)]
        args = stub.args
        if stub.origin[1] == "_reconstructor":  # class, base class, the base's contents
            args = args[2:]
        if args and stub.origin[1] != "OrderedDict":
            found.append((_NO_KEY, args[0] if len(args) == 1 and not is_tensor(args[0]) else args))
        # An object with slots has the state (dict or None, dict).
        slotted = isinstance(state, tuple) and len(state) == 2 and isinstance(state[1], dict)
        return found + [(_NO_KEY, part) for part in (state if slotted else [state])]

    def _of_module(self, state: dict[Any, Any]) -> Children:
        def attribute(name: str) -> object:
            return state.get(name, state.get(name.encode()))

        transient = _members(attribute("_non_persistent_buffers_set"))
        buffers = pairs_of(attribute("_buffers"))
        self.budget.spend(len(transient) + len(buffers))
        skipped = {name for name in transient if isinstance(name, str)}
        kept = [(k, buffer) for k, buffer in buffers if not (isinstance(k, str) and k in skipped)]
        return [*pairs_of(attribute("_parameters")), *kept, *pairs_of(attribute("_modules"))]

    def toward_tensors(self, root: Any) -> dict[int, Children]:
        """The children of each object, by its id, without those from which no tensor is reached.

        Configurations and loggers can be knots of shared references, which a walk that must visit
        shared tensors under each of their names would never get out of.
        """
        children: dict[int, Children] = {}
        parents: defaultdict[int, list[int]] = defaultdict(list)
        fruitful = []
        queue = deque([(root, 0)])
        while queue:
            node, depth = queue.popleft()
            limits.require(depth, limits.NESTING, "the nesting of its objects")
            if is_tensor(node):
                fruitful.append(id(node))
                continue
            children[id(node)] = self.children(node)
            for _, child in children[id(node)]:
                if id(child) not in parents and child is not root:
                    queue.append((child, depth + 1))
                parents[id(child)].append(id(node))
        reached = set(fruitful)
        while fruitful:
            fresh = set(parents[fruitful.pop()]) - reached
            reached |= fresh
            fruitful.extend(fresh)
        return {
            node: [(key, child) for key, child in children[node] if id(child) in reached]
            for node in children.keys() & reached
        }


def key_text(key: object, position: int) -> str:
    if isinstance(key, Stub) and len(key.args) == 1:  # an enum member, or a subclass of str
        key = key.args[0]
    if isinstance(key, str | bytes):
        return as_text(key[: 4 * limits.NAME_LENGTH + 4]) or ""
    if key is None or isinstance(key, float) or (isinstance(key, int) and key.bit_length() < 256):
        return str(key)
    return origin_of(key)[1][: limits.NAME_LENGTH] if isinstance(key, type) else str(position)


def _walk(root: Any) -> Iterator[tuple[str, Stub]]:
    graph = _Graph()
    children = graph.toward_tensors(root)
    # Cycles are cut along the current path only: a module registered twice has both names.
    path: dict[int, None] = {}
    pending: list[tuple[str | None, Any, int]] = [(None, root, 0)]
    while pending:
        name, node, depth = pending.pop()
        while len(path) > depth:
            path.popitem()
        if is_tensor(node):
            yield name or "", node
        elif id(node) in children and id(node) not in path:
            limits.require(depth, limits.NESTING, "the nesting of its objects")
            graph.budget.spend(limits.OBJECT_STEPS * len(children[id(node)]))
            path[id(node)] = None
            for position, (key, child) in reversed(list(enumerate(children[id(node)]))):
                pending.append((_extended(name, key, position), child, depth + 1))


def _extended(name: str | None, key: object, position: int) -> str | None:
    if key is _NO_KEY:
        return name
    text = key_text(key, position)
    text = text if name is None else f"{name}.{text}"
    limits.require(len(text), limits.NAME_LENGTH, "the length of a tensor's name")
    return text


def named_tensors(root: Any) -> dict[str, Stub]:
    tensors: dict[str, Stub] = {}
    if not isinstance(root, _CONTAINERS):
        return tensors
    for name, tensor in _walk(root):
        # A dict that is its own __dict__ holds each tensor twice under one name.
        if tensors.setdefault(name, tensor) is not tensor:
            raise ConvertError(f"two tensors are both named '{name}'; rename one and save again")
        limits.require(len(tensors), limits.TENSORS, "the number of its tensors")
    return tensors
