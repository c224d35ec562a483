"""One of our own GGUF files as the source of another, in today's format."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from convert.architectures.diffusion import Diffusion
from convert.architectures.mapping import MappedTensor
from convert.architectures.model import FORMAT_VERSION, Conventions, Heads, Model, Value
from convert.architectures.state_dict import MAX_BLOCKS
from convert.architectures.structure import Block, ClassifierHead, Level, Structure, Variant, layers
from convert.containers.gguf_files import StoredTensor
from convert.containers.storage import Checked
from convert.output import checksums
from convert.output.pieces import Output
from convert.output.recipes import FILE_TYPES, Recipe
from convert.plumbing.errors import ConvertError, DamagedError

_OF_STRUCTURE = (
    "in_channels",
    "out_channels",
    "class_count",
    "sinusoid_channels",
    "embedding_channels",
    "scale_shift",
)


def _part(keys: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    start = f"adm.{prefix}."
    return {k.removeprefix(start): v for k, v in keys.items() if k.startswith(start)}


def _of_format_1(keys: Mapping[str, Any]) -> Model:
    unet, head, diffusion = (_part(keys, name) for name in ("unet", "classifier", "diffusion"))
    columns = ("channels", "blocks", "down_heads", "up_heads", "downsample", "upsample")
    structure = Structure(
        **{name: unet[name] for name in (*_OF_STRUCTURE, "middle_attention_norm")},
        middle_attention=unet["middle_heads"] > 0,
        levels=tuple(
            Level(channels, blocks, down > 0, up > 0, *ways)
            for channels, blocks, down, up, *ways in zip(
                *map(unet.__getitem__, columns), strict=True
            )
        ),
        head=ClassifierHead(head["pool"], head["hidden_channels"]) if head else None,
        variant=Variant(),
    )
    if max(level.blocks for level in structure.levels) > MAX_BLOCKS:
        raise ValueError
    return Model(
        kind=keys["adm.kind"],
        structure=structure,
        height=keys["adm.image.height"],
        width=keys["adm.image.width"],
        heads=Heads(
            unet["down_heads"], unet["middle_heads"], unet["up_heads"], head.get("pool_heads", 0)
        ),
        conventions=Conventions(
            **{
                name: unet[name]
                for name in ("frequency_shift", "norm_epsilon", "downsample_padding")
            }
        ),
        diffusion=Diffusion(**diffusion) if diffusion else None,
        low_res_size=keys.get("adm.upsampler.low_res_size", 0),
    )


def _shapes(keys: Mapping[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The tensors that today's keys call for."""
    unet, head = _part(keys, "unet"), None
    columns = (keys[f"adm.blocks.{field.name}"] for field in fields(Block))
    body = [Block(*row) for row in zip(*columns, strict=True)]
    if pool := keys.get("adm.classifier.pool"):
        halvings = sum(block.resize == "down" for block in body)
        pixels = keys["adm.image.height"] * keys["adm.image.width"] >> 2 * halvings
        hidden = keys["adm.classifier.hidden_channels"] if "spatial" in pool else 0
        head = ClassifierHead(pool, hidden, pixels + 1)
    ends = Structure(
        **{name: unet[name] for name in _OF_STRUCTURE},
        middle_attention=False,
        middle_attention_norm=False,
        levels=(),
        head=head,
        variant=Variant(resampling=unet["resampling"]),
    )
    for layer in layers(ends, body):
        yield f"{layer.name}.weight", layer.shape
        if layer.has_bias:
            yield f"{layer.name}.bias", layer.shape[:1]


def _check_tensors(keys: Mapping[str, Any], tensors: list[StoredTensor]) -> None:
    """No checksum covers a tensor's name, shape or type."""
    wanted = dict(_shapes(keys))
    for tensor in tensors:
        is_loadable = len(tensor.shape) > 1 or tensor.type == "f32"
        if wanted.pop(tensor.name, None) != tensor.shape or not is_loadable:
            found = f"'{tensor.name}' of shape {tensor.shape} and type {tensor.type}"
            raise DamagedError(f"its settings call for no tensor {found}")
    for name in wanted:
        raise DamagedError(f"the tensor '{name}' is missing")


def checked(
    keys: Mapping[str, Any], tensors: list[StoredTensor]
) -> tuple[dict[str, Value], list[StoredTensor]]:
    """The model's keys, and tensors that check their checksums. Damage must not get new ones."""
    version = keys.get("adm.format_version")
    if version not in range(1, FORMAT_VERSION + 1) or any(
        t.type not in FILE_TYPES for t in tensors
    ):
        raise ConvertError(
            "this GGUF file is no model that this release of adm-gguf knows; upgrade, or convert "
            "the checkpoint itself"
        )
    try:
        if version == 1:
            _check_tensors(own := _of_format_1(keys).metadata(), tensors)
            return own, tensors
        own = {k: v for k, v in keys.items() if k.startswith("adm.") and k != checksums.KEY}
        of_keys, *of_tensors = keys[checksums.KEY]
        if checksums.of_keys(own) != of_keys:
            raise DamagedError("the header fails its checksum")
        _check_tensors(own, tensors)
        crcs = dict(zip(sorted(tensor.name for tensor in tensors), of_tensors, strict=True))
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise DamagedError("its keys do not describe a model") from error
    return own, [replace(t, data=Checked(t.data, crcs[t.name], t.name)) for t in tensors]


def output_of(tensor: StoredTensor, recipe: Recipe, keeps_types: bool) -> Output:
    floats = MappedTensor(tensor.name, tensor.shape, (tensor.as_floats(),))
    chosen = recipe.overridden(floats, tensor.type) if keeps_types else recipe.of_model(floats)
    if chosen != tensor.type:
        return Output.of_model(floats, chosen)
    return Output(replace(floats, parts=(tensor.as_bytes(),)), chosen, is_encoded=True)
