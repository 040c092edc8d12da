"""Suites that are too large to store. A low --max-vectors makes a small suite one, so that expansion can check it."""

import json
import re
import shutil
import sys
from collections import Counter
from itertools import combinations, product

import pytest

from cclsweep import Suite, invalid
from cclsweep.machines.machine import T3000
from cclsweep.space.criteria import Criteria
from cclsweep.space.drawing import Drawer, Sampler
from cclsweep.space.drawn_cover import DrawnCover
from cclsweep.space.expansion import Expansion
from cclsweep.space.rules import Setup
from cclsweep.store.inventories import NOT_FOUND
from support import EMULATOR, SWEEP, Project

TRILLION = """
import os
def run(a0, a1, a2):
    assert not (os.environ.get("FAIL") and a2 == 3), "three"
Suite("big", {{f"a{{n}}": range({values}) for n in range(12)}}, [invalid("equal", when=lambda a0, a1: a0 == a1), {more}], run=run)
"""
COLLECTIVE = """
Suite("s", dict(
    op=["all_gather", "line_all_gather"], mesh=["1x2", "1x3", "1x8"], num_links=[1, 2], dim=[1, 3],
    layout=["tile", "row_major"], dtype=["bfloat16", "bfloat8_b"], buffer=["dram", "l1"], w=range(1, 9),
    shape=lambda w: [(w, 1, 32, 32 * x) for x in range(1, w + 1)]))
"""
# Too many vectors to be listed for a sample, in orders that follow the hash seed.
FROM_SETS = """
letters = set("abcdefghij")
Suite("s", dict(a=list(letters), b=lambda a: list(letters - {{a}}), c=range(20), d=range(20), {more}), run=lambda: None,
      rules=[invalid("equal", when=lambda c, d: c == d), known_failure("k", matching="x", when=lambda a, c: (a, c) == ("a", 0))])
"""
RUN = ("run", "mine", *EMULATOR)


def trillion(project, values=10, more=""):
    project.suite(TRILLION.format(values=values, more=more))


def ids(project, *arguments):
    return {row["vector_id"] for row in project.results(*arguments)}


def drawer_of(axes, rules=()):
    space = Suite("s", axes, rules, run=lambda: None)._space(T3000)
    return Drawer(space, Criteria(Setup("emulator", "")))


def values_by_id(drawer):
    values = [dictionary.values for dictionary in drawer.expansion.dictionaries.values()]
    return {
        number: tuple(map(list.__getitem__, values, codes))
        for drawn in drawer.drawn
        for number, codes in zip(drawn.ids.tolist(), drawn.codes.tolist(), strict=True)
    }


def test_a_trillion_is_sampled_stored_and_said_to_be_estimated(project):
    trillion(project)
    assert "--sample" in project.error(*RUN)
    assert "--sample" in project.error("generate", "mine")
    said = project(*RUN, "--sample", 20).stdout
    assert "20 of about 900,000,000,000 runnable vectors" in said.replace("about 890", "about 900").replace(
        "910", "900"
    )
    assert "Invalid, so not planned: about " in said
    first = ids(project)
    (stored,) = project.json("list", "mine")
    assert (stored["drawn_from"], stored["total"], stored["invalid"] > 50) == (10**12, 1024, True)
    assert "In mine.big" in project("show", min(first)).stdout

    done = project.json(*RUN, "--sample", 20, "--seed", 1)
    assert (done["estimated"], done["suites"][0]["total"], done["counts"]) == (True, 10**12, {"pass": 20})
    assert not first & ids(project)
    assert project.json("list", "mine")[0]["total"] == 2048
    project("report", "--html", "d.html", "--markdown", "d.md")
    assert " not selected" in (project.path / "d.html").read_text().partition("<small>20 run · about ")[2][:40]
    assert "| about " in (project.path / "d.md").read_text()


