"""Settles what a diffusion network's shapes hide, from flags or from the published models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from convert.architectures import classifier
from convert.architectures.family import Family, Given, Recognised
from convert.architectures.flags import HIDDEN, VISIBLE, Flags, Setting, spell
from convert.architectures.inference import readings
from convert.architectures.mapping import map_tensors
from convert.architectures.model import (
    Conventions,
    Diffusion,
    Heads,
    Kind,
    Model,
    cosine_betas,
    linear_betas,
)
from convert.architectures.published import CHANNEL_MULT_OF_SIZE, Published
from convert.architectures.state_dict import StateDict
from convert.architectures.structure import Structure
from convert.architectures.visible_flags import (
    attention_at,
    attention_fits,
    contradiction,
    contradictions,
)
from convert.configs.flag_files import read_flag_file
from convert.plumbing.errors import ConvertError, MissingFlagsError

Values = Mapping[str, Any]

_RGB = 3
_IMAGENET_CLASSES = 1000
_DEFAULTS = {name: default for name, (_, default) in HIDDEN.items()}
_DEFAULT_ATTENTION = (16, 8)
_HEAD_FLAGS = ("num_heads", "num_head_channels")
_PLACEHOLDERS = {
    "image_size": "PIXELS",
    "large_size": "PIXELS",
    "small_size": "PIXELS",
    "num_heads": "HEADS",
    "use_new_attention_order": "TRUE_OR_FALSE",
    "noise_schedule": "LINEAR_OR_COSINE",
    "diffusion_steps": "STEPS",
    "rescale_timesteps": "TRUE_OR_FALSE",
    "predict_xstart": "TRUE_OR_FALSE",
    "sigma_small": "TRUE_OR_FALSE",
}


@dataclass(frozen=True)
class Dialect:
    """How a family that goes by guided-diffusion's flags reads them."""

    conventions: Callable[[Values], Conventions]
    beta_scale: Callable[[int], float]  # of a linear schedule's default ends, by its steps
    fixed: Values = field(default_factory=dict)  # the hidden flags that it has no switch for

    def recognise(self, network: StateDict, given: Given) -> Recognised:
        saved = {k: v for file in given.configs for k, v in read_flag_file(file).items()}
        flags = saved | given.flags
        found = {reading.structure: reading.tensors for reading in readings(network)}
        structure = classifier.choose_structure(list(found), flags)
        if structure.head is not None:
            model = classifier.classifier_model(structure, structure.head, flags)
        else:
            model = _Resolver(structure, network.family, self, flags).resolve().for_sampling(flags)
        return Recognised(network, model, list(map_tensors(model, found[structure])), given.configs)


def _values(flags: Flags) -> dict[str, Any]:
    return {name: setting.value for name, setting in flags.items()}


def _size_flag(kind: Kind) -> str:
    return "large_size" if kind == "upsampler" else "image_size"


def _learns_sigma(structure: Structure, kind: Kind) -> bool:
    return structure.out_channels == structure.in_channels * (1 if kind == "upsampler" else 2)


def kind_of(structure: Structure, flags: Flags) -> Kind:
    """An upsampler takes two images. With a learned variance, it also gives two."""
    inputs, outputs = structure.in_channels, structure.out_channels
    if outputs == 2 * inputs:
        return "unet"
    if inputs == 2 * outputs:
        return "upsampler"
    if inputs != outputs:
        raise ConvertError(
            f"the network takes {inputs} channels and gives {outputs}, so it is conditioned in a "
            "way that is not supported; only --raw can convert it"
        )
    if inputs % 2:
        return "unet"
    if "large_size" in flags or "small_size" in flags:
        return "upsampler"
    if "learn_sigma" in flags:
        return "upsampler" if flags["learn_sigma"].value else "unet"
    return "upsampler" if inputs == 2 * _RGB else "unet"


def find_published(structure: Structure, published: Sequence[Published]) -> Published | None:
    if structure.class_count not in (0, _IMAGENET_CLASSES):
        return None
    for model in published:
        flags = model.flags
        kind: Kind = "upsampler" if "large_size" in flags else "unet"
        size = flags[_size_flag(kind)].value
        if (
            structure.in_channels == _RGB * (2 if kind == "upsampler" else 1)
            and structure.out_channels == _RGB * (2 if flags["learn_sigma"].value else 1)
            and structure.embedding_channels == 4 * structure.sinusoid_channels
            and not any(contradictions(structure, flags))
            and attention_fits(structure, flags["attention_resolutions"].value, size)
        ):
            return model
    return None


