"""The CRC-32 of a whole, from those of its pieces. Python's zlib has this only from 3.15."""

from functools import lru_cache

# Polynomials over GF(2), with x^0 in the top bit as zlib has it.
_MODULUS = 0xEDB88320
_ONE = 1 << 31
_X_TO_THE_8 = _ONE >> 8


def _multiply(a: int, b: int) -> int:
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (_MODULUS if b & 1 else 0)
    return product


@lru_cache(maxsize=4096)
def _shift(length: int) -> int:
    """x^(8 length), which moves a CRC past `length` bytes."""
    if length == 0:
        return _ONE
    half = _shift(length // 2)
    square = _multiply(half, half)
    return _multiply(square, _X_TO_THE_8) if length % 2 else square


def combine(first: int, second: int, second_length: int) -> int:
    return _multiply(first, _shift(second_length)) ^ second if first else second
