"""The synced timer, and the figures that are made from its samples.

A sample is the time from one sync to the next, with some calls between them. So it holds one sync, which is a round
trip to the host, and can take longer than a small collective. The model is

    sample = sync + calls * one call

and `calls_to_hide` solves it for the number of calls beside which the sync is too small to matter.
"""

import statistics
from collections.abc import Sequence
from math import ceil

from cclsweep.cases.case import Case
from cclsweep.machines.placement import RanAs
from cclsweep.store.records import Timing, as_run
from cclsweep.targets.mesh import Enqueue, Mesh

WARM_UP_CALLS = 3
# A sample holds enough calls that its sync is less than this share of it, unless the trace would grow too large.
SYNC_SHARE = 0.02
MOST_CALLS_PER_SAMPLE = 1024
# With --device-perf. Chips start a trace at different moments, and the first call's kernels wait for the last chip. So
# tt-metal takes the mean of about this many.
PROFILED_CALLS = 16
# A simulated call takes seconds, and its time says nothing about a card. A few are enough to try the same code.
MOST_SIMULATED_CALLS = 4
# A tenth more calls than the model asks for, so that noise does not leave a sample just short.
_MARGIN = 1.1


def timed(mesh: Mesh, enqueue: Enqueue) -> int:
    """Returns the nanoseconds that some calls take.

    The first sync keeps earlier work out. The second keeps the op in, since a call returns before it ends.
    """
    mesh.sync()
    start = mesh.now()
    enqueue()
    mesh.sync()
    return mesh.now() - start


def calls_to_hide(sync_ns: float, sample_ns: float, calls: int) -> int:
    """Returns how many calls a sample needs for its sync to be small, given one with `calls` calls in it."""
    if sync_ns < SYNC_SHARE * sample_ns:
        return calls
    call_ns = max(sample_ns - sync_ns, 1) / calls
    needed = ceil(_MARGIN * sync_ns / SYNC_SHARE / call_ns)
    return max(calls + 1, needed)


def summary(timed_by: str, cold_ns: float | None, samples: Sequence[float]) -> Timing:
    """Returns the figures that every timed vector has."""
    ordered = sorted(samples)
    median = statistics.median(ordered)
    spread = None
    if len(ordered) > 1 and median:
        lower_quartile, _, upper_quartile = statistics.quantiles(ordered)
        spread = (upper_quartile - lower_quartile) / median
    return Timing(
        timed_by=timed_by,
        cold_ns=cold_ns,
        samples_ns=list(samples),
        median_ns=median,
        spread=spread,
        p95_ns=ordered[ceil(0.95 * len(ordered)) - 1],
    )


def add_bandwidth(perf: Timing, case: Case, ran_as: RanAs | None) -> None:
    """Adds the bandwidths as nccl-tests defines them. Bytes per nanosecond are GB/s."""
    algbw = case.message_bytes / perf["median_ns"]
    busbw = algbw * case.collective.bus_factor(case.num_devices)
    asked = {"topology": "ring" if case.is_ring else "line", "num_links": case.links}
    ran = as_run(asked, ran_as)
    # The worst-placed chip takes data in from both neighbours on a ring, and from one at the end of a line.
    neighbours = 2 if ran["topology"] == "ring" else 1
    peak_bytes_per_second = case.machine.arch.link_bytes_per_second * ran["num_links"] * neighbours
    perf["algbw_gb_s"] = algbw
    perf["busbw_gb_s"] = busbw
    perf["link_share"] = busbw * 1e9 / peak_bytes_per_second


def add_device_times(perf: Timing, samples: Sequence[int | None]) -> None:
    """Adds the device times. There is no median if any is missing, since that of the rest could flatter."""
    found = [sample for sample in samples if sample is not None]
    has_all = bool(found) and len(found) == len(samples)
    perf["device_samples_ns"] = list(samples)
    perf["device_median_ns"] = statistics.median(found) if has_all else None
