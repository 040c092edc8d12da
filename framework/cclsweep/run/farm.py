"""`--scheduler`: spreading a run over a Dask cluster, one Dask worker to a machine.

Each Dask worker first offers what it would run on, and those that differ from most others are retired. The plan then
goes out in batches, each pinned to one machine. There it runs under the same supervisor as a local run, so vectors run
in child processes, and a segfault never takes a Dask worker down. Results stream back through a Dask queue. What a
lost machine leaves unanswered goes to another.

Dask is an optional extra, so it is imported by name, and its objects have no types here.
"""

import importlib
import json
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cclsweep.cases.registry import current
from cclsweep.errors import MachineError, SweepError
from cclsweep.loading.extensions import extended
from cclsweep.machines.machine import Machine
from cclsweep.run.cards import holding_cards
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.run.supervisor import Engine, supervised
from cclsweep.statuses import Status, Stop
from cclsweep.stopwatch import Stopwatch
from cclsweep.store.masking import Mask
from cclsweep.store.recording import masked
from cclsweep.store.records import HOST, Json, Key, Result, toolchain_label, ttnn_label
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.catalog import ready_target
from cclsweep.targets.environment import Provenance, provenance
from cclsweep.targets.identity import machine_for
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import ttnn_build
from cclsweep.worker.task import Task

DaskObject = Any

_LARGEST_BATCH = 250
# Several for each machine, so that a slow one does not hold up the end of the run.
_BATCHES_PER_MACHINE = 4
_CONNECT_SECONDS = 10
_ASK_EVERY_SECONDS = 0.5
_POLL_SECONDS = 0.05


class _Offer(NamedTuple):
    """What one Dask worker would run on."""

    host: str
    testbed: Testbed
    provenance: Provenance

    @property
    def kind(self) -> str:
        """What must be the same on all the machines of a run."""
        versions = self.provenance.versions
        software = ", ".join(filter(None, [f"ttnn {ttnn_label(versions)}", toolchain_label(versions)]))
        place = f"{self.testbed.target.name} ({self.testbed.machine.name})"
        return f"{place} with {software} in environment {self.provenance.environment_hash}"


