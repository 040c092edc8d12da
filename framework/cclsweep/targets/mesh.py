"""What running a case needs from a target."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Operands
from cclsweep.ccl.tensors import TensorSpec

# Replays a captured call, and returns its output.
Replay = Callable[[], Any]


class Mesh(Protocol):
    """Calls are asynchronous: an output is ready, and a hang shows, only after `sync`."""

    def now(self) -> int:
        """Nanoseconds on the target's clock."""

    def sync(self) -> None: ...

    def prepare(self, case: Case) -> Operands:
        """The operands but for the tensor. Raises Unsupported if the target lacks a feature."""

    def host_bytes(self, case: Case) -> int:
        """An estimate of the host memory that running and checking the case takes."""

    def upload(self, case: Case, inputs: Sequence[Array] | None, into: Any) -> Any:
        """The input tensor, written into `into` if that is one. With no inputs it is only allocated."""

    def call(self, case: Case, operands: Operands) -> Any: ...

    def traced(self, case: Case, operands: Operands) -> AbstractContextManager[Replay]: ...

    def specs(self, output: Any) -> list[list[TensorSpec]]:
        """For each output tensor, what each device holds."""

    def read(self, output: Any, number: int, device: int) -> Array: ...

    def device_time(self) -> int | None:
        """The slowest chip's kernel nanoseconds since this was last asked, or None where a chip has no data."""

    def forget_case(self) -> None: ...

    def close(self) -> None: ...
