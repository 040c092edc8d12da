"""One HTML file that works offline. Every list in it is bounded, and it says what it left out."""

from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from cclsweep import statuses, text
from cclsweep.ccl.machines import MACHINES
from cclsweep.report import charts, history
from cclsweep.report.axis_counts import MOST_GRIDS, AxisCounts
from cclsweep.report.comparison import KINDS, what_changed
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.statuses import Status

_TEMPLATES = Path(__file__).with_name("templates")
_TABLE_BYTES = 2 * 2**20
_MOST_CHANGES, _MOST_SUITES, _MOST_REASONS = 25, 100, 30


def dashboard(summary: Summary) -> str:
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    jinja.filters |= {"n": "{:,}".format, "clip": text.clip, "params": show_all, "when": text.when, "count": text.count}
    by_axis, (runs, older_runs) = AxisCounts(summary), history.recent_runs(summary)
    groups, group_count = summary.triage
    heat = by_axis.heat_map([condition.feature for group in groups[:1] for condition in group.conditions])
    rows = _table_rows(summary)
    return jinja.get_template("dashboard.html").render(
        summary=summary,
        run=summary.run,
        failing=statuses.FAILING,
        good=statuses.GOOD,
        kinds=KINDS,
        what_changed=what_changed,
        groups=groups,
        group_count=group_count,
        trend=list(history.trend(summary, runs)),
        runs=runs,
        older_runs=older_runs,
        heat=heat,
        grids=by_axis.grids(),
        cores=MACHINES[summary.run.machine].cores,
        bandwidth=by_axis.bandwidth_charts(),
        timings=list(history.timing_history(summary, runs)),
        coverage=history.coverage(summary, runs),
        row_count=len(rows),
        data=htmlsafe_json_dumps({"heat": heat, "rows": rows, "failing": statuses.FAILING, "good": statuses.GOOD}),
        most={"changes": _MOST_CHANGES, "suites": _MOST_SUITES, "reasons": _MOST_REASONS, "grids": MOST_GRIDS},
        frame=charts,
    )


def _printable(value: Any) -> Any:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _table_rows(summary: Summary) -> list[list[str]]:
    """As many as fit, failures first."""
    kinds = (statuses.FAILING, (Status.XFAIL, *statuses.NOT_JUDGED), (*statuses.CLEAN, Status.REJECTED))
    rows, used = [], 0
    for result in chain.from_iterable(summary.store.results(summary.run.id, kind) for kind in kinds):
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
