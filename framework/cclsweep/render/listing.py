"""The dashboard's list of vectors: as many of a night's as fit on the page, each with its history.

Failures, changes and known wrong data come first, and then the rest. Vectors that were not reached are counted, and
not listed.

Most of what a vector has, others have too. So each distinct thing is stored once, in `shared`, and a `Row` holds its
index there. A name and its value are stored together, as a pair. templates/vectors.js unpacks the rows.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain
from math import isfinite, log
from typing import NamedTuple

import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from cclsweep import statuses
from cclsweep.analysis.baselines import why_not_alike
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.summary import Summary, machine_of
from cclsweep.cases.derived import Resolved, field_names, values_of
from cclsweep.cases.parsers import Choice
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.render.axis_counts import interleave
from cclsweep.render.caveats import KnownFailures, after_machine_faults, is_wrong_data
from cclsweep.space.values import Value, Values, show
from cclsweep.statuses import Status
from cclsweep.store import queries
from cclsweep.store.changes import Change, key_of
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Key, Result
from cclsweep.text import clip, printable

# With this much for the vectors, the whole page stays under 5 MB.
_MOST_BYTES = 3_200_000
_LONGEST_TEXT = 1000
# An index in a filter has three digits, so it reaches this many items from either end of a list.
_REACH_OF_AN_INDEX = 1000
# The run of a vector that is listed for a change, and that did not run tonight.
_NO_RUN = 0
# A time is stored as its natural logarithm times this, in three digits of base 36. Those reach four hours, to within
# 0.04%.
_TIME_SCALE = 1536
_LARGEST_TIME_CODE = 36**3 - 1
_NO_RESULT = "    "

# The names that the page's filter has beyond those of --where. `Listing._facts` gives their values. A switch is true
# or false, and so is step_1, step_2 and so on.
_OWN_NAMES = ("status", "module", "suite", "group", "mark", "ran_topology", "ran_num_links")
_SWITCHES = (
    "new",
    "failed",
    "new_failure",
    "slower",
    "newly_slower",
    "faster",
    "fixed",
    "flaky",
    "lost",
    "wrong_data",
    "after_machine_fault",
)


class Row(NamedTuple):
    """One vector. Each number is an index in `shared`."""

    vector_id: str
    # Each is a pair.
    params: list[int]
    # A list of pairs: the fields that the params leave unsaid.
    implied: int
    # A list of pairs: what the page itself knows of it, such as its status.
    facts: int
    message: int
    change: int
    call: int
    # The parts of the command that reruns it, which its id joins.
    command: int
    # Four characters for each night. The first is the status, as a letter from "a" in the order of `statuses.ALL`. It
    # is a capital if the time was taken in another way than the latest one. The rest are the time.
    history: str


def script_json(data: object) -> Markup:
    """Returns JSON that is safe within a script element."""
    return htmlsafe_json_dumps(data, separators=(",", ":"))


class Listing:
    """The rows of a night's vectors. `nights` are those of their histories, and end with that night."""

    def __init__(self, summary: Summary, known: KnownFailures, nights: Sequence[Night]) -> None:
        self._summary = summary
        self._known = known
        self._machines = {run.id: machine_of(run) for run in summary.night.runs}
        self._histories = _Histories(summary, nights)
        self._group_of = _group_numbers(summary)
        self._steps_of = _step_numbers(summary)
        self._changes_of = _changes_by_vector(summary)
        self._after_faults = after_machine_faults(summary)
        self._keys_after_faults = {result.key for result in self._after_faults}
        self._shared = _Shared()
        self.rows: list[Row] = []
        # How many of the rows are tonight's results. The others are lost or slower vectors that did not run.
        self.result_count = 0
        self.is_whole = True
        self._fill()

    def to_json(self) -> Json:
        compared = self._summary.comparison
        step_count = len(compared.steps) if compared else 0
        return {
            "own_names": _OWN_NAMES,
            "switches": [*_SWITCHES, *(f"step_{number}" for number in range(1, step_count + 1))],
            "statuses": statuses.ALL,
            "time_scale": _TIME_SCALE,
            "is_whole": self.is_whole,
            "rows": self.rows,
            "shared": self._shared.items,
            "fields": _spellings(),
        }

    def _fill(self) -> None:
        listed = set()
        row_bytes = 0
        for result in self._most_wanted_first():
            if (result.run, result.key) in listed or result not in self._summary.counted:
                continue
            if row_bytes + self._shared.bytes > _MOST_BYTES:
                self.is_whole = False
                return
            listed.add((result.run, result.key))
            row = self._row(result)
            self.rows.append(row)
            row_bytes += len(script_json(row)) + 1
            if result.run != _NO_RUN:
                self.result_count += 1

    def _most_wanted_first(self) -> Iterator[Result]:
        """Yields every result that may be listed, some of them more than once."""
        store = self._summary.store
        runs = self._summary.night.runs
        wrong_data = filter(is_wrong_data, store.results(runs, [Status.XFAIL]))
        yield from interleave(self._failures(), self._changed(), wrong_data, self._after_faults)
        doubtful = store.results(runs, (Status.XFAIL, Status.UNSUPPORTED))
        good = store.results(runs, (*statuses.CLEAN, Status.REJECTED))
        yield from interleave(doubtful, good)

    def _failures(self) -> Iterator[Result]:
        """Returns the failures, with those of the groups on the page first."""
        store = self._summary.store
        groups, _ = self._summary.triage
        members = interleave(*(group.members for group in groups))
        in_groups = (queries.result_of(store, member) for member in members)
        return chain(in_groups, store.results(self._summary.night.runs, statuses.FAILING))

    def _changed(self) -> Iterator[Result]:
        """Yields the vectors that changed, the slower ones first."""
        for key in sorted(self._changes_of, key=lambda key: "slower" not in self._changes_of[key]):
            module, _, vector_id = key
            results = queries.in_any_suite(self._summary.store, self._summary.night.runs, module, vector_id)
            reached = [result for result in results if result.key == key and result.status is not Status.NOT_RUN]
            yield from reached or [_stand_in(self._changes_of[key])]

    def _row(self, result: Result) -> Row:
        shared = self._shared
        changes = self._changes_of.get(result.key, {})
        command = "" if result.run == _NO_RUN else self._summary.rerun_command(result)
        return Row(
            vector_id=result.vector_id,
            params=shared.pairs(result.params),
            implied=shared.index(shared.pairs(self._implied(result))),
            facts=shared.index(shared.pairs(self._facts(result, changes))),
            message=shared.index(_short(result.message)),
            change=shared.index(_short("; ".join(map(what_changed, changes.values())))),
            call=shared.index(_short(result.call)),
            command=shared.index(_short(command).split(result.vector_id)),
            history=self._histories.of(result),
        )

    def _facts(self, result: Result, changes: dict[str, Change]) -> Values:
        """Returns the values of the filter's own names. A switch that is false is left out."""
        mark = self._known.mark_of(result)
        facts = {
            "status": result.status.value,
            "module": result.module,
            "suite": result.suite,
            "new": any(is_new(kind, change) for kind, change in changes.items()),
            "newly_slower": "slower" in changes and is_new("slower", changes["slower"]),
            "new_failure": "new_failures" in changes and result.failed,
            "failed": result.failed,
            "mark": mark.name if mark else None,
            "wrong_data": is_wrong_data(result),
            "after_machine_fault": result.key in self._keys_after_faults,
            "group": self._group_of.get((result.run, result.key), 0),
        }
        for kind in ("slower", "faster", "fixed", "flaky", "lost"):
            facts[kind] = kind in changes
        for number in self._steps_of.get(result.key, ()):
            facts[f"step_{number}"] = True
        as_run = result.params_as_run
        for name in ("topology", "num_links"):
            if name in as_run:
                facts[f"ran_{name}"] = as_run[name]
        return {name: value for name, value in facts.items() if value is not False}

    def _implied(self, result: Result) -> Values:
        """Returns the fields of a collective that its params leave unsaid, and that --where can read all the same."""
        # A vector that did not run would have run on the night's machine.
        machine = self._machines.get(result.run or self._summary.night.runs[0].id)
        if machine is None or "api" not in result.params:
            return {}
        try:
            resolved = Resolved(values_of(result.params), machine)
            return {name: resolved[name] for name in field_names() if name not in result.params}
        except (SweepError, KeyError):  # It is no collective after all, or its op has gone.
            return {}


