"""The Superset file's fields have the meaning that tt-metal gives them."""

import hashlib
import json
from dataclasses import replace
from datetime import date

import pytest
from made_up import add_run, result

from cclsweep.analysis.summary import Summary
from cclsweep.render.superset import oprun
from cclsweep.store.nights import History
from cclsweep.store.results import ResultStore

COMMIT = "0123456789abcdef" * 2 + "01234567"


@pytest.fixture
def store(monkeypatch):
    monkeypatch.delenv("RUNNER_LABEL", raising=False)
    monkeypatch.setenv("GITHUB_SHA", "f" * 40)
    monkeypatch.setenv("GITHUB_REF_NAME", "our-branch")
    monkeypatch.setenv("GITHUB_WORKFLOW", "Nightly")
    monkeypatch.setenv("GITHUB_RUN_ID", "77")
    with ResultStore(None) as made:
        yield made


def add(store, *results, target="hardware", tag="77", **fields):
    store.save_run(replace(add_run(store, results, tag=tag, target=target), **fields))


def exported(store, tag="77"):
    return json.loads("".join(oprun(Summary(store, History(store).to_judge(tag=tag)))))


def column(store, key):
    return [test[key] for test in exported(store)["tests"]]


def test_git_fields_are_of_tt_metal_and_never_of_the_repository_of_the_sweeps(store):
    add(store, result(1), versions={"ttnn": "1", "ttnn_commit": f"{COMMIT}-dirty"})
    add(store, target="", versions={})
    night = exported(store)
    assert (night["git_sha"], night["git_branch_name"], night["git_author"]) == (COMMIT[:12], "Unknown", "Unknown")
    add(store, result(2))
    assert exported(store)["git_sha"] == "unknown"
    assert column(store, "git_sha") == [COMMIT[:12], None]


def test_card_type_tells_machines_apart(store, monkeypatch):
    add(store, result(1))
    assert (exported(store)["card_type"], column(store, "card_type")) == ("wormhole_b0", ["wormhole_b0 (t3000)"])
    monkeypatch.setenv("RUNNER_LABEL", "n300-llmbox")
    assert column(store, "card_type") == ["wormhole_b0 (n300-llmbox)"]
    add(store, result(2), machine="galaxy")
    add(store, result(3), machine="theirs")
    add(store, result(4), target="ttsim")
    assert column(store, "card_type") == ["wormhole_b0 (t3000)", "wormhole_b0 (galaxy)", "n/a (theirs)", "ttsim"]


def test_only_the_pipeline_that_made_a_night_is_named(store):
    add(store, result(1))
    add(store, result(1), tag="76")
    nights = [exported(store, tag) for tag in ("77", "76")]
    assert [night["github_pipeline_id"] for night in nights] == [77, None]
    assert [night["initiated_by"] for night in nights] == ["Nightly", "unknown"]


def test_a_night_with_no_run_knows_nothing(store):
    night = exported(store)
    assert {night[key] for key in ("host", "card_type", "git_sha")} == {"unknown"}
    assert night["status"] == "exception"
    assert date.fromisoformat(night["run_start_ts"][:10]).year > 1970


def test_a_killed_run_ends_with_its_last_result(store):
    add(store, result(1, started=100, duration_s=20), started=60, finished=None)
    assert exported(store)["run_end_ts"] == "1970-01-01T00:02:00.000000Z"


@pytest.mark.parametrize(
    ("module", "params", "expected"),
    [
        ("imported", {"op": "all_gather"}, ("ccl", "all_gather")),
        ("ccl.generality.all_reduce", {}, ("ccl", "all_reduce")),
        ("eltwise.unary.relu", {"op": "fast"}, ("eltwise", "relu")),
        ("demo", {"op": [1]}, ("demo", "demo")),
    ],
)
def test_op_kind_and_name(store, module, params, expected):
    add(store, replace(result(1, params=params), module=module))
    assert (*column(store, "op_kind"), *column(store, "op_name")) == expected


def test_only_what_went_wrong_is_an_error(store):
    add(store, result(1, message="0.999"), result(2), result(3, "error"), result(4, "rejected", message="known"))
    assert column(store, "message") == ["0.999", None, "it broke", "known"]
    assert column(store, "exception") == [None, None, "it broke", "known"]
    errors = ["None", "None", "it broke", "known"]
    assert column(store, "error_message") == errors
    assert column(store, "error_hash") == [hashlib.sha256(error.encode()).hexdigest() for error in errors]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ({"timed_by": "host", "cold_ns": 9e6}, {"e2e_perf_ms": 9, "e2e_perf_cached_ms": 2}),
        ({"timed_by": "module", "cold_ns": None}, {"e2e_perf_ms": 2}),
        (
            {"timed_by": "trace", "cold_ns": 9e6, "device_median_ns": 500},
            {"e2e_perf_ms": 9, "traced_call_ms": 2, "device_DEVICE KERNEL DURATION [ns]_cached": 500},
        ),
    ],
)
def test_a_plain_time_is_of_the_first_call(store, times, expected):
    add(store, result(1, perf={"samples_ns": [2e6], "median_ns": 2e6, "spread": None, "p95_ns": 2e6, **times}))
    (metrics,) = column(store, "metrics")
    assert {metric["metric_name"]: metric["metric_value"] for metric in metrics} == expected


def test_each_param_is_in_the_column_of_its_type(store):
    add(store, result(1, params={"on": True, "axis": None, "shape": [1, 2], "in": {"rate": 0.5, "empty": {}}}))
    (params,) = column(store, "op_params_set")
    assert json.dumps(sorted(list(param.values()) for param in params)) == json.dumps(
        [
            ["axis", None, "None", None],
            ["in.rate", 0.5, None, None],
            ["on", 1, None, None],
            ["shape", None, None, [1, 2]],
        ]
    )
