"""A summary holds the facts about a night that every report shows."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cclsweep.analysis.baselines import is_timed
from cclsweep.analysis.comparison import Comparison, compare
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD
from cclsweep.analysis.triage import Group, failure_groups
from cclsweep.cases import registry
from cclsweep.errors import SweepError
from cclsweep.machines.machine import T3000, Machine, find_machine
from cclsweep.options import as_arguments
from cclsweep.space.values import Values, show, show_all
from cclsweep.statuses import Flag, Status
from cclsweep.store import queries
from cclsweep.store.ledger import Ledger, Verdict, ledger_of, ledger_of_run
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, KnownFailure, Result, Run, RunKind, SuiteCounts, wrong_compiler
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import TARGETS, Target
from cclsweep.targets.faults import FAULTS_VARIABLE
from cclsweep.text import count

MOST_GROUPS = 30


@dataclass
class Summary:
    """A summary works each fact out once, and only if a report asks for it."""

    store: ResultStore
    night: Night
    baseline: Night | None = None
    threshold: float = DEFAULT_THRESHOLD
    # A comparison of times was asked for, so the night is incomplete if none can be made.
    gates_timing: bool = False
    # It is the ending of one command, which does not answer for the other shards.
    own_shard_only: bool = False
    # How a printed command must begin, to use the same stores.
    program: str = "sweep"
    # False if a baseline was named, since then that is what times are to be set against.
    by_history: bool = True
    # What is not accounted for beyond the night itself.
    more_gaps: Sequence[str] = ()

    @cached_property
    def _ledger(self) -> Ledger:
        own = self.own_shard_only
        return ledger_of_run(self.store, self.night.runs[0]) if own else ledger_of(self.store, self.night)

    @property
    def counts(self) -> Counts:
        return self._ledger.counts

    @property
    def targets(self) -> list[Target]:
        return [target for name, target in TARGETS.items() if any(run.target == name for run in self.night.runs)]

    @property
    def meaning(self) -> str:
        """This says what a good result means on the night's targets."""
        return "; ".join(target.meaning for target in self.targets) or "nothing ran"

    @cached_property
    def verdict(self) -> Verdict:
        """This is the ledger's verdict, with what the comparison adds to the ledger."""
        ledger, compared = self._ledger, self.comparison
        if self.gates_timing and (why := self._why_no_gate()):
            ledger = replace(ledger, gaps=[*ledger.gaps, f"times could not be compared: {why}"])
        ledger = replace(ledger, gaps=[*ledger.gaps, *self.more_gaps])
        slower = len(compared.newly_slower) if compared else 0
        verdict = replace(ledger, slower=slower, checks_data=all(each.moves_data for each in self.targets)).verdict
        # Lost coverage fails nothing, but whoever reads only the verdict must learn of it.
        lost = len(compared.changes["lost"]) if compared else 0
        return (
            replace(verdict, reason=f"{verdict.reason}; coverage of {count(lost, 'vector')} was lost")
            if lost
            else verdict
        )

    def _why_no_gate(self) -> str:
        """Returns why the night's times could not all be judged. Where neither night has samples, there are none."""
        compared = self.comparison
        if not (is_timed(self.night) or (compared and is_timed(compared.base))):
            return ""
        if compared is None or compared.base.runs == self.night.runs:
            return "there is no earlier night to compare with"
        return compared.why_no_timing or compared.why_partly_timed

    @cached_property
    def triage(self) -> tuple[list[Group], int]:
        """These are the largest groups of failures, and the number of groups."""
        return failure_groups(self.store, self.night.runs, MOST_GROUPS, self.new_failures)

    @cached_property
    def new_failures(self) -> set[tuple[str, str, str]]:
        """These are the module, suite and id of each failure that the baseline did not have."""
        changes = self.comparison.changes["new_failures"] if self.comparison else []
        return {(each["module"], each["suite"], each["vector_id"]) for each in changes}

    @cached_property
    def comparison(self) -> Comparison | None:
        if self.baseline is None:
            return None
        return compare(self.store, self.baseline, self.night, self.threshold, by_history=self.by_history)

    @cached_property
    def after_machine_faults(self) -> int:
        return queries.count_flagged(self.store, self.night.runs, Flag.AFTER_MACHINE_FAULT)

    @cached_property
    def fixed_findings(self) -> list[tuple[KnownFailure, int]]:
        """These are the shipped findings that did not show on this ttnn, each with its number of vectors."""
        return queries.fixed_findings(self.store, self.night.runs)

    @cached_property
    def remarks(self) -> list[str]:
        """These sentences say what was not as asked: the compiler, rings, the order of vectors, and covers."""
        compilers = dict.fromkeys(filter(None, (wrong_compiler(run.versions) for run in self.night.runs)))
        lines = queries.rings_run_as_lines(self.store, self.night.runs)
        demoted = [f"ttnn ran {count(lines, 'ring')} as lines, which is how they are credited"] * bool(lines)
        put_off = [
            f"Put off: {count(each['vectors'], 'vector')} with {each['like']} waited until the end of run {run.id}, "
            f"since {each['fatal']:,} like them hung or crashed"
            for run in self.night.runs
            for each in run.put_off
        ]
        return [*compilers, *demoted, *put_off, *unsettled(self.night.suites)]

    def reasons(self, status: Status, most: int = 5) -> list[queries.Reason]:
        """Returns the commonest reasons for a status."""
        return queries.reasons(self.store, self.night.runs, status, most)

    def rerun_command(self, result: Result) -> str:
        """Returns the command that runs one vector again, under the conditions that it ran in."""
        run, program = self.night.run(result.run), self.program
        if faults := run.environment.get(FAULTS_VARIABLE):
            program = f"{FAULTS_VARIABLE}={shlex.quote(faults)} {program}"
        if run.kind not in (RunKind.SWEEP, RunKind.RERUN) and result.after:
            return f"{program} repro {result.vector_id} --run"
        if run.kind not in (RunKind.SWEEP, RunKind.RERUN):
            return try_command(program, result.params, run)
        how = "--replay" if result.flag in (Flag.ORDER_DEPENDENT, Flag.LEAK, Flag.NEEDS_EARLIER) else "--vector"
        suite = [result.module, "--suite", result.suite] if how == "--vector" else []
        return f"{program} {shlex.join(['run', *suite, how, result.vector_id, *_conditions_of(run, 'run')])}"


