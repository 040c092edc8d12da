"""The records that the methods of `Project` return.

Each prints as its command's text, which a renderer has made. `to_json()` gives what the command prints with --json.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TypedDict

from cclsweep.errors import Exit
from cclsweep.machines.placement import RanAs
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.changes import Change
from cclsweep.store.ledger import Verdict
from cclsweep.store.records import ChangedFile, Counts, Json, NamedVector, Output, SuiteCounts, Timing


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What one command gives back."""

    text: str = field(default="", repr=False)
    # What the command would exit with.
    exit_code: Exit = Exit.OK

    def __str__(self) -> str:
        return self.text

    def to_json(self) -> Json:
        """Returns the answer as plain data."""
        names = [declared.name for declared in fields(self) if declared.name not in ("text", "exit_code")]
        return {name: _plain(getattr(self, name)) for name in names}


def _plain(value: object) -> object:
    if isinstance(value, (Answer, Verdict)):
        return value.to_json()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Path) else value


@dataclass(frozen=True)
class SuiteInfo(Answer):
    """One stored suite, with the number of its vectors that have each mark."""

    module: str
    suite: str
    total: int
    runnable: int
    invalid: int
    reasons: dict[str, int]
    must_reject: int
    known_failure: int
    quarantine: int
    machine: str
    # What generating it has just changed.
    added: int = 0
    removed: int = 0
    # If it is too large to store, this is about how many vectors it has. The counts are then of those drawn so far.
    drawn_from: int | None = None


@dataclass(frozen=True, kw_only=True)
class ImportResult(SuiteInfo):
    """A suite that was just imported. Only a model's trace has calls, so a table leaves the rest empty."""

    # table, tracy, model_tracer or mlir
    format: str
    calls: int | None = None
    # Of all the calls together.
    recorded_ns: float | None = None
    # Each is {vector_id, params, calls, recorded_ns}, with the time of one call. The costliest is first.
    vectors: list[Json] = field(default_factory=list, repr=False)
    # Numbers of calls, by reason.
    skipped: dict[str, int] = field(default_factory=dict)
    assumed: dict[str, int] = field(default_factory=dict)
    # A machine that can run more of the vectors, or as many on the chips that the file is from.
    better_machine: str | None = None
    # The machine that the suite remembers. A run of it alone uses that one, unless it is given another.
    traced_on: str | None = None


@dataclass(frozen=True)
class OpInfo(Answer):
    """One op. Its `apis` are the ways to call it, with the default first, and its `fields` are those of its own."""

    name: str
    help: str
    apis: list[str]
    # By api, a name that stands for the op and that api.
    ttnn_names: dict[str, str]
    # "ring" or "line", if it is always one.
    topology: str | None
    fields: list[str]
    # By api, which it obeys of the fields that not every call does.
    honours: dict[str, list[str]]


@dataclass(frozen=True)
class FieldInfo(Answer):
    """One field. Its `choices` and its `default` are as they are typed, and its help says what they cannot."""

    name: str
    help: str
    choices: list[str]
    default: str | None
    aliases: list[str]
    # The ops that take it.
    ops: list[str] = field(repr=False)
    is_common: bool = field(repr=False)


@dataclass(frozen=True)
class MachineInfo(Answer):
    """One machine. `links` is how many a call over all its chips can use, and `cores` is each chip's workers."""

    name: str
    title: str
    arch: str
    board: str
    chips: int
    mesh: str
    links: int
    torus: bool | str
    cores: str
    # `setup` has a simulator for it.
    simulated: bool


@dataclass(frozen=True)
class MarkInfo(Answer):
    """One known failure or quarantine. Its source is `shipped`, `marks.toml`, or the name of a suite."""

    id: str
    kind: str
    reason: str
    issue: str | None
    source: str
    targets: list[str]
    ttnn: str | None


@dataclass(frozen=True)
class RunResult(Answer):
    """How a run ended. A dry run has no number and no verdict, and lists its `first` vectors."""

    number: int | None
    target: str
    planned: int
    counts: Counts
    invalid: int
    quarantined: int
    machine: str
    ttnn: str
    suites: list[SuiteCounts] = field(repr=False)
    stopped: str = ""
    verdict: Verdict | None = None
    first: list[NamedVector] = field(default_factory=list, repr=False)
    # A suite was only drawn from, so `invalid` and `quarantined` are estimates.
    estimated: bool = False
    # The files of --changed and --changed-since.
    changed: list[ChangedFile] = field(default_factory=list, repr=False)

    def to_json(self) -> Json:
        data = super().to_json()
        return {"run": data.pop("number"), **data}


class ReachedKernel(TypedDict):
    """A kernel's source file, from ttnn's runtime root, and the number of vectors that are known to build it."""

    file: str
    vectors: int


class UnreachedKernel(TypedDict):
    file: str
    why: str | None


@dataclass(frozen=True)
class KernelReach(Answer):
    """Every collective kernel of ttnn, in one list or the other. `vectors` is how many are known to build anything."""

    reached: list[ReachedKernel] = field(repr=False)
    unreached: list[UnreachedKernel] = field(repr=False)
    machine: str
    ttnn: str
    vectors: int


@dataclass(frozen=True)
class RunInfo(Answer):
    """One stored run. `incomplete` says why it does not account for its plan, if it does not."""

    number: int
    started: float
    kind: str
    target: str
    machine: str
    ttnn: str
    tag: str | None
    shard: str | None
    pin: str | None
    counts: Counts
    incomplete: str


