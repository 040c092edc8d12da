"""This module holds the synced timer, and makes figures from its samples."""

import statistics
from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.store.records import Json
from cclsweep.targets.mesh import Mesh

WARM_UP_CALLS = 3


def timed(mesh: Mesh, call: Callable[[], Any]) -> tuple[Any, int]:
    """Returns what the call does, and its nanoseconds.

    The first sync keeps earlier work out; the second keeps the op in, since a call returns before it ends.
    """
    mesh.sync()
    start = mesh.now()
    output = call()
    mesh.sync()
    return output, mesh.now() - start


def summary(timed_by: str, cold_ns: float | None, samples: Sequence[float]) -> Json:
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


def bandwidth(case: Case, median_ns: float) -> Json:
    """Returns the bandwidths as nccl-tests defines them. Bytes per nanosecond are GB/s."""
    algbw = case.message_bytes / median_ns
    busbw = algbw * case.collective.bus_factor(case.num_devices)
    return {"algbw_gb_s": algbw, "busbw_gb_s": busbw, "link_share": busbw * 1e9 / case.peak_bytes_per_second}


def device_summary(samples: Sequence[int | None]) -> Json:
    """Returns the device times. There is no median if any is missing, since that of the rest could flatter."""
    found = [sample for sample in samples if sample is not None]
    whole = bool(found) and len(found) == len(samples)
    return {"device_samples_ns": list(samples), "device_median_ns": statistics.median(found) if whole else None}
