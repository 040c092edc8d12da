"""What a reader must not miss, or see twice, in any report. The nights are made up."""

import html
import json
import re
from xml.etree import ElementTree

import pytest
from made_up import add_run, latest, result, words

from browser import in_chromium
from cclsweep.analysis.summary import Summary
from cclsweep.render import terminal
from cclsweep.render.dashboard import dashboard
from cclsweep.render.junit import junit
from cclsweep.render.markdown import markdown
from cclsweep.render.superset import oprun
from cclsweep.store.results import ResultStore
from cclsweep.worker import timing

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
    for statuses in (["error", "pass", "error", "not_run"], ["error", "error", "pass", "pass"]):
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
    assert str(summary.verdict) == "Failed: 3 of 4 vectors failed"
    assert re.findall(r"<title>tag monday.*: (\d+)</title>", page) == ["3", "4"]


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


def xfail(number, real_status, mark_id, reason, issue=""):
    known = {"id": mark_id, "reason": reason, "issue": issue}
    return result(number, "xfail", signature=f"{real_status}: it broke", known=known)


def add_known_failures(store, other_marks):
    """Adds a green night in which three vectors give wrong data, under marks that are smaller than the others."""
    results = [
        result(0),
        xfail(1, "mismatch", "zeros", "it writes zeros", "tenstorrent/tt-metal#7"),
        xfail(2, "error", "zeros", "it writes zeros", "tenstorrent/tt-metal#7"),
        xfail(3, "mismatch", "", """a suite's "own" mark"""),
        xfail(4, "mismatch", "", "from an old store"),
    ]
    for n in range(3 * other_marks):
        results.append(xfail(10 + n, "oom_l1", f"large-{n // 3}", "it does not fit"))
    add_run(store, results)


def test_every_report_says_how_much_wrong_data_is_known_and_drops_no_mark_in_silence(store):
    add_known_failures(store, other_marks=300)
    summary = latest(store)
    page = words(dashboard(summary))
    assert "◐ Passed on emulator, with known wrong data" in page
    assert 'class="status good">xfail' not in dashboard(summary)
    for text, left_out in ((page, 3), (terminal.overview(summary), 293), (markdown(summary), 283)):
        assert "Known failures gave wrong data in 3 vectors, under 3 marks" in text
        assert re.search("zeros.*it writes zeros|it writes zeros.*zeros", text)
        assert "from an old store" in text
        assert f"Left out: {left_out} more marks, with {3 * left_out} vectors, of which 0 gave wrong data" in text
    assert junit_suite(summary).find("properties/property[@name='known_wrong_data']").get("value") == "3"
    assert superset_file(summary)["known_wrong_data"] == 3


def test_a_known_failure_that_is_no_wrong_data_keeps_the_tick(store):
    add_run(store, [result(0), xfail(1, "oom_l1", "large", "it does not fit")])
    assert "✓ Passed on emulator" in words(dashboard(latest(store)))


@browser
def test_each_marks_card_has_its_id_and_its_link_and_leads_to_its_vectors(project, store):
    add_known_failures(store, other_marks=40)
    steps = """
        found.cards = texts(".mark");
        found.issue = all(".mark a[rel]")[0].href;
        found.lists = [];
        const selectors = ["#wrong-data a + a", ".mark a[href*=where]", ".mark a[href*=wrong]", ".mark + .mark a"];
        for (const selector of selectors) {
          await follow(selector);
          found.lists.push(texts("#table a").map((id) => parseInt(id, 16)).sort());
        }
    """
    found = browse(project, store, steps)
    assert len(found["cards"]) == 43
    assert found["cards"][0] == "2 it writes zeros zeros tenstorrent/tt-metal#7 List its 2 vectors Wrong data in 1"
    assert found["issue"] == "https://github.com/tenstorrent/tt-metal/issues/7"
    assert found["lists"] == [[1, 3, 4], [1, 2], [1], [3]]


