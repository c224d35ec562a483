"""The configuration files of Palette and SR3, which one author wrote."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.files.flag_files import flags_in, read_entries
from convert.settings.files.keys import Entry
from convert.settings.files.sections import Section
from convert.settings.given import Given
from convert.settings.table import HEAD_FLAGS
from convert.settings.values import Flags, Setting

_SCHEDULE = {
    "schedule": "noise_schedule",
    "n_timestep": "diffusion_steps",
    "linear_start": "beta_start",
    "linear_end": "beta_end",
}
_SIZE = {"image_size": "image_size"}
_PALETTE_NETWORK = ("model", "which_networks", "args")
_HEADS = (*HEAD_FLAGS, "num_heads_upsample", "use_new_attention_order")
# The tensors show these, or they change nothing.
_PALETTE_OTHERS = """
    attn_res dropout conv_resample use_checkpoint use_fp16 use_scale_shift_norm resblock_updown
    with_noise_level_emb
    """.split()  # noqa: SIM905
# Each with its task, and the side that its pictures have unless it is told another.
_DATASETS = {
    "InpaintDataset": ("inpainting", 256),
    "UncroppingDataset": ("uncropping", 256),
    "ColorizationDataset": ("colorization", 224),
}
WITH_HOLES = ("inpainting", "uncropping")


@dataclass(frozen=True)
class Configured:
    flags: Flags = field(default_factory=dict)
    steps: int = 0  # of sampling


Reader = Callable[[Path, list[Entry], Structure], Configured | None]


def _with_schedules(flags: Flags, training: Section, sampling: Section) -> Configured:
    """Their other rules have no flag. The checkpoint's table serves for those."""
    has_flag = training.texts.get("schedule") in ("linear", "quad", "cosine")
    if has_flag and training.texts.keys() <= _SCHEDULE.keys():
        flags = flags | training.flags(_SCHEDULE, {"quad": "scaled_linear"})
    steps = sampling.flags({"n_timestep": "diffusion_steps"}).get("diffusion_steps")
    return Configured(flags, steps.value if steps else 0)


def _shapes(structure: Structure, multipliers: str) -> dict[str, object]:
    return {
        "in_channel": structure.in_channels,
        "out_channel": structure.out_channels,
        "inner_channel": structure.sinusoid_channels,
        multipliers: structure.channel_mult,
        "res_blocks": structure.levels[0].blocks,
    }


def _groups(unet: Section) -> Flags:
    usual = {"norm_num_groups": Setting(32, unet.path.name)}
    return usual | unet.flags({"norm_groups": "norm_num_groups"})


def _is_palettes(entries: list[Entry]) -> bool:
    return any(entry.sections[:3] == _PALETTE_NETWORK for entry in entries)


def of_sr3(path: Path, entries: list[Entry], structure: Structure) -> Configured | None:
    if _is_palettes(entries):
        raise ConvertError(
            "this is Palette's configuration, and the weights lack Palette's `gammas`; convert "
            "the file as Palette saved it",
            path,
        )
    if "which_model_G" not in (model := Section.of(path, entries, "model")).texts:
        return None
    model.require_shapes({"which_model_G": "sr3"})
    unet, shapes = (
        Section.of(path, entries, "model", "unet"),
        _shapes(structure, "channel_multiplier"),
    )
    unet.require_known(*shapes, "norm_groups", "attn_res", "dropout")
    unet.require_shapes(shapes)
    data = Section.of(path, entries, "datasets", "train")
    is_enlarged = data.texts.get("l_resolution") != data.texts.get("r_resolution")
    if structure.in_channels == structure.out_channels:
        size = Section.of(path, entries, "model", "diffusion").flags(_SIZE)
    elif is_enlarged and structure.in_channels == 2 * structure.out_channels:
        size = data.flags({"l_resolution": "small_size", "r_resolution": "large_size"})
    else:
        size = data.flags({"r_resolution": "image_size"})
    schedules = (Section.of(path, entries, "model", "beta_schedule", p) for p in ("train", "val"))
    return _with_schedules(_groups(unet) | size, *schedules)


def _size_of_data(data: Section) -> Flags:
    """It is given as a height and a width."""
    sides = [
        replace(data, texts={"image_size": text}).flags(_SIZE)["image_size"].value
        for text in dict.fromkeys(data.texts["image_size"].split(",")[:2])
    ]
    return {"image_size": Setting(sides if sides[1:] else sides[0], data.path.name)}


def _task_and_size(path: Path, entries: list[Entry], unet: Section) -> Flags:
    """The data decide how it was trained. What another section contradicts is left open."""
    where = "datasets", "train", "which_dataset"
    name = Section.of(path, entries, *where).texts.get("name", "").rpartition(",")[2]
    trained, usual_side = _DATASETS.get(name, ("other", None))
    data = Section.of(path, entries, *where, "args")
    if "image_size" in data.texts:
        flags = _size_of_data(data)
    else:
        flags = {k: v for k, v in unet.flags(_SIZE).items() if usual_side in (None, v.value)}
    task = Section.of(path, entries, "model", "which_model", "args").texts.get("task", trained)
    if name and (task in WITH_HOLES) == (trained in WITH_HOLES):
        flags["palette_task"] = Setting(trained, path.name)
    return flags


def of_palette(path: Path, entries: list[Entry], structure: Structure) -> Configured | None:
    if not _is_palettes(entries):
        return None
    unet = Section.of(path, entries, *_PALETTE_NETWORK, "unet")
    shapes = _shapes(structure, "channel_mults")
    unet.require_known(*shapes, *_HEADS, *_PALETTE_OTHERS, "image_size", "norm_groups")
    unet.require_shapes(shapes)
    flags = unet.flags({name: name for name in _HEADS})
    if flags.get("num_head_channels", Setting(-1, "")).value == -1:
        flags.setdefault("num_heads", Setting(1, path.name))
    where = *_PALETTE_NETWORK, "beta_schedule"
    schedules = (Section.of(path, entries, *where, phase) for phase in ("train", "test"))
    return _with_schedules(flags | _groups(unet) | _task_and_size(path, entries, unet), *schedules)


def configured(read: Reader, given: Given, structure: Structure) -> Configured:
    """A file that `read` does not know is read as any other family's is."""
    own, others = Configured(), {}
    for path in given.configs:
        entries = read_entries(path)
        if found := read(path, entries, structure):
            own = found
        else:
            others[path] = entries
    flags, stated = dict(own.flags), flags_in(others, given.flags)
    for alternatives in ({*HEAD_FLAGS}, {"image_size", "large_size"}):
        if alternatives & stated.keys():
            flags = {name: flag for name, flag in flags.items() if name not in alternatives}
    if "image_size" in stated:
        flags.pop("small_size", None)
    return Configured(flags | stated, own.steps)
