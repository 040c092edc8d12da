"""Folding a trace's calls into distinct cases, each with how often it was made and how long it took.

A case needs a mesh, and a profile records none. Unless --mesh gives it, it is worked out:

1. A call's candidates are the meshes that fit its number of devices, its cluster axis and its group size.
2. A candidate is dropped if our op would not make the recorded output on it.
3. If several are left, the call takes the one that another call is known to have run on.
4. If that does not leave exactly one, the import stops and asks for --mesh.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers.calls import Call, Tally, Trace
from cclsweep.importers.cases import DIM_FIELDS, ImportedCase, case_of_call
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import mesh_shape
from cclsweep.space.values import Values, vector_id
from cclsweep.store.vectors import Usage
from cclsweep.text import count

# The most that the `mesh` field takes.
_MAX_DEVICES = 4096
_MAX_REASONS_SHOWN = 10


class Model(NamedTuple):
    """The distinct collectives of a trace."""

    # Both are by vector id, the costliest first.
    cases: dict[str, Values]
    usage: dict[str, Usage]
    # Both are numbers of calls, by reason.
    skipped: dict[str, int]
    assumed: dict[str, int]
    arch: str


def fold(trace: Trace, mesh: str | None, machine: Machine) -> Model:
    """Returns the model of a trace, or raises SweepError if none of its calls can be imported. `mesh` is --mesh."""
    defaults = current().defaults
    first_ids: dict[str, str] = {}
    cases: dict[str, Values] = {}
    tallies: defaultdict[str, list[Tally]] = defaultdict(list)
    assumed: Counter[str] = Counter()
    for tally, case in _cases_of_calls(trace, mesh, machine):
        # A dim counted from the end makes the same call. The case keeps the first spelling.
        same_call = vector_id(_with_dims_from_start(case.values), defaults)
        case_id = first_ids.setdefault(same_call, vector_id(case.values, defaults))
        cases.setdefault(case_id, case.values)
        tallies[case_id].append(tally)
        assumed.update(dict.fromkeys(case.assumed, tally.calls))
    if not cases:
        raise _nothing_to_import(trace)

    usage = {case_id: _total_usage(tallies[case_id]) for case_id in cases}
    costliest_first = sorted(cases, key=lambda case_id: _cost(usage[case_id]), reverse=True)
    return Model(
        cases={case_id: cases[case_id] for case_id in costliest_first},
        usage={case_id: usage[case_id] for case_id in costliest_first},
        skipped=dict(trace.skipped.most_common()),
        assumed=dict(assumed.most_common()),
        arch=trace.arch,
    )


def _with_dims_from_start(values: Values) -> Values:
    rank = len(values["shape"])
    return values | {name: values[name] % rank for name in DIM_FIELDS if name in values}


def _total_usage(tallies: Sequence[Tally]) -> Usage:
    calls = sum(tally.calls for tally in tallies)
    timings = sum(tally.timings for tally in tallies)
    total_ns = sum(tally.total_ns for tally in tallies)
    return Usage(calls, total_ns / timings if timings else None)


def _cost(usage: Usage) -> tuple[float, int]:
    total_ns = usage.calls * (usage.recorded_ns or 0)
    return total_ns, usage.calls


def _nothing_to_import(trace: Trace) -> SweepError:
    if not trace.skipped:
        return SweepError("it has no collectives. Record a run of the model on more than one chip")
    lines = ["none of its collectives can be imported:"]
    for reason, calls in trace.skipped.most_common(_MAX_REASONS_SHOWN):
        lines.append(f"  {count(calls, 'call')} of {reason}")
    return SweepError("\n".join(lines))


def _on_shared_fabric(call: Call, packet_sizes: Collection[str | None]) -> Call:
    """Returns the call with the file's size of packet. All its calls shared one fabric, and few record its size."""
    if call.argument("packet_bytes") or not packet_sizes:
        return call
    if len(packet_sizes) > 1:
        return replace(call, assumed=(*call.assumed, "packet_bytes is auto, as the file records several sizes"))
    (size,) = packet_sizes
    return replace(call, arguments=(*call.arguments, ("packet_bytes", str(size))))


# Finding each call's mesh


