"""A look at a pickle's opcodes before the unpickler runs them.

The unpickler trusts its input: it allocates whatever a length or a memo index asks for, and hashes
keys by unbounded recursion. So the scan follows the stack, keeping for each value only its weight:
the work of hashing it, which is also at least the depth of that recursion.
"""

import mmap
import pickletools
from typing import NamedTuple

from convert.containers import limits
from convert.plumbing.errors import DamagedError, LimitError, TruncatedError

Buffer = bytes | mmap.mmap

_LINE, _TWO_LINES = pickletools.UP_TO_NEWLINE, -100
LENGTH_WIDTHS = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
# Large integers are easy to choose so that their hashes collide, which makes a dict quadratic.
_LARGE_INTEGER_WEIGHT = 500
_HASHING_ROLES = {"pairs", "ADDITEMS", "FROZENSET"}
_IN_PLACE_ROLES = {"pairs", "ADDITEMS", "APPENDS", "BUILD", "DUP"}
# An opcode that takes values counts twice. These take more time, or more memory, still.
_COSTS = {
    "EMPTY_LIST": 2,
    "EMPTY_DICT": 2,
    "pairs": 4,
    "ADDITEMS": 4,
    "FROZENSET": 8,
    "EMPTY_SET": 8,
}


class _Opcode(NamedTuple):
    role: str
    argument: int  # bytes, or one of pickletools' codes for a length that varies
    pops: int  # below the mark, if it takes one
    marked: bool
    pushes: bool
    cost: int


def _describe(opcode: pickletools.OpcodeInfo) -> _Opcode:
    roles = {
        "put": ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"),
        "get": ("GET", "BINGET", "LONG_BINGET"),
        "tuple": ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"),
        "pairs": ("DICT", "SETITEM", "SETITEMS"),
        "integer": ("INT", "LONG", "LONG1", "LONG4"),
        "forbidden": ("EXT1", "EXT2", "EXT4", "NEXT_BUFFER", "READONLY_BUFFER"),
    }
    role = next((role for role, names in roles.items() if opcode.name in names), opcode.name)
    before = opcode.stack_before
    marked = pickletools.markobject in before
    pops = before.index(pickletools.markobject) if marked else len(before)
    argument = opcode.arg.n if opcode.arg else 0
    return _Opcode(
        role=role,
        argument=_TWO_LINES if opcode.name in ("GLOBAL", "INST") else argument,
        pops=0 if role in ("put", "forbidden") else pops,
        marked=marked,
        pushes=bool(opcode.stack_after),
        cost=_COSTS.get(role, 2 if role != "put" and (pops or marked) else 1),
    )


_OPCODES = {ord(opcode.code): _describe(opcode) for opcode in pickletools.opcodes}


class _Stack:
    def __init__(self) -> None:
        self.weights: list[int] = []
        self.marks: list[int] = []
        self.hashing = limits.Budget("the work of hashing its dictionary keys")

    def combine(self, role: str, pops: int, marked: bool, pushes: bool) -> None:
        """Carry out an opcode that takes values off the stack."""
        weights = self.weights
        if role == "POP" and self.marks and self.marks[-1] == len(weights):
            self.marks.pop()
            return
        first = (self.marks.pop() if marked else len(weights)) - pops
        if first < 0:
            raise IndexError
        taken, result = weights[first:], 1
        if role in _HASHING_ROLES:
            keys = taken[len(taken) % 2 :: 2] if role == "pairs" else taken
            limits.require(max(keys, default=0), limits.KEY_WEIGHT, "the work of hashing one key")
            self.hashing.spend(sum(keys))
        if role == "tuple" or role == "FROZENSET":
            result = min(1 + sum(taken), limits.STEPS)
        elif pops and role in _IN_PLACE_ROLES:  # given nothing to add, these leave even a tuple
            result = taken[0]
        weights[first:] = (result,) * (pushes + (role == "DUP"))


def _variable_argument(data: Buffer, position: int, kind: int) -> tuple[int, int]:
    """The start and the end of an argument whose length varies."""
    if kind in LENGTH_WIDTHS:
        start = position + LENGTH_WIDTHS[kind]
        return start, start + int.from_bytes(data[position:start], "little")
    end = position
    for _ in range(2 if kind == _TWO_LINES else 1):
        end = data.find(b"\n", end) + 1 or len(data) + 1
    return position, end


def _scan(data: Buffer, position: int) -> int:
    stack = _Stack()
    weights, size = stack.weights, len(data)
    memo: dict[int, int] = {}
    allowance = limits.PICKLE_OPCODES
    while allowance >= 0:
        if position >= size:
            limits.require(size, limits.PICKLE_BYTES, "the size in bytes of its pickle")
            raise TruncatedError("the pickle is truncated")
        role, argument, pops, marked, pushes, cost = _OPCODES[data[position]]
        allowance -= cost
        if argument >= 0:
            start = position + 1
            position = start + argument
        else:
            start, position = _variable_argument(data, position + 1, argument)

        if pops or marked:
            if role == "STOP":
                return position
            stack.combine(role, pops, marked, pushes)
        elif role == "put" or role == "get":
            text = data[start:position]
            index = int(text) if argument == _LINE else int.from_bytes(text, "little")
            if role == "get":
                weights.append(memo[index])
            elif index > limits.MEMO_INDEX:
                limits.require(index, limits.MEMO_INDEX, "a memo index in its pickle")
            else:
                memo[index if text else len(memo)] = weights[-1]
        elif role == "MARK":
            stack.marks.append(len(weights))
        elif role == "forbidden":
            raise DamagedError("the pickle refers to objects outside the file")
        elif pushes:
            large = role == "integer" and position - start > 5
            weights.append((position - start) // 32 + (_LARGE_INTEGER_WEIGHT if large else 1))
    raise LimitError(f"the number of its opcodes is past the limit of {limits.PICKLE_OPCODES:,}")


def scan(data: Buffer, start: int = 0) -> int:
    """Check the pickle at `start` against the limits, and return where it ends."""
    try:
        end = _scan(data, start)
    except (LookupError, ValueError, OverflowError) as error:
        raise DamagedError("the pickle is malformed") from error
    limits.require(end, limits.PICKLE_BYTES, "the size in bytes of its pickle")
    return end
