"""This module draws collective cases, each field from its own strategy."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from hypothesis import strategies as st

from cclsweep.ccl.callback import Callback
from cclsweep.ccl.common_fields import COMMON
from cclsweep.ccl.derived import Resolved
from cclsweep.ccl.field import Field
from cclsweep.ccl.field_values import bounded
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import Op
from cclsweep.ccl.operands import scaled
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.explore.simplify import refitted
from cclsweep.space.origins import located
from cclsweep.space.values import Values

# A strategy that reads one of these derived names needs these fields to have been drawn.
_DRAWN_FROM = {"rank": ("shape",), "num_devices": ("mesh", "cluster_axis")}


@st.composite
def cases(draw: st.DrawFn, ops: Sequence[str], machine: Machine) -> Values:
    op, fields = current().op(draw(st.sampled_from(ops))), current().fields
    values: Values = {"op": op.name}
    waiting = [name for name in fields if name in (*COMMON[1:], *op.own_fields)]

    def settle(name: str) -> None:
        """Draws a field, after those that its strategy reads."""
        if name in waiting:
            waiting.remove(name)
            strategy = op._strategies.get(name, fields[name]._strategy)
            for read in strategy.reads if strategy else ():
                for needed in _DRAWN_FROM.get(read, (read,)):
                    settle(needed)
            values[name] = _drawn(draw, op, fields[name], Resolved(values, machine))

    while waiting:
        settle(waiting[0])
    return refitted(_divisible(values, op, machine), shard_too=True)


def _drawn(draw: st.DrawFn, op: Op, field: Field, names: Mapping[str, Any]) -> Any:
    strategy = op._strategies.get(field.name, field._strategy)
    if strategy is None:
        return draw(st.sampled_from(field.choices)) if field.choices else field.default
    return field.parse(draw(_built(strategy, *strategy.arguments(names).values())))


# Building a strategy costs far more than drawing from it.
@lru_cache(maxsize=1024, typed=True)
def _built(strategy: Callback, *values: Any) -> st.SearchStrategy[Any]:
    try:
        found: st.SearchStrategy[Any] = strategy(dict(zip(strategy.reads, values, strict=True)), st)
        found.validate()
    except Exception as error:
        raise SweepError(f"{strategy.label} must return one of Hypothesis's strategies: {located(error)}") from None
    return found


def _divisible(values: Values, op: Op, machine: Machine) -> Values:
    """Returns the case with one dim multiplied by the size of the group, if the op's rules then stop refusing it."""
    devices, shape = Resolved(values, machine)["num_devices"], values["shape"]
    shapes = [shape, *(bounded(scaled(shape, dim, times=devices)) for dim in reversed(range(len(shape))))]
    refusals = [rule for rule in op.rules if rule.stage.kind == "invalid"]

    def is_refused(case: Values) -> bool:
        names = Resolved(case, machine)
        try:
            return any(all(each(*map(names.__getitem__, each.reads)) for each in rule.conditions) for rule in refusals)
        except SweepError:
            return True  # an op's rule may count on the built-in ones, which have not been applied yet

    return next((case for case in (values | {"shape": each} for each in shapes) if not is_refused(case)), values)
