"""What can become of a vector."""

GOOD = ("pass", "accepted", "rejected", "xfail")
FAILING = ("mismatch", "error", "oom_l1", "oom_dram", "watcher", "crash", "hang", "not_rejected", "xpass")
JUDGED = GOOD + FAILING
NOT_JUDGED = ("invalid", "quarantined", "unsupported", "not_run")
ALL = JUDGED + NOT_JUDGED

CLEAN = ("pass", "accepted")
OUT_OF_MEMORY = ("oom_l1", "oom_dram")
# After one of these the worker is gone, and real chips may need a reset.
FATAL = ("watcher", "crash", "hang")
# Passes between the worker and the supervisor. It is never stored: the vector becomes `not_run`.
MACHINE_FAULT = "machine_fault"

# Why a run stopped before its plan ended.
BUDGET, INTERRUPT, BROKEN_MACHINE = "budget", "interrupt", "machine fault"
