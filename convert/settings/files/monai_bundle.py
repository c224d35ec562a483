"""A MONAI bundle's configuration, of which the network and the schedulers are read."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.files.flag_files import flags_in, read_entries
from convert.settings.files.keys import Entry
from convert.settings.files.sections import Section
from convert.settings.given import Given
from convert.settings.table import HIDDEN
from convert.settings.values import Flags, Setting

_ANYWHERE = ("_target_", "_desc_", "_requires_")
_UNET = {name: name for name in ("num_head_channels", "norm_num_groups", "norm_eps")}
_UNET_DEFAULTS = {"num_head_channels": 8}
# The tensors show these, or they change nothing.
_UNET_OTHERS = """
    with_conditioning cross_attention_dim transformer_num_layers dropout_cattn upcast_attention
    use_flash_attention include_fc use_combined_linear
    """.split()  # noqa: SIM905
_SCHEDULERS = ("DDPMScheduler", "DDIMScheduler", "PNDMScheduler")
_SCHEDULER = {
    "num_train_timesteps": "diffusion_steps",
    "schedule": "noise_schedule",
    "beta_schedule": "noise_schedule",
    "beta_start": "beta_start",
    "beta_end": "beta_end",
    "prediction_type": "prediction",
    "variance_type": "model_var_type",
    "clip_sample": "clip_denoised",
}
_SCHEDULER_DEFAULTS = {"noise_schedule": "linear", "diffusion_steps": 1000, "prediction": "epsilon"}
_OF_SAMPLING = ("set_alpha_to_one", "steps_offset", "skip_prk_steps")
_SPELLINGS = {f"{rule}_beta": rule for rule in ("linear", "scaled_linear", "sigmoid")}


def _constructors(files: Mapping[Path, list[Entry]]) -> Iterator[tuple[str, Section]]:
    """With references such as @a::b followed, across the files as a bundle does."""
    texts = {(*e.sections, e.key): e.text or "" for entries in files.values() for e in entries}

    def followed(text: str, depth: int = 4) -> str:
        def target(reference: re.Match[str]) -> str:
            found = texts.get(tuple(re.split("::|#", reference[1])))
            return reference[0] if found is None or not depth else followed(found, depth - 1)[:200]

        return re.sub(r"(?<![^,])[@%]([\w:#]+)(?![^,])", target, text[:200])

    for path, entries in files.items():
        for entry in (entry for entry in entries if entry.key == "_target_"):
            section = Section.of(path, entries, *entry.sections)
            values = {key: followed(text) for key, text in section.texts.items()}
            yield (entry.text or "").rpartition(".")[2], replace(section, texts=values)


def _flags(section: Section, names: Mapping[str, str], given: Given) -> Flags:
    """A value that is computed, or defined elsewhere, must come from a flag."""
    names = {key: flag for key, flag in names.items() if flag not in given.flags}
    for key, flag in names.items():
        if re.search("[$@%]", section.texts.get(key, "")):
            raise section.refusal(key, f"which cannot be worked out here; give --{flag}")
    return section.flags(names, {**_SPELLINGS, **HIDDEN["prediction"].spellings})


def _defaults(values: Mapping[str, object]) -> Flags:
    return {name: Setting(value, "MONAI's default") for name, value in values.items()}


def _of_network(section: Section, structure: Structure, given: Given) -> Flags:
    levels = structure.levels
    shown = {
        "spatial_dims": 2,
        "in_channels": structure.in_channels,
        "out_channels": structure.out_channels,
        **dict.fromkeys(("channels", "num_channels"), tuple(level.channels for level in levels)),
        "num_res_blocks": [level.blocks for level in levels],
        "attention_levels": [level.down_attention for level in levels],
        "num_class_embeds": structure.class_count,
    }
    section.require_known(*_ANYWHERE, *_UNET, *_UNET_OTHERS, *shown, "resblock_updown")
    plain = {k: v for k, v in section.texts.items() if not re.search("[$@%]|null|None", v)}
    replace(section, texts=plain).require_shapes(shown)
    return _defaults(_UNET_DEFAULTS) | _flags(section, _UNET, given)


def _of_scheduler(section: Section, given: Given) -> Flags:
    section.require_known(*_ANYWHERE, *_SCHEDULER, *_OF_SAMPLING)
    return _defaults(_SCHEDULER_DEFAULTS) | _flags(section, _SCHEDULER, given)


def bundle_flags(given: Given, structure: Structure) -> Flags:
    """A file that names none of those classes is read as any other family's is."""
    files = {path: read_entries(path) for path in given.configs}
    flags: Flags = {}
    for name, section in _constructors(files.copy()):
        if name.startswith(("AutoencoderKL", "VQVAE")):
            reason = "so this is a latent model, and MONAI's autoencoders are not supported"
            raise section.refusal("_target_", f"{reason}; keep to PyTorch, with `accelerate`")
        if name == "RFlowScheduler":
            raise section.refusal("_target_", "which is not supported; keep to PyTorch")
        if name == "DiffusionModelUNet":
            found = _of_network(section, structure, given)
        elif name in _SCHEDULERS:
            found = _of_scheduler(section, given)
        else:
            continue
        files.pop(section.path, None)
        for flag in found.keys() - given.flags.keys():
            if flags.setdefault(flag, found[flag]).value != found[flag].value:
                cause = f"{section.name} differs from another section on --{flag}"
                raise ConvertError(f"{cause}; give the value of training as a flag", section.path)
    return flags | flags_in(files, given.flags)
