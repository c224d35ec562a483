"""adm info"""

import argparse
import json
import sys
from dataclasses import asdict
from typing import Any

import numpy as np

import convert
from convert.plumbing.terminal import say
from runtime_bridge.binding.models import LoadedModel, Model
from runtime_bridge.commands import options
from runtime_bridge.sources import gguf_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    parser.add_argument("--json", action="store_true", help="print it as JSON")


def _as_loaded(path: str, kind: str) -> dict[str, Any]:
    """Loading also checks the whole file."""
    model = (LoadedModel if kind == "classifier" else Model)(path, "cpu")
    info = model.info
    found = {
        "kind": kind,
        "height": info.height * info.picture_scale,
        "width": info.width * info.picture_scale,
        "channels": info.picture_channels,
        "classes": info.out_channels if kind == "classifier" else info.class_count,
        "checksum": info.checksum,
    }
    if isinstance(model, Model):
        beside = np.zeros((1, info.condition_channels, info.height, info.width))
        plan = model.plan(condition=beside if beside.size else None)
        found |= {"condition_channels": info.condition_channels} if beside.size else {}
        found |= {"null_class": info.null_class} if info.null_class >= 0 else {}
        found |= {"latent": [info.channels, info.height, info.width]} if info.is_latent else {}
        found["prediction"] = model.schedule.prediction
        found["training_steps"] = info.diffusion_steps
        found |= {"default_sampler": plan.sampler, "default_passes": plan.passes}
    return found


def run_command(args: argparse.Namespace) -> int:
    description = convert.describe_gguf(path := gguf_of(args.model, quiet=args.json))
    loaded = _as_loaded(path, description.kind) if description.kind else {}
    if args.json:
        print(json.dumps(asdict(description) | loaded))
    else:
        say(description.lines(loaded), sys.stdout)
    return 0
