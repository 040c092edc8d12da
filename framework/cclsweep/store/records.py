"""These are the plain records that a run writes and every report reads."""

import socket
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

from cclsweep import statuses
from cclsweep.machines.placement import RanAs
from cclsweep.space.values import Values
from cclsweep.statuses import Flag, Status, Word

Json = dict[str, Any]
Counts = Mapping[Status, int]
HOST = socket.gethostname()


class RunKind(Word):
    """The kind of a run says which command made it. Only a SWEEP can start a night."""

    SWEEP = "run"
    RERUN = "rerun"
    TRY = "try"
    SHRINK = "shrink"
    FUZZ = "fuzz"
    TUNE = "tune"


class KnownFailure(TypedDict):
    """This is the known failure that a result matched, or that it shows to be fixed."""

    id: str
    reason: str
    issue: str


class Attempt(TypedDict):
    """An attempt is one try at a vector that failed."""

    status: str
    message: str
    traceback: str
    log: str
    worker: str


class Predecessor(TypedDict):
    """A predecessor is a vector that must run on the same cache before another fails."""

    module: str
    suite: str
    vector_id: str
    params: Values


class PutOff(TypedDict):
    """These are the vectors of one family that a run moved to its end, and the number that hung or crashed."""

    like: str
    fatal: int
    vectors: int


class _LaterCounts(TypedDict, total=False):
    """Format 1 did not record these."""

    # All the suite's vectors, whether or not they match the request.
    declared: int
    # The quarantined ones that match, by reason.
    quarantines: dict[str, int]
    # The suite was too large to store, so all but `selected` and `planned` are estimates from what was drawn.
    estimated: bool
    # The tuples that its cover could not settle: how many, and the first of them, each with its values and a reason.
    unsettled: int
    unsettled_tuples: list[Json]


class SuiteCounts(_LaterCounts):
    """These counts follow one suite through a run: what it declared, what was selected and what was planned."""

    module: str
    suite: str
    # A hash of its module's file.
    source: str
    # The key of its inventory, if one was kept.
    inventory: str
    # The vectors that match the request. Each is runnable, quarantined, or invalid for one of the reasons.
    total: int
    runnable: int
    quarantined: int
    reasons: dict[str, int]
    # What all the shards take together, and what this one takes.
    selected: int
    planned: int


@dataclass
class Result:
    """A result is what became of one vector in one run. The fields are the columns of `results`, in order."""

    run: int
    module: str
    suite: str
    vector_id: str
    params: Values
    status: Status
    message: str = ""
    signature: str = ""
    target: str = ""
    host: str = HOST
    duration_s: float = 0.0
    perf: Json | None = None
    started: float = field(default_factory=time.time)
    call: str = ""
    flag: Flag = Flag.NONE
    # The worker that made the last attempt.
    worker: str = ""
    attempts: list[Attempt] | None = None
    known: KnownFailure | None = None
    ran_as: RanAs | None = None
    after: list[Predecessor] | None = None
    # Only a vector that was drawn has this. With it, any host can find the vector in its suite again.
    point: dict[str, str] | None = None

    def __post_init__(self) -> None:
        self.status, self.flag = Status(self.status), Flag(self.flag)

    @property
    def key(self) -> tuple[str, str, str]:
        """The key tells the result from every other of its run."""
        return self.module, self.suite, self.vector_id

    @property
    def params_as_run(self) -> Values:
        """These are the params with the topology and the links that really ran, by which a time is credited."""
        return as_run(self.params, self.ran_as)

    @property
    def described(self) -> Json:
        """This is what a list of changes says of it."""
        return {name: getattr(self, name) for name in ("vector_id", "module", "suite", "status", "message", "params")}

    @property
    def failed(self) -> bool:
        """Whether the status is one that fails a run."""
        return self.status in statuses.FAILING


