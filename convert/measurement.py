"""Asks the weights about the settings that nobody stated, through `adm check`.

That is run as a command, since the bridge builds on the converter, and the runner may be absent.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from convert.plumbing.errors import MissingFlagsError
from convert.settings.flags import spell
from convert.settings.from_flags import WITHOUT_STEPS
from convert.settings.given import Doubt

_MEASURABLE = {"noise_schedule", "diffusion_steps", "prediction"}
# With -m, a file in the working folder could stand in for any module.
_BRIDGE = (
    "import runpy, sys; sys.path[0] = sys.argv.pop(1); "
    "runpy.run_module('runtime_bridge', run_name='__main__')"
)


def _check(path: Path) -> dict[str, Any] | None:
    home = Path(__file__).parents[1]
    arguments = ["check", str(path.absolute()), "--quick", "--json", "--device", "cpu"]
    try:
        command = [sys.executable, "-c", _BRIDGE, str(home), *arguments]
        return dict(json.loads(subprocess.run(command, capture_output=True, check=False).stdout))
    except (OSError, ValueError):
        return None


def settle(doubt: Doubt, path: Path | None) -> list[str]:
    """Refuse the file at `path`, or give notes on it. Without a path, nothing is measured."""
    question, notes = doubt.question, []
    report = None
    if path is not None and not _MEASURABLE.isdisjoint(doubt.assumed):
        report = _check(path)
        if report is None:
            notes = ["the runner is missing or failed, so the defaults were not measured"]
    verdict = report["verdict"] if report else None
    if verdict == "confirmed" and doubt.if_confirmed:
        return [doubt.if_confirmed]
    if report and verdict in ("confirmed", "contradicted"):
        better = {name: spell(value) for name, value in report["better"].items()}
        words = " ".join(f"--{name} {value}" for name, value in better.items())
        finding = f"the weights remove noise {report['margin']:.1f} times as well with {words}"
        if not _MEASURABLE.intersection(better) <= set(doubt.assumed):
            notes = [f"{finding}; check the settings that were given"]
        elif question:
            best = {"rescale_timesteps": False} | report["readings"][0]["settings"]
            best["predict_xstart"] = best["prediction"] == "xstart"
            moot = WITHOUT_STEPS if best["prediction"] == "flow" else {}
            needed = {k: spell(best.get(k, v)) for k, v in question.needed.items() if k not in moot}
            raise MissingFlagsError(
                f"{question.message}; those with a value below were measured",
                needed | better,
                None if better else question.like,
            )
        elif better:
            raise MissingFlagsError(
                f"{finding} as with the defaults; add that, or state the default if it is right",
                better,
            )
    if question:
        raise question
    return notes
