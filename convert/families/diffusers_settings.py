"""diffusers' options as our settings, and back."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from convert.containers.json_files import read_object
from convert.families import consistency
from convert.networks.diffusion import NoiseRange
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.files import diffusers_options as known
from convert.settings.files.diffusers_folder import ConfigFile, find_configs
from convert.settings.files.diffusers_options import Options, value_in
from convert.settings.files.flag_files import flags_in, read_entries
from convert.settings.files.keys import Entry
from convert.settings.given import Given, Recognised
from convert.settings.kinds import job_of
from convert.settings.table import HIDDEN, Hidden
from convert.settings.values import Flags, Setting

_ROWS = {row.option: row for row in HIDDEN.values() if row.option}
_DEFAULT = "diffusers' default"
_LISTS = ("block_out_channels", "down_block_types", "up_block_types")


def _constructors(path: Path, entries: list[Entry]) -> tuple[list[ConfigFile], list[Entry]]:
    """The sections that name a class of diffusers, as config.json and Hydra do; and the rest."""
    classes = {
        entry.sections: name
        for entry in entries
        if entry.key in ("_class_name", "_target_")
        and (name := (entry.text or "").rpartition(".")[2]).endswith(("UNet2DModel", "Scheduler"))
        and (entry.key == "_class_name" or "diffusers" in (entry.text or ""))
    }
    files = []
    for section, name in classes.items():
        values = {e.key: value_in(e.text or "") for e in entries if e.sections == section and e.key}
        values |= {k: [v] for k, v in values.items() if k in _LISTS and not isinstance(v, list)}
        files.append(ConfigFile(path, values | {"_class_name": name}))
    return files, [entry for entry in entries if entry.sections not in classes]


def _spelt(row: Hidden, value: Any) -> Any:
    """As diffusers has it. Its spelling is the first in the table."""
    if row.flag == "model_var_type":
        return value
    return next((theirs for theirs, ours in row.spellings.items() if ours == value), value)


class Configuration:
    """The network's options and the scheduler's, from whatever files state them."""

    def __init__(self, given: Given) -> None:
        self._given = given
        whole: list[ConfigFile] = []
        rest: dict[Path, list[Entry]] = {}
        for path in given.configs:
            if path.suffix.lower() == ".json" and _is_diffusers_own(values := read_object(path)):
                whole.append(ConfigFile(path, values))
            else:
                found, rest[path] = _constructors(path, read_entries(path))
                whole += found
        self._others = flags_in(rest, given.flags, {file.path for file in whole if file.path})
        self._files = unet, scheduler = find_configs(given.checkpoint, whole)
        self.unet = Options(unet, known.UNET)
        is_consistency = scheduler.values.get("_class_name") == known.CONSISTENCY_CLASS
        if is_consistency or "training_mode" in self._others:
            self.scheduler = Options(scheduler, known.CONSISTENCY)
            return
        self.scheduler = Options(scheduler, known.SCHEDULER)
        self.scheduler.defaults |= (own := known.SAMPLERS[self.scheduler["_class_name"]])
        if "clip_sample" not in own:  # the file may keep it from a scheduler that this replaced
            self.scheduler.stated.pop("clip_sample", None)

    def vouched(self) -> frozenset[str]:
        """diffusers saves config.json with the weights, while people swap schedulers."""
        beside = self._files[0].path == self._given.checkpoint.with_name("config.json")
        own = (row.flag for option, row in _ROWS.items() if option in known.UNET)
        is_saved = beside and "_diffusers_version" in self._files[0].values
        return frozenset({*own, "num_heads"} - self._others.keys() if is_saved else ())

    def flags(self, structure: Structure, of_pipeline: Flags) -> Flags:
        flags = dict(of_pipeline)
        for options in (self.unet, self.scheduler):
            for option, row in _ROWS.items():
                if option not in options.defaults:
                    continue
                setting = options.stated.get(option, Setting(options[option], _DEFAULT))
                if setting.origin == _DEFAULT and not (options.is_whole or option == "clip_sample"):
                    continue
                if option == "attention_head_dim" and setting.value is None:
                    flags["num_heads"] = replace(setting, value=1)
                elif isinstance(setting.value, str):
                    flags[row.flag] = replace(
                        setting, value=row.spellings.get(setting.value, setting.value)
                    )
                elif setting.value is not None:
                    flags[row.flag] = setting
        if "num_heads" in self._others:
            flags.pop("num_head_channels", None)
        if "sigma_data" in self.scheduler.defaults:
            flags = {
                k: v for k, v in flags.items() if k != "diffusion_steps"
            } | self._without_steps()
        else:
            self._check_steps(flags, structure)
        return flags | self._others

    def _check_steps(self, flags: Flags, structure: Structure) -> None:
        scheduler = self.scheduler
        if not scheduler["predict_epsilon"] and scheduler["prediction_type"] == "epsilon":
            flags["prediction"] = replace(scheduler.stated["predict_epsilon"], value="xstart")
        is_flow = "prediction" in self._others and self._others["prediction"].value == "flow"
        if is_flow:
            flags.pop("clip_denoised")
        if "variance_type" not in scheduler.stated or self._others.keys() & {
            "sigma_small",
            "model_var_type",
        }:
            flags.pop("model_var_type", None)
        elif (
            scheduler["variance_type"].startswith("learned")
            != job_of(structure, flags | self._others, False).learns_sigma
        ):
            reason = "which does not fit the weights' output channels; give --model_var_type"
            raise scheduler.refusal("variance_type", scheduler["variance_type"], reason)
        prediction = (flags | self._others).get("prediction", Setting("epsilon", "")).value
        if scheduler["rescale_betas_zero_snr"] and prediction == "epsilon":
            reason = "so a prediction of the noise cannot start; give the --prediction of training"
            raise scheduler.refusal("rescale_betas_zero_snr", True, reason)

    def _without_steps(self) -> Flags:
        scheduler = self.scheduler
        names = ("sigma_min", "sigma_max", "sigma_data", "clip_denoised")
        flags = {n: scheduler.stated.get(n, Setting(scheduler[n], _DEFAULT)) for n in names}
        noise = NoiseRange(*((flags | self._others)[name].value for name in names[:3]))
        grid = scheduler["num_train_timesteps"]
        second = Setting(noise.level(grid // 2, grid, scheduler["rho"]), _DEFAULT)
        published = consistency.published_in_diffusers(self._given.checkpoint)
        flags["second_sigma"] = (published.flags if published else {}).get("second_sigma", second)
        origin = scheduler.stated.get("_class_name", Setting("", _DEFAULT)).origin
        return flags | {"training_mode": Setting("consistency_distillation", origin)}

    def in_own_words(self, found: Recognised) -> Recognised:
        """With diffusers' names for its settings, and the arguments that build it there."""
        values, widths = found.values, set(found.model.structure.attentions.values())
        heads = values["num_heads"] if values["num_head_channels"] == -1 else 0
        if heads > 1 and len(widths) > 1:
            raise ConvertError(
                f"--num_heads {heads} contradicts the checkpoint, a diffusers network whose heads "
                "all have one width; give --num_head_channels"
            )
        final = {option: _spelt(row, values[row.flag]) for option, row in _ROWS.items()}
        final = {option: value for option, value in final.items() if value is not None}
        if heads:
            final["attention_head_dim"] = max(widths) // heads if heads > 1 else None
        if found.model.diffusion:
            final["variance_type"] = found.model.diffusion.variance
        settings: Flags = {}
        for flag, setting in found.settings.items():
            option = "attention_head_dim" if flag == "num_heads" else HIDDEN[flag].option
            is_usual = setting.origin == _DEFAULT and not HIDDEN[flag].candidates
            if option in final and flag != "betas" and not is_usual:
                settings[option] = replace(setting, value=final[option])
            if (not option and not is_usual) or flag in ("prediction", "betas", "second_sigma"):
                settings[flag] = setting
        final["predict_epsilon"] = True
        unet, scheduler = (
            {name: final.get(name, value) for name, value in options.arguments().items()}
            for options in (self.unet, self.scheduler)
        )
        paths = dict.fromkeys(
            [*(file.path for file in self._files if file.path), *self._given.configs]
        )
        return replace(found, settings=settings, configs=list(paths), arguments=(unet, scheduler))


def _is_diffusers_own(values: dict[str, Any]) -> bool:
    """A JSON file that it saved, or that was written to stand in for one."""
    ours = (HIDDEN.keys() | {"num_channels"}) - known.UNET.keys() - known.SCHEDULER.keys()
    has_sections = any(isinstance(value, dict) for value in values.values())
    unet, scheduler = known.UNET.keys(), known.SCHEDULER.keys()
    is_both = values.keys() & (unet - scheduler) and values.keys() & (
        scheduler - unet - {"num_train_timesteps"}
    )
    return "_class_name" in values or not (has_sections or is_both or ours & values.keys())
