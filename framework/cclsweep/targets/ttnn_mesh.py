"""This mesh is real ttnn. The environment alone decides whether that means cards, the simulator or the mock.

This module asks ttnn how a call really ran. It turns some rings into lines, and says nothing.
"""

import importlib
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import prod
from typing import Any

import numpy as np

from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, label_of
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.op import Operands
from cclsweep.cases.reference import Array
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import ELEMENT_BYTES, TensorSpec, flat_shape
from cclsweep.errors import Unsupported
from cclsweep.machines.placement import Placement, RanAs
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.identity import check_machine
from cclsweep.targets.mesh import Enqueue
from cclsweep.targets.testbed import Testbed

_TOPOLOGY = re.compile(r"Topology::(\w+)")
_CLOSED = {"Ring", "Torus"}


def observed(ttnn: Any, tensor: Any, case: Case, enqueue: Callable[[], None]) -> RanAs:
    """Makes a call under ttnn's graph capture, and returns its topology and its links as far as ttnn can tell."""
    # The public wrappers also record Python arguments, for which they import torch.
    graph = ttnn._ttnn.graph
    graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    try:
        enqueue()
    finally:
        nodes = graph.end_graph_capture()
    # A device op's first argument is its attributes. A composite has several such ops, and is a ring only if all are.
    attributes = (
        str(node["arguments"][0]) for node in nodes if node["node_type"] == "function_start" and node["arguments"]
    )
    rings = [bool(_CLOSED.intersection(named)) for text in attributes if (named := _TOPOLOGY.findall(text))]
    return RanAs(topology=_topology(ttnn, tensor, case, rings), num_links=_links(ttnn, tensor, case))


def _topology(ttnn: Any, tensor: Any, case: Case, rings: list[bool]) -> str | None:
    if case.num_devices == 2 or not all(rings):
        return "line"
    if rings:
        return "ring"
    # Some ops do not show their attributes. Those that take a topology pass it through this function of ttnn's.
    if case.topology != "auto" and "topology=" in case.call_source():
        asked = ttnn.Topology.Ring if case.topology == "ring" else ttnn.Topology.Linear
        with suppress(AttributeError, TypeError, RuntimeError):
            return "ring" if ttnn.get_usable_topology(tensor, asked, case.axis).name in _CLOSED else "line"
    return None


def _links(ttnn: Any, tensor: Any, case: Case) -> int | None:
    takes_a_count = case.api in case.collective.honours_links
    if takes_a_count and case.num_links != "auto":
        return int(case.num_links)
    with suppress(AttributeError, TypeError, RuntimeError):
        usable = int(ttnn.get_num_links(tensor.device(), case.axis))
        # A call that takes no count may use fewer links than there are.
        return usable if takes_a_count or usable == 1 else None
    return None


KERNEL_DURATION = "DEVICE KERNEL DURATION [ns]"


