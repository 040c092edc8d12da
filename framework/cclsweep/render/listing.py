"""This module packs as many of a night's vectors as fit into the dashboard, each with its history.

Whatever repeats is stored once, in `shared`, and a row holds its place there. templates/vectors.js reads it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest
from math import isfinite, log
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from cclsweep import statuses
from cclsweep.analysis.baselines import why_runs_not_timed
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.summary import Summary, machine_of
from cclsweep.cases.derived import Resolved, field_names, values_of
from cclsweep.cases.parsers import Choice
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.space.values import Values, show
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Result
from cclsweep.text import clip, printable

_MOST_BYTES, _LONGEST_TEXT = 3_200_000, 1000
# A time is three digits in base 36, of its logarithm in these steps. They reach four hours, to within 0.04%.
_STEPS_IN_E = 1536
Key = tuple[str, str]


def packed(data: object) -> str:
    """Returns JSON that is safe within a script element."""
    return htmlsafe_json_dumps(data, separators=(",", ":"))


class Listing:
    """A listing has failures and changes first, and then the rest. What did not run is counted, and not listed."""

    def __init__(self, summary: Summary, nights: Sequence[Night]) -> None:
        self._summary, self._nights = summary, nights
        self._runs = {run.id: (place, run) for place, night in enumerate(nights) for run in night.runs}
        self._machines = {run.id: machine_of(run) for run in summary.night.runs}
        self._places: dict[str, int] = {}
        self._shared: list[object] = []
        self._bytes = 0
        compared = summary.comparison
        self._groups = {each[:4]: n for n, group in enumerate(summary.triage[0], 1) for each in group.members}
        steps = enumerate(compared.steps if compared else (), 1)
        self._steps: defaultdict[Key, list[int]] = defaultdict(list)
        for number, step in steps:
            for each in step.vectors:
                self._steps[each["module"], each["vector_id"]].append(number)
        self._changes: defaultdict[Key, dict[str, Json]] = defaultdict(dict)
        for kind, changes in compared.changes.items() if compared else ():
            for each in changes:
                self._changes[each["module"], each["vector_id"]].setdefault(kind, each)
        self.rows: list[list[Any]] = []
        # Of the rows, this many are tonight's results. The others are lost or slow vectors that did not run.
        self.results, self.is_whole = 0, True
        self._fill()

    def to_json(self) -> Json:
        spellings = {
            name: {word: show(value) for word, value in field._parse.spellings.items()}
            for name, field in current().fields.items()
            if isinstance(field._parse, Choice)
        }
        facts = {"statuses": statuses.ALL, "steps_in_e": _STEPS_IN_E, "is_whole": self.is_whole}
        return facts | {"rows": self.rows, "shared": self._shared, "spellings": spellings}

    def _fill(self) -> None:
        store, runs, seen = self._summary.store, self._summary.night.runs, set()
        by_group = ((queries.result_of(store, each) for each in group.members) for group in self._summary.triage[0])
        failures = chain(_in_turn(*list(map(iter, by_group))), store.results(runs, statuses.FAILING))
        doubtful = store.results(runs, (Status.XFAIL, Status.UNSUPPORTED))
        good = store.results(runs, (*statuses.CLEAN, Status.REJECTED))
        for result in chain(_in_turn(failures, self._changed()), _in_turn(doubtful, good)):
            if (result.run, result.key) not in seen:
                if self._bytes > _MOST_BYTES:
                    self.is_whole = False
                    return
                seen.add((result.run, result.key))
                self.rows.append(self._row(result))
                self.results += bool(result.run)
                self._bytes += len(packed(self.rows[-1])) + 1

    def _changed(self) -> Iterator[Result]:
        """Yields the vectors that changed, the slower ones first. One that did not run has run 0."""
        for (module, vector_id), changes in sorted(self._changes.items(), key=lambda each: "slower" not in each[1]):
            found = queries.in_any_suite(self._summary.store, self._summary.night.runs, module, vector_id)
            if ran := [each for each in found if each.status is not Status.NOT_RUN]:
                yield from ran
                continue
            change = changes.get("lost") or next(iter(changes.values())) | {"status": Status.NOT_RUN}
            status = change["status"] if change["status"] in statuses.ALL else Status.NOT_RUN
            yield Result(0, module, change["suite"], vector_id, change["params"], Status(status), change["message"])

    def _row(self, result: Result) -> list[Any]:
        changes, as_run = self._changes.get((result.module, result.vector_id), {}), result.params_as_run
        is_new = any(
            kind == "new_failures"
            or (kind in ("flaky", "slower") and each.get("is_new", each["before"] not in statuses.FAILING))
            for kind, each in changes.items()
        )
        own = {
            **{"status": result.status.value, "module": result.module, "suite": result.suite, "new": is_new},
            **{kind: kind in changes for kind in ("slower", "faster", "fixed", "flaky", "lost")},
            "failed": result.failed,
            "group": self._groups.get((result.run, *result.key), 0),
            **{f"step_{number}": True for number in self._steps.get((result.module, result.vector_id), ())},
            **{f"ran_{name}": as_run[name] for name in ("topology", "num_links") if name in as_run},
        }
        command = self._summary.rerun_command(result) if result.run else ""
        texts = (result.message, "; ".join(map(what_changed, changes.values())), result.call)
        return [
            result.vector_id,
            self._pairs(result.params),
            self._place(self._pairs(self._implied(result))),
            self._place(self._pairs(own)),
            *(self._place(clip(printable(text), _LONGEST_TEXT)) for text in texts),
            self._place(clip(printable(command), _LONGEST_TEXT).split(result.vector_id)),
            self._history(result),
        ]

    def _implied(self, result: Result) -> Values:
        """Returns the fields of a collective that its params leave unsaid, and that --where can read all the same."""
        with suppress(SweepError, KeyError):
            if "api" in result.params and (machine := self._machines.get(result.run)):
                known = Resolved(values_of(result.params), machine)
                return {name: known[name] for name in field_names() if name not in result.params}
        return {}

    def _history(self, result: Result) -> str:
        """Returns four characters for each night: a status, in capitals if it was timed in another way, and a time."""
        runs = [run for _, run in self._runs.values()]
        turns = list(queries.turns(self._summary.store, runs, result.module, result.vector_id))
        # Of several turns in one night, this row's own is shown, and else a failure.
        turns.sort(key=lambda turn: (turn.run == result.run, turn.status in statuses.FAILING, turn.run))
        last = max((turn for turn in turns if turn.time_ns), key=lambda turn: self._runs[turn.run][0], default=None)
        cells = ["    "] * len(self._nights)
        for run_id, status, time_ns, method in turns:
            place, run = self._runs[run_id]
            letter = chr(ord("a") + statuses.ALL.index(status))
            if time_ns and last and (method != last.method or why_runs_not_timed(run, self._runs[last.run][1])):
                letter = letter.upper()
            steps = min(36**3 - 1, max(1, round(log(time_ns) * _STEPS_IN_E))) if time_ns else 0
            cells[place] = letter + np.base_repr(steps, 36).zfill(3)
        return "".join(cells)

    def _pairs(self, values: Values) -> list[int]:
        return [self._place((printable(name), _operand(value))) for name, value in values.items()]

    def _place(self, item: object) -> int:
        if (key := repr(item)) not in self._places:
            self._places[key] = len(self._shared)
            self._shared.append(item)
            self._bytes += len(packed(item)) + 1
        return self._places[key]


def _operand(value: object) -> object:
    """Returns a value as the filter compares it: a number, a text, or a list's text followed by its items."""
    if (type(value) is int and abs(value) < 2**53) or (type(value) is float and isfinite(value)):
        return value
    text = clip(printable(show(value)), _LONGEST_TEXT)
    return [text, *map(_operand, value[:64])] if isinstance(value, (list, tuple)) else text


def _in_turn(*sources: Iterable[Result]) -> Iterator[Result]:
    """Yields one from each source in turn, so that a long one cannot push the others out."""
    return (each for turn in zip_longest(*sources) for each in turn if each)
