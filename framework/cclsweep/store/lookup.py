"""Finding a vector by its id, or the start of it, with all that the two stores know of it."""

from dataclasses import asdict

from cclsweep.errors import SweepError
from cclsweep.space.values import id_prefix, plain
from cclsweep.store.database import Root
from cclsweep.store.records import Json, Result
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import StoredSuite, Vector, VectorStore


def look_up(root: Root, text: str) -> tuple[list[tuple[StoredSuite, Vector]], list[Result]]:
    """Returns where a vector is stored, and its results, oldest first. At least one of the two has something."""
    prefix = id_prefix(text)
    stored = [(suite, vector) for suite in VectorStore(root.vectors).suites() for vector in suite.find(prefix)]
    with ResultStore(root.results) as store:
        history = [result for result in store.history(prefix) if result.params]
    ids = {result.vector_id for result in history} | {vector.id for _, vector in stored}
    if not ids:
        raise SweepError(f"there is no vector {text} in the stores. `sweep results` lists ids.")
    if len(ids) > 1:
        raise SweepError(f"{text} is the start of {len(ids)} vector ids. Give more digits.")
    return stored, history


def details_of(root: Root, text: str) -> Json:
    """Returns a vector's params, marks and history, as `show --json` gives them."""
    stored, history = look_up(root, text)
    if stored:
        _, vector = stored[0]
        vector_id = vector.id
        params = plain({name: value for name, value in vector.values.items() if value is not None})
    if history:
        vector_id = history[-1].vector_id
        params = history[-1].params
    marks = [
        {
            "module": suite.module,
            "suite": suite.name,
            "machine": suite.machine,
            "mark": vector.mark.kind,
            "reason": vector.mark.reason,
            "targets": vector.mark.targets,
        }
        for suite, vector in stored
    ]
    with ResultStore(root.results) as store:
        machines = {run.id: run.machine for run in store.runs(with_pruned=True)}
    results = [asdict(result) | {"machine": machines[result.run]} for result in history]
    return {"vector_id": vector_id, "params": params, "suites": marks, "history": results}
