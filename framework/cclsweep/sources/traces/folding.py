"""This module folds a trace's calls into distinct cases, each with how often it was made and how long it took."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from cclsweep.ccl.machines import Machine
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.sources.traces.calls import Tally, Trace
from cclsweep.sources.traces.cases import DIMS
from cclsweep.sources.traces.meshes import readings_of
from cclsweep.space.values import Values, vector_id
from cclsweep.store.vectors import Usage
from cclsweep.text import count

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
