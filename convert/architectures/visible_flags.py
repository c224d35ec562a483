"""Compares flags with what the shapes reveal."""

from collections.abc import Iterator, Sequence

from convert.architectures.flags import Flags, spell
from convert.architectures.structure import Structure
from convert.plumbing.errors import ConvertError


def attention_fits(structure: Structure, resolutions: Sequence[float], size: int) -> bool:
    possible = {1 << depth for depth in range(len(structure.levels))}
    return {
        size // resolution for resolution in resolutions
    } & possible == structure.attention_factors


def attention_at(structure: Structure, size: int) -> str:
    return spell([size // factor for factor in sorted(structure.attention_factors)]) or "none"


def contradictions(structure: Structure, flags: Flags, **more: object) -> Iterator[tuple[str, str]]:
    """Each flag that the shapes rule out, and the value that they show.

    `more` holds further values that the shapes show, by the name of their flag.
    """
    levels = structure.levels
    blocks = tuple(level.blocks for level in levels)
    shown = {
        "num_channels": structure.sinusoid_channels,
        "num_res_blocks": blocks[:1] if len(set(blocks)) == 1 else blocks,
        "class_cond": structure.class_count > 0,
        "use_scale_shift_norm": structure.scale_shift,
        **({"resblock_updown": levels[0].downsample == "block"} if len(levels) > 1 else {}),
        **more,
    }
    for name, value in shown.items():
        if name in flags and flags[name].value != value:
            yield name, spell(value)
    if "channel_mult" in flags:
        widths = [int(m * structure.sinusoid_channels) for m in flags["channel_mult"].value]
        if widths != [level.channels for level in levels]:
            yield "channel_mult", spell(structure.channel_mult)


def contradiction(name: str, flags: Flags, shown: str) -> ConvertError:
    origin = "" if flags[name].origin == "given" else f" (from {flags[name].origin})"
    return ConvertError(
        f"--{name} {spell(flags[name].value)}{origin} contradicts the checkpoint, whose "
        "shapes show "
        f"{shown}; use the flags that this model was trained with"
    )
