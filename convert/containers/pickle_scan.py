"""A look at a pickle's opcodes before the unpickler runs them.

The unpickler trusts its input: it allocates whatever a length or a memo index asks for, and hashes
keys by unbounded recursion. So the scan follows the stack, keeping for each value only its weight,
which is the work of hashing it, and the depth of its tuples.
"""

import mmap
import pickletools
from dataclasses import dataclass

from convert.containers import limits
from convert.errors import DamagedError, LimitError, TruncatedError

Buffer = bytes | mmap.mmap

_LINE, _TWO_LINES = pickletools.UP_TO_NEWLINE, -100
_LENGTH_WIDTHS = {
    pickletools.TAKEN_FROM_ARGUMENT1: 1,
    pickletools.TAKEN_FROM_ARGUMENT4: 4,
    pickletools.TAKEN_FROM_ARGUMENT4U: 4,
    pickletools.TAKEN_FROM_ARGUMENT8U: 8,
}
_PLAIN = (1, 0)
# Large integers are easy to choose so that their hashes collide, which makes a dict quadratic.
_LARGE_INTEGER_WEIGHT = 500
_SET_COST = 4  # an empty set takes as much memory as several other values


@dataclass(frozen=True, slots=True)
class _Opcode:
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
        "tuple": ("TUPLE", "TUPLE1", "TUPLE2", "TUPLE3", "FROZENSET"),
        "pairs": ("DICT", "SETITEM", "SETITEMS"),
        "integer": ("INT", "LONG", "LONG1", "LONG4"),
        "forbidden": ("EXT1", "EXT2", "EXT4", "NEXT_BUFFER", "READONLY_BUFFER"),
    }
    role = next((role for role, names in roles.items() if opcode.name in names), opcode.name)
    before = opcode.stack_before
    marked = pickletools.markobject in before
    argument = opcode.arg.n if opcode.arg else 0
    return _Opcode(
        role=role,
        argument=_TWO_LINES if opcode.name in ("GLOBAL", "INST") else argument,
        pops=before.index(pickletools.markobject) if marked else len(before),
        marked=marked,
        pushes=bool(opcode.stack_after),
        cost=_SET_COST if opcode.name in ("EMPTY_SET", "FROZENSET") else 1,
    )


_OPCODES = {ord(opcode.code): _describe(opcode) for opcode in pickletools.opcodes}


class _Stack:
    def __init__(self) -> None:
        self.values: list[tuple[int, int]] = []
        self.marks: list[int] = []
        self.hashing = limits.Budget("the work of hashing its dictionary keys")

    def combine(self, opcode: _Opcode) -> None:
        """Carry out an opcode that takes values off the stack."""
        role, values = opcode.role, self.values
        if role == "POP" and self.marks and self.marks[-1] == len(values):
            self.marks.pop()
            return
        if role == "DUP":
            values.append(values[-1])
            return
        first = (self.marks.pop() if opcode.marked else len(values)) - opcode.pops
        if first < 0:
            raise IndexError
        taken = values[first:]
        result = _PLAIN
        if role == "tuple":
            weights, depths = zip(_PLAIN, *taken, strict=True)
            result = min(sum(weights), limits.STEPS + 1), max(depths) + 1
            limits.require(result[1], limits.NESTING, "the nesting of its objects")
            if opcode.cost == _SET_COST:
                self.hashing.spend(result[0])
        elif role == "pairs":
            self.hashing.spend(sum(weight for weight, _ in taken[len(taken) % 2 :: 2]))
        elif role == "ADDITEMS":
            self.hashing.spend(sum(weight for weight, _ in taken))
        elif role in ("BUILD", "APPENDS"):
            result = taken[0]  # given nothing to add, these leave even a tuple in place
        if role in ("pairs", "ADDITEMS") and opcode.pops:
            result = taken[0]
        values[first:] = [result] if opcode.pushes else []


def _variable_argument(data: Buffer, position: int, kind: int) -> tuple[int, int]:
    """The start and the end of an argument whose length varies."""
    if kind in _LENGTH_WIDTHS:
        start = position + _LENGTH_WIDTHS[kind]
        return start, start + int.from_bytes(data[position:start], "little")
    end = position
    for _ in range(2 if kind == _TWO_LINES else 1):
        end = data.find(b"\n", end) + 1 or len(data) + 1
    return position, end


def _scan(data: Buffer, position: int) -> int:
    stack = _Stack()
    values = stack.values
    memo: dict[int, tuple[int, int]] = {}
    opcodes = 0
    while opcodes <= limits.PICKLE_OPCODES:
        if position >= len(data):
            limits.require(len(data), limits.PICKLE_BYTES, "the size in bytes of its pickle")
            raise TruncatedError("the pickle is truncated")
        opcode = _OPCODES[data[position]]
        role = opcode.role
        opcodes += opcode.cost
        if opcode.argument >= 0:
            start = position + 1
            position = start + opcode.argument
        else:
            start, position = _variable_argument(data, position + 1, opcode.argument)

        if role == "put" or role == "get":
            text = data[start:position]
            index = int(text) if opcode.argument == _LINE else int.from_bytes(text, "little")
            if role == "get":
                values.append(memo[index])
            elif index > limits.MEMO_INDEX:
                limits.require(index, limits.MEMO_INDEX, "a memo index in its pickle")
            else:
                memo[index if text else len(memo)] = values[-1]
        elif role == "MARK":
            stack.marks.append(len(values))
        elif role == "STOP":
            return position
        elif role == "forbidden":
            raise DamagedError("the pickle refers to objects outside the file")
        elif opcode.pops or opcode.marked:
            stack.combine(opcode)
        elif role == "integer" and position - start > 5:
            values.append((_LARGE_INTEGER_WEIGHT + position - start, 0))
        elif opcode.pushes:
            values.append(_PLAIN if position - start < 64 else ((position - start) // 32, 0))
    raise LimitError(f"the number of its opcodes is past the limit of {limits.PICKLE_OPCODES:,}")


def scan(data: Buffer, start: int = 0) -> int:
    """Check the pickle at `start` against the limits, and return where it ends."""
    try:
        end = _scan(data, start)
    except (LookupError, ValueError, OverflowError) as error:
        raise DamagedError("the pickle is malformed") from error
    limits.require(end, limits.PICKLE_BYTES, "the size in bytes of its pickle")
    return end
