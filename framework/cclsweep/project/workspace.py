"""What every command starts from: a project's root, whoever is watching, and the one way to open a run."""

import logging
import shlex
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from cclsweep.cases import registry
from cclsweep.defaults import default_tag, defaults_in
from cclsweep.errors import MachineError, SweepError
from cclsweep.loading.extensions import extended
from cclsweep.loading.generation import Expander
from cclsweep.loading.traced import common_traced_machine
from cclsweep.machines.machine import Machine, find_machine
from cclsweep.options import Selection, Settings, without_secrets
from cclsweep.project.marks import check_marks
from cclsweep.run.cards import holding_cards
from cclsweep.run.farm import Farm
from cclsweep.run.progress import Progress
from cclsweep.run.runner import Display, Listener, Runner
from cclsweep.run.stopping import Stopper
from cclsweep.space.expansion import DEFAULT_LIMIT
from cclsweep.space.values import fingerprint, id_prefix
from cclsweep.statuses import FAILING
from cclsweep.store.database import Root, explained
from cclsweep.store.nights import History
from cclsweep.store.recording import Recording
from cclsweep.store.records import HOST, UNKNOWN_TARGET, Counts, Run, RunKind, wrong_compiler
from cclsweep.store.results import ResultStore
from cclsweep.targets.catalog import (
    EMULATOR,
    TARGETS,
    TTSIM,
    Target,
    cards,
    choose_target,
    obstacle,
    ready_target,
    why_auto_skips,
)
from cclsweep.targets.environment import provenance
from cclsweep.targets.identity import machine_for
from cclsweep.targets.testbed import Testbed
from cclsweep.text import from_home

_log = logging.getLogger("cclsweep")


