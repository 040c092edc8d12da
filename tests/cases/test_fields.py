"""The fields that describe a model's calls, wherever a field can be given."""

import json

import pytest
from hypothesis import Phase, find, settings

from cclsweep import Field, Project, Suite, SweepError, invalid
from cclsweep.cases import common_fields
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import built_in, using
from cclsweep.explore.fuzz import cases
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.marks.collective import mark_of
from cclsweep.space.values import vector_id
from support import EMULATOR, expand

BASE = {"op": "all_gather", "mesh": "1x2", "shape": "32,128"}
SHARDS = {"memory_layout": "width", "shard_shape": "32,32"}
# Each is the field under test, and then what goes with it.
NEW = [
    {"shape": "64"},
    {"shape": "1,2,1,1,2,1,32,32"},
    {"topology": "auto"},
    {"block": "1x2@1,2"},
    {"tile": "8,16", "shape": "3,20,40"},
    {"dtype": "uint16"},
    {"dtype": "uint8"},
    {"out_dtype": "bfloat8_b", "op": "matmul_reduce_scatter", "shape": "1,1,32,32"},
    {"shard_grid": "1,0-3,0+5,0-5,0", **SHARDS},
    {"out_shard_grid": "0,0-3,0+0,2-3,2", "out_memory_layout": "width"},
    {"memory_layout": "nd", "shape": "3,64,64", "shard_shape": "2,32,32", "shard_grid": "0,0-2,0"},
    {"chunks_per_sync": "10"},
    {"num_workers_per_link": "2"},
    {"num_buffers_per_channel": "2"},
    {"sub_device": "0,0-7,3"},
    {"l1_small_size": "0"},
    {"fp32_accumulate": "false", "op": "reduce_scatter"},
    {"packet_bytes": "7616"},
    {"queue": "1"},
    {"mesh_mapper": "replicate,1"},
    {"burst": "3"},
    {"data": "extreme"},
]


def values(text):
    return read_case({"shape": "32,32"} | dict(pair.split("=") for pair in text.split()))


def test_each_is_imported_selected_run_and_written_into_a_script(project):
    project.write("calls.json", json.dumps([BASE | each for each in NEW]))
    assert project.json("import", "calls.json", "--suite", "new")[0]["runnable"] == len(NEW)
    assert project.json("run", "imported", *EMULATOR)["counts"] == {"pass": len(NEW)}
    library = Project(project.path)
    scripts = set()
    for each in NEW:
        name, text = next(iter(each.items()))
        (chosen,) = library.run("imported", where=f"{name}='{text}'", target="emulator", dry_run=True).first
        script = library.repro(chosen["vector_id"]).text
        compile(script, "repro.py", "exec")
        scripts.add(script)
    in_code = "".join(line for script in scripts for line in script.splitlines() if not line.startswith("#"))
    for wanted in (
        *("MeshCoordinate(1, 2)", "ttnn.uint8", "dtype=ttnn.bfloat8_b", "CoreCoord(5, 0)", "chunks_per_sync=10"),
        *("num_workers_per_link=2", "num_buffers_per_channel=2", "subdevice_id=sub_device", "l1_small_size=0"),
        *("for _ in range(3)    ]", "data='extreme'"),
        "TensorTopology(mesh.shape, [ttnn.PlacementReplicate(), ttnn.PlacementShard(1)]",
        *("tile=ttnn.Tile([8, 16])", "num_command_queues=2", "@ttnn.command_queue(1)def case_1"),
        *("fp32_dest_acc_en=False", "max_packet_payload_size_bytes = 7616", "NdShardSpec(ttnn.Shape([2, 32, 32])"),
    ):
        assert wanted in in_code


def test_shrinking_drops_each_that_does_not_matter(project):
    fields = ["block=1x2@1,2", "chunks_per_sync=10", "num_workers_per_link=4", "sub_device=0,0-7,3", "l1_small_size=0"]
    fault = {"SWEEP_EMULATOR_FAULTS": "race if num_workers_per_link>1"}
    tried = project.json(
        "try", "all_gather", "mesh=1x2", "shape=1,1", *fields, "burst=8", "data=normal", *EMULATOR, env=fault, code=1
    )
    params = project.json("shrink", tried["vector"], env=fault)["params"]
    assert (params["burst"], params["num_workers_per_link"]) == (2, 2)
    assert params.keys() & {"chunks_per_sync", "sub_device", "l1_small_size", "data"} == set()


