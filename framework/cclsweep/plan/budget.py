"""This module orders a night's work so that any prefix is worth having, and so that every vector's turn comes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cclsweep import statuses
from cclsweep.plan.selection import Candidates
from cclsweep.space.block import Codes
from cclsweep.space.cover import shuffle_keys
from cclsweep.space.values import id_to_number
from cclsweep.store.results import ResultStore
from cclsweep.store.retention import last_turns
from cclsweep.store.vectors import Chunk

FAILURES, COVER, THE_REST = range(3)
# Vectors are grouped by mesh within a slice of about this many, so a night is not spent on one mesh alone.
_SLICE = 1000
_TURN = np.dtype([("id", np.int64), ("started", float), ("failed", bool), ("seconds", float)])


class Priorities(NamedTuple):
    """These columns sort one suite's vectors into the order of work."""

    phase: Codes
    # When the vector's latest run began; 0 if it has never run.
    last_run: NDArray[np.float64]
    slice: Codes


def prioritise(
    chosen: Sequence[tuple[Candidates, Chunk]], history: ResultStore, target: str, budget_s: float
) -> list[Priorities]:
    """Returns each suite's priorities: failures, then a cover, then what has waited longest."""
    turns = [_turns_of(each, rows, history, target) for each, rows in chosen]
    urgent = np.split(_affordable_failures(np.concatenate(turns), budget_s), np.cumsum([len(each) for each in turns]))
    priorities = []
    for (each, rows), turn, failures in zip(chosen, turns, urgent, strict=False):
        phase = np.full(len(rows.ids), THE_REST)
        # The cover is drawn from the stalest vectors first, so that even a night with time for no more moves on.
        phase[each.covering(rows, 2, turn["started"] > turn["started"].min())] = COVER
        phase[failures] = FAILURES
        slices = shuffle_keys(rows.ids, each.request.seed) % np.uint64(len(rows.ids) // _SLICE + 1)
        priorities.append(Priorities(phase, turn["started"], np.where(phase == THE_REST, slices.astype(int), 0)))
    return priorities


def _turns_of(each: Candidates, rows: Chunk, history: ResultStore, target: str) -> NDArray[Any]:
    past = last_turns(history, target, each.suite.machine, each.suite.module)
    records = ((id_to_number(text), started, status in statuses.FAILING, took) for text, started, status, took in past)
    known = np.fromiter(records, _TURN)
    turns = np.zeros(len(rows.ids), _TURN)
    _, here, there = np.intersect1d(rows.ids, known["id"], assume_unique=True, return_indices=True)
    turns[here] = known[there]
    return turns


def _affordable_failures(turns: NDArray[Any], budget_s: float) -> NDArray[np.bool_]:
    """Returns the failures that go first. They get half the budget, or a standing crop would starve all else."""
    failed = np.flatnonzero(turns["failed"])
    failed = failed[np.argsort(turns["started"][failed], kind="stable")]
    cost = 2 * turns["seconds"][failed]  # each is rerun once
    urgent = np.zeros(len(turns), bool)
    urgent[failed[np.cumsum(cost) - cost < budget_s / 2]] = True
    return urgent
