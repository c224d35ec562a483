"""Settles what a classifier's shapes hide. guided-diffusion fixes nearly all of it."""

import math

from convert.networks.model import Model
from convert.networks.reading import Reading
from convert.networks.structure import Structure
from convert.networks.unet import Conventions
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings.published import CHANNEL_MULT_OF_SIZE
from convert.settings.values import Flags, Setting, spell
from convert.settings.visible_flags import (
    attention_at,
    attention_fits,
    contradiction,
    contradictions,
)

_HEAD_CHANNELS = 64
# The flags of a diffusion network that mean the same as a classifier's.
_COUNTERPARTS = {
    "num_channels": "classifier_width",
    "num_res_blocks": "classifier_depth",
    "resblock_updown": "classifier_resblock_updown",
    "use_scale_shift_norm": "classifier_use_scale_shift_norm",
    "pool": "classifier_pool",
}
_SIZE_OF_CHANNEL_MULT = {mult: size for size, mult in CHANNEL_MULT_OF_SIZE.items()}


def choose_reading(readings: list[Reading], flags: Flags) -> Reading:
    """A resampling block has the shapes of any other, so the depth can be in doubt."""
    depth = flags["classifier_depth"].value if "classifier_depth" in flags else None
    given = [r for r in readings if (r.structure.levels[0].blocks,) == depth]
    usual = [r for r in readings if r.structure.channel_mult in _SIZE_OF_CHANNEL_MULT]
    choices = given or usual or readings
    if len(choices) > 1:
        depths = " or ".join(str(reading.structure.levels[0].blocks) for reading in choices)
        raise MissingFlagsError(
            f"the shapes fit a classifier with {depths} blocks in each level; say which",
            {"classifier_depth": "BLOCKS"},
        )
    return choices[0]


def _image_size(structure: Structure, flags: Flags) -> Setting:
    if structure.pool != "attention":
        usual = _SIZE_OF_CHANNEL_MULT.get(structure.channel_mult, 0)
        return flags.get("image_size", Setting(usual, "shapes" if usual else "any size fits"))
    side = math.isqrt(structure.tokens - 1)
    if side == 0 or side * side + 1 != structure.tokens:
        raise ConvertError(
            f"the attention pool has {structure.tokens} positions, which no square image gives; "
            "convert a checkpoint of an unmodified network"
        )
    size = side * structure.size_multiple
    if "image_size" in flags and flags["image_size"].value != size:
        raise contradiction("image_size", flags, spell(size))
    return Setting(size, "shapes")


def classifier_model(reading: Reading, flags: Flags) -> tuple[Model, Flags]:
    structure = reading.structure
    own = {ours: flags[theirs] for ours, theirs in _COUNTERPARTS.items() if theirs in flags}
    for name, shown in contradictions(structure, own, pool=structure.pool):
        raise contradiction(_COUNTERPARTS[name], flags, shown)
    size = _image_size(structure, flags)
    attention = flags.get(name := "classifier_attention_resolutions")
    if attention and size.value and not attention_fits(structure, attention.value, size.value):
        raise contradiction(
            name, flags, f"{attention_at(structure, size.value)} at size {size.value}"
        )

    name = "classifier_num_head_channels"
    head_channels = flags.get(name, Setting(_HEAD_CHANNELS, "fixed in guided-diffusion"))
    try:
        heads = structure.heads(head_channels.value)
    except ConvertError as error:
        raise MissingFlagsError(error.message, {name: "CHANNELS"}) from error
    groups = flags.get("norm_num_groups", Setting(Conventions.groups, "fixed in guided-diffusion"))
    unet = reading.built(Conventions(heads, heads_outermost=True, groups=groups.value))
    settings = {"image_size": size, name: head_channels, "norm_num_groups": groups}
    return Model("classifier", unet, size.value, size.value, None), settings
