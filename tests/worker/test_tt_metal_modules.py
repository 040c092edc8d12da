"""A tt-metal module runs unchanged, and what it says is never read as more than it is."""

import numpy as np
import pytest

from cclsweep.errors import SweepError
from cclsweep.worker.returned import read_returned
from support import EMULATOR, MOCK

NO_DEVICE = """
def mesh_device_fixture():
    yield None, "none"
"""


def test_values_reach_run_as_declared_and_ids_are_the_same_in_every_process(project):
    path = project.write(
        "elsewhere/theirs.py",
        """
        import enum
        class Colour(enum.Enum):
            RED = 1
        VALUES = ["1", 1, 1.0, True, None, (1, 2), [1, 2], {"b": (Colour.RED,), "a": {"x", "y", "z"}}, Colour.RED, len]
        parameters = {"s": {"v": (v for v in VALUES + ["1"]), "shape,twin": [([1], "t")], "n": [1, 2]}}
        def invalidate_vector(vector):
            return (True, "red in " + vector["suite_name"]) if vector["v"] is Colour.RED else (False, None)
        def mesh_device_fixture():
            yield "the device", "label"
            open("calls.log", "a").write("torn down")
        def run(v, shape, twin, n, *, device):
            shape.append(0)
            return any((v, type(v)) == (each, type(each)) for each in VALUES) and (shape, twin, device) == ([1, 0], "t", "the device"), ""
        """,
    )
    ids = []
    for seed in "12":
        project("generate", path, "--force", *EMULATOR, env={"PYTHONHASHSEED": seed})
        ids.append(project.sql("vectors", 'SELECT vector_id FROM "theirs.s"'))
    assert ids[0] == ids[1]
    assert project.json("list", "theirs")[0]["reasons"] == {"red in s": 2}
    assert project.json("run", path, *EMULATOR)["counts"] == {"pass": 18}
    assert project.calls() == ["torn down"]
    flags = ("--module-name", "theirs", "--suite-name", "s", "--vector-id", ids[0][0][0])
    assert project.json("run", *flags, *EMULATOR)["planned"] == 1


@pytest.mark.parametrize("value", ["object()", "lambda: 1", "[{'k': object()}]"])
def test_a_value_with_no_stable_form_names_its_axis(project, value):
    project.write("sweeps/m.py", f"parameters = {{'s': {{'odd': [{value}]}}}}\ndef run(odd, device): pass")
    message = project.error("generate", "m", *EMULATOR)
    assert "axis 'odd'" in message
    assert "no stable form" in message


def test_there_is_no_limit_of_ten_thousand(project):
    project.module({"a": list(range(150)), "b": list(range(100))})
    assert project.json("generate", "mod", *EMULATOR)[0]["runnable"] == 15_000


def test_an_xfail_suite_swallows_only_the_ops_own_failure(project):
    project.module(
        {"does": ["false", "raise", "pass", "crash", "hang", "typo"]},
        """
        if does == "false": return False, "PCC"
        if does == "raise": raise RuntimeError("TT_FATAL")
        if does == "crash": os.abort()
        if does == "hang": time.sleep(99)
        if does == "typo": undefined
        """,
        extra="TIMEOUT = 2 / 4",
        suite="xfail_things",
    )
    project("run", "mod", *EMULATOR, code=1)
    assert [row["status"] for row in project.results()] == ["xfail", "xfail", "xpass", "crash", "hang", "error"]


def test_with_perf_the_modules_own_nanoseconds_are_the_samples(project):
    project.module({"x": [1]}, 'return [(True, ""), next(CLOCK)]', extra="CLOCK = iter(range(1, 99))")
    assert "timed by the module" in project("run", "mod", "--perf", *EMULATOR).stdout
    perf = project.results()[0]["perf"]
    assert (perf["timed_by"], perf["cold_ns"], perf["samples_ns"]) == ("module", 1, list(range(5, 25)))


def test_imports_resolve_from_the_checkout_or_tt_metal_home(project):
    text = f"from tests.ttnn.helpers import N\nparameters = {{'s': {{'x': range(N)}}}}\n{NO_DEVICE}\ndef run(x, device): return True, ''"
    project.write("metal/tests/ttnn/helpers.py", "N = 3")
    inside, outside = (
        project.write("metal/tests/sweep_framework/sweeps/ccl/gather.py", text),
        project.write("loose.py", text),
    )
    project("run", inside, *EMULATOR)
    assert {row["module"] for row in project.results()} == {"ccl.gather"}
    message = project.error("generate", outside, *EMULATOR)
    assert ("loose.py:1" in message, "'tests'" in message, "TT_METAL_HOME" in message) == (True, True, True)
    assert project.json("run", outside, *EMULATOR, env={"TT_METAL_HOME": "metal"})["counts"] == {"pass": 3}


