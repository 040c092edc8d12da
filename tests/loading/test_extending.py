"""A user's op, written with public names in a root outside the package, gets all that a shipped op gets."""

import ast
import re
import sys
from contextlib import contextmanager

import pytest
from hypothesis import given, settings

import cclsweep
from cclsweep import Suite, SweepError
from cclsweep.cases.derived import params_of
from cclsweep.cases.registry import current
from cclsweep.explore.fuzz import cases
from cclsweep.importers.spellings import read_case
from cclsweep.loading.extensions import extended
from cclsweep.machines.machine import T3000
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task
from support import EMULATOR, MOCK, REPOSITORY, expand

PAGE = (REPOSITORY / "docs/extending.md").read_text()
FILES = dict(re.findall(r"(?ms)^```python\n# (\S+)\n(.*?)^```", PAGE))
CONF = FILES["sweepconf.py"]
HEAD = "import numpy as np\nfrom cclsweep import *\nCALLS = {'public': lambda ttnn, operands: ttnn.clone(operands.tensor)}\nsame = lambda inputs, position: inputs[position]\n"


@pytest.fixture
def root(project):
    for name, text in FILES.items():
        project.write(name, text)
    project.write("sweepconf.py", CONF + "from fused import FUSED\nregister(FUSED)\n")
    return project


@contextmanager
def configured(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "sweepconf.py").write_text(text)
    with extended(folder) as registry:
        yield registry


def single(**cells):
    return Task.single(read_case({"shape": "32,64", "mesh": "1x2"} | cells), T3000, "test")


def emulate(**cells):
    task = single(**cells)
    return CollectiveExecutor(Testbed(TARGETS["emulator"]), task.placement(T3000)).run(task, lambda _: None)


@pytest.mark.ttnn
def test_on_the_mock_it_is_accepted_and_a_reference_of_the_wrong_shape_is_caught(root):
    wrong = "register(Op('halved', calls={'public': call}, reference=lambda inputs, position: inputs[0][:16], fields=['origin'], topology='line'))\n"
    wrong += "register(Op('doubled', calls={'public': call}, reference=lambda inputs, position: np.concatenate(inputs), outputs=lambda: [Tensor((64, 64))], fields=['origin'], topology='line'))\n"
    root.write("sweepconf.py", f"{HEAD}{(root.path / 'sweepconf.py').read_text()}{wrong}")
    ops = ["copy_to_row", "halved", "doubled", "gather_then_matmul"]
    root.suite(f"s = Suite('s', dict(op={ops}, mesh=['1x2'], shape=[(32, 64)], topology=['line']))")
    root("run", "mine", *MOCK, code=1)
    rows = root.by("op")
    assert [rows[op]["status"] for op in ops] == ["accepted", "error", "mismatch", "accepted"]
    assert "does not cover output 0, of shape (32, 64)" in rows["halved"]["message"]
    assert "asked for 64,64, got 32,64" in rows["doubled"]["message"]
    assert rows["copy_to_row"]["perf"]["samples_checked"] == 0
    assert "no fault seen" in root("repro", rows["gather_then_matmul"]["vector_id"], "--run", *MOCK).stdout


def test_a_reference_with_wrong_values_is_caught_on_the_emulator_only_by_a_model(tmp_path):
    wrong = CONF.replace("inputs[origin]", "inputs[origin * 0]")
    with configured(tmp_path, wrong):
        assert emulate(op="copy_to_row", origin=1).status == "pass"
    model = "model=lambda inputs, position, origin: inputs[origin], fields="
    with configured(tmp_path, wrong.replace("fields=", model)):
        assert emulate(op="copy_to_row", origin=0).status == "pass"
        assert "holds the input of source 1" in emulate(op="copy_to_row", origin=1).message


def test_it_is_imported_filtered_timed_shrunk_and_reproduced(root):
    root.write("cases.csv", 'op,shape,mesh,origin\ncopy_to_row,"64,96",1x4,3\ncopy_to_row,"64,96",1x4,0\n')
    root("import", "cases.csv", "--suite", "seen")
    root.environment["SWEEP_EMULATOR_FAULTS"] = "zeros if origin>0"
    assert root.json("run", "imported", "--where", "origin=0", "--perf", *EMULATOR)["counts"] == {"pass": 1}
    assert root.results()[0]["perf"]["busbw_gb_s"] > 0
    found = root.json("try", "copy_to_row", "shape=1,2", "mesh=1x4", "origin=3", *EMULATOR, code=1)
    shrunk = root.json("shrink", found["vector"])
    assert (shrunk["params"]["origin"], shrunk["params"]["mesh"], list(shrunk["matters"])) == (1, "1x2", ["origin"])
    assert "ttnn.broadcast(tensor, ttnn.MeshCoordinate(0, 1)" in root("repro", shrunk["vector_id"]).stdout


