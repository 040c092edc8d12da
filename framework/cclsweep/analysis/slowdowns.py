"""Slowdowns: whether a vector's time has changed, by at least a threshold and beyond chance. There are two tests.

`judge` sets each time against the vector's own earlier nights, by the method of steps.py. It knows how much a time
varies from night to night, and so it is the better test. But it needs `FEWEST_NIGHTS` earlier nights, timed alike.

`change` sets one night's samples against a baseline's. Its model is that both come from one distribution, of any shape,
and its test is a one-sided Mann-Whitney. It sees the noise within a run and not the drift between runs, so on a real
host it can raise false alarms. benchmarks/slowdowns.py measures it.

A slowdown is new, and fails the gate, once. After that it stands, until it is undone or a pin accepts it. To a tagged
night it is new until a tagged night has met it.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import expm1, log, sqrt
from statistics import NormalDist, median

import numpy as np

from cclsweep.analysis.baselines import (
    earlier_nights,
    is_finished,
    is_tagged,
    nights_that_count,
    suites_of,
    why_runs_not_timed,
)
from cclsweep.analysis.causes import Search
from cclsweep.analysis.families import FEWEST_IN_FAMILY, Floats
from cclsweep.analysis.features import Conditions, FeatureTable, any_of
from cclsweep.analysis.steps import FEWEST_NIGHTS, NEVER_NOISE, Step, find_steps, still_slower
from cclsweep.space import where
from cclsweep.space.block import Mask
from cclsweep.store import queries
from cclsweep.store.changes import Change, change_of, key_of
from cclsweep.store.nights import History, Night
from cclsweep.store.queries import Sampled, Series, SeriesKey
from cclsweep.store.records import Json, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import count, one_line

DEFAULT_THRESHOLD = 0.05
# The usual level of a strict test. benchmarks/slowdowns.py shows that, with the threshold, it is strict enough.
_SIGNIFICANCE = 0.01
# With fewer, even samples that do not overlap at all cannot reach the significance level.
FEWEST_SAMPLES = 5
# It bounds the time and the memory of a report.
MOST_NIGHTS = 60
# The name of a step has no more parts than this, joined by `or`.
_MOST_ALTERNATIVES = 4
# Features by which a family can be found. --where has no such names, so no condition is made of them.
_MODULE = "<module>"
_SUITE = "<suite>"


def change(before: Sequence[float], after: Sequence[float], threshold: float = DEFAULT_THRESHOLD) -> float:
    """Returns the median's relative change, or 0 if it is under the threshold or could be noise.

    >>> change([100, 101, 99, 100, 102], [125, 126, 124, 125, 127])
    0.25
    """
    relative = median(after) / median(before) - 1
    if abs(relative) < threshold - 1e-9:
        return 0.0
    chance = _chance_of_no_shift(before, after) if relative > 0 else _chance_of_no_shift(after, before)
    return relative if chance < _SIGNIFICANCE else 0.0


def _chance_of_no_shift(lower: Sequence[float], higher: Sequence[float]) -> float:
    """Returns p by a one-sided Mann-Whitney test. It uses ranks, so wild samples weigh no more than others.

    The statistic is the number of pairs that `higher` wins, with half for a tie. It is taken to be normal, with the
    textbook corrections for ties and for continuity.
    """
    in_lower = Counter(lower)
    in_higher = Counter(higher)
    wins = 0.0
    lower_so_far = 0
    tie_correction = 0
    for value in sorted(in_lower | in_higher):
        wins += in_higher[value] * (lower_so_far + in_lower[value] / 2)
        lower_so_far += in_lower[value]
        tied = in_lower[value] + in_higher[value]
        tie_correction += tied**3 - tied
    pairs = len(lower) * len(higher)
    total = len(lower) + len(higher)
    variance = pairs / 12 * (total + 1 - tie_correction / (total * (total - 1)))
    if variance <= 0:
        return 1.0
    return 1 - NormalDist().cdf((wins - pairs / 2 - 0.5) / sqrt(variance))


@dataclass
class TimeStep:
    """One step in the times of some vectors, as reports show it."""

    vectors: list[Change]
    # The estimate for them all. 0.1 is 10% slower.
    size: float
    # Alternatives that its vectors meet, and none in its suites that stayed as they were. There may be none.
    conditions: Sequence[Conditions]
    # Other suites were timed too, and `where` says nothing of those.
    spares_other_suites: bool
    # Where it began.
    night: Night
    run: Run
    # No earlier night has reported it.
    is_new: bool

    @property
    def where(self) -> str:
        """What to give to `sweep run --where`, with `modules` and `suites`, to select its vectors. It may be empty."""
        return any_of(self.conditions)

    @property
    def modules(self) -> list[str]:
        return sorted({vector["module"] for vector in self.vectors})

    @property
    def suites(self) -> list[str]:
        return sorted({vector["suite"] for vector in self.vectors})

    def __str__(self) -> str:
        vectors = count(len(self.vectors), "vector")
        if self.spares_other_suites:
            suites = sorted({f"{vector['module']}.{vector['suite']}" for vector in self.vectors})
            vectors += f" of {one_line(', '.join(suites), 400)}"
        if self.where:
            vectors += f" with {self.where}"
        return f"{self.size:+.1%} in {vectors}, since run {self.run.id} (ttnn {self.run.ttnn})"

    def to_json(self) -> Json:
        return {
            "change": self.size,
            "since": self.run.id,
            "ttnn": self.run.ttnn,
            "is_new": self.is_new,
            "where": self.where,
            "modules": self.modules,
            "suites": self.suites,
            "vector_ids": [vector["vector_id"] for vector in self.vectors],
        }


@dataclass
class Judgement:
    """What history says of a night."""

    # The slowdowns that still stand, and the new speed-ups: the new ones first, and then the largest.
    steps: list[TimeStep] = field(default_factory=list)
    # How many of tonight's times had enough history.
    compared: int = 0
    # By run: the vectors and methods that had. Runs that are timed alike share their sets.
    judged: dict[int, list[set[SeriesKey]]] = field(default_factory=dict)

    def covers(self, now: Sampled) -> bool:
        """Returns whether one of tonight's times was judged, or else a slower time of the same vector."""
        key = (*now.brief.key, now.method)
        return any(key in keys for keys in self.judged.get(now.brief.run, ()))


