"""This module finds a vector by its id, or the start of it, in both stores."""

from cclsweep.errors import SweepError
from cclsweep.space.values import id_prefix
from cclsweep.store.database import Root
from cclsweep.store.records import Result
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
