"""Each vector is set against its own last night, and no slowdown gets past the gate of a night."""

from dataclasses import replace

import pytest

from cclsweep import Project as Library
from cclsweep.analysis.triage import failure_groups, first_nights
from cclsweep.store.counting import CountedResults
from cclsweep.store.nights import History
from cclsweep.store.results import ResultStore
from support import EMULATOR

AXES = {"x": list("abcdefgh")}
# A vector takes its time, or fails, as the environment says: STATE="a:1.1 b:fail".
BODY = """
state = dict(pair.split(":") for pair in os.environ["STATE"].split()).get(x, "1")
if state == "fail": return False, "wrong"
return [(True, ""), 1000 * float(state)]
"""


@pytest.fixture
def night(project):
    """Runs a night, with some of the vectors, and returns its verdict and its changes."""
    project.module(AXES, BODY)
    library = Library(project.path)

    def run(state="", only="", *, tag=None, without=""):
        rule = f"def invalidate_vector(vector): return vector['x'] in {without!r}, 'a new rule'"
        project.module(AXES, BODY, extra=rule)
        options = ["--where", f"x in ({', '.join(only)})"] if only else []
        options += ["--tag", tag] if tag else []
        done = project(
            "run", "mod", "--samples", 5, "--in-process", *options, *EMULATOR, env={"STATE": state}, code=None
        )
        run.warnings = done.stderr
        return judged(library)

    return run


def test_one_suites_times_do_not_hide_the_slowdown_of_another_with_the_same_vectors(project):
    project.suite(
        """
        import os, time
        def taking(name): return lambda x: time.sleep(float(os.environ[name]))
        fast, slow = (Suite(name, dict(x=[1]), run=taking(name)) for name in ("fast", "slow"))
        """
    )
    project("run", "mine", "--samples", 5, "--in-process", *EMULATOR, env={"fast": "0", "slow": "0"})
    with ResultStore(project.path / "results/results.db", write=True) as store:
        (first,) = store.runs()
        results = list(store.results([first]))
        for number, fast_ns in enumerate([100] * 6 + [500]):
            run = replace(first, id=0, uid=f"night {number}", night="")
            store.save_run(run)
            store.make_latest([run])
            for result in results:
                nanoseconds = fast_ns if result.suite == "fast" else 1000
                perf = result.perf | {"samples_ns": [nanoseconds] * 5, "median_ns": nanoseconds}
                store.put(replace(result, run=run.id, perf=perf))
        store.db.conn.execute("DELETE FROM results WHERE run = 1").connection.commit()
    assert [change["suite"] for change in Library(project.path).compare().slower] == ["fast"]


def judged(library, tag=None):
    found = {"verdict": library.report(tag=tag).verdict.word}
    if len(library.runs()) > 1:
        changes = library.compare(tag=tag).to_json()
        changes["standing"] = [change for change in changes["slower"] if not change["is_new"]]
        changes["slower"] = [change for change in changes["slower"] if change["is_new"]]
        for kind in ("new_failures", "fixed", "slower", "standing", "faster", "lost"):
            if changes[kind]:
                found[kind] = "".join(sorted(change["params"]["x"] for change in changes[kind]))
    return found


def test_a_vector_is_set_against_the_last_night_that_had_it(night):
    night("a:fail b:fail", "abcde")
    night("", "fg")
    night("", "h")
    assert night("a:fail c:fail d:1.1 f:1.1", without="eg") == {
        "verdict": "Failed",
        "new_failures": "c",
        "fixed": "b",
        "slower": "df",
        "lost": "eg",
    }
    assert "coverage of 2 vectors was lost" in night.warnings
    assert night("d:1.1 f:1.1", "abcdf", without="egh") == {"verdict": "Passed", "fixed": "ac", "lost": "h"}
    assert night("d:1.1 f:1.1", without="egh") == {"verdict": "Passed"}


