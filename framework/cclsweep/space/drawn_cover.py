"""This module covers a space without expanding it.

It first looks for a witness of each tuple: a runnable vector that holds it. It then designs rows that hold many
witnessed tuples at once, and keeps those that the rules let run.

This module numbers the t-wise tuples of a space that is drawn from.

This module designs rows that hold many wanted tuples at once.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations, count
from math import prod
from typing import NamedTuple

import numpy as np

from cclsweep.errors import SweepError
from cclsweep.space import where
from cclsweep.space.axis import Axis
from cclsweep.space.block import Codes, Mask
from cclsweep.space.drawing import PATIENCE, Drawer, Drawn, Floats, Sampler, random_fractions
from cclsweep.space.expansion import Expansion, Space, TooLarge
from cclsweep.space.formula import Namespace
from cclsweep.space.rules import Stage
from cclsweep.space.values import Values, decode

_MOST_OF_ONE_GROUP, _MOST_TUPLES = 20_000, 2_000_000
_KEYS_AT_ONCE = 1 << 20


class Tuples:
    """These are the tuples of values that a cover is to hold. A group is a set of columns, and has one for each way."""

    def __init__(self, radices: dict[int, int], width: int, strength: int) -> None:
        """`radices` gives the number of values in each column that takes part, of `width` columns in all."""
        check_size(list(radices.values()), strength)
        self.groups = list(combinations(radices, min(strength, len(radices))))
        self.shapes = [tuple(radices[column] for column in group) for group in self.groups]
        self.starts = np.cumsum([0, *map(prod, self.shapes)])
        self.size = int(self.starts[-1])
        self.strides = np.zeros((len(self.groups), width), np.int64)
        for strides, group, shape in zip(self.strides, self.groups, self.shapes, strict=True):
            strides[list(group)] = [prod(shape[place + 1 :]) for place in range(len(shape))]
        self._highest = np.array([radices.get(column, 1) - 1 for column in range(width)])

    def keys(self, codes: Codes) -> Codes:
        """Returns the number of each row's tuple in each group. A column's last value stands for any beyond it."""
        return np.asarray(self.starts[:-1] + np.minimum(codes, self._highest) @ self.strides.T)

    def in_parts(self, rows: Codes) -> Iterator[Codes]:
        """Yields some indices, in parts whose keys take little memory."""
        step = max(1, _KEYS_AT_ONCE // len(self.groups))
        return (rows[start : start + step] for start in range(0, len(rows), step))

    def values(self, key: int) -> dict[int, int]:
        """Returns a tuple's code in each of its columns."""
        group = int(np.searchsorted(self.starts, key, side="right")) - 1
        codes = np.unravel_index(key - self.starts[group], self.shapes[group])
        return dict(zip(self.groups[group], map(int, codes), strict=True))

    def made_of(self, tables: Sequence[tuple[Sequence[int], Codes]]) -> Mask:
        """Returns which tuples exist, if some sets of columns take their codes together from the rows of a table."""
        masks = []
        for group, shape in zip(self.groups, self.shapes, strict=True):
            exists = np.ones(shape, bool)
            for columns, table in tables:
                if set(columns) & set(group):
                    sizes = [size if column in columns else 1 for column, size in zip(group, shape, strict=True)]
                    offered = np.zeros(sizes, bool)
                    offered[tuple(table[:, columns.index(each)] if each in columns else 0 for each in group)] = True
                    exists &= offered
            masks.append(exists.ravel())
        return np.concatenate(masks)


def check_size(lengths: Sequence[int], strength: int) -> int:
    """Returns the fewest vectors that can cover columns of these lengths, or refuses a cover that is too large."""
    fewest, sums = prod(sorted(lengths)[-strength:]), [1] + [0] * strength
    for length in lengths:
        sums = [1, *(sums[size + 1] + sums[size] * length for size in range(strength))]
    if fewest > _MOST_OF_ONE_GROUP or sums[-1] > _MOST_TUPLES:
        raise SweepError(
            f"a {strength}-wise cover of it needs {fewest:,} vectors or more, for {sums[-1]:,} combinations. For a "
            f"suite that is too large to store, the limits are {_MOST_OF_ONE_GROUP:,} vectors and {_MOST_TUPLES:,} "
            "combinations. Use --sample, lower --cover, narrow it with --where, or shorten the longest axes"
        )
    return fewest


_SWEEPS, _VALUES_TRIED = 4, 256


