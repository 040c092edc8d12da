"""New failures under old marks. A mark does not excuse a vector that has passed under it.

The mark was there and the vector passed, so something has changed since, and the mark does not describe that. The
vector stays a failure until it passes again, or the mark changes. For that, such a failure carries the pass's `marks`.

The rule is applied as a result is recorded, and again as it is merged, since the host that ran it may have had no
history.
"""

from collections.abc import Sequence
from dataclasses import replace

from cclsweep.statuses import Status
from cclsweep.store.records import Result, Run, RunKind
from cclsweep.store.results import ResultStore


def unless_it_passed(result: Result, run: Run, store: ResultStore, earlier: Sequence[Run]) -> Result:
    """Returns a result of some run, with its real status if it is an `xfail` that the `earlier` runs show to be new."""
    if not (result.status is Status.XFAIL and result.marks):
        return result
    last = _last_word(result, run, store, earlier)
    if last is None or last.status is Status.XFAIL or set(last.marks or []).isdisjoint(result.marks):
        return result
    was_the_pass = not last.failed or last.status is Status.XPASS
    when = f"in run {last.run}" if was_the_pass else f"before run {last.run}"
    remark = f"but it passed under that mark {when}, so this failure is new. If it is not, reword the mark"
    return replace(result, status=Status(result.signature.partition(":")[0]), message=f"{result.message}\n{remark}")


def _last_word(result: Result, run: Run, store: ResultStore, earlier: Sequence[Run]) -> Result | None:
    """Returns a vector's last result that says how it fares under its marks. To a tag, other tags count first."""
    alike = [other for other in earlier if other.place == run.place]
    sweeps = [other for other in alike if other.kind is RunKind.SWEEP and other.uid != run.uid]
    tagged = [other for other in sweeps if other.tag and run.tag]
    return store.last_under_marks(tagged, *result.key) or store.last_under_marks(sweeps, *result.key)
