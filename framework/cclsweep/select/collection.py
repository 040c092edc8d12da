"""A selection as pytest makes it: one module at a time, with the sample taken from each suite."""

from collections.abc import Iterator
from dataclasses import replace

from cclsweep.errors import SweepError
from cclsweep.loading.generation import Expander
from cclsweep.options import Selection
from cclsweep.select.candidates import Candidates, candidates_of, check_where, select
from cclsweep.select.drawing import SelectionChooser
from cclsweep.select.reruns import vector_named
from cclsweep.space.values import id_to_text
from cclsweep.store.records import SuiteCounts
from cclsweep.store.vectors import StoredSuite, Vector
from cclsweep.targets.testbed import Testbed


class Collection:
    """The suites that have been collected so far."""

    def __init__(self, selection: Selection, testbed: Testbed) -> None:
        self._selection = selection
        self._testbed = testbed
        self._suites: list[StoredSuite] = []
        self._candidates: list[Candidates] = []

    def add(self, module: str, expander: Expander) -> list[tuple[StoredSuite, Vector]]:
        """Returns the selected vectors of a module, and one that may not run for each reason."""
        chooser = SelectionChooser(self._selection, self._testbed)
        if chooser.can_draw:
            expander = replace(expander, chooser=chooser)
        generated = expander.generate([module], self._selection.suites, among_others=True)
        suites = [suite for suite, _ in generated]
        found = candidates_of(generated, self._selection, self._testbed)
        self._suites += suites
        self._candidates += found

        collected = []
        if self._selection.vectors:
            for suite in suites:
                for prefix in self._selection.vectors:
                    collected += [(suite, vector) for vector in suite.find(prefix)]
        else:
            for candidates in found:
                collected += [(candidates.suite, vector) for vector in self._selected(candidates)]
        return collected

    def check(self) -> None:
        """Refuses a suite, a vector or a --where name that none of the modules has."""
        names = {suite.name for suite in self._suites}
        for name in self._selection.suites:
            if name not in names:
                raise SweepError(f"no collected module has a suite {name!r}. `sweep list` shows the suites.")
        for prefix in self._selection.vectors:
            vector_named(prefix, self._suites)
        check_where(self._selection.where, self._suites, self._candidates)

    def counts_of_drawn(self) -> Iterator[SuiteCounts]:
        """Yields the counts of each suite that was too large to store."""
        for candidates in self._candidates:
            if candidates.suite.drawn_from:
                yield candidates.counts(selected=0, planned=0)

    def _selected(self, candidates: Candidates) -> list[Vector]:
        suite = candidates.suite
        vectors: list[Vector] = []
        for _, chunk in select([candidates], self._selection, all_by_default=False):
            for number in chunk.ids.tolist():
                vectors += suite.find(id_to_text(number))
        if not self._selection.where:
            # There can be millions that may not run, so one stands for each reason.
            vectors += suite.examples("invalid") + suite.examples("quarantine")
        return list({vector.id: vector for vector in vectors}.values())
