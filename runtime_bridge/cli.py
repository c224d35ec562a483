"""The adm command."""

import argparse
import os
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import convert.cli
from convert import ConvertError, __version__
from convert.plumbing.terminal import run_command
from runtime_bridge.commands import (
    check,
    info,
    options,
    record,
    restore,
    sample,
    spelling,
    tune,
    verify,
)
from runtime_bridge.commands.ranks import Ranks
from runtime_bridge.errors import BridgeError

_RESTORATIONS = {
    "inpaint": "fill the masked or transparent parts of an image",
    "upscale": "enlarge an image, and invent the detail",
    "colorize": "give a grey image colours",
    "deblur": "sharpen an image whose blur is known",
    "denoise": "remove the noise from an image",
    "edit": "redraw an image, keeping its outlines (SDEdit)",
}
Command = tuple[str, Callable[[argparse.ArgumentParser], None], Callable[[argparse.Namespace], int]]

_COMMANDS: dict[str, Command] = {
    "sample": ("sample images from a model", sample.add_arguments, sample.run_command),
    "info": ("tell what a model is, and where it came from", info.add_arguments, info.run_command),
    "check": (
        "ask a model's weights whether its hidden settings are right",
        check.add_arguments,
        check.run_command,
    ),
    "tune": ("fit a sampler with fewer passes to a model", tune.add_arguments, tune.run_command),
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
        task: (purpose, partial(restore.add_arguments, task=task), restore.run_command)
        for task, purpose in _RESTORATIONS.items()
    },
}


def main(program: str = "adm") -> int:
    name, *words = sys.argv[1:] or [""]
    if name == "convert":
        return convert.cli.main(f"{program} convert", words)
    parser = argparse.ArgumentParser(
        prog=program, description="Convert and run diffusion models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"adm-gguf {__version__}")
    options.add_list_devices(parser)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("convert", help="convert a checkpoint to GGUF, or quantise a GGUF file")
    for other, (purpose, _, _) in _COMMANDS.items():
        commands.add_parser(other, help=purpose, description=purpose, allow_abbrev=False)

    def parse_and_run() -> int:
        if name not in _COMMANDS:
            if not name or name.startswith("-"):
                parser.parse_args()  # shows the help, the version or the devices, and exits
            parser.error(spelling.complaint(name, commands.choices))
        command, (_, add_arguments, run) = commands.choices[name], _COMMANDS[name]
        add_arguments(command)  # only now, since some need the library, which may be missing
        known = convert.cli.options_of(command)
        respelt = spelling.respelt(convert.cli.split_pasted_flags(words), known)
        for word in respelt[: respelt.index("--") if "--" in respelt else None]:
            if word.startswith("--") and word.partition("=")[0] not in known:
                command.error(spelling.complaint(word, known))
        args = command.parse_args(respelt)
        if getattr(args, "classifier_scale", None) is not None and args.classifier is None:
            command.error("--classifier-scale needs --classifier")
        if getattr(args, "quiet", False):
            os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        return int(run(args))

    def in_step_with_other_ranks() -> int:
        """They may be waiting for this one, even if its words are wrong."""
        may_be_awaited = name == "sample" or (name.isalpha() and name not in _COMMANDS)
        with Ranks().failing_together() if may_be_awaited else nullcontext():
            return parse_and_run()

    return run_command(in_step_with_other_ranks, (BridgeError, ConvertError))
