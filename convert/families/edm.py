"""NVlabs/edm: its DhariwalUNet, and its SongUNet as DDPM++ and as NCSN++.

The pickle states every setting. What the runner has no operation for is folded into the weights.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile

import numpy as np

from convert.containers.attributes import Pickled
from convert.containers.descriptor import Array, TensorDescriptor, in_memory
from convert.families.family import Family
from convert.networks.diffusion import Diffusion, NoiseRange
from convert.networks.model import Model
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.networks.unet import Conventions, UNet
from convert.plumbing.errors import ConvertError, MissingFlagsError
from convert.settings.files.flag_files import read_flag_files
from convert.settings.given import Given, Recognised
from convert.settings.kinds import widths
from convert.settings.published import EDM_NAMES, plain_name
from convert.settings.table import HIDDEN, SAMPLING
from convert.settings.values import Flags, Setting
from convert.settings.visible_flags import contradiction, contradictions

_MEMBERS = {
    "norm1": ("norm0",),
    "conv1": ("conv0",),
    "time": ("affine",),
    "norm2": ("norm1",),
    "conv2": ("conv1",),
    "norm": ("norm2",),
    "qkv": ("qkv.0", "qkv.1", "qkv.2"),
    "out": ("proj",),
}
# The prediction and the scale of time, by the class that wraps the network.
_WRAPPERS = {"EDMPrecond": ("edm", 0.25), "VPPrecond": ("vp", 999), "VEPrecond": ("ve", 1)}
_LOSSES = ("", "EDMLoss", "VPLoss", "VELoss")
_ONLY_RAW = "only --raw can convert it"
_NOT_AVERAGED = (
    "these are not the averaged (EMA) weights, which give better pictures; those are in the "
    "network-snapshot-*.pkl of the same run"
)
# Averaging, or repeating, pixels beside this filter makes NCSN++'s filter of [1, 3, 3, 1].
_BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16
_FILTERS = {False: np.full((2, 2), 1 / 4), True: np.outer([1, 3, 3, 1], [1, 3, 3, 1]) / 64}
_MOST_FOLDED = 1 << 26  # values that are computed in memory, for one network


def _size(network: StateDict) -> int:
    found = (re.fullmatch(r"enc\.(\d{1,4})x\1_conv", module) for module in network.modules)
    if not (sizes := [int(match[1]) for match in found if match]):
        raise network.missing("enc.*_conv.weight")
    return max(sizes)


def _is_song(network: StateDict) -> bool:
    return "out_conv" not in network.modules


def _forward(u: UNet) -> Value:
    network, size, is_song = u.network, _size(u.network), _is_song(u.network)

    def blocks(side: str) -> list[str]:
        return list(takewhile(network.__contains__, (f"{side}_block{i}" for i in count())))

    def has_level(side: str) -> bool:
        return f"enc.{side}_down" in network or f"enc.{side}_block0" in network

    smaller = (f"{size >> depth}x{size >> depth}" for depth in range(1, size.bit_length()))
    sides = [f"{size}x{size}", *filter(has_level, smaller)]
    u.embed("map_layer0", "map_layer1", "map_label")
    h = u.enter(f"enc.{size}x{size}_conv")
    for side in sides:
        if side != sides[0]:
            h = u.descend(h, f"enc.{side}_down", pyramid=f"enc.{side}_aux_residual")
        for block in blocks(f"enc.{side}"):
            h = u.down(h, block, block)
    h = u.middle(h, f"dec.{side}_in0", f"dec.{side}_in0", f"dec.{side}_in1", may_lack=True)
    for side in reversed(sides):
        if side != sides[-1]:
            h = u.ascend(h, f"dec.{side}_up")
        for block in (level := blocks(f"dec.{side}")):
            h = u.up(h, block, None if is_song and block != level[-1] else block)
    output = f"dec.{side}_aux" if is_song else "out"
    return u.leave(h, f"{output}_norm", f"{output}_conv")


def _is_blurred(network: StateDict) -> bool:
    filters = [t for name, t in network.tensors.items() if name.endswith(".resample_filter")]
    blurred = any(tensor.shape[-1:] == (4,) for tensor in filters) and _is_song(network)
    for tensor in filters:
        usual = _FILTERS[blurred]
        if (
            tensor.shape[-2:] != usual.shape
            or tensor.size != usual.size
            or not np.allclose(tensor.numpy(), usual)
        ):
            raise ConvertError(f"'{tensor.name}' is neither [1, 1] nor [1, 3, 3, 1]; {_ONLY_RAW}")
    return blurred


def _filtered(weight: Array, taps: Array) -> Array:
    """One convolution that does the work of `weight` and then of a filter on each channel."""
    height, width = weight.shape[2:]
    both = np.zeros((*weight.shape[:2], height + len(taps) - 1, width + len(taps) - 1), np.float32)
    for (y, x), tap in np.ndenumerate(taps):
        both[..., y : y + height, x : x + width] += tap * weight
    return both


def _folded(network: StateDict) -> Iterator[tuple[str, TensorDescriptor]]:
    """The tensors as the runner takes them, though still in PyTorch's layout."""
    room = _MOST_FOLDED

    def values(name: str, rank: int, growth: int) -> Array:
        nonlocal room
        network.length(name, rank - 1)
        room -= growth * (tensor := network.tensor(name)).size
        if room < 0 or tensor.ndim != rank:
            raise ConvertError(f"the tensor '{tensor.name}' is too large to be folded; {_ONLY_RAW}")
        return tensor.numpy().astype(np.float32)

    blurred = _is_blurred(network)
    for name, tensor in network.tensors.items():
        module, _, role = name.rpartition(".")
        if module.endswith(".qkv") and tensor.ndim:  # the rows are [head][channel][q, k, v]
            yield from ((f"{module}.{j}.{role}", tensor[j::3]) for j in range(3))
        elif name == "map_label.weight" and _is_song(network):  # it joins the sinusoid
            rows, first = values(name, 2, 8).T, values("map_layer0.weight", 2, 1)
            bias = values("map_label.bias", 1, 1)
            if not rows.shape[1] == first.shape[1] == len(bias) or len(rows) * len(first) > room:
                raise ConvertError(f"'{tensor.name}' does not fit the network; {_ONLY_RAW}")
            yield name, in_memory(tensor, (math.sqrt(len(rows)) * rows + bias) @ first.T)
        elif name == "map_label.weight":
            yield name, tensor.transpose()
        elif name.endswith("_aux_residual.weight"):
            # Where the filter is [1, 1], the padding is one less.
            taps = _FILTERS[True] if blurred else np.pad(_FILTERS[False], 1)
            yield name, in_memory(tensor, _filtered(values(name, 4, 4), taps))
        elif blurred and name.endswith(("_down.skip.weight", "_up.skip.weight")):
            weight = values(name, 4, 18)
            block, same = module.removesuffix(".skip"), np.eye(*weight.shape[:2])[..., None, None]
            yield name, in_memory(tensor, _filtered(weight, _BLUR))
            yield f"{block}.blur.weight", in_memory(tensor, _filtered(same, _BLUR))
            yield f"{block}.blur.bias", in_memory(tensor, np.zeros(len(weight)))
        elif role != "resample_filter" and module not in ("map_augment", "map_noise", "map_label"):
            yield name, tensor


