"""This module says which names each function of an op may read, and checks that when the op is registered."""

from collections.abc import Iterable, Mapping
from typing import Any

from cclsweep.ccl import common_fields as common
from cclsweep.ccl.callback import Callback
from cclsweep.ccl.field import Field
from cclsweep.ccl.op import Op
from cclsweep.errors import SweepError, unknown
from cclsweep.space.formula import Formula

# These are given to a call, a reference and a maker of data, besides the fields.
_GIVEN_TO_CALLS, _GIVEN_TO_REFERENCES, _GIVEN_TO_DATA = ("groups",), ("position", "group"), ("seed", "turn", "device")
# `Project.try_case` and `Project.tune` take fields and options as keywords side by side.
OPTIONS_OF_TRY = (
    *("target", "machine", "force", "bisect", "timeout", "reset_command", "reset_timeout", "watcher", "host_memory"),
    *("perf", "samples", "device_perf", "in_process", "dispatch", "keep_cache", "suite", "over", "budget", "resume"),
)
# No field may have one of these names.
RESERVED = (
    *(*common.DERIVED, *common.DERIVED_FROM_TENSORS, *_GIVEN_TO_CALLS, *_GIVEN_TO_REFERENCES, *_GIVEN_TO_DATA),
    *(*OPTIONS_OF_TRY, *common.BOOKKEEPING_HEADINGS, *common.COMPOUND_HEADINGS),
    *(alias for aliases in common.COMPOUND_HEADINGS.values() for alias in aliases),
)


def check_reads(op: Op, own: Mapping[str, Field]) -> None:
    """Raises SweepError if a function of the op reads a name that it will not get, or none reads one of its fields."""
    early = [*common.COMMON, *op.own_fields, *common.DERIVED]
    late = [*early, *common.DERIVED_FROM_TENSORS]
    fields = [own[name] for name in op.own_fields]
    rules = [*op.rules, *(rule for each in fields for rule in each.rules)]
    readers: list[tuple[Iterable[Any], list[str]]] = [
        ([*op._calls.values(), *op._persistent.values()], [*late, *_GIVEN_TO_CALLS]),
        ([op._reference, op._model], [*late, *_GIVEN_TO_REFERENCES]),
        ([*op._declarations, *op._strategies.values(), *(each._strategy for each in fields)], early),
        ([each._simpler for each in fields], [*common.COMMON, *op.own_fields, "rank"]),
        ([condition for rule in rules for condition in rule.conditions], late),
        # A default reads only fields that come before it, so that there can be no cycle.
        *(
            ([each._work_out], [*common.COMMON, *common.DERIVED, *list(own)[: list(own).index(each.name)]])
            for each in fields
        ),
    ]
    for functions, known in readers:
        for function in filter(None, functions):
            _check(function, known, own)
    for name in set(op._strategies) - {*common.COMMON[1:], *op.own_fields}:
        raise SweepError(f"strategies: {unknown('field', name, [*common.COMMON[1:], *op.own_fields])}")
    callbacks: list[Callback] = [*op._callbacks(), *(each._work_out for each in fields if each._work_out)]
    # What makes an input's data is only known for a given case, and may read any field.
    unread = set() if op._declarations.inputs else set(op.own_fields)
    for name in sorted(unread - {name for each in callbacks for name in each.reads}):
        raise SweepError(f"none of its functions reads the field '{name}', which would be ignored. Name it in one")


def _check(function: Callback | Formula, known: list[str], own: Mapping[str, Field]) -> None:
    for name in function.reads:
        if name not in known:
            remedy = f"Add '{name}' to the op's fields." if name in own else unknown("name", name, known)
            raise SweepError(f"{function.label} reads '{name}', which it cannot. {remedy}")
    formula = function if isinstance(function, Formula) else Formula.of(function.function, function.label)
    for name in set(formula.reading(known).reads) - set(formula.reads):
        raise SweepError(f"{function.label} has a default for '{name}', which would stand in for its value. Remove it")