@pytest.mark.parametrize("how", [("--sample", 300), ("--cover", 2), ("--budget", "1m")])
def test_draws_have_the_ids_and_marks_that_expansion_gives(project, how):
    project.suite(COLLECTIVE)
    (estimate,) = project.json(*RUN, *how, "--max-vectors", 100, "--dry-run")["suites"]
    drawn = set(project.sql("vectors", 'SELECT * FROM "mine.s"'))
    (whole,) = project.json("generate", "mine")
    assert drawn <= set(project.sql("vectors", 'SELECT * FROM "mine.s"'))
    assert {row[1] for row in drawn} == {"none", "invalid", "known_failure"} | {"quarantine"} & {
        row[1] for row in drawn
    }
    assert (whole["drawn_from"], whole["total"]) == (None, 6912)
    assert estimate["total"] == pytest.approx(whole["total"], rel=0.1)
    assert estimate["runnable"] == pytest.approx(whole["runnable"], rel=0.2)


def test_a_sample_is_fair_to_points_with_many_siblings():
    drawer = drawer_of({"n": [1, 9], "k": lambda n: range(n), "pad": range(10**9)})
    chosen, values = Sampler(drawer, drawer.axes, 0).take(2000), values_by_id(drawer)
    assert Counter(values[number][0] for number in chosen.tolist())[1] == pytest.approx(200, rel=0.25)


def test_a_narrow_condition_is_met_and_a_hopeless_one_is_explained(project):
    trillion(project)
    narrow = " and ".join(f"a{n}={n}" for n in range(8))
    done = project.json(*RUN, "--sample", 5, "--where", narrow, "--dry-run")
    assert {tuple(each["params"].values())[:8] for each in done["first"]} == {tuple(range(8))}
    assert (done["planned"], done["suites"][0]["total"], done["suites"][0]["declared"]) == (5, 10**4, 10**12)
    assert "draws gave 0 runnable" in project.error(*RUN, "--sample", 5, "--where", "a3=77", code=5)
    assert "unknown field" in project.error(*RUN, "--sample", 5, "--where", "b=1")


@pytest.mark.parametrize("how", [("--sample", 10), ("--cover", 2), ("--budget", "1m")])
def test_when_almost_nothing_can_run_the_rules_are_named(project, how):
    trillion(project, more='invalid("too low", when=lambda a2, a3, a4, a5, a6: a2 + a3 + a4 + a5 + a6 < 45)')
    said = project.error(*RUN, *how, code=5)
    assert said.index("almost nothing") < said.index("too low") < said.index("equal")


def test_the_strictest_rule_is_blamed_first_though_an_earlier_one_bars_more_draws(project):
    rules = 'invalid("most", when=lambda a2: a2), invalid("all", when=lambda a3, a4, a5, a6, a7: a3 + a4 + a5 + a6 + a7 < 46)'
    trillion(project, more=rules)
    rows = re.findall(r"([\d,]+) of ([\d,]+) +(all|most|equal)\n", project.error(*RUN, "--sample", 5, code=5))
    shares = {why: int(barred.replace(",", "")) / int(reached.replace(",", "")) for barred, reached, why in rows}
    assert list(shares) == ["all", "most", "equal"]
    assert shares == pytest.approx({"all": 1, "most": 0.9, "equal": 0.1}, abs=0.01)


def test_rules_that_share_a_reason_are_blamed_apart(project):
    rules = 'invalid("bad", when=lambda a2: a2 == 0), invalid("mid", when=lambda a3: a3 < 5), invalid("bad", when=lambda: 1)'
    trillion(project, more=rules)
    rows = re.findall(r"([\d,]+) of ([\d,]+) +(bad|mid)\n", project.error(*RUN, "--sample", 5, code=5))
    shares = [int(barred.replace(",", "")) / int(reached.replace(",", "")) for barred, reached, _ in rows]
    assert [why for *_, why in rows] == ["bad", "mid", "bad"]
    assert shares == pytest.approx([1, 0.5, 0.1], abs=0.02)


def test_a_condition_finds_the_values_that_it_names_in_a_vast_range(project):
    project.suite('Suite("s", dict(a=range(0, 10**30, 7), b=range(10)), run=lambda: None)')
    project(*RUN, "--sample", 5, "--where", "a in (77, 78, 84.0, 91, 1.5, inf, x) and b=3 and a<91")
    assert sorted((row["params"]["a"], row["params"]["b"]) for row in project.results()) == [(77, 3), (84, 3)]
    for how in ("--sample", "--cover"):
        said = project.error(*RUN, how, 2, "--where", "a=78", code=5)
        assert ("the suite has the values" in said, "may have more" in said) == (True, False)


