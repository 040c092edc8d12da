"""Loading and running the user's code: all that is declared runs, and no failure is taken for something else."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest

import forked
from cclsweep import Suite, SweepError, invalid
from cclsweep.errors import InternalError
from cclsweep.loading import generation
from cclsweep.loading.generation import Expander
from cclsweep.loading.guards import ImportsTtnn
from cclsweep.loading.modules import loading, shipped_folder
from cclsweep.machines.machine import T3000
from cclsweep.space import axis, where
from cclsweep.space.block import Block
from cclsweep.space.formula import Namespace
from cclsweep.space.values import id_to_text
from cclsweep.store.database import Root
from cclsweep.targets import catalog, emulator
from cclsweep.targets.testbed import Testbed
from cclsweep.worker import collective, function
from cclsweep.worker.child import ChildWorker
from cclsweep.worker.executors import close_executor, open_executor, run_task
from cclsweep.worker.task import Task
from support import EMULATOR, Project, anything, expand

SETTINGS = Testbed(catalog.EMULATOR)
ONE = 's = Suite("s", dict(a=[1, 2, 3]), {rules}, run=lambda: None)'
GATHER = {"op": "all_gather", "shape": (1, 1, 32, 32), "mesh": "1x2"}


def generate(project, *names, **how):
    return Expander(Root(project.path), SETTINGS, quiet=True).generate(list(map(str, names)), **how)


def invalid_count(project):
    ((suite, _),) = generate(project, "mine")
    return sum(count for mark, count in suite.marks if mark.kind == "invalid")


def tasks_of(project, module):
    return [
        Task.stored(suite, suite.find(id_to_text(number))[0])
        for suite, _ in generate(project, module)
        for chunk in suite.chunks(None)
        for number in chunk.ids.tolist()
    ]


def outcomes(project, module="mine"):
    """Each vector's outcome by its first value, before marks, from a real worker."""
    tasks, worker = tasks_of(project, module), ChildWorker(SETTINGS, lambda: None)
    try:
        assert worker.open(tasks[0]) is None
        return {next(iter(task.values.values())): worker.run(task, 60) for task in tasks}
    finally:
        worker.end(gracefully=False)


