"""The dashboard of eight nights with planted faults, in a real browser, and what the other reports say of them."""

import json
import re
import shutil

import pytest

from browser import in_chromium
from support import EMULATOR, Project

SUITE = """
axes = dict(
    op=["all_gather", "reduce_scatter"], mesh=["1x2"], shape=[(1, 1, 32, 128), (1, 1, 32, 1280)], dim=[3],
    dtype=["bfloat16", "float32", "bfloat8_b"], num_links=[1, 2, 3], buffer=["dram", "l1"],
)
s = Suite("s", axes, [quarantine("it hangs", when=lambda dtype, buffer: (dtype, buffer) == ("bfloat8_b", "l1"))])
"""
OLD, SLOW = "zeros if dtype=float32 and num_links=2", "slow if op=reduce_scatter and dtype=bfloat16"
NEW = "error if dtype=bfloat8_b and num_links=1"
FAULTS = [*[""] * 4, *[OLD] * 2, f"{OLD}; {SLOW}", f"{OLD}; {SLOW}; {NEW}"]
browser = pytest.mark.tool("chromium")


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    with Project(tmp_path_factory.mktemp("dashboard") / "project") as project:
        project.suite(SUITE)
        for faults in FAULTS:
            run = ("run", "mine", "--perf", "--samples", 5, "--in-process", *EMULATOR)
            project(*run, env={"SWEEP_EMULATOR_FAULTS": faults}, code=None)
        project("report", "--html", "d.html")
        yield project


def test_a_slowdown_fails_the_gate_on_its_first_night_and_is_listed_until_a_pin_accepts_it(nights):
    first = nights("report", 7, "--check", code=1).stdout
    assert "New step: +10.0% in 8 vectors with op=reduce_scatter and dtype=bfloat16, since run 7" in first
    later = nights.json("compare", code=1)
    assert [(each["since"], each["is_new"]) for each in later["slower"]] == [(7, False)] * 8
    assert "Too little history" in nights("compare", "previous", 3).stdout
    nights("pin", 7, "--name", "accepted")
    assert nights.json("compare", code=1)["slower"] == []
    nights("pin", 7, "--remove")


def test_a_pin_accepts_only_what_its_night_timed(nights, project):
    shutil.copytree(nights.path, project.path, dirs_exist_ok=True)
    run, slow = ("run", "mine", "--perf", "--samples", 5, "--in-process", *EMULATOR), {"SWEEP_EMULATOR_FAULTS": SLOW}
    project(*run, "--where", "op=all_gather", env=slow)
    project("pin")
    project(*run, env=slow)
    assert len(project.json("compare")["slower"]) == 8


@browser
def test_the_first_screen_has_what_is_new_and_everything_leads_to_its_vectors(nights):
    steps = """
        found.bottom = Math.max(...all("#changes .card").map((each) => each.getBoundingClientRect().bottom));
        [found.causes, found.slow, found.ages] = [texts("#new-causes")[0], texts("#new-slowdowns")[0], texts(".age")];
        found.tiles = texts(".tile");
        found.led = [];
        for (const selector of ["#group-1 .age a", ".tile", "#timing li a", "#heat .hot a"]) {
          const words = texts(selector)[0];
          await follow(selector);
          found.led.push([words, texts("#table .status")]);
        }
        await follow("#table a");
        [found.address, found.facts, found.nights] = [frame.location.hash, texts("#facts")[0], texts(".nights .status")];
        await follow("#facts .copy");
        found.selected = frame.getSelection().toString();
        found.charts = texts("#bandwidth figcaption b");
        found.ticks = texts("#trend svg")[0];
    """
    found = in_chromium(nights, "d.html", steps)
    assert found["bottom"] <= 800
    assert "1, and 1 standing" in found["causes"]
    assert "all 4 have num_links=1 and dtype=bfloat8_b" in found["causes"]
    assert "1 step standing" in found["slow"]
    assert "0 slower" in found["tiles"]
    assert [age.split(",")[0].split(".")[0] for age in found["ages"]] == ["Standing since run 5", "New tonight"]
    *lists, (cell, in_cell) = found["led"]
    assert [statuses for _, statuses in lists] == [["mismatch"] * 8, ["error"] * 4, ["pass"] * 8]
    assert cell == f"✕ {len(in_cell) - in_cell.count('pass')} of {len(in_cell)}"
    assert (len(found["nights"]), found["nights"][-1]) == (8, "pass")
    assert "num_links=" in found["facts"]
    assert found["selected"].startswith("ttnn.")
    assert {title.partition(",")[0] for title in found["charts"]} == {"all_gather", "reduce_scatter"}
    assert re.search(r"[A-Z][a-z]{2} \d\d", found["ticks"])

    steps = """
        [found.facts, found.rows] = [texts("dialog[open] #facts")[0], texts("#table .status")];
        found.overflow = [page.documentElement, all("nav")[0]].map((each) => each.scrollWidth - each.clientWidth);
        found.colour = frame.getComputedStyle(page.body).backgroundColor;
    """
    shared = in_chromium(
        nights, f"d.html{found['address']}", steps, "--blink-settings=preferredColorScheme=0", width=360
    )
    assert (shared["facts"], shared["rows"]) == (
        found["facts"].replace("Copied", "Copy").replace("Press Ctrl+C", "Copy"),
        in_cell,
    )
    assert (shared["overflow"], shared["colour"]) == ([0, 0], "rgb(15, 18, 24)")


@browser
def test_the_filter_knows_what_changed(nights):
    conditions = ["status=error and suite=s and new", "slower", "step_1=true or failed", "not step_1"]
    steps = f"for (const text of {json.dumps(conditions)}) found[text] = (await filter(text)).length;"
    assert list(in_chromium(nights, "d.html", steps).values()) == [4, 8, 20, 32]


def test_coverage_accounts_for_every_vector_and_only_a_full_pass_gets_the_tick(project):
    project.suite(SUITE)

    def page(*options):
        project("run", "mine", *options, *EMULATOR)
        project("report", "--html", "d.html")
        return re.sub(r"\s+", " ", re.sub(r"<[^>]+>", "", (project.path / "d.html").read_text()))

    assert "✓ Passed on emulator" in page()
    partial = page("--where", "op=all_gather", "--sample", 5)
    assert "◐ Passed on emulator, in part" in partial
    assert "5 run · 51 not selected · 4 quarantined · 12 invalid" in partial
    assert "--where op=all_gather, a sample of 5" in partial
    assert "quarantined: it hangs" in partial
    assert "Earlier nights judged" not in partial  # the suite was cut to another size
