"""This module judges a night's times against each vector's own history.

This module decides whether two sets of timings differ: by a threshold, and beyond chance.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import exp, expm1, sqrt
from statistics import NormalDist, median

import numpy as np

from cclsweep.analysis.baselines import earlier_nights, why_runs_not_timed
from cclsweep.analysis.causes import Condition, FeatureTable, in_words
from cclsweep.analysis.steps import FEWEST_NIGHTS, Step, find_steps, still_slower
from cclsweep.store import queries
from cclsweep.store.nights import History, Night
from cclsweep.store.records import Json, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import count

DEFAULT_THRESHOLD = 0.05
# With fewer, even samples that do not overlap at all cannot reach the significance level.
FEWEST_SAMPLES = 5
_SIGNIFICANCE = 0.01


def change(before: Sequence[float], after: Sequence[float], threshold: float = DEFAULT_THRESHOLD) -> float:
    """Returns the median's relative change, or 0 if it is under the threshold or could be noise."""
    relative = median(after) / median(before) - 1
    if abs(relative) < threshold - 1e-9:
        return 0.0
    lower, higher = (before, after) if relative > 0 else (after, before)
    return relative if _chance_of_no_shift(lower, higher) < _SIGNIFICANCE else 0.0


def _chance_of_no_shift(lower: Sequence[float], higher: Sequence[float]) -> float:
    """Returns p by a one-sided Mann-Whitney test. It uses ranks, so wild samples weigh no more than others."""
    in_lower, in_higher = Counter(lower), Counter(higher)
    wins, below, ties = 0.0, 0, 0
    for value in sorted(in_lower | in_higher):
        wins += in_higher[value] * (below + in_lower[value] / 2)
        below += in_lower[value]
        tied = in_lower[value] + in_higher[value]
        ties += tied**3 - tied
    pairs, total = len(lower) * len(higher), len(lower) + len(higher)
    variance = pairs / 12 * (total + 1 - ties / (total * (total - 1)))
    return 1 - NormalDist().cdf((wins - pairs / 2 - 0.5) / sqrt(variance)) if variance > 0 else 1.0


MOST_NIGHTS = 60


@dataclass
class Change:
    """A change is one step in the times of some vectors, each of which is as `compare --json` gives it."""

    vectors: list[Json]
    conditions: Sequence[Condition]
    night: Night
    run: Run
    # Whether tonight is the first night on which it is beyond doubt.
    is_new: bool

    @property
    def size(self) -> float:
        return float(median(each["change"] for each in self.vectors))

    def __str__(self) -> str:
        shared = f" with {in_words(self.conditions)}" if self.conditions else ""
        vectors = count(len(self.vectors), "vector")
        return f"{self.size:+.1%} in {vectors}{shared}, since run {self.run.id} (ttnn {self.run.ttnn})"

    def to_json(self) -> Json:
        return {
            "change": self.size,
            "since": self.run.id,
            "ttnn": self.run.ttnn,
            "is_new": self.is_new,
            "shared": list(map(str, self.conditions)),
            "vector_ids": [each["vector_id"] for each in self.vectors],
        }


@dataclass
class Judgement:
    """A judgement is what history says of a night: slowdowns that still stand, and new speed-ups."""

    changes: list[Change] = field(default_factory=list)
    # These are the run, module and id of each of tonight's results that had enough history.
    judged: set[tuple[int, str, str]] = field(default_factory=set)


def judge(store: ResultStore, night: Night, threshold: float) -> Judgement:
    """Returns the steps, the largest first. Each host and environment has a history of its own."""
    nights, judgement = [*earlier_nights(History(store), night)[-MOST_NIGHTS:], night], Judgement()
    suites = {(suite["module"], suite["suite"]) for suite in night.suites}
    for run in {(run.host, run.target, run.machine, run.environment_hash): run for run in night.runs}.values():
        alike = [
            (each, runs)
            for each in nights
            if (runs := [other for other in each.runs if other.host == run.host and not why_runs_not_timed(other, run)])
        ]
        if len(alike) <= FEWEST_NIGHTS:
            continue
        series = queries.read(store, [runs for _, runs in alike], suites, FEWEST_SAMPLES)
        is_timed = np.isfinite(series.times)
        for row in np.flatnonzero(is_timed[:, -1] & (is_timed.sum(axis=1) > FEWEST_NIGHTS)):
            module, vector_id, _ = series.keys[row]
            judgement.judged.add((int(series.runs[row, -1]), module, vector_id))
        if is_timed.any():
            judgement.changes += _changes(store, series, [each for each, _ in alike], threshold)
    judgement.changes.sort(key=lambda each: (not each.is_new, -abs(each.size)))
    return judgement


def _changes(store: ResultStore, series: queries.Series, nights: list[Night], threshold: float) -> Iterator[Change]:
    steps = find_steps(series.times, FeatureTable(series.params(store)), threshold)
    # A pin accepts a step only if its night timed some of those vectors after it.
    in_pins = np.isfinite(series.times) & np.array([bool(night.pin) for night in nights])
    standing = still_slower(steps, len(series.keys), threshold)
    slower = (each for each in standing if not in_pins[each.rows, each.since :].any())
    faster = (each for each in steps if each.found == len(nights) - 1 and each.sizes[0] < 0)
    for step in (*slower, *faster):
        if vectors := list(_vectors(store, series, step, is_new=step.found == len(nights) - 1)):
            runs = {run.id: (night, run) for night in nights for run in night.runs}
            began = min((runs[each["since"]] for each in vectors), key=lambda pair: pair[0].sequence)
            yield Change(vectors, step.conditions, *began, vectors[0]["is_new"])


def _vectors(store: ResultStore, series: queries.Series, step: Step, *, is_new: bool) -> Iterator[Json]:
    """Yields the vectors of a step that have been timed since it began, each as its latest result has it."""
    for row, before, size in zip(step.rows, step.before, step.sizes, strict=True):
        if runs := [int(run) for run in series.runs[row, step.since :] if run]:
            result = series.result(store, row, runs[-1])
            times = {"change": expm1(size), "before_ns": exp(before), "after_ns": exp(before + size)}
            yield result.described | {"before": result.status} | times | {"since": runs[0], "is_new": is_new}
