"""`kernels`, and all that a run does with the kernel map: it is planned by the map, and then adds to it.

What the map lacks of a suite's survey is learned first, by a run on the mock that is stored nowhere else.
"""

import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cclsweep import statuses
from cclsweep.answers import KernelReach, ReachedKernel, UnreachedKernel
from cclsweep.cases.built import Built, op_of, short_name
from cclsweep.errors import MachineError, NothingToRun, SweepError
from cclsweep.loading.modules import shipped_folder
from cclsweep.options import KERNELS, Selection, Settings
from cclsweep.project.marks import check_marks
from cclsweep.project.workspace import Workspace
from cclsweep.render import kernels as render
from cclsweep.run.stopping import Stopper, raise_stop
from cclsweep.select.by_kernel import Known, as_on_cards, survey_key, survey_of, vectors_by_part
from cclsweep.select.candidates import Candidates, candidates_of
from cclsweep.select.drawing import SelectionChooser
from cclsweep.select.groups import Group, Groups
from cclsweep.space.values import id_to_text
from cclsweep.statuses import Status, Stop
from cclsweep.store.database import explained, transaction
from cclsweep.store.kernel_map import KernelMap
from cclsweep.store.records import ChangedFile, Run, RunKind
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE, holding
from cclsweep.targets.cache import kernel_map_path
from cclsweep.targets.catalog import MOCK, choose_target, obstacle
from cclsweep.targets.sources import Reach, Sources
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import changed_since, collective_sources, host_key, kernel_sources
from cclsweep.text import count, one_line
from cclsweep.worker.task import Task

# A night surveys its suites only if it has this long, and for no more than this share of its budget.
SURVEYING_BUDGET_S = 30 * 60
_SHARE_FOR_SURVEY = 0.2
_MOST_JOBS = 4
# Each job opens meshes of its own, which pays only if it gets about this many vectors.
_VECTORS_PER_JOB = 200
# A change to one of these cannot change what ttnn does.
_NOT_TTNN_FOLDERS = ("tests/", "docs/", "tech_reports/", "models/", ".github/")
_NOT_TTNN_SUFFIXES = (".md", ".rst", ".png", ".svg")


def kernels(workspace: Workspace, selection: Selection, settings: Settings) -> KernelReach:
    """Returns which collective kernels some suites build, on the machine that `run` would use."""
    selection = replace(selection, cover=KERNELS)
    with workspace.working(), holding(workspace.root.vectors):
        check_marks(workspace.root, selection.modules)
        settings = workspace.where_meant(selection, settings)
        target = choose_target(settings.target_name, workspace.machine(settings.machine_name))
        testbed = workspace.testbed(settings, target if target.uses_ttnn else MOCK)
        sources = _sources(testbed)
        expander = workspace.expander(testbed, selection.max_vectors)
        expander.chooser = SelectionChooser(selection, testbed)
        generated = expander.generate(selection.modules, selection.suites, selection.skip_modules)
        for warning in expander.warnings:
            workspace.warn(warning)
        with _opened_map(testbed) as kernel_map:
            found = candidates_of(generated, selection, testbed)
            _Survey(workspace, testbed, kernel_map, where=None).complete(found)
            known = [Known.among(as_on_cards(candidates), kernel_map.known(candidates.suite)) for candidates in found]

    vectors = vectors_by_part(known)
    reached = [ReachedKernel(file=file, vectors=vectors[file]) for file in sources.collective_kernels if vectors[file]]
    ops = {op_of(kernel["file"]) for kernel in reached}
    unreached = []
    for file in sources.collective_kernels:
        if not vectors[file]:
            unreached.append(UnreachedKernel(file=file, why=render.why_unreached(file, op_of(file) in ops)))
    tried = sum(len(suite.built) for suite in known)
    answer = KernelReach(reached, unreached, testbed.machine.name, testbed.ttnn.version, tried)
    return replace(answer, text=render.reach(answer))


