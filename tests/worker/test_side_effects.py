"""Stray writes and leaks: faults that leave the output right."""

import re
import subprocess
import sys

import pytest

from cclsweep import must_reject
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.marks.collective import mark_of
from cclsweep.run.judge import judge
from cclsweep.space.rules import Mark, Setup
from cclsweep.statuses import Status
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.guards import Guard, Room, guard_words, plan_guards, stray_write
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Outcome, Task
from support import EMULATOR, MOCK

GATHER = ("try", "all_gather", "mesh=1x2", "shape=32,32", *EMULATOR)
THREE = 's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32), (64, 32), (96, 32)]))'
PAST_AN_OUTPUT = "stray write on device 1: in DRAM, just past the room for an output"


def faulty(fault):
    return {"SWEEP_EMULATOR_FAULTS": fault}


def values_of(text):
    op, *pairs = text.split()
    return read_case({"op": op} | dict(pair.split("=") for pair in pairs))


def emulate(fields="", **options):
    task = Task.single(values_of(f"all_gather mesh=1x2 shape=32,32 {fields}"), T3000, "test")
    executor = CollectiveExecutor(Testbed(TARGETS["emulator"], **options), task.placement(T3000))
    return executor.run(task, lambda _: None)


def run_on_mock(project, script):
    path = project.write("script.py", script)
    environment = worker_environment(Testbed(TARGETS["mock"]), project.temporary)
    return subprocess.run([sys.executable, path], env=environment, capture_output=True, text=True)


# Guards.


def test_a_stray_write_fails_a_right_answer_and_says_where(project):
    failed = project.json(*GATHER, env=faulty("overrun"), code=1)
    assert failed["status"] == "mismatch"
    assert failed["message"].splitlines() == [
        PAST_AN_OUTPUT,
        "4 bytes of the guard just past the room for an output have changed, on 1 of 2 devices: "
        "first at 0x3000 in DRAM bank 0",
    ]
    assert "the mock moves none" in project.error("repro", failed["vector"], "--run", *MOCK, code=5)


@pytest.mark.parametrize(
    ("fault", "fields", "where"),
    [
        ("overrun", "buffer=l1 burst=3 trace=true", "in L1, just past the room for an output"),
        ("overrun", "reuse_buffers=true", "in DRAM, just past the room for an output"),
        ("wrong_memory", "out_buffer=l1", "in DRAM, at the address that an output has in L1"),
    ],
)
def test_guards_lie_in_both_memories_and_round_every_kind_of_call(monkeypatch, fault, fields, where):
    assert emulate(fields).status == "pass"
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", fault)
    assert emulate(fields).message.startswith(f"stray write on device 1: {where}\n")


def test_a_vector_that_fits_only_without_guards_passes_and_keeps_those_of_the_other_memory(monkeypatch):
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "fills_l1")
    fitted = emulate()
    assert (fitted.status, fitted.message) == ("pass", "it left no room for guards in L1")
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "fills_l1; overrun")
    assert emulate().message.startswith(PAST_AN_OUTPUT)
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "oom")
    assert emulate().status == "oom_l1"


def test_guards_are_outside_every_timed_span(monkeypatch):
    before = emulate(samples=3).perf

    def taking_a_second(method):
        def slow(mesh, *arguments):
            mesh._clock += 10**9
            return method(mesh, *arguments)

        return slow

    for name in ("guard", "read_guards", "intermediates", "allocated"):
        monkeypatch.setattr(EmulatedMesh, name, taking_a_second(getattr(EmulatedMesh, name)))
    assert emulate(samples=3).perf == before


def test_one_guard_copied_onto_another_is_seen():
    first, second = (Guard("DRAM", address, 128, "somewhere", None) for address in (0, 4096))
    words = guard_words(first, (2, 12))
    assert stray_write([first], [words]) == ""
    assert "on 2 of 2 devices" in stray_write([second], [words])
    assert "on 2 of 2 devices" in stray_write([first], [words[::-1]])


