"""The life of one run in results.db: announced, begun or resumed, and finished.

A sweep is announced before any of the user's code is loaded. So however the command then ends, even by `kill -9`, its
night holds a run that did not finish, and cannot be judged without it.
"""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace

from cclsweep.errors import MachineError
from cclsweep.options import Settings, fixed_in
from cclsweep.statuses import Stop
from cclsweep.store.database import transaction
from cclsweep.store.ledger import gap_in
from cclsweep.store.masking import Mask
from cclsweep.store.nights import History
from cclsweep.store.records import HOST, Result, Run, RunKind, SuiteCounts, asks_the_same, counts_of_all
from cclsweep.store.results import ResultStore, claiming
from cclsweep.store.signatures import signature

_PLANNED_KINDS = (RunKind.SWEEP, RunKind.RERUN)


class Recording:
    """A run that this process is writing. As a context, it sees that a run which ends in an error says so."""

    def __init__(self, store: ResultStore, run: Run) -> None:
        self.store = store
        self.run = run
        self._mask = store.mask
        self._claims = ExitStack()
        self._has_begun = False

    def __enter__(self) -> "Recording":
        if self.store.is_writable:
            self._claim(self.run)
            if self.run.kind is RunKind.SWEEP:
                self._save()
                self.store.fold_log()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._claims:
            if isinstance(error, Exception) and self.run.id and self.run.finished is None:
                reason = str(error) if self._has_begun else f"{Stop.NOT_STARTED}: {error}"
                # If that cannot be written, the run stays unfinished, which is as red.
                with suppress(sqlite3.Error):
                    self.finish(reason)

    def run_to_resume(self) -> Run | None:
        """Returns the latest run that this command would have been, if there is more of it to do."""
        alike = [other for other in self.store.runs() if other.uid != self.run.uid and _continues(self.run, other)]
        latest = max(alike, key=lambda run: (run.sequence, run.id), default=None)
        if latest is None:
            return None
        # Tuning has no end: more samples can always be taken.
        if latest.kind is RunKind.TUNE or gap_in(latest, self.store.counts(latest)):
            return replace(latest, origin=self.run.origin, host=HOST)
        return None

    def resume(self, earlier: Run) -> None:
        """Goes on with an earlier run, in place of the new one."""
        # Its times were taken under the most jobs that any go at it has had.
        earlier.settings = replace(earlier.settings, jobs=max(earlier.settings.jobs, self.run.settings.jobs))
        if self.store.is_writable:
            # The earlier run is unfinished, and so answers for this command, even if another process has it.
            with transaction(self.store.db):
                self._withdraw()
            self._claim(earlier)
        self.run = earlier

    def start_again(self, like: Run | None) -> None:
        """Starts a new run, for a --resume that has none to go on with. It asks for what `like` did."""
        if not self.store.is_writable:
            self._ask_as(like)
            return
        with transaction(self.store.db):
            self._withdraw()
            self._ask_as(like)
            if self.run.kind is RunKind.SWEEP:
                self.store.save_run(self.run)
                self.store.make_latest([self.run])

    def _ask_as(self, like: Run | None) -> None:
        if like is None:
            return
        settings = replace(self.run.settings, perf=like.settings.perf, **fixed_in(like.settings))  # type: ignore[arg-type]
        self.run = replace(
            self.run, night="", kind=like.kind, selection=like.selection, settings=settings, subject=like.subject
        )

    def _withdraw(self) -> None:
        """Takes back this command's record, and those of earlier tries of it that never got as far as a plan."""
        for run in reversed(self.store.runs()):
            if run.uid == self.run.uid:
                self.store.forget_run(run)
            elif run.kind is RunKind.SWEEP and not run.plan_key and asks_the_same(run, self.run):
                with claiming(self.store, run) as is_idle:
                    if is_idle:
                        self.store.forget_run(run)
        self.run.id = 0

    def begin(self) -> None:
        """Stores the run as unfinished. What did not run before is about to be tried, so its rows go."""
        run = self.run
        run.finished = None
        run.stopped = ""
        run.suites = [_with_masked_reasons(suite, self._mask) for suite in run.suites]
        self._save()
        with transaction(self.store.db):
            self.store.forget_not_run(run)
            if run.shard and not run.tag and run.night == run.uid:
                self.store.move_to_night(run, History(self.store).night_to_join([run]) or run.night)
        self._has_begun = True

    def add(self, result: Result) -> None:
        """Commits a result, in place of any that its vector has in the run."""
        result.run = self.run.id
        self.store.put(masked(result, self._mask))

    def note_progress(self) -> None:
        """Stores what the run has recorded of itself so far, in case it is killed."""
        with transaction(self.store.db):
            self.store.save_run(self.run)

    def add_not_run(self, results: Iterable[Result]) -> None:
        """Commits the results of vectors that did not run, together."""
        self.store.put_all(masked(replace(result, run=self.run.id), self._mask) for result in results)

    def finish(self, stopped: str = "") -> None:
        """Stores the run as ended, with the reason if that was early. For one with no plan, what it ran is its plan."""
        run = self.run
        if not run.plan_key:
            ran = self.store.counts_by_suite([run])
            run.suites = [counts_of_all(module, suite, vectors) for (module, suite), vectors in ran.items()]
        run.finished = time.time()
        run.stopped = self._mask(stopped)
        self._save()

    def _save(self) -> None:
        with transaction(self.store.db):
            self.store.save_run(self.run)
            self.store.make_latest([self.run])

    def _claim(self, run: Run) -> None:
        if not self._claims.enter_context(claiming(self.store, run)):
            raise MachineError(f"run {run.id} is busy: another process is running it. Wait for it, or end it.")


