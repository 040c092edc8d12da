"""This module says what a run wants of the suites that are too large to store."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cclsweep.plan.request import Request
from cclsweep.sources.draws import Wanted
from cclsweep.sources.recall import Recall
from cclsweep.space.values import fingerprint, id_prefix
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.targets.settings import Settings

# A budget chooses among this many draws. A quick target may run them all before its time is up.
_POOL_FOR_EACH_SECOND, _SMALLEST_POOL, _LARGEST_POOL = 20, 2000, 50_000


def recall_for(run: Run, repeated: Sequence[Result], results: Path | None) -> Recall:
    """Returns which earlier vectors a run must find again. `repeated` is what --failed or --replay names."""
    request = Request.from_json(run.request)
    named = [*map(id_prefix, request.vectors), *(result.vector_id for result in repeated)]
    return Recall(results, run, None if request.kind is RunKind.SWEEP else named)


def wanted_by(request: Request, settings: Settings, recall: Recall | None = None) -> Wanted | None:
    """Returns what to draw, or None if the request would take a whole suite."""
    wanted = Wanted(settings.setup, request.seed, include_quarantined=request.include_quarantined, recall=recall)
    if request.kind is not RunKind.SWEEP:
        return wanted
    if request.sample or request.cover:
        return replace(wanted, sample=request.sample, cover=request.cover, where=request.where)
    if request.budget_s is None:
        return None
    # Each night draws afresh. Shards must draw alike, and all that they share of a night is its tag.
    night = request.tag or (recall.run.uid if recall and not request.shard else "")
    pool = min(max(_SMALLEST_POOL, int(request.budget_s * _POOL_FOR_EACH_SECOND)), _LARGEST_POOL)
    return replace(wanted, seed=int(fingerprint([request.seed, night]), 16), pool=pool, where=request.where)
