"""The shipped suites and their rules, held against real ttnn."""

import re
import sys
import textwrap
from math import prod
from pathlib import Path

import numpy as np
import pytest

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import built_in
from cclsweep.cases.tensors import flat_shape, shard_slots
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.project.trying import run_case
from cclsweep.project.workspace import Workspace
from cclsweep.space.values import id_to_text
from cclsweep.store.database import Root
from cclsweep.store.records import RunKind
from cclsweep.store.vectors import VectorStore
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.task import Task
from support import MOCK

pytestmark = pytest.mark.ttnn
# The mock does not reserve dispatch's link, and ttnn runs a ring that does not close as a line.
UNSEEN_BY_TTNN = (
    "links are not supported|no cable closes|as a line|as a ring|wait for ever|cannot be given|does not fit|wrap round"
    "|too few bits|must lie within"
)
SIGFPE = "the worker was killed by SIGFPE"  # see docs/findings.md


def run_all(cases, machine=T3000, **how):
    with Workspace(Root(Path())).private_run(RunKind.TRY, Testbed(TARGETS["mock"], machine)) as runner:
        ordered = sorted(cases, key=lambda values: Task.single(values, machine, "").placement(machine))
        return [run_case(runner, values, **how) for values in ordered]


def spread_over(suite, has_wanted_mark, number):
    """Returns the values of some vectors, spread evenly over those that have a wanted mark."""
    codes = [code for code, (mark, _) in enumerate(suite.marks) if has_wanted_mark(mark)]
    ids = np.sort(np.concatenate([ids[np.isin(marks, codes)] for ids, marks in suite.ids_and_marks()]))
    return [suite.find(id_to_text(lowest))[0].values for lowest in ids[:number].tolist()]


@pytest.fixture
def shipped_project(project, shipped):
    """A project with results of its own, in which every shipped suite is generated."""
    (project.path / "vectors").symlink_to(shipped / "vectors")
    return project


@pytest.fixture
def suites(shipped):
    return {suite.label: suite for suite in VectorStore(shipped / "vectors/vectors.db").suites()}


def test_every_shipped_suite_has_vectors_that_can_run(shipped_project, suites):
    assert "Warning" not in shipped_project("generate").stderr
    assert sum(suite.total for suite in suites.values() if suite.module == "all_gather") > 1_000_000
    fit_no_t3000 = {"reduce_to_root", "all_gather_concat", "llama_all_gather_matmul"}
    assert {suite.module for suite in suites.values() if not suite.runnable} == fit_no_t3000


def test_every_op_has_the_usual_suites_and_sweeps_both_cluster_axes(suites):
    for module in {suite.module for suite in suites.values()}:
        own = [suite for suite in suites.values() if suite.module == module]
        assert {suite.name for suite in own} >= {"smoke", "negative", "bandwidth", "low_ranks", "longest_groups"}, (
            module
        )
        swept = [suite.texts[suite.axes.index("cluster_axis")] for suite in own if "cluster_axis" in suite.axes]
        # That op always works along both axes.
        assert any({"0", "1"} <= set(axes) for axes in swept) or module == "neighbor_pad_halo", module


@pytest.mark.parametrize("name", ["sharded", "sharded_row_major"])
def test_a_sharded_suites_shards_fill_its_grid(suites, name):
    for values in spread_over(suites[f"all_gather.{name}"], lambda _: True, 300):
        source = case_of(values, T3000).source
        _, layout, shard, grid, orientation = source.memory
        down, across = shard_slots(layout, grid, orientation)
        assert flat_shape(source.shape, source.layout) == (shard[0] * down, shard[1] * across)
        assert max(CoreSet.parse(grid).bounds) < 8


