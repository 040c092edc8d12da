"""This is the server behind `forked`. It imports the package once, and forks a process for each request."""

import atexit
import fcntl
import importlib
import io
import os
import pickle
import select
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress

import forked
from cclsweep.startup import importing, without_pandas

_PRELOADED = (
    *("cli.main", "cli.terminal_project", "render.files", "project.exploring", "marks.findings", "suite"),
    *("worker.keeper", "worker.executors"),
)
_MOST_FILES, _ABOVE_ANY_PASSED = 16, 900


def preload():
    with importing():
        without_pandas()
        for name in _PRELOADED:
            importlib.import_module(f"cclsweep.{name}")
        from cclsweep.loading.extensions import extended
        from cclsweep.render.dashboard import template

        with extended(None):  # this looks for entry points, once
            pass
        jinja = template().environment
        for name in jinja.list_templates(["html"]):
            jinja.get_template(name)


def reopened(stream):
    """Returns stdout or stderr, buffered as Python would have it in this environment."""
    is_raw = bool(os.environ.get("PYTHONUNBUFFERED"))
    file = open(stream.fileno(), "wb", buffering=0 if is_raw else -1, closefd=False)  # noqa: SIM115
    by_line = not is_raw and (stream is sys.stderr or file.isatty())
    return io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=by_line, write_through=is_raw)


def become(files, arguments, folder, environment, numbers, has_own_session):
    """Does what `python -c` would, in a process that has just been forked."""
    if has_own_session:
        os.setsid()
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, _ABOVE_ANY_PASSED) for file in files]
    os.closerange(3, _ABOVE_ANY_PASSED)
    for file, number in zip(moved, numbers, strict=True):
        os.dup2(file, number)
        os.close(file)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__ = reopened(sys.stdout), reopened(sys.stderr)
    tempfile.tempdir = None
    sys.argv = ["-c", *arguments[1:]]
    exec(arguments[0], {"__name__": "__main__"})


def live_and_exit(*start):
    code = 0
    try:
        become(*start)
    except SystemExit as end:
        code = end.code or 0
        if isinstance(code, str):
            print(code, file=sys.stderr)
            code = 1
    except BaseException:
        traceback.print_exc()
        code = 1
    # This is how Python ends, less the freeing of every module, which is slow.
    threading._shutdown()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)


def answer(client, listener):
    """Answers a start with the new process's id, and an id with its exit code, or None."""
    files = socket.recv_fds(client, 1, _MOST_FILES)[1]
    with client.makefile("rb") as stream:
        request = pickle.load(stream)
    if isinstance(request, int):
        has_ended, status = os.waitpid(request, os.WNOHANG)
        reply = os.waitstatus_to_exitcode(status) if has_ended else None
    elif not (reply := os.fork()):
        client.close(), listener.close()
        live_and_exit(files, *request)
    for file in files:
        os.close(file)
    client.sendall(pickle.dumps(reply))


def serve(address):
    del sys.path[0]
    preload()
    forked.use(address)
    listener = socket.create_server(address, family=socket.AF_UNIX)
    print("ready", flush=True)
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        # A test may kill a process while it asks.
        with listener.accept()[0] as client, suppress(ConnectionError, EOFError):
            answer(client, listener)


if __name__ == "__main__":
    serve(sys.argv[1])
