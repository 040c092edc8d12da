"""This is the Python API. Each method is the command of the same name, and its keywords are the command's options."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from cclsweep.errors import Exit, NothingToRun, SweepError
from cclsweep.project import answers, history, host, marks, suites
from cclsweep.project import options as checked
from cclsweep.project.options import Duration, HowOptions, MachineName, Names, PathLike, RunName, RunOptions
from cclsweep.project.running import RunCommand, record_refusal
from cclsweep.project.trying import try_one
from cclsweep.project.tuning import TuneCommand
from cclsweep.project.workspace import Workspace
from cclsweep.store.database import Root
from cclsweep.store.records import Json

if TYPE_CHECKING:
    from typing_extensions import Unpack

_MOST_JOBS = 256


class Project:
    """A project is a folder with `vectors/` and `results/`, and perhaps `sweeps/`, `sweepconf.py` and `marks.toml`.

    Using one never imports ttnn, prints nothing, and leaves the program's signals, environment and import path alone.
    Notes and warnings go to the logger `cclsweep`. Bad input raises SweepError; failing vectors do not.

    >>> project = Project("nightly")
    >>> run = project.run("all_reduce", suite="smoke", target="emulator", sample=5)
    >>> run.counts, run.exit_code == 0
    ({'pass': 5}, True)
    """

    def __init__(self, root: PathLike = ".", *, progress: bool = False) -> None:
        path = Path(root).absolute()
        if path.exists() and not path.is_dir():
            raise SweepError(f"{path} is not a folder. Give the folder that holds vectors/ and results/.")
        self._space = Workspace(Root(path), shows_progress=progress)

    def __repr__(self) -> str:
        return f"Project({str(self.root)!r})"

    @property
    def root(self) -> Path:
        """This is the project's folder."""
        return self._space.root.path

    def generate(
        self,
        *modules: Names,
        suite: Names = None,
        skip_modules: Names = None,
        max_vectors: int | None = None,
        machine: MachineName = None,
        target: str | None = None,
        force: bool = False,
    ) -> list[answers.SuiteInfo]:
        """Expands suites into the vector store. With no modules or suites named, it takes them all."""
        how, limit = checked.how_from({"target": target, "machine": machine}), checked.whole("max-vectors", max_vectors)
        chosen = checked.names(*modules), checked.names(suite), checked.names(skip_modules)
        return suites.generate(self._space, *chosen, how, limit, force)

    def suites(self, *modules: Names, machine: MachineName = None) -> list[answers.SuiteInfo]:
        """Returns the suites that are in the store, as `sweep list` does."""
        return suites.stored(self._space, checked.names(*modules), checked.how_from({"machine": machine}).machine)

    def show(self, vector_id: str) -> answers.VectorInfo:
        """Returns one vector, with its marks and its history. The first four or more digits of its id will do."""
        return suites.show(self._space, checked.text("an id", vector_id))

    def import_cases(
        self,
        file: PathLike,
        *,
        suite: str,
        op: str | None = None,
        ignore_column: str | list[str] | tuple[str, ...] = (),
        machine: MachineName = None,
        mesh: str | tuple[int, int] | None = None,
    ) -> answers.ImportResult:
        """Makes a suite of the module `imported` from a file, as `sweep import` does."""
        from cclsweep.project import importing

        ignored = [ignore_column] if isinstance(ignore_column, str) else ignore_column
        how = checked.how_from({"machine": machine})
        return importing.import_cases(self._space, Path(file), suite, op, mesh, ignored, how)

    def marks(self, *, machine: MachineName = None) -> list[answers.MarkInfo]:
        """Returns the known failures and quarantines that are in force with the installed ttnn."""
        return marks.in_force(self._space, checked.how_from({"machine": machine}).machine)

    def run(
        self,
        *modules: Names,
        resume: bool = False,
        dry_run: bool = False,
        scheduler: str | None = None,
        max_vectors: int | None = None,
        jobs: int | None = None,
        quick: bool = False,
        **options: Unpack[RunOptions],
    ) -> answers.RunResult:
        """Runs vectors, generating first where the store is missing or stale.

        On Ctrl-C the run is stored as interrupted, ready for `resume=True`, and KeyboardInterrupt is raised.
        """
        try:
            checked.check_keywords(
                options, [*RunOptions.__annotations__, "resume", "dry_run", "scheduler", "max_vectors", "jobs", "quick"]
            )
            request, how = checked.request_from(modules, options), checked.how_from(options)
            limit = checked.whole("max-vectors", max_vectors)
            workers = checked.whole("jobs", jobs, most=_MOST_JOBS) or 1
            command = RunCommand(self._space, request, how, resume, dry_run, scheduler, limit, workers, quick)
        except SweepError as error:
            if not dry_run and not isinstance(error, NothingToRun):
                record_refusal(self._space, checked.tag_name(options.get("tag")), error)
            raise
        result = command.carry_out()
        if result.exit_code is Exit.INTERRUPTED and not self._space.catches_signals:
            raise KeyboardInterrupt
        return result

    def try_case(self, op: str, *, force: bool = False, bisect: bool = False, **fields: object) -> answers.CaseResult:
        """Runs one case. A keyword is one of `try`'s options, such as `target`, or else a field.

        >>> Project("nightly").try_case("all_gather", shape=(1, 1, 32, 64), mesh="1x2", target="emulator").status
        'pass'
        """
        how: HowOptions = {name: fields.pop(name) for name in HowOptions.__annotations__ if name in fields}  # type: ignore[assignment]
        return try_one(self._space, {"op": op, **fields}, checked.how_from(how), force=force, bisect=bisect)

    def results(self, run: RunName = None, *, tag: str | None = None, status: Names = None) -> list[Json]:
        """Returns one dict for each result, as `results --format jsonl` gives them. By default they are the latest."""
        only = checked.statuses_named(status)
        return list(history.results(self._space, checked.run_name(run), checked.tag_name(tag), only))

    def runs(self) -> list[answers.RunInfo]:
        """Returns the stored runs, in the order of their numbers."""
        return history.runs(self._space)

    def report(
        self,
        run: RunName = None,
        *,
        tag: str | None = None,
        baseline: RunName = None,
        threshold: str | float | None = None,
        html: PathLike | None = None,
        junit: PathLike | None = None,
        markdown: PathLike | None = None,
        oprun: PathLike | None = None,
    ) -> answers.Report:
        """Judges a night, by default the latest, and writes any files. Its `exit_code` is that of `report --check`."""
        asked = {"html": html, "junit": junit, "markdown": markdown, "oprun": oprun}
        files = {kind: Path(path) for kind, path in asked.items() if path is not None}
        which = checked.run_name(run), checked.tag_name(tag), checked.run_name(baseline)
        return history.report(self._space, *which, _fraction(threshold), files)

    def compare(
        self, base: RunName = None, run: RunName = None, *, tag: str | None = None, threshold: str | float | None = None
    ) -> answers.Changes:
        """Returns what is new, fixed, flaky, slower, faster and lost. `base` is a run, a pin or "previous"."""
        which = checked.run_name(base), checked.run_name(run), checked.tag_name(tag)
        return history.compare(self._space, *which, _fraction(threshold))

    def merge(self, *files: PathLike | Iterable[PathLike]) -> answers.MergeResult:
        """Adds the runs of other hosts' results.db files. Merging a file twice changes nothing."""
        groups = ([each] if isinstance(each, (str, os.PathLike)) else each for each in files)
        return history.merge(self._space, [Path(file) for group in groups for file in group])

    def pin(
        self, run: RunName = None, *, tag: str | None = None, name: str = "baseline", remove: bool = False
    ) -> list[int]:
        """Pins a night, by default the latest, as the baseline. It returns the numbers of the night's runs."""
        night = history.pin(self._space, checked.run_name(run), checked.tag_name(tag), None if remove else name)
        return [each.id for each in night.runs]

    def prune(self, *, keep: int = 30, dry_run: bool = False) -> list[int]:
        """Removes all but the latest nights of each target and machine, and returns the numbers of their runs."""
        return history.prune(self._space, checked.whole("keep", keep) or 30, dry_run=dry_run)

    def shrink(self, vector_id: str, *, budget: Duration = "5m", **options: Unpack[HowOptions]) -> answers.ShrinkResult:
        """Returns the simplest valid case that fails as a vector does."""
        from cclsweep.project import exploring

        checked.check_keywords(options, [*HowOptions.__annotations__, "budget"])
        how, seconds = checked.how_from(options), checked.seconds("budget", budget) or 0
        return exploring.shrink(self._space, checked.text("an id", vector_id), how, options.get("target"), seconds)

    def fuzz(
        self, module: PathLike, *, budget: Duration = "5m", seed: int | None = None, **options: Unpack[HowOptions]
    ) -> answers.FuzzResult:
        """Runs valid cases from beyond a module's suites, and keeps each failure, shrunk, in its suite `fuzz`."""
        from cclsweep.project import exploring

        checked.check_keywords(options, [*HowOptions.__annotations__, "budget", "seed"])
        how, seconds = checked.how_from(options), checked.seconds("budget", budget) or 0
        return exploring.fuzz(self._space, str(module), how, seconds, checked.whole("seed", seed, least=0))

    def tune(
        self,
        op: str | None = None,
        *,
        suite: str | None = None,
        over: Mapping[str, Iterable[object] | str] | None = None,
        budget: Duration | None = None,
        resume: bool = False,
        **fields: object,
    ) -> answers.TuneResult:
        """Ranks the ways to make one call, or each call of a suite. Other keywords are as for `try_case`.

        >>> call = {"shape": (256, 256), "mesh": "1x2", "target": "emulator"}
        >>> (tuned,) = Project("nightly").tune("reduce_scatter", **call, num_links=1, over={"num_links": [1, 2]}).calls
        >>> tuned.winner["params"]["num_links"]
        2
        """
        how: HowOptions = {name: fields.pop(name) for name in HowOptions.__annotations__ if name in fields}  # type: ignore[assignment]
        return self._tune(({"op": op} if op else {}) | fields, suite, over or {}, how, budget, resume=resume)

    def _tune(
        self,
        cells: Mapping[str, object],
        suite: str | None,
        over: Mapping[str, Iterable[object] | str],
        how: HowOptions,
        budget: Duration | None,
        *,
        resume: bool,
    ) -> answers.TuneResult:
        for name in {"perf", "samples", "device_perf", "keep_cache"} & {name for name, value in how.items() if value}:
            raise SweepError(f"tune times each candidate in its own way, and takes no {name}. Leave it out.")
        seconds = checked.seconds("budget", budget)
        result = TuneCommand(self._space, cells, suite, over, checked.how_from(how), seconds, resume).carry_out()
        if result.exit_code is Exit.INTERRUPTED and not self._space.catches_signals:
            raise KeyboardInterrupt
        return result

    def repro(
        self, vector_id: str, *, target: str | None = None, machine: MachineName = None, run: bool = False
    ) -> answers.Answer:
        """Returns a script that repeats a case with ttnn and numpy alone, as the answer's `text`."""
        from cclsweep.project import exploring

        return exploring.repro(
            self._space, checked.text("an id", vector_id), checked.how_from({"machine": machine}), target, run=run
        )

    def doctor(self, *, machine: MachineName = None) -> answers.Diagnosis:
        """Returns what this host can run, and what is missing. With cards it opens them, and never resets them."""
        return host.diagnose(self._space, checked.how_from({"machine": machine}).machine)

    def setup(
        self, *, machine: MachineName = None, source: PathLike | None = None, compiler: bool = False
    ) -> answers.SetupResult:
        """Gets the kernel compiler and the simulator, and checks all-gathers on them. `source` is `--from`.

        It is the only method that downloads. With `compiler`, it gets only the compiler that ttnn names.
        """
        place = None if source is None else os.fspath(source)
        name = checked.how_from({"machine": machine}).machine
        return host.set_up(self._space, name, place, compiler_only=compiler)


def _fraction(percent: str | float | None) -> float | None:
    return None if percent is None else checked.positive("threshold", percent) / 100
