"""Finds the reading that the weights favour, by comparing readings in pairs.

The made-up pictures are not what the model was trained on, and there a wrong setting can do
better by doing less. So a win must hold on both kinds of picture, and must be the wider the worse
the winner does. docs/converting.md has the figures behind these rules.
"""

import math
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np

from convert import Rivals
from runtime_bridge.commands.readings import SIGMAS, Array, OutOfWorkError, Reading, Scorer

Question = Sequence[Reading]

_LEAST_SKILL = 1.5
# The lead that a win needs, in the logarithm of the error: at least so much, and at least so many
# times the winner's error. Another time can make up for strange pictures; other heads cannot.
_LEAD_OF_NOISE, _LEAD_OF_ATTENTION, _LEAD_OF_THE_REST = (0.15, 1.0), (0.03, 0.25), (0.03, 1.0)
_STANDARD_ERRORS = 4.0
_ALIKE = 0.08  # the share by which times may differ, and still be the same
_SHARP = 0.03  # an error that two wrong settings do not reach together
_MOST_SWEEPS = 3


@dataclass
class Findings:
    has_skill: bool = False
    best: Reading = field(default_factory=dict)
    measured: dict[str, Any] = field(default_factory=dict)  # parts of the best reading
    better: dict[str, Any] = field(default_factory=dict)  # those that clearly beat the file's
    is_confirmed: bool = False