def is_new(kind: str, change: Change) -> bool:
    """Returns whether a change is bad news: a failure or a slowdown that the baseline did not have."""
    if kind == "slower":
        return bool(change["is_new"])
    if kind == "flaky":
        return change["before"] not in statuses.FAILING
    return kind == "new_failures"


def _group_numbers(summary: Summary) -> dict[tuple[int, Key], int]:
    """Returns the number of each failure's group, by its run and key."""
    groups, _ = summary.triage
    numbers = {}
    for number, group in enumerate(groups, 1):
        for member in group.members:
            numbers[member.run, member.key] = number
    return numbers


def _step_numbers(summary: Summary) -> dict[Key, list[int]]:
    """Returns the numbers of the steps that each vector is in."""
    steps = summary.comparison.steps if summary.comparison else []
    numbers = defaultdict(list)
    for number, step in enumerate(steps, 1):
        for change in step.vectors:
            numbers[key_of(change)].append(number)
    return numbers


def _changes_by_vector(summary: Summary) -> dict[Key, dict[str, Change]]:
    """Returns each vector's first change of each kind."""
    by_kind = summary.comparison.changes if summary.comparison else {}
    by_vector: dict[Key, dict[str, Change]] = defaultdict(dict)
    for kind, changes in by_kind.items():
        for change in changes:
            by_vector[key_of(change)].setdefault(kind, change)
    return by_vector


