"""A model-based test of nights. It draws histories over several roots, and holds the product to a plain model.

Each run is a real `Project.run` in a forked child, which is really killed or stopped. The model learns what ran, and
what truly failed, from a journal that the vectors write themselves. It is a program, so that it can fork freely and
so that a fix can be undone without touching the other tests:

    python tests/night_model.py [--histories N] [--faults N] [--seed N] [--undo FIX]
"""

import argparse
import contextlib
import copy
import gc
import logging
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from cclsweep.startup import without_pandas

without_pandas()

from cclsweep import Project, SweepError  # noqa: E402
from cclsweep.options import Selection  # noqa: E402
from cclsweep.store import ledger, merge, recording, retention  # noqa: E402

MODULE = """
import os
from cclsweep import Suite
{trouble}
if os.environ.get("STRIKE") == "loading": os.kill(os.getpid(), 9)
done = []
def run(x):
    if os.environ.get("STRIKE") == str(len(done)): os.kill(os.getpid(), int(os.environ["SIGNAL"]))
    done.append(x)
    with open(os.environ["JOURNAL"], "a") as journal: print(x, x in {failing}, file=journal)
    assert x not in {failing}
s = Suite("s", dict(x=range({size})), run=run)
"""
# Each host's clock is wrong in its own way.
CLOCKS = {"a": 0, "b": 3600, "c": -365 * 86400}
roots, modules = st.sampled_from(list(CLOCKS)), st.sampled_from(["m", "n"])
tags, shards = st.sampled_from(["one", "one", "two", None]), st.sampled_from([None, "1/2", "2/2"])
# A signal before the nth vector, or a kill as the module loads.
strikes = st.sampled_from([None, None, None, ("0", 9), ("1", 9), ("loading", 9), ("1", signal.SIGSTOP)])
injected = Counter()
# A kill loses nothing that the kernel has, so a disk would only add the wait for each fsync.
FAST_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


@dataclass
class Known:
    """This is what the model knows of one run."""

    module: str
    tag: str | None
    shard: str | None
    is_rerun: bool
    size: int = 0
    failed_by_x: dict = field(default_factory=dict)
    ended: bool = False
    pruned: bool = False

    @property
    def is_bad(self):
        return not self.ended or any(self.failed_by_x.values())


class Host:
    def __init__(self, path):
        self.path, self.project = path, Project(path)
        self.modules = {
            name: {"size": 4, "failing": failing, "trouble": ""} for name, failing in (("m", []), ("n", [0, 1, 2]))
        }
        self.runs, self.pinned, self.last_command = {}, None, None
        # These are the runs that a report with no arguments must answer for.
        self.latest = []
        (path / "sweeps").mkdir(parents=True)
        for name in self.modules:
            self.write(name)

    def write(self, name):
        (self.path / f"sweeps/{name}.py").write_text(MODULE.format(**self.modules[name]))

    @property
    def file(self):
        return self.path / "results/results.db"

    def sql(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.file)) as connection, connection:
            return connection.execute(query, values).fetchall()

    def order(self):
        has_runs = self.file.exists() and self.sql("SELECT 1 FROM sqlite_master WHERE name = 'runs'")
        return dict(self.sql("SELECT uid, sequence FROM runs")) if has_runs else {}

    def is_green(self, **which):
        return self.project.report(**which).exit_code == 0