def test_a_fixture_that_fails_is_an_error_and_no_pass(project):
    project.write(
        "sweeps/mod.py",
        "parameters = {'s': {'x': [1, 2]}}\ndef mesh_device_fixture():\n    yield nothing\ndef run(x, device): return True, ''",
    )
    assert project.json("run", "mod", *EMULATOR, code=1)["counts"] == {"error": 2}
    assert "set-up failed: NameError" in project.results()[0]["message"]


@pytest.mark.ttnn
def test_ttnn_objects_arrive_live_and_the_emulator_runs_none_of_them(project):
    project.write(
        "sweeps/real.py",
        """
        import numpy, ttnn
        CORES = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(3, 1))})
        parameters = {"s": {
            "chips": [ttnn.get_num_devices()],
            "things": [(ttnn.bfloat16, {"memory": ttnn.L1_MEMORY_CONFIG}, CORES, ttnn.CoreGrid(x=2, y=1), ttnn.MeshShape(1, 8))],
            "does": ["allocate", "compare", "refused"],
        }}
        def mesh_device_fixture():
            yield None, "opened in run"
        def run(chips, things, does, *, device):
            dtype, named, cores, grid, shape = things
            assert (chips, cores.num_cores(), grid.x) == (8, 8, 2)
            mesh = ttnn.open_mesh_device(shape)
            try:
                ttnn.allocate_tensor_on_device(ttnn.Shape([2**20 if does == "refused" else 32, 1024]), dtype, ttnn.TILE_LAYOUT, mesh, named["memory"])
            finally:
                ttnn.close_mesh_device(mesh)
            return does == "allocate", "PCC 0.0"
        """,
    )
    project("run", "real", *MOCK, code=1)
    rows = project.by("does")
    assert [row["status"] for row in rows.values()] == [
        "accepted",
        "mismatch",
        "oom_l1",
    ]  # no op ran before the comparison
    assert project.json("run", "real", *EMULATOR, code=5)["counts"] == {"unsupported": 3}


@pytest.mark.ttnn
def test_without_a_fixture_it_gets_device_0_and_without_a_device_it_passes_on_the_mock(project):
    project.write(
        "sweeps/one.py", "parameters = {'s': {'x': [1]}}\ndef run(x, device): return device.get_num_devices() == 1, ''"
    )
    project.module({"x": [1]}, extra="import ttnn")
    assert project.json("run", "one", "mod", *MOCK)["counts"] == {"accepted": 1, "pass": 1}


@pytest.mark.parametrize(
    "returned",
    [
        *(None, "ok", [(True, "a"), (False, "b")], [True, True, False], (True, False), (0.99, "pcc")),
        *([[(True, ""), 1], 2], [1, 0], (True, [False]), (True, [[1, 0]]), (True, {"chip 3": False})),
        *((True, np.array([True, False])), (True, np.int64(0)), (True, iter([False])), (True, AssertionError())),
    ],
)
def test_an_answer_that_could_hide_a_failure_is_refused(returned):
    with pytest.raises(SweepError, match="Return"):
        read_returned(returned)


@pytest.mark.parametrize("message", [None, "", 0.9999, ["a", "b"], {"errors": 0}, 1500])
def test_a_pass_may_say_anything_that_is_no_verdict(message):
    assert read_returned((True, message)).ok


