"""The emulator is a NumPy model of the mesh. It tests suites and the checker, and says nothing about ttnn.

Every op is carried the same way: each input's pages step from chip to chip, over the links, until every chip of
the group has them all. The op's model then says what each chip keeps. With no model the reference does, so
that a reference whose values are wrong agrees with itself here.

The emulator holds a tensor as the pages that each core would hold.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, wanted_labels
from cclsweep.cases.common_fields import COMMON
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.data import host_dtype
from cclsweep.cases.op import SAME, Operands
from cclsweep.cases.reference import Array, region_of
from cclsweep.cases.symbol import Unwritable
from cclsweep.cases.tensors import ELEMENT_BYTES, TILE, TensorSpec, ceil_div, flat_shape, round_up, shard_slots
from cclsweep.errors import MachineError, SweepError, Unsupported
from cclsweep.marks.collective import mark_of
from cclsweep.space.formula import located
from cclsweep.space.values import Values, show_all
from cclsweep.targets.faults import CALLS_BEFORE_WEAR, SMALL_CACHE, faults_for, ignoring, machine_is_broken, strike
from cclsweep.targets.mesh import Enqueue
from cclsweep.targets.testbed import Testbed


class Paging:
    """A paging converts between an array and its pages, core after core. An interleaved tensor counts as one shard."""

    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._flat = flat_shape(spec.shape, spec.layout)
        high, wide = spec.memory.shard_shape or self._flat
        page = (TILE, TILE) if spec.layout == "tile" else (1, wide)
        down, across = ceil_div(self._flat[0], high), ceil_div(self._flat[1], wide)
        self._split = (down, high // page[0], page[0], across, wide // page[1], page[1])
        self._core_order = self._cores(down, across).argsort()

    def _cores(self, down: int, across: int) -> Array:
        """Returns the core of each shard, as its place among the grid's cores taken row by row."""
        _, layout, _, grid, orientation = self._spec.memory
        if not grid:
            return np.zeros(1, int)
        slots = (np.arange(down)[:, None] * shard_slots(layout, grid, orientation)[1] + np.arange(across)).ravel()
        cores = CoreSet.parse(grid)
        place = {core: number for number, core in enumerate(cores)}
        return np.asarray(np.array([place[core] for core in cores.in_order(orientation)])[slots])

    def write(self, array: Array) -> Array:
        if self._spec.layout == "tile":
            array = np.atleast_2d(array)
            array = _padded(array, [round_up(size, TILE) for size in array.shape[-2:]])
        down, page_rows, high, across, page_columns, wide = self._split
        whole = _padded(array.reshape(self._flat), [down * page_rows * high, across * page_columns * wide])
        shards = whole.reshape(self._split).transpose(0, 3, 1, 4, 2, 5).reshape(down * across, -1)
        return np.reshape(shards[self._core_order], (-1, high * wide))

    def read(self, pages: Array) -> Array:
        down, page_rows, high, across, page_columns, wide = self._split
        shards = pages.reshape(down * across, -1)[self._core_order.argsort()]
        whole = shards.reshape(down, across, page_rows, page_columns, high, wide).transpose(0, 2, 4, 1, 3, 5)
        flat: Array = whole.reshape(down * page_rows * high, -1)[: self._flat[0], : self._flat[1]]
        *outer, rows, columns = (1, *self._spec.shape)
        return flat.reshape(*outer, -1, self._flat[1])[..., :rows, :columns].reshape(self._spec.shape)


def _padded(array: Array, last_two: list[int]) -> Array:
    extra = [(0, size - had) for size, had in zip(last_two, array.shape[-2:], strict=True)]
    return np.pad(array, [(0, 0)] * (array.ndim - 2) + extra) if any(after for _, after in extra) else array


LAUNCH_NS, HOP_NS, SLOW_SYNC_NS = 5000, 1000, 2000


@dataclass
class Tensor:
    """An emulated tensor is its pages on each device."""

    spec: TensorSpec
    # By device.
    pages: dict[int, Array] = field(default_factory=dict)


@dataclass
class _Carried:
    """This is the last call that was worked out: the pages of its inputs, its hops, and the pages of its outputs."""

    sent: list[dict[int, Array]]
    hops: int
    kept: list[dict[int, Array]]


