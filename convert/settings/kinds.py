"""What a network's input and output channels say of its job."""

from convert.networks.model import Kind
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.values import Flags

RGB = 3


def conditioned(structure: Structure, remedy: str = "") -> ConvertError:
    return ConvertError(
        f"the network takes {structure.in_channels} channels and gives {structure.out_channels}, "
        "so it is conditioned on extra input channels, which is not supported; "
        f"{remedy}only --raw can convert it"
    )


def kind_of(structure: Structure, flags: Flags) -> Kind:
    """An upsampler takes two images. With a learned variance, it also gives two."""
    inputs, outputs = structure.in_channels, structure.out_channels
    said_to_upsample = "large_size" in flags or "small_size" in flags
    if outputs == 2 * inputs:
        return "unet"
    if inputs == outputs:
        if "learn_sigma" in flags:
            takes_two = flags["learn_sigma"].value
        else:
            takes_two = said_to_upsample or (inputs == 2 * RGB and "in_channels" not in flags)
        if inputs % 2 or not takes_two:
            return "unet"
    elif inputs != 2 * outputs:
        raise conditioned(structure)
    if said_to_upsample or (inputs == 2 * RGB and "image_size" not in flags):
        return "upsampler"
    raise conditioned(structure, "an upsampler needs --large_size and --small_size, and otherwise ")


def learns_sigma(structure: Structure, kind: str) -> bool:
    return structure.out_channels == structure.in_channels * (1 if kind == "upsampler" else 2)


def size_flag(kind: str) -> str:
    return "large_size" if kind == "upsampler" else "image_size"