class KernelGuide:
    """What the kernel map and ttnn's sources say to the planning of one run."""

    def __init__(self, workspace: Workspace, run: Run, testbed: Testbed, stopper: Stopper) -> None:
        """It finds the changed files at once, so that a mistyped one is refused before any long work."""
        self._workspace = workspace
        self._run = run
        self._selection = run.selection
        self._testbed = testbed
        self._stopper = stopper
        self._files: list[str] = []
        if not self._selection.is_by_kernel:
            return
        if not testbed.target.uses_ttnn:
            raise SweepError(f"the {testbed.target.name} builds no kernels. Use --target mock, ttsim or hardware.")
        self._sources = _sources(testbed)
        if testbed.scheduler and run.versions.get("kernel_sources") not in (None, collective_sources()):
            raise SweepError(f"the farm's kernels are not those in {self._sources.root}. Give each host the same.")
        self._files = self._changed_files()
        if self._files and testbed.target.runs_kernels:
            # Whoever has edited a copy, and not named it, would take a pass of the original for theirs.
            workspace.note(f"Kernels are compiled from {self._sources.root}.")

    def _changed_files(self) -> list[str]:
        files = {self._sources.find(word) for word in self._selection.changed}
        ref = self._selection.changed_since
        if ref is None:
            return sorted(files)
        by_git = changed_since(self._sources.root, ref)
        others = [file for file in by_git if file.startswith(_NOT_TTNN_FOLDERS) or file.endswith(_NOT_TTNN_SUFFIXES)]
        if others:
            self._workspace.note(f"Left out, as no part of ttnn itself: {one_line(', '.join(others))}")
        files |= set(by_git) - set(others)
        if not files:
            raise NothingToRun(f"none of ttnn's sources in {self._sources.root} has changed since {ref}.")
        return sorted(files)

    def known(self, found: Sequence[Candidates]) -> list[Known]:
        """Returns what the run may go by, for --changed or --cover kernels."""
        started = time.monotonic()
        with _opened_map(self._testbed) as kernel_map:
            surveyed = _Survey(self._workspace, self._testbed, kernel_map, self._selection.where).complete(found)
            # Shards must agree, and only their surveys are sure to be the same.
            built = surveyed if self._selection.shard else [kernel_map.known(suite.suite) for suite in found]
        if self._stopper.budget_ends is not None:
            # The first survey may take longer than the whole budget of a quick check.
            self._stopper.budget_ends += time.monotonic() - started
        return list(map(Known.among, found, built))

    def known_to_budget(self, found: Sequence[Candidates]) -> list[Known]:
        """Returns what a budget may order its work by. A night does without it, rather than fail for want of it."""
        budget_s = self._selection.budget_s or 0
        if self._selection.is_rerun or not _has_local_ttnn(self._run, self._testbed):
            return []
        try:
            with _opened_map(self._testbed) as kernel_map:
                is_dry_run = not self._run.id
                if budget_s >= SURVEYING_BUDGET_S and not is_dry_run:
                    # A module's own function may do anything, and is not run unless that was asked for.
                    stored = [suite for suite in found if suite.suite.kind == COLLECTIVE and not suite.suite.drawn_from]
                    survey = _Survey(self._workspace, self._testbed, kernel_map, self._selection.where)
                    survey.complete(stored, seconds=_SHARE_FOR_SURVEY * budget_s)
                return [Known.among(candidates, kernel_map.known(candidates.suite)) for candidates in found]
        except SweepError as error:
            self._workspace.warn(f"the work is not ordered by kernel: {error}")
            return []

    def changed(self, known: Sequence[Known]) -> list[ChangedFile]:
        """Returns each changed file, with the parts that would test it."""
        if not self._files:
            return []
        parts = vectors_by_part(known).keys()
        reaches = self._sources.reach(self._files, parts, self._testbed.machine.arch.name)
        changed = []
        for file, reach in reaches.items():
            built_parts = reach.parts & parts
            vectors = sum(not built_parts.isdisjoint(built.parts) for suite in known for built in suite.built.values())
            obstacle = self._obstacle(file, reach, vectors)
            if reach.is_host_code and not obstacle:
                self._workspace.note(f"{short_name(file)} is host code, which runs as ttnn was last built.")
            runs_kernels = self._testbed.target.runs_kernels
            record = ChangedFile(
                file=file,
                digest=self._sources.digest_of(file),
                parts=sorted(built_parts),
                vectors=vectors,
                kernels=0 if reach.is_host_code else len(reach.parts),
                is_compiled=runs_kernels and not reach.is_host_code,
                is_as_released=self._sources.is_as_released(file),
                obstacle=obstacle,
            )
            changed.append(record)
        return changed

    def _obstacle(self, file: str, reach: Reach, vectors: int) -> str:
        is_gone = not self._sources.digest_of(file)
        if reach.is_host_code and not self._sources.was_built_from(file):
            return "it is gone" if is_gone else "it is host code, and this ttnn was not built from your edit"
        if is_gone and not reach.is_host_code:
            return "it is gone"
        if not reach.is_host_code and (shadow := self._sources.shadow_of(file)):
            return f"ttnn would compile {shadow}, and not the runtime root's"
        if vectors:
            return ""
        if reach.parts or reach.is_host_code:
            return f"no vector of the selection is known to reach it on {self._testbed.machine.name}"
        return "it is no op's host code, and no kernel that is known includes it"


def note_inventory(run: Run, testbed: Testbed, store: ResultStore) -> None:
    """Stores ttnn's collective kernels with a run, so that a report on any host knows which were not reached."""
    if _has_local_ttnn(run, testbed):
        files = _sources(testbed).collective_kernels
        with transaction(store.db):
            run.kernels["inventory"] = store.kernel_sets.keep(Built(tuple(files)))


def note_later_edits(run: Run, testbed: Testbed) -> None:
    """Marks each changed file that is no longer as it was when the run was planned."""
    for file in run.kernels.get("changed", []):
        if _sources(testbed).digest_of(file["file"]) != file["digest"]:
            file["obstacle"] = "it was edited while the run was going"


