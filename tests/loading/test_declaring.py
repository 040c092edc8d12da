import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclsweep import Suite, SweepError, filling, grids, invalid, known_failure, must_reject, primes, with_flips
from cclsweep.cases.registry import built_in
from cclsweep.space.values import decode, encode, vector_id
from support import anything, expand

DEFAULTS = built_in().defaults
BASE = {"op": ["all_gather"], "shape": [(32, 32)]}
RELEASED_DEFAULTS = {
    "cluster_axis": "none",
    "num_links": "auto",
    "dim": -1,
    "sender": 0,
    "receiver": -1,
    "layout": "tile",
    "dtype": "bfloat16",
    "memory_layout": "interleaved",
    "orientation": "row",
    "iterations": 1,
    "reuse_buffers": False,
    "trace": False,
} | dict.fromkeys(
    [
        "mesh",
        "topology",
        "fabric",
        "api",
        "concat_dim",
        "buffer",
        "shard_shape",
        "shard_grid",
        "out_buffer",
        "out_memory_layout",
        "out_shard_shape",
        "out_shard_grid",
    ]
)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"dim": []}, "axis 'dim' is empty"),
        ({"dim": iter(())}, "axis 'dim' is empty"),
        ({"layout": "tile"}, r"axis 'layout' is a bare string.*\['tile'\]"),
        ({"dim": 3}, "axis 'dim' must be a list"),
        ({"dim": [1, 2, 1]}, "axis 'dim' has the duplicate value 1"),
        ({"dtype": ["bfloat16", "BFLOAT16"]}, "axis 'dtype' has the duplicate value"),
        ({"dtype": ["bfloat61"]}, "axis 'dtype'.*nearest valid value is 'bfloat16'"),
        ({"dtpye": ["bfloat16"]}, "axis 'dtpye'.*Did you mean 'dtype'"),
        ({"dim": lambda shap: 0}, "axis 'dim' reads an unknown axis 'shap'. Did you mean 'shape'"),
        ({"dim": lambda mesh: 0, "mesh": lambda dim: "1x2"}, "cycle: axis '(dim|mesh)' -> axis '(dim|mesh)'"),
        ({"dim": itertools.count()}, "axis 'dim' has more than 1,000,000 values, or never ends"),
        ({"mesh,dim": [("1x2",)]}, "axis 'mesh,dim'.*a tuple of 2"),
        ({"dim": [0], "dim,mesh": [(0, "1x2")]}, "axis 'dim' is declared twice"),
    ],
)
def test_a_mistake_is_an_error_at_declaration_that_names_the_axis(axes, message):
    with pytest.raises(SweepError, match=f"suite 'broken': .*{message}"):
        Suite("broken", BASE | axes)


def test_rules_are_checked_when_declared():
    with pytest.raises(SweepError, match="Did you mean 'num_links'"):
        Suite("s", BASE, [invalid("why", when=lambda num_link: True)])
    with pytest.raises(SweepError, match="needs matching"):
        known_failure("why", matching="")
    with pytest.raises(SweepError, match="not a regular expression"):
        must_reject("why", matching="(")
    with pytest.raises(SweepError, match="axis 'shape' is missing"):
        Suite("s", {"op": ["all_gather"]})


def test_a_generator_loses_nothing_even_if_two_suites_share_it():
    dims = (dim for dim in (0, 1))
    first, second = (Suite(name, BASE | {"dim": dims, "mesh": iter(["1x2", "1x8"])}) for name in "ab")
    assert len(expand(first)) == len(expand(first)) == len(expand(second)) == 4


def test_a_dependent_axis_gives_one_value_or_many():
    suite = Suite("s", {"c": lambda b: (b, b), "b": lambda a: range(a), "a": [1, 2]}, run=anything)
    assert [values for _, values, _ in expand(suite)] == [
        {"a": 1, "b": 0, "c": (0, 0)},
        {"a": 2, "b": 0, "c": (0, 0)},
        {"a": 2, "b": 1, "c": (1, 1)},
    ]


def test_a_dependent_axis_cannot_filter():
    with pytest.raises(SweepError, match=r"axis 'b' failed for a=0.*is empty"):
        expand(Suite("s", {"a": [0, 1], "b": lambda a: range(a)}, run=anything))


def test_ids_are_fixed_for_ever():
    """Stored results are found by these. If this fails, the code is wrong, not the test."""
    case = {"op": "all_gather", "mesh": "1x8", "shape": (1, 1, 32, 64), "dim": 3, "num_links": 1}
    assert vector_id(case, DEFAULTS) == "f54b8ea8a0a33038"
    assert vector_id({"a": [1.5, None, True], "b": {"k": ("é", {2, 1})}}, {}) == "6e1327656e8b0bd7"
    # A value that equals its default has no part in an id, so these may never change. New fields may come.
    for name, default in RELEASED_DEFAULTS.items():
        assert vector_id({name: default}, DEFAULTS) == vector_id({}, DEFAULTS), name


def test_an_id_depends_on_the_values_alone():
    one = Suite("one", {"dim": [0, 1], **BASE}, [invalid("a reason", when=lambda dim: dim)])
    other = Suite("other", {"shape": ["32x32"], "layout": ["tile"], "op": ["ALL_GATHER"], "dim": (1, 0)})
    assert {made[0] for made in expand(one)} == {made[0] for made in expand(other)}


plain_data = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=5),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


@given(plain_data)
def test_plain_values_come_back_with_their_types(value):
    assert decode(encode(value)) == value
    assert type(decode(encode(value))) is type(value)


def test_lookalike_values_differ():
    assert len({encode(value) for value in (1, 1.0, True, "1", (1,), [1], {"tuple": [1]})}) == 7


def test_must_reject_runs_a_malformed_case_but_never_one_that_could_hang_the_machine():
    cases = [{"dtype": "bfloat8_b", "layout": "row_major"}, {"mesh": "1x8", "num_links": 2}]
    kinds = [mark.kind for *_, mark in expand(Suite("s", BASE, [must_reject("bad")], cases=cases))]
    assert kinds == ["must_reject", "invalid"]


def test_the_axis_helpers():
    assert grids([(3, 2)], offsets=[(0, 0), (1, 4)]) == ["0,0-2,1", "1,4-3,5"]
    assert with_flips([(32, 32), (32, 96)]) == [(32, 32), (32, 96), (96, 32)]
    assert primes(4, 13) == [5, 7, 11, 13]
    filled = [
        filling(layout, "1,1-3,2", (32, 64), order)
        for layout, order in itertools.product(("width", "block"), ("row", "col"))
    ]
    assert filled == [(1, 1, 32, 384), (1, 1, 32, 384), (1, 1, 64, 192), (1, 1, 96, 128)]
