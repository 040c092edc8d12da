import itertools

import pytest

from cclsweep.analysis.triage import failure_groups
from cclsweep.store.counting import CountedResults
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore

AXES = {
    "layout": ["tile", "row_major"],
    "buffer": ["dram", "l1"],
    "dim": [0, 1, 2, 3],
    "n": range(8),
    "width": [32, 40, 64, 70],
}


def explanations(**faults):
    with ResultStore(None) as store:
        store.save_run(run := Run())
        for number, values in enumerate(itertools.product(*AXES.values())):
            params = dict(zip(AXES, values, strict=True))
            cause = next((name for name, fault in faults.items() if fault(number=number, **params)), "")
            params["shape"] = [32, params.pop("width")]
            store.put(Result(run.id, "m", "s", str(number), params, "error" if cause else "pass", signature=cause))
        return {group.signature: group.explanation for group in failure_groups(CountedResults(store, [run]), 9)[0]}


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda dim, **_: dim == 2, "all 128 have dim=2; nothing else with that passed"),
        (
            lambda layout, buffer, **_: (layout, buffer) == ("row_major", "l1"),
            "all 128 have layout=row_major and buffer=l1; nothing else with those passed",
        ),
        (
            lambda layout, dim, n, **_: (layout, dim, n) == ("tile", 3, 5),
            "all 8 have layout=tile and dim=3 and n=5; nothing else with those passed",
        ),
        (lambda dim, **_: dim in (0, 3), "all 256 have dim in (0, 3); nothing else with that passed"),
        (
            lambda n, buffer, **_: n > 2 and buffer == "l1",
            "all 160 have buffer=l1 and n>=3; nothing else with those passed",
        ),
        (
            lambda width, **_: width % 32,
            "all 256 have shape[-1] in (40, 70); nothing else with that passed. There, shape[-1] is not a whole number of tiles",
        ),
        (
            lambda number, dim, **_: dim == 1 and number % 7 == 0,
            "all 18 have dim=1; 110 with that passed. This cause is unsure: `shrink` can settle it",
        ),
        (lambda number, **_: number % 7 == 0, "no axis value sets them apart from the vectors that passed"),
        (lambda **_: True, "nothing passed to compare them with"),
    ],
)
def test_a_planted_fault_is_put_in_words(fault, words):
    assert explanations(cause=fault) == {"cause": words}


def test_two_faults_are_explained_apart():
    found = explanations(first=lambda dim, **_: dim == 0, second=lambda n, buffer, **_: (n, buffer) == (7, "dram"))
    assert found["first"].startswith("all 128 have dim=0;")
    assert found["second"].startswith("all 24 have buffer=dram and n=7;")


def groups_of(*faults):
    """Each fault is a message and a condition."""
    axes = {
        "links": [1, 2],
        "api": ["public", "async"],
        "dtype": ["bf16", "f32", "bf8"],
        "memory": list("iwhb"),
        "dim": range(4),
    }
    with ResultStore(None) as store:
        store.save_run(run := Run())
        for number, values in enumerate(itertools.product(*axes.values())):
            params = dict(zip(axes, values, strict=True))
            said = next((message for message, fault in faults if params.items() >= fault.items()), "")
            params["twin"] = params["dim"] == 3
            store.put(Result(run.id, "m", "s", str(number), params, "error" if said else "pass", signature=said))
        return failure_groups(CountedResults(store, [run]), 9)[0]


def test_two_causes_with_one_message_are_parted():
    groups = groups_of(("same", {"dtype": "f32", "links": 2}), ("same", {"memory": "b", "links": 2, "api": "async"}))
    assert [group.explanation.partition(";")[0] for group in groups] == [
        "all 32 have links=2 and dtype=f32",
        "all 8 have links=2 and api=async and memory=b",
    ]


def test_two_messages_with_one_cause_are_joined():
    (group,) = groups_of(("one", {"dtype": "bf8", "dim": 0}), ("other", {"dtype": "bf8"}))
    assert (group.explanation, dict(group.signatures)) == (
        "all 64 have dtype=bf8; nothing else with that passed",
        {"other": 48, "one": 16},
    )


def test_a_cause_that_the_data_cannot_tell_from_another_says_so():
    (group,) = groups_of(("one", {"dim": 3}))
    assert "The data fits these as well" in group.explanation
    assert ("dim=3" in group.explanation, "twin=true" in group.explanation) == (True, True)


def groups_of_one_long_fault(conditions, also=lambda params: False):
    """The fault is that the first few axes are all 1. Its vectors with z=1 stand out, for a hole in the suite."""
    axes = "abcdefgh"[:conditions] + "xyz"
    with ResultStore(None) as store:
        store.save_run(run := Run())
        for number, values in enumerate(itertools.product([0, 1], repeat=len(axes))):
            params = dict(zip(axes, values, strict=True))
            fails = all(values[:conditions])
            if fails or not (params["z"] and params["a"] and params["b"]):
                status = "error" if fails or also(params) else "pass"
                store.put(Result(run.id, "m", "s", str(number), params, status, signature="one"))
        return failure_groups(CountedResults(store, [run]), 9)[0]


@pytest.mark.parametrize("conditions", [4, 5, 6])
def test_a_fault_that_needs_more_than_three_conditions_is_not_split(conditions):
    (group,) = groups_of_one_long_fault(conditions)
    assert (group.where, group.is_sure) == (" and ".join(f"{axis}=1" for axis in "abcdef"[:conditions]), True)


def test_a_long_cause_is_found_beside_a_short_one():
    groups = groups_of_one_long_fault(4, also=lambda params: not params["a"] and params["x"])
    assert [group.where for group in groups] == ["a=0 and x=1", "a=1 and b=1 and c=1 and d=1"]


def test_a_fault_that_needs_more_conditions_than_the_search_allows_says_that_it_is_unsure():
    assert all("unsure" in group.explanation for group in groups_of_one_long_fault(8))
