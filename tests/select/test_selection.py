from dataclasses import replace
from itertools import combinations
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclsweep import Project as Library
from cclsweep.errors import SweepError
from cclsweep.space import where
from cclsweep.space.block import Block
from cclsweep.space.cover import cover, rows_of
from cclsweep.space.formula import Namespace
from cclsweep.targets.catalog import EMULATOR as EMULATED
from support import EMULATOR

ROW = {"dim": -1, "mesh": "1x8", "shape": (1, 1, 32, 64), "text": "a b", "on": True, "none": None}
BIG = """
s = Suite("s", dict(a=range(12), b=range(10), c=range(6), d=range(5)), run=lambda: None,
          rules=[invalid("diagonal", when=lambda a, b: a == b), quarantine("risky", when=lambda a, c: (a, c) == (0, 1))])
"""


def tuples(rows, strength):
    return {
        (axes, tuple(row[axis] for axis in axes)) for row in rows for axes in combinations(range(len(row)), strength)
    }


@given(
    st.lists(st.tuples(*[st.integers(0, 4)] * 4), min_size=1, max_size=200, unique=True),
    st.integers(1, 3),
    st.randoms(),
)
def test_a_cover_holds_every_tuple_that_any_row_holds(rows, strength, random):
    ranks = np.array([random.randrange(3) for _ in rows])
    chosen = cover([rows_of(np.arange(len(rows)), 0, list(np.array(rows).T), ranks)], strength)
    assert len(set(chosen)) == len(chosen)
    assert tuples([rows[index] for index in chosen], strength) == tuples(rows, strength)
    best = [index for index in range(len(rows)) if ranks[index] == ranks.min()]
    assert tuples([rows[index] for index in chosen if index in best], strength) == tuples(
        [rows[i] for i in best], strength
    )


def test_a_cover_is_near_its_lower_bound():
    rows = np.random.default_rng(0).permutation(np.indices((20, 15, 8, 5, 4, 3, 2)).reshape(7, -1).T)
    assert 20 * 15 <= len(cover([rows_of(np.arange(len(rows)), 0, list(rows.T))], 2)) <= 1.1 * 20 * 15


@pytest.mark.parametrize(
    ("text", "holds"),
    [
        ("dim=-1", True),
        ("dim == -1.0 AND mesh = '1X8'", True),
        ("dim != -1 or mesh <> 1x8", False),
        ("shape=1,1,32,64 and shape == [1, 1, 32, 64] and shape = (1, 1, 32, 64)", True),
        ("shape[-1] >= 64 and not shape[2] > 32", True),
        ("shape[9] = 1", False),
        ("mesh in (1x2, 1x8) and dim not in [0, 1]", True),
        ("dim=0 and dim=0 or dim=-1", True),
        ("dim=0 and (dim=0 or dim=-1)", False),
        ('text="a b" and on=true and none=None', True),
        ("mesh > 3", False),
    ],
)
def test_where(text, holds):
    assert where.evaluate(where.parse(text), Block.of(ROW, Namespace())).tolist() == [holds]


@pytest.mark.parametrize(
    "text", ["", "dim", "dim=1;drop table x", "__import__('os')", "(" * 99, "dim=1 " * 999, "dim<x"]
)
def test_bad_where_is_refused(text):
    with pytest.raises(SweepError, match="--where"):
        where.parse(text)


words = st.sampled_from(
    [
        *ROW,
        *[
            "(",
            ")",
            "[",
            "]",
            ",",
            "'",
            '"',
            "=",
            "!=",
            "<",
            ">=",
            "in",
            "not",
            "and",
            "or",
            "1",
            "-1",
            "1e999",
            "nan",
            "1x8",
            "[0]",
        ],
        " ",
    ]
)


@given(st.text() | st.lists(words, max_size=12).map(" ".join))
def test_where_gives_an_answer_or_a_message(text):
    try:
        expression = where.parse(text)
    except SweepError as error:
        assert str(error).startswith("--where")
    else:
        assert where.evaluate(expression, Block.of(ROW, Namespace())).dtype == bool


def test_a_large_suite_gets_a_pairwise_cover_and_says_so_first(project):
    project.suite(BIG)
    first = project("run", "mine", *EMULATOR).stdout.splitlines()[0]
    ran = [tuple(row["params"].values()) for row in project.results()]
    runnable = project.sql("vectors", "SELECT a, b, c, d FROM \"mine.s\" WHERE mark = 'none'")
    assert f"{len(ran)} of {len(runnable):,} runnable vectors: a pairwise cover" in first
    assert "emulator" in first
    assert tuples(ran, 2) == tuples(runnable, 2)