def _read(network: StateDict) -> list[Reading]:
    if any(re.search("_aux_(skip|up|down)", name) for name in network.tensors):
        raise ConvertError(
            f"this SongUNet has image pyramids, as no preset of EDM has; {_ONLY_RAW}"
        )
    for name in network.tensors:  # without it, such a block would pass for ADM's
        if _is_song(network) and name.endswith(("_down.conv0.weight", "_up.conv0.weight")):
            network.tensor(name.replace("conv0", "skip"))
    return readings(replace(network, tensors=dict(_folded(network))), _MEMBERS, _forward)


def _wrapper(root: Pickled, network: StateDict) -> Pickled:
    """The module around the network. A state dict has none."""
    around = root / network.prefix.removesuffix(".").rpartition(".")[0]
    return around if network.prefix and around.is_module else Pickled.of(None)


def _is_training_state(root: Pickled) -> bool:
    return root.members.keys() == {"net", "optimizer_state"}


def _preconditioning(root: Pickled, name: str, given: Given, flags: Flags) -> Setting:
    """`name` is the wrapper's class, which a distilled model shares with its teacher."""
    loss = (root / "loss_fn").class_name
    if name == "ECMPrecond" or loss == "ECMLoss":
        raise ConvertError(f"this is a few-step model of ECT, which is not supported; {_ONLY_RAW}")
    if (name and name not in _WRAPPERS) or loss not in _LOSSES:
        odd = loss if loss not in _LOSSES else name
        raise ConvertError(f"it was trained with {odd[:60]}, which is not supported; {_ONLY_RAW}")
    is_published = re.fullmatch(EDM_NAMES, plain_name(given.checkpoint.name))
    is_from_training = "loss_fn" in root.members or _is_training_state(root)
    if name and (name != "EDMPrecond" or is_from_training or is_published):
        return Setting(name, "the pickle")
    if "training_mode" in flags:
        return Setting(name or "EDMPrecond", flags["training_mode"].origin)
    usual = "an ordinary EDM model" if name else "an EDMPrecond with a sigma_data of 0.5"
    raise MissingFlagsError(
        "it lacks what EDM's training saves beside the network, as do the one-step models of SiD "
        "and DMD2, which are not supported; convert its network-snapshot-*.pkl, or if it is "
        f"{usual}, say so",
        {"training_mode": "edm"},
    )


