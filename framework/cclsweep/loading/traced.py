"""The machine that an imported suite was traced on, and when that is the machine of a run."""

from collections.abc import Sequence
from contextlib import suppress

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.loading.declarations import own_rules
from cclsweep.loading.guards import ImportsTtnn
from cclsweep.loading.modules import IMPORTED, find_modules
from cclsweep.machines.machine import Machine, find_machine, is_alike
from cclsweep.machines.simulated import simulated_as
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore


def common_traced_machine(root: Root, modules: Sequence[str], suites: Sequence[str]) -> str | None:
    """Returns the machine that a selection was traced on, if it holds only traces, and all are from that one."""
    is_only_imported = list(modules) == [IMPORTED]
    if not (is_only_imported or (suites and not modules)):
        return None
    store = VectorStore(root.vectors)
    traced = store.traced_machines(IMPORTED)
    machines = {traced.get(suite) for suite in suites or traced}
    if len(machines) != 1 or None in machines:
        return None
    if not is_only_imported and _is_declared_too(root, store, set(suites)):
        return None
    return machines.pop()


def _is_declared_too(root: Root, store: VectorStore, suites: set[str]) -> bool:
    """Returns whether another module has a suite of one of these names."""
    if any(suite.name in suites and suite.module != IMPORTED for suite in store.suites()):
        return True
    for module in find_modules(root, store, []):
        with suppress(ImportsTtnn):  # Only a child process can load it.
            if module.is_native and suites & own_rules(module).keys():
                return True
    return False


def mismatch_with_trace(traced_on: str | None, machine: Machine) -> str | None:
    """Returns a warning if a suite is marked for another machine than its trace is from."""
    if traced_on is None:
        return None
    with suppress(SweepError):  # It may have been a project's own, which is no longer registered.
        traced = find_machine(traced_on, current().machines)
        stand_in = simulated_as(traced)
        if is_alike(traced, machine) or (stand_in and is_alike(stand_in.machine, machine)):
            return None
    return (
        f"it was imported for {traced_on}, and this is {machine.name}, so these may not be the model's own conditions. "
        f"For those, give --machine {traced_on}"
    )
