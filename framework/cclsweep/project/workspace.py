"""A workspace is what every verb of a project starts from: its root, and whoever is watching."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace

from cclsweep.cases import registry
from cclsweep.errors import MachineError, SweepError
from cclsweep.loading.extensions import extended
from cclsweep.loading.generation import Expander
from cclsweep.machines.machine import Machine, find_machine
from cclsweep.project.options import How
from cclsweep.run.progress import Progress
from cclsweep.run.stopping import Stopper
from cclsweep.select.selection import Request
from cclsweep.space.expansion import DEFAULT_LIMIT
from cclsweep.space.values import fingerprint
from cclsweep.store.database import Root, explained
from cclsweep.store.records import HOST, Counts, Result, Run, RunKind, wrong_compiler
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import TARGETS, TTSIM, Target, obstacle, ready_target, why_auto_skips
from cclsweep.targets.environment import Provenance, provenance
from cclsweep.targets.identity import machine_for
from cclsweep.targets.settings import Settings

_log = logging.getLogger("cclsweep")


@dataclass(frozen=True)
class Workspace:
    """A workspace is a root, and the ways to tell of progress in it.

    By default it only logs. The command line gives it a terminal, and the process's signals.
    """

    root: Root
    note: Callable[[str], object] = _log.info
    warn: Callable[[str], object] = _log.warning
    shows_progress: bool = False
    catches_signals: bool = False
    # Whether a command that is printed needs --root to use the same stores.
    names_root: bool = True

    @contextmanager
    def working(self) -> Iterator[None]:
        """Makes the root's own ops and machines known, and turns any failure of its stores into a message."""
        with explained(f"{self.root.results} or {self.root.vectors}"), extended(self.root.path):
            yield

    @property
    def program(self) -> str:
        """This is how a printed command begins."""
        return shlex.join(["sweep", "--root", str(self.root.path)]) if self.names_root else "sweep"

    @property
    def origin(self) -> str:
        """This tells the runs of this root on this host from those that were merged in."""
        return fingerprint([HOST, str(self.root.path.resolve())])

    def machine(self, name: str | None) -> Machine | None:
        """Returns the machine with a name, or in a descriptor file. With neither, the target decides."""
        return None if name is None else find_machine(name, registry.current().machines)

    def target_to_run_on(self, name: str, machine: Machine | None) -> Target:
        """Returns a target that this host can run. `auto` never moves off cards that were here the last time."""
        target = ready_target(name, machine)
        if name == "auto" and not target.uses_cards:
            with ResultStore(self.root.results) as store:
                own = [run for run in store.runs() if run.host == HOST and run.origin in ("", self.origin)]
            last = max((run for run in own if run.plan_key), key=lambda run: run.sequence, default=None)
            if last and (then := TARGETS[last.target]).uses_cards and not last.request.get("scheduler"):
                raise MachineError(
                    f"run {last.id}, the last one here, was on {then.name}, and now {obstacle(then)}. "
                    f"To go on without the cards, name the target: --target {target.name}."
                )
        if name == "auto" and target.uses_ttnn and not target.runs_kernels:
            self.note(
                f"No data is checked on the {target.name}. The simulator would run ttnn's real kernels and check "
                f"every output, but {why_auto_skips(TTSIM, machine)}."
            )
        return target

    def settings(self, how: How, target: Target | None = None) -> Settings:
        """Returns the settings for a target, by default the one that the options name."""
        asked = self.machine(how.machine)
        target = target or self.target_to_run_on(how.target, asked)
        if how.dispatch == "fast" and target.uses_ttnn and not target.runs_kernels:
            raise SweepError(f"the {target.name} runs only under slow dispatch. Leave out --dispatch, or use ttsim.")
        machine = machine_for(target, asked, registry.current().machines)
        same = {name: value for name, value in vars(how).items() if name not in ("target", "machine")}
        return Settings(target, machine, self.root.path.absolute(), **same)

    def placed_here(self, run: Run, settings: Settings) -> Run:
        """Returns a run that says that it runs on this host."""
        return self.placed(run, settings, provenance(settings))

    def placed(self, run: Run, settings: Settings, found: Provenance) -> Run:
        """Returns a run that says where it runs. It warns if the compiler there is not ttnn's."""
        if sentence := wrong_compiler(found.versions):
            self.warn(f"{sentence}. `{self.program} doctor` says what to do.")
        return replace(run, target=settings.target.name, machine=settings.machine.name, **found._asdict())

    def expander(self, settings: Settings, limit: int | None = None, *, force: bool = False) -> Expander:
        """Returns what keeps the vector store up to date."""
        return Expander(self.root, settings, limit or DEFAULT_LIMIT, force, quiet=not self.shows_progress)

    def new_run(self, request: Request, how: How, kind: RunKind) -> Run:
        """Returns the record of a run that is not stored yet, and does not know where it will run."""
        recorded = ("samples", "device_perf", "watcher", "timeout", "dispatch", "keep_cache")
        conditions = {name: getattr(how, name) for name in recorded}
        return Run(
            kind=kind,
            request=request.to_json()
            | conditions
            | {"host_memory": how.host_memory_gib, "place": [how.target, how.machine]},
            scope=request.scope,
            shard=list(request.shard) if request.shard else None,
            origin=self.origin,
        )

    @contextmanager
    def watching(
        self, stopper: Stopper | None, total: int | None, done: Counts
    ) -> Iterator[Callable[[Result], object]]:
        """Gives a function that shows each result to whoever is watching, and lets signals reach the stopper."""
        with ExitStack() as stack:
            if stopper and self.catches_signals:
                stack.enter_context(stopper.catching_signals())
            if self.shows_progress:
                budget_ends = stopper.budget_ends if stopper else None
                yield stack.enter_context(closing(Progress(total, done, budget_ends))).add
            else:
                yield lambda _: None