class Nights(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp(prefix="nights-", dir=FAST_FOLDER))
        self.hosts = {name: Host(self.folder / name) for name in CLOCKS}
        self.stopped, self.touched, self.journals = None, set(), 0

    def teardown(self):
        if self.stopped:
            os.kill(self.stopped[0], signal.SIGKILL)
            os.waitpid(self.stopped[0], 0)
        shutil.rmtree(self.folder)

    def start(self, root, module, strike, **options):
        host, self.journals = self.hosts[root], self.journals + 1
        before, journal = host.order(), self.folder / f"journal-{self.journals}"
        if strike and strike[1] == signal.SIGSTOP and self.stopped:
            strike = None
        if (child := os.fork()) == 0:
            gc.disable()  # a collection would copy every page that the child shares
            code = 4
            try:
                os.environ |= {"JOURNAL": str(journal), "STRIKE": strike[0] if strike else ""}
                os.environ["SIGNAL"], tempfile.tempdir = str(int(strike[1])) if strike else "", str(self.folder)
                code = host.project.run(module, target="emulator", in_process=True, **options).exit_code
            except SweepError as error:
                code = error.exit_code
            finally:
                os._exit(code)
        status = os.waitpid(child, os.WUNTRACED)[1]
        assert not os.WIFEXITED(status) or os.WEXITSTATUS(status) != 4, "cclsweep raised"
        worked_on = [uid for uid, sequence in host.order().items() if before.get(uid) != sequence]
        is_rerun, is_alive = "failed" in options or "vector" in options, os.WIFSTOPPED(status)
        assert not (self.stopped and self.stopped[1] == root and self.stopped[2] in worked_on), "a live run was taken"
        injected["kills"] += os.WIFSIGNALED(status)
        injected["bad modules"] += bool(host.modules[module]["trouble"])
        if not worked_on:
            unfinished = [each for each in host.runs.values() if not each.ended and each.tag == options.get("tag")]
            assert not options.get("tag") or unfinished, "a command under a tag left no trace"
            return
        (uid,) = worked_on
        known = host.runs.setdefault(uid, Known(module, options.get("tag"), options.get("shard"), is_rerun))
        known.size = max(known.size, 0 if is_rerun else host.modules[module]["size"])
        host.sql("UPDATE runs SET started = started + ? WHERE uid = ?", CLOCKS[root] * (uid not in before), uid)
        self.stopped = (child, root, uid, journal) if is_alive else self.stopped
        self.learn(root, uid, journal, status)

    def learn(self, root, uid, journal, status):
        host, known = self.hosts[root], self.hosts[root].runs[uid]
        lines = [line.split() for line in journal.read_text().splitlines()] if journal.exists() else []
        known.failed_by_x |= {int(x): failed == "True" for x, failed in lines}
        known.ended = os.WIFEXITED(status) and os.WEXITSTATUS(status) in (0, 1, 5)
        if not os.WIFSTOPPED(status):
            injected["failing vectors"] += sum(failed == "True" for _, failed in lines)
        assert not (os.WIFEXITED(status) and os.WEXITSTATUS(status) == 0 and known.is_bad), "a failing run exited 0"
        host.latest = host.latest if known.is_rerun else [uid]
        self.touched.add(root)

    @rule(root=roots, module=modules, tag=tags, shard=shards, strike=strikes)
    def run(self, root, module, tag, shard, strike):
        self.hosts[root].last_command = (module, {"tag": tag, "shard": shard})
        self.start(root, module, strike, tag=tag, shard=shard)

    @rule(first=roots, second=roots, module=modules, tag=tags)
    def run_both_shards(self, first, second, module, tag):
        self.run(first, module, tag, "1/2", None)
        self.run(second, module, tag, "2/2", None)

    @rule(root=roots, strike=strikes)
    def resume(self, root, strike):
        if command := self.hosts[root].last_command:
            self.start(root, command[0], strike, resume=True, **command[1])

    @rule(root=roots, module=modules)
    def rerun_one_vector(self, root, module):
        host = self.hosts[root]
        if host.order() and (
            ids := host.sql("SELECT vector_id FROM results WHERE module = ? ORDER BY status DESC", module)
        ):
            self.start(root, module, None, vector=ids[0][0])

    @rule(
        root=st.one_of(st.none(), roots),
        module=modules,
        failing=st.sampled_from([[], [], [0], [1], [2, 3]]),
        more=st.sampled_from([0, 1]),
        trouble=st.sampled_from(["", "", "", "import missing_package", "raise SystemExit(0)"]),
    )
    def edit(self, root, module, failing, more, trouble):
        for host in [self.hosts[root]] if root else self.hosts.values():
            host.modules[module] = {"size": host.modules[module]["size"] + more, "failing": failing, "trouble": trouble}
            host.write(module)

    @precondition(lambda self: self.stopped)
    @rule(number=st.sampled_from([signal.SIGCONT, signal.SIGKILL]))
    def end_the_live_run(self, number):
        (child, root, uid, journal), self.stopped = self.stopped, None
        os.kill(child, number)
        injected["kills"] += number == signal.SIGKILL
        latest = self.hosts[root].latest
        self.learn(root, uid, journal, os.waitpid(child, 0)[1])
        if number == signal.SIGKILL:
            self.hosts[root].latest = latest

    @rule(root=roots, others=st.lists(roots, min_size=1, max_size=2, unique=True))
    def merge(self, root, others):
        host, sources = self.hosts[root], [self.hosts[name] for name in others if self.hosts[name].order()]
        before = host.order()
        try:
            host.project.merge(*(source.file for source in sources))
        except SweepError:
            assert host.order() == before, "a merge that was refused changed the store"
            return
        news = [uid for source in sources for uid in source.latest if uid not in host.runs]
        for source in sources:
            for uid, theirs in source.runs.items():
                ours = host.runs.get(uid)
                if theirs.pruned or (ours and ours.pruned and uid not in host.order()):
                    continue
                if ours is None or ours.pruned:
                    host.runs[uid] = copy.deepcopy(theirs)
                    continue
                ours.failed_by_x |= {
                    x: failed or ours.failed_by_x.get(x, False) for x, failed in theirs.failed_by_x.items()
                }
                ours.ended, ours.size = (
                    ours.ended or theirs.ended,
                    max(ours.size, theirs.size) if not ours.ended else ours.size,
                )
        if host.order() != before:
            host.latest = news
        self.touched.add(root)

    @rule(root=roots)
    def pin(self, root):
        host = self.hosts[root]
        if host.order():
            by_number = dict(host.sql("SELECT id, uid FROM runs"))
            host.pinned = [by_number[number] for number in host.project.pin()]

    @rule(root=roots)
    def prune(self, root):
        host = self.hosts[root]
        if host.order():
            by_number = dict(host.sql("SELECT id, uid FROM runs"))
            for uid in (by_number[number] for number in host.project.prune(keep=1)):
                assert uid not in (*(host.pinned or ()), *host.latest), "a pinned or the latest night was pruned"
                assert not (self.stopped and self.stopped[1:3] == (root, uid)), "a live run was pruned"
                host.runs[uid].pruned = True
            self.touched.add(root)

    @invariant()
    def the_books_balance(self):
        touched, self.touched = self.touched, set()
        for host in (self.hosts[root] for root in sorted(touched) if self.hosts[root].order()):
            check_results(host)
            for tag in ("one", "two"):
                check_tag(host, tag)
            # Under a tag, another run can fill the gap that one left.
            latest = [host.runs[uid] for uid in host.latest]
            if any(is_red(host, known.tag) if known.tag else known.is_bad for known in latest):
                assert not host.is_green(), "the latest night is green, with a failure or a gap"