def test_no_guard_is_planned_in_a_room_or_outside_free_memory():
    def planned(dram_input):
        rooms = [Room(dram_input, "DRAM", "an input"), Room(2048, "L1", "an output", is_mirrored=True)]
        guards = plan_guards(rooms, {"L1": [(0, 100), (1000, 50_000)], "DRAM": [(0, 100_000)]})
        return [(guard.memory, guard.address) for guard in guards]

    in_l1 = [("L1", 39_760), ("L1", 45_904)]
    assert planned(2048) == [*in_l1, ("DRAM", 0), ("DRAM", 6144), ("DRAM", 43_856)]
    assert planned(60_000) == [*in_l1, ("DRAM", 0), ("DRAM", 64_096)]
    assert planned(95_000) == [*in_l1, ("DRAM", 0)]


# The mock has ttnn's real allocator, so it shows where tensors land. It keeps no data, so no guard is compared.
ADJACENCY = """
import os
import ttnn
from cclsweep.machines.machine import T3000
from cclsweep.targets import ttnn_mesh
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import side_effects
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task

side_effects.stray_write = lambda *_: ""
call = ttnn_mesh.TtnnMesh.call
lay = ttnn_mesh.lay_guards
unguarded = []
laid = []

def noted(*arguments):
    guards = lay(*arguments)
    assert all(guard.tensor.buffer_address() == guard.address for guard in guards)
    laid.extend(guard._replace(tensor=None, plugs=None) for guard in guards)
    return guards

def watched(mesh, case, operands):
    if ttnn.graph.is_graph_capture_active():
        unguarded.clear()
        return call(mesh, case, operands)
    outputs, graph = [], []
    ttnn_mesh._capture(ttnn, lambda: outputs.append(call(mesh, case, operands)), graph)
    made = [node["params"] for node in graph if node["node_type"] == "buffer_allocate"]
    starts = {(buffer["type"], buffer["address"]) for buffer in made if buffer["page_size"] > 4}
    inputs = {(tensor.memory_config().buffer_type.name, tensor.buffer_address()) for tensor in operands.inputs}
    sizes = {(buffer["type"], buffer["address"]): buffer["max_size_per_bank"] for buffer in made}
    held = ttnn._ttnn.reports.get_buffers(mesh._mesh)
    sizes |= {(buffer.buffer_type.name, buffer.address): buffer.max_size_per_bank for buffer in held}
    for memory, start in starts | inputs:
        neighbours = {(memory, start + sizes[memory, start]), (memory, start - 4096)}
        needed = neighbours if (memory, start) in starts else {max(neighbours)}
        unguarded.append(not needed <= {(guard.memory, guard.address) for guard in laid} & sizes.keys())
    return outputs.pop()

ttnn_mesh.TtnnMesh.call = watched
ttnn_mesh.lay_guards = noted
tasks = [Task.single(values, T3000, "") for values in CASES]
executor = CollectiveExecutor(Testbed(TARGETS["mock"]), tasks[0].placement(T3000))
for task in tasks:
    laid.clear()
    outcome = executor._attempt(task, lambda _: None, ["L1", "DRAM"])
    print("case", outcome.status, len(unguarded), sum(unguarded), executor._clear_cache(), outcome.message, flush=True)
os._exit(0)
"""


@pytest.mark.ttnn
def test_ttnn_puts_every_input_intermediate_and_output_right_up_against_its_guards(project):
    tensors_by_case = {
        "all_reduce shape=1,1,32,2560 buffer=l1": 4,
        "point_to_point shape=32,320 buffer=l1": 3,
        "broadcast shape=32,32 buffer=l1 out_buffer=dram": 2,
        "line_all_gather api=async shape=32,64 memory_layout=width shard_shape=32,32 shard_grid=0,0-1,0": 2,
    }
    cases = [values_of(f"{case} mesh=1x2 topology=line") for case in tensors_by_case]
    done = run_on_mock(project, f"CASES = {cases}\n{ADJACENCY}")
    said = re.findall(r"^case (.*?) *$", done.stdout, re.MULTILINE)
    assert said == [f"accepted {tensors} 0 []" for tensors in tensors_by_case.values()], done.stderr


