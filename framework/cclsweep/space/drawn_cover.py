"""Finding candidates for the cover of a space that is too large to list. `cover` then picks among them, as for any.

A witness of a tuple is a runnable vector that holds it. A tuple is settled once it has a witness, or is known to have
none: some draw with it was barred by a rule that reads nothing else. There are three steps.

1. The survey draws at random, which settles most tuples.
2. The search draws vectors that hold the tuples which are left. Any that it cannot settle is reported.
3. The design makes vectors that hold many witnessed tuples at once, and keeps those that should pass.

The candidates are the designed vectors, a witness of each tuple that those lack, and a vector for each known failure.

The constants only bound the work. Too little leaves more tuples unsettled, or makes the cover larger, but a tuple is
never dropped unreported.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

from cclsweep.space import where
from cclsweep.space.axis import Axis, Row
from cclsweep.space.block import Codes, Mask
from cclsweep.space.cover import cover, is_covered, rows_of
from cclsweep.space.cover_design import Designer, ListedAxis, Tuples, check_size
from cclsweep.space.criteria import WORST_RANK
from cclsweep.space.drawing import (
    PATIENCE,
    Drawer,
    Drawn,
    Floats,
    Sampler,
    in_stable_order,
    random_choices,
    random_fractions,
)
from cclsweep.space.expansion import Expansion, Space, TooLarge
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Stage
from cclsweep.space.values import Values, decode

# Up to this many combinations, the dependent axes and their inputs are worked out in full, and act as one listed axis.
_LINKED_ROWS_LISTED = 50_000
# The survey takes this many runnable vectors for each tuple of the largest group. With six, a given tuple is missed by
# chance about once in 400 times (e to the -6).
_SURVEY_PER_TUPLE = 6
_SMALLEST_SURVEY = 2000
# Each round of the search shares this many draws among the unsettled tuples.
_SEARCH_ROUNDS = 8
_DRAWS_IN_A_SEARCH = 8192
_FEWEST_TRIES = 2
_MOST_TRIES = 64
# Each designed vector is the best that comes from this many witnesses.
_STARTS = 8
# A round designs enough vectors for this part of the tuples that are left, at best, before they are marked.
_ROUNDS_FOR_WHAT_IS_LEFT = 8
_FEWEST_IN_A_ROUND = 16
# The design ends after this many rounds in a row with no vector that should pass.
_IDLE_ROUNDS = 3

# Why a tuple has no witness, if it is not the code of a mark.
_NOT_DRAWN = -1
_NO_MATCH = -2
_NO_WITNESS = -1


class Unsettled(NamedTuple):
    """A tuple that no runnable draw held, although nothing shows that none can."""

    values: Values
    reason: str


class DrawnCover:
    """The cover of a space by drawing: the `ids` of its vectors, and the tuples that it could not settle.

    The drawer must be new, since draws are known by their places among all that it has drawn.
    """

    def __init__(self, drawer: Drawer, strength: int, seed: int) -> None:
        self._drawer = drawer
        self._strength = strength
        self._seed = seed
        self._random_streams = count()

        lengths = _listed_lengths(drawer.axes)
        fewest_vectors = check_size(lengths, strength)
        self._axes = _with_links_listed(drawer.axes)
        self._listed = []
        for place, axis in enumerate(self._axes):
            if not axis.formula:
                table = drawer.expansion.table(axis, axis.rows())
                self._listed.append(ListedAxis(place, drawer.columns_of(axis.names), table))

        self.sampler = Sampler(drawer, self._axes, seed)
        survey = max(_SMALLEST_SURVEY, _SURVEY_PER_TUPLE * fewest_vectors)
        self.sampler.take(survey, most_walks=2 * max(PATIENCE, survey))
        self.sampler.refuse_if_rules_bar_all()
        # The choices of every draw, batch by batch.
        self._choices = list(self.sampler.choices)

        self._number_tuples(longest_listed=max(lengths, default=1))
        self._draws_seen = 0
        # By tuple: its witness of the lowest rank, that rank, and the last cause that barred a draw with it.
        self._witness = np.full(self._tuples.size, _NO_WITNESS)
        self._witness_rank = np.full(self._tuples.size, WORST_RANK + 1, np.int8)
        self._barred_by = np.full(self._tuples.size, _NOT_DRAWN)
        for drawn in drawer.drawn:
            self._learn(drawn)
        self._search()
        self.ids = self._cover_with(self._design())

    def unsettled(self) -> Iterator[Unsettled]:
        """Yields the tuples that may have a runnable vector, and that the cover lacks."""
        for name in self._open_ended:
            reason = "the axes that it reads have too many combinations"
            yield Unsettled({name: "(any value that was not drawn)"}, reason)
        names = self._drawer.space.names
        texts = [list(self._drawer.expansion.dictionaries[name].codes) for name in names]
        reasons = dict(enumerate(self._drawer.barring_reasons))
        reasons[_NO_MATCH] = "it did not match --where"
        reasons[_NOT_DRAWN] = "no draw had it"
        for number in np.flatnonzero(self._is_unsettled).tolist():
            codes = self._tuples.codes_of(number)
            values = {names[column]: decode(texts[column][code]) for column, code in codes.items()}
            yield Unsettled(values, reasons[int(self._barred_by[number])])

    def _number_tuples(self, longest_listed: int) -> None:
        """Decides which columns take part, now that the survey has shown what values the dependent axes give."""
        names = self._drawer.space.names
        sizes = [len(self._drawer.expansion.dictionaries[name].values) for name in names]
        radices = {column: size for column, size in enumerate(sizes) if size > 1 and is_covered(size, longest_listed)}
        if not radices:
            radices = {0: 1}

        dependent: list[str] = []
        for axis in self._axes:
            if axis.formula:
                dependent += axis.names
        self._open_ended = [name for name in dependent if is_covered(sizes[names.index(name)], longest_listed)]
        self._varying = {name for name, size in zip(names, sizes, strict=True) if size > 1 or name in dependent}

        tables = [(axis.columns, axis.table) for axis in self._listed]
        unlisted = set(self._drawer.columns_of(dependent)).intersection(radices)
        for column in unlisted:
            tables.append(([column], np.arange(radices[column])[:, None]))
            # It may yet give values that were not seen. One more code stands for those, and is not sought.
            radices[column] += 1
        self._columns = list(radices)
        self._tuples = Tuples(radices, len(names), self._strength)
        self._is_unsettled = self._tuples.possible(tables)
        # A design cannot aim at a value of a dependent axis.
        is_listed_group = [unlisted.isdisjoint(group) for group in self._tuples.groups]
        self._can_be_designed = np.repeat(is_listed_group, self._tuples.group_sizes)

    def _random(self, number: int) -> Floats:
        return random_fractions(0, number, self._seed, "cover", next(self._random_streams))

    def _any_of(self, options: Codes, number: int) -> Codes:
        return np.asarray(options[(self._random(number) * len(options)).astype(int)])

    def _draw(self, choices: Floats) -> Drawn:
        codes, _ = self._drawer.walk(self._axes, choices)
        drawn = self._drawer.add(codes)
        self._choices.append(choices)
        self._learn(drawn)
        return drawn

    def _learn(self, drawn: Drawn) -> None:
        """Settles the tuples that some draws witness, and those that they show to be impossible."""
        tuples = self._tuples
        for rank in np.unique(drawn.ranks[drawn.is_runnable]).tolist():
            for rows in tuples.in_parts(np.flatnonzero(drawn.is_runnable & (drawn.ranks == rank))):
                numbers = tuples.numbers(drawn.codes[rows])
                places = np.broadcast_to(self._draws_seen + rows[:, None], numbers.shape)
                is_better = rank < self._witness_rank[numbers]
                self._witness[numbers[is_better]] = places[is_better]
                self._witness_rank[numbers[is_better]] = rank
                self._is_unsettled[numbers] = False

        causes = np.where(drawn.matches, drawn.marks, _NO_MATCH)
        for cause in np.unique(causes[~drawn.is_runnable]).tolist():
            is_decisive = self._groups_that_decide(cause)
            for rows in tuples.in_parts(np.flatnonzero(causes == cause)):
                numbers = tuples.numbers(drawn.codes[rows])
                self._barred_by[numbers] = cause
                self._is_unsettled[numbers[:, is_decisive]] = False
        self._draws_seen += len(drawn.ids)

    def _groups_that_decide(self, cause: int) -> Mask:
        """Returns the groups that hold all that barred a draw. Any other vector with its tuple is barred too."""
        reads = self._names_read_by(cause)
        if reads is None:
            return np.zeros(len(self._tuples.groups), bool)
        axes = self._drawer.space.namespace.behind(reads) & self._varying
        columns = set(self._drawer.columns_of(sorted(axes)))
        return np.array([columns.issubset(group) for group in self._tuples.groups])

    def _names_read_by(self, cause: int) -> set[str] | None:
        """Returns the names that decide whether a cause bars a vector, or None if that cannot be told."""
        condition = self._drawer.criteria.condition
        if cause == _NO_MATCH and condition:
            return where.names(condition)
        all_rules = self._drawer.space.rules
        reason = self._drawer.criteria.barring_reason(self._drawer.expansion.marker.marks[cause])
        rules = [rule for rule in all_rules if rule.reason == reason]
        if not rules:  # The reason is one that a check worked out.
            return None
        # A malformed vector runs after all, if some other rule wants to see it rejected.
        can_be_overruled = any(rule.stage is Stage.MUST_REJECT for rule in all_rules)
        if can_be_overruled and any(rule.stage is Stage.MALFORMED for rule in rules):
            return None
        reads: set[str] = set()
        for rule in rules:
            for formula in rule.conditions:
                reads.update(formula.reads)
        return reads

    def _search(self) -> None:
        """Draws vectors that hold the unsettled tuples. Half are runnable ones with just those values changed."""
        for search in range(_SEARCH_ROUNDS):
            unsettled = np.flatnonzero(self._is_unsettled)
            runnable = np.flatnonzero(self._drawer.all_drawn().is_runnable)
            if len(unsettled) == 0 or len(runnable) == 0:
                return
            tries = min(max(_DRAWS_IN_A_SEARCH // len(unsettled), _FEWEST_TRIES), _MOST_TRIES)
            choices = np.concatenate(self._choices)[self._any_of(runnable, tries * len(unsettled))]
            choices[::2] = random_choices(self._axes, 0, len(choices[::2]), (self._seed, search))
            for start, number in zip(count(0, tries), unsettled.tolist()):
                self._aim(choices[start : start + tries], self._tuples.codes_of(number))
            self._draw(choices)
            if search > 0 and self._is_unsettled.sum() == len(unsettled):
                return

    def _aim(self, choices: Floats, codes: dict[int, int]) -> None:
        """Changes some choices so that they lead to some codes, in the columns of listed axes."""
        for axis in self._listed:
            agreements = []
            for index, column in enumerate(axis.columns):
                if column in codes:
                    agreements.append(axis.table[:, index] == codes[column])
            if agreements:
                rows: Codes = np.flatnonzero(np.all(agreements, axis=0))
                if len(rows) > 1:
                    rows = self._any_of(rows, len(choices))
                choices[:, axis.place] = axis.choices_for(rows)

    def _design(self) -> Codes:
        """Designs and draws vectors, and returns the places of those that should pass."""
        tuples = self._tuples
        designer = Designer(tuples, self._listed, self._random)
        choices_so_far = np.concatenate(self._choices)
        witness_so_far = self._witness.copy()
        # A vector scores 1 for each tuple that it adds. A tuple with no witness that should pass would probably spoil
        # it, and so costs as much as it could score in all.
        worth = np.where(self._witness_rank == 0, 1, -len(tuples.groups)) * self._can_be_designed

        places: list[int] = []
        idle_rounds = 0
        while idle_rounds < _IDLE_ROUNDS and (worth > 0).any():
            # Vectors are marked a few at a time, so that what a barred one was to hold goes into the next round.
            round_size = int((worth > 0).sum()) // (_ROUNDS_FOR_WHAT_IS_LEFT * len(tuples.groups))
            unclaimed = worth.copy()
            designed = []
            for _ in range(max(round_size, _FEWEST_IN_A_ROUND)):
                sought = np.flatnonzero(unclaimed > 0)
                if len(sought) == 0:
                    break
                starts = choices_so_far[witness_so_far[self._any_of(sought, _STARTS)]]
                designed.append(designer.design(starts, unclaimed))

            first_place = self._draws_seen
            drawn = self._draw(np.array(designed))
            kept = np.flatnonzero(drawn.should_pass)
            worth[tuples.numbers(drawn.codes[kept])] = 0
            places += (first_place + kept).tolist()
            idle_rounds = 0 if len(kept) > 0 else idle_rounds + 1
        return np.array(places, int)

    def _cover_with(self, designed: Codes) -> Codes:
        """Returns the ids of the cover, given the places of the designed vectors among the draws."""
        drawn = self._drawer.all_drawn()
        needs_witness = self._witness != _NO_WITNESS
        for rows in self._tuples.in_parts(designed):
            needs_witness[self._tuples.numbers(drawn.codes[rows])] = False

        known_failures = self._drawer.criteria.known_failures(self._drawer.expansion.marker.marks)[drawn.marks]
        failing = np.flatnonzero(drawn.is_runnable & (known_failures > 0))
        _, first_of_each = np.unique(known_failures[failing], return_index=True)

        places = np.concatenate([designed, self._witness[needs_witness], failing[first_of_each]])
        ids, first_with_id = np.unique(drawn.ids[places], return_index=True)
        places = places[first_with_id]
        columns = [drawn.codes[places, column] for column in self._columns]
        return cover([rows_of(ids, self._seed, columns, drawn.ranks[places], known_failures[places])], self._strength)


def _listed_lengths(axes: Sequence[Axis]) -> list[int]:
    """Returns the number of values of each name of the listed axes."""
    lengths = []
    for axis in axes:
        if axis.formula:
            continue
        if len(axis.names) == 1:
            lengths.append(axis.length())
        else:
            lengths += [len(set(map(repr, values))) for values in zip(*axis.rows(), strict=True)]
    return lengths


def _with_links_listed(axes: Sequence[Axis]) -> list[Axis]:
    """Returns the axes with the dependent ones and their inputs as one listed axis, if they make few rows together."""
    linked = Space(axes, (), Namespace()).linked_axes()
    if not linked:
        return list(axes)
    expansion = Expansion(Space(linked, (), Namespace()))
    try:
        expansion.size(_LINKED_ROWS_LISTED)
    except TooLarge:
        return list(axes)
    rows: list[Row] = []
    for batch in expansion:
        columns = []
        for dictionary, codes in zip(expansion.dictionaries.values(), batch.codes, strict=True):
            columns.append([dictionary.values[code] for code in codes.tolist()])
        rows += zip(*columns, strict=True)
    joined = in_stable_order(Axis(tuple(expansion.space.names), linked[0].normalise, rows))
    return [joined, *(axis for axis in axes if axis.names[0] not in joined.names)]
