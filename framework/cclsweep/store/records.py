"""The records that a run writes and every report reads: a `Run`, and a `Result` for each of its vectors.

Their fields are the columns of `runs` and `results`, in order. A field that is no text or number is stored as JSON, and
the typed dicts here are those parts. `results --format jsonl` and the Python API give them out as they are.
"""

import socket
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypedDict

from cclsweep import statuses
from cclsweep.cases.built import Built
from cclsweep.machines.placement import RanAs
from cclsweep.options import Selection, Settings, fixed_in
from cclsweep.space.values import Values
from cclsweep.statuses import Flag, Status, Word

Json = dict[str, Any]
Counts = Mapping[Status, int]
# A vector's module, suite and id.
Key = tuple[str, str, str]
HOST = socket.gethostname()
UNKNOWN_TARGET = "unknown"


class RunKind(Word):
    """Which command made a run. Only a SWEEP can start a night."""

    SWEEP = "run"
    RERUN = "rerun"
    TRY = "try"
    SHRINK = "shrink"
    FUZZ = "fuzz"
    TUNE = "tune"


class _Samples(TypedDict):
    # "host", "trace" or "module".
    timed_by: str
    # The first call, which compiles.
    cold_ns: float | None
    samples_ns: list[float]
    median_ns: float
    # The interquartile range over the median.
    spread: float | None
    p95_ns: float


class Timing(_Samples, total=False):
    """The times of one vector. Any vector that was timed has its samples; docs/reports.md explains the rest."""

    # A collective has these.
    bytes: int
    samples_checked: int
    # Where data moves.
    algbw_gb_s: float
    busbw_gb_s: float
    link_share: float
    # Where the answer allows an error.
    largest_error: float
    error_share_of_bound: float
    # With --perf.
    calls_per_sample: int
    sync_is_spread: bool
    # With --device-perf. A time is None if a chip had no data.
    device_samples_ns: list[int | None]
    device_median_ns: float | None


class KnownFailure(TypedDict):
    """The known failure that a result matched, or that it shows to be fixed."""

    id: str
    reason: str
    issue: str


class Evidence(TypedDict, total=False):
    """What a worker was doing when it hung or died. Whatever could not be had is left out."""

    # Of each Python thread.
    stack: str
    # The source files of the kernels that the vector had built.
    kernels: list[str]
    # tt-triage's report.
    triage: str
    # The end of each of ttnn's log files, by its name.
    logs: dict[str, str]


class _Attempt(TypedDict):
    status: str
    message: str
    traceback: str
    # The end of what the worker printed.
    log: str
    worker: str


class Attempt(_Attempt, total=False):
    """One try at a vector that failed."""

    evidence: Evidence


class NamedVector(TypedDict):
    """A vector as a list shows it."""

    module: str
    suite: str
    vector_id: str
    params: Values


class PutOff(TypedDict):
    """The vectors of one family that a run moved to its end, and the number of its members that hung or crashed."""

    like: str
    fatal: int
    vectors: int


class SuiteCounts(TypedDict):
    """One suite's way through a run: what it declared, what was selected and what was planned."""

    module: str
    suite: str
    # A hash of all that decides its vectors, their marks and how they run. It is the same on every host.
    source: str
    # The key of its inventory, if one was kept.
    inventory: str
    # All its vectors, whether or not they match the selection.
    declared: int
    # The vectors that match. Each is runnable, or is quarantined or invalid for one of the reasons.
    total: int
    runnable: int
    quarantined: int
    quarantines: dict[str, int]
    reasons: dict[str, int]
    # What all the shards take together, and what this one takes.
    selected: int
    planned: int
    # The suite was too large to store, so all but `selected` and `planned` are estimates from what was drawn.
    estimated: bool
    # The tuples that its cover could not settle: how many, and the first of them, each with its values and a reason.
    unsettled: int
    unsettled_tuples: list[Json]


class ChangedFile(TypedDict):
    """One file of --changed or --changed-since."""

    # From ttnn's runtime root.
    file: str
    # A hash of its text.
    digest: str
    # A vector tests it by building any of these kernels, factories and functions.
    parts: list[str]
    # How many of the selection's vectors are known to do so.
    vectors: int
    # How many kernels it is or is included by, known to be built or not. Host code has none.
    kernels: int
    # The run's compiler reads it, so a pass counts only if its build did.
    is_compiled: bool
    # The installed wheel has the very same file.
    is_as_released: bool
    # Why the run cannot test it, or nothing.
    obstacle: str


