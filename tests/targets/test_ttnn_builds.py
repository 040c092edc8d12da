"""Any ttnn: a wheel, a source tree, or one that is too old."""

import json
import os
import subprocess
import sys
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from cclsweep.errors import MachineError
from cclsweep.targets import catalog
from cclsweep.targets.environment import versions
from cclsweep.targets.ttnn_build import ttnn_build, ttnn_folder
from support import EMULATOR, MOCK, REPOSITORY

pytestmark = pytest.mark.tool("git")
CASE = ("try", "all_gather", "shape=32,32", "mesh=1x2", "--machine", "n300")


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "init")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--no-gpg-sign", "--message", "more")
    return git(folder, "rev-parse", "HEAD")


def package(parent, version=None):
    """A ttnn that nobody may import, with metadata beside it if it has a version."""
    (parent / "ttnn").mkdir(parents=True)
    (parent / "ttnn/__init__.py").write_text("raise SystemExit('ttnn was imported')\n")
    if version:
        dist_info(parent, version)
    return parent


def dist_info(parent, version):
    info = parent / f"ttnn-{version}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: ttnn\nVersion: {version}\n")
    return info


@pytest.mark.ttnn
def test_a_wheel_has_its_version_and_no_commit():
    assert versions()["ttnn"] == metadata.version("ttnn")
    assert "ttnn_commit" not in versions()


def test_a_source_tree_is_followed_from_commit_to_commit(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(package(tmp_path / "ttnn"))
    first = commit(tmp_path)
    assert ttnn_build() == ("unknown", first, tmp_path / "ttnn/ttnn")
    git(tmp_path, "tag", "v0.82.0")
    (tmp_path / "untracked.o").touch()
    assert ttnn_build()[:2] == ("0.82.0", first)
    second = commit(tmp_path)
    assert ttnn_build()[:2] == ("0.82.0.post1", second)
    git(tmp_path, "tag", "v0.83.0-dev20261201")
    third = commit(tmp_path)
    (tmp_path / "untracked.o").write_text("now tracked, and edited")
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(tmp_path / "another"))
        assert versions().items() >= {"ttnn": "0.83.0.dev20261201+1", "ttnn_commit": f"{third}-dirty"}.items()
    git(tmp_path, "checkout", "--force", first)
    assert ttnn_build()[:2] == ("0.82.0", first)


def test_an_editable_install_lends_its_version_to_its_own_tree_alone(tmp_path, monkeypatch):
    info = dist_info(tmp_path / "site-packages", "0.80.0.dev7")
    origin = {"url": (tmp_path / "tt metal").as_uri(), "dir_info": {"editable": True}}
    (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(info.parent)
    for tree, version in {"tt metal": "0.80.0.dev7", "other": "unknown"}.items():
        monkeypatch.syspath_prepend(package(tmp_path / tree / "ttnn"))
        assert ttnn_build()[:2] == (version, None)


@pytest.mark.parametrize(("place", "tracked"), [(".venv/lib/site-packages", True), ("vendor", False)])
def test_a_wheel_inside_another_checkout_is_no_source_tree(tmp_path, monkeypatch, place, tracked):
    commit(tmp_path)
    git(tmp_path, "tag", "v9.0")
    monkeypatch.syspath_prepend(package(tmp_path / place, "0.79.0"))
    if tracked:
        commit(tmp_path)
    assert ttnn_build()[:2] == ("0.79.0", None)


@pytest.mark.parametrize("version", ["0.76.0", "0.76.0rc1", "0.90.0.dev3+gabc", "0.1.dev1", "1.0"])
def test_a_ttnn_that_is_new_enough_is_neither_replaced_nor_refused(tmp_path, monkeypatch, version):
    lines = (line.strip(' ",') for line in (REPOSITORY / "pyproject.toml").read_text().splitlines())
    (required,) = (Requirement(line) for line in lines if line.startswith("ttnn") and "sys_platform" in line)
    assert required.specifier.contains(version, prereleases=True)
    monkeypatch.syspath_prepend(package(tmp_path, version))
    assert catalog.choose_target("mock") is catalog.MOCK


def test_an_older_one_is_refused_on_every_target_that_needs_it(project, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(package(tmp_path / "old", "0.75.2"))
    for name in ("auto", "hardware", "ttsim", "mock"):
        with pytest.raises(MachineError, match=r"is 0\.75\.2, and cclsweep needs 0\.76 or later"):
            catalog.choose_target(name)
    environment = {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert "needs 0.76 or later" in project.error(*CASE, *MOCK, env=environment, code=3)
    assert project.json(*CASE, *EMULATOR, env=environment)["status"] == "pass"


@pytest.mark.ttnn
def test_a_source_tree_runs_on_the_mock_and_is_recorded(project, tmp_path):
    """The tree is laid out as tt-metal is, with the kernels' sources at its top, from links to the wheel's files."""
    tree = tmp_path / "tt-metal"
    wheel = ttnn_folder()
    (tree / "ttnn/ttnn").mkdir(parents=True)
    for entry in wheel.iterdir():
        parent = tree if entry.name in ("tt_metal", "runtime") else tree / "ttnn/ttnn"
        (parent / entry.name).symlink_to(entry)
    (tree / "ttnn/ttnn.libs").symlink_to(wheel.with_name("ttnn.libs"))
    for entry in (wheel / "ttnn").iterdir():
        (tree / "ttnn" / entry.name).symlink_to(entry)
    head = commit(tree)
    git(tree, "tag", "v0.99.0")
    environment = {"PYTHONPATH": os.pathsep.join([str(tree / "ttnn"), *sys.path])}
    assert project.json(*CASE, *MOCK, env=environment)["status"] == "accepted"
    ((stored,),) = project.sql("results", "SELECT versions FROM runs")
    assert json.loads(stored).items() >= {"ttnn": "0.99.0", "ttnn_commit": head}.items()
