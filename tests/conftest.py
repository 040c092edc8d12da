import importlib.util
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock
from hypothesis import settings

import forked
from cclsweep import Project as Library
from support import Project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_xdist_auto_num_workers():
    """Many tests wait for a deadline or a budget, so one more worker keeps the cores busy."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_runtest_setup(item):
    if item.get_closest_marker("ttnn") and not importlib.util.find_spec("ttnn"):
        if os.environ.get("SWEEP_REQUIRE_TTNN"):
            pytest.fail("ttnn is not installed, and SWEEP_REQUIRE_TTNN forbids skipping its tests")
        pytest.skip("ttnn is not installed")
    for marker in item.iter_markers("tool"):
        if not shutil.which(marker.args[0]):
            pytest.skip(f"{marker.args[0]} is not installed")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("TT_", "SWEEP_"))]:
        if name != "SWEEP_REQUIRE_TTNN":
            monkeypatch.delenv(name)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)  # it would hide output that a crash loses


@pytest.fixture(scope="session", autouse=True)
def empty_cache(tmp_path_factory):
    """A simulator that the developer has set up must not become the tests' default target."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def forked_sweep():
    """This is a program that does what `sweep` does, but forks the server. A socket's path must be short."""
    with tempfile.TemporaryDirectory() as folder, forked.serving(Path(folder)):
        yield Path(folder, "sweep")


@pytest.fixture(scope="session")
def shipped(tmp_path_factory, worker_id):
    """This is a root in which every shipped suite is generated. It takes a while, so xdist's workers share it."""
    base = tmp_path_factory.getbasetemp()
    path = (base if worker_id == "master" else base.parent) / "shipped"
    with FileLock(f"{path}.lock"):
        Library(path).generate(target="emulator")
    return path


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as made:
        yield made
