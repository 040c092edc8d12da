"""The emulator: a NumPy model of the mesh. It tests suites and the checker, and says nothing about ttnn.

A tensor is held as the pages that each device's cores would hold. Every op is carried out in the same way:

1. Each input's pages step from chip to chip, over the links of the ring or the line, until every chip of the group has
   them all.
2. The op's model says what each chip keeps. With no model the reference does, so a reference whose values are wrong
   agrees with itself here.
3. That is cut into the output's pages. A bfloat16 output is rounded first.

As on a device, a call is only queued, and does its work when the mesh is synced. faults.py lists what can be made to go
wrong on the way.

A tensor has no address. Guards are planned as on an empty chip, and a fault writes to one by where that plan puts it.

The clock is made up, so that timing can be tested without noise. A call takes LAUNCH_NS. Each hop adds HOP_NS, and the
time that one input's bytes take at the links' peak.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, expected_labels
from cclsweep.cases.common_fields import COMMON
from cclsweep.cases.data import host_dtype
from cclsweep.cases.op import SAME, Operands
from cclsweep.cases.reference import Array, region_of
from cclsweep.cases.symbol import Unwritable
from cclsweep.cases.tensors import ELEMENT_BYTES, Mapper, TensorSpec, flat_shape
from cclsweep.errors import MachineError, SweepError, Unsupported
from cclsweep.machines.placement import Placement
from cclsweep.marks.collective import mark_of
from cclsweep.space.formula import located
from cclsweep.space.values import Values, show_all
from cclsweep.targets import faults
from cclsweep.targets.guards import Guard, Room, guard_words, plan_guards
from cclsweep.targets.mesh import Enqueue
from cclsweep.targets.paging import Paging
from cclsweep.targets.testbed import Testbed

LAUNCH_NS = 5000
HOP_NS = 1000

# A tensor's pages, by device.
Pages = dict[int, Array]
# One device's pages on their way: a share of them for each link.
Lanes = list[Array]


@dataclass
class EmulatedTensor:
    """A tensor on the mesh. A device that has no pages has never been written, and reads as zeros."""

    spec: TensorSpec
    # Each upload puts a new dict here, so the same dict means the same data.
    pages: Pages = field(default_factory=dict)


class _FinishedCall(NamedTuple):
    """A call that was carried out. The samples of --perf repeat one call, which need not be carried round again."""

    inputs: list[Pages]
    outputs: list[Pages]
    hops: int

    def had_inputs(self, inputs: list[EmulatedTensor]) -> bool:
        return all(tensor.pages is pages for tensor, pages in zip(inputs, self.inputs, strict=True))


class EmulatedMesh:
    """The `Mesh` of the emulator. That protocol says what each public method does."""

    def __init__(self, testbed: Testbed, placement: Placement) -> None:
        if faults.machine_is_broken():
            chips = len(testbed.machine.chips)
            raise MachineError(f"found {chips * 5 // 8} chips, and a {testbed.machine.title} has {chips}")
        if faults.refuses_mesh(placement):
            raise RuntimeError("the mesh could not fit in the discovered physical topology (injected)")
        self._machine = testbed.machine
        self._devices = prod(placement.mesh)
        self._leaked_bytes = 0
        self._clock = 0
        self._has_overflowed_a_trace = False
        self._queue: list[Callable[[], None]] = []
        # The program cache: by key, the fields of the case that compiled the program.
        self._programs: dict[str, Values] = {}

        # The rest belongs to the current case.
        self._faults: set[str] = set()
        self._guards: list[Guard] = []
        self._calls = 0
        self._last_call: _FinishedCall | None = None
        # For `stale`, the first input of the first call. For `race`, that of the latest call since a sync.
        self._stale_input: EmulatedTensor | None = None
        self._unsynced_input: EmulatedTensor | None = None

    def host_bytes(self, case: Case) -> int:
        inputs = [_float32_bytes(spec) for spec in case.tensors.inputs]
        outputs = [_float32_bytes(spec) for spec in case.tensors.outputs]
        # It allows for four copies of every device's inputs, and for four more of the output that is being worked on.
        return case.mesh_size * (4 * sum(inputs) + sum(outputs)) + 4 * max(outputs)

    def prepare(self, case: Case) -> Operands:
        if "single_bank" in (case.source.memory.layout, case.result.memory.layout):
            raise Unsupported("the emulator has no single-bank layout")
        mark = mark_of(case.values, case.machine)
        if mark.kind == "invalid":
            raise RuntimeError(f"the emulator refuses this case: {mark.reason}")
        _try_on_symbols(case)
        self._faults = faults.faults_for(case)
        self._compile(case)
        return Operands(tensor=None, memory_config=None, semaphores=[])

    def _compile(self, case: Case) -> None:
        """Caches the case's program. With a key that ignores a field, it may get another's, which writes nothing."""
        params = {name: case.names[name] for name in (*COMMON, *case.collective.own_fields)}
        in_key = {name: value for name, value in params.items() if faults.cache_ignores(name) not in self._faults}
        key = show_all(in_key)
        if key not in self._programs:
            if "small_cache" in self._faults and len(self._programs) >= faults.SMALL_CACHE:
                faults.fail_call({"oom"})
            self._programs[key] = params
        if self._programs[key] != params:
            self._faults.add("zeros")

    def upload(
        self, spec: TensorSpec, arrays: Sequence[Array] | None, into: EmulatedTensor | None = None
    ) -> EmulatedTensor:
        tensor = into or EmulatedTensor(spec)
        paging = Paging(spec)
        tensor.pages = {device: paging.write(array) for device, array in enumerate(arrays or ())}
        return tensor

    def label(self, tensor: EmulatedTensor, mapper: Mapper) -> None:
        return None  # see `labels`

    def call(self, case: Case, operands: Operands) -> list[EmulatedTensor]:
        outputs: list[EmulatedTensor] | None = operands.reused
        if not outputs:
            outputs = [EmulatedTensor(faults.spoil_spec(self._faults, spec)) for spec in case.tensors.outputs]
        self._queue.append(lambda: self._execute(case, operands.inputs, outputs))
        return outputs

    def persistent(self, case: Case, operands: Operands) -> None:
        return None

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> None:
        enqueue()

    def take_observed(self) -> None:
        return None

    @contextmanager
    def traced(self, enqueue: Enqueue) -> Iterator[Enqueue]:
        already_queued = len(self._queue)
        enqueue()
        captured = self._queue[already_queued:]
        del self._queue[already_queued:]
        self._has_overflowed_a_trace |= "small_trace" in self._faults and len(captured) > faults.SMALL_TRACE
        if self._has_overflowed_a_trace:
            raise RuntimeError("Creating trace buffers of size 2B, but only 1B is allocated (injected)")
        yield lambda: self._queue.extend(captured)

    def traces_that_fit(self) -> int | None:
        return None

    def sync(self) -> None:
        while self._queue:
            execute = self._queue.pop(0)
            execute()
        self._unsynced_input = None
        if "slow_sync" in self._faults:
            self._clock += faults.SLOW_SYNC_NS

    def now(self) -> int:
        return self._clock

    def device_time(self) -> int | None:
        if "unreadable_profiler" in self._faults:
            raise RuntimeError("the profiler's buffers are full (injected)")
        return None

    def specs(self, output: list[EmulatedTensor]) -> list[list[TensorSpec]]:
        return [[tensor.spec] * self._devices for tensor in output]

    def labels(self, case: Case, output: list[EmulatedTensor]) -> list[Label]:
        # No ttnn is here to label an output, so only a fault gives a wrong one.
        if "wrong_label" in self._faults:
            return [[SAME, SAME]] * len(output)
        return expected_labels(case)

    def read(self, output: list[EmulatedTensor], number: int, device: int) -> Array:
        tensor = output[number]
        if device not in tensor.pages:
            return _zeros(tensor.spec)
        return Paging(tensor.spec).read(tensor.pages[device])

    def guard(self, rooms: Sequence[Room], memories: Sequence[str]) -> list[Guard]:
        arch = self._machine.arch
        sizes = {"L1": arch.l1_bytes_per_core, "DRAM": arch.dram_bytes_per_bank}
        planned = plan_guards(rooms, {memory: [(0, sizes[memory])] for memory in memories})
        # One bank stands for them all.
        self._guards = [guard._replace(tensor=guard_words(guard, (self._devices, 1))) for guard in planned]
        return self._guards

    def l1_banks(self) -> int:
        return prod(self._machine.cores)

    def fill_guard(self, guard: Guard) -> None:
        guard.tensor[:] = guard_words(guard, guard.tensor.shape)

    def read_guards(self, guards: Sequence[Guard]) -> list[Array]:
        return [guard.tensor for guard in guards]

    def intermediates(self) -> list[Room]:
        return []

    def allocated(self) -> dict[str, int]:
        return {"L1": self._leaked_bytes}

    def end_case(self) -> None:
        self._queue.clear()
        self._guards = []
        self._calls = 0
        self._last_call = None
        self._stale_input = None
        self._unsynced_input = None

    def clear_cache(self) -> None:
        self._programs.clear()

    def close(self) -> None:
        self.end_case()

    def _execute(self, case: Case, inputs: list[EmulatedTensor], outputs: list[EmulatedTensor]) -> None:
        """Does the work of one queued call."""
        faults.fail_call(self._faults)
        self._inject_side_effects()
        self._calls += 1
        first_input = self._stale_or(inputs[0])
        sent = [self._raced(first_input), *inputs[1:]]

        call = self._last_call
        if call and call.had_inputs(sent) and "wears_out" not in self._faults:
            for output, pages in zip(outputs, call.outputs, strict=True):
                output.pages = dict(pages)
        else:
            hops = self._carry_out(case, sent, outputs)
            call = _FinishedCall([tensor.pages for tensor in sent], [dict(output.pages) for output in outputs], hops)
            self._last_call = call

        if "clobber_input" in self._faults:
            first_input.pages[0] = np.zeros_like(first_input.pages[0])
        self._clock += self._duration(case, sent[0].pages[0].size, call.hops)

    def _inject_side_effects(self) -> None:
        if "fills_l1" in self._faults and any(guard.memory == "L1" for guard in self._guards):
            faults.fail_call({"oom"})
        if "leak" in self._faults:
            self._leaked_bytes += faults.LEAKED_BYTES
        for guard in self._guards:
            faults.spoil_guard(self._faults, guard)

    def _stale_or(self, first_input: EmulatedTensor) -> EmulatedTensor:
        """Returns the tensor that a call reads. With `stale` that is what the first call read."""
        if "stale" not in self._faults:
            return first_input
        if self._stale_input is None:
            self._stale_input = EmulatedTensor(first_input.spec, first_input.pages)
        return self._stale_input

    def _raced(self, first_input: EmulatedTensor) -> EmulatedTensor:
        """Returns the tensor that a call sends. With `race` the last chip is still sending for the call before."""
        earlier = self._unsynced_input
        self._unsynced_input = first_input
        if "race" not in self._faults or earlier is None:
            return first_input
        last = self._devices - 1
        return EmulatedTensor(first_input.spec, first_input.pages | {last: earlier.pages[last]})

    def _duration(self, case: Case, elements: int, hops: int) -> int:
        bytes_per_link = elements * ELEMENT_BYTES[case.source.dtype] / case.links
        hop_ns = HOP_NS + bytes_per_link / case.machine.arch.link_bytes_per_second * 1e9
        nanoseconds = LAUNCH_NS + hops * hop_ns
        if "slow" in self._faults:
            nanoseconds *= faults.SLOW_FACTOR
        return round(nanoseconds)

    def _carry_out(self, case: Case, inputs: list[EmulatedTensor], outputs: list[EmulatedTensor]) -> int:
        """Fills the outputs, and returns how many hops that took."""
        is_worn_out = "wears_out" in self._faults and self._calls > faults.CALLS_BEFORE_WEAR
        pagings = [Paging(tensor.spec) for tensor in inputs]
        hops = 0
        answering = []
        for group in case.groups:
            deliveries = []
            for tensor in inputs:
                held = [tensor.pages[device] for device in group]
                deliveries.append(_circulate(held, case.is_ring, case.links))
            hops = deliveries[0].hops
            if is_worn_out:
                continue
            for position in range(len(group)):
                received = []
                for paging, delivery in zip(pagings, deliveries, strict=True):
                    received.append([paging.read(pages) for pages in delivery.pages_at(position)])
                if self._write_outputs(case, received, group, position, outputs):
                    answering.append(group[position])
        if "drop_page" in self._faults and answering:
            for output in outputs:
                output.pages[max(answering)][0] = 0
        return hops

    def _write_outputs(
        self, case: Case, received: list[list[Array]], group: list[int], position: int, outputs: list[EmulatedTensor]
    ) -> bool:
        """Writes what one device keeps of the arrays that it received, which are by input and then by source.

        Returns whether any of it is defined.
        """
        device = group[position]
        is_last_device = device == self._devices - 1
        received = [faults.spoil_received(self._faults, received[0], position, is_last_device), *received[1:]]

        specs = case.tensors.outputs
        arrays = [_zeros(spec) for spec in specs]
        has_answer = False
        for piece in case.expected(received, group, position, model=True):
            has_answer |= bool(np.any(piece.defined))
            np.copyto(arrays[piece.output][region_of(piece)], piece.values, casting="unsafe", where=piece.defined)

        for output, spec, array in zip(outputs, specs, arrays, strict=True):
            held = _nearest_bfloat16(array) if spec.dtype == "bfloat16" else array
            output.pages[device] = faults.spoil_pages(self._faults, Paging(spec).write(held), spec)
        return has_answer


def _try_on_symbols(case: Case) -> None:
    """Runs the op's call function. No ttnn is here to call, but a mistake in its own Python can still be found."""
    try:
        case.handles_statements()
        case.statements(reusing=case.reuse_buffers)
    except Unwritable:
        pass  # it needs a value that only ttnn has, which is no mistake
    except Exception as error:
        raise SweepError(f"the {case.api} call of {case.collective.name}: {located(error)}") from error


