"""The summary: the facts about a night that every report shows, so that all of them agree.

It joins the ledger's account of the night with its comparison and its triage. The functions at the end make the
commands and the links that reports print.
"""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from cclsweep.analysis.baselines import is_timed
from cclsweep.analysis.comparison import Comparison, compare
from cclsweep.analysis.kernels import limits_of_change
from cclsweep.analysis.slowdowns import DEFAULT_THRESHOLD
from cclsweep.analysis.triage import Group, failure_groups
from cclsweep.cases import registry
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine, find_machine
from cclsweep.options import as_arguments
from cclsweep.space.values import Values, show, show_all
from cclsweep.statuses import Flag, Status
from cclsweep.stopwatch import Stopwatch
from cclsweep.store import queries
from cclsweep.store.changes import key_of
from cclsweep.store.counting import CountedResults
from cclsweep.store.ledger import Ledger, Verdict, ledger_of, ledger_of_run
from cclsweep.store.nights import Night
from cclsweep.store.records import Counts, Key, KnownFailure, Result, Run, RunKind, SuiteCounts, wrong_compiler
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import TARGETS, Target
from cclsweep.targets.faults import FAULTS_VARIABLE
from cclsweep.text import count

MOST_GROUPS = 30
_MOST_UNSETTLED_NAMED = 3
_NEEDS_ITS_PREDECESSORS = (Flag.ORDER_DEPENDENT, Flag.LEAK, Flag.NEEDS_EARLIER)


@dataclass
class Summary:
    """One night, for a report. Each fact is worked out once, and only if the report asks for it."""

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
        if self.own_shard_only:
            return ledger_of_run(self.store, self.night.runs[0])
        return ledger_of(self.store, self.night)

    @cached_property
    def counted(self) -> CountedResults:
        """The night's results, with one for each vector."""
        return CountedResults(self.store, self.night.runs)

    @property
    def counts(self) -> Counts:
        return self._ledger.counts

    @property
    def targets(self) -> list[Target]:
        return [target for name, target in TARGETS.items() if any(run.target == name for run in self.night.runs)]

    @property
    def meaning(self) -> str:
        """What a good result means on the night's targets."""
        return "; ".join(target.meaning for target in self.targets) or "nothing ran"

    @cached_property
    def verdict(self) -> Verdict:
        """The ledger's verdict, with what the comparison adds to the ledger."""
        compared = self.comparison
        gaps = list(self._ledger.gaps)
        if why := self._why_times_were_not_judged():
            gaps.append(f"times could not be compared: {why}")
        ledger = replace(
            self._ledger,
            gaps=[*gaps, *self.more_gaps],
            slower=len(compared.newly_slower) if compared else 0,
            checks_data=all(target.moves_data for target in self.targets),
        )
        verdict = ledger.verdict
        if compared and (lost := what_was_lost(len(compared.changes["lost"]), len(compared.lost_kernels))):
            # Lost coverage fails nothing, but whoever reads only the verdict must learn of it.
            return replace(verdict, reason=f"{verdict.reason}; coverage of {lost} was lost")
        return verdict

    def _why_times_were_not_judged(self) -> str:
        """Returns why the gate on time cannot pass, or nothing.

        It never passes if a vector's time could not be set against its earlier one. If a comparison was asked for, it
        also needs something to have been compared, unless neither night has samples.
        """
        compared = self.comparison
        if compared and compared.incomparable:
            return f"{compared.why_partly_timed} ({count(compared.incomparable, 'vector')})"
        was_asked_for = self.gates_timing or not self.by_history
        has_samples = is_timed(self.night) or (compared is not None and is_timed(compared.base))
        if not (was_asked_for and has_samples):
            return ""
        if compared is None or compared.base.runs == self.night.runs:
            return "there is no earlier night to compare with"
        return compared.why_no_timing or compared.why_partly_timed

    @cached_property
    def triage(self) -> tuple[list[Group], int]:
        """The largest groups of failures, and the number of groups."""
        return failure_groups(self.counted, MOST_GROUPS, self.new_failures)

    @cached_property
    def new_failures(self) -> set[Key]:
        """The failures that their baselines did not have."""
        changes = self.comparison.changes["new_failures"] if self.comparison else []
        return {key_of(change) for change in changes}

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
        """The shipped findings that did not show on this ttnn, each with its number of vectors."""
        return queries.fixed_findings(self.counted)

    @cached_property
    def remarks(self) -> list[str]:
        """The sentences that say what was not as asked: the compiler, rings, the order, a change and covers."""
        compilers = [wrong_compiler(run.versions) for run in self.night.runs]
        remarks = [sentence for sentence in dict.fromkeys(compilers) if sentence]
        if rings := queries.rings_run_as_lines(self.counted):
            remarks.append(f"ttnn ran {count(rings, 'ring')} as lines, which is how they are credited")
        for run in self.night.runs:
            for family in run.put_off:
                remarks.append(
                    f"Put off: {count(family['vectors'], 'vector')} with {family['like']} waited until the end of "
                    f"run {run.id}, since {family['fatal']:,} like them hung or crashed"
                )
        return [*remarks, *limits_of_change(self.store, self.night), *unsettled(self.night.suites)]

    @cached_property
    def spent(self) -> dict[str, float]:
        """The seconds that the night's machines spent in each phase."""
        stopwatch = Stopwatch()
        for run in self.night.runs:
            stopwatch.add(run.spent)
        return stopwatch.seconds

    def reasons(self, status: Status, most: int = 5) -> list[queries.Reason]:
        """Returns the commonest reasons for a status."""
        return queries.reasons(self.counted, status, most)

    def rerun_command(self, result: Result) -> str:
        """Returns the command that runs one vector again, under the conditions that it ran in."""
        run = self.night.run(result.run)
        program = with_faults(self.program, run.environment.get(FAULTS_VARIABLE))
        if run.kind not in (RunKind.SWEEP, RunKind.RERUN):
            # It is in no suite.
            if result.after:
                return f"{program} repro {result.vector_id} --run"
            return try_command(program, result.params, run)
        if result.flag in _NEEDS_ITS_PREDECESSORS:
            selection = ["--replay", result.vector_id]
        else:
            selection = [result.module, "--suite", result.suite, "--vector", result.vector_id]
        return run_command(program, selection, run)


