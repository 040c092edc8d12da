"""A selection as pytest makes it: one module at a time, with the sample taken from each suite."""

from collections.abc import Iterator
from dataclasses import replace

from cclsweep.errors import SweepError
from cclsweep.loading.generation import Expander
from cclsweep.options import Selection
from cclsweep.select.candidates import Candidates, candidates_of, checked, narrowed, select
from cclsweep.select.planner import the_vector, wanted_by
from cclsweep.space.values import id_to_text
from cclsweep.store.records import SuiteCounts
from cclsweep.store.vectors import StoredSuite, Vector
from cclsweep.targets.testbed import Testbed


class Collection:
    """The suites that have been collected so far."""

    def __init__(self, selection: Selection, testbed: Testbed) -> None:
        self._selection = selection
        self._testbed = testbed
        self._seen: list[Candidates] = []

    def add(self, module: str, expander: Expander) -> list[tuple[StoredSuite, Vector]]:
        """Returns the selected vectors of a module, and one that may not run for each reason."""
        expander = replace(expander, wanted=wanted_by(self._selection, self._testbed))
        generated = expander.generate([module], self._selection.suites, among_others=True)
        found = [candidates_of(each, self._selection, self._testbed) for each in generated]
        self._seen += found
        return [(each.suite, vector) for each in found for vector in self._vectors_of(each)]

    def _vectors_of(self, each: Candidates) -> list[Vector]:
        selection, suite = self._selection, each.suite
        if selection.vectors:
            return [vector for prefix in selection.vectors for vector in suite.find(prefix)]
        chosen = select(narrowed([each], selection), selection, all_by_default=False)
        vectors = {text: suite.find(text)[0] for _, rows in chosen for text in map(id_to_text, rows.ids.tolist())}
        # There can be millions that may not run, so one stands for each reason.
        skipped = [] if selection.where else suite.examples("invalid") + suite.examples("quarantine")
        return list((vectors | {example.id: example for example in skipped}).values())

    def check(self) -> None:
        """Refuses a suite, a vector or a --where name that none of the modules has."""
        names = {each.suite.name for each in self._seen}
        for name in self._selection.suites:
            if name not in names:
                raise SweepError(f"no collected module has a suite {name!r}. `sweep list` shows the suites.")
        for prefix in self._selection.vectors:
            the_vector([each.suite for each in self._seen], prefix)
        checked(self._seen, self._selection, None)

    def counts_of_drawn(self) -> Iterator[SuiteCounts]:
        """Yields the counts of each suite that was too large to store."""
        return (each.counts(0, 0) for each in self._seen if each.suite.drawn_from)
