"""Command-line options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from runtime_bridge.arguments import MAX_INT, MAX_SEED
from runtime_bridge.models import Network

Loaded = TypeVar("Loaded", bound=Network)


def whole_number(least: int = 1, most: int = MAX_INT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"'{text}' is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def class_list(text: str) -> list[int]:
    try:
        return [int(item) for item in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"'{text}' is not a class's number, or several with commas"
        ) from None


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.gguf", type=Path)
    add = parser.add_argument_group("hardware").add_argument
    add("--device", default="auto", choices=("auto", "cpu", "cuda", "vulkan", "metal"))
    add(
        "--threads",
        metavar="N",
        type=whole_number(),
        help="default: the cores that the process may use",
    )
    add("--kernels", metavar="NAME", help="portable, or an instruction set such as avx2")


def add_run_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--seed",
        metavar="S",
        type=whole_number(0, MAX_SEED),
        default=0,
        help="image i has seed S + i (default: 0)",
    )
    steps = parser.add_mutually_exclusive_group().add_argument
    steps("--steps", metavar="N", type=whole_number(), help="network passes for each image")
    steps(
        "--respacing",
        metavar="TEXT",
        help="guided-diffusion's timestep_respacing: 250, 10,20,30 or ddim25",
    )
    add(
        "--class",
        dest="classes",
        metavar="K",
        type=class_list,
        help="a class, or several to take in turn (default: each image's seed chooses)",
    )
    add("--classifier", metavar="C.gguf", type=Path, help="guides each image toward its class")
    add("--classifier-scale", metavar="S", type=float, help="default: 1")
    add("--quiet", action="store_true", help="show neither progress nor the summary")


def load(kind: type[Loaded], path: Path, args: argparse.Namespace) -> Loaded:
    return kind(path, args.device, args.threads, args.kernels)


def hardware(network: Network) -> str:
    info = network.info
    threads = f"{info.threads} thread{'s' * (info.threads > 1)}"
    return f"cpu ({info.kernels}, {threads})" if info.device == "cpu" else info.device
