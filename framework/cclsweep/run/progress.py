"""The progress bar of a run, with live counts and the time that is left."""

import sys
import time
from collections import Counter

from cclsweep.bar import Bar
from cclsweep.store.records import Counts, Key, Result

_REMEMBERED = 4096
_FORMAT = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{time_left}, {rate_fmt}{postfix}]"


class Progress:
    """Counts results by status, starting from those that a resumed run has."""

    def __init__(self, total: int | None, done: Counts, budget_ends: float | None = None) -> None:
        self._counts = Counter[str]({str(status): number for status, number in done.items()})
        # A second look replaces a result, and it comes soon after the first.
        self._latest: dict[Key, str] = {}
        seconds = 0.2 if sys.stderr.isatty() else 30  # in a CI log, every redraw is kept
        self._bar = _CountingBar(
            total=total,
            initial=self._counts.total(),
            unit=" vectors",
            mininterval=seconds,
            miniters=1,
            # One vector can take a hundred times as long as the next, so the estimate goes by the mean of them all.
            smoothing=0,
            bar_format=_FORMAT if total else None,
        )
        self._bar.budget_ends = budget_ends
        self._bar.counts = self._counts

    def add(self, result: Result) -> None:
        earlier = self._latest.pop(result.key, None)
        self._latest[result.key] = result.status
        if len(self._latest) > _REMEMBERED:
            del self._latest[next(iter(self._latest))]
        self._counts[result.status] += 1
        if earlier:
            self._counts[earlier] -= 1
        self._bar.update(0 if earlier else 1)

    def close(self) -> None:
        self._bar.close()


class _CountingBar(Bar):
    """A bar that formats the counts only when it draws."""

    counts: Counter[str] | None = None
    # On time.monotonic().
    budget_ends: float | None = None

    @property
    def format_dict(self) -> dict[str, object]:
        facts = dict(super().format_dict)
        return facts | {"time_left": self._time_left(facts["elapsed"])}

    def _time_left(self, elapsed: float) -> str:
        """Returns the time until the plan ends at the pace so far, or until the budget does, if that is sooner."""
        ends = []
        if self.total and self.n > self.initial:
            ends.append(elapsed * (self.total - self.n) / (self.n - self.initial))
        if self.budget_ends is not None:
            ends.append(self.budget_ends - time.monotonic())
        return self.format_interval(max(0, min(ends))) if ends else "?"

    def __str__(self) -> str:
        counts = self.counts or Counter()
        self.postfix = ", ".join(f"{status} {number}" for status, number in counts.items() if number)
        return super().__str__()
