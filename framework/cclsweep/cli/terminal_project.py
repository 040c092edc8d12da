"""This is a Project as the command line uses it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from tabulate import tabulate

from cclsweep.errors import NothingToRun
from cclsweep.project import history
from cclsweep.project.answers import CaseResult
from cclsweep.project.options import HowOptions, how_from, statuses_named
from cclsweep.project.project import Project
from cclsweep.project.running import record_refusal
from cclsweep.project.trying import try_one
from cclsweep.project.workspace import Workspace
from cclsweep.render.rows import WRITERS
from cclsweep.render.terminal import tally
from cclsweep.store.database import Root
from cclsweep.text import about, one_line, when

Teller = Callable[[str], object]


class TerminalProject(Project):
    """A terminal project owns its process: it shows progress, takes the signals, and lays lists out as tables."""

    def __init__(self, root: Path, note: Teller, warn: Teller, *, names_root: bool) -> None:
        self._space = Workspace(
            Root(root), note, warn, shows_progress=True, catches_signals=True, names_root=names_root
        )

    def try_cells(self, cells: Mapping[str, str], how: HowOptions, *, force: bool, bisect: bool) -> CaseResult:
        """Runs one case. On a command line, fields and options are apart, so no field is taken for an option."""
        return try_one(self._space, cells, how_from(how), force=force, bisect=bisect)

    def refused(self, tag: str, error: Exception) -> None:
        """Records that a `run` under a tag was refused before it reached the project."""
        record_refusal(self._space, tag, error)

    def print_results(self, run: str | None, tag: str | None, status: Sequence[str], form: str) -> None:
        """Prints results as they are read."""
        rows = history.results(self._space, run, tag, statuses_named(status))
        first = list(islice(rows, 1))  # so that an error comes before any heading
        WRITERS[form](chain(first, rows), sys.stdout)

    def runs_table(self) -> str:
        if not (runs := self.runs()):
            raise NothingToRun(f"there are no runs in {self.root} yet. Start one with `sweep run --suite smoke`.")
        rows = [
            [
                *(
                    run.number,
                    when(run.started),
                    run.kind,
                    f"{run.target} ({run.machine})" if run.target else "",
                    run.ttnn,
                ),
                *(one_line(run.tag or "", 40), run.shard, run.pin, tally(run.counts), one_line(run.incomplete, 60)),
            ]
            for run in runs
        ]
        headers = ("run", "started", "kind", "target", "ttnn", "tag", "shard", "pin", "results", "incomplete")
        return tabulate(rows, headers, disable_numparse=True)

    def suites_table(self, modules: Sequence[str], machine: str | None) -> str:
        left_out, suites = ("reasons", "added", "removed", "drawn_from"), self.suites(modules, machine=machine)
        rows = [{k: v for k, v in each.to_json().items() if k not in left_out} for each in suites]
        table = tabulate(rows, headers="keys", intfmt=",", disable_numparse=[0, 1]) if rows else ""
        return table + "".join(
            f"\n{each.module}.{each.suite} has {about(each.drawn_from)} vectors. Only its draws are counted."
            for each in suites
            if each.drawn_from
        )

    def marks_table(self, machine: str | None) -> str:
        rows = [
            [each.id, each.kind, each.source, each.ttnn, each.issue, one_line(each.reason)]
            for each in self.marks(machine=machine)
        ]
        return tabulate(rows, ("id", "kind", "source", "ttnn", "issue", "reason"), disable_numparse=True)
