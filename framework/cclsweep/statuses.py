"""The words for what can become of a vector, and for why a run can end early."""

from enum import Enum

TARGET_NAMES = ("hardware", "ttsim", "mock", "emulator")


class Word(str, Enum):
    """An enum member that is stored, printed and compared as its text."""

    __str__ = str.__str__
    __repr__ = str.__repr__

    def __format__(self, format_spec: str) -> str:
        return str.__format__(self, format_spec)


class Status(Word):
    """What became of one vector. It equals its text, so `result.status == "pass"` works."""

    PASS = "pass"
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    XFAIL = "xfail"
    MISMATCH = "mismatch"
    ERROR = "error"
    OOM_L1 = "oom_l1"
    OOM_DRAM = "oom_dram"
    WATCHER = "watcher"
    CRASH = "crash"
    HANG = "hang"
    NOT_REJECTED = "not_rejected"
    XPASS = "xpass"
    INVALID = "invalid"
    QUARANTINED = "quarantined"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not_run"
    # Passes between the worker and the supervisor. It is never stored: the vector becomes NOT_RUN.
    MACHINE_FAULT = "machine_fault"


CLEAN = (Status.PASS, Status.ACCEPTED)
GOOD = (*CLEAN, Status.REJECTED, Status.XFAIL)
OUT_OF_MEMORY = (Status.OOM_L1, Status.OOM_DRAM)
# After one of these the worker is gone, and real chips may need a reset.
FATAL = (Status.WATCHER, Status.CRASH, Status.HANG)
FAILING = (Status.MISMATCH, Status.ERROR, *OUT_OF_MEMORY, *FATAL, Status.NOT_REJECTED, Status.XPASS)
JUDGED = GOOD + FAILING
NOT_JUDGED = (Status.INVALID, Status.QUARANTINED, Status.UNSUPPORTED, Status.NOT_RUN)
ALL = JUDGED + NOT_JUDGED


def of_barred(mark_kind: str) -> Status:
    """Returns the status of a vector whose mark says that it may not run."""
    return Status.INVALID if mark_kind == "invalid" else Status.QUARANTINED


class Flag(Word):
    """A remark on a result. Most say what a second attempt, in a fresh worker, showed."""

    NONE = ""
    REPEATS = "repeats"
    DIFFERS = "differs"
    FLAKY = "flaky"
    ORDER_DEPENDENT = "flaky_or_order_dependent"
    LEAK = "leak"
    # Under --keep-cache, it passes alone and fails after the vectors in its result's `after`.
    NEEDS_EARLIER = "needs_earlier"
    AFTER_MACHINE_FAULT = "after_machine_fault"
    # A finding did not show, on another ttnn than those where it was seen.
    FIXED = "fixed"


PASSED_ON_RERUN = (Flag.FLAKY, Flag.ORDER_DEPENDENT, Flag.LEAK)


class Stop(Word):
    """Why a run ended before its plan did. The stored reason may add detail after a colon."""

    BUDGET = "budget"
    INTERRUPT = "interrupt"
    BROKEN_MACHINE = "machine fault"
    NOT_STARTED = "it could not start"