def test_loading_leaves_the_host_as_it_was_and_each_root_gets_its_own_helper(project, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    other = Project(tmp_path / "other")
    lazy = "import os, sys\nos.chdir('/')\nsys.path.append('/nowhere')\ndef bad(a):\n    from _inner.limit import N\n    return a <= N\n"
    for each in (project, other):
        each.suite(lazy + ONE.format(rules='[invalid("low", when=bad)]'))
    before = (list(sys.path), list(sys.meta_path), os._exit, Path.cwd())
    for each, limit in ((project, 1), (other, 2), (project, 3)):
        each.write("sweeps/_inner/limit.py", f"N = {limit}")
        assert invalid_count(each) == limit
    assert (sys.path, sys.meta_path, os._exit, Path.cwd()) == before
    assert not [name for name in sys.modules if name.startswith(("_inner", "cclsweep_module"))]
    assert not list(tmp_path.rglob("__pycache__"))


def test_a_shared_generator_is_kept_only_as_long_as_its_suites():
    before, values, rules = len(axis._drained), iter([1, 2]), iter([invalid("one", when=lambda a: a == 1)])
    suites = [Suite(name, {"a": values}, rules, run=anything) for name in "ab"]
    assert [[mark.kind for *_, mark in expand(each)] for each in suites] == [["invalid", "none"]] * 2
    del suites
    assert len(axis._drained) == before


def test_a_tt_metal_suite_that_is_left_out_takes_no_generator_with_it(project):
    project.write(
        "sweeps/m.py",
        "G = iter([1, 2])\nparameters = {'off': {'a': G, 'b': []}, 'on': {'a': G}}\ndef run(a, device): pass",
    )
    assert [task.values for task in tasks_of(project, "m")] == [{"a": 1}, {"a": 2}]


@pytest.mark.ttnn
@pytest.mark.parametrize(
    "helper",
    [
        "try:\n    import ttnn\nexcept BaseException:\n    ttnn = None\ndef bad(a): return ttnn is not None",
        "def bad(a):\n    import ttnn\n    return True",
    ],
    ids=["caught", "in a rule"],
)
def test_a_module_that_imports_ttnn_through_a_helper_is_loaded_in_a_child(project, monkeypatch, helper):
    # A stand-in, since the real one takes seconds to import. It notes who imports it.
    project.write(
        "site-packages/ttnn/__init__.py",
        f"import os\nprint(os.getpid(), file=open({str(project.path / 'calls.log')!r}, 'a'), flush=True)",
    )
    monkeypatch.syspath_prepend(project.path / "site-packages")
    monkeypatch.setattr(generation, "worker_environment", lambda *_: dict(os.environ))
    project.write("sweeps/_helper.py", helper)
    project.suite("from _helper import bad\n" + ONE.format(rules='[invalid("all", when=bad)]'))
    assert invalid_count(project) == 3
    assert len(project.calls()) == 1
    assert project.calls() != [str(os.getpid())]


@pytest.mark.ttnn
def test_a_file_that_the_runner_needs_may_look_for_ttnn_but_not_import_it(project):
    looks = project.write("looks.py", "import importlib.util\nORIGIN = importlib.util.find_spec('ttnn').origin")
    with loading(looks) as module:
        assert importlib.util.find_spec("ttnn").origin == module.ORIGIN
    imports = project.write("sweepconf.py", "\nfrom ttnn.operations import ccl")
    with pytest.raises(ImportsTtnn, match=r"sweepconf.py:2: it imports ttnn"), loading(imports):
        pass


def test_a_suite_runs_wherever_its_module_keeps_it(project):
    project.write(
        "sweeps/_shared.py",
        "from cclsweep import Suite\ndef make(name): return Suite(name, dict(a=[1]), run=lambda: None)\nTAKEN = {'k': [[make('taken')]]}\nOTHERS = make('others')",
    )
    project.suite(
        """
        from _shared import TAKEN, make
        in_dict, nested = {"k": make("in_dict")}, [[make("nested")]]
        make("unassigned")
        for n in range(2):
            rebound = make(f"rebound{n}")
        parameters = {"theirs": {"a": [1]}}
        def run(a, *, device): return True, ""
        """
    )
    names = {suite.name for suite, _ in generate(project, "mine")}
    assert names == {"taken", "in_dict", "nested", "unassigned", "rebound0", "rebound1", "theirs"}
    project.suite("for n in range(2):\n    " + ONE.format(rules="[]"))
    with pytest.raises(SweepError, match=r"two suites are named 's', at .*mine.py:3"):
        generate(project, "mine")


def test_parameters_may_come_from_a_helper(project):
    project.write("sweeps/_base.py", "parameters = {'s': {'a': [1]}}\ndef run(a, device): return True, ''")
    project.write("sweeps/m.py", "from _base import *")
    assert [suite.name for suite, _ in generate(project, "m")] == ["s"]


def test_a_module_that_declares_nothing_is_refused_unless_it_is_a_helper(project):
    shipped = [path.stem for path in shipped_folder().glob("[a-z]*.py")]
    project.write("sweeps/common.py", "N = 1")
    project.write("elsewhere/linked.py", "from cclsweep import *\n" + ONE.format(rules="[]"))
    (project.path / "sweeps/more").symlink_to(project.path / "elsewhere")
    with pytest.raises(SweepError, match=r"common.py declares no suites.*start its name with _"):
        generate(project, skip=shipped)
    project.suite("from common import N\n" + ONE.format(rules="[]"))
    assert [suite.label for suite, _ in generate(project, skip=shipped)] == ["mine.s", "more.linked.s"]


def test_two_files_never_share_a_modules_name(project):
    first, second = (
        project.write(f"{folder}/add.py", "from cclsweep import *\n" + ONE.format(rules="[]")) for folder in "ab"
    )
    with pytest.raises(SweepError, match=r"a/add.py and .*b/add.py would both be the module 'add'"):
        generate(project, first, second)
    assert len(generate(project, first, skip=[str(second)])) == 1
    for name in ("x.y", "x/y"):
        project.suite(ONE.format(rules="[]"), name)
    with pytest.raises(SweepError, match=r"would both be the module 'x.y'"):
        generate(project, "x.y")


def test_a_parameter_with_a_default_gets_its_axis_unless_it_holds_a_loops_value():
    def both(a, b):
        return a == b

    for b in [2]:
        rules = [
            invalid("default", when=lambda a, b=1: b == 3),
            invalid("captured", when=lambda a, b=b: a == b),
            invalid("bound", when=partial(both, b=1)),
        ]
        axes = {"a": [0, 1, 2], "b": [1, 3], "c": lambda a, b=0, n=b: b * n, "d": lambda *, b=b: b}
    made = {tuple(values.values()): mark.reason for _, values, mark in expand(Suite("s", axes, rules, run=anything))}
    assert made == {
        **{(a, 3, 6, 2): "default" for a in range(3)},
        **{(0, 1, 2, 2): "", (1, 1, 2, 2): "bound", (2, 1, 2, 2): "captured"},
    }


def test_run_gets_an_axis_that_it_has_a_default_for_and_may_import_helpers_late(project):
    project.write("sweeps/_late.py", "ONE = 1")
    project.suite(
        "def f(a, b=1, c=5):\n    from _late import ONE\n    assert (b, c) == (ONE, 5)\ns = Suite('s', dict(b=[1, 2], a=[0]), run=f)"
    )
    assert {b: each.status for b, each in outcomes(project).items()} == {1: "pass", 2: "mismatch"}
    assert not list(project.path.rglob("__pycache__"))


@pytest.mark.parametrize(
    "ending", ["sys.exit(0)", "pytest.importorskip('missing')", "os._exit(0)", "_exit(0)", "next(iter(()))"]
)
@pytest.mark.parametrize(
    "line",
    [
        "{}",
        ONE.format(rules="[invalid('r', when=lambda a: {})]"),
        "s = Suite('s', dict(a=[1], b=lambda a: {}), run=lambda: None)",
        "s = Suite('s', dict(a=[1], b=lambda a: ({} for _ in [1])), run=lambda: None)",
    ],
    ids=["load", "rule", "axis", "generator"],
)
def test_whatever_the_users_code_raises_is_bad_input_with_its_line(project, line, ending):
    project.suite("import os, sys, pytest; from os import _exit\n" + line.format(ending))
    with pytest.raises(SweepError, match=r"mine.py:3") as caught:
        generate(project, "mine")
    assert caught.value.exit_code == 2


def test_a_module_that_aborts_as_it_loads_is_no_pass(project):
    project.suite("import os, resource\nresource.setrlimit(resource.RLIMIT_CORE, (0, 0))\nos.abort()")
    project("run", "mine", *EMULATOR, code=-signal.SIGABRT)


def test_a_module_cannot_catch_the_refusal_of_its_exit_but_its_fork_may_exit(project):
    project.suite("import os\ntry: os._exit(0)\nexcept BaseException: pass\n" + ONE.format(rules="[]"))
    assert "mine.py:3: os._exit() would end the process" in project.error("generate", "mine")
    forks = "import os\nif os.fork() == 0: os._exit(7)\nassert os.waitstatus_to_exitcode(os.wait()[1]) == 7\n"
    project.suite(forks + ONE.format(rules="[]"))
    project("generate", "mine")


@pytest.mark.parametrize("answer", ["(a > 1 for _ in [1])", "numpy.array([a, a]) > 1", "str(a).isdigit"])
def test_a_rule_must_say_true_or_false(project, answer):
    project.suite("import numpy\n" + ONE.format(rules=f"[invalid('r', when=lambda a: {answer})]"))
    with pytest.raises(SweepError, match=r"the rule 'r' failed for a=1: .*mine.py:3"):
        generate(project, "mine")


@pytest.mark.parametrize(
    ("line", "place"),
    [("ctypes.string_at(0)", 'm.py", line 2'), ("parameters = {'s': {'a': (sys.exit(0) for _ in [1])}}", "m.py:2")],
)
def test_a_tt_metal_module_that_ends_its_child_is_bad_input_with_its_line(project, line, place):
    project.write("sweeps/m.py", f"import ctypes, sys\n{line}\ndef run(a, device): return parameters")
    with pytest.raises(SweepError, match=place) as caught:
        generate(project, "m")
    assert caught.value.exit_code == 2


@pytest.mark.parametrize(
    ("file", "text", "module"),
    [
        (
            "sweeps/_known.py",
            "from cclsweep import *\nRULES = [invalid('r', when=lambda a: a <= {})]",
            "from _known import RULES",
        ),
        (
            "site-packages/team.py",
            "from cclsweep import *\nN = {}\nRULES = [invalid('r', when=lambda a: a <= N)]",
            "from team import RULES",
        ),
        (
            "sweeps/limit.txt",
            "{}",
            "import pathlib\ndef rule(n): return invalid('r', when=lambda a: a <= n)\nRULES = [rule(int(pathlib.Path(__file__).with_name('limit.txt').read_text()))]",
        ),
        (
            "sweeps/_dynamic.py",
            "def bad(a): return a <= {}",
            "import importlib\nimportlib.import_module('_dynamic')\nRULES = [invalid('r', when=lambda a: importlib.import_module('_dynamic').bad(a))]",
        ),
    ],
    ids=["helper", "installed package", "data file", "imported by name"],
)
def test_a_suite_is_stale_when_its_rules_change_and_only_then(project, monkeypatch, file, text, module):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(project.write("site-packages/team.py", "").parent)
    project.suite(f"{module}\n" + ONE.format(rules="RULES"))
    for limit in (1, 2):
        project.write(file, text.format(limit))
        assert invalid_count(project) == limit
        sys.modules.pop("team", None)
    assert generate(project, "mine")[0].change is None
    sys.modules.pop("team", None)


def test_a_helper_counts_however_deep_its_import_lies(project):
    branches = "".join(f"    elif a == {-number}: return 1\n" for number in range(1100))
    rule = f"def bad(a):\n    if a == 0: return 1\n{branches}    else:\n        import _late\n        return a <= _late.N\n"
    project.suite(rule + ONE.format(rules="[invalid('r', when=bad)]"))
    for limit in (1, 2):
        project.write("sweeps/_late.py", f"N = {limit}")
        assert project.json("generate", "mine")[0]["invalid"] == limit


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("layout>3", "layout is never a number"),
        ("dim=1 or not shape>3", r"shape is never a number.*shape\[-1\]"),
        ("shape[4]=1", r"shape\[4\] never exists"),
        ("dim[0]=1", r"dim\[0\] never exists"),
        ("links>1 and shape[2]>1 and shard[0]>1", None),
    ],
)
def test_where_refuses_a_comparison_that_no_value_could_meet(text, problem):
    common = {"layout": "tile", "dim": 3, "shard": None}
    rows = [common | {"links": "auto", "shape": (1, 2)}, common | {"links": 2, "shape": (1, 2, 3)}]
    check = partial(where.check, where.parse(text), (Block.of(row, Namespace()) for row in rows))
    if problem is None:
        assert check() is None
    else:
        with pytest.raises(SweepError, match=problem):
            check()


