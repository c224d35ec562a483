"""Asks the weights about the settings, through `adm check`.

That is run as a command, since the bridge builds on the converter, and the runner may be absent.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from convert.plumbing.errors import ConvertError
from convert.settings.given import Doubt
from convert.settings.values import Flags, Setting, spell

# With -m, a file in the working folder could stand in for any module.
_BRIDGE = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); "
    "runpy.run_module('runtime_bridge', run_name='__main__')"
)
_HEADS = ("num_heads", "num_head_channels")


def _check(path: Path, doubt: Doubt) -> dict[str, Any] | None:
    only = [*doubt.measurable, *["default_sampler"] * doubt.may_be_weak]
    arguments = ["check", str(path.absolute()), "--quick", "--json", "--device", "cpu"]
    command = [sys.executable, "-c", _BRIDGE, str(Path(__file__).parents[1]), *arguments]
    try:
        done = subprocess.run(
            [*command, "--only", ",".join(only)], capture_output=True, check=False
        )
        report = json.loads(done.stdout)
        return {name: report[name] for name in ("measured", "contradicted", "better")}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def measure(doubt: Doubt, path: Path, insists: bool) -> tuple[Flags, list[str]]:
    """What the weights of the file at `path` clearly say, and notes.

    Unless the user `insists`, a stated value that they clearly contradict is refused.
    """
    if not (doubt.measurable or doubt.may_be_weak):
        return {}, []
    if (report := _check(path, doubt)) is None:
        return {}, ["the runner is missing or failed, so the weights were not measured"]
    measured = {name: Setting(value, "measured") for name, value in report["measured"].items()}
    named = (
        other for name in report["contradicted"] for other in (_HEADS if name in _HEADS else [name])
    )
    stated = {name: flag for name, flag in doubt.stated.items() if flag.value != -1}
    wrong = {name: stated[name] for name in named if name in stated}
    if not wrong:
        unsettled = set(report["contradicted"]) - measured.keys() - set(_HEADS)
        return measured | dict.fromkeys(unsettled, Setting(None, "measured")), []
    said = ", ".join(f"--{k} {spell(v.value)} ({v.origin})" for k, v in wrong.items())
    better = " ".join(f"--{name} {spell(value)}" for name, value in report["better"].items())
    finding = f"the weights contradict {said}: they remove noise clearly better with {better}"
    if insists:
        return {}, [finding]
    raise ConvertError(f"{finding}; give `adm convert` that, or --insist if the settings are right")
