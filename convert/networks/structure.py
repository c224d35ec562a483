"""What a UNet's shapes reveal, which settings are compared with. Its walk fills this in."""

from dataclasses import dataclass, field
from typing import Literal

from convert.plumbing.errors import ConvertError

Resampling = Literal["none", "pool", "conv", "block"]


@dataclass
class Level:
    channels: int = 0
    blocks: int = 0  # on the way down
    down_attention: bool = False
    up_attention: bool = False
    downsample: Resampling = "none"  # to the next coarser level
    upsample: Resampling = "none"  # to the next finer level


@dataclass
class Structure:
    in_channels: int = 0
    out_channels: int = 0  # a classifier's classes
    class_count: int = 0  # labels that the network takes; 0 if unconditional
    sinusoid_channels: int = 0
    embedding_channels: int = 0
    scale_shift: bool = False
    middle_attention_norm: bool = False
    norm_divisor: int = 0  # the greatest that all norms' channels have
    levels: list[Level] = field(default_factory=list)  # the finest first
    attentions: dict[str, int] = field(default_factory=dict)  # the channels of each, by our name
    pool: str = ""  # a classifier has this in place of the way up
    tokens: int = 0  # of an attention pool: the pixels, and their mean

    @property
    def middle_attention(self) -> bool:
        return "middle.0.attn" in self.attentions

    @property
    def size_multiple(self) -> int:
        return 1 << len(self.levels) - 1

    @property
    def channel_mult(self) -> tuple[float, ...]:
        return tuple(level.channels / self.sinusoid_channels for level in self.levels)

    @property
    def attention_factors(self) -> set[int]:
        """The downsampling factors of the levels that have attention."""
        return {1 << depth for depth, level in enumerate(self.levels) if level.down_attention}

    def depth_of(self, layer: str) -> int:
        way, depth, *_ = layer.split(".")
        return len(self.levels) - 1 if way == "middle" else int(depth)

    def heads(self, widths: int | tuple[int, ...], down: int = 1, up: int = 1) -> dict[str, int]:
        """Of each attention: heads of this width, or its level's, or if -1, a fixed number."""

        def count(name: str, channels: int, heads: int) -> int:
            head_channels = widths if isinstance(widths, int) else widths[self.depth_of(name)]
            if not head_channels or channels % (heads if head_channels == -1 else head_channels):
                split = f"{heads} heads" if head_channels == -1 else f"heads of {head_channels}"
                raise ConvertError(
                    f"attention over {channels} channels cannot be split into {split}; give the "
                    "heads that the model was trained with"
                )
            return heads if head_channels == -1 else channels // head_channels

        return {
            name: count(name, channels, up if name.startswith("up.") else down)
            for name, channels in self.attentions.items()
        }

    def describe(self, family: str, kind: str) -> str:
        if self.pool:
            role = f"classifier, {self.out_channels} classes, {self.pool} pool"
        else:
            none = "unconditional" if kind in ("unet", "upsampler") else "no classes"
            classes = f"{self.class_count} classes" if self.class_count else none
            role = {"unet": "UNet", "conditioned": "UNet conditioned on a picture"}.get(kind, kind)
            role += f", {classes}"
        widths = "-".join(str(level.channels) for level in self.levels)
        blocks = "/".join(dict.fromkeys(str(level.blocks) for level in self.levels))
        return f"{family} {role}, widths {widths}, depth {blocks}"
