"""These are the result files that tt-metal's Superset dashboards load."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from typing import Any

from cclsweep.analysis.summary import Summary, machine_of
from cclsweep.errors import Exit
from cclsweep.space.values import fingerprint
from cclsweep.statuses import Status
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Result, Run, Timing
from cclsweep.targets.catalog import TARGETS
from cclsweep.text import printable

# `accepted` checked no data, so it is no pass. What is not listed is skipped too.
_STATUSES = {
    **dict.fromkeys((Status.MISMATCH, Status.ERROR, Status.OOM_DRAM, Status.NOT_REJECTED), "fail_assert_exception"),
    **dict.fromkeys((Status.CRASH, Status.HANG), "fail_crash_hang"),
    **dict.fromkeys((Status.XFAIL, Status.REJECTED), "xfail"),
    **{Status.PASS: "pass", Status.XPASS: "xpass", Status.OOM_L1: "fail_l1_out_of_mem", Status.WATCHER: "fail_watcher"},
}
_RUN_STATUSES = {
    Exit.OK: "passed",
    Exit.FAILED: "fail",
    Exit.INCOMPLETE: "did_not_finish",
    Exit.NOTHING_RAN: "exception",
}


def file_name(night: Night) -> str:
    """Returns the file's name, in the form that the loader looks for."""
    host = re.sub(r"[^A-Za-z0-9.-]+", "-", night.host)[:60] or "none"
    uid = night.runs[0].uid if night.runs else fingerprint(night.tag)
    return f"oprun_{host}_{uid[:12]}_{_moment(night.started):%Y%m%d_%H%M%S}.json"


def oprun(summary: Summary) -> str:
    """Returns the file's text."""
    night, lost = summary.night, summary.comparison.changes["lost"] if summary.comparison else []
    git_sha = os.environ.get("GITHUB_SHA", "Unknown")
    pipeline = os.environ.get("GITHUB_RUN_ID", "")
    document = {
        "initiated_by": "CI" if os.environ.get("CI") else "cclsweep",
        "host": night.host,
        "card_type": ", ".join(sorted({_card_type(run) for run in night.runs})),
        "run_type": "sweeps",
        "run_contents": ", ".join(f"{suite['module']}.{suite['suite']}" for suite in night.suites),
        "git_author": "Unknown",
        "git_branch_name": os.environ.get("GITHUB_REF_NAME", "Unknown"),
        "git_sha": git_sha,
        "github_pipeline_id": int(pipeline) if pipeline.isdecimal() else None,
        "run_start_ts": _iso(night.started),
        "run_end_ts": _iso(max((run.finished or run.started for run in night.runs), default=0)),
        "status": _RUN_STATUSES[summary.verdict.exit_code],
        "verdict": printable(str(summary.verdict)),
        "ttnn": night.ttnn,
        "lost": [{name: each[name] for name in ("vector_id", "module", "suite", "status", "reason")} for each in lost],
        "tests": [_test(result, night.run(result.run), git_sha) for result in summary.store.results(night.runs)],
    }
    return json.dumps(document, indent=1)


def _card_type(run: Run) -> str:
    """Returns the name by which the dashboards tell machines apart, so only cards get a card's name."""
    machine = machine_of(run) if run.target and TARGETS[run.target].uses_cards else None
    return machine.arch.name if machine else run.target


def _test(result: Result, run: Run, git_sha: str) -> Json:
    status = _STATUSES.get(result.status, "skipped")
    message = printable(result.message) or (
        "accepted by the mock: no data was checked" if result.status == Status.ACCEPTED else "None"
    )
    op = result.params.get("op", result.module)
    return {
        **dict.fromkeys(("github_job_id", "config", "inputs", "outputs", "op_params")),
        **dict.fromkeys(("full_test_name", "filepath", "op_kind"), result.module),
        "test_start_ts": _iso(result.started),
        "test_end_ts": _iso(result.started + result.duration_s),
        "test_case_name": result.suite,
        "success": status == "pass",
        "skipped": status == "skipped",
        "error_message": message,
        "error_hash": hashlib.sha256(message.encode()).hexdigest(),
        "frontend": "ttnn.op",
        "model_name": "n/a",
        "op_name": str(op),
        "framework_op_name": "sweep",
        "git_sha": git_sha,
        "status": status,
        "card_type": _card_type(run),
        "backend": run.target,
        "data_source": "ttnn op test",
        "input_hash": result.vector_id,
        "message": message,
        "exception": message if result.failed else None,
        "metrics": _metrics(result.perf) if result.perf and status == "pass" else None,
        "op_params_set": [_param(name, value) for name, value in _flattened(result.params, "")],
    }


def _metrics(perf: Timing) -> list[Json]:
    times = {"e2e_perf_ms": perf["median_ns"], "e2e_perf_uncached_ms": perf["cold_ns"]}
    times["e2e_perf_cached_ms"] = perf["cold_ns"] and perf["median_ns"]
    values = {name: time and time / 1e6 for name, time in times.items()}
    values["device_DEVICE KERNEL DURATION [ns]"] = perf.get("device_median_ns")
    return [{"metric_name": name, "metric_value": value} for name, value in values.items() if value]


def _flattened(values: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _param(name: str, value: Any) -> Json:
    is_number, is_text = type(value) in (int, float), isinstance(value, (str, bool))
    return {
        "param_name": printable(name),
        "param_value_numeric": value if is_number else None,
        "param_value_text": printable(str(value)) if is_text else None,
        "param_value_json": None if is_number or is_text else value,
    }


def _moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, timezone.utc)


def _iso(timestamp: float) -> str:
    return f"{_moment(timestamp):%Y-%m-%dT%H:%M:%S.%fZ}"
