"""`sweep run` on the mock, against a bare ttnn loop over the same cases."""

import importlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from _measure import finish, goal, sweep

from cclsweep.cases.derived import case_of, values_of
from cclsweep.cases.op import Operands
from cclsweep.machines.machine import T3000
from cclsweep.statuses import Status
from cclsweep.store.results import ResultStore
from cclsweep.targets import ttnn_objects as objects
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.call import MOCK_FILL_ELEMENTS


def bare_loop(all_values: list[dict[str, Any]]) -> None:
    """One mesh. For each case: one input, the compile call and one more. Nothing is checked or stored."""
    ttnn = importlib.import_module("ttnn")
    cases = [case_of(values, T3000) for values in all_values]
    placement = cases[0].placement
    objects.set_fabric(ttnn, placement)
    parent = objects.open_parent(ttnn, placement, with_trace=False)
    mesh = objects.cut_block(ttnn, parent, placement)
    objects.unfold(ttnn, mesh, placement)
    semaphores = [objects.semaphore(ttnn, mesh, cases[0]) for _ in range(3)]
    for case in cases:
        spec, memory = case.source, objects.memory_config(ttnn, case.source.memory)
        if spec.elements * case.mesh_size <= MOCK_FILL_ELEMENTS:  # as the runner does, so that it gains nothing by it
            ones = np.ones((case.mesh_size * spec.shape[0], *spec.shape[1:]), np.float32)
            tensor = ttnn.to_device(objects.host_tensor(ttnn, mesh, spec, ones), mesh, memory_config=memory)
        else:
            kind = objects.dtype_and_layout(ttnn, spec)
            tensor = ttnn.allocate_tensor_on_device(ttnn.Shape(list(spec.shape)), *kind, mesh, memory)
        for _ in range(2):
            case.call(ttnn, Operands(tensor, objects.memory_config(ttnn, case.result.memory), semaphores))
            ttnn.synchronize_device(mesh)
        del tensor
    os._exit(0)


def main(root: Path) -> None:
    sweep(root, "generate", "all_gather", "--suite", "sharded")
    ours = sweep(root, "run", "all_gather", "--suite", "sharded", "--sample", 1000, "--target", "mock").seconds
    by_mesh = defaultdict(list)
    with ResultStore(root / "results/results.db") as store:
        for result in store.results(store.runs()[-1:], [Status.ACCEPTED]):
            values = values_of(result.params)
            by_mesh[case_of(values, T3000).placement].append(values)
    start = time.perf_counter()
    for cases in by_mesh.values():
        with tempfile.TemporaryDirectory() as scratch:
            environment = worker_environment(Testbed(TARGETS["mock"]), Path(scratch))
            subprocess.run([sys.executable, __file__, "bare"], input=pickle.dumps(cases), env=environment, check=True)
    bare = time.perf_counter() - start
    print(f"{sum(map(len, by_mesh.values())):,} cases: {ours:.1f} s, and {bare:.1f} s bare")
    goal("a run over a bare loop", ours / bare, at_most=1.25)
    finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        bare_loop(pickle.load(sys.stdin.buffer))
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
