"""From a network's tensors and its flags or configurations to a model."""

from dataclasses import dataclass, replace

from convert.architectures import classifier, diffusers, from_flags
from convert.architectures.flags import Flags
from convert.architectures.inference import readings
from convert.architectures.mapping import MappedTensor, map_tensors
from convert.architectures.model import Model
from convert.architectures.source import Network
from convert.architectures.structure import Structure


@dataclass(frozen=True)
class Recognised:
    model: Model
    tensors: list[MappedTensor]


def _for_sampling(model: Model, flags: Flags) -> Model:
    if model.diffusion is None or (clip := flags.get("clip_denoised")) is None:
        return model
    diffusion = replace(model.diffusion, clip_denoised=clip.value)
    return replace(model, diffusion=diffusion, settings=model.settings | {"clip_denoised": clip})


def recognise(network: Network, flags: Flags) -> Recognised:
    found = {reading.structure: reading.tensors for reading in readings(network)}
    structure = classifier.choose_structure(list(found), flags)
    if structure.head is not None:
        model = classifier.classifier_model(structure, structure.head, flags)
    else:
        model = from_flags.diffusion_model(structure, network.family, flags)
    return Recognised(_for_sampling(model, flags), list(map_tensors(model, found[structure])))


def recognise_diffusers(
    network: Network, unet: diffusers.ConfigFile, scheduler: diffusers.ConfigFile, flags: Flags
) -> Recognised:
    diffusers.check_unet_config(unet)
    (reading,) = readings(network)
    model = diffusers.diffusers_model(reading.structure, unet, scheduler)
    return Recognised(_for_sampling(model, flags), list(map_tensors(model, reading.tensors)))


def describe(structure: Structure, family: str, kind: str) -> str:
    """One line on what the shapes reveal."""
    levels, head = structure.levels, structure.head
    if head is not None:
        role = f"classifier, {structure.out_channels} classes, {head.pool} pool"
    else:
        classes = f"{structure.class_count} classes" if structure.class_count else "unconditional"
        role = f"{'upsampler' if kind == 'upsampler' else 'UNet'}, {classes}"
    widths = "-".join(str(level.channels) for level in levels)
    blocks = "/".join(dict.fromkeys(str(level.blocks) for level in levels))
    return f"{family} {role}, widths {widths}, depth {blocks}"


def describe_network(network: Network) -> str:
    """What the shapes alone say, for a listing."""
    structure = classifier.choose_structure(
        [reading.structure for reading in readings(network)], {}
    )
    kind = "classifier" if structure.head else from_flags.kind_of(structure, {})
    text = describe(structure, network.family, kind)
    published = None if structure.head else from_flags.find_published(structure, network.family)
    return f"{text}; the shapes of {published.name}" if published else text
