"""Reading what a module's `run` returned: `(ok, message)`, or `[(ok, message), nanoseconds]`.

The reading is strict, since any list or tuple is true: a loose one would turn `[(False, ...), 12]` into a pass. A
failure may have anything beside it. A pass may have nothing that could be a second verdict, such as another device's.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from math import inf
from numbers import Real
from typing import NamedTuple

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.text import one_line

# A message may hold itself. One that is nested more deeply than this is refused.
_DEEPEST_MESSAGE = 16


class Returned(NamedTuple):
    """One call's verdict, and the time that it reported."""

    ok: bool
    message: str = ""
    nanoseconds: float | None = None


def read_returned(value: object) -> Returned:
    """Returns what a value says. Raises SweepError for one that could hide a failure.

    >>> read_returned([(True, "PCC 1.0"), 1500])
    Returned(ok=True, message='PCC 1.0', nanoseconds=1500.0)
    """
    verdict = value
    nanoseconds = None
    if isinstance(value, (list, tuple)) and len(value) == 2 and isinstance(value[0], (list, tuple)):
        verdict, nanoseconds = value

    ok = verdict
    message: object = ""
    extras: Sequence[object] = ()
    if isinstance(verdict, (list, tuple)) and len(verdict) >= 2:
        ok, message, *extras = verdict
    if getattr(ok, "shape", None) == () and hasattr(ok, "item"):  # a numpy or torch scalar
        ok = ok.item()

    # A bare 1 may be a program's exit status.
    is_verdict = isinstance(ok, bool) or (isinstance(ok, int) and ok in (0, 1) and isinstance(verdict, (list, tuple)))
    if not is_verdict or (ok and _may_hide_failure(message, extras, nanoseconds)):
        shown = one_line(repr(value), 100)
        raise SweepError(f"run returned {shown}. Return (ok, message), or [(ok, message), nanoseconds]")
    text = "" if message is None else str(message)
    return Returned(bool(ok), text, _usable_time(nanoseconds))


def _may_hide_failure(message: object, extras: Sequence[object], nanoseconds: object) -> bool:
    if isinstance(message, (bool, np.bool_, tuple)) or _holds_failure(message):
        return True
    if any(extra is not None for extra in extras):
        return True
    is_number = isinstance(nanoseconds, Real) and not isinstance(nanoseconds, bool)
    return not (is_number or nanoseconds is None)


def _holds_failure(message: object, depth: int = 0, *, is_named: bool = False) -> bool:
    """Returns whether a message holds a False, a 0 or an exception. A named 0, as in {"errors": 0}, is a count."""
    if hasattr(message, "tolist"):
        message = message.tolist()
    if isinstance(message, int):
        return message is False or (message == 0 and not is_named)
    if isinstance(message, (str, bytes)):
        return False
    if not isinstance(message, Collection):
        return isinstance(message, (BaseException, Iterator))
    if depth > _DEEPEST_MESSAGE:
        return True
    if isinstance(message, Mapping):
        return any(_holds_failure(part, depth + 1, is_named=True) for part in message.values())
    return any(_holds_failure(part, depth + 1, is_named=is_named) for part in message)


def _usable_time(nanoseconds: object) -> float | None:
    if not isinstance(nanoseconds, Real) or isinstance(nanoseconds, bool):
        return None
    number = float(nanoseconds)
    return number if 0 < number < inf else None