def test_each_way_to_select(project):
    project.suite(BIG)

    def plan(*options, **how):
        return project.json("run", "mine", *EMULATOR, "--dry-run", *options, **how)

    everything = plan("--all")
    assert (everything["planned"], everything["invalid"], everything["quarantined"]) == (3255, 300, 45)
    assert plan("--all", "--include-quarantined")["planned"] == 3300
    assert plan("--cover", 1)["planned"] == 12
    assert plan("--where", "a=3 and b<2")["planned"] == 60
    sample = plan("--sample", 7)["first"]
    assert len(sample) == 7
    assert sample == plan("--sample", 7)["first"] != plan("--sample", 7, "--seed", 1)["first"]
    assert plan("--vector", sample[0]["vector_id"][:12])["first"] == sample[:1]
    assert not (project.path / "results").exists()


def test_a_selection_that_cannot_run_is_never_green(project):
    project.suite(BIG)
    assert "30 invalid: diagonal" in project.error("run", "mine", "--where", "a=1 and b=1", *EMULATOR, code=5)
    assert "no vector matches" in project.error("run", "mine", "--where", "a=99", *EMULATOR, code=5)
    assert "unknown field 'e'" in project.error("run", "mine", "--where", "e=1", *EMULATOR)
    assert "cannot be used together" in project.error("run", "mine", "--all", "--sample", 3, *EMULATOR)


def test_where_reads_derived_fields_defaults_and_ttnn_spellings(project):
    options = ("run", "all_gather", "--suite", "smoke", *EMULATOR, "--dry-run", "--where")
    found = project.json(*options, "num_devices=2 and dtype=ttnn.bfloat16 and api=async and buffer=dram")["first"]
    assert sorted(each["params"]["num_links"] for each in found) == [1, 1, 2, 2]
    assert "nearest valid value is 'bfloat16'" in project.error(*options, "dtype!=bflaot16")


@pytest.mark.parametrize("vast", ["", ", ".join(f"p{n}=range(10)" for n in range(8))], ids=["stored", "drawn"])
def test_a_cover_takes_each_pair_from_a_vector_that_should_pass_and_still_tries_each_known_failure(project, vast):
    project.suite(
        f"""
        Suite("s", dict(a=range(4), b=range(4), c=range(4), {vast}), run=lambda: None, rules=[
            known_failure("of a pair", matching="x", when=lambda a, b: (a, b) == (0, 0)),
            known_failure("of a triple", matching="x", when=lambda a, b, c: a > 0 and b == c == a),
            known_failure("of another target", matching="x", when=lambda a: a == 3, targets=["hardware"]),
        ])"""
    )
    project("run", "mine", "--cover", 2, *EMULATOR, code=1)  # The known failures pass.
    rows = [(row["params"]["a"], row["params"]["b"], row["params"]["c"]) for row in project.results()]
    should_pass = {(a, b, c) for a, b, c in np.ndindex(4, 4, 4) if (a, b) != (0, 0) and not 0 < a == b == c}
    assert tuples([row for row in rows if row in should_pass], 2) == tuples(should_pass, 2)
    assert sorted(row[0] > 0 for row in rows if row not in should_pass) == [False, True]


@pytest.mark.parametrize(("options", "planned"), [((), 1000 + 1000 + 8), (("--all",), 3000)])
def test_a_night_spends_a_few_vectors_on_a_sure_failure_and_all_on_a_loose_one(project, options, planned):
    project.suite(
        """
        sure = known_failure("sure", matching="x", when=lambda a: a == 1)
        loose = known_failure("loose", matching="x", when=lambda a: a == 2, strict=False)
        s = Suite("s", dict(a=range(3), b=range(1000)), [sure, loose], run=lambda: None)
        """
    )
    assert project.json("run", "mine", "--budget", "1h", "--dry-run", *options, *EMULATOR)["planned"] == planned
    with mock.patch("cclsweep.project.workspace.ready_target", lambda *_: replace(EMULATED, uses_cards=True)):
        on_cards = Library(project.path).run("mine", target="emulator", dry_run=True, all=bool(options))
    assert on_cards.planned == planned
