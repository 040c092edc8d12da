"""How many faults that nobody chose the shipped suites catch, and how soon. It needs `sweep setup`.

Each mutant is one changed token in a copy of one reached kernel (_mutation.py). Its seed picks an op, then one of that
op's kernels, then a kind of change, and then a place. `sweep run --changed` runs on the simulator until a vector fails.
That vector must then pass on the unchanged kernel, or it proves nothing. A mutant that does not compile is not counted.

A survivor is a hole in the suites, unless equivalent_mutants.toml says why no vector could catch it. A mutant takes a
minute or two of one core, so by default only a few are run:

    python benchmarks/mutants.py --seeds 0:100 --machine n150x4
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from random import Random
from typing import NamedTuple

from _measure import finish, goal
from _mutation import KINDS, Mutation, mutations
from msgspec import toml

from cclsweep import Project
from cclsweep.errors import NothingToRun
from cclsweep.statuses import FAILING, Status
from cclsweep.store.records import Json
from cclsweep.targets.catalog import TTSIM, obstacle
from cclsweep.targets.runtime_root import entries_of, write_root
from cclsweep.targets.ttnn_build import RUNTIME_ROOT, kernel_sources

OPERATIONS = "ttnn/cpp/ttnn/operations"
COLLECTIVES = ("ccl", "experimental/ccl", "point_to_point")
EQUIVALENT = Path(__file__).with_name("equivalent_mutants.toml")
# Most mutants that hang do so on their first vector, which is small.
CALL_SECONDS = 20
DOES_NOT_COMPILE = "build failed"
# Under --changed, a kernel that the simulator refuses to go on with makes the run red too.
RED = (*FAILING, Status.UNSUPPORTED)


class Mutant(NamedTuple):
    kernel: Path
    source: str
    mutation: Mutation

    @property
    def name(self) -> str:
        """What it is, in words that stay the same whichever kernels are reached."""
        mutation = self.mutation
        column = mutation.start - self.source.rfind("\n", 0, mutation.start)
        place = f"{op_of(str(self.kernel))}/{self.kernel.name}:{mutation.line_in(self.source)}:{column}"
        return f"{place} {mutation.before} to {mutation.after}"


def op_of(kernel: str) -> str:
    return kernel.partition("/device/")[0].rpartition("/")[2]


def copy_kernels(folder: Path) -> Path:
    """Returns a runtime root in a folder, whose collectives are copies. The rest is links."""
    root = folder / "ttnn"
    original = kernel_sources()
    assert original is not None
    # One that is left from before may still hold a mutant.
    shutil.rmtree(root, ignore_errors=True)
    names = [f"{OPERATIONS}/{name}" for name in COLLECTIVES]
    write_root(root, entries_of(original, dict.fromkeys(names, "")))
    for name in names:
        (root / name).unlink()
        shutil.copytree(original / name, root / name)
    return root


def draw(seed: int, kernels: list[str], root: Path) -> Mutant:
    dice = Random(seed)
    by_op = defaultdict(list)
    for kernel in sorted(kernels):
        by_op[op_of(kernel)].append(kernel)
    while True:
        path = root / dice.choice(by_op[dice.choice(sorted(by_op))])
        source = path.read_text()
        kind = dice.choice(KINDS)
        if of_kind := [mutation for mutation in mutations(source) if mutation.kind == kind]:
            return Mutant(path, source, dice.choice(of_kind))


class Bench:
    """A project on the simulator, which forgets its results between mutants."""

    def __init__(self, folder: Path, machine: str, most_vectors: int) -> None:
        self.project = Project(folder / "project")
        self._options = ["--target", "ttsim", "--machine", machine, "--timeout", str(CALL_SECONDS)]
        self._most_vectors = most_vectors
        # By id, whether a vector passes on the unchanged kernels.
        self._is_sound: dict[str, bool] = {}

    def fate(self, mutant: Mutant) -> tuple[str, int]:
        """Returns "killed", "survived" or "does not compile", with the number of vectors that ran."""
        while True:
            mutant.kernel.write_text(mutant.mutation.applied(mutant.source))
            try:
                results = self._until_a_failure("--changed", str(mutant.kernel), "--sample", str(self._most_vectors))
            finally:
                mutant.kernel.write_text(mutant.source)
            if not self._is_failure(results[-1]):
                return "survived", len(results)
            if DOES_NOT_COMPILE in results[-1]["message"]:
                return "does not compile", len(results)
            if self._passes_unchanged(results[-1]):
                return f"killed ({results[-1]['status']})", len(results)

    def _is_failure(self, result: Json) -> bool:
        return result["status"] in RED and self._is_sound.get(result["vector_id"], True)

    def _passes_unchanged(self, failure: Json) -> bool:
        vector_id = failure["vector_id"]
        if vector_id not in self._is_sound:
            (result,) = self._until_a_failure(failure["module"], "--suite", failure["suite"], "--vector", vector_id)
            self._is_sound[vector_id] = result["status"] not in RED
        return self._is_sound[vector_id]

    def _until_a_failure(self, *selection: str) -> list[Json]:
        """Returns the results of a run, in order, up to its first failure."""
        shutil.rmtree(self.project.root / "results", ignore_errors=True)
        command = [sys.executable, "-m", "cclsweep", "--root", str(self.project.root), "run", *selection]
        with (
            tempfile.TemporaryFile("w+") as said,
            subprocess.Popen([*command, *self._options], stdout=said, stderr=said) as run,
        ):
            while run.poll() is None and not any(map(self._is_failure, self._results())):
                time.sleep(1)
            run.terminate()
            run.wait()
            results = self._results()
            if not results:
                said.seek(0)
                sys.exit(f"nothing ran:\n{said.read()}")
        failures = [place for place, result in enumerate(results) if self._is_failure(result)]
        return results[: failures[0] + 1] if failures else results

    def _results(self) -> list[Json]:
        try:
            results = self.project.results()
        except NothingToRun:
            return []
        return sorted((row for row in results if row["status"] != "not_run"), key=lambda row: row["started"])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:5", help="FIRST:END, or a list such as 3,17")
    parser.add_argument("--machine", default="t3000")
    parser.add_argument("--vectors", type=int, default=32, help="the most that each mutant gets")
    parser.add_argument("--folder", type=Path, help="keep the copy here, so that its kernels are compiled only once")
    return parser.parse_args()


def main() -> None:
    given = parse_arguments()
    if problem := obstacle(TTSIM):
        print(f"skipped: {problem}")
        return
    first, is_range, end = given.seeds.partition(":")
    seeds = range(int(first), int(end)) if is_range else json.loads(f"[{given.seeds}]")
    equivalent = toml.decode(EQUIVALENT.read_text(), type=dict[str, str])
    to_kill = []
    survivors = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = (given.folder or Path(scratch)).absolute()
        root = copy_kernels(folder)
        os.environ[RUNTIME_ROOT] = str(root)
        bench = Bench(folder, given.machine, given.vectors)
        reached = bench.project.kernels(target="ttsim", machine=given.machine).reached
        for seed in seeds:
            mutant = draw(seed, [kernel["file"] for kernel in reached], root)
            fate, vectors = ("equivalent", 0) if mutant.name in equivalent else bench.fate(mutant)
            print(f"{seed:4}  {fate:18}  {vectors:3} vectors  {mutant.name}", flush=True)
            survivors += fate == "survived"
            if fate.startswith("killed"):
                to_kill.append(vectors)
    if to_kill or survivors:
        goal("the share of mutants that were killed", len(to_kill) / (len(to_kill) + survivors), at_least=0.9)
    if to_kill:
        goal("the median number of vectors to the first failure", statistics.median(to_kill), at_most=5)
    finish()


main()