def _heads(structure: Structure, values: Values) -> Heads:
    down, up = values["num_heads"], values["num_heads_upsample"]
    return Heads.of(structure, values["num_head_channels"], down, down if up == -1 else up)


def _diffusion(values: Values, learns_sigma: bool, dialect: Dialect) -> Diffusion:
    steps = values["diffusion_steps"]
    if values["noise_schedule"] == "cosine":
        betas = cosine_betas(steps)
    else:
        scale = dialect.beta_scale(steps)
        betas = linear_betas(
            steps, values["beta_start"] or scale * 1e-4, values["beta_end"] or scale * 0.02
        )
    fixed = "fixed_small" if values["sigma_small"] else "fixed_large"
    return Diffusion(
        betas=betas,
        prediction="xstart" if values["predict_xstart"] else "epsilon",
        variance=values["model_var_type"] or ("learned_range" if learns_sigma else fixed),
        timestep_scale=1000 / steps if values["rescale_timesteps"] else 1.0,
    )


class _Resolver:
    def __init__(
        self, structure: Structure, family: Family, dialect: Dialect, flags: Flags
    ) -> None:
        self.structure = structure
        self.family = family
        self.dialect = dialect
        self.flags = {name: flags[name] for name in (*HIDDEN, *VISIBLE) if name in flags}
        self.kind = kind_of(structure, flags)
        self.learns_sigma = _learns_sigma(structure, self.kind)
        self.size_flag = _size_flag(self.kind)
        self.published = find_published(structure, family.published)
        self.fixed = dialect.fixed

    def values(self, flags: Flags) -> Values:
        return {**_DEFAULTS, **_values(flags), **self.fixed}

    def relevant(self) -> list[str]:
        """The hidden flags that this kind of model needs."""
        skipped = {"image_size"} if self.kind == "upsampler" else {"large_size", "small_size"}
        skipped |= set(self.fixed)
        skipped |= {"sigma_small"} if self.learns_sigma else set()
        return [name for name in _PLACEHOLDERS if name not in skipped]

    def resolve(self) -> Model:
        if self.flags:
            self.check_visible()
            self.check_size()
            self.check_defaults()
            return self.build(self.flags, f"{self.family.name}'s default", self.departures())
        if self.published is None:
            heads = (
                ""
                if "num_heads" in self.fixed
                else ", with --num_head_channels for --num_heads if it used that"
            )
            raise MissingFlagsError(
                "the shapes are no published model's, and they hide settings that decide the "
                f"images; give the flags that the model was trained with{heads}",
                {name: _PLACEHOLDERS[name] for name in self.relevant()},
            )
        note = f"the shapes are those of {self.published.name}, so its flags were taken"
        advice = "a model of your own with these shapes needs its own flags"
        return self.build(self.published.flags, "published model", [f"{note}; {advice}"])

    def check_visible(self) -> None:
        flags = self.flags
        for name, shown in contradictions(self.structure, flags, learn_sigma=self.learns_sigma):
            raise contradiction(name, flags, shown)
        variance = self.values(flags)["model_var_type"] or ""
        if variance.startswith("learned") and not self.learns_sigma:
            raise contradiction("model_var_type", flags, "no learned variance")
        for name in _HEAD_FLAGS:
            if name in flags and flags[name].value != self.fixed.get(name, flags[name].value):
                raise contradiction(
                    name, flags, f"a {self.family.name} network, which has one head"
                )
        other = "image_size" if self.kind == "upsampler" else "large_size"
        if other in flags and self.size_flag not in flags:
            kind = "an upsampler" if self.kind == "upsampler" else "no upsampler"
            raise contradiction(other, flags, f"{kind}, whose size is --{self.size_flag}")

    def check_size(self) -> None:
        """The size must be one at which guided-diffusion would have built these shapes."""
        flags, structure, name = self.flags, self.structure, self.size_flag
        size, mult = self.values(flags)[name], structure.channel_mult
        usual = [s for s, m in CHANNEL_MULT_OF_SIZE.items() if m == mult]
        if self.kind == "upsampler" and 256 in usual:
            usual.append(512)
        given = flags.get("attention_resolutions")
        fits = attention_fits(structure, given.value if given else _DEFAULT_ATTENTION, size)
        if name not in flags:
            if not (
                (size in usual and not given)
                or (fits and (size in usual or "channel_mult" in flags))
            ):
                known = _values(self.published.flags)[name] if self.published else "PIXELS"
                raise MissingFlagsError(
                    f"--{name} was left out, and guided-diffusion's default of {size} does not "
                    "give these shapes; add the size that the model was trained at",
                    {name: str(known)},
                )
        elif given and not fits:
            shown = f"{attention_at(structure, size)} at --{name} {size}"
            raise contradiction("attention_resolutions", flags, shown)
        elif usual and size not in usual and "channel_mult" not in flags and not given:
            shown = (
                f"the multipliers of size {usual[0]} (--channel_mult {spell(mult)} overrules this)"
            )
            raise contradiction(name, flags, shown)

    def differences(self) -> dict[str, Any]:
        """The published model's hidden flags, where they give another model than the user's."""
        if self.published is None:
            return {}
        ours, theirs = self.values(self.flags), self.values(self.published.flags)
        names = [
            name for name in self.relevant() if name != "num_heads" and ours[name] != theirs[name]
        ]
        if (
            ours["diffusion_steps"] == 1000 == theirs["diffusion_steps"]
            and "rescale_timesteps" in names
        ):
            names.remove("rescale_timesteps")
        if _heads(self.structure, ours) != _heads(self.structure, theirs):
            names.append(_HEAD_FLAGS[theirs["num_head_channels"] != -1])
        return {name: theirs[name] for name in names}

    def check_defaults(self) -> None:
        flags = self.flags
        given = set(flags) | (set(_HEAD_FLAGS) if self.heads_given() else set())
        given |= {"sigma_small"} if "model_var_type" in flags else set()
        needed = {
            name: spell(value) for name, value in self.differences().items() if name not in given
        }
        if needed and self.published:
            raise MissingFlagsError(
                f"the shapes are those of {self.published.name}, where guided-diffusion's default "
                f"is wrong for {', '.join(f'--{name}' for name in needed)}; give no flags at all "
                "if it is that model, or else add your own values for its",
                needed,
            )
        steps = self.values(flags)["diffusion_steps"]
        if steps != 1000 and "rescale_timesteps" not in given | self.fixed.keys():
            raise MissingFlagsError(
                f"with {steps} steps --rescale_timesteps matters, and its default is False in "
                "guided-diffusion but True in improved-diffusion; say which trained the model",
                {"rescale_timesteps": _PLACEHOLDERS["rescale_timesteps"]},
            )

    def heads_given(self) -> bool:
        return "num_heads" in self.flags or self.values(self.flags)["num_head_channels"] != -1

    def departures(self) -> list[str]:
        if not (different := self.differences()) or self.published is None:
            return []
        theirs = " ".join(f"--{name} {spell(value)}" for name, value in different.items())
        return [
            f"the flags differ from those of {self.published.name}, of the same shapes: {theirs}"
        ]

    def build(self, flags: Flags, default_origin: str, notes: list[str]) -> Model:
        values = self.values(flags)
        shown = {
            *self.relevant(),
            *(name for name in flags if name in HIDDEN and values[name] != -1),
        }
        if values["num_head_channels"] != -1:
            shown -= {"num_heads", "num_heads_upsample"}
        if self.kind == "upsampler" and values["small_size"] > values["large_size"]:
            raise ConvertError("--small_size is above --large_size; give the sizes of training")
        return Model(
            kind=self.kind,
            structure=self.structure,
            height=values[self.size_flag],
            width=values[self.size_flag],
            heads=_heads(self.structure, values),
            conventions=self.dialect.conventions(values),
            diffusion=_diffusion(values, self.learns_sigma, self.dialect),
            low_res_size=values["small_size"] if self.kind == "upsampler" else 0,
            settings={
                name: flags.get(name, Setting(values[name], default_origin))
                for name in HIDDEN
                if name in shown
            },
            notes=tuple(notes),
        )
