"""The result file that tt-metal's Superset dashboards load, which tt-metal calls an oprun.

It is one JSON object that describes the night, with an item in `tests` for each result. Its keys and words are
tt-metal's, except for `verdict`, `ttnn`, `lost`, `known_wrong_data` and `after_machine_faults`. The tests come last,
one on a line, so that they stream.

The schema is `OpRun` and `OpTest`, in tt-metal's infra/data_collection/pydantic_models.py, and its sweep framework's
result_destination.py fills them. A value that was not recorded is null where the schema allows that, and otherwise
the word that tt-metal writes for it. docs/migrating.md goes through the fields.
"""

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from typing import NamedTuple

from cclsweep.analysis.summary import Summary, machine_of
from cclsweep.cases import registry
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
# In tt-metal, a test that ran to its end and found nothing wrong has no exception.
_WITHOUT_EXCEPTION = (Status.PASS, Status.XPASS, Status.ACCEPTED)
_UNKNOWN = "unknown"
_NOT_AVAILABLE = "n/a"
_COMMIT_DIGITS = 12


class _Setup(NamedTuple):
    """What all the tests of one run share."""

    target: str
    # The chips' architecture. Off hardware it is the target, so that nothing passes for a card's result.
    device: str | None
    # What tells machines of one architecture apart.
    label: str | None
    # tt-metal's commit, which a wheel does not record.
    commit: str | None

    @property
    def card_type(self) -> str:
        device = self.device or _NOT_AVAILABLE
        return f"{device} ({self.label})" if self.label else device


def file_name(night: Night) -> str:
    """Returns the file's name, in the form that the loader looks for."""
    host = re.sub(r"[^A-Za-z0-9.-]+", "-", night.host)[:60] or "none"
    uid = night.runs[0].uid if night.runs else fingerprint(night.tag)
    return f"oprun_{host}_{uid[:12]}_{_in_utc(night.started):%Y%m%d_%H%M%S}.json"


def oprun(summary: Summary) -> Iterator[str]:
    """Yields the file's text, in pieces."""
    night = summary.night
    setups = {run.id: _setup(run, night) for run in night.runs}
    yield "{\n"
    for key, value in _about_night(summary, list(setups.values())).items():
        yield f' "{key}": {json.dumps(value)},\n'
    yield ' "tests": ['
    separator = "\n"
    for result in summary.counted.results():
        yield separator + json.dumps(_test(result, setups[result.run]))
        separator = ",\n"
    yield "\n]}\n"


def _about_night(summary: Summary, setups: list[_Setup]) -> Json:
    night = summary.night
    pipeline = _pipeline(night)
    workflow = os.environ.get("GITHUB_WORKFLOW") if pipeline else None
    devices = sorted({setup.device for setup in setups if setup.device})
    # A run that could not start has no target, and tested no commit.
    commits = {setup.commit for setup in setups if setup.target}
    commit = commits.pop() if len(commits) == 1 else None
    started, ended = _span(summary)
    losses = summary.comparison.changes["lost"] if summary.comparison else []
    return {
        "initiated_by": workflow or _UNKNOWN,
        "host": night.host or _UNKNOWN,
        "card_type": ", ".join(devices) or _UNKNOWN,
        "run_type": "sweeps",
        "run_contents": ", ".join(f"{suite['module']}.{suite['suite']}" for suite in night.suites),
        # These are of tt-metal's checkout, so the branch that GitHub checked out for the sweeps is not theirs.
        "git_author": "Unknown",
        "git_branch_name": "Unknown",
        "git_sha": commit or _UNKNOWN,
        "github_pipeline_id": pipeline,
        "run_start_ts": _timestamp(started),
        "run_end_ts": _timestamp(ended),
        "status": _RUN_STATUSES[summary.verdict.exit_code],
        "verdict": printable(str(summary.verdict)),
        "ttnn": night.ttnn,
        "lost": [_lost(loss) for loss in losses],
        "known_wrong_data": KnownFailures(summary.counted).wrong_data,
        "after_machine_faults": [_replacement(result) for result in after_machine_faults(summary)],
    }


def _pipeline(night: Night) -> int | None:
    """Returns the id of the workflow's run that writes the file, if the night's tag shows that it made the night."""
    run_id = os.environ.get("GITHUB_RUN_ID", "")
    return int(run_id) if run_id.isdecimal() and run_id == night.tag else None


def _span(summary: Summary) -> tuple[float, float]:
    """Returns when the night began and ended. The schema needs both, so one with no run is dated by its report."""
    night = summary.night
    if not night.runs:
        now = time.time()
        return now, now
    ended = max(run.finished or run.started for run in night.runs)
    for run in night.runs:
        if run.finished is None:
            for result in summary.store.results([run]):
                ended = max(ended, result.started + result.duration_s)
    return night.started, ended