@pytest.mark.parametrize("b", ["range(2)", "lambda a: [a, -1]"])
def test_a_vast_range_is_drawn_from_though_its_suite_is_under_the_limit(project, b):
    project.suite(f'Suite("s", dict(a=range(2_000_000), b={b}), run=lambda: None)')
    assert "Draw from it with `run --sample`" in project.error("generate", "mine")
    done = project.json(*RUN, "--sample", 3)
    assert (done["counts"], done["suites"][0]["declared"]) == ({"pass": 3}, 4_000_000)


def test_a_condition_that_leaves_few_vectors_gets_them_all_and_no_warning(project):
    project.suite(COLLECTIVE)
    narrow = (
        *RUN,
        "--sample",
        100,
        "--dry-run",
        "--json",
        "--where",
        "mesh=1x2 and dim=1 and layout=tile and w in (1, 2)",
    )
    drawn = project(*narrow, "--max-vectors", 100)
    assert "may have more" not in drawn.stderr
    assert json.loads(drawn.stdout)["planned"] == json.loads(project(*narrow).stdout)["planned"] < 100


def test_shards_and_a_fresh_host_agree_and_a_failure_is_found_again(project, tmp_path):
    fail = {"FAIL": "1"}
    with Project(tmp_path / "one") as one, Project(tmp_path / "two") as two:
        for number, host in enumerate((one, two), 1):
            trillion(host)
            host(*RUN, "--sample", 20, "--shard", f"{number}/2", "--tag", "t", env=fail, code=None)
        trillion(project)
        project("merge", *(host.path / "results/results.db" for host in (one, two)))
    night = project.json("report", "--tag", "t", "--check", code=1)
    failed = ids(project, "--tag", "t", "--status", "mismatch,error")
    assert (sum(night["counts"].values()), len(failed) > 0) == (20, True)
    assert f"{len(failed)} of {len(failed)} runnable" in project("run", "--failed", *EMULATOR, env=fail, code=1).stdout
    assert ids(project) == failed
    shutil.rmtree(project.path / "vectors")
    assert project.json(*RUN, "--vector", min(failed)[:8])["counts"] == {"pass": 1}


@pytest.mark.parametrize(
    ("more", "how"),
    [
        ("", ("--sample", 40)),
        ("", ("--cover", 2)),
        ("", ("--budget", "1h")),
        ("e=range(25), f=range(25), g=range(25)", ("--cover", 2)),
        ("e=range(10**9)", ("--budget", "1m")),
    ],
)
def test_hosts_plan_alike_whatever_their_hash_seeds(tmp_path, more, how):
    """Each host is a fresh interpreter, in a folder of its own."""
    plans = []
    for seed in "12":
        with Project(tmp_path / seed) as host:
            host.suite(FROM_SETS.format(more=more))
            plan = host.json(*RUN, *how, "--shard", "1/2", "--dry-run", env={"PYTHONHASHSEED": seed}, program=SWEEP)
            plans.append((plan["first"], plan["suites"][0]["source"], plan["suites"][0]["selected"]))
    assert plans[0] == plans[1]
    assert plans[0][0]


@pytest.mark.parametrize(
    ("suite", "how"),
    [
        (COLLECTIVE, ("--sample", 30)),
        (COLLECTIVE, ("--cover", 2)),
        (COLLECTIVE, ("--cover", 3, "--where", "w<4 and mesh!=1x3", "--seed", 5)),
        (COLLECTIVE.replace("range(1, 9)", "range(1, 19)"), ("--sample", 30)),
        (FROM_SETS.format(more=""), ("--sample", 30, "--where", "b=c and d<9", "--shard", "2/2")),
        # Drawing finds too few of these, so the suite is listed after all.
        (FROM_SETS.format(more=""), ("--sample", 30, "--where", "b=c and (c=1 and d=2 or c=2 and d=1)")),
    ],
    ids=["small sample", "pairs", "triples", "drawn sample", "narrowed", "rare"],
)
def test_whether_a_suite_is_stored_changes_no_sample_and_no_cover(project, suite, how):
    project.suite(suite)
    drawn = project.json(*RUN, *how, "--dry-run", "--max-vectors", 100)
    stored = project.json(*RUN, *how, "--dry-run")
    assert (drawn["estimated"], stored["estimated"]) == (True, False)
    assert drawn["first"] == stored["first"] != []
    assert drawn["planned"] == stored["planned"]