@pytest.mark.parametrize("options", [(), ("--in-process",)])
def test_asserts_hold_under_pythonoptimize(project, options):
    project.write("sweeps/_helper.py", "def check(): assert False")
    project.suite(
        "from _helper import check\ndef run(a):\n    assert a\n    check()\ns = Suite('s', dict(a=[0, 1]), run=run)"
    )
    counts = project.json("run", "mine", *options, *EMULATOR, env={"PYTHONOPTIMIZE": "1"}, code=1)["counts"]
    assert counts == {"mismatch": 2}


def test_an_error_is_the_tests_own_unless_the_code_under_test_raised_it(project):
    own = ["raise ValueError('mine')", "int('x')", "[][0]", "a, b = [1]", "'text'.index('z')", "slip()"]
    own += ["math.sqrt(-1)", "numpy.zeros(-1)", "wrap()"]
    theirs = ["json.loads('{')", "refuse()"]
    project.write("sweeps/_library.py", "def refuse(): raise ValueError('no')")
    branches = "".join(f"    if line == {line!r}:\n        {line}\n" for line in own + theirs)
    helpers = """
        import json, math, numpy
        from _library import refuse
        def slip(): raise IndexError
        def wrap():
            try: refuse()
            except ValueError as error: raise RuntimeError(f"failed: {error}")
        """
    project.suite(
        f"{textwrap.dedent(helpers)}def run(line):\n{branches}s = Suite('s', dict(line={own + theirs}), run=run)"
    )
    found = {line: (each.status, each.raised_by_test, each.internal) for line, each in outcomes(project).items()}
    assert found == {line: ("error", line in own, False) for line in own + theirs}


