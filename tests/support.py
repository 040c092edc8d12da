"""Drives the real command in a folder of its own."""

import json
import os
import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import closing
from pathlib import Path

import psutil

import forked
from cclsweep.loading.declarations import native_suites
from cclsweep.loading.modules import loading
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.marks.collective import mark_of
from cclsweep.space.expansion import Expansion
from cclsweep.space.values import id_to_text

REPOSITORY = Path(__file__).parent.parent
SWEEP = str(Path(sys.executable).with_name("sweep"))
EMULATOR, MOCK = ("--target", "emulator"), ("--target", "mock")

# A tt-metal module with no device. `body` is the inside of run, which sees the axes and `note`.
MODULE = """
import os, signal, subprocess, sys, time
from pathlib import Path

parameters = {parameters}
{extra}

def mesh_device_fixture():
    yield None, "no device"

def note(text):
    with open("calls.log", "a") as log:
        print(text, file=log)

def run({arguments}, *, device):
{body}
    return True, ""
"""


class Project:
    def __init__(self, path):
        self.path = path
        self.temporary = path.with_name(f"{path.name}-tmp")
        self.environment = {"TMPDIR": str(self.temporary)}
        self._started = []
        for folder in (path, self.temporary):
            folder.mkdir(parents=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.communicate()

    def env(self, extra=None):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TT_", "SWEEP_"))}
        return inherited | self.environment | (extra or {})

    def start(self, *arguments, env=None, program=forked.SWEEP, **how):
        process = subprocess.Popen(
            [*([program] if isinstance(program, str) else program), *map(str, arguments)],
            cwd=self.path,
            env=self.env(env),
            stdin=subprocess.DEVNULL,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | how,
        )
        self._started.append(process)
        return process

    def __call__(self, *arguments, code=0, env=None, **how):
        process = self.start(*arguments, env=env, **how)
        (out, err), status = process.communicate(timeout=400), process.returncode
        self._started.remove(process)
        assert code is None or status == code, f"exit {status}\n{out}\n{err}"
        assert "Traceback (most recent" not in err, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def json(self, *arguments, **how):
        return json.loads(self(*arguments, "--json", **how).stdout)

    def error(self, *arguments, code=2, **how):
        return self(*arguments, code=code, **how).stderr

    def results(self, *arguments):
        return [json.loads(line) for line in self("results", *arguments, "--format", "jsonl").stdout.splitlines()]

    def by(self, axis, *arguments):
        return {row["params"][axis]: row for row in self.results(*arguments)}

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def suite(self, declaration, name="mine"):
        return self.write(f"sweeps/{name}.py", "from cclsweep import *\n" + textwrap.dedent(declaration))

    def module(self, axes, body="pass", extra="", name="mod", suite="main"):
        text = MODULE.format(
            parameters=repr({suite: axes}),
            extra=textwrap.dedent(extra),
            arguments=", ".join(axes),
            body=textwrap.indent(textwrap.dedent(body), "    "),
        )
        return self.write(f"sweeps/{name}.py", text)

    def calls(self):
        log = self.path / "calls.log"
        return log.read_text().splitlines() if log.exists() else []

    def sql(self, store, query, *values):
        with closing(sqlite3.connect(self.path / store / f"{store}.db")) as connection, connection:
            return connection.execute(query, values).fetchall()


def anything():
    pass


def expand(suite):
    """Returns each vector's id, values and mark."""
    made = Expansion(suite._space(T3000))
    batches = list(made)
    return [
        (
            id_to_text(int(batch.ids[row])),
            {
                name: made.dictionaries[name].values[codes[row]]
                for name, codes in zip(made.space.names, batch.codes, strict=True)
            },
            made.marker.marks[batch.marks[row]],
        )
        for batch in batches
        for row in range(len(batch.ids))
    ]


def wait_until(condition, seconds=60, every=0.02):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(every)
    return found


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def smoke_case(op):
    """Returns the first vector of an op's `smoke` that a T3000 can run, or else a Galaxy, and that machine."""
    with loading(REPOSITORY / f"sweeps/{op.removeprefix('line_')}.py") as module:
        vectors = [values for _, values, _ in expand(native_suites(module)["smoke"]) if values["op"] == op]
    for machine in (T3000, MACHINES["galaxy"]):
        for values in vectors:
            if mark_of(values, machine).kind not in ("invalid", "quarantine"):
                return values, machine
    raise AssertionError(f"no vector of {op}'s smoke can run")
