"""A space is a suite's axes and rules, checked against each other."""

import graphlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from cclsweep.errors import SweepError, unknown
from cclsweep.space.axis import Axis
from cclsweep.space.formula import Formula, Namespace
from cclsweep.space.rules import Rule


@dataclass(frozen=True)
class Space:
    """A space holds all that is needed to expand a suite for one machine. A mistake in it is a SweepError."""

    axes: Sequence[Axis]
    rules: Sequence[Rule]
    namespace: Namespace
    # Axes that only feed dependent axes. They are stored and covered, but are no part of a vector or its id.
    helpers: Collection[str] = ()
    # The reasons of the rules that the suite itself declares, each of which should mark something.
    own_reasons: Collection[str] = ()
    # These tell its author of something that may not be meant.
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not self.axes:
            raise SweepError("there are no axes. Declare one, such as axes={'dim': [2, 3]}")
        for name, times in Counter(self.names).items():
            if times > 1:
                raise SweepError(f"axis '{name}' is declared twice. Keep one")
        for axis in self.axes:
            _check_reads([axis.formula] if axis.formula else [], self.names)
        for rule in self.rules:
            if not isinstance(rule, Rule):
                raise SweepError(f"{rule!r} is not a rule. Use invalid, must_reject, known_failure or quarantine")
            _check_reads(rule.conditions, [*self.names, *self.namespace.names()])
        self.linked_axes()

    @property
    def names(self) -> list[str]:
        return [name for axis in self.axes for name in axis.names]

    def linked_axes(self) -> list[Axis]:
        """Returns the dependent axes and all that they read, each after its inputs."""
        position = {name: index for index, axis in enumerate(self.axes) for name in axis.names}
        inputs = {
            i: [position[name] for name in axis.formula.reads] for i, axis in enumerate(self.axes) if axis.formula
        }
        try:
            return [self.axes[index] for index in graphlib.TopologicalSorter(inputs).static_order()]
        except graphlib.CycleError as error:
            cycle = " -> ".join(self.axes[index].label for index in error.args[1])
            raise SweepError(f"dependent axes form a cycle: {cycle}. List the values of one of them") from None

    def free_axes(self) -> list[Axis]:
        """Returns the other axes, longest first: short axes then vary within a block, where rules share their work."""
        linked = {axis.names for axis in self.linked_axes()}
        return sorted((axis for axis in self.axes if axis.names not in linked), key=lambda axis: -axis.length())


def _check_reads(formulas: Iterable[Formula], known: Sequence[str]) -> None:
    for formula in formulas:
        for name in formula.reads:
            if name not in known:
                raise SweepError(f"{formula.label} reads an {unknown('axis', name, known)}")
