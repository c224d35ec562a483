"""One of our own GGUF files as the source of another, in today's format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from convert.containers.gguf_files import StoredTensor
from convert.containers.storage import Checked
from convert.networks.model import FORMAT_VERSION
from convert.networks.program import Key, MappedTensor
from convert.output import checksums
from convert.output.pieces import Output
from convert.output.recipes import FILE_TYPES, Recipe
from convert.plumbing.errors import ConvertError, DamagedError
from convert.sources import old_formats


def _with_checksums(
    keys: Mapping[str, Any], tensors: list[StoredTensor], version: int
) -> list[StoredTensor]:
    of_header, *of_tensors = keys[checksums.KEY]
    covered = [(t.name, t.type, t.shape) for t in tensors if version > 2]
    if checksums.of_header(keys, covered) != of_header:
        raise DamagedError("the header fails its checksum")
    crcs = dict(zip(sorted(tensor.name for tensor in tensors), of_tensors, strict=True))
    return [replace(t, data=Checked(t.data, crcs[t.name], t.name)) for t in tensors]


def _migrated(keys: Mapping[str, Any], tensors: list[StoredTensor]) -> dict[str, Key]:
    try:
        for tensor in (t for t in tensors if len(t.shape) < 2 and t.type != "f32"):
            raise ConvertError(f"the tensor '{tensor.name}' is of type {tensor.type}")
        return old_formats.model_of(keys, tensors).keys()
    except ConvertError as error:
        raise DamagedError(error.message.partition(";")[0]) from error


def checked(
    keys: Mapping[str, Any], tensors: list[StoredTensor]
) -> tuple[dict[str, Key], list[StoredTensor]]:
    """The model's keys, and tensors that check their checksums. Damage must not get new ones."""
    version = keys.get("adm.format_version", 0)
    if version not in range(1, FORMAT_VERSION + 1) or any(
        t.type not in FILE_TYPES for t in tensors
    ):
        raise ConvertError(
            "this GGUF file is no model that this release of adm-gguf knows; upgrade, or convert "
            "the checkpoint itself"
        )
    try:
        if version > 1:
            tensors = _with_checksums(keys, tensors, version)
        if version < FORMAT_VERSION:
            return _migrated(keys, tensors), tensors
    except (LookupError, TypeError, ValueError, ArithmeticError) as error:
        raise DamagedError("its keys do not describe a model") from error
    return {k: v for k, v in keys.items() if k.startswith("adm.") and k != checksums.KEY}, tensors


def output_of(tensor: StoredTensor, recipe: Recipe, keeps_types: bool) -> Output:
    floats = MappedTensor(tensor.name, tensor.shape, (tensor.as_floats(),))
    chosen = recipe.overridden(floats, tensor.type) if keeps_types else recipe.of_model(floats)
    if chosen != tensor.type:
        return Output.of_model(floats, chosen)
    return Output(replace(floats, parts=(tensor.as_bytes(),)), chosen, is_encoded=True)
