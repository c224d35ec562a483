"""The blocks that UNets are made of. A family's `forward` calls them in its own order.

They give each layer our name, keep the skip connections, and fold the family's conventions into
the weights, so that the runner knows only one.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from convert.networks.program import Program, Value, outside_limits
from convert.networks.state_dict import StateDict
from convert.networks.structure import Level, Resampling, Structure
from convert.plumbing.errors import ConvertError

MAX_LEVELS = 12
Members = Mapping[str, tuple[str, ...]]  # where a block keeps a layer, perhaps in several pieces


@dataclass(frozen=True)
class Conventions:
    """What the same weights may be run with. The defaults are ADM's."""

    heads: Mapping[str, int] = field(default_factory=dict)  # by our name; otherwise one
    heads_outermost: bool = False  # qkv's rows are [head][q, k, v], not [q, k, v][head]
    sines_first: bool = False
    frequency_shift: float = 0.0
    frequencies: tuple[float, ...] = ()  # of the sinusoid, where they were drawn at random
    label_first: bool = False  # the label is added after the first layer of the embedding
    skip_scale: float = 1.0  # of the sum that ends a block
    norm_epsilon: float = 1e-5
    downsample_padding: int = 1
    leading_condition: int = 0  # so many of the input's channels come before the noisy ones
    groups: int = 32  # of each norm, unless that leaves fewer channels in each than this:
    least_group: int = 1
    middle_attention_groups: int | None = None  # where that norm has a count of its own

    def groups_of(self, layer: str, channels: int) -> int:
        most = (layer == "middle.0.attn.norm" and self.middle_attention_groups) or self.groups
        if self.least_group == 1:  # then too many groups are a mistake
            return most
        return max(1, min(most, channels // self.least_group))

    def frequencies_of(self, channels: int) -> list[float]:
        """In float32 and in PyTorch's order, since one rounding can move an angle by 6e-5."""
        half = np.arange(channels // 2, dtype=np.float32)
        span = np.float32(len(half)) - np.float32(self.frequency_shift)
        exponents = np.float32(-math.log(10000)) * half / span
        usual = np.exp(exponents.astype(np.float64)).astype(np.float32)
        return list(self.frequencies or usual.tolist())


class UNet:
    def __init__(self, network: StateDict, members: Members, conventions: Conventions) -> None:
        self.network, self.conventions = network, conventions
        self.program, self.structure = Program(network), Structure()
        self.skips: list[Value] = []
        self.modules: dict[str, str] = {}  # of each block and norm, by our name
        self._members = members
        self._depth = self._block = 0
        self._absent: dict[str, str] = {}  # a tensor that is lacking, by what would have needed it

    def embed(self, first: str, second: str, label: str | None = None, silu: bool = True) -> None:
        """The time, and the class if there is such a table. `silu` ends it."""
        program, ours, found = self.program, self.conventions, self.structure
        width = found.embedding_channels = self.network.length(f"{first}.weight", 0)
        channels = found.sinusoid_channels = self.network.length(f"{first}.weight", 1)
        if channels < 4:
            raise outside_limits("4 channels or more for the time")
        h, row = program.time(channels, ours.frequencies_of(channels)), None
        if label and label in self.network:
            row = program.label("label", label, width)
            found.class_count = program.tensors["label.weight"].shape[0]
        early, late = (row, None) if ours.label_first else (None, row)
        h = program.apply("silu", program.conv(h, "time.0", first, addend=early))
        h = program.conv(h, "time.1", second, outputs=width if silu else None, addend=late)
        self.embedding = program.apply("silu", h) if silu else h
        if ours.sines_first:
            program.fold("time.0.weight", roll=(channels // 2 * 2, channels // 2))

    def enter(self, module: str) -> Value:
        self.structure.in_channels = self.network.length(f"{module}.weight", 1)
        self.structure.levels.append(Level())
        self._pyramid = self.program.image(self.structure.in_channels)
        x = self.program.conv(self._pyramid, "input", module, size=3)
        if leading := self.conventions.leading_condition:
            self.program.fold("input.weight", roll=(self.structure.in_channels, -leading))
        return self._saved(x)

    def down(self, x: Value, residual: str, attention: str | None) -> Value:
        """A block on the way down. Its attention may be absent, but then in its whole level."""
        level, name = self._level, f"down.{self._depth}.{self._level.blocks}"
        x = self.residual(x, f"{name}.res", residual, width=level.channels)
        level.channels, level.blocks = x.channels, level.blocks + 1
        x, level.down_attention = self._attention_of_level(x, name, attention, level.down_attention)
        return self._saved(x)

    def descend(self, x: Value, module: str, conv: str = "", pyramid: str | None = None) -> Value:
        """`module` is a block, or it or its member `conv` a convolution, or else there is none."""
        name, level = f"down.{self._depth}", self._level
        self._require_blocks(level.blocks > 0, module)
        x, level.downsample = self._resampled(x, f"{name}.resample", module, conv, "downsample")
        if pyramid:
            was_before = "down.0.pyramid.weight" in self.program.tensors
            self._all_or_none("pyramid", f"{pyramid}.weight", pyramid in self.network, was_before)
        if pyramid and pyramid in self.network:  # of the input, through one of these at each level
            x = self._pyramid = self._summed(
                self._pyramid, f"{name}.pyramid", pyramid, x, size=6, stride=2
            )
        self._depth += 1
        self.structure.levels.append(Level())
        if self._depth == MAX_LEVELS:
            raise outside_limits(f"{MAX_LEVELS} levels")
        return self._saved(x)

    def middle(
        self, x: Value, first: str, attention: str, second: str, may_lack: bool = False
    ) -> Value:
        """With `may_lack`, the attention or its norm may be absent."""
        self._require_blocks(self._level.blocks > 0, first)
        x = self.residual(x, "middle.0.res", first, width=x.channels)
        if not may_lack or self._has(attention, "qkv", "out"):
            self.structure.middle_attention_norm = not may_lack or self._has(attention, "norm")
            x = self.attention(x, "middle.0.attn", attention, self.structure.middle_attention_norm)
        return self.residual(x, "middle.1.res", second, width=x.channels)

    def up(self, x: Value, residual: str, attention: str | None) -> Value:
        """A block on the way up, which also takes the latest skip connection."""
        level, name = self._level, f"up.{self._depth}.{self._block}"
        self._require_blocks(self._block <= level.blocks, residual)
        self._block += 1
        x = self.program.concat(x, self.skips.pop())
        x = self.residual(x, f"{name}.res", residual, width=level.channels)
        x, level.up_attention = self._attention_of_level(x, name, attention, level.up_attention)
        return x

    def ascend(self, x: Value, module: str, conv: str = "") -> Value:
        self._require_blocks(self._depth > 0 and self._block > self._level.blocks, module)
        name = f"up.{self._depth}.resample"
        x, self._level.upsample = self._resampled(x, name, module, conv, "upsample")
        self._depth, self._block = self._depth - 1, 0
        return x

    def leave(self, x: Value, norm: str, conv: str) -> Value:
        self._require_blocks(not self.skips, norm)
        x = self.program.conv(self.norm(x, "output.norm", norm), "output.conv", conv, size=3)
        self.structure.out_channels = x.channels
        return x

    def norm(
        self, x: Value, name: str, module: str, silu: bool = True, modulation: Value | None = None
    ) -> Value:
        ours, self.modules[name] = self.conventions, module
        self.structure.norm_divisor = math.gcd(self.structure.norm_divisor, x.channels)
        groups = ours.groups_of(name, x.channels)
        return self.program.norm(x, name, module, groups, ours.norm_epsilon, silu, modulation)

    def residual(self, x: Value, name: str, module: str, width: int = 0, resize: str = "") -> Value:
        program, found, self.modules[name] = self.program, self.structure, module

        def at(member: str) -> tuple[str, str]:
            return f"{name}.{member}", self._modules(module, member)[0]

        def resized(h: Value, blur: str | None = None) -> Value:
            """A blur is a convolution at the larger size."""
            h = program.apply(resize, h) if resize == "upsample" else h
            h = program.conv(h, *at(blur), size=3, outputs=width) if blur else h
            return program.apply(resize, h) if resize == "downsample" else h

        is_blurred = bool(resize) and self._has(module, "blur")
        h = resized(self.norm(x, *at("norm1")), "blur" if is_blurred else None)
        width = width or self.network.length(at("conv1")[1] + ".weight", 0)
        if name == "down.0.0.res":
            found.scale_shift = self.network.length(at("time")[1] + ".weight", 0) == 2 * width
        time = program.conv(self.embedding, *at("time"), outputs=width * (1 + found.scale_shift))
        added, modulation = (None, time) if found.scale_shift else (time, None)
        h = program.conv(h, *at("conv1"), size=3, outputs=width, addend=added)
        h = self.norm(h, *at("norm2"), modulation=modulation)
        skip = resized(x, "skip" if is_blurred else None)
        if not is_blurred and (x.channels != width or self._has(module, "skip")):
            skip = program.conv(skip, *at("skip"), outputs=width)
        if is_scaled := f"{name}.skip.weight" in program.tensors:
            self._scale(f"{name}.skip")
        return self._summed(h, *at("conv2"), skip, is_scaled, size=3)

    def attention(self, x: Value, name: str, module: str, has_norm: bool = True) -> Value:
        (norm,), (out,) = self._modules(module, "norm"), self._modules(module, "out")
        self.modules[name] = module
        h = self.norm(x, f"{name}.norm", norm, silu=False) if has_norm else x
        h = self.attend(h, name, *self._modules(module, "qkv"))
        if self.conventions.heads_outermost:
            heads = self.conventions.heads.get(name, 1)
            width, starts = x.channels // heads, qkv_starts(x.channels, heads)
            for tensor in (f"{name}.qkv.weight", f"{name}.qkv.bias"):
                (rows,) = self.program.tensors[tensor].parts
                self.program.fold(tensor, parts=tuple(rows[i : i + width] for i in starts))
        return self._summed(h, f"{name}.out", out, x)

    def attend(self, x: Value, name: str, *qkv: str) -> Value:
        self.structure.attentions[name] = x.channels
        x = self.program.conv(x, f"{name}.qkv", *qkv, outputs=3 * x.channels)
        return self.program.attention(x, self.conventions.heads.get(name, 1))

    @property
    def _level(self) -> Level:
        return self.structure.levels[self._depth]

    def _modules(self, block: str, member: str) -> list[str]:
        return [f"{block}.{piece}" for piece in self._members.get(member, (member,))]

    def _has(self, block: str, *members: str) -> bool:
        return any(m in self.network for member in members for m in self._modules(block, member))

    def _saved(self, x: Value) -> Value:
        self.skips.append(x)
        return x

    def _scale(self, layer: str) -> None:
        for part in ("weight", "bias"):
            self.program.fold(f"{layer}.{part}", scale=self.conventions.skip_scale)

    def _summed(
        self, x: Value, name: str, module: str, addend: Value, is_scaled: bool = False, **how: int
    ) -> Value:
        """(The layer of x, plus the addend) times the skip scale, which the addend may have."""
        scale = 1 if is_scaled else self.conventions.skip_scale
        x = self.program.conv(
            x, name, module, outputs=addend.channels, addend=addend, addend_scale=scale, **how
        )
        self._scale(name)
        return x

    def _require_blocks(self, are_there: bool, before: str) -> None:
        if not are_there:
            raise ConvertError(
                f"a block is missing before '{self.network.prefix}{before}'; convert a checkpoint "
                "that holds the whole network"
            )

    def _all_or_none(self, part: str, tensor: str, is_here: bool, was_before: bool) -> None:
        """A part that only some of its places have is a sign of damage."""
        if not is_here:
            self._absent.setdefault(part, tensor)
        if part in self._absent and (is_here or was_before):
            raise self.network.missing(self._absent[part])

    def _attention_of_level(
        self, x: Value, block: str, module: str | None, was_before: bool
    ) -> tuple[Value, bool]:
        if module is None:
            return x, was_before
        is_here, qkv = self._has(module, "qkv", "out"), self._modules(module, "qkv")[0]
        self._all_or_none(block.rpartition(".")[0], f"{qkv}.weight", is_here, was_before)
        return self.attention(x, f"{block}.attn", module) if is_here else x, is_here

    def _resampled(
        self, x: Value, name: str, module: str, conv: str, way: str
    ) -> tuple[Value, Resampling]:
        is_block, first = self._has(module, "conv1", "conv2"), self.structure.levels[0].downsample
        conv = f"{module}.{conv}" if conv else module
        is_here = is_block or conv in self.network
        self._all_or_none("resampling", f"{conv}.weight", is_here, first in ("conv", "block"))
        if is_block:
            return self.residual(x, name, module, x.channels, way), "block"
        if not is_here:
            return self.program.apply(way, x), "pool"
        if way == "upsample":
            x, how = self.program.apply(way, x), {}
        else:
            how = {"stride": 2, "padding": self.conventions.downsample_padding}
        return self.program.conv(x, name, conv, size=3, outputs=x.channels, **how), "conv"  # type: ignore[arg-type]


def qkv_starts(channels: int, heads: int) -> list[int]:
    """Where each of [q, k, v][head] starts, among rows that lie as [head][q, k, v]."""
    return [(3 * head + role) * channels // heads for role in range(3) for head in range(heads)]
