import re

import pytest

import forked


@pytest.fixture
def model(project):
    def play(*arguments, code):
        return project("night_model", *arguments, program=forked.RUN_MODULE, code=code)

    return play


def test_no_drawn_history_gives_a_false_green_or_loses_a_result(model):
    said = model("--histories", 5, code=0).stdout
    faults = ["kills", "failing vectors", "commands during a run", "old marks", "slow vectors"]
    verdicts = ["'green'", "a failure", "a gap", "a slowdown", "a time that cannot be compared"]
    assert [kind for kind in faults + verdicts if kind not in said] == []


# Each seed draws a history that shows its fault in a few moves. After a change to the drawing, find another: the same
# command with `--histories 500` prints the first seed that does.
@pytest.mark.parametrize(
    ("fix", "theme", "seed", "complaint"),
    [
        ("lone-shard", "nights", 19, "tag .* is green, with a gap"),
        ("merge", "nights", 71, "a result was lost or replaced"),
        ("rerun", "nights", 8, "the latest night is green, with a failure"),
        ("live-run", "edits", 25, "a live run was taken"),
        # A result is tied to what produced it.
        ("fixed-plan", "edits", 22, "a result .* has the wrong status.*'invalid'"),
        ("fingerprint", "edits", 150, "a run exited 0, with two versions"),
        ("fingerprint", "edits", 9, "tag .* is green, with a gap"),
        ("data-of-vectors", "edits", 240, "a run exited 0, with two versions"),
        ("data-of-rules", "edits", 80, "a run exited 0, with a gap"),
        # A night forgets no command.
        ("other-suite", "nights", 13, "the latest night is green, with a suite whose latest run is red"),
        ("fingerprint", "edits", 84, "the latest night is green, with a gap"),
        ("announcing", "nights", 202, "(?s)a command left no trace.*TERM loading"),
        ("announcing", "nights", 276, "(?s)a command left no trace.*TERM conf"),
        ("log", "edits", 27, "a copy of the file is green"),
        # A known failure excuses only itself.
        ("old-mark", "marks", 213, "a run exited 0, with a failure"),
        # Each vector has its own baseline.
        ("own-baseline", "times", 39, "tag .* is green, with a slowdown"),
        ("daytime-run", "times", 1283, "tag .* is green, with a slowdown"),
        ("swapped-hosts", "times", 607, "tag .* is green, with a time that cannot be compared"),
    ],
)
def test_the_model_finds_a_fault_whose_fix_is_undone(model, fix, theme, seed, complaint):
    said = model("--undo", fix, "--theme", theme, "--seed", seed, "--histories", 1, code=1).stderr
    assert re.match(complaint, said), said


def run(host="a", module="m", **options):
    return "run", {"host": host, "module": module, **options}


def edit(**changes):
    return "edit", {"hosts": "abc", "module": "m", **changes}


def merge(*others):
    return "merge", {"host": "c", "others": others}


def timed_nights(*slow):
    """Returns a night for each tuple of slow vectors."""
    moves = []
    for number, vectors in enumerate(slow):
        moves += [edit(slow=vectors), run(tag=f"night{number}", perf=True)]
    return moves


# The shortest history of each false green that the model has found.
ONCE_GREEN = {
    "edited midway": [run(strike="STOP 1"), edit(bad_data=(0,)), ("unpause", {})],
    "repeat cut short": [run(tag="t"), edit(bad_data=(3,)), run(tag="t", strike="KILL 1")],
    "did not load": [edit(trouble="import missing_package"), run(), run(module="n")],
    "behind a tag": [run(tag="t"), edit(failing=(0,)), run(), run(module="n", tag="t")],
    "excused elsewhere": [
        edit(mark="old"),
        run(tag="t"),
        merge("a"),
        edit(failing=(0,)),
        run("b", tag="u"),
        merge("b"),
    ],
    "came back": timed_nights((), (), (0,), (0,), (), (0,)),
}


@pytest.mark.parametrize("fault", ONCE_GREEN)
def test_a_history_that_once_gave_a_false_green_is_red(model, fault):
    model("--moves", repr(ONCE_GREEN[fault]), code=0)
