"""This module tells the formats of traces apart, by how a file starts."""

import io
from collections.abc import Callable
from functools import partial
from typing import BinaryIO, TextIO

from cclsweep.sources.tables import encodings_of, is_json
from cclsweep.sources.traces import mlir, tracer, tracy
from cclsweep.sources.traces.calls import Trace
from cclsweep.sources.traces.streams import Rewound

# Enough for the widest header, and for the tracer's metadata.
START_BYTES = 2**18


def read_trace(start: bytes, rest: BinaryIO) -> tuple[str, Trace] | None:
    """Returns a file's format and its trace. If it is no trace, returns None and leaves the rest unread."""

    def as_text(data: BinaryIO) -> TextIO:
        # All that is read from a trace is ASCII, so a stray byte in a remark is no reason to refuse it.
        return io.TextIOWrapper(data, encodings_of(start)[0], errors="replace")

    found = _reader(as_text(io.BytesIO(start)).read().lstrip("\ufeff"))
    return found and (found[0], found[1](as_text(io.BufferedReader(Rewound(start, rest), 2**16))))


def _reader(start: str) -> tuple[str, Callable[[TextIO], Trace]] | None:
    if tracer.is_traced(start):
        return "model_tracer", tracer.read_traced
    if mlir.is_mlir(start):
        return "mlir", mlir.read_mlir
    header = None if is_json(start) else tracy.find_header(start)
    return header and ("tracy", partial(tracy.read_profile, header=header))
