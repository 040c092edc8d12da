"""All the rules that a collective vector is marked by."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from cclsweep.ccl import validity
from cclsweep.ccl.derived import namespace
from cclsweep.ccl.findings import FINDINGS
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import all_ops
from cclsweep.space.formula import Formula
from cclsweep.space.marking import mark_one
from cclsweep.space.rules import Mark, Rule


@cache
def collective_rules() -> tuple[Rule, ...]:
    of_ops = [
        replace(rule, conditions=(Formula(name.__eq__, ("op",), name), *rule.conditions))
        for name, op in all_ops().items()
        for rule in op.rules
    ]
    return (*validity.RULES, *of_ops, *FINDINGS)


def mark_of(values: Mapping[str, Any], machine: Machine) -> Mark:
    return mark_one(values, collective_rules(), namespace(machine))