def test_fuzzing_draws_each():
    seen, machine = set(), MACHINES["galaxy"]
    wanted = {"block", "out_dtype", "chunks_per_sync", "num_workers_per_link", "num_buffers_per_channel", "sub_device"}
    wanted |= {"l1_small_size", "burst", "data", "fabric", "auto", "uint8", "rank 1", "rank 8", "two rectangles"}

    wanted |= {"fp32_accumulate", "packet_bytes", "nd", "tile", "queue", "mesh_mapper"}
    wanted |= {"weight_dtype", "matmul_config", "math_fidelity", "packer_l1_acc"}

    def has_all(case):
        seen.update(case, map(str, case.values()), [f"rank {len(case['shape'])}"])
        seen.update(["two rectangles"] if "+" in case.get("shard_grid", "") else [])
        return wanted <= seen

    drawing = settings(max_examples=3000, phases=[Phase.generate])
    assert find(cases(["reduce_scatter", "all_gather_matmul"], machine), has_all, settings=drawing)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("op=all_gather api=public chunks_per_sync=2", "cannot be given chunks_per_sync"),
        ("op=all_reduce num_workers_per_link=2", "cannot be given num_workers_per_link"),
        ("op=all_gather out_dtype=float32", "cannot be given out_dtype"),
        ("op=all_reduce fp32_accumulate=false", "cannot be given fp32_accumulate"),
        ("op=all_gather packet_bytes=8192", "a multiple of 16, up to 7616"),
        ("op=all_gather packet_bytes=2050", "a multiple of 16, up to 7616"),
        ("op=all_gather memory_layout=width shard_shape=1,32,32 shard_grid=0,0-0,0", "only nd shards"),
        ("op=all_gather memory_layout=nd shard_shape=1,32,32 shard_grid=0,0-0,0", "more dims than it has"),
        ("op=all_gather memory_layout=nd shard_shape=32 shard_grid=0,0-0,0", "must be whole tiles"),
        ("op=all_gather shape=8,512,512 memory_layout=nd shard_shape=32,32 shard_grid=0,0-1,0", "cannot fit in L1"),
        ("op=all_gather tile=16,32 layout=row_major", "needs layout=tile"),
        ("op=all_gather tile=16,32 memory_layout=height shard_shape=8,32 shard_grid=0,0-3,0", "must be whole tiles"),
        ("op=all_gather_matmul shape=1,1,32,32 tile=16,32", "tiles of 32,32"),
        ("op=all_gather mesh_mapper=0,2", "a dim that the shape lacks"),
        ("op=point_to_point sub_device=0,0-1,1", "cannot be given sub_device"),
        ("op=all_gather sub_device=0,0-8,1", "off the chip"),
        ("op=line_all_gather topology=auto", "always a line"),
        ("op=all_gather api=async mesh=1x3 topology=auto", "takes a ring"),
        ("op=reduce_scatter api=async mesh=1x4 topology=auto", "takes a ring"),
        ("op=matmul_reduce_scatter mesh=1x4 shape=1,1,32,128 topology=auto", "takes a ring"),
        ("op=all_gather fabric=2d_torus_x", "wrap round"),
        ("op=all_gather mesh=1x4 block=1x2@0,0", "as many chips"),
        ("op=all_gather block=2x2@1,3", "must lie within"),
        ("op=all_gather_matmul shape=1,1,32,32 data=normal", "makes its own data"),
        ("op=all_reduce dtype=bfloat4_b data=normal", "too few bits"),
        ("op=all_gather top_k=3", "has no top_k"),
        ("op=all_gather shape=1024,1024 buffer=l1 burst=8", "of the burst cannot fit in L1"),
        ("op=all_gather shape=64,64 memory_layout=block shard_shape=32,32 shard_grid=0,0-1,0+0,2-1,2", "one rectangle"),
    ],
)
def test_a_field_that_cannot_be_honoured_is_marked(case, reason):
    mark = mark_of(values(case), T3000)
    assert (mark.kind, reason in mark.reason) == ("invalid", True), mark.reason


def test_forcing_such_a_field_does_not_drop_it(project):
    forced = project.json("try", "all_reduce", "shape=32,32", "chunks_per_sync=2", "--force", *EMULATOR, code=5)
    assert (forced["status"], "cannot be given chunks_per_sync" in forced["message"]) == ("unsupported", True)