@dataclass(frozen=True)
class CaseResult(Answer):
    """What became of one case. A known failure has its real status, and its message names the mark."""

    status: Status
    message: str
    target: str
    call: str
    signature: str
    perf: Timing | None
    # The shape of the first of `outputs`.
    output_shape: list[int] | None
    vector: str
    params: Values
    machine: str
    ttnn: str | None
    ttnn_commit: str | None
    started: float
    ran_as: RanAs
    outputs: list[Output]
    # Of a ring that ran as a line.
    why_a_line: str | None = None


@dataclass(frozen=True)
class Report(Answer):
    """The verdict on a night, with the files that were written and the coverage that was lost."""

    runs: list[int]
    tag: str | None
    verdict: Verdict
    counts: Counts
    lost: list[Change] = field(repr=False)
    files: list[Path]
    # The seconds of work in each phase: opening, compiling, running, checking, hanging and resetting.
    spent: dict[str, float] = field(default_factory=dict)
    lost_kernels: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Changes(Answer):
    """What changed since a baseline. Each list holds dicts with at least `vector_id` and `params`."""

    new_failures: list[Change]
    fixed: list[Change]
    flaky: list[Change]
    slower: list[Change]
    faster: list[Change]
    lost: list[Change]
    base: int | None
    run: int | None
    timing_not_compared: str | None
    base_ttnn: str
    ttnn: str
    # On the later night, whose standing failures the comparison itself does not fail for.
    verdict: Verdict
    # The slower and faster vectors that moved together, and the number that had too little history to tell.
    steps: list[Json]
    without_history: int
    lost_kernels: list[str]


@dataclass(frozen=True)
class MergeResult(Answer):
    """What a merge added, and the verdict on each night that it touched, by the night's name."""

    added: int
    verdicts: dict[str, Verdict]


@dataclass(frozen=True)
class ShrinkResult(Answer):
    """The simplest case that fails as a given one does, and the evidence for each field that matters."""

    params: Values
    status: Status
    signature: str
    vector_id: str
    message: str
    target: str
    matters: dict[str, str]
    largest_that_fits: Values | None
    cases_run: int
    out_of_time: bool
    # If the simplest case goes through another call or other programs of ttnn than the first did, this says how.
    changed_call: str | None = None


class FoundFailure(TypedDict):
    """The simplest case of one kind of failure."""

    vector_id: str
    params: Values
    status: Status
    signature: str


@dataclass(frozen=True)
class FuzzResult(Answer):
    """How fuzzing ended, with the simplest case of each kind of failure that it `found`."""

    run: int
    target: str
    seed: int
    counts: Counts
    found: list[FoundFailure]
    verdict: Verdict


class Way(TypedDict):
    """One way to make a call."""

    vector_id: str
    params: Values


class DefaultWay(Way):
    """The call as it was given. It has no time if it failed, or if times mean nothing on the target."""

    median_ns: float | None
    status: Status
    message: str


class RankedWay(Way):
    """A way that gave the right answer, and was timed."""

    median_ns: float
    samples: int
    ran_as: RanAs | None


class WinningWay(RankedWay):
    """The fastest way. Its gain is a share of the default's time."""

    call: str
    fabric: str
    gain: float | None
    known_failures: list[str]


@dataclass(frozen=True)
class TunedCall(Answer):
    """The ranking of the ways to make one call.

    The `ranking`, fastest first, is empty on a target whose times say nothing of a card. There is a `winner`, with its
    `call` and its `gain`, only if it beat the default when both were measured again.
    """

    params: Values
    default: DefaultWay
    ranking: list[RankedWay] = field(repr=False)
    winner: WinningWay | None
    # How often the model makes the call.
    calls: int
    counts: Counts
    untried: int
    # The candidates that are invalid or quarantined, by reason.
    left_out: dict[str, int]
    # Whether all the candidates were raced, and the leader and the default told apart or found alike.
    is_settled: bool


@dataclass(frozen=True)
class TuneResult(Answer):
    """How tuning ended, with one item in `calls` for each distinct call."""

    run: int
    target: str
    calls: list[TunedCall]
    counts: Counts
    verdict: Verdict

    @property
    def before_ns(self) -> float:
        """The time of all the calls as they are, each as often as the model makes it."""
        return float(sum(call.calls * (call.default["median_ns"] or 0) for call in self.calls))

    @property
    def after_ns(self) -> float:
        """The time of the same calls, with each winner in place of its default."""
        timed = [call for call in self.calls if call.default["median_ns"]]
        return float(sum(call.calls * ((call.winner or call.default)["median_ns"] or 0) for call in timed))

    def to_json(self) -> list[Json]:  # type: ignore[override]
        """Returns one item for each call, as `tune --json` prints them."""
        return [call.to_json() for call in self.calls]


@dataclass(frozen=True)
class VectorInfo(Answer):
    """All that the stores know of one vector: the suites that have it, and its results, oldest first."""

    vector_id: str
    params: Values
    suites: list[Json]
    history: list[Json] = field(repr=False)


@dataclass(frozen=True)
class Diagnosis(Answer):
    """What a host can run: the target that `auto` means, and each check as `{subject, ok, detail}`."""

    auto: str
    checks: list[Json]
    # Each is {name, value, source}. The source is a variable, sweep.toml or "built in".
    defaults: list[Json]


@dataclass(frozen=True)
class SetupResult(Answer):
    """What `setup` left ready. With `compiler=True` there is no simulator, so that and the machine are None."""

    # Each is {version, path}. The simulator's also has its library's sha256.
    compiler: Json
    simulator: Json | None
    # The name under which results are stored.
    machine: str | None
    # Each is {subject, ok, detail}, as in a Diagnosis.
    checks: list[Json]
    # The names of the files that it got this time.
    fetched: list[str]
