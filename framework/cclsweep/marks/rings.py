"""Why ttnn runs some rings as lines, without a word.

The shipped suites mark such a ring invalid, since it would only repeat a line of the same suite. `try` and a user's
suite run it, credit it as a line, and give the reason from here.
"""

from collections.abc import Mapping
from contextlib import suppress

from cclsweep.cases.derived import Resolved, values_of
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.machines.machine import find_machine
from cclsweep.machines.placement import RanAs
from cclsweep.marks import bounds
from cclsweep.space.formula import Function, Value
from cclsweep.space.rules import Rule, invalid

_WOULD_BE_A_LINE = "ttnn would run this ring as a line: "


def _is_long_ring(topology: str, num_devices: int) -> bool:
    return topology == "ring" and num_devices > 2


def _as_a_line(why: str, *when: Function) -> Rule:
    return invalid(_WOULD_BE_A_LINE + why, when=[_is_long_ring, *when])


REAL_RINGS = [
    _as_a_line("a 2D mesh with no cluster axis has none", bounds.spans_both_axes),
    _as_a_line(
        "the 2d fabric does not wrap an axis",
        lambda fabric, cluster_axis, placement: fabric == "2d" and cluster_axis != "none" and 1 not in placement.mesh,
    ),
    _as_a_line(
        "the public all-gather follows the fabric",
        lambda op, api, fabric: op in ("all_gather", "all_reduce") and api == "public" and fabric in ("1d", "2d"),
    ),
    _as_a_line(
        "a composite all_gather_async is always one",
        lambda op, api, use_broadcast: op == "all_gather" and api == "async" and not use_broadcast,
        lambda source, dim: source.layout == "row_major" or bounds.is_padded(source, dim),
    ),
    _as_a_line(
        "a composite all_reduce is always one",
        lambda op, api: op == "all_reduce" and bounds.is_unbuffered(api),
        lambda source, num_devices: bounds.all_reduce_scatter_dim(source, num_devices) is None,
    ),
]


def why_a_line(params: Mapping[str, Value], ran_as: RanAs | None, machine_name: str) -> str | None:
    """Returns why a result that asked for a ring ran as a line, or None if it did not."""
    if params.get("topology") != "ring" or not ran_as or ran_as["topology"] != "line":
        return None
    if params["num_devices"] <= 2:
        return "ttnn makes no ring of two chips"
    with suppress(SweepError):  # Its op or its machine may be another project's own.
        names = Resolved(values_of(params), find_machine(machine_name, current().machines))
        for rule in REAL_RINGS:
            if rule.applies_to(names):
                return rule.note().reason.removeprefix(_WOULD_BE_A_LINE)
        if not names["site"].closes_ring:
            return "no cable closes it"
        if names["fabric"] == "1d":
            return "the 1d fabric does not close a ring"
    return "ttnn chose a line, for a reason that cclsweep does not know"
