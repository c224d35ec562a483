"""Settles what a diffusion network's shapes hide, and finds what is still open.

A value comes from the first of these that has it: a flag, the checkpoint's own tables, a
configuration, a published model, a whole training command, and a measurement of the weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from convert.networks.model import Model
from convert.networks.reading import Reading
from convert.networks.structure import Structure
from convert.networks.unet import Conventions
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings import identity
from convert.settings.flags import with_one_prediction
from convert.settings.given import Doubt, Given, Recognised
from convert.settings.kinds import Job, job_of, widths
from convert.settings.noise import diffusion_of
from convert.settings.published import ORIGIN, Published
from convert.settings.table import HEAD_FLAGS, HIDDEN, MONAI, Case, Hidden, placeholder_of
from convert.settings.values import Flags, Setting, Values, spell, spell_flags, values_of
from convert.settings.visible_flags import check_size, contradiction, contradictions

_HEADS = set(HEAD_FLAGS)
# Forks differ on these, so a command that is silent does not settle them.
_NEVER_IMPLIED = ("rescale_timesteps", "training_mode", "condition")
_OF_BETAS = {"noise_schedule", "beta_start", "beta_end"}


@dataclass(frozen=True)
class CodeBase:
    """What a family's own code does where it is told nothing."""

    name: str
    defaults: Values = field(default_factory=dict)  # where they are not the table's
    published: Sequence[Published] = ()
    # Whether these flags, with the code's defaults for the rest, would make this network.
    is_whole_command: Callable[[Structure, Flags, Job], bool] = lambda *_: False
    has_scaled_ends: bool = False  # of a linear schedule, by its steps
    rounds: bool = True  # floats to bytes
    has_upsamplers: bool = False  # so that two pictures going in are most likely one
    has_usual_sizes: bool = True  # guided-diffusion's, for each list of multipliers
    has_settings_of: str = ""  # a family that the table names, if it does not name this one

    def is_among(self, families: Sequence[str]) -> bool:
        return (self.has_settings_of or self.name) in families

    def default(self, flag: str) -> Setting:
        owner = self.name + ("'" if self.name.endswith("s") else "'s")
        return Setting(self.defaults.get(flag, HIDDEN[flag].usual), f"{owner} default")

    def own(self, flags: Flags) -> Flags:
        """Another family's flag may be given only if it says what holds here anyway."""
        hidden = {name: flag for name, flag in flags.items() if name in HIDDEN}
        foreign = [name for name in hidden if not self.is_among(HIDDEN[name].families)]
        for name in foreign:
            if (value := flags[name].value) not in (False, -1, self.defaults.get(name)):
                cause = f"these are {self.name} weights, which have no --{name} {spell(value)}"
                raise ConvertError(f"{cause}; leave it out")
        return with_one_prediction({k: v for k, v in flags.items() if k not in foreign})


def resolve(code: CodeBase, reading: Reading, given: Given, configured: Flags) -> Recognised:
    """`configured` is what the configuration files say."""
    return _Resolver(code, reading, given, configured).resolve()