def test_a_failure_counts_however_it_is_raised(project):
    project.suite(
        """
        import os, pytest, threading, time
        def fail(delay):
            time.sleep(delay)
            assert False, "wrong"
        class Checked:
            def __del__(self): fail(0)
        def run(how):
            if how in ("joined", "unjoined"):
                thread = threading.Thread(target=fail, args=[0.05])
                thread.start()
                if how == "joined": thread.join()
            if how == "destructor": Checked()
            if how == "pytest.fail": pytest.fail("wrong")
            if how == "pytest.skip": pytest.skip("not today")
            if how == "simulator":
                print("[99] ERROR: UnimplementedFunctionality: tensix_x: y")
                os.abort()
        s = Suite("s", dict(how=["joined", "unjoined", "fine", "destructor", "pytest.fail", "pytest.skip", "simulator"]), run=run)
        """
    )
    assert {how: each.status for how, each in outcomes(project).items()} == {
        **dict.fromkeys(["joined", "unjoined", "destructor", "pytest.fail"], "mismatch"),
        **{"fine": "pass", "pytest.skip": "error", "simulator": "crash"},
    }


@pytest.mark.parametrize(
    ("teardown", "status"), [("os.abort()", "crash"), ("assert False", "mismatch"), ("pass", None)]
)
def test_a_worker_that_ends_says_if_its_teardown_failed(project, teardown, status):
    project.write(
        "sweeps/_base.py",
        f"import os\nparameters = {{'s': {{'a': [1]}}}}\ndef mesh_device_fixture():\n    yield None, ''\n    {teardown}\ndef run(a, device): return True, ''",
    )
    project.write("sweeps/m.py", "from _base import *")
    worker = ChildWorker(SETTINGS, lambda: None)
    assert worker.open(tasks_of(project, "m")[0]) is None
    failure = worker.end(gracefully=True)
    assert (failure and failure.status) == status
    assert failure is None or failure.message.startswith("the teardown of m failed")