@dataclass
class Run:
    """A run is the work of one command. The fields are the columns of `runs`, in order."""

    id: int = 0
    # The same on every host, where `id` is local to one file.
    uid: str = field(default_factory=lambda: uuid.uuid4().hex)
    kind: RunKind = RunKind.SWEEP
    target: str = ""
    machine: str = ""
    host: str = HOST
    started: float = field(default_factory=time.time)
    finished: float | None = None
    # Why it ended before its plan did.
    stopped: str = ""
    request: Json = field(default_factory=dict)
    # Equal for runs that asked for the same vectors.
    scope: str = ""
    # Equal for the shards of one selection. It is empty until the run has a plan.
    plan_key: str = ""
    shard: list[int] | None = None  # index from 1, and count
    # Format 1 copied shards into one run. Such a run has, by shard index, each one's uid, count and ending.
    parts: dict[str, Json] = field(default_factory=dict)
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

    def __post_init__(self) -> None:
        self.kind = RunKind(self.kind)
        self.night = self.night or (night_of_tag(self.tag) if self.tag else self.uid)

    @property
    def tag(self) -> str | None:
        """The tag is what --tag gave, if anything."""
        return self.request.get("tag") or None

    @property
    def planned(self) -> int:
        """This is the number of vectors that the run owes a result for."""
        return sum(suite["planned"] for suite in self.suites)

    @property
    def shard_count(self) -> int:
        """This is the number of shards that its selection was split into."""
        return self.shard[1] if self.shard else max((part["of"] for part in self.parts.values()), default=1)

    @property
    def shard_indices(self) -> set[int]:
        """These are the shards that it stands for. A run that is not sharded is shard 1 of 1."""
        return {self.shard[0]} if self.shard else set(map(int, self.parts)) or {1}

    @property
    def ttnn(self) -> str:
        """This is the version of ttnn, with the commit if it was a source tree."""
        return ttnn_label(self.versions)

    @property
    def toolchain(self) -> str:
        """The compiler and the simulator that it used, as people read them. Empty on a target that uses neither."""
        return toolchain_label(self.versions)


def as_run(params: Values, ran_as: RanAs | None) -> Values:
    """Returns params with whatever ttnn said of how they ran."""
    return params | {name: value for name, value in (ran_as or {}).items() if value is not None}


def night_of_tag(tag: str) -> str:
    """Returns the `night` of the runs that have this tag."""
    return f"tag:{tag}"


def ttnn_label(versions: Mapping[str, str]) -> str:
    """Returns the ttnn of some recorded versions, as people read it."""
    version, (commit, dirty, _) = versions.get("ttnn", "unknown"), versions.get("ttnn_commit", "").partition("-")
    return f"{version} ({commit[:12]}{', edited' * bool(dirty)})" if commit else version


def toolchain_label(versions: Mapping[str, str]) -> str:
    """Returns the compiler and the simulator of some recorded versions: `SFPI 7.89.0, ttsim 1.10.0 (119650e1f281)`."""
    parts = []
    if "sfpi" in versions:
        parts.append(f"SFPI {versions['sfpi']}")
    if "ttsim" in versions:
        parts.append(f"ttsim {versions['ttsim']} ({versions['ttsim_sha256'][:12]})")
    return ", ".join(parts)


def wrong_compiler(versions: Mapping[str, str]) -> str:
    """Returns a sentence if some recorded versions hold another compiler than ttnn's own, or else nothing."""
    if "sfpi_wanted" not in versions:
        return ""
    return f"The kernel compiler is SFPI {versions['sfpi']}, and this ttnn is made for {versions['sfpi_wanted']}"


def invalid_reasons(suites: Iterable[SuiteCounts]) -> dict[str, int]:
    """Returns how many vectors of these suites are invalid for each reason, the commonest first."""
    return dict(sum((Counter(suite["reasons"]) for suite in suites), Counter()).most_common())


def total(counts: Counts, wanted: Iterable[Status]) -> int:
    """Returns how many vectors have one of the wanted statuses."""
    return sum(counts.get(status, 0) for status in wanted)
