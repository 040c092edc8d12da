"""Runs the real `main` in a process of its own, forked from one that has imported the package already.

Importing takes most of a short command's time, and the tests give about a thousand.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_PRELOADED = ("cli.main", "cli.terminal_project", "report.files", "project.exploring", "ccl.findings")
_context.set_forkserver_preload(["pytest", "forked", "sqlite_utils", *(f"cclsweep.{name}" for name in _PRELOADED)])


def _as_command(arguments, folder, environment, outputs):
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    tempfile.tempdir = None
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY), number)
    sys.argv = ["sweep", *arguments]
    from cclsweep.cli.main import main

    main()


def run(arguments, folder, environment, seconds):
    """Returns the exit code, the standard output and the standard error."""
    with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
        process = _context.Process(target=_as_command, args=(arguments, folder, environment, (out.name, err.name)))
        process.start()
        try:
            process.join(seconds)
        finally:
            process.kill()
        assert process.exitcode is not None, f"no end within {seconds} s"
        return process.exitcode, Path(out.name).read_text(), Path(err.name).read_text()