@pytest.mark.parametrize("none", ["none", "None", "null", None, "auto"])
def test_no_topology_passes_none(none):
    case = case_of(read_case({"op": "all_reduce", "shape": "32", "topology": none}), T3000)
    assert (case.topology, "topology" in case.call_source()) == ("auto", False)


@pytest.mark.parametrize(
    ("case", "placement"),
    [
        ("op=reduce_scatter mesh=1x8 block=2x4@2,0", ("2d", (8, 4), (2, 4), (2, 0), (1, 8))),
        ("op=reduce_scatter block=1x8@1,0", ("1d_ring", (4, 8), (1, 8), (1, 0), (1, 8))),
        (
            "op=reduce_scatter mesh=8x4 cluster_axis=1 fabric=FABRIC_2D_TORUS_XY",
            ("2d_torus_xy", (8, 4), (8, 4), (0, 0), (8, 4)),
        ),
    ],
)
def test_blocks_and_tori_on_a_galaxy(case, placement):
    assert case_of(values(case), MACHINES["galaxy"]).placement[:5] == placement
    assert mark_of(values(case), MACHINES["galaxy"]).kind == "none"


def test_an_axis_that_is_named_like_a_field_sets_it_even_if_another_axis_reads_it(project):
    project.suite(
        's = Suite("s", dict(op=["all_gather"], mesh=["1x2"], burst=[1, 2], shape=lambda burst: (32, 32 * burst)))'
    )
    project("run", "mine", "--where", "burst=2", *EMULATOR)
    (row,) = project.results()
    assert (row["params"]["burst"], row["params"]["shape"], row["status"]) == (2, [32, 64], "pass")
    assert row["vector_id"] == vector_id({"op": "all_gather", "mesh": "1x2", "burst": 2, "shape": (32, 64)}, {})


def test_a_helper_that_has_a_fields_name_is_told_to_take_another_which_keeps_it_out_of_the_id():
    with pytest.raises(SweepError, match=r"axis 'block': .* sets that field.* rename it"):
        Suite("s", {"op": ["all_gather"], "block": [32], "shape": lambda block: (block, 64)})
    ((made, _, _),) = expand(Suite("s", {"op": ["all_gather"], "rows": [32], "shape": lambda rows: (rows, 64)}))
    assert made == vector_id({"op": "all_gather", "shape": (32, 64)}, {})


def test_one_entry_adds_a_field_of_every_op_whose_default_may_be_worked_out(monkeypatch):
    packets = Field(
        "packets",
        default=lambda num_devices: 2 * num_devices,
        choices=range(1, 65),
        rules=[invalid("too few packets", when=lambda packets: packets < 4)],
    )
    registry = built_in().copy()
    monkeypatch.setattr(common_fields, "AFTER_OWN", (*common_fields.AFTER_OWN, packets))
    with using(registry):
        assert case_of(values("op=all_gather mesh=1x2"), T3000).names["packets"] == 4
        assert mark_of(values("op=all_reduce mesh=1x2"), T3000).kind == "none"
        assert mark_of(values("op=all_reduce mesh=1x2 packets=3"), T3000).reason == "too few packets"


def test_no_topology_for_a_line_is_the_case_that_the_first_release_ran(project):
    tried = project.json("try", "line_all_gather", "mesh=1x2", "shape=1,1,32,32", "topology=none", *EMULATOR)
    assert (tried["vector"], tried["status"]) == ("dc8cf1818a188f07", "pass")


def test_none_in_a_suite_is_warned_of_and_none_in_where_finds_auto(project):
    project.suite('s = Suite("s", dict(op=["all_reduce"], mesh=["1x2"], shape=[(32, 64)], topology=[None, "auto"]))')
    assert 'write "auto"' in project("run", "mine", "--where", "topology=none", *EMULATOR).stderr
    assert [row["params"]["topology"] for row in project.results()] == ["auto"]


@pytest.mark.parametrize(("mesh", "status"), [("1x8", "mismatch"), ("8x4", "invalid")])
@pytest.mark.parametrize("data", ["normal", "extreme"])
def test_a_sum_that_lacks_a_chip_never_hides_in_its_bound(project, mesh, status, data):
    case = ("all_reduce", f"mesh={mesh}", "topology=line", "shape=1,1,32,32", f"data={data}", "--machine", "galaxy")
    tried = project.json("try", *case, *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": "drop_device"}, code=None)
    assert tried["status"] == status