@browser
@pytest.mark.parametrize(
    ("pinned", "last_night", "new", "age"),
    [
        ((), (0, 1), 2, "New since the baseline. It began in run 2,"),
        ((0,), (0, 1), 1, "1 of its vectors did not fail so in the baseline."),
        ((0, 1), (), 0, "Standing: the baseline had these failures, and they are back tonight."),
    ],
)
def test_the_tiles_and_the_causes_agree_under_a_pinned_baseline(project, store, pinned, last_night, new, age):
    runs = []
    for failing in (pinned, last_night, (0, 1)):
        results = [result(n, "error" if n in failing else "pass", params={"x": n // 2, "n": n}) for n in range(8)]
        runs.append(add_run(store, results))
    store.pin(runs[:1], "release")
    steps = """
        found.tile = texts(".tile")[0];
        found.causes = texts("#new-causes li .bad");
        found.age = texts("#group-1 .age")[0];
        await follow(".tile");
        found.listed = texts("#table a").length;
    """
    found = browse(project, store, steps)
    assert (found["tile"], found["listed"]) == (f"{new} new failures", new)
    assert sum(int(text.split()[0]) for text in found["causes"]) == new
    assert age in found["age"]


@browser
def test_the_page_stays_where_it_is_when_a_vector_is_opened_and_closed(project, store):
    add_run(store, [result(n, "error" if n < 2 else "pass") for n in range(40)])
    steps = """
        // The table is drawn while the address names another section than the one that the reader goes on to.
        frame.location.hash = "#view=failures&where=x>0";
        await follow("#changes");
        await follow("nav a[href*=results]");
        frame.scrollBy(0, 100);
        found.positions = [frame.scrollY];
        await follow("#table tbody tr:nth-child(5) a");
        found.opened = all("dialog[open]").length;
        found.positions.push(frame.scrollY);
        await follow("dialog button");
        found.positions.push(frame.scrollY);
        found.filter = all("#filter")[0].value;
    """
    found = browse(project, store, steps)
    before, *after = found["positions"]
    assert after == [before, before]
    assert (found["opened"], found["filter"]) == (1, "x>0")


def add_timed_night(store, tag, slow=()):
    results = []
    for n in range(12):
        median = 20_000 if n in slow else 10_000
        results.append(result(n, perf=timing.summary("host", None, [median + noise for noise in range(10)])))
    add_run(store, results, tag=tag, samples=10)


def test_a_step_names_its_tag_and_its_case(store):
    for night in range(6):
        add_timed_night(store, f"night-{night}")
    add_timed_night(store, "monday", slow=[5])
    summary = latest(store)
    for text in (terminal.overview(summary), markdown(summary), words(dashboard(summary))):
        assert "under the tag monday; it is in m.s: x=5" in text


def texts_of(summary):
    return [terminal.overview(summary), html.unescape(markdown(summary)), words(dashboard(summary))]


def test_a_standing_slowdown_names_the_tag_that_it_began_under(store):
    for night in range(8):
        add_timed_night(store, f"night-{night}", slow=[5] if night >= 6 else [])
    assert "standing since tag night-6 (run 7)" in terminal.overview(latest(store))


def test_the_reports_say_what_the_night_was_set_against(store):
    runs = [add_run(store, [result(0)]) for _ in range(3)]
    usual = latest(store)
    for text in texts_of(usual):
        assert "Against each vector's last night, such as run 2" in text
    for text in texts_of(Summary(store, usual.night, usual.baseline, by_history=False)):
        assert "Against run 2" in text
    store.pin(runs[:1], "release")
    for text in texts_of(latest(store)):
        assert "Against each vector's last night, and run 1 (pinned as release)" in text


def test_the_reports_count_the_times_that_could_not_be_compared(store):
    for host in ("one", "other"):
        add_run(store, [result(n, host=host, perf=timing.summary("host", None, [9] * 5)) for n in range(2)], samples=5)
    for text in texts_of(latest(store)):
        assert "no earlier time of 2 vectors was taken alike" in text


def test_long_conditions_are_never_clipped(store):
    def params(n):
        return {"a": "a" * 600 if n % 2 else "b", "c": "c" * 600 if n % 4 < 2 else "d", "n": n * 7 % 64}

    for night in range(7):
        results = []
        for n in range(64):
            median = 20_000 if night == 6 and n % 4 == 0 else 10_000
            perf = timing.summary("host", None, [median] * 5)
            fields = {"status": "error"} if night == 6 and n % 4 == 1 else {"perf": perf}
            results.append(result(n, params=params(n), **fields))
        add_run(store, results, samples=5)
    summary = latest(store)
    (group,), _ = summary.triage
    (step,) = summary.comparison.steps
    assert min(len(group.where), len(step.where)) > 600
    for text in texts_of(summary):
        assert group.explanation in text
        assert f"with {step.where}, since" in text


def test_every_report_says_that_a_cause_is_unsure(store):
    add_run(store, [result(n, "error" if n == 0 else "pass") for n in range(4)])
    summary = latest(store)
    (group,), _ = summary.triage
    group.is_sure = False
    # The dashboard has it on its first screen too.
    assert [text.count("This cause is unsure") for text in texts_of(summary)] == [1, 1, 2]


def test_a_slowdown_names_its_case_and_its_heading_counts_what_its_card_shows(store):
    add_timed_night(store, "sunday")
    add_timed_night(store, "monday", slow=range(5))
    card = re.search("Slowdowns (.*?) Too little history", words(dashboard(latest(store))))[1]
    assert re.fullmatch(r"5 new vectors( m\.s \+100\.0% \(.*?\) x=\d){3} 2 more", card)


def test_the_heading_of_the_results_counts_the_lost_vectors_that_it_lists(store):
    add_run(store, [result(0), result(1)])
    add_run(store, [result(0)])
    page = dashboard(latest(store))
    assert len(script_data(page)["rows"]) == 2
    assert "Results all 1, and 1 that changed and did not run" in words(page)


@browser
def test_a_page_with_no_results_says_so(project, store):
    add_run(store, [result(0, "not_run")])
    found = browse(project, store, 'found.said = texts("#shown, #remarks");')
    assert found["said"] == ["", "This night has no results to list."]


@browser
def test_on_a_phone_a_row_is_one_line_and_its_case_and_no_value_is_split(project, store):
    params = {"op": "reduce_scatter", "shape": [1, 1, 4096, 7168], "shard_grid": "0,0-7,3", "memory_layout": "block"}
    add_run(store, [result(0, "accepted", params=params, perf=timing.summary("host", None, [123_000]))])
    steps = """
        const [id, status, about, time] = all("#table td").map((cell) => cell.getBoundingClientRect());
        found.isOneLine = id.top === status.top && id.top === time.top && id.bottom <= about.top;
        found.heights = all("#table .params span").map((param) => param.offsetHeight);
        found.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
    """
    found = browse(project, store, steps, width=360)
    assert (found["isOneLine"], found["overflow"]) == (True, 0)
    assert len(found["heights"]) == 4
    assert len(set(found["heights"])) == 1
