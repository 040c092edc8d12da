"""Writing a report to its file. The file is replaced only once the whole report is written."""

import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from cclsweep.analysis.summary import Summary
from cclsweep.errors import SweepError
from cclsweep.render import superset
from cclsweep.render.dashboard import dashboard
from cclsweep.render.junit import junit
from cclsweep.render.markdown import markdown

# By the option of `report` that asks for it. Each gives its text in pieces, so that one which has every result need
# not be held in memory.
_RENDERERS: dict[str, Callable[[Summary], Iterable[str]]] = {
    "html": lambda summary: [dashboard(summary)],
    "junit": junit,
    "markdown": lambda summary: [markdown(summary)],
    "oprun": superset.oprun,
}


def write_report(kind: str, summary: Summary, given: Path) -> Path:
    """Writes one kind of report, and returns its path. If that fails, any earlier file is left as it was."""
    path = given / superset.file_name(summary.night) if kind == "oprun" else given
    if path.suffix == ".db":
        raise SweepError(f"--{kind} would write over the database {path}. Give another name.")
    pieces = _RENDERERS[kind](summary)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
            _write(path, pieces)
        else:
            _replace(path.resolve(), pieces)
    except OSError as error:
        raise SweepError(f"cannot write {path}: {error.strerror}. Give --{kind} another path.") from None
    return path


def _replace(path: Path, pieces: Iterable[str]) -> None:
    # The draft is beside the file, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(prefix=".cclsweep-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        _write(draft, pieces)
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)


def _write(path: Path, pieces: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(pieces)