def test_ttnn_refuses_what_the_rules_call_invalid(suites):
    def is_refusable(mark):
        return mark.kind == "invalid" and not re.search(UNSEEN_BY_TTNN, mark.reason)

    cases = []
    for suite in suites.values():
        for values in spread_over(suite, is_refusable, 6):
            if values.get("memory_layout") != "single_bank" and not values.get("trace"):
                cases.append(values)
    results = run_all(cases, force=True)
    refusals = {"error", "oom_l1", "oom_dram"}
    for result in results:
        is_known_crash = result.params["op"] == "reduce_scatter" and result.message == SIGFPE
        assert result.status in refusals or is_known_crash, result.params
    assert {result.status for result in results} >= refusals


def test_ttnn_accepts_what_the_rules_call_valid_and_runs_a_ring_as_a_ring(shipped_project):
    counts = shipped_project.json("run", "--sample", 120, *MOCK)["counts"]
    assert counts["accepted"] > 60
    assert counts["xfail"] > 2
    ran_as = set()
    for row in shipped_project.results():
        if row["params"]["topology"] == "ring" and row["params"]["num_devices"] > 2:
            ran_as.add(row["ran_as"]["topology"])
    assert ran_as - {None} == {"ring"}


def test_the_smallest_case_of_each_finding_still_shows_it():
    on_mock = set()
    cases = []
    for rule in built_in().findings.values():
        if "mock" in rule.targets and not re.search("not_rejected|SIGFPE", rule.matching):
            op, *fields = rule.account.example.split()
            cases.append(read_case({"op": op} | dict(pair.split("=") for pair in fields)))
            on_mock.add(rule.reason)
    assert len(on_mock) > 40
    too_large = [values for values in cases if Task.single(values, T3000, "").vector.mark.kind == "invalid"]
    results = run_all([values for values in cases if values not in too_large]) + run_all(too_large, MACHINES["p300x2"])
    assert {result.message.rpartition("known failure: ")[2] for result in results} == on_mock


def test_ttnn_fails_just_inside_the_bounds_of_a_setting_and_accepts_the_case_just_outside():
    line = "mesh=1x2 topology=line"
    nd = "memory_layout=nd shard_shape=32,32 shard_grid=0,0-1,0"
    # Each is a case that fails, and the change with which it does not.
    boundaries = [
        (f"broadcast {line} shape=64,64 {nd}", "shard_grid=0,0-1,1"),
        (f"broadcast {line} shape=64,64 {nd} shard_grid=0,0-3,0", "shape=32,128"),
        (f"broadcast {line} shape=2,64,32 {nd} shard_shape=2,32,32", "shard_shape=1,64,32"),
        (f"reduce_scatter {line} shape=64,64 {nd} api=async", "mesh=1x8 topology=ring shape=64,256"),
        (f"all_reduce {line} shape=96,32 {nd} out_memory_layout=interleaved", "api=async"),
        (f"reduce_scatter {line} tile=16,16 shape=32,32", "shape=32,64"),
        (f"reduce_scatter {line} tile=16,16 shape=32,64 dtype=bfloat8_b", "buffer=l1"),
        ("reduce_scatter mesh=1x8 tile=16,32 shape=16,256 fp32_accumulate=true", "fp32_accumulate=auto"),
        ("reduce_scatter mesh=1x8 shape=512,512 mesh_mapper=replicate", "shape=513,512"),
        (f"line_all_gather {line} api=async tile=16,32 shape=16,32 dim=0", "dim=1"),
    ]
    cases = []
    for inside, change in boundaries:
        for text, fails in ((inside, True), (f"{inside} {change}", False)):
            op, *fields = text.split()
            cases.append((read_case({"op": op} | dict(pair.split("=") for pair in fields)), text, fails))
    cases.sort(key=lambda case: Task.single(case[0], T3000, "").placement(T3000))
    for (_, text, fails), result in zip(cases, run_all([case[0] for case in cases]), strict=True):
        is_as_marked = "known failure: " in result.message if fails else result.status == "accepted"
        assert is_as_marked, f"{text}: {result.status}: {result.message}"


def in_mock(project, code, machine=T3000):
    environment = worker_environment(Testbed(TARGETS["mock"], machine), project.temporary)
    return project("-c", textwrap.dedent(code), program=sys.executable, env=environment).stdout


