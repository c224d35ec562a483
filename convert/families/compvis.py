"""CompVis's latent-diffusion code: a Lightning module around guided-diffusion's UNet."""

import re
from dataclasses import dataclass, replace

import numpy as np

from convert.containers.descriptor import Tensors
from convert.families import guided_diffusion
from convert.families.family import Family
from convert.families.latent import Latent
from convert.networks.autoencoder import CODES, Layout, latent_channels, picture_channels
from convert.networks.model import Kind
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings.files import compvis_project as yaml
from convert.settings.files.compvis_project import CONDITION, FIRST_STAGE, MODEL, UNET, Project
from convert.settings.files.flag_files import flags_in, read_entries
from convert.settings.flags import parse_flags
from convert.settings.given import Given, Recognised
from convert.settings.kinds import RGB
from convert.settings.published import ORIGIN, plain_name
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import COMPVIS, GUIDED
from convert.settings.values import Flags, Setting
from convert.settings.visible_flags import contradictions

_PLAIN, _AVERAGED = "model.diffusion_model.", "model_ema.diffusion_model"
_UNET = re.compile(r"(.*\.)?model(?:_ema)?\.diffusion_model\.")
_LAYOUT = Layout(
    levels="{}",
    blocks="block",
    attentions="attn",
    resampler="{}sample.conv",
    middle=("mid.block_1", "mid.attn_1", "mid.block_2"),
    last_norm="norm_out",
    skip="nin_shortcut",
    attention=("norm", "q", "k", "v", "proj_out"),
    finest_is_first=True,
)
_OWN = "--use_new_attention_order False --rescale_timesteps False --sigma_small True"
_OTHER_CONDITION = "of the conditioned latent models, only upscalers and inpainters are supported"


@dataclass(frozen=True)
class _Published:
    names: str
    kind: Kind
    inputs: int
    attention: set[int]  # the downsampling factors
    last_beta: float
    own: str  # its flags

    @property
    def name(self) -> str:
        return self.names.split()[0]

    @property
    def flags(self) -> Flags:
        usual = "--image_size 64 --num_res_blocks 2 --out_channels 3 --class_cond False"
        plain = "--resblock_updown False --use_scale_shift_norm False --prediction epsilon"
        betas = f"--noise_schedule scaled_linear --beta_start 0.0015 --beta_end {self.last_beta}"
        return parse_flags(f"{usual} {plain} {betas} {self.own}", ORIGIN)

    def has_shapes(self, structure: Structure) -> bool:
        is_alike = (self.inputs, self.attention) == (
            structure.in_channels,
            structure.attention_factors,
        )
        return is_alike and not any(contradictions(structure, self.flags))

    def has_betas(self, stored: Setting | None) -> bool:
        """Loosely enough for a copy in half precision."""
        own = np.linspace(0.0015**0.5, self.last_beta**0.5, 1000) ** 2
        betas = stored.value if stored else ()
        return len(betas) == len(own) and np.allclose(betas, own, rtol=1e-2, atol=0)


# fmt: off
_PUBLISHED = (
    _Published("LDSR bsr_sr", "upsampler", 6, {8}, 0.0155,
               "--num_channels 160 --channel_mult 1,2,2,4 --num_head_channels 32"),
    _Published("inpainting_big", "inpainter", 7, {2, 4, 8}, 0.0205,
               "--num_channels 256 --channel_mult 1,2,3,4 --num_heads 8 --resblock_updown True"),
    _Published("celeba256 ffhq256 lsun_beds256", "unet", 3, {2, 4, 8}, 0.0195,
               "--num_channels 224 --channel_mult 1,2,3,4 --num_head_channels 32"),
    _Published("lsun_churches256", "unet", 4, {1, 2, 4, 8}, 0.0155,
               "--image_size 32 --out_channels 4 --num_channels 192 --channel_mult 1,2,2,4,4 "
               "--num_heads 8 --resblock_updown True --use_scale_shift_norm True"),
)
# fmt: on


def with_named_average(tensors: Tensors) -> Tensors:
    """The average's names have lost their dots, which only the plain names can put back."""
    names = {}
    for root, found, name in (full.partition(_PLAIN) for full in tensors):
        if found:
            names[root + _AVERAGED + name.replace(".", "")] = f"{root}{_AVERAGED}.{name}"
    return {names.get(name, name): tensor for name, tensor in tensors.items()}


def _claims(network: StateDict) -> bool:
    is_guided = any(marker in network for marker in guided_diffusion.FAMILY.markers)
    return is_guided and bool(_UNET.fullmatch(network.prefix))


def _published(structure: Structure, given: Given, is_needed: bool) -> _Published | None:
    same = next((model for model in _PUBLISHED if model.has_shapes(structure)), None)
    if given.like:
        if same and plain_name(given.like) in map(plain_name, same.names.split()):
            return same
        remedy = f"the shapes are those of {same.name}" if same else "give its --config"
        raise ConvertError(f"--like {given.like} is no model of CompVis's that fits; {remedy}")
    if not (same and is_needed):
        return None
    if not same.has_betas(given.implied.get("betas")):
        cause = f"it has the shapes of {same.name}, but does not hold that model's schedule"
        raise _asking(cause, same.name)
    return same


def _asking(cause: str, like: str | None = None) -> MissingFlagsError:
    remedy = "give the YAML file that it was trained with"
    return MissingFlagsError(f"{cause}; {remedy}", {"config": "project.yaml"}, like)