def _diffusion(wrapper: Pickled, name: str) -> Diffusion:
    prediction, scale = _WRAPPERS[name]
    for key, usual in (("beta_d", 19.9), ("beta_min", 0.1), ("M", 1000)):
        if prediction == "vp" and wrapper.number(key, usual) != usual:
            raise ConvertError(f"its {key} is not {usual}, which is not supported; {_ONLY_RAW}")
    usual_noise = NoiseRange()
    noise = NoiseRange(
        max(usual_noise.sigma_min, wrapper.number("sigma_min", 0)),
        min(usual_noise.sigma_max, wrapper.number("sigma_max", math.inf)),
        wrapper.number("sigma_data", usual_noise.sigma_data),
    )
    return Diffusion(prediction, noise=noise, timestep_scale=scale, clip_denoised=False)


def conventions_of(network: StateDict, structure: Structure) -> Conventions:
    if not _is_song(network):
        return Conventions(least_group=4)
    frequencies: Array = np.zeros(0)
    if (drawn := network.tensors.get("map_noise.freqs")) is not None:
        if drawn.shape == (structure.sinusoid_channels / 2,):
            frequencies = np.float32(2 * np.pi) * drawn.numpy().astype(np.float32)
        if not (frequencies.size and np.isfinite(frequencies).all()):
            raise ConvertError(f"'{drawn.name}' does not fit the network; {_ONLY_RAW}")
    return Conventions(
        sines_first=True,
        frequency_shift=1,
        frequencies=tuple(map(float, frequencies)),
        norm_epsilon=1e-6,
        least_group=4,
        skip_scale=math.sqrt(0.5),
        label_first=True,
    )


def _built(reading: Reading, conventions: Conventions, pickled: Pickled) -> UNet:
    """The heads are the pickle's. Forks edit other constants too, which then show there."""
    heads, unet = {}, reading.built(conventions)
    for name, channels in reading.structure.attentions.items():
        usual = 1 if _is_song(reading.network) else channels // 64
        found = (pickled / unet.modules[name]).number("num_heads", usual)
        if not (found >= 1 and found % 1 == channels % found == 0):
            raise ConvertError(f"{found:g} heads do not divide {channels} channels; {_ONLY_RAW}")
        heads[name] = int(found)
    for call in unet.program.calls:
        expected: dict[str, float] = {}
        if call.operation == "norm":
            module = unet.modules[call.layer]
            expected = dict(zip(("num_groups", "eps"), call.numbers, strict=False))
        elif call.layer.endswith(".conv2"):
            module = unet.modules[call.layer.removesuffix(".conv2")]
            expected = {"skip_scale": conventions.skip_scale}
        for key, value in expected.items():
            if not math.isclose(found := (pickled / module).number(key, value), value):
                raise ConvertError(f"{module}.{key} is {found:g}, not EDM's {value:g}; {_ONLY_RAW}")
    return reading.built(replace(conventions, heads=heads))


def _recognise(network: StateDict, given: Given) -> Recognised:
    flags = read_flag_files(given.configs, given.flags)
    size = _size(network)
    settled = {"training_mode": "edm", "image_size": size}
    needless = [
        k for k, v in flags.items() if k in HIDDEN.keys() - SAMPLING and v.value != settled.get(k)
    ]
    if needless or given.like:
        name = (*needless, "like")[0]
        raise ConvertError(f"these are EDM weights, which settle --{name} themselves; leave it out")
    root = given.module or Pickled.read(given.checkpoint)
    wrapper = _wrapper(root, network)
    class_name = _preconditioning(root, wrapper.class_name, given, flags)
    (reading,) = _read(network)
    structure = reading.structure
    if structure.in_channels != structure.out_channels:
        raise ConvertError(f"{widths(structure)}, as no EDM does; {_ONLY_RAW}")
    for name, shown in contradictions(structure, flags):
        raise contradiction(name, flags, shown)
    diffusion = _diffusion(wrapper, class_name.value)
    unet = _built(reading, conventions_of(network, structure), root / network.prefix)
    model = Model("unet", unet, size, size, diffusion, rounds=True)
    settings = {
        "image_size": Setting(size, "the tensors' names"),
        "prediction": replace(class_name, value=diffusion.prediction),
    }
    notes = [_NOT_AVERAGED] if _is_training_state(root) else []
    return Recognised("EDM", network, model, settings, {}, notes, given.configs).for_sampling(flags)


FAMILY = Family("EDM", ("map_layer0.weight", "map_layer1.weight"), _read, _recognise)
