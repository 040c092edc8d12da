"""This module asks ttnn how a call really ran. It turns some rings into lines, and says nothing."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.placement import RanAs

_TOPOLOGY = re.compile(r"Topology::(\w+)")
_CLOSED = {"Ring", "Torus"}


def observed(ttnn: Any, tensor: Any, case: Case, enqueue: Callable[[], None]) -> RanAs:
    """Makes a call under ttnn's graph capture, and returns its topology and its links as far as ttnn can tell."""
    # The public wrappers also record Python arguments, for which they import torch.
    graph = ttnn._ttnn.graph
    graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    try:
        enqueue()
    finally:
        nodes = graph.end_graph_capture()
    # A device op's first argument is its attributes. A composite has several such ops, and is a ring only if all are.
    attributes = (
        str(node["arguments"][0]) for node in nodes if node["node_type"] == "function_start" and node["arguments"]
    )
    rings = [bool(_CLOSED.intersection(named)) for text in attributes if (named := _TOPOLOGY.findall(text))]
    return RanAs(topology=_topology(ttnn, tensor, case, rings), num_links=_links(ttnn, tensor, case))


def _topology(ttnn: Any, tensor: Any, case: Case, rings: list[bool]) -> str | None:
    if case.num_devices == 2 or not all(rings):
        return "line"
    if rings:
        return "ring"
    # Some ops do not show their attributes. Those that take a topology pass it through this function of ttnn's.
    if case.topology != "auto" and "topology=" in case.call_source():
        asked = ttnn.Topology.Ring if case.topology == "ring" else ttnn.Topology.Linear
        with suppress(AttributeError, TypeError, RuntimeError):
            return "ring" if ttnn.get_usable_topology(tensor, asked, case.axis).name in _CLOSED else "line"
    return None


def _links(ttnn: Any, tensor: Any, case: Case) -> int | None:
    takes_a_count = case.api in case.collective.honours_links
    if takes_a_count and case.num_links != "auto":
        return int(case.num_links)
    with suppress(AttributeError, TypeError, RuntimeError):
        usable = int(ttnn.get_num_links(tensor.device(), case.axis))
        # A call that takes no count may use fewer links than there are.
        return usable if takes_a_count or usable == 1 else None
    return None
