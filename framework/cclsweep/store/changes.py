"""One vector's change since its baseline, as reports, `compare --json` and the Python API all give it out."""

from collections.abc import Iterable
from typing import TypedDict

from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.records import Key, Result


class _AnyChange(TypedDict):
    vector_id: str
    module: str
    suite: str
    # A `Status`, or "gone" for a vector that is no longer declared.
    status: str
    message: str
    params: Values
    # Its status in its baseline, and the number of that run. Both are None if it has no baseline.
    before: Status | None
    base_run: int | None


class Change(_AnyChange, total=False):
    """A vector that is newly failing, fixed, flaky, slower, faster or lost."""

    # One that is slower or faster has these. A change of 0.1 is 10% slower.
    change: float
    before_ns: float
    after_ns: float
    # The first run that showed it, that run's tag, and whether it fails tonight's gate, which it does once.
    since: int
    since_tag: str | None
    is_new: bool
    # One that is lost has this.
    reason: str


def change_of(result: Result, before: Status | None, base_run: int | None) -> Change:
    """Returns what every change says of a result."""
    return Change(
        vector_id=result.vector_id,
        module=result.module,
        suite=result.suite,
        status=result.status,
        message=result.message,
        params=result.params,
        before=before,
        base_run=base_run,
    )


def key_of(change: Change) -> Key:
    return change["module"], change["suite"], change["vector_id"]


def once_each(changes: Iterable[Change]) -> list[Change]:
    """Returns each vector's first change. A vector has several if it is in two steps, or ran on two targets."""
    first: dict[Key, Change] = {}
    for change in changes:
        first.setdefault(key_of(change), change)
    return list(first.values())
