"""This module groups a night's failures by cause. A message may have several causes, and a cause several messages."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from cclsweep import statuses
from cclsweep.analysis.causes import Conditions, FeatureTable, Search, in_words, meets
from cclsweep.space.values import Values
from cclsweep.store import queries
from cclsweep.store.nights import Night
from cclsweep.store.queries import Brief
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore

# With more than this many passes, causes are held against a sample of them, so that memory stays flat.
MOST_PASSES = 100_000


@dataclass
class Group:
    """A group is the failures that have one cause. Its example is the first of them."""

    example: Result
    members: list[Brief]
    conditions: Conditions
    rivals: Sequence[Conditions]
    # Of the vectors that passed in the same modules: how many were compared, and how many meet the conditions.
    passed: int
    passed_alike: int
    is_sampled: bool
    signatures: Counter[str] = field(init=False)

    def __post_init__(self) -> None:
        self.signatures = Counter(each.signature for each in self.members)

    @property
    def signature(self) -> str:
        return self.example.signature

    @property
    def size(self) -> int:
        return len(self.members)

    @property
    def explanation(self) -> str:
        if not self.passed:
            return "nothing passed to compare them with"
        if not self.conditions:
            return "no axis value sets them apart from the vectors that passed"
        subject = "it has" if self.size == 1 else f"all {self.size:,} have"
        those = "those" if self.conditions[1:] else "that"
        alike = f"{self.passed_alike:,}" if self.passed_alike else "nothing else"
        sample = f", in a sample of {self.passed:,}" if self.is_sampled else ""
        doubt = f". The data fits these as well: {'; '.join(map(in_words, self.rivals))}" if self.rivals else ""
        return f"{subject} {in_words(self.conditions)}; {alike} with {those} passed{sample}{doubt}"


def failure_groups(
    store: ResultStore, runs: Sequence[Run], most: int, new: Collection[tuple[str, str, str]] = ()
) -> tuple[list[Group], int]:
    """Returns the largest groups, and how many there are in all. Only `most` signatures are studied.

    `new` has the module, suite and id of each new failure. Those are never left out in favour of standing ones.
    """
    sizes = queries.failure_sizes(store, runs)
    failures = queries.briefs(store, runs, statuses.FAILING) if len(sizes) > most else ()
    with_news = {row.signature for row, _ in failures if row[1:4] in new}
    if not (studied := sorted(sizes, key=lambda signature: signature not in with_news)[:most]):
        return [], 0
    rows: list[Brief] = []
    table = FeatureTable(_failures_then_passes(store, runs, set(studied), rows))
    signatures, modules = (np.array([hash(getattr(row, name)) for row in rows]) for name in ("signature", "module"))
    is_pass = np.array([row.status in statuses.CLEAN for row in rows])
    groups: dict[object, Group] = {}
    for signature in studied:
        failing = (signatures == hash(signature)) & ~is_pass
        passing = is_pass & np.isin(modules, modules[failing])
        for conditions, found, rivals in Search(table, failing, passing).causes():
            members, alike = [rows[row] for row in np.flatnonzero(found)], passing & table.rows_with(conditions)
            key = frozenset(conditions) if conditions and not alike.any() else signature
            if same := groups.get(key):
                same.members += members
                same.signatures[signature] = len(members)
                same.rivals = [each for each in same.rivals if each in rivals]
                continue
            figures = int(passing.sum()), int(alike.sum()), int(is_pass.sum()) == MOST_PASSES
            groups[key] = Group(queries.result_of(store, members[0]), members, conditions, rivals, *figures)
    kept = sorted(groups.values(), key=lambda group: (all(row[1:4] not in new for row in group.members), -group.size))
    return sorted(kept[:most], key=lambda group: -group.size), len(groups) + len(sizes) - len(studied)


def _failures_then_passes(
    store: ResultStore, runs: Sequence[Run], signatures: set[str], rows: list[Brief]
) -> Iterator[Values]:
    """Yields the params of each result that is to be studied, and adds the rest of it to `rows`."""
    for row, params in queries.briefs(store, runs, statuses.FAILING):
        if row.signature in signatures:
            rows.append(row)
            yield params
    for row, params in queries.briefs(store, runs, statuses.CLEAN, {row.module for row in rows}, MOST_PASSES):
        rows.append(row)
        yield params


def first_nights(store: ResultStore, groups: Sequence[Group], nights: Sequence[Night]) -> list[Night]:
    """Returns the night on which each group began. `nights` end with the groups' own.

    A night had a group if a vector that meets its conditions failed with one of its signatures. It ends the search if
    it did not, and one of the group's vectors passed. Any other night tells nothing.
    """
    first, searching = [nights[-1]] * len(groups), dict(enumerate(groups))
    for night in reversed(nights[:-1]):
        failures = list(queries.briefs(store, night.runs, statuses.FAILING)) if searching else []
        for number, group in list(searching.items()):
            if any(row.signature in group.signatures and meets(params, group.conditions) for row, params in failures):
                first[number] = night
            elif queries.any_passed(store, night.runs, [each.vector_id for each in group.members]):
                del searching[number]
    return first
