"""A mesh is what running a case needs from a target."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label
from cclsweep.cases.op import Operands
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import TensorSpec
from cclsweep.machines.placement import RanAs

# This puts calls on the mesh's queue, and does not wait for them.
Enqueue = Callable[[], None]


class Mesh(Protocol):
    """A mesh runs calls asynchronously: an output is ready, and a hang shows, only after `sync`."""

    def now(self) -> int:
        """Returns nanoseconds on the target's clock."""

    def sync(self) -> None: ...

    def prepare(self, case: Case) -> Operands:
        """Returns operands with semaphores of their own, and no tensors. It may raise Unsupported."""

    def host_bytes(self, case: Case) -> int:
        """Returns an estimate of the host memory that running and checking one call takes."""

    def upload(self, spec: TensorSpec, arrays: Sequence[Array] | None, into: Any = None) -> Any:
        """Returns a tensor of one array for each device, in `into` if given. With no arrays it is only allocated."""

    def call(self, case: Case, operands: Operands) -> Any: ...

    def persistent(self, case: Case, operands: Operands) -> Any:
        """Returns what the call keeps under `reuse_buffers`, besides its output."""

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> RanAs | None:
        """Makes the call that `enqueue` makes, and returns how it ran, if the target can tell."""

    def traced(self, enqueue: Enqueue) -> AbstractContextManager[Enqueue]:
        """Captures the calls that `enqueue` makes, without running them, and gives a function that replays them."""

    def specs(self, output: Any) -> list[list[TensorSpec]]:
        """Returns, for each output tensor, what each device holds."""

    def labels(self, case: Case, output: Any) -> list[Label]:
        """Returns the `tensor_topology` of each output tensor."""

    def read(self, output: Any, number: int, device: int) -> Array: ...

    def device_time(self) -> int | None:
        """Returns the slowest chip's kernel nanoseconds since this was last asked, or None where a chip has no data."""

    def end_case(self) -> None:
        """Undoes what `prepare` did to the mesh."""

    def clear_cache(self) -> None:
        """Drops every compiled program, and the semaphores that they hold."""

    def close(self) -> None: ...
