"""`ops`, `fields`, `machines` and shell completion."""

import re
import sys

import pytest
from click.shell_completion import ZshComplete

from cclsweep import Project
from cclsweep.cli.main import sweep
from support import SWEEP

CONF = """
from cclsweep import Field, Machine, Op, register
print("a note of the project's own")
SHIFT = Field("shift", help="How far.", default=1, choices=[1, 2])
register(Op("roll", help="Its neighbour's input.", calls={"mine": lambda ttnn, operands, shift: 0},
            reference=lambda inputs, position: inputs[0], fields=[SHIFT], honours_links=[]))
register(Machine("lab", board="p150", grid=[[0, 1]], links_per_cable=4))
"""
# It completes a line as bash would, which splits words at an equals sign.
IN_BASH = """
eval "$(_SWEEP_COMPLETE=bash_source sweep)"
compopt() { echo compopt "$@"; }
COMP_WORDS=(sweep "$@"); COMP_CWORD=$#
_sweep_completion sweep; echo "${COMPREPLY[@]}"
"""


def test_a_projects_own_ops_fields_and_machines_are_listed(project):
    project.write("sweepconf.py", CONF.replace("print", "str"))
    assert re.search(r"(?m)^roll +Its neighbour's input", project("ops").stdout)
    fields = {field["name"]: field for field in project.json("fields", "roll")}
    assert (fields["shift"]["choices"], fields["shift"]["default"], fields["api"]["choices"]) == (
        ["1", "2"],
        "1",
        ["mine"],
    )
    assert not {"dim", "num_links", "sub_device"} & set(fields)
    lab = project.json("machines")[-1]
    assert (lab["name"], lab["chips"], lab["links"], lab["simulated"]) == ("lab", 2, 4, False)
    assert "nearest valid value is 'roll'" in project.error("fields", "rol")


def test_every_shipped_op_and_field_is_explained(tmp_path):
    project = Project(tmp_path)
    assert [each.name for each in (*project.ops(), *project.fields()) if not each.help.endswith(".")] == []


def completed(line):
    *words, start = line.split(" ")
    return [item.value for item in ZshComplete(sweep, {}, "sweep", "").get_completions(words, start)]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("sh", ["show", "shrink"]),
        ("nonsense --ta", []),
        ("try reduce_scatter_m", ["reduce_scatter_minimal_async"]),
        ("try broadcast shape=1 sh", ["shard_grid=", "shard_shape="]),
        ("try broadcast di", []),
        ("try all_gather dtype=bfloat", ["dtype=bfloat16", "dtype=bfloat4_b", "dtype=bfloat8_b"]),
        ("try broadcast api=", ["api=public"]),
        ("try broadcast dtype = fl", ["float32"]),
        ("try all_gather_async api= ", ["async"]),
        ("tune broadcast layout ", ["row_major", "tile"]),
        ("run --machine p3", ["p300", "p300x2"]),
        ("run --target m", ["mock"]),
        ("run mine", ["mine"]),
        ("run mine --suite ", ["first"]),
        ("run all_gather --suite pad", ["padded_shards", "padded_tiles"]),
    ],
)
def test_completion(project, monkeypatch, line, offered):
    project.suite("s = Suite('first', {})")
    monkeypatch.chdir(project.path)
    assert sorted(completed(line)) == offered


def test_bash_completes_with_no_slow_import_and_sees_what_a_project_adds(project):
    project.environment["PATH"] = f"{SWEEP.rpartition('/')[0]}:{project.env()['PATH']}"
    assert (
        project("-c", IN_BASH, "bash", "try", "broadcast", "dty", program="bash").stdout
        == "compopt -o nospace\ndtype=\n"
    )

    def complete(words):
        asking = {"_SWEEP_COMPLETE": "bash_complete", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        done = project("-X", "importtime", SWEEP, program=sys.executable, env=asking)
        return done.stdout.split(), "numpy" in done.stderr

    assert complete("sweep try point_") == (["plain,point_to_point"], False)
    project.write("sweepconf.py", CONF)
    assert complete("sweep try roll shi") == (["plain,shift="], True)
    assert complete("sweep run --machine = l") == (["plain,lab"], False)
    project.write("sweepconf.py", "raise ValueError")
    assert complete("sweep try point_")[0] == ["plain,point_to_point"]
