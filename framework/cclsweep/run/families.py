"""This module puts off the vectors that are like those which hang or crash, so that the others run first.

Each hang costs a deadline and a reset. A few of them that share axis values make a family, whose other members go to
the end of the run. They are never dropped.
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

FEWEST_MEMBERS = 3
_MOST_FATAL, _MOST_SAFE = 300, 2000


def traits_of(module: str, params: Values) -> Traits:
    """Returns what a vector is compared by. Collectives are alike across modules; other vectors only within one."""
    named = params if "op" in params else {"module": module, **params}
    return frozenset((name, show(value)) for name, value in named.items())


def is_fatal(result: Result) -> bool:
    """Returns whether a vector took its worker down, even if that is a known failure."""
    return (result.signature.partition(":")[0] if result.status is Status.XFAIL else result.status) in statuses.FATAL


@dataclass
class _Family:
    """A family is fatal vectors with traits in common that no vector has survived."""

    shared: Traits
    members: list[Key]
    # The fewest shared traits that set it apart from the survivors. It is a guess, and may be too wide.
    telling: Traits = field(default_factory=frozenset)

    def likeness(self, traits: Traits) -> float:
        return len(self.shared & traits) / len(self.shared) if self.telling <= traits else 0


class Families:
    """These are the families of one run. They are learnt from its results, and from those of the nights before."""

    def __init__(self, remembered: Iterable[Result] = ()) -> None:
        self._fatal: dict[Key, Traits] = {}
        self._safe: list[Traits] = []
        self._safe_seen, self._dice = 0, Random(0)
        self._families: list[_Family] = []
        self._is_stale = False
        self._put_off: dict[Key, Traits] = {}
        # These include those that have had their turn since.
        self._ever_put_off: dict[Key, Traits] = {}
        for result in remembered:
            self.learn(result)
        # One member of each runs in its turn, to show whether it still fails. Else a budget could hide that for good.
        self._untested = [family.shared for family in self._current()]

    def learn(self, result: Result) -> None:
        """Takes in what became of a vector."""
        if result.status not in statuses.JUDGED:
            return
        traits = traits_of(result.module, result.params)
        if is_fatal(result):
            self._is_stale |= result.key not in self._fatal
            self._fatal = dict([*self._fatal.items(), (result.key, traits)][-_MOST_FATAL:])
            return
        self._safe_seen += 1
        contradicts = any(family.telling <= traits for family in self._families)
        self._is_stale |= self._fatal.pop(result.key, None) is not None or contradicts
        if len(self._safe) < _MOST_SAFE:
            self._safe.append(traits)
        elif contradicts or self._dice.randrange(self._safe_seen) < _MOST_SAFE:
            self._safe[self._dice.randrange(_MOST_SAFE)] = traits

    def ordered(
        self, tasks: Iterable[Task], params_of: Callable[[Task], Values], fetch: Callable[[Key], Iterable[Task]]
    ) -> Iterator[Task]:
        """Yields every task. Those like a family come last, the least like it first, to pin it down soon."""
        for task in tasks:
            if self._current() and self._must_wait(task.key, traits_of(task.module, params_of(task))):
                continue
            yield task
        while self._put_off:
            known = self._shapes()
            for key in self._next_tier():
                del self._put_off[key]
                yield from fetch(key)
                if known != self._shapes():
                    break

    def forget_waiting(self) -> None:
        """Forgets the vectors that are put off, for a caller that has stopped taking them."""
        self._put_off.clear()

    def summary(self) -> list[PutOff]:
        """Returns, for each family, what its vectors share and how many were put off."""
        found = []
        for family in self._current():
            if vectors := sum(family.telling <= traits for traits in self._ever_put_off.values()):
                like = " and ".join(f"{name}={text}" for name, text in sorted(family.telling))
                found.append(PutOff(like=like, fatal=len(family.members), vectors=vectors))
        return found

    def _must_wait(self, key: Key, traits: Traits) -> bool:
        if not any(family.likeness(traits) for family in self._families):
            return False
        if tested := [shared for shared in self._untested if shared <= traits]:
            self._untested.remove(tested[0])
            return False
        self._put_off[key] = self._ever_put_off[key] = traits
        return True

    def _next_tier(self) -> list[Key]:
        """Returns the waiting vectors that are least like any family, in the order of the plan, which groups meshes."""
        families = self._current()
        risks = {
            key: max((each.likeness(traits) for each in families), default=0) for key, traits in self._put_off.items()
        }
        least = min(risks.values())
        return [key for key, risk in risks.items() if risk == least]

    def _shapes(self) -> list[Traits]:
        return [family.shared for family in self._current()]

    def _current(self) -> list[_Family]:
        if self._is_stale:
            self._families, self._is_stale = self._grouped(), False
        return self._families

    def _grouped(self) -> list[_Family]:
        groups: list[_Family] = []
        for key, traits in self._fatal.items():
            for group in sorted(groups, key=lambda group: -len(group.shared & traits)):
                shared = group.shared & traits
                if shared == group.shared or (shared and not any(shared <= safe for safe in self._safe)):
                    group.shared = shared
                    group.members.append(key)
                    break
            else:
                groups.append(_Family(traits, [key]))
        families = [group for group in groups if len(group.members) >= FEWEST_MEMBERS]
        for family in families:
            family.telling = self._telling(family.shared)
        return families

    def _telling(self, shared: Traits) -> Traits:
        """Returns few of the shared traits that no survivor has all of. With no survivors, it is them all."""
        chosen: set[tuple[str, str]] = set()
        alike = self._safe
        while alike and chosen != shared:
            chosen.add(best := min(sorted(shared - chosen), key=lambda trait: sum(trait in safe for safe in alike)))
            alike = [safe for safe in alike if best in safe]
        return frozenset(chosen) or shared