def learn_from(run: Run, testbed: Testbed, store: ResultStore) -> None:
    """Adds what a run's vectors built to the map. The run has ended, and nothing that goes wrong here may mar it."""
    if _has_local_ttnn(run, testbed) and store.sets_built([run], statuses.ALL):
        with suppress(SweepError, sqlite3.Error), _opened_map(testbed) as kernel_map:
            kernel_map.learn(run.machine, store.built_by(run))


def _has_local_ttnn(run: Run, testbed: Testbed) -> bool:
    """Returns whether a run uses the ttnn of this host. A farm may have another."""
    ttnn = testbed.ttnn
    is_the_same = (run.versions.get("ttnn"), run.versions.get("ttnn_commit")) == (ttnn.version, ttnn.commit)
    return testbed.target.uses_ttnn and ttnn.folder is not None and is_the_same


def _sources(testbed: Testbed) -> Sources:
    root = kernel_sources()
    if root is None:
        raise MachineError(f"cannot tell which kernels are built: {obstacle(MOCK)}.")
    return Sources(root, testbed.ttnn)


@contextmanager
def _opened_map(testbed: Testbed) -> Iterator[KernelMap]:
    path = kernel_map_path(host_key(testbed.ttnn))
    with explained(path), closing(KernelMap(path)) as kernel_map:
        yield kernel_map


class _Survey:
    """Runs on the mock whatever the map lacks of some suites' surveys."""

    def __init__(self, workspace: Workspace, testbed: Testbed, kernel_map: KernelMap, where: str | None) -> None:
        self._workspace = workspace
        # None of a run's settings apply, so that the survey is the same for all.
        self._testbed = Testbed(MOCK, testbed.machine, testbed.root, testbed.ops, testbed.ttnn)
        self._map = kernel_map
        self._where = where

    def complete(self, found: Sequence[Candidates], seconds: float | None = None) -> list[dict[int, Built]]:
        """Returns what the survey of each suite built. With `seconds`, it may stop before it is complete."""
        surveys = []
        lacking = []
        newly_picked = {}
        for candidates in found:
            suite = candidates.suite
            key = survey_key(candidates, self._where)
            ids = candidates.draws.ids.tolist() if candidates.draws and suite.drawn_from else self._map.survey(key)
            if ids is None:
                ids = newly_picked[key] = survey_of(candidates)
            # A module that has been edited may build something else for the same vector.
            is_stale = key in newly_picked and Path(suite.path).parent != shipped_folder()
            if is_stale:
                self._map.forget_runs(suite)
            done = {} if is_stale else self._map.surveyed(suite, ids)
            surveys.append(ids)
            lacking.append([number for number in ids if number not in done])
        if any(lacking):
            self._run(self._tasks(found, lacking), seconds)
        for key, ids in newly_picked.items():
            self._map.keep_survey(key, ids)
        return [self._map.surveyed(candidates.suite, ids) for candidates, ids in zip(found, surveys, strict=True)]

    def _tasks(self, found: Sequence[Candidates], lacking: Sequence[list[int]]) -> list[Task]:
        """Returns the tasks in the order that opens each mesh once."""
        groups = Groups(self._testbed)
        by_group: dict[Group, list[Task]] = defaultdict(list)
        for candidates, ids in zip(found, lacking, strict=True):
            suite = candidates.suite
            for chunk in suite.chunks(np.array(ids, np.int64)):
                for group, number in zip(groups.of(candidates, chunk), chunk.ids.tolist(), strict=True):
                    by_group[group] += [Task.stored(suite, vector) for vector in suite.find(id_to_text(number))]
        return [task for tasks in by_group.values() for task in tasks]

    def _run(self, tasks: Sequence[Task], seconds: float | None) -> None:
        machine = self._testbed.machine.name
        self._workspace.note(f"Learning what {count(len(tasks), 'vector')} would build on {machine}, on the mock.")
        jobs = min(_MOST_JOBS, len(os.sched_getaffinity(0)), 1 + len(tasks) // _VECTORS_PER_JOB)
        with self._workspace.private_run(RunKind.RERUN, replace(self._testbed, jobs=jobs)) as runner:
            runner.stopper.start_budget(seconds)
            runner.stopper.takes_signals = self._workspace.catches_signals
            display = self._workspace.display(runner)
            with runner.session(lambda _total, done: display(len(tasks), done)):
                runner.run_all(tasks, fetch=lambda _key: [])
            results = list(runner.store.results([runner.run]))
        # What the host or the test got wrong may be mended, so those vectors are tried again the next time.
        settled = [result for result in results if result.status is not Status.NOT_RUN and not result.defect]
        self._map.learn(machine, [(result.key, result.built or Built()) for result in settled], is_surveyed=True)
        if failures := [result for result in results if result.failed]:
            self._workspace.warn(render.survey_failures(failures, machine, self._workspace.program))
        if runner.run.stopped not in ("", Stop.BUDGET):
            raise_stop(runner.run.stopped)
