"""A cause, and the name of a step, can be pasted into `sweep run --where`, and select just their vectors."""

import re

import pytest

from support import EMULATOR

COLLECTIVES = """
axes = dict(op=["all_gather"], mesh=["1x2"], dim=[0], buffer=["dram", "l1"], dtype=["bfloat16", "float32"])
shapes = [(1, 32, 64), (1, 32, 40), (1, 32, 70), (1, 1, 32, 64), (1, 1, 64, 32), (1, 1, 32, 96)]
plain = Suite("plain", axes | dict(shape=shapes, layout=["row_major"]))
"""
# Only this suite's results show `burst`.
BURSTS = 'bursts = Suite("bursts", axes | dict(shape=shapes[3:], layout=["row_major"], burst=[1, 2]))'
FUNCTION = """
axes = dict(text=["a, b", "it's", "two\\nlines", "c"], shape=[(1, 2), (1, 2, 3), (4, 2)], spec=[{{"a": 1}}, None, True, 1])
def run(text, shape, spec):
    assert not ({fault}), "wrong"
s = Suite("s", axes, run=run)
"""


def selected(project, where):
    plan = project.json("run", "mine", "--where", where, "--dry-run", *EMULATOR)
    return {vector["vector_id"] for vector in plan["first"]}


def causes_and_failures(project, **environment):
    said = project("run", "mine", "--in-process", *EMULATOR, code=1, env=environment).stdout
    failures = {row["vector_id"] for row in project.results() if row["status"] != "pass"}
    return re.findall(r"all \d+ have (.*?); nothing else", said), failures


@pytest.mark.parametrize(
    ("fault", "more"),
    [("shape[-1] in (40, 70) and buffer=l1", ""), ("rank=3 and dtype=float32", ""), ("burst=1 and buffer=l1", BURSTS)],
)
def test_a_cause_among_collectives(project, fault, more):
    project.suite(COLLECTIVES + more)
    (cause,), failures = causes_and_failures(project, SWEEP_EMULATOR_FAULTS=f"error if {fault}")
    assert selected(project, cause) == failures


@pytest.mark.parametrize(
    "fault", ["text in ('a, b', \"it's\") and spec == {'a': 1}", "len(shape) == 3 and spec is True", "shape != (1, 2)"]
)
def test_a_cause_with_awkward_values(project, fault):
    project.suite(FUNCTION.format(fault=fault))
    (cause,), failures = causes_and_failures(project)
    assert selected(project, cause) == failures


def test_a_value_that_cannot_be_typed_is_no_cause(project):
    project.suite(FUNCTION.format(fault="'lines' in text"))
    assert causes_and_failures(project)[0] == []


@pytest.mark.parametrize("fault", ["buffer=l1 and dtype=float32", "buffer=l1 or dtype=float32"])
def test_the_name_of_a_step(project, fault):
    project.suite(COLLECTIVES)
    for faults in [""] * 5 + [f"slow if {fault}"]:
        project("run", "mine", "--samples", 5, "--in-process", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": faults})
    (step,) = project.json("compare", code=1)["steps"]
    assert f" with {step['where']}, since run 6" in project("report").stdout
    assert selected(project, step["where"]) == set(step["vector_ids"]) == selected(project, fault)


def test_a_step_in_one_of_two_suites_names_its_suite(project):
    project.suite(COLLECTIVES + BURSTS.replace("[1, 2]", "[2]"))
    for faults in [""] * 5 + ["slow if burst=1 and buffer=l1"]:
        project("run", "mine", "--samples", 5, "--in-process", *EMULATOR, env={"SWEEP_EMULATOR_FAULTS": faults})
    assert "+10.0% in 12 vectors of mine.plain with buffer=l1, since run 6" in project("report").stdout
