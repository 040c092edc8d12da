"""All the rules that a collective vector is marked by."""

from collections.abc import Mapping
from typing import Any

from cclsweep.ccl import validity
from cclsweep.ccl.derived import namespace
from cclsweep.ccl.findings import FINDINGS
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.registry import per_registry
from cclsweep.space.marking import mark_one
from cclsweep.space.rules import Mark, Rule


@per_registry
def collective_rules() -> tuple[Rule, ...]:
    return (*validity.built_in_rules(), *FINDINGS)


def mark_of(values: Mapping[str, Any], machine: Machine) -> Mark:
    return mark_one(values, collective_rules(), namespace(machine))