@pytest.mark.ttnn
@pytest.mark.parametrize("fields", [[], ["reuse_buffers=true"]])
def test_the_script_of_a_stray_write_lays_guards_and_fails_if_one_changes(project, fields):
    case = ("try", "point_to_point", "mesh=1x2", "shape=32,64", *fields, *EMULATOR)
    script = project("repro", project.json(*case, env=faulty("overrun"), code=1)["vector"]).stdout
    # The mock keeps no data, so there every guard has changed.
    done = run_on_mock(project, script.replace("if not ON_MOCK and (problem", "if (problem"))
    assert done.returncode == 1
    assert "after call 1: stray write on device 0" in done.stderr
    assert "guard just past the room for an intermediate" in done.stderr.partition("after call 2: ")[2]
    assert done.stderr.endswith("the call wrote to memory that is not its own\n")


# Leaks.


def test_a_leak_fails_the_vector_that_made_it_and_no_other(project):
    project.suite(THREE)
    project("run", "mine", *EMULATOR, env=faulty("leak if shape[0]=64"), code=1)
    assert {row["params"]["shape"][0]: row["message"] for row in project.results()} == {
        32: "",
        64: "memory leak in L1\n"
        "with the results freed and the programs dropped, 128 bytes of each L1 bank stay allocated",
        96: "",
    }


def test_on_a_kept_cache_a_leak_shows_when_the_worker_closes(project):
    project.suite(THREE)
    project("run", "mine", "--keep-cache", *EMULATOR, env=faulty("leak if shape[0]=64"), code=1)
    (failure,) = project.results("--status", "failing")
    assert "memory leak in L1" in failure["message"]
    assert "any of the 3 vectors that shared the cache" in failure["message"]


def test_on_a_kept_cache_a_leak_shows_when_the_cache_is_emptied(monkeypatch):
    monkeypatch.setenv("SWEEP_EMULATOR_FAULTS", "small_cache; leak if shape[0]=32")
    tasks = [Task.single(values_of(f"all_gather mesh=1x2 shape={rows},32"), T3000, "") for rows in (32, 64, 96, 128)]
    executor = CollectiveExecutor(Testbed(TARGETS["emulator"], keep_cache=True), tasks[0].placement(T3000))
    outcomes = [executor.run(task, lambda _: None) for task in tasks]
    assert [outcome.status for outcome in outcomes] == ["pass", "pass", "pass", "mismatch"]
    assert "any of the 4 vectors" in outcomes[-1].message


HOARDER = """
from cclsweep import Op, register

def call(ttnn, operands):
    output = ttnn.broadcast(operands.tensor, ttnn.MeshCoordinate(0, 0), **operands.options("topology", "memory_config"))
    ttnn.hoard = output
    return output

register(Op("hoard", calls={"public": call}, reference=lambda inputs, position: inputs[0], honours_links=[]))
"""


@pytest.mark.ttnn
def test_the_mock_sees_a_leak_in_ttnns_allocator_and_so_does_its_script(project):
    project.write("sweepconf.py", HOARDER)
    failed = project.json("try", "hoard", "mesh=1x2", "shape=32,32", "buffer=l1", *MOCK, code=1)
    assert failed["message"].startswith("memory leak in L1\n")
    assert "2,048 bytes of each L1 bank" in failed["message"]
    assert failed["message"] in project.error("repro", failed["vector"], "--run", code=1)


# Marks.


def test_a_mark_excuses_only_the_fault_that_it_describes(project):
    project.suite(
        """
        PATTERNS = {32: ["wrong data"], 64: ["stray write"], 96: ["wrong data", "stray write"]}
        rules = [
            known_failure(f"{rows} {pattern}", matching=pattern, when=lambda shape, rows=rows: shape[0] == rows)
            for rows, patterns in PATTERNS.items() for pattern in patterns
        ]
        s = Suite("s", dict(op=["all_gather"], mesh=["1x2"], shape=[(rows, 32) for rows in PATTERNS]), rules)
        """
    )
    project("run", "mine", *EMULATOR, env=faulty("zeros; overrun"), code=1)
    rows = {row["params"]["shape"][0]: row for row in project.results()}
    assert {size: (row["status"], row["message"][:10]) for size, row in rows.items()} == {
        32: ("mismatch", "stray writ"),
        64: ("mismatch", "wrong data"),
        96: ("xfail", "wrong data"),
    }
    assert all("stray write" in row["message"] and "wrong data" in row["message"] for row in rows.values())


