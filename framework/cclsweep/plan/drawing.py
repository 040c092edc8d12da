"""This module says what a run wants of the suites that are too large to store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cclsweep.plan.request import Request
from cclsweep.sources.draws import Wanted
from cclsweep.space.values import fingerprint, id_prefix
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.targets.settings import Settings

# A budget draws more than a night on cards or on the mock can run.
_POOL_FOR_EACH_SECOND, _SMALLEST_POOL, _LARGEST_POOL = 20, 2000, 50_000
_NIGHTS_RECALLED, _MOST_RECALLED = 3, 20_000


def wanted_by(request: Request, settings: Settings, recalled: Sequence[Result] = (), uid: str = "") -> Wanted | None:
    """Returns what to draw, or None if the request would take a whole suite. `uid` is that of its run."""
    points: dict[tuple[str, str], dict[str, dict[str, str]]] = defaultdict(dict)
    for result in recalled:
        points[result.module, result.suite][result.vector_id] = result.point or {}
    wanted = Wanted(settings.setup, request.seed, include_quarantined=request.include_quarantined, recalled=points)
    if request.kind is not RunKind.SWEEP:
        return wanted
    if request.sample or request.cover:
        return replace(wanted, sample=request.sample, cover=request.cover, where=request.where)
    if request.budget_s is None:
        return None
    # Each night draws afresh. Shards must draw alike, and all that they share of a night is its tag.
    night = request.tag or ("" if request.shard else uid)
    pool = min(max(_SMALLEST_POOL, int(request.budget_s * _POOL_FOR_EACH_SECOND)), _LARGEST_POOL)
    return replace(wanted, seed=int(fingerprint([request.seed, night]), 16), pool=pool, where=request.where)


def to_recall(run: Run, repeated: Sequence[Result], store: ResultStore) -> list[Result]:
    """Returns the results of drawn vectors that a run must find again.

    A rerun needs those that it names. A night needs what recent nights judged, to tell what it has lost.
    """
    request = Request.from_json(run.request)
    if request.kind is RunKind.SWEEP:
        return queries.recent_draws(store, run, _NIGHTS_RECALLED, _MOST_RECALLED)
    return [result for result in _named(request, repeated, store) if result.point]


def _named(request: Request, repeated: Sequence[Result], store: ResultStore) -> Iterator[Result]:
    yield from repeated
    # A replay knows the vectors that ran before a failure only by their ids.
    earlier = [result.vector_id for result in repeated if result.status is Status.NOT_RUN]
    for text in (*request.vectors, *earlier):
        yield from store.history(id_prefix(text))
