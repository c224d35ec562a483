"""Compares flags with what the shapes reveal."""

from collections.abc import Iterator, Sequence

from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.flags import parse_flags
from convert.settings.kinds import Job
from convert.settings.published import CHANNEL_MULT_OF_SIZE, M32, M256
from convert.settings.table import HIDDEN
from convert.settings.values import Flags, spell

_DEFAULTS = parse_flags(
    "--num_channels 128 --num_res_blocks 2 --attention_resolutions 16,8 --learn_sigma False "
    "--class_cond False --resblock_updown False --use_scale_shift_norm True"
)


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
        "class_cond": structure.class_count > 0,
        "use_scale_shift_norm": structure.scale_shift,
        **({"resblock_updown": levels[0].downsample == "block"} if len(levels) > 1 else {}),
        **more,
    }
    for name, value in shown.items():
        if name in flags and flags[name].value != value:
            yield name, spell(value)
    depths = blocks[:1] if len(set(blocks)) == 1 else blocks
    if "num_res_blocks" in flags and flags["num_res_blocks"].value not in (depths, blocks):
        yield "num_res_blocks", spell(depths)
    # Code bases differ on whether these count an upsampler's second image, and the variance.
    for name in ("in_channels", "out_channels"):
        count = getattr(structure, name)
        if name in flags and count not in (flags[name].value, 2 * flags[name].value):
            yield name, spell(count)
    if "channel_mult" in flags:
        widths = [int(m * structure.sinusoid_channels) for m in flags["channel_mult"].value]
        if widths != [level.channels for level in levels]:
            yield "channel_mult", spell(structure.channel_mult)


def contradiction(name: str, flags: Flags, shown: str) -> ConvertError:
    origin = "" if flags[name].origin == "given" else f" (from {flags[name].origin})"
    return ConvertError(
        f"--{name} {spell(flags[name].value)}{origin} contradicts the checkpoint, whose "
        f"shapes show {shown}; use the flags that this model was trained with"
    )


def _usual_sizes(structure: Structure, kind: str) -> list[int]:
    """Those at which guided-diffusion chooses these multipliers by itself."""
    table = CHANNEL_MULT_OF_SIZE | ({512: M256} if kind == "upsampler" else {})
    return [size for size, mult in table.items() if mult == structure.channel_mult]


def check_size(structure: Structure, flags: Flags, job: Job) -> None:
    """A stated size must be one at which these shapes could have been built."""
    if (name := job.size_flag) not in flags:
        return
    size, usual = flags[name].value, _usual_sizes(structure, job.kind)
    if attention := flags.get("attention_resolutions"):
        if not attention_fits(structure, attention.value, size):
            shown = f"{attention_at(structure, size)} at --{name} {size}"
            raise contradiction("attention_resolutions", flags, shown)
    elif usual and size not in usual and "channel_mult" not in flags:
        overrule = f"--channel_mult {spell(structure.channel_mult)} overrules this"
        raise contradiction(name, flags, f"the multipliers of size {usual[0]} ({overrule})")


def would_build(structure: Structure, flags: Flags, job: Job) -> bool:
    """Whether these flags and guided-diffusion's defaults make this network."""
    name, whole = job.size_flag, _DEFAULTS | flags
    size = flags[name].value if name in flags else HIDDEN[name].usual
    improved = (size, structure.channel_mult) == (32, M32)  # only improved-diffusion knows size 32
    return (
        ("channel_mult" in flags or improved or size in _usual_sizes(structure, job.kind))
        and attention_fits(structure, whole["attention_resolutions"].value, size)
        and not any(contradictions(structure, whole, learn_sigma=job.learns_sigma))
    )
