"""The result file that tt-metal's Superset dashboards load, which tt-metal calls an oprun.

It is one JSON object that describes the night, with an item in `tests` for each result. Its keys and words are
tt-metal's, except for `verdict`, `ttnn`, `lost`, `known_wrong_data` and `after_machine_faults`. The tests come last,
one on a line, so that they stream.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from datetime import datetime, timezone

from cclsweep.analysis.summary import Summary, machine_of
from cclsweep.errors import Exit
from cclsweep.render.caveats import KnownFailures, after_machine_faults
from cclsweep.space.values import Values, fingerprint
from cclsweep.statuses import Status
from cclsweep.store.changes import Change
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Result, Run, Timing
from cclsweep.targets.catalog import TARGETS
from cclsweep.text import printable

# Any other status is "skipped". That includes `accepted`, which checked no data and so is no pass.
_TEST_STATUSES = {
    Status.PASS: "pass",
    Status.XPASS: "xpass",
    Status.XFAIL: "xfail",
    Status.REJECTED: "xfail",
    Status.MISMATCH: "fail_assert_exception",
    Status.ERROR: "fail_assert_exception",
    Status.OOM_DRAM: "fail_assert_exception",
    Status.NOT_REJECTED: "fail_assert_exception",
    Status.OOM_L1: "fail_l1_out_of_mem",
    Status.WATCHER: "fail_watcher",
    Status.CRASH: "fail_crash_hang",
    Status.HANG: "fail_crash_hang",
}
_RUN_STATUSES = {
    Exit.OK: "passed",
    Exit.FAILED: "fail",
    Exit.INCOMPLETE: "did_not_finish",
    Exit.NOTHING_RAN: "exception",
}
_KEYS_OF_A_LOSS = ("vector_id", "module", "suite", "status", "reason")


def file_name(night: Night) -> str:
    """Returns the file's name, in the form that the loader looks for."""
    host = re.sub(r"[^A-Za-z0-9.-]+", "-", night.host)[:60] or "none"
    uid = night.runs[0].uid if night.runs else fingerprint(night.tag)
    return f"oprun_{host}_{uid[:12]}_{_in_utc(night.started):%Y%m%d_%H%M%S}.json"


def oprun(summary: Summary) -> Iterator[str]:
    """Yields the file's text, in pieces."""
    night = summary.night
    git_sha = os.environ.get("GITHUB_SHA", "Unknown")
    card_types = {run.id: _card_type(run) for run in night.runs}
    yield "{\n"
    for key, value in _about_night(summary, set(card_types.values()), git_sha).items():
        yield f' "{key}": {json.dumps(value)},\n'
    yield ' "tests": ['
    separator = "\n"
    for result in summary.counted.results():
        yield separator + json.dumps(_test(result, night.run(result.run), card_types[result.run], git_sha))
        separator = ",\n"
    yield "\n]}\n"


def _about_night(summary: Summary, card_types: set[str], git_sha: str) -> Json:
    night = summary.night
    pipeline = os.environ.get("GITHUB_RUN_ID", "")
    ended = max((run.finished or run.started for run in night.runs), default=0)
    losses = summary.comparison.changes["lost"] if summary.comparison else []
    return {
        "initiated_by": "CI" if os.environ.get("CI") else "cclsweep",
        "host": night.host,
        "card_type": ", ".join(sorted(card_types)),
        "run_type": "sweeps",
        "run_contents": ", ".join(f"{suite['module']}.{suite['suite']}" for suite in night.suites),
        "git_author": "Unknown",
        "git_branch_name": os.environ.get("GITHUB_REF_NAME", "Unknown"),
        "git_sha": git_sha,
        "github_pipeline_id": int(pipeline) if pipeline.isdecimal() else None,
        "run_start_ts": _timestamp(night.started),
        "run_end_ts": _timestamp(ended),
        "status": _RUN_STATUSES[summary.verdict.exit_code],
        "verdict": printable(str(summary.verdict)),
        "ttnn": night.ttnn,
        "lost": [_lost(loss) for loss in losses],
        "known_wrong_data": KnownFailures(summary.counted).wrong_data,
        "after_machine_faults": [_replacement(result) for result in after_machine_faults(summary)],
    }


def _lost(loss: Change) -> Json:
    return {key: loss.get(key) for key in _KEYS_OF_A_LOSS}


def _replacement(result: Result) -> Json:
    return {key: getattr(result, key) for key in ("vector_id", "module", "suite", "status", "message")}


def _card_type(run: Run) -> str:
    """Returns the name by which the dashboards tell machines apart, so only cards get a card's name."""
    uses_cards = run.target and TARGETS[run.target].uses_cards
    machine = machine_of(run) if uses_cards else None
    return machine.arch.name if machine else run.target


def _test(result: Result, run: Run, card_type: str, git_sha: str) -> Json:
    status = _TEST_STATUSES.get(result.status, "skipped")
    message = _message(result)
    return {
        "github_job_id": None,
        "config": None,
        "inputs": None,
        "outputs": None,
        "op_params": None,
        "full_test_name": result.module,
        "filepath": result.module,
        "op_kind": result.module,
        "test_start_ts": _timestamp(result.started),
        "test_end_ts": _timestamp(result.started + result.duration_s),
        "test_case_name": result.suite,
        "success": status == "pass",
        "skipped": status == "skipped",
        "error_message": message,
        "error_hash": hashlib.sha256(message.encode()).hexdigest(),
        "frontend": "ttnn.op",
        "model_name": "n/a",
        "op_name": str(result.params.get("op", result.module)),
        "framework_op_name": "sweep",
        "git_sha": git_sha,
        "status": status,
        "card_type": card_type,
        "backend": run.target,
        "data_source": "ttnn op test",
        "input_hash": result.vector_id,
        "message": message,
        "exception": message if result.failed else None,
        "metrics": _metrics(result.perf) if result.perf and status == "pass" else None,
        "op_params_set": list(_params(result.params)),
    }


def _message(result: Result) -> str:
    if message := printable(result.message):
        return message
    if result.status is Status.ACCEPTED:
        return "accepted by the mock: no data was checked"
    return "None"


def _metrics(perf: Timing) -> list[Json]:
    median_ms = perf["median_ns"] / 1e6
    values: dict[str, float | None] = {"e2e_perf_ms": median_ms}
    if perf["cold_ns"]:
        values["e2e_perf_uncached_ms"] = perf["cold_ns"] / 1e6
        values["e2e_perf_cached_ms"] = median_ms
    values["device_DEVICE KERNEL DURATION [ns]"] = perf.get("device_median_ns")
    return [{"metric_name": name, "metric_value": value} for name, value in values.items() if value]


def _params(values: Values, prefix: str = "") -> Iterator[Json]:
    """Yields an item for each value. Those within a dict have dotted names."""
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _params(value, f"{prefix}{name}.")
            continue
        is_number = type(value) in (int, float)
        is_text = isinstance(value, (str, bool))
        yield {
            "param_name": printable(prefix + name),
            "param_value_numeric": value if is_number else None,
            "param_value_text": printable(str(value)) if is_text else None,
            "param_value_json": None if is_number or is_text else value,
        }


def _in_utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _timestamp(seconds: float) -> str:
    return f"{_in_utc(seconds):%Y-%m-%dT%H:%M:%S.%fZ}"
