"""The facts about a run that every report shows, each worked out once, and only if it is asked for."""

import shlex
from dataclasses import dataclass
from functools import cached_property

from cclsweep import statuses
from cclsweep.errors import Exit
from cclsweep.report.comparison import Comparison, compare
from cclsweep.report.significance import DEFAULT_THRESHOLD
from cclsweep.report.triage import Group, failure_groups
from cclsweep.space.values import show
from cclsweep.statuses import Status
from cclsweep.store.records import AFTER_MACHINE_FAULT, Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.faults import FAULTS_VARIABLE
from cclsweep.text import count

MOST_GROUPS = 30


@dataclass
class Summary:
    store: ResultStore
    run: Run
    baseline: Run | None = None
    threshold: float = DEFAULT_THRESHOLD

    @cached_property
    def counts(self) -> dict[str, int]:
        return self.store.counts(self.run)

    @property
    def failures(self) -> int:
        return sum(self.counts.get(status, 0) for status in statuses.FAILING)

    @property
    def exit_code(self) -> Exit:
        return self.run.exit_code(self.counts)

    @property
    def meaning(self) -> str:
        return TARGETS[self.run.target].meaning

    @property
    def verdict(self) -> tuple[str, str]:
        """A word, and the reason for it."""
        good = sum(self.counts.get(status, 0) for status in statuses.GOOD)
        failed = f"{self.failures:,} of {count(self.failures + good, 'vector')} failed"
        if self.exit_code is Exit.INCOMPLETE:
            return "Incomplete", f"{self.run.why_incomplete(self.counts)}; {failed}"
        if self.exit_code is Exit.FAILED:
            return "Failed", failed
        if self.exit_code is Exit.NOTHING_RAN:
            return "Nothing ran", "no vector could be judged"
        if self.comparison and (slower := self.comparison.changes["slower"]):
            return "Slower", f"nothing failed, but {count(len(slower), 'vector')} got slower"
        unproven = Status.ACCEPTED in self.counts or (self.run.target == "mock" and Status.PASS not in self.counts)
        return "Accepted" if unproven else "Passed", f"none of {count(good, 'vector')} failed"

    @cached_property
    def triage(self) -> tuple[list[Group], int]:
        """The largest groups of failures, and the number of groups."""
        return failure_groups(self.store, self.run.id, MOST_GROUPS)

    @cached_property
    def comparison(self) -> Comparison | None:
        return compare(self.store, self.baseline, self.run, self.threshold) if self.baseline else None

    @cached_property
    def after_machine_faults(self) -> int:
        query = "SELECT count(*) FROM results WHERE run = ? AND flag = ?"
        return int(self.store.db.execute(query, [self.run.id, AFTER_MACHINE_FAULT]).fetchone()[0])

    def reasons(self, status: str, most: int = 5) -> list[tuple[str, int]]:
        """The commonest last lines of the messages with a status: for an xfail, that names the known failure."""
        query = """SELECT substr(message, max(1, instr(message, 'known failure: '))) AS reason, count(*) FROM results
                   WHERE run = ? AND status = ? GROUP BY substr(reason, 1, 48) ORDER BY 2 DESC LIMIT ?"""
        return self.store.db.execute(query, [self.run.id, status, most]).fetchall()

    def rerun_command(self, result: Result, program: str = "sweep") -> str:
        if faults := self.run.environment.get(FAULTS_VARIABLE):
            program = f"{FAULTS_VARIABLE}={shlex.quote(faults)} {program}"
        place = ["--target", self.run.target, *(["--machine", self.run.machine] if self.run.machine != "t3000" else [])]
        if self.run.kind != "run":
            fields = [f"{name}={show(value)}" for name, value in result.params.items() if name != "op"]
            return f"{program} {shlex.join(['try', result.params['op'], *fields, *place])}"
        how = "--replay" if result.flag in ("flaky_or_order_dependent", "leak") else "--vector"
        suite = [result.module, "--suite", result.suite] if how == "--vector" else []
        quarantined = ["--include-quarantined"] if self.run.request.get("include_quarantined") else []
        return f"{program} {shlex.join(['run', *suite, how, result.vector_id, *place, *quarantined])}"
