"""python -m runtime_bridge"""

import argparse
import sys
from collections.abc import Callable
from functools import partial

from convert import ConvertError, __version__
from convert.cli import split_pasted_flags
from convert.plumbing.terminal import run_command
from runtime_bridge.commands import check, options, record, restore, sample, verify
from runtime_bridge.errors import BridgeError

_RESTORATIONS = {
    "inpaint": "fill the masked or transparent parts of an image",
    "upscale": "enlarge an image, and invent the detail",
    "colorize": "give a grey image colours",
    "deblur": "sharpen an image whose blur is known",
    "edit": "redraw an image, keeping its outlines (SDEdit)",
}
Command = tuple[str, Callable[[argparse.ArgumentParser], None], Callable[[argparse.Namespace], int]]

_COMMANDS: dict[str, Command] = {
    "sample": (
        "sample images from a model",
        sample.add_arguments,
        sample.run_command,
    ),
    "check": (
        "ask a model's weights whether its schedule and prediction are right",
        check.add_arguments,
        check.run_command,
    ),
    "record": (
        "record what PyTorch computes from a checkpoint, for verify",
        record.add_arguments,
        record.run_command,
    ),
    "verify": (
        "compare a model with outputs recorded from PyTorch",
        verify.add_arguments,
        verify.run_command,
    ),
    **{
        task: (
            purpose,
            partial(restore.add_arguments, task=task),
            restore.run_command,
        )
        for task, purpose in _RESTORATIONS.items()
    },
}


def main(program: str = "adm") -> int:
    parser = argparse.ArgumentParser(
        prog=program, description="Run converted diffusion models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"adm-gguf {__version__}")
    options.add_list_devices(parser)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def parse_and_run() -> int:
        for name, (purpose, add_arguments, run) in _COMMANDS.items():
            command = commands.add_parser(
                name, help=purpose, description=purpose, allow_abbrev=False
            )
            if name in sys.argv[1:2]:  # some need the library, which may be missing
                add_arguments(command)
                command.set_defaults(run=run)
        args = parser.parse_args(split_pasted_flags(sys.argv[1:]))
        if getattr(args, "classifier_scale", None) is not None and args.classifier is None:
            parser.error("--classifier-scale needs --classifier")
        return int(args.run(args))

    return run_command(parse_and_run, (BridgeError, ConvertError))
