"""The subject of `shrink` or `repro`: a collective case that is asked for by its id, with how it last failed."""

from typing import NamedTuple

from cclsweep.cases.derived import Resolved, values_of
from cclsweep.errors import SweepError
from cclsweep.machines.machine import T3000
from cclsweep.space.values import Values
from cclsweep.store.database import Root
from cclsweep.store.lookup import look_up
from cclsweep.store.nights import History
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import COLLECTIVE

# A vector that has left its suite is known only by its params, and every collective's have these.
_PARAMS_OF_A_COLLECTIVE = {"op", "fabric", "api"}


class Subject(NamedTuple):
    """A collective case that the stores know."""

    vector_id: str
    values: Values
    # Its latest failure, or else its latest result; and the run of that.
    result: Result | None = None
    run: Run | None = None

    @property
    def earlier(self) -> list["Subject"]:
        """The cases that must run on the same cache before it fails."""
        if not (self.result and self.result.after):
            return []
        return [Subject(before["vector_id"], values_of(before["params"])) for before in self.result.after]

    @property
    def wants_fast_dispatch(self) -> bool:
        """Whether it, or a case that must run before it, needs fast dispatch. That is so on any machine or on none."""
        return any(Resolved(case.values, T3000)["_wants_fast_dispatch"] for case in [*self.earlier, self])


def find_subject(root: Root, text: str) -> Subject:
    """Returns the case whose id starts with some digits."""
    stored, history = look_up(root, text)
    if stored:
        suite, vector = stored[0]
        is_collective = suite.kind == COLLECTIVE
        vector_id = vector.id
        values = vector.values
    else:
        is_collective = set(history[0].params) >= _PARAMS_OF_A_COLLECTIVE
        vector_id = history[0].vector_id
        values = history[-1].params
    if not is_collective:
        raise SweepError(
            f"vector {text} is run by its module's own function, so it is no collective case. Use run --vector."
        )
    if not history:
        return Subject(vector_id, values_of(values))
    failures = [result for result in history if result.signature]
    result = (failures or history)[-1]
    with ResultStore(root.results) as store:
        return Subject(vector_id, values_of(values), result, History(store).run(str(result.run)))
