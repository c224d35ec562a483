"""Everything that a GGUF file says of a model."""

from dataclasses import dataclass
from typing import Literal

from convert.networks.diffusion import Diffusion
from convert.networks.program import Key, MappedTensor
from convert.networks.structure import Structure
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError

FORMAT_VERSION = 3

Kind = Literal["unet", "upsampler", "classifier"]


@dataclass(frozen=True)
class Model:
    kind: Kind
    unet: UNet
    height: int  # 0 for a classifier that takes any size
    width: int
    diffusion: Diffusion | None
    low_res_size: int = 0
    data_range: tuple[float, ...] = (-1.0, 1.0)  # black and white, as the network has them
    rounds: bool = False  # its family's code rounds floats to bytes, and does not truncate them

    def __post_init__(self) -> None:
        if self.height % (multiple := self.structure.size_multiple) or self.width % multiple:
            raise ConvertError(
                f"the image size {self.width}x{self.height} contradicts the checkpoint, whose "
                f"levels need a multiple of {multiple}; give the size that the model was trained at"
            )

    @property
    def structure(self) -> Structure:
        return self.unet.structure

    @property
    def image_channels(self) -> int:
        return self.structure.in_channels // (2 if self.kind == "upsampler" else 1)

    @property
    def tensors(self) -> list[MappedTensor]:
        return list(self.unet.program.tensors.values())

    def keys(self) -> dict[str, Key]:
        """Those of docs/gguf-format.md."""
        network = "classifier" if self.kind == "classifier" else "denoiser"
        keys: dict[str, Key] = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "image.height": self.height,
            "image.width": self.width,
            "image.channels": self.image_channels,
            "image.range": [*map(float, self.data_range)],
            "image.rounds": self.rounds,
            **{f"{network}.{name}": value for name, value in self.unet.program.keys().items()},
        }
        if self.kind == "upsampler":
            keys["upsampler.low_res_size"] = self.low_res_size
        if self.diffusion is not None:
            keys |= {f"diffusion.{name}": value for name, value in self.diffusion.keys().items()}
        return {f"adm.{name}": value for name, value in keys.items()}
