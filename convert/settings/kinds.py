"""What a network's input and output channels say of its job."""

from dataclasses import dataclass

from convert.networks.model import Kind
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.values import Flags, values_of

RGB = 3


@dataclass(frozen=True)
class Job:
    kind: Kind
    channels: int  # of the noisy image. The other inputs are a condition.
    learns_sigma: bool
    is_in_doubt: bool = False  # half of the outputs may be a variance after all

    @property
    def size_flag(self) -> str:
        return "large_size" if self.kind == "upsampler" else "image_size"


def widths(structure: Structure) -> str:
    return f"the network takes {structure.in_channels} channels and gives {structure.out_channels}"


def job_of(structure: Structure, flags: Flags, has_upsamplers: bool = True) -> Job:
    """A learned variance doubles the outputs, and a condition adds to the inputs."""
    inputs, outputs, said = structure.in_channels, structure.out_channels, values_of(flags)
    upsamples = "large_size" in said or "small_size" in said
    learned = said.get("learn_sigma")
    if learned is None and "model_var_type" in said:
        learned = said["model_var_type"].startswith("learned")
    is_two_pictures = has_upsamplers and inputs == 2 * RGB and outputs in (RGB, inputs)
    if outputs % 2:
        learns = False
    elif outputs > inputs:
        learns = True
    elif learned is not None and ("learn_sigma" in said or outputs < inputs):
        learns = learned
    elif upsamples or (is_two_pictures and "in_channels" not in said):
        learns = outputs == inputs
    elif outputs == inputs:
        learns = "condition" in said
    else:
        return Job("conditioned", outputs, learns_sigma=False, is_in_doubt=True)
    channels = outputs // 2 if learns else outputs
    if channels > inputs:
        raise ConvertError(f"{widths(structure)}, which no diffusion does; only --raw converts it")
    if channels == inputs:
        if "condition" in said:
            raise ConvertError(
                f"{widths(structure)}, so none is a condition; leave --condition out"
            )
        return Job("unet", channels, learns)
    is_usual = is_two_pictures and said.keys().isdisjoint(("image_size", "condition"))
    is_upsampler = inputs == 2 * channels and (upsamples or is_usual)
    return Job("upsampler" if is_upsampler else "conditioned", channels, learns)