class _Resolver:
    def __init__(self, code: CodeBase, reading: Reading, given: Given, configured: Flags) -> None:
        self.code, self.reading, self.given = code, reading, given
        self.structure = structure = reading.structure
        flags, configured = code.own(given.flags), code.own(configured)
        tables = {k: v for k, v in given.implied.items() if code.is_among(HIDDEN[k].families)}
        self.stated = configured | tables | flags
        is_rule_given = not _OF_BETAS.isdisjoint(flags) and "betas" not in flags
        if is_rule_given and (betas := self.stated.pop("betas", None)):
            self.stated.setdefault("diffusion_steps", replace(betas, value=len(betas.value)))
        self.is_flow_in_doubt = "prediction" in tables.keys() - flags.keys() and any(
            name in configured | flags for name in ("noise_schedule", "diffusion_steps")
        )
        self.twin: Published | None
        if given.like:
            self.twin = identity.named_by_user(structure, code.published, given.like)
        else:
            self.twin = identity.with_same_shapes(structure, code.published, given.checkpoint.name)
        as_named = self.twin.flags if self.twin and given.like else {}
        self.job = job_of(structure, as_named | self.stated, code.has_upsamplers)

    def resolve(self) -> Recognised:
        self.check_against_shapes()
        known = self.stated
        is_command = known and not self.given.module
        if is_command and self.code.is_whole_command(self.structure, known, self.job):
            usual = (row.flag for row in self.rows(known) if self.is_usually_open(row))
            defaults = (name for name in usual if name not in _NEVER_IMPLIED)
            known = self.beneath(known, {name: self.code.default(name) for name in defaults})
        if self.twin and (witness := self.witness(bool(self.open(known)))):
            note = f"took the flags of {self.twin.name}, by the shapes and {witness}"
            known = self.beneath(self.stated, self.twin.flags)
            found = self.build(known)
            own = {row.flag: Setting(found.values[row.flag], ORIGIN) for row in self.rows(known)}
            settings = found.settings | {
                name: own[name] for name in (found.settings.keys() & own.keys()) - known.keys()
            }
            # A name that the user gave is a statement like any other, of its defaults too.
            doubt = self.doubt(own | known, []) if self.given.like else Doubt()
            return replace(found, settings=settings, notes=[note], doubt=doubt)
        measured = {k: v for k, v in self.given.measured.items() if v.value is not None}
        known = self.beneath(known, measured)
        # The epsilon cannot be measured, but only the original DDPM has these two conventions.
        conventions = [self.values(known)[name] for name in ("flip_sin_to_cos", "freq_shift")]
        if "flip_sin_to_cos" in measured and conventions == [False, 1]:
            known = self.beneath(known, {"norm_eps": Setting(1e-6, "DDPM's, as the rest are")})
        notes, left = self.departures(known), self.open(known)
        is_size_alone = left == self.open(self.stated) == [HIDDEN["image_size"]]
        if self.twin and is_size_alone and "noise_schedule" in measured and not notes:
            notes = [f"took the flags of {self.twin.name}, by the shapes and a measurement"]
            known, left = self.beneath(known, self.twin.flags), []
        stand_ins = self.stand_ins(left) if left else {}
        found = self.build(self.beneath(known, stand_ins))
        return replace(found, notes=notes, doubt=self.doubt(known, left))

    def beneath(self, known: Flags, weaker: Flags) -> Flags:
        """Heads are one setting under two names, and the betas stand for their rule."""
        taken = set(known) | (_HEADS if self.has_heads(known) else set())
        taken |= {*_OF_BETAS, "diffusion_steps"} if "betas" in known else set()
        return known | {k: v for k, v in weaker.items() if k in HIDDEN and k not in taken}

    @staticmethod
    def has_heads(known: Flags) -> bool:
        return any(known[name].value != -1 for name in _HEADS & known.keys())

    def case(self, known: Flags) -> Case:
        return Case(self.structure, self.job.kind, self.job.learns_sigma, values_of(known))

    def rows(self, known: Flags) -> list[Hidden]:
        """Of the settings that this model has."""
        case = self.case(known)
        return [
            row for row in HIDDEN.values() if self.code.is_among(row.families) and row.applies(case)
        ]

    def is_usually_open(self, row: Hidden) -> bool:
        return self.code.is_among(row.open_in)

    def open(self, known: Flags) -> list[Hidden]:
        case = self.case(known)
        unknown = [row for row in self.rows(known) if row.flag not in known and row.matters(case)]
        names = {row.flag for row in unknown if self.is_usually_open(row)}
        if names and "betas" in self.given.implied:  # which do not say what is predicted
            names.add("noise_schedule")
        measured = self.given.measured
        for name, said in measured.items():  # it was open, or its default is wrong
            if self.is_usually_open(HIDDEN[name]) or said.value != self.code.default(name).value:
                names.add(name)
        # What cannot be measured follows the measured setting that it is asked with.
        unknown = [r for r in unknown if r.candidates or r.asked_with not in measured]
        if self.structure.norm_divisor % self.code.default("norm_num_groups").value:
            names.add("norm_num_groups")
        return [row for row in unknown if row.flag in names or row.asked_with in names]

    def stand_ins(self, left: list[Hidden]) -> Flags:
        """Enough to build a model that can be measured."""
        side = self.structure.size_multiple * 32
        values = {"image_size": side, "large_size": side, "small_size": side // 4, "num_heads": 1}
        values["norm_num_groups"] = math.gcd(32, self.structure.norm_divisor)
        guesses = {**values, "training_mode": "edm"}
        own = {row.flag: Setting(guesses[row.flag], "") for row in left if row.flag in guesses}
        return self.beneath(self.twin.flags, own) if self.twin else own

    def doubt(self, known: Flags, left: list[Hidden]) -> Doubt:
        sure = self.given.vouched | (self.given.implied.keys() - self.given.flags.keys())
        rows = [row for row in self.rows(known) if row.candidates and row.flag not in sure]
        return Doubt(
            [row.flag for row in rows],
            {name: flag for name, flag in known.items() if name not in self.given.measured},
            self.question(left) if left else None,
            may_be_weak="default_sampler" not in known,
        )

    def question(self, left: list[Hidden]) -> MissingFlagsError:
        needed = {row.flag: placeholder_of(row) for row in left}
        like = self.twin.name if self.twin and not self.departures(self.stated) else None
        cause = "the shapes hide settings that decide the images, and nothing states these"
        remedy = "give those that it was trained with"
        if like:
            cause += f". The shapes are those of {like}, which does not prove that it is that model"
            remedy = f"say so if it is, or {remedy}"
        if self.job.kind != "unet":
            cause = f"{widths(self.structure)}, so it is conditioned on a picture, and {cause}"
        if self.job.is_in_doubt:
            needed["learn_sigma"] = "FALSE_OR_TRUE"
        if {"large_size", "small_size"} <= needed.keys():
            remedy += ", with --image_size for both sizes if it is no upsampler"
        if "num_heads" in needed:
            name = "attention_head_dim" if "flip_sin_to_cos" in needed else "that"
            remedy += f", with --num_head_channels for --num_heads if it used {name}"
        if "prediction" in needed and self.job.learns_sigma:  # as no flow does
            needed["prediction"] = needed["prediction"].removesuffix("_OR_FLOW")
        elif "prediction" in needed:
            remedy += "; a flow needs only --prediction flow, and no schedule"
        return MissingFlagsError(f"{cause}; {remedy}", needed, like)

    def witness(self, is_needed: bool) -> str | None:
        """What says, beside the shapes, that this is the published model."""
        if self.given.like:
            return "--like"
        if not self.twin or self.differences(self.stated):
            return None
        if self.twin.is_called(self.given.checkpoint.name):
            return "the file's name"
        if is_needed and not self.given.module and self.twin.has_digest_of(self.given.checkpoint):
            return "the file's SHA-256"
        return None

    def differences(self, known: Flags) -> Values:
        """The published model's settings, where they give another model than these."""
        if self.twin is None:
            return {}
        ours, theirs = self.values(known), self.values(self.twin.flags)
        case = self.case(self.twin.flags | known)
        rows = (row for row in self.rows(known) if row.candidates or row.open_in)
        names = [
            row.flag for row in rows if row.flag in known.keys() - _HEADS and row.matters(case)
        ]
        different = {name: theirs[name] for name in names if ours[name] != theirs[name]}
        if self.has_heads(known) and self.heads(ours) != self.heads(theirs):
            name = "num_heads" if theirs["num_head_channels"] == -1 else "num_head_channels"
            different[name] = theirs[name]
        return different

    def departures(self, known: Flags) -> list[str]:
        theirs = spell_flags(self.differences(known))
        if not (self.twin and theirs):
            return []
        return [f"the flags differ from those of {self.twin.name}, of the same shapes: {theirs}"]

    def check_against_shapes(self) -> None:
        flags = self.stated
        if self.is_flow_in_doubt:
            rest = self.open({name: flag for name, flag in flags.items() if name != "prediction"})
            raise MissingFlagsError(
                "it is saved as torchcfm saves a flow, which has no schedule; say what it predicts",
                {row.flag: placeholder_of(row) for row in (HIDDEN["prediction"], *rest)},
            )
        for name, shown in contradictions(self.structure, flags, learn_sigma=self.job.learns_sigma):
            raise contradiction(name, flags, shown)
        values = values_of(flags)
        if values.get("model_var_type", "").startswith("learned") and not self.job.learns_sigma:
            raise contradiction("model_var_type", flags, "no learned variance")
        if "large_size" in flags and self.job.size_flag not in flags:
            raise contradiction("large_size", flags, "no upsampler, whose size is --image_size")
        steps = len(values.get("betas", ()))
        if steps and "diffusion_steps" in self.given.flags and values["diffusion_steps"] != steps:
            raise contradiction("diffusion_steps", flags, f"{steps} betas")
        if self.code.published and self.code.has_usual_sizes and not self.given.module:
            check_size(self.structure, flags, self.job)

    def values(self, known: Flags) -> Values:
        return {name: known.get(name, self.code.default(name)).value for name in HIDDEN}

    def heads(self, values: Values) -> dict[str, int]:
        down, up = values["num_heads"], values["num_heads_upsample"]
        widths, levels = values["num_head_channels"], len(self.structure.levels)
        if isinstance(widths, tuple) and (self.code.name != MONAI or len(widths) != levels):
            remedy = f"give one number, or for MONAI one for each of the {levels} levels"
            raise ConvertError(f"--num_head_channels {spell(widths)} does not fit; {remedy}")
        return self.structure.heads(widths, down, down if up == -1 else up)

    def build(self, known: Flags) -> Recognised:
        values = self.values(known)
        if self.job.kind == "upsampler" and values["small_size"] > values["large_size"]:
            raise ConvertError("--small_size is above --large_size; give the sizes of training")
        beside = self.structure.in_channels - self.job.channels
        conventions = Conventions(
            leading_condition=beside if values["condition"] == "first" else 0,
            heads=self.heads(values),
            heads_outermost=not values["use_new_attention_order"],
            sines_first=not values["flip_sin_to_cos"],
            frequency_shift=values["freq_shift"],
            norm_epsilon=values["norm_eps"],
            downsample_padding=values["downsample_padding"],
            groups=values["norm_num_groups"],
            middle_attention_groups=values["attn_norm_num_groups"],
        )
        size = values[self.job.size_flag]
        height, width = size if isinstance(size, list) else (size, size)
        diffusion = diffusion_of(values, self.job.learns_sigma, self.code.has_scaled_ends)
        model = Model(
            self.job.kind,
            self.reading.built(conventions),
            height,
            width,
            diffusion,
            condition_channels=beside,
            low_res_size=values["small_size"] if self.job.kind == "upsampler" else 0,
            rounds=self.code.rounds or diffusion.prediction == "flow",  # as torchcfm does
        )
        found = Recognised(self.code.name, self.reading.network, model, self.shown(known), values)
        return found.for_sampling(known)

    def shown(self, known: Flags) -> Flags:
        """Those that somebody said, and those that might have been asked for."""
        shown = {}
        for row in self.rows(known):
            is_said = row.flag in known and known[row.flag].value != -1
            if (
                is_said
                or self.is_usually_open(row)
                or "noise_schedule" in (row.flag, row.asked_with)
            ):
                shown[row.flag] = known.get(row.flag, self.code.default(row.flag))
        if "betas" in shown:
            shown["betas"] = replace(shown["betas"], value=f"{len(shown['betas'].value)} values")
        if mode := shown.get("training_mode"):
            shown["prediction"] = replace(
                mode, value="edm" if mode.value == "edm" else "consistency"
            )
        return shown
