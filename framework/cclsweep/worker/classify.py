"""Telling faults apart: each function here gives the outcome of one way in which a vector can go wrong.

    from_exception, from_users_exception    It raised
    from_text, from_verdict                 It failed in ttnn's words, or in the test's
    from_death                              Its worker ended
    from_silence                            It missed its deadline
    from_waiting                            It is waiting for cards that another process holds

The exception or the exit status comes first, since logs are full of routine alarms. ttnn raises RuntimeError for nearly
everything, so its errors are told by their texts. Each text below is written as it is in ttnn's libraries, with {}
where a value goes, and a test holds it to the ttnn that is installed.

A machine fault is tried again, and the vector is not blamed for it. So a test's own words are never read as one,
whatever they say. If the machine really is broken, the supervisor's probe finds that out.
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
from cclsweep.worker.blame import TEXT_LIMIT
from cclsweep.worker.task import Outcome

# A healthy machine says this too, of a mesh or a fabric that its cables do not allow.
MESH_DOES_NOT_FIT = "could not fit in the discovered physical topology"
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
        MESH_DOES_NOT_FIT,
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
    Status.UNSUPPORTED: (
        "Using sub device managers is unsupported with slow dispatch",
        "op is only supported for Fast Dispatch",
    ),
}
# The second value of each is the kind of memory.
OUT_OF_MEMORY = (
    "Not enough space to allocate {} B {}",
    "Not enough space after considering dependencies to allocate {} B {}",
)
_HELD_BY_ANOTHER = "the cards are held by another process, perhaps in another container. Wait for it, or end it"
# No reset can mend these, so each stops the run, with its remedy.
NEEDS_A_PERSON = {
    "requires a Tracy-enabled build": (
        "this ttnn has no profiler. Build it with Tracy, or leave out --device-perf and unset TT_METAL_DEVICE_PROFILER"
    ),
    "sfpi not found at": "the SFPI kernel compiler is missing. Install the version that `sweep doctor` names",
    "Expected sysmem to be mapped at NOC address": _HELD_BY_ANOTHER,
}
# The driver logs this, and waits for ever. The lock's name says whether it is that of a whole card.
WAITING_FOR_LOCK = "Waiting for lock '{}' which is currently held by thread TID: {}, PID: {}"
CARD_LOCK = "CHIP_IN_USE"
# The kernel driver's locks reach across containers, and name no holder. Number 20 is that of a whole card. The others
# are held for a moment, by any tool that talks to a chip.
WAITING_FOR_DRIVER_LOCK = "Waiting for KMD lock {} on {}, which is currently held by another handle"
_DRIVERS_CARD_LOCK = "20"
# Other releases of ttnn word these faults so.
MACHINE_FAULTS_OF_OTHER_RELEASES = ("ARC startup error", " is hung")

# These are mistakes in the test, and say nothing about the op.
_DEFECTS = (NameError, AttributeError, ImportError, SyntaxError, SweepError, SystemExit)
# The simulator stops with one of these at what it does not model. An ebreak is a kernel's own failed assertion.
_SIMULATOR_LIMITS = ("UnimplementedFunctionality", "UnsupportedFunctionality")
_KERNEL_BREAK = "rv32_ecall_ebreak"


def _pattern_of(texts: Iterable[str]) -> re.Pattern[str]:
    """Returns a pattern that finds any of some texts."""
    alternatives = []
    for text in texts:
        fixed_parts = text.strip("{}").split("{}")
        alternatives.append(".*?".join(map(re.escape, fixed_parts)))
    return re.compile("|".join(alternatives), re.IGNORECASE)


_PATTERNS = {status: _pattern_of(texts) for status, texts in BY_STATUS.items()}
_MACHINE_FAULT_OF_OTHER_RELEASE = _pattern_of(MACHINE_FAULTS_OF_OTHER_RELEASES)
_OUT_OF_MEMORY = re.compile(f"(?:{_pattern_of(OUT_OF_MEMORY).pattern})(L1|DRAM)", re.IGNORECASE)
_WATCHER_LINE = re.compile(f"(?:{_PATTERNS[Status.WATCHER].pattern}).*")
_SIMULATOR_ERROR = re.compile(r"^\[\d+\] ERROR: (\w+: .*)$", re.MULTILINE)
_ANY_LOCK = re.escape(WAITING_FOR_LOCK).replace(r"\{\}", "{}")
# Its group is the holder's process id. The space after it shows that all its digits have been printed.
_CARD_IS_HELD = re.compile(_ANY_LOCK.format(f"[^']*{CARD_LOCK}[^']*", r"\d+", r"(\d+)\s"))
_DRIVER_LOCK = re.compile(re.escape(WAITING_FOR_DRIVER_LOCK).replace(r"\{\}", r"(\S+)"))


def from_exception(error: BaseException) -> Outcome:
    """Returns the outcome of an exception that came through our own code, and so may be our own mistake."""
    outcome = from_users_exception(error)
    is_deliberate = isinstance(error, (SweepError, Unsupported, Mismatch))
    is_unexplained = not is_deliberate and outcome.status in (Status.ERROR, Status.MISMATCH)
    outcome.internal = isinstance(error, InternalError) or (is_unexplained and blame.is_internal(error))
    return outcome


def from_users_exception(error: BaseException) -> Outcome:
    """Returns the outcome of an exception that the user's code raised or let through."""
    if isinstance(error, Unsupported):
        return Outcome(Status.UNSUPPORTED, str(error))
    if isinstance(error, WrongMachine):
        return stopping_the_run(error)

    if isinstance(error, Mismatch):
        outcome = Outcome(Status.MISMATCH, str(error))
    elif isinstance(error, MachineError):
        outcome = Outcome(Status.MACHINE_FAULT, str(error), fatal=True)
    elif isinstance(error, SweepError):
        outcome = Outcome(Status.ERROR, str(error))
    elif blame.is_ttnns(error):
        outcome = from_text(_message_of(error), Status.ERROR)
    elif blame.is_assertion(error):
        # The test found something wrong, whatever it goes on to quote.
        outcome = _from_words(_message_of(error), Status.MISMATCH, never=(Status.MACHINE_FAULT, Status.UNSUPPORTED))
    else:
        outcome = from_verdict(_message_of(error), Status.ERROR)
    outcome.traceback = _traceback_of(error)
    # pytest.skip, for one, is neither.
    is_failure = isinstance(error, Exception) or blame.is_assertion(error)
    outcome.defect = isinstance(error, _DEFECTS) or not is_failure
    return outcome


