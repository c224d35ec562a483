"""Command-line options that several commands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from runtime_bridge.arguments import MAX_INT, MAX_SEED
from runtime_bridge.models import Classifier, Network
from runtime_bridge.records import list_devices

SAMPLERS = ("ddpm", "ddim", "dpmpp2m")

Progress = Callable[[int, int], None]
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


class _ListDevices(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, *_arguments: object, **_more: object
    ) -> None:
        for device in list_devices():
            print(f"{device.name}\t{device.description}\t{device.total_bytes // 10**6} MB")
        parser.exit()


def add_list_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list-devices", action=_ListDevices, nargs=0, help="show them, and exit")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL.gguf", type=Path)
    add = parser.add_argument_group("hardware").add_argument
    add(
        "--device",
        default="auto",
        metavar="NAME",
        help="auto, cpu, cuda, vulkan or metal; cuda:1 picks one of several",
    )
    add_list_devices(parser)
    add(
        "--threads",
        metavar="N",
        type=whole_number(),
        help="default: the cores that the process may use",
    )
    add("--kernels", metavar="NAME", help="portable, cuda, or an instruction set such as avx2")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace whatever is in the way, but no input"
    )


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
    add("--eta", metavar="E", type=float, help="the share of fresh noise in a step, 0 to 1")
    add("--classifier", metavar="C.gguf", type=Path, help="guides each image toward its class")
    add("--classifier-scale", metavar="S", type=float, help="default: 1")
    add("--quiet", action="store_true", help="show neither progress nor the summary")
    add_overwrite(parser)


def load(kind: type[Loaded], path: Path, args: argparse.Namespace) -> Loaded:
    return kind(path, args.device, args.threads, args.kernels)


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """What add_run_options asked for, but the seed and the classes, as Model takes it."""
    chosen = {name: getattr(args, name) for name in ("steps", "respacing", "eta")}
    if args.classifier:
        chosen["classifier"] = load(Classifier, args.classifier, args)
        chosen["classifier_scale"] = 1.0 if args.classifier_scale is None else args.classifier_scale
    return chosen


def model_files(args: argparse.Namespace) -> list[Path]:
    return [path for path in (args.model, args.classifier) if path]


def part_of(progress: Progress, before: int, total: int) -> Progress:
    """The callback for one of several calls that share a bar."""
    return lambda done, _: progress(before + done, total)


def describe_seeds(seeds: range) -> str:
    return f"seed {seeds[0]}" if len(seeds) == 1 else f"seeds {seeds[0]} to {seeds[-1]}"


def hardware(network: Network) -> str:
    info = network.info
    threads = f"{info.threads} thread{'s' * (info.threads > 1)}"
    return f"cpu ({info.kernels}, {threads})" if info.device == "cpu" else info.device
