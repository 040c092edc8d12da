"""This module reads what a module's `run` returned."""

from collections.abc import Collection, Iterator, Mapping
from math import inf
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.text import one_line

_PROTOCOL = "Return (ok, message), or [(ok, message), nanoseconds]"


class Answer(NamedTuple):
    """An answer is one call's verdict, and the time that it reported."""

    ok: bool
    message: str
    nanoseconds: float | None


def read_answer(returned: Any) -> Answer:
    """Returns the answer, or refuses one that could hide a failure.

    It is strict, since any list or tuple is true: a loose reading would turn [(False, ...), 12] into a pass.
    """
    verdict, nanoseconds = returned, None
    if isinstance(returned, (list, tuple)) and len(returned) == 2 and isinstance(returned[0], (list, tuple)):
        verdict, nanoseconds = returned
    ok, message, *rest = verdict if isinstance(verdict, (list, tuple)) and len(verdict) >= 2 else (verdict, "")
    if getattr(ok, "shape", None) == ():  # a numpy or torch scalar
        ok = ok.item()
    is_number = isinstance(nanoseconds, Real) and not isinstance(nanoseconds, bool)
    # Anything more could be another device's verdict, and that one could be False.
    has_more = isinstance(message, (bool, np.bool_, tuple)) or _may_be_failure(message)
    has_more = has_more or any(each is not None for each in rest)
    if not isinstance(ok, int) or ok not in (0, 1) or (ok and (has_more or not (is_number or nanoseconds is None))):
        raise SweepError(f"run returned {one_line(repr(returned), 100)}. {_PROTOCOL}")
    time_taken = float(nanoseconds or 0) if is_number else 0
    return Answer(bool(ok), "" if message is None else str(message), time_taken if 0 < time_taken < inf else None)


def _may_be_failure(message: object, depth: int = 0, *, is_named: bool = False) -> bool:
    """Returns whether a message holds a False, a 0 or an exception. A named 0, as in {"errors": 0}, is a count."""
    if hasattr(message, "tolist"):
        message = message.tolist()
    if isinstance(message, int):
        return message is False or (message == 0 and not is_named)
    if isinstance(message, Collection) and not isinstance(message, (str, bytes)):
        is_named = is_named or isinstance(message, Mapping)
        parts = message.values() if isinstance(message, Mapping) else message
        return depth > 16 or any(_may_be_failure(part, depth + 1, is_named=is_named) for part in parts)
    return isinstance(message, (BaseException, Iterator))
