"""A setting's value: read from a text, and spelt again. A parser's error says what it wants."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from convert.plumbing.terminal import BOOLEANS


@dataclass(frozen=True)
class Setting:
    value: Any
    origin: str


NULLS = ("", "~", "null", "none")  # as files write it, in lower case
Flags = dict[str, Setting]
Values = Mapping[str, Any]
Parser = Callable[[str], Any]


def values_of(flags: Flags) -> dict[str, Any]:
    return {name: setting.value for name, setting in flags.items()}


def spell(value: object) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, tuple | list):
        return ",".join(map(spell, value))
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def spell_flags(values: Values) -> str:
    return " ".join(f"--{name} {spell(value)}" for name, value in values.items())


def boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise ValueError("True or False")
    return BOOLEANS[text.lower()]


def whole(least: int, most: int, unset: int | None = None) -> Parser:
    def parse(text: str) -> int:
        text = text.removesuffix(".0")  # as loggers and spreadsheets write it
        is_number = text.removeprefix("-").isdecimal() and len(text) < 12
        if is_number and (least <= int(text) <= most or int(text) == unset):
            return int(text)
        raise ValueError(f"a whole number from {least} to {most}" + f", or {unset}" * bool(unset))

    return parse


def real(least: float, most: float, expected: str = "") -> Parser:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= float(text) <= most:
                return float(text)
        raise ValueError(expected or f"a number from {least:g} to {most:g}")

    return parse


def positive(expected: str = "a positive number") -> Parser:
    return real(math.ulp(0), 1e9, expected)


def numbers(text: str) -> tuple[float, ...]:
    parse = positive("positive numbers with commas between them")
    return tuple(map(parse, text.strip("[]() ,").split(",")))


def black_and_white(text: str) -> str:
    with suppress(ValueError):
        low, high = map(float, text.strip("[]() ").split(","))
        if -1e4 <= low <= high - 1e-3 and high <= 1e4:
            return spell((low, high))
    raise ValueError("the values of black and of white, such as 0,1")


def one_of(*names: str) -> Parser:
    def parse(text: str) -> str:
        if text.lower() not in names:
            raise ValueError(" or ".join(names))
        return text.lower()

    return parse
