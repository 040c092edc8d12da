"""This module words what `tune` found."""

import textwrap
from collections.abc import Iterator

from tabulate import tabulate

from cclsweep import statuses
from cclsweep.analysis.race import LEAST_GAIN
from cclsweep.answers import TunedCall, TuneResult
from cclsweep.render.terminal import tally
from cclsweep.space.values import show, show_all
from cclsweep.store.records import Json, total
from cclsweep.targets.catalog import Target
from cclsweep.text import count, duration, one_line

_MOST_LISTED = 8


def text_of(result: TuneResult, target: Target, program: str) -> str:
    """Returns the whole report. The verdict is last, where a log's reader looks."""
    ending = [f"Run {result.run} on {target.name}: {tally(result.counts)}.", f"On {target.name}: {target.meaning}."]
    if not target.ranks_times:
        ending.append(
            f"The {target.name} cannot tell which is faster on a card, so nothing is ranked. Use --target hardware."
        )
    elif len(result.calls) > 1 or result.calls[0].calls > 1:
        ending.insert(0, _totals(result))
    if total(result.counts, statuses.FAILING):
        ending.append(
            f"Candidates that failed do not count: `{program} results {result.run} --status failing` lists them."
        )
    if any(each.untried or (each.ranking and not each.is_settled) for each in result.calls):
        ending.append("To go on, repeat the command with --resume.")
    return "\n\n".join([*("\n".join(_call(each)) for each in result.calls), "\n".join([*ending, f"{result.verdict}."])])


def _call(tuned: TunedCall) -> Iterator[str]:
    yield show_all(tuned.params) + (f"  ({count(tuned.calls, 'call')})" if tuned.calls > 1 else "")
    untried = f"; {tuned.untried:,} not reached" * bool(tuned.untried)
    left_out = f"; {sum(tuned.left_out.values()):,} invalid or quarantined" * bool(tuned.left_out)
    yield f"  Candidates: {tally(tuned.counts)}{untried}{left_out}."
    if apart := total(tuned.counts, statuses.CLEAN) - len(tuned.ranking) if tuned.ranking else 0:
        yield f"  {apart:,} were timed by another method than the rest, and are not ranked."
    if tuned.default["status"] not in statuses.CLEAN:
        yield f"  The default is {tuned.default['status']}: {one_line(tuned.default['message'])}".rstrip(": ")
    if tuned.ranking:
        yield textwrap.indent(_table(tuned), "  ")
        yield from _conclusion(tuned)


def _table(tuned: TunedCall) -> str:
    places = {each["vector_id"]: place for place, each in enumerate(tuned.ranking, 1)}
    usual = next((each["median_ns"] for each in tuned.ranking if each["vector_id"] == tuned.default["vector_id"]), None)
    rows = [
        [
            place,
            duration(each["median_ns"]),
            f"{1 - each['median_ns'] / usual:+.1%}" if usual else "",
            each["samples"],
            _changes(each, tuned.params),
        ]
        for place, each in enumerate(tuned.ranking, 1)
        if place <= _MOST_LISTED or place == places.get(tuned.default["vector_id"])
    ]
    return tabulate(rows, ("rank", "median", "gain", "samples", "change"), disable_numparse=True)


def _changes(candidate: Json, default: Json) -> str:
    params = candidate["params"]
    changed = {name: params.get(name, "auto") for name in default | params if params.get(name) != default.get(name)}
    is_demoted = params["topology"] == "ring" and (candidate["ran_as"] or {}).get("topology") == "line"
    words = " ".join(f"{name}={show(value)}" for name, value in changed.items()) or "the default"
    return words + " (ran as a line)" * is_demoted


def _conclusion(tuned: TunedCall) -> Iterator[str]:
    if winner := tuned.winner:
        if winner["gain"] is None:
            yield "  The fastest of those that were measured is below. There is no default to compare it with."
        else:
            times = f"{duration(winner['median_ns'])} against {duration(tuned.default['median_ns'])}"
            yield f"  Measured again in turn with the default, it takes {times}: a gain of {winner['gain']:.1%}."
        if winner["fabric"] != tuned.params["fabric"]:
            yield f"  It needs the mesh opened with ttnn.FabricConfig.FABRIC_{winner['fabric'].upper()}."
        for reason in winner["known_failures"]:
            yield f"  Beware: it passed every time here, but is marked as a known failure: {one_line(reason)}."
        yield f"\n{textwrap.indent(winner['call'], '    ')}"
    elif tuned.is_settled:
        yield f"  There is no real difference: none beats the default by {LEAST_GAIN:.0%}, beyond chance."
    else:
        yield "  The race is not finished, and nothing has beaten the default yet, so no winner is named."


def _totals(result: TuneResult) -> str:
    if not result.before_ns:
        return "No call's default was timed, so there is no total."
    missing = sum(each.default["median_ns"] is None for each in result.calls)
    lacks = f" That leaves out {count(missing, 'call')} whose default was not timed." * bool(missing)
    fabrics = sorted({each.winner["fabric"] if each.winner else each.params["fabric"] for each in result.calls})
    if fabrics[1:]:
        lacks += (
            f"\nThat takes the fabrics {' and '.join(fabrics)}, and a model has only one. "
            f"To tune it on one, add fabric={fabrics[0]}."
        )
    gain = 1 - result.after_ns / result.before_ns
    before, after = duration(result.before_ns), duration(result.after_ns)
    return f"In all, by call counts: {before} before, {after} after, a gain of {gain:.1%}.{lacks}"
