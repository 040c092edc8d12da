"""The Python API. Each method of `Project` is the command of the same name, and its keywords are the command's options.

A method checks its options, and hands the work to the file of its command in this package. What comes back is a record
from `answers.py`.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from cclsweep import answers, options, statuses
from cclsweep.defaults import with_defaults
from cclsweep.errors import Exit, NothingToRun, SweepError, unknown
from cclsweep.machines.machine import Machine
from cclsweep.options import Default, Selection, Settings
from cclsweep.project import discovery, history, host, kernels, marks, suites, sweeping, trying, tuning
from cclsweep.project.workspace import Workspace
from cclsweep.statuses import Status
from cclsweep.store.database import Root
from cclsweep.store.records import Json

PathLike = str | os.PathLike[str]
# One name, several joined by commas, or a list.
Names = PathLike | Iterable[PathLike] | None
# A run's number, a pin's name, or "latest".
RunName = int | str | None
# A name, the path of a cluster descriptor, or a Machine that the project knows.
MachineName = PathLike | Machine | None
SomeAnswer = TypeVar("SomeAnswer", bound=answers.Answer)

_EXPLORING_SECONDS = 300
_DEFAULT_KEPT = 30


class Project:
    """A folder with `vectors/` and `results/`, and perhaps `sweeps/`, `sweepconf.py`, `marks.toml` and `sweep.toml`.

    An option that is not given has the default that the command would take, from a variable or from `sweep.toml`.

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
        self._workspace = Workspace(Root(path), shows_progress=progress)

    def __repr__(self) -> str:
        return f"Project({str(self.root)!r})"

    @property
    def root(self) -> Path:
        """The project's folder."""
        return self._workspace.root.path

    def ops(self, name: str | None = None) -> list[answers.OpInfo]:
        """Returns the ops that the project knows, or just the one of a name, which may be ttnn's.

        >>> Project("nightly").ops("all_gather_async")[0].name
        'all_gather'
        """
        return discovery.ops(self._workspace, name)

    def fields(self, op: str | None = None) -> list[answers.FieldInfo]:
        """Returns the fields of a case: all of them, or those that one op takes."""
        return discovery.fields(self._workspace, op)

    def machines(self) -> list[answers.MachineInfo]:
        """Returns the machines that are known by name."""
        return discovery.machines(self._workspace)

    def generate(self, *modules: Names, force: bool = False, **given: object) -> list[answers.SuiteInfo]:
        """Expands suites into the vector store. With no modules or suites named, it takes them all.

        >>> [suite.suite for suite in Project("nightly").generate("broadcast", suite="smoke")]
        ['smoke']
        """
        selection, settings = self._parsed("generate", given, modules)
        return suites.generate(self._workspace, selection, settings, force=force)

    def suites(self, *modules: Names, machine: MachineName = None) -> list[answers.SuiteInfo]:
        """Returns the suites that are in the store, as `sweep list` does."""
        return suites.stored(self._workspace, options.names("modules", modules), _name(machine))

    def show(self, vector_id: str) -> answers.VectorInfo:
        """Returns one vector, with its marks and its history. The first four or more digits of its id will do."""
        return suites.show(self._workspace, options.text("an id", vector_id))

    def import_cases(
        self,
        file: PathLike,
        *,
        suite: str,
        op: str | None = None,
        ignore_column: str | Iterable[str] = (),
        machine: MachineName = None,
        mesh: str | tuple[int, int] | None = None,
        signpost: str | None = None,
    ) -> answers.ImportResult:
        """Makes a suite of the module `imported` from a table or a model's trace, as `sweep import` does."""
        ignored = [ignore_column] if isinstance(ignore_column, str) else list(ignore_column)
        settings = Settings(machine_name=self._machine(machine))
        return suites.import_cases(self._workspace, Path(file), suite, op, mesh, ignored, signpost, settings)

    def marks(self, *, machine: MachineName = None) -> list[answers.MarkInfo]:
        """Returns the known failures and quarantines that are in force with the installed ttnn."""
        with self._workspace.working():
            return marks.in_force(self._workspace.root, self._workspace.machine(self._machine(machine)))

    def kernels(self, *modules: Names, **given: object) -> answers.KernelReach:
        """Returns which of ttnn's collective kernels some suites build. It learns what it must on the mock."""
        selection, settings = self._parsed("kernels", given, modules)
        return kernels.kernels(self._workspace, selection, settings)

    def run(self, *modules: Names, resume: bool = False, dry_run: bool = False, **given: object) -> answers.RunResult:
        """Runs vectors, generating first where the store is missing or stale.

        On Ctrl-C the run is stored as interrupted, ready for `resume=True`, and KeyboardInterrupt is raised.

        >>> Project("nightly").run("broadcast", suite="smoke", target="emulator", sample=3, dry_run=True).planned
        3
        """
        try:
            selection, settings = self._parsed("run", given, modules)
        except SweepError as error:
            if not dry_run and not isinstance(error, NothingToRun):
                self._workspace.record_refusal(_name(given.get("tag")), error)
            raise
        return self._unless_interrupted(
            sweeping.sweep(self._workspace, selection, settings, resume=resume, dry_run=dry_run)
        )

    def try_case(self, op: str, *, force: bool = False, bisect: bool = False, **given: object) -> answers.CaseResult:
        """Runs one case. A keyword is one of `try`'s options, such as `target`, or else a field.

        >>> Project("nightly").try_case("all_gather", shape=(1, 1, 32, 64), mesh="1x2", target="emulator").status
        'pass'
        """
        fields, _, settings = self._fields_and_options("try", given)
        return trying.try_one(self._workspace, {"op": op, **fields}, settings, force=force, bisect=bisect)

    def results(self, run: RunName = None, *, tag: str | None = None, status: Names = None) -> list[Json]:
        """Returns one dict for each result, as `results --format jsonl` gives them. By default they are the latest."""
        return list(self._results(run, tag, status))

    def runs(self) -> list[answers.RunInfo]:
        """Returns the stored runs, in the order of their numbers."""
        return history.runs(self._workspace)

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
        return history.report(
            self._workspace,
            _name(run),
            self._tag(tag, run),
            _name(baseline),
            _fraction(threshold),
            files,
            names_night=_is_typed(tag) or run not in (None, "latest"),
        )

    def compare(
        self, base: RunName = None, run: RunName = None, *, tag: str | None = None, threshold: str | float | None = None
    ) -> answers.Changes:
        """Returns what is new, fixed, flaky, slower, faster and lost. `base` is a run, a pin or "previous"."""
        return history.compare(self._workspace, _name(base), _name(run), self._tag(tag, run), _fraction(threshold))

    def merge(self, *files: PathLike | Iterable[PathLike]) -> answers.MergeResult:
        """Adds the runs of other hosts' results.db files. Merging a file twice changes nothing."""
        paths: list[Path] = []
        for given in files:
            paths += [Path(given)] if isinstance(given, (str, os.PathLike)) else map(Path, given)
        return history.merge(self._workspace, paths)

    def pin(
        self, run: RunName = None, *, tag: str | None = None, name: str = "baseline", remove: bool = False
    ) -> list[int]:
        """Pins a night, by default the latest, as the baseline. It returns the numbers of the night's runs."""
        night = history.pin(self._workspace, _name(run), self._tag(tag, run), None if remove else name)
        return [pinned.id for pinned in night.runs]

    def prune(self, *, keep: int | None = _DEFAULT_KEPT, dry_run: bool = False) -> list[int]:
        """Removes all but the latest nights of each target and machine, and returns the numbers of their runs."""
        kept = _DEFAULT_KEPT if keep is None else options.whole("--keep", keep)
        return history.prune(self._workspace, kept, dry_run=dry_run)

    def shrink(self, vector_id: str, **given: object) -> answers.ShrinkResult:
        """Returns the simplest valid case that fails as a vector does."""
        from cclsweep.project import exploring

        selection, settings = self._parsed("shrink", given)
        vector_id = options.text("an id", vector_id)
        seconds = selection.budget_s or _EXPLORING_SECONDS
        return exploring.shrink(self._workspace, vector_id, settings, seconds)

    def fuzz(self, module: PathLike, **given: object) -> answers.FuzzResult:
        """Runs valid cases from beyond a module's suites, and keeps each failure, shrunk, in its suite `fuzz`."""
        from cclsweep.project import exploring

        selection, settings = self._parsed("fuzz", given)
        seconds = selection.budget_s or _EXPLORING_SECONDS
        seed = None if given.get("seed") is None else selection.seed
        return self._unless_interrupted(exploring.fuzz(self._workspace, str(module), settings, seconds, seed))

    def tune(
        self,
        op: str | None = None,
        *,
        suite: str | None = None,
        over: Mapping[str, Iterable[object] | str] | None = None,
        resume: bool = False,
        **given: object,
    ) -> answers.TuneResult:
        """Ranks the ways to make one call, or each call of a suite. Other keywords are as for `try_case`.

        >>> call = {"shape": (256, 256), "mesh": "1x2", "target": "emulator"}
        >>> (tuned,) = Project("nightly").tune("reduce_scatter", **call, num_links=1, over={"num_links": [1, 2]}).calls
        >>> tuned.winner["params"]["num_links"]
        2
        """
        fields, selection, settings = self._fields_and_options("tune", given)
        cells = {"op": op, **fields} if op else fields
        answer = tuning.tune(self._workspace, cells, suite, over or {}, settings, selection.budget_s, resume=resume)
        return self._unless_interrupted(answer)

    def repro(
        self, vector_id: str, *, target: str | None = None, machine: MachineName = None, run: bool = False
    ) -> answers.Answer:
        """Returns a script that repeats a case with ttnn and numpy alone, as the answer's `text`."""
        from cclsweep.project import exploring

        settings = Settings(target_name=target or "auto", machine_name=_name(machine))
        vector_id = options.text("an id", vector_id)
        return exploring.repro(self._workspace, vector_id, settings, run=run)

    def doctor(self, *, machine: MachineName = None) -> answers.Diagnosis:
        """Returns what this host can run, and what is missing. With cards it opens them, and never resets them."""
        return host.diagnose(self._workspace, self._machine(machine))

    def setup(
        self, *, machine: MachineName = None, source: PathLike | None = None, compiler: bool = False
    ) -> answers.SetupResult:
        """Gets the kernel compiler and the simulator, and checks all-gathers on them. `source` is `--from`.

        It is the only method that downloads. With `compiler`, it gets only the compiler that ttnn names.
        """
        return host.set_up(self._workspace, self._machine(machine), _name(source), compiler_only=compiler)

    def _results(self, run: RunName, tag: str | None, status: Names) -> Iterator[Json]:
        return history.results(self._workspace, _name(run), self._tag(tag, run), _statuses_named(status))

    def _parsed(
        self, command: str, given: Mapping[str, object], modules: Sequence[object] = ()
    ) -> tuple[Selection, Settings]:
        # The command's own options only: `shrink` goes where its vector failed, whatever the default target is.
        offered = [declared.keyword for declared in options.options_for(command)]
        return options.parse(command, with_defaults(self.root, given, offered), modules)

    def _fields_and_options(
        self, command: str, given: Mapping[str, object]
    ) -> tuple[dict[str, object], Selection, Settings]:
        """Splits keywords into the fields of a case and the options of a command."""
        keywords = options.keywords_of(command)
        fields = {name: value for name, value in given.items() if name not in keywords}
        return fields, *self._parsed(command, {name: value for name, value in given.items() if name in keywords})

    def _machine(self, machine: MachineName) -> str | None:
        return _name(with_defaults(self.root, {"machine": machine}, ["machine"])["machine"]) or None

    def _tag(self, tag: str | Default | None, run: RunName) -> str | None:
        """Returns the tag to go by. A run that is named beats a default."""
        if _is_typed(tag):
            return _name(tag)
        return _name(with_defaults(self.root, {}, ["tag"]).get("tag")) if run is None else None

    def _unless_interrupted(self, answer: SomeAnswer) -> SomeAnswer:
        """Returns an answer, but passes Ctrl-C on to a program, now that the run has been stored."""
        if answer.exit_code is Exit.INTERRUPTED and not self._workspace.catches_signals:
            raise KeyboardInterrupt
        return answer


def _is_typed(given: object) -> bool:
    return given not in (None, "") and not isinstance(given, Default)


def _name(given: object) -> str | None:
    if isinstance(given, Default):
        given = given.value
    return None if given is None else options.name("", given)


def _fraction(percent: str | float | None) -> float | None:
    return None if percent is None else options.positive("--threshold", percent) / 100


def _statuses_named(wanted: Names) -> list[Status]:
    """Returns the statuses with these names, where `failing` stands for all that fail a run."""
    found: list[Status] = []
    for name in options.names("--status", wanted):
        if name == "failing":
            found += statuses.FAILING
        elif name in statuses.ALL:
            found.append(Status(name))
        else:
            raise SweepError(unknown("status", name, (*statuses.ALL, "failing")))
    return found
