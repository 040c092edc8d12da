import pytest

from support import EMULATOR, MOCK

BODY = """
state = dict(pair.split(":") for pair in os.environ["STATE"].split()).get(x, "1")
if state == "flaky" and not Path("flaked").exists():
    Path("flaked").touch()
    return False, "once"
if state == "fail": return False, "wrong"
return [(True, ""), 1000 * float(state.replace("flaky", "1")) + next(NOISE) % 9]
"""


@pytest.fixture
def night(project):
    project.module({"x": list("abcdef")}, BODY, extra="NOISE = iter(range(9999))")

    def run(state, *options):
        project("run", "mod", "--perf", *(options or EMULATOR), env={"STATE": state}, code=None)

    return run


def changes(project, *arguments, code):
    found = project.json("compare", *arguments, code=code)
    kinds = ("new_failures", "fixed", "flaky", "slower", "faster")
    return {kind: "".join(each["params"]["x"] for each in found[kind]) for kind in kinds if found[kind]}


def test_new_fixed_flaky_slower_and_faster(project, night):
    night("b:fail f:fail")
    night("a:fail c:flaky d:1.07 e:0.9 f:fail")
    assert changes(project, "1", code=1) == {
        "new_failures": "a",
        "fixed": "b",
        "flaky": "c",
        "slower": "d",
        "faster": "e",
    }
    assert "1 new, 1 fixed, 1 flaky, 1 slower, 1 faster" in project("report").stdout
    assert changes(project, "2", "2", code=3) == {"flaky": "c"}


def test_a_pinned_baseline_shows_slow_drift_and_survives_pruning(project, night):
    night("")
    project("pin", "--name", "release")
    night("a:1.04")
    night("a:1.08")
    assert changes(project, "previous", code=0) == {}
    assert changes(project, code=1) == changes(project, "release", code=1) == {"slower": "a"}
    assert changes(project, "--threshold", 10, code=0) == {}
    assert "Slower" in project("report", "--check", code=1).stdout
    assert "Removed 1 run: 2" in project("prune", "--keep", 1).stdout
    assert project.sql("results", "SELECT DISTINCT run FROM results") == [(1,), (3,)]


def test_timing_is_not_compared_across_environments_or_machines(project, night):
    night("")
    night("a:2", *EMULATOR, "--watcher")
    night("a:2", *EMULATOR, "--machine", "n300")
    assert "the environments differ in TT_METAL_WATCHER" in project("compare", "1", "2", code=3).stdout
    assert "the machines differ" in project.json("compare", "1", "3", code=3)["timing_not_compared"]


@pytest.mark.ttnn
def test_another_target_neither_times_nor_fixes(project, night):
    night("b:fail")
    night("a:2", *MOCK)
    assert changes(project, "1", code=3) == {}
    assert "the targets differ" in project("compare", "1", code=3).stdout
    assert "no earlier run on mock" in project.error("compare", code=5)


def test_a_pin_that_cannot_be_timed_does_not_switch_the_gate_off(project, night):
    project("run", "mod", *EMULATOR, env={"STATE": ""})
    project("pin")
    night("")
    night("a:2")
    assert changes(project, code=1) == {"slower": "a"}


def test_times_of_another_host_are_not_compared(project, night):
    night("")
    project.sql("results", "UPDATE results SET host = 'another'")
    night("a:2")
    assert "the hosts differ: another and" in project.json("compare", code=3)["timing_not_compared"]
