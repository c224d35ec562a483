"""The autoencoder of a latent model (Rombach et al. 2022), under CompVis's or diffusers' names."""

from dataclasses import dataclass, replace

from convert.networks.model import Autoencoder
from convert.networks.program import MappedTensor, Program, Value
from convert.networks.state_dict import UNMODIFIED, StateDict
from convert.plumbing.errors import ConvertError

CODES = "quantize.embedding.weight"
_EPSILON = 1e-6


@dataclass(frozen=True)
class Layout:
    """Where a code base keeps each part. `{}` stands for down or up."""

    levels: str
    blocks: str
    attentions: str
    resampler: str
    middle: tuple[str, str, str]
    last_norm: str
    skip: str
    attention: tuple[str, str, str, str, str]  # the norm, q, k, v and the output
    finest_is_first: bool  # in the decoder's list too


class _Coder:
    """The encoder or the decoder."""

    def __init__(self, network: StateDict, name: str, layout: Layout, groups: int) -> None:
        self.name, self.layout, self.groups = name, layout, groups
        self.outer = "quant_conv" if name == "encoder" else "post_quant_conv"
        own = {k: v for k, v in network.tensors.items() if k.split(".")[0] in (name, self.outer)}
        self.network = StateDict(network.prefix, own)
        self.program = Program(self.network)

    def encode(self, channels: int, scale: float) -> Program:
        x = self.program.image(self.network.length("encoder.conv_in.weight", 1))
        x = self.program.conv(x, "encoder.input", "encoder.conv_in", size=3)
        for depth, level in enumerate(levels := self._levels("down")):
            x = self._level(x, f"encoder.down.{depth}", level)
            if level != levels[-1]:
                x = self._resampled(x, f"encoder.down.{depth}", level, "down", stride=2, padding=0)
        x = self._leave(self._middle(x))
        if self.outer in self.network:
            x = self.program.conv(x, "encoder.output.latent", self.outer)
        if x.channels not in (channels, 2 * channels):
            raise ConvertError(f"the encoder does not fit the decoder; {UNMODIFIED}")
        self.program.keep_first(channels, scale)  # a KL encoder's mean, without its log variance
        self.program.require_all_used()
        return self.program

    def decode(self, channels: int, scale: float) -> Program:
        x = self.program.image(channels)
        if self.outer in self.network:
            x = self.program.conv(x, "decoder.input.latent", self.outer)
        x = self._middle(self.program.conv(x, "decoder.input", "decoder.conv_in", size=3))
        self.program.fold(next(iter(self.program.tensors)), scale=1 / scale)
        levels = self._levels("up")[:: 1 if self.layout.finest_is_first else -1]
        for depth, level in reversed(list(enumerate(levels))):
            x = self._level(x, f"decoder.up.{depth}", level)
            if depth:
                x = self.program.apply("upsample", x)
                x = self._resampled(x, f"decoder.up.{depth}", level, "up")
        self._leave(x)
        self.program.require_all_used()
        return self.program

    def _levels(self, way: str) -> list[str]:
        return self.network.children(f"{self.name}.{self.layout.levels.format(way)}")

    def _level(self, x: Value, name: str, level: str) -> Value:
        attentions = f"{level}.{self.layout.attentions}"
        for i, block in enumerate(self.network.children(f"{level}.{self.layout.blocks}")):
            x = self._residual(x, f"{name}.{i}.res", block)
            if attentions in self.network:
                x = self._attention(x, f"{name}.{i}.attn", f"{attentions}.{i}")
        return x

    def _resampled(self, x: Value, name: str, level: str, way: str, **how: int) -> Value:
        module = f"{level}.{self.layout.resampler.format(way)}"
        return self.program.conv(x, f"{name}.resample", module, size=3, outputs=x.channels, **how)  # type: ignore[arg-type]

    def _middle(self, x: Value) -> Value:
        first, attention, second = (f"{self.name}.{part}" for part in self.layout.middle)
        x = self._residual(x, f"{self.name}.middle.0.res", first)
        if attention in self.network:
            x = self._attention(x, f"{self.name}.middle.0.attn", attention)
        return self._residual(x, f"{self.name}.middle.1.res", second)

    def _leave(self, x: Value) -> Value:
        x = self._norm(x, f"{self.name}.output.norm", f"{self.name}.{self.layout.last_norm}")
        return self.program.conv(x, f"{self.name}.output.conv", f"{self.name}.conv_out", size=3)

    def _norm(self, x: Value, name: str, module: str, silu: bool = True) -> Value:
        if x.channels % self.groups:
            raise ConvertError(f"{self.groups} groups do not divide '{module}'; {UNMODIFIED}")
        return self.program.norm(x, name, module, self.groups, _EPSILON, silu)

    def _residual(self, x: Value, name: str, module: str) -> Value:
        conv = self.program.conv
        h = self._norm(x, f"{name}.norm1", f"{module}.norm1")
        h = conv(h, f"{name}.conv1", f"{module}.conv1", size=3)
        h = self._norm(h, f"{name}.norm2", f"{module}.norm2")
        if h.channels != x.channels:
            x = conv(x, f"{name}.skip", f"{module}.{self.layout.skip}", outputs=h.channels)
        return conv(h, f"{name}.conv2", f"{module}.conv2", size=3, outputs=x.channels, addend=x)

    def _attention(self, x: Value, name: str, module: str) -> Value:
        norm, *qkv, out = (f"{module}.{part}" for part in self.layout.attention)
        h = self._norm(x, f"{name}.norm", norm, silu=False)
        h = self.program.conv(h, f"{name}.qkv", *qkv, outputs=3 * x.channels)
        h = self.program.attention(h, heads=1)
        return self.program.conv(h, f"{name}.out", out, outputs=x.channels, addend=x)


def latent_channels(network: StateDict) -> int:
    first = "post_quant_conv" if "post_quant_conv" in network else "decoder.conv_in"
    return network.length(f"{first}.weight", 1)


def picture_channels(network: StateDict) -> int:
    return network.length("decoder.conv_out.weight", 0)


def read_autoencoder(
    network: StateDict, layout: Layout, scale: float, has_encoder: bool, groups: int = 32
) -> Autoencoder:
    """The denoiser's latents are the autoencoder's own, times `scale`."""
    parts = ("encoder", "quant_conv", "post_quant_conv", "decoder", "loss")
    for name, tensor in network.tensors.items():
        if name != CODES and name.split(".")[0] not in parts:
            raise ConvertError(f"the autoencoder has no use for {tensor.name}; {UNMODIFIED}")
    channels = latent_channels(network)
    found = Autoencoder(_Coder(network, "decoder", layout, groups).decode(channels, scale))
    if has_encoder:
        encoder = _Coder(network, "encoder", layout, groups).encode(channels, scale)
        found = replace(found, encoder=encoder)
    if CODES not in network:
        rows = network.tensors.get("encoder.conv_out.weight")
        if rows is not None and rows.shape[:1] == (network.length("decoder.conv_in.weight", 1),):
            raise network.missing(CODES)  # without a variance, it is no KL autoencoder
        return found
    table = network.tensor(CODES)
    if table.shape != (network.length(CODES, 0), channels):
        raise ConvertError(f"the codes in '{table.name}' do not fit the decoder; {UNMODIFIED}")
    codes = MappedTensor("decoder.codes", (table.size,), (table.transpose(),), scale=scale)
    return replace(found, codes=codes)
