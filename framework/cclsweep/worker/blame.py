"""Whose an exception is: the test's, that of the code under test, or cclsweep's.

The answer comes from the files in its traceback. A compiled function leaves no frame there, so its exception seems to
come from the line that called it. ttnn's own checks can still be told, since they sign their messages. Any other
compiled function's exception goes to its caller, which can turn a rightful refusal into a failure, and never a failure
into a pass.
"""

import re
import traceback
from collections.abc import Collection
from types import FrameType

from cclsweep.space.formula import PACKAGE, is_ours, is_users

# A failed check in ttnn's C++. Its groups are the condition and the explanation.
_TTNN_CHECK = re.compile(r"TT_(?:FATAL|THROW|ASSERT) @ \S+ ?(.*?)\s+info:\s+(.*?)\s*(?:backtrace:|\Z)", re.DOTALL)
# A message may be of any length, and only this much of it is searched or kept.
TEXT_LIMIT = 8000

# Calls to ttnn, and to the emulator that stands in for it, pass through here.
_TARGETS = f"{PACKAGE}targets"
# What the exceptions of ttnn's C++ turn into.
_FROM_CPP = (RuntimeError, ValueError, IndexError, TypeError, AttributeError, OverflowError)
# These are the host's doing, wherever they are raised.
_FROM_HOST = (MemoryError, OSError, ImportError)


def is_tests_own(error: BaseException, test_files: Collection[str]) -> bool:
    """Returns whether an exception is the test's: its traceback ends in the test's file, and no ttnn check failed."""
    frames = _frames_of(error)
    ends_in_test = bool(frames) and frames[-1].f_code.co_filename in test_files
    return ends_in_test and not failed_ttnn_check(text_of(error))


def is_ttnns(error: BaseException) -> bool:
    """Returns whether an exception is in ttnn's words, which alone may put a failure down to the machine.

    It is so if its traceback ends in ttnn or in our own call of ttnn, or if a ttnn check failed. An assertion never is.
    """
    if is_assertion(error):
        return False
    frames = _frames_of(error)
    if frames and (_is_in_ttnn(frames[-1]) or is_ours(frames[-1].f_code.co_filename)):
        return True
    return bool(failed_ttnn_check(text_of(error)))


def is_internal(error: BaseException) -> bool:
    """Returns whether an exception is a mistake of cclsweep's own, and not ttnn's, the user's or the host's."""
    if isinstance(error, _FROM_HOST) or failed_ttnn_check(text_of(error)):
        return False
    frames = _frames_of(error)
    files = [frame.f_code.co_filename for frame in frames]
    if not any(map(is_ours, files)):
        return False
    if any(map(is_users, files)) or any(map(_is_in_ttnn, frames)):
        return False
    if isinstance(error, AttributeError) and type(error.obj).__module__.startswith("cclsweep."):
        return True
    came_through_target = any(file.startswith(_TARGETS) for file in files)
    return not (came_through_target and isinstance(error, _FROM_CPP))


def is_assertion(error: BaseException) -> bool:
    """Returns whether an exception is a failed assert, or pytest.fail, which is known without importing pytest."""
    is_pytest_fail = type(error).__name__ == "Failed" and hasattr(error, "pytrace")
    return isinstance(error, AssertionError) or is_pytest_fail


def failed_ttnn_check(text: str) -> str | None:
    """Returns what a failed check of ttnn's says, without its path and frames, or None if a text holds none."""
    check = _TTNN_CHECK.search(text[:TEXT_LIMIT])
    if not check:
        return None
    condition = " ".join(check[1].split())
    explanation = " ".join(check[2].split())
    if condition in ("tt::exception", ""):  # TT_THROW has none
        return explanation
    return f"{explanation} | {condition}"


def text_of(error: BaseException) -> str:
    """Returns an exception's message, or nothing if the user's own `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return ""


def _frames_of(error: BaseException) -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_in_ttnn(frame: FrameType) -> bool:
    package, _, _ = str(frame.f_globals.get("__name__")).partition(".")
    return package == "ttnn"
