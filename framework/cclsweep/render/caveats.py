"""What a green verdict does not say, and every report must.

- Known failures, by the mark that excused them. Wrong data matters most, since a model would get it in silence.
- The results that replaced a machine fault. The vector is not blamed, but one that does this every night is worth a
  look.
"""

from dataclasses import dataclass
from typing import NamedTuple

from cclsweep.analysis.summary import Summary
from cclsweep.statuses import Flag, Status
from cclsweep.store.counting import CountedResults
from cclsweep.store.records import Result
from cclsweep.text import count


class _Mark(NamedTuple):
    # Empty for a mark that a suite declares.
    id: str
    reason: str
    issue: str


@dataclass
class KnownMark:
    """A mark that excused some failures, and how many."""

    id: str
    reason: str
    issue: str
    vectors: int = 0
    wrong_data: int = 0
    # What the dashboard's filter calls it: its id, if it has one.
    name: str = ""


class KnownFailures:
    """A night's xfails. In `marks`, those with the most wrong data come first, and then the largest."""

    def __init__(self, counted: CountedResults) -> None:
        self._marks: dict[_Mark, KnownMark] = {}
        for result in counted.results([Status.XFAIL]):
            key = _mark_of(result)
            mark = self._marks.setdefault(key, KnownMark(*key))
            mark.vectors += 1
            mark.wrong_data += is_wrong_data(result)
        self.marks = sorted(self._marks.values(), key=lambda mark: (-mark.wrong_data, -mark.vectors))
        for number, mark in enumerate(self.marks, 1):
            mark.name = mark.id or f"unnamed-{number}"
        self.vectors = sum(mark.vectors for mark in self.marks)
        self.wrong_data = sum(mark.wrong_data for mark in self.marks)

    def mark_of(self, result: Result) -> KnownMark | None:
        """Returns the mark that excused a result, if one did."""
        return self._marks.get(_mark_of(result)) if result.status is Status.XFAIL else None

    @property
    def warning(self) -> str:
        """A sentence about the wrong data, or nothing if there is none."""
        if not self.wrong_data:
            return ""
        marks = sum(mark.wrong_data > 0 for mark in self.marks)
        return f"Known failures gave wrong data in {count(self.wrong_data, 'vector')}, under {count(marks, 'mark')}"

    def beyond(self, shown: int) -> str:
        """Returns a sentence about the marks after the first few, or nothing if there are no more."""
        rest = self.marks[shown:]
        if not rest:
            return ""
        vectors = count(sum(mark.vectors for mark in rest), "vector")
        wrong_data = sum(mark.wrong_data for mark in rest)
        return f"Left out: {count(len(rest), 'more mark')}, with {vectors}, of which {wrong_data:,} gave wrong data"


def _mark_of(result: Result) -> _Mark:
    if result.known is None:
        return _Mark("", "no reason was stored", "")
    return _Mark(result.known["id"], result.known["reason"], result.known["issue"])


def is_wrong_data(result: Result) -> bool:
    """Returns whether a vector gave wrong data, known or not. An xfail's signature starts with its real status."""
    # The checker looks at these only once the values have been found right, or where there are none.
    if result.signature.startswith(("mismatch: wrong memory config", "mismatch: wrong tensor_topology")):
        return False
    if result.status is Status.XFAIL:
        return result.signature.startswith(f"{Status.MISMATCH}:")
    return result.status is Status.MISMATCH


def after_machine_faults(summary: Summary) -> list[Result]:
    """Returns the results that replaced a machine fault. A repeat is among them, or its fault would go unseen."""
    if not summary.after_machine_faults:
        return []
    results = summary.store.results(summary.night.runs)
    return [result for result in results if result.flag is Flag.AFTER_MACHINE_FAULT]
