"""The dashboard is one HTML file that works offline. Every list in it is bounded, and it says what it left out."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from cclsweep import statuses, text
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.coverage import PARTS, coverage
from cclsweep.analysis.summary import Summary, issue_link, machine_of
from cclsweep.analysis.triage import Group, first_nights
from cclsweep.errors import Exit
from cclsweep.render import charts
from cclsweep.render.axis_counts import AxisCounts
from cclsweep.render.listing import Listing, packed
from cclsweep.space.values import show_all
from cclsweep.space.where import quoted
from cclsweep.statuses import Status
from cclsweep.store.nights import Night

_TEMPLATES = Path(__file__).with_name("templates")


class DatedGroup(NamedTuple):
    """This is a group of failures with its number on the page, and the night on which it began."""

    number: int
    group: Group
    first_night: Night
    is_new: bool
    # This many of its vectors did not fail in this way in the baseline.
    newcomers: int


class Page:
    """A page is all that the template shows, and is its one argument."""

    most_news, most_steps, most_suites, most_reasons, most_grids, parts = 3, 100, 100, 8, 24, PARTS

    def __init__(self, summary: Summary) -> None:
        self.summary, by_axis = summary, AxisCounts(summary)
        groups, self.group_count = summary.triage
        self.nights, self.older_nights = charts.recent_nights(summary)
        new = summary.new_failures
        self.groups = [
            DatedGroup(number, group, first, first is summary.night, sum(each[1:4] in new for each in group.members))
            for number, (group, first) in enumerate(
                zip(groups, first_nights(summary.store, groups, self.nights), strict=True), 1
            )
        ]
        self.trend = list(charts.trend(summary, self.nights))
        self.timings = list(charts.timing_history(summary, self.nights))
        self.coverage = list(coverage(summary, self.nights))
        self.heat = by_axis.heat_map([condition.feature for group in groups[:1] for condition in group.conditions])
        self.bandwidth, self.bandwidth_left_out = by_axis.bandwidth_charts()
        sizes = [machine.cores for machine in map(machine_of, summary.night.runs) if machine]
        # The chip that shard grids are drawn on, which is the largest if the night had several machines.
        self.cores, self.grids = max(sizes, default=(0, 0)), by_axis.grids() if sizes else []
        self.listing = Listing(summary, self.nights)

    @property
    def is_partial(self) -> bool:
        """Whether some runnable vector of its suites was not selected, or not reached."""
        return any(each.is_partial for each in self.coverage)

    @property
    def tone(self) -> str:
        """This is "good" only for a full pass, with real data."""
        verdict = self.summary.verdict
        if verdict.exit_code is Exit.OK:
            return "good" if verdict.word == "Passed" and not self.is_partial else "idle"
        return "bad" if verdict.exit_code is Exit.FAILED else "warn"

    @property
    def data(self) -> Markup:
        """This is what the page's scripts read."""
        nights = [map(text.printable, (each.label, text.when(each.started), each.ttnn)) for each in self.nights]
        tones = {"failing": statuses.FAILING, "good": statuses.GOOD}
        return Markup(packed({"heat": self.heat, "nights": list(map(list, nights)), **tones, **self.listing.to_json()}))


def dashboard(summary: Summary) -> str:
    """Returns the page."""
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    jinja.filters |= {"n": "{:,}".format, "clip": text.clip, "params": show_all, "when": text.when, "count": text.count}
    jinja.filters |= {"what_changed": what_changed, "link": issue_link, "tone": _tone}
    jinja.filters |= {"to_vectors": _to_vectors, "quoted": quoted}
    jinja.globals["frame"] = charts
    return jinja.get_template("dashboard.html").render(page=Page(summary))


def _to_vectors(condition: str) -> str:
    """Returns the address, within the page, of the vectors that meet a condition."""
    return "#" + urlencode({"view": "results", "where": text.printable(condition)})


def _tone(status: Status) -> str:
    return "bad" if status in statuses.FAILING else "good" if status in statuses.GOOD else "idle"


def _printable(value: Any) -> Any:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
