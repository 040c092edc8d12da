"""JUnit XML, as pytest writes it: a failure for a failing test, an error for one that could not be run."""

from datetime import datetime, timezone
from io import BytesIO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from cclsweep import statuses
from cclsweep.errors import Exit
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.store.records import Result
from cclsweep.text import one_line, printable


def junit(summary: Summary) -> str:
    run = summary.run
    suite = TestSuite(f"cclsweep on {run.target}")
    suite.hostname, suite.timestamp = run.host, datetime.fromtimestamp(run.started, timezone.utc).isoformat()
    facts = {"run": run.id, "target": run.target, "meaning": summary.meaning, "machine": run.machine, **run.versions}
    for name, value in facts.items():
        suite.add_property(name, printable(str(value)))
    cases = [_case(result, summary) for result in summary.store.results(run.id)]
    if summary.exit_code in (Exit.INCOMPLETE, Exit.NOTHING_RAN):
        # A killed run has no failing row, and would otherwise look green.
        whole = TestCase("the run is whole", "cclsweep", 0)
        whole.result = [Error(printable(": ".join(summary.verdict)), "incomplete")]
        cases.append(whole)
    suite.add_testcases(cases)
    document, file = JUnitXml(), BytesIO()
    document.add_testsuite(suite)
    document.update_statistics()
    document.write(file)
    return file.getvalue().decode()


def _case(result: Result, summary: Summary) -> TestCase:
    name = f"{result.vector_id}[{one_line(show_all(result.params), 400)}]"
    case = TestCase(printable(name), printable(f"{result.module}.{result.suite}"), round(result.duration_s, 6))
    message = printable(f"{result.status}: {result.message}")
    if result.failed:
        failure, attempts = Failure(one_line(message, 1000), result.status), result.attempts or []
        rerun = f"Rerun: {summary.rerun_command(result)}"
        failure.text = printable("\n\n".join([message, *(each["traceback"] for each in attempts[:1]), rerun]))
        case.result = [failure]
        case.system_out = printable("\n".join(attempt["log"] for attempt in attempts))
    elif result.status == Status.NOT_RUN and result.message != statuses.BUDGET:
        case.result = [Error(message, Status.NOT_RUN)]
    elif result.status == Status.XFAIL or result.status in statuses.NOT_JUDGED:
        case.result = [
            Skipped(one_line(message, 1000), "pytest.xfail" if result.status == Status.XFAIL else "pytest.skip")
        ]
    return case
