"""marks.toml, in which a team adds known failures and quarantines, switches others off, and accepts findings.

    disable = ["composite-gather-returns-dram"]
    accept = ["composite-reduce-scatter-from-l1"]

    [[known_failure]]
    id = "float32-sums"
    reason = "float32 sums lose their low bits"
    where = "op=all_reduce and dtype=float32"
    matching = "wrong data"

The structs below are the file's schema: a key is a field of one, and msgspec checks the file against them. Each table
then becomes an `Entry`, and `TeamMarks.applied` turns the entries into rules for one suite. Whether the names in a
`where` exist depends on the project's suites, so project/marks.py checks that.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, TypeVar, get_args

import msgspec
from msgspec import Meta

from cclsweep.cases.derived import condition_as_stored
from cclsweep.cases.registry import current, per_registry
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import Machine, find_machine
from cclsweep.space import where
from cclsweep.space.formula import Formula
from cclsweep.space.rules import Note, Rule, checked_targets, checked_versions
from cclsweep.toml_file import read_toml

FILE = "marks.toml"
# `where` may read these besides a suite's own names, unless the suite has an axis of that name.
PLACE_NAMES = ("module", "suite")

Schema = TypeVar("Schema", bound=msgspec.Struct)

# Each description is the message for a value of another form.
_NOT_TEXT = '{value} is not text in quotes, as in {key} = "..."'
_Text = Annotated[str, Meta(description=_NOT_TEXT)]
_RequiredText = Annotated[str, Meta(pattern=r"\S", description=_NOT_TEXT)]
_Flag = Annotated[bool, Meta(description="{value} is not true or false")]
_Names = Annotated[
    tuple[str, ...], Meta(min_length=1, description='{value} is not a list of names, as in {key} = ["..."]')
]
_Ids = Annotated[tuple[str, ...], Meta(description='write a list of ids, as in {key} = ["..."]')]
_Tables = Annotated[
    tuple[dict[str, object], ...], Meta(description="start each entry with [[{key}]], in double brackets")
]


class _Document(msgspec.Struct, forbid_unknown_fields=True):
    """The whole file. Its tables are checked one by one, so that a message can name the entry."""

    disable: _Ids = ()
    accept: _Ids = ()
    known_failure: _Tables = ()
    quarantine: _Tables = ()


class _Quarantine(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A [[quarantine]] table."""

    id: _RequiredText
    reason: _RequiredText
    where: _RequiredText
    issue: _Text = ""
    ttnn: _Text = ""
    targets: _Names = ()
    machines: _Names = ()


class _KnownFailure(_Quarantine, kw_only=True):
    """A [[known_failure]] table, which also says how the vector fails."""

    matching: _RequiredText
    strict: _Flag = True
    intermittent: _Flag = False


@dataclass(frozen=True)
class Entry:
    """A rule of the file, and where it holds."""

    # It has no conditions yet, since how `condition` is read depends on the suite.
    rule: Rule
    condition: where.Expression
    # Empty means every machine.
    machines: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{FILE}: {self.rule.stage.kind} '{self.rule.mark_id}'"

    @property
    def reads(self) -> set[str]:
        return where.names(self.condition)

    def is_for(self, machine: Machine) -> bool:
        return not self.machines or machine.name in self.machines

    def spelled_as_stored(self) -> where.Expression:
        """Returns the condition for a collective suite, in which each field has one spelling."""
        with _checking(self.label, "where"):
            return condition_as_stored(self.condition)

    def rule_for(self, constants: Mapping[str, str], *, collective: bool) -> Rule:
        """Returns its rule for one suite, given the names that are constant there."""
        condition = self.spelled_as_stored() if collective else self.condition
        # Apart, each part reads fewer names, and so is called for far fewer distinct inputs.
        formulas = tuple(self._formula(part, constants) for part in where.conjuncts(condition))
        return replace(self.rule, conditions=formulas)

    def _formula(self, condition: where.Expression, constants: Mapping[str, str]) -> Formula:
        reads = tuple(sorted(where.names(condition) - set(constants)))

        def holds(*values: object) -> bool:
            return where.matches(condition, {**constants, **dict(zip(reads, values, strict=True))})

        # The label shows the condition, so that a change in it makes the suite stale.
        return Formula(holds, reads, f"{self.label} {condition}")


@dataclass(frozen=True)
class TeamMarks:
    """The contents of one marks.toml."""

    disabled: tuple[str, ...] = ()
    entries: tuple[Entry, ...] = ()
    # The findings that may excuse wrong data which they cannot predict.
    accepted: tuple[str, ...] = ()

    def applied(
        self,
        rules: Iterable[Rule],
        names: Collection[str],
        place: Mapping[str, str],
        machine: Machine,
        *,
        collective: bool,
    ) -> list[Rule]:
        """Returns a suite's rules, less those that are switched off, and with the entries that it has the names for.

        `names` are those that the suite's vectors have, and `place` has the value of each of the PLACE_NAMES.
        """
        constants = {name: value for name, value in place.items() if name not in names}
        known = {*names, *constants}
        in_force = [self._as_accepted(rule) for rule in rules if rule.mark_id not in self.disabled]
        for entry in self.entries:
            if entry.is_for(machine) and entry.reads <= known:
                in_force.append(entry.rule_for(constants, collective=collective))
        return in_force

    def _as_accepted(self, rule: Rule) -> Rule:
        if rule.id in self.accepted and rule.note().suspected:
            return replace(rule, fixed_note=rule.note().accepted())
        return rule


