"""The mesh of real ttnn. The worker's environment alone decides whether that means cards, the simulator or the mock.

ttnn's objects are built in ttnn_objects.py, so that `repro` can write the same statements into its scripts.

ttnn turns some rings into lines, and says nothing. So the first call of each case runs under ttnn's graph capture,
which shows the attributes that its device ops were really given. It shows their program factories too.
"""

import importlib
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import prod
from typing import Any

import numpy as np

from cclsweep.cases.built import Built
from cclsweep.cases.case import Case
from cclsweep.cases.checker import Label, label_of
from cclsweep.cases.cores import CoreSet
from cclsweep.cases.op import Operands
from cclsweep.cases.reference import Array
from cclsweep.cases.registry import current
from cclsweep.cases.tensors import ELEMENT_BYTES, USUAL_MAPPER, Mapper, TensorSpec, flat_shape
from cclsweep.errors import Unsupported
from cclsweep.machines.placement import Placement, RanAs
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.guards import Guard, Room, fill_guard, intermediates_in, lay_guards, read_guards
from cclsweep.targets.identity import check_machine
from cclsweep.targets.kernel_log import CachedPrograms, DeviceOp, KernelLog, Programs
from cclsweep.targets.mesh import Enqueue
from cclsweep.targets.testbed import Testbed

# The profiler's name for a program's time on one chip.
KERNEL_DURATION = "DEVICE KERNEL DURATION [ns]"

_TOPOLOGY = re.compile(r"Topology::(\w+)")
_RING_TOPOLOGIES = {"Ring", "Torus"}
# What asking ttnn a question raises, if this build lacks the function, gives it other parameters, or refuses the case.
_CANNOT_TELL = (AttributeError, TypeError, RuntimeError)


