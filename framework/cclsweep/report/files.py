"""Writes a report to its file."""

from pathlib import Path

from cclsweep.errors import SweepError
from cclsweep.report.dashboard import dashboard
from cclsweep.report.junit import junit
from cclsweep.report.markdown import markdown
from cclsweep.report.oprun import file_name, oprun
from cclsweep.report.summary import Summary

_RENDERERS = {"html": dashboard, "junit": junit, "markdown": markdown, "oprun": oprun}


def write_report(kind: str, summary: Summary, given: Path) -> Path:
    """It is rendered before the file is opened, so that a failure leaves the last one in place."""
    path = given / file_name(summary.run) if kind == "oprun" else given
    if path.suffix == ".db":
        raise SweepError(f"--{kind} would write over the database {path}. Give another name.")
    content = _RENDERERS[kind](summary)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise SweepError(f"cannot write {path}: {error.strerror}. Give --{kind} another path.") from None
    return path
