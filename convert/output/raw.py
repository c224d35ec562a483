"""Any checkpoint's tensors under their own names, by the rules in docs/converting.md."""

import hashlib
import json
import math
from dataclasses import dataclass, field

from convert.containers.descriptor import Tensors
from convert.networks.program import Key, MappedTensor
from convert.output.pieces import Output
from convert.output.recipes import Recipe
from convert.plumbing.errors import ConvertError, some_of

_MAX_NAME_BYTES = 63
_MAX_RANK = 4
# The narrowest of ggml's types that holds every value. Only uint64 can overflow, which is refused.
_EXACT_TYPES = {
    "bool": "i8",
    "float64": "f64",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"i{min(2 * bits, 64)}" for bits in (8, 16, 32, 64)},
}


@dataclass
class RawPlan:
    outputs: list[Output] = field(default_factory=list)
    metadata: dict[str, Key] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def _storable_name(name: str) -> str:
    encoded = name.encode("utf-8", "replace")
    if name and "\0" not in name and len(encoded) <= _MAX_NAME_BYTES and encoded.decode() == name:
        return name
    if not name:
        return "tensor"
    digest = hashlib.sha256(name.encode("utf-8", "surrogatepass")).hexdigest()[:12]
    tail = encoded.replace(b"\0", b"?")[len(digest) + 1 - _MAX_NAME_BYTES :]
    return f"{digest}~{tail.decode('utf-8', 'ignore')}"


def _storable_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) <= _MAX_RANK:
        return shape
    return (math.prod(shape[: 1 - _MAX_RANK]), *shape[1 - _MAX_RANK :])


def plan_raw(tensors: Tensors, recipe: Recipe, allow_non_finite: bool) -> RawPlan:
    if not tensors:
        raise ConvertError("it holds no tensors; convert the file with the model's weights")
    plan = RawPlan()
    changes: dict[str, list[str]] = {"renamed": [], "merged the leading axes of": [], "widened": []}
    for name, tensor in tensors.items():
        stored = MappedTensor(_storable_name(name), _storable_shape(tensor.shape), (tensor,))
        stored_type = _EXACT_TYPES.get(tensor.dtype) or recipe.overridden(stored, recipe.type)
        plan.outputs.append(Output(stored, stored_type, allow_non_finite))
        if stored.name != name:
            if stored.name in tensors:
                raise ConvertError(
                    f"'{name}' must be renamed '{stored.name}', which is taken; rename one"
                )
            changes["renamed"].append(f"'{name}' to '{stored.name}'")
        if stored.shape != tensor.shape:
            changes["merged the leading axes of"].append(f"'{name}'")
        if tensor.dtype.startswith(("uint", "bool", "float8")):
            changes["widened"].append(f"'{name}' from {tensor.dtype} to {stored_type}")
    plan.metadata["raw.sources"] = [
        json.dumps({"name": name, "dtype": tensor.dtype, "shape": tensor.shape})
        for name, tensor in tensors.items()
    ]
    plan.notes = [f"{verb} {some_of(items)}" for verb, items in changes.items() if items]
    return plan
