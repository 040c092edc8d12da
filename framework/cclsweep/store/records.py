"""The plain records that the runner writes and every report reads."""

import socket
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from cclsweep import statuses
from cclsweep.errors import Exit
from cclsweep.space.values import Values
from cclsweep.statuses import Status

Json = dict[str, Any]
HOST = socket.gethostname()
PASSED_ON_RERUN = ("flaky", "flaky_or_order_dependent", "leak")
AFTER_MACHINE_FAULT = "after_machine_fault"


@dataclass
class Result:
    """The fields are the columns of `results`, in order."""

    run: int
    module: str
    suite: str
    vector_id: str
    params: Values
    status: Status
    message: str = ""
    signature: str = ""
    target: str = ""
    host: str = HOST
    duration_s: float = 0.0
    perf: Json | None = None
    started: float = field(default_factory=time.time)
    call: str = ""
    # What a rerun in a fresh worker showed: "repeats", "differs", or one of PASSED_ON_RERUN. Or AFTER_MACHINE_FAULT.
    flag: str = ""
    # The worker that made the last attempt.
    worker: str = ""
    # Kept for failures: each attempt's status, message, traceback, log and worker.
    attempts: list[Json] | None = None

    def __post_init__(self) -> None:
        self.status = Status(self.status)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.module, self.suite, self.vector_id

    @property
    def failed(self) -> bool:
        return self.status in statuses.FAILING


@dataclass
class Run:
    """The fields are the columns of `runs`, in order."""

    id: int = 0
    # The same on every host, where `id` is local to one file.
    uid: str = field(default_factory=lambda: uuid.uuid4().hex)
    kind: str = "run"  # or "try", "shrink", "fuzz"
    target: str = ""
    machine: str = ""
    host: str = HOST
    started: float = field(default_factory=time.time)
    finished: float | None = None
    # Why it ended before its plan did.
    stopped: str = ""
    request: Json = field(default_factory=dict)
    # Equal for runs that asked for the same vectors.
    scope: str = ""
    # Equal for the shards of one selection.
    plan_key: str = ""
    shard: list[int] | None = None  # index from 1, and count
    # For a merged run: by shard index, that shard's uid, count, plan sizes and ending.
    parts: dict[str, Json] = field(default_factory=dict)
    # For each suite: module, suite, source, total, runnable, quarantined, reasons, selected, and planned in this shard.
    suites: list[Json] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    environment_hash: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    pin: str | None = None

    @property
    def planned(self) -> int:
        return sum(suite["planned"] for suite in self.suites)

    @property
    def quarantined(self) -> int:
        return sum(suite["quarantined"] for suite in self.suites)

    @property
    def invalid_reasons(self) -> dict[str, int]:
        return dict(sum((Counter(suite["reasons"]) for suite in self.suites), Counter()).most_common())

    @property
    def missing_shards(self) -> list[str]:
        total = max((part["of"] for part in self.parts.values()), default=0)
        return [f"{index}/{total}" for index in range(1, total + 1) if str(index) not in self.parts]

    @property
    def modules_that_differ(self) -> list[str]:
        """Those whose file was not the same on every shard's host."""
        suites = [suite for part in self.parts.values() for suite in part["suites"]]
        versions = Counter(module for module, _ in {(suite["module"], suite["source"]) for suite in suites})
        return sorted(module for module, number in versions.items() if number > 1)

    def why_incomplete(self, counts: Mapping[str, int]) -> str:
        """Empty when nothing is missing. What a budget leaves out is not missing."""
        if self.missing_shards:
            return f"missing shard {', '.join(self.missing_shards)}"
        if self.stopped and self.stopped != statuses.BUDGET:
            return self.stopped
        if self.finished is None:
            return "it is still running, or was killed"
        return "some vectors did not run" if counts.get(Status.NOT_RUN) and not self.stopped else ""

    def exit_code(self, counts: Mapping[str, int]) -> Exit:
        if self.why_incomplete(counts):
            return Exit.INCOMPLETE
        if any(counts.get(status) for status in statuses.FAILING):
            return Exit.FAILED
        return Exit.OK if any(counts.get(status) for status in statuses.GOOD) else Exit.NOTHING_RAN
