"""The shipped ops' references and data: against answers that are written out, and as `repro` copies them."""

import ast
import sys
from types import ModuleType

import numpy as np
import pytest

from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import current
from cclsweep.explore.repro import script_for
from cclsweep.explore.subject import Subject
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.collective import seed_of

# Experts 0 and 2 live on device 0, and experts 1 and 3 on device 1.
MAPPINGS = [[1, 0, 0, 1, 1, 0, 0, 1]] * 2
VECTOR_ID = "ab" * 8


def case_with(**fields):
    return case_of(read_case(fields), T3000)


@pytest.mark.parametrize(
    ("fields", "position", "expected"),
    [
        ({"op": "all_gather", "dim": 0}, 0, [(0, 0, [[1, 2]]), (0, 1, [[30, 40]])]),
        ({"op": "reduce_scatter"}, 1, [(0, 0, [[42]])]),
        ({"op": "all_reduce"}, 1, [(0, 0, [[31, 42]])]),
        ({"op": "all_broadcast"}, 1, [(0, 0, [[1, 2]]), (1, 0, [[30, 40]])]),
        ({"op": "all_to_all", "concat_dim": 0}, 1, [(0, 0, [[2]]), (0, 1, [[40]])]),
        ({"op": "point_to_point"}, 1, [(0, 0, [[1, 2]])]),
        ({"op": "point_to_point"}, 0, []),
        ({"op": "broadcast", "sender": 1}, 0, [(0, 0, [[30, 40]])]),
        ({"op": "mesh_partition"}, 1, [(0, 0, [[40]])]),
    ],
)
def test_the_references_against_answers_written_out(fields, position, expected):
    case = case_with(mesh="1x2", shape="1,2", **fields)
    inputs = [[np.array([[1, 2]]), np.array([[30, 40]])]]
    pieces = case.expected(inputs, [0, 1], position)
    assert [(piece.output, piece.start, piece.values.tolist()) for piece in pieces if piece.defined] == expected


def answer_of_second_device(inputs, **fields):
    """Returns each piece of a two-device case as a flat list, with -1 for what is undefined. The inputs are flat too."""
    case = case_with(mesh="1x2", **fields)
    arrays = []
    for by_device, spec in zip(inputs, case.tensors.inputs, strict=True):
        arrays.append([np.reshape(values, spec.shape) for values in by_device])
    pieces = case.expected(arrays, [0, 1], position=1)
    return [np.where(piece.defined, piece.values, -1).ravel().tolist() for piece in pieces]


def test_dispatch_delivers_the_tokens_that_picked_an_expert_of_the_device():
    tokens = [[10, 11], [20, 21]]
    picks = [[0, 3], [1, 2]]
    answer = answer_of_second_device([tokens, picks, MAPPINGS], op="all_to_all_dispatch", shape="2,1,1,1", top_k=1)
    assert answer == [[-1, 11, 20, -1], [0, 3, 1, 2]]


def test_combine_brings_back_the_answers_of_the_experts_that_a_token_picked():
    # Expert e answers 10 * e + t for token t.
    answers = [[0, 1, 20, 21], [10, 11, 30, 31]]
    picks = [[0, 1, 3, 2]] * 2
    assert answer_of_second_device([answers, picks, MAPPINGS], op="all_to_all_combine", shape="2,2,1,1") == [[31, 21]]


def test_the_fused_ops_multiply_by_each_devices_own_weight():
    inputs = [[[2], [3]], [[1, 10], [100, 1000]]]
    gathered = answer_of_second_device(inputs, op="all_gather_matmul", shape="1,1,1,1", out_features=1)
    assert gathered == [[2], [3], [3200]]
    scattered = answer_of_second_device(inputs, op="matmul_reduce_scatter", shape="1,1,1,1", out_features=2)
    assert scattered == [[300, 3000], [3020]]