def test_a_sample_is_whole_though_a_stored_suite_would_not_expand_alike_again(project):
    project.suite(
        'import random\nSuite("s", dict(a=range(200), b=range(200), c=lambda a: random.random()), run=lambda: 0)'
    )
    assert project.json(*RUN, "--sample", 30, "--dry-run")["planned"] == 30


def test_a_budget_draws_afresh_each_night_with_last_nights_failures_first(project):
    trillion(project)
    project(*RUN, "--sample", 20, env={"FAIL": "1"}, code=1)
    failed = ids(project, "--status", "mismatch,error")
    shutil.rmtree(project.path / "vectors")
    nights = [project.json(*RUN, "--budget", "1m", "--tag", tag, "--dry-run") for tag in ("a", "a", "b")]
    a, again, b = ([each["vector_id"] for each in night["first"]] for night in nights)
    assert set(a[: len(failed)]) == failed == set(a) & set(b)
    assert a == again


def test_lost_coverage_is_found_with_no_vector_store(project):
    trillion(project)
    project(*RUN, "--sample", 60)
    before = [row["params"] for row in project.results()]
    shutil.rmtree(project.path / "vectors")
    trillion(project, 9, 'invalid("new rule", when=lambda a2: a2 == 0)')
    project(*RUN, "--sample", 60)
    gone = sum(9 in params.values() for params in before)
    barred = sum(9 not in params.values() and params["a2"] == 0 for params in before)
    assert Counter(each["status"] for each in project.json("compare")["lost"]) == {"gone": gone, "invalid": barred}


def test_a_cover_of_twelve_axes_of_ten_is_small_and_whole():
    drawer = drawer_of({f"a{n}": range(10) for n in range(12)}, [invalid("equal", when=lambda a0, a1: a0 == a1)])
    cover = DrawnCover(drawer, 2, 0)
    rows = list(map(values_by_id(drawer).get, cover.ids.tolist()))
    pairs = {(x, y, row[x], row[y]) for row in rows for x, y in combinations(range(12), 2)}
    assert (len(pairs), list(cover.unsettled())) == (66 * 100 - 10, [])
    assert len(rows) <= 200


@pytest.mark.parametrize("strength", [1, 2, 3])
@pytest.mark.parametrize("listed_up_to", [1, 1000])
def test_a_cover_holds_every_tuple_that_can_run_or_lists_it(monkeypatch, strength, listed_up_to):
    monkeypatch.setattr("cclsweep.space.drawn_cover._LINKED_ROWS_LISTED", listed_up_to)
    axes = {
        "a": range(6),
        "b,c": [(0, 0), (0, 1), (1, 1), (2, 0)],
        "d": lambda a: range(a + 1),
        "e": range(5),
        "f": [0],
    }
    axes |= {"g": range(12), "h": range(4)}
    rules = [
        invalid("rare", when=lambda a, g, e: a == 5 and e == 4 and g > 0),
        invalid("through a third", when=lambda b, e, h: b == 2 and (h > 0 or e == 0)),
    ]
    drawer = drawer_of(axes, rules)
    cover, names = DrawnCover(drawer, strength, 0), drawer.space.names

    def tuples(rows):
        return {group for row in rows for group in combinations(zip(names, row, strict=True), strength)}

    whole = Expansion(drawer.space)
    batches, values = list(whole), [dictionary.values for dictionary in whole.dictionaries.values()]
    runnable = [
        tuple(map(list.__getitem__, values, codes))
        for batch in batches
        for mark, *codes in zip(batch.marks, *batch.codes, strict=True)
        if not mark
    ]
    rows = list(map(values_by_id(drawer).get, cover.ids.tolist()))
    unsettled = {tuple(each.values.items()) for each in cover.unsettled()}
    assert set(rows) <= set(runnable)
    # A dependent axis that is too long to list cannot be steered, so it may leave a rare triple unsettled.
    assert tuples(runnable) - tuples(rows) <= (unsettled if (strength, listed_up_to) == (3, 1) else set())
    assert not unsettled & tuples(rows)
    assert bool(unsettled) == (strength > 1 or listed_up_to == 1)
    assert ((("d", "(any value that was not drawn)"),) in unsettled) == (listed_up_to == 1)