class _Delivery(NamedTuple):
    """One input, once every chip of a group has all of it."""

    # By position, and then by source.
    lanes: list[dict[int, Lanes]]
    hops: int

    def pages_at(self, position: int) -> Iterator[Array]:
        """Yields the pages that a chip has from each source, in the order of the sources."""
        for source in range(len(self.lanes)):
            yield np.concatenate(self.lanes[position][source])


def _circulate(held: Sequence[Array], is_ring: bool, links: int) -> _Delivery:
    """Sends each chip's pages both ways. In each hop, every chip passes on what it got in the hop before."""
    size = len(held)
    lanes = [{chip: np.array_split(pages, links)} for chip, pages in enumerate(held)]
    # Each is a chip, a direction, and the source whose pages the chip is about to pass on.
    moving = [(chip, direction, chip) for chip in range(size) for direction in (1, -1)]
    hops = 0
    while any(len(by_source) < size for by_source in lanes):
        arrived = []
        for chip, direction, source in moving:
            neighbour = (chip + direction) % size if is_ring else chip + direction
            if 0 <= neighbour < size and source not in lanes[neighbour]:
                lanes[neighbour][source] = lanes[chip][source]
                arrived.append((neighbour, direction, source))
        moving = arrived
        hops += 1
    return _Delivery(lanes, hops)


def _nearest_bfloat16(array: Array) -> Array:
    """Rounds float32 values, with ties to even, so that an answer which a chip could not hold does not pass."""
    bits = array.view(np.uint32)
    is_odd = (bits >> 16) & 1
    rounded: Array = (bits + np.uint32(0x7FFF) + is_odd) & np.uint32(0xFFFF0000)
    return rounded.view(np.float32)


def _zeros(spec: TensorSpec) -> Array:
    return np.zeros(spec.shape, host_dtype(spec.dtype))


def _float32_bytes(spec: TensorSpec) -> int:
    return 4 * prod(flat_shape(spec.shape, spec.layout, spec.tile))
