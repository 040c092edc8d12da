"""What a reader must not miss, or see twice, in any report. The nights are made up."""

import json
import re
from xml.etree import ElementTree

import pytest
from made_up import add_run, latest, result, words

from cclsweep.render.dashboard import dashboard
from cclsweep.render.junit import junit
from cclsweep.render.superset import oprun
from cclsweep.store.results import ResultStore


@pytest.fixture
def store():
    with ResultStore(None) as opened:
        yield opened


def junit_suite(summary):
    return ElementTree.fromstring("".join(junit(summary))).find("testsuite")


def superset_file(summary):
    return json.loads("".join(oprun(summary)))


def script_data(page):
    return json.loads(re.search(r'<script id="data"[^>]*>(.*?)</script>', page)[1])


def test_a_vector_that_ran_twice_under_one_tag_counts_once_and_keeps_its_failure(store):
    for statuses in (["error", "error", "pass", "pass"], ["error", "pass", "error", "not_run"]):
        results = [result(n, status, params={"x": n, "y": n % 2}) for n, status in enumerate(statuses)]
        add_run(store, results, tag="monday")
    summary = latest(store)
    suite = junit_suite(summary)
    assert len(suite.findall("testcase[@classname='m.s']")) == 4
    assert suite.get("failures") == "3"
    assert sorted(test["success"] for test in superset_file(summary)["tests"]) == [False, False, False, True]
    page = dashboard(summary)
    data = script_data(page)
    assert len(data["rows"]) == 4
    assert {kind: sum(cells) for kind, cells in data["heat_map"]["cells"]["0,1"].items()} == {"judged": 4, "failed": 3}
    assert "Results all 4" in words(page)


def test_a_vector_counts_on_each_target(store):
    for target in ("emulator", "ttsim"):
        add_run(store, [result(0, "error")], tag="monday", target=target)
    assert junit_suite(latest(store)).get("failures") == "2"
