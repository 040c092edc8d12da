import pytest

from cclsweep.errors import SweepError
from cclsweep.execute.function import read_answer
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
def test_ttnn_objects_arrive_live_and_the_mock_makes_no_false_mismatch(project):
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
    assert [row["status"] for row in rows.values()] == ["accepted", "unsupported", "oom_l1"]
    assert "a module that compares data cannot pass" in rows["compare"]["message"]
    project("run", "real", "--where", "does=compare", *MOCK, code=5)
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
    [None, "ok", [(True, "a"), (False, "b")], [True, True, False], (True, False), (0.99, "pcc"), [[(True, ""), 1], 2]],
)
def test_an_answer_that_could_hide_a_failure_is_refused(returned):
    with pytest.raises(SweepError, match="Return"):
        read_answer(returned)