def _check(project: Project, structure: Structure, first_stage: StateDict) -> None:
    """What the resolver does not compare with the shapes."""
    reason = "which the weights contradict; give the file that they were trained with"
    stated = project.text(UNET, "attention_resolutions").split(",")
    possible = (1 << depth for depth in range(len(structure.levels)))
    if {factor for factor in possible if str(factor) in stated} != structure.attention_factors:
        raise project.refusal(UNET, "attention_resolutions", reason)
    shown = "VQModelInterface" if CODES in first_stage else "AutoencoderKL"
    if project.text(FIRST_STAGE, "target", "IdentityFirstStage") != (
        shown if first_stage.tensors else "IdentityFirstStage"
    ):
        remedy = "but the checkpoint holds no autoencoder; convert the whole checkpoint"
        raise project.refusal(FIRST_STAGE, "target", reason if first_stage.tensors else remedy)


def _kind(project: Project, structure: Structure, is_latent: bool) -> Kind:
    if structure.in_channels <= structure.out_channels:
        return "unet"
    is_plain = project.text(CONDITION, "target") == "Identity"
    is_encoded = project.text(MODEL, "cond_stage_config") == "__is_first_stage__"
    key = project.text(MODEL, "cond_stage_key")
    if not is_latent:
        return "conditioned"
    if is_plain and key == "LR_image":
        return "upsampler"
    if is_encoded and key == "masked_image":
        return "inpainter"
    reason = f"and {_OTHER_CONDITION}: LR_image as it is, or masked_image through the first stage"
    raise project.refusal(MODEL, "cond_stage_key", reason)


def _refuse_other_conditions(module: StateDict, first_stage: StateDict, inputs: int) -> None:
    if module.below("cond_stage_model.").tensors.keys() - first_stage.tensors.keys():
        raise ConvertError(
            "its condition passes through a network of its own, as a semantic map does; "
            + _OTHER_CONDITION
        )
    if first_stage.tensors and (
        (inputs, latent_channels(first_stage), picture_channels(first_stage)) == (8, 4, 4)
    ):
        raise ConvertError(
            "this is LDSR-S2, whose condition is an enlarged and encoded picture, which is not "
            "supported; use opensr-model for it"
        )


def _scale(module: StateDict, project: Project | None, is_published: bool) -> Setting | None:
    if stored := module.tensors.get("scale_factor"):
        value = float(stored.numpy().flat[0]) if stored.size == 1 else 0
        return Setting(value, f"the checkpoint's '{stored.name}'")
    if project:
        return Setting(project.scale(), project.path.name)
    return Setting(1.0, ORIGIN) if is_published else None


def _recognise(network: StateDict, given: Given) -> Recognised:
    module = StateDict("", network.checkpoint).below(_UNET.sub(r"\1", network.prefix))
    reading, *_ = guided_diffusion.FAMILY.read(network)
    structure, first_stage = reading.structure, module.below("first_stage_model.")
    if structure.pool:
        raise network.missing("output_blocks.0.0.in_layers.0.weight")
    _refuse_other_conditions(module, first_stage, structure.in_channels)
    paths = given.configs or yaml.project_of_run(given.checkpoint)
    files = {path: read_entries(path) for path in paths}
    projects = [Project(path, files.pop(path)) for path in [*files] if yaml.is_project(files[path])]
    project = projects[-1] if projects else None
    twin, is_latent = _published(structure, given, not project), bool(first_stage.tensors)
    flags = parse_flags(_OWN, f"{COMPVIS}'s default") | (twin.flags if twin else {})
    # The churches' scale was measured in training, so only their checkpoint has it.
    scale = _scale(module, project, bool(twin) and CODES in first_stage)
    kind: Kind = twin.kind if twin else "unet"
    if project:
        _check(project, structure, first_stage)
        flags |= project.flags(needs_schedule="betas" not in given.implied)
        kind = _kind(project, structure, is_latent)
    elif twin and not is_latent:
        raise module.missing("first_stage_model.decoder.conv_in.weight")
    elif is_latent and not scale:
        raise _asking("the shapes of a latent model hide its job and the scale of its latents")
    elif not twin and structure.in_channels != structure.out_channels:
        raise _asking("the shapes hide what it is conditioned on")
    elif not is_latent and structure.in_channels not in (1, RGB):
        raise _asking("it may be the UNet of a latent model, without its autoencoder")
    latent = Latent(kind, first_stage, _LAYOUT, scale) if is_latent and scale else None
    if latent:
        flags |= latent.flags(structure, given)
    elif scale and scale.value != 1:
        raise ConvertError(f"it scales pixels by {scale.value:g}, which is not supported")
    elif kind == "conditioned":
        flags |= parse_flags("--condition last --learn_sigma False", f"{COMPVIS}'s default")
    code = CodeBase(GUIDED, rounds=False)
    found = resolve(code, reading, replace(given, like=None), flags | flags_in(files, given.flags))
    witness = "--like" if given.like else "the stored schedule"
    notes = [f"took the flags of {twin.name}, by the shapes and {witness}"] if twin else []
    found = replace(found, family=COMPVIS, configs=paths, notes=notes)
    return latent.around(found) if latent else found


FAMILY = Family(COMPVIS, (), guided_diffusion.FAMILY.read, _recognise, claims=_claims)
