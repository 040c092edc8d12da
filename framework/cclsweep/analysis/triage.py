"""Triage: a night's failures, in groups by cause.

The failures of each signature are explained by themselves, against the passes of their modules. So one message may
have several causes. Groups that turn out to have the same cause are joined, so one cause may have several messages.

A group also names the kernels that all its vectors built, and no passing vector did.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cclsweep import statuses
from cclsweep.analysis.baselines import nights_that_count
from cclsweep.analysis.causes import Search
from cclsweep.analysis.features import Conditions, FeatureTable, expression
from cclsweep.analysis.kernels import Suspects
from cclsweep.cases.built import short_name
from cclsweep.cases.tensors import TILE
from cclsweep.space.values import Values
from cclsweep.store import queries
from cclsweep.store.counting import CountedResults
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief
from cclsweep.store.records import Key, Result
from cclsweep.store.results import ResultStore

# With more than this many passes, causes are held against a sample of them, so that memory stays flat.
MOST_PASSES = 100_000
_MOST_KERNELS_NAMED = 3


@dataclass
class Group:
    """The failures that have one cause."""

    # The first of them.
    example: Result
    members: list[Brief]
    # The number of members with each signature.
    signatures: Counter[str]
    conditions: Conditions
    # Other causes that fit as well.
    rivals: Sequence[Conditions]
    # False if the conditions may be chance, or only a part of the cause.
    is_sure: bool
    # Of the vectors that passed in the same modules: how many were compared, and how many meet the conditions.
    passed: int
    passed_alike: int
    # More passed than were compared.
    is_sampled: bool
    # All its members built these, and no vector that passed in the night did.
    kernels: Sequence[str] = ()

    @property
    def signature(self) -> str:
        return self.example.signature

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def where(self) -> str:
        """The cause, to give to `sweep run --where` with `modules`. It is empty if nothing sets them apart."""
        return expression(self.conditions)

    @property
    def modules(self) -> list[str]:
        return sorted({member.module for member in self.members})

    @property
    def explanation(self) -> str:
        """The headline, and then the other causes that fit as well."""
        if not (self.passed and self.conditions and self.rivals):
            return self.headline
        return f"{self.headline}. The data fits these as well: {'; '.join(map(expression, self.rivals))}"

    @property
    def headline(self) -> str:
        """The cause in one line: "all 32 have num_links=2 and dtype=float32; nothing else with those passed"."""
        if not self.kernels:
            return self._by_values
        names = [short_name(kernel) for kernel in self.kernels[:_MOST_KERNELS_NAMED]]
        if len(self.kernels) > len(names):
            names.append(f"{len(self.kernels) - len(names)} more")
        subject = "It" if self.size == 1 else "All"
        return f"{self._by_values}. {subject} built {' and '.join(names)}, which no vector that passed did"

    @property
    def _by_values(self) -> str:
        if not self.passed:
            return "nothing passed to compare them with"
        if not self.conditions:
            return "no axis value sets them apart from the vectors that passed"
        subject = "it has" if self.size == 1 else f"all {self.size:,} have"
        alike = f"{self.passed_alike:,}" if self.passed_alike else "nothing else"
        those = "that" if len(self.conditions) == 1 else "those"
        line = f"{subject} {self.where}; {alike} with {those} passed"
        if self.is_sampled:
            line += f", in a sample of {self.passed:,}"
        for condition in self.conditions:
            if condition.is_about_tiles:
                line += f". There, {condition.subject} is {_in_tiles(int(condition.operands[0]))}"
        if not self.is_sure:
            line += ". This cause is unsure: `shrink` can settle it"
        return line

    def join(self, other: "Group") -> None:
        """Takes in a group that has the same cause."""
        self.members += other.members
        self.signatures += other.signatures
        self.is_sure = self.is_sure or other.is_sure
        self.rivals = [rival for rival in self.rivals if rival in other.rivals]


def _in_tiles(size: int) -> str:
    return "not a whole number of tiles" if size % TILE else "a whole number of tiles"


def failure_groups(counted: CountedResults, most: int, new: Collection[Key] = ()) -> tuple[list[Group], int]:
    """Returns the largest groups, and how many there are in all. Only `most` signatures are studied.

    The failures in `new` are never left out in favour of standing ones.
    """
    signatures = list(queries.failure_sizes(counted))
    if not signatures:
        return [], 0
    if len(signatures) > most:
        failures = queries.briefs(counted, statuses.FAILING)
        with_news = {failure.signature for failure, _ in failures if failure.key in new}
        signatures.sort(key=lambda signature: signature not in with_news)
    studied = signatures[:most]

    evidence = _Evidence(counted, set(studied))
    by_cause: dict[object, Group] = {}
    for signature in studied:
        for group in evidence.groups_of(signature):
            is_explained = group.conditions and not group.passed_alike
            cause = frozenset(group.conditions) if is_explained else signature
            if cause in by_cause:
                by_cause[cause].join(group)
            else:
                by_cause[cause] = group

    suspects = Suspects(counted)
    for group in by_cause.values():
        group.kernels = suspects.shared_by(group.members)

    groups = sorted(by_cause.values(), key=lambda group: -group.size)
    news_first = sorted(groups, key=lambda group: all(member.key not in new for member in group.members))
    not_studied = len(signatures) - len(studied)
    return sorted(news_first[:most], key=lambda group: -group.size), len(groups) + not_studied


class _Evidence:
    """The failures that have certain signatures, and the passes of their modules, as the rows of one table."""

    def __init__(self, counted: CountedResults, signatures: set[str]) -> None:
        self._store = counted.store
        self._rows: list[Brief] = []
        self._table = FeatureTable(self._read(counted, signatures), counted.runs[-1].machine)
        self._is_pass = np.array([row.status in statuses.CLEAN for row in self._rows])
        # Numbers stand for the texts, so that numpy can compare them.
        self._signatures = np.array([hash(row.signature) for row in self._rows])
        self._modules = np.array([hash(row.module) for row in self._rows])

    def _read(self, counted: CountedResults, signatures: set[str]) -> Iterator[Values]:
        """Yields each row's params, which would take too much memory to keep, and keeps the rest."""
        for failure, params in queries.briefs(counted, statuses.FAILING):
            if failure.signature in signatures:
                self._rows.append(failure)
                yield params
        modules = {failure.module for failure in self._rows}
        for passed, params in queries.briefs(counted, statuses.CLEAN, modules, MOST_PASSES):
            self._rows.append(passed)
            yield params

    def groups_of(self, signature: str) -> Iterator[Group]:
        """Yields a group for each cause of one signature's failures."""
        failing = (self._signatures == hash(signature)) & ~self._is_pass
        passing = self._is_pass & np.isin(self._modules, self._modules[failing])
        for cause in Search(self._table, failing, passing).causes():
            members = [self._rows[row] for row in np.flatnonzero(cause.rows)]
            yield Group(
                example=queries.result_of(self._store, members[0]),
                members=members,
                signatures=Counter({signature: len(members)}),
                conditions=cause.conditions,
                rivals=cause.rivals,
                is_sure=cause.is_sure,
                passed=int(passing.sum()),
                passed_alike=int((passing & self._table.rows_with(cause.conditions)).sum()),
                is_sampled=int(self._is_pass.sum()) == MOST_PASSES,
            )


def first_nights(store: ResultStore, groups: Sequence[Group], nights: Sequence[Night]) -> list[Night]:
    """Returns the night on which each group began. `nights` end with the groups' own.

    A night had a group if a vector that meets its conditions failed with one of its signatures. It ends the search if
    it did not, and one of the group's vectors passed. Any other night tells nothing.
    """
    *earlier, tonight = nights
    first = [tonight] * len(groups)
    searching = dict(enumerate(groups))
    for night in reversed(nights_that_count(earlier, tonight)):
        if not searching:
            break
        failures = list(queries.briefs(CountedResults(store, night.runs), statuses.FAILING))
        names = {condition.name for group in searching.values() for condition in group.conditions}
        table = FeatureTable((params for _, params in failures), night.runs[-1].machine, names)
        for number, group in list(searching.items()):
            alike = np.flatnonzero(table.rows_with(group.conditions))
            if any(failures[row][0].signature in group.signatures for row in alike):
                first[number] = night
            elif queries.any_passed(store, night.runs, [member.vector_id for member in group.members]):
                del searching[number]
    return first
