"""Asks the weights about the settings, through `adm check`.

That is run as a command, since the bridge builds on the converter, and the runner may be absent.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from convert.plumbing.errors import ConvertError
from convert.settings.given import Doubt
from convert.settings.table import HEAD_FLAGS
from convert.settings.values import Flags, Setting, spell, spell_flags

# With -m, a file in the working folder could stand in for any module.
_BRIDGE = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); "
    "runpy.run_module('runtime_bridge', run_name='__main__')"
)
_SAMPLER = "default_sampler"


def _check(path: Path, doubt: Doubt) -> dict[str, Any] | None:
    only = ",".join([*doubt.measurable, *[_SAMPLER] * doubt.may_be_weak])
    arguments = ["check", str(path.absolute()), "--quick", "--json", "--device=cpu", "--only", only]
    command = [sys.executable, "-c", _BRIDGE, str(Path(__file__).parents[1]), *arguments]
    # It has no use for NumPy's threads, which take a tenth of a second to start.
    variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(command, capture_output=True, check=False, env=variables)
        report = json.loads(done.stdout)
        return {name: report[name] for name in ("measured", "contradicted", "better")}
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _stated(names: Iterable[str], doubt: Doubt) -> Flags:
    named = (other for name in names for other in (HEAD_FLAGS if name in HEAD_FLAGS else [name]))
    stated = {name: doubt.stated[name] for name in named if name in doubt.stated}
    return {name: setting for name, setting in stated.items() if setting.value != -1}


def _answers(report: dict[str, Any], doubt: Doubt) -> tuple[Flags, list[str]]:
    """For what nobody stated. A default that is wrong, with no clear successor, becomes None."""
    values = {
        name: value for name, value in report["measured"].items() if not _stated([name], doubt)
    }
    unsettled = set(report["contradicted"]) - values.keys() - set(HEAD_FLAGS)
    notes = []
    if settings := {name: value for name, value in values.items() if name != _SAMPLER}:
        notes.append(
            f"measured {spell_flags(settings)}: each removes noise clearly best of its rivals"
        )
    if _SAMPLER in values:
        notes.append(
            "measured that strong noise comes through the network as grain, as after brief "
            f"training; so the default sampler is {values[_SAMPLER]}, which washes that out"
        )
    answers = dict.fromkeys(unsettled) | values
    return {name: Setting(value, "measured") for name, value in answers.items()}, notes


def measure(doubt: Doubt, path: Path, insists: bool) -> tuple[Flags, list[str]]:
    """What the weights of the file at `path` clearly say, and notes.

    Unless the user `insists`, a stated value that they clearly contradict is refused.
    """
    if not (doubt.measurable or doubt.may_be_weak):
        return {}, []
    if (report := _check(path, doubt)) is None:
        return {}, ["the runner is missing or failed, so the weights were not measured"]
    if not (wrong := _stated(report["contradicted"], doubt)):
        return _answers(report, doubt)
    said = ", ".join(f"--{k} {spell(v.value)} ({v.origin})" for k, v in wrong.items())
    better = spell_flags(report["better"])
    finding = f"the weights contradict {said}: they remove noise clearly better with {better}"
    if not report["better"].items() <= report["measured"].items():
        finding += ", though another change might do as well"
    if insists:
        return {}, [finding]
    raise ConvertError(f"{finding}; give `adm convert` that, or --insist if the settings are right")
