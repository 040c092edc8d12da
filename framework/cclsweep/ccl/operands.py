"""An op declares each of its tensors with a `Tensor`, and its call gets the real ones as `Operands`."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from cclsweep.ccl.callback import Function
from cclsweep.ccl.tensors import ELEMENT_BYTES, Shape
from cclsweep.errors import SweepError, unknown

SAME, DIFFERENT = "same", "different"
_CHOICES = {
    "dtype": tuple(ELEMENT_BYTES),
    "layout": ("tile", "row_major"),
    "memory": ("input", "output", "dram", "l1"),
}


@dataclass(frozen=True, init=False)
class Tensor:
    """A tensor declares what each device holds of one input, buffer or output. What is left out is the case's.

    >>> Tensor([1, 1, 8, 2], dtype="uint32", layout="row_major").shape
    (1, 1, 8, 2)

    `memory` is "input" or "output" for that memory config of the case, or "dram" or "l1" for an interleaved one.
    By default an output has "output", and a buffer or a further input has "dram".

    `data` makes one device's input, in place of seeded random values. Its parameters name `shape` and `dtype`, which
    are this tensor's, `seed`, `turn`, `device`, or fields.

    `spread` says how an output lies across its group, which its `tensor_topology` must then say too: "same" on every
    device, "different" on each, or a dim, along which the devices hold consecutive parts.
    """

    shape: Sequence[int] | None = None
    _: KW_ONLY
    dtype: str | None = None
    layout: str | None = None
    memory: str | None = None
    data: Function | None = None
    spread: int | str | None = None

    # A suite makes a great many, and a frozen dataclass's own __init__ is slow.
    def __init__(
        self,
        shape: Sequence[int] | None = None,
        *,
        dtype: str | None = None,
        layout: str | None = None,
        memory: str | None = None,
        data: Function | None = None,
        spread: int | str | None = None,
    ) -> None:
        self.__dict__.update(shape=shape, dtype=dtype, layout=layout, memory=memory, data=data, spread=spread)
        self.__post_init__()

    def __post_init__(self) -> None:
        if self.shape is not None:
            self.__dict__["shape"] = shape = tuple(map(operator.index, self.shape))
            if not shape or min(shape) < 1:
                raise SweepError(f"a Tensor needs one or more positive sizes, not {shape}")
        for name, choices in () if self.dtype is self.layout is self.memory is None else _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise SweepError(unknown(name, str(getattr(self, name)), choices))
        if self.spread not in (None, SAME, DIFFERENT) and type(self.spread) is not int:
            raise SweepError(f"spread must be {SAME!r}, {DIFFERENT!r} or a dim, not {self.spread!r:.60}")


def scaled(shape: Sequence[int], dim: int, times: int = 1, over: int = 1) -> Shape:
    """Returns the shape with one dim multiplied or divided, though never to less than 1.

    >>> scaled((32, 64), -1, times=4)
    (32, 256)
    """
    sizes = list(shape)
    sizes[dim] = max(1, sizes[dim] * times // over)
    return tuple(sizes)


@dataclass(frozen=True)
class Operands:
    """Operands are the ttnn objects that a call works on, all made before the timer starts.

    >>> def call(ttnn, operands, dim):
    ...     return ttnn.reduce_scatter(operands.tensor, dim=dim, **operands.options(output_tensor=operands.reused))

    `inputs` and `buffers` are in the order declared, and `tensor` is the first input. `memory_config` is the one
    asked for the output. Under `reuse_buffers`, `reused` is what the last call returned, and `persistent` is what the
    op's function of that name made. Otherwise, and in the first call, both are None.
    """

    tensor: Any
    memory_config: Any
    semaphores: Any
    reused: Any = None
    buffers: Sequence[Any] = ()
    _further_inputs: Sequence[Any] = ()
    persistent: Any = None
    _sub_device: Any = None
    _routing: Mapping[str, Any] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Any]:
        return [self.tensor, *self._further_inputs]

    def options(self, *names: str, **others: Any) -> dict[str, Any]:
        """Returns the keywords that the case's fields give, or just those named, with `others` added.

        They are `cluster_axis`, `num_links`, `topology`, `memory_config`, `subdevice_id`, `dtype`, and the three
        tuning numbers. Any that is unset, or None, is left out, so that ttnn's own default serves.
        """
        shared = {**self._routing, "subdevice_id": self._sub_device, "memory_config": self.memory_config}
        for name in set(names) - set(shared):
            raise SweepError(unknown("option", name, shared))
        chosen = {name: shared[name] for name in names or shared} | others
        return {name: value for name, value in chosen.items() if value is not None}
