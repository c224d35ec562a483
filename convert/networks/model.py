"""Everything that a GGUF file says of a model."""

from dataclasses import dataclass
from typing import Literal

from convert.networks.diffusion import Diffusion
from convert.networks.program import Key, MappedTensor, Program
from convert.networks.structure import Structure
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError

FORMAT_VERSION = 3

Kind = Literal["unet", "upsampler", "classifier", "conditioned", "inpainter"]


@dataclass(frozen=True)
class Autoencoder:
    """Its programs hold the latent's scale. A job that never encodes has no encoder."""

    decoder: Program
    encoder: Program | None = None
    codes: MappedTensor | None = None  # 'decoder.codes', flat: [channel][code]

    @property
    def programs(self) -> dict[str, Program]:
        return {"decoder": self.decoder} | ({"encoder": self.encoder} if self.encoder else {})


@dataclass(frozen=True)
class Model:
    kind: Kind
    unet: UNet
    height: int  # 0 for a classifier that takes any size
    width: int
    diffusion: Diffusion | None
    condition_channels: int = 0  # of the network's inputs, after the noisy ones
    low_res_size: int = 0
    enlarging: Literal["bilinear", "bicubic"] = "bilinear"  # of an upsampler's small picture
    null_class: int | None = None  # the empty one of classifier-free guidance
    autoencoder: Autoencoder | None = None  # with one, the sizes and channels are the latent's
    condition_scale: float = 1.0  # of the latent that an inpainter is shown
    data_range: tuple[float, ...] = (-1.0, 1.0)  # black and white, as the network has them
    condition_range: tuple[float, ...] = ()  # the same for the condition, where it differs
    rounds: bool = False  # its family's code rounds floats to bytes, and does not truncate them

    def __post_init__(self) -> None:
        if self.height % (multiple := self.structure.size_multiple) or self.width % multiple:
            raise ConvertError(
                f"the image size {self.width}x{self.height} contradicts the checkpoint, whose "
                f"levels need a multiple of {multiple}; give the size that the model was trained at"
            )
        if self.condition_range and self.kind != "conditioned":
            raise ConvertError(
                "the model takes no condition of its own; leave --condition_range out"
            )
        if self.null_class is not None and not 1 < self.structure.class_count > self.null_class:
            raise ConvertError(
                f"--null_class {self.null_class} contradicts the checkpoint, which has "
                f"{self.structure.class_count} classes, counted from 0; give the class that stood "
                "for none in training"
            )

    @property
    def structure(self) -> Structure:
        return self.unet.structure

    @property
    def image_channels(self) -> int:
        return self.structure.in_channels - self.condition_channels

    @property
    def programs(self) -> dict[str, Program]:
        own = {"classifier" if self.kind == "classifier" else "denoiser": self.unet.program}
        return own | (self.autoencoder.programs if self.autoencoder else {})

    @property
    def tensors(self) -> list[MappedTensor]:
        codes = [self.autoencoder.codes] if self.autoencoder and self.autoencoder.codes else []
        return [t for program in self.programs.values() for t in program.tensors.values()] + codes

    def keys(self) -> dict[str, Key]:
        """Those of docs/gguf-format.md."""
        keys: dict[str, Key] = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "image.height": self.height,
            "image.width": self.width,
            "image.channels": self.image_channels,
            "image.range": [*map(float, self.data_range)],
            "image.rounds": self.rounds,
        }
        for network, program in self.programs.items():
            keys |= {f"{network}.{name}": value for name, value in program.keys().items()}
        if self.kind == "upsampler":
            keys["upsampler.low_res_size"] = self.low_res_size
            keys["upsampler.filter"] = self.enlarging
        if self.kind == "conditioned":
            keys["condition.range"] = [*map(float, self.condition_range or self.data_range)]
        if self.condition_scale != 1:
            keys["inpainter.condition_scale"] = self.condition_scale
        if self.null_class is not None:
            keys["null_class"] = self.null_class
        if self.autoencoder:
            codes = self.autoencoder.codes
            keys["decoder.codes"] = codes.shape[0] // self.image_channels if codes else 0
        if self.diffusion is not None:
            keys |= {f"diffusion.{name}": value for name, value in self.diffusion.keys().items()}
            if self.kind == "conditioned" and self.diffusion.betas:
                # Without its pictures we cannot measure whether it is weak, and most are.
                keys["diffusion.sampler"] = self.diffusion.sampler or "ddpm"
        return {f"adm.{name}": value for name, value in keys.items()}
