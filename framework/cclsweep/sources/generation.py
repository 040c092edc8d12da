"""Brings the vector store up to date with the modules."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from cclsweep.errors import SweepError, unknown
from cclsweep.sources.catalog import Module, find_modules
from cclsweep.sources.child import python_calling
from cclsweep.sources.declarations import declared_from_cases, declared_in
from cclsweep.sources.extensions import extended
from cclsweep.space.expansion import DEFAULT_LIMIT, Expansion
from cclsweep.space.values import Values
from cclsweep.store.database import Root, explained
from cclsweep.store.vectors import StoredSuite, VectorStore
from cclsweep.store.writer import Declared, VectorWriter
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.settings import Settings
from cclsweep.text import printable


class Change(NamedTuple):
    came: int
    went: int


class Generated(NamedTuple):
    suite: StoredSuite
    # None if it was up to date.
    change: Change | None


@dataclass
class _Visit:
    """What one module held. It may have to cross from a child process."""

    names: list[str] = field(default_factory=list)
    changes: dict[str, Change | None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Expander:
    root: Root
    # The machine to mark for, and the target that tt-metal modules see as they load.
    settings: Settings
    limit: int = DEFAULT_LIMIT
    force: bool = False
    warnings: list[str] = field(default_factory=list)

    def generate(
        self, names: Sequence[str] = (), suites: Sequence[str] = (), skip: Sequence[str] = ()
    ) -> list[Generated]:
        """The named suites of the named modules; all of either if none is named."""
        store = VectorStore(self.root.vectors)
        skipped = {module.name for module in find_modules(self.root, store, skip)} if skip else set()
        modules = [module for module in find_modules(self.root, store, names) if module.name not in skipped]
        visits = {m: self._visit(m, suites) if m.is_native else self._visit_in_child(m, suites) for m in modules}
        for module, visit in visits.items():
            self.warnings += [f"{module.name}: {warning}" for warning in visit.warnings]
            if names and not visit.names:
                hint = ". ".join([*visit.warnings, "Assign a Suite(...) to a name in it, or define `parameters`"])
                raise SweepError(f"{module.path} declares no suites. {hint}.")
        available = sorted({name for visit in visits.values() for name in visit.names})
        for suite in suites:
            if suite not in available:
                raise SweepError(unknown("suite", suite, available))
        return self._stored({module.name: visit.changes for module, visit in visits.items()})

    def save_cases(self, module: str, suite: str, cases: Sequence[Values]) -> Generated:
        """Store cases that no file declares, in place of any that the suite had."""
        declared = declared_from_cases(module, suite, cases, self.settings.machine)
        change = self._write(VectorWriter(self.root.vectors), declared)
        return self._stored({module: {suite: change}})[0]

    def _stored(self, changes: dict[str, dict[str, Change | None]]) -> list[Generated]:
        store = VectorStore(self.root.vectors)
        stored = {(suite.module, suite.name): suite for suite in store.suites(self.settings.machine.name)}
        found = [
            Generated(stored[module, name], change) for module, of in changes.items() for name, change in of.items()
        ]
        self.warnings += [f"{suite.label}: {warning}" for suite, _ in found for warning in suite.warnings]
        return found

    def _visit(self, module: Module, wanted: Sequence[str]) -> _Visit:
        visit, machine = _Visit(), self.settings.machine
        store, writer = VectorStore(self.root.vectors), VectorWriter(self.root.vectors)
        declared = {suite.name: suite for suite in declared_in(module, machine, visit.warnings.append)}
        saved = store.saved_cases(module.name)
        visit.names = list(declared | saved)
        stored = {suite.name: suite.fingerprint for suite in store.suites(machine.name, module.name)}
        for name in (name for name in visit.names if not wanted or name in wanted):
            suite = declared.get(name) or declared_from_cases(module.name, name, saved[name], machine)
            stale = self.force or stored.get(name) != suite.fingerprint
            visit.changes[name] = self._write(writer, suite) if stale else None
        for name in stored.keys() - visit.names:
            writer.remove(module.name, name, machine.name)
            visit.warnings.append(f"suite '{name}' is no longer declared, so its vectors were removed")
        return visit

    def _write(self, writer: VectorWriter, suite: Declared) -> Change:
        label = f"{suite.module}.{suite.name}"
        expansion = Expansion(suite.space)
        try:
            total = expansion.size(self.limit)
            with tqdm(total=total, desc=label, unit="", unit_scale=True, disable=None, leave=False, delay=0.5) as bar:
                return Change(*writer.write(suite, expansion, bar.update))
        except SweepError as error:
            raise type(error)(f"{label}: {error}") from None

    def _visit_in_child(self, module: Module, wanted: Sequence[str]) -> _Visit:
        """Loading it may import ttnn and open devices, which this process must never hold."""
        with tempfile.TemporaryDirectory(prefix="cclsweep-") as folder:
            letter, log = Path(folder, "letter"), Path(folder, "log")
            letter.write_bytes(pickle.dumps((self, module, wanted)))
            environment = worker_environment(self.settings, Path(folder))
            with log.open("wb") as output:
                command = python_calling(__name__, letter)
                subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
            answer = pickle.loads(letter.read_bytes())
            if isinstance(answer, _Visit):
                return answer
            tail = printable(log.read_bytes()[-2000:].decode(errors="replace"))
        raise answer if isinstance(answer, SweepError) else SweepError(f"{module.path} crashed as it loaded:\n{tail}")


def main() -> None:
    letter = Path(sys.argv[1])
    expander, module, wanted = pickle.loads(letter.read_bytes())
    try:
        with explained(expander.root.vectors), extended(expander.root.path):
            answer = expander._visit(module, wanted)
    except SweepError as error:
        answer = error
    letter.write_bytes(pickle.dumps(answer))
    os._exit(0)  # ttnn's exit handlers can take minutes, or crash