def _cases_of_calls(trace: Trace, given_mesh: str | None, machine: Machine) -> Iterator[tuple[Tally, ImportedCase]]:
    """Yields the case of each call that has one, and counts the others as skipped."""
    mesh_of_groups = _mesh_of_groups(trace)
    packet_sizes = {call.argument("packet_bytes") for call in trace.tallies} - {None}
    possible: dict[Call, dict[str, ImportedCase]] = {}
    for call, tally in trace.tallies.items():
        try:
            meshes = _candidate_meshes(call, tally.devices, given_mesh, mesh_of_groups)
            possible[call] = _cases_by_mesh(_on_shared_fabric(call, packet_sizes), meshes, machine)
        except SweepError as error:
            trace.skip(call.name, error, tally.place, tally.calls)

    known_meshes: set[str] = set()
    for by_mesh in possible.values():
        if len(by_mesh) == 1:
            known_meshes.update(by_mesh)

    for call, by_mesh in possible.items():
        tally = trace.tallies[call]
        meshes = sorted(known_meshes.intersection(by_mesh)) or list(by_mesh)
        if len(meshes) != 1:
            raise _unknown_mesh(call, tally.place, meshes)
        mesh = meshes[0]
        case = by_mesh[mesh]
        if not call.mesh:
            devices = count(tally.devices, "device")
            if not given_mesh:
                case.assumed.append(f"the mesh is {mesh}, worked out from the groups and from {devices}")
            elif tally.devices not in (0, prod(mesh_shape(mesh))):
                case.assumed.append(f"the mesh is {mesh}, as --mesh says, though the file has {devices}")
        yield tally, case


def _mesh_of_groups(trace: Trace) -> str | None:
    """Returns the mesh, if the calls give one group size for each of its axes."""
    sizes: defaultdict[int | str, set[int]] = defaultdict(set)
    for call in trace.tallies:
        try:
            axis = call.cluster_axis()
        except SweepError:
            continue  # It is skipped, with this reason, when its case is made.
        if group := call.group_size():
            sizes[axis].add(group)
    if len(sizes[0]) != 1 or len(sizes[1]) != 1:
        return None
    (rows,) = sizes[0]
    (columns,) = sizes[1]
    return f"{rows}x{columns}" if rows * columns <= _MAX_DEVICES else None


def _candidate_meshes(call: Call, devices: int, given_mesh: str | None, mesh_of_groups: str | None) -> list[str]:
    if given_mesh and call.mesh and call.mesh != given_mesh:
        raise SweepError(f"it ran on a {call.mesh} mesh, and --mesh says {given_mesh}")
    if stated_mesh := given_mesh or call.mesh:
        return [stated_mesh]

    axis = call.cluster_axis()
    group = call.group_size()
    if group and axis == "none":
        # With no axis a call spans its mesh, and other devices may be running copies of the model.
        devices = group
    if not 2 <= devices <= _MAX_DEVICES or (group and devices % group):
        # The devices are not a whole mesh, as when a profile keeps one device's rows.
        return [mesh_of_groups] if mesh_of_groups else []

    meshes = []
    for rows in range(1, devices + 1):
        columns, left_over = divmod(devices, rows)
        if left_over:
            continue
        mesh = f"{rows}x{columns}"
        if axis != "none":
            along_axis = rows if axis == 0 else columns
            fits = along_axis > 1 and group in (None, along_axis)
        else:
            # Only a coordinate, or the other calls, can tell such a mesh from itself on its side.
            fits = rows <= columns or bool(call.argument("sender")) or mesh == mesh_of_groups
        if fits:
            meshes.append(mesh)
    return meshes


def _cases_by_mesh(call: Call, meshes: Sequence[str], machine: Machine) -> dict[str, ImportedCase]:
    """Returns the call's case on each mesh where it has one. If every mesh has a problem, raises the first."""
    cases = {}
    problems = []
    for mesh in meshes:
        try:
            cases[mesh] = case_of_call(call, mesh, machine)
        except SweepError as error:
            problems.append(error)
    if problems and not cases:
        raise problems[0]
    return cases


def _unknown_mesh(call: Call, place: str, meshes: Sequence[str]) -> SweepError:
    detail = f"which may be {' or '.join(meshes)}" if meshes else "and too little to work it out"
    example = meshes[0] if meshes else "2x4"
    return SweepError(f"{place}: {call.name} records no mesh, {detail}. Say which it ran on, such as --mesh {example}")
