"""One of our own GGUF files as the source of another, in today's format."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from convert.architectures.diffusion import Diffusion
from convert.architectures.mapping import MappedTensor
from convert.architectures.model import FORMAT_VERSION, Conventions, Heads, Model, Value
from convert.architectures.state_dict import MAX_BLOCKS
from convert.architectures.structure import ClassifierHead, Level, Structure, Variant
from convert.containers.gguf_files import StoredTensor
from convert.containers.storage import Checked
from convert.output import checksums
from convert.output.pieces import Output
from convert.output.recipes import FILE_TYPES, Recipe
from convert.plumbing.errors import ConvertError, DamagedError


def _of_format_1(keys: Mapping[str, Any]) -> Model:
    def part(prefix: str) -> dict[str, Any]:
        start = f"adm.{prefix}."
        return {k.removeprefix(start): v for k, v in keys.items() if k.startswith(start)}

    unet, head, diffusion = part("unet"), part("classifier"), part("diffusion")
    columns = ("channels", "blocks", "down_heads", "up_heads", "downsample", "upsample")
    counts = (
        "in_channels",
        "out_channels",
        "class_count",
        "sinusoid_channels",
        "embedding_channels",
    )
    structure = Structure(
        **{name: unet[name] for name in (*counts, "scale_shift", "middle_attention_norm")},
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
            return _of_format_1(keys).metadata(), tensors
        own = {k: v for k, v in keys.items() if k.startswith("adm.") and k != checksums.KEY}
        of_keys, *of_tensors = keys[checksums.KEY]
        crcs = dict(zip(sorted(tensor.name for tensor in tensors), of_tensors, strict=True))
        if checksums.of_keys(own) != of_keys:
            raise DamagedError("the header fails its checksum")
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise DamagedError("its keys do not describe a model") from error
    return own, [replace(t, data=Checked(t.data, crcs[t.name], t.name)) for t in tensors]


def output_of(tensor: StoredTensor, recipe: Recipe, keeps_types: bool) -> Output:
    floats = MappedTensor(tensor.name, tensor.shape, (tensor.as_floats(),))
    chosen = recipe.overridden(floats, tensor.type) if keeps_types else recipe.of_model(floats)
    if chosen != tensor.type:
        return Output.of_model(floats, chosen)
    return Output(replace(floats, parts=(tensor.as_bytes(),)), chosen, is_encoded=True)
