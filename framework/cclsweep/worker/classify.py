"""This module tells faults apart. The exception or exit status comes first, since logs are full of routine alarms.

These are the texts by which ttnn's errors are told apart. A test holds each to the installed ttnn's libraries.

Each is written as it is in those libraries, with {} where a value goes.
"""

import re
import signal
import traceback
from collections.abc import Iterable

from cclsweep.cases.checker import Mismatch
from cclsweep.errors import InternalError, MachineError, SweepError, Unsupported, WrongMachine
from cclsweep.loading.modules import import_remedy
from cclsweep.statuses import FATAL, Status
from cclsweep.text import clip
from cclsweep.worker import blame
from cclsweep.worker.task import Outcome

# The first status whose text is found decides.
BY_STATUS = {
    # Not "Watcher detected" alone, which also starts the routine notice that a link was retrained.
    Status.WATCHER: (
        "Watcher detected NOC error",
        "Watcher detected stack overflow",
        "Watcher detected tripped assert",
        "Watcher detected that active eth link",
        "Watcher stopped the device",
    ),
    Status.MACHINE_FAULT: (
        "could not fit in the discovered physical topology",
        "Timeout waiting for Ethernet core service",
        "waiting for active ethernet core",
        "Fabric Router Sync: Timeout",
        "the board should be reset",
        "appears hung",
        "unexpected run_mailbox value",
        "SIGBUS signal detected",
        "MMIO per-op timeout",
        "Memory barrier timed out",
        "Firmware startup error",
        "Timed out after waiting {} ms for ARC",
        "Timeout waiting for ARC",
        "Timed out waiting for ETH heartbeat",
        "ETH core heartbeat check failed",
        "Read invalid heartbeat signature",
    ),
    Status.HANG: ("TIMEOUT: device timeout", "potential hang detected", "waiting for physical cores to finish"),
    Status.OOM_L1: (
        "Statically allocated circular buffers in program {} clash with L1 buffers",
        "Statically allocated circular buffers on core range {} grow to",
        "Statically allocated dataflow buffers in program {} clash with L1 buffers",
        "Statically allocated dataflow buffers on core range {} grow to",
    ),
    Status.UNSUPPORTED: ("Using sub device managers is unsupported with slow dispatch",),
}
# The second value of each is the kind of memory.
OUT_OF_MEMORY = (
    "Not enough space to allocate {} B {}",
    "Not enough space after considering dependencies to allocate {} B {}",
)
# No reset can mend these, so each stops the run, with its remedy.
NEEDS_A_PERSON = {
    "requires a Tracy-enabled build": (
        "this ttnn has no profiler. Build it with Tracy, or leave out --device-perf and unset TT_METAL_DEVICE_PROFILER"
    ),
    "sfpi not found at": "the SFPI kernel compiler is missing. Install the version that `sweep doctor` names",
}
# The driver logs this, and waits for ever. The lock's name says whether it is that of a whole card.
WAITING_FOR_LOCK = "Waiting for lock '{}' which is currently held by thread TID: {}, PID: {}"
CARD_LOCK = "CHIP_IN_USE"
# Other releases of ttnn word these faults so.
MACHINE_FAULTS_OF_OTHER_RELEASES = ("ARC startup error", " is hung")


def pattern_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that finds any of some texts."""
    return re.compile(
        "|".join(".*?".join(map(re.escape, text.strip("{}").split("{}"))) for text in texts), re.IGNORECASE
    )


_TEXT_LIMIT = 8000
_CLASSES = {status: pattern_of(texts) for status, texts in BY_STATUS.items()}
_OF_OTHER_RELEASES = pattern_of(MACHINE_FAULTS_OF_OTHER_RELEASES)
_OUT_OF_MEMORY = re.compile(f"(?:{pattern_of(OUT_OF_MEMORY).pattern})(L1|DRAM)", re.IGNORECASE)
_CARD_IS_HELD = re.compile(
    re.escape(WAITING_FOR_LOCK).replace(r"\{\}", "{}").format(f"[^']*{CARD_LOCK}[^']*", r"\d+", r"(\d+)\s")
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
    remedy = next((remedy for sign, remedy in NEEDS_A_PERSON.items() if sign in text), None)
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
