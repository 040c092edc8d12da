"""What a reader must not miss, or see twice, in any report. The nights are made up."""

import json
import re
from xml.etree import ElementTree

import pytest
from made_up import add_run, latest, result, words

from browser import in_chromium
from cclsweep.render import terminal
from cclsweep.render.dashboard import dashboard
from cclsweep.render.junit import junit
from cclsweep.render.markdown import markdown
from cclsweep.render.superset import oprun
from cclsweep.store.results import ResultStore

browser = pytest.mark.tool("chromium")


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


def browse(project, store, steps, **how):
    project.write("d.html", "").write_text(dashboard(latest(store)))
    return in_chromium(project, "d.html", steps, **how)


def add_machine_fault(store):
    message = "run again after a machine fault: the link is down"
    add_run(store, [result(0), result(1, flag="after_machine_fault", message=message)])


def test_every_report_shows_a_result_that_replaced_a_machine_fault(store):
    add_machine_fault(store)
    summary = latest(store)
    suite = junit_suite(summary)
    assert [suite.get(total) for total in ("failures", "errors", "skipped")] == ["0", "0", "1"]
    texts = [
        terminal.overview(summary),
        markdown(summary),
        ElementTree.tostring(suite.find("testcase[skipped]"), encoding="unicode"),
        json.dumps(superset_file(summary)["after_machine_faults"]),
    ]
    for text in texts:
        assert "0000000000000001" in text
        assert "the link is down" in text


@browser
def test_the_dashboard_lists_the_results_that_replaced_a_machine_fault(project, store):
    add_machine_fault(store)
    found = browse(project, store, 'await follow("#machine-faults a"); found.rows = texts("#table tbody tr");')
    (row,) = found["rows"]
    assert "the link is down" in row
