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
from cclsweep.report.comparison import KINDS, what_changed
from cclsweep.report.digest import Digest
from cclsweep.report.survey import MOST_GRIDS, Survey
from cclsweep.space.values import show_all

_TEMPLATES = Path(__file__).with_name("templates")
_TABLE_BYTES = 2 * 2**20
_MOST_CHANGES, _MOST_SUITES, _MOST_REASONS = 25, 100, 30


def dashboard(digest: Digest) -> str:
    jinja = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    jinja.filters |= {"n": "{:,}".format, "clip": text.clip, "params": show_all, "when": text.when, "count": text.count}
    survey, (runs, older_runs) = Survey(digest), history.recent_runs(digest)
    groups, group_count = digest.triage
    heat = survey.heat_map([condition.feature for group in groups[:1] for condition in group.conditions])
    rows = _table_rows(digest)
    return jinja.get_template("dashboard.html").render(
        digest=digest,
        run=digest.run,
        failing=statuses.FAILING,
        good=statuses.GOOD,
        kinds=KINDS,
        what_changed=what_changed,
        groups=groups,
        group_count=group_count,
        trend=list(history.trend(digest, runs)),
        runs=runs,
        older_runs=older_runs,
        heat=heat,
        grids=survey.grids(),
        cores=MACHINES[digest.run.machine].cores,
        bandwidth=survey.bandwidth_charts(),
        timings=list(history.timing_history(digest, runs)),
        coverage=history.coverage(digest, runs),
        row_count=len(rows),
        data=htmlsafe_json_dumps({"heat": heat, "rows": rows, "failing": statuses.FAILING, "good": statuses.GOOD}),
        most={"changes": _MOST_CHANGES, "suites": _MOST_SUITES, "reasons": _MOST_REASONS, "grids": MOST_GRIDS},
        frame=charts,
    )


def _printable(value: Any) -> Any:
    return text.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _table_rows(digest: Digest) -> list[list[str]]:
    """As many as fit, failures first."""
    kinds = (statuses.FAILING, ("xfail", *statuses.NOT_JUDGED), (*statuses.CLEAN, "rejected"))
    rows, used = [], 0
    for result in chain.from_iterable(digest.store.results(digest.run.id, kind) for kind in kinds):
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