def masked(result: Result, mask: Mask) -> Result:
    """Returns a result as it may be stored."""
    params = mask.within(result.params)
    if not (result.message or result.attempts or params != result.params):
        return result
    without_secrets = mask.without_secrets(result.message)
    stored = replace(result, params=params, message=mask(without_secrets))
    if result.signature and without_secrets != result.message:
        # A signature has changed the digits in a secret, so what is left of that cannot be found there.
        stored.signature = signature(result.signature.partition(":")[0], without_secrets)
    stored.attempts = mask.within(result.attempts)
    stored.known = mask.within(result.known)
    stored.after = mask.within(result.after)
    return stored


def _with_masked_reasons(suite: SuiteCounts, mask: Mask) -> SuiteCounts:
    stored = suite.copy()
    for kind in ("reasons", "quarantines"):
        # Two reasons may differ in nothing but what is masked.
        counts: Counter[str] = Counter()
        for reason, number in suite[kind].items():
            counts[mask(reason)] += number
        stored[kind] = dict(counts)
    stored["unsettled_tuples"] = mask.within(suite["unsettled_tuples"])
    return stored


def has_same_conditions(one: Run, other: Run) -> bool:
    """Returns whether two runs had one build of ttnn, one toolchain and one environment."""

    def conditions_of(run: Run) -> object:
        return run.ttnn, run.versions.get("ttnn_built"), run.toolchain, run.environment_hash

    return conditions_of(one) == conditions_of(other)


def _continues(new: Run, earlier: Run) -> bool:
    """Returns whether a command with --resume means an earlier run. With no selection, it means any sweep."""
    if new.place != earlier.place:
        return False
    if new.kind not in _PLANNED_KINDS:
        is_the_same_work = (new.kind, new.subject, new.host) == (earlier.kind, earlier.subject, earlier.host)
        return is_the_same_work and has_same_conditions(new, earlier)
    if not earlier.plan_key:
        return False
    if new.selects_nothing:
        asked = fixed_in(new.settings).items() - fixed_in(Settings()).items()
        return asked <= fixed_in(earlier.settings).items() and new.tag in (None, earlier.tag)
    if not has_same_conditions(new, earlier):
        return False
    # Another go may have another budget.
    selection = replace(earlier.selection, budget_s=new.selection.budget_s, max_vectors=new.selection.max_vectors)
    return selection == new.selection and fixed_in(earlier.settings) == fixed_in(new.settings)
