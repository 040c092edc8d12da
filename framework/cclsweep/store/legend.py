"""A legend says what the codes of a suite's vectors stand for."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from cclsweep.space.expansion import Batch, Expansion
from cclsweep.space.rules import Mark
from cclsweep.space.values import decode, show
from cclsweep.text import clip


class Legend(NamedTuple):
    """A legend has the stable forms of each axis's values and the marks, by code, and what to warn the author of."""

    texts: list[list[str]]
    marks: list[Mark]
    warnings: list[str]

    @classmethod
    def of(cls, expansion: Expansion, warnings: Iterable[str]) -> "Legend":
        texts = [list(dictionary.codes) for dictionary in expansion.dictionaries.values()]
        return cls(texts, expansion.marker.marks, list(warnings))


def contents(expansion: Expansion, progress: Callable[[int], object]) -> Iterator[Batch | Legend]:
    """Yields all of a suite that is stored: its batches, and then their legend."""
    tally = _Tally(expansion)
    for batch in expansion:
        tally.add(batch)
        yield batch
        progress(len(batch.marks))
    yield Legend.of(expansion, tally.warnings())


class _Tally:
    """A tally notes which axis values some runnable vector has."""

    def __init__(self, expansion: Expansion) -> None:
        self._expansion = expansion
        listed = {name for axis in expansion.space.axes if not axis.formula for name in axis.names}
        self._alive: dict[str, set[int]] = {name: set() for name in expansion.space.names if name in listed}

    def add(self, batch: Batch) -> None:
        runnable = np.array([mark.kind != "invalid" for mark in self._expansion.marker.marks])[batch.marks]
        for (name, dictionary), codes in zip(self._expansion.dictionaries.items(), batch.codes, strict=True):
            if name in self._alive and len(self._alive[name]) < len(dictionary.values):
                self._alive[name].update(np.flatnonzero(np.bincount(codes[runnable])).tolist())

    def warnings(self) -> list[str]:
        if not any(self._alive.values()):
            return ["the rules leave no runnable vector at all"]
        dead = {name: self._dead(name, alive) for name, alive in self._alive.items()}
        used = {note.reason for mark in self._expansion.marker.marks for note in mark.notes}
        return [
            *self._expansion.space.warnings,
            *(f"no runnable vector has {name}={clip(values, 200)}" for name, values in dead.items() if values),
            *(f"the rule {why!r} marks nothing" for why in self._expansion.space.own_reasons if why not in used),
        ]

    def _dead(self, name: str, alive: Iterable[int]) -> str:
        texts = self._expansion.dictionaries[name].codes
        return " or ".join(show(decode(text)) for text, code in texts.items() if code not in alive)
