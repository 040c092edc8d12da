"""The dashboard: one HTML file that works offline. Every list in it is bounded, and it says what it left out.

`Page` gathers all that is shown, and Jinja writes it out with templates/dashboard.html. That includes a template for
each section, the style sheet and the scripts. The scripts draw only what a reader can change: the heat map, the list
of results, and an open vector. They read the JSON of `Page.data`.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from cclsweep import statuses, text
from cclsweep.analysis.baselines import earlier_nights
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.coverage import PARTS, coverage
from cclsweep.analysis.kernels import STATES, kernels_by_op
from cclsweep.analysis.summary import Summary, issue_link, machine_of
from cclsweep.analysis.triage import Group, first_nights
from cclsweep.cases.built import short_name
from cclsweep.errors import Exit
from cclsweep.render import charts
from cclsweep.render.axis_counts import AxisCounts
from cclsweep.render.caveats import KnownFailures
from cclsweep.render.evidence import evidence_parts
from cclsweep.render.kernels import BUILT_IS_NOT_EXECUTED
from cclsweep.render.listing import Listing, is_new, script_json
from cclsweep.render.timing import shares_of_time, step_in_words
from cclsweep.space.values import show_all
from cclsweep.space.where import quoted
from cclsweep.statuses import Status
from cclsweep.store.changes import Change, key_of, once_each
from cclsweep.store.nights import History, Night

_TEMPLATES = Path(__file__).with_name("templates")
_MOST_NIGHTS = 30
# The most items that each list in the templates shows. "news" is any list on the first screen.
_MOST = {"news": 3, "steps": 100, "suites": 100, "reasons": 8, "grids": 24, "marks": 300}
_SWITCH_OF_CHANGE = {"new_failures": "new_failure", "slower": "newly_slower"}
_TONE_OF_CHANGE = {"new_failures": "bad", "fixed": "good", "faster": "good"}


class Cause(NamedTuple):
    """A group of failures, with its number on the page and the night on which it began."""

    number: int
    group: Group
    first_night: Night
    # How many of its vectors did not fail so in the baseline, which is also how the tiles count. With no baseline, it
    # is all of them if the group began tonight.
    new_failures: int


class Tile(NamedTuple):
    """The number of changes of one kind, and the filter that lists them."""

    label: str
    number: str
    tone: str
    condition: str


class Page:
    """All that the templates show. A tone is a class in the style sheet: good, bad, warn or idle."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        all_nights = [*earlier_nights(History(summary.store), summary.night), summary.night]
        self.nights = all_nights[-_MOST_NIGHTS:]
        self.nights_left_out = len(all_nights) - len(self.nights)

        groups, self.cause_count = summary.triage
        self.causes = list(self._causes(groups))
        self.known = KnownFailures(summary.counted)
        self.trend = list(charts.trend(summary, self.nights))
        self.timing_charts = charts.timing_history(summary, self.nights)
        self.coverage = list(coverage(summary, self.nights))
        self.kernels = kernels_by_op(summary.counted)
        self.listing = Listing(summary, self.known, self.nights)

        by_axis = AxisCounts(summary.counted, summary.night.target)
        axes_of_largest_cause = [condition.feature for condition in groups[0].conditions] if groups else []
        self.heat_map = by_axis.heat_map(preferred=axes_of_largest_cause)
        self.bandwidth_charts, self.bandwidth_charts_left_out = by_axis.bandwidth_charts()

        machines = [machine_of(run) for run in summary.night.runs]
        # The chip that shard grids are drawn on, which is the largest if the night had several machines.
        self.chip_size = max((machine.cores for machine in machines if machine), default=None)
        self.shard_grids = by_axis.shard_grids() if self.chip_size else []

    def _causes(self, groups: list[Group]) -> Iterator[Cause]:
        summary = self.summary
        new = {key_of(change) for change in self._news("new_failures") + self._news("flaky")}
        began = first_nights(summary.store, groups, self.nights)
        for number, (group, first_night) in enumerate(zip(groups, began, strict=True), 1):
            keys = {member.key for member in group.members}
            if summary.comparison:
                new_failures = len(keys & new)
            elif first_night is summary.night:
                new_failures = len(keys)
            else:
                new_failures = 0
            yield Cause(number, group, first_night, new_failures)

    def _news(self, kind: str) -> list[Change]:
        """Returns the changes of one kind that are bad news, one for each vector."""
        changes = self.summary.comparison.changes[kind] if self.summary.comparison else []
        return once_each(change for change in changes if is_new(kind, change))

    @property
    def newly_slower(self) -> list[Change]:
        return self._news("slower")

    @property
    def tiles(self) -> Iterator[Tile]:
        compared = self.summary.comparison
        if compared is None:
            return
        for kind, changes in compared.changes.items():
            # A step that stands from an earlier night is no change tonight.
            vectors = self.newly_slower if kind == "slower" else once_each(changes)
            label = kind.replace("_", " ")
            switch = _SWITCH_OF_CHANGE.get(kind, kind)
            if vectors:
                yield Tile(label, f"{len(vectors):,}", _TONE_OF_CHANGE.get(kind, "warn"), switch)
            elif kind in ("slower", "faster") and compared.why_no_timing:
                yield Tile(label, "\N{EN DASH}", "", switch)
            else:
                yield Tile(label, "0", "", switch)

    @property
    def kernel_states(self) -> dict[str, int]:
        """The number of collective kernels in each state."""
        return {state: sum(op.states.get(state, 0) for op in self.kernels) for state in STATES}

    @property
    def is_partial(self) -> bool:
        """Whether some runnable vector of its suites was not selected, or not reached."""
        return any(suite.is_partial for suite in self.coverage)

    @property
    def tone(self) -> str:
        """The tone of the verdict. It is good only for a full pass, with real data and none of it wrong."""
        verdict = self.summary.verdict
        if verdict.exit_code is Exit.FAILED:
            return "bad"
        if verdict.exit_code is not Exit.OK:
            return "warn"
        if verdict.word != "Passed" or self.is_partial or self.known.wrong_data:
            return "idle"
        return "good"

    @property
    def data(self) -> Markup:
        """What the page's scripts read."""
        nights = [
            {"label": text.printable(night.label), "date": text.when(night.started), "ttnn": text.printable(night.ttnn)}
            for night in self.nights
        ]
        tones = {status: _tone_of(status) for status in statuses.ALL}
        return script_json({"heat_map": self.heat_map, "nights": nights, "tones": tones, **self.listing.to_json()})