def _stand_in(changes: dict[str, Change]) -> Result:
    """Returns a result for a vector that changed, and has none tonight."""
    change = changes.get("lost") or next(iter(changes.values()))
    # A lost vector may be "gone", which is no status.
    has_status = "lost" in changes and change["status"] in statuses.ALL
    status = Status(change["status"]) if has_status else Status.NOT_RUN
    return Result(_NO_RUN, *key_of(change), change["params"], status, change["message"])


def _spellings() -> dict[str, dict[str, str] | None]:
    """Returns the stored text of each spelling of each field, or None for a field that has no list of them."""
    spellings: dict[str, dict[str, str] | None] = dict.fromkeys(current().fields)
    for name, field in current().fields.items():
        if isinstance(field._parse, Choice):
            spellings[name] = {word: show(value) for word, value in field._parse.spellings.items()}
    return spellings


class _Histories:
    """Packs what became of a vector on each of some nights, as `Row.history` has it."""

    def __init__(self, summary: Summary, nights: Sequence[Night]) -> None:
        self._store = summary.store
        self._night_count = len(nights)
        self._runs = {run.id: run for night in nights for run in night.runs}
        self._night_of = {run.id: position for position, night in enumerate(nights) for run in night.runs}

    def of(self, result: Result) -> str:
        past = list(queries.past_results(self._store, list(self._runs.values()), result.module, result.vector_id))
        # Of several in one night, the last in this order is shown: the row's own, a failure, or the slowest.
        past.sort(key=lambda entry: (entry.run == result.run, entry.status in statuses.FAILING, entry.time_ns))
        timed = [entry for entry in past if entry.time_ns]
        latest = max(timed, key=lambda entry: self._night_of[entry.run], default=None)
        cells = [_NO_RESULT] * self._night_count
        for entry in past:
            letter = chr(ord("a") + statuses.ALL.index(entry.status))
            if entry.time_ns and latest and not self._are_timed_alike(entry, latest):
                letter = letter.upper()
            cells[self._night_of[entry.run]] = letter + _time_digits(entry.time_ns)
        return "".join(cells)

    def _are_timed_alike(self, one: queries.PastResult, other: queries.PastResult) -> bool:
        assert one.method and other.method
        return not why_not_alike(self._runs[one.run], one.method, self._runs[other.run], other.method)


def _time_digits(time_ns: float) -> str:
    if not time_ns:
        return "000"
    code = round(log(time_ns) * _TIME_SCALE)
    return np.base_repr(min(max(code, 1), _LARGEST_TIME_CODE), 36).zfill(3)


class _Shared:
    """Distinct items, in the order in which they were first asked for, and their size as JSON."""

    def __init__(self) -> None:
        self.items: list[object] = []
        self.bytes = 0
        self._index_of: dict[str, int] = {}

    def index(self, item: object) -> int:
        # Unlike the item, its repr can be hashed, and tells 1 from 1.0.
        key = repr(item)
        if key not in self._index_of:
            self._index_of[key] = len(self.items)
            self.items.append(item)
            self.bytes += len(script_json(item)) + 1
        return self._index_of[key]

    def pairs(self, values: Values) -> list[int]:
        return [self.index((printable(name), _for_filter(value))) for name, value in values.items()]


def _for_filter(value: Value) -> object:
    """Returns a value as the filter compares it: a number, a text, or a list's text followed by its items."""
    if type(value) is int:
        # JavaScript would round a larger one.
        return value if abs(value) < 2**53 else {"digits": str(value)}
    if type(value) is float and isfinite(value):
        return value
    text = _short(show(value))
    if not isinstance(value, (list, tuple)):
        return text
    if len(value) > 2 * _REACH_OF_AN_INDEX:
        value = [*value[:_REACH_OF_AN_INDEX], *value[-_REACH_OF_AN_INDEX:]]
    return [text, *map(_for_filter, value)]


def _short(text: str) -> str:
    return clip(printable(text), _LONGEST_TEXT)
