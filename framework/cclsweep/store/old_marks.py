"""New failures under old marks. A mark does not excuse a vector that passed under it on its last judged night.

The mark was there and the vector passed, so something has changed since, and the mark does not describe that. The rule
is applied as a result is recorded, and again as it is merged, since the host that ran it may have had no history.
"""

from collections.abc import Sequence
from dataclasses import replace

from cclsweep import statuses
from cclsweep.statuses import Status
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore


def unless_it_passed(result: Result, run: Run, store: ResultStore, earlier: Sequence[Run]) -> Result:
    """Returns a result of some run, with its real status if it is an `xfail` that the `earlier` runs show to be new."""
    if not (result.status is Status.XFAIL and result.marks):
        return result
    last = _last_judged(result, run, store, earlier)
    if not (last and last.status in statuses.CLEAN and set(last.marks or []) & set(result.marks)):
        return result
    message = f"{result.message}\nbut it passed under that mark in run {last.run}, so this failure is new"
    return replace(result, status=Status(result.signature.partition(":")[0]), message=message, marks=None)


def _last_judged(result: Result, run: Run, store: ResultStore, earlier: Sequence[Run]) -> Result | None:
    """Returns a vector's result on its last judged night. What an untagged run met first is still news to a tag."""
    alike = [other for other in earlier if (other.target, other.machine) == (run.target, run.machine)]
    sweeps = [other for other in alike if other.kind is RunKind.SWEEP and other.night != run.night]
    tagged = [other for other in sweeps if other.tag and run.tag]
    vector = (result.module, result.vector_id)
    return store.last_judged(tagged, *vector) or store.last_judged(sweeps, *vector)