class Farm:
    """The Dask workers that take part in one run."""

    def __init__(self, testbed: Testbed, asked: Machine | None, warn: Callable[[str], object]) -> None:
        try:
            self.distributed = importlib.import_module("distributed")
        except ImportError:
            raise SweepError("--scheduler needs Dask. In the checkout: pip install '.[farm]'") from None
        address = testbed.scheduler
        try:
            self.client = self.distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise MachineError(
                f"cannot reach a Dask scheduler at {address}: {error}. Check that it is running."
            ) from None
        self._warn = warn
        self._retired: dict[str, str] = {}
        try:
            self._offers = self._enlist(testbed, asked)
        except BaseException:
            self.close()
            raise
        _, self.testbed, self.provenance = next(iter(self._offers.values()))

    @property
    def machines(self) -> list[str]:
        """The addresses of the Dask workers that are still in the run."""
        return [address for address in self._offers if address not in self._retired]

    @property
    def why_retired(self) -> str:
        return "; ".join(dict.fromkeys(self._retired.values()))

    def retire(self, address: str, reason: str) -> None:
        self._retired[address] = reason
        self._warn(f"retired the machine at {address}: {reason}")

    def engine(self, planned: int, testbed: Testbed, stopwatch: Stopwatch) -> Engine:
        """Returns the engine for a plan of some size."""
        size = max(1, min(_LARGEST_BATCH, planned // (_BATCHES_PER_MACHINE * len(self.machines))))

        def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
            try:
                yield from _Dispatch(self, testbed, iter(tasks), size, stopper, stopwatch).results()
            except (OSError, CancelledError) as error:
                raise Stopped(f"{Stop.BROKEN_MACHINE}: lost the Dask scheduler ({error})") from None

        return engine

    def close(self) -> None:
        with suppress(OSError):
            self.client.close(timeout=_CONNECT_SECONDS)

    def _enlist(self, testbed: Testbed, asked: Machine | None) -> dict[str, _Offer]:
        """Returns the offers that agree with most others, by address, and retires the other Dask workers."""
        with suppress(TimeoutError):
            self.client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        answers = self.client.run(_offer, testbed, asked, current().fingerprint(), on_error="return")
        kinds = [answer.kind for _, answer in sorted(answers.items()) if isinstance(answer, _Offer)]
        usual = max(kinds, key=kinds.count, default=None)
        offers: dict[str, _Offer] = {}
        for address, answer in sorted(answers.items()):
            if not isinstance(answer, _Offer):
                self.retire(address, str(answer))
            elif answer.kind != usual:
                self.retire(address, f"it offers {answer.kind}, and the others {usual}")
            elif answer.testbed.target.uses_cards and any(other.host == answer.host for other in offers.values()):
                self.retire(address, f"another worker already has the cards of {answer.host}")
            else:
                offers[address] = answer
        if not offers:
            raise MachineError(f"no Dask worker can run vectors. {self.why_retired or 'Start one on each machine.'}")
        return offers


@dataclass
class _Batch:
    """The tasks that one machine has been given."""

    name: str
    tasks: list[Task]
    future: DaskObject
    answered: set[Key] = field(default_factory=set)


class _Dispatch:
    """Keeps every machine busy with one batch, until the tasks, the budget or the machines run out."""

    def __init__(
        self, farm: Farm, testbed: Testbed, tasks: Iterator[Task], size: int, stopper: Stopper, stopwatch: Stopwatch
    ) -> None:
        self._farm = farm
        self._testbed = testbed
        self._tasks = tasks
        self._size = size
        self._stopper = stopper
        self._stopwatch = stopwatch
        self._channel = f"cclsweep-{uuid.uuid4().hex}"
        self._queue = farm.distributed.Queue(self._channel, client=farm.client)
        self._unanswered: deque[Task] = deque()
        # By the address of their machine.
        self._batches: dict[str, _Batch] = {}
        self._is_out_of_time = False

    def results(self) -> Iterator[Result]:
        self._hand_out()
        while self._batches:
            self._stopper.checkpoint()
            # Looked at first, so that all that a lost machine had sent is read before it is given up.
            lost = self._lost()
            for name, message in self._messages():
                yield from self._receive(name, json.loads(message))
            for address, reason in lost.items():
                self._end_batch(address, reason)
            self._hand_out()
        if not self._unanswered and next(self._tasks, None) is None:
            return
        if self._is_out_of_time:
            raise Stopped(Stop.BUDGET)
        raise Stopped(f"{Stop.BROKEN_MACHINE}: every machine is retired ({self._farm.why_retired})")

    def _hand_out(self) -> None:
        """Gives a batch to each idle machine."""
        ends = self._stopper.budget_ends
        left = None if ends is None else ends - time.monotonic()
        self._is_out_of_time |= left is not None and left <= 0
        if self._is_out_of_time:
            return
        client = self._farm.client
        for address in self._farm.machines:
            tasks = [] if address in self._batches else self._next_batch()
            if tasks:
                name = uuid.uuid4().hex
                call = partial(_run_batch, tasks, self._testbed, self._channel, name, client.id, left)
                future = client.submit(call, key=f"batch-{name}", workers=[address], allow_other_workers=False)
                self._batches[address] = _Batch(name, tasks, future)

    def _next_batch(self) -> list[Task]:
        if self._unanswered:
            return [self._unanswered.popleft() for _ in range(min(self._size, len(self._unanswered)))]
        return list(islice(self._tasks, self._size))

    def _lost(self) -> dict[str, str]:
        """Returns why each batch that will never end will not, by its machine."""
        alive = self._farm.client.nthreads()
        lost = {}
        for address, batch in self._batches.items():
            if address not in alive:
                lost[address] = "its Dask worker was lost"
            elif batch.future.status == "error":
                lost[address] = repr(batch.future.exception())
        return lost

    def _messages(self) -> list[tuple[str, str]]:
        messages: list[tuple[str, str]] = self._queue.get(batch=True)
        if not messages:
            time.sleep(_POLL_SECONDS)
        return messages

    def _receive(self, name: str, message: Json) -> Iterator[Result]:
        address = next((address for address, batch in self._batches.items() if batch.name == name), None)
        if address is None:
            # It is from a machine that was given up, and another has its vectors now.
            return
        if "stopped" in message:
            self._stopwatch.add(message["spent"])
            was_budget = message["stopped"] == Stop.BUDGET
            self._is_out_of_time |= was_budget
            self._end_batch(address, "" if was_budget else message["stopped"])
        else:
            result = Result(**message)
            if result.status == Status.NOT_RUN:
                self._batches[address].answered.discard(result.key)
            else:
                self._batches[address].answered.add(result.key)
            yield result

    def _end_batch(self, address: str, trouble: str) -> None:
        batch = self._batches.pop(address, None)
        if batch is None:
            return
        batch.future.cancel()
        unanswered = [task for task in batch.tasks if task.key not in batch.answered]
        self._unanswered.extend(unanswered)
        if trouble or (unanswered and not self._is_out_of_time):
            self._farm.retire(address, trouble or "it had machine faults")


# What follows runs on the Dask workers, and on the scheduler.


def _offer(testbed: Testbed, asked: Machine | None, ops: str) -> _Offer | str:
    """Returns what this host would run on, or why it cannot. `ops` is the fingerprint of the coordinator's registry."""
    try:
        target = ready_target(testbed.target_name, asked)
        with extended(testbed.root) as registry:
            if registry.fingerprint() != ops:
                return (
                    f"{testbed.root}/sweepconf.py, or a package of ops, is missing or differs on {HOST}. Copy it there"
                )
            machine = machine_for(target, asked, registry.machines)
    except SweepError as error:
        return str(error)
    here = replace(testbed, target=target, machine=machine, ttnn=ttnn_build())
    return _Offer(HOST, here, provenance(here))


class _RemoteStopper(Stopper):
    """Stops when the coordinator leaves the scheduler, however it came to."""

    def __init__(self, is_wanted: Callable[[], bool], budget_s: float | None) -> None:
        super().__init__()
        self.start_budget(budget_s)
        self._is_wanted = is_wanted
        self._asked = time.monotonic()

    def checkpoint(self) -> None:
        if time.monotonic() - self._asked > _ASK_EVERY_SECONDS:
            self._asked = time.monotonic()
            self.interrupted = not self._is_wanted()
        super().checkpoint()


def _run_batch(
    tasks: list[Task], testbed: Testbed, channel: str, name: str, coordinator: str, budget_s: float | None
) -> None:
    """Streams (batch name, result), and last the batch name with why it `stopped`, if it did, and the time `spent`."""
    distributed = importlib.import_module("distributed")
    queue = distributed.Queue(channel)
    client = distributed.get_client()
    stopper = _RemoteStopper(lambda: client.run_on_scheduler(_is_connected, coordinator), budget_s)
    # This host may have secrets that the coordinator knows nothing of.
    mask = Mask(testbed.root)
    stopwatch = Stopwatch()
    stopped = ""
    try:
        for task in tasks:
            if task.kind != COLLECTIVE and not Path(task.path).is_file():
                raise MachineError(
                    f"{task.path} is missing on {HOST}. Put the module at the same path on every machine"
                )
        with extended(testbed.root), holding_cards(testbed):
            for result in supervised(testbed, stopwatch, rerun=True)(tasks, stopper):
                queue.put((name, json.dumps(vars(masked(result, mask)))))
    except SweepError as stop:
        stopped = mask(str(stop))
    queue.put((name, json.dumps({"stopped": stopped, "spent": stopwatch.seconds})))


def _is_connected(client_id: str, dask_scheduler: DaskObject) -> bool:
    return client_id in dask_scheduler.clients
