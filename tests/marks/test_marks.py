import json
import os

import pytest

from cclsweep import Project, SweepError, known_failure
from cclsweep.marks import team
from cclsweep.run.judge import judge
from cclsweep.space.rules import Mark, Note, Setup
from cclsweep.statuses import Status
from cclsweep.targets.ttnn_build import ttnn_folder
from cclsweep.worker.task import Outcome
from support import EMULATOR, MOCK

ENTRY = """
[[known_failure]]
id = "float32-sums"
reason = "float32 sums lose their low bits"
issue = "tenstorrent/tt-metal#12345"
where = "op=all_reduce and dtype=fp32"
matching = "wrong data"
"""
SUITE = 's = Suite("s", dict(op=["all_reduce"], mesh=["1x2"], shape=[(32, 32)], dtype=["bfloat16", "float32"]))'
BROKEN = {"SWEEP_EMULATOR_FAULTS": "zeros if dtype=float32"}
FINDING = ("mesh=1x2", "shape=1,1", "layout=row_major", "buffer=l1", "api=async")


def test_a_known_failure_holds_for_suites_and_tries_and_reports_link_its_issue(project):
    project.suite(SUITE)
    project.write("marks.toml", ENTRY)
    assert project.json("run", "mine", *EMULATOR, env=BROKEN)["counts"] == {"pass": 1, "xfail": 1}
    link = "https://github.com/tenstorrent/tt-metal/issues/12345"
    project("report", "--html", "d.html", "--junit", "j.xml", "--markdown", "s.md")
    texts = [project("report").stdout, *((project.path / name).read_text() for name in ("d.html", "j.xml", "s.md"))]
    assert [link in text for text in texts] == [True] * 4
    assert link in project("try", "all_reduce", "shape=32,32", "dtype=float32", *EMULATOR, env=BROKEN, code=1).stdout
    assert project.json("run", "mine", *EMULATOR, code=1)["counts"] == {"pass": 1, "xpass": 1}
    project.write("marks.toml", ENTRY.replace("fp32", "int32"))
    assert project.json("run", "mine", *EMULATOR, env=BROKEN, code=1)["counts"] == {"pass": 1, "mismatch": 1}


@pytest.mark.parametrize(
    ("more", "quarantined"),
    [
        ('where = "module=all_reduce and suite=smoke and not mesh=1x2"', 8),
        ('where = "suite=sharded"', 0),
        ('where = "mesh=1x8"\ntargets = ["emulator"]\nmachines = ["t3000"]', 5),
        ('where = "mesh=1x8"\ntargets = ["hardware"]', 0),
        ('where = "mesh=1x8"\nmachines = ["galaxy"]', 0),
        pytest.param('where = "mesh=1x8"\nttnn = ">=0.76"', 5, marks=pytest.mark.ttnn),
        pytest.param('where = "mesh=1x8"\nttnn = "<0.76"', 0, marks=pytest.mark.ttnn),
    ],
)
def test_a_quarantine_reaches_a_shipped_suite_where_it_is_in_force(project, more, quarantined):
    project.write("marks.toml", f'[[quarantine]]\nid = "q"\nreason = "it hangs"\n{more}')
    plan = Project(project.path).run("all_reduce", suite="smoke", target="emulator", dry_run=True)
    assert (plan.quarantined, plan.planned) == (quarantined, 12 - quarantined)


def test_a_modules_own_axes_can_be_marked_before_it_is_generated(project):
    project.module({"batch": [1, 2]}, 'if batch == 2: return False, "too big"')
    project.write("marks.toml", '[[known_failure]]\nid = "b"\nreason = "r"\nwhere = "batch>1"\nmatching = "too big"')
    assert project.json("run", "mod", *EMULATOR)["counts"] == {"pass": 1, "xfail": 1}


