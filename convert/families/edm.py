"""NVlabs/edm: its DhariwalUNet, and its SongUNet as DDPM++ and as NCSN++.

The pickle states every setting. What the runner has no operation for is folded into the weights.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convert.architectures.diffusion import Diffusion, NoiseRange
from convert.architectures.family import Family, Given, Recognised
from convert.architectures.flags import HIDDEN, Flags, Setting
from convert.architectures.inference import readings
from convert.architectures.kinds import conditioned
from convert.architectures.mapping import map_tensors
from convert.architectures.model import Conventions, Heads, Model
from convert.architectures.published import EDM_NAMES, plain_name
from convert.architectures.state_dict import MAX_BLOCKS, MAX_LEVELS, Naming, StateDict
from convert.architectures.structure import Structure, Variant, layers
from convert.architectures.visible_flags import contradiction, contradictions
from convert.configs.flag_files import read_flag_files
from convert.containers.attributes import Pickled
from convert.containers.descriptor import Array, TensorDescriptor, in_memory
from convert.plumbing.errors import ConvertError, MissingFlagsError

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


def _naming(network: StateDict) -> Naming:
    size = _size(network)
    sides = [f"{size >> depth}x{size >> depth}" for depth in range(MAX_LEVELS + 1)]
    counts = [
        sum(f"enc.{side}_block{i}" in network.modules for i in range(MAX_BLOCKS + 1))
        for side in sides[:-1]
    ]
    blocks = tuple(filter(None, counts)) or (0,)
    middle = f"dec.{sides[len(blocks) - 1]}_in"
    output = f"dec.{sides[0]}_aux" if _is_song(network) else "out"
    units = {
        "time.0": "map_layer0",
        "time.1": "map_layer1",
        "label": "map_label",
        "input": f"enc.{sides[0]}_conv",
        "middle.0.res": f"{middle}0",
        "middle.0.attn": f"{middle}0",
        "middle.1.res": f"{middle}1",
        "output.norm": f"{output}_norm",
        "output.conv": f"{output}_conv",
    }
    for depth, count in enumerate(blocks):
        units[f"down.{depth}.resample"] = f"enc.{sides[depth + 1]}_down"
        units[f"down.{depth}.pyramid"] = f"enc.{sides[depth + 1]}_aux_residual"
        units[f"up.{depth}.resample"] = f"dec.{sides[depth - 1]}_up"
        for way, half in (("down", "enc"), ("up", "dec")):
            for i in range(count + 1):
                block = f"{half}.{sides[depth]}_block{i}"
                units |= {f"{way}.{depth}.{i}.{part}": block for part in ("res", "attn")}
    variant = Variant()
    if _is_song(network):
        variant = Variant(
            first_channels=network.length(f"{units['input']}.weight", 0),
            resampling="blurred" if _is_blurred(network) else "projected",
            pyramid=units["down.0.pyramid"] in network.modules,
            attends_once=True,
        )
    return Naming(blocks, units, _MEMBERS, middle_may_lack=True, variant=variant)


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


def _folded(network: StateDict, variant: Variant) -> Iterator[tuple[str, TensorDescriptor]]:
    """The tensors as the runner takes them, though still in PyTorch's layout."""
    room = _MOST_FOLDED

    def values(name: str, rank: int, growth: int) -> Array:
        nonlocal room
        network.length(name, rank - 1)
        room -= growth * (tensor := network.tensor(name)).size
        if room < 0 or tensor.ndim != rank:
            raise ConvertError(f"the tensor '{tensor.name}' is too large to be folded; {_ONLY_RAW}")
        return tensor.numpy().astype(np.float32)

    blurred = variant.resampling == "blurred"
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


def _prepare(network: StateDict) -> tuple[StateDict, list[Naming]]:
    if any(re.search("_aux_(skip|up|down)", name) for name in network.tensors):
        raise ConvertError(
            f"this SongUNet has image pyramids, as no preset of EDM has; {_ONLY_RAW}"
        )
    naming = _naming(network)
    return replace(network, tensors=dict(_folded(network, naming.variant))), [naming]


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


def _conventions(network: StateDict, structure: Structure) -> Conventions:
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


def _heads(network: StateDict, structure: Structure, naming: Naming, pickled: Pickled) -> Heads:
    def count(block: str, channels: int, attends: bool) -> int:
        usual = 1 if _is_song(network) else channels // 64
        heads = (pickled / naming.units[f"{block}.attn"]).number("num_heads", usual)
        if attends and not (heads >= 1 and heads % 1 == channels % heads == 0):
            raise ConvertError(f"{heads:g} heads do not divide {channels} channels; {_ONLY_RAW}")
        return int(heads) if attends else 0

    levels = list(enumerate(structure.levels))
    return Heads(
        tuple(count(f"down.{d}.0", v.channels, v.down_attention) for d, v in levels),
        count("middle.0", structure.levels[-1].channels, structure.middle_attention),
        tuple(count(f"up.{d}.{v.blocks}", v.channels, v.up_attention) for d, v in levels),
    )


def _check_unedited(model: Model, naming: Naming, pickled: Pickled) -> None:
    """Forks edit the constants of the source, which then show in the layers' attributes."""
    ours = model.conventions
    for layer in layers(model.structure):
        module = naming.modules(layer.name)[0]
        expected: dict[str, float] = {}
        if len(layer.shape) == 1:
            expected = {"eps": ours.norm_epsilon, "num_groups": ours.groups_for(layer)}
        elif layer.name.endswith(".conv2"):
            module, expected = module.rpartition(".")[0], {"skip_scale": ours.skip_scale}
        for key, value in expected.items():
            if not math.isclose(found := (pickled / module).number(key, value), value):
                raise ConvertError(f"{module}.{key} is {found:g}, not EDM's {value:g}; {_ONLY_RAW}")


def _recognise(network: StateDict, given: Given) -> Recognised:
    flags = read_flag_files(given.configs, given.flags)
    size = _size(network)
    settled = {"training_mode": "edm", "image_size": size}
    needless = [k for k, v in flags.items() if k in HIDDEN and v.value != settled.get(k)]
    if needless or given.like:
        name = (*needless, "like")[0]
        raise ConvertError(f"these are EDM weights, which settle --{name} themselves; leave it out")
    root = Pickled.read(given.checkpoint)
    wrapper = _wrapper(root, network)
    class_name = _preconditioning(root, wrapper.class_name, given, flags)
    (reading,) = readings(network)
    structure, naming, pickled = reading.structure, _naming(network), root / network.prefix
    if structure.in_channels != structure.out_channels:
        raise conditioned(structure)
    for name, shown in contradictions(structure, flags):
        raise contradiction(name, flags, shown)
    diffusion = _diffusion(wrapper, class_name.value)
    model = Model(
        kind="unet",
        structure=structure,
        height=size,
        width=size,
        heads=_heads(network, structure, naming, pickled),
        conventions=_conventions(network, structure),
        diffusion=diffusion,
        settings={
            "image_size": Setting(size, "the tensors' names"),
            "prediction": replace(class_name, value=diffusion.prediction),
        },
        notes=(_NOT_AVERAGED,) if _is_training_state(root) else (),
    )
    _check_unedited(model, naming, pickled)
    tensors = list(map_tensors(model, reading.tensors))
    return Recognised(network, model.for_sampling(flags), tensors, given.configs)


FAMILY = Family("EDM", ("map_layer0.weight", "map_layer1.weight"), _prepare, _recognise)
