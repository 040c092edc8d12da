"""A race finds the fastest of many candidates with few samples, by spending them on those that are still close."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import ceil
from statistics import median
from typing import Generic, NamedTuple, TypeVar

from cclsweep.analysis.slowdowns import change

Candidate = TypeVar("Candidate", bound=Hashable)

FIRST_SAMPLES = 2
# In each round, this share of the candidates, and at least so many, is brought up to so many samples.
_ROUNDS = ((1 / 5, 8, 7), (1 / 16, 5, 20), (1 / 64, 3, 60))
# The leader and the default take turns in this order, so that a drift of the machine favours neither.
_TURNS, _SAMPLES_A_TURN = (0, 1, 1, 0) * 3, 8
# A smaller gain is not worth a change to a model.
LEAST_GAIN = 0.01


class Duel(NamedTuple):
    """A duel is the default and the leader, measured afresh. The samples that chose the leader were its lucky ones."""

    default_ns: float
    leader_ns: float
    is_real: bool


class Race(Generic[Candidate]):
    """A race holds each candidate's samples. `measure` returns more, or None for a candidate that does not count."""

    def __init__(self, measure: Callable[[Candidate, int], Sequence[float] | None]) -> None:
        self._measure = measure
        self.samples: dict[Candidate, list[float]] = {}
        self.out: set[Candidate] = set()

    def ranking(self) -> list[Candidate]:
        """Returns the candidates that count, fastest first. Of equals, the one that was entered first leads."""
        return sorted(self.samples, key=lambda each: median(self.samples[each]))

    def enter(self, candidate: Candidate, samples: int = FIRST_SAMPLES) -> None:
        """Brings a candidate up to so many samples."""
        if candidate not in self.out and (lacking := samples - len(self.samples.get(candidate, ()))) > 0:
            self._take(candidate, lacking)

    def narrow(self, in_order: Callable[[list[Candidate]], Iterable[Candidate]] = list) -> None:
        """Measures the leaders more and more. `in_order` may put a round's candidates in a cheaper order."""
        entered = len(self.samples)
        for share, fewest, samples in _ROUNDS:
            for candidate in in_order(self.ranking()[: max(fewest, ceil(share * entered))]):
                self.enter(candidate, samples)
        # One that was dropped early can lead again by luck, once the others' medians have settled.
        while self.samples and len(self.samples[leader := self.ranking()[0]]) < _ROUNDS[1][-1]:
            self.enter(leader, _ROUNDS[1][-1])

    def duel(self, default: Candidate, leader: Candidate) -> Duel | None:
        """Returns the duel of two candidates, or None if one of them fails in it."""
        fresh: tuple[list[float], list[float]] = ([], [])
        for turn in _TURNS:
            if (samples := self._measure((default, leader)[turn], _SAMPLES_A_TURN)) is None:
                self.drop((default, leader)[turn])
                return None
            fresh[turn].extend(samples)
        return Duel(median(fresh[0]), median(fresh[1]), change(*fresh, LEAST_GAIN) < 0)

    def _take(self, candidate: Candidate, count: int) -> None:
        if (samples := self._measure(candidate, count)) is None:
            self.drop(candidate)
        else:
            self.samples.setdefault(candidate, []).extend(samples)

    def drop(self, candidate: Candidate) -> None:
        """Puts a candidate out for good."""
        self.samples.pop(candidate, None)
        self.out.add(candidate)
