"""Every shipped suite has work, neither invalid nor quarantined, for every shipped machine that its op fits."""

import random
from itertools import product
from math import prod

from cclsweep.cases.derived import Resolved
from cclsweep.loading.declarations import native_suites
from cclsweep.loading.modules import loading
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.space.rules import Stage
from support import REPOSITORY

MOST_TRIES = 300
# The machines that an op fits, where that is not all of them.
FITS = {
    # No call of these works on two chips: see docs/findings.md.
    "all_gather_matmul": lambda machine: len(machine.chips) > 2,
    "matmul_reduce_scatter": lambda machine: len(machine.chips) > 2,
    "deepseek_moe_reduce_scatter": lambda machine: len(machine.chips) >= 8,
    # It needs two links along a line of four, and dispatch takes one of a T3000's.
    "reduce_to_root": lambda machine: len(machine.chips) >= 4 and machine is not T3000,
    # Their kernels are written for four chips, and the second's for the cores of a Wormhole that has all ten rows.
    "llama_rs_create_heads": lambda machine: len(machine.chips) > 2,
    "all_gather_concat": lambda machine: machine.cores == (8, 10),
    "llama_all_gather_matmul": lambda machine: len(machine.chips) >= 4 and machine.cores[1] >= 10,
    # It needs two axes.
    "neighbor_pad_halo": lambda machine: 1 not in machine.shape,
    # These are always rings.
    "strided_reduce_scatter": lambda machine: len(machine.chips) > 2,
    "minimal_matmul_strided_reduce_scatter": lambda machine: len(machine.chips) > 2,
}


def some_vectors(space):
    """Yields all of a small suite's vectors, or random ones of a large one. Expanding them all would take minutes."""
    listed = [axis for axis in space.axes if not axis.formula]
    dependent = [axis for axis in space.linked_axes() if axis.formula]
    combinations = product(*(axis.rows() for axis in listed))
    if prod(axis.length() for axis in listed) > MOST_TRIES:
        choose = random.Random(0).choice
        combinations = ([choose(axis.rows()) for axis in listed] for _ in range(MOST_TRIES))
    for rows in combinations:
        values = {
            name: value
            for axis, row in zip(listed, rows, strict=True)
            for name, value in zip(axis.names, row, strict=True)
        }
        for axis in dependent:
            offered = axis.offered_for(*(values[name] for name in axis.formula.reads))
            values.update(zip(axis.names, axis.checked_rows(offered[:1])[0], strict=True))
        yield values


def can_run(values, rules, machine):
    names = Resolved(values, machine)
    for rule in rules:
        if rule.applies_to(names):
            return rule.stage is Stage.MUST_REJECT
    return True


def test_every_suite_has_a_vector_that_can_run_on_each_machine():
    idle = []
    suites = 0
    for path in sorted((REPOSITORY / "sweeps").glob("[a-z]*.py")):
        with loading(path) as module:
            for suite in native_suites(module).values():
                suites += 1
                space = suite._space(T3000)
                rules = sorted(
                    (rule for rule in space.rules if rule.stage < Stage.KNOWN_FAILURE), key=lambda rule: rule.stage
                )
                for machine in MACHINES.values():
                    fits = path.stem not in FITS or FITS[path.stem](machine)
                    if fits and not any(can_run(values, rules, machine) for values in some_vectors(space)):
                        idle.append(f"{path.stem}.{suite.name} on {machine.name}")
    assert suites > 70
    assert not idle, "\n".join(idle)