class EmulatedMesh:
    """An emulated mesh follows the `Mesh` protocol. A call does its work only when the mesh is synced."""

    def __init__(self, settings: Testbed) -> None:
        if machine_is_broken():
            chips = len(settings.machine.chips)
            raise MachineError(f"found {chips * 5 // 8} chips, and a {settings.machine.title} has {chips}")
        self._clock = 0
        self._queue: list[Callable[[], None]] = []
        self._faults: set[str] = set()
        self._devices = self._calls = 0
        self._first_input: Tensor | None = None
        # These are the first input of the last call since a sync, and the cases whose programs are cached, by key.
        self._unsynced: Tensor | None = None
        self._programs: dict[str, Values] = {}
        self._last: _Carried | None = None

    def now(self) -> int:
        return self._clock

    def sync(self) -> None:
        while self._queue:
            self._queue.pop(0)()
        self._unsynced = None
        self._clock += SLOW_SYNC_NS if "slow_sync" in self._faults else 0

    def prepare(self, case: Case) -> Operands:
        if "single_bank" in (case.source.memory.layout, case.result.memory.layout):
            raise Unsupported("the emulator has no single-bank layout")
        mark = mark_of(case.values, case.machine)
        if mark.kind == "invalid":
            raise RuntimeError(f"the emulator refuses this case: {mark.reason}")
        try:
            # No ttnn is here to call, but a mistake in the call's own Python can still be found.
            with suppress(Unwritable):
                case.statements(reusing=case.reuse_buffers)
        except Exception as error:
            raise SweepError(f"the {case.api} call of {case.collective.name}: {located(error)}") from error
        self._faults, self._devices = faults_for(case), case.mesh_size
        self._compile(case)
        return Operands(None, None, [])

    def _compile(self, case: Case) -> None:
        """Caches the case's program. With a key that ignores a field, it may get another's, which writes nothing."""
        params = {name: case.names[name] for name in (*COMMON, *case.collective.own_fields)}
        key = show_all({name: value for name, value in params.items() if ignoring(name) not in self._faults})
        if "small_cache" in self._faults and key not in self._programs and len(self._programs) >= SMALL_CACHE:
            strike({"oom"})
        self._faults |= {"zeros"} if self._programs.setdefault(key, params) != params else set()

    def host_bytes(self, case: Case) -> int:
        inputs, outputs = (
            [4 * prod(flat_shape(spec.shape, spec.layout)) for spec in specs]
            for specs in (case.tensors.inputs, case.tensors.outputs)
        )
        return case.mesh_size * (4 * sum(inputs) + sum(outputs)) + 4 * max(outputs)

    def upload(self, spec: TensorSpec, arrays: Sequence[Array] | None, into: Tensor | None = None) -> Tensor:
        tensor = into or Tensor(spec)
        tensor.pages = dict(enumerate(map(Paging(spec).write, arrays or ())))
        return tensor

    def call(self, case: Case, operands: Operands) -> list[Tensor]:
        specs = map(_in_other_buffer, case.tensors.outputs) if "wrong_buffer" in self._faults else case.tensors.outputs
        outputs: list[Tensor] = operands.reused or [Tensor(spec) for spec in specs]
        self._queue.append(lambda: self._execute(case, operands.inputs, outputs))
        return outputs

    def persistent(self, case: Case, operands: Operands) -> None:
        return None

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> None:
        enqueue()

    @contextmanager
    def traced(self, enqueue: Enqueue) -> Iterator[Enqueue]:
        waiting = len(self._queue)
        enqueue()
        self._queue, captured = self._queue[:waiting], self._queue[waiting:]
        yield lambda: self._queue.extend(captured)

    def specs(self, output: list[Tensor]) -> list[list[TensorSpec]]:
        return [[tensor.spec] * self._devices for tensor in output]

    def labels(self, case: Case, output: list[Tensor]) -> list[Label]:
        # No ttnn is here to label an output, so only a fault gives a wrong one.
        return [[SAME, SAME]] * len(output) if "wrong_label" in self._faults else wanted_labels(case)

    def read(self, output: list[Tensor], number: int, device: int) -> Array:
        spec, pages = output[number].spec, output[number].pages
        return Paging(spec).read(pages[device]) if device in pages else np.zeros(spec.shape, host_dtype(spec.dtype))

    def device_time(self) -> int | None:
        return None

    def end_case(self) -> None:
        self._queue.clear()
        self._first_input, self._unsynced, self._last, self._calls = None, None, None, 0

    def clear_cache(self) -> None:
        self._programs.clear()

    def close(self) -> None:
        self.end_case()

    def _execute(self, case: Case, inputs: list[Tensor], outputs: list[Tensor]) -> None:
        strike(self._faults)
        self._calls += 1
        if "stale" in self._faults:
            inputs[0] = self._first_input = self._first_input or Tensor(inputs[0].spec, inputs[0].pages)
        own, before, self._unsynced = inputs[0], self._unsynced, inputs[0]
        if "race" in self._faults and before:
            # The last chip is still sending for the call before.
            inputs[0] = Tensor(own.spec, own.pages | {self._devices - 1: before.pages[self._devices - 1]})
        sent = [each.pages for each in inputs]
        if self._last and "wears_out" not in self._faults and all(map(operator.is_, sent, self._last.sent)):
            # The samples of --perf repeat one call, which need not be carried round again.
            for output, pages in zip(outputs, self._last.kept, strict=True):
                output.pages = dict(pages)
        else:
            self._last = _Carried(sent, self._carry(case, inputs, outputs), [dict(each.pages) for each in outputs])
        if "clobber_input" in self._faults:
            own.pages[0] = np.zeros_like(own.pages[0])
        bytes_per_link = inputs[0].pages[0].size * ELEMENT_BYTES[case.source.dtype] / case.links
        hop_ns = HOP_NS + bytes_per_link / case.machine.arch.link_bytes_per_second * 1e9
        self._clock += round((LAUNCH_NS + self._last.hops * hop_ns) * (1.1 if "slow" in self._faults else 1))

    def _carry(self, case: Case, inputs: list[Tensor], outputs: list[Tensor]) -> int:
        """Fills the outputs, and returns how many hops that took."""
        pagings = [Paging(tensor.spec) for tensor in inputs]
        for group in case.groups:
            carried = [
                _circulate([each.pages[device] for device in group], case.is_ring, case.links) for each in inputs
            ]
            for position in range(len(group)):
                arrived = [
                    [paging.read(np.concatenate(lanes)) for lanes in received[position]]
                    for paging, (received, _) in zip(pagings, carried, strict=True)
                ]
                if "wears_out" not in self._faults or self._calls <= CALLS_BEFORE_WEAR:
                    self._keep(case, arrived, group, position, outputs)
        return carried[0][1]

    def _keep(
        self, case: Case, inputs: list[list[Array]], group: list[int], position: int, outputs: list[Tensor]
    ) -> None:
        device, sent = group[position], inputs[0]
        faults, last = self._faults, device == self._devices - 1
        if "swap_chunks" in faults and last:
            sent[:2] = sent[1], sent[0]
        for source in range(len(sent)):
            if ("return_input" in faults and source != position) or ("drop_device" in faults and source == 1):
                sent[source] = np.zeros_like(sent[source])
        specs = case.tensors.outputs
        arrays = [np.zeros(spec.shape, host_dtype(spec.dtype)) for spec in specs]
        for piece in case.expected(inputs, group, position, model=True):
            np.copyto(arrays[piece.output][region_of(piece)], piece.values, "unsafe", where=piece.defined)
        for output, spec, array in zip(outputs, specs, arrays, strict=True):
            pages = Paging(spec).write(_rounded(array) if spec.dtype == "bfloat16" else array)
            output.pages[device] = _spoiled(pages, spec, faults | ({"last"} if last else set()))


