"""A NumPy model of the mesh. It tests suites, the checker and the pipeline, and says nothing about ttnn.

Every op is carried the same way: each input's pages step from chip to chip, over the links, until every chip of
the group has them all. The op's reference then says what each chip keeps.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod

import numpy as np

from cclsweep.ccl.case import Case
from cclsweep.ccl.checker import region
from cclsweep.ccl.machines import LINK_BYTES_PER_SECOND
from cclsweep.ccl.marks import mark_of
from cclsweep.ccl.op import Array, Operands
from cclsweep.ccl.tensors import ELEMENT_BYTES, TensorSpec, flat_shape
from cclsweep.errors import MachineError, Unsupported
from cclsweep.targets.faults import faults_for, machine_is_broken, strike
from cclsweep.targets.mesh import Replay
from cclsweep.targets.pages import Paging
from cclsweep.targets.settings import Settings

LAUNCH_NS, HOP_NS = 5000, 1000


@dataclass
class Tensor:
    spec: TensorSpec
    # By device.
    pages: dict[int, Array] = field(default_factory=dict)


class EmulatedMesh:
    def __init__(self, settings: Settings) -> None:
        if machine_is_broken():
            chips = len(settings.machine.chips)
            raise MachineError(f"found {chips * 5 // 8} chips, and a {settings.machine.title} has {chips}")
        self._clock = 0
        self._queue: list[Callable[[], None]] = []
        self._faults: set[str] = set()
        self._devices = 0
        self._first_input: Tensor | None = None

    def now(self) -> int:
        return self._clock

    def sync(self) -> None:
        while self._queue:
            self._queue.pop(0)()

    def prepare(self, case: Case) -> Operands:
        if "single_bank" in (case.source.memory.layout, case.result.memory.layout):
            raise Unsupported("the emulator has no single-bank layout")
        mark = mark_of(case.values, case.machine)
        if mark.kind == "invalid":
            raise RuntimeError(f"the emulator refuses this case: {mark.reason}")
        self._faults, self._devices = faults_for(case), case.mesh_size
        return Operands(None, None, [])

    def host_bytes(self, case: Case) -> int:
        source, result = (4 * prod(flat_shape(spec.shape, spec.layout)) for spec in (case.source, case.result))
        return case.mesh_size * (4 * source + result * case.copies) + 4 * result

    def upload(self, case: Case, inputs: Sequence[Array] | None, into: Tensor | None) -> Tensor:
        tensor = into or Tensor(case.source)
        tensor.pages = dict(enumerate(map(Paging(case.source).write, inputs or ())))
        return tensor

    def call(self, case: Case, operands: Operands) -> list[Tensor]:
        spec = case.result
        if "wrong_buffer" in self._faults:
            spec = spec._replace(memory=spec.memory._replace(buffer="l1" if spec.memory.buffer == "dram" else "dram"))
        outputs: list[Tensor] = operands.reused or [Tensor(spec) for _ in range(case.copies)]
        self._queue.append(lambda: self._execute(case, operands.tensor, outputs))
        return outputs

    @contextmanager
    def traced(self, case: Case, operands: Operands) -> Iterator[Replay]:
        outputs = self.call(case, operands)
        self._queue.pop()  # a capture records the call and does not run it
        yield lambda: self.call(case, operands._replace(reused=outputs))

    def specs(self, output: list[Tensor]) -> list[list[TensorSpec]]:
        return [[tensor.spec] * self._devices for tensor in output]

    def read(self, output: list[Tensor], number: int, device: int) -> Array:
        return Paging(output[number].spec).read(output[number].pages[device])

    def device_time(self) -> int | None:
        return None

    def forget_case(self) -> None:
        self._queue.clear()
        self._first_input = None

    def close(self) -> None:
        self.forget_case()

    def _execute(self, case: Case, tensor: Tensor, outputs: list[Tensor]) -> None:
        strike(self._faults)
        if "stale" in self._faults:
            tensor = self._first_input = self._first_input or Tensor(tensor.spec, tensor.pages)
        paging = Paging(case.source)
        for group in case.groups:
            received, hops = _circulate([tensor.pages[device] for device in group], case.is_ring, case.links)
            for position, device in enumerate(group):
                inputs = [paging.read(np.concatenate(lanes)) for lanes in received[position]]
                self._keep(case, inputs, position, device, outputs)
        bytes_per_link = tensor.pages[0].size * ELEMENT_BYTES[case.source.dtype] / case.links
        elapsed = LAUNCH_NS + hops * (HOP_NS + bytes_per_link / LINK_BYTES_PER_SECOND * 1e9)
        self._clock += round(elapsed * (1.1 if "slow" in self._faults else 1))

    def _keep(self, case: Case, inputs: list[Array], position: int, device: int, outputs: list[Tensor]) -> None:
        faults, last = self._faults, device == self._devices - 1
        if "swap_chunks" in faults and last:
            inputs[:2] = inputs[1], inputs[0]
        for source in range(len(inputs)):
            if ("return_input" in faults and source != position) or ("drop_device" in faults and source == 1):
                inputs[source] = np.zeros_like(inputs[source])
        arrays = [np.zeros(case.result.shape, inputs[0].dtype) for _ in outputs]
        for number, dim, start, _, values in case.expected(inputs, position):
            arrays[number][region(values.ndim, dim, start, values.shape[dim])] = values
        for output, array in zip(outputs, arrays, strict=True):
            pages = Paging(case.result).write(array)
            output.pages[device] = _spoiled(pages, case, faults | ({"last"} if last else set()))


def _circulate(held: Sequence[Array], ring: bool, links: int) -> tuple[list[list[list[Array]]], int]:
    """What each chip receives from each source, one lane of pages for each link, and the hops that took."""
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


def _spoiled(pages: Array, case: Case, faults: set[str]) -> Array:
    if "zeros" in faults or machine_is_broken():
        pages[:] = 0
    if {"drop_page", "last"} <= faults:
        pages[0] = 0
    if "cut_to_bfloat16" in faults:
        pages.view(np.uint32)[:] &= 0xFFFF0000
    if "flip_orientation" in faults and case.result.memory.grid:
        return _in_other_core_order(pages, case.result)
    return pages


def _in_other_core_order(pages: Array, spec: TensorSpec) -> Array:
    other = spec._replace(memory=spec.memory._replace(orientation="row" if spec.memory.orientation == "col" else "col"))
    return Paging(other).write(Paging(spec).read(pages))
