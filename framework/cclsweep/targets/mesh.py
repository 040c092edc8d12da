"""The interface between the runner and a target. `TtnnMesh` and `EmulatedMesh` each implement it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from cclsweep.cases.built import Built
from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label
from cclsweep.cases.op import Operands
from cclsweep.cases.reference import Array
from cclsweep.cases.tensors import Mapper, TensorSpec
from cclsweep.machines.placement import RanAs
from cclsweep.targets.guards import Guard, Room

# A function that puts calls on the mesh's queue, and does not wait for them.
Enqueue = Callable[[], None]


class Mesh(Protocol):
    """An open mesh of devices, on which cases run one after another.

    A worker opens one for a placement, and gives it only cases of that placement. Each case goes through these steps:

    1. `guard`, if the target moves data. Then `prepare`, once for each call that may be in flight, and `upload` for
       each of its buffers.
    2. Any number of times: `upload` the inputs, `call`, `sync`, and then look at the output with `specs`, `labels` and
       `read`.
    3. `end_case`, even if a step raised, unless the fault is one after which the worker ends.

    Calls are asynchronous. An output is ready, and a hang shows, only after `sync`. No method has a deadline of its
    own: the worker is watched from outside, and killed.

    Tensors and outputs are the target's own objects, which the runner only hands back. Their memory is freed when the
    runner drops them. Devices are numbered row by row, from 0.

    A method raises `Unsupported` for a case that this target cannot run. The op's own faults are raised as ttnn raises
    them, and the runner tells their kind from the exception.
    """

    def host_bytes(self, case: Case) -> int:
        """Returns an estimate of the host memory that running and checking one call takes.

        It is asked before `prepare`, so it must not touch the devices. The runner refuses a case that would take too
        much, and gives a large one more time.
        """

    def prepare(self, case: Case) -> Operands:
        """Sets the mesh up for a case, and returns operands that have no tensors yet.

        It may be called several times for one case. Each time the operands have semaphores of their own, so that calls
        which are in flight together share none. Raises Unsupported if the target lacks something that the case needs.
        """

    def upload(self, spec: TensorSpec, arrays: Sequence[Array] | None, into: Any = None) -> Any:
        """Returns a tensor that has this spec on every device.

        arrays: What each device is to hold, in the dtype that `host_dtype` gives. They must not be changed. With None
            the tensor is only allocated, and may hold anything.
        into: A tensor of the same spec from an earlier upload. It is overwritten and returned, so that its address,
            which a trace has recorded, stays the same.
        """

    def label(self, tensor: Any, mapper: Mapper) -> None:
        """Says that an uploaded tensor was spread over the mesh by this mapper. It changes no data."""

    def call(self, case: Case, operands: Operands) -> Any:
        """Enqueues the case's call, and returns its output: all the tensors that the op gives.

        It must not wait for the devices, since bursts and timing depend on that. The output may come back in a later
        call as `operands.reused`.
        """

    def persistent(self, case: Case, operands: Operands) -> Any:
        """Allocates what the call keeps under `reuse_buffers` besides its output, or returns None if there is nothing.

        Later calls get it as `operands.persistent`.
        """

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> RanAs | None:
        """Calls `enqueue` once, which makes one call, and returns how that ran. None if the target cannot tell.

        Watching may slow the host, so no timed sample is taken this way.
        """

    def take_observed(self) -> Built | None:
        """Returns what only the worker can know of the last observed call, even one that raised, and forgets it.

        That is its program factories, and the kernels of the programs that it found in the cache.
        """

    def traced(self, enqueue: Enqueue) -> AbstractContextManager[Enqueue]:
        """Captures the calls that `enqueue` makes, without running them, and gives a function that replays them.

        The same calls must have run once already, since a capture can compile nothing. A replay is asynchronous as a
        call is. It reads and writes the tensors of the capture, which the runner keeps until the block ends and the
        trace is released.
        """

    def traces_that_fit(self) -> int | None:
        """Returns how many times the calls of the open trace would fit in one, or None if it cannot tell."""

    def sync(self) -> None:
        """Waits until every call that was enqueued has ended. After a hang it never returns."""

    def now(self) -> int:
        """Returns the nanoseconds on the target's clock. Only differences mean anything."""

    def device_time(self) -> int | None:
        """Returns the kernel nanoseconds since this was last asked, as the mean of the chips that ran any, or None."""

    def specs(self, output: Any) -> list[list[TensorSpec]]:
        """Returns, for each tensor of an output, what each device holds. It says what is there, not what was asked."""

    def labels(self, case: Case, output: Any) -> list[Label]:
        """Returns the `tensor_topology` of each tensor of an output."""

    def read(self, output: Any, number: int, device: int) -> Array:
        """Returns one device's array of the tensor that has this number, in an output or in a list of uploads.

        The array has the tensor's shape, with no padding, and the dtype that `host_dtype` gives. It is asked only of a
        target that moves data.
        """

    def guard(self, rooms: Sequence[Room], memories: Sequence[str]) -> list[Guard]:
        """Lays filled guards in the free part of some memories, with these rooms between them, in this order.

        It leaves out those that do not fit. It is never asked while a trace is open.
        """

    def l1_banks(self) -> int:
        """Returns how many cores hold an interleaved tensor. Fast dispatch may have taken some of the machine's."""

    def fill_guard(self, guard: Guard) -> None:
        """Gives a guard its `guard_words` again."""

    def read_guards(self, guards: Sequence[Guard]) -> list[Array]:
        """Returns what each guard holds, as `guard_words` gives it."""

    def intermediates(self) -> list[Room]:
        """Returns rooms for the tensors that the last observed call allocated and freed again."""

    def allocated(self) -> dict[str, int]:
        """Returns the bytes that are allocated in each bank, by memory. It must be quick, and not touch the devices."""

    def end_case(self) -> None:
        """Undoes what `prepare` did to the mesh, if anything. Compiled programs stay in the cache."""

    def clear_cache(self) -> None:
        """Drops every compiled program, and the semaphores that they hold."""

    def close(self) -> None:
        """Releases the devices. Nothing is called after it."""
