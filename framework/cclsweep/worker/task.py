"""What passes between the runner and a worker: a `Task` goes in, and an `Outcome` comes back.

Both are pickled on the way. In the worker, an `Executor` turns the one into the other.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from cclsweep.cases.built import Built
from cclsweep.cases.derived import Resolved, case_of, params_of
from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.machines.placement import Placement, RanAs
from cclsweep.marks.collective import mark_of
from cclsweep.space.formula import Value
from cclsweep.space.rules import Mark
from cclsweep.space.values import Values, encode, plain, vector_id
from cclsweep.statuses import Status
from cclsweep.store.records import Evidence, Key, NamedVector, Output, Result, Timing
from cclsweep.store.vectors import COLLECTIVE, StoredSuite, Vector
from cclsweep.targets.testbed import Testbed

# Restarts the vector's deadline. Its argument is extra seconds, for a compile or a large copy.
Renew = Callable[[float], None]


@dataclass(frozen=True)
class Task:
    """One vector to run, with where its suite came from."""

    module: str
    suite: str
    vector: Vector
    kind: str = COLLECTIVE
    path: str = ""
    timeout: float | None = None
    # Under --keep-cache, the cache is emptied before it runs.
    starts_afresh: bool = False
    # Under --perf, this many samples are taken in place of the run's.
    samples: int = 0
    # Its status is what really happened. A known failure is only named in its message.
    keeps_real_status: bool = False
    # On time.monotonic(). If it is still running then, it is given up, and is `not_run`.
    give_up_at: float | None = None
    # A vector that was drawn has its value on every axis here, by which it can be found in its suite again.
    point: dict[str, str] | None = None
    # A digest of each file that its module was loaded from as the run was planned, by path.
    loaded_from: Mapping[str, str] = field(default_factory=dict)
    # Its result says which of these files of ttnn the compiler read.
    changed: tuple[str, ...] = ()

    @classmethod
    def stored(cls, suite: StoredSuite, vector: Vector) -> "Task":
        """Returns the task of one of a suite's vectors."""
        point = suite.point_of(vector.id) if suite.drawn_from else None
        # Only a module's own function is loaded again, by the worker.
        loaded_from = {} if suite.kind == COLLECTIVE else suite.loaded_from
        where_from = (suite.kind, suite.path, suite.timeout)
        return cls(suite.module, suite.name, vector, *where_from, point=point, loaded_from=loaded_from)

    @classmethod
    def single(cls, values: Mapping[str, Value], machine: Machine, suite: str, mark: Mark | None = None) -> "Task":
        """Returns the task of a collective case that no suite declares. By default the built-in rules mark it."""
        if mark is None:
            mark = mark_of(values, machine)
        texts = {name: encode(value) for name, value in values.items()}
        vector = Vector(vector_id(values, current().defaults), texts, mark)
        return cls(values["op"], suite, vector)

    @property
    def key(self) -> Key:
        return self.module, self.suite, self.vector.id

    @cached_property
    def values(self) -> Values:
        return self.vector.values

    def params(self, machine: Machine) -> Values:
        """Returns its values as a result holds them. A collective's include the fields that it leaves unsaid."""
        values = params_of(self.values, machine) if self.kind == COLLECTIVE else self.values
        params: Values = plain(values)
        return params

    def named(self, machine: Machine) -> NamedVector:
        """Returns its vector as a list shows it."""
        return NamedVector(module=self.module, suite=self.suite, vector_id=self.vector.id, params=self.params(machine))

    def placement(self, machine: Machine) -> Placement:
        """Returns the mesh and the fabric that a collective needs."""
        return case_of(self.values, machine).placement

    def worker_group(self, machine: Machine) -> Hashable:
        """Returns what tasks must share to share a worker. A change of fabric in a live process hangs a T3000."""
        return self.placement(machine) if self.kind == COLLECTIVE else self.path

    def served_by(self, testbed: Testbed) -> Testbed:
        """Returns the testbed of its worker in a run. It may need fast dispatch to be a real test."""
        wants_fast_dispatch = self.kind == COLLECTIVE and Resolved(self.values, testbed.machine)["_wants_fast_dispatch"]
        return testbed.serving(wants_fast_dispatch)

    def call_seconds(self, testbed: Testbed) -> float:
        """Returns the deadline of each of its calls."""
        return testbed.timeout or self.timeout or testbed.target.vector_seconds

    def mark_under(self, testbed: Testbed) -> Mark:
        """Returns the part of its mark that is in force in a run."""
        return self.vector.mark.on(self.served_by(testbed).setup)

    def not_run(self, reason: str, target: str, machine: Machine) -> Result:
        """Returns the result which says that it did not run."""
        return Result(0, *self.key, self.params(machine), Status.NOT_RUN, reason, target=target)


@dataclass
class Outcome:
    """One attempt at a vector, before the vector's mark has been applied."""

    status: Status
    message: str = ""
    traceback: str = ""
    log: str = ""
    call: str = ""
    outputs: list[Output] | None = None
    perf: Timing | None = None
    ran_as: RanAs | None = None
    built: Built | None = None
    # The message of each stray write or leak that is not the failure itself. A mark must excuse each one apart.
    side_effects: list[str] = field(default_factory=list)
    # The op returned, whatever went wrong afterwards.
    op_ran: bool = False
    # What the machine did on an earlier try.
    machine_fault: str = ""
    # A mistake in the test, such as a NameError. No mark excuses it.
    defect: bool = False
    # The test raised it, and not the code under test, so a must_reject with no `matching` does not take it.
    raised_by_test: bool = False
    # A mistake in cclsweep itself. It stops the run, and is blamed on no vector.
    internal: bool = False
    # Something that no reset can mend, such as the wrong machine, a missing compiler or cards that are in use.
    stops_run: SweepError | None = None
    # It ran out of memory beside the programs of earlier vectors, so those were dropped and it ran again.
    emptied_cache: bool = False
    # The worker has ended, or cannot be trusted to close its devices.
    fatal: bool = False
    # The worker missed its deadline, and may still be alive.
    is_silent: bool = False
    # It came from opening the devices, before any op was called.
    failed_to_open: bool = False
    # The worker is healthy, but must not be given another task.
    wore_out_worker: bool = False
    evidence: Evidence | None = None
    # The seconds of those phases that the worker can tell apart. The rest of its time is running.
    spent: dict[str, float] = field(default_factory=dict)
    # The user's files that it is the first in its worker to have used, each with a hash of its contents.
    files: list[list[str]] | None = None
    worker: str = ""
    duration_s: float = 0.0


class Executor(Protocol):
    """Holds the devices of one worker group open, and runs its tasks on them."""

    def run(self, task: Task, renew: Renew) -> Outcome:
        """Runs one task. A failure of the vector is returned, so whatever this raises ends the worker."""

    def close(self) -> None:
        """Closes the devices. Nothing is called after it."""
