"""This module reads marks.toml, in which a team adds known failures and quarantines, and switches others off."""

import re
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cclsweep.cases.derived import as_stored
from cclsweep.cases.registry import current, per_registry
from cclsweep.errors import SweepError, unknown
from cclsweep.machines.machine import Machine, find_machine
from cclsweep.space import where
from cclsweep.space.formula import Formula
from cclsweep.space.rules import TARGET_NAMES, Rule, Stage, checked_versions

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FILE = "marks.toml"
# `where` may read these besides a suite's own names, unless the suite has an axis of that name.
PLACE_NAMES = ("module", "suite")
_MOST_BYTES = 2**20
_STAGES = {"known_failure": Stage.KNOWN_FAILURE, "quarantine": Stage.QUARANTINE}
_KEYS: dict[str, type] = {
    **dict.fromkeys(("id", "reason", "where", "matching", "issue", "ttnn"), str),
    **{"targets": list, "machines": list, "strict": bool},
}
_EXAMPLES = {
    str: 'text in quotes, as in {} = "..."',
    list: 'a list of names, as in {} = ["..."]',
    bool: "true or false",
}


@dataclass(frozen=True)
class Entry:
    """An entry is one known failure or quarantine of the file."""

    # It has no conditions yet, since how `where` is read depends on the suite.
    rule: Rule
    condition: where.Expression
    machines: tuple[str, ...]

    @property
    def label(self) -> str:
        return f"{FILE}: {self.rule.stage.kind} '{self.rule.id}'"

    @property
    def reads(self) -> set[str]:
        return {comparison.name for comparison in where.comparisons(self.condition)}

    def is_for(self, machine: Machine) -> bool:
        return not self.machines or machine.name in self.machines

    def spelled_as_stored(self) -> where.Expression:
        """Returns the condition for a collective suite, in which each field has one spelling."""
        try:
            return where.respelled(self.condition, as_stored)
        except SweepError as error:
            raise SweepError(f"{self.label}, key 'where': {str(error).removeprefix('--where: ')}") from None


@dataclass(frozen=True)
class TeamMarks:
    """These are the contents of one marks.toml."""

    disabled: tuple[str, ...] = ()
    entries: tuple[Entry, ...] = ()

    def applied(
        self,
        rules: Iterable[Rule],
        names: Collection[str],
        place: Mapping[str, str],
        machine: Machine,
        *,
        collective: bool,
    ) -> list[Rule]:
        """Returns a suite's rules, less those that are switched off, and with the entries that it has the names for."""
        constants = {name: value for name, value in place.items() if name not in names}
        kept = [rule for rule in rules if rule.mark_id not in self.disabled]
        for entry in self.entries:
            if entry.is_for(machine) and entry.reads <= {*names, *constants}:
                condition = entry.spelled_as_stored() if collective else entry.condition
                parts = (
                    condition.parts
                    if isinstance(condition, where.Junction) and condition.word == "and"
                    else [condition]
                )
                kept.append(
                    replace(entry.rule, conditions=tuple(_formula(part, constants, entry.label) for part in parts))
                )
        return kept


def _formula(condition: where.Expression, constants: Mapping[str, str], label: str) -> Formula:
    reads = tuple(sorted({each.name for each in where.comparisons(condition)} - set(constants)))
    # The label shows the condition, so that a change in it makes the suite stale.
    return Formula(
        lambda *values: _holds(condition, {**constants, **dict(zip(reads, values, strict=True))}),
        reads,
        f"{label} {condition}",
    )


def _holds(condition: where.Expression, values: Mapping[str, object]) -> bool:
    if isinstance(condition, where.Comparison):
        return condition.holds(values[condition.name])
    verdicts = (_holds(part, values) for part in condition.parts)
    return all(verdicts) if condition.word == "and" else any(verdicts) == (condition.word == "or")


@per_registry
def team_marks() -> TeamMarks:
    """Returns the marks of the project that is at work."""
    root = current().root
    return read(root / FILE) if root and ((root / FILE).exists() or (root / FILE).is_symlink()) else TeamMarks()