def _message_of(error: BaseException) -> str:
    detail = blame.text_of(error)
    if not detail and error.__traceback__:
        # A bare assert has no message, and its source line keeps it apart from every other.
        detail = traceback.extract_tb(error.__traceback__)[-1].line or ""
    return f"{type(error).__name__}: {detail}{import_remedy(error)}"


def _traceback_of(error: BaseException) -> str:
    # A long message must leave room for the frames.
    parts = [clip(part, TEXT_LIMIT // 2) for part in traceback.format_exception(error)]
    return "".join(parts)[-TEXT_LIMIT:]


def from_text(text: str, otherwise: Status) -> Outcome:
    """Returns a failure that ttnn reported. Its status is `otherwise` if the text is none that is known."""
    return _bad_set_up(text[:TEXT_LIMIT]) or _from_words(text, otherwise)


def from_verdict(text: str, otherwise: Status) -> Outcome:
    """Returns a failure that the test reported. It may quote an error of ttnn's, but is never the machine's fault."""
    return _from_words(text, otherwise, never=(Status.MACHINE_FAULT,))


def _from_words(text: str, otherwise: Status, never: tuple[Status, ...] = ()) -> Outcome:
    check = blame.failed_ttnn_check(text)
    if check is not None:
        text = check
        otherwise = Status.ERROR
    named = [status for status in _statuses_named_by(text[:TEXT_LIMIT]) if status not in never]
    status = named[0] if named else otherwise
    return Outcome(status, clip(text, TEXT_LIMIT), fatal=status in (*FATAL, Status.MACHINE_FAULT))


def _statuses_named_by(text: str) -> list[Status]:
    """Returns each status that has one of its texts in this one, the one that decides first."""
    named = [status for status, pattern in _PATTERNS.items() if pattern.search(text)]
    if memory := _OUT_OF_MEMORY.search(text):
        named.append(Status.OOM_L1 if memory[1].upper() == "L1" else Status.OOM_DRAM)
    if _MACHINE_FAULT_OF_OTHER_RELEASE.search(text):
        named.append(Status.MACHINE_FAULT)
    return named


def from_death(exit_code: int | None, log: str, *, simulated: bool) -> Outcome:
    """Returns the outcome of a worker that ended in the middle of a vector. Exit status 0 is a crash like any other."""
    simulator_error = _SIMULATOR_ERROR.search(log) if simulated else None
    if simulator_error:
        reason = simulator_error[1]
        is_its_own_limit = reason.startswith(_SIMULATOR_LIMITS) and _KERNEL_BREAK not in reason
        status = Status.UNSUPPORTED if is_its_own_limit else Status.CRASH
        return Outcome(status, f"the simulator stopped: {reason}", fatal=True)
    crash = Outcome(Status.CRASH, f"the worker {_how_it_ended(exit_code)}", fatal=True)
    return _bad_set_up(log) or _watcher_trip(log) or crash


def _how_it_ended(exit_code: int | None) -> str:
    if exit_code is None:
        return "was killed from outside"
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    try:
        return f"was killed by {signal.Signals(-exit_code).name}"
    except ValueError:
        return f"was killed by signal {-exit_code}"


def from_silence(seconds: float, log: str, *, is_opening: bool = False) -> Outcome:
    """Returns the outcome of a worker that missed its deadline."""
    last_line = log.rstrip().rpartition("\n")[2]
    # An op that hangs prints nothing more, so once the devices are open, a wait may be the last line and long over.
    if is_opening and _DRIVER_LOCK.search(last_line):
        return stopping_the_run(MachineError(f"{_HELD_BY_ANOTHER}."))
    outcome = _watcher_trip(log) or Outcome(Status.HANG, f"no answer within {seconds:g} s", fatal=True)
    outcome.is_silent = True
    return outcome


def from_waiting(log: str) -> Outcome | None:
    """Returns the outcome of a worker that is waiting for cards which another process holds, if it is."""
    if any(lock == _DRIVERS_CARD_LOCK for lock, _ in _DRIVER_LOCK.findall(log)):
        return stopping_the_run(MachineError(f"{_HELD_BY_ANOTHER}."))
    held = _CARD_IS_HELD.search(log)
    if not held:
        return None
    return stopping_the_run(MachineError(f"the cards are held by process {held[1]}. Wait for it, or end it."))


def _watcher_trip(log: str) -> Outcome | None:
    line = _WATCHER_LINE.search(log)
    return Outcome(Status.WATCHER, line[0], fatal=True) if line else None


def _bad_set_up(text: str) -> Outcome | None:
    for sign, remedy in NEEDS_A_PERSON.items():
        if sign in text:
            return stopping_the_run(MachineError(f"{remedy}."))
    return None


def stopping_the_run(error: SweepError) -> Outcome:
    """Returns the outcome of something that no reset can mend."""
    return Outcome(Status.MACHINE_FAULT, str(error), fatal=True, stops_run=error)
