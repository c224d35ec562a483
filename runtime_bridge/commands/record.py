"""adm record"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from convert import Recognised, recognise_checkpoint
from convert.arguments import add_source_arguments
from convert.plumbing.guard import Guard, unless_empty
from convert.plumbing.terminal import say
from runtime_bridge.commands import options
from runtime_bridge.commands.torch_networks import BUILDERS, PACKAGES, TorchNetwork
from runtime_bridge.errors import BridgeError
from runtime_bridge.files import references
from runtime_bridge.files.archives import read_layout

_ANY_SIZE = 64  # for a classifier that does not know its own


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It takes the flags that the converter takes, and needs PyTorch."
    add_source_arguments(parser)
    add = parser.add_argument
    add("reference", metavar="REFERENCE.npz", type=Path, help="the file to write")
    add("--batch", metavar="N", type=options.whole_number(1, 1024), default=2, help="default: 2")
    options.add_overwrite(parser)


@unless_empty
def _unless_reference(path: Path) -> str | None:
    names = read_layout(path).keys()
    is_reference = {"x", "t"} < names <= {*references.PASS, *references.SETTINGS}
    return None if is_reference else "it exists, and is not a reference that this command wrote"


def _one_pass(network: TorchNetwork, found: Recognised, batch: int) -> dict[str, Any]:
    import torch

    model = found.model
    torch.manual_seed(0)
    side = max(_ANY_SIZE, model.structure.size_multiple)
    x = torch.randn(batch, model.image_channels, model.height or side, model.width or side)
    t = torch.linspace(700, 20, batch).round()
    if model.diffusion and not model.diffusion.betas:
        t = torch.linspace(0.9, 0.1, batch) * model.diffusion.timestep_scale
    if model.kind == "classifier":
        logits = network.call(x.requires_grad_(), t)
        y = torch.randint(logits.shape[1], (batch,))
        (gradient,) = torch.autograd.grad(logits.log_softmax(-1)[range(batch), y].sum(), x)
        return {"x": x, "t": t, "y": y, "logits": logits, "gradient": gradient}
    conditions = {}
    if classes := model.structure.class_count:
        conditions["y"] = torch.randint(classes, (batch,))
    inputs, joined = {"x": x, "t": t}, x
    if network.takes_low_res:
        side = model.low_res_size
        conditions["low_res"] = torch.rand(batch, model.image_channels, side, side) * 2 - 1
    elif channels := model.condition_channels:
        inputs["condition"] = picture = torch.rand(batch, channels, *x.shape[2:]) * 2 - 1
        is_first = found.values["condition"] == "first"
        joined = torch.cat([picture, x] if is_first else [x, picture], 1)
    with torch.no_grad():
        return {**inputs, **conditions, "out": network.call(joined, t, **conditions)}


def _record(network: TorchNetwork, found: Recognised, batch: int) -> dict[str, Any]:
    with network.noting_attention() as layers:
        tensors = _one_pass(network, found, batch)
    return {
        **{name: tensor.detach().numpy() for name, tensor in tensors.items()},
        "heads": np.array([heads for heads, _ in layers], np.int64),
        "attention_order": np.concatenate([[], *(bias.detach().numpy() for _, bias in layers)]),
        **network.settings,
    }


def run_command(args: argparse.Namespace) -> int:
    if args.reference.suffix != ".npz":
        raise BridgeError(f"{args.reference}: a reference is an .npz file; end its name so")
    found = recognise_checkpoint(
        args.source, flags=args.flags, config=args.config, key=args.key, like=args.like
    )
    family = found.family
    by_hand = "save x, t, out and any condition from that code with numpy.savez"
    if family not in BUILDERS:
        raise BridgeError(
            f"{args.source}: {family}'s code is no package that we can run; {by_hand}"
        )
    files = {tensor.path for tensor in found.state.tensors.values() if tensor.path}
    guard = Guard([args.source, *files, *found.configs], args.overwrite)
    guard.claim(args.reference, _unless_reference)
    try:
        arrays = _record(BUILDERS[family](found), found, args.batch)
    except ImportError as error:
        raise BridgeError(
            f"{error}; run this where PyTorch and {PACKAGES.get(family, family)} can be imported"
        ) from error
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise BridgeError(
            f"{args.source}: {family} cannot run it with these flags ({cause}); if a fork trained "
            f"it, {by_hand}"
        ) from error
    with guard.replacing(args.reference, _unless_reference) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    taken = (f"  {name}: {s.value} ({s.origin})" for name, s in found.settings.items())
    say([*found.notes, f"wrote {args.reference}, with these settings:", *taken])
    return 0