@per_registry
def team_marks() -> TeamMarks:
    """Returns the marks of the project that is at work."""
    root = current().root
    if root is None:
        return TeamMarks()
    return read(root / FILE)


def read(path: Path) -> TeamMarks:
    """Returns the marks in a file. A mistake is refused with its entry and its key."""
    whole = read_toml(path, if_too_large="One entry's `where` can cover many vectors.")
    document = _converted(whole, _Document, FILE)
    _check_accepted(document)
    taken = set(current().findings) - set(document.disable)
    entries = []
    for kind, tables in (("known_failure", document.known_failure), ("quarantine", document.quarantine)):
        for number, table in enumerate(tables, 1):
            entry = _entry(kind, number, table)
            if entry.rule.mark_id in taken:
                raise SweepError(f"{entry.label}, key 'id': another mark has that id. Give each its own.")
            taken.add(entry.rule.mark_id)
            entries.append(entry)
    return TeamMarks(document.disable, tuple(entries), document.accept)


def _check_accepted(document: _Document) -> None:
    findings = current().findings
    acceptable = [name for name, rule in findings.items() if rule.note().suspected]
    for name in document.accept:
        if name not in findings:
            raise _mistake(FILE, "accept", unknown("id", name, acceptable))
        if name not in acceptable:
            raise _mistake(FILE, "accept", f"'{name}' gives no wrong data, so it needs no accepting. Remove it")
        if name in document.disable:
            raise _mistake(FILE, "accept", f"'{name}' is also under disable. Remove it from one of the two")


def _entry(kind: str, number: int, table: Mapping[str, object]) -> Entry:
    name = repr(table["id"]) if isinstance(table.get("id"), str) else f"number {number}"
    label = f"{FILE}: {kind} {name}"
    keys = _converted(table, _KnownFailure if kind == "known_failure" else _Quarantine, label)

    with _checking(label, "where"):
        condition = where.parse(keys.where)
    with _checking(label, "ttnn"):
        versions = checked_versions(keys.ttnn)
    with _checking(label, "machines"):
        machines = tuple(find_machine(machine, current().machines).name for machine in keys.machines)
    with _checking(label, "targets"):
        targets = checked_targets(keys.targets)
    note = Note(kind, keys.reason, targets=targets, id=keys.id, issue=keys.issue.strip(), ttnn=versions)

    if isinstance(keys, _KnownFailure):
        try:
            re.compile(keys.matching)
        except re.error as error:
            raise _mistake(label, "matching", f"it is not a regular expression ({error})") from None
        strict = keys.strict and not keys.intermittent
        note = msgspec.structs.replace(note, matching=keys.matching, strict=strict, intermittent=keys.intermittent)
    return Entry(Rule.of(note, when=[]), condition, machines)


def _converted(table: Mapping[str, object], schema: type[Schema], label: str) -> Schema:
    """Returns a table as its struct. msgspec finds a mistake, which is then put in the terms of the file."""
    try:
        return msgspec.convert(table, schema)
    except msgspec.ValidationError as error:
        # Its message has "field `key`" for one that is unknown or missing, and otherwise "at `$.key`".
        found = re.search(r"field `(.*)`|`\$\.(\w+)", str(error), re.DOTALL)
        if not found:
            raise SweepError(f"{label}: {error}.") from None
        key = found[2] or found[1]
        raise _mistake(label, key, _problem_with(key, table, schema)) from None


def _problem_with(key: str, table: Mapping[str, object], schema: type[msgspec.Struct]) -> str:
    types = {field.name: field.type for field in msgspec.structs.fields(schema)}
    if key not in types:
        if key in ("disable", "accept"):
            return "TOML reads it as part of this entry. Move it to the top of the file"
        if schema is _Quarantine and key in _KnownFailure.__struct_fields__:
            return "a quarantine has none, since it does not run. Remove it"
        return unknown("key", key, types)

    value = table.get(key, "")
    if types[key] == _RequiredText and isinstance(value, str):
        return f'it is missing or empty. Add {key} = "..."'
    _, meta = get_args(types[key])
    return str(meta.description).format(key=key, value=f"{value!r:.60}")


@contextmanager
def _checking(label: str, key: str) -> Iterator[None]:
    """Names the entry and the key in any SweepError that a block raises."""
    try:
        yield
    except SweepError as error:
        raise _mistake(label, key, str(error).removeprefix("--where: ")) from None


def _mistake(label: str, key: str, problem: str) -> SweepError:
    return SweepError(f"{label}, key '{key}': {problem.rstrip('.')}.")
