"""The report as JUnit XML, in the form that pytest writes.

Each result is a test case. It has a `failure` if it failed, an `error` if it should have run and did not, and is
`skipped` if it proves nothing. What the night has beyond its results, such as a slowdown, is a test case too, with a
class name that starts with "cclsweep". The file has a failure or an error exactly when the verdict is not green.

The file opens with its totals. So the cases are gone through twice, to count them and to write them, and are never all
in memory.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timezone
from typing import Literal, NamedTuple
from xml.sax.saxutils import escape, quoteattr

from cclsweep import statuses
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.summary import Summary, issue_link
from cclsweep.errors import Exit
from cclsweep.render.caveats import KnownFailures, after_machine_faults
from cclsweep.space.values import Values, show_all
from cclsweep.statuses import Status, Stop
from cclsweep.store.changes import Change, once_each
from cclsweep.store.records import Result
from cclsweep.text import one_line, printable


class _Outcome(NamedTuple):
    """The element by which a test case says that it did not pass."""

    tag: Literal["failure", "error", "skipped"]
    type: str
    message: str
    text: str = ""


class _Case(NamedTuple):
    classname: str
    name: str
    # None for a pass.
    outcome: _Outcome | None
    params: Values | None = None
    seconds: float = 0
    output: str = ""


def junit(summary: Summary) -> Iterator[str]:
    """Yields the document, in pieces."""
    night = summary.night
    totals = _totals(_cases(summary))
    started = datetime.fromtimestamp(night.started, timezone.utc).isoformat()
    about = {"name": f"cclsweep on {night.target}", "hostname": night.host, "timestamp": started}
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield f"<testsuites{_attributes(totals)}>\n"
    yield f"<testsuite{_attributes({**about, **totals})}>\n"
    yield "<properties>\n"
    for name, value in _properties(summary).items():
        yield _element("property", {"name": name, "value": value}) + "\n"
    yield "</properties>\n"
    for case in _cases(summary):
        yield _case_element(case) + "\n"
    yield "</testsuite>\n</testsuites>\n"


def _totals(cases: Iterable[_Case]) -> dict[str, float]:
    tags: Counter[str] = Counter()
    seconds = 0.0
    for case in cases:
        tags[case.outcome.tag if case.outcome else "passed"] += 1
        seconds += case.seconds
    return {
        "tests": tags.total(),
        "failures": tags["failure"],
        "errors": tags["error"],
        "skipped": tags["skipped"],
        "time": round(seconds, 3),
    }


def _properties(summary: Summary) -> dict[str, object]:
    night = summary.night
    properties: dict[str, object] = {
        "run": night.number,
        "night": night.label,
        "verdict": summary.verdict,
        "target": night.target,
        "meaning": summary.meaning,
        "machine": night.machine,
        "known_wrong_data": KnownFailures(summary.counted).wrong_data,
    }
    for run in night.runs:
        properties.update(run.versions)
    return properties


def _cases(summary: Summary) -> Iterator[_Case]:
    for result in summary.counted.results():
        yield _case_of_result(result, summary)
    for result in after_machine_faults(summary):
        yield _case_of_machine_fault(result)
    if summary.comparison:
        for kind in ("slower", "lost"):
            for change in once_each(summary.comparison.changes[kind]):
                yield _case_of_change(kind, change)
    if summary.verdict.exit_code in (Exit.INCOMPLETE, Exit.NOTHING_RAN):
        # A killed run has no failing row, and would otherwise look green.
        yield _Case("cclsweep", "the run is whole", _Outcome("error", "incomplete", str(summary.verdict)))


def _case_of_result(result: Result, summary: Summary) -> _Case:
    logs = [attempt["log"] for attempt in result.attempts or []] if result.failed else []
    return _Case(
        classname=f"{result.module}.{result.suite}",
        name=result.vector_id,
        outcome=_outcome_of(result, summary),
        params=result.params,
        seconds=round(result.duration_s, 6),
        output="\n".join(logs),
    )


def _outcome_of(result: Result, summary: Summary) -> _Outcome | None:
    message = f"{result.status}: {result.message}"
    if result.failed:
        paragraphs = [message]
        if result.attempts:
            paragraphs.append(result.attempts[0]["traceback"])
        paragraphs.append(f"Rerun: {summary.rerun_command(result)}")
        return _Outcome("failure", result.status, _headline(result), "\n\n".join(paragraphs))
    is_gap = result.status is Status.NOT_RUN and result.message != Stop.BUDGET
    if is_gap and summary.verdict.exit_code is Exit.INCOMPLETE:
        return _Outcome("error", Status.NOT_RUN, message)
    if result.status is Status.XFAIL:
        return _Outcome("skipped", "pytest.xfail", _headline(result))
    if result.status in statuses.NOT_JUDGED:
        return _Outcome("skipped", "pytest.skip", _headline(result))
    return None


def _headline(result: Result) -> str:
    headline = one_line(printable(f"{result.status}: {result.message}"), 1000)
    issue = result.known["issue"] if result.known else ""
    return f"{headline} ({issue_link(issue) or issue})" if issue else headline


def _case_of_machine_fault(result: Result) -> _Case:
    """Returns a skipped test for the attempt that a machine fault ended, since nobody opens a test that passed."""
    message = f"a machine fault ended an attempt, and the next gave {_headline(result)}"
    classname = f"cclsweep.machine_fault.{result.module}.{result.suite}"
    return _Case(classname, result.vector_id, _Outcome("skipped", result.flag, message), result.params)


def _case_of_change(kind: str, change: Change) -> _Case:
    """Returns a failure for a new slowdown, and a skipped test for a standing one or a lost vector."""
    outcome = _Outcome("failure" if change.get("is_new") else "skipped", kind, f"{kind}: {what_changed(change)}")
    classname = f"cclsweep.{kind}.{change['module']}.{change['suite']}"
    return _Case(classname, change["vector_id"], outcome, change["params"])


def _case_element(case: _Case) -> str:
    name = case.name
    if case.params is not None:
        name += f"[{one_line(show_all(case.params), 400)}]"
    children = ""
    if outcome := case.outcome:
        children += _element(outcome.tag, {"message": outcome.message, "type": outcome.type}, _text(outcome.text))
    if case.output:
        children += _element("system-out", {}, _text(case.output))
    return _element("testcase", {"name": name, "classname": case.classname, "time": case.seconds}, children)


def _element(tag: str, attributes: Mapping[str, object], xml: str = "") -> str:
    start = tag + _attributes(attributes)
    return f"<{start}>{xml}</{tag}>" if xml else f"<{start}/>"


def _attributes(values: Mapping[str, object]) -> str:
    return "".join(f" {name}={quoteattr(printable(str(value)))}" for name, value in values.items())


def _text(text: str) -> str:
    return escape(printable(text))