class ListedAxis(NamedTuple):
    """This is a listed axis: its place among the choices, its columns, and their codes in each of its rows."""

    place: int
    columns: list[int]
    table: Codes


class Designer:
    """A designer improves a row one axis at a time, until no other value of any axis would add more tuples."""

    def __init__(self, tuples: Tuples, listed: Sequence[ListedAxis], dice: Callable[[int], Floats]) -> None:
        self._starts, self._dice = tuples.starts[:-1], dice
        # For each axis that varies, these are its groups, and what each of its rows adds to their keys.
        self._axes = [
            (place, groups, table @ tuples.strides[groups][:, columns].T)
            for place, columns, table in listed
            if len(table) > 1 and len(groups := np.flatnonzero(tuples.strides[:, columns].any(axis=1)))
        ]

    def best(self, starts: Floats, worth: Codes) -> Floats:
        """Returns the best row that some starts lead to, and takes its tuples' worth away."""
        choices, keys, each = starts.copy(), np.tile(self._starts, (len(starts), 1)), np.arange(len(starts))
        rows = [(choices[:, place] * len(adds)).astype(int) for place, _, adds in self._axes]
        for (_, groups, adds), row in zip(self._axes, rows, strict=True):
            keys[:, groups] += adds[row]
        dice = self._dice(_SWEEPS * len(rows)).reshape(_SWEEPS, len(rows))
        for throws in dice:
            for axis in np.argsort(throws).tolist():
                (_, groups, adds), row = self._axes[axis], rows[axis]
                offered = (int(throws[axis] * 2**40) + np.arange(min(len(adds), _VALUES_TRIED))) % len(adds)
                others = keys[:, groups] - adds[row]
                gains = worth[others[:, None, :] + adds[offered]].sum(axis=2)
                best = gains.argmax(axis=1)
                # With nothing to gain it keeps the witness's value, which is known to run.
                is_better = gains[each, best] >= np.maximum(worth[keys[:, groups]].sum(axis=1), 1)
                rows[axis] = np.where(is_better, offered[best], row)
                keys[:, groups] = others + adds[rows[axis]]
        winner = int(worth[keys].sum(axis=1).argmax())
        worth[keys[winner]] = np.minimum(worth[keys[winner]], 0)
        for (place, _, adds), row in zip(self._axes, rows, strict=True):
            choices[winner, place] = (row[winner] + 0.5) / len(adds)
        return np.asarray(choices[winner])


_LINKED_ROWS_LISTED = 50_000
_FEWEST_WITNESSES, _SURVEY_OVER_COVER = 2000, 6
_SEARCHES, _DRAWS_IN_SEARCH, _MOST_TRIES = 8, 8192, 64
_FEWEST_IN_ROUND, _IDLE_ROUNDS, _STARTS = 16, 3, 8
_NO_MATCH, _NOT_DRAWN = -2, -1


class Unsettled(NamedTuple):
    """This is a tuple that no runnable draw held, although nothing shows that none can."""

    values: Values
    reason: str