class TtnnMesh:
    """A ttnn mesh opens one placement, and follows the `Mesh` protocol."""

    def __init__(self, settings: Testbed, placement: Placement) -> None:
        self._ttnn = ttnn = importlib.import_module("ttnn")
        self._settings = settings
        objects.set_fabric(ttnn, placement)
        check_machine(ttnn, settings.machine, current().machines)
        self._parent = objects.open_parent(ttnn, placement, settings.has_trace)
        self._mesh = objects.cut_block(ttnn, self._parent, placement)
        objects.unfold(ttnn, self._mesh, placement)
        self._sub_devices = None

    def now(self) -> int:
        return time.perf_counter_ns()

    def sync(self) -> None:
        self._ttnn.synchronize_device(self._mesh)

    def prepare(self, case: Case) -> Operands:
        ttnn, mesh = self._ttnn, self._mesh
        objects.memory_config(ttnn, case.source.memory)  # a layout that ttnn lacks shows before any upload
        self._refuse_cores_of_dispatch(case)
        if case.sub_device != "none" and self._sub_devices is None:
            self._sub_devices = objects.sub_device_manager(ttnn, mesh, case.sub_device)
            mesh.load_sub_device_manager(self._sub_devices)
        semaphores = [objects.semaphore(ttnn, mesh, case) for _ in range(case.semaphores)]
        sub_device = None if self._sub_devices is None else ttnn.SubDeviceId(0)
        return Operands(None, objects.memory_config(ttnn, case.out_memory), semaphores, _sub_device=sub_device)

    def _refuse_cores_of_dispatch(self, case: Case) -> None:
        """Raises Unsupported for cores that the chip has, but that fast dispatch has taken."""
        left, (wide, high) = self._mesh.compute_with_storage_grid_size(), case.machine.cores
        grids = {spec.memory.grid for spec in (case.source, *case.tensors.outputs) if spec.memory.buffer == "l1"}
        for grid in filter(None, {*grids, case.sub_device} - {"none"}):
            *_, x, y = CoreSet.parse(grid).bounds
            if x < wide and y < high and (x >= left.x or y >= left.y):
                raise Unsupported(f"dispatch leaves {left.x}x{left.y} of the chip's {wide}x{high} cores here")

    def host_bytes(self, case: Case) -> int:
        if not self._settings.target.moves_data:
            return 0
        # Each input as float32, stacked, padded and converted; then one device's output, read, widened and compared.
        inputs = sum(_elements(spec) * (12 + ELEMENT_BYTES[spec.dtype]) for spec in case.tensors.inputs)
        output = max(_elements(spec) * (9 + ELEMENT_BYTES[spec.dtype]) for spec in case.tensors.outputs)
        return int(case.mesh_size * inputs + output)

    def upload(self, spec: TensorSpec, arrays: Sequence[Array] | None, into: Any = None) -> Any:
        ttnn = self._ttnn
        if arrays is None:
            tensor = objects.allocated(ttnn, self._mesh, spec) if into is None else into
            objects.label_as_split(ttnn, self._mesh, tensor)
            return tensor
        on_host = objects.host_tensor(ttnn, self._mesh, spec, np.concatenate(arrays))
        if into is None:
            return ttnn.to_device(on_host, self._mesh, memory_config=objects.memory_config(ttnn, spec.memory))
        ttnn.copy_host_to_device_tensor(on_host, into)
        return into

    def call(self, case: Case, operands: Operands) -> Any:
        return case.call(self._ttnn, operands)

    def persistent(self, case: Case, operands: Operands) -> Any:
        return case.persistent(self._ttnn, operands)

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> RanAs:
        return observed(self._ttnn, operands.tensor, case, enqueue)

    @contextmanager
    def traced(self, enqueue: Enqueue) -> Iterator[Enqueue]:
        ttnn, mesh = self._ttnn, self._mesh
        trace = ttnn.begin_trace_capture(mesh)
        try:
            try:
                enqueue()  # and no sync: one inside a capture is fatal
            finally:
                ttnn.end_trace_capture(mesh, trace)
            yield lambda: ttnn.execute_trace(mesh, trace, blocking=False)
        finally:
            ttnn.release_trace(mesh, trace)

    def specs(self, output: Any) -> list[list[TensorSpec]]:
        return [list(map(objects.spec_of, self._ttnn.get_device_tensors(tensor))) for tensor in _tensors(output)]

    def labels(self, case: Case, output: Any) -> list[Label]:
        return list(map(label_of, _tensors(output)))

    def read(self, output: Any, number: int, device: int) -> Array:
        on_host = self._ttnn.get_device_tensors(_tensors(output)[number])[device].cpu()
        return np.asarray(objects.as_numpy(self._ttnn, on_host, on_host.dtype.name.lower()))

    def device_time(self) -> int | None:
        self._ttnn.ReadDeviceProfiler(self._mesh)
        return slowest_chip(self._ttnn.get_latest_programs_perf_data(), self._mesh.get_device_ids())

    def end_case(self) -> None:
        manager, self._sub_devices = self._sub_devices, None
        if manager is not None:
            self._mesh.clear_loaded_sub_device_manager()
            self._mesh.remove_sub_device_manager(manager)

    def clear_cache(self) -> None:
        self._mesh.clear_program_cache()

    def close(self) -> None:
        if self._mesh is not self._parent:
            self._ttnn.close_mesh_device(self._mesh)
        self._ttnn.close_mesh_device(self._parent)
        self._ttnn.set_fabric_config(self._ttnn.FabricConfig.DISABLED)


def _elements(spec: TensorSpec) -> int:
    return prod(flat_shape(spec.shape, spec.layout))


def _tensors(output: Any) -> Sequence[Any]:
    if output is None:
        return []
    return output if isinstance(output, (list, tuple)) else [output]


def slowest_chip(programs_by_chip: Mapping[int, Sequence[Any]], chips: Sequence[int]) -> int | None:
    """Returns the most that one chip's programs add up to, or None if a chip, maybe the slowest, has no data."""
    totals = []
    for chip in chips:
        results = [program.program_analyses_results.get(KERNEL_DURATION) for program in programs_by_chip.get(chip, ())]
        if not results or not all(result and result.duration > 0 for result in results):
            return None
        totals.append(sum(int(result.duration) for result in results))
    return max(totals)