def one_outcome(task):
    executor = open_executor(SETTINGS, task)
    try:
        return run_task(executor, task, lambda _: None)
    finally:
        close_executor(executor)


def test_a_mistake_of_ours_is_internal_and_one_that_comes_through_the_target_is_not(project, monkeypatch):
    """Each mistake is a built-in that is called wrongly: like ttnn's C++, it leaves no frame but ours."""
    gather = Task.single(GATHER, T3000, "s")
    with monkeypatch.context() as patch:
        patch.setattr(collective, "seed_of", abs)
        assert one_outcome(gather).internal
    with monkeypatch.context() as patch:
        patch.setattr(emulator, "np", object())
        outcome = one_outcome(gather)
        assert (outcome.status, outcome.internal) == ("error", False)
    project.suite(ONE.format(rules="[]"))
    monkeypatch.setattr(function, "holds_object", abs)
    assert one_outcome(tasks_of(project, "mine")[0]).internal


def test_a_child_that_cannot_start_is_our_mistake(project, monkeypatch):
    project.module({"x": [1]})
    task = tasks_of(project, "mod")[0]
    project.write("broken/numpy.py", "raise ImportError('broken')")
    monkeypatch.syspath_prepend(project.path / "broken")
    monkeypatch.setattr(subprocess, "Popen", forked.Fresh)
    with pytest.raises(InternalError, match="broken"):
        generate(project, "mod")
    worker = ChildWorker(SETTINGS, lambda: None)
    assert worker.open(task).internal
    worker.end(gracefully=False)
