"""Input that could eat the machine is refused, in little memory. benchmarks/limits.py has the times."""

import sys

import pytest

from cclsweep import Suite, SweepError
from cclsweep.importers import tables
from cclsweep.importers.files import cases_in
from cclsweep.machines.machine import T3000
from cclsweep.space.expansion import Expansion
from support import REPOSITORY, SWEEP, anything

sys.path.append(str(REPOSITORY / "benchmarks"))
from limits import INPUTS, MOST_MIB


@pytest.mark.parametrize("name", INPUTS)
def test_it_is_refused_in_little_memory(project, name):
    arguments = INPUTS[name].written_to(project.path)
    # Through a small process, since on Linux a child's peak starts at that of the process that forked it.
    weigh = "import os, sys; _, status, used = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); print(os.waitstatus_to_exitcode(status), used.ru_maxrss // 1024)"
    done = project("-c", weigh, SWEEP, *arguments, program=sys.executable)
    code, peak = map(int, done.stdout.split())
    assert (code, INPUTS[name].refusal in done.stderr) == (2, True), done.stderr
    assert peak < MOST_MIB


def size_of(axes, limit):
    return Expansion(Suite("s", axes, run=anything)._space(T3000)).size(limit)


def test_an_estimate_never_refuses_a_suite_that_fits():
    # A walk that meets the one heavy branch would take the suite for forty times its size.
    skewed = {"a": range(40), "b": lambda a: range(1 if a else 2000), "c": lambda a, b: range(1 if a else 1000)}
    assert size_of(skewed, 2_000_039) == 2_000_039
    with pytest.raises(SweepError, match="2,000,039 vectors"):
        size_of(skewed, 2_000_038)
    assert size_of({"a": range(2000), "b": lambda a: range(1000)}, 2_000_000) == 2_000_000


def test_a_deep_chain_of_small_dependent_axes_is_refused():
    names = [f"a{number}" for number in range(30)]
    axes = {name: eval(f"lambda {', '.join(names[:number])}: [0, 1]") for number, name in enumerate(names)}
    with pytest.raises(SweepError, match="1,073,741,824"):
        size_of(axes, 10**8)


@pytest.mark.parametrize(
    "text",
    ["op,shape" + "," * 16_382 + "\nall_gather,32x32" + "," * 16_382, "op,shape\nall_gather,32x32\n" + ",\n" * 200_000],
    ids=["Excel's width", "empty rows"],
)
def test_a_sheet_with_many_empty_cells_is_read(text):
    assert cases_in(tables.read_bytes(text.encode())).distinct == [{"op": "all_gather", "shape": (32, 32)}]
