"""adm convert, which is also python -m convert"""

import argparse
import json
import os
import shlex
import sys
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from convert.arguments import add_source_arguments, options_of, split_pasted_flags
from convert.conversion import to_gguf
from convert.output.recipes import FILE_TYPES
from convert.plumbing.errors import ConvertError, MissingFlagsError, UsageError
from convert.plumbing.near_misses import suggestion
from convert.plumbing.terminal import progress_bar, run_command, say
from convert.reports import list_checkpoint, listing_lines, summary_lines
from convert.settings import flags
from convert.settings.table import HIDDEN
from convert.version import __version__


def _flag_help() -> str:
    hidden = (f"  --{row.flag:25}{row.help}" for row in HIDDEN.values())
    groups: dict[str, Iterable[str]] = {
        "checked against the shapes": flags.VISIBLE,
        "for a classifier": flags.CLASSIFIER,
        "accepted without effect": sorted(flags.WITHOUT_EFFECT),
    }
    title = "what shapes hide (a published file needs none, and whatever is open is asked for):"
    return "\n".join([title, *hidden, "\n"]) + "\n\n".join(
        f"{title}:\n"
        + textwrap.fill(
            " ".join(f"--{name}" for name in names),
            80,
            break_on_hyphens=False,
            initial_indent="  ",
            subsequent_indent="  ",
        )
        for title, names in groups.items()
    )


def _pattern_and_type(text: str) -> tuple[str, str]:
    pattern, _, weight_type = text.rpartition("=")
    if not pattern:
        raise argparse.ArgumentTypeError(f"'{text}' is not PATTERN=TYPE")
    return pattern, weight_type


def _parser(program: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=program,
        usage=(
            "%(prog)s SOURCE OUT.gguf [options] [guided-diffusion's flags]\n       %(prog)s "
            "SOURCE --list"
        ),
        description="Convert a checkpoint to GGUF without PyTorch, or quantise a GGUF file.",
        epilog=_flag_help(),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add_source_arguments(parser)
    add("target", metavar="OUT.gguf", nargs="?", help="the file to write")
    add(
        "--type",
        choices=FILE_TYPES,
        help="of the weights (default: f16, or what a GGUF source has)",
    )
    add(
        "--tensor-type",
        metavar="PATTERN=TYPE",
        action="append",
        default=[],
        type=_pattern_and_type,
        help="another type for tensors such as 'up.0.*'; repeatable",
    )
    add("--insist", action="store_true", help="keep settings that the weights contradict")
    add("--raw", action="store_true", help="write any checkpoint's tensors under their own names")
    add("--allow-non-finite", action="store_true", help="with --raw, keep NaN and infinity")
    add("--depfile", metavar="FILE", help="also write a Make rule that names the files read")
    add("--overwrite", action="store_true", help="replace an output of another kind too")
    add("--list", action="store_true", help="show the tensors and the architecture; write nothing")
    add("--json", action="store_true", help="print the summary or the list as JSON")
    add("--quiet", action="store_true", help="show neither progress nor the summary")
    add("--version", action="version", version=f"adm-gguf {__version__}")
    return parser


def _convert(args: argparse.Namespace, command: str) -> int:
    try:
        with progress_bar(args.quiet, unit="B", unit_scale=True, desc="converting") as progress:
            summary = to_gguf(
                args.source,
                args.target,
                args.type,
                flags=args.flags,
                config=args.config,
                tensor_types=dict(args.tensor_type),
                key=args.key,
                like=args.like,
                insist=args.insist,
                raw=args.raw,
                allow_non_finite=args.allow_non_finite,
                depfile=args.depfile,
                overwrite=args.overwrite,
                progress=progress,
            )
    except MissingFlagsError as error:
        commands = (f"  {command} {completion}" for completion in error.completions)
        say([f"error: {error.path}: {error.message}:", *commands])
        return 1
    if args.json:
        print(json.dumps(asdict(summary)))
    elif not args.quiet:
        say(summary_lines(summary))
    return 0


def _list(args: argparse.Namespace) -> int:
    listing = list_checkpoint(args.source, args.key)
    if args.json:
        print(json.dumps(asdict(listing)))
    else:
        say(listing_lines(listing), sys.stdout)
    return 0


def main(program: str = "adm-convert", arguments: Sequence[str] | None = None) -> int:
    parser = _parser(program)
    words = split_pasted_flags(sys.argv[1:] if arguments is None else arguments)
    args, unknown = parser.parse_known_intermixed_args(words)

    if args.quiet:
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

    def command() -> int:
        for word in (word for word in unknown if word.startswith("-")):
            remedy = suggestion(word.partition("=")[0], options_of(parser))
            raise UsageError(f"'{word}' is not known; {remedy}")
        flags.parse_flags(unknown + args.flags)  # names a stray word
        if args.list == (args.target is not None):
            raise UsageError("give either OUT.gguf or --list")
        return _list(args) if args.list else _convert(args, f"{program} {shlex.join(words)}")

    return run_command(command, (ConvertError,))
