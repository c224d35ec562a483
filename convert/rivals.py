"""The other settings that a GGUF file's weights might have been trained with, for `adm check`."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from convert.containers.descriptor import Array
from convert.networks.structure import Structure
from convert.networks.unet import Conventions, qkv_starts
from convert.output import about
from convert.output.patching import Patcher, Rearrangement
from convert.plumbing.errors import ConvertError
from convert.settings.noise import betas_of
from convert.settings.table import (
    COMPVIS,
    CONSISTENCY,
    DDPM,
    DIFFUSERS,
    GUIDED,
    HEAD_FLAGS,
    HIDDEN,
    MONAI,
)
from convert.settings.values import Values

# A *reading* has a value for each setting. Its heads are a flag and a value, under this one name.
HEADS, _ORDER, _GROUPS = "heads", "use_new_attention_order", "norm_num_groups"
_FLIP, _SHIFT, _PADDING = "flip_sin_to_cos", "freq_shift", "downsample_padding"
_ENDS = ("beta_start", "beta_end")
_SCHEDULE = ("noise_schedule", "diffusion_steps", "rescale_timesteps")
_NUMBERS, _FREQUENCIES = "adm.denoiser.numbers", "adm.denoiser.frequencies"
_NETWORK = (HEADS, _ORDER, _GROUPS, _FLIP, _SHIFT, _PADDING)
# Never measured, but an answer must beat them, or the nearest would pass for the truth.
_DECOYS = {"noise_schedule": ("scaled_linear", "sigmoid"), "diffusion_steps": (500, 2000)}


def can_be_measured(keys: Mapping[str, Any]) -> bool:
    """The measurement shows the network simple pictures, at the indices of its steps."""
    others = {"adm.decoder.operations", "adm.diffusion.timesteps"}
    return keys["adm.kind"] in ("unet", "upsampler") and others.isdisjoint(keys)


class Rivals:
    """A *question* lists the answers for settings that are tried together, the file's first."""

    FLAGS = tuple(flag for flag, row in HIDDEN.items() if row.candidates)
    OF_ATTENTION = frozenset((HEADS, _ORDER))
    OF_TIME = frozenset((_FLIP, _SHIFT))

    def __init__(self, path: Path, asked: Collection[str] = FLAGS) -> None:
        self._file = file = Patcher(path)
        keys, self._settings = file.keys, about.settings_in(file.keys)
        if not can_be_measured(keys):
            cause = "a conditioned or latent model, Palette and SR3 cannot be measured"
            raise ConvertError(f"{cause}; judge it by its pictures, or use `adm verify`", path)
        self._family = str(keys.get("general.description")).partition(" ")[0]
        self._betas: list[float] = keys.get("adm.diffusion.betas", [])
        self._layers = np.array(keys["adm.denoiser.layers"])
        self._numbers = numbers = np.reshape(keys[_NUMBERS], (len(self._layers), -1))
        operations = np.array(keys["adm.denoiser.operations"])
        self._attentions, norms = operations == "attention", operations == "norm"
        # The middle attention may have a number of its own.
        self._norms = norms & np.isin(numbers[:, 0], numbers[norms, 0][:1])
        self._strided = (operations == "conv") & (numbers[:, 1:3] == (3, 2)).all(1)
        qkv = (name.removesuffix(".qkv") for name in self._layers if name.endswith(".qkv"))
        self._widths = {name: file.shapes[f"{name}.qkv.weight"][1] for name in qkv}
        self._asked = {flag for flag in self.FLAGS if flag in asked and self._has(flag)}

        self.own = self._own_noise() | self._own_network()
        self.stated = {flag for flag in (*self.FLAGS, *_ENDS) if self._is_stated(flag)}
        self.stated |= set() if self.stated.isdisjoint(HEAD_FLAGS) else {HEADS}
        self.of_noise = list(self._noise_answers())
        self.of_network = [question for question in self._networks() if len(question) > 1]

    @property
    def removes_noise(self) -> bool:
        """A consistency model draws a picture instead, which a wrong setting may well beat."""
        mode = self._settings.get("training_mode")
        return self.own["prediction"] != "consistency" and not (mode and not mode.origin)

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self._file.shapes.values()))

    @property
    def products_for_each_pixel(self) -> float:
        """Roughly, by the level in each layer's name."""
        levels = {name: re.match(r"(down|up)\.(\d+)", name) for name in self._file.shapes}
        depths = {name: int(match[2]) for name, match in levels.items() if match}
        sizes = (math.prod(self._file.shapes[name]) / 4**depth for name, depth in depths.items())
        return float(sum(sizes))

    @staticmethod
    def flags(reading: Values) -> dict[str, Any]:
        """As the converter takes them."""
        pairs = (value if name == HEADS else (name, value) for name, value in reading.items())
        return {name: value for name, value in pairs if value is not None}

    @staticmethod
    def is_decoy(name: str, value: Any) -> bool:
        return value in _DECOYS.get(name, ())

    def surprise(self, name: str) -> int:
        """How unlikely it is that the file has this setting wrong."""
        if name in self.stated:
            return 1
        return 2 if name in self.OF_TIME and self._family not in HIDDEN[name].open_in else 0

    def is_asked(self, name: str) -> bool:
        return not self._asked.isdisjoint(HEAD_FLAGS if name == HEADS else [name])

    def steps(self, reading: Values) -> tuple[list[float], float]:
        """Its betas, and what the network's time is for each of them."""

        def keeps(*flags: str) -> bool:
            return all(reading[flag] == self.own[flag] for flag in flags)

        betas, scale = self._betas, self._file.keys["adm.diffusion.timestep_scale"]
        if not keeps("noise_schedule", "diffusion_steps", *_ENDS):
            has_scaled_ends = self._family not in (DIFFUSERS, DDPM, MONAI, COMPVIS)
            betas = betas_of({**reading, "betas": None}, has_scaled_ends)
        if not keeps(*_SCHEDULE):
            scale = 1000 / len(betas) if reading["rescale_timesteps"] else 1
        return betas, scale

    @staticmethod
    def noise(reading: Values) -> dict[str, Any]:
        return {flag: reading[flag] for flag in (*_SCHEDULE, *_ENDS, "prediction")}

    @staticmethod
    def network(reading: Values) -> tuple[Any, ...]:
        """What decides its program."""
        return tuple(reading.get(name) for name in _NETWORK)

    def contents(self, reading: Values) -> memoryview:
        """The file as it would be with that program."""
        numbers, arrays = self._numbers.copy(), {}
        tensors: dict[str, Rearrangement] = {}
        changed = {name for name, value in reading.items() if value != self.own.get(name)}
        channels = self._file.shapes.get("time.0.weight", (0, 0))[1]
        if changed & {HEADS, _ORDER}:
            numbers[self._attentions, 0] = self._heads(reading[HEADS])
            for name, ours, theirs in zip(
                self._widths, self._rows(self.own), self._rows(reading), strict=True
            ):
                if (ours != theirs).any():
                    move = 0, np.argsort(ours)[theirs]
                    tensors |= {f"{name}.qkv.weight": move, f"{name}.qkv.bias": move}
        if _GROUPS in changed:
            numbers[self._norms, 0] = reading[_GROUPS]
        if _PADDING in changed:
            numbers[self._strided, 3] = reading[_PADDING]
        if _SHIFT in changed:
            arrays[_FREQUENCIES] = Conventions(frequency_shift=reading[_SHIFT]).frequencies_of(
                channels
            )
        if _FLIP in changed:
            columns, half = np.arange(channels), channels // 2
            columns[: 2 * half] = np.roll(columns[: 2 * half], half)
            tensors["time.0.weight"] = 1, columns
        return self._file.patched(arrays | {_NUMBERS: numbers.ravel().tolist()}, tensors)

    def _has(self, flag: str) -> bool:
        """A file that names no family is asked only what needs none."""
        is_its_own = self._family in HIDDEN[flag].families
        if self._family in (GUIDED, CONSISTENCY, DDPM, DIFFUSERS):
            return is_its_own
        return flag in ("prediction", *_SCHEDULE) and (is_its_own or self._family != MONAI)

    def _is_stated(self, flag: str) -> bool:
        setting = self._settings.get(flag) or self._settings.get(HIDDEN[flag].option)
        return bool(setting and setting.origin and not setting.origin.endswith("default"))

    def _said(self, flag: str, otherwise: Any = None) -> Any:
        row = HIDDEN[flag]
        with suppress(KeyError, ValueError):
            text = (self._settings.get(flag) or self._settings[row.option]).value
            return row.parse(row.spellings.get(text, text))
        return otherwise

    def _own_noise(self) -> dict[str, Any]:
        keys, betas = self._file.keys, self._betas
        own = dict.fromkeys(_SCHEDULE + _ENDS) | {"prediction": keys["adm.diffusion.prediction"]}
        if betas:
            own |= {"noise_schedule": self._said("noise_schedule"), "diffusion_steps": len(betas)}
            own |= {flag: self._said(flag) for flag in _ENDS}
        if betas and self._has("rescale_timesteps"):
            is_scaled = keys["adm.diffusion.timestep_scale"] != 1
            own["rescale_timesteps"] = self._said("rescale_timesteps", is_scaled)
        return own

    def _own_network(self) -> dict[str, Any]:
        if not self._has(_GROUPS):
            return {}
        frequencies = self._file.keys[_FREQUENCIES]
        span = -math.log(10000) * (len(frequencies) - 1) / math.log(frequencies[-1])
        shift = round(len(frequencies) - span, 3)
        own = {
            _GROUPS: int(self._numbers[self._norms, 0][0]),
            _FLIP: self._said(_FLIP, self._family != DDPM),
            _SHIFT: int(shift) if shift in (0, 1) else shift,
        }
        if self._strided.any():
            own[_PADDING] = int(self._numbers[self._strided, 3][0])
        if self._widths and self._has("num_heads"):
            counts = self._numbers[self._attentions, 0].astype(int).tolist()
            channels = "num_head_channels", next(iter(self._widths.values())) // counts[0]
            is_by_channels = self._said("num_head_channels", -1) != -1
            own[HEADS] = channels if is_by_channels else ("num_heads", counts[0])
            if self._heads(own[HEADS]) != counts:
                own[HEADS] = channels
            own[_ORDER] = self._said(_ORDER, False) if self._has(_ORDER) else None
        return own

    def _heads(self, heads: tuple[str, int]) -> list[int]:
        """Of each attention."""
        (flag, value), up = heads, self._said("num_heads_upsample", -1)
        how = (-1, value, value if up == -1 else up) if flag == "num_heads" else (value,)
        return list(Structure(attentions=self._widths).heads(*how).values())

    def _rows(self, reading: Values) -> Iterator[Array]:
        """Of each qkv layer: the checkpoint's row that stands at each of the file's."""
        for channels, count in zip(self._widths.values(), self._heads(reading[HEADS]), strict=True):
            heads = count if reading.get(_ORDER) is False else 1
            yield np.add.outer(qkv_starts(channels, heads), range(channels // heads)).ravel()

    def _values(self, flag: str) -> list[Any]:
        others = (*HIDDEN[flag].candidates, *_DECOYS.get(flag, ())) if flag in self._asked else ()
        return list(dict.fromkeys([self.own.get(flag), *others]))

    def _networks(self) -> Iterator[Sequence[Values]]:
        """Those that are likeliest to be wrong come first, since the time may run out."""
        if _GROUPS not in self.own:
            return
        norms = self._layers[self._norms]
        divisor = math.gcd(*(self._file.shapes[f"{name}.weight"][0] for name in norms))
        groups = [{_GROUPS: value} for value in self._values(_GROUPS) if divisor % value == 0]
        attention = list(self._attention_answers()) if HEADS in self.own else []
        flip, padding, shift = (
            [{flag: value} for value in self._values(flag)] if flag in self.own else []
            for flag in (_FLIP, _PADDING, _SHIFT)
        )
        if self._family == DIFFUSERS:
            yield from (flip, padding, shift, groups, attention)
        else:
            yield from (attention, groups, flip, padding, shift)

    def _attention_answers(self) -> Iterator[Values]:
        spellings = [self.own[HEADS]]
        if self.is_asked(HEADS):
            spellings += [(flag, n) for flag in HEAD_FLAGS for n in HIDDEN[flag].candidates]
        distinct: dict[tuple[int, ...], tuple[str, int]] = {}
        for flag, n in spellings:
            # The heads of diffusers all have one width.
            if not distinct or self._family != DIFFUSERS or flag != "num_heads" or n == 1:
                with suppress(ConvertError):
                    distinct.setdefault(tuple(self._heads((flag, n))), (flag, n))
        for counts, heads in distinct.items():
            orders = self._values(_ORDER)[: 1 if max(counts) == 1 else None]
            yield from ({HEADS: heads, _ORDER: order} for order in orders)

    def _noise_answers(self) -> Iterator[Values]:
        yield (own := self.noise(self.own))
        if own["prediction"] not in HIDDEN["prediction"].candidates:
            return
        predictions, schedules = self._values("prediction"), list(self._schedules())
        for schedule, prediction in itertools.product(schedules, predictions):
            if prediction != "flow":
                yield {**schedule, "prediction": prediction}
        if "flow" in predictions and self._file.keys["adm.diffusion.variance"].startswith("fixed"):
            yield dict.fromkeys(own) | {"prediction": "flow"}

    def _schedules(self) -> Iterator[Values]:
        own = {flag: self.own[flag] for flag in (*_SCHEDULE, *_ENDS)}
        names, counts, switches = (
            self._values(flag) if self._betas else HIDDEN[flag].candidates for flag in _SCHEDULE
        )
        for name, count, is_rescaled in itertools.product(names, counts, switches):
            rescales = is_rescaled if self._has("rescale_timesteps") else None
            answer = own | dict(zip(_SCHEDULE, (name, count, rescales), strict=True))
            if name is None and count != own["diffusion_steps"]:  # a table has its own length
                continue
            if self.is_decoy("noise_schedule", name) and count not in (1000, counts[0]):
                continue
            yield answer
            if name == "linear" and self._asked.intersection(_SCHEDULE[:2]):
                usual = self.steps(self.own | answer | dict.fromkeys(_ENDS))[0]
                ends = zip(_ENDS, (usual[0], usual[-1]), strict=True)
                yield answer | {flag: end for flag, end in ends if own[flag]}
