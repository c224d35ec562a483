"""Which type each tensor is stored in."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from convert.networks.program import MappedTensor
from convert.output.encoders import ENCODERS
from convert.output.rounding import BLOCK
from convert.plumbing.errors import ConvertError, UsageError, some_of

FILE_TYPES = tuple(ENCODERS)  # the most precise first

# The least precision that a role gets in a quantised file; docs/converting.md has the figures.
_FLOORS = {
    "output.*": "f32",  # no later layer averages out its errors
    "??coder.output.*": "f32",
    "??coder.*": "q8_0",  # it runs once, and no later step makes up for its errors
    "up.0.*.skip.*": "f16",  # the picture itself passes through these
    "*.blur.*": "f16",  # which holds this filter exactly
    "*.skip.*": "q8_0",
    "*.pyramid.*": "q8_0",
    "time.*": "q8_0",  # an error in the embedding shifts whole channels
    "label.*": "q8_0",
    "*.time.*": "q8_0",
    "input.*": "q8_0",  # the finest level has few weights, and they act on every pixel
    "down.0.*": "q8_0",
    "up.0.*": "q8_0",
    "*.attn.*": "q5_0",  # it has no taps whose errors could cancel
}


def _by_role(name: str, file_type: str) -> str:
    if not ENCODERS[file_type].blockwise:
        return file_type
    floors = (floor for pattern, floor in _FLOORS.items() if fnmatchcase(name, pattern))
    return min([file_type, *floors], key=FILE_TYPES.index)


class Recipe:
    """The file's type, and name patterns that overrule it. The last that matches wins."""

    def __init__(self, file_type: str, overrides: Mapping[str, str]) -> None:
        for name in (file_type, *overrides.values()):
            if name not in FILE_TYPES:
                raise UsageError(f"'{name}' is not a weight type; use {', '.join(FILE_TYPES)}")
        self.type = file_type
        self._overrides = overrides
        self._unused = dict.fromkeys(overrides)

    def of_model(self, tensor: MappedTensor) -> str:
        return self.overridden(tensor, _by_role(tensor.name, self.type))

    def of_raw(self, tensor: MappedTensor) -> str:
        return self.overridden(tensor, self.type)

    def check_all_used(self) -> None:
        if self._unused:
            raise ConvertError(
                f"no matrix or filter matches {some_of(map(repr, self._unused))}; "
                "patterns go by the "
                "names in the GGUF file, such as 'down.0.*' or '*.attn.qkv.weight'"
            )

    def overridden(self, tensor: MappedTensor, chosen: str) -> str:
        if len(tensor.shape) < 2:  # vectors are small
            return "f32"
        for pattern, override in self._overrides.items():
            if fnmatchcase(tensor.name, pattern):
                chosen = override
                self._unused.pop(pattern, None)
        return "f32" if ENCODERS[chosen].blockwise and tensor.shape[-1] % BLOCK else chosen
