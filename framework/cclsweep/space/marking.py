"""Marking applies rules to a block of vectors, and gives each row the number of its mark.

Rules apply stage by stage. A row that is invalid is seen by no later rule. One that must be rejected is passed over by
other must_reject rules and by those for malformed cases, but can still be quarantined or known to fail.

Marking is most of the cost of generating a suite, so it calls as little Python as it can:

- The rows that are alike in all that a condition reads are one group, and the condition is called once for the group.
- A rule's conditions narrow a `_Subset` of the rows in turn, and each is called only for the groups that are left. So a
  condition may count on those before it, and on the row being valid so far.
- A costly derived name is worked out in the same way, only for the groups that some condition asks about.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from cclsweep.space.block import Block, Codes, Column, Mask, distinct, present, values_at
from cclsweep.space.formula import Formula, Namespace, Value
from cclsweep.space.rules import Mark, Rule, Stage


class Marker:
    """Marks the blocks of one suite, and numbers the marks as it meets them. Number 0 is no mark."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = sorted(rules, key=lambda rule: rule.stage)
        self._numbers = {Mark(): 0}

    @property
    def marks(self) -> list[Mark]:
        """The marks so far, by number."""
        return list(self._numbers)

    def mark(self, block: Block) -> Codes:
        """Returns the number of each row's mark."""
        *_, numbers = self.rule_by_rule(block)
        return numbers

    def rule_by_rule(self, block: Block) -> Iterator[Codes]:
        """Yields the number of each row's mark so far, at first and after each rule that applies. It is one array."""
        numbers = np.zeros(block.size, np.int32)
        yield numbers

        is_invalid = np.zeros(block.size, bool)
        must_be_rejected = np.zeros(block.size, bool)
        valid = _Subset(np.arange(block.size), _LazyColumns(block))
        meant_to_work = valid
        for rule in self._rules:
            subset = meant_to_work if rule.stage in (Stage.MUST_REJECT, Stage.MALFORMED) else valid
            if subset.rules_out(rule):
                continue
            for condition in rule.conditions:
                subset = subset.where(condition)
            rows = subset.rows
            if len(rows) == 0:
                continue

            numbers[rows] = self._with_note(rule, subset, numbers.take(rows))
            if rule.stage is Stage.MUST_REJECT:
                must_be_rejected[rows] = True
                meant_to_work = valid.without(must_be_rejected)
            elif rule.stage.kind == "invalid":
                is_invalid[rows] = True
                valid = valid.without(is_invalid)
                meant_to_work = valid.without(must_be_rejected)
            yield numbers

    def _with_note(self, rule: Rule, subset: "_Subset", before: Codes) -> Codes:
        """Returns the numbers of some rows' marks with a rule's note added, given their numbers before."""
        if rule.reason:
            reasons = Column.constant(rule.reason, len(before))
        else:
            reasons = subset.column(rule.conditions[-1]).interned()

        marks = self.marks
        grouping = distinct([before, reasons.codes], len(before))
        after = []
        for row in grouping.samples:
            note = rule.note(reasons.values[reasons.codes[row]])
            mark = Mark((*marks[before[row]].notes, note))
            after.append(self._numbers.setdefault(mark, len(self._numbers)))
        return np.array(after).take(grouping.codes)


def mark_one(values: Mapping[str, Value], rules: Sequence[Rule], namespace: Namespace) -> Mark:
    """Returns the mark of a single vector."""
    marker = Marker([rule for rule in rules if rule.bears_on(values)])
    number = int(marker.mark(Block.of(values, namespace))[0])
    return marker.marks[number]


