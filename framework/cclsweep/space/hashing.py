"""This module works out the ids of many vectors at once. They are the same as `values.vector_id` gives."""

from collections import deque
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from cclsweep.space.block import Codes, Column, distinct

# The states of this many hashes stay in the processor's cache.
_AT_ONCE = 512


class Preimages(NamedTuple):
    """These are the bytes that some ids are hashes of. Each is a head and a tail, and many rows share both."""

    heads: Column
    tails: Column

    @classmethod
    def of(cls, parts: Sequence[Column], size: int) -> "Preimages":
        """Returns the preimages of some rows, from their id parts in the order of their names."""
        in_head, heads = 0, 1
        for codes, _ in parts:
            heads *= int(codes.max()) - int(codes.min()) + 1
            in_head += heads <= size // 4
        return cls(_joined(parts[:in_head], size), _joined(parts[in_head:], size))

    def ids(self) -> Codes:
        """Returns each row's id. A head is hashed once, and its rows go on from that state."""
        states = np.array([blake2b(head, digest_size=8) for head in self.heads.values], object)[self.heads.codes]
        tails = np.array(self.tails.values, object)[self.tails.codes]
        digests: list[bytes] = []
        for start in range(0, len(tails), _AT_ONCE):
            hashes = list(map(blake2b.copy, states[start : start + _AT_ONCE].tolist()))
            deque(map(blake2b.update, hashes, tails[start : start + _AT_ONCE].tolist()), maxlen=0)
            digests += map(blake2b.digest, hashes)
        return np.frombuffer(b"".join(digests), ">i8").astype(np.int64)


def _joined(parts: Sequence[Column], size: int) -> Column:
    samples, codes = distinct((part.codes for part in parts if len(part.values) > 1), size)
    pieces = [part.at(samples) for part in parts]
    return Column(codes, list(map(b"".join, zip(*pieces, strict=True))) or [b""])
