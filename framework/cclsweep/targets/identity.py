"""Finds out which machine a target really opens, so that a run is never stored under another."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cclsweep.errors import MachineError, SweepError, WrongMachine
from cclsweep.machines.descriptors import Cluster, read_cluster
from cclsweep.machines.layouts import neighbours
from cclsweep.machines.machine import T3000, Machine, fabric_axes_wrapped, is_alike, machine_of
from cclsweep.machines.simulated import simulated_as
from cclsweep.targets.catalog import Target, cards, given_descriptor


def machine_for(target: Target, asked: Machine | None, known: Mapping[str, Machine]) -> Machine:
    """The machine to mark and store a run under. `asked` is None when the user gave no --machine.

    A descriptor decides what the mock or the simulator opens, so it decides this too. Where the simulator only stands
    in for the machine that was asked, the run is stored under the stand-in.
    """
    path = given_descriptor(target, asked)
    if path is None:
        return asked or T3000
    cluster = read_cluster(path)
    found = machine_of(cluster, known)
    if found is None:
        raise MachineError(f"{target.name} would open {path}, whose {_summary(cluster)} are not one whole mesh.")
    if asked is None:
        return found
    if is_alike(asked, found):
        return asked
    stand_in = simulated_as(asked) if target.is_simulator else None
    if stand_in and is_alike(stand_in.machine, found):
        return found
    raise WrongMachine(
        f"--machine is {asked.name}, but {target.name} would open {path}, which is a {found.name}. "
        f"Use --machine {found.name}, or leave it out."
    )


def check_machine(ttnn: Any, machine: Machine, known: Mapping[str, Machine]) -> None:
    """Raises unless the devices that ttnn found are this machine. A worker calls it before it opens a mesh.

    It raises WrongMachine where they are some other machine, which no reset would mend, and MachineError where
    they could be this one with chips or links lost.
    """
    cluster = _cluster_of(ttnn)
    if cluster is None:
        if (count := ttnn.get_num_devices()) != len(machine.chips):
            raise MachineError(f"found {count} chips, and a {machine.title} has {len(machine.chips)}. Check --machine")
        return
    found = machine_of(cluster, known)
    if found and _serves_as(found, machine):
        return
    remedy = f"use --machine {found.name}" if found else "check its cables"
    if _is_another_machine(cluster, found, machine, known):
        what = f"a {found.name}" if found else f"{_summary(cluster)}, which are not one whole mesh"
        raise WrongMachine(f"--machine is {machine.name}, but ttnn found {what}: {remedy}.")
    raise MachineError(
        f"found {len(cluster.chips)} chips with {sum(cluster.links.values())} links, and a {machine.title} has "
        f"{len(machine.chips)} with {_cables(machine) * machine.links_per_cable}. "
        f"If this is not a {machine.title} that has lost some, {remedy}"
    )


def _cluster_of(ttnn: Any) -> Cluster | None:
    """The cluster that ttnn found, or None if this ttnn cannot say, or names boards that are newer than cclsweep."""
    with suppress(AttributeError, SweepError):
        path = Path(ttnn.cluster.serialize_cluster_descriptor())
        try:
            return read_cluster(path)
        finally:
            with suppress(OSError):  # tt-umd made both for this call
                path.unlink()
                path.parent.rmdir()
    return None


def _serves_as(found: Machine, machine: Machine) -> bool:
    """Whether every placement on the model exists. Spare links do no harm, and cores vary with the firmware."""
    return (
        (found.board, sorted(found.shape), len(found.pcie_chips))
        == (machine.board, sorted(machine.shape), len(machine.pcie_chips))
        and found.links_per_cable >= machine.links_per_cable
        and fabric_axes_wrapped(found) >= fabric_axes_wrapped(machine)
    )


def _is_another_machine(
    cluster: Cluster, found: Machine | None, machine: Machine, known: Mapping[str, Machine]
) -> bool:
    """Whether the cluster is better explained by a wrong --machine than by a fault."""
    gained = len(cluster.chips) > len(machine.chips) or len(cluster.pcie_chips) > len(machine.pcie_chips)
    if cluster.board.name != machine.board or gained:
        return True
    if found is None:
        return False
    if len(found.chips) < len(machine.chips):
        # One card of a T3000 is an N300, but the driver may still list the cards that have stopped answering.
        all_listed = len(cards()) == len(machine.pcie_chips) and not os.environ.get("TT_VISIBLE_DEVICES")
        return found.name in known and not all_listed
    # A Galaxy can be built with no cables round an edge. One that lacks only some of that edge's is broken.
    layout = cluster.layout()
    lacks_rings = not fabric_axes_wrapped(found) >= fabric_axes_wrapped(machine)
    is_unwrapped = lacks_rings and layout is not None and not layout.odd_rings
    return is_unwrapped or sorted(found.shape) != sorted(machine.shape) or found.name in known


def _cables(machine: Machine) -> int:
    return len(list(neighbours(machine.grid, machine.wrapped_axes)))


def _summary(cluster: Cluster) -> str:
    return f"{len(cluster.chips)} chips on {cluster.board.name} boards"