GATHERS = """
from contextlib import contextmanager
import os, numpy, ttnn

ON_MOCK = "TT_METAL_MOCK_CLUSTER_DESC_PATH" in os.environ and "TT_METAL_SIMULATOR" not in os.environ
parameters = {"s": {"does": DOES}, "xfail_data": {"does": ["returned"]}}

def mesh_device_fixture():
    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
    mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
    yield mesh, "two chips"
    ttnn.close_mesh_device(mesh)

@contextmanager
def forgiving():
    try:
        yield
    except AssertionError:
        yield

def read(tensor):
    return ttnn.get_device_tensors(tensor)[0].cpu().to_numpy()

def run(does, *, device):
    given = numpy.arange(2048, dtype="float32").reshape(2, 1, 32, 32) + 1
    wanted = numpy.concatenate(list(given), -1)[None]
    on_host = ttnn.Tensor(tensor=given, data_type=ttnn.float32, layout=ttnn.TILE_LAYOUT, mesh_mapper=ttnn.shard_tensor_to_mesh_mapper(device, 0))
    source = ttnn.to_device(on_host, device)
    if does == "no_op":
        assert numpy.array_equal(read(source), given[:1] * 2)
    if does == "sub_device":
        cores = ttnn.CoreRangeSet({ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(3, 3))})
        device.load_sub_device_manager(device.create_sub_device_manager([ttnn.SubDevice([cores])], 0))
    out = ttnn.all_gather(source, 9 if does == "refused" else 3)
    if does == "shape_before":
        assert tuple(out.shape) == (1, 1, 32, 32)
    if does == "words_before":
        return False, "PCC: 0.0"
    if does == "skips_comparison" and ON_MOCK:
        return True, "not compared"

    got = read(out)
    same = bool((got == wanted).all())
    if does == "asserted":
        assert same
    if does == "numpy":
        numpy.testing.assert_array_equal(got, wanted)
    if does == "raised":
        raise ValueError("they differ")
    if does == "context":
        with forgiving():
            assert same
    if does == "wrapped":
        try:
            assert same
        except AssertionError as error:
            raise RuntimeError(f"Execution failed: {error}")
    if does == "shape_after":
        assert got.shape == (1, 1, 32, 32)
    if does == "typo":
        assert numpy.array_equal(got, wanetd)
    if does == "refused_later":
        try:
            assert same
        finally:
            ttnn.all_gather(source, 9)
    if does == "swallowed":
        try:
            ttnn.all_gather(source, 9)
        except Exception as error:
            print(error)
    if does == "no_op_refused":
        device.reshape(ttnn.MeshShape(3, 3))
    if does == "no_op_quoted":
        try:
            device.reshape(ttnn.MeshShape(3, 3))
        except RuntimeError as error:
            return False, str(error)
    return [(same, "they differ"), 5]
"""
ON_THE_MOCK = {
    "accepted": ["skips_comparison"],
    "unsupported": ["returned", "asserted", "numpy", "raised", "context", "wrapped", "shape_after", "sub_device"],
    "mismatch": ["no_op", "shape_before", "words_before", "swallowed"],
    "error": ["typo", "refused", "refused_later", "no_op_refused", "no_op_quoted"],
}


@pytest.mark.ttnn
def test_on_the_mock_a_failure_after_reading_an_ops_data_is_not_judged_and_no_failure_is_accepted(project):
    expected = {does: status for status, listed in ON_THE_MOCK.items() for does in listed}
    project.write("sweeps/gathers.py", f"DOES = {list(expected)}\n{GATHERS}")
    # Each failure is rerun in a new worker, which would open the mock again.
    project("run", "gathers", "--in-process", "--machine", "n300", *MOCK, code=1)
    rows = {(row["suite"], row["params"]["does"]): row for row in project.results()}
    assert rows.pop(("xfail_data", "returned"))["status"] == "unsupported"
    assert {does: row["status"] for (_, does), row in rows.items()} == expected
    assert rows["s", "returned"]["message"].endswith("the mock moves none: they differ")


@pytest.mark.ttnn
def test_on_the_mock_an_op_whose_data_was_read_was_not_rejected(project):
    project.write("sweeps/_gathers.py", f"DOES = []\n{GATHERS}")
    project.suite(
        """
        import _gathers
        def gather(does):
            for mesh, _ in _gathers.mesh_device_fixture():
                _gathers.run(does, device=mesh)
        s = Suite("s", dict(does=["raised"]), [must_reject("r")], run=gather)
        """
    )
    done = project.json("run", "mine", "--in-process", "--machine", "n300", *MOCK, code=1)
    assert done["counts"] == {"not_rejected": 1}


@pytest.mark.ttnn
@pytest.mark.parametrize(("target", "opener"), [("mock", "accepted"), ("emulator", "unsupported")])
def test_one_vectors_device_excuses_no_other_vectors_assert(project, target, opener):
    project.suite(
        """
        def run(step):
            if step == "opens":
                import ttnn
                ttnn.close_device(ttnn.open_device(device_id=0))
            else:
                assert 1 + 1 == 3
        s = Suite("s", dict(step=["opens", "later"]), run=run)
        """
    )
    project("run", "mine", "--machine", "n300", "--target", target, code=1)
    assert [(row["params"]["step"], row["status"]) for row in project.results()] == [
        ("opens", opener),
        ("later", "mismatch"),
    ]
