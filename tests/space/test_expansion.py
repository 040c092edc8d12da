"""Generation works on columns, and shares what it can. These hold it to plain loops that share nothing."""

import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclsweep import Suite, invalid, known_failure, must_reject, quarantine
from cclsweep.machines.machine import T3000
from cclsweep.space import expansion
from cclsweep.space.block import distinct, narrow, present
from cclsweep.space.expansion import Expansion
from cclsweep.space.rules import Mark, Stage
from cclsweep.space.values import vector_id
from support import anything, expand

# These lie on each side of where an integer type ends, or where the method changes.
BOUNDS = st.sampled_from([1, 2, 3, 12, 13, 127, 128, 129, 1100, 32_767, 32_768, 32_769, 2**31, 2**31 + 1])


def expand_in_blocks(suite, rows):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expansion, "BLOCK_ROWS", rows)
        return expand(suite), Expansion(suite._space(T3000)).size()


def plain_mark(space, values):
    """Applies each rule to one vector, and works out each name as it is read."""
    namespace = space.namespace
    known = {}

    def declared(name):
        return values[name] if name in values else namespace.fallback(name)

    def derived(name):
        if name not in known:
            formula = namespace.derived.get(name)
            inputs = formula and [declared(read) if read == name else derived(read) for read in formula.reads]
            known[name] = formula(*inputs) if formula else declared(name)
        return known[name]

    notes = []
    for rule in sorted(space.rules, key=lambda rule: rule.stage):
        if rule.stage in (Stage.MUST_REJECT, Stage.MALFORMED) and Mark(tuple(notes)).kind == "must_reject":
            continue
        for condition in rule.conditions:
            inputs = [derived(name) for name in condition.reads]
            if not (verdict := condition(*inputs)):
                break
        else:
            notes.append(rule.note(verdict))
            if rule.stage.kind == "invalid":
                break
    return Mark(tuple(notes))


@given(st.lists(BOUNDS, max_size=6), st.sampled_from([1, 5, 13, 300]), st.integers(0, 99))
def test_rows_are_in_one_group_only_if_all_their_codes_are_equal(bounds, size, seed):
    dice = np.random.default_rng(seed)
    pools = [[0, bound - 1, *dice.integers(bound, size=dice.choice([0, 2, 200]))] for bound in bounds]
    columns = [narrow(dice.choice(pool, size)) for pool in pools]
    columns += columns[: seed % 2]  # a column that another decides
    rows = [tuple(int(column[row]) for column in columns) for row in range(size)]
    samples, codes = distinct(columns, size)
    assert len(samples) == len(set(rows))
    assert [rows[samples[code]] for code in codes] == rows
    assert present(codes[::2], len(samples)).tolist() == sorted(set(codes[::2].tolist()))


@given(st.lists(st.integers(1, 4), min_size=4, max_size=4), st.integers(1, 9) | st.integers(10, 250))
def test_expansion_is_the_product_however_the_blocks_fall(sizes, block_rows):
    axes = dict(zip("abce", map(range, sizes), strict=True)) | {"d": lambda a: range(a + 1)}
    # A division by zero shows a rule that was asked about a vector which should not have reached it.
    rules = [
        known_failure("known", matching="x", when=lambda b, d, e: 1 / (1 - (b + d) % 2) and e == 1),
        quarantine("risky", when=[lambda c: c, lambda c, e: e / c >= 1]),
        must_reject("refused", when=lambda a, e: a == e),
        invalid("odd", when=lambda b, d: (b + d) % 2),
    ]
    suite = Suite("s", axes, rules, run=anything)
    made, size = expand_in_blocks(suite, block_rows)
    wanted = [(*listed, d) for listed in itertools.product(*map(range, sizes)) for d in range(listed[0] + 1)]
    assert sorted(tuple(values.values()) for _, values, _ in made) == wanted
    assert size == len(wanted)
    for identifier, values, mark in made:
        a, b, c, e, d = values.values()
        holds = {"refused": a == e, "risky": 0 < c <= e, "known": e == 1}
        assert identifier == vector_id(values, {})
        assert [note.reason for note in mark.notes] == (["odd"] if (b + d) % 2 else list(filter(holds.get, holds)))


@pytest.mark.parametrize("block_rows", [100, 700, 32_768])
def test_a_collective_vector_has_the_mark_that_it_would_have_alone(block_rows):
    axes = {
        "op": ["all_gather", "reduce_scatter", "all_reduce"],
        "rows,width": [(32, 256), (33, 130), (8192, 8192)],
        "shape": lambda rows, width: (1, 2, rows, width),
        "mesh,num_links": [("1x2", 1), ("1x8", "auto"), ("1x8", 2)],
        "dim": [1, 3, 4],
        "layout": ["tile", "row_major"],
        "dtype": ["bfloat16", "bfloat8_b"],
        "buffer": ["dram", "l1"],
    }
    suite = Suite("s", axes, [must_reject("refused", when=lambda dim, buffer: (dim, buffer) == (4, "l1"))])
    space, (made, size) = suite._space(T3000), expand_in_blocks(suite, block_rows)
    assert len({identifier for identifier, *_ in made}) == size == 648
    assert {mark.kind for *_, mark in made} >= {"none", "invalid", "must_reject", "known_failure"}
    for _, values, mark in made:
        assert mark == plain_mark(space, values), values


@pytest.mark.parametrize("hashed", [False, True])
def test_a_batch_that_is_sent_to_the_writer_is_the_same_whichever_side_hashes_it(hashed):
    (batch,) = Expansion(Suite("s", {"a": range(200), "b": ["x", "y"]}, run=anything)._space(T3000))
    sent = pickle.loads(pickle.dumps(batch.compact(hashed=hashed)))
    assert [column.tolist() for column in (sent.ids, sent.marks, *sent.codes)] == [
        column.tolist() for column in (batch.ids, batch.marks, *batch.codes)
    ]


def test_a_suite_that_a_child_stores_has_each_vectors_own_id_and_mark(project):
    rules = "[invalid('no', when=lambda a, b: (a + b) % 7 == 0)]"
    project.suite(f's = Suite("s", dict(a=range(1000), b=range(200)), {rules}, run=lambda: None)')
    assert project.json("generate", "mine")[0]["total"] == 200_000
    rows = project.sql("vectors", 'SELECT vector_id, mark, a, b FROM "mine.s" WHERE vector_id LIKE ?', "a0%")
    assert len(rows) > 500
    for identifier, kind, a, b in rows:
        assert (identifier, kind) == (vector_id({"a": a, "b": b}, {}), "none" if (a + b) % 7 else "invalid")
