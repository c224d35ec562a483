"""Finds the network among whatever else a checkpoint holds."""

import re
from dataclasses import dataclass, replace

from convert.containers.descriptor import Tensors
from convert.families import (
    compvis,
    consistency,
    ddpm,
    diffusers,
    edm,
    guided_diffusion,
    monai,
    palette,
    sr3,
    unsupported,
)
from convert.families.family import Family
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import ConvertError, some_of
from convert.settings import classifier
from convert.settings.given import Given, Recognised
from convert.settings.identity import with_same_shapes
from convert.settings.kinds import job_of
from convert.settings.table import MAX_DIFFUSION_STEPS
from convert.settings.values import Flags, Setting

_FAMILIES = (
    *(guided_diffusion.FAMILY, diffusers.FAMILY, ddpm.FAMILY, edm.FAMILY, sr3.FAMILY),
    *(monai.FAMILY, palette.FAMILY, consistency.FAMILY, compvis.FAMILY),  # the first claim holds
)
_TORCHCFM = {"net_model", "ema_model"}


@dataclass(frozen=True)
class Selected:
    family: Family
    network: StateDict
    notes: list[str]  # on how it was chosen
    implied: Flags  # by what else the checkpoint holds

    def recognise(self, given: Given) -> Recognised:
        given = replace(given, implied=given.implied | self.implied)
        found = self.family.recognise(self.network, given)
        return replace(found, notes=[*self.notes, *found.notes])

    def describe(self) -> str:
        """What the shapes alone say, for a listing."""
        structure = classifier.choose_reading(self.family.read(self.network), {}).structure
        if structure.pool:
            return structure.describe(self.family.name, "classifier")
        either = (
            {"learn_sigma": Setting(False, "")}
            if structure.out_channels < structure.in_channels
            else {}
        )
        job = job_of(structure, either, self.family is guided_diffusion.FAMILY)
        text = structure.describe(self.family.name, job.kind)
        published = with_same_shapes(structure, self.family.published)
        return f"{text}; the shapes of {published.name}" if published else text


def under_key(tensors: Tensors, key: str | None) -> Tensors:
    """The tensors at or below a path of keys and indices, under their full names."""
    if key is None:
        return tensors
    path = key.removesuffix(".") + "."
    chosen = {name: tensor for name, tensor in tensors.items() if f"{name}.".startswith(path)}
    if not chosen:
        keys = dict.fromkeys(name.partition(".")[0] for name in tensors)
        raise ConvertError(
            f"no tensor lies under --key '{key}'; the first keys are {some_of(keys, 12)}"
        )
    return chosen


def _prefixes(tensors: Tensors) -> dict[str, Family]:
    return {
        name.removesuffix(marker): family
        for name in tensors
        for family in _FAMILIES
        for marker in family.markers
        if name == marker or name.endswith(f".{marker}")
    }


def _ema_mentions(prefix: str) -> int:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", prefix)
    words = re.findall("[a-z]+", spaced.lower())
    denied = not {"no", "non", "not", "without", "online"}.isdisjoint(words)
    return 0 if denied else words.count("ema")


def _choose(prefixes: list[str], key: str | None) -> tuple[str, list[str]]:
    """The prefix, and a note if it took a choice."""
    if len(prefixes) == 1:
        return prefixes[0], []
    if key is not None and (exact := f"{key.removesuffix('.')}.".lstrip(".")) in prefixes:
        return exact, []
    keys = {prefix: f"'{prefix.removesuffix('.')}'" for prefix in prefixes}
    most = max(map(_ema_mentions, prefixes))
    named = [prefix for prefix in prefixes if _ema_mentions(prefix) == most]
    if len(named) > 1:
        raise ConvertError(
            f"it holds {len(prefixes)} networks, under {some_of(keys.values(), 12)}; choose one "
            "with --key"
        )
    others = some_of(text for prefix, text in keys.items() if prefix != named[0])
    return named[0], [f"took the EMA weights under {keys[named[0]]}, not {others}; --key chooses"]


def _shadow_lists(tensors: Tensors) -> list[str]:
    """The keys of the unnamed lists in which diffusers' EMAModel and torch_ema keep weights."""
    return [name[:-2] for name in tensors if f".{name}".endswith(".shadow_params.0")]


def _from_shadows(own: Tensors, everything: Tensors, key: str, prefix: str) -> Tensors:
    """The list is in the order of the network's parameters."""
    shadows = under_key(everything, key)
    ordered = [shadows.get(f"{key}.{i}") for i in range(len(shadows))]
    if [tensor and tensor.shape for tensor in ordered] != [tensor.shape for tensor in own.values()]:
        raise ConvertError(
            f"the EMA weights under '{key}' do not fit the network beside them; give "
            f"--key '{prefix.removesuffix('.')}' to take that network's own weights"
        )
    return {name: shadows[f"{key}.{i}"] for i, name in enumerate(own)}


def _stored_betas(outside: Tensors) -> Flags:
    """A module around the network often keeps its schedule. Copies of it must agree."""
    tables = {
        name: tuple(tensor.numpy().astype(float).tolist())
        for name, tensor in outside.items()
        if name.rpartition(".")[2] == "betas" and tensor.ndim == 1 and tensor.unreadable is None
        if 2 < tensor.size <= MAX_DIFFUSION_STEPS  # an optimiser has two
    }
    if len(set(tables.values())) != 1:
        return {}
    name, betas = next(iter(tables.items()))
    return {"betas": Setting(betas, f"the checkpoint's '{name}'")}


def select_network(everything: Tensors, key: str | None = None) -> Selected:
    everything = compvis.with_named_average(everything)
    tensors = under_key(everything, key or None)
    shadows = _shadow_lists(tensors) if key != "" else []
    families = _prefixes(tensors) or (_prefixes(everything) if shadows else {})
    if not families:
        raise unsupported.no_network(tensors, bool(_shadow_lists(tensors)))
    prefix, notes = _choose(list(families), key)
    others = [*_prefixes(everything), *_shadow_lists(everything)]
    nested = tuple(other for other in others if other != prefix and other.startswith(prefix))
    own: Tensors = {
        name.removeprefix(prefix): tensor
        for name, tensor in everything.items()
        if name.startswith(prefix) and not name.startswith(nested)
    }
    marked = families[prefix]
    if shadows and not _ema_mentions(prefix):
        chosen, _ = _choose([f"{name}." for name in shadows], key)
        own = _from_shadows(own, everything, chosen[:-1], prefix)
        notes = [f"took the EMA weights under '{chosen[:-1]}', not '{prefix[:-1]}'; --key chooses"]
        prefix = chosen
    implied = _stored_betas(
        {k: v for k, v in everything.items() if k.removeprefix(prefix) not in own}
    )
    network = StateDict(prefix, own, everything)
    family = next((family for family in _FAMILIES if family.claims(network)), marked)
    takes_all = family is compvis.FAMILY  # whose autoencoder lies beside its network
    unsupported.refuse_lookalikes(network, may_be_latent=takes_all)
    if not takes_all and (outside := len(everything) - len(own)):
        notes.append(f"left out {outside} tensors that lie outside '{prefix.removesuffix('.')}'")
    if family is guided_diffusion.FAMILY and {o.partition(".")[0] for o in others} == _TORCHCFM:
        implied["prediction"] = Setting("flow", "torchcfm's wrapper")
        notes.append("a flow is taken to be straight, as all of torchcfm's are but `si`")
    return Selected(family, network, notes, implied)
