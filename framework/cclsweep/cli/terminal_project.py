"""The Project as the command line uses it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from cclsweep.answers import CaseResult, TuneResult
from cclsweep.project.project import Project
from cclsweep.project.trying import try_one
from cclsweep.project.tuning import tune
from cclsweep.project.workspace import Workspace
from cclsweep.store.database import Root
from cclsweep.store.records import Json

Teller = Callable[[str], object]


class TerminalProject(Project):
    """A project that owns its process: it prints its notes, shows progress, and takes the signals.

    On a command line a case's fields and the options are written apart, so here no field is taken for an option.
    """

    def __init__(self, root: Path, note: Teller, warn: Teller, *, names_root: bool) -> None:
        self._workspace = Workspace(
            Root(root), note, warn, shows_progress=True, catches_signals=True, names_root=names_root
        )

    def try_cells(self, cells: Mapping[str, str], *, force: bool, bisect: bool, **given: object) -> CaseResult:
        _, settings = self._parsed("try", given)
        return try_one(self._workspace, cells, settings, force=force, bisect=bisect)

    def tune_cells(
        self,
        cells: Mapping[str, str],
        over: Mapping[str, Iterable[object] | str],
        *,
        suite: str | None,
        resume: bool,
        **given: object,
    ) -> TuneResult:
        selection, settings = self._parsed("tune", given)
        return tune(self._workspace, cells, suite, over, settings, selection.budget_s, resume=resume)

    def stream_results(self, run: str | None, tag: str | None, status: Sequence[str]) -> Iterator[Json]:
        """Yields results as they are read, so that printing a large run takes no memory."""
        return self._results(run, tag, status)

    def refused(self, tag: str | None, error: Exception) -> None:
        """Records that a `run` was refused before it reached the project."""
        self._workspace.record_refusal(tag, error)
