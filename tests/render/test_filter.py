"""The dashboard's filter in a real browser, set against --where on the same suites."""

import json
import re

import pytest

from browser import in_chromium
from cclsweep import Project as Library
from cclsweep.errors import NothingToRun, SweepError
from support import EMULATOR, Project

pytestmark = pytest.mark.tool("chromium")

# Together they have no more vectors than a dry run lists.
SUITES = """
axes = dict(
    op=["all_gather"], mesh=["1x2"], shape=[(1, 1, 32, 128), (32, 1280)], dim=[-1], dtype=["bfloat16", "float32"],
    num_links=[1, 2],
)
collectives = Suite("collectives", axes)
cases = [
    dict(x=16, dtype="fp32", sizes=tuple(range(70)), label="two words", group=1),
    dict(x=0.5, dtype="float32", sizes=(1, (2, 3)), label="It's", group=2),
    dict(x=2**60 + 1, dtype=None, sizes=(), label="", group=2),
    dict(x="16", dtype=True, sizes="many", label="a,b", group=3),
]
functions = Suite("functions", cases=cases, run=lambda x, dtype, sizes, label, group: None)
"""
READ_ALIKE = [
    "shape=1,1,32,128",
    "shape=(32, 1280) and num_links=2",
    "shape=[1,1,32,999] or mesh in (1x2, 2x4)",
    "dtype=float32 AND buffer=l1 or not num_links in (1, 3)",
    "not (dtype != ttnn.bfloat16 or shape[-1] >= 256)",
    "dtype not in [bfloat16, 'float32',] and shape[3] == 128",
    "num_links<2 and rank=4 and burst=1 and trace=false",
    "topology=Topology.Ring and out_buffer=dram and shard_grid=none",
    "op<>all_reduce and num_devices>1.5",
    "op in (all_gather, reduce_scatter) and layout!='row major' and num_links=2.0",
    "num_links=auto",
    "shape[2]!=32",
    "dtype=fp32",
    "dtype=float32",
    "dtype!=none",
    "x=16 or num_links=1",
    "x=16",
    "x=1_6",
    "x=0x10",
    "x=.5 or x=1.6e1",
    "x>1",
    "not x<=16",
    f"x={2**60 + 1}",
    f"x={2**60}",
    "sizes[-1]=69",
    "sizes[1]=(2,3)",
    "sizes=[]",
    "label='TWO WORDS' or label=\"it's\" or label=''",
    "label=a,b",
    "label in (a,b)",
]
# Each has some of what the page says.
REFUSED_BY_BOTH = {
    "dtype=float32 mismatch": "Expected `and`, `or` or the end",
    "op=all_gather mesh=1x2 num_links=1": "Put `and` between",
    "a=1 and b=2": "has a field “a”",
    "layout>3": "is never a number",
    "shape[7]=1": "never exists",
    "dtype!=flaot32": "No vector here has dtype=flaot32",
    "num_links in (1": "Expected a comma",
    "x>": "Expected a number",
    "(" * 22 + "x=1" + ")" * 22: "nested more than 20 deep",
    "x=1 or " * 600 + "x=1": "longer than 4000",
}
ONLY_WHERE_READS = ["shape=32x1280", "shape!=32x1280"]
OF_THE_PAGE = ["group=2", "axis_group=2", "lost", "failed and x=16", "abcdabcdabcd"]


@pytest.fixture(scope="module")
def night(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("filter") / "project") as project:
        project.suite(SUITES)
        project("run", "mine", "--in-process", *EMULATOR)
        project("report", "--html", "d.html")
        yield project


@pytest.fixture(scope="module")
def page(night):
    """For each condition, the ids that the page lists, what it says, and whether it refuses the condition."""
    conditions = [*READ_ALIKE, *REFUSED_BY_BOTH, *ONLY_WHERE_READS, *OF_THE_PAGE]
    steps = f"""
        await filter("num_links=2");
        await follow("#table a");
        found.opened = {{ id: texts("#facts h2 code")[0], params: texts("#facts .params")[0] }};
        found.pasted = await filter(found.opened.params.replaceAll(" ", " and "));
        for (const text of {json.dumps(conditions)}) {{
          const ids = await filter(text);
          found[text] = {{ ids, says: texts("#remarks")[0], refuses: all("#filter[aria-invalid=true]").length > 0 }};
        }}
    """
    return in_chromium(night, "d.html", steps)


def selected(night, condition):
    """Returns the ids that --where selects."""
    try:
        plan = Library(night.path).run("mine", where=condition, target="emulator", dry_run=True)
    except NothingToRun:
        return []
    assert len(plan.first) == plan.planned
    return sorted(vector["vector_id"] for vector in plan.first)


@pytest.mark.parametrize("condition", READ_ALIKE)
def test_the_filter_selects_what_where_does(night, page, condition):
    answer = page[condition]
    assert not answer["refuses"], answer["says"]
    assert sorted(answer["ids"]) == selected(night, condition)
    assert answer["ids"] or "No vector matches" in answer["says"]


@pytest.mark.parametrize("condition", REFUSED_BY_BOTH, ids=lambda text: text[:30])
def test_the_filter_refuses_what_where_does(night, page, condition):
    with pytest.raises(SweepError):
        Library(night.path).run("mine", where=condition, target="emulator", dry_run=True)
    answer = page[condition]
    assert (answer["refuses"], answer["ids"]) == (True, [])
    assert REFUSED_BY_BOTH[condition] in answer["says"]


@pytest.mark.parametrize("condition", ONLY_WHERE_READS)
def test_a_spelling_that_the_page_cannot_read_gets_no_wrong_answer(night, page, condition):
    assert len(selected(night, condition)) == 4
    assert page[condition]["refuses"]
    assert re.search("some have .*32,1280.* only as results print it", page[condition]["says"])


def test_a_vector_is_found_by_its_printed_parameters(page):
    assert page["pasted"] == [page["opened"]["id"]]


def test_an_axis_is_not_hidden_in_silence_by_a_name_of_the_page(night, page):
    assert "write axis_group" in page["group=2"]["says"]
    assert sorted(page["axis_group=2"]["ids"]) == selected(night, "group=2")


def test_an_empty_answer_has_its_reason(page):
    assert page["lost"]["says"] == "No vector matches “lost”."
    assert "Alone, “failed” matches 0; “x=16” matches 2." in page["failed and x=16"]["says"]
    assert "Vectors that have no x are left out: 8." in page["failed and x=16"]["says"]
    assert "No vector here has an id that starts with" in page["abcdabcdabcd"]["says"]
