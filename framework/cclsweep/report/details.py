"""This module gathers all that the stores know about one vector."""

from cclsweep.space.values import plain
from cclsweep.store.database import Root
from cclsweep.store.lookup import look_up
from cclsweep.store.records import Json


def details_of(root: Root, text: str) -> Json:
    """Returns a vector's params, marks and history, as `show --json` gives them."""
    stored, history = look_up(root, text)
    declared = {name: value for name, value in stored[0][1].values.items() if value is not None} if stored else {}
    marks = [
        {"module": suite.module, "suite": suite.name, "machine": suite.machine}
        | {"mark": vector.mark.kind, "reason": vector.mark.reason}
        for suite, vector in stored
    ]
    return {
        "vector_id": stored[0][1].id if stored else history[0].vector_id,
        "params": history[-1].params if history else plain(declared),
        "suites": marks,
        "history": [vars(result) for result in history],
    }