class KernelPlan(TypedDict, total=False):
    """What a run knew of ttnn's kernels as it planned."""

    # The key of the set of all the collective kernels that ttnn had.
    inventory: str
    changed: list[ChangedFile]
    # The vectors that the kernel map led to, in the order of work, each as "module.suite id". The map goes on
    # learning, so a resumed run could not work them out again.
    picked: list[str]
    # How many vectors they were picked from.
    known: int


def counts_of_all(module: str, suite: str, vectors: int) -> SuiteCounts:
    """Returns the counts of a suite whose vectors are all runnable, and all planned."""
    return SuiteCounts(
        module=module,
        suite=suite,
        source="",
        inventory="",
        declared=vectors,
        total=vectors,
        runnable=vectors,
        quarantined=0,
        quarantines={},
        reasons={},
        selected=vectors,
        planned=vectors,
        estimated=False,
        unsettled=0,
        unsettled_tuples=[],
    )


class Output(TypedDict):
    """One tensor that a call returned, as its first device holds it."""

    shape: list[int]
    dtype: str
    layout: str
    # Its memory config in words, such as "DRAM interleaved".
    memory: str


@dataclass
class Result:
    """What became of one vector in one run."""

    run: int
    module: str
    suite: str
    vector_id: str
    params: Values
    status: Status
    message: str = ""
    # Equal for failures with one cause.
    signature: str = ""
    target: str = ""
    host: str = HOST
    duration_s: float = 0.0
    perf: Timing | None = None
    started: float = field(default_factory=time.time)
    call: str = ""
    flag: Flag = Flag.NONE
    # The worker that made the last attempt.
    worker: str = ""
    attempts: list[Attempt] | None = None
    known: KnownFailure | None = None
    ran_as: RanAs | None = None
    # The vectors that must run on the same cache before it fails.
    after: list[NamedVector] | None = None
    # Only a vector that was drawn has this. With it, any host can find the vector in its suite again.
    point: dict[str, str] | None = None
    # What the call returned, right or wrong.
    outputs: list[Output] | None = None
    # The test itself is at fault, as with a NameError, so the failure says nothing about the op.
    defect: bool = False
    # The files that a module's own function used, each as its path and a hash. A worker names each version only once.
    files: list[list[str]] | None = None
    # Hashes of the known failures that a pass was marked with, or of the lasting one that describes a failure.
    marks: list[str] | None = None
    # None if ttnn was not seen to build anything.
    built: Built | None = None

    def __post_init__(self) -> None:
        self.status = Status(self.status)
        self.flag = Flag(self.flag)
        self.defect = bool(self.defect)

    @property
    def key(self) -> Key:
        """What tells it from every other result of its run."""
        return self.module, self.suite, self.vector_id

    @property
    def params_as_run(self) -> Values:
        """The params with the topology and the links that really ran, by which a time is credited."""
        return as_run(self.params, self.ran_as)

    @property
    def failed(self) -> bool:
        """Whether its status is one that fails a run."""
        return self.status in statuses.FAILING


