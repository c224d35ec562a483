"""Settles what a diffusion network's shapes hide, from flags or from the published models."""

from collections.abc import Mapping
from typing import Any

from convert.architectures.flags import HIDDEN, VISIBLE, Flags, Setting, spell
from convert.architectures.model import (
    Conventions,
    Diffusion,
    Heads,
    Kind,
    Model,
    cosine_betas,
    linear_betas,
)
from convert.architectures.published import CHANNEL_MULT_OF_SIZE, PUBLISHED, Published
from convert.architectures.source import Family
from convert.architectures.structure import Structure
from convert.architectures.visible_flags import (
    attention_at,
    attention_fits,
    contradiction,
    contradictions,
)
from convert.errors import ConvertError, MissingFlagsError

Values = Mapping[str, Any]

_RGB = 3
_IMAGENET_CLASSES = 1000
_DEFAULTS = {name: default for name, (_, default) in HIDDEN.items()}
_DEFAULT_ATTENTION = (16, 8)
_HEAD_FLAGS = ("num_heads", "num_head_channels")
# The original DDPM has no switches: one head, and no rescaled timesteps.
_DDPM_FIXED = {
    "num_heads": 1,
    "num_head_channels": -1,
    "num_heads_upsample": -1,
    "rescale_timesteps": False,
}
_DDPM_CONVENTIONS = Conventions(
    sines_first=True, frequency_shift=1, norm_epsilon=1e-6, downsample_padding=0
)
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


def find_published(structure: Structure, family: Family) -> Published | None:
    if structure.class_count not in (0, _IMAGENET_CLASSES):
        return None
    for model in PUBLISHED:
        flags = model.flags
        kind: Kind = "upsampler" if "large_size" in flags else "unet"
        size = flags[_size_flag(kind)].value
        if (
            model.family == family
            and structure.in_channels == _RGB * (2 if kind == "upsampler" else 1)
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


def _diffusion(values: Values, learns_sigma: bool, family: Family) -> Diffusion:
    steps = values["diffusion_steps"]
    if values["noise_schedule"] == "cosine":
        betas = cosine_betas(steps)
    else:
        scale = 1 if family == "DDPM" else 1000 / steps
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
    def __init__(self, structure: Structure, family: Family, flags: Flags) -> None:
        self.structure = structure
        self.family = family
        self.flags = {name: flags[name] for name in (*HIDDEN, *VISIBLE) if name in flags}
        self.kind = kind_of(structure, flags)
        self.learns_sigma = _learns_sigma(structure, self.kind)
        self.size_flag = _size_flag(self.kind)
        self.published = find_published(structure, family)
        self.fixed = _DDPM_FIXED if family == "DDPM" else {}

    def values(self, flags: Flags) -> Values:
        return _DEFAULTS | _values(flags) | self.fixed

    def relevant(self) -> list[str]:
        """The hidden flags that this kind of model needs."""
        skipped = {"image_size"} if self.kind == "upsampler" else {"large_size", "small_size"}
        skipped |= set(self.fixed) | ({"use_new_attention_order"} if self.fixed else set())
        skipped |= {"sigma_small"} if self.learns_sigma else set()
        return [name for name in _PLACEHOLDERS if name not in skipped]

    def resolve(self) -> Model:
        if self.flags:
            self.check_visible()
            self.check_size()
            self.check_defaults()
            default = "DDPM's default" if self.fixed else "guided-diffusion's default"
            return self.build(self.flags, default, self.departures())
        if self.published is None:
            heads = (
                "" if self.fixed else ", with --num_head_channels for --num_heads if it used that"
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
        if self.fixed:
            for name in ("num_heads", "num_head_channels"):
                if name in flags and flags[name].value != self.fixed[name]:
                    raise contradiction(name, flags, "a DDPM network, which has one head")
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
        if steps != 1000 and "rescale_timesteps" not in given and not self.fixed:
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
        legacy = Conventions(heads_outermost=not values["use_new_attention_order"])
        if self.kind == "upsampler" and values["small_size"] > values["large_size"]:
            raise ConvertError("--small_size is above --large_size; give the sizes of training")
        return Model(
            kind=self.kind,
            structure=self.structure,
            height=values[self.size_flag],
            width=values[self.size_flag],
            heads=_heads(self.structure, values),
            conventions=_DDPM_CONVENTIONS if self.family == "DDPM" else legacy,
            diffusion=_diffusion(values, self.learns_sigma, self.family),
            low_res_size=values["small_size"] if self.kind == "upsampler" else 0,
            settings={
                name: flags.get(name, Setting(values[name], default_origin))
                for name in HIDDEN
                if name in shown
            },
            notes=tuple(notes),
        )


def diffusion_model(structure: Structure, family: Family, flags: Flags) -> Model:
    return _Resolver(structure, family, flags).resolve()