def what_was_lost(vectors: int, kernels: int) -> str:
    """Returns lost coverage in words, such as "3 vectors and 1 kernel", or nothing if there is none."""
    numbers = {"vector": vectors, "kernel": kernels}
    return " and ".join(count(number, noun) for noun, number in numbers.items() if number)


def with_faults(program: str, faults: str | None) -> str:
    """Returns the start of a command that plants some faults in the emulator."""
    return f"{FAULTS_VARIABLE}={shlex.quote(faults)} {program}" if faults else program


def run_command(program: str, selection: list[str], run: Run) -> str:
    """Returns the command that runs some vectors, under the conditions of a run."""
    return f"{program} {shlex.join(['run', *selection, *_options_of(run, 'run')])}"


def try_command(program: str, values: Values, run: Run) -> str:
    """Returns the command that tries one case, under the conditions of a run."""
    fields = [f"{name}={show(value)}" for name, value in values.items() if name != "op"]
    return f"{program} {shlex.join(['try', values['op'], *fields, *_options_of(run, 'try')])}"


def unsettled(suites: Iterable[SuiteCounts]) -> Iterator[str]:
    """Yields a sentence for each cover that could not settle some combinations, with the first of them."""
    for suite in suites:
        number = suite.get("unsettled")
        if not number:
            continue
        first = suite["unsettled_tuples"][:_MOST_UNSETTLED_NAMED]
        named = [f"{show_all(combination['values'])} ({combination['reason']})" for combination in first]
        if number > _MOST_UNSETTLED_NAMED:
            named.append("...")
        yield (
            f"The cover of {suite['module']}.{suite['suite']} left {count(number, 'combination')} unsettled. A "
            f"combination that no runnable draw had may be impossible (`run --json` lists each): {'; '.join(named)}"
        )


def machine_of(run: Run) -> Machine | None:
    """Returns a run's machine, or None if it was another project's own."""
    try:
        return find_machine(run.machine, registry.current().machines)
    except SweepError:
        return None


def _options_of(run: Run, command: str) -> list[str]:
    """Returns the options that say how a run ran. The reset command is left out, since it may hold a secret."""
    # The machine is named even if it is the usual one, since whoever repeats the command may have another default.
    return [
        "--target",
        run.target,
        "--machine",
        run.machine,
        *as_arguments(run.settings, command),
        *as_arguments(run.selection, command),
    ]


def issue_link(issue: str) -> str:
    """Returns the address of an issue, or nothing if its text is neither a web address nor `owner/repository#123`."""
    if short := re.fullmatch(r"([\w.-]+/[\w.-]+)#(\d+)", issue, re.ASCII):
        return f"https://github.com/{short[1]}/issues/{short[2]}"
    return issue if re.fullmatch(r"https?://[\w.~:/?#@!$&*+,;=%-]+", issue, re.ASCII) else ""
