"""Command-line options that several commands share."""

import argparse
from collections.abc import Callable
from typing import Any, TypeVar

from convert.plumbing.terminal import say
from runtime_bridge.binding.arguments import MAX_INT, MAX_SEED
from runtime_bridge.binding.models import Classifier, LoadedModel
from runtime_bridge.binding.options import Option, declared
from runtime_bridge.binding.records import list_devices
from runtime_bridge.sources import gguf_of

Progress = Callable[[int, int], None]
Loaded = TypeVar("Loaded", bound=LoadedModel)


def whole_number(least: int = 1, most: int = MAX_INT) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"'{text}' is not a whole number from {least} to {most}"
            )
        return int(text)

    return parse


def _list_of(number: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse(text: str) -> list[Any]:
        try:
            return [number(item) for item in text.split(",")]
        except ValueError:
            raise argparse.ArgumentTypeError(
                f"'{text}' is not a number, or several with commas"
            ) from None

    return parse


class _ListDevices(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, *_arguments: object, **_more: object
    ) -> None:
        for device in list_devices():
            print(f"{device.name}\t{device.description}\t{device.total_bytes // 10**6} MB")
        parser.exit()


def add_list_devices(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--list-devices", action=_ListDevices, nargs=0, help="show them, and exit")


def add_model(parser: argparse.ArgumentParser) -> None:
    sources = "a checkpoint, a folder or hf:owner/name, which is converted once into a cache"
    parser.add_argument("model", metavar="MODEL", help=f"a GGUF file; or {sources}")


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument_group("hardware").add_argument
    add(
        "--device",
        default="auto",
        metavar="NAME",
        help="cpu, cuda, vulkan or metal; cuda:1 picks one (default: auto, a GPU if any)",
    )
    add_list_devices(parser)
    add(
        "--threads",
        metavar="N",
        type=whole_number(),
        help="default: the cores that the process may use",
    )
    add(
        "--kernels",
        metavar="NAME",
        help="portable, cuda, or an instruction set such as avx2 (default: auto)",
    )
    add("--precision", choices=("exact", "fast"), help="default: fast, unless the file is f32")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite", action="store_true", help="replace whatever is in the way, but no input"
    )


def _parser_of(option: Option) -> Callable[[str], Any]:
    """The library refuses what is too large, and says why."""
    if option.type in ("whole", "seed"):
        return whole_number(int(option.least), MAX_SEED if option.type == "seed" else MAX_INT)
    parsers: dict[str, Callable[[str], Any]] = {
        "real": float,
        "reals": _list_of(float),
        "labels": _list_of(int),
    }
    return parsers.get(option.type, str)


def add_run_options(parser: argparse.ArgumentParser, task: str, *left_out: str) -> None:
    """Each lands under the library's name for it."""
    levels = parser.add_mutually_exclusive_group()
    for name, option in declared().items():
        if option.flag and option.serves(task) and name not in left_out:
            flag, placeholder = option.flag.split()
            (levels if name in ("steps", "respacing", "sigmas") else parser).add_argument(
                flag,
                dest=name,
                type=_parser_of(option),
                default=0 if name == "seed" else None,
                choices=option.choices.split(",") if option.choices else None,
                metavar=None if option.choices else placeholder,
                help=option.help,
            )
    parser.add_argument(
        "--quiet", action="store_true", help="show neither progress nor the summary"
    )
    add_overwrite(parser)


def load(kind: type[Loaded], source: str, args: argparse.Namespace) -> Loaded:
    quiet = getattr(args, "quiet", False)
    path = gguf_of(source, args.precision, quiet)
    loaded = kind(path, args.device, args.threads, args.kernels, args.precision)
    if loaded.info.note and not quiet:
        say([f"note: {loaded.info.note}"])
    return loaded


def run_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those of add_run_options that are the same for each image, as Model takes them."""
    names = (declared().keys() & vars(args).keys()) - {"seed", "labels", "num_samples"}
    chosen = {name: getattr(args, name) for name in names if declared()[name].flag}
    return chosen | {"classifier": args.classifier and load(Classifier, args.classifier, args)}


def model_files(args: argparse.Namespace) -> list[str]:
    return [path for path in (args.model, args.classifier) if path]


def part_of(progress: Progress, before: int, total: int) -> Progress:
    """The callback for one of several calls that share a bar."""
    return lambda done, _: progress(before + done, total)


def hardware(network: LoadedModel) -> str:
    info = network.info
    threads = f"{info.threads} thread{'s' * (info.threads > 1)}"
    return f"cpu ({info.kernels}, {threads})" if info.device == "cpu" else info.device