def test_a_vector_that_comes_back_slower_from_a_failure_is_slower(night):
    night()
    night("a:fail")
    assert night("a:1.1") == {"verdict": "Slower", "fixed": "a", "slower": "a"}


def test_a_pin_hides_neither_what_it_lacks_nor_the_loss_of_a_speed_up(project, night):
    night("", "abcd")
    project("pin")
    night("a:0.8")
    assert night("h:1.1") == {"verdict": "Slower", "slower": "ah"}


@pytest.mark.parametrize(("nights_before", "are_tagged"), [(1, True), (5, True), (1, False), (5, False)])
def test_a_slowdown_that_an_untagged_run_met_first_fails_the_next_tagged_night_once(night, nights_before, are_tagged):
    for number in range(nights_before):
        night(tag=f"night-{number}" if are_tagged else None)
    assert night("a:1.1") == {"verdict": "Slower", "slower": "a"}
    assert night("a:1.1", "bc", tag="monday") == {"verdict": "Passed"}
    assert night("a:1.1", tag="tuesday") == {"verdict": "Slower", "slower": "a"}
    assert night("a:1.1", tag="wednesday")["verdict"] == "Passed"


def test_a_failure_and_a_loss_that_an_untagged_run_met_first_are_news_to_the_tagged_night(project, night):
    night(tag="monday")
    night("a:fail c:0.5", without="b")
    assert night("a:fail", without="b", tag="tuesday") == {"verdict": "Failed", "new_failures": "a", "lost": "b"}
    with ResultStore(project.path / "results/results.db") as store:
        nights = History(store).nights
        groups, _ = failure_groups(CountedResults(store, nights[-1].runs), 1)
        assert first_nights(store, groups, nights) == [nights[-1]]


def test_shards_that_swap_hosts_are_incomplete_and_then_set_against_their_own_hosts_nights(project, night):
    def sharded(tag, state, hosts):
        for shard, host in enumerate(hosts, 1):
            options = ("--samples", 5, "--in-process", "--shard", f"{shard}/2", "--tag", tag)
            project("run", "mod", *options, *EMULATOR, env={"STATE": state})
            project.sql("results", "UPDATE results SET host = ? WHERE run = (SELECT max(id) FROM runs)", host)
        return Library(project.path).report(tag=tag).verdict

    assert sharded("1", "", ["one", "two"]).word == "Passed"
    swapped = sharded("2", "", ["two", "one"])
    assert swapped.word == "Incomplete"
    assert "the hosts differ" in swapped.reason
    assert sharded("3", "a:1.1", ["one", "two"]).word == "Slower"


def test_a_night_with_too_few_samples_to_compare_does_not_pass(project, night):
    night()
    project("run", "mod", "--samples", 3, *EMULATOR, env={"STATE": "a:2"})
    assert "it takes 5 samples, and this night has 3" in project("report", "--check", code=3).stdout


def test_a_step_gives_no_vector_a_time_that_was_not_measured(project, night):
    for number in range(6):
        night(f"a:1.00{number} b:1.00{number % 2}", "abcdefg" if number < 5 else "")
    # All seem to step together. But g is left out, and h has one earlier night.
    assert night("a:1.21 b:1.2 c:1.2 d:1.2 e:1.2 f:1.2", "abcdefh") == {"verdict": "Slower", "slower": "abcdef"}
    assert night("a:1.22 b:1.2 c:1.2 d:1.2 e:1.2 f:1.2") == {"verdict": "Passed", "standing": "abcdef"}
    query = "SELECT json_extract(perf, '$.median_ns') FROM results WHERE vector_id = ?"
    for change in project.json("compare")["slower"]:
        measured = {time for (time,) in project.sql("results", query, change["vector_id"])}
        assert {change["before_ns"], change["after_ns"]} <= measured
        assert change["change"] == pytest.approx(change["after_ns"] / change["before_ns"] - 1)
