"""This module orders rows so that neighbours differ in as few columns as they can."""

from collections.abc import Sequence

import numpy as np

from cclsweep.space.grouping import Codes

# Each step looks at this many rows, which are near one another once they are sorted.
_WINDOW = 1024


def chain(columns: Sequence[Codes]) -> Codes:
    """Returns the rows' indices, each followed by the nearest that is left."""
    table = np.stack(columns, axis=1)
    order = np.lexsort(columns)
    windows = [order[start : start + _WINDOW] for start in range(0, len(order), _WINDOW)]
    return np.concatenate([order[:0], *(window[_nearest_first(table[window])] for window in windows)])


def _nearest_first(table: Codes) -> list[int]:
    path, used = [0], np.zeros(len(table), int)
    while len(path) < len(table):
        used[path[-1]] = table.shape[1] + 1
        path.append(int(((table != table[path[-1]]).sum(axis=1) + used).argmin()))
    return path
