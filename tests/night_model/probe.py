"""What a project's code calls, in the process of one command: it keeps the journal, sends signals and moves the clocks.

Only vectors take time, so a budget reaches the same vectors on a busy host as on an idle one, and a time has no noise.
"""

import json
import os
import signal
import time

# What a vector costs a budget.
VECTOR_SECONDS = 1000
_CALL_NS = 1_000_000
_SLOWDOWN = 2


class Probe:
    """`strike` is a signal and its moment, such as "KILL 1": `conf`, `loading`, or the number of vectors done."""

    def __init__(self, journal, strike):
        self._journal = journal
        self._signal, _, self._moment = (strike or "").partition(" ")
        self._done = set()
        self._calls = 0
        self._now_ns = 0

    def take_over_clocks(self):
        monotonic = time.monotonic
        time.monotonic = lambda: monotonic() + VECTOR_SECONDS * len(self._done)
        time.perf_counter_ns = lambda: self._now_ns

    def reach(self, moment):
        if str(moment) == self._moment:
            self._moment = None
            os.kill(os.getpid(), signal.Signals[f"SIG{self._signal}"])

    def call(self, x, helper, data_file):
        """Is one call of a vector. Its first call goes in the journal, with the helper and the data that it used."""
        is_first = x not in self._done
        if is_first:
            self.reach(len(self._done))
        bad_data = json.loads(data_file.read_text())
        if is_first:
            self._done.add(x)
            with self._journal.open("a") as journal:
                print(json.dumps([x, helper.FAILING, helper.SLOW, bad_data]), file=journal)
        self._calls += 1
        self._now_ns += _CALL_NS * (_SLOWDOWN if x in helper.SLOW else 1) + self._calls % 5
        return x not in helper.FAILING and x not in bad_data, "wrong data"


# That of this process's command.
current = None
