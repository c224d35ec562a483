"""adm tune"""

import argparse
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import convert
from convert.plumbing.guard import Guard
from convert.plumbing.terminal import progress_bar, say
from runtime_bridge.binding.models import Model
from runtime_bridge.commands import options
from runtime_bridge.errors import ArgumentError
from runtime_bridge.files.conditions import Conditions
from runtime_bridge.sources import gguf_of
from runtime_bridge.tuning.examples import Examples
from runtime_bridge.tuning.fitting import Fitter, Table
from runtime_bridge.tuning.quality import Quality

_MOST_PASSES, _LONG_RUN, _FIRST_SEED = 32, 50, 1 << 30
_STARTS = (0.04, 0.08, 0.12)  # shares of the long run that a short one may leave out
_SPECKLED = 1.3  # times the texture of a sampler that adds noise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add("output", metavar="OUT.gguf", help="the model, with the fitted sampler as its default")
    add(
        "--steps",
        metavar="N",
        type=options.whole_number(1, _MOST_PASSES),
        help="its passes (default: the fewest that match the untuned default)",
    )
    add(
        "--condition",
        metavar="FILE",
        type=Path,
        nargs="+",
        help="examples of what a conditioned model will be given, as for `adm sample`",
    )
    add("--quiet", action="store_true", help="show neither progress nor the summary")
    options.add_overwrite(parser)


def _conditions(args: argparse.Namespace, model: Model) -> Conditions | None:
    info = model.info
    if info.kind == "inpainter" or model.schedule.prediction == "consistency":
        raise ArgumentError(f"{args.model}: no sampler is fitted to such a model; use it as it is")
    if bool(args.condition) != bool(info.condition_channels):
        cause = (
            "has no condition; leave that out"
            if args.condition
            else "needs a condition; give some examples with --condition"
        )
        raise ArgumentError(f"{args.model}: the model {cause}")
    return Conditions(args.condition, info) if args.condition else None


class _Tuner:
    def __init__(
        self, args: argparse.Namespace, source: str, scratch: Path, progress: options.Progress
    ) -> None:
        self._args, self._source, self._scratch, self._progress = args, source, scratch, progress
        self._done = 0
        untuned = self._copy({})
        info, conditions = untuned.info, _conditions(args, untuned)
        # A larger image has more values in each band.
        count = min(max(round(24 * 32 / math.sqrt(info.height * info.width)), 6), 48)
        seeds = range(_FIRST_SEED, _FIRST_SEED + count + count * 4 // 3)
        self._fitted = Examples(untuned, seeds[:count], conditions, self._advance)
        self._unseen = Examples(untuned, seeds[count:], conditions, self._advance)
        self._steps = min(_LONG_RUN, info.diffusion_steps or _LONG_RUN)
        self._total = len(seeds) * (self._steps + 8 * _LONG_RUN // 5)  # for a usual search
        self.lines = [
            f"on {len(seeds) - count} other seeds, against a run of {self._steps} passes:"
        ]

    def _advance(self, passes: int) -> None:
        self._done += passes
        self._progress(min(self._done, self._total - 1), self._total)

    def _copy(self, keys: dict[str, list[float]]) -> Model:
        convert.with_fitted_sampler(self._source, path := self._scratch / "trial.gguf", keys)
        args = self._args
        return Model(path.read_bytes(), args.device, args.threads, args.kernels, args.precision)

    def _report(self, name: str, passes: int, quality: Quality) -> Quality:
        self.lines.append(f"  {name}, {passes} passes: {quality}")
        return quality

    def keys(self) -> dict[str, list[float]]:
        """Of the sampler to store, if there is one."""
        long, wanted = {"sampler": "ipndm", "steps": self._steps}, self._args.steps
        if wanted and wanted > self._steps:
            raise ArgumentError(f"the model has only {self._steps} steps; ask for fewer")
        truth, plan = self._unseen.pictures(None, **long), self._unseen.plan
        usual, passes = Quality.of(self._unseen.pictures(), truth), plan.passes
        if not plan.adds_noise:
            self._report(f"the untuned default, {plan.sampler}", passes, usual)
        elif usual.texture * _SPECKLED < 1 and not wanted:
            self.lines = [
                f"without {plan.sampler}'s fresh noise, this model's pictures are speckled"
            ]
            return {}
        else:  # its pictures lead nowhere near the long run's, so they cannot be the measure
            steps = min(15, self._steps)
            usual = Quality.of(self._unseen.pictures(sampler="ipndm", steps=steps), truth)
            self._report(f"in place of {plan.sampler}, ipndm", steps, usual)
        fitter = Fitter(self._fitted.walk(**long), self._fitted.denoise)

        def trial(count: int) -> tuple[dict[str, list[float]], bool]:
            keys = fitter.keys(self._best(fitter, count))
            quality = Quality.of(self._unseen.pictures(self._copy(keys)), truth)
            return keys, self._report("fitted", count, quality).matches(usual)

        return trial(wanted)[0] if wanted else _fewest(trial, min(passes - 1, self._steps // 3))

    def _best(self, fitter: Fitter, count: int) -> Table:
        firsts = dict.fromkeys(
            min(round(share * self._steps), self._steps - count) for share in _STARTS
        )
        tables = (fitter.fit(fitter.levels(count, first)) for first in firsts)
        return min(tables, key=lambda table: table.error)


def _fewest(
    trial: Callable[[int], tuple[dict[str, list[float]], bool]], most: int
) -> dict[str, list[float]]:
    """From about half the usual count, down while they match, or else up until one does."""
    if (middle := min(8, most)) < 1:
        return {}
    best, matches = trial(middle)
    if not matches:
        return next((keys for keys, ok in map(trial, range(middle + 1, most + 1)) if ok), {})
    for keys, matches in map(trial, range(middle - 1, 0, -1)):
        if not matches:
            break
        best = keys
    return best


def _summary(args: argparse.Namespace, passes: int, seconds: float) -> str:
    default = (
        f"a fitted sampler of {passes} passes"
        if passes
        else "its old default, since fitting gains nothing"
    )
    return f"wrote {args.output} with {default}, in {seconds:.0f} s"


def run_command(args: argparse.Namespace) -> int:
    source, started = str(gguf_of(args.model, args.precision, args.quiet)), time.monotonic()
    guard = Guard([args.model, source, *(args.condition or [])], args.overwrite)
    guard.claim(args.output, convert.unless_gguf)
    with (
        tempfile.TemporaryDirectory() as scratch,
        progress_bar(args.quiet, unit="pass", desc="tuning") as progress,
    ):
        tuner = _Tuner(args, source, Path(scratch), progress)
        keys = tuner.keys()
    with guard.replacing(args.output, convert.unless_gguf) as partial:
        convert.with_fitted_sampler(source, partial, keys)
    if not args.quiet:
        passes = len(keys.get("adm.fitted.sigmas", []))
        say([*tuner.lines, _summary(args, passes, time.monotonic() - started)])
    return 0