def test_fuzz_draws_valid_values_of_its_field_and_of_no_other_ops(tmp_path):
    drawn = []
    with configured(tmp_path, CONF):

        @settings(max_examples=40)
        @given(cases(["copy_to_row"], T3000))
        def collect(values):
            drawn.append(Task.single(values, T3000, "fuzz"))

        collect()
    assert len({task.values.get("origin") for task in drawn if task.vector.mark.kind != "invalid"}) > 2
    assert not {"dim", "concat_dim", "sender"} & {name for task in drawn for name in task.values}


def test_it_runs_on_dask_and_a_machine_without_the_file_says_so(root):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None
    ) as cluster:
        run = ("run", "copy_to_row", *EMULATOR, "--scheduler", cluster.scheduler_address)
        assert root.json(*run)["counts"] == {"pass": 2}
        # The coordinator removes the file once it has read it, so the worker finds none.
        root.write("sweepconf.py", CONF + "import os\nos.remove(__file__)\n")
        done = root(*run, code=3)
        assert re.search(r"sweepconf\.py.* (is missing|differs)", done.stdout + done.stderr)


def test_editing_a_helper_of_an_op_makes_its_suites_stale(root):
    root.write("my_limits.py", "def most():\n    return 1\n")
    root.write(
        "sweepconf.py", "from my_limits import most\n" + CONF.replace("origin >= num_devices", "origin > most()")
    )
    assert root.json("generate", "copy_to_row")[0]["runnable"] == 2
    root.write("my_limits.py", "def most():\n    return 0\n")
    assert root.json("generate", "copy_to_row")[0]["runnable"] == 1


def test_each_root_has_its_own_registry_and_an_edit_is_seen(tmp_path):
    with configured(tmp_path / "a", CONF) as first:
        with configured(tmp_path / "b", CONF.replace("default=0", "default=1")) as second:
            assert single(op="copy_to_row", origin=1).vector.id == single(op="copy_to_row").vector.id
        assert single(op="copy_to_row", origin=1).vector.id != single(op="copy_to_row").vector.id
        with extended(tmp_path / "a") as again:
            assert again is first
    assert first.fingerprint() != second.fingerprint()
    assert first.fingerprint(["all_gather"]) == second.fingerprint(["all_gather"])
    with configured(tmp_path / "b", CONF) as edited:
        assert (edited.fingerprint(), edited.machines["lab"].links_per_cable) == (first.fingerprint(), 4)
    assert ("copy_to_row" in current().ops, "origin" in current().fields, "lab" in current().machines) == (False,) * 3


def test_a_new_field_changes_no_other_id_but_takes_over_a_helper_axis_that_has_its_name(tmp_path):
    axes = {"op": ["all_gather"], "width": [32, 64], "shape": lambda width: (32, width)}
    clashing = {"op": ["all_gather"], "origin": [1], "shape": lambda origin: (32, 32 * origin)}
    before = expand(Suite("s", axes))
    with configured(tmp_path, CONF):
        assert expand(Suite("s", axes)) == before
        assert [mark.reason for _, _, mark in expand(Suite("s", clashing))] == ["all_gather has no origin"]


def test_a_field_of_another_op_is_invalid_and_is_not_reported_at_its_default(tmp_path):
    with configured(tmp_path, CONF):
        assert single(op="all_reduce", origin=1).vector.mark.reason == "all_reduce has no origin"
        assert single(op="copy_to_row", sender=1).vector.mark.reason == "copy_to_row has no sender"
        plain = single(op="all_reduce", origin=0, sender=0, dim=1, concat_dim=1)
        assert plain.vector.mark.kind != "invalid"
        assert {"origin", "sender", "concat_dim", "dim"} & set(params_of(plain.values, T3000)) == {"dim"}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("register('all_gather')", "takes an Op, an Addition or a Machine"),
        ("register(Op('all_gather', calls=CALLS, reference=same))", "already an op named 'all_gather'"),
        ("register(Machine('t3000', board='p150', grid=[[0, 1]], links_per_cable=1))", "already a machine"),
        (
            "register(Op('x', calls=CALLS, reference=same, fields=[Field('sender', choices=[1])]))",
            "list it as 'sender'",
        ),
        ("register(Op('x', calls=CALLS, reference=same, fields=[Field('numlinks', choices=[1])]))", "is taken"),
        ("register(Op('x', calls=CALLS, reference=same, fields=[Field('k', choices=[1])]))", "would be ignored"),
        ("register(Op('x', calls=CALLS, reference=lambda inputs, position, dim: 0))", "Add 'dim' to the op's fields"),
        ("register(Op('x', calls=CALLS, reference=lambda inputs, position, shap: 0))", "Did you mean 'shape'"),
        ("register(Op('x', calls=CALLS, reference=lambda inputs, position, dtype=1: 0))", "has a default for 'dtype'"),
        ("Op('x', calls=CALLS, reference=lambda inputs: 0)", "then `position`"),
        ("Op('x', calls={'My Call': print}, reference=same)", "cannot name an api"),
        ("Field('k', default=9, choices=range(4))", "from 0 to 3"),
        ("Field('k')", "needs choices"),
    ],
)
def test_a_mistake_in_sweepconf_is_bad_input_with_its_line(tmp_path, line, expected):
    with (
        pytest.raises(SweepError, match=rf"sweepconf\.py:5: .*{re.escape(expected)}"),
        configured(tmp_path, HEAD + line),
    ):
        pass


