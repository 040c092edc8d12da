"""A vector that ran twice under one tag counts once, with its worst result. The nights are made up."""

import pytest
from made_up import add_run, latest, result

from cclsweep.statuses import Status
from cclsweep.store.results import ResultStore
from cclsweep.worker import timing

either_order = pytest.mark.parametrize("order", [list, reversed])


@pytest.fixture
def store():
    with ResultStore(None) as opened:
        yield opened


def changed(summary):
    return {kind: len(changes) for kind, changes in summary.comparison.changes.items() if changes}


def add_times(store, tag, *medians):
    results = [result(n, perf=timing.summary("host", None, [median] * 9)) for n, median in enumerate(medians)]
    add_run(store, results, tag=tag, samples=9)


@either_order
@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ("error", "pass"),
        ("error", "xfail"),
        ("error", "not_run"),
        ("mismatch", "error"),
        ("xfail", "pass"),
        ("pass", "unsupported"),
        ("unsupported", "not_run"),
    ],
)
def test_the_worse_status_counts(store, order, worse, better):
    for status in order([worse, better]):
        add_run(store, [result(0, status)], tag="monday")
    assert latest(store).counts == {worse: 1}


def test_what_one_run_of_a_plan_did_not_reach_and_another_did_is_reached(store):
    first = add_run(store, [result(0), result(1, "not_run")], tag="monday")
    store.forget_not_run(first)
    assert latest(store).counts == {"pass": 1, "not_run": 1}
    add_run(store, [result(0), result(1)], tag="monday")
    assert latest(store).counts == {"pass": 2}


def test_a_cause_and_a_reason_count_each_vector_once(store):
    for second in ("error", "pass"):
        results = [result(n, status, params={"x": n // 2}) for n, status in enumerate(["error", second, "pass"])]
        add_run(store, [*results, result(9, "unsupported", message="no ring")], tag="monday")
    summary = latest(store)
    (group,), _ = summary.triage
    assert (group.size, group.passed, group.passed_alike) == (2, 1, 0)
    assert summary.reasons(Status.UNSUPPORTED) == [("no ring", 1)]


@either_order
def test_a_vector_is_new_once_and_is_not_fixed_while_it_fails(store, order):
    add_run(store, [result(0), result(1, "error"), result(2, "error")], tag="sunday")
    for status in order(["error", "pass"]):
        add_run(store, [result(0, "error"), result(1, status), result(2)], tag="monday")
    assert changed(latest(store)) == {"new_failures": 1, "fixed": 1}


@either_order
def test_a_standing_failure_does_not_hide_a_new_one_of_the_same_vector(store, order):
    add_run(store, [result(0, "mismatch")], tag="sunday")
    for tag, changes in (("monday", {"new_failures": 1}), ("tuesday", {})):
        for status in order(["mismatch", "error"]):
            add_run(store, [result(0, status)], tag=tag)
        assert changed(latest(store)) == changes


@either_order
@pytest.mark.parametrize("earlier_nights", [1, 6])
def test_the_slower_of_two_times_counts(store, order, earlier_nights):
    for night in range(earlier_nights):
        add_times(store, f"night-{night}", 1000, 1000, 1000, 1000)
    for medians in order([(2000, 2000, 500, 500), (3000, 500, 1000, 500)]):
        add_times(store, "monday", *medians)
    summary = latest(store)
    compared = summary.comparison
    assert changed(summary) == {"slower": 2, "faster": 1}
    assert [slower["after_ns"] for slower in compared.changes["slower"]] == [3000, 2000]
    assert (compared.timings_compared, compared.without_history) == (4, 4 if earlier_nights == 1 else 0)
    assert summary.verdict.reason == "nothing failed, but 2 vectors got slower"
