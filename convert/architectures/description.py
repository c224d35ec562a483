"""One line on a network, for summaries and listings."""

from convert.architectures import classifier
from convert.architectures.identity import with_same_shapes
from convert.architectures.inference import readings
from convert.architectures.kinds import kind_of
from convert.architectures.state_dict import StateDict
from convert.architectures.structure import Structure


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


def describe_network(network: StateDict) -> str:
    """What the shapes alone say, for a listing."""
    structure = classifier.choose_structure(
        [reading.structure for reading in readings(network)], {}
    )
    kind = "classifier" if structure.head else kind_of(structure, {})
    text = describe(structure, network.family.name, kind)
    published = None if structure.head else with_same_shapes(structure, network.family.published)
    return f"{text}; the shapes of {published.name}" if published else text
