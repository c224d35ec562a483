"""Janspiry's Palette, which trains guided-diffusion's network or SR3's on pairs of pictures."""

from dataclasses import replace

import numpy as np

from convert.containers.descriptor import TensorDescriptor
from convert.families import guided_diffusion, sr3
from convert.families.family import Family
from convert.networks.reading import Reading
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import ConvertError
from convert.settings.files import janspiry
from convert.settings.given import Given, Recognised
from convert.settings.kinds import widths
from convert.settings.resolver import CodeBase
from convert.settings.table import MAX_DIFFUSION_STEPS, PALETTE
from convert.settings.values import Flags, Setting

_TEST_STEPS = 1000  # in all of its configurations


def _table(network: StateDict, name: str) -> TensorDescriptor | None:
    table = network.checkpoint.get(network.prefix.removesuffix("denoise_fn.") + name)
    is_sound = table is not None and table.ndim == 1 and table.unreadable is None
    return table if table and is_sound and 2 <= table.size <= MAX_DIFFUSION_STEPS else None


def _is_sr3s(network: StateDict) -> bool:
    return "noise_level_mlp" in network


def _claims(network: StateDict) -> bool:
    """With SR3's network only its table tells, and the time then differs from SR3's."""
    if _is_sr3s(network):
        return _table(network, "gammas") is not None
    return "cond_embed" in network and "time_embed" not in network


def _stored_betas(network: StateDict) -> Flags:
    """It saves only while training. In float32, the noise is more exact than the signal."""
    table = _table(network, "gammas")
    if table is None:
        return {}
    signal, noise = table.numpy().astype(float), _table(network, "sqrt_recipm1_gammas")
    with np.errstate(all="ignore"):  # Diffusion refuses what comes of an impossible table
        signal = signal if noise is None else 1 / (1 + noise.numpy().astype(float) ** 2)
        betas = 1 - signal / np.append(1, signal[:-1])
    return {"betas": Setting(tuple(betas.tolist()), f"the checkpoint's '{table.name}'")}


def _read(network: StateDict) -> list[Reading]:
    if _is_sr3s(network):
        return sr3.FAMILY.read(network)
    tensors = {k.replace("cond_embed.", "time_embed."): v for k, v in network.tensors.items()}
    return guided_diffusion.FAMILY.read(replace(network, tensors=tensors))


def _recognise(network: StateDict, given: Given) -> Recognised:
    reading, *_ = _read(network)
    structure = reading.structure
    given = replace(given, implied=given.implied | _stored_betas(network))
    configured = janspiry.configured(janspiry.of_palette, given, structure)
    flags, code = configured.flags, CodeBase(PALETTE, sr3.PROCESS)
    if _is_sr3s(network):
        flags = {"num_heads": Setting(1, "SR3's network")} | flags
        code = replace(code, defaults=sr3.PROCESS | sr3.CONVENTIONS)
    configured = janspiry.Configured(flags, configured.steps or _TEST_STEPS)
    found = sr3.resolve_by_signal(code, reading, given, configured, power=1)
    if (task := found.values["palette_task"]) not in janspiry.WITH_HOLES:
        return found
    if structure.in_channels != 2 * structure.out_channels:
        raise ConvertError(
            f"{widths(structure)}, which does not fit Palette's {task}; give --palette_task other"
        )
    return replace(found, model=replace(found.model, kind="inpainter"))


FAMILY = Family(PALETTE, (), _read, _recognise, claims=_claims)
