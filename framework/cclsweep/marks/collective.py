"""This module gathers all the rules that a collective vector is marked by."""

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


@per_registry
def _rules_of_case(op: str, machine: Machine) -> list[Rule]:
    # A case that no suite declares is filed under its op, and has no suite's name.
    return team_marks().applied(
        collective_rules(), field_names(), {"module": op, "suite": ""}, machine, collective=True
    )


def mark_of(values: Mapping[str, object], machine: Machine, more_rules: Iterable[Rule] = ()) -> Mark:
    """Returns the mark of a case that no suite declares, with the team's marks."""
    return mark_one(values, [*_rules_of_case(str(values["op"]), machine), *more_rules], namespace(machine))