def test_ttnn_holds_our_data_exactly_and_agrees_with_the_machine_model(project):
    out = in_mock(
        project,
        """
        import numpy as np, ttnn
        from cclsweep.cases.data import inputs_for
        from cclsweep.machines.machine import T3000
        from cclsweep.cases.tensors import ELEMENT_BYTES
        from cclsweep.cases.derived import case_of
        from cclsweep.targets import ttnn_objects as objects
        mesh = None
        for op in ("all_gather", "all_reduce"):
            for dtype in ELEMENT_BYTES:
                case = case_of({"op": op, "shape": (2, 40, 72), "dtype": dtype, "mesh": "2x4"}, T3000)
                if mesh is None:
                    mesh = objects.open_parent(ttnn, case.placement, False)
                inputs = inputs_for(case, 1, 0)
                sums = [sum(inputs)] * 8
                for arrays in [inputs, sums] if case.collective.reduces else [inputs]:
                    shards = ttnn.get_device_tensors(objects.host_tensor(ttnn, mesh, case.source, np.concatenate(arrays)))
                    assert np.array_equal([objects.as_numpy(ttnn, shard, dtype) for shard in shards], arrays), (op, dtype)
        l1, dram = (ttnn.get_memory_view(mesh, kind) for kind in (ttnn.BufferType.L1, ttnn.BufferType.DRAM))
        print(list(mesh.get_device_ids()), l1.num_banks, l1.total_bytes_per_bank, dram.num_banks, dram.total_bytes_per_bank)
        """,
    )
    assert f"{T3000.chips} 64 {T3000.l1_bytes_per_core} {T3000.dram_banks} {T3000.dram_bytes_per_bank}" in out


def test_rows_that_end_inside_a_shard_are_laid_out_on_the_host_as_on_the_device(project):
    """The mock takes any bytes. A device refuses unpadded rows, or reads them askew."""
    in_mock(
        project,
        """
        import numpy as np, ttnn
        from cclsweep.cases.data import inputs_for
        from cclsweep.cases.derived import case_of
        from cclsweep.machines.machine import T3000
        from cclsweep.targets import ttnn_objects as objects
        mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
        shards = dict(layout="row_major", memory_layout="width", shard_shape=(4, 16), shard_grid="0,0-2,0")
        for dtype in ("bfloat16", "float32", "int32", "uint32", "uint16", "uint8"):
            case = case_of(dict(op="all_gather", mesh="1x2", shape=(4, 40), dim=0, dtype=dtype, **shards), T3000)
            inputs = inputs_for(case, 1, 0)
            on_host = objects.host_tensor(ttnn, mesh, case.source, np.concatenate(inputs))
            assert on_host.spec == objects.allocated(ttnn, mesh, case.source).spec, dtype
            assert np.array_equal([objects.as_numpy(ttnn, each, dtype) for each in ttnn.get_device_tensors(on_host)], inputs)
        """,
    )


@pytest.mark.parametrize("name", MACHINES)
def test_each_machines_figures_are_ttnns_and_it_is_told_from_the_others(project, name):
    in_mock(
        project,
        f"""
        import pytest, ttnn
        from cclsweep.machines.machine import MACHINES
        from cclsweep.cases.tensors import Memory, TensorSpec, bytes_per_bank
        from cclsweep.errors import WrongMachine
        from cclsweep.targets.identity import check_machine
        machine = MACHINES["{name}"]
        check_machine(ttnn, machine, MACHINES)
        for other in set(MACHINES.values()) - {{machine}}:
            with pytest.raises(WrongMachine, match="use --machine {name}[.]"):
                check_machine(ttnn, other, MACHINES)
        ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
        mesh = ttnn.open_mesh_device(ttnn.MeshShape(*machine.shape), l1_small_size=16384)
        cores = mesh.compute_with_storage_grid_size()
        assert (ttnn.get_arch_name(), (cores.x, cores.y)) == (machine.arch.name, machine.cores)
        assert ttnn.get_num_links(mesh, 1) == machine.links_among(machine.chips)
        banks = {{"l1": (cores.x * cores.y, machine.l1_bytes_per_core), "dram": (machine.dram_banks, machine.dram_bytes_per_bank)}}
        for buffer, expected in banks.items():
            kind = getattr(ttnn.BufferType, buffer.upper())
            # Rows of 66 bytes, which each alignment pads to another size.
            spec = TensorSpec((4 * expected[0] * 7, 33), "bfloat16", "row_major", Memory(buffer, "interleaved"))
            memory = ttnn.MemoryConfig(ttnn.TensorMemoryLayout.INTERLEAVED, kind)
            held = ttnn.allocate_tensor_on_device(ttnn.Shape(list(spec.shape)), ttnn.bfloat16, ttnn.ROW_MAJOR_LAYOUT, mesh, memory)
            view = ttnn.get_memory_view(mesh, kind)
            assert (view.num_banks, view.total_bytes_per_bank) == expected
            assert view.total_bytes_allocated_per_bank == bytes_per_bank(spec, machine)
        """,
        MACHINES[name],
    )


