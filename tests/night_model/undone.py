"""Ways to undo a fix. Each yields the names of the product to replace, and so brings back a fault that it has had."""

from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

from cclsweep.analysis import baselines, comparison, slowdowns, summary
from cclsweep.loading import files_read
from cclsweep.project import history, sweeping
from cclsweep.run import runner
from cclsweep.select import planner
from cclsweep.store import ledger, merge, recording, results, retention
from cclsweep.store.records import RunKind
from cclsweep.store.vectors import VectorStore


def _miss_no_shard():
    yield ledger, "_missing_shards", lambda runs: ()


def _merge_only_the_last_run():
    init = merge._File.__init__

    def keep_the_last(self, *arguments):
        init(self, *arguments)
        self.unmerged = self.unmerged[-1:]

    yield merge._File, "__init__", keep_the_last


def _take_a_rerun_for_a_night():
    yield sweeping, "RunKind", SimpleNamespace(SWEEP=RunKind.SWEEP, RERUN=RunKind.SWEEP)
    # The first release did not look at other suites either, and that would cover for this.
    yield from _judge_only_the_last_command()


def _claim_nothing():
    for module in (recording, retention):
        yield module, "claiming", lambda *_: nullcontext(True)


def _read_each_vector_from_the_store_again():
    init = sweeping._PlannedRun.__init__
    fetch = sweeping._PlannedRun.fetch

    def remember_the_store(self, workspace, *arguments):
        self.store = workspace.root.vectors
        init(self, workspace, *arguments)

    def fetch_the_current(self, key):
        self._suites = {(suite.module, suite.name): suite for suite in VectorStore(self.store).suites()}
        return fetch(self, key)

    yield sweeping._PlannedRun, "__init__", remember_the_store
    yield sweeping._PlannedRun, "fetch", fetch_the_current


def _give_every_run_one_fingerprint():
    fingerprint = planner.fingerprint
    # That of a run has two parts, and a plan key has more.
    yield planner, "fingerprint", lambda parts: "" if len(parts) == 2 else fingerprint(parts)
    # Helpers are among those files, which would cover for the fingerprint.
    yield from _forget_the_files_that_vectors_used()


def _forget_the_files_that_vectors_used():
    yield results.ResultStore, "files_used", lambda self, runs: {}


def _see_no_file_being_read():
    yield files_read.FileUse, "note", lambda *_: None


def _judge_only_the_last_command():
    yield history.LeftOut, "gaps", lambda *_: ()


def _record_a_run_only_once_it_is_planned():
    def claim_only(self):
        self._claim(self.run)
        return self

    yield recording.Recording, "__enter__", claim_only


def _leave_the_log_beside_the_file():
    yield results.ResultStore, "fold_log", lambda self: None


def _let_a_mark_excuse_a_vector_that_passed():
    for module in (runner, merge):
        yield module, "unless_it_passed", lambda result, *_: result


def _compare_only_with_the_previous_night():
    find = comparison._last_timed_alike
    yield comparison, "_last_timed_alike", lambda store, nights, *rest: find(store, nights[:1], *rest)


def _let_an_untagged_run_be_a_gate():
    for module in (baselines, slowdowns):
        yield module, "is_tagged", lambda night: False


def _pass_what_could_not_be_compared():
    yield summary.Summary, "_why_times_were_not_judged", lambda self: ""


FIXES = {
    "lone-shard": _miss_no_shard,
    "merge": _merge_only_the_last_run,
    "rerun": _take_a_rerun_for_a_night,
    "live-run": _claim_nothing,
    "fixed-plan": _read_each_vector_from_the_store_again,
    "fingerprint": _give_every_run_one_fingerprint,
    "data-of-vectors": _forget_the_files_that_vectors_used,
    "data-of-rules": _see_no_file_being_read,
    "other-suite": _judge_only_the_last_command,
    "announcing": _record_a_run_only_once_it_is_planned,
    "log": _leave_the_log_beside_the_file,
    "old-mark": _let_a_mark_excuse_a_vector_that_passed,
    "own-baseline": _compare_only_with_the_previous_night,
    "daytime-run": _let_an_untagged_run_be_a_gate,
    "swapped-hosts": _pass_what_could_not_be_compared,
}


@contextmanager
def undoing(fix):
    """Undoes a fix for the length of a block. With None it does nothing."""
    with ExitStack() as stack:
        for owner, name, value in FIXES[fix]() if fix else ():
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield
