"""diffusers' UNet2DModel, whose two configuration files, or flags, settle what its shapes hide."""

from typing import Any

from convert.families.diffusers_schedulers import diffusion_of, scheduler_options
from convert.families.family import Family
from convert.networks.model import Model
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.networks.unet import Conventions, UNet
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings.files.diffusers_folder import find_configs
from convert.settings.files.diffusers_options import UNET, Options
from convert.settings.files.flag_files import read_flag_files
from convert.settings.flags import HIDDEN, PLACEHOLDERS, Flags, Setting, spell
from convert.settings.given import Doubt, Given, Recognised
from convert.settings.kinds import conditioned
from convert.settings.visible_flags import contradiction, contradictions

# The option that a flag stands for, and the option's value for those of the flag that differ.
_OPTION_OF_FLAG: dict[str, tuple[str, dict[Any, Any]]] = {
    "image_size": ("sample_size", {}),
    "num_head_channels": ("attention_head_dim", {}),
    "norm_num_groups": ("norm_num_groups", {}),
    "noise_schedule": ("beta_schedule", {"cosine": "squaredcos_cap_v2"}),
    "diffusion_steps": ("num_train_timesteps", {}),
    "beta_start": ("beta_start", {}),
    "beta_end": ("beta_end", {}),
    "predict_xstart": ("prediction_type", {True: "sample", False: "epsilon"}),
    "prediction": ("prediction_type", {"xstart": "sample", "v": "v_prediction"}),
    "sigma_small": ("variance_type", {True: "fixed_small", False: "fixed_large"}),
    "model_var_type": ("variance_type", {}),
    "sigma_min": ("sigma_min", {}),
    "sigma_max": ("sigma_max", {}),
}


