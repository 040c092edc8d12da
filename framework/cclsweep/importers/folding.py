"""This module folds a trace's calls into distinct cases, each with how often it was made and how long it took.

This module finds the mesh of each call. A profile records none, so it must follow from the devices and groups.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from math import prod
from typing import NamedTuple

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers.calls import Call, Tally, Trace
from cclsweep.importers.cases import DIMS, Reading, axis_of, group_of, read_call
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import mesh_shape
from cclsweep.space.values import Values, vector_id
from cclsweep.store.vectors import Usage
from cclsweep.text import count

_MOST_DEVICES = 4096


def readings_of(trace: Trace, given: str | None, machine: Machine) -> Iterator[tuple[Call, Reading]]:
    """Yields the case of each call that has one, and counts the others as skipped. `given` is --mesh."""
    sides, possible = _sides(trace), {}
    for call, tally in trace.tallies.items():
        try:
            possible[call] = _possible(call, tally.devices, given, sides, machine)
        except SweepError as error:
            trace.skipped[trace.reason(call.name, error, tally.place)] += tally.calls
    certain = {mesh for readings in possible.values() if len(readings) == 1 for mesh in readings}
    for call, readings in possible.items():
        meshes, tally = sorted(certain & readings.keys()) or list(readings), trace.tallies[call]
        if len(meshes) != 1:
            choice = f"which may be {' or '.join(meshes)}" if meshes else "and too little to work it out"
            example = meshes[0] if meshes else "2x4"
            raise SweepError(
                f"{tally.place}: {call.name} records no mesh, {choice}. Say which it ran on, such as --mesh {example}"
            )
        mesh, devices = meshes[0], count(tally.devices, "device")
        if not (given or call.mesh):
            readings[mesh].assumed.append(f"the mesh is {mesh}, worked out from the groups and from {devices}")
        elif not call.mesh and tally.devices not in (0, prod(mesh_shape(mesh))):
            readings[mesh].assumed.append(f"the mesh is {mesh}, as --mesh says, though the file has {devices}")
        yield call, readings[mesh]


def _possible(call: Call, devices: int, given: str | None, sides: str | None, machine: Machine) -> dict[str, Reading]:
    """Returns the call's case on each mesh that it may have run on. Raises SweepError if it has none on any."""
    if given and call.mesh not in (None, given):
        raise SweepError(f"it ran on a {call.mesh} mesh, and --mesh says {given}")
    known = given or call.mesh
    found, problems = {}, []
    for mesh in [known] if known else _candidates(call, devices, sides):
        try:
            found[mesh] = read_call(call, mesh, machine)
        except SweepError as error:
            problems.append(error)
    if problems and not found:
        raise problems[0]
    return found


def _candidates(call: Call, devices: int, sides: str | None) -> list[str]:
    axis, group = axis_of(call), group_of(call)
    # With no axis a call spans its mesh, and other devices may be running copies of the model.
    size = group if group and axis == "none" else devices
    if not 2 <= size <= _MOST_DEVICES or size % (group or 1):  # as when a profile keeps one device's rows
        return [sides] if sides else []
    shapes = [(rows, size // rows) for rows in range(1, size + 1) if size % rows == 0]
    if axis != "none":
        shapes = [shape for shape in shapes if shape[int(axis)] == (group or shape[int(axis)]) > 1]
    elif not call.get("sender"):  # nothing tells such a mesh from itself on its side
        shapes = [shape for shape in shapes if shape[0] <= shape[1] or "{}x{}".format(*shape) == sides]
    return ["{}x{}".format(*shape) for shape in shapes]


def _sides(trace: Trace) -> str | None:
    """Returns the mesh, if the calls give one size for each of its axes."""
    sizes: dict[int | str, set[int]] = {0: set(), 1: set(), "none": set()}
    for call in trace.tallies:
        with suppress(SweepError):
            sizes[axis_of(call)].update(filter(None, [group_of(call)]))
    is_known = len(sizes[0]) == len(sizes[1]) == 1 and min(sizes[0]) * min(sizes[1]) <= _MOST_DEVICES
    return f"{min(sizes[0])}x{min(sizes[1])}" if is_known else None


_MOST_SHOWN = 10


class Model(NamedTuple):
    """A model is the distinct collectives of a trace. Cases and usage are by vector id, the costliest first."""

    cases: dict[str, Values]
    usage: dict[str, Usage]
    # These are numbers of calls, by reason.
    skipped: dict[str, int]
    assumed: dict[str, int]
    arch: str


def folded(trace: Trace, mesh: str | None, machine: Machine) -> Model:
    """Returns the model of a trace, or raises SweepError if none of its calls can be imported."""
    defaults = current().defaults
    ids: dict[str, str] = {}
    cases: dict[str, Values] = {}
    tallies: defaultdict[str, list[Tally]] = defaultdict(list)
    assumed: Counter[str] = Counter()
    for call, (values, notes) in readings_of(trace, mesh, machine):
        # A dim counted from the end makes the same call. The case keeps the first spelling.
        dims = {name: values[name] % len(values["shape"]) for name in DIMS if name in values}
        first = ids.setdefault(vector_id(values | dims, defaults), vector_id(values, defaults))
        cases.setdefault(first, values)
        tallies[first].append(trace.tallies[call])
        assumed.update(dict.fromkeys(notes, trace.tallies[call].calls))
    skipped = dict(trace.skipped.most_common())
    if not skipped and not cases:
        raise SweepError("it has no collectives. Record a run of the model on more than one chip")
    if not cases:
        reasons = [f"  {count(calls, 'call')} of {reason}" for reason, calls in skipped.items()]
        raise SweepError("\n".join(["none of its collectives can be imported:", *reasons[:_MOST_SHOWN]]))
    usage = {name: _usage(each) for name, each in tallies.items()}
    order = sorted(usage, key=lambda name: (-usage[name].calls * (usage[name].recorded_ns or 0), -usage[name].calls))
    cases, usage = {name: cases[name] for name in order}, {name: usage[name] for name in order}
    return Model(cases, usage, skipped, dict(assumed.most_common()), trace.arch)


def _usage(tallies: Sequence[Tally]) -> Usage:
    timings = sum(each.timings for each in tallies)
    mean = sum(each.total_ns for each in tallies) / timings if timings else None
    return Usage(sum(each.calls for each in tallies), mean)