@dataclass
class Run:
    """The work of one command."""

    id: int = 0
    # The same on every host, where `id` is local to one file.
    uid: str = field(default_factory=lambda: uuid.uuid4().hex)
    kind: RunKind = RunKind.SWEEP
    # Empty until the command has found where it will run.
    target: str = ""
    machine: str = ""
    host: str = HOST
    started: float = field(default_factory=time.time)
    finished: float | None = None
    # Why it ended before its plan did.
    stopped: str = ""
    selection: Selection = field(default_factory=Selection)
    settings: Settings = field(default_factory=Settings)
    # What else it is about: the uids of the runs that it `repeats`, or the calls that it is `tuning`.
    subject: Json = field(default_factory=dict)
    # A hash of what it tests: its suites, all that they read, the marks, ttnn and the tools.
    fingerprint: str = ""
    # Equal for the shards of one selection with one fingerprint. It is empty until the run has a plan.
    plan_key: str = ""
    suites: list[SuiteCounts] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    environment_hash: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    pin: str | None = None
    # Equal for the runs of one night.
    night: str = ""
    # It grows with each thing that happens in this file, and orders runs in place of the hosts' clocks.
    sequence: int = 0
    # A hash of the host and the root in which it was last worked on.
    origin: str = ""
    put_off: list[PutOff] = field(default_factory=list)
    # The seconds that its machines spent in each `Phase`. Those of jobs, and of a farm's machines, are added up.
    spent: dict[str, float] = field(default_factory=dict)
    # It is listed nowhere, and holds only results that later nights are still judged by: see retention.py.
    is_pruned: bool = False
    kernels: KernelPlan = field(default_factory=lambda: KernelPlan())

    def __post_init__(self) -> None:
        self.kind = RunKind(self.kind)
        self.is_pruned = bool(self.is_pruned)
        if not self.night:
            self.night = night_of_tag(self.tag) if self.tag else self.uid

    @property
    def tag(self) -> str | None:
        return self.selection.tag

    @property
    def was_refused(self) -> bool:
        """Whether its options could not be read, so that what it asked for is not known."""
        return self.settings.target_name == UNKNOWN_TARGET

    @property
    def selects_nothing(self) -> bool:
        """Whether its command has no selection, apart from what defaults gave it."""
        defaulted = {name: None for name in ("tag", "max_vectors") if name in self.settings.defaulted}
        return replace(self.selection, **defaulted) == Selection()  # type: ignore[arg-type]

    @property
    def place(self) -> tuple[str, str]:
        """Its target and its machine. Results are compared only within one place."""
        return self.target, self.machine

    @property
    def scope(self) -> str:
        """Equal for runs that asked for the same vectors."""
        return self.selection.scope

    @property
    def shard(self) -> tuple[int, int] | None:
        return self.selection.shard

    @property
    def shard_index(self) -> int:
        """Its number among the shards, from 1. A run that is not sharded is shard 1 of 1."""
        return self.shard[0] if self.shard else 1

    @property
    def shard_count(self) -> int:
        return self.shard[1] if self.shard else 1

    @property
    def suite_keys(self) -> set[tuple[str, str]]:
        """The module and the name of each of its suites."""
        return {(suite["module"], suite["suite"]) for suite in self.suites}

    @property
    def planned(self) -> int:
        """The number of vectors that it owes a result for."""
        return sum(suite["planned"] for suite in self.suites)

    @property
    def ttnn(self) -> str:
        """The version of ttnn, with the commit if it was a source tree."""
        return ttnn_label(self.versions)

    @property
    def toolchain(self) -> str:
        """The compiler and the simulator that it used, as people read them. Empty on a target that uses neither."""
        return toolchain_label(self.versions)


def asks_the_same(one: Run, other: Run) -> bool:
    """Returns whether two runs are of the same command, in the same root."""

    def command_of(run: Run) -> object:
        settings = run.settings
        return run.origin, run.selection, settings.target_name, settings.machine_name, fixed_in(settings)

    return command_of(one) == command_of(other)


def as_run(params: Values, ran_as: RanAs | None) -> Values:
    """Returns params with whatever ttnn said of how they ran."""
    return params | {name: value for name, value in (ran_as or {}).items() if value is not None}


def night_of_tag(tag: str) -> str:
    """Returns the `night` of the runs that have this tag."""
    return f"tag:{tag}"


def ttnn_label(versions: Mapping[str, str]) -> str:
    """Returns the ttnn of some recorded versions, as people read it."""
    version = versions.get("ttnn", "unknown")
    commit, is_dirty, _ = versions.get("ttnn_commit", "").partition("-")
    if not commit:
        return version
    if is_dirty:
        return f"{version} ({commit[:12]}, edited)"
    return f"{version} ({commit[:12]})"


def toolchain_label(versions: Mapping[str, str]) -> str:
    """Returns the compiler and the simulator of some recorded versions: `SFPI 7.89.0, ttsim 1.10.0 (119650e1f281)`."""
    parts = []
    if "sfpi" in versions:
        parts.append(f"SFPI {versions['sfpi']}")
    if "ttsim" in versions:
        parts.append(f"ttsim {versions['ttsim']} ({versions['ttsim_sha256'][:12]})")
    return ", ".join(parts)


def tested_in(versions: Mapping[str, str]) -> dict[str, str]:
    """Returns those of some recorded versions that decide what a run tests. Two hosts may differ in the others."""
    return {name: version for name, version in versions.items() if name not in ("python", "numpy", "ttnn_built")}


def wrong_compiler(versions: Mapping[str, str]) -> str:
    """Returns a sentence if some recorded versions hold another compiler than ttnn's own, or else nothing."""
    if "sfpi_wanted" not in versions:
        return ""
    return f"The kernel compiler is SFPI {versions['sfpi']}, and this ttnn is made for {versions['sfpi_wanted']}"


def invalid_reasons(suites: Iterable[SuiteCounts]) -> dict[str, int]:
    """Returns how many vectors of these suites are invalid for each reason, the commonest first."""
    reasons: Counter[str] = Counter()
    for suite in suites:
        reasons += Counter(suite["reasons"])
    return dict(reasons.most_common())


def total(counts: Counts, wanted: Iterable[Status]) -> int:
    """Returns how many vectors have one of the wanted statuses."""
    return sum(counts.get(status, 0) for status in wanted)