class TtnnMesh:
    """The `Mesh` of ttnn, open in one placement. That protocol says what each public method does."""

    def __init__(self, testbed: Testbed, placement: Placement) -> None:
        ttnn = importlib.import_module("ttnn")
        self._ttnn = ttnn
        self._testbed = testbed
        self._sub_device_manager: Any = None
        # While it is open, all that ttnn enqueues goes to the case's queue: uploads, calls, traces and reads.
        self._on_queue = ExitStack()
        self._kernel_log = KernelLog.under(os.environ)
        self._cached = CachedPrograms()
        self._observed: Built | None = None
        # The nodes of the last observed call.
        self._graph: list[Any] = []
        objects.set_fabric(ttnn, placement)
        check_machine(ttnn, testbed.machine, current().machines)
        self._parent = objects.open_parent(ttnn, placement, testbed.has_trace)
        self._mesh = objects.cut_block(ttnn, self._parent, placement)
        objects.unfold(ttnn, self._mesh, placement)

    def host_bytes(self, case: Case) -> int:
        if not self._testbed.target.moves_data:
            return 0
        # Each input as float32, stacked, padded and converted; then one device's output, read, widened and compared.
        inputs = sum(_padded_elements(spec) * (12 + ELEMENT_BYTES[spec.dtype]) for spec in case.tensors.inputs)
        output = max(_padded_elements(spec) * (9 + ELEMENT_BYTES[spec.dtype]) for spec in case.tensors.outputs)
        return int(case.mesh_size * inputs + output)

    def prepare(self, case: Case) -> Operands:
        ttnn = self._ttnn
        objects.memory_config(ttnn, case.source.memory)  # a layout that ttnn lacks shows before any upload
        self._refuse_cores_of_dispatch(case)
        self._refuse_other_packets(case.placement.packet_bytes)
        if case.queue:
            self._on_queue.enter_context(ttnn.command_queue(case.queue))
        if case.sub_device != "none" and self._sub_device_manager is None:
            self._sub_device_manager = objects.sub_device_manager(ttnn, self._mesh, case.sub_device)
            self._mesh.load_sub_device_manager(self._sub_device_manager)
        semaphores = [objects.semaphore(ttnn, self._mesh, case) for _ in range(case.semaphores)]
        return Operands(
            tensor=None,
            memory_config=objects.memory_config(ttnn, case.out_memory),
            memory_configs=[objects.memory_config(ttnn, output.memory) for output in case.tensors.outputs],
            semaphores=semaphores,
            handles=case.handles(ttnn, self._mesh),
            _sub_device=None if self._sub_device_manager is None else ttnn.SubDeviceId(0),
        )

    def _refuse_cores_of_dispatch(self, case: Case) -> None:
        """Raises Unsupported for cores that the chip has, but that fast dispatch has taken."""
        usable = self._mesh.core_grid
        width, height = case.machine.cores
        for grid in _worker_grids(case):
            bounds = CoreSet.parse(grid).bounds
            is_on_chip = bounds.x1 < width and bounds.y1 < height
            is_usable = bounds.x1 < usable.x and bounds.y1 < usable.y
            if is_on_chip and not is_usable:
                raise Unsupported(f"dispatch leaves {usable.x}x{usable.y} of the chip's {width}x{height} cores here")

    def _refuse_other_packets(self, asked: int) -> None:
        """Raises Unsupported if the fabric did not take the size, as one that was already running would not."""
        if asked and (taken := self._ttnn.get_tt_fabric_max_payload_size_bytes()) != asked:
            raise Unsupported(f"the fabric was asked for packets of {asked} bytes, and has packets of {taken}")

    def upload(self, spec: TensorSpec, arrays: Sequence[Array] | None, into: Any = None) -> Any:
        ttnn = self._ttnn
        if arrays is None:
            tensor = objects.allocated(ttnn, self._mesh, spec) if into is None else into
            self.label(tensor, USUAL_MAPPER)  # as if it were uploaded, where ttnn calls it replicated
            return tensor
        on_host = objects.host_tensor(ttnn, self._mesh, spec, np.concatenate(arrays))
        if into is None:
            return objects.on_device(ttnn, self._mesh, spec, on_host)
        ttnn.copy_host_to_device_tensor(on_host, into)
        return into

    def label(self, tensor: Any, mapper: Mapper) -> None:
        objects.label_as_mapped(self._ttnn, self._mesh, mapper, tensor)

    def call(self, case: Case, operands: Operands) -> Any:
        return case.call(self._ttnn, operands)

    def persistent(self, case: Case, operands: Operands) -> Any:
        return case.persistent(self._ttnn, operands)

    def observe(self, case: Case, operands: Operands, enqueue: Enqueue) -> RanAs:
        if self._testbed.keep_cache:
            self._kernel_log.skip_to_end()
        graph: list[Any] = []
        self._graph = graph
        try:
            _capture(self._ttnn, enqueue, into=graph)
        finally:
            self._note_device_ops(_device_ops(graph))
        if dropped := case.untaken_field(operands):
            raise case.drops(dropped)
        return RanAs(
            topology=_topology_used(self._ttnn, case, operands.tensor, graph),
            num_links=_links_used(self._ttnn, case, operands.tensor),
        )

    def _note_device_ops(self, ops: Sequence[DeviceOp]) -> None:
        from_cache: Programs = {}
        if self._testbed.keep_cache:
            from_cache = self._cached.credit(ops, self._kernel_log.new_programs())
        self._observed = Built.of(from_cache, [op.factory for op in ops])

    def take_observed(self) -> Built | None:
        observed = self._observed
        self._observed = None
        return observed

    @contextmanager
    def traced(self, enqueue: Enqueue) -> Iterator[Enqueue]:
        ttnn = self._ttnn
        trace = ttnn.begin_trace_capture(self._mesh)
        try:
            try:
                enqueue()  # and no sync: one inside a capture is fatal
            finally:
                ttnn.end_trace_capture(self._mesh, trace)
            yield lambda: ttnn.execute_trace(self._mesh, trace, blocking=False)
        finally:
            ttnn.release_trace(self._mesh, trace)

    def traces_that_fit(self) -> int | None:
        try:
            view = self._ttnn.get_memory_view(self._mesh, self._ttnn.BufferType.TRACE)
            return int(view.total_bytes_per_bank // view.total_bytes_allocated_per_bank)
        except (*_CANNOT_TELL, ZeroDivisionError):
            return None

    def sync(self) -> None:
        self._ttnn.synchronize_device(self._mesh)

    def now(self) -> int:
        return time.perf_counter_ns()

    def device_time(self) -> int | None:
        if not self._testbed.target.uses_cards:
            return None
        self._ttnn.ReadDeviceProfiler(self._mesh)
        return mean_of_chips(self._ttnn.get_latest_programs_perf_data(), self._mesh.get_device_ids())

    def specs(self, output: Any) -> list[list[TensorSpec]]:
        specs = []
        for tensor in _tensors_in(output):
            specs.append([objects.spec_of(part) for part in self._ttnn.get_device_tensors(tensor)])
        return specs

    def labels(self, case: Case, output: Any) -> list[Label]:
        return [label_of(tensor) for tensor in _tensors_in(output)]

    def read(self, output: Any, number: int, device: int) -> Array:
        tensor = _tensors_in(output)[number]
        on_host = self._ttnn.get_device_tensors(tensor)[device].cpu()
        return objects.as_numpy(self._ttnn, on_host, on_host.dtype.name.lower())

    def guard(self, rooms: Sequence[Room], memories: Sequence[str]) -> list[Guard]:
        return lay_guards(self._ttnn, self._mesh, rooms, memories)

    def l1_banks(self) -> int:
        return int(self._ttnn.get_memory_view(self._mesh, self._ttnn.BufferType.L1).num_banks)

    def fill_guard(self, guard: Guard) -> None:
        fill_guard(self._ttnn, self._mesh, guard)

    def read_guards(self, guards: Sequence[Guard]) -> list[Array]:
        return read_guards(self._ttnn, self._mesh, guards)

    def intermediates(self) -> list[Room]:
        return intermediates_in(self._ttnn, self._graph)

    def allocated(self) -> dict[str, int]:
        return objects.allocated_bytes(self._ttnn, self._mesh)

    def end_case(self) -> None:
        manager = self._sub_device_manager
        if manager is not None:
            self._sub_device_manager = None
            self._mesh.clear_loaded_sub_device_manager()
            self._mesh.remove_sub_device_manager(manager)
        self._on_queue.close()

    def clear_cache(self) -> None:
        self._mesh.clear_program_cache()
        self._cached.clear()

    def close(self) -> None:
        if self._mesh is not self._parent:
            self._ttnn.close_mesh_device(self._mesh)
        self._ttnn.close_mesh_device(self._parent)
        self._ttnn.set_fabric_config(self._ttnn.FabricConfig.DISABLED)


def _padded_elements(spec: TensorSpec) -> int:
    return prod(flat_shape(spec.shape, spec.layout, spec.tile))


def _worker_grids(case: Case) -> Iterator[str]:
    """Yields the sets of worker cores that a case names. The grid of a tensor in DRAM names banks instead."""
    for spec in (*case.tensors.inputs, *case.tensors.buffers, *case.tensors.outputs):
        if spec.memory.buffer == "l1" and spec.memory.grid:
            yield spec.memory.grid
    if case.sub_device != "none":
        yield case.sub_device


def _tensors_in(output: Any) -> Sequence[Any]:
    if output is None:
        return []
    return output if isinstance(output, (list, tuple)) else [output]


def _capture(ttnn: Any, enqueue: Enqueue, into: list[Any]) -> None:
    """Makes a call under graph capture, and keeps its nodes even if it raises. A ttnn that cannot capture has none."""
    try:
        # The public wrappers also record Python arguments, for which they import torch.
        graph = ttnn._ttnn.graph
        end_capture = graph.end_graph_capture
        graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    except _CANNOT_TELL:
        end_capture = list
    try:
        enqueue()
    finally:
        with suppress(*_CANNOT_TELL):
            into += [node for node in end_capture() if isinstance(node, dict)]


def _device_ops(graph: Any) -> list[DeviceOp]:
    """Returns the device ops of a graph. A ttnn that does not name their factories shows none."""
    ops = []
    for node in graph:
        params = node.get("params") or {}
        if factory := params.get("program_factory_type"):
            names = [str(name).rpartition("::")[2] for name in (params.get("name"), factory)]
            ops.append(DeviceOp("/".join(names), node.get("arguments", ()), params.get("program_cache_hit") is True))
    return ops


def _topology_used(ttnn: Any, case: Case, tensor: Any, graph: Any) -> str | None:
    if case.num_devices == 2:
        return "line"
    # A composite has several device ops, and is a ring only if all are.
    are_rings = list(_device_ops_are_rings(graph))
    if are_rings:
        return "ring" if all(are_rings) else "line"

    # Some ops do not show their attributes. Those that take a topology pass it through `get_usable_topology`.
    if case.topology == "auto" or "topology=" not in case.call_source():
        return None
    asked = ttnn.Topology.Ring if case.topology == "ring" else ttnn.Topology.Linear
    try:
        usable = ttnn.get_usable_topology(tensor, asked, case.axis).name
    except _CANNOT_TELL:
        return None
    return "ring" if usable in _RING_TOPOLOGIES else "line"


def _device_ops_are_rings(graph: Any) -> Iterator[bool]:
    """Yields, for each device op that shows its topology, whether that is a ring."""
    for node in graph:
        if node.get("node_type") == "function_start" and node.get("arguments"):
            # A device op's first argument is its attributes.
            topologies = _TOPOLOGY.findall(str(node["arguments"][0]))
            if topologies:
                yield not _RING_TOPOLOGIES.isdisjoint(topologies)


def _links_used(ttnn: Any, case: Case, tensor: Any) -> int | None:
    takes_a_count = case.api in case.collective.honours_links
    if takes_a_count and case.num_links != "auto":
        return int(case.num_links)
    if case.collective.default_links:
        return case.collective.default_links
    try:
        usable = int(ttnn.get_num_links(tensor.device(), case.axis))
    except _CANNOT_TELL:
        return None
    # A call that takes no count may use fewer links than there are.
    return usable if takes_a_count or usable == 1 else None


def mean_of_chips(programs_by_chip: Mapping[int, Sequence[Any]], chips: Sequence[int]) -> int | None:
    """Returns what a chip's programs add up to, as the mean of the chips that ran any. None if a time is missing.

    tt-metal's own figures for a collective are means, over its chips and its calls.
    """
    totals = []
    for chip in chips:
        programs = programs_by_chip.get(chip, ())
        results = [program.program_analyses_results.get(KERNEL_DURATION) for program in programs]
        if not all(result and result.duration > 0 for result in results):
            return None
        if results:
            totals.append(sum(int(result.duration) for result in results))
    return sum(totals) // len(totals) if totals else None
