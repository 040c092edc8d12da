import csv
import hashlib
import html
import io
import json
import os
import re
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest

from cclsweep.report.dashboard import dashboard
from cclsweep.report.summary import Summary
from cclsweep.store.nights import Night
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from support import EMULATOR, REPOSITORY, Project

NASTY = '=cmd|x \x1b[31mred\x1b[0m \x00 </script><img src=x onerror="window.broken=1"> ]]> & `\udc80\n# two'


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """Two nights of collectives and of a module with awkward text, and every report of the second."""
    with Project(tmp_path_factory.mktemp("reports") / "project") as project:
        body = f'if mode == "bad": print({NASTY!r}.encode(errors="replace").decode()); return False, {NASTY!r}'
        project.module({"mode": ["good", "bad"], "text": [NASTY], "nested": [{"a": {"b": 2}}]}, body, suite="smoke")
        project.suite('s = Suite("smoke", dict(x=[1]), [known_failure("k", matching="Zero")], run=lambda: 1 / 0)')
        run = ("run", "all_gather", "mod", "mine", "--suite", "smoke", "--perf", *EMULATOR)
        project(*run, code=1)
        project(*run, code=1, env={"SWEEP_EMULATOR_FAULTS": "zeros if memory_layout=block; slow if dim=0"})
        project("report", "--html", "out/d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", "oprun")
        yield project


def test_junit_follows_pytest(reported):
    suite = ElementTree.parse(reported.path / "j.xml").find("testsuite")
    # Three vectors failed, and two more got slower.
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["35", "5", "0", "1"]
    assert "emulator" in suite.get("name")
    assert suite.find("testcase/skipped").get("type") == "pytest.xfail"
    message = suite.find("testcase[@classname='mod.smoke']/failure").get("message")
    assert "=cmd|x red \\x00 </script>" in message


def test_an_incomplete_run_is_not_green_in_any_format(project):
    broken = {"SWEEP_EMULATOR_BROKEN": str(project.write("broken", ""))}
    project("run", "all_reduce", "--suite", "smoke", *EMULATOR, code=3, env=broken)
    project("report", "--html", "d.html", "--junit", "j.xml", "--markdown", "s.md", "--oprun", ".")
    assert ElementTree.parse(project.path / "j.xml").find("testsuite").get("errors") == "9"
    assert all("Incomplete on emulator" in (project.path / name).read_text() for name in ("d.html", "s.md"))
    assert json.loads(next(project.path.glob("oprun_*")).read_text())["status"] == "did_not_finish"


def test_markdown_keeps_text_in_its_cell(reported):
    text = (reported.path / "s.md").read_text()
    assert text.startswith("## Failed on emulator: 3 of 33")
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
        "e2e_perf_uncached_ms",
        "e2e_perf_cached_ms",
    }


def test_the_dashboard_needs_no_network(reported):
    page = (reported.path / "out/d.html").read_text()
    assert not re.search(r"https?://|@import|<link(?! rel=\"icon\" href=\"data:)|<img", page)
    assert page.count("</script>") == 2
    assert "all 2 have memory_layout=block; nothing else with that passed" in page


PROBE = """
<iframe style="width: 360px; height: 800px" srcdoc="{page}"></iframe>
<script>
onload = () => {{
  const frame = frames[0], page = frame.document, all = (selector) => [...page.querySelectorAll(selector)];
  const found = {{ rows: all("#table tbody tr").length, hot: all("#heat .hot").length }};
  page.getElementById("filter").value = "mismatch =cmd";
  page.getElementById("filter").dispatchEvent(new Event("input"));
  found.filtered = all("#table tbody tr").map((row) => row.textContent);
  page.getElementById("down").value = page.getElementById("across").value;
  page.getElementById("down").dispatchEvent(new Event("change"));
  found.redrawn = all("#heat td").length;
  found.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  found.broken = Boolean(frame.broken);
  found.drawn = ["#trend", "#bandwidth", "#timing", ".chips"].map((part) => all(part + " svg").length);
  found.dark = frame.getComputedStyle(page.body).backgroundColor;
  document.body.textContent = "FOUND" + encodeURIComponent(JSON.stringify(found));
}};
</script>
"""


def in_chromium(project, *flags):
    probe = project.path / "probe.html"
    probe.write_text(
        '<meta charset="utf-8">' + PROBE.format(page=html.escape((project.path / "out/d.html").read_text()))
    )
    offline = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
    command = [
        "chromium",
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        *offline,
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command += [
        f"--user-data-dir={project.temporary}/browser",
        *flags,
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    dom = subprocess.run([*command, "--dump-dom", probe.as_uri()], capture_output=True, text=True, timeout=120).stdout
    return json.loads(unquote(re.search(r"<body>FOUND([^<\s]+)", dom)[1]))


@pytest.mark.tool("chromium")
def test_the_dashboard_works_in_a_browser_at_a_phones_width(reported):
    found = in_chromium(reported)
    assert (found["rows"], found["overflow"], found["broken"]) == (25, 0, False)
    assert min(found["hot"], found["redrawn"], *found["drawn"]) > 0
    assert len(found["filtered"]) == 1
    assert "</script><img" in found["filtered"][0]
    assert in_chromium(reported, "--blink-settings=preferredColorScheme=0")["dark"] != found["dark"]


def test_the_dashboard_is_bounded_and_says_what_it_left_out():
    sizes = {"total": 5000, "runnable": 5000, "planned": 5000, "quarantined": 0, "reasons": {}}
    run = Run(
        target="mock",
        machine="t3000",
        finished=1,
        versions={"ttnn": "1"},
        suites=[{"module": "m", "suite": "s"} | sizes],
    )
    attempts = [{"traceback": "<" * 8000, "log": "<" * 8000}]
    with ResultStore(None) as store:
        store.save_run(run)
        store.put_all(
            Result(
                run.id,
                "m",
                "s",
                f"{n:016x}",
                {"n": n, "wide": "<" * 999},
                "error",
                "<" * 3000,
                f"cause {n}",
                attempts=attempts,
            )
            for n in range(5000)
        )
        page = dashboard(Summary(store, Night([run])))
    assert len(page.encode()) < 5e6
    assert "all but the largest 30 are left out" in page
    assert re.search(r"of 5,000, failures first; [\d,]+ are left out", page)


@pytest.mark.tool("actionlint")
def test_the_workflows_pass_actionlint():
    workflows = sorted((REPOSITORY / ".github/workflows").glob("*.yml"))
    assert len(workflows) == 2
    config = ("-config-file", REPOSITORY / ".github/actionlint.yaml")
    done = subprocess.run(["actionlint", *config, *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
