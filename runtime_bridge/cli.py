"""python -m runtime_bridge"""

import argparse

from convert import ConvertError, __version__
from convert.terminal import run_command
from runtime_bridge import sample_command, verify_command
from runtime_bridge.errors import BridgeError

_COMMANDS = {
    "sample": (sample_command, "sample images from a model"),
    "verify": (verify_command, "compare a model with outputs recorded from PyTorch"),
}


def main(program: str = "adm") -> int:
    parser = argparse.ArgumentParser(
        prog=program, description="Run converted diffusion models.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"adm-gguf {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, purpose) in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(run=module.run_command)
    args = parser.parse_args()
    if getattr(args, "classifier_scale", None) is not None and args.classifier is None:
        parser.error("--classifier-scale needs --classifier")
    return run_command(lambda: args.run(args), (BridgeError, ConvertError))