@pytest.mark.parametrize("name", [name for name, machine in MACHINES.items() if machine.arch != T3000.arch])
def test_ttnn_takes_what_is_just_inside_a_model_and_refuses_what_is_just_outside(name):
    machine = MACHINES[name]
    last_x = machine.cores[0] - 1
    last_y = machine.cores[1] - 1

    def on_core(x, y):
        return {"memory_layout": "width", "shard_shape": "32,32", "shard_grid": f"{x},{y}-{x},{y}"}

    def filling(buffer, share):
        """The input takes a third of the share, and the gathered output two."""
        whole = {
            "l1": machine.l1_bytes_per_core * prod(machine.cores),
            "dram": machine.dram_bytes_per_bank * machine.dram_banks,
        }
        return {"buffer": buffer, "shape": f"{int(whole[buffer] * share / 3 / 2**21)},1,1024,1024", "dim": 0}

    inside = [
        on_core(last_x, last_y),
        filling("l1", 0.8),
        filling("dram", 0.99),
        {"num_links": machine.links_per_cable},
    ]
    outside = [on_core(last_x + 1, last_y), on_core(last_x, last_y + 1), filling("l1", 1.05), filling("dram", 1.01)]
    cases = [read_case({"op": "line_all_gather", "mesh": "1x2", "shape": "32,32"} | each) for each in inside + outside]
    marks = [Task.single(values, machine, "").vector.mark for values in cases]
    assert [mark.kind == "invalid" for mark in marks] == [False] * 4 + [True] * 4
    statuses = [result.status for result in run_all(cases, machine, force=True)]
    assert statuses == ["accepted"] * 4 + ["error", "error", "oom_l1", "oom_dram"]


def test_the_calls_that_need_a_card_match_ttnns_own_signatures(project):
    out = in_mock(
        project,
        """
        import ttnn
        from cclsweep.machines.placement import Placement
        from cclsweep.targets.catalog import TARGETS
        from cclsweep.targets.testbed import Testbed
        from cclsweep.targets.ttnn_mesh import TtnnMesh
        for name in ("begin_trace_capture", "end_trace_capture", "execute_trace", "release_trace"):
            print(name, [part.split(":")[0] for part in getattr(ttnn, name).__nb_signature__[0][0].split("(")[1].split(", ") if "*" not in part])
        print(ttnn._ttnn.profiler.ProgramAnalysisData.program_analyses_results, ttnn._ttnn.profiler.ProgramSingleAnalysisResult.duration)
        print("time", TtnnMesh(Testbed(TARGETS["mock"]), Placement("1d", (1, 8), (1, 8), (0, 0), (1, 8))).device_time())
        """,
    )
    assert "execute_trace ['mesh_device', 'trace_id', 'cq_id', 'blocking']" in out
    assert "begin_trace_capture ['mesh_device', 'cq_id']" in out
    assert "end_trace_capture ['mesh_device', 'trace_id', 'cq_id']" in out
    assert "time None" in out
