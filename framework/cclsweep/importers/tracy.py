"""This module reads Tracy's ops_perf_results CSV, which has a row for each call on each device."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import NamedTuple, TextIO

from cclsweep.cases.tensors import SHARDED, Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import (
    Call,
    Trace,
    arguments_of,
    entry_named,
    is_collective,
    memory_in,
    memory_of,
    numbers_in,
    tensor,
)
from cclsweep.importers.spellings import field_named, letters_of
from cclsweep.importers.streams import LONGEST_RECORD, lines_of
from cclsweep.importers.tables import DELIMITERS, HEADER_WITHIN_ROWS, MAX_COLUMNS

_PARTS = ("w", "z", "y", "x", "layout", "datatype", "memory")
_NEEDED = {"opcode": "OP CODE", "deviceid": "DEVICE ID", "attributes": "ATTRIBUTES"}
_NEEDED |= {f"input0{part}": f"INPUT_0_{part.upper()}" for part in _PARTS}
_WITHOUT_SHAPES = {
    "opcode.*devicetime": "a summary by tt-perf-report",
    "opcode": "a summary of a profile",
    "globalcallcount.*kernelduration|timerid.*zonename|^messagenametotalns$": "one of the profiler's own logs",
}
_ATTRIBUTE = re.compile(r"""['"](\w+)['"]\s*:\s*(['"])(.*?)\2\s*(?=[;,]\s*['"]|\}\s*$)""", re.S)
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")
_OUTPUT_MEMORY = ("output_mem_config", "output_memory_config", "memory_config", "output_spec")
_MOST_CACHED = 1024

Cells = tuple[str, ...]


class Header(NamedTuple):
    """This is how a profile's rows are split, and which of them, counted from 0, names the columns."""

    delimiter: str
    line: int


def find_header(start: str) -> Header | None:
    """Returns the header in the start of a profile. Raises SweepError for a relative that has too little to import."""
    refusal = ""
    for number, line in enumerate(start.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS]):
        letters = re.sub(r"[^a-z0-9]", "", line[: 2**16].lower())
        kind = next((kind for marks, kind in _WITHOUT_SHAPES.items() if re.search(marks, letters)), None)
        if not kind:
            continue
        rows = {each: next(csv.reader([line[: 2**16].replace("\0", "")], delimiter=each)) for each in DELIMITERS}
        delimiter = max(rows, key=lambda each: len(rows[each]))
        names = _names(rows[delimiter])
        if "opcode" in names and "input0x" in names:
            if missing := [heading for name, heading in _NEEDED.items() if name not in names]:
                raise SweepError(f"it is a Tracy profile with no column {missing[0]}. Import it as Tracy wrote it")
            return Header(delimiter, number)
        refusal = refusal or kind
    # A table of one's own may have such a word in a title or a remark.
    if refusal and not any(field_named(cell) == "shape" for cell in re.split(r"[\n,;|\t]", start[: 2**14])):
        raise SweepError(f"it is {refusal}, which has no shapes. Import that run's ops_perf_results CSV")
    return None


def _names(headings: Sequence[str]) -> dict[str, int]:
    names = (letters_of(heading).removesuffix("padlogical") for heading in islice(headings, MAX_COLUMNS))
    return {name: index for index, name in enumerate(names)}


class _Columns:
    """These are the places of the cells in a row. Their number varies from one profile to the next."""

    def __init__(self, headings: Sequence[str]) -> None:
        self._index, self._width = _names(headings), len(headings)
        if missing := [heading for name, heading in _NEEDED.items() if name not in self._index]:
            raise SweepError(f"a second header has no column {missing[0]}. Import each profile by itself")
        self._tensors: dict[str, list[list[int]]] = {"input": [], "output": []}
        for side, found in self._tensors.items():
            while all(f"{side}{len(found)}{part}" in self._index for part in _PARTS):
                found.append([self._index[f"{side}{len(found)}{part}"] for part in _PARTS])

    def whole(self, row: list[str]) -> list[str]:
        """Returns a row with every cell. A spreadsheet drops empty ones at the end, and may split at semicolons."""
        first = last = self._index["attributes"]
        if len(row) > first and row[first].startswith("{"):
            ends = (end for end in range(first, len(row)) if row[end].rstrip().endswith(("'}", '"}', "\u2019}", "{}")))
            last = next(ends, first)
        joined = row if first == last else [*row[:first], ";".join(row[first : last + 1]), *row[last + 1 :]]
        return joined + [""] * (self._width - len(joined))

    def cell(self, row: list[str], name: str) -> str:
        return row[self._index[name]].strip() if name in self._index else ""

    def tensors(self, row: list[str], side: str) -> tuple[Cells, ...]:
        found = (tuple([row[index].strip() for index in each]) for each in self._tensors[side] if row[each[0]].strip())
        # The memory begins with a device's number, which is not even the row's own.
        return tuple((*cells[:-1], re.sub(r"^DEV_\d+_", "", cells[-1].upper())) for cells in found)


class _Reader:
    """A reader counts a profile's rows by call and by device."""

    def __init__(self) -> None:
        self.trace = Trace()
        self._rows: defaultdict[Call | str, Counter[int | None]] = defaultdict(Counter)
        # A file may begin or end within a call. These are its first and last, if no other op lies beyond them.
        self._first: Call | str | None = None
        self._last: Call | str | None = None
        self._devices: set[int | None] = set()
        # For each device and kind of sharded tensor, this is the memory in which an op last made one.
        self._made: dict[tuple[int | None, Cells], Memory | None] = {}
        self._memory_made = lru_cache(64)(_memory_made)
        self._is_collective = lru_cache(_MOST_CACHED)(is_collective)
        # Its rows on the other devices come next, so few calls need be kept.
        self._call = lru_cache(64)(_call)

    def add(self, columns: _Columns, row: list[str], number: int) -> None:
        name, attributes = columns.cell(row, "opcode"), columns.cell(row, "attributes")
        if not name or columns.cell(row, "optype").lower() == "signpost":
            return
        device, is_first = _whole_number(columns.cell(row, "deviceid")), not self._devices
        if len(self._devices) < _MOST_CACHED and device is not None:
            self._devices.add(device)
        if self._is_collective(name) or "'num_links'" in attributes:
            self.trace.arch = self.trace.arch or columns.cell(row, "devicearch")
            call = self._collective(columns, row, device, f"row {number}")
            self._rows[call][device if device in self._devices else None] += 1
            self._first = call if is_first else self._first
            self._last = self._last if isinstance(call, str) else call  # a row that was cut short cannot be read
        elif attributes:
            self._last = None
        if "SHARDED" in columns.cell(row, "output0memory").upper():
            if len(self._made) > 8 * _MOST_CACHED:
                del self._made[next(iter(self._made))]
            for made in columns.tensors(row, "output")[:1]:
                self._made[device, made] = self._memory_made(attributes[: 2**14])

    def _collective(self, columns: _Columns, row: list[str], device: int | None, place: str) -> Call | str:
        """Returns the call in a row, or the reason to skip it."""
        name, inputs = columns.cell(row, "opcode"), columns.tensors(row, "input")
        made = self._made.get((device, inputs[0])) if inputs else None
        try:
            call = self._call(name, columns.cell(row, "attributes"), inputs, columns.tensors(row, "output"), made)
            if device is None:
                raise SweepError("it records no device")
        except SweepError as error:
            return self.trace.reason(name, error, place)
        tally = self.trace.tally(call, place)
        if nanoseconds := _whole_number(columns.cell(row, "devicekerneldurationns")):
            tally.timings, tally.total_ns = tally.timings + 1, tally.total_ns + nanoseconds
        return call

    def finished(self) -> Trace:
        for call, rows in self._rows.items():
            if isinstance(call, str):
                self.trace.skipped[call] = max(rows.values())
                continue
            tally = self.trace.tallies[call]
            tally.calls = max(rows.values())
            # A transfer has rows only for its two ends.
            is_partial = call.get("receiver") or (call in (self._first, self._last) and tally.calls == 1)
            tally.devices = len(self._devices if is_partial else rows)
        return self.trace


def read_profile(file: TextIO, header: Header) -> Trace:
    """Returns the collectives in a profile."""
    reader, limit = _Reader(), csv.field_size_limit(LONGEST_RECORD)
    try:
        rows = _rows(file, header)
        columns = _Columns(next(rows)[1])
        for number, cells in rows:
            if "OP CODE" in cells[:3]:  # profiles that were joined end to end
                columns = _Columns(cells)
            elif cells:
                reader.add(columns, columns.whole(cells), number)
    finally:
        csv.field_size_limit(limit)
    return reader.finished()


def _rows(file: TextIO, header: Header) -> Iterator[tuple[int, list[str]]]:
    rows = csv.reader(islice(lines_of(file), header.line, None), delimiter=header.delimiter, skipinitialspace=True)
    try:
        yield from enumerate(rows, header.line + 1)
    except csv.Error as error:
        raise SweepError(f"row {header.line + rows.line_num} is not CSV: {error}. Check its quotes") from None


def _whole_number(cell: str) -> int | None:
    """Returns a number that Tracy wrote whole, so that three digits after a point or a comma can only be thousands."""
    if re.fullmatch(r"\d{1,3}([^\dEe]\d{3})+([.,]\d{1,2})?", cell):
        cell = re.sub(r"\D(?=\d{3})", "", cell)
    return round(float(cell.replace(",", "."))) if re.fullmatch(r"\d{1,20}([.,]\d+)?([Ee]\+?\d\d?)?", cell) else None


def _call(name: str, text: str, inputs: tuple[Cells, ...], outputs: tuple[Cells, ...], made: Memory | None) -> Call:
    entry, attributes = entry_named(name), _attributes(text)
    if not inputs:
        raise SweepError("it records no shape")
    if not attributes:
        raise SweepError("it records no attributes")
    source, *others = map(_tensor, inputs)
    assumed: tuple[str, ...] = ()
    if source.memory.layout in SHARDED and made and made.grid and made[:2] == source.memory[:2]:
        source = source._replace(memory=made)
        assumed = ("the input's shards are those of the last op that made a tensor like it",)
    return Call(
        *(name, entry, (source, *others), tuple(map(_tensor, outputs))),
        arguments=arguments_of(attributes, entry.op),
        out_memory=_output_memory(attributes),
        hides_rank=True,
        assumed=assumed,
    )


def _memory_made(attributes: str) -> Memory | None:
    with suppress(SweepError):
        return _output_memory(_attributes(attributes))
    return None


def _attributes(text: str) -> dict[str, str]:
    found = {name: value for name, _, value in _ATTRIBUTE.findall(text[: 2**16].translate(_PLAIN_PUNCTUATION))}
    # A fused op keeps those of its collective within one of its own.
    for nested in [value for name, value in found.items() if re.search("gather|scatter", name)]:
        found = dict(re.findall(r"(\w+)=([\w:-]+)(?=[;)])", nested)) | found
    # An op that follows the fabric records a topology for each axis, of which an idle one is a line.
    if "axis_topology" in found:
        found["topology"] = "ring" if re.search("ring|torus", found["axis_topology"], re.I) else "line"
    return found


def _output_memory(attributes: dict[str, str]) -> Memory | None:
    return next(filter(None, (memory_in(attributes[name]) for name in _OUTPUT_MEMORY if name in attributes)), None)


def _tensor(cells: Cells) -> TensorSpec:
    *sizes, layout, dtype, memory = cells
    # A size is padded[logical], or one number in an older file.
    shape = [numbers_in(size)[-1] if re.fullmatch(r"\d+ ?\[\d+\]", size) else _whole_number(size) for size in sizes]
    if None in shape:
        raise SweepError(f"its sizes, {' '.join(sizes)[:60]!r}, cannot be read")
    buffer, _, memory_layout = memory.partition("_")
    return tensor(tuple(shape), dtype, layout, memory_of(buffer, memory_layout))
