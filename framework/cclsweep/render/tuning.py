"""What `tune` prints: for each call a ranking of the ways to make it and a conclusion, and then the totals."""

import textwrap
from collections.abc import Iterator

from tabulate import tabulate

from cclsweep import statuses
from cclsweep.analysis.race import LEAST_GAIN
from cclsweep.answers import RankedWay, TunedCall, TuneResult, WinningWay
from cclsweep.render.terminal import tally
from cclsweep.space.values import Values, show_all
from cclsweep.store.records import total
from cclsweep.targets.catalog import Target
from cclsweep.text import count, duration, one_line

_MOST_LISTED = 8


def text_of(result: TuneResult, target: Target, program: str) -> str:
    """Returns the whole report. The verdict is last, where the reader of a log looks."""
    sections = ["\n".join(_call(tuned)) for tuned in result.calls]
    sections.append("\n".join(_ending(result, target, program)))
    return "\n\n".join(sections)


def _call(tuned: TunedCall) -> Iterator[str]:
    heading = show_all(tuned.params)
    if tuned.calls > 1:
        heading += f"  ({count(tuned.calls, 'call')})"
    yield heading

    candidates = tally(tuned.counts)
    if tuned.untried:
        candidates += f"; {tuned.untried:,} not reached"
    if tuned.left_out:
        candidates += f"; {sum(tuned.left_out.values()):,} invalid or quarantined"
    yield f"  Candidates: {candidates}."

    unranked = total(tuned.counts, statuses.CLEAN) - len(tuned.ranking)
    if tuned.ranking and unranked:
        yield f"  {unranked:,} were timed by another method than the rest, and are not ranked."
    if tuned.default["status"] not in statuses.CLEAN:
        yield f"  The default is {tuned.default['status']}: {one_line(tuned.default['message'])}".rstrip(": ")
    if tuned.ranking:
        yield textwrap.indent(_ranking(tuned), "  ")
        yield from _conclusion(tuned)


def _ranking(tuned: TunedCall) -> str:
    """Returns a table of the fastest candidates, and of the default wherever it came."""
    default_id = tuned.default["vector_id"]
    medians = {candidate["vector_id"]: candidate["median_ns"] for candidate in tuned.ranking}
    default_ns = medians.get(default_id)
    rows = []
    for rank, candidate in enumerate(tuned.ranking, 1):
        if rank > _MOST_LISTED and candidate["vector_id"] != default_id:
            continue
        median_ns = candidate["median_ns"]
        gain = f"{1 - median_ns / default_ns:+.1%}" if default_ns else ""
        rows.append([rank, duration(median_ns), gain, candidate["samples"], _difference(candidate, tuned.params)])
    return tabulate(rows, ("rank", "median", "gain", "samples", "change"), disable_numparse=True)


def _difference(candidate: RankedWay, default: Values) -> str:
    params = candidate["params"]
    changed = {name: params.get(name, "auto") for name in default | params if params.get(name) != default.get(name)}
    words = show_all(changed) or "the default"
    ran_as = candidate["ran_as"]
    if params["topology"] == "ring" and ran_as and ran_as["topology"] == "line":
        words += " (ran as a line)"
    return words


def _conclusion(tuned: TunedCall) -> Iterator[str]:
    if tuned.winner:
        yield from _winner(tuned.winner, tuned)
    elif tuned.is_settled:
        yield f"  There is no real difference: none beats the default by {LEAST_GAIN:.0%}, beyond chance."
    else:
        yield "  The race is not finished, and nothing has beaten the default yet, so no winner is named."


def _winner(winner: WinningWay, tuned: TunedCall) -> Iterator[str]:
    if winner["gain"] is None:
        yield "  The fastest of those that were measured is below. There is no default to compare it with."
    else:
        times = f"{duration(winner['median_ns'])} against {duration(tuned.default['median_ns'] or 0)}"
        yield f"  Measured again in turn with the default, it takes {times}: a gain of {winner['gain']:.1%}."
    if winner["fabric"] != tuned.params["fabric"]:
        yield f"  It needs the mesh opened with ttnn.FabricConfig.FABRIC_{winner['fabric'].upper()}."
    for reason in winner["known_failures"]:
        yield f"  Beware: it passed every time here, but is marked as a known failure: {one_line(reason)}."
    yield ""
    yield textwrap.indent(winner["call"], "    ")


def _ending(result: TuneResult, target: Target, program: str) -> Iterator[str]:
    if target.ranks_times and sum(tuned.calls for tuned in result.calls) > 1:
        yield from _totals(result)
    yield f"Run {result.run} on {target.name}: {tally(result.counts)}."
    yield f"On {target.name}: {target.meaning}."
    if not target.ranks_times:
        yield f"The {target.name} cannot tell which is faster on a card, so nothing is ranked. Use --target hardware."
    if total(result.counts, statuses.FAILING):
        yield f"Candidates that failed do not count: `{program} results {result.run} --status failing` lists them."
    if any(tuned.untried or (tuned.ranking and not tuned.is_settled) for tuned in result.calls):
        yield "To go on, repeat the command with --resume."
    yield f"{result.verdict}."


def _totals(result: TuneResult) -> Iterator[str]:
    if not result.before_ns:
        yield "No call's default was timed, so there is no total."
        return
    gain = 1 - result.after_ns / result.before_ns
    times = f"{duration(result.before_ns)} before, {duration(result.after_ns)} after"
    line = f"In all, by call counts: {times}, a gain of {gain:.1%}."
    untimed = sum(tuned.default["median_ns"] is None for tuned in result.calls)
    if untimed:
        line += f" That leaves out {count(untimed, 'call')} whose default was not timed."
    yield line

    fabrics = sorted({(tuned.winner or tuned.params)["fabric"] for tuned in result.calls})
    if len(fabrics) > 1:
        yield (
            f"That takes the fabrics {' and '.join(fabrics)}, and a model has only one. "
            f"To tune it on one, add fabric={fabrics[0]}."
        )