def _rounded(array: Array) -> Array:
    """Returns the nearest bfloat16 values, so that an answer which a chip could not hold does not pass."""
    bits = array.view(np.uint32)
    rounded: Array = (bits + (np.uint32(0x7FFF) + (bits >> 16 & 1))) & np.uint32(0xFFFF0000)
    return rounded.view(np.float32)


def _in_other_buffer(spec: TensorSpec) -> TensorSpec:
    return spec._replace(memory=spec.memory._replace(buffer="l1" if spec.memory.buffer == "dram" else "dram"))


def _circulate(held: Sequence[Array], ring: bool, links: int) -> tuple[list[list[list[Array]]], int]:
    """Returns what each chip receives from each source, one lane of pages for each link, and the hops that took."""
    size = len(held)
    received = [{chip: np.array_split(pages, links)} for chip, pages in enumerate(held)]
    # (chip, direction, source): the chip is about to pass that source's pages on.
    moving = [(chip, direction, chip) for chip in range(size) for direction in (1, -1)]
    hops = 0
    while any(len(lanes) < size for lanes in received):
        arrived = []
        for chip, direction, source in moving:
            neighbour = (chip + direction) % size if ring else chip + direction
            if 0 <= neighbour < size and source not in received[neighbour]:
                received[neighbour][source] = received[chip][source]
                arrived.append((neighbour, direction, source))
        moving, hops = arrived, hops + 1
    return [[lanes[source] for source in range(size)] for lanes in received], hops


def _spoiled(pages: Array, spec: TensorSpec, faults: set[str]) -> Array:
    if "zeros" in faults or machine_is_broken():
        pages[:] = 0
    if {"drop_page", "last"} <= faults:
        pages[0] = 0
    if "cut_to_bfloat16" in faults and pages.itemsize == 4:
        pages.view(np.uint32)[:] &= 0xFFFF0000
    if "flip_orientation" in faults and spec.memory.grid:
        return _in_other_core_order(pages, spec)
    return pages


def _in_other_core_order(pages: Array, spec: TensorSpec) -> Array:
    other = spec._replace(memory=spec.memory._replace(orientation="row" if spec.memory.orientation == "col" else "col"))
    return Paging(other).write(Paging(spec).read(pages))
