"""What a file may ask of the reader. docs/limits.md gives users the main ones."""

from convert.plumbing.errors import LimitError

PICKLE_BYTES = 100_000_000
PICKLE_OPCODES = 3_000_000  # weighted by their cost; a tensor takes about 40
MEMO_INDEX = PICKLE_OPCODES
CLASSES = 10_000
NESTING = 500
KEY_WEIGHT = 2000  # the values in one dictionary key
STEPS = 5_000_000  # of hashing, of copying arguments, and of following shared references
OBJECT_STEPS = 20  # making or visiting an object takes about as long as this many
INDEX_BYTES = 16 << 20  # a zip directory, a safetensors header or a JSON file
TENSORS = 70_000
SHARDS = 10_000
NAME_LENGTH = 1000
RANK = 32
# Shared references, stride 0 and deflate all let a small file describe huge tensors.
EXPANSION_FACTOR = 100
EXPANSION_ALLOWANCE = 256 << 20


def require(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise LimitError(f"{what} is past the limit of {limit:,}")


def require_modest_expansion(expanded_bytes: int, file_bytes: int) -> None:
    limit = EXPANSION_ALLOWANCE + EXPANSION_FACTOR * file_bytes
    require(expanded_bytes, limit, f"the size in bytes to which its {file_bytes:,} bytes expand")


class Budget:
    """Counts work, so that a small file cannot keep the reader busy."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.spent = 0

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > STEPS:
            require(self.spent, STEPS, self.what)