def dashboard(summary: Summary) -> str:
    """Returns the page."""
    return template().render(page=Page(summary), summary=summary, night=summary.night, compared=summary.comparison)


@cache
def template() -> Template:
    """Returns the page's template, with the filters and the names that its sections use."""
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    jinja.filters.update(
        clip=text.clip,
        commas="{:,}".format,
        count=text.count,
        evidence_parts=evidence_parts,
        issue_link=issue_link,
        once_each=once_each,
        params=show_all,
        shares_of_time=shares_of_time,
        short_name=short_name,
        step_in_words=step_in_words,
        quoted=quoted,
        to_vectors=_to_vectors,
        tone=_tone_of,
        what_changed=what_changed,
        when=text.when,
    )
    jinja.globals.update(
        FRAME=charts.FRAME, MOST=_MOST, COVERAGE_PARTS=PARTS, BUILT_IS_NOT_EXECUTED=BUILT_IS_NOT_EXECUTED
    )
    return jinja.get_template("dashboard.html")


def _to_vectors(condition: str) -> str:
    """Returns the address, within the page, of the vectors that meet a condition."""
    return "#" + urlencode({"view": "results", "where": text.printable(condition)})


def _tone_of(status: Status) -> str:
    if status in statuses.FAILING:
        return "bad"
    # An xfail fails no run, but it may be wrong data, so it gets no tick.
    if status in statuses.GOOD and status is not Status.XFAIL:
        return "good"
    return "idle"


def _printable(value: object) -> object:
    """Keeps control characters out of all that a template prints."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return text.printable(value)
    return value