def judge(store: ResultStore, night: Night, threshold: float) -> Judgement:
    """Returns what the earlier nights say of a night's times."""
    judgement = Judgement()
    for kind, history in _histories(store, night):
        steps = list(history.steps(threshold))
        judgement.steps += steps
        keys = history.judged_tonight(steps)
        judgement.compared += len(keys)
        for run in _runs_like(kind, night):
            judgement.judged.setdefault(run.id, []).append(keys)
    judgement.steps.sort(key=lambda step: (not step.is_new, -abs(step.size)))
    return judgement


def _histories(store: ResultStore, night: Night) -> Iterator[tuple[Run, "_HostHistory"]]:
    """Yields the times of the night's suites on each of its hosts, with one run of each kind that is timed alike."""
    earlier = nights_that_count(earlier_nights(History(store), night), night)
    kinds: list[Run] = []
    for run in night.runs:
        if run.target and all(why_runs_not_timed(kind, run) for kind in kinds):
            kinds.append(run)
    for kind in kinds:
        nights = [other for other in earlier if _runs_like(kind, other)][-MOST_NIGHTS:]
        if len(nights) < FEWEST_NIGHTS:
            continue
        nights.append(night)
        runs = [_runs_like(kind, other) for other in nights]
        series = queries.series(store, runs, suites_of(night), FEWEST_SAMPLES)
        is_timed = np.isfinite(series.times)
        host_of_row = np.array([method.host for *_, method in series.keys], object)
        # On a cluster, results have other hosts than their run's.
        hosts = {run.host for run in runs[-1]} | set(host_of_row[is_timed[:, -1]])
        for host in sorted(hosts):
            rows = np.flatnonzero(host_of_row == host)
            timed_earlier = np.flatnonzero(is_timed[rows, :-1].any(axis=0))
            if len(timed_earlier) >= FEWEST_NIGHTS:
                columns = np.append(timed_earlier, len(nights) - 1)
                its_nights = [nights[column] for column in columns]
                yield kind, _HostHistory(store, series.part(rows, columns), its_nights, kind.machine)


def _runs_like(run: Run, night: Night) -> list[Run]:
    return [other for other in night.runs if not why_runs_not_timed(other, run)]