def _lost(loss: Change) -> Json:
    return {key: loss.get(key) for key in _KEYS_OF_A_LOSS}


def _replacement(result: Result) -> Json:
    return {key: getattr(result, key) for key in ("vector_id", "module", "suite", "status", "message")}


def _setup(run: Run, night: Night) -> _Setup:
    commit = run.versions.get("ttnn_commit", "").removesuffix("-dirty")[:_COMMIT_DIGITS] or None
    if not (run.target and TARGETS[run.target].uses_cards):
        return _Setup(run.target, run.target or None, None, commit)
    machine = machine_of(run)
    # tt-metal's label is that of its CI's runners. One label cannot stand for two kinds of machine.
    label = os.environ.get("RUNNER_LABEL") if len(night.places) == 1 else None
    return _Setup(run.target, machine.arch.name if machine else None, label or run.machine, commit)


def _test(result: Result, setup: _Setup) -> Json:
    status = _TEST_STATUSES.get(result.status, "skipped")
    message = _message(result)
    exception = None if result.status in _WITHOUT_EXCEPTION else message
    # tt-metal writes and hashes the text "None" where there is no exception.
    error_message = str(exception)
    op_kind, op_name = _kind_and_name(result)
    return {
        "github_job_id": None,
        "config": None,
        "inputs": None,
        "outputs": None,
        "op_params": None,
        "full_test_name": result.module,
        "filepath": result.module,
        "op_kind": op_kind,
        "test_start_ts": _timestamp(result.started),
        "test_end_ts": _timestamp(result.started + result.duration_s),
        "test_case_name": result.suite,
        "success": status == "pass",
        "skipped": status == "skipped",
        "error_message": error_message,
        "error_hash": hashlib.sha256(error_message.encode()).hexdigest(),
        "frontend": "ttnn.op",
        "model_name": _NOT_AVAILABLE,
        "op_name": op_name,
        "framework_op_name": "sweep",
        "git_sha": setup.commit,
        "status": status,
        "card_type": setup.card_type,
        "backend": setup.target,
        "data_source": "ttnn op test",
        "input_hash": result.vector_id,
        "message": message,
        "exception": exception,
        "metrics": _metrics(result.perf) if result.perf and status == "pass" else None,
        "op_params_set": list(_params(result.params)),
    }


def _kind_and_name(result: Result) -> tuple[str, str]:
    """Returns the op's kind and name. In tt-metal they are the ends of a name such as `ccl.generality.all_gather`."""
    op = result.params.get("op")
    if isinstance(op, str) and op in registry.current().ops:
        return "ccl", op
    parts = result.module.split(".")
    return parts[0], parts[-1]


def _message(result: Result) -> str | None:
    if message := printable(result.message):
        return message
    if result.status is Status.ACCEPTED:
        return "accepted by the mock: no data was checked"
    return None


def _metrics(perf: Timing) -> list[Json]:
    """Returns the times. In tt-metal a plain name is of the first call, and `cached` is of a later one.

    Its `uncached` is of a call after the kernel cache on disk has been emptied, which no run here does.
    """
    median_ms = perf["median_ns"] / 1e6
    values: dict[str, float | None] = {}
    if perf["cold_ns"] is None:
        # A module's own function was called only once.
        values["e2e_perf_ms"] = median_ms
    else:
        values["e2e_perf_ms"] = perf["cold_ns"] / 1e6
        # The replay of a trace leaves out the host's work for each call, so it is no time from end to end.
        values["traced_call_ms" if perf["timed_by"] == "trace" else "e2e_perf_cached_ms"] = median_ms
    values["device_DEVICE KERNEL DURATION [ns]_cached"] = perf.get("device_median_ns")
    return [{"metric_name": name, "metric_value": value} for name, value in sorted(values.items()) if value]


def _params(values: Values, prefix: str = "") -> Iterator[Json]:
    """Yields an item for each value. Those within a dict have dotted names. As in tt-metal, a bool is a number."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from _params(value, f"{prefix}{name}.")
            continue
        item: Json = {
            "param_name": printable(prefix + name),
            "param_value_numeric": None,
            "param_value_text": None,
            "param_value_json": None,
        }
        if isinstance(value, (int, float)):
            item["param_value_numeric"] = int(value) if isinstance(value, bool) else value
        elif isinstance(value, (list, tuple)):
            item["param_value_json"] = value
        else:
            item["param_value_text"] = printable(str(value))
        yield item


def _in_utc(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _timestamp(seconds: float) -> str:
    return f"{_in_utc(seconds):%Y-%m-%dT%H:%M:%S.%fZ}"
