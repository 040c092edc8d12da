"""A team adds a call or a field to a shipped op, from sweepconf.py."""

import pytest

from support import EMULATOR, MOCK

CONF = """
from cclsweep import Addition, Field, Tensor, register, scaled

BACKWARDS = Field("backwards", default=False, choices=[False, True])
HINT = Field("num_retries", default=False, choices=[False, True])

def into_buffer(ttnn, operands, dim, backwards):
    keywords = operands.options("cluster_axis", output_tensor=operands.buffers[0])
    return ttnn.all_gather(operands.tensor, dim=dim - 2 if backwards else dim, **keywords)

register(Addition(
    op="all_gather",
    calls={"mine": into_buffer},
    fields=[BACKWARDS],
    buffers=lambda shape, dim, num_devices: [Tensor(scaled(shape, dim, times=num_devices))],
    honours_links=[],
))
register(Addition(op="all_gather", fields=[HINT], honours={"async": ["num_retries"]}))
"""
CASE = ("try", "all_gather", "mesh=1x2", "shape=32,32", "dim=1")


@pytest.mark.ttnn
def test_an_added_field_chooses_the_call_that_obeys_it_and_changes_no_other_vector(project):
    project.write("sweepconf.py", CONF)
    calls = ["{'backwards': False}", "{'backwards': True}", "{'num_retries': True}"]
    project.suite(
        f"s = Suite('s', dict(op=['line_all_gather'], mesh=['1x2'], shape=[(32, 32)], dim=[1]), cases=[{', '.join(calls)}])"
    )
    project("run", "mine", *MOCK, code=1)
    rows = project.by("api")
    assert (rows["public"]["status"], rows["mine"]["status"]) == ("accepted", "accepted")
    assert "output_tensor" not in rows["public"]["call"]
    assert "dim=-1, output_tensor=buffers[0]" in rows["mine"]["call"]
    # ttnn has no such keyword, so its refusal shows that it was given it.
    assert "num_retries=True" in rows["async"]["call"]
    assert rows["async"]["status"] == "error"

    (project.path / "sweepconf.py").unlink()
    assert project.json("try", "line_all_gather", *CASE[2:], *EMULATOR)["vector"] == rows["public"]["vector_id"]


def test_a_call_that_would_ignore_an_added_field_is_invalid(project):
    project.write("sweepconf.py", CONF)
    done = project(*CASE, "api=public", "backwards=true", *EMULATOR, code=5)
    assert "the public call of all_gather cannot be given backwards" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("op='all_gahter', calls={'mine': call}", "Did you mean 'all_gather'"),
        ("op='all_gather', calls={'async': call}", "already has a call named 'async'"),
        ("op='all_gather', fields=[Field('x', default=0, choices=[0, 1])]", "no call of all_gather would obey 'x'"),
        ("op='all_gather'", "needs calls or fields"),
    ],
)
def test_a_mistake_in_an_addition_is_named(project, arguments, cause):
    project.write(
        "sweepconf.py", f"from cclsweep import *\ncall = lambda ttnn, operands: 0\nregister(Addition({arguments}))"
    )
    assert cause in project.error(*CASE, *EMULATOR)


MORE = """
from cclsweep import Addition, Field, register

def two_steps(ttnn, operands, dim):
    whole = ttnn.all_gather(operands.tensor, dim=dim)
    return whole, ttnn.matmul(whole, operands.inputs[1])

def branching(ttnn, operands, dim):
    return ttnn.all_gather(operands.tensor, dim=dim) if operands.tensor.dtype == ttnn.bfloat16 else None

SMALL = Field("use_l1_small_for_semaphores", default=False, choices=[False, True])
register(Addition(op="all_gather_matmul", calls={"two_steps": two_steps}, honours_links=[]))
register(Addition(op="all_gather", calls={"branching": branching}, fields=[SMALL], honours={"public": [SMALL.name]}))
"""
CASES = """
fused = dict(op="all_gather_matmul", api="two_steps", shape=(1, 1, 32, 32))
cases = [
    fused | dict(math_fidelity="lofi"),
    fused | dict(shape=(2, 1, 32, 32)),
    dict(op="all_gather", shape=(32, 32), api="branching", num_links=1),
    dict(op="all_gather", shape=(32, 32), use_l1_small_for_semaphores=True),
]
s = Suite("s", cases=[case | dict(iterations=number) for number, case in enumerate(cases, 1)])
"""


@pytest.mark.ttnn
def test_no_field_is_recorded_that_its_call_does_not_pass_and_no_finding_covers_an_added_call(project):
    project.write("sweepconf.py", MORE)
    project.suite(CASES)
    project("run", "mine", *MOCK, code=1)
    rows = project.by("iterations")
    assert "does not pass math_fidelity" in rows[1]["message"]
    assert (rows[2]["status"], rows[2]["known"]) == ("accepted", None)
    assert "does not pass num_links" in rows[3]["message"]
    assert "use_l1_small_for_semaphores=True" in rows[4]["call"]
