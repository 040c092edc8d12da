"""This module stores suites. A large one is written by a child, while this process marks what follows."""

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
from typing import Any

from cclsweep.background import Background
from cclsweep.errors import Exit, InternalError, SweepError
from cclsweep.space.expansion import Batch
from cclsweep.startup import python_calling
from cclsweep.store.writer import Change, Header, Legend, VectorWriter

# For fewer vectors, starting the child takes longer than it saves.
_WORTH_A_CHILD = 150_000
# While the child builds an index, up to this many batches wait for it.
_MOST_WAITING = 12
# With more batches than this waiting, the child is behind, and this process hashes the next one for it.
_BEHIND = 2


class Writing:
    """A writing is the storing of one module's suites. Its changes are whole once it has been left."""

    def __init__(self, path: Path) -> None:
        # Made now, since the user's code may change the folder and sys.path.
        self._command, self._writer = python_calling(__name__, path.resolve(), uses_store=True), VectorWriter(path)
        self._child: _Child | None = None
        self.changes: dict[str, Change] = {}

    def __enter__(self) -> "Writing":
        return self

    def __exit__(self, _kind: object, error: object, _traceback: object) -> None:
        with suppress(*(SweepError,) if error else ()):
            self.here()
        if not error:
            self._writer.close()

    def write(self, header: Header, contents: Iterable[Batch | Legend], size: int) -> None:
        """Stores a whole suite of `size` vectors, now or soon."""
        if size >= _WORTH_A_CHILD and not self._child:
            self._writer.close()
            self._child = _Child(self._command)
        if not self._child:
            self.changes[header.name] = self._writer.write(header, contents)
        elif not all(map(self._child.send, chain([header], contents))):
            self.here()

    def here(self) -> VectorWriter:
        """Returns this process's writer, once any child has stored what it was sent."""
        child, self._child = self._child, None
        self.changes |= child.finish() if child else {}
        return self._writer


class ChildError(SweepError):
    """The child could not store a suite. The message names it, since the parent may have gone on to another."""

    def __init__(self, message: str, exit_code: Exit = Exit.BAD_INPUT) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class _Child:
    """A child stores each suite that it is sent whole. If its input ends within one, as after a kill, it rolls back."""

    def __init__(self, command: list[str]) -> None:
        self._answer = TemporaryFile()  # noqa: SIM115
        # In a session of its own, Ctrl-C reaches it only as the end of its input.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=self._answer, stderr=subprocess.DEVNULL, start_new_session=True
        )
        self._sender = Background()
        self._waiting: deque[Future[int]] = deque()

    def send(self, part: object) -> bool:
        """Returns False if the child has stopped."""
        assert self._process.stdin is not None
        while self._waiting and self._waiting[0].done() and not self._waiting[0].exception():
            self._waiting.popleft()
        if isinstance(part, Batch):
            part = part.compact(hashed=len(self._waiting) > _BEHIND)
        self._waiting.append(self._sender.submit(self._process.stdin.write, pickle.dumps(part)))
        return len(self._waiting) <= _MOST_WAITING or not self._waiting.popleft().exception()

    def finish(self) -> dict[str, Change]:
        """Returns what each suite changed, or raises what stopped the child."""
        self._sender.shutdown()
        self._process.communicate()
        with self._answer:
            self._answer.seek(0)
            data = self._answer.read()
        if self._process.returncode or not data:
            raise InternalError(f"the child that stores vectors ended with status {self._process.returncode}")
        answer: dict[str, Change] | SweepError = pickle.loads(data)
        if isinstance(answer, SweepError):
            raise answer if isinstance(answer, InternalError) else ChildError(str(answer), answer.exit_code)
        return answer


def _received() -> Iterator[Any]:
    """Yields one suite's parts, its legend last."""
    while True:
        yield (part := pickle.load(sys.stdin.buffer))
        if isinstance(part, Legend):
            return


def main() -> None:
    """Stores the suites that come on standard input, and answers with their changes, or with an error."""
    changes: dict[str, Change] = {}
    answer: object = changes
    try:
        writer = VectorWriter(Path(sys.argv[1]))
        with suppress(EOFError, pickle.UnpicklingError):
            while header := next(parts := _received()):
                changes[header.name] = writer.write(header, parts)
        writer.close()
    except SweepError as error:
        answer = type(error)(f"{header.label}: {error}")
    except Exception:
        answer = InternalError(traceback.format_exc())
    sys.stdout.buffer.write(pickle.dumps(answer))
    sys.stdout.flush()
    os._exit(0)  # the parent is waiting, and there is nothing left to tidy