class Contest:
    def __init__(self, rivals: Rivals, scorer: Scorer) -> None:
        self._rivals, self._scorer, self._own = rivals, scorer, rivals.own
        self._of_noise: list[Reading] = []
        # Of answers that cannot be told apart, the likeliest stands for all.
        for answer in sorted(rivals.of_noise, key=self._unlikeliness):
            if all(
                self._telling({**self._own, **answer}, {**self._own, **kept}).size
                for kept in self._of_noise
            ):
                self._of_noise.append(answer)
        self.questions: list[Question] = [self._of_noise, *rivals.of_network]

    def hold(self) -> Findings:
        own = self._own
        found = Findings(self._has_skill(), own)
        if not found.has_skill:
            return found
        best = self._search(own)
        if not self._is_sharp(best):
            self._join_those_of_time()
            best = self._search(best)
        for question in self.questions:
            best = self._least_change(best, question)
        found.best = best
        for question in self.questions:
            changes = {name: best[name] for name in question[0] if best.get(name) != own.get(name)}
            found.better |= changes
            found.measured |= self._settled(best, question, changes)
        first = next((q for q in (self._of_noise, *self.questions) if len(q) > 1), [])
        found.is_confirmed = bool(first) and self._beats_all(own, first[1:])
        return found

    def score(self, reading: Reading, best: Reading) -> float | None:
        """Its error, as a geometric mean, if it was tried.

        Readings see different numbers of pictures, so this is the best one's error, times their
        ratio on the pictures that both saw.
        """
        scorer = self._scorer
        known, telling = scorer.seen(best), self._telling(reading, best)
        shared = np.intersect1d(
            scorer.seen(reading), np.intersect1d(known, telling) if telling.size else known
        )
        if not shared.size:
            return None
        lag = (scorer.errors(reading, shared) - scorer.errors(best, shared)).mean()
        share = len(telling) / scorer.count
        return min(math.exp(scorer.errors(best, known).mean() + lag * share), 1.0)

    def _has_skill(self) -> bool:
        """Any schedule shows it, so one is tried, and a flow."""
        own = self._own
        steps = next((answer for answer in self._of_noise if answer["diffusion_steps"]), own)
        answers = [a for a in self._of_noise if a["diffusion_steps"] is None]
        if steps["diffusion_steps"]:
            answers += [{**steps, "prediction": name} for name in ("epsilon", "v", "xstart")]
        return self._rivals.removes_noise and any(
            self._scorer.skill(own | dict(answer)) > _LEAST_SKILL for answer in answers[::-1]
        )

    def _is_sharp(self, best: Reading) -> bool:
        return (self.score(best, best) or 1) < _SHARP

    def _join_those_of_time(self) -> None:
        """In a weak model one wrong setting of the time can stand in for another."""
        noise, *others = self.questions
        of_time = [question for question in others if question[0].keys() <= Rivals.OF_TIME]
        joint = [dict(ChainMap(*map(dict, parts))) for parts in product(*of_time, noise)]
        self.questions = [joint, *(question for question in others if question not in of_time)]

    def _search(self, best: dict[str, Any]) -> dict[str, Any]:
        """One wrong setting can hide another, so it goes round until nothing changes."""
        for _ in range(_MOST_SWEEPS):
            before = best
            for question in self.questions:
                for answer in question:
                    if self._beats(rival := {**best, **answer}, best):
                        best = rival
            if best == before:
                break
        return best

    def _unlikeliness(self, answer: Reading) -> tuple[int, ...]:
        changed = {name for name, value in answer.items() if value != self._own.get(name)}
        decoys = sum(self._rivals.is_decoy(name, answer[name]) for name in changed)
        return (
            sum(map(self._rivals.surprise, changed)),
            decoys,
            len(changed),
            "diffusion_steps" in changed,
        )

    def _least_change(self, best: dict[str, Any], question: Question) -> dict[str, Any]:
        """Of the answers that do about as well, the one nearest the file's."""
        own = {**best, **question[0]}
        if not self._beats(best, own):
            return own
        readings = ({**best, **answer} for answer in sorted(question, key=self._unlikeliness))
        return next(r for r in readings if not self._beats(best, r) and self._beats(r, own))

    def _settled(self, best: Reading, question: Question, changes: Reading) -> dict[str, Any]:
        """What was stated, and holds, is taken as given while the rest is judged."""
        settled, holding = {}, (self._rivals.stated & question[0].keys()) - changes.keys()
        may_stand_in = "prediction" in question[0] and not self._is_sharp(best)
        for name in filter(self._rivals.is_asked, question[0]):
            # A change to one may only be making up for another that was stated wrongly.
            given = set() if may_stand_in and name in changes else holding - {name}
            possible = [
                a for a in question if all(a[other] in (best[other], None) for other in given)
            ]
            others = [answer for answer in possible if answer[name] != best[name]]
            is_answer = best[name] is not None and not self._rivals.is_decoy(name, best[name])
            if is_answer and others and self._beats_all(best, others):
                settled[name] = best[name]
        return settled

    def _beats_all(self, best: Reading, answers: Question) -> bool:
        return all(self._beats(best, {**best, **answer}) for answer in answers)

    def _telling(self, first: Reading, second: Reading) -> Array:
        """The pictures that the two do not treat alike."""
        scorer, network = self._scorer, self._rivals.network
        everyone = np.arange(scorer.count)
        if network(first) != network(second) or first["prediction"] != second["prediction"]:
            return everyone
        ours, theirs = (scorer.times(reading)[everyone] for reading in (first, second))
        return np.flatnonzero(~np.isclose(ours, theirs, _ALIKE, 1))

    def _lead_needed(self, first: Reading, second: Reading) -> tuple[float, float]:
        differing = {name for name in first if first[name] != second[name]}
        if differing <= Rivals.OF_ATTENTION:
            return _LEAD_OF_ATTENTION
        return _LEAD_OF_NOISE if differing & Rivals.noise(first).keys() else _LEAD_OF_THE_REST

    def _leads(self, first: Reading, second: Reading, which: Array) -> Array:
        """Of the first, on each picture."""
        scorer, (ours, theirs) = self._scorer, (first["prediction"], second["prediction"])
        # A broken network only shrinks its input, and a weak one may well do worse than that.
        most = scorer.silent_errors("v", which) if ours == theirs else 0
        errors, others = (np.fmin(scorer.errors(r, which), most) for r in (first, second))
        # Some predictions do better than others with no help from the network at all.
        head_start = scorer.silent_errors(theirs, which) - scorer.silent_errors(ours, which)
        return np.asarray((others - errors) * (head_start.mean() <= (others - errors).mean()))

    def _beats(self, first: Reading, second: Reading) -> bool:
        """Clearly. The pictures double for as long as more of them could decide it."""
        scorer, telling, count = self._scorer, self._telling(first, second), len(SIGMAS)
        least, share = self._lead_needed(first, second)
        with suppress(OutOfWorkError):
            while count < 2 * len(telling):
                which, count = telling[:count], 2 * count
                errors, leads = scorer.errors(first, which), self._leads(first, second, which)
                surplus = min(
                    leads[kind].mean() - max(least, share * math.exp(errors[kind].mean()))
                    for kind in (scorer.are_boxes[which], ~scorer.are_boxes[which])
                )
                doubt = leads.std(ddof=1) / math.sqrt(len(which))
                # The fewer the pictures, the less is known of the doubt itself.
                if leads.mean() > _STANDARD_ERRORS * doubt and surplus > doubt * 18 / len(which):
                    return True
                if leads.mean() < 0 or surplus < -2 * doubt:
                    break
        return False
