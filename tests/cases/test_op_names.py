"""ttnn's names for ops, wherever a user types one."""

import re

import pytest

from cclsweep import Suite, SweepError
from cclsweep.cases.derived import case_of, condition_as_stored, params_of
from cclsweep.cases.registry import current
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.space import where
from support import EMULATOR, expand

SHAPE = {"shape": [(32, 256)]}


def typed(text):
    op, *pairs = text.split()
    return read_case({"op": op, "shape": "1,1,32,256"} | dict(pair.split("=") for pair in pairs))


def ids(suite):
    return sorted(vector_id for vector_id, _, _ in expand(suite))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("all_gather topology=line", "line_all_gather topology=line"),
        ("all_gather_async", "all_gather api=async"),
        ("all_gather_async api=async topology=ttnn.Topology.Linear", "line_all_gather api=async topology=line"),
        ("ttnn.experimental.reduce_scatter_minimal_async", "reduce_scatter api=async"),
        ("ALL_REDUCE_ASYNC", "all_reduce api=async"),
        # With only one call, there is no api to choose.
        ("all_to_all_async_generic", "all_to_all api=async"),
        ("all_to_all_async", "all_to_all api=buffered"),
        ("all_gather_matmul_async", "all_gather_matmul"),
        ("ttnn.all_gather", "all_gather"),
    ],
)
def test_a_case_is_the_same_vector_under_either_name(theirs, ours):
    op, *pairs = ours.split()
    assert typed(theirs) == {"op": op, "shape": (1, 1, 32, 256)} | dict(pair.split("=") for pair in pairs)


@pytest.mark.parametrize("op", [op for op in current().ops.values() if op.ttnn_names], ids=lambda op: op.name)
def test_each_name_is_the_function_that_the_call_makes(op):
    for api, name in op.ttnn_names.items():
        source = case_of({"op": op.name, "api": api, "shape": (1, 1, 32, 256)}, T3000).call_source()
        assert name in re.findall(r"(\w+)\(", source)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("all_gather_async api=public", "cannot have api=public"),
        ("all_gather_asynk", "nearest valid value is 'all_gather_async'"),
        ("all_broadcast_async", "is not valid"),
    ],
)
def test_a_name_never_runs_some_other_call(text, problem):
    with pytest.raises(SweepError, match=problem):
        typed(text)


def test_a_suite_takes_them_in_its_axes_and_its_cases():
    ours = Suite("s", {"op,api": [("all_gather", "async"), ("all_reduce", None)], **SHAPE})
    assert ids(Suite("s", {"op": ["all_gather_async", "all_reduce"], **SHAPE})) == ids(ours)
    assert ids(Suite("s", SHAPE, cases=[{"op": "all_gather_async", "api": None}, {"op": "all_reduce"}])) == ids(ours)
    with pytest.raises(SweepError, match="axis 'api' sets the api too"):
        Suite("s", {"op": ["all_gather_async"], "api": ["public", "async"], **SHAPE})
    with pytest.raises(SweepError, match="op=all_gather with api=async"):
        expand(Suite("s", {"op": lambda shape: "all_gather_async", **SHAPE}))


@pytest.mark.parametrize(
    ("condition", "matched"),
    [
        ("op=all_gather_async", [False, True, True, False]),
        ("op!=all_gather_async", [True, False, False, True]),
        ("op in (all_gather, all_reduce_async)", [True, True, False, True]),
        ("op=all_gather", [True, True, False, False]),
    ],
)
def test_where_takes_them(condition, matched):
    cases = ["all_gather", "all_gather num_links=1", "line_all_gather api=async", "all_reduce api=async"]
    expression = condition_as_stored(where.parse(condition))
    assert [where.matches(expression, params_of(typed(case), T3000)) for case in cases] == matched


def test_the_commands_take_them(project):
    tried = project.json("try", "all_gather_async", "topology=line", "shape=32,32", "mesh=1x2", *EMULATOR)
    assert (tried["status"], tried["params"]["op"], tried["params"]["api"]) == ("pass", "line_all_gather", "async")
    project.write("calls.csv", 'shape,mesh,topology\n"32,32",1x2,line\n')
    project("import", "calls.csv", "--suite", "calls", "--op", "all_gather_async")
    project("run", "imported", "--where", "op=all_gather_async", *EMULATOR)
    assert [row["vector_id"] for row in project.results()] == [tried["vector"]]