def test_a_refusal_that_leaks_is_not_a_clean_rejection():
    mark = mark_of(values_of("all_gather mesh=1x2 shape=32,32"), T3000)
    refusal = Mark((*mark.notes, must_reject("r").note()))
    outcome = Outcome(Status.ERROR, "RuntimeError: no")
    assert judge(outcome, refusal, Setup("mock", "0.81.1")).status == "rejected"
    outcome.side_effects = ["memory leak in L1"]
    assert judge(outcome, refusal, Setup("mock", "0.81.1")).status == "mismatch"


def stray(*places):
    lines = [f"4 bytes of the guard {place} have changed" for place in places]
    return "\n".join([f"stray write on device 1: in L1, {places[0]}", *lines])


def judged(case, outcome, *, accepting):
    notes = mark_of(values_of(case), T3000).notes
    mark = Mark(tuple(note.accepted() if accepting and note.suspected else note for note in notes))
    return judge(outcome, mark, Setup("ttsim", "0.81.1"))


PAST = "just past the room for"


@pytest.mark.parametrize(
    ("case", "place", "is_its_own"),
    [
        ("broadcast mesh=1x2 shape=32,32 out_buffer=l1", "at the address that an output has in L1", True),
        ("all_gather_matmul mesh=1x4 shape=1,1,40,48", f"{PAST} an output", True),
        ("all_gather_matmul mesh=1x4 shape=1,1,40,48", f"{PAST} an input", False),
        ("matmul_reduce_scatter mesh=1x4 shape=1,1,40,48 out_features=320", f"{PAST} a buffer or an input", True),
        ("matmul_reduce_scatter mesh=1x4 shape=1,1,40,48 out_features=320", f"{PAST} an output", False),
        ("mesh_partition mesh=1x2 shape=32,40", f"{PAST} an output", False),
    ],
)
def test_a_finding_of_wrong_data_excuses_only_its_own_stray_write_and_only_once_accepted(case, place, is_its_own):
    outcome = Outcome(Status.MISMATCH, "wrong data on device 0: the sum has zeros", side_effects=[stray(place)])
    assert judged(case, outcome, accepting=False).status == "mismatch"
    assert judged(case, outcome, accepting=True).status == ("xfail" if is_its_own else "mismatch")


@pytest.mark.parametrize(
    ("fields", "overruns"),
    [
        ("shape=32,32 buffer=l1", False),
        ("shape=32,64 buffer=l1", True),
        ("shape=32,96 buffer=l1 dtype=uint8", True),
        ("shape=32,96 buffer=l1 dtype=float32", False),
        ("shape=32,2112 buffer=l1", False),
        ("shape=13,32 buffer=l1 layout=row_major", False),
        ("shape=32,3840", False),
        ("shape=32,3904", True),
        ("shape=32,4096", True),
        ("shape=32,4160", False),
    ],
)
def test_point_to_points_overrun_is_excused_just_where_the_simulator_showed_it(fields, overruns):
    case = f"point_to_point mesh=1x2 {fields}"
    its_own = Outcome(Status.MISMATCH, stray(f"{PAST} an intermediate"))
    assert judged(case, its_own, accepting=False).status == ("xfail" if overruns else "mismatch")
    with_another = Outcome(Status.MISMATCH, its_own.message, side_effects=[stray(f"{PAST} an output")])
    assert judged(case, with_another, accepting=True).status == "mismatch"


def test_a_known_error_in_a_later_call_hides_no_stray_write_of_the_first(project):
    project.suite("""
        axes = dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], trace=[True], burst=[5])
        s = Suite("s", axes, [known_failure("too large", matching="Creating trace buffers")])
    """)
    done = project("run", "mine", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "overrun; small_trace"}, code=1)
    assert "stray write" in done.stdout


def test_a_mark_for_one_place_excuses_no_stray_write_in_another(project):
    project.suite("""
        axes = dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], out_buffer=["l1"])
        s = Suite("s", axes, [known_failure("overruns", matching="just past the room for an output")])
    """)
    project("run", "mine", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "overrun"})
    project("run", "mine", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "overrun; wrong_memory"}, code=1)
