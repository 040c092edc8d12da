"""This module brings the vector store up to date with the modules."""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from cclsweep.bar import Bar
from cclsweep.errors import InternalError, SweepError, unknown
from cclsweep.loading.declarations import declared_from_cases, declaring
from cclsweep.loading.draws import Draws, Wanted, draw
from cclsweep.loading.extensions import extended
from cclsweep.loading.guards import ImportsTtnn, allow_ttnn
from cclsweep.loading.modules import Module, declared_modules, find_modules, helpers_importable, shipped_folder
from cclsweep.loading.staleness import helper_files
from cclsweep.loading.writing import ChildError, Writing
from cclsweep.space.expansion import DEFAULT_LIMIT, Expansion, TooLarge
from cclsweep.space.values import Values
from cclsweep.startup import python_calling, with_asserts
from cclsweep.store.database import Root, explained
from cclsweep.store.vectors import StoredSuite, Usage, VectorStore
from cclsweep.store.writer import Change, Declared, contents
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.text import printable

# The child writes this before it runs any of the user's code, which a later death is then blamed on.
_STARTED = "started"


class Generated(NamedTuple):
    """This is a suite as it is now stored, and how that differs from before."""

    suite: StoredSuite
    # It is None if the suite was up to date, and what was drawn if the suite is too large to store.
    change: Change | Draws | None


