"""The moves of a history. Each is made on real roots and in the model, and then the two must agree.

A move that makes no sense where it falls does nothing, so any part of a history is a history too.
"""

import os
import shutil
import signal
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cclsweep import Project, SweepError
from night_model.hosts import CLOCKS, Host, read_journal, wait_for
from night_model.model import MARKED, Command, Run, Source, why_red_alone
from night_model.probe import VECTOR_SECONDS

# A kill loses nothing that the kernel has, so a disk would only add the wait for each fsync.
_FAST_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
# The fewest that can be compared.
_SAMPLES = 5


@dataclass
class Process:
    """A command that has been started."""

    id: int
    host: Host
    source: Source
    journal: Path
    # The uids of the runs that were there before it.
    earlier: set
    run: Run | None = None
    # The vectors that the model has been told of.
    noted: int = 0


class World:
    """Three hosts, at most one paused command, and counts of the faults and of the verdicts that were checked."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="nights-", dir=_FAST_FOLDER))
        self.hosts = {name: Host(name, self.folder / name) for name in CLOCKS}
        self.paused = None
        self.faults = Counter()
        self.verdicts = Counter()
        self._moves = 0

    def close(self):
        if self.paused:
            os.kill(self.paused.id, signal.SIGKILL)
            os.waitpid(self.paused.id, 0)
        shutil.rmtree(self.folder)

    def make(self, move):
        name, arguments = move
        self._moves += 1
        getattr(self, name)(**arguments)

    def run(self, host, strike=None, **asked):
        host = self.hosts[host]
        host.last_command = Command(**asked)
        self._start(host, host.last_command, strike)

    def resume(self, host, strike=None):
        host = self.hosts[host]
        if host.last_command:
            self._start(host, host.last_command, strike, resume=True)

    def rerun(self, host, module):
        """Runs one vector again: one that passed, if any did."""
        host = self.hosts[host]
        query = """SELECT vector_id FROM results JOIN runs ON runs.id = run WHERE module = ? AND NOT is_pruned
                   ORDER BY status DESC, vector_id"""
        if host.model.kept and (ids := host.sql(query, module)):
            self._start(host, Command(module, vector=ids[0][0]))

    def edit(self, hosts, module, **changes):
        for host in map(self.hosts.get, hosts):
            # A paused run may load its module again, and the model does not say what its vectors then are.
            if not (self.paused and self.paused.host is host and changes.keys() & {"mark", "trouble"}):
                host.write(module, host.sources[module]._replace(**changes))

    def dry_run(self, host, module, elsewhere=False):
        """Generates a module with most of its vectors invalid, or else its namesake in another folder."""
        host = self.hosts[host]
        module = host.path / f"elsewhere/{module}.py" if elsewhere else module
        wait_for(host.fork(module, None, environment={"QUICK": "1"}, dry_run=True))
        self.faults["commands during a run"] += self._is_paused_on(host)

    def unpause(self, kill=False):
        process = self.paused
        if process:
            self.paused = None
            os.kill(process.id, signal.SIGKILL if kill else signal.SIGCONT)
            self._learn(process, wait_for(process.id), is_latest=not kill)

    def merge(self, host, others):
        host = self.hosts[host]
        sources = [self.hosts[name] for name in others if self.hosts[name].model.kept]
        if not sources:
            return
        try:
            host.project.merge(*(source.file for source in sources))
        except SweepError:
            assert host.places() == host.model.places, "a merge that was refused changed the store"
            return
        host.model.merge([source.model for source in sources], host.places())
        host.model.take_new_failures(host.statuses())
        self._check(host)

    def pin(self, host):
        host = self.hosts[host]
        if host.model.kept:
            uids = dict(host.sql("SELECT id, uid FROM runs"))
            host.model.pinned = [uids[number] for number in host.project.pin()]
            self._check(host)

    def prune(self, host):
        host = self.hosts[host]
        if not host.model.kept:
            return
        uids = dict(host.sql("SELECT id, uid FROM runs"))
        for number in host.project.prune(keep=1):
            run = host.model.runs[uids[number]]
            assert run.uid not in host.model.pinned + host.model.latest, "a pinned or the latest night was pruned"
            assert not (self.paused and self.paused.run is run), "a live run was pruned"
            run.is_pruned = True
        host.model.places = host.places()
        self._check(host)

    def _is_paused_on(self, host):
        return self.paused is not None and self.paused.host is host

    def _start(self, host, command, strike=None, resume=False):
        if strike and strike.startswith("STOP") and self.paused:
            strike = None
        model = host.model
        source = host.sources[command.module]
        journal = self.folder / f"journal-{self._moves}"
        child = host.fork(command.module, journal, strike, resume=resume, **_options_of(command))
        process = Process(child, host, source, journal, earlier={run.uid for run in model.kept if run.has_loaded})
        live = self.paused.run if self._is_paused_on(host) else None
        self.faults["commands during a run"] += live is not None
        self.faults["bad modules"] += bool(source.trouble)
        code = wait_for(child)
        if code is None:
            self.paused = process
        was_killed = code is not None and code < 0
        # Before anything opens the store, since that would fold its log into the file.
        copy = self._copy_of(host) if was_killed else None

        places = host.places()
        if resume:
            # It takes the place of earlier tries of the same command that never loaded.
            for run in model.kept:
                if run.uid not in places and not run.has_loaded and run.command == command:
                    del model.runs[run.uid]
                    model.latest = [uid for uid in model.latest if uid != run.uid]
        worked_on = [uid for uid, place in places.items() if model.places.get(uid) != place]
        model.places = places
        assert not (live and live.uid in worked_on), "a live run was taken"
        if not worked_on:
            assert command.vector or (resume and live), "a command left no trace"
            return
        (uid,) = worked_on
        process.run = model.runs.setdefault(uid, Run(uid, command, host.name, source, self._moves))
        process.run.has_loaded |= not source.trouble and not (was_killed and strike.endswith(("conf", "loading")))
        self._learn(process, code, is_latest=True)
        if copy:
            self._check_red(copy, command.tag, model.why_red(process.run.night), "a copy of the file")

    def _copy_of(self, host):
        """Returns a project that has a host's results.db without its log, as when CI uploads only the one file."""
        root = self.folder / f"copy-{self._moves}"
        (root / "results").mkdir(parents=True)
        if host.file.exists():
            shutil.copy(host.file, root / "results")
        return Project(root)

    def _learn(self, process, code, is_latest):
        """Tells the model what a command has done, now that it has ended or paused."""
        host = process.host
        run = process.run
        host.disguise()
        host.model.places = host.places()
        ran = list(read_journal(process.journal, process.source))
        for x, source in ran[process.noted :]:
            if not run.results:
                run.source = source
            host.model.add_result(run, x, source, process.earlier)
            self._count(run, run.results[x])
        process.noted = len(ran)
        run.has_ended = code in (0, 1, 5)
        self.faults["kills"] += code is not None and code < 0
        why = next(iter(why_red_alone(run)), None)
        assert not (code == 0 and why), f"a run exited 0, with {why}"
        if is_latest and not run.command.vector:
            host.model.latest = [run.uid]
        self._check(host, [run.command.tag])

    def _count(self, run, result):
        is_marked = result.source.mark and result.x in MARKED
        if result.status == "mismatch":
            self.faults["new faults under old marks" if is_marked else "failing vectors"] += 1
        self.faults["slow vectors"] += result.is_slow and result in run.timed

    def _check(self, host, tags=None):
        """Checks a host's results, its latest night, and some tags. By default, that is all of them."""
        model = host.model
        stored = host.statuses()
        if any(run.is_pruned for run in model.runs.values()):
            model.take_new_failures(stored)  # a pass under a mark may have outlasted its night
        wrong = set(stored.items()) ^ set(model.statuses.items())
        assert not wrong, f"a result was lost or replaced, or has the wrong status: {sorted(wrong)}"
        tags = tags or {run.command.tag for run in model.runs.values()}
        for tag in sorted(filter(None, tags)):
            self._check_red(host.project, tag, model.why_red(tag), f"tag {tag}")
            if model.is_surely_green(tag):
                self.verdicts["green"] += 1
                report = host.project.report(tag=tag)
                assert report.exit_code == 0, f"tag {tag} is whole and passed, and is not green: {report.verdict}"
        self._check_red(host.project, None, model.why_latest_is_red(), "the latest night")

    def _check_red(self, project, tag, reasons, name):
        """Requires a report to be red, if there is a reason for that."""
        why = next(iter(reasons), None)
        if why is None:
            return
        self.verdicts[f"red for {why}"] += 1
        try:
            code = project.report(tag=tag).exit_code
        except SweepError as error:
            code = error.exit_code
        assert code != 0, f"{name} is green, with {why}"


def _options_of(command):
    options = {name: getattr(command, name) for name in ("tag", "shard", "sample", "vector")}
    if command.budget:
        options["budget"] = (command.budget - 0.5) * VECTOR_SECONDS
    if command.perf:
        options["samples"] = _SAMPLES
    return options