def test_marks_lists_what_is_in_force(project):
    project.suite(
        's = Suite("s", dict(x=[1]), [known_failure("My own", matching="x", issue="a/b#1")], run=lambda: None)'
    )
    shipped = {each["id"]: each for each in project.json("marks") if each["source"] == "shipped"}
    off = ["composite-gather-returns-dram", next(name for name in shipped if name.startswith("all-gather-async-has"))]
    project.write("marks.toml", f"disable = {json.dumps(off)}\n{ENTRY}")
    listed = {each["id"]: each for each in project.json("marks")}
    assert set(listed) == set(shipped) - set(off) | {"float32-sums", "my-own"}
    assert (
        listed["float32-sums"].items()
        >= {"kind": "known_failure", "source": "marks.toml", "issue": "tenstorrent/tt-metal#12345"}.items()
    )
    assert (listed["my-own"]["source"], listed["my-own"]["issue"]) == ("mine.s", "a/b#1")
    assert "float32 sums lose" in project("marks").stdout


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("matching", "matchng", "'float32-sums', key 'matchng': .* Did you mean 'matching'"),
        ('matching = "wrong data"', "", "key 'matching': it is missing"),
        ('"wrong data"', '"("', "key 'matching': it is not a regular expression"),
        ('"wrong data"', '"a\\d"', "line 7.*single quotes"),
        ('"wrong data"', '"x"\nstrict = "no"', "key 'strict': 'no' is not true or false"),
        ('"wrong data"', '"x"\nttnn = "0.83"', "key 'ttnn': '0.83' is not a range"),
        ('"wrong data"', '"x"\ntargets = ["hardwar"]', "key 'targets': .* Did you mean 'hardware'"),
        ('"wrong data"', '"x"\nmachines = ["t300"]', "key 'machines': .* Did you mean 't3000'"),
        ('"wrong data"', '"x"\ndisable = ["a"]', "key 'disable': .* top of the file"),
        ("dtype=", "dtpye=", "'float32-sums', key 'where': .* Did you mean 'dtype'"),
        ("op=all_reduce and dtype", "module=all_reduce and dtpye", "key 'where': .* Did you mean 'dtype'"),
        ("fp32", "flaot32", "key 'where': dtype: .* nearest valid value is 'float32'"),
        ("dtype=fp32", "layout>3", "key 'where': layout is never a number"),
        ("dtype=fp32", "(", "key 'where': expected a field name"),
        ("op=all_reduce", "module=all_reduse", "key 'where': .* Did you mean 'all_reduce'"),
        ('id = "float32-sums"', "", "known_failure number 1, key 'id'"),
        ("float32-sums", "composite-gather-returns-dram", "key 'id': another mark has that id"),
        ('"float32-sums"', "7", "known_failure number 1, key 'id': 7 is not text in quotes"),
        ('"float32 sums lose their low bits"', '" "', "key 'reason': it is missing or empty"),
        ('"wrong data"', '"x"\ntargets = []', r"key 'targets': \[\] is not a list of names"),
        ('"wrong data"', '"x"\nmachines = ["t3000", 1]', "key 'machines': .* is not a list of names"),
        ("[[known_failure]]", "[[known_failures]]", "key 'known_failures': .* Did you mean 'known_failure'"),
        ("[[known_failure]]", 'disable = "a"\n[[known_failure]]', "key 'disable': write a list of ids"),
        ("[[known_failure]]", "[known_failure]", "double brackets"),
        ("[[known_failure]]", "[[quarantine]]", "key 'matching': a quarantine has none"),
        (
            "[[known_failure]]",
            'disable = ["composite-gather-return-dram"]\n[[known_failure]]',
            "key 'disable': .* Did you mean",
        ),
    ],
)
def test_a_mistake_is_refused_with_its_entry_and_key(project, old, new, said):
    project.write("marks.toml", ENTRY.replace(old, new))
    with pytest.raises(SweepError, match=said):
        Project(project.path).generate("all_reduce", suite="smoke", target="emulator")


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_the_file_is_read_as_any_editor_saves_it(tmp_path, encoding, newline):
    path = tmp_path / "marks.toml"
    path.write_text(ENTRY, encoding=encoding, newline=newline)
    (entry,) = team.read(path).entries
    assert entry.rule.note() == Note(
        "known_failure",
        "float32 sums lose their low bits",
        matching="wrong data",
        id="float32-sums",
        issue="tenstorrent/tt-metal#12345",
    )


def test_a_mark_goes_to_and_from_json_by_name():
    mark = Mark((Note("known_failure", "it is cut", matching="wrong data", targets=("mock",), seen_in=("0.81.1",)),))
    stored = json.loads(json.dumps(mark.to_json()))
    assert stored[0]["matching"] == "wrong data"
    assert Mark.from_json(stored) == mark
    assert Mark.from_json([{"reason": "why", "kind": "invalid"}]) == Mark((Note("invalid", "why"),))


def test_a_range_of_versions_bounds_a_known_failure():
    mark = Mark((known_failure("k", matching="wrong", ttnn=">=0.80,<0.83").note(True),))
    builds = ("0.79.0", "0.83.0.dev5", "0.83.0", "unknown")
    assert [judge(Outcome(Status.MISMATCH, "wrong"), mark, Setup("mock", each)).status for each in builds] == [
        "mismatch",
        "xfail",
        "mismatch",
        "mismatch",
    ]
    assert [judge(Outcome(Status.PASS), mark, Setup("mock", each)).status for each in builds] == [
        "pass",
        "xpass",
        "pass",
        "pass",
    ]
    untagged = Setup("mock", "0.1.dev5+gabc")
    assert Mark((known_failure("k", matching="wrong", ttnn="<0.80").note(True),)).on(untagged).notes == ()
    with pytest.raises(SweepError, match="not a range of versions"):
        known_failure("k", matching="x", ttnn="new")


@pytest.mark.ttnn
def test_a_finding_can_be_switched_off_and_on_another_build_its_fix_fails_nothing(project):
    fields = dict(pair.split("=") for pair in FINDING)
    project.suite(f's = Suite("s", cases=[dict(op="all_gather", **{fields})])')
    assert project.json("run", "mine", *MOCK)["counts"] == {"xfail": 1}
    project.write("marks.toml", 'disable = ["composite-gather-returns-dram"]')
    assert project.json("run", "mine", *MOCK, code=1)["counts"] == {"mismatch": 1}
    (project.path / "marks.toml").unlink()

    # No ttnn with the fix is at hand, so the output is made to read as if it were where it was asked for.
    project.write(
        "sweepconf.py",
        """
        import cclsweep.worker.call as call
        check = call.check
        call.check = lambda case, found, inputs: check(case, found._replace(specs=[[each._replace(memory=case.result.memory) for each in found.specs[0]]]), inputs)
        """,
    )
    assert project.json("run", "mine", *MOCK, code=1)["counts"] == {"xpass": 1}
    newer = project.path / "newer"
    project.write("newer/ttnn-0.99.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: ttnn\nVersion: 0.99.0\n")
    (newer / "ttnn").symlink_to(ttnn_folder())
    done = project(
        "run", "mine", *MOCK, env={"PYTHONPATH": os.pathsep.join([str(newer), os.environ.get("PYTHONPATH", "")])}
    )
    assert "fixed in this ttnn" in done.stdout
    assert "composite-gather-returns-dram" in done.stdout
    assert (project.results()[0]["flag"], project.results()[0]["ttnn"]) == ("fixed", "0.99.0")
    assert "ttnn 0.99.0" in project("compare").stdout