class _Subset:
    """Some rows of a block. A formula is called only for the groups that these rows are in."""

    def __init__(self, rows: Codes, columns: "_LazyColumns", unmet: Iterable[int] = ()) -> None:
        self.rows = rows
        # The ids of conditions that are known to hold for none of these rows.
        self._unmet = set(unmet)
        self._columns = columns
        # By the id of a grouping, which many formulas share: each row's group, and the groups that are present.
        self._groups: dict[int, tuple[Codes, Codes]] = {}

    def without(self, is_gone: Mask) -> "_Subset":
        """Returns the rows that are left, given which rows of the whole block are gone."""
        return self._only(~is_gone.take(self.rows))

    def rules_out(self, rule: Rule) -> bool:
        """Returns whether a rule is known to apply to no row. Most are for other ops, and start with one condition."""
        return bool(rule.conditions) and id(rule.conditions[0]) in self._unmet

    def where(self, condition: Formula) -> "_Subset":
        """Returns the rows for which a condition holds."""
        if len(self.rows) == 0:
            return self
        group_of_row, groups, answers = self._evaluate(condition)
        if not any(answers):
            self._unmet.add(id(condition))
            return _Subset(self.rows[:0], self._columns)
        if all(answers):
            return self
        holds = np.zeros(groups[-1] + 1, bool)
        holds[groups] = list(map(bool, answers))
        return self._only(holds.take(group_of_row))

    def column(self, formula: Formula) -> Column:
        """Returns a formula's value for each of these rows."""
        group_of_row, groups, answers = self._evaluate(formula)
        answer_of_group = np.zeros(groups[-1] + 1, np.int32)
        answer_of_group[groups] = np.arange(len(groups))
        return Column(answer_of_group.take(group_of_row), answers)

    def _only(self, is_kept: Mask) -> "_Subset":
        return self if is_kept.all() else _Subset(self.rows.compress(is_kept), self._columns, self._unmet)

    def _evaluate(self, formula: Formula) -> tuple[Codes, Codes, list[Value]]:
        """Returns each row's group, the groups that are present in order, and the formula's value for each of those."""
        lazy = self._columns.of(formula)
        key = id(lazy.grouping)
        if key not in self._groups:
            group_of_row = lazy.column.take(self.rows).codes
            self._groups[key] = (group_of_row, present(group_of_row, len(lazy.grouping.samples)))
        group_of_row, groups = self._groups[key]
        return group_of_row, groups, lazy.values_of(groups)


class _LazyColumn:
    """A formula's column in a block. A group's value is worked out when it is first asked for."""

    def __init__(self, block: Block, formula: Formula, inputs: list["Column | _LazyColumn"]) -> None:
        self._formula = formula
        self._lazy_inputs = [source for source in inputs if isinstance(source, _LazyColumn)]
        self._inputs = [source.column if isinstance(source, _LazyColumn) else source for source in inputs]
        self.grouping = block.grouped_by(self._inputs)
        self._values: list[Value] = [None] * len(self.grouping.samples)
        self._is_known = np.zeros(len(self._values), bool)
        # It shares the list of values, and so fills in with it.
        self.column: Column = Column(self.grouping.codes, self._values)

    def values_of(self, groups: Codes) -> list[Value]:
        """Returns the values of some distinct groups."""
        missing = groups[~self._is_known[groups]]
        if len(missing) > 0:
            values = self._fill_in(missing)
            if len(missing) == len(groups):
                return values
        return list(map(self._values.__getitem__, groups.tolist()))

    def _fill_in(self, groups: Codes) -> list[Value]:
        rows = self.grouping.samples.take(groups)
        for source in self._lazy_inputs:
            source.values_of(present(source.grouping.codes.take(rows), len(source.grouping.samples)))
        values = values_at(rows, self._formula, self._inputs)
        for group, value in zip(groups.tolist(), values, strict=True):
            self._values[group] = value
        self._is_known[groups] = True
        return values


class _LazyColumns:
    """The lazy columns of one block. Its subsets share them, as do rules with a condition in common."""

    def __init__(self, block: Block) -> None:
        self._block = block
        self._columns: dict[tuple[int, tuple[str, ...]], _LazyColumn] = {}

    def of(self, formula: Formula) -> _LazyColumn:
        key = (id(formula.function), formula.reads)
        if key not in self._columns:
            inputs = [self._input(name) for name in formula.reads]
            self._columns[key] = _LazyColumn(self._block, formula, inputs)
        return self._columns[key]

    def _input(self, name: str) -> Column | _LazyColumn:
        formula = self._block.namespace.derived.get(name)
        if formula and formula.is_costly:
            return self.of(formula)
        return self._block.column(name)
