"""A race finds the fastest of many candidates with few samples, by spending them on those that are still close.

The model is that each candidate has one true time, and that a sample is that time with noise. Candidates are ranked by
the medians of their samples. The method is a form of successive halving:

1. Every candidate gets FIRST_SAMPLES.
2. In each round, a smaller share of the leaders is brought up to more samples.
3. The leader meets the default in a duel, on fresh samples. Those that made it the leader were its lucky ones, and
   would show a gain even among equals.

The shares and the counts come from no theory. benchmarks/tuning.py holds them to a goal: of 560 candidates with 2%
noise, the choice is within 1% of the best in 95% of races, for at most a quarter of the cost of 20 samples each.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from math import ceil
from statistics import median
from typing import Generic, NamedTuple, TypeVar

from cclsweep.analysis.slowdowns import change

Candidate = TypeVar("Candidate", bound=Hashable)


class _Round(NamedTuple):
    """This share of the candidates, and no fewer than `fewest`, is brought up to so many samples."""

    share: float
    fewest: int
    samples: int


FIRST_SAMPLES = 2
_ROUNDS = (
    _Round(share=1 / 5, fewest=8, samples=7),
    _Round(share=1 / 16, fewest=5, samples=20),
    _Round(share=1 / 64, fewest=3, samples=60),
)
_FEWEST_SAMPLES_OF_LEADER = 20

# The two take turns in this order, so that a steady drift of the machine favours neither.
_DUEL_TURNS = ("default", "leader", "leader", "default") * 3
_SAMPLES_PER_TURN = 8
# A smaller gain is not worth a change to a model.
LEAST_GAIN = 0.01


class Duel(NamedTuple):
    """The medians of the default and the leader, measured afresh."""

    default_ns: float
    leader_ns: float
    # The leader is faster by LEAST_GAIN or more, and not by chance.
    is_real: bool


class Race(Generic[Candidate]):
    """The samples of each candidate.

    `measure(candidate, count)` returns so many new samples, or None if the candidate has failed, which puts it out.
    """

    def __init__(self, measure: Callable[[Candidate, int], Sequence[float] | None]) -> None:
        self._measure = measure
        self.samples: dict[Candidate, list[float]] = {}
        self.out: set[Candidate] = set()

    def ranking(self) -> list[Candidate]:
        """Returns the candidates that count, fastest first. Of equals, the one that was entered first leads."""
        return sorted(self.samples, key=lambda candidate: median(self.samples[candidate]))

    def enter(self, candidate: Candidate, samples: int = FIRST_SAMPLES) -> None:
        """Brings a candidate up to so many samples."""
        lacking = samples - len(self.samples.get(candidate, ()))
        if candidate in self.out or lacking <= 0:
            return
        fresh = self._measure(candidate, lacking)
        if fresh is None:
            self.drop(candidate)
        else:
            self.samples.setdefault(candidate, []).extend(fresh)

    def narrow(self, in_order: Callable[[list[Candidate]], Iterable[Candidate]] = list) -> None:
        """Runs the rounds. `in_order` may put a round's candidates in a cheaper order."""
        entered = len(self.samples)
        for share, fewest, samples in _ROUNDS:
            leaders = self.ranking()[: max(fewest, ceil(share * entered))]
            for candidate in in_order(leaders):
                self.enter(candidate, samples)
        # One that was left behind early can lead again by luck, once the others' medians have settled.
        while self.samples:
            leader = self.ranking()[0]
            if len(self.samples[leader]) >= _FEWEST_SAMPLES_OF_LEADER:
                break
            self.enter(leader, _FEWEST_SAMPLES_OF_LEADER)

    def duel(self, default: Candidate, leader: Candidate) -> Duel | None:
        """Returns the duel of two candidates, or None if one of them fails in it."""
        candidates = {"default": default, "leader": leader}
        samples: dict[str, list[float]] = {"default": [], "leader": []}
        for side in _DUEL_TURNS:
            fresh = self._measure(candidates[side], _SAMPLES_PER_TURN)
            if fresh is None:
                self.drop(candidates[side])
                return None
            samples[side].extend(fresh)
        is_real = change(samples["default"], samples["leader"], LEAST_GAIN) < 0
        return Duel(median(samples["default"]), median(samples["leader"]), is_real)

    def drop(self, candidate: Candidate) -> None:
        """Puts a candidate out for good."""
        self.samples.pop(candidate, None)
        self.out.add(candidate)
