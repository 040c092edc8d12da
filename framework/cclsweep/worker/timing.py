"""This module holds the synced timer, and makes figures from its samples."""

import statistics
from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

from cclsweep.cases.case import Case
from cclsweep.machines.placement import RanAs
from cclsweep.store.records import Timing, as_run
from cclsweep.targets.mesh import Mesh

WARM_UP_CALLS = 3
# A sample holds enough calls that its sync is less than this share of it, unless the trace would grow too large.
SYNC_SHARE, MOST_CALLS_PER_SAMPLE = 0.02, 1024
# A simulated call takes seconds, and its time says nothing about a card. A few are enough to try the same code.
MOST_SIMULATED_CALLS = 4


def timed(mesh: Mesh, call: Callable[[], Any]) -> tuple[Any, int]:
    """Returns what the call does, and its nanoseconds.

    The first sync keeps earlier work out; the second keeps the op in, since a call returns before it ends.
    """
    mesh.sync()
    start = mesh.now()
    output = call()
    mesh.sync()
    return output, mesh.now() - start


def calls_to_hide(sync_ns: float, sample_ns: float, calls: int) -> int:
    """Returns how many calls a sample needs for its sync to be small, given one with `calls` calls in it."""
    if sync_ns < SYNC_SHARE * sample_ns:
        return calls
    one_call = max(sample_ns - sync_ns, 1) / calls
    # A tenth more, so that noise does not leave it just short.
    return max(calls + 1, ceil(1.1 * sync_ns / SYNC_SHARE / one_call))


def summary(timed_by: str, cold_ns: float | None, samples: Sequence[float]) -> Timing:
    ordered = sorted(samples)
    median = statistics.median(ordered)
    low, _, high = statistics.quantiles(ordered) if len(ordered) > 1 else (median, median, median)
    return {
        "timed_by": timed_by,
        "cold_ns": cold_ns,
        "samples_ns": list(samples),
        "median_ns": median,
        "spread": (high - low) / median if len(ordered) > 1 and median else None,
        "p95_ns": ordered[ceil(0.95 * len(ordered)) - 1],
    }


def add_bandwidth(perf: Timing, case: Case, ran_as: RanAs | None) -> None:
    """Adds the bandwidths as nccl-tests defines them. Bytes per nanosecond are GB/s."""
    algbw = case.message_bytes / perf["median_ns"]
    busbw = algbw * case.collective.bus_factor(case.num_devices)
    ran = as_run({"topology": "ring" if case.is_ring else "line", "num_links": case.links}, ran_as)
    # The worst-placed chip takes data in from both neighbours on a ring, and from one at the end of a line.
    peak = case.machine.arch.link_bytes_per_second * ran["num_links"] * (2 if ran["topology"] == "ring" else 1)
    perf |= {"algbw_gb_s": algbw, "busbw_gb_s": busbw, "link_share": busbw * 1e9 / peak}


def add_device_times(perf: Timing, samples: Sequence[int | None]) -> None:
    """Adds the device times. There is no median if any is missing, since that of the rest could flatter."""
    found = [sample for sample in samples if sample is not None]
    whole = bool(found) and len(found) == len(samples)
    perf |= {"device_samples_ns": list(samples), "device_median_ns": statistics.median(found) if whole else None}
