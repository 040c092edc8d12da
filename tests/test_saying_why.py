"""What the commands say beside a result, so that it does not mislead."""

import pytest

from support import EMULATOR, MOCK


@pytest.mark.ttnn
def test_a_ring_that_ran_as_a_line_says_why(project):
    project.suite(
        "s = Suite('s', dict(op=['all_gather'], api=['async'], shape=[(32, 32)], layout=['tile', 'row_major']))"
    )
    project("run", "mine", *MOCK)
    rows = project.by("layout")
    why = "a composite all_gather_async is always one"
    assert (rows["tile"]["why_a_line"], rows["row_major"]["why_a_line"]) == (None, why)
    assert f"It ran as a line, since {why}." in project("show", rows["row_major"]["vector_id"]).stdout
    assert (
        "(a line, since ttnn makes no ring of two chips)"
        in project("try", "all_gather", "shape=32,32", "mesh=1x2", *MOCK).stdout
    )


def test_show_says_where_a_quarantine_holds(project):
    project.suite("s = Suite('s', dict(op=['all_broadcast'], mesh=['1x4'], shape=[(32, 32)]))")
    project("run", "mine", *EMULATOR)
    shown = project("show", project.results()[0]["vector_id"]).stdout
    assert "quarantine: a multicast on the 2D fabric" in shown
    assert "(only on hardware, ttsim)" in shown


@pytest.mark.parametrize(("fault", "says_so"), [("zeros", True), ("zeros if api=async", False)])
def test_shrink_says_when_it_changed_the_call(project, fault, says_so):
    faults = {"SWEEP_EMULATOR_FAULTS": fault}
    tried = project.json("try", "all_gather_async", "mesh=1x2", "shape=1,1", *EMULATOR, env=faults, code=1)
    shrunk = project("shrink", tried["vector"], env=faults).stdout
    assert ("changed the call: it is now api=public, and was api=async" in shrunk) == says_so


@pytest.mark.parametrize(
    "case", ["all_gather_minimal_matmul shape=1,1,128,128 dim=2", "slice_reshard shape=4,2,2,32 dim=1"]
)
def test_a_dim_that_an_op_would_ignore_is_invalid_and_valid_cases_are_pointed_to(project, case):
    said = project("try", *case.split(), *EMULATOR, code=5).stdout
    assert said.startswith("invalid: it works along")
    assert f"sweep run {case.split()[0]} --suite smoke --dry-run" in said
