"""This is JUnit XML as pytest writes it: a failure for a failing test, an error for one that could not be run."""

from collections.abc import Iterator
from datetime import datetime, timezone
from io import BytesIO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from cclsweep import statuses
from cclsweep.analysis.comparison import what_changed
from cclsweep.analysis.summary import Summary, issue_link
from cclsweep.errors import Exit
from cclsweep.space.values import show_all
from cclsweep.statuses import Status, Stop
from cclsweep.store.records import Json, Result
from cclsweep.text import one_line, printable


def junit(summary: Summary) -> str:
    """Returns the document. It has a failure or an error exactly when the verdict is not green."""
    night, verdict = summary.night, summary.verdict
    suite = TestSuite(f"cclsweep on {night.target}")
    suite.hostname, suite.timestamp = night.host, datetime.fromtimestamp(night.started, timezone.utc).isoformat()
    facts = {"run": night.number, "night": night.label, "verdict": verdict, "target": night.target}
    versions = {name: version for run in night.runs for name, version in run.versions.items()}
    for name, value in {**facts, "meaning": summary.meaning, "machine": night.machine, **versions}.items():
        suite.add_property(name, printable(str(value)))
    cases = [*(_case(result, summary) for result in summary.store.results(night.runs)), *_changes(summary)]
    if verdict.exit_code in (Exit.INCOMPLETE, Exit.NOTHING_RAN):
        # A killed run has no failing row, and would otherwise look green.
        whole = TestCase("the run is whole", "cclsweep", 0)
        whole.result = [Error(printable(str(verdict)), "incomplete")]
        cases.append(whole)
    suite.add_testcases(cases)
    document, file = JUnitXml(), BytesIO()
    document.add_testsuite(suite)
    document.update_statistics()
    document.write(file)
    return file.getvalue().decode()


def _name(vector_id: str, params: Json) -> str:
    return printable(f"{vector_id}[{one_line(show_all(params), 400)}]")


def _case(result: Result, summary: Summary) -> TestCase:
    place = printable(f"{result.module}.{result.suite}")
    case = TestCase(_name(result.vector_id, result.params), place, round(result.duration_s, 6))
    issue = result.known["issue"] if result.known else ""
    message = printable(f"{result.status}: {result.message}")
    headline = one_line(message, 1000) + printable(f" ({issue_link(issue) or issue})" if issue else "")
    is_gap = result.status is Status.NOT_RUN and result.message != Stop.BUDGET
    if result.failed:
        failure, attempts = Failure(headline, result.status), result.attempts or []
        rerun = f"Rerun: {summary.rerun_command(result)}"
        failure.text = printable("\n\n".join([message, *(each["traceback"] for each in attempts[:1]), rerun]))
        case.result = [failure]
        case.system_out = printable("\n".join(attempt["log"] for attempt in attempts))
    elif is_gap and summary.verdict.exit_code is Exit.INCOMPLETE:
        case.result = [Error(message, Status.NOT_RUN)]
    elif result.status is Status.XFAIL or result.status in statuses.NOT_JUDGED:
        case.result = [Skipped(headline, "pytest.xfail" if result.status is Status.XFAIL else "pytest.skip")]
    return case


def _changes(summary: Summary) -> Iterator[TestCase]:
    """Yields a failure for each new slowdown, and a skipped test for each standing one and each lost vector."""
    for kind in ("slower", "lost"):
        for each in summary.comparison.changes[kind] if summary.comparison else ():
            outcome = Failure if each.get("is_new") else Skipped
            place = printable(f"cclsweep.{kind}.{each['module']}.{each['suite']}")
            case = TestCase(_name(each["vector_id"], each["params"]), place, 0)
            case.result = [outcome(printable(f"{kind}: {what_changed(each)}"), kind)]
            yield case