def check_results(host):
    query = "SELECT uid, json_extract(params, '$.x'), status FROM results JOIN runs ON runs.id = run WHERE status != 'not_run'"
    stored = {(uid, x): status for uid, x, status in host.sql(query)}
    live = {uid: known for uid, known in host.runs.items() if not known.pruned}
    true = {
        (uid, x): "mismatch" if failed else "pass"
        for uid, known in live.items()
        for x, failed in known.failed_by_x.items()
    }
    assert stored == true, "a stored result was lost or replaced"


def is_red(host, tag):
    runs = [known for known in host.runs.values() if known.tag == tag]
    has_failure = any(any(known.failed_by_x.values()) for known in runs)
    ran = {(known.module, x) for known in runs if not known.pruned for x in known.failed_by_x}
    has_gap = any((known.module, x) not in ran for known in runs for x in range(known.size))
    return has_failure or has_gap or not runs


def check_tag(host, tag):
    runs = [known for known in host.runs.values() if known.tag == tag]
    if is_red(host, tag):
        assert not host.is_green(tag=tag), f"tag {tag} is green, with a failure or a gap"
        return
    # The other way too, where nothing is in doubt, or a product that was always red would pass.
    asked = {(known.module, known.shard) for known in runs}
    has_pairs = all({(module, "1/2"), (module, "2/2")} <= asked for module, shard in asked if shard)
    one_version = len({(known.module, known.size) for known in runs}) == len({known.module for known in runs})
    if has_pairs and one_version and all(known.ended and not known.pruned for known in runs):
        injected["green nights"] += 1
        assert host.is_green(tag=tag), f"tag {tag} is whole and passed, and is not green"


@contextlib.contextmanager
def always_free(*_):
    yield True


def keep_only_the_last_plan(self, *arguments, init=merge._File.__init__):
    init(self, *arguments)
    self._news = self._news[-1:]


# Each brings back one fault that the first release had.
UNDONE = {
    "lone-shard": lambda: setattr(ledger, "_missing_shards", lambda runs: ()),
    "merge": lambda: setattr(merge._File, "__init__", keep_only_the_last_plan),
    "rerun": lambda: setattr(Selection, "is_rerun", False),
    "live-run": lambda: [setattr(module, "claiming", always_free) for module in (recording, retention)],
}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--histories", type=int, default=20)
    parser.add_argument("--faults", type=int, default=0, help="go on until this many have been injected")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--undo", choices=UNDONE)
    given = parser.parse_args()
    logging.getLogger("cclsweep").setLevel(logging.ERROR)
    # One run before any fork, so that no child pays for the imports and the environment.
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JOURNAL"] = f"{folder}/journal"
        Host(Path(folder)).project.run("m", target="emulator", in_process=True)
    if given.undo:
        UNDONE[given.undo]()
    chosen = settings(
        max_examples=given.histories,
        stateful_step_count=30,
        database=None,
        deadline=None,
        derandomize=False,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    for number in range(given.seed, sys.maxsize):
        run_state_machine_as_test(seed(number)(type("Nights", (Nights,), {})), settings=chosen)
        faults = injected.total() - injected["green nights"]
        print(f"{faults} faults and kills, and no false green:", dict(injected), flush=True)
        if faults >= given.faults:
            return


if __name__ == "__main__":
    main()
