"""Settles what a diffusion network's shapes hide, from flags or from the published models."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from convert.networks.diffusion import Diffusion, cosine_betas, linear_betas
from convert.networks.model import Model
from convert.networks.reading import Reading
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.networks.unet import Conventions
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings import classifier, identity
from convert.settings.files.flag_files import read_flag_files
from convert.settings.flags import (
    HIDDEN,
    PLACEHOLDERS,
    VISIBLE,
    Flags,
    Setting,
    spell,
    values_of,
)
from convert.settings.given import Doubt, Given, Recognised
from convert.settings.kinds import kind_of, learns_sigma, size_flag
from convert.settings.published import Published
from convert.settings.visible_flags import (
    check_size,
    contradiction,
    contradictions,
    would_build,
)

Values = Mapping[str, Any]

_DEFAULTS = {name: default for name, (_, default) in HIDDEN.items()}
_HEAD_FLAGS = ("num_heads", "num_head_channels")
_OF_STEPS = (
    "noise_schedule",
    "diffusion_steps",
    "rescale_timesteps",
    "predict_xstart",
    "sigma_small",
)
WITHOUT_STEPS = {name: _DEFAULTS[name] for name in _OF_STEPS}  # moot where time is continuous


@dataclass(frozen=True)
class Dialect:
    """How a family that goes by guided-diffusion's flags reads them."""

    name: str
    read: Callable[[StateDict], list[Reading]]
    conventions: Callable[[Values], Conventions]
    diffusion: Callable[[Values, bool], Diffusion]  # also told whether the variance is learned
    published: Sequence[Published] = ()
    rounds: bool = False  # floats to bytes
    usual_schedule: bool = False  # all of its configurations have the default one
    fixed: Values = field(default_factory=dict)  # the hidden flags that it has no switch for
    foreign: Collection[str] = ("training_mode", "sigma_min", "sigma_max", "second_sigma")

    def recognise(self, network: StateDict, given: Given) -> Recognised:
        flags = read_flag_files(given.configs, given.flags)
        for name in flags.keys() & set(self.foreign):
            raise ConvertError(
                f"these are {self.name} weights, which have no --{name}; leave it out"
            )
        reading = classifier.choose_reading(self.read(network), flags)
        if reading.structure.pool:
            found = Recognised(self.name, network, *classifier.classifier_model(reading, flags))
        else:
            found = _Resolver(reading, self, given, flags).resolve()
        return replace(found.for_sampling(flags), configs=given.configs)


def _heads(structure: Structure, values: Values) -> dict[str, int]:
    down, up = values["num_heads"], values["num_heads_upsample"]
    return structure.heads(values["num_head_channels"], down, down if up == -1 else up)


FLOW = Diffusion("flow", clip_denoised=False)  # as torchcfm has it, with a time from 0 to 1


def with_steps(beta_scale: Callable[[int], float], values: Values, learned: bool) -> Diffusion:
    """`beta_scale` is of a linear schedule's default ends, by its steps."""
    if values["prediction"] == "flow":
        return FLOW
    steps = values["diffusion_steps"]
    if values["noise_schedule"] == "cosine":
        betas = cosine_betas(steps)
    else:
        scale = beta_scale(steps)
        betas = linear_betas(
            steps, values["beta_start"] or scale * 1e-4, values["beta_end"] or scale * 0.02
        )
    fixed = "fixed_small" if values["sigma_small"] else "fixed_large"
    return Diffusion(
        betas=betas,
        prediction=values["prediction"] or ("xstart" if values["predict_xstart"] else "epsilon"),
        variance=values["model_var_type"] or ("learned_range" if learned else fixed),
        timestep_scale=1000 / steps if values["rescale_timesteps"] else 1.0,
    )


