"""This module lists the ways to make one call, which `tune` then ranks."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from math import prod
from random import Random
from typing import NamedTuple

from cclsweep.ccl.derived import Resolved
from cclsweep.ccl.machines import Machine
from cclsweep.ccl.op import APIS, TUNING_NUMBERS
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.execute.task import Task
from cclsweep.sources.spellings import field_named, unknown_field
from cclsweep.space.values import Values, fingerprint, plain
from cclsweep.targets.settings import Settings

SUITE = "tune"
MOST_CANDIDATES = 20_000
# The values of each field that is tuned by default. The link counts follow from the machine.
_USUAL: dict[str, Sequence[object]] = {
    "topology": ("ring", "line"),
    "num_links": (),
    "api": APIS,
    **dict(zip(TUNING_NUMBERS, (("auto", 1, 2, 4, 10, 40, 160), ("auto", 1, 2, 4, 8), ("auto", 1, 2, 4)), strict=True)),
}
# This many run on one mesh before another is opened, so that a short budget still reaches each mesh.
_STAY = 40

Over = Mapping[str, Sequence[object]]


class Candidates(NamedTuple):
    """These are the ways to make one call."""

    default: Task
    # These can run, in the order in which to try them. The default is first, if it can.
    runnable: list[Task]
    # These are the reasons for which the others cannot, each with its number of candidates.
    left_out: Counter[str]


def read_over(given: Mapping[str, Iterable[object] | str]) -> Over:
    """Returns the fields to vary, each with its values. Text is split at semicolons, or else at commas."""
    over: dict[str, Sequence[object]] = {}
    for heading, listed in given.items():
        name = field_named(heading)
        if name is None or name not in current().fields:
            raise SweepError(f"--over: {unknown_field(heading, 'field')}")
        if isinstance(listed, str):
            listed = [each for each in listed.split(";" if ";" in listed else ",") if each.strip()]
        try:
            values = [current().parse(name, each) for each in (listed if isinstance(listed, Iterable) else [listed])]
        except SweepError as error:
            hint = " Put ; between values that have commas." if "shape" in name or "grid" in name else ""
            raise SweepError(f"--over {name}: {error}.{hint}") from None
        if name in over or not (values or name in _USUAL):
            raise SweepError(f"--over must name {name} once, with its values: --over {name}=A,B.")
        over[name] = values
    return over


def candidates_for(call: Values, over: Over, settings: Settings) -> Candidates:
    """Returns the call itself, and every combination of the values of `over`, or of the usual fields."""
    machine = settings.machine
    usual = _USUAL | {"num_links": (*range(1, machine.links_per_cable + 1), "auto")}
    axes = {name: values or usual[name] for name, values in over.items()} or usual
    if prod(map(len, axes.values())) > MOST_CANDIDATES:
        raise SweepError(f"--over gives more than {MOST_CANDIDATES:,} candidates. Name fewer values.")
    default = Task.single(call, machine, SUITE)
    distinct: dict[str, Values] = {}
    has_every_count = "num_links" in axes and not over.get("num_links")
    for values in (call, *(_varied(call, dict(zip(axes, each, strict=True))) for each in product(*axes.values()))):
        if values is call or not (has_every_count and _repeats_a_count(values, machine)):
            distinct.setdefault(_essence(values, machine), values)
    runnable, left_out = [], Counter[str]()
    for task in (Task.single(values, machine, SUITE) for values in distinct.values()):
        if not (mark := task.mark_under(settings)).may_run():
            left_out[mark.reason] += 1
        else:
            runnable.append(task)
    return Candidates(default, _in_order(runnable, default, machine), left_out)


def _varied(call: Values, changes: Values) -> Values:
    """Returns the call with some fields changed. An op that is always one topology gives way to its twin."""
    registry, values = current(), call | changes
    op = registry.op(values["op"])
    if op.topology and "topology" in changes:
        twins = (each for each in registry.ops.values() if (each.calls, each.reference) == (op.calls, op.reference))
        if twin := next((each for each in twins if each.topology == values["topology"]), None):
            values |= {"op": twin.name, "topology": None}
    return {name: values[name] for name in registry.fields if values.get(name) not in (None, registry.defaults[name])}


def _repeats_a_count(values: Values, machine: Machine) -> bool:
    """Returns whether a candidate leaves ttnn to choose a link count, which another candidate names."""
    known = Resolved(values, machine)
    return known["num_links"] == "auto" and known["api"] in known["collective"].honours_links


def _essence(values: Values, machine: Machine) -> str:
    known = Resolved(values, machine)
    return fingerprint([plain(known[name]) for name in current().fields])


def _in_order(tasks: list[Task], default: Task, machine: Machine) -> list[Task]:
    """Returns the default, then those with no tuning number, and then the rest at random, a mesh at a time."""
    Random(0).shuffle(tasks)
    meshes = {
        each: number for number, each in enumerate(dict.fromkeys(t.placement(machine) for t in [default, *tasks]))
    }
    seen, keys = Counter[int](), {}
    for task in tasks:
        mesh, is_tuned = meshes[task.placement(machine)], any(name in task.values for name in TUNING_NUMBERS)
        seen[mesh] += is_tuned
        keys[task.key] = (task.key != default.key, is_tuned and seen[mesh] // _STAY, mesh, is_tuned)
    return sorted(tasks, key=lambda task: keys[task.key])