def read(path: Path) -> TeamMarks:
    """Returns the marks in a file. A mistake is refused with its entry and its key."""
    document = _parsed(path)
    for key in document.keys() - {"disable", *_STAGES}:
        raise SweepError(f"{FILE}: {unknown('key', key, ['disable', *_STAGES])}")
    disabled = document.get("disable", [])
    if not isinstance(disabled, list) or not all(isinstance(each, str) for each in disabled):
        raise SweepError(f"{FILE}, key 'disable': write a list of ids, as in disable = [\"...\"].")
    entries: dict[str, Entry] = {}
    for kind in _STAGES:
        tables = document.get(kind, [])
        if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
            raise SweepError(f"{FILE}, key '{kind}': start each entry with [[{kind}]], in double brackets.")
        for number, table in enumerate(tables, 1):
            entry = _entry(kind, number, table)
            is_shipped = entry.rule.id in current().findings and entry.rule.id not in disabled
            if entries.setdefault(entry.rule.id, entry) is not entry or is_shipped:
                raise SweepError(f"{entry.label}, key 'id': another mark has that id. Give each its own.")
    return TeamMarks(tuple(disabled), tuple(entries.values()))


def _parsed(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise SweepError(f"{path} is larger than 1 MiB. One entry's `where` can cover many vectors.")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
        return tomllib.loads(re.sub("\r\n?", "\n", text))
    except OSError as error:
        raise SweepError(f"cannot read {path}: {error.strerror}. Check its permissions.") from None
    except UnicodeDecodeError:
        raise SweepError(f"{path} is not UTF-8 text. Save it as that.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = " Put a pattern that has backslashes in single quotes." if "Unescaped" in str(error) else " Correct it."
        raise SweepError(f"{path} is not TOML: {error}.{hint}") from None


def _entry(kind: str, number: int, table: dict[str, object]) -> Entry:
    name = repr(table["id"]) if isinstance(table.get("id"), str) else f"number {number}"
    is_failure = _STAGES[kind] is Stage.KNOWN_FAILURE
    allowed = [key for key in _KEYS if is_failure or key not in ("matching", "strict")]
    key = ""
    try:
        for key, value in table.items():
            _check_form(key, value, allowed)
        for key in ("id", "reason", "where", *["matching"] * is_failure):
            if not str(table.get(key, "")).strip():
                raise SweepError(f'it is missing or empty. Add {key} = "..."')
        text = {name: value for name, value in table.items() if isinstance(value, str)}
        lists = {name: tuple(value) for name, value in table.items() if isinstance(value, list)}
        condition = where.parse(text[key := "where"])
        re.compile(matching := text.get(key := "matching", ""))
        versions = checked_versions(text.get(key := "ttnn", ""))
        named = lists.get(key := "machines", ())
        machines = tuple(find_machine(each, current().machines).name for each in named)
        targets = lists.get(key := "targets", TARGET_NAMES)
        for target in set(targets) - set(TARGET_NAMES):
            raise SweepError(unknown("target", target, TARGET_NAMES))
    except (SweepError, re.error) as error:
        problem = f"it is not a regular expression ({error})" if isinstance(error, re.error) else str(error)
        raise SweepError(
            f"{FILE}: {kind} {name}, key '{key}': {problem.removeprefix('--where: ').rstrip('.')}."
        ) from None
    details = (matching, targets, table.get("strict") is not False, text["id"], text.get("issue", "").strip(), versions)
    return Entry(Rule(_STAGES[kind], text["reason"], (), *details), condition, machines)


def _check_form(key: str, value: object, allowed: Collection[str]) -> None:
    if key == "disable":
        raise SweepError("TOML reads it as part of this entry. Move it to the top of the file")
    if key not in allowed:
        raise SweepError(
            "a quarantine has none, since it does not run. Remove it" if key in _KEYS else unknown("key", key, allowed)
        )
    is_bad_list = isinstance(value, list) and not (value and all(isinstance(each, str) for each in value))
    if not isinstance(value, _KEYS[key]) or is_bad_list:
        raise SweepError(f"{value!r:.60} is not {_EXAMPLES[_KEYS[key]].format(key)}")