class DrawnCover:
    """A drawn cover has the ids of its vectors, and the tuples that it could not settle."""

    def __init__(self, drawer: Drawer, strength: int, seed: int) -> None:
        self._drawer, self._seed, self._throws = drawer, seed, count()
        names = drawer.space.names
        longest = max(_lengths(axis for axis in drawer.axes if not axis.formula), default=1)
        fewest = check_size(_lengths(axis for axis in drawer.axes if not axis.formula), strength)
        self._axes = _with_links_listed(drawer.axes)
        self._listed = [
            ListedAxis(place, drawer.places(axis.names), drawer.expansion.table(axis, axis.rows()))
            for place, axis in enumerate(self._axes)
            if not axis.formula
        ]
        self.sampler = Sampler(drawer, self._axes, seed)
        survey = max(_FEWEST_WITNESSES, _SURVEY_OVER_COVER * fewest)
        self.sampler.take(survey, most_walks=max(2 * PATIENCE, 2 * survey))
        self._choices, self._pool = self.sampler.choices, list(drawer.drawn)

        sizes = [len(drawer.expansion.dictionaries[name].values) for name in names]
        # As for a stored suite, a dependent axis takes part unless it is the longest by far.
        taking_part = {column: size for column, size in enumerate(sizes) if 1 < size <= max(longest, 16)} or {0: 1}
        unlisted = set(taking_part) - {column for each in self._listed for column in each.columns}
        dependent = [name for axis in self._axes if axis.formula for name in axis.names]
        self._open_ended = [name for name in dependent if sizes[names.index(name)] <= max(longest, 16)]
        # A dependent axis may yet give values that were not seen. One more code stands for those, and is not sought.
        radices = {column: size + (column in unlisted) for column, size in taking_part.items()}
        self._tuples = tuples = Tuples(radices, len(names), strength)
        seen = [([column], np.arange(taking_part[column])[:, None]) for column in unlisted]
        self._open = tuples.made_of([*((each.columns, each.table) for each in self._listed), *seen])
        self._designable = np.array([unlisted.isdisjoint(group) for group in tuples.groups])
        self._witness, self._barred_by = np.full(tuples.size, -1), np.full(tuples.size, _NOT_DRAWN)
        self._is_sound = np.zeros(tuples.size, bool)
        self._varying = {name for name, size in zip(names, sizes, strict=True) if size > 1}.union(dependent)
        self._known = 0
        for drawn in self._pool:
            self._learn(drawn)
        self._search()
        self.ids = self._choose()

    def unsettled(self) -> Iterator[Unsettled]:
        """Yields the tuples that may have a runnable vector, and that the cover lacks."""
        names, reasons = self._drawer.space.names, self._drawer.barring_reasons
        texts = [list(self._drawer.expansion.dictionaries[name].codes) for name in names]
        reason_of = {_NO_MATCH: "it did not match --where", _NOT_DRAWN: "no draw had it", **dict(enumerate(reasons))}
        for name in self._open_ended:
            yield Unsettled(
                {name: "(any value that was not drawn)"}, "the axes that it reads have too many combinations"
            )
        for key in np.flatnonzero(self._open).tolist():
            values = {names[column]: decode(texts[column][code]) for column, code in self._tuples.values(key).items()}
            yield Unsettled(values, reason_of[int(self._barred_by[key])])

    def _dice(self, number: int) -> Floats:
        return random_fractions(0, number, self._seed, "cover", next(self._throws))

    def _any_of(self, options: Codes, number: int) -> Codes:
        return np.asarray(options[(self._dice(number) * len(options)).astype(int)])

    def _try(self, choices: Floats) -> Drawn:
        drawn = self._drawer.judge(self._drawer.walk(self._axes, choices)[0])
        self._choices.append(choices)
        self._pool.append(drawn)
        self._learn(drawn)
        return drawn

    def _learn(self, drawn: Drawn) -> None:
        """Settles the tuples that some draws witness, and those that they show to be impossible."""
        tuples, sound = self._tuples, drawn.sound
        for rows in tuples.in_parts(np.flatnonzero(drawn.runnable)):
            keys = tuples.keys(drawn.codes[rows])
            better = ~self._is_sound[keys]
            owners = np.broadcast_to(rows[:, None], keys.shape)
            for chosen in (better, better & sound[owners]):
                self._witness[keys[chosen]] = self._known + owners[chosen]
            self._is_sound[keys[sound[rows]]], self._open[keys] = True, False
        causes = np.where(drawn.matches, drawn.marks, _NO_MATCH)
        for cause in np.unique(causes[~drawn.runnable]).tolist():
            decisive = self._groups_that_decide(cause)
            for rows in tuples.in_parts(np.flatnonzero(causes == cause)):
                keys = tuples.keys(drawn.codes[rows])
                self._barred_by[keys], self._open[keys[:, decisive]] = cause, False
        self._known += len(drawn.ids)

    def _groups_that_decide(self, cause: int) -> Mask:
        """Returns the groups that hold all that barred a draw. Any other vector with its tuple is barred too."""
        space, condition = self._drawer.space, self._drawer.condition
        if cause == _NO_MATCH and condition:
            reads = [each.name for each in where.comparisons(condition)]
        else:
            overrulable = any(rule.stage is Stage.MUST_REJECT for rule in space.rules)
            rules = [rule for rule in space.rules if rule.reason == self._drawer.barring_reasons[cause]]
            if not rules or (overrulable and any(rule.stage is Stage.MALFORMED for rule in rules)):
                return np.zeros(len(self._tuples.groups), bool)
            reads = [name for rule in rules for each in rule.conditions for name in each.reads]
        columns = set(self._drawer.places(sorted(space.namespace.behind(reads) & self._varying)))
        return np.array([columns <= set(group) for group in self._tuples.groups])

    def _search(self) -> None:
        """Draws vectors that hold the open tuples. Half are runnable ones with just those values changed."""
        for search in range(_SEARCHES):
            keys, runnable = np.flatnonzero(self._open), np.concatenate([each.runnable for each in self._pool])
            if not len(keys) or not runnable.any():
                return
            tries = min(max(_DRAWS_IN_SEARCH // len(keys), 2), _MOST_TRIES)
            choices = np.concatenate(self._choices)[self._any_of(np.flatnonzero(runnable), tries * len(keys))]
            choices[::2] = self._drawer.choices(self._axes, 0, len(choices[::2]), (self._seed, search))
            for start, key in zip(count(0, tries), keys.tolist()):
                self._pin(choices[start : start + tries], self._tuples.values(key))
            self._try(choices)
            if search and self._open.sum() == len(keys):
                return

    def _pin(self, choices: Floats, values: dict[int, int]) -> None:
        for place, columns, table in self._listed:
            if pinned := [(columns.index(column), code) for column, code in values.items() if column in columns]:
                rows = np.flatnonzero(np.all([table[:, index] == code for index, code in pinned], axis=0))
                choices[:, place] = ((self._any_of(rows, len(choices)) if len(rows) > 1 else rows) + 0.5) / len(table)

    def _choose(self) -> Codes:
        tuples, choices = self._tuples, np.concatenate(self._choices)
        designable = np.repeat(self._designable, np.diff(tuples.starts))
        # A row scores for each tuple that it adds. One that no sound vector is known to hold would spoil the row.
        worth = np.where(self._is_sound, 1, -len(tuples.groups)) * designable
        witnesses, designer = self._witness.copy(), Designer(tuples, self._listed, self._dice)
        ids: list[Codes] = []
        covered, idle = np.zeros(tuples.size, bool), 0
        while idle < _IDLE_ROUNDS and (left := int((worth > 0).sum())):
            planned, rows = worth.copy(), []
            # Rows are judged a few at a time, so that what a barred one was to hold goes into the next.
            for _ in range(max(_FEWEST_IN_ROUND, left // (8 * len(tuples.groups)))):
                if len(wanted := np.flatnonzero(planned > 0)):
                    rows.append(designer.best(choices[witnesses[self._any_of(wanted, _STARTS)]], planned))
            drawn = self._try(np.array(rows))
            sound = drawn.sound
            keys = tuples.keys(drawn.codes[sound])
            worth[keys], covered[keys], idle = 0, True, 0 if sound.any() else idle + 1
            ids.append(drawn.ids[sound])
        return np.asarray(np.unique(np.concatenate([*ids, self._witnesses_of((self._witness >= 0) & ~covered)])))

    def _witnesses_of(self, wanted: Mask) -> Codes:
        """Returns the ids of few witnesses that hold some tuples between them."""
        codes, ids = (np.concatenate([getattr(each, name) for each in self._pool]) for name in ("codes", "ids"))
        sound, picked = np.concatenate([each.sound for each in self._pool]), []
        for rows in self._tuples.in_parts(np.unique(self._witness[wanted])):
            keys = self._tuples.keys(codes[rows])
            # A vector that is not sound counts only for the tuples that no sound vector holds.
            counts = sound[rows, None] | ~self._is_sound[keys]
            while (gains := (wanted[keys] & counts).sum(axis=1)).any():
                best = int(gains.argmax())
                picked.append(rows[best])
                wanted[keys[best][counts[best]]] = False
        return np.asarray(ids[np.array(picked, int)])


def _lengths(axes: Iterable[Axis]) -> list[int]:
    """Returns the number of values of each name."""
    return [
        axis.length() if len(axis.names) == 1 else len({repr(row[place]) for row in axis.rows()})
        for axis in axes
        for place in range(len(axis.names))
    ]


def _with_links_listed(axes: Sequence[Axis]) -> list[Axis]:
    """Returns the axes with the dependent ones and their inputs as one listed axis, if they make few rows together."""
    linked = Space(axes, (), Namespace()).linked_axes()
    with suppress(TooLarge):
        if linked and (expansion := Expansion(Space(linked, (), Namespace()))).size(_LINKED_ROWS_LISTED):
            values = [dictionary.values for dictionary in expansion.dictionaries.values()]
            columns = np.concatenate([batch.codes for batch in expansion], axis=1).tolist()
            rows = zip(
                *(map(each.__getitem__, codes) for each, codes in zip(values, columns, strict=True)), strict=True
            )
            joined = Axis(tuple(expansion.space.names), linked[0].normalise, list(rows))
            return [joined, *(axis for axis in axes if axis.names[0] not in joined.names)]
    return list(axes)
