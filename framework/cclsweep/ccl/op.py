"""What the definition of a collective holds, and the list of those in ops/."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from cclsweep.ccl.tensors import Shape
from cclsweep.space.rules import Rule

if TYPE_CHECKING:
    from cclsweep.ccl.case import Case

Array = NDArray[Any]
# Part of a device's right answer: which output, along which dim, from which index, whose data (None for a sum),
# and the values. Answers come in pieces so that a large one is never built whole.
Piece = tuple[int, int, int, int | None, Array]
Pieces = Iterator[Piece]


class Operands(NamedTuple):
    """ttnn objects that are made before the timer starts."""

    tensor: Any
    memory_config: Any
    semaphores: Any
    # The last output, when buffers are reused.
    reused: Any = None


Call = Callable[[Any, Operands, "Case"], Any]


def same_shape(shape: Shape, _devices: int, _dim: int, _concat_dim: int) -> Shape:
    return shape


def each_sends_its_share(devices: int) -> float:
    return (devices - 1) / devices


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    # By api, the default first. Each is called with (ttnn, operands, case).
    calls: Mapping[str, Call]
    # Called with a group's inputs, a position in the group, and the fields that its other parameters name.
    # `repro` prints its source, so it may use numpy and nothing else.
    reference: Callable[..., Pieces]
    output_shape: Callable[[Shape, int, int, int], Shape] = same_shape
    bus_factor: Callable[[int], float] = each_sends_its_share
    rules: Sequence[Rule] = ()
    topology: str | None = None
    # The apis that take num_links and topology and obey them.
    honours_links: tuple[str, ...] = ("public", "async")
    reduces: bool = False
    uses_dim: bool = True
    output_per_device: bool = False
    # Fields that no other op has.
    own_fields: tuple[str, ...] = ()
    semaphores: int = 0


def scaled(shape: Shape, dim: int, times: int = 1, over: int = 1) -> Shape:
    sizes = list(shape)
    sizes[dim] = max(1, sizes[dim] * times // over)
    return tuple(sizes)


def given(**arguments: Any) -> dict[str, Any]:
    """The arguments that have a value, so that ttnn's own defaults serve for the rest."""
    return {name: value for name, value in arguments.items() if value is not None}


def topology_of(ttnn: Any, case: "Case") -> Any:
    return ttnn.Topology.Ring if case.topology == "ring" else ttnn.Topology.Linear


def routing(ttnn: Any, operands: Operands, case: "Case") -> dict[str, Any]:
    """The keyword arguments that most collectives share."""
    return given(
        cluster_axis=case.axis,
        num_links=None if case.num_links == "auto" else case.num_links,
        topology=topology_of(ttnn, case),
        memory_config=operands.memory_config,
    )


@cache
def all_ops() -> dict[str, Op]:
    package = importlib.import_module("cclsweep.ccl.ops")
    modules = (importlib.import_module(f"{package.__name__}.{m.name}") for m in pkgutil.iter_modules(package.__path__))
    return {op.name: op for module in modules for op in vars(module).values() if isinstance(op, Op)}