@dataclass(frozen=True)
class Workspace:
    """A root, and the ways to tell of progress in it.

    By default it only logs. The command line gives it a terminal, and the process's signals.
    """

    root: Root
    note: Callable[[str], object] = _log.info
    warn: Callable[[str], object] = _log.warning
    shows_progress: bool = False
    catches_signals: bool = False
    # Whether a command that is printed needs --root to use the same stores.
    names_root: bool = True

    @property
    def program(self) -> str:
        """How a printed command begins."""
        return shlex.join(["sweep", "--root", str(self.root.path)]) if self.names_root else "sweep"

    @property
    def origin(self) -> str:
        """What tells the runs of this root on this host from those that were merged in."""
        return fingerprint([HOST, str(self.root.path.resolve())])

    @contextmanager
    def working(self) -> Iterator[None]:
        """Makes the root's own ops and machines known, and turns any failure of its stores into a message."""
        with self._explaining(), extended(self.root.path):
            yield

    @contextmanager
    def running(
        self, kind: RunKind, selection: Selection, settings: Settings, *, writes: bool = True
    ) -> Iterator[Runner]:
        """Opens a run, and gives its Runner. The target has been found, and its cards are held.

        A dry run `writes` nothing, and holds no cards.
        """
        selection = replace(selection, modules=tuple(map(from_home, selection.modules)))
        run = Run(kind=kind, selection=selection, settings=without_secrets(settings), origin=self.origin)
        # In process, Ctrl-C belongs to the debugger.
        stopper = Stopper(takes_signals=self.catches_signals and not settings.in_process)
        stopper.start_budget(selection.budget_s)
        with ExitStack() as stack:
            stack.enter_context(self._explaining())
            store = stack.enter_context(ResultStore(self.root.results, write=writes))
            recording = stack.enter_context(Recording(store, run))
            stack.enter_context(self.working())
            check_marks(self.root, selection.modules)
            settings = self.where_meant(selection, settings)
            farm = stack.enter_context(closing(self._farm(settings))) if settings.scheduler else None
            testbed = farm.testbed if farm else self.testbed(settings)
            if "target" in settings.defaulted and cards() and not testbed.target.uses_cards and not farm:
                self.warn(f"this host has cards, but the default target is {testbed.target.name}")
            run.target = testbed.target.name
            run.machine = testbed.machine.name
            run.environment, run.environment_hash, run.versions = farm.provenance if farm else provenance(testbed)
            if sentence := wrong_compiler(run.versions):
                self.warn(f"{sentence}. `{self.program} doctor` says what to do.")
            if writes and not farm:
                stack.enter_context(holding_cards(testbed))
            yield Runner(recording, testbed, stopper, farm)

    @contextmanager
    def private_run(self, kind: RunKind, testbed: Testbed) -> Iterator[Runner]:
        """Gives a Runner whose results are stored nowhere. It can be held while other work goes on."""
        check_marks(self.root)
        with ResultStore(None, write=True) as store, holding_cards(testbed):
            runner = Runner(Recording(store, Run(kind=kind)), testbed, Stopper())
            with closing(runner):
                yield runner

    def record_refusal(self, tag: str | None, error: Exception) -> None:
        """Records a `run` whose options were refused, so that no night is judged as if it had not been asked for."""
        if tag is None:
            tag = default_tag(self.root.path)
        if not (tag or self.root.results.exists()):
            return
        run = Run(selection=Selection(tag=tag), settings=Settings(target_name=UNKNOWN_TARGET), origin=self.origin)
        # The caller reports the error. So a store that cannot be written is passed over here.
        with suppress(Exception), ResultStore(self.root.results, write=True) as store, Recording(store, run):
            raise error

    def display(self, runner: Runner) -> Display:
        """Returns what shows a run's progress to whoever is watching."""
        return partial(self._watching, runner)

    def machine(self, name: str | None) -> Machine | None:
        """Returns the machine with a name, or in a descriptor file. With neither, the target decides."""
        if name is None:
            return None
        try:
            return find_machine(name, registry.current().machines)
        except SweepError as error:
            default = defaults_in(self.root.path).get("machine")
            if default and default.value == name:
                raise SweepError(f"{default.source}: {error}") from None
            raise

    def where_meant(self, selection: Selection, settings: Settings) -> Settings:
        """Returns the settings, with the target and the machine that a selection implies, where none was typed."""
        if settings.scheduler:
            return settings
        if selection.failed or selection.replay:
            return self._where_it_failed(selection, settings)
        if settings.names_machine:
            return settings
        traced_on = common_traced_machine(self.root, selection.modules, selection.suites)
        # Cards are whichever machine they are.
        if traced_on is None or choose_target(settings.target_name).uses_cards:
            return settings
        self.note(f"It was imported for {traced_on}, so that is the machine. --machine chooses another.")
        return replace(settings, machine_name=traced_on)

    def _where_it_failed(self, selection: Selection, settings: Settings) -> Settings:
        """Keeps --failed and --replay where their failures were. A pass elsewhere would look like a mend."""
        with ResultStore(self.root.results) as store:
            history = History(store)
            runs = history.to_list(selection.failed).runs if selection.failed else history.runs
            if selection.replay:
                numbers = [result.run for result in store.history(id_prefix(selection.replay)) if result.failed]
                by_number = {run.id: run for run in runs}
                failed = [by_number[number] for number in numbers if number in by_number][-1:]
            else:
                failed = [run for run in runs if store.counts_by_suite([run], FAILING)]
        meant = {settings.as_in(*run.place) for run in failed} or {settings}
        if len(meant) > 1:
            raise SweepError("those failures are from several places. Name a run, or give --target and --machine.")
        return meant.pop()

    def testbed(self, settings: Settings, target: Target | None = None) -> Testbed:
        """Returns the testbed that some settings mean on this host, or else on the target that is given."""
        asked = self.machine(settings.machine_name)
        target = target or self._target_to_run_on(settings.target_name, asked)
        if settings.dispatch == "fast" and target.uses_ttnn and not target.runs_kernels:
            raise SweepError(f"the {target.name} runs only under slow dispatch. Leave out --dispatch, or use ttsim.")
        if "jobs" in settings.defaulted and target.uses_cards:
            settings = replace(settings, jobs=1)
        if settings.jobs > 1 and target.uses_cards:
            raise SweepError(
                "--jobs cannot be used on cards: a worker opens all of a host's chips, and a reset ends all that "
                "runs on them. To use more hosts, give --shard or --scheduler."
            )
        machine = machine_for(target, asked, registry.current().machines)
        return Testbed(target, machine, self.root.path.absolute(), registry.current().fingerprint(), **vars(settings))

    def expander(self, testbed: Testbed, limit: int | None = None, *, force: bool = False) -> Expander:
        """Returns what keeps the vector store up to date."""
        return Expander(self.root, testbed, limit or DEFAULT_LIMIT, force, quiet=not self.shows_progress)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        with explained(f"{self.root.results} or {self.root.vectors}"):
            yield

    @contextmanager
    def _watching(self, runner: Runner, total: int | None, done: Counts) -> Iterator[Listener]:
        if not self.shows_progress:
            yield lambda _: None
            return
        with closing(Progress(total, done, runner.stopper.budget_ends)) as progress:
            yield progress.add

    def _farm(self, settings: Settings) -> Farm:
        # A coordinator may have no cards. Each of the farm's machines says which target it has.
        return Farm(self.testbed(settings, EMULATOR), self.machine(settings.machine_name), self.warn)

    def _target_to_run_on(self, name: str, machine: Machine | None) -> Target:
        target = ready_target(name, machine)
        if name != "auto" or target.uses_cards:
            return target
        self._refuse_leaving_the_cards(target)
        if target.uses_ttnn and not target.runs_kernels:
            self.note(
                f"No data is checked on the {target.name}. The simulator would run ttnn's real kernels and check "
                f"every output, but {why_auto_skips(TTSIM, machine)}."
            )
        return target

    def _refuse_leaving_the_cards(self, fallback: Target) -> None:
        """Stops `auto` from moving off cards that were here the last time."""
        with ResultStore(self.root.results) as store:
            own = [run for run in store.runs() if run.plan_key and run.host == HOST and run.origin in ("", self.origin)]
        last = max(own, key=lambda run: run.sequence, default=None)
        if last and TARGETS[last.target].uses_cards and not last.settings.scheduler:
            raise MachineError(
                f"run {last.id}, the last one here, was on {last.target}, and now {obstacle(TARGETS[last.target])}. "
                f"To go on without the cards, name the target: --target {fallback.name}."
            )
