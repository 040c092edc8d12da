import numpy as np
import pytest

from cclsweep.errors import SweepError
from cclsweep.worker.function import read_answer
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
        read_answer(returned)


@pytest.mark.parametrize("message", [None, "", 0.9999, ["a", "b"], {"errors": 0}, 1500])
def test_a_pass_may_say_anything_that_is_no_verdict(message):
    assert read_answer((True, message)).ok


GATHERS = """
from contextlib import contextmanager
import numpy, ttnn

WRONG_DATA = ["returned", "asserted", "numpy", "flag", "collected", "helper", "wrapped", "caught", "context", "raised", "chosen", "sliced", "inline"]
OTHER = ["arithmetic", "shape", "returned_shape", "and_shape", "flag_shape", "other_shape", "deferred", "no_op", "input", "argument", "second", "typo", "refused", "refused_later", "sub_device"]
LOOK_ALIKES = ["wrong_dim", "chosen_shape", "sliced_shape", "inline_shape", "helper_dtype", "words", "asserted_words", "swallowed"]
parameters = {"s": {"does": WRONG_DATA + OTHER + LOOK_ALIKES}, "xfail_data": {"does": ["returned"]}}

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

def compare(got, wanted):
    return bool((got == wanted).all()), "they differ"

def verdict(tensor, wanted):
    same, text = compare(read(tensor), wanted)
    return same, text

def insist(tensor, wanted):
    same, text = verdict(tensor, wanted)
    assert same, text

def insist_on(got, links):
    assert links == 2

def both(tensor, wanted):
    return (read(tensor) == wanted).all(), 1

def same_dtype(got, wanted):
    return got.dtype == wanted.dtype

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
    with forgiving():
        if does == "context":
            insist(out, wanted)
        if does == "helper":
            return [verdict(out, wanted), 5]
        got = read(out)
        eq, text = compare(got, wanted)
        if does == "returned":
            return [(eq, text), 5]
        if does == "returned_shape" and got.shape != (1, 1, 32, 32):
            return False, "not as planned"
    if does == "asserted":
        assert numpy.array_equal(got, wanted)
    if does == "numpy":
        numpy.testing.assert_array_equal(got, wanted)
    if does == "raised" and not eq:
        raise ValueError("they differ")
    if does in ("wrapped", "caught"):
        try:
            insist(out, wanted)
        except AssertionError as error:
            if does == "caught":
                return False, error
            raise RuntimeError(f"Execution failed: {error}")
    if does == "arithmetic":
        assert 1 + 1 == 3
    if does == "shape":
        assert got.shape == (1, 1, 32, 32)
    if does == "and_shape":
        return got.shape == (1, 1, 32, 32) and eq, text
    if does == "other_shape":
        assert numpy.array_equal(got, given)
    if does == "deferred":
        assert device.num_program_cache_entries() == 99
    if does == "input":
        assert given.min() == 0
    if does == "argument":
        insist_on(got, 1)
    if does == "second":
        same, links = both(out, wanted)
        assert links == 2
    if does == "typo":
        assert numpy.array_equal(got, wanetd)
    if does == "refused_later":
        try:
            assert eq
        finally:
            ttnn.all_gather(source, 9)
    narrow = wanted[..., :32]
    if does == "wrong_dim":
        turned = wanted.reshape(1, 32, 1, 64)
        return compare(got, turned)
    if does in ("chosen", "chosen_shape"):
        other = wanted if does == "chosen" else narrow
        assert (numpy.array_equal if got.dtype == "float32" else numpy.allclose)(got, other)
    if does == "sliced":
        assert numpy.array_equal(got[0, 0, 1, :], wanted[0, 0, 1, :])
    if does == "sliced_shape":
        assert numpy.array_equal(got[0, 0, 1, :], narrow[0, 0, 1, :])
    if does in ("inline", "inline_shape"):
        other = wanted if does == "inline" else narrow
        assert numpy.array_equal(ttnn.get_device_tensors(out)[0].cpu().to_numpy(), other)
    if does == "helper_dtype":
        assert same_dtype(got, wanted.astype("int8"))
    if does == "words":
        return device.num_program_cache_entries() == 99, "PCC: 0.0"
    if does == "asserted_words":
        assert device.num_program_cache_entries() == 99, "too few programs after the PCC loop"
    if does == "swallowed":
        try:
            ttnn.all_gather(source, 9)
        except Exception as error:
            print(error)
        return eq, text
    errors, passed = [], True
    if not eq:
        passed = False
        errors.append("chip 0")
    if does == "flag_shape" and len(got.shape) != 9:
        passed = False
    if does == "collected":
        assert not errors
    return passed, "a chip is wrong"
"""


@pytest.mark.ttnn
def test_on_the_mock_only_a_failed_comparison_of_an_ops_data_is_accepted(project):
    project.write("sweeps/gathers.py", GATHERS)
    # Each failure is rerun in a new worker, which would open the mock again.
    project("run", "gathers", "--in-process", "--machine", "n300", *MOCK, code=1)
    rows = {(row["suite"], row["params"]["does"]): row for row in project.results()}
    assert rows.pop(("xfail_data", "returned"))["status"] == "unsupported"
    accepted = [
        "returned",
        "asserted",
        "numpy",
        "flag",
        "collected",
        "helper",
        "wrapped",
        "caught",
        "context",
        "raised",
        *("chosen", "sliced", "inline"),
    ]
    assert {does: row["status"] for (_, does), row in rows.items()} == {
        **dict.fromkeys(accepted, "accepted"),
        **dict.fromkeys(["arithmetic", "shape", "returned_shape", "and_shape", "flag_shape"], "mismatch"),
        **dict.fromkeys(["other_shape", "deferred", "no_op", "input", "argument", "second"], "mismatch"),
        **dict.fromkeys(["wrong_dim", "chosen_shape", "sliced_shape", "inline_shape", "helper_dtype"], "mismatch"),
        **dict.fromkeys(["words", "asserted_words", "swallowed"], "mismatch"),
        **dict.fromkeys(["typo", "refused", "refused_later"], "error"),
        "sub_device": "unsupported",
    }
    assert all("no data was checked" in rows["s", does]["message"] for does in accepted)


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
