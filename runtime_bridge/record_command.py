"""python -m runtime_bridge record"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from convert import read_checkpoint
from convert.architectures.flags import parse_flags
from convert.architectures.model import Model
from convert.architectures.selection import select_network
from convert.cli import add_source_arguments
from convert.containers.json_files import read_object
from convert.conversion import locate_checkpoint, recognise_configured
from convert.errors import ConvertError, blaming
from convert.output.guard import Guard, unless_empty
from convert.terminal import say
from runtime_bridge import options, references
from runtime_bridge.archives import read_layout
from runtime_bridge.errors import BridgeError
from runtime_bridge.torch_networks import TorchNetwork, from_diffusers, from_guided_diffusion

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


def _one_pass(network: TorchNetwork, model: Model, batch: int) -> dict[str, Any]:
    import torch

    torch.manual_seed(0)
    side = max(_ANY_SIZE, model.structure.size_multiple)
    x = torch.randn(batch, model.image_channels, model.height or side, model.width or side)
    t = torch.linspace(700, 20, batch).round()
    if model.kind == "classifier":
        logits = network.call(x.requires_grad_(), t)
        y = torch.randint(logits.shape[1], (batch,))
        (gradient,) = torch.autograd.grad(logits.log_softmax(-1)[range(batch), y].sum(), x)
        return {"x": x, "t": t, "y": y, "logits": logits, "gradient": gradient}
    conditions = {}
    if classes := model.structure.class_count:
        conditions["y"] = torch.randint(classes, (batch,))
    if side := model.low_res_size:
        conditions["low_res"] = torch.rand(batch, model.image_channels, side, side) * 2 - 1
    with torch.no_grad():
        return {"x": x, "t": t, **conditions, "out": network.call(x, t, **conditions)}


def _record(network: TorchNetwork, model: Model, batch: int) -> dict[str, Any]:
    with network.noting_attention() as layers:
        tensors = _one_pass(network, model, batch)
    return {
        **{name: tensor.detach().numpy() for name, tensor in tensors.items()},
        "heads": np.array([heads for heads, _ in layers], np.int64),
        "attention_order": np.concatenate([[], *(bias.detach().numpy() for _, bias in layers)]),
        **network.settings,
    }


def run_command(args: argparse.Namespace) -> int:
    flags, path = parse_flags(args.flags), locate_checkpoint(args.source)
    if args.reference.suffix != ".npz":
        raise BridgeError(f"{args.reference}: a reference is an .npz file; end its name so")
    tensors = read_checkpoint(path)
    with blaming(path):
        found = select_network(tensors, args.key)
        if found.family == "DDPM":
            raise ConvertError(
                "neither guided-diffusion nor diffusers runs the original DDPM's checkpoints; save "
                "x, t and out from your own code with numpy.savez"
            )
        recognised, configs = recognise_configured(found, path, flags, [*map(Path, args.config)])
    guard = Guard([path, *{t.path or path for t in tensors.values()}, *configs], args.overwrite)
    guard.claim(args.reference, _unless_reference)
    model = recognised.model
    try:
        if found.family == "diffusers":
            network = from_diffusers(found, model, *(read_object(Path(c)) for c in configs))
        else:
            network = from_guided_diffusion(found, model)
        arrays = _record(network, model, args.batch)
    except ImportError as error:
        raise BridgeError(
            f"{error}; run this where PyTorch and {found.family} are installed"
        ) from error
    except (RuntimeError, ValueError, TypeError, AssertionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise BridgeError(
            f"{path}: {found.family} cannot run it with these flags ({cause}); if a fork trained "
            "it, save x, t and out from that code with numpy.savez"
        ) from error
    with guard.replacing(args.reference, _unless_reference) as partial, partial.open("wb") as file:
        np.savez(file, **arrays)
    taken = (f"  {name}: {s.value} ({s.origin})" for name, s in model.settings.items())
    say([*found.notes, *model.notes, f"wrote {args.reference}, with these settings:", *taken])
    return 0