@dataclass
class _Visit:
    """A visit records what one module held. It may have to cross from a child process."""

    names: list[str] = field(default_factory=list)
    changes: dict[str, Change | Draws | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # It has suites that cannot run on this machine.
    left_out: bool = False


@dataclass
class Expander:
    """An expander loads modules, and stores the vectors of those suites that are stale."""

    root: Root
    # The machine to mark for, and the target that tt-metal modules see as they load.
    settings: Testbed
    limit: int = DEFAULT_LIMIT
    force: bool = False
    warnings: list[str] = field(default_factory=list)
    # Show no progress bar.
    quiet: bool = False
    # Without this, a suite over the limit is refused.
    wanted: Wanted | None = None

    def generate(
        self,
        names: Sequence[str] = (),
        suites: Sequence[str] = (),
        skip: Sequence[str] = (),
        *,
        among_others: bool = False,
    ) -> list[Generated]:
        """Returns the named suites of the named modules, up to date; all of either if none is named.

        With `among_others`, the caller has more modules to ask for, so these need not have the suites.
        """
        store = VectorStore(self.root.vectors)
        skipped = {module for name in skip for module in find_modules(self.root, store, [name])}
        modules = [m for m in find_modules(self.root, store, names) if m not in skipped and m.name not in skip]
        visits = {module: self._visit_safely(module, suites) for module in modules}
        for module, visit in visits.items():
            self.warnings += [f"{module.name}: {warning}" for warning in visit.warnings]
            if not visit.names and (
                (names and not among_others) or not (visit.left_out or self._needs_no_suites(module))
            ):
                remedy = "Make a Suite(...) in it, or define `parameters`; if it is a helper, start its name with _"
                raise SweepError(f"{module.path} declares no suites. {'. '.join([*visit.warnings, remedy])}.")
        available = sorted({name for visit in visits.values() for name in visit.names})
        for suite in suites:
            if suite not in available and not among_others:
                raise SweepError(unknown("suite", suite, available))
        return self._stored({module.name: visit.changes for module, visit in visits.items()})

    def _needs_no_suites(self, module: Module) -> bool:
        """Returns whether a file is pytest's, is outside sweeps/, or is a helper that another module imports."""
        path, known = module.path, declared_modules(self.root)
        if path is None or path.name.startswith("test_") or path.stem.endswith("_test") or module.name not in known:
            return True
        for other in known.values():
            if other and other != path:
                with helpers_importable(other):
                    if path in {Path(file).resolve() for file in helper_files(str(other))}:
                        return True
        return False

    def save_cases(
        self, module: str, suite: str, cases: Sequence[Values], usage: Mapping[str, Usage] | None = None
    ) -> Generated:
        """Stores cases that no file declares, and their usage if it is given, in place of any that the suite had."""
        declared = replace(declared_from_cases(module, suite, cases, self.settings.machine), usage=usage)
        with Writing(self.root.vectors) as writing:
            self._store(writing, declared)
        return self._stored({module: writing.changes})[0]

    def _stored(self, changes: Mapping[str, Mapping[str, Change | Draws | None]]) -> list[Generated]:
        store = VectorStore(self.root.vectors)
        stored = {(suite.module, suite.name): suite for suite in store.suites(self.settings.machine.name)}
        found = [
            Generated(stored[module, name], change) for module, of in changes.items() for name, change in of.items()
        ]
        # Shipped suites hold cases for every machine, and nobody can act on a warning that one lacks some.
        own = [suite for suite, _ in found if Path(suite.path).parent != shipped_folder()]
        self.warnings += [f"{suite.label}: {warning}" for suite in own for warning in suite.warnings]
        self.warnings += [
            f"{suite.label}: {how.warning}" for suite, how in found if isinstance(how, Draws) and how.warning
        ]
        return found

    def _visit_safely(self, module: Module, asked: Sequence[str]) -> _Visit:
        if module.is_native:
            with suppress(ImportsTtnn):
                return self._visit(module, asked)
        return self._visit_in_child(module, asked)

    def _visit(self, module: Module, asked: Sequence[str]) -> _Visit:
        visit, writing = _Visit(), Writing(self.root.vectors)
        with declaring(module, self.settings.machine, visit.warnings.append) as suites, writing:
            visit.left_out = bool(visit.warnings)
            self._update(module, {suite.name: suite for suite in suites}, asked, visit, writing)
        visit.changes |= writing.changes
        return visit

    def _update(
        self, module: Module, declared: dict[str, Declared], asked: Sequence[str], visit: _Visit, writing: Writing
    ) -> None:
        machine, store = self.settings.machine, VectorStore(self.root.vectors)
        saved = store.saved_cases(module.name)
        visit.names = list(declared | saved)
        stored = {suite.name: suite for suite in store.suites(machine.name, module.name)}
        for other in {suite.path for suite in stored.values() if Path(suite.path).is_file()} - {str(module.path)}:
            visit.warnings.append(f"this name meant {other}, and now means {module.path}")
        for name in declared.keys() & saved.keys():
            visit.warnings.append(f"suite '{name}' hides the saved cases of that name, which do not run. Rename it")
        for name in (name for name in visit.names if not asked or name in asked):
            suite = declared.get(name) or declared_from_cases(module.name, name, saved[name], machine)
            before = stored.get(name)
            is_whole = before and before.fingerprint == suite.fingerprint and not before.drawn_from
            if before and is_whole and before.is_damaged():
                visit.warnings.append(
                    f"rows of suite '{name}' were lost or added in the store, so it is generated again"
                )
                is_whole = False
            visit.changes[name] = None if is_whole and not self.force else self._store(writing, suite, before)
        for name in stored.keys() - visit.names:
            writing.here().remove(module.name, name, machine.name)
            visit.warnings.append(f"suite '{name}' is no longer declared, so its vectors were removed")

    def _store(self, writing: Writing, suite: Declared, before: StoredSuite | None = None) -> Draws | None:
        """Stores a suite whole. If it is too large for that, it returns what was drawn from it instead."""
        try:
            expansion = Expansion(suite.space)
            try:
                total = expansion.size(self.limit)
            except TooLarge:
                if self.wanted is None:
                    raise
                return draw(suite, self.wanted, writing.here(), before)
            with self._progress(suite.label, total) as progress:
                writing.write(suite.header, contents(expansion, progress), total)
        except ChildError:
            raise
        except SweepError as error:
            raise type(error)(f"{suite.label}: {error}") from None
        return None

    @contextmanager
    def _progress(self, label: str, total: int) -> Iterator[Callable[[int], object]]:
        if self.quiet:
            yield lambda _: None
            return
        with Bar(total=total, desc=label, unit="", unit_scale=True, disable=None, leave=False, delay=0.5) as bar:
            yield bar.update

    def _visit_in_child(self, module: Module, asked: Sequence[str]) -> _Visit:
        """Returns a visit made by a child, since the module may open devices, which the runner must never hold."""
        with tempfile.TemporaryDirectory(prefix="cclsweep-") as folder:
            letter, log = Path(folder, "letter"), Path(folder, "log")
            letter.write_bytes(pickle.dumps((self, module, asked)))
            environment = with_asserts(worker_environment(self.settings, Path(folder)))
            with log.open("wb") as output:
                command = python_calling(__name__, letter, uses_store=True)
                subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            answer = pickle.loads(letter.read_bytes())
            if isinstance(answer, _Visit):
                return answer
            output_text = printable(log.read_bytes()[-20_000:].decode(errors="replace"))
        if isinstance(answer, SweepError):
            raise answer
        if answer != _STARTED:
            raise InternalError(f"the child that loads {module.path} did not start:\n{output_text[-2000:]}")
        # A fatal signal's report starts with the line that was running, and ends with a long list of extensions.
        _, mark, report = output_text.rpartition("Fatal Python error")
        tail = mark + report.partition("Extension modules")[0][:2000] if mark else report[-2000:]
        raise SweepError(f"{module.path} crashed as it loaded:\n{tail}")


def main() -> None:
    """Visits the module that a letter names, and writes the answer over the letter."""
    letter = Path(sys.argv[1])
    expander, module, asked = pickle.loads(letter.read_bytes())
    letter.write_bytes(pickle.dumps(_STARTED))
    faulthandler.enable()
    allow_ttnn()
    try:
        with explained(expander.root.vectors), extended(expander.root.path):
            answer = expander._visit(module, asked)
    except SweepError as error:
        answer = error
    except Exception:
        answer = InternalError(traceback.format_exc())
    letter.write_bytes(pickle.dumps(answer))
    os._exit(0)  # ttnn's exit handlers can take minutes, or crash
