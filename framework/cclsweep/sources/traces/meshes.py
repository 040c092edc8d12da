"""This module finds the mesh of each call. A profile records none, so it must follow from the devices and groups."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod

from cclsweep.ccl.machines import Machine
from cclsweep.ccl.placement import mesh_shape
from cclsweep.errors import SweepError
from cclsweep.sources.traces.calls import Call, Trace
from cclsweep.sources.traces.cases import Reading, axis_of, group_of, read_call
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
