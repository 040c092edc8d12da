"""This module tells faults apart. The exception or exit status comes first, since logs are full of routine alarms."""

import re
import signal
import traceback

from cclsweep.ccl.checker import Mismatch
from cclsweep.errors import InternalError, MachineError, SweepError, Unsupported, WrongMachine
from cclsweep.execute import blame, error_texts
from cclsweep.execute.outcome import Outcome
from cclsweep.sources.loader import import_remedy
from cclsweep.statuses import FATAL, Status
from cclsweep.text import clip

_TEXT_LIMIT = 8000
_CLASSES = {status: error_texts.pattern_of(texts) for status, texts in error_texts.BY_STATUS.items()}
_OF_OTHER_RELEASES = error_texts.pattern_of(error_texts.MACHINE_FAULTS_OF_OTHER_RELEASES)
_OUT_OF_MEMORY = re.compile(f"(?:{error_texts.pattern_of(error_texts.OUT_OF_MEMORY).pattern})(L1|DRAM)", re.IGNORECASE)
_CARD_IS_HELD = re.compile(
    re.escape(error_texts.WAITING_FOR_LOCK)
    .replace(r"\{\}", "{}")
    .format(f"[^']*{error_texts.CARD_LOCK}[^']*", r"\d+", r"(\d+)\s")
)
_TTNN_ERROR = re.compile(r"TT_(?:FATAL|THROW|ASSERT) @ \S+ ?(.*?)\s+info:\s+(.*?)\s*(?:backtrace:|\Z)", re.DOTALL)
_SIMULATOR_ERROR = re.compile(r"^\[\d+\] ERROR: (\w+: .*)$", re.MULTILINE)
_DEFECTS = (NameError, AttributeError, ImportError, SyntaxError, SweepError, SystemExit)


def _status_of(text: str, otherwise: Status) -> Status:
    head = text[:_TEXT_LIMIT]
    if memory := _OUT_OF_MEMORY.search(head):
        otherwise = Status.OOM_L1 if memory[1].upper() == "L1" else Status.OOM_DRAM
    elif _OF_OTHER_RELEASES.search(head):
        otherwise = Status.MACHINE_FAULT
    return next((status for status, pattern in _CLASSES.items() if pattern.search(head)), otherwise)


def _stopping(error: SweepError) -> Outcome:
    return Outcome(Status.MACHINE_FAULT, str(error), fatal=True, stops_run=error)


def _bad_set_up(text: str) -> Outcome | None:
    remedy = next((remedy for sign, remedy in error_texts.NEEDS_A_PERSON.items() if sign in text), None)
    return _stopping(MachineError(f"{remedy}.")) if remedy else None


def from_waiting(log: str) -> Outcome | None:
    """Returns the outcome of a worker that is waiting for cards which another process holds, if it is."""
    held = _CARD_IS_HELD.search(log)
    return (
        _stopping(MachineError(f"the cards are held by process {held[1]}. Wait for it, or end it.")) if held else None
    )


def from_text(text: str, otherwise: Status) -> Outcome:
    """Returns a failure that was reported in words. ttnn's wrapper, with its path and frames, is peeled off."""
    if bad_set_up := _bad_set_up(text[:_TEXT_LIMIT]):
        return bad_set_up
    wrapped = _TTNN_ERROR.search(text[:_TEXT_LIMIT])
    if wrapped:
        condition, info = (" ".join(part.split()) for part in wrapped.groups())
        text = info if condition in ("tt::exception", "") else f"{info} | {condition}"
    status = _status_of(text, Status.ERROR if wrapped else otherwise)
    return Outcome(status, clip(text, _TEXT_LIMIT), fatal=status in (*FATAL, Status.MACHINE_FAULT))


def from_exception(error: BaseException) -> Outcome:
    """Returns the outcome of an exception that came through our own code, and so may be our own mistake."""
    outcome = from_users_exception(error)
    is_expected = isinstance(error, (SweepError, Unsupported, Mismatch)) or _TTNN_ERROR.search(
        _text_of(error)[:_TEXT_LIMIT]
    )
    is_unexplained = not is_expected and outcome.status in (Status.ERROR, Status.MISMATCH)
    outcome.internal = isinstance(error, InternalError) or (is_unexplained and blame.is_internal(error))
    return outcome


def from_users_exception(error: BaseException) -> Outcome:
    """Returns the outcome of an exception that the user's code raised or let through."""
    if isinstance(error, Unsupported):
        return Outcome(Status.UNSUPPORTED, str(error))
    if isinstance(error, WrongMachine):
        return _stopping(error)
    if isinstance(error, Mismatch):
        outcome = Outcome(Status.MISMATCH, str(error))
    elif isinstance(error, MachineError):
        outcome = Outcome(Status.MACHINE_FAULT, str(error), fatal=True)
    elif isinstance(error, SweepError):
        outcome = Outcome(Status.ERROR, str(error))
    else:
        # A bare assert has no message, and its source line keeps it apart from every other.
        frames = traceback.extract_tb(error.__traceback__)
        detail = _text_of(error) or (frames[-1].line if frames else "")
        text = f"{type(error).__name__}: {detail}{import_remedy(error)}"
        outcome = from_text(text, Status.MISMATCH if _is_assertion(error) else Status.ERROR)
    outcome.traceback = "".join(clip(part, _TEXT_LIMIT // 2) for part in traceback.format_exception(error))[
        -_TEXT_LIMIT:
    ]
    outcome.defect = isinstance(error, _DEFECTS) or not (isinstance(error, Exception) or _is_assertion(error))
    return outcome


def _is_assertion(error: BaseException) -> bool:
    """Returns whether an exception is a failed assert, or pytest.fail, which is known without importing pytest."""
    return isinstance(error, AssertionError) or (type(error).__name__ == "Failed" and hasattr(error, "pytrace"))


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # the user's own __str__
        return ""


def from_death(code: int | None, log: str, *, simulated: bool) -> Outcome:
    """Returns the outcome of a worker that ended in the middle of a vector. Exit status 0 is a crash like any other."""
    if simulated and (stopped := _SIMULATOR_ERROR.search(log)):
        its_own_limit = stopped[1].startswith(("UnimplementedFunctionality", "UnsupportedFunctionality"))
        status = Status.UNSUPPORTED if its_own_limit and "rv32_ecall_ebreak" not in stopped[1] else Status.CRASH
        return Outcome(status, f"the simulator stopped: {stopped[1]}", fatal=True)
    return _bad_set_up(log) or _watcher_trip(log) or Outcome(Status.CRASH, f"the worker {_ending(code)}", fatal=True)


def from_silence(seconds: float, log: str) -> Outcome:
    """Returns the outcome of a worker that missed its deadline."""
    return _watcher_trip(log) or Outcome(Status.HANG, f"no answer within {seconds:g} s", fatal=True)


def _watcher_trip(log: str) -> Outcome | None:
    line = re.search(f"(?:{_CLASSES[Status.WATCHER].pattern}).*", log)
    return Outcome(Status.WATCHER, line[0], fatal=True) if line else None


def _ending(code: int | None) -> str:
    if code is None:
        return "was killed from outside"
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
