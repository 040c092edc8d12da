"""The part of choosing vectors that must be done while their module is loaded.

Drawing calls a suite's rules and dependent axes. Those can be called only while the module is loaded, which may be in a
child process. So a run hands the expander a `Chooser`, and gets `Draws` back. select/drawing.py has the chooser.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from cclsweep.space.block import Codes
from cclsweep.space.drawing import Drawer, estimated_size
from cclsweep.space.rules import Mark
from cclsweep.store.records import Json
from cclsweep.store.vectors import Chunk, DataFiles, StoredSuite
from cclsweep.store.writer import Declared, Metadata, VectorWriter, duplicates_error


@dataclass(frozen=True)
class Draws:
    """The vectors that were chosen from one suite. The fields after `ids` are for a suite that is not stored whole."""

    ids: Codes
    # About how many of the vectors that match have each mark.
    estimate: Sequence[tuple[Mark, int]] = ()
    # The marks that vectors of earlier runs have now, by id, and the ids of those that had failed.
    recalled: Mapping[str, Mark] = field(default_factory=dict)
    failed_before: Sequence[str] = ()
    # The tuples that a cover could not settle: how many, and the first of them.
    unsettled: int = 0
    unsettled_tuples: Sequence[Json] = ()
    warning: str = ""


class Chooser(Protocol):
    """Draws what one run needs from each suite. It must survive pickling."""

    def from_stored(self, suite: Declared, stored: StoredSuite) -> Draws | None:
        """Returns the draws from a suite that is stored whole, or None if the run needs none."""

    def from_unstored(self, suite: Declared, before: StoredSuite | None) -> tuple[Draws, Drawer]:
        """Returns the draws from a suite that is too large to store, and the drawer that has their values.

        `before` is the suite as it was last stored.
        """


def store_draws(writer: VectorWriter, suite: Declared, drawer: Drawer, data_files: DataFiles) -> int:
    """Stores all that a drawer has drawn, whether or not it may run, and returns the suite's number."""
    drawn = drawer.all_drawn()
    metadata = replace(Metadata.of(suite, drawer.expansion, suite.space.warnings), data_files=data_files)

    # A vector may be drawn twice, but only as the same combination.
    _, first_rows, which_id = np.unique(drawn.ids, return_index=True, return_inverse=True)
    codes_at_first = drawn.codes[first_rows[which_id]]
    clashes = np.flatnonzero((drawn.codes != codes_at_first).any(axis=1))
    if len(clashes) > 0:
        row = clashes[0]
        raise duplicates_error(metadata, codes_at_first[row].tolist(), drawn.codes[row].tolist())

    chunk = Chunk(drawn.ids, drawn.marks, list(drawn.codes.T))
    return writer.add_draws(suite, chunk, metadata, estimated_size(suite.space))
