"""Checkpoints as NVlabs/edm saves them, with seeded weights."""

import numpy as np

from tests.support import torch_files
from tests.support.cases import synthesized

KINDS = ("adm", "ddpm++", "ncsn++")
SIZE, CLASSES = 8, 5
_SOURCE = "raise SystemExit('this must never run')"


def weights(kind, width=16, mult=(1, 2, 2)):
    """With one block in each level, and attention in the second."""
    shapes, song, ncsn = {}, kind != "adm", kind == "ncsn++"
    taps = np.float32([1, 3, 3, 1] if ncsn else [1, 1])
    filters = {}

    def layer(name, *shape):
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    def resamples(name):
        filters[f"{name}.resample_filter"] = np.outer(taps, taps)[None, None] / taps.sum() ** 2

    def block(name, before, after, attends=False):
        layer(f"{name}.norm0", before)
        layer(f"{name}.conv0", after, before, 3, 3)
        layer(f"{name}.affine", after * (1 if song else 2), 4 * width)
        layer(f"{name}.norm1", after)
        layer(f"{name}.conv1", after, after, 3, 3)
        if resizes := name.endswith(("_up", "_down")):
            resamples(f"{name}.conv0")
            resamples(f"{name}.skip")
        if before != after or (song and resizes):
            layer(f"{name}.skip", after, before, 1, 1)
        if attends and (song or after >= 64):
            layer(f"{name}.norm2", after)
            layer(f"{name}.qkv", 3 * after, after, 1, 1)
            layer(f"{name}.proj", after, after, 1, 1)

    sinusoid, sides = width * (1 + ncsn), [f"{SIZE >> d}x{SIZE >> d}" for d in range(len(mult))]
    layer("map_layer0", 4 * width, sinusoid)
    layer("map_layer1", 4 * width, 4 * width)
    layer("map_label", sinusoid if song else 4 * width, CLASSES)
    if not song:
        del shapes["map_label.bias"]
    shapes["map_augment.weight"] = (sinusoid, 9)
    skips, pyramid = [width * (1 if song else mult[0])], 3
    layer(f"enc.{sides[0]}_conv", skips[0], 3, 3, 3)
    for depth, side in enumerate(sides):
        if depth:
            block(f"enc.{side}_down", skips[-1], skips[-1])
            skips.append(skips[-1])
        if depth and ncsn:
            layer(f"enc.{side}_aux_residual", skips[-1], pyramid, 3, 3)
            resamples(f"enc.{side}_aux_residual")
            pyramid = skips[-1]
        block(f"enc.{side}_block0", skips[-1], width * mult[depth], depth == 1)
        skips.append(width * mult[depth])
    block(f"dec.{side}_in0", before := skips[-1], before, True)
    block(f"dec.{side}_in1", before, before)
    for depth, side in reversed(list(enumerate(sides))):
        if depth < len(mult) - 1:
            block(f"dec.{side}_up", before, before)
        for i in range(2):
            attends = depth == 1 and (i == 1 or not song)
            block(
                f"dec.{side}_block{i}", before + skips.pop(), before := width * mult[depth], attends
            )
    output = f"dec.{sides[0]}_aux" if song else "out"
    layer(f"{output}_norm", before)
    layer(f"{output}_conv", 3, before, 3, 3)
    drawn = {"map_noise.freqs": 160 * synthesized("freqs.bias", (width,), 0)} if ncsn else {}
    return {k: synthesized(k, shape, 0) for k, shape in shapes.items()} | filters | drawn


def persistent(class_name, **state):
    wrapped = {"version": 6, "module_src": _SOURCE, "class_name": class_name, "state": state}
    return torch_files.Global("torch_utils.persistence", "_reconstruct_persistent_obj")(wrapped)


def _module(class_name, arrays, attributes):
    """`attributes` go by their paths, as the arrays do."""

    def below(values, child):
        return {k.partition(".")[2]: v for k, v in values.items() if k.startswith(f"{child}.")}

    children = dict.fromkeys(name.partition(".")[0] for name in arrays if "." in name)
    return persistent(
        class_name,
        _parameters=torch_files.tensors({k: v for k, v in arrays.items() if "." not in k}),
        _buffers={"absent": None},
        _modules={c: _module("Layer", below(arrays, c), below(attributes, c)) for c in children},
        **{name: value for name, value in attributes.items() if "." not in name},
    )


def network(arrays, wrapper="EDMPrecond", attributes=()):
    return _module(wrapper, {f"model.{k}": v for k, v in arrays.items()}, dict(attributes))


def save(path, arrays, wrapper="EDMPrecond", attributes=(), loss="EDMLoss"):
    beside = {"loss_fn": persistent(loss), "dataset_kwargs": {}} if loss else {}
    return torch_files.save_plain({"ema": network(arrays, wrapper, attributes), **beside}, path)


def save_training_state(path, *arguments, container=torch_files.save, **options):
    optimiser = {"state": {0: torch_files.tensors({"exp_avg": np.ones(2)})}, "param_groups": []}
    return container({"net": network(*arguments, **options), "optimizer_state": optimiser}, path)