def test_a_declaration_that_raises_is_bad_input_unless_a_rule_explains_the_case(tmp_path):
    op = "register(Op('x', calls=CALLS, reference=same, outputs=lambda shape: [Tensor(scaled(shape, 2))], rules=[invalid('thin', when=lambda shape: shape[0] == 1)]))"
    with configured(tmp_path, HEAD + op):
        assert single(op="x", shape="1,32").vector.mark.reason == "thin"
        with pytest.raises(SweepError, match=r"outputs\(shape=\(32, 64\)\) failed: .*sweepconf\.py:5: IndexError"):
            single(op="x")


def test_a_call_that_drops_the_link_count_is_an_error_and_no_pass(tmp_path):
    with configured(tmp_path, CONF.replace("options()", "options('topology')")):
        assert "does not pass num_links" in emulate(op="copy_to_row", num_links=2).message
    with configured(tmp_path, CONF):
        assert emulate(op="copy_to_row", num_links=2).status == "pass"


def test_register_is_refused_where_workers_would_not_see_it(root):
    root.suite("register(Machine('other', board='p150', grid=[[0, 1]], links_per_cable=1))")
    assert re.search(r"mine\.py:2: register\(\) was called outside sweepconf\.py", root.error("generate", "mine"))


def test_an_entry_point_reaches_the_workers_and_its_mistakes_are_bad_input(project):
    project.write("site/fused.py", FILES["fused.py"])
    project.write("site/fused-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: fused\nVersion: 1\n")
    entry = re.search(r'fused = "(.*)"', PAGE)[1]
    project.write("site/fused-1.dist-info/entry_points.txt", f"[cclsweep]\nfused = {entry}\n")
    project.environment["PYTHONPATH"] = f"{project.path / 'site'}:{project.env().get('PYTHONPATH', '')}"
    case = ("try", "gather_then_matmul", "shape=32,64", "mesh=1x2", *EMULATOR)
    assert project.json(*case)["status"] == "pass"
    project.write("site/fused.py", "\n1 / 0")
    assert re.search(r"entry point 'fused = .*fused\.py:2: ZeroDivisionError", project.error(*case))


def test_rules_read_the_op_and_its_site():
    def described(collective, site):
        return (collective.name, site.links) == ("all_to_all", 2)

    axes = {"op": ["all_to_all"], "mesh": ["1x2"], "shape": [(32, 64)]}
    ((_, _, mark),) = expand(Suite("s", axes, [cclsweep.invalid("described", when=described)]))
    assert mark.reason == "described"


def test_the_shipped_ops_use_only_public_names():
    for path in (REPOSITORY / "framework/cclsweep/ops").glob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        # One op may build on another, as a team's own can.
        ours = [n for n in nodes if isinstance(n, ast.ImportFrom) and re.match(r"cclsweep(?!\.ops)", n.module)]
        only_in_annotations = {"Array", "Case", "Function", "Rule", "Shape", "Site", "TensorSpec"}
        assert {alias.name for node in ours for alias in node.names} <= {*cclsweep.__all__, *only_in_annotations}, (
            path.name
        )
        assert not [
            node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_(?!ttnn$)", node.attr)
        ]


def test_importing_the_package_loads_no_numpy_and_every_public_name_is_there(project):
    code = "import sys, cclsweep; assert 'numpy' not in sys.modules; from cclsweep import *; assert 'ttnn' not in sys.modules"
    project("-c", code, program=sys.executable)
