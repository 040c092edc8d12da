"""What release c6bbf10 offered still works.

That commit wrote the files in releases/c6bbf10/, and they are never regenerated. Only their host name and paths
were replaced.
"""

import inspect
import json
import shutil
import sqlite3
from contextlib import closing

import click
import pytest

import cclsweep
from cclsweep.cli.main import sweep
from support import EMULATOR, REPOSITORY

RELEASE = REPOSITORY / "tests/releases/c6bbf10"
READ_BY_RULES = " ".join(
    [
        "op,",
        "mesh,",
        "cluster_axis,",
        "topology,",
        "fabric,",
        "num_links,",
        "api,",
        "shape,",
        "dim,",
        "concat_dim,",
        "sender,",
        "receiver,",
        "layout,",
        "dtype,",
        "buffer,",
        "memory_layout,",
        "shard_shape,",
        "shard_grid,",
        "orientation,",
        "out_buffer,",
        "out_memory_layout,",
        "out_shard_shape,",
        "out_shard_grid,",
        "iterations,",
        "reuse_buffers,",
        "trace,",
        "rank,",
        "num_devices,",
        "memory,",
        "out_memory,",
        "source,",
        "result,",
        "copies,",
        "placement,",
        "machine",
    ]
)


def released(name):
    return json.loads((RELEASE / f"{name}.json").read_text())


def restore(dump, path):
    path.parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript((RELEASE / f"{dump}.sql").read_text())
    return path


@pytest.fixture
def old_root(project):
    for store in ("vectors", "results"):
        restore(store, project.path / store / f"{store}.db")
    (project.path / "sweeps").mkdir()
    shutil.copy(RELEASE / "mine.py", project.path / "sweeps")
    return project


@pytest.mark.parametrize(("name", "then"), released("commands").items())
def test_every_command_keeps_its_flags_and_arguments(name, then):
    command = sweep.get_command(click.Context(sweep), name) if name else sweep
    options = {flag: each for each in command.params if isinstance(each, click.Option) for flag in each.opts}
    for flag, was in then["options"].items():
        assert bool(options[flag].is_flag) == was["flag"], flag
        assert options[flag].multiple >= was["multiple"], flag
    assert {flag for flag, each in options.items() if each.required} <= {
        flag for flag, was in then["options"].items() if was["required"]
    }
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    assert [[each.nargs, each.required] for each in arguments] == then["arguments"]


@pytest.mark.parametrize(("name", "then"), released("names").items())
def test_every_public_name_keeps_its_parameters(name, then):
    assert name in cclsweep.__all__
    if then is None:
        assert issubclass(getattr(cclsweep, name), Exception)
        return
    now = inspect.signature(getattr(cclsweep, name)).parameters
    positional = [each for each, kind, _ in then if kind == "POSITIONAL_OR_KEYWORD"]
    assert [each.name for each in now.values() if each.kind is each.POSITIONAL_OR_KEYWORD][
        : len(positional)
    ] == positional
    assert {each for each, _, _ in then} <= set(now)
    assert {each.name for each in now.values() if each.default is each.empty} <= {n for n, _, needed in then if needed}


def test_rules_still_read_every_name_in_its_released_form(project):
    project.suite(
        f"""
        def as_released({READ_BY_RULES}):
            return (
                (shard_grid, memory.grid, mesh, dim, concat_dim, sender, receiver) == ("0,0-1,0", "0,0-1,0", "1x2", -1, -1, 0, -1)
                and (source.shape, result.shape, copies, placement.mesh) == ((32, 64), (32, 128), 1, (1, 2))
                and (machine.name, machine.cores, machine.dram_banks, len(machine.chips)) == ("t3000", (8, 8), 12, 8)
            )
        axes = dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 64)], memory_layout=["width"], shard_shape=[(32, 32)], shard_grid=["0,0-1,0"])
        s = Suite("s", axes, [invalid("as released", when=as_released)])
        """
    )
    assert project.json("generate", "mine")[0]["reasons"] == {"as released": 1}


def test_the_shipped_suites_keep_their_ids(project, shipped):
    """The sample is the ids nearest to zero in each suite, which is as good as a random one."""
    (project.path / "vectors").symlink_to(shipped / "vectors")
    numbers = {
        f"{module}.{name}": number
        for module, name, number in project.sql("vectors", "SELECT module, name, number FROM suites")
    }
    for suite, ids in released("ids").items():
        signed = [int.from_bytes(bytes.fromhex(each), "big", signed=True) for each in ids]
        query = f"SELECT printf('%016x', id) FROM vectors_{numbers[suite]} WHERE id IN ({', '.join('?' * len(ids))})"
        assert {found for (found,) in project.sql("vectors", query, *signed)} == set(ids), suite


def test_every_stored_run_opens_whole(old_root):
    for number, then in released("runs").items():
        keys = then["results"][0].keys()
        assert [{key: row[key] for key in keys} for row in old_root.results(number)] == then["results"]
        # Run 4 is one shard of two, with a failure: it is not green, whether as failed or as incomplete.
        expected = (1, 3) if number == "4" else (then["exit"],)
        report = old_root("report", number, "--check", "--html", "page.html", "--junit", "junit.xml", code=None)
        assert report.returncode in expected
    assert len(old_root.json("compare", "release", "2", code=1)["new_failures"]) == 1


def test_work_goes_on_in_the_released_stores(old_root):
    resumed = old_root.json("run", "mine", "--all", "--tag", "tuesday", "--resume", *EMULATOR)
    assert resumed["counts"] == {"pass": 4}
    assert old_root.json("run", "imported", "--suite", "llama", *EMULATOR)["counts"] == {"pass": 1}
    assert {row["vector_id"] for row in old_root.results("release")} == {
        vector_id
        for (vector_id,) in old_root.sql("vectors", "SELECT vector_id FROM \"mine.main\" WHERE dtype != 'int32'")
    }
    old_root("prune", "--keep", "1")
    assert len(old_root.results("release")) == 4


def test_files_that_the_release_wrote_merge_and_are_left_as_they_were(project):
    files = [restore(dump, project.path / "hosts" / f"{dump}.db") for dump in ("results", "shard")]
    before = [file.read_bytes() for file in files]
    project("merge", *files, code=None)
    stored = {(row[0], row[1]) for row in project.sql("results", "SELECT vector_id, status FROM results")}
    assert stored >= {(row["vector_id"], row["status"]) for row in released("runs")["5"]["results"]}
    assert [file.read_bytes() for file in files] == before
