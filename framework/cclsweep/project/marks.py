"""`marks`, which lists the marks that are in force; and the check of marks.toml against what the project declares.

A mistyped name in marks.toml would mark nothing, in silence. So every command that uses marks checks it first.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from cclsweep.answers import MarkInfo
from cclsweep.cases.derived import check_condition, field_names, namespace
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError, nearest, unknown
from cclsweep.loading.declarations import own_rules
from cclsweep.loading.guards import ImportsTtnn
from cclsweep.loading.modules import Module, known_modules, shipped_folder
from cclsweep.machines.machine import T3000, Machine
from cclsweep.marks.collective import collective_rules
from cclsweep.marks.team import FILE, PLACE_NAMES, Entry, team_marks
from cclsweep.render import commands
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.space.rules import Note, Rule, Setup
from cclsweep.store.database import Root
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.ttnn_build import ttnn_build

_SHIPPED = "shipped"
# Comparisons are tried on this case, to find those that can never hold.
_ANY_CASE = {"op": "all_gather", "shape": (1, 1, 1, 32, 32)}


def in_force(root: Root, machine: Machine | None) -> list[MarkInfo]:
    """Returns the known failures and quarantines that hold for the installed ttnn: on one machine, or on any."""
    check_marks(root)
    team = team_marks()
    build = ttnn_build()
    own_rules = [entry.rule for entry in team.entries if not machine or entry.is_for(machine)]
    notes = [(note, FILE) for note in _notes(own_rules)]
    others = [(note, _SHIPPED) for note in _notes(collective_rules())]
    others += _of_suites(root, machine or T3000)
    notes += [(note, source) for note, source in others if note.id not in team.disabled]
    found = []
    for note, source in dict.fromkeys(notes):
        if note.holds_for(Setup(note.targets[0], build.version, build.commit)):
            targets = list(note.targets)
            info = MarkInfo(note.id, note.kind, note.reason, note.issue or None, source, targets, note.ttnn or None)
            found.append(replace(info, text=commands.mark_line(info)))
    return found


def _notes(rules: Sequence[Rule]) -> list[Note]:
    return [structs.replace(rule.note(), id=rule.mark_id) for rule in rules if rule.mark_id]


def _of_suites(root: Root, machine: Machine) -> Iterator[tuple[Note, str]]:
    """Yields the marks that suites declare, each with its source."""
    store = VectorStore(root.vectors)
    for module in map(Module._make, known_modules(root, store).items()):
        declared = None
        if module.is_native:
            with suppress(ImportsTtnn):
                declared = own_rules(module)
        if declared is None:
            # It needs ttnn to load, so only the store knows its marks.
            yield from _stored_notes(store, machine, module)
            continue
        is_shipped = module.path is not None and module.path.is_relative_to(shipped_folder())
        for suite, rules in declared.items():
            for note in _notes(rules):
                yield note, _SHIPPED if is_shipped else f"{module.name}.{suite}"


def _stored_notes(store: VectorStore, machine: Machine, module: Module) -> Iterator[tuple[Note, str]]:
    listed_elsewhere = {*current().findings, *(entry.rule.id for entry in team_marks().entries)}
    for suite in store.suites(machine.name, module.name):
        for mark, _ in suite.marks:
            for note in mark.notes:
                if note.mark_id and note.id not in listed_elsewhere:
                    yield structs.replace(note, id=note.mark_id), suite.label


def check_marks(root: Root, modules: Sequence[str] = ()) -> None:
    """Refuses an id, a name or a value in marks.toml that is nothing of this project's, and so would mark nothing."""
    team = team_marks()
    _check_disabled(root, team.disabled)
    if not team.entries:
        return
    store = VectorStore(root.vectors)
    known = known_modules(root, store)
    axes = {axis for suite in store.suites() for axis in suite.axes}
    suites = {suite.name for suite in store.suites()}
    # An axis or a suite of a module that has not been generated is known only from its text.
    for file in [*filter(None, known.values()), *root.sweeps.rglob("_*.py"), *map(Path, modules)]:
        if file.is_file():
            words = set(re.findall(r"[\w.-]+|\w+", file.read_text(errors="replace")))
            suites |= words
            if not file.is_relative_to(shipped_folder()):
                axes |= words
    places = {"module": {*known, *(Path(module).stem for module in modules)}, "suite": suites}
    for entry in team.entries:
        try:
            _check_entry(entry, axes, places)
        except SweepError as error:
            raise SweepError(f"{entry.label}, key 'where': {str(error).removeprefix('--where: ')}") from None


def _check_disabled(root: Root, disabled: Collection[str]) -> None:
    ids = [note.id for note in _notes(collective_rules())]
    if set(disabled) <= set(ids):
        return
    # Loading every module is slow, so it is done only for an id that is no finding's.
    ids += [note.id for note, _ in _of_suites(root, T3000)]
    for name in disabled:
        if name not in ids:
            raise SweepError(f"{FILE}, key 'disable': {unknown('id', name, ids)}")


def _check_entry(entry: Entry, axes: set[str], places: dict[str, set[str]]) -> None:
    named: dict[str, set[str]] = {place: set() for place in PLACE_NAMES}
    for comparison in where.comparisons(entry.condition):
        if comparison.name in PLACE_NAMES:
            named[comparison.name].update(comparison.operands)
    for place, names in named.items():
        for name in sorted(names - places[place]):
            # A module that is given by its path is unknown until it has run, so only a near miss is refused.
            if match := nearest(name, places[place], cutoff=0.8):
                raise SweepError(f"there is no {place} {name!r}. Did you mean '{match}'?")
    if named["module"] - places["module"]:
        # Nothing is known of its axes yet.
        return
    fields = field_names()
    if strange := sorted(entry.reads - {*fields, *PLACE_NAMES, *axes}):
        raise SweepError(unknown("field", strange[0], [*fields, *PLACE_NAMES]))
    # A module with a function of its own may have other values for a field's name. It is checked as it is generated.
    if not named["module"] and entry.reads <= {*fields, "suite"}:
        of_fields = [part for part in where.comparisons(entry.spelled_as_stored()) if part.name != "suite"]
        check_condition(where.Junction("and", tuple(of_fields)), [Block.of(_ANY_CASE, namespace(T3000))])