class _Resolver:
    def __init__(self, reading: Reading, dialect: Dialect, given: Given, flags: Flags) -> None:
        self.reading, self.dialect = reading, dialect
        self.structure = structure = reading.structure
        self.given = given
        self.flags = {name: flags[name] for name in (*HIDDEN, *VISIBLE) if name in flags}
        if given.like:
            self.published: Published | None = identity.named_by_user(
                structure, dialect.published, given.like
            )
            self.kind = kind_of(structure, self.published.flags | flags)
        else:
            self.published = identity.with_same_shapes(
                structure, dialect.published, given.checkpoint.name
            )
            self.kind = kind_of(structure, flags)
        self.learns_sigma = learns_sigma(structure, self.kind)
        self.size_flag = size_flag(self.kind)
        self.implied = {k: v for k, v in given.implied.items() if k not in self.flags}
        self.fixed = dict.fromkeys(dialect.foreign) | dict(dialect.fixed)
        if self.values(self.flags)["prediction"] == "flow":
            self.fixed |= WITHOUT_STEPS
        self.stated = set(self.flags) | set(self.fixed)
        if "prediction" in self.flags:
            self.stated.add("predict_xstart")
        if "num_heads" in self.flags or self.values(self.flags)["num_head_channels"] != -1:
            self.stated |= set(_HEAD_FLAGS)
        if "model_var_type" in self.flags:
            self.stated.add("sigma_small")

    def values(self, flags: Flags) -> Values:
        return {**_DEFAULTS, **values_of(self.implied | flags), **self.fixed}

    def relevant(self) -> list[str]:
        """The hidden flags that this kind of model needs."""
        skipped = {"image_size"} if self.kind == "upsampler" else {"large_size", "small_size"}
        skipped |= set(self.fixed)
        skipped |= {"sigma_small"} if self.learns_sigma else set()
        skipped |= {"predict_xstart"} if "prediction" in self.flags else set()
        return [name for name in PLACEHOLDERS if name not in skipped]

    def resolve(self) -> Recognised:
        self.check_visible()
        check_size(self.structure, self.flags, self.kind)
        if witness := self.witness():
            return self.as_published(witness)
        assumed = [name for name in self.relevant() if name not in self.stated]
        assumed += ["prediction"] * ("predict_xstart" in assumed)
        if not (question := self.question()):
            notes = self.departures()
            found = self.build(self.flags, f"{self.dialect.name}'s default", notes)
            return replace(found, doubt=Doubt(assumed))
        if "noise_schedule" not in question.needed:
            raise question
        try:
            stand_in = self.as_published(None) if self.published else self.stand_in()
        except MissingFlagsError as more:
            raise question.together_with(more) from None
        # The weights can confirm a schedule, but not the heads.
        confirmable = self.published and "num_heads" in self.fixed
        note = self.witnessed("a measurement of the weights") if confirmable else None
        return replace(stand_in, doubt=Doubt(assumed, question, note))

    def witness(self) -> str | None:
        """What says, beside the shapes, that this is the published model."""
        if self.given.like:
            return "--like"
        different = self.differences()
        if not self.published or not different.keys().isdisjoint(self.stated):
            return None
        if self.published.is_called(self.given.checkpoint.name):
            return "the file's name"
        if self.question() and self.published.has_digest_of(self.given.checkpoint):
            return "the file's SHA-256"
        return None

    def witnessed(self, witness: str) -> str:
        assert self.published
        return f"took the flags of {self.published.name}, by the shapes and {witness}"

    def as_published(self, witness: str | None) -> Recognised:
        assert self.published
        theirs = {k: v for k, v in self.published.flags.items() if k not in self.stated}
        notes = [self.witnessed(witness)] if witness else []
        return self.build(theirs | self.flags, "published model", notes)

    def stand_in(self) -> Recognised:
        size = Setting(self.structure.size_multiple * 32, "")
        guesses = {self.size_flag: size, "small_size": Setting(size.value // 4, "")}
        guesses["num_heads"] = Setting(1, "")
        return self.build(guesses | self.flags, "", [])

    def question(self) -> MissingFlagsError | None:
        """The defaults prove something only in the command that trained the model."""
        if not self.flags:
            names = self.relevant()
            cause = "the shapes are no published model's, and they hide settings"
            if self.published:
                cause = (
                    f"the shapes are those of {self.published.name}, which does not prove that "
                    "this is that model, and they hide settings"
                )
        else:
            names, cause = [], ""
            if not would_build(self.structure, self.flags, self.kind):
                names = [name for name in self.relevant() if name in self.essential()]
                cause = (
                    "these flags are not the whole training command, and they leave out settings"
                )
            if "training_mode" not in self.stated:
                names.append("training_mode")
                cause = cause or "the shapes do not show how it was trained, and so hide settings"
            steps = self.values(self.flags)["diffusion_steps"]
            if steps != 1000:
                names.append("rescale_timesteps")
                cause = cause or (
                    f"with {steps} steps, guided-diffusion and improved-diffusion have different "
                    "defaults for settings"
                )
        if not (needed := {n: PLACEHOLDERS[n] for n in names if n not in self.stated}):
            return None
        like = self.published.name if self.published else None
        remedy = f"{'say so if it is that model, or ' if like and not self.flags else ''}give "
        remedy += "those that it was trained with"
        if "num_heads" in needed:
            remedy += ", with --num_head_channels for --num_heads if it used that"
        return MissingFlagsError(f"{cause} that decide the images; {remedy}", needed, like)

    def essential(self) -> set[str]:
        """The hidden flags that people do change."""
        names = {self.size_flag, "small_size", "num_heads"}
        names |= set() if self.dialect.usual_schedule else {"noise_schedule"}
        return names | {"use_new_attention_order"} & self.differences().keys()

    def check_visible(self) -> None:
        flags = self.flags
        if self.implied and not flags.keys().isdisjoint(_OF_STEPS):
            raise MissingFlagsError(
                "it is saved as torchcfm saves a flow, which has no schedule; say what it predicts",
                {"prediction": "EPSILON_OR_XSTART_OR_V_OR_FLOW"},
            )
        for name, shown in contradictions(self.structure, flags, learn_sigma=self.learns_sigma):
            raise contradiction(name, flags, shown)
        variance = self.values(flags)["model_var_type"] or ""
        if variance.startswith("learned") and not self.learns_sigma:
            raise contradiction("model_var_type", flags, "no learned variance")
        for name in _HEAD_FLAGS:
            if name in flags and flags[name].value != self.fixed.get(name, flags[name].value):
                raise contradiction(
                    name, flags, f"a {self.dialect.name} network, which has one head"
                )
        if "large_size" in flags and self.size_flag not in flags:
            raise contradiction("large_size", flags, "no upsampler, whose size is --image_size")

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
        if ours["prediction"] != theirs["prediction"] and ours["prediction"] != "epsilon":
            names.append("prediction")
        if _heads(self.structure, ours) != _heads(self.structure, theirs):
            names.append(_HEAD_FLAGS[theirs["num_head_channels"] != -1])
        return {name: "epsilon" if theirs[name] is None else theirs[name] for name in names}

    def departures(self) -> list[str]:
        if not (different := self.differences()) or self.published is None:
            return []
        theirs = " ".join(f"--{name} {spell(value)}" for name, value in different.items())
        return [
            f"the flags differ from those of {self.published.name}, of the same shapes: {theirs}"
        ]

    def build(self, flags: Flags, default_origin: str, notes: list[str]) -> Recognised:
        values = self.values(flags)
        shown = {
            *self.relevant(),
            *(name for name in flags if name in HIDDEN and values[name] != -1),
        }
        if values["num_head_channels"] != -1:
            shown -= {"num_heads", "num_heads_upsample"}
        if self.kind == "upsampler" and values["small_size"] > values["large_size"]:
            raise ConvertError("--small_size is above --large_size; give the sizes of training")
        diffusion = self.dialect.diffusion(values, self.learns_sigma)
        if self.learns_sigma and not diffusion.betas:
            raise ConvertError(
                "a model without steps has no learned variance, yet this network gives twice its "
                "channels; only --raw can convert it"
            )
        if not diffusion.betas:
            shown -= set(_OF_STEPS)
        settings = {
            name: flags.get(name, Setting(values[name], default_origin))
            for name in HIDDEN
            if name in shown
        }
        said = (self.implied | settings).get
        cause = said("prediction") or said("training_mode") or settings["predict_xstart"]
        conventions = replace(
            self.dialect.conventions(values),
            heads=_heads(self.structure, values),
            groups=values["norm_num_groups"],
        )
        size = values[self.size_flag]
        model = Model(
            self.kind,
            self.reading.built(conventions),
            size,
            size,
            diffusion,
            low_res_size=values["small_size"] if self.kind == "upsampler" else 0,
            rounds=self.dialect.rounds or diffusion.prediction == "flow",  # as torchcfm does
        )
        settings["prediction"] = Setting(diffusion.prediction, cause.origin)
        return Recognised(self.dialect.name, self.reading.network, model, settings, notes)
