"""Putting off the vectors that are like those which hang or crash, so that the others run first.

Each hang costs a deadline and a reset. So fatal vectors are grouped by the traits that they share, a trait being one
axis with its value. A group may grow only while no vector that survived has all its shared traits. Once it has three
members it is a family, and other vectors with its telling traits go to the end of the run. None is ever dropped.

At the end, those least like any family go first. Each that survives narrows the family, and frees others.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from random import Random

from cclsweep import statuses
from cclsweep.space.values import Values, show
from cclsweep.statuses import Status
from cclsweep.store.records import Key, PutOff, Result
from cclsweep.worker.task import Task

# A vector's values, each as its name and its text.
Traits = frozenset[tuple[str, str]]

# Any two vectors share some traits by chance.
FEWEST_MEMBERS = 3
# Grouping sets each fatal vector against each survivor, so both are bounded.
_MOST_FATAL = 300
_MOST_SURVIVORS = 2000


def traits_of(module: str, params: Values) -> Traits:
    """Returns what a vector is compared by. Collectives are alike across modules; other vectors only within one."""
    named = params if "op" in params else {"module": module, **params}
    return frozenset((name, show(value)) for name, value in named.items())


def is_fatal(result: Result) -> bool:
    """Returns whether a vector took its worker down, even if that is a known failure."""
    if result.status is Status.XFAIL:
        return result.signature.partition(":")[0] in statuses.FATAL
    return result.status in statuses.FATAL


@dataclass
class _Family:
    """Fatal vectors with traits in common that no vector has survived."""

    shared: Traits
    members: list[Key]
    # The fewest shared traits that set it apart from the survivors. It is a guess, and may be too wide.
    telling: Traits = field(default_factory=frozenset)

    def likeness(self, traits: Traits) -> float:
        """Returns the share of its traits that a vector has, or 0 if that lacks a telling one."""
        return len(self.shared & traits) / len(self.shared) if self.telling <= traits else 0


class Families:
    """The families of one run. They are learnt from its results, and from those of the nights before."""

    def __init__(self, remembered: Iterable[Result] = ()) -> None:
        self._fatal: dict[Key, Traits] = {}
        # A fair sample of the survivors.
        self._survivors: list[Traits] = []
        self._survivors_seen = 0
        self._dice = Random(0)
        self._families: list[_Family] = []
        self._is_stale = False
        self._waiting: dict[Key, Traits] = {}
        # With those that have had their turn since.
        self._ever_put_off: dict[Key, Traits] = {}
        for result in remembered:
            self.learn(result)
        # One member of each runs in its turn, to show whether it still fails. Else a budget could hide that for good.
        self._untested = self._shared_traits()

    def learn(self, result: Result) -> None:
        """Takes in what became of a vector."""
        if result.status not in statuses.JUDGED:
            return
        traits = traits_of(result.module, result.params)
        if is_fatal(result):
            self._learn_fatal(result.key, traits)
        else:
            self._learn_survivor(result.key, traits)

    def ordered(
        self, tasks: Iterable[Task], params_of: Callable[[Task], Values], fetch: Callable[[Key], Iterable[Task]]
    ) -> Iterator[Task]:
        """Yields every task, with those that are like a family last. `fetch` gives such a task again."""
        for task in tasks:
            if not (self._current() and self._must_wait(task.key, traits_of(task.module, params_of(task)))):
                yield task
        while self._waiting:
            before = self._shared_traits()
            for key in self._least_risky():
                del self._waiting[key]
                yield from fetch(key)
                if before != self._shared_traits():
                    break

    def forget_waiting(self) -> None:
        """Forgets the vectors that are put off, for a caller that has stopped taking them."""
        self._waiting.clear()

    def summary(self) -> list[PutOff]:
        """Returns, for each family, what its vectors share and how many were put off."""
        found = []
        for family in self._current():
            vectors = sum(family.telling <= traits for traits in self._ever_put_off.values())
            if vectors:
                like = " and ".join(f"{name}={text}" for name, text in sorted(family.telling))
                found.append(PutOff(like=like, fatal=len(family.members), vectors=vectors))
        return found

    def _learn_fatal(self, key: Key, traits: Traits) -> None:
        self._is_stale |= key not in self._fatal
        self._fatal[key] = traits
        if len(self._fatal) > _MOST_FATAL:
            del self._fatal[next(iter(self._fatal))]

    def _learn_survivor(self, key: Key, traits: Traits) -> None:
        self._survivors_seen += 1
        contradicts = any(family.telling <= traits for family in self._families)
        was_fatal = self._fatal.pop(key, None) is not None
        self._is_stale |= was_fatal or contradicts
        # Reservoir sampling, but that one which contradicts a family is always kept.
        if len(self._survivors) < _MOST_SURVIVORS:
            self._survivors.append(traits)
        elif contradicts or self._dice.randrange(self._survivors_seen) < _MOST_SURVIVORS:
            self._survivors[self._dice.randrange(_MOST_SURVIVORS)] = traits

    def _must_wait(self, key: Key, traits: Traits) -> bool:
        if not self._risk(traits):
            return False
        for shared in self._untested:
            if shared <= traits:
                self._untested.remove(shared)
                return False
        self._waiting[key] = traits
        self._ever_put_off[key] = traits
        return True

    def _risk(self, traits: Traits) -> float:
        return max((family.likeness(traits) for family in self._current()), default=0)

    def _least_risky(self) -> list[Key]:
        """Returns the waiting vectors that are least like any family, in the order of the plan, which groups meshes."""
        risks = {key: self._risk(traits) for key, traits in self._waiting.items()}
        least = min(risks.values())
        return [key for key, risk in risks.items() if risk == least]

    def _shared_traits(self) -> list[Traits]:
        return [family.shared for family in self._current()]

    def _current(self) -> list[_Family]:
        if self._is_stale:
            self._families = self._grouped()
            self._is_stale = False
        return self._families

    def _grouped(self) -> list[_Family]:
        groups: list[_Family] = []
        for key, traits in self._fatal.items():
            group = self._group_for(traits, groups)
            if group:
                group.shared &= traits
                group.members.append(key)
            else:
                groups.append(_Family(traits, [key]))
        families = [group for group in groups if len(group.members) >= FEWEST_MEMBERS]
        for family in families:
            family.telling = self._telling(family.shared)
        return families

    def _group_for(self, traits: Traits, groups: list[_Family]) -> _Family | None:
        """Returns the likest group that can take a fatal vector in, and still be told from every survivor."""
        for group in sorted(groups, key=lambda group: -len(group.shared & traits)):
            shared = group.shared & traits
            if shared == group.shared:
                return group
            if shared and not any(shared <= survivor for survivor in self._survivors):
                return group
        return None

    def _telling(self, shared: Traits) -> Traits:
        """Returns few of the shared traits that no survivor has all of. With no survivors, it is them all."""
        chosen: set[tuple[str, str]] = set()
        alike = self._survivors
        while alike and chosen != shared:
            rarest = min(sorted(shared - chosen), key=lambda trait: sum(trait in survivor for survivor in alike))
            chosen.add(rarest)
            alike = [survivor for survivor in alike if rarest in survivor]
        return frozenset(chosen) or shared
