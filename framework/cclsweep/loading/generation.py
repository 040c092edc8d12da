"""Bringing the vector store up to date with the modules.

Each module is loaded, and each of its suites is compared with the stored one of its name. That is fresh if it has the
same fingerprint and path, the data files that it read are unchanged, and it has all its rows. Otherwise the suite is
expanded and stored again. One that is over the limit is drawn from, if a run has given a chooser, or else refused.

A module that imports ttnn may open devices, which the runner must never hold. So all that is done in a child process.

Suites are passed on by their numbers, and the store is held throughout. So the suites that are returned are those that
were made or found fresh here, even if another command has replaced them since.
"""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cclsweep.bar import Bar
from cclsweep.errors import InternalError, SweepError, unknown
from cclsweep.loading.declarations import InFile, declared_from_cases, declaring
from cclsweep.loading.draws import Chooser, Draws, store_draws
from cclsweep.loading.extensions import extended
from cclsweep.loading.files_read import files_read
from cclsweep.loading.guards import ImportsTtnn, allow_ttnn
from cclsweep.loading.modules import Module, declared_modules, find_modules, helpers_importable, shipped_folder
from cclsweep.loading.staleness import digest_of, helper_files
from cclsweep.loading.traced import mismatch_with_trace
from cclsweep.loading.writing import ChildError, ParallelWriter
from cclsweep.space.expansion import DEFAULT_LIMIT, Batch, Expansion, TooLarge
from cclsweep.space.values import Values
from cclsweep.startup import python_calling, with_asserts
from cclsweep.store.database import Root, explained
from cclsweep.store.vectors import DataFiles, StoredSuite, Usage, VectorStore, holding, suite_numbered
from cclsweep.store.writer import Change, Declared, Metadata, contents
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.text import printable

# The child writes this before it runs any of the user's code, which a later death is then blamed on.
_STARTED = "started"
_LOG_BYTES_READ = 20_000
_LOG_CHARACTERS_SHOWN = 2000


class Generated(NamedTuple):
    """A suite that is up to date, and what was done to it."""

    suite: StoredSuite
    # What was drawn from it, if anything was. Otherwise, how it differs from before, or None if it was fresh.
    change: Change | Draws | None


