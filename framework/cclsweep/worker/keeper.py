"""The keeper, a process that forks the worker and sees that nothing of it outlives the runner; and the worker's loop.

The runner holds the other end of the lifeline. However the runner ends, the kernel closes that end. The keeper, which
no stuck device call can block, then kills the worker and all that the worker started.

The worker answers each request on the channel with an `Outcome`:

    (testbed, task)     Open the devices that this task needs. It is the first request.
    task                Run it.
    None                Close the devices. It is the last, and the worker then exits as any program does.

While it works, it may send a number of seconds, which renews its deadline. Before all else it sends its process id.
child.py is the runner's side.
"""

import ctypes
import faulthandler
import os
import shutil
import signal
import socket
import sys
import threading
import traceback
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import NoReturn

import psutil

from cclsweep.startup import importing

# From linux/prctl.h.
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def main() -> None:
    """Forks the worker, waits for it, kills what it left, and tells the runner how it ended."""
    channel = int(sys.argv[1])
    lifeline = socket.socket(fileno=int(sys.argv[2]))
    scratch = sys.argv[3]

    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # orphans come to the keeper, even those that left its session
    worker = os.fork()
    if worker == 0:
        lifeline.close()
        _be_the_worker(channel, scratch)
    os.close(channel)

    # A batch system signals every process of a job. The runner decides what then becomes of the worker.
    for ignored in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(ignored, signal.SIG_IGN)
    watch = threading.Thread(target=_kill_when_cut, args=(lifeline,), daemon=True)
    watch.start()
    exit_code = _wait_for(worker)

    while _kill_descendants():
        with suppress(ChildProcessError):
            os.wait()
    with suppress(OSError):
        lifeline.sendall(str(exit_code).encode())
    # Until it cuts the lifeline, the runner may be reading the worker's logs.
    watch.join()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _kill_when_cut(lifeline: socket.socket) -> None:
    with suppress(OSError):
        lifeline.recv(1)
    _kill_descendants()


def _kill_descendants() -> bool:
    """Kills every descendant, and returns whether there was any."""
    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
    return bool(descendants)


def _wait_for(worker: int) -> int:
    """Returns the worker's exit code. Orphans that end meanwhile are reaped."""
    while True:
        pid, status = os.wait()
        if pid == worker:
            return os.waitstatus_to_exitcode(status)


def _be_the_worker(channel: int, scratch: str) -> NoReturn:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(channel, False)
    try:
        has_closed = _serve(Connection(channel), scratch)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    if has_closed:
        sys.exit(0)  # ttnn stops the chips' firmware in an exit handler
    os._exit(0)  # with the devices still open, that handler can take minutes


def _serve(channel: Connection, scratch: str) -> bool:
    """Answers the runner's requests while it can, and returns whether it ended by closing the devices."""
    # Imported after the fork, so that the keeper stays small and has no threads of numpy's when it forks.
    with importing():
        from cclsweep.errors import MachineError
        from cclsweep.loading.extensions import extended
        from cclsweep.loading.guards import allow_ttnn
        from cclsweep.statuses import Status
        from cclsweep.worker import classify, evidence
        from cclsweep.worker.executors import close_executor, open_executor, run_task
        from cclsweep.worker.task import Outcome

    own_pid = os.getpid()

    def answer(outcome: Outcome) -> None:
        if os.getpid() != own_pid:
            os._exit(0)  # a fork that the vector made has come back here, and its answer would be taken for the next
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
        channel.send(outcome)

    faulthandler.enable()
    stack_file = os.open(f"{scratch}/{evidence.STACK_FILE}", os.O_WRONLY | os.O_CREAT)
    faulthandler.register(evidence.STACK_SIGNAL, stack_file)
    allow_ttnn()
    with suppress(EOFError, ConnectionError), ExitStack() as stack:
        testbed, first_task = channel.recv()
        channel.send(own_pid)  # all that has run so far is ours, so the runner blames an earlier death on nobody else
        try:
            registry = stack.enter_context(extended(testbed.root))
        except Exception as error:
            answer(classify.from_exception(error))
            return False
        if testbed.ops and testbed.ops != registry.fingerprint():
            answer(classify.stopping_the_run(MachineError("sweepconf.py or an op has changed since the run began.")))
            return False
        opened = open_executor(testbed, first_task)
        if isinstance(opened, Outcome):
            answer(opened)
            return False
        answer(Outcome(Status.PASS))

        while task := channel.recv():
            answer(run_task(opened, task, channel.send))
        failure = close_executor(opened)
        answer(failure or Outcome(Status.PASS))
        return failure is None
    return False