def test_what_a_cover_cannot_settle_is_listed_and_a_vast_one_is_refused(project):
    needle = "lambda a2, a3, a4, a5, a6, a7, a8, a9: a2 == a3 == 0 and a4 + a5 + a6 + a7 + a8 + a9 > 0"
    trillion(project, more=f'invalid("a needle", when={needle})')
    said = project(*RUN, "--cover", 2).stdout
    assert re.search(r"left 1 combination unsettled.*: a2=0 a3=0 \(", said)
    plugin = ("-m", "pytest", "-p", "cclsweep.pytest_plugin", "sweeps/mine.py", "--cover", 2, "--co", *EMULATOR)
    assert "1 combination unsettled" in project(*plugin, program=sys.executable).stdout
    assert "Use --sample" in project.error(*RUN, "--cover", 4)


def test_a_sample_of_a_large_stored_suite_is_fair_and_counted_exactly(project):
    project.suite(
        'Suite("s", dict(a=range(400), b=range(400)), [invalid("odd", when=lambda a: a % 2)], run=lambda: None)'
    )
    plans = [project.json(*RUN, "--sample", 100, "--seed", seed, "--dry-run") for seed in (0, 0, 1)]
    first, again, other = ([tuple(each["params"].values()) for each in plan["first"]] for plan in plans)
    assert (first == again, len(set(first) | set(other)) > 190) == (True, True)
    assert {(a % 2, a // 200, b // 200) for a, b in first} == set(product([0], [0, 1], [0, 1]))
    assert [(plan["invalid"], plan["estimated"]) for plan in plans] == [(80_000, False)] * 3


def test_a_suite_that_outgrows_the_limit_keeps_its_history(project):
    text = 'Suite("s", dict(op=["all_gather"], mesh=["1x2"], {y}=range(1, {n}), shape=lambda {y}: (32, {y})), [{rule}])'
    rule = 'invalid("small", when=lambda shape: shape[1] < 3)'
    project.suite(text.format(y="y", n=5, rule=""))
    project(*RUN)
    project("pin")
    for name, reasons in (("y", {"small": 2}), ("z", {NOT_FOUND.reason: 4})):
        project.suite(text.format(y=name, n=5000, rule=rule))
        project(*RUN, "--sample", 2, "--max-vectors", 100)
        assert Counter(each["reason"] for each in project.json("compare")["lost"]) == reasons


def test_a_drawn_cover_avoids_what_goes_unjudged_and_refuses_duplicates(project):
    axes = 'op=["all_gather"], dim=range(4), buffer=["dram", "l1"], h=range(1, 4)'
    project.suite(
        f"""
        Suite("banks", dict({axes}, memory_layout=["interleaved", "single_bank"], shape=lambda h: (h, 1, 32, 32)))
        Suite("twins", dict({axes}, shape=lambda h: (1, 1, 32, 32)))"""
    )
    drawn = (*RUN, "--cover", 2, "--max-vectors", 10, "--dry-run", "--suite")
    rows = [each["params"] for each in project.json(*drawn, "banks")["first"]]
    assert len({(row["dim"], row["shape"][0]) for row in rows if row["memory_layout"] == "interleaved"}) == 12
    for command in (drawn, ("generate", "mine", "--suite")):
        said = project.error(*command, "twins")
        assert re.search(
            r"the same vector: op=all_gather .*shape=1,1,32,32. One has h=(\d), and the other h=(?!\1)", said
        )