@dataclass
class _ModuleReport:
    """What loading one module found and did. It may have to cross from a child process."""

    # All its suites, whether or not they were asked for.
    names: list[str] = field(default_factory=list)
    # For each suite that was asked for, its number in the store and what was done to it.
    updated: dict[str, tuple[int, Change | Draws | None]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # It has suites that cannot run on this machine.
    has_suites_left_out: bool = False
    # Stale suites that must wait until the module has been loaded again.
    postponed: list[str] = field(default_factory=list)
    loaded_from: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Expander:
    """Loads modules, and stores the vectors of those suites that are stale."""

    root: Root
    # The machine to mark for, and the target that tt-metal modules see as they load.
    testbed: Testbed
    # The most vectors that one suite may store.
    limit: int = DEFAULT_LIMIT
    # Expand fresh suites too.
    force: bool = False
    warnings: list[str] = field(default_factory=list)
    # Show no progress bar.
    quiet: bool = False
    # Without one, a suite over the limit is refused.
    chooser: Chooser | None = None

    def generate(
        self,
        names: Sequence[str] = (),
        suites: Sequence[str] = (),
        skip: Sequence[str] = (),
        *,
        among_others: bool = False,
    ) -> list[Generated]:
        """Returns the named suites of the named modules, up to date; all of either if none is named.

        With `among_others`, the caller has more modules to ask for, so these need not have the suites. A caller that
        goes on to read vectors should be `holding` the store. Their counts can be read at any time.
        """
        modules = self._modules(names, skip)
        with holding(self.root.vectors):
            reports = {module: self._update_safely(module, suites) for module in modules}
            available: set[str] = set()
            for module, report in reports.items():
                self.warnings += [f"{module.name}: {warning}" for warning in report.warnings]
                if not report.names:
                    self._check_empty(module, report, is_named=bool(names) and not among_others)
                available.update(report.names)
            for suite in suites:
                if suite not in available and not among_others:
                    raise SweepError(unknown("suite", suite, sorted(available)))
            if names and suites and not among_others:
                _check_each_has_one(reports, suites)
            return self._generated(reports.values())

    def save_cases(
        self,
        module: str,
        suite: str,
        cases: Sequence[Values],
        usage: Mapping[str, Usage] | None = None,
        traced_on: str | None = None,
    ) -> Generated:
        """Stores cases that no file declares, and their usage if it is given, in place of any that the suite had."""
        declared = replace(
            declared_from_cases(module, suite, cases, self.testbed.machine), usage=usage, traced_on=traced_on
        )
        report = _ModuleReport()
        with holding(self.root.vectors):
            with ParallelWriter(self.root.vectors) as writer:
                self._expand(declared, None, writer, report)
            report.updated.update(writer.written)
            return self._generated([report])[0]

    def _modules(self, names: Sequence[str], skip: Sequence[str]) -> list[Module]:
        store = VectorStore(self.root.vectors)
        skipped: set[Module] = set()
        for name in skip:
            skipped.update(find_modules(self.root, store, [name]))
        named = find_modules(self.root, store, names)
        return [module for module in named if module not in skipped and module.name not in skip]

    def _check_empty(self, module: Module, report: _ModuleReport, *, is_named: bool) -> None:
        """Refuses a module that has no suites, unless it was only come across and has a reason to have none."""
        if not is_named and (report.has_suites_left_out or self._needs_no_suites(module)):
            return
        remedy = "Make a Suite(...) in it, or define `parameters`; if it is a helper, start its name with _"
        raise SweepError(f"{module.path} declares no suites. {'. '.join([*report.warnings, remedy])}.")

    def _needs_no_suites(self, module: Module) -> bool:
        """Returns whether a file is pytest's, is outside sweeps/, or is a helper that another module imports."""
        path = module.path
        known = declared_modules(self.root)
        if path is None or module.name not in known:
            return True
        if path.name.startswith("test_") or path.stem.endswith("_test"):
            return True
        for other in known.values():
            if other and other != path:
                with helpers_importable(other):
                    if path in {Path(file).resolve() for file in helper_files(str(other))}:
                        return True
        return False

    def _generated(self, reports: Iterable[_ModuleReport]) -> list[Generated]:
        """Returns the suites that some reports name by number, and notes their warnings."""
        store = VectorStore(self.root.vectors)
        generated = []
        for report in reports:
            for number, change in report.updated.values():
                suite = replace(suite_numbered(store.db, number), loaded_from=report.loaded_from)
                # Shipped suites hold cases for every machine, and nobody can act on a warning that one lacks some.
                if Path(suite.path).parent != shipped_folder():
                    self.warnings += [f"{suite.label}: {warning}" for warning in suite.warnings]
                if isinstance(change, Draws) and change.warning:
                    self.warnings.append(f"{suite.label}: {change.warning}")
                traced_on = None if suite.path else store.traced_machines(suite.module).get(suite.name)
                if mismatch := mismatch_with_trace(traced_on, self.testbed.machine):
                    self.warnings.append(f"{suite.label}: {mismatch}")
                generated.append(Generated(suite, change))
        return generated

    def _update_safely(self, module: Module, asked: Sequence[str]) -> _ModuleReport:
        if module.is_native:
            with suppress(ImportsTtnn):
                return self._update(module, asked)
        return _update_in_child(self, module, asked)

    def _update(self, module: Module, asked: Sequence[str]) -> _ModuleReport:
        """Brings those of a module's suites that were asked for up to date, in this process.

        A suite's code may keep what it reads from a data file. The next suite would then use the file without being
        seen to open it, and would not go stale with it. So after a suite that opens any, the module is loaded afresh.
        """
        report = self._load_and_update(module, asked)
        while report.postponed:
            later = self._load_and_update(module, report.postponed)  # It has no new warnings.
            report.updated.update(later.updated)
            report.postponed = later.postponed
        report.updated = {name: report.updated[name] for name in report.names if name in report.updated}
        return report

    def _load_and_update(self, module: Module, asked: Sequence[str]) -> _ModuleReport:
        machine = self.testbed.machine
        report = _ModuleReport()
        writer = ParallelWriter(self.root.vectors)
        with declaring(module, machine, report.warnings.append, only=asked) as in_file:
            report.has_suites_left_out = bool(report.warnings)
            store = VectorStore(self.root.vectors)
            stored = {suite.name: suite for suite in store.suites(machine.name, module.name)}
            other_files = {suite.path for suite in stored.values()} - {str(module.path)}
            for other in sorted(filter(os.path.isfile, other_files)):
                report.warnings.append(f"this name meant {other}, and now means {module.path}")
            suites = self._suites_asked_for(module, in_file, store.saved_cases(module.name), asked, report)

            # All the reading comes first, since it would have to wait for a child that is writing.
            for suite in suites:
                before = stored.get(suite.name)
                if before and _is_fresh(before, suite, report.warnings) and not self.force:
                    report.updated[suite.name] = (before.number, None)
            stale = [suite for suite in suites if suite.name not in report.updated]
            all_were_fresh = not stale
            with writer:
                while stale:
                    suite = stale.pop(0)
                    data_files = self._expand(suite, stored.get(suite.name), writer, report)
                    if data_files:
                        break
                report.postponed = [suite.name for suite in stale]
                for name in sorted(stored.keys() - report.names):
                    writer.in_this_process().remove(stored[name])
                    report.warnings.append(f"suite '{name}' is no longer declared, so its vectors were removed")
            report.updated.update(writer.written)
            # Opening a store of many suites is slow, but the file may not have been there before the writing.
            if self.chooser and not all_were_fresh:
                store = VectorStore(self.root.vectors)
            self._draw_from_stored(store, suites, report)
        return report

    def _suites_asked_for(
        self,
        module: Module,
        in_file: InFile,
        saved: Mapping[str, Sequence[Values]],
        asked: Sequence[str],
        report: _ModuleReport,
    ) -> list[Declared]:
        """Returns some of a module's suites, its saved cases among them. The report gets the names of all."""
        report.names = list(in_file.names)
        report.loaded_from = in_file.suites[0].loaded_from if in_file.suites else {}
        suites = list(in_file.suites)
        for name, cases in saved.items():
            if name in report.names:
                report.warnings.append(
                    f"suite '{name}' hides the saved cases of that name, which do not run. Rename it"
                )
                continue
            report.names.append(name)
            if not asked or name in asked:
                suites.append(declared_from_cases(module.name, name, cases, self.testbed.machine))
        return suites

    def _expand(
        self, suite: Declared, before: StoredSuite | None, writer: ParallelWriter, report: _ModuleReport
    ) -> set[Path]:
        """Stores a suite whole, or else reports and stores what is drawn from it. It returns the data files opened."""
        with _naming(suite), files_read() as opened:
            expansion = Expansion(suite.space)
            try:
                total = expansion.size(self.limit)
            except TooLarge:
                if self.chooser is None:
                    raise
                draws, drawer = self.chooser.from_unstored(suite, before)
                number = store_draws(writer.in_this_process(), suite, drawer, _data_files(opened))
                report.updated[suite.name] = (number, draws)
                return opened
            with self._progress_bar(suite.label, total) as bar:
                writer.write(suite, _watched(contents(suite, expansion), bar, opened), total)
        return opened

    def _draw_from_stored(self, store: VectorStore, suites: Sequence[Declared], report: _ModuleReport) -> None:
        """Lets the chooser draw from each suite that is stored whole, just as it would if the suite were not."""
        if self.chooser is None:
            return
        for suite in suites:
            if suite.name in report.postponed:
                continue
            number, change = report.updated[suite.name]
            if isinstance(change, Draws):
                continue
            with _naming(suite):
                draws = self.chooser.from_stored(suite, suite_numbered(store.db, number))
            if draws:
                report.updated[suite.name] = (number, draws)

    def _progress_bar(self, label: str, total: int) -> "AbstractContextManager[Bar | None]":
        if self.quiet:
            return nullcontext()
        return Bar(total=total, desc=label, unit="", unit_scale=True, disable=None, leave=False, delay=0.5)


def _check_each_has_one(reports: Mapping[Module, _ModuleReport], suites: Sequence[str]) -> None:
    """Refuses a named module that has none of the named suites. The others' passes would seem to be its own too."""
    for module, report in reports.items():
        if set(suites).isdisjoint(report.names) and not report.has_suites_left_out:
            raise SweepError(f"{module.name}: {unknown('suite', suites[0], sorted(report.names))}")


def _is_fresh(stored: StoredSuite, suite: Declared, warnings: list[str]) -> bool:
    """Returns whether expanding a suite would give just what is stored."""
    # A fingerprint is the same in every folder, but a worker loads the module from the stored path.
    if stored.drawn_from or stored.fingerprint != suite.fingerprint or stored.path != suite.path:
        return False
    if suite.is_always_stale or _data_files(stored.data_files.paths) != stored.data_files:
        return False
    if stored.is_damaged():
        warnings.append(f"rows of suite '{suite.name}' were lost or added in the store, so it is generated again")
        return False
    return True


def _data_files(paths: Collection[str | Path]) -> DataFiles:
    """Returns some files with a digest of what they hold now."""
    if not paths:
        return DataFiles()
    return DataFiles(tuple(sorted(map(str, paths))), digest_of(paths))


def _watched(
    parts: Iterable[Batch | Metadata], bar: "Bar | None", opened: Collection[Path]
) -> Iterator[Batch | Metadata]:
    """Passes a suite's contents on. It shows their progress, and adds the files that were opened to make them."""
    for part in parts:
        if isinstance(part, Metadata):
            yield replace(part, data_files=_data_files(opened))
            continue
        yield part
        if bar is not None:
            bar.update(len(part.marks))


@contextmanager
def _naming(suite: Declared) -> Iterator[None]:
    """Puts a suite's name before the message of any SweepError."""
    try:
        yield
    except ChildError:  # It may be about an earlier suite, which it names.
        raise
    except SweepError as error:
        raise type(error)(f"{suite.label}: {error}") from None


def _update_in_child(expander: Expander, module: Module, asked: Sequence[str]) -> _ModuleReport:
    """Returns the report of a child that updates a module. One file carries the request, and then the answer."""
    with tempfile.TemporaryDirectory(prefix="cclsweep-") as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps((expander, module, asked)))
        command = python_calling(__name__, mailbox, uses_store=True)
        environment = with_asserts(worker_environment(expander.testbed, Path(folder)))
        log = Path(folder, "log")
        with log.open("wb") as stream:
            subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)
        answer = pickle.loads(mailbox.read_bytes())
        if isinstance(answer, _ModuleReport):
            return answer
        output = printable(log.read_bytes()[-_LOG_BYTES_READ:].decode(errors="replace"))
    if isinstance(answer, SweepError):
        raise answer
    if answer != _STARTED:
        raise InternalError(f"the child that loads {module.path} did not start:\n{output[-_LOG_CHARACTERS_SHOWN:]}")
    raise SweepError(f"{module.path} crashed as it loaded:\n{_crash_report(output)}")


def _crash_report(output: str) -> str:
    """Returns the part of a dead child's output that says most about its death."""
    _, heading, report = output.rpartition("Fatal Python error")
    if not heading:
        return output[-_LOG_CHARACTERS_SHOWN:]
    # A fatal signal's report starts with the line that was running, and ends with a long list of extensions.
    stack, _, _ = report.partition("Extension modules")
    return heading + stack[:_LOG_CHARACTERS_SHOWN]


def main() -> None:
    """Runs the child that updates one module."""
    mailbox = Path(sys.argv[1])
    expander, module, asked = pickle.loads(mailbox.read_bytes())
    mailbox.write_bytes(pickle.dumps(_STARTED))
    faulthandler.enable()
    allow_ttnn()
    try:
        with explained(expander.root.vectors), extended(expander.root.path):
            answer = expander._update(module, asked)
    except SweepError as error:
        answer = error
    except Exception:
        answer = InternalError(traceback.format_exc())
    mailbox.write_bytes(pickle.dumps(answer))
    os._exit(0)  # ttnn's exit handlers can take minutes, or crash.
