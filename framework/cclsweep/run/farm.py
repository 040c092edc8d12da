"""This module spreads a run over a Dask cluster, one Dask worker to a machine.

Each batch is pinned to one machine and runs through the same supervisor as a local run, so vectors run in child
processes there too, and a segfault never takes a Dask worker down.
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
from cclsweep.run.devices import holding_cards
from cclsweep.run.stopping import Stopped, Stopper
from cclsweep.run.supervisor import Engine, supervised
from cclsweep.statuses import Status, Stop
from cclsweep.store.records import HOST, Result, toolchain_label, ttnn_label
from cclsweep.store.vectors import COLLECTIVE
from cclsweep.targets.catalog import Target, ready_target
from cclsweep.targets.environment import Provenance, provenance
from cclsweep.targets.identity import machine_for
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import TtnnBuild, ttnn_build
from cclsweep.worker.task import Task

_LARGEST_BATCH, _BATCHES_PER_MACHINE = 250, 4
_CONNECT_SECONDS, _POLL_SECONDS = 10, 0.5


class _Offer(NamedTuple):
    host: str
    target: Target
    machine: Machine
    ttnn: TtnnBuild
    origin: Provenance


@dataclass
class _Batch:
    future: Any
    tasks: list[Task]
    name: str
    answered: set[tuple[str, str, str]] = field(default_factory=set)


def _offer(settings: Testbed, target_name: str, asked: Machine | None, ops: str) -> _Offer | str:
    """Runs on each Dask worker, and returns what it would run on, or why it cannot."""
    try:
        target = ready_target(target_name, asked)
        with extended(settings.root) as registry:
            if registry.fingerprint() != ops:
                return (
                    f"{settings.root}/sweepconf.py, or a package of ops, is missing or differs on {HOST}. Copy it there"
                )
            machine = machine_for(target, asked, registry.machines)
    except SweepError as error:
        return str(error)
    return _Offer(HOST, target, machine, ttnn_build(), provenance(replace(settings, target=target, machine=machine)))


class _RemoteStopper(Stopper):
    """This stopper stops when the coordinator leaves the scheduler, however it came to."""

    def __init__(self, is_wanted: Callable[[], bool], budget_s: float | None) -> None:
        super().__init__(None if budget_s is None else time.monotonic() + budget_s)
        self._is_wanted, self._asked = is_wanted, time.monotonic()

    def checkpoint(self) -> None:
        if time.monotonic() - self._asked > _POLL_SECONDS:
            self._asked = time.monotonic()
            self.interrupted = not self._is_wanted()
        super().checkpoint()


def _run_batch(
    tasks: list[Task], settings: Testbed, channel: str, name: str, coordinator: str, budget_s: float | None
) -> None:
    """Runs on a Dask worker. Streams (batch name, result), and last (batch name, why it stopped or "")."""
    distributed = importlib.import_module("distributed")
    queue, client = distributed.Queue(channel), distributed.get_client()
    stopper = _RemoteStopper(lambda: client.run_on_scheduler(_is_connected, coordinator), budget_s)
    stopped = ""
    try:
        for path in {task.path for task in tasks if task.kind != COLLECTIVE and not Path(task.path).is_file()}:
            raise MachineError(f"{path} is missing on {HOST}. Put the module at the same path on every machine")
        with extended(settings.root), holding_cards(settings):
            for result in supervised(settings, rerun=True)(tasks, stopper):
                queue.put((name, json.dumps(vars(result))))
    except (Stopped, SweepError) as stop:
        stopped = str(stop)
    queue.put((name, json.dumps(stopped)))


def _is_connected(client_id: str, dask_scheduler: Any) -> bool:
    return client_id in dask_scheduler.clients


class Farm:
    """A farm is the Dask workers that take part in one run."""

    def __init__(self, settings: Testbed, asked: Machine | None, warn: Callable[[str], object]) -> None:
        address, target_name = settings.scheduler, settings.target_name
        try:
            self._distributed = importlib.import_module("distributed")
        except ImportError:
            raise SweepError("--scheduler needs Dask. In the checkout: pip install '.[farm]'") from None
        try:
            self._client = self._distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError) as error:
            raise MachineError(
                f"cannot reach a Dask scheduler at {address}: {error}. Check that it is running."
            ) from None
        self._warn = warn
        self._retired: dict[str, str] = {}
        try:
            self._machines, offer = self._enlist(settings, target_name, asked)
        except BaseException:
            self.close()
            raise
        self.testbed = replace(settings, target=offer.target, machine=offer.machine, ttnn=offer.ttnn)
        self.provenance = offer.origin

    def close(self) -> None:
        with suppress(OSError):
            self._client.close(timeout=_CONNECT_SECONDS)

    def _enlist(self, settings: Testbed, target_name: str, asked: Machine | None) -> tuple[list[str], _Offer]:
        """Returns the workers that agree with most others: one run has one target, one ttnn and one environment."""
        with suppress(TimeoutError):
            self._client.wait_for_workers(1, timeout=_CONNECT_SECONDS)
        replies = self._client.run(_offer, settings, target_name, asked, current().fingerprint(), on_error="return")
        answers = dict(sorted(replies.items()))
        offers = {address: answer for address, answer in answers.items() if isinstance(answer, _Offer)}
        kinds = [_kind(offer) for offer in offers.values()]
        usual = max(kinds, key=kinds.count, default=None)
        machines: dict[str, str] = {}
        for address, answer in answers.items():
            if address not in offers:
                self._retire(address, str(answer))
            elif _kind(answer) != usual:
                self._retire(address, f"it offers {_kind(answer)}, and the others {usual}")
            elif machines.setdefault(answer.host if answer.target.uses_cards else address, address) != address:
                self._retire(address, f"another worker already has the cards of {answer.host}")
        if not machines:
            raise MachineError(f"no Dask worker can run vectors. {self._why_retired() or 'Start one on each machine.'}")
        return list(machines.values()), offers[next(iter(machines.values()))]

    def _retire(self, address: str, reason: str) -> None:
        self._retired[address] = reason
        self._warn(f"retired the machine at {address}: {reason}")

    def _why_retired(self) -> str:
        return "; ".join(dict.fromkeys(self._retired.values()))

    def engine(self, planned: int, settings: Testbed) -> Engine:
        self.testbed = settings  # a resumed run keeps the timing that it began with
        size = max(1, min(_LARGEST_BATCH, planned // (_BATCHES_PER_MACHINE * len(self._machines))))

        def engine(tasks: Iterable[Task], stopper: Stopper) -> Generator[Result, None, None]:
            try:
                yield from _Dispatch(self, iter(tasks), size, stopper).results()
            except (OSError, CancelledError) as error:
                raise Stopped(f"{Stop.BROKEN_MACHINE}: lost the Dask scheduler ({error})") from None

        return engine


def _kind(offer: _Offer) -> str:
    versions = offer.origin.versions
    software = ", ".join(filter(None, [f"ttnn {ttnn_label(versions)}", toolchain_label(versions)]))
    return f"{offer.target.name} ({offer.machine.name}) with {software} in environment {offer.origin.environment_hash}"


class _Dispatch:
    """A dispatch keeps every machine busy with one batch. What a machine leaves unanswered goes to another."""

    def __init__(self, farm: Farm, tasks: Iterator[Task], size: int, stopper: Stopper) -> None:
        self._farm, self._tasks, self._size, self._stopper = farm, tasks, size, stopper
        self._client = farm._client
        self._channel = f"cclsweep-{uuid.uuid4().hex}"
        self._queue = farm._distributed.Queue(self._channel, client=self._client)
        self._returned: deque[Task] = deque()
        self._batches: dict[str, _Batch] = {}
        self._out_of_time = False

    def results(self) -> Iterator[Result]:
        while self._hand_out():
            self._stopper.checkpoint()
            # Looked at first, so that all that a lost machine had sent is read before it is given up.
            lost = self._lost()
            for name, message in self._messages():
                yield from self._receive(name, json.loads(message))
            for address, reason in lost.items():
                self._end_batch(address, reason)
        if self._returned or next(self._tasks, None) is not None:
            everyone_retired = f"{Stop.BROKEN_MACHINE}: every machine is retired ({self._farm._why_retired()})"
            raise Stopped(Stop.BUDGET if self._out_of_time else everyone_retired)

    def _hand_out(self) -> bool:
        """Gives a batch to each idle machine, and returns whether any batch is under way."""
        ends = self._stopper.budget_ends
        left = None if ends is None else ends - time.monotonic()
        self._out_of_time |= left is not None and left <= 0
        for address in self._farm._machines:
            if address in self._batches or address in self._farm._retired or self._out_of_time:
                continue
            tasks = [self._returned.popleft() for _ in range(min(self._size, len(self._returned)))]
            if tasks := tasks or list(islice(self._tasks, self._size)):
                name = uuid.uuid4().hex
                call = partial(_run_batch, tasks, self._farm.testbed, self._channel, name, self._client.id, left)
                future = self._client.submit(call, key=f"batch-{name}", workers=[address], allow_other_workers=False)
                self._batches[address] = _Batch(future, tasks, name)
        return bool(self._batches)

    def _lost(self) -> dict[str, str]:
        alive = self._client.nthreads()
        lost = {address: "its Dask worker was lost" for address in self._batches if address not in alive}
        failed = {address: batch.future for address, batch in self._batches.items() if batch.future.status == "error"}
        return {address: repr(future.exception()) for address, future in failed.items()} | lost

    def _messages(self) -> list[tuple[str, str]]:
        messages: list[tuple[str, str]] = self._queue.get(batch=True)
        if not messages:
            time.sleep(0.05)
        return messages

    def _receive(self, name: str, message: dict[str, Any] | str) -> Iterator[Result]:
        address = next((address for address, batch in self._batches.items() if batch.name == name), None)
        if address is None:
            return  # from a machine that was given up: another has its vectors now
        if isinstance(message, str):
            self._out_of_time |= message == Stop.BUDGET
            self._end_batch(address, "" if message == Stop.BUDGET else message)
            return
        result, batch = Result(**message), self._batches[address]
        if result.status == Status.NOT_RUN:
            batch.answered.discard(result.key)
        else:
            batch.answered.add(result.key)
        yield result

    def _end_batch(self, address: str, trouble: str) -> None:
        if (batch := self._batches.pop(address, None)) is None:
            return
        batch.future.cancel()
        unanswered = [task for task in batch.tasks if task.key not in batch.answered]
        self._returned.extend(unanswered)
        if trouble or (unanswered and not self._out_of_time):
            self._farm._retire(address, trouble or "it had machine faults")
