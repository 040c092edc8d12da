"""The dashboard is one HTML file that works offline. Every list in it is bounded, and it says what it left out."""

from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from cclsweep import statuses, text
from cclsweep.report import charts, history
from cclsweep.report.axis_counts import AxisCounts
from cclsweep.report.comparison import what_changed
from cclsweep.report.summary import Summary, issue_link, machine_of
from cclsweep.space.values import show_all
from cclsweep.statuses import Status

_TEMPLATES = Path(__file__).with_name("templates")
_TABLE_BYTES = 2 * 2**20


class Page:
    """A page is all that the template shows, and is its one argument."""

    most_changes, most_suites, most_reasons, most_grids = 25, 100, 30, 24

    def __init__(self, summary: Summary) -> None:
        self.summary, by_axis = summary, AxisCounts(summary)
        self.groups, self.group_count = summary.triage
        self.nights, self.older_nights = history.recent_nights(summary)
        self.trend = list(history.trend(summary, self.nights))
        self.timings = list(history.timing_history(summary, self.nights))
        self.coverage = history.coverage(summary, self.nights)
        self.heat = by_axis.heat_map([condition.feature for group in self.groups[:1] for condition in group.conditions])
        self.bandwidth, self.bandwidth_left_out = by_axis.bandwidth_charts()
        sizes = [machine.cores for machine in map(machine_of, summary.night.runs) if machine]
        # The chip that shard grids are drawn on, which is the largest if the night had several machines.
        self.cores, self.grids = max(sizes, default=(0, 0)), by_axis.grids() if sizes else []
        self.rows = _table_rows(summary)

    @property
    def data(self) -> Markup:
        """This is what the page's script reads."""
        statuses_by_tone = {"failing": statuses.FAILING, "good": statuses.GOOD}
        return htmlsafe_json_dumps({"heat": self.heat, "rows": self.rows, **statuses_by_tone})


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
    jinja.globals["frame"] = charts
    return jinja.get_template("dashboard.html").render(page=Page(summary))


def _tone(status: Status) -> str:
    return "bad" if status in statuses.FAILING else "good" if status in statuses.GOOD else "idle"


def _printable(value: Any) -> Any:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _table_rows(summary: Summary) -> list[list[str]]:
    """Returns as many rows as fit, failures first."""
    kinds = (statuses.FAILING, (Status.XFAIL, *statuses.NOT_JUDGED), (*statuses.CLEAN, Status.REJECTED))
    rows, used = [], 0
    for result in chain.from_iterable(summary.store.results(summary.night.runs, kind) for kind in kinds):
        time = text.duration(result.perf["median_ns"]) if result.perf else ""
        cells = (
            result.vector_id,
            result.status,
            f"{result.module}.{result.suite}",
            show_all(result.params),
            time,
            result.message,
        )
        rows.append([text.one_line(text.printable(cell), 400) for cell in cells])
        used += len(htmlsafe_json_dumps(rows[-1]))
        if used > _TABLE_BYTES:
            break
    return rows