class _HostHistory:
    """Times that share one host's drift. The last column is tonight's."""

    def __init__(self, store: ResultStore, series: Series, nights: list[Night], machine: str) -> None:
        self._store = store
        self._series = series
        self._nights = nights
        self._tonight = len(nights) - 1
        self._is_timed = np.isfinite(series.times)
        rows = (params | {_MODULE: module, _SUITE: suite} for module, suite, params in series.vectors(store))
        self._table = FeatureTable(rows, machine)

    def judged_tonight(self, steps: Sequence[TimeStep]) -> set[SeriesKey]:
        """Returns the times that history answers for. A jump that it took for noise is left to the baseline's test."""
        has_history = self._is_timed[:, :-1].sum(axis=1) >= FEWEST_NIGHTS
        has_jumped = _moves_at(self._series.times, self._tonight) >= log(1 + NEVER_NOISE)
        explained = {key_of(vector) for step in steps if step.is_new for vector in step.vectors}
        keys = set()
        for row in np.flatnonzero(self._is_timed[:, -1] & has_history):
            key = self._series.keys[row]
            if not has_jumped[row] or key[:3] in explained:
                keys.add(key)
        return keys

    def steps(self, threshold: float) -> Iterator[TimeStep]:
        """Yields the slowdowns that stand and that no pin has accepted, and tonight's speed-ups."""
        steps = find_steps(self._series.times, self._table, threshold)
        is_pinned = np.array([bool(night.pin) for night in self._nights])
        for step in still_slower(steps, self._table.size, threshold):
            # A pin accepts a step only if its night timed some of those vectors after it.
            is_accepted = (self._is_timed[step.rows] & is_pinned)[:, step.since :].any()
            if is_accepted:
                continue
            if self._has_failed_a_gate(step):
                yield from self._shown(step, is_new=False)
            elif step.found == self._tonight or self._is_timed[step.rows, -1].any():
                yield from self._shown(step, is_new=True)
        for step in steps:
            if step.found == self._tonight and step.sizes[0] < 0:
                yield from self._shown(step, is_new=True)

    def _has_failed_a_gate(self, step: Step) -> bool:
        """Returns whether a slowdown was new on an earlier night that finished, and that had a tag if tonight has."""
        needs_a_tag = is_tagged(self._nights[-1])
        for night in range(step.found, self._tonight):
            met_it = night == step.found or self._is_timed[step.rows, night].any()
            was_a_gate = is_finished(self._nights[night]) and (is_tagged(self._nights[night]) or not needs_a_tag)
            if met_it and was_a_gate:
                return True
        return False

    def _shown(self, step: Step, *, is_new: bool) -> Iterator[TimeStep]:
        """Yields a step as reports show it, unless none of its vectors has been timed since it began."""
        vectors = list(self._changes(step, is_new=is_new))
        if not vectors:
            return
        first_runs = {vector["since"] for vector in vectors}
        night, run = next((night, run) for night in self._nights for run in night.runs if run.id in first_runs)
        size = expm1(float(np.median(step.sizes)))
        in_its_suites = np.ones(self._table.size, bool)
        for feature in (_MODULE, _SUITE):
            column = self._table.columns[feature]
            in_its_suites &= np.isin(column, column[step.rows])
        conditions = conditions_of(step, self._series.times, self._table, in_its_suites)
        yield TimeStep(vectors, size, conditions, not in_its_suites.all(), night, run, is_new)

    def _changes(self, step: Step, *, is_new: bool) -> Iterator[Change]:
        """Yields the vectors of a step that have been timed since it began, each as its latest result has it.

        A step's levels are estimates, so what is given for each is the vector's own time that lies nearest to it.
        """
        times = self._series.times
        runs = self._series.runs
        for row, level, size in zip(step.rows, step.before, step.sizes, strict=True):
            timed = np.flatnonzero(self._is_timed[row])
            earlier = timed[timed < step.since]
            later = timed[timed >= step.since]
            if not len(later):
                continue
            before = earlier[np.abs(np.log(times[row, earlier]) - level).argmin()]
            after = later[np.abs(np.log(times[row, later]) - level - size).argmin()]
            ratio = float(times[row, after] / times[row, before])
            # A vector that was not timed is only expected to move with its family. If it does not, it is not slower,
            # and the speed-up that then undoes the step is none either.
            is_in_doubt = later[0] > step.found or size < 0
            if is_in_doubt and log(ratio) / size < 0.5:
                continue
            result = self._series.result(self._store, row, later[-1])
            found = change_of(result, result.status, base_run=int(runs[row, before]))
            found["change"] = ratio - 1
            found["before_ns"] = float(times[row, before])
            found["after_ns"] = float(times[row, after])
            found["since"] = int(runs[row, later[0]])
            found["since_tag"] = self._nights[later[0]].run(found["since"]).tag
            found["is_new"] = is_new
            yield found


def conditions_of(step: Step, times: Floats, table: FeatureTable, among: Mask | None = None) -> list[Conditions]:
    """Returns the alternatives that the vectors of a step meet, and none that stayed as they were.

    They are found as causes are, with those for failures and passes. There are none if no few will do, or if all the
    vectors moved. `among` limits the rows that they must be told from.
    """
    if len(step.rows) < FEWEST_IN_FAMILY:
        return []
    moves = _moves_at(times, step.since)
    size = float(np.median(step.sizes))
    moved = np.zeros(table.size, bool)
    moved[step.rows] = np.isfinite(moves[step.rows])
    if not moved.any():
        return []
    # A row that was not timed on both sides, or that moved much as they did, may be named with them or not.
    stayed = ~moved & (np.abs(moves - np.median(moves[moved])) > abs(size) / 2)
    if among is not None:
        stayed &= among
    found = [cause.conditions for cause in Search(table, moved, stayed).causes()]
    is_short = len(found) <= _MOST_ALTERNATIVES and len(any_of(found)) <= where.MAX_LENGTH
    tells_them_apart = all(conditions and not (table.rows_with(conditions) & stayed).any() for conditions in found)
    return found if is_short and tells_them_apart else []


def _moves_at(times: Floats, night: int) -> Floats:
    """Returns the logarithm of each row's first time from a night on, over its last before. NaN if it lacks one."""
    rows = np.arange(len(times))
    last_before = night - 1 - np.isfinite(times[:, :night])[:, ::-1].argmax(axis=1)
    first_since = night + np.isfinite(times[:, night:]).argmax(axis=1)
    return np.asarray(np.log(times[rows, first_since] / times[rows, last_before]))
