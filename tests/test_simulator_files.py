import pytest

from cclsweep import SweepError
from cclsweep.ccl.descriptors import read_cluster
from cclsweep.ccl.machines import MACHINES, machine_of
from cclsweep.targets.simulator_files import write_missing

pytestmark = pytest.mark.ttnn


@pytest.fixture
def library(tmp_path, monkeypatch):
    def named(name):
        (tmp_path / name).touch()
        monkeypatch.setenv("TT_METAL_SIMULATOR", str(tmp_path / name))

    return named


@pytest.mark.parametrize(
    ("build", "machine"),
    [
        ("wh_x2", "n150-1x2-2links-8x9cores"),
        ("wh_x8", "n150-2x4-2links-8x9cores"),
        ("bh_x2", "p300"),
        ("bh_x4", "p300x2"),
    ],
)
def test_a_library_gets_the_descriptors_of_the_machine_in_its_name_once(library, build, machine):
    library(f"libttsim_{build}.so")
    cluster, chip = write_missing(None)
    assert machine_of(read_cluster(cluster), MACHINES).name == machine
    assert ("BLACKHOLE" if "bh" in build else "WORMHOLE") in chip.read_text()
    cluster.write_text("mine")
    chip.unlink()
    assert (write_missing(None), write_missing(None), cluster.read_text()) == ([chip], [], "mine")


def test_a_library_of_no_known_machine_gets_none(library, tmp_path):
    library("libttsim_wh_x32.so")
    with pytest.raises(SweepError, match="sweep doctor --machine"):
        write_missing(None)
    with pytest.raises(SweepError, match="known only for"):
        write_missing(MACHINES["galaxy"])
    assert list(tmp_path.glob("*.yaml")) == []


def test_doctor_writes_them_and_then_tries_the_simulator(project):
    library, compiler = (
        project.write("sim/libttsim.so", "no library"),
        project.write("runtime/sfpi/compiler/bin/riscv-tt-elf-g++", ""),
    )
    env = {"TT_METAL_SIMULATOR": str(library), "TT_METAL_HOME": str(compiler.parents[4]), "HOME": str(project.path)}
    checks = {each["subject"]: each for each in project.json("doctor", "--machine", "p300", env=env)["checks"]}
    assert (checks["descriptors"]["ok"], checks["simulator"]["ok"]) == (True, False)
    assert "the health probe failed" in checks["simulator"]["detail"]
