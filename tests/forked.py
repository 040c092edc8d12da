"""Starts the command, and the children that it starts, by forking a server that has imported the package already.

Importing takes most of a short process's time, and the tests start some thousands. Each is still a process of its own,
runs the real code, and inherits nothing from its starter but what `Popen` gives it. All have the server's hash seed.
The installed `sweep` is a fresh interpreter, and so is a process with a `preexec_fn`, or with a variable that Python
reads as it starts.

As a program, this file stands in for `sweep` in a shell script. So it imports little, and nothing of the package.
"""

import os
import pickle
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

_COMMAND = "import sys; sys.argv[0] = 'sweep'; from cclsweep.cli.main import main; main()"
_MODULE = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), None, '__main__')"
_OUR_CHILD = "import sys, json; sys.path[:] = "
SWEEP = (sys.executable, "-c", _COMMAND)
# This is `python -m`, which also finds the modules of this folder.
RUN_MODULE = (sys.executable, "-c", _MODULE, __file__.removesuffix("/forked.py"))
Fresh = subprocess.Popen


def _start_up_variables(environment):
    names = (name for name in environment if name.startswith(("PYTHON", "LANG", "LC_", "LD_")))
    return {name: environment[name] for name in names if name != "PYTHONUNBUFFERED"}  # a fork applies that itself


class Popen(Fresh):
    """This asks the server for a process of cclsweep's, and starts any other as usual."""

    address, served_variables = None, None
    _is_forked = False

    def _execute_child(self, args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *others):
        environment = dict(os.environ if env is None else env)
        is_ours = list(args[:2]) == [sys.executable, "-c"] and args[2].startswith((_COMMAND, _MODULE, _OUR_CHILD))
        if not is_ours or preexec_fn or _start_up_variables(environment) != self.served_variables:
            return super()._execute_child(args, executable, preexec_fn, close_fds, pass_fds, cwd, env, *others)
        pipes, has_own_session = others[3:9], others[14]
        given = (pipes[0], pipes[3], pipes[5])
        files = {number: number if file == -1 else file for number, file in enumerate(given)}
        files |= {number: number for number in pass_fds}
        start = (args[2:], os.path.realpath(cwd or "."), environment, list(files), has_own_session)
        self.pid, self._is_forked = self._ask(start, files.values()), True
        return self._close_pipe_fds(*pipes)

    def _ask(self, request, files=()):
        with socket.socket(socket.AF_UNIX) as server:
            server.connect(self.address)
            socket.send_fds(server, [b"."], list(files))
            server.sendall(pickle.dumps(request))
            return pickle.loads(server.recv(100))

    def poll(self):
        if self._is_forked and self.returncode is None:
            self.returncode = self._ask(self.pid)
        return self.returncode if self._is_forked else super().poll()

    def wait(self, timeout=None):
        if not self._is_forked:
            return super().wait(timeout)
        start = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() > start + timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(min(0.005 + (time.monotonic() - start) / 50, 0.05))
        return self.returncode


def use(address):
    """Makes this process get cclsweep's children from a server."""
    Popen.address, Popen.served_variables, subprocess.Popen = address, _start_up_variables(os.environ), Popen


@contextmanager
def serving(folder):
    """Keeps a server for a block, and writes the stand-in for `sweep` in a folder. The server ends with its input."""
    use(f"{folder}/socket")
    (folder / "sweep").write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "{__file__}" "{Popen.address}" "$@"\n')
    (folder / "sweep").chmod(0o755)
    start = [sys.executable, __file__.replace("forked.py", "fork_server.py"), Popen.address]
    try:
        with Fresh(start, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            assert server.stdout.readline(), "the server did not start"
            yield
    finally:
        subprocess.Popen = Fresh


if __name__ == "__main__":
    use(sys.argv[1])
    sys.exit(Popen([*SWEEP, *sys.argv[2:]]).wait())
