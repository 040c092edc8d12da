"""Storing a module's suites on two cores: a child process writes a large suite, while this one marks what follows.

The parent pickles each suite's facts, batches and metadata to the child's standard input. The child stores each suite
in one transaction. If its input ends within a suite, as after a kill, it rolls that one back. At the end it answers on
its standard output with what it stored, or with the error that stopped it.

Either process can hash a batch's ids. The child does, unless it has fallen behind.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

from cclsweep.background import Background
from cclsweep.errors import Exit, InternalError, SweepError
from cclsweep.space.expansion import Batch
from cclsweep.startup import python_calling
from cclsweep.store.vectors import SuiteFacts
from cclsweep.store.writer import Change, Metadata, VectorWriter

# By a suite's name, the number that it was stored under and what changed.
Written = dict[str, tuple[int, Change]]

# For fewer vectors, starting the child takes longer than it saves.
_WORTH_A_CHILD = 150_000
# While the child builds an index, up to this many batches wait for it.
_MOST_WAITING = 12
# With more batches than this waiting, the child is behind, and this process hashes the next one for it.
_BEHIND = 6


class ChildError(SweepError):
    """The child could not store a suite. The message names it, since the parent may have gone on to another."""

    def __init__(self, message: str, exit_code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class ParallelWriter:
    """Stores the suites of one module, through a child once one is large. `written` is whole after its block."""

    def __init__(self, path: Path) -> None:
        # Made now, since the user's code may change the folder and sys.path.
        self._command = python_calling(__name__, path.resolve(), uses_store=True)
        self._writer = VectorWriter(path)
        self._child: _Child | None = None
        self.written: Written = {}

    def __enter__(self) -> "ParallelWriter":
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        if error:
            with suppress(SweepError):  # The first error is the one to report.
                self._wait_for_child()
            return
        self._wait_for_child()
        self._writer.close()

    def write(self, suite: SuiteFacts, parts: Iterable[Batch | Metadata], size: int) -> None:
        """Stores a whole suite of `size` vectors, now or soon."""
        if self._child is None and size >= _WORTH_A_CHILD:
            self._writer.close()
            self._child = _Child(self._command)
        if self._child is None:
            self.written[suite.name] = self._writer.write(suite, parts)
            return
        for part in chain([suite.facts], parts):
            if not self._child.send(part):
                self._wait_for_child()  # It raises what stopped the child.
                return

    def in_this_process(self) -> VectorWriter:
        """Returns this process's own writer, once any child has stored what it was sent."""
        self._wait_for_child()
        return self._writer

    def _wait_for_child(self) -> None:
        child = self._child
        if child is not None:
            self._child = None
            self.written |= child.finish()


class _Child:
    """The parent's end of a child that stores suites."""

    def __init__(self, command: list[str]) -> None:
        self._answer = TemporaryFile()  # noqa: SIM115 - `finish` closes it
        # In a session of its own, Ctrl-C reaches it only as the end of its input.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=self._answer, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self._sender = Background()
        # The writes to its input, oldest first, that are not known to have succeeded.
        self._waiting: deque[Future[int]] = deque()

    def send(self, part: object) -> bool:
        """Queues a part, and waits only if the queue is full. It returns False if the child has stopped."""
        assert self._process.stdin is not None
        while self._waiting and self._waiting[0].done() and not self._waiting[0].exception():
            self._waiting.popleft()
        if isinstance(part, Batch):
            part = part.compact(hashed=len(self._waiting) > _BEHIND)
        self._waiting.append(self._sender.submit(self._process.stdin.write, pickle.dumps(part)))
        if len(self._waiting) <= _MOST_WAITING:
            return True
        return self._waiting.popleft().exception() is None

    def finish(self) -> Written:
        """Ends the child's input. It returns what was stored, or raises what stopped the child."""
        self._sender.shutdown()
        self._process.communicate()
        with self._answer:
            self._answer.seek(0)
            data = self._answer.read()
        if self._process.returncode or not data:
            raise InternalError(f"the child that stores vectors ended with status {self._process.returncode}")
        answer: Written | SweepError = pickle.loads(data)
        if isinstance(answer, InternalError):
            raise answer
        if isinstance(answer, SweepError):
            raise ChildError(str(answer), answer.exit_code)
        return answer


def main() -> None:
    """Runs the child."""
    answer: Written | SweepError
    try:
        answer = _store_input(VectorWriter(Path(sys.argv[1])))
    except SweepError as error:
        answer = error
    except Exception:
        answer = InternalError(traceback.format_exc())
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.flush()
    os._exit(0)  # The parent is waiting, and there is nothing left to tidy.


def _store_input(writer: VectorWriter) -> Written:
    written: Written = {}
    with suppress(EOFError, pickle.UnpicklingError):  # The input has ended, between two suites or within one.
        while True:
            suite: SuiteFacts = pickle.load(sys.stdin.buffer)
            try:
                written[suite.name] = writer.write(suite, _parts_of_one_suite())
            except SweepError as error:
                raise type(error)(f"{suite.label}: {error}") from None
    writer.close()
    return written


def _parts_of_one_suite() -> Iterator[Batch | Metadata]:
    while True:
        part = pickle.load(sys.stdin.buffer)
        yield part
        if isinstance(part, Metadata):
            return