@pytest.mark.parametrize(
    ("routing", "is_as_named"),
    [
        ("even", lambda loads: np.ptp(loads) == 0),
        ("skewed", lambda loads: loads.max() > 2 * loads.mean()),
        ("empty", lambda loads: not loads[1::2].any()),
    ],
)
def test_a_routing_loads_the_devices_as_its_name_says(routing, is_as_named):
    case = case_with(op="all_to_all_dispatch", layout="row_major", shape="64,1,2,32", routing=routing, top_k=3)
    picks = np.array(inputs_for(case, seed=1, turn=0, number=1)).reshape(-1, 3).astype(int)
    assert (np.diff(np.sort(picks), axis=1) > 0).all()
    assert is_as_named(np.bincount(picks.ravel() % 8, minlength=8))


# These take only some tensors.
PARTICULAR = [
    {"op": "llama_rs_create_heads", "shape": "1,1,32,1280"},
    {"op": "all_gather_concat", "shape": "1,16,8,128"},
    {"op": "all_to_all_dispatch_metadata", "layout": "row_major"},
    {
        "op": "reduce_to_root",
        "shape": "8,256",
        "memory_layout": "width",
        "shard_shape": "8,32",
        "shard_grid": "0,0-7,0",
        "tile": "8,32",
    },
    {
        "op": "selective_reduce_combine",
        "layout": "row_major",
        "memory_layout": "block",
        "shard_shape": "16,32",
        "shard_grid": "0,0-1,1",
    },
    {"op": "neighbor_pad", "layout": "row_major", "dim": "2"},
    {"op": "neighbor_pad_halo", "layout": "row_major", "mesh": "2x2", "shape": "1,1,2,3,32"},
    {"op": "all_to_all_dispatch", "layout": "row_major", "routing": "empty"},
    {"op": "all_to_all_combine", "layout": "row_major", "shape": "2,8,2,32", "routing": "skewed"},
]
SCRIPTED = [
    *({"op": op} for op in current().ops if op not in [fields["op"] for fields in PARTICULAR]),
    *PARTICULAR,
    {"op": "all_reduce", "data": "normal"},
    {"op": "all_reduce", "data": "extreme", "dtype": "int32"},
    {"op": "reduce_scatter", "data": "extreme", "dtype": "bfloat8_b"},
]


def script_of(fields):
    """Returns a case, and the syntax tree of its script."""
    values = read_case({"mesh": "1x2", "shape": "1,1,32,64"} | fields)
    script = script_for(Subject(VECTOR_ID, values, None, None), Testbed(TARGETS["emulator"]))
    return case_of(values, T3000), ast.parse(script)


def without_ttnn(tree, *names):
    """Returns a script's variables, after its definitions and the assignments of these names in its first turn."""
    is_case = [getattr(statement, "name", "") == "case_1" for statement in tree.body]
    statements = tree.body[: is_case.index(True)]
    for node in ast.walk(tree.body[is_case.index(True)]):
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in names:
            statements.append(node)
    variables = {"turn": 0}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "ttnn", ModuleType("ttnn"))
        exec(compile(ast.Module(statements, []), "repro.py", "exec"), variables)
    return variables


@pytest.mark.parametrize("fields", SCRIPTED, ids=lambda fields: "-".join(fields.values()))
def test_a_script_has_the_runners_data_and_answer(fields):
    """A script that runs on the mock checks no data, so it never calls its copy of the reference."""
    case, tree = script_of(fields)
    script = without_ttnn(tree, "inputs", "answer")
    for number, arrays in enumerate(script["inputs"]):
        assert np.array_equal(arrays, inputs_for(case, seed_of(VECTOR_ID), turn=0, number=number))
    copied = script["pieces_of"](script["answer"](script["inputs"], case.groups[0], 1))
    for copy, original in zip(copied, case.expected(script["inputs"], case.groups[0], 1), strict=True):
        np.testing.assert_equal(vars(copy), vars(original))


@pytest.mark.parametrize("fields", SCRIPTED, ids=lambda fields: "-".join(fields.values()))
def test_a_script_needs_no_newer_python_than_ttnn_does(fields):
    """Python 3.12 writes text within an f-string's braces in the f-string's own quotes, which 3.10 cannot read."""
    _, tree = script_of(fields)
    for node in ast.walk(tree):
        if isinstance(node, ast.FormattedValue):
            assert "'" not in ast.unparse(node.value)
