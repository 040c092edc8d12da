"""This module reads the suites of a tt-metal sweep module."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from cclsweep.errors import SweepError
from cclsweep.space.axis import Axis, EmptyAxis, as_declared, bounded, drain
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.origins import blaming_the_user
from cclsweep.space.rules import Rule, Stage, known_failure
from cclsweep.space.space import Space

_DEFAULT_TIMEOUT = 30
# An op's own way of failing. A crash, a hang or a mistake in the module is never what an xfail suite meant.
_XFAIL = known_failure("the suite's name starts with xfail", matching=r"^(mismatch|error|oom_l1|oom_dram):")


def spaces(module: ModuleType, warn: Callable[[str], object]) -> dict[str, Space]:
    """Returns each suite of a module's `parameters`, by name. Call it once, since it spends their generators."""
    parameters = getattr(module, "parameters", {})
    if not isinstance(parameters, Mapping) or not all(isinstance(axes, Mapping) for axes in parameters.values()):
        raise SweepError("`parameters` must be a dict of suites, each a dict of axes: {'suite': {'dim': [2, 3]}}")
    if parameters and not callable(getattr(module, "run", None)):
        raise SweepError("it has `parameters` but no function `run`. Define run(<the axes>, *, device)")
    found, drained = {}, []
    for name, axes in parameters.items():
        if str(name) in found:
            raise SweepError(f"two suites are named '{name}'. Rename one")
        with blaming_the_user(f"suite '{name}'"):  # its generators and its values' __repr__ run here
            # Held here, or a suite that is left out would take a shared generator's values from the next.
            lazy = [(f"axis '{key}'", values) for key, values in axes.items() if isinstance(values, Iterator)]
            drained += [drain(values, partial(bounded, label)) for label, values in lazy]
            try:
                found[str(name)] = _space(module, str(name), axes)
            except EmptyAxis as error:
                # tt-metal's modules empty an axis to switch a suite off on machines that cannot run it.
                warn(f"suite '{name}' is left out: {error}")
    return found


def _space(module: ModuleType, name: str, declared: Mapping[str, Any]) -> Space:
    made = [Axis.declare(key, values, as_declared, drop_duplicates=True) for key, values in declared.items()]
    names = tuple(each for axis in made for each in axis.names)
    axes = [axis.reading(names) for axis in made]
    rules = [_XFAIL] if name.lower().startswith("xfail") else []
    if invalidate := getattr(module, "invalidate_vector", None):
        rules.append(_invalidating(invalidate, name, names))
    return Space(axes, rules, Namespace())


def _invalidating(invalidate: Callable[[dict[str, Any]], Any], suite: str, names: Sequence[str]) -> Rule:
    def reason(*values: Any) -> str | None:
        invalid, why = invalidate({"suite_name": suite} | dict(zip(names, map(fresh, values), strict=True)))
        return str(why or "invalidate_vector gave no reason") if invalid else None

    return Rule(Stage.INVALID, None, (Formula(reason, tuple(names), "invalidate_vector", invalidate),))


def fresh(value: Any) -> Any:
    """Returns a copy of the containers, with the same objects in them, since modules edit the shapes they get."""
    if type(value) in (list, tuple, set):
        return type(value)(map(fresh, value))
    return {key: fresh(item) for key, item in value.items()} if type(value) is dict else value


def timeout(module: ModuleType) -> float:
    """Returns the seconds that a module allows each call."""
    seconds = getattr(module, "TIMEOUT", _DEFAULT_TIMEOUT)
    if type(seconds) not in (int, float) or not seconds > 0:
        raise SweepError(f"TIMEOUT must be a positive number of seconds, not {seconds!r}")
    return float(seconds)
