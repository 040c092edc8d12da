"""The machine that a trace is from, and the part of a profile that a signpost marks."""

import pytest

from support import EMULATOR

HEADER = (
    "OP CODE,OP TYPE,DEVICE ID,DEVICE ARCH,ATTRIBUTES,"
    "INPUT_0_W,INPUT_0_Z,INPUT_0_Y,INPUT_0_X,INPUT_0_LAYOUT,INPUT_0_DATATYPE,INPUT_0_MEMORY\n"
)


def gather(width, devices=2, arch="wormhole_b0", axis="std::nullopt", group=2):
    attributes = f"{{'dim': '3'; 'cluster_axis': '{axis}'; 'ring_size': '{group}'; 'topology': 'Topology::Linear'}}"
    tensor = f"1,1,32,{width},TILE,BFLOAT16,DEV_0_DRAM_INTERLEAVED"
    return "".join(f"AllGatherAsync,tt_dnn_device,{device},{arch},{attributes},{tensor}\n" for device in range(devices))


def signpost(name):
    return f"{name},signpost,,,,,,,,,,\n"


@pytest.mark.parametrize(
    ("rows", "machine", "code_as_t3000"),
    [(gather(64, arch="blackhole"), "p300", 0), (gather(64, devices=32, axis=0, group=8), "galaxy", 5)],
    ids=["blackhole", "galaxy"],
)
def test_a_suite_runs_on_the_machine_of_its_trace_or_says_that_it_does_not(project, rows, machine, code_as_t3000):
    project.write("ops.csv", HEADER + rows)
    assert project.json("import", "ops.csv", "--suite", "model")[0]["traced_on"] == machine
    assert project("import", "ops.csv", "--suite", "model").stdout.startswith("On t3000, it would be:")
    as_t3000 = project.error("run", "imported", *EMULATOR, "--machine", "t3000", code=code_as_t3000)
    assert f"it was imported for {machine}, and this is t3000" in as_t3000
    project.write("sweep.toml", 'machine = "n300"')
    ran = project.json("run", "--suite", "model", *EMULATOR)
    assert (ran["machine"], ran["counts"]) == (machine, {"pass": 1})


def test_a_trace_does_not_move_other_suites_of_its_name_to_its_machine(project):
    project.write("ops.csv", HEADER + gather(64, arch="blackhole"))
    project("import", "ops.csv", "--suite", "model")
    project.suite("s = Suite('model', dict(op=['all_gather'], shape=[(32, 32)]))")
    assert project.json("run", "--suite", "model", *EMULATOR)["machine"] == "t3000"


def test_a_signpost_keeps_the_calls_from_it_to_the_next(project):
    decode = signpost("decode") + gather(96) + signpost("end")
    project.write("ops.csv", HEADER + gather(32) + signpost("prefill") + gather(64) + decode + gather(128) + decode)
    (imported,) = project.json("import", "ops.csv", "--suite", "model", "--signpost", "decode")
    assert [(vector["params"]["shape"][-1], vector["calls"]) for vector in imported["vectors"]] == [(96, 2)]
    refusal = project.error("import", "ops.csv", "--suite", "model", "--signpost", "decod")
    assert "Did you mean 'decode'? Choose from: prefill, decode, end." in refusal

    project.write("table.csv", "op,shape\nall_gather,32x32\n")
    assert "only a Tracy profile" in project.error("import", "table.csv", "--suite", "model", "--signpost", "decode")
