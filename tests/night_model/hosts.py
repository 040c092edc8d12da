"""A host: one root with its files, and the commands that run in it, each a real `Project.run` in a forked child."""

import contextlib
import gc
import json
import os
import socket
import sqlite3
import tempfile
import traceback

from cclsweep import Project, SweepError
from night_model import probe
from night_model.model import MARKED, Source, Store

MODULES = ("m", "n")
# By how much each host's clock is wrong, in seconds.
CLOCKS = {"a": 0, "b": 3600, "c": -365 * 86400}
_RAISED = 99

# An import would make the probe one of the module's helpers.
_PROBE = "import sys\nprobe = sys.modules['night_model.probe'].current\n"
_MODULE = """
import json, os
from pathlib import Path
from cclsweep import Suite, invalid, known_failure
import _{name}_helper as helper
probe.reach("loading")
{trouble}
def read(what):
    return json.loads(Path(__file__).with_name("{name}_" + what + ".txt").read_text())
def run(x):
    return probe.call(x, helper, Path(__file__).with_name("{name}_bad_data.txt"))
rules = [invalid("skipped", when=lambda x: x in read("skipped") or (x > 0 and "QUICK" in os.environ))]
if {mark!r}:
    rules.append(known_failure({mark!r}, matching="wrong data", when=lambda x: x in {marked}, strict=False))
s = Suite("s", dict(first=[0], x=lambda first: list(range(first, read("size")))), rules=rules, run=run)
"""
# A module of the same name and vectors, in another folder. It tests nothing.
_NAMESAKE = """
from cclsweep import Suite
s = Suite("s", dict(first=[0], x=range(8)), run=lambda x: None)
"""


class Host:
    def __init__(self, name, path):
        self.name = name
        self.path = path
        self.project = Project(path)
        self.file = path / "results/results.db"
        self.model = Store(name)
        self.sources = {}
        self.last_command = None
        (path / "sweeps").mkdir(parents=True)
        (path / "elsewhere").mkdir()
        (path / "sweepconf.py").write_text(f"{_PROBE}if probe: probe.reach('conf')")
        for module in MODULES:
            (path / f"elsewhere/{module}.py").write_text(_NAMESAKE)
            self.write(module, Source())

    def write(self, module, source):
        """Makes a module's files those of a version. Only those that differ are touched."""
        self.sources[module] = source
        texts = {
            f"{module}.py": _PROBE + _MODULE.format(name=module, marked=MARKED, **source._asdict()),
            f"_{module}_helper.py": f"FAILING = {source.failing}\nSLOW = {source.slow}\n",
        }
        for what in ("size", "skipped", "bad_data"):
            texts[f"{module}_{what}.txt"] = json.dumps(getattr(source, what))
        for name, text in texts.items():
            file = self.path / "sweeps" / name
            if not file.exists() or file.read_text() != text:
                file.write_text(text)

    def fork(self, module, journal, strike=None, environment=(), **options):
        """Starts a `run`, and returns its process id."""
        child = os.fork()
        if child:
            return child
        gc.disable()  # A collection would copy every page that the child shares.
        code = _RAISED
        try:
            os.environ.update(environment)
            tempfile.tempdir = str(self.path.parent)
            probe.current = probe.Probe(journal, strike)
            probe.current.take_over_clocks()
            code = self.project.run(module, target="emulator", in_process=True, **options).exit_code
        except SweepError as error:
            code = error.exit_code
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(code)

    def sql(self, query, *values):
        with contextlib.closing(sqlite3.connect(self.file)) as connection, connection:
            return connection.execute(query, values).fetchall()

    def places(self):
        return dict(self.sql("SELECT uid, sequence FROM runs WHERE NOT is_pruned")) if self.file.exists() else {}

    def statuses(self):
        query = """SELECT uid, json_extract(params, '$.x'), status FROM results JOIN runs ON runs.id = run
                   WHERE status != 'not_run' AND NOT is_pruned"""
        return {(uid, x): status for uid, x, status in self.sql(query)}

    def disguise(self):
        """Gives what has just been stored this host's name and clock, in place of the real ones."""
        real = socket.gethostname()
        self.sql("UPDATE results SET host = ? WHERE host = ?", self.name, real)
        self.sql("UPDATE runs SET host = ?, started = started + ? WHERE host = ?", self.name, CLOCKS[self.name], real)


def wait_for(child):
    """Returns a command's exit code, or minus the signal that ended it. None if it has only paused."""
    status = os.waitpid(child, os.WUNTRACED)[1]
    if os.WIFSTOPPED(status):
        return None
    code = os.waitstatus_to_exitcode(status)
    assert code != _RAISED, "cclsweep raised"
    return code


def read_journal(journal, source):
    """Yields each vector that a command ran, with the version that it used. `source` is what the command began with."""
    for line in journal.read_text().splitlines() if journal.exists() else []:
        x, failing, slow, bad_data = json.loads(line)
        yield x, source._replace(failing=tuple(failing), slow=tuple(slow), bad_data=tuple(bad_data))