def _forward(u: UNet) -> Value:
    u.embed("time_embedding.linear_1", "time_embedding.linear_2", "class_embedding")
    h = u.enter("conv_in")
    for level in (levels := u.network.children("down_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.down(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            h = u.descend(h, f"{level}.downsamplers.0", "conv")
    first, second = "mid_block.resnets.0", "mid_block.resnets.1"
    h = u.middle(h, first, "mid_block.attentions.0", second, may_lack=True)
    for level in (levels := u.network.children("up_blocks")):
        for i, block in enumerate(u.network.children(f"{level}.resnets")):
            h = u.up(h, block, f"{level}.attentions.{i}")
        if level != levels[-1]:
            h = u.ascend(h, f"{level}.upsamplers.0", "conv")
    return u.leave(h, "conv_norm_out", "conv_out")


def _read(network: StateDict) -> list[Reading]:
    old = any(module.endswith(".query") for module in network.modules)
    members = {
        "time": ("time_emb_proj",),
        "skip": ("conv_shortcut",),
        "norm": ("group_norm",),
        "qkv": ("query", "key", "value") if old else ("to_q", "to_k", "to_v"),
        "out": ("proj_attn",) if old else ("to_out.0",),
    }
    return readings(network, members, _forward)


def _shown_by_shapes(structure: Structure) -> dict[str, Any]:
    levels = structure.levels

    def block(way: str, attends: bool, resampling: str) -> str:
        plain = f"Resnet{way}sampleBlock2D" if resampling == "block" else f"{way}Block2D"
        return f"Attn{way}Block2D" if attends else plain

    resnet_down = any(level.down_attention and level.downsample == "block" for level in levels)
    resnet_up = any(level.up_attention and level.upsample == "block" for level in levels)
    return {
        "in_channels": structure.in_channels,
        "out_channels": structure.out_channels,
        "block_out_channels": [level.channels for level in levels],
        "layers_per_block": levels[0].blocks,
        "down_block_types": [block("Down", v.down_attention, v.downsample) for v in levels],
        "up_block_types": [block("Up", v.up_attention, v.upsample) for v in reversed(levels)],
        "downsample_type": "resnet" if resnet_down else "conv",
        "upsample_type": "resnet" if resnet_up else "conv",
        "resnet_time_scale_shift": "scale_shift" if structure.scale_shift else "default",
        "add_attention": structure.middle_attention,
        "num_class_embeds": structure.class_count or None,
        "time_embedding_dim": structure.embedding_channels,
    }


def _take_shapes(unet: Options, structure: Structure) -> None:
    def essence(name: str, value: Any) -> Any:
        """Without what is moot where a level does not resample."""
        if name.endswith("block_types"):
            return [block.startswith("Attn") for block in value]
        return None if name.endswith("sample_type") else value

    shown = _shown_by_shapes(structure)
    unet.defaults |= shown
    wrong = [name for name in shown if essence(name, unet[name]) != essence(name, shown[name])]
    # With scale_shift, the middle attention has a norm only if this option asks for one.
    if structure.scale_shift and structure.middle_attention_norm:
        unet.defaults["attn_norm_num_groups"] = unet["norm_num_groups"]
    elif structure.middle_attention and not structure.middle_attention_norm:
        wrong += ["attn_norm_num_groups"] * bool(
            unet["attn_norm_num_groups"] or not structure.scale_shift
        )
    for name in wrong:
        reason = "which the weights contradict; use the config.json saved with them"
        raise unet.refusal(name, unet[name], reason)


def _head_channels(structure: Structure, flags: Flags) -> int | None:
    """diffusers counts a head's channels, and None stands for one head."""
    heads = flags["num_heads"].value
    widths = {v.channels for v in structure.levels if v.down_attention or v.up_attention}
    widths |= {structure.levels[-1].channels} if structure.middle_attention or not widths else set()
    if heads > 1 and (len(widths) > 1 or max(widths) % heads):
        raise contradiction("num_heads", flags, "a diffusers network, with --num_head_channels")
    return max(widths) // heads if heads > 1 else None


def _take_flags(unet: Options, scheduler: Options, structure: Structure, flags: Flags) -> None:
    learned = structure.out_channels > structure.in_channels
    for name, shown in contradictions(structure, flags, learn_sigma=learned):
        raise contradiction(name, flags, shown)
    if "num_heads" in flags:
        origin = flags["num_heads"].origin
        unet.stated["attention_head_dim"] = Setting(_head_channels(structure, flags), origin)
    continuous = ("training_mode", "second_sigma") if "sigma_data" in scheduler.defaults else ()
    for name, flag in sorted(flags.items(), key=lambda item: item[0] == "prediction"):
        option, values = _OPTION_OF_FLAG.get(name, ("", {}))
        owner = unet if option in UNET else scheduler
        if option in owner.defaults and flag.value != -1:
            owner.stated[option] = Setting(values.get(flag.value, flag.value), flag.origin)
        elif (
            name in HIDDEN
            and name not in ("num_heads", *continuous)
            and flag.value not in (False, -1)
        ):
            raise ConvertError(
                f"these are diffusers weights, which have no --{name} {spell(flag.value)}; leave "
                "it out"
            )


def _doubt(unet: Options, scheduler: Options, structure: Structure) -> Doubt:
    """A file that diffusers saved lacks only what its version had no switch for."""
    saved = {
        name for part in (unet, scheduler) if "_class_name" in part.stated for name in part.defaults
    }
    known = (saved - {"sample_size"}) | unet.stated.keys() | scheduler.stated.keys()
    if "trained_betas" not in scheduler.defaults or scheduler["prediction_type"] == "flow":
        known |= {
            option for option, _ in _OPTION_OF_FLAG.values() if option not in UNET
        }  # no steps
    elif scheduler["trained_betas"]:
        known |= {"beta_schedule", "num_train_timesteps"}
    if not structure.middle_attention and not any(
        v.down_attention or v.up_attention for v in structure.levels
    ):
        known.add("attention_head_dim")
    assumed = [flag for flag, (option, _) in _OPTION_OF_FLAG.items() if option not in known]
    asked = PLACEHOLDERS | {"num_head_channels": "ATTENTION_HEAD_DIM"}
    essential = ("image_size", "num_head_channels", "noise_schedule")
    if not (needed := {flag: asked[flag] for flag in essential if flag in assumed}):
        return Doubt(assumed)
    options = ", ".join(_OPTION_OF_FLAG[flag][0] for flag in needed)
    question = MissingFlagsError(
        f"these are diffusers weights, and no config.json or scheduler_config.json gives their "
        f"{options}; name that file with --config, or add what the model was trained with",
        needed,
    )
    if "noise_schedule" not in needed:
        raise question
    unet.defaults["sample_size"] = structure.size_multiple * 32  # enough to measure with
    unet.defaults |= {"attention_head_dim": None} if "num_head_channels" in needed else {}
    return Doubt(assumed, question)


def _conventions(structure: Structure, unet: Options) -> Conventions:
    return Conventions(
        heads=structure.heads(unet["attention_head_dim"] or -1),
        sines_first=not unet["flip_sin_to_cos"],
        frequency_shift=unet["freq_shift"],
        norm_epsilon=unet["norm_eps"],
        downsample_padding=unet["downsample_padding"],
        groups=unet["norm_num_groups"],
        middle_attention_groups=unet["attn_norm_num_groups"],
    )


def _recognise(network: StateDict, given: Given) -> Recognised:
    if given.like:
        raise ConvertError("these are diffusers weights, which --like knows none of; leave it out")
    own = [path for path in given.configs if path.suffix.lower() == ".json"]
    others = [path for path in given.configs if path not in own]
    flags = read_flag_files(others, given.flags)
    files = find_configs(given.checkpoint, own)
    # First, since an option that we cannot honour says more than the odd tensors that come with it.
    unet, scheduler = Options(files[0], UNET), scheduler_options(files[1], flags)
    (reading,) = _read(network)
    structure = reading.structure
    if structure.out_channels not in (structure.in_channels, 2 * structure.in_channels):
        raise conditioned(structure)
    _take_flags(unet, scheduler, structure, flags)
    _take_shapes(unet, structure)
    doubt = _doubt(unet, scheduler, structure)
    learned = structure.out_channels > structure.in_channels
    diffusion, settings = diffusion_of(scheduler, learned, flags, given.checkpoint)
    try:
        built = reading.built(_conventions(structure, unet))
    except MissingFlagsError as more:
        raise doubt.question.together_with(more) if doubt.question else more from None
    size = unet["sample_size"]
    height, width = size if isinstance(size, list) else (size, size)
    found = Recognised(
        "diffusers",
        network,
        Model("unet", built, height, width, diffusion, rounds=True),
        unet.settings("sample_size", "attention_head_dim", "norm_num_groups") | settings,
        configs=[*(file.path for file in files if file.path), *others],
        doubt=doubt,
        arguments=(unet.arguments(), scheduler.arguments()),
    )
    return found.for_sampling(flags)


FAMILY = Family(
    "diffusers",
    ("time_embedding.linear_1.weight", "down_blocks.0.resnets.0.time_emb_proj.weight"),
    _read,
    _recognise,
)
