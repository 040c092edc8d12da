"""Ops with several tensors, undefined elements and tolerances; calls in flight together; and the scripts of those."""

import ast
import doctest
from dataclasses import dataclass
from importlib import import_module

import numpy as np
import pytest

from cclsweep import Op, Piece, SweepError, Tensor
from cclsweep.cases.checker import Mismatch
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import built_in, using
from cclsweep.cases.symbol import Unwritable, written
from cclsweep.explore.definitions import Definitions
from cclsweep.explore.repro import script_for
from cclsweep.explore.subject import Subject
from cclsweep.machines.machine import T3000
from cclsweep.store.records import Result
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.emulator import EmulatedMesh
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.call import Call
from cclsweep.worker.collective import CollectiveExecutor
from cclsweep.worker.task import Task
from support import EMULATOR, anything

SETTINGS = Testbed(TARGETS["emulator"])
CASE = {"op": "mine", "shape": (4, 32), "mesh": "1x2", "layout": "row_major", "dtype": "float32"}
STEP = 3


def having(**arguments):
    registry = built_in().copy()
    registry.add(Op("mine", **{"calls": {"public": lambda ttnn, operands: ttnn.clone(operands.tensor)}} | arguments))
    return using(registry)


def emulate(**arguments):
    with having(**arguments):
        task = Task.single(CASE, T3000, "test")
        return CollectiveExecutor(SETTINGS, task.placement(T3000)).run(task, lambda _: None)


def homes(shape, turn, device):
    return (np.arange(shape[0])[:, None] + turn + device) % 2


def dispatched(tokens, routes, position):
    """Each device gets the tokens that are routed to it, and all the routes."""
    everyone = np.concatenate(routes)
    return [Piece(np.concatenate(tokens), defined=everyone == position), everyone]


def call_dispatch(ttnn, operands):
    sent, routes = ttnn.dispatch(*operands.inputs)
    return sent, routes


DISPATCH = {
    "calls": {"public": call_dispatch},
    "reference": dispatched,
    "inputs": lambda shape: [Tensor(), Tensor((shape[0], 1), dtype="uint32", data=homes)],
    "outputs": lambda shape: [Tensor((2 * shape[0], shape[1])), Tensor((2 * shape[0], 1), dtype="uint32")],
}


@dataclass(frozen=True)
class NamedTensor(Tensor):
    name: str = ""


@pytest.mark.parametrize("kind", [Tensor, NamedTensor])
def test_a_tensor_is_checked_as_it_is_declared(kind):
    assert kind([1, np.int64(2)]).shape == (1, 2)
    mistakes = {"positive sizes": {"shape": [1, 0]}, "dtype": {"dtype": "nope"}, "spread must": {"spread": "all"}}
    for message, mistake in mistakes.items():
        with pytest.raises(SweepError, match=message):
            kind(**mistake)


def test_undefined_elements_may_hold_anything_and_all_others_are_checked():
    def model(junk_where_routed, shift=0):
        def answer(tokens, routes, position):
            everyone = np.concatenate(routes)
            return [np.where((everyone == position) == junk_where_routed, 7, np.concatenate(tokens)), everyone + shift]

        return answer

    assert emulate(**DISPATCH, model=model(False)).status == "pass"
    assert "128 of 136 elements differ\nin output 0" in emulate(**DISPATCH, model=model(True)).message
    assert "8 of 136 elements differ\nin output 1" in emulate(**DISPATCH, model=model(False, shift=1)).message


@pytest.mark.parametrize(
    ("error", "status"), [(0.25, "pass"), (-0.25, "pass"), (0.5, "mismatch"), (np.nan, "mismatch")]
)
def test_a_tolerance_is_a_bound(error, status):
    outcome = emulate(
        reference=lambda inputs, position: Piece(inputs[0], tolerance=0.25),
        model=lambda inputs, position: inputs[0] + error,
        reduces=True,
    )
    assert outcome.status == status


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (lambda own, position: None, "returns nothing"),
        (lambda own, position: [] if position else own, "does not cover"),
        (lambda own, position: own[:2], "does not cover"),
        (lambda own, position: [Piece(own[:2]), Piece(own[:2])], "does not cover"),
        (lambda own, position: [own, own], "the op declares 1"),
        (lambda own, position: own[:, :1], "gives shape (4, 1)"),
        (lambda own, position: np.ma.masked_all(own.shape), "plain numpy array"),
        (lambda own, position: Piece(own, defined=False), "nothing to compare"),
        (lambda own, position: Piece(own, defined=np.zeros((4, 1), bool)), "nothing to compare"),
        (lambda own, position: Piece(own, tolerance=abs(own)), "nothing to compare"),
        (lambda own, position: Piece(own, tolerance=np.inf), "must be finite"),
    ],
)
def test_a_reference_that_compares_too_little_is_an_error(answer, expected):
    outcome = emulate(reference=lambda inputs, position: answer(inputs[position], position))
    assert (outcome.status, expected in outcome.message) == ("error", True), outcome.message


