"""This module lists the marks that are in force, and checks marks.toml against what the project declares."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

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
    return [rule.note(None)._replace(id=rule.mark_id) for rule in rules if rule.mark_id]


def _of_suites(root: Root, machine: Machine) -> Iterator[tuple[Note, str]]:
    """Yields the marks that suites declare. Those of a module that needs ttnn to load are read from the store."""
    store = VectorStore(root.vectors)
    for module in map(Module._make, known_modules(root, store).items()):
        is_shipped = module.path is not None and module.path.is_relative_to(shipped_folder())
        with suppress(ImportsTtnn):
            if module.is_native:
                for suite, rules in own_rules(module).items():
                    yield from ((note, _SHIPPED if is_shipped else f"{module.name}.{suite}") for note in _notes(rules))
                continue
        listed = {rule.id for rule in (*current().findings.values(), *(entry.rule for entry in team_marks().entries))}
        for stored in store.suites(machine.name, module.name):
            notes = (note for mark, _ in stored.marks for note in mark.notes if note.mark_id and note.id not in listed)
            yield from ((note._replace(id=note.mark_id), stored.label) for note in notes)


def check_marks(root: Root, modules: Sequence[str] = ()) -> None:
    """Refuses an id, a name or a value in marks.toml that is nothing of this project's, and so would mark nothing."""
    team = team_marks()
    ids = [note.id for note in _notes(collective_rules())]
    if set(team.disabled) - set(ids):
        ids += [note.id for note, _ in _of_suites(root, T3000)]
        for name in (name for name in team.disabled if name not in ids):
            raise SweepError(f"{FILE}, key 'disable': {unknown('id', name, ids)}")
    if not team.entries:
        return
    store = VectorStore(root.vectors)
    known = known_modules(root, store)
    # An axis of a module that has not been generated is known only from its text.
    files = [*filter(None, known.values()), *root.sweeps.rglob("_*.py"), *(Path(each) for each in modules)]
    texts = {
        file: set(re.findall(r"[\w.-]+|\w+", file.read_text(errors="replace"))) for file in files if file.is_file()
    }
    stored = store.suites()
    own_words = {word for file, words in texts.items() if not file.is_relative_to(shipped_folder()) for word in words}
    axes = {*own_words, *(axis for suite in stored for axis in suite.axes)}
    places = {
        "module": {*known, *(Path(each).stem for each in modules)},
        "suite": {*(suite.name for suite in stored), *(word for words in texts.values() for word in words)},
    }
    for entry in team.entries:
        _check_entry(entry, axes, places)


def _check_entry(entry: Entry, axes: set[str], places: dict[str, set[str]]) -> None:
    fields, start = field_names(), f"{entry.label}, key 'where':"
    for each in where.comparisons(entry.condition):
        for operand in each.operands if each.name in PLACE_NAMES else ():
            # A module that is given by its path is unknown until it has run, so only a near miss is refused.
            if operand not in places[each.name] and (match := nearest(operand, places[each.name], cutoff=0.8)):
                raise SweepError(f"{start} there is no {each.name} {operand!r}. Did you mean '{match}'?")
    modules = {
        operand for each in where.comparisons(entry.condition) if each.name == "module" for operand in each.operands
    }
    if modules - places["module"]:
        return  # nothing is known of its axes yet
    for name in sorted(entry.reads - {*fields, *PLACE_NAMES, *axes}):
        raise SweepError(f"{start} {unknown('field', name, [*fields, *PLACE_NAMES])}")
    # A module with a function of its own may have other values for a field's name. It is checked as it is generated.
    if not modules and entry.reads <= {*fields, "suite"}:
        parts = (each for each in where.comparisons(entry.spelled_as_stored()) if each.name != "suite")
        condition = where.Junction("and", tuple(parts))
        try:
            check_condition(condition, [Block.of(_ANY_CASE, namespace(T3000))])
        except SweepError as error:
            raise SweepError(f"{start} {str(error).removeprefix('--where: ')}") from None
