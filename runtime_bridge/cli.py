"""The adm command."""

import argparse
import os
import sys
from importlib import import_module

from convert import ConvertError, __version__
from convert.arguments import options_of, split_pasted_flags
from convert.plumbing.terminal import run_command
from runtime_bridge.binding.models import RESTORATIONS
from runtime_bridge.commands import options, spelling
from runtime_bridge.errors import BridgeError

# Each is the module of its name in commands/, or else a restoration.
_COMMANDS = {
    "sample": "sample images from a model",
    "info": "tell what a model is, and where it came from",
    "check": "ask a model's weights whether its hidden settings are right",
    "tune": "fit a sampler with fewer passes to a model",
    "record": "record what PyTorch computes from a checkpoint, for verify",
    "verify": "compare a model with outputs recorded from PyTorch",
    "inpaint": "fill the masked or transparent parts of an image",
    "upscale": "enlarge an image, and invent the detail",
    "colorize": "give a grey image colours",
    "deblur": "sharpen an image whose blur is known",
    "denoise": "remove the noise from an image",
    "edit": "redraw an image, keeping its outlines (SDEdit)",
}


def main(program: str = "adm") -> int:
    name, *words = sys.argv[1:] or [""]
    if name == "convert":
        import convert.cli

        return convert.cli.main(f"{program} convert", words)
    parser = argparse.ArgumentParser(
        prog=program, description="Convert and run diffusion models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"adm-gguf {__version__}")
    options.add_list_devices(parser)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("convert", help="convert a checkpoint to GGUF, or quantise a GGUF file")
    for other, purpose in _COMMANDS.items():
        commands.add_parser(other, help=purpose, description=purpose, allow_abbrev=False)

    def parse_and_run() -> int:
        if name not in _COMMANDS:
            if not name or name.startswith("-"):
                parser.parse_args()  # shows the help, the version or the devices, and exits
            parser.error(spelling.complaint(name, commands.choices))
        # Only now, since each takes time to import, and some need the library, which may be absent.
        task = [name] if name in RESTORATIONS else []
        module = import_module(f"runtime_bridge.commands.{'restore' if task else name}")
        module.add_arguments(command := commands.choices[name], *task)
        known = options_of(command)
        respelt = spelling.respelt(split_pasted_flags(words), known)
        for word in respelt[: respelt.index("--") if "--" in respelt else None]:
            if word.startswith("--") and word.partition("=")[0] not in known:
                command.error(spelling.complaint(word, known))
        args = command.parse_args(respelt)
        if getattr(args, "classifier_scale", None) is not None and args.classifier is None:
            command.error("--classifier-scale needs --classifier")
        if getattr(args, "quiet", False):
            os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
        return int(module.run_command(args))

    def in_step_with_other_ranks() -> int:
        """They may be waiting for this one, even if its words are wrong."""
        if name != "sample" and (name in _COMMANDS or not name.isalpha()):
            return parse_and_run()
        from runtime_bridge.commands.ranks import Ranks

        with Ranks().failing_together():
            return parse_and_run()

    return run_command(in_step_with_other_ranks, (BridgeError, ConvertError))