@pytest.mark.parametrize("traced", [False, True])
def test_calls_can_be_in_flight_together_each_with_its_own_data(traced):
    case = case_of({"op": "all_gather", "shape": (32, 32)}, T3000)
    mesh = EmulatedMesh(SETTINGS, case.placement)
    calls = [Call(case, mesh, 1, anything, moves_data=True) for _ in range(3)]

    def enqueue_all():
        for call in calls:
            call.enqueue()

    for turn, call in enumerate(calls):
        call.prepare(turn, in_place=False)
    if traced:
        with mesh.traced(enqueue_all) as replay:
            replay()
    else:
        enqueue_all()
    with pytest.raises(Mismatch):
        calls[0].verify()
    mesh.sync()
    for call in calls:
        call.verify()
    calls[1].prepare(0, in_place=True)
    with pytest.raises(Mismatch):
        calls[1].verify()


def test_a_fused_gather_gives_each_core_one_block_since_a_second_hangs(project):
    done = project("try", "all_gather_matmul", "mesh=1x8", "shape=1,1,640,32", "out_features=1536", *EMULATOR)
    assert "out_block_h=5, out_block_w=6, per_core_M=5, per_core_N=6" in done.stdout


def test_symbols_record_each_call_once_and_in_order():
    def work(ttnn, x):
        early = ttnn.first(x)
        a, b = ttnn.split(x, ttnn.Shape([1, np.int64(2)]))
        ttnn.deallocate(x)
        return ttnn.add(a * 2, early), b

    assert written(work, "ttnn", "x").splitlines() == [
        "step_1 = ttnn.first(x)",
        "step_2 = ttnn.split(x, ttnn.Shape([1, 2]))",
        "ttnn.deallocate(x)",
        "(ttnn.add((step_2[0] * 2), step_1), step_2[1])",
    ]


@pytest.mark.parametrize("work", [lambda x: x.shape[0] == 1, lambda x: 1 if x.rank else 2, list, lambda x: x(object())])
def test_a_symbol_refuses_to_guess(work):
    with pytest.raises(Unwritable):
        written(work, "x")


def test_a_copied_function_brings_its_helpers_constants_and_closure():
    def times(factor):
        return lambda values, shift=factor: homes((2, 1), 0, 0) + np.multiply(values, factor) + STEP + shift

    definitions, functions = Definitions(["homes"]), [times(2), times(5)]
    names = [definitions.name_of(function, "reference") for function in functions]
    exec("\n".join(definitions.statements), script := {"np": np})
    assert [script[name](10).tolist() for name in names] == [function(10).tolist() for function in functions]
    assert "homes" not in script


def test_a_script_holds_several_outputs_and_several_cases_or_says_why_it_cannot():
    subject = Subject("ab" * 8, CASE, None, None)
    gather = {"vector_id": "cd" * 8, "params": {"op": "all_gather", "shape": (32, 32), "mesh": "1x2", "trace": True}}
    failure = Result(1, "mine", "s", subject.vector_id, CASE, "mismatch", after=[gather])
    with having(**DISPATCH):
        script = script_for(subject._replace(result=failure), SETTINGS)
    compile(script, "repro.py", "exec")
    earlier, last = ast.parse(script).body[-3:-1]
    assert (ast.unparse(earlier.iter), ast.unparse(last)) == ("[case_1]", "case_2()")
    assert script.count("ttnn.dispatch(tensor, further[0])") == 1
    with (
        having(reference=lambda inputs, position: pytest.approx(inputs[0])),
        pytest.raises(SweepError, match="the module pytest"),
    ):
        script_for(subject, SETTINGS)
    branching = {
        "calls": {"public": lambda ttnn, operands: operands.tensor.is_sharded() or 1},
        "reference": lambda inputs, position: inputs[0],
    }
    assert emulate(**branching).status == "pass"
    with having(**branching), pytest.raises(SweepError, match=r"depends on the value of tensor\.is_sharded"):
        script_for(subject, SETTINGS)


@pytest.mark.parametrize(
    "module", ["cases.field", "cases.op", "cases.parsers", "cases.reference", "space.rules", "space.where", "suite"]
)
def test_the_examples_in_public_docstrings(module):
    failed, tried = doctest.testmod(import_module(f"cclsweep.{module}"))
    assert (failed, tried > 0) == (0, True)