def try_command(program: str, values: Values, run: Run) -> str:
    """Returns the command that tries one case, under the conditions of a run."""
    fields = [f"{name}={show(value)}" for name, value in values.items() if name != "op"]
    return f"{program} {shlex.join(['try', values['op'], *fields, *_conditions_of(run, 'try')])}"


def unsettled(suites: Iterable[SuiteCounts]) -> Iterator[str]:
    """Yields a sentence for each cover that could not settle some combinations, with the first of them."""
    for suite in suites:
        if number := suite.get("unsettled"):
            first = "; ".join(
                f"{show_all(each['values'])} ({each['reason']})" for each in suite["unsettled_tuples"][:3]
            )
            yield (
                f"The cover of {suite['module']}.{suite['suite']} left {count(number, 'combination')} unsettled. A "
                "combination that no runnable draw had may be impossible (`run --json` lists each): "
                f"{first}{'; ...' * (number > 3)}"
            )


def machine_of(run: Run) -> Machine | None:
    """Returns a run's machine, or None if it was another project's own."""
    try:
        return find_machine(run.machine, registry.current().machines)
    except SweepError:
        return None


def _conditions_of(run: Run, command: str) -> list[str]:
    """Returns the options that say how a run ran. The reset command is left out, since it may hold a secret."""
    options = ["--target", run.target]
    if run.machine != T3000.name:
        options += ["--machine", run.machine]
    return [*options, *as_arguments(run.settings, command), *as_arguments(run.selection, command)]


def issue_link(issue: str) -> str:
    """Returns the address of an issue, or nothing if its text is neither a web address nor `owner/repository#123`."""
    if short := re.fullmatch(r"([\w.-]+/[\w.-]+)#(\d+)", issue, re.ASCII):
        return f"https://github.com/{short[1]}/issues/{short[2]}"
    return issue if re.fullmatch(r"https?://[\w.~:/?#@!$&*+,;=%-]+", issue, re.ASCII) else ""
