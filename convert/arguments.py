"""The words of a command line that concern a checkpoint. The bridge's commands take them too."""

import argparse
from collections.abc import Sequence

from convert.settings import flags


def add_source_arguments(parser: argparse.ArgumentParser) -> None:
    """Those that say which network is meant, and how it was trained."""
    add = parser.add_argument
    add(
        "source",
        metavar="SOURCE",
        help="a checkpoint, a folder, hf:owner/name[/file], or a GGUF file",
    )
    add(
        "--key",
        metavar="PATH",
        help="where in the checkpoint the network lies (default: the EMA, or the only one)",
    )
    add("--like", metavar="NAME", help="take the flags of a published model, such as ffhq_10m")
    add(
        "--config",
        metavar="FILE",
        action="append",
        default=[],
        help="YAML, JSON, a Python dict or a script with flags; repeatable",
    )
    for name in (*flags.PARSERS, *flags.WITHOUT_EFFECT):
        add(
            f"--{name}",
            dest="flags",
            action="append",
            default=[],
            help=argparse.SUPPRESS,
            type=f"--{name}={{}}".format,
        )


def options_of(parser: argparse.ArgumentParser) -> list[str]:
    return [flag for action in parser._actions for flag in action.option_strings]


def is_model_flag(word: str) -> bool:
    return word.startswith("--") and flags.is_flag(word[2:].partition("=")[0])


def split_pasted_flags(words: Sequence[str]) -> list[str]:
    """A quoted "$MODEL_FLAGS" arrives as one word, and so does an unquoted one in zsh."""
    split: list[str] = []
    for word in words:
        first, *rest = word.replace("\\\n", " ").split() or [""]
        pasted = rest and is_model_flag(first)
        for item in [first, *(item.strip("\"'") for item in rest)] if pasted else [word]:
            is_negative = item[:1] == "-" and item[1:2].isdigit()  # argparse would see an option
            if is_negative and split and is_model_flag(split[-1]) and "=" not in split[-1]:
                split[-1] += f"={item}"
            else:
                split.append(item)
    return split
