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
from runtime_bridge.tuning.fitting import Fitter
from runtime_bridge.tuning.quality import Quality

_FIRST_TRIAL, _MOST_PASSES, _LONG_RUN = 8, 32, 50
_FIRST_SEED = 1 << 30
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


def _untuned(args: argparse.Namespace, source: str) -> Model:
    choices = args.device, args.threads, args.kernels, args.precision
    if not (model := Model(source, *choices)).info.fitted_passes:
        return model
    del model
    with tempfile.TemporaryDirectory() as scratch:
        convert.with_fitted_sampler(source, path := Path(scratch) / "untuned.gguf", {})
        return Model(path, *choices)


class _Tuner:
    def __init__(self, args: argparse.Namespace, model: Model, progress: options.Progress) -> None:
        self._wanted, self._progress, self._done = args.steps, progress, 0
        info, conditions = model.info, _conditions(args, model)
        # A larger image has more values in each band.
        count = min(max(round(40 * 32 / math.sqrt(info.height * info.width)), 6), 48)
        unseen = max(count * 4 // 5, 8)
        seeds = range(_FIRST_SEED, _FIRST_SEED + count + unseen)
        self._fitted = Examples(model, seeds[:count], conditions, self._advance)
        self._unseen = Examples(model, seeds[count:], conditions, self._advance)
        self._steps = min(_LONG_RUN, info.diffusion_steps or _LONG_RUN)
        trials = args.steps or 2 * _FIRST_TRIAL  # passes, in a usual search
        self._total = len(seeds) * (self._steps + trials) + unseen * self._unseen.plan.passes
        self.lines = [f"on {unseen} other seeds, against a run of {self._steps} passes:"]

    def _advance(self, passes: int) -> None:
        self._done += passes
        self._progress(self._done, self._total)

    def _expect(self, passes: int) -> None:
        self._total = max(self._total, self._done + passes)

    def _report(self, name: str, passes: int, quality: Quality) -> Quality:
        self.lines.append(f"  {name}, {passes} passes: {quality}")
        return quality

    def keys(self) -> dict[str, list[float]]:
        """Of the sampler to store, if there is one."""
        unseen, wanted = self._unseen, self._wanted
        if wanted and wanted > self._steps:
            raise ArgumentError(f"the model has only {self._steps} steps; ask for fewer")
        truth, plan = unseen.pictures(sampler="ipndm", steps=self._steps), unseen.plan
        usual, passes = Quality.of(unseen.pictures(), truth), plan.passes
        if not plan.adds_noise:
            self._report(f"the untuned default, {plan.sampler}", passes, usual)
        elif usual.texture * _SPECKLED < 1 and not wanted:
            self.lines = [
                f"without {plan.sampler}'s fresh noise, this model's pictures are speckled"
            ]
            return {}
        else:  # its pictures lead nowhere near the long run's, so they cannot be the measure
            steps = min(15, self._steps)
            self._total += steps * len(unseen.noise)
            usual = Quality.of(unseen.pictures(sampler="ipndm", steps=steps), truth)
            self._report(f"in place of {plan.sampler}, ipndm", steps, usual)
        fitter = Fitter(self._fitted.walk(self._steps, sampler="ipndm"))

        def trial(count: int) -> tuple[dict[str, list[float]], bool]:
            self._expect(count * (len(self._fitted.noise) + len(unseen.noise)))
            table = fitter.fit(count, self._fitted.denoise)
            pictures = unseen.pictures_of(fitter.run(table, unseen.noise, unseen.denoise))
            quality = self._report("fitted", count, Quality.of(pictures, truth))
            return fitter.keys(table), quality.matches(usual)

        return trial(wanted)[0] if wanted else _fewest(trial, min(passes - 1, self._steps // 3))


def _fewest(
    trial: Callable[[int], tuple[dict[str, list[float]], bool]], most: int
) -> dict[str, list[float]]:
    """From about half the usual count, down while they match, or else up until one does."""
    if (middle := min(_FIRST_TRIAL, most)) < 1:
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
    with progress_bar(args.quiet, unit="pass", desc="tuning") as progress:
        tuner = _Tuner(args, _untuned(args, source), progress)
        keys = tuner.keys()
    with guard.replacing(args.output, convert.unless_gguf) as partial:
        convert.with_fitted_sampler(source, partial, keys)
    if not args.quiet:
        passes = len(keys.get("adm.fitted.sigmas", []))
        say([*tuner.lines, _summary(args, passes, time.monotonic() - started)])
    return 0
