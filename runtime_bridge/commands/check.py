"""adm check"""

import argparse
import json
import sys

from convert.plumbing.terminal import say
from runtime_bridge.binding.models import Model
from runtime_bridge.commands import options
from runtime_bridge.commands.readings import Reading, Settings, score_readings

_WIDE_MARGIN = 1.5
_TRAINED = 0.25  # a higher score shows too little skill to go by; an output of zeros scores 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add("--quick", action="store_true", help="use fewer and smaller pictures, as conversion does")
    add("--json", action="store_true", help="print the results as JSON")


def _measure(model: Model, quick: bool) -> list[Reading]:
    info = model.info
    # A large model sees a crop, of at least two pixels each way at its coarsest level.
    crop = max(32, 2 * info.size_multiple) * (1 if quick else 2)
    side = min(info.height, info.width, crop)
    count = (64 * 64 if quick else 128 * 128) // side**2
    return score_readings(model, side, min(max(count, 1), 8))


def _spelt(settings: Settings) -> str:
    return " ".join(f"--{name} {value}" for name, value in settings.items())


def _judge(readings: list[Reading]) -> tuple[str, float, Settings]:
    """The verdict, its margin, and the settings to change."""
    best, own = readings[0], next(reading for reading in readings if reading.is_own)
    margin = (readings[1] if best is own else own).score / best.score
    if best.score > _TRAINED or margin < _WIDE_MARGIN:
        return "inconclusive", margin, {}
    if best is own:
        return "confirmed", margin, {}
    # Of the readings that are about as good, the one that needs the least change.
    close = (reading for reading in readings if reading.score < best.score * _WIDE_MARGIN)
    best = next((r for r in close if r.has_own_schedule and not r.is_own), best)
    return (
        "contradicted",
        margin,
        {k: v for k, v in best.settings.items() if own.settings.get(k) != v},
    )


def run_command(args: argparse.Namespace) -> int:
    readings = _measure(options.load(Model, args.model, args), args.quick)
    verdict, margin, better = _judge(readings)
    if args.json:
        scores = [{"settings": r.settings, "score": r.score, "in_file": r.is_own} for r in readings]
        report = {"verdict": verdict, "margin": margin, "better": better, "readings": scores}
        print(json.dumps(report))
    else:
        conclusion = {
            "confirmed": f"the file's settings do {margin:.1f} times as well as any rival",
            "contradicted": f"a rival does {margin:.1f} times as well as the file's settings; "
            f"convert again with {_spelt(better)}",
            "inconclusive": "no reading stands out, as is usual for a weak or untrained model",
        }[verdict]
        lines = (
            f"{r.score:9.3f}  {_spelt(r.settings)}{'  (the file)' * r.is_own}" for r in readings
        )
        title = "error in the noise, where 1 is no better than guessing zero:"
        say([title, *lines, f"{verdict}: {conclusion}"], sys.stdout)
    return int(verdict == "contradicted")
