"""This module writes a report to its file."""

import tempfile
from contextlib import suppress
from pathlib import Path

from cclsweep.analysis.summary import Summary
from cclsweep.errors import SweepError
from cclsweep.render.dashboard import dashboard
from cclsweep.render.junit import junit
from cclsweep.render.markdown import markdown
from cclsweep.render.superset import file_name, oprun

_RENDERERS = {"html": dashboard, "junit": junit, "markdown": markdown, "oprun": oprun}


def write_report(kind: str, summary: Summary, given: Path) -> Path:
    """Writes one kind of report, and returns its path. If that fails, any earlier file is left as it was."""
    path = given / file_name(summary.night) if kind == "oprun" else given
    if path.suffix == ".db":
        raise SweepError(f"--{kind} would write over the database {path}. Give another name.")
    content = _RENDERERS[kind](summary).encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content)
    except OSError as error:
        raise SweepError(f"cannot write {path}: {error.strerror}. Give --{kind} another path.") from None
    return path


def _replace(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix=".cclsweep-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(content)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
