"""Everything about a model that its GGUF file says, apart from the weights."""

from dataclasses import dataclass, field, replace
from typing import Literal

from convert.architectures.diffusion import Diffusion
from convert.architectures.flags import SAMPLING, Flags
from convert.architectures.structure import Layer, Structure, blocks, layers
from convert.plumbing.errors import ConvertError, MissingFlagsError

FORMAT_VERSION = 2

Kind = Literal["unet", "upsampler", "classifier"]
Value = bool | int | float | str | list[int] | list[float] | list[str]


@dataclass(frozen=True)
class Heads:
    """Attention heads, by level. 0 stands where there is no attention."""

    down: tuple[int, ...]
    middle: int
    up: tuple[int, ...]
    pool: int = 0  # of a classifier's attention pool

    @classmethod
    def of(cls, structure: Structure, head_channels: int, down: int = 1, up: int = 1) -> "Heads":
        """Heads of `head_channels` each, or if that is -1, a fixed number of them."""

        def count(channels: int, heads: int, present: bool) -> int:
            if not present:
                return 0
            if channels % (heads if head_channels == -1 else head_channels):
                split = f"{heads} heads" if head_channels == -1 else f"heads of {head_channels}"
                raise ConvertError(
                    f"attention over {channels} channels cannot be split into {split}; give the "
                    "heads that the model was trained with"
                )
            return heads if head_channels == -1 else channels // head_channels

        levels, head = structure.levels, structure.head
        return cls(
            tuple(count(level.channels, down, level.down_attention) for level in levels),
            count(levels[-1].channels, down, structure.middle_attention),
            tuple(count(level.channels, up, level.up_attention) for level in levels),
            count(levels[-1].channels, down, head is not None and head.pool == "attention"),
        )

    def of_layer(self, name: str) -> int:
        part, depth = name.split(".")[:2]
        return self.middle if part == "middle" else getattr(self, part)[int(depth)]


@dataclass(frozen=True)
class Conventions:
    """Where the families compute differently from the same weights. The defaults are ADM's."""

    sines_first: bool = False
    frequency_shift: float = 0.0
    frequencies: tuple[float, ...] = ()  # of the sinusoid, where they were drawn at random
    label_first: bool = False  # the label is added after the first layer of the embedding
    skip_scale: float = 1.0  # of the sum that ends a block
    norm_epsilon: float = 1e-5
    downsample_padding: int = 1
    heads_outermost: bool = False  # qkv's rows are [head][q, k, v], not [q, k, v][head]
    groups: int = 32  # of each norm, unless that leaves fewer channels in each than this:
    least_group: int = 1
    middle_attention_groups: int | None = None  # where that norm has a count of its own

    def groups_of(self, layer: str) -> int:
        return (layer.startswith("middle.0.attn") and self.middle_attention_groups) or self.groups

    def groups_for(self, norm: Layer) -> int:
        most = self.groups_of(norm.name)
        if self.least_group == 1:  # then too many groups are a mistake
            return most
        return max(1, min(most, norm.shape[0] // self.least_group))


@dataclass(frozen=True)
class Model:
    kind: Kind
    structure: Structure
    height: int  # 0 for a classifier that takes any size
    width: int
    heads: Heads
    conventions: Conventions
    diffusion: Diffusion | None
    low_res_size: int = 0
    settings: Flags = field(default_factory=dict)  # what shapes hide, and where each came from
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.height % (multiple := self.structure.size_multiple) or self.width % multiple:
            raise ConvertError(
                f"the image size {self.width}x{self.height} contradicts the checkpoint, "
                "whose levels "
                f"need a multiple of {multiple}; give the size that the model was trained at"
            )
        for norm in (layer for layer in layers(self.structure) if len(layer.shape) == 1):
            if norm.shape[0] % (groups := self.conventions.groups_for(norm)):
                raise MissingFlagsError(
                    f"{groups} groups do not divide the {norm.shape[0]} channels of a norm; give "
                    "the number that the model was trained with",
                    {"norm_num_groups": "GROUPS"},
                )

    @property
    def image_channels(self) -> int:
        return self.structure.in_channels // (2 if self.kind == "upsampler" else 1)

    def for_sampling(self, flags: Flags) -> "Model":
        """With the sampling flags, which mean the same in every family."""
        if self.diffusion is None:
            return self
        given = {name: flags[name] for name in SAMPLING if name in flags}
        fields = {name.removeprefix("default_"): flag.value for name, flag in given.items()}
        return replace(
            self, diffusion=replace(self.diffusion, **fields), settings=self.settings | given
        )

    def metadata(self) -> dict[str, Value]:
        """The keys of docs/gguf-format.md."""
        structure, body = self.structure, list(blocks(self.structure))
        keys: dict[str, Value] = {
            "format_version": FORMAT_VERSION,
            "kind": self.kind,
            "image.height": self.height,
            "image.width": self.width,
            "image.channels": self.image_channels,
            "unet.in_channels": structure.in_channels,
            "unet.out_channels": structure.out_channels,
            "unet.class_count": structure.class_count,
            "unet.sinusoid_channels": structure.sinusoid_channels,
            "unet.embedding_channels": structure.embedding_channels,
            "unet.frequency_shift": float(self.conventions.frequency_shift),
            "unet.norm_epsilon": float(self.conventions.norm_epsilon),
            "unet.output_groups": self.conventions.groups_for(
                Layer("output.norm", (body[-1].channels,))
            ),
            "unet.least_group": self.conventions.least_group,
            "unet.skip_scale": self.conventions.skip_scale,
            "unet.resampling": structure.variant.resampling,
            "unet.label_first": self.conventions.label_first,
            "unet.scale_shift": structure.scale_shift,
            "unet.downsample_padding": self.conventions.downsample_padding,
            "blocks.name": [block.name for block in body],
            "blocks.kind": [str(block.kind) for block in body],
            "blocks.channels": [block.channels for block in body],
            "blocks.heads": [
                self.heads.of_layer(block.name) if "attention" in block.kind else 0
                for block in body
            ],
            "blocks.groups": [self.conventions.groups_of(block.name) for block in body],
            "blocks.resize": [str(block.resize) for block in body],
            "blocks.skip": [str(block.skip) for block in body],
        }
        if self.conventions.frequencies:
            keys["unet.frequencies"] = list(self.conventions.frequencies)
        if self.kind == "upsampler":
            keys["upsampler.low_res_size"] = self.low_res_size
        if structure.head is not None:
            keys["classifier.pool"] = structure.head.pool
            keys["classifier.pool_heads"] = self.heads.pool
            keys["classifier.hidden_channels"] = structure.head.hidden_channels
        if self.diffusion is not None:
            keys |= {
                f"diffusion.{name}": value for name, value in self.diffusion.metadata().items()
            }
        return {f"adm.{name}": value for name, value in keys.items()}
