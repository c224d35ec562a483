"""adm check"""

import argparse
import json
import math
import sys
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from convert import FORMAT_VERSION, Rivals, describe_gguf
from convert.plumbing.terminal import say
from runtime_bridge.binding.models import Model
from runtime_bridge.commands import options
from runtime_bridge.commands.contest import Contest, Findings
from runtime_bridge.commands.readings import Reading, Scorer
from runtime_bridge.sources import migrated

_SAMPLER = "default_sampler"
_FLAGS = (*Rivals.FLAGS, _SAMPLER)
_GRAINY = 0.25  # docs/sampling.md has the measurements
_QUICK_WORK = 1e13  # products
_SHOWN = 3  # of each question's answers


@dataclass(frozen=True)
class Score:
    settings: dict[str, Any]  # of a rival, only those that it is tried for
    score: float
    in_file: bool


@dataclass(frozen=True)
class Report:
    verdict: str
    margin: float
    better: dict[str, Any]
    readings: list[Score]
    measured: dict[str, Any]
    contradicted: list[str]


def _flags(text: str) -> list[str]:
    flags = [word.strip().removeprefix("--") for word in text.split(",")]
    for flag in (flag for flag in flags if flag not in _FLAGS):
        raise argparse.ArgumentTypeError(f"'{flag}' cannot be measured; use {', '.join(_FLAGS)}")
    return flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add("--quick", action="store_true", help="use fewer and smaller pictures, as conversion does")
    add("--only", type=_flags, default=_FLAGS, metavar="FLAG,...", help="ask about these settings")
    add("--json", action="store_true", help="print the results as JSON")


def _scorer(model: Model, rivals: Rivals, args: argparse.Namespace) -> Scorer:
    info = model.info
    # A large model sees a crop, of at least two pixels each way at its coarsest level.
    crop = max(32, 2 * info.size_multiple) * (1 if args.quick else 2)
    hardware = {name: getattr(args, name) for name in ("threads", "kernels", "precision")}
    load = partial(Model, device=args.device, **hardware)
    count, work = (48, _QUICK_WORK) if args.quick else (96, math.inf)
    return Scorer(model, rivals, load, min(info.height, info.width, crop), count, work)


def _scores(contest: Contest, rivals: Rivals, best: Reading) -> list[list[Score]]:
    """The file's, and then for each question its rivals', with the other settings at their best."""
    own = rivals.own
    rows = [[Score(rivals.flags(own), contest.score(own, best) or 1.0, in_file=True)]]
    for question in contest.questions:
        scores = (
            Score(rivals.flags(answer), score, in_file=False)
            for answer in question
            if (reading := {**best, **answer}) != own and (score := contest.score(reading, best))
        )
        rows.append(sorted(scores, key=lambda row: row.score))
    return rows


def _report(found: Findings, scores: list[list[Score]], rivals: Rivals, is_weak: bool) -> Report:
    (own,), *others = scores
    nearest = next((row[0].score for row in others if row), own.score)
    best = min(score.score for row in scores for score in row)
    verdict = "confirmed" if found.is_confirmed else "inconclusive"
    return Report(
        verdict="contradicted" if found.better else verdict,
        margin=own.score / best if best < own.score else nearest / own.score,
        better=rivals.flags(found.better),
        readings=sorted((score for row in scores for score in row), key=lambda row: row.score),
        measured=rivals.flags(found.measured) | ({_SAMPLER: "ddpm"} if is_weak else {}),
        contradicted=list(rivals.flags({name: rivals.own[name] for name in found.better})),
    )


def _spelt(settings: Reading) -> str:
    return " ".join(f"--{name} {value}" for name, value in settings.items())


def _lines(report: Report, scores: list[list[Score]]) -> list[str]:
    conclusion = {
        "confirmed": f"the file's settings do {report.margin:.1f} times as well as the next",
        "contradicted": f"a rival does {report.margin:.1f} times as well as the file's settings; "
        f"convert again with {_spelt(report.better)}",
        "inconclusive": "no reading stands out, as is usual for a weak or untrained model",
    }[report.verdict]
    shown = (score for row in scores for score in row[:_SHOWN])
    return [
        "error in the noise, where 1 is no better than guessing zero:",
        *(f"{s.score:9.3f}  {'the file: ' * s.in_file}{_spelt(s.settings)}" for s in shown),
        f"measured: {_spelt(report.measured) or 'nothing clearly'}",
        f"{report.verdict}: {conclusion}",
    ]


def _ask(model: Model, rivals: Rivals, args: argparse.Namespace) -> int:
    scorer = _scorer(model, rivals, args)
    contest = Contest(rivals, scorer)
    found = contest.hold()
    is_weak = _SAMPLER in args.only and found.has_skill and scorer.grain(found.best) > _GRAINY
    scores = _scores(contest, rivals, found.best)
    report = _report(found, scores, rivals, is_weak)
    if args.json:
        print(json.dumps(asdict(report)))
    else:
        say(_lines(report, scores), sys.stdout)
    return int(report.verdict == "contradicted")


def run_command(args: argparse.Namespace) -> int:
    model = options.load(Model, args.model, args)
    is_current = describe_gguf(model.path).format_version == FORMAT_VERSION
    with nullcontext(Path(model.path)) if is_current else migrated(model.path) as path:
        return _ask(model, Rivals(path, args.only), args)
