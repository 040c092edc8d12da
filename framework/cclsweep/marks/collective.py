"""The rules that every collective vector is marked by, gathered from validity.py, the findings and marks.toml."""

from collections.abc import Iterable, Mapping

from cclsweep.cases.derived import field_names, namespace
from cclsweep.cases.registry import current, per_registry
from cclsweep.machines.machine import Machine
from cclsweep.marks import validity
from cclsweep.marks.team import team_marks
from cclsweep.space.marking import mark_one
from cclsweep.space.rules import Mark, Rule


@per_registry
def collective_rules() -> tuple[Rule, ...]:
    """Returns the rules that every collective suite gets: what can never work, and the findings."""
    return (*validity.built_in_rules(), *current().findings.values())


def mark_of(values: Mapping[str, object], machine: Machine, more_rules: Iterable[Rule] = ()) -> Mark:
    """Returns the mark of a case that no suite declares, with the team's marks."""
    rules = [*_rules_of_lone_case(str(values["op"]), machine), *more_rules]
    return mark_one(values, rules, namespace(machine))


@per_registry
def _rules_of_lone_case(op: str, machine: Machine) -> list[Rule]:
    # A case that no suite declares is filed under its op, and has no suite's name.
    place = {"module": op, "suite": ""}
    return team_marks().applied(collective_rules(), field_names(), place, machine, collective=True)
