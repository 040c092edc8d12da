"""Each kind of report on two nights, which have collectives, a known failure and awkward text."""

import csv
import hashlib
import html
import io
import json
import re
import subprocess
import tracemalloc
from xml.etree import ElementTree

import pytest
from made_up import add_run, latest, result

from browser import in_chromium
from cclsweep.render.dashboard import dashboard
from cclsweep.render.files import write_report
from cclsweep.store.results import ResultStore
from support import EMULATOR, REPOSITORY, Project

NASTY = '=cmd|x \x1b[31mred\x1b[0m \x00 </script><img src=x onerror="window.broken=1"> ]]> & `\udc80\n# two'
GATHERS = """
axes = dict(op=["all_gather", "line_all_gather"], mesh=["1x2"], shape=[(64, 64)])
block = dict(dim=1, memory_layout="block", shard_shape=(32, 32), shard_grid="0,0-1,1")
s = Suite("smoke", axes, cases=[dict(dim=0), dict(dim=1), dict(dim=1, buffer="l1"), block])
"""


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """Two nights of collectives and of a module with awkward text, and every report of the second."""
    with Project(tmp_path_factory.mktemp("reports") / "project") as project:
        body = f'if mode == "bad": print({NASTY!r}.encode(errors="replace").decode()); return False, {NASTY!r}'
        project.module({"mode": ["good", "bad"], "text": [NASTY], "nested": [{"a": {"b": 2}}]}, body, suite="smoke")
        project.suite('s = Suite("smoke", dict(x=[1]), [known_failure("k", matching="Zero")], run=lambda: 1 / 0)')
        project.suite(GATHERS, "gathers")
        run = ("run", "gathers", "mod", "mine", "--suite", "smoke", "--perf", *EMULATOR)
        project(*run, code=1)
        project(*run, code=1, env={"SWEEP_EMULATOR_FAULTS": "zeros if memory_layout=block; slow if dim=0"})
        project("report", "--html", "out/d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", "oprun")
        yield project


def test_junit_follows_pytest(reported):
    suite = ElementTree.parse(reported.path / "j.xml").find("testsuite")
    # Three vectors failed, and two more got slower.
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["13", "5", "0", "1"]
    assert "emulator" in suite.get("name")
    assert suite.find("testcase/skipped").get("type") == "pytest.xfail"
    message = suite.find("testcase[@classname='mod.smoke']/failure").get("message")
    assert "=cmd|x red \\x00 </script>" in message


def test_an_incomplete_run_is_not_green_in_any_format(project):
    broken = {"SWEEP_EMULATOR_BROKEN": str(project.write("broken", ""))}
    planned = project.json("run", "all_reduce", "--suite", "smoke", *EMULATOR, code=3, env=broken)["planned"]
    project("report", "--html", "d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", ".")
    assert ElementTree.parse(project.path / "j.xml").find("testsuite").get("errors") == str(planned + 1)
    assert all("Incomplete on emulator" in (project.path / name).read_text() for name in ("d.html", "s.md"))
    assert json.loads(next(project.path.glob("oprun_*")).read_text())["status"] == "did_not_finish"


def test_markdown_keeps_text_in_its_cell(reported):
    text = (reported.path / "s.md").read_text()
    assert text.startswith("## Failed on emulator: 3 of 11")
    assert "2 new, 0 fixed, 0 flaky, 2 slower" in text
    row = next(line for line in text.splitlines() if "=cmd" in line)
    assert row.count("|") == 6
    assert not re.search("[<\x00\x1b`]", row)
    assert "=cmd|x red \\x00 </script>" in html.unescape(row)


def test_csv_and_json_lines_have_the_columns_and_no_formulas(reported):
    rows = list(csv.DictReader(io.StringIO(reported("results", "--format", "csv").stdout)))
    columns = "run module suite vector_id params status message signature target host duration_s perf"
    assert list(rows[0])[:12] == list(reported.results()[0])[:12] == columns.split()
    bad = next(row for row in rows if row["module"] == "mod" and row["status"] == "mismatch")
    assert bad["message"].startswith("'=cmd|x red")
    assert json.loads(bad["params"])["text"] == NASTY
    assert not re.search(
        "[\x00\x1b]", reported("results").stdout + reported("report").stdout + reported("show", bad["vector_id"]).stdout
    )


def test_oprun_is_what_superset_loads_and_names_no_card(reported):
    (path,) = (reported.path / "oprun").iterdir()
    assert re.fullmatch(r"oprun_[^_]+_[0-9a-f]{12}_\d{8}_\d{6}\.json", path.name)
    run = json.loads(path.read_text())
    assert (run["status"], run["card_type"], "wormhole" in path.read_text()) == ("fail", "emulator", False)
    assert {(test["status"], test["success"]) for test in run["tests"]} == {
        ("pass", True),
        ("fail_assert_exception", False),
        ("xfail", False),
    }
    bad = next(test for test in run["tests"] if test["full_test_name"] == "mod" and not test["success"])
    assert bad["error_hash"] == hashlib.sha256(bad["error_message"].encode()).hexdigest()
    assert {"nested.a.b": 2}.items() <= {
        p["param_name"]: p["param_value_numeric"] for p in bad["op_params_set"]
    }.items()
    assert {metric["metric_name"] for metric in run["tests"][0]["metrics"]} == {
        "e2e_perf_ms",
        "traced_call_ms",
    }


def test_the_dashboard_needs_no_network(reported):
    page = (reported.path / "out/d.html").read_text()
    assert not re.search(r"https?://|@import|<link(?! rel=\"icon\" href=\"data:)|<img", page)
    assert page.count("</script>") == 2
    assert "all 2 have memory_layout=block; nothing else with that passed" in page


@pytest.mark.tool("chromium")
def test_awkward_text_stays_text_in_a_browser(reported):
    steps = """
        await filter("module=mod and failed");
        found.rows = texts("#table tbody tr");
        await follow("#table a");
        found.opened = texts("#facts")[0];
        found.broken = Boolean(frame.broken);
    """
    found = in_chromium(reported, "out/d.html", steps)
    assert (len(found["rows"]), found["broken"]) == (1, False)
    assert "</script><img" in found["rows"][0]
    assert "</script><img" in found["opened"]


def test_the_dashboard_is_bounded_and_says_what_it_left_out():
    attempts = [{"traceback": "<" * 8000, "log": "<" * 8000}]
    failures = []
    for n in range(5000):
        params = {"n": n, "wide": "<" * 999}
        message = str(n) + "<" * 3000
        failures.append(result(n, "error", params=params, message=message, signature=f"cause {n}", attempts=attempts))
    with ResultStore(None) as store:
        add_run(store, failures)
        page = dashboard(latest(store))
    assert len(page.encode()) < 5e6
    assert "all but the largest 30 are left out" in page
    assert re.search(r"of 5,000, failures and changes first; [\d,]+ are left out", page)


@pytest.mark.parametrize("kind", ["junit", "oprun"])
def test_a_file_with_every_result_is_never_held_in_memory(kind, tmp_path):
    with ResultStore(None) as store:
        add_run(store, [result(n, "error", message="long " * 1000) for n in range(600)])
        summary = latest(store)
        tracemalloc.start()
        path = write_report(kind, summary, tmp_path / "report")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < path.stat().st_size / 4


@pytest.mark.tool("actionlint")
def test_the_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github/workflows").glob("*.yml"))
    assert len(workflows) == 2
    config = ("-config-file", REPOSITORY / ".github/actionlint.yaml")
    done = subprocess.run(["actionlint", *config, *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
