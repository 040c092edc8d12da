"""This module brings the vector store up to date with the modules."""

import faulthandler
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from cclsweep.errors import InternalError, SweepError, unknown
from cclsweep.sources.catalog import Module, declared_modules, find_modules, shipped_folder
from cclsweep.sources.child import python_calling, with_asserts
from cclsweep.sources.declarations import declared_from_cases, declaring
from cclsweep.sources.extensions import extended
from cclsweep.sources.guards import ImportsTtnn, allow_ttnn
from cclsweep.sources.loader import helpers_importable
from cclsweep.sources.staleness import helper_files
from cclsweep.space.expansion import DEFAULT_LIMIT, Expansion
from cclsweep.space.values import Values
from cclsweep.store.database import Root, explained
from cclsweep.store.vectors import StoredSuite, Usage, VectorStore
from cclsweep.store.writer import Declared, VectorWriter
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.settings import Settings
from cclsweep.text import printable

# The child writes this before it runs any of the user's code, which a later death is then blamed on.
_STARTED = "started"


class Change(NamedTuple):
    """A change counts the vectors that came into a suite and those that went."""

    came: int
    went: int


class Generated(NamedTuple):
    """This is a suite as it is now stored, and how that differs from before."""

    suite: StoredSuite
    # None if it was up to date.
    change: Change | None


@dataclass
class _Visit:
    """A visit records what one module held. It may have to cross from a child process."""

    names: list[str] = field(default_factory=list)
    changes: dict[str, Change | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # It has suites that cannot run on this machine.
    left_out: bool = False


@dataclass
class Expander:
    """An expander loads modules, and stores the vectors of those suites that are stale."""

    root: Root
    # The machine to mark for, and the target that tt-metal modules see as they load.
    settings: Settings
    limit: int = DEFAULT_LIMIT
    force: bool = False
    warnings: list[str] = field(default_factory=list)
    # Show no progress bar.
    quiet: bool = False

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
        change = self._write(VectorWriter(self.root.vectors), declared)
        return self._stored({module: {suite: change}})[0]

    def _stored(self, changes: dict[str, dict[str, Change | None]]) -> list[Generated]:
        store = VectorStore(self.root.vectors)
        stored = {(suite.module, suite.name): suite for suite in store.suites(self.settings.machine.name)}
        found = [
            Generated(stored[module, name], change) for module, of in changes.items() for name, change in of.items()
        ]
        # Shipped suites hold cases for every machine, and nobody can act on a warning that one lacks some.
        own = [suite for suite, _ in found if Path(suite.path).parent != shipped_folder()]
        self.warnings += [f"{suite.label}: {warning}" for suite in own for warning in suite.warnings]
        return found

    def _visit_safely(self, module: Module, wanted: Sequence[str]) -> _Visit:
        if module.is_native:
            with suppress(ImportsTtnn):
                return self._visit(module, wanted)
        return self._visit_in_child(module, wanted)

    def _visit(self, module: Module, wanted: Sequence[str]) -> _Visit:
        visit = _Visit()
        with declaring(module, self.settings.machine, visit.warnings.append) as suites:
            visit.left_out = bool(visit.warnings)
            self._update(module, {suite.name: suite for suite in suites}, wanted, visit)
        return visit

    def _update(self, module: Module, declared: dict[str, Declared], wanted: Sequence[str], visit: _Visit) -> None:
        machine = self.settings.machine
        store, writer = VectorStore(self.root.vectors), VectorWriter(self.root.vectors)
        saved = store.saved_cases(module.name)
        visit.names = list(declared | saved)
        before = store.suites(machine.name, module.name)
        stored = {suite.name: suite.fingerprint for suite in before}
        for other in {suite.path for suite in before if Path(suite.path).is_file()} - {str(module.path)}:
            visit.warnings.append(f"this name meant {other}, and now means {module.path}")
        for name in declared.keys() & saved.keys():
            visit.warnings.append(f"suite '{name}' hides the saved cases of that name, which do not run. Rename it")
        for name in (name for name in visit.names if not wanted or name in wanted):
            suite = declared.get(name) or declared_from_cases(module.name, name, saved[name], machine)
            stale = self.force or stored.get(name) != suite.fingerprint
            visit.changes[name] = self._write(writer, suite) if stale else None
        for name in stored.keys() - visit.names:
            writer.remove(module.name, name, machine.name)
            visit.warnings.append(f"suite '{name}' is no longer declared, so its vectors were removed")

    def _write(self, writer: VectorWriter, suite: Declared) -> Change:
        label = f"{suite.module}.{suite.name}"
        expansion = Expansion(suite.space)
        try:
            total = expansion.size(self.limit)
            if self.quiet:
                return Change(*writer.write(suite, expansion, lambda _: None))
            with tqdm(total=total, desc=label, unit="", unit_scale=True, disable=None, leave=False, delay=0.5) as bar:
                return Change(*writer.write(suite, expansion, bar.update))
        except SweepError as error:
            raise type(error)(f"{label}: {error}") from None

    def _visit_in_child(self, module: Module, wanted: Sequence[str]) -> _Visit:
        """Returns a visit made by a child, since the module may open devices, which the runner must never hold."""
        with tempfile.TemporaryDirectory(prefix="cclsweep-") as folder:
            letter, log = Path(folder, "letter"), Path(folder, "log")
            letter.write_bytes(pickle.dumps((self, module, wanted)))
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
    expander, module, wanted = pickle.loads(letter.read_bytes())
    letter.write_bytes(pickle.dumps(_STARTED))
    faulthandler.enable()
    allow_ttnn()
    try:
        with explained(expander.root.vectors), extended(expander.root.path):
            answer = expander._visit(module, wanted)
    except SweepError as error:
        answer = error
    except Exception:
        answer = InternalError(traceback.format_exc())
    letter.write_bytes(pickle.dumps(answer))
    os._exit(0)  # ttnn's exit handlers can take minutes, or crash
