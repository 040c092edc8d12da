"""The ids of a whole block of vectors, which are the same as `values.vector_id` gives one at a time.

An id is the hash of some lines, one for each value. The rows of a block differ in few of their lines, so each row's
text is cut into a head and a tail, of which there are few distinct ones. A head is hashed once. Each row then copies
that hash's state, and adds its tail.
"""

from collections import deque
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from cclsweep.space.block import Codes, Column, distinct
from cclsweep.space.values import ID_BYTES

# The states of this many hashes stay in the processor's cache.
_HASHES_AT_ONCE = 512
# A head takes in more lines for as long as this many rows, on average, are sure to share it.
_ROWS_PER_HEAD = 4


class UnhashedIds(NamedTuple):
    """The bytes that the ids of some rows are hashes of: each row's head, followed by its tail."""

    heads: Column
    tails: Column

    @classmethod
    def of(cls, parts: Sequence[Column], size: int) -> "UnhashedIds":
        """Cuts up `size` rows, given a column of `values.id_part` for each name, in the order of the names."""
        parts_in_head = 0
        possible_heads = 1
        for part in parts:
            possible_heads *= int(part.codes.max()) - int(part.codes.min()) + 1
            if possible_heads > size // _ROWS_PER_HEAD:
                break
            parts_in_head += 1
        return cls(_joined(parts[:parts_in_head], size), _joined(parts[parts_in_head:], size))

    def hashed(self) -> Codes:
        """Returns each row's id, as a number."""
        head_states = [blake2b(head, digest_size=ID_BYTES) for head in self.heads.values]
        states = np.array(head_states, object)[self.heads.codes]
        tails = np.array(self.tails.values, object)[self.tails.codes]
        digests: list[bytes] = []
        for start in range(0, len(tails), _HASHES_AT_ONCE):
            rows = slice(start, start + _HASHES_AT_ONCE)
            # `map` keeps these loops in C. A deque of no length runs one, and keeps none of its results.
            hashes = list(map(blake2b.copy, states[rows].tolist()))
            deque(map(blake2b.update, hashes, tails[rows].tolist()), maxlen=0)
            digests += map(blake2b.digest, hashes)
        return np.frombuffer(b"".join(digests), ">i8").astype(np.int64)


def _joined(parts: Sequence[Column], size: int) -> Column:
    """Returns the column that has each row's parts end to end."""
    varying = [part.codes for part in parts if len(part.values) > 1]
    groups = distinct(varying, size)
    pieces = [part.at(groups.samples) for part in parts]
    texts = list(map(b"".join, zip(*pieces, strict=True)))
    return Column(groups.codes, texts or [b""])
