"""Reading Tracy's ops_perf_results CSV, which has a row for each call on each device.

    OP CODE,        DEVICE ID, ATTRIBUTES,                     INPUT_0_X_PAD[LOGICAL], INPUT_0_MEMORY, ...
    AllGatherAsync, 0,         {'dim': '3'; 'ring_size': '4'}, 32[7],                  DEV_0_L1_INTERLEAVED, ...

Rows may come in any order, so they are not grouped into calls. They are counted by call and by device, and a call was
made as often as its busiest device has rows.

A profile leaves three things out. The mesh is worked out in folding.py, and a rank below four in cases.py. An input's
shards are taken here, from the output config of the last op that made such a tensor on that device.

Profiles are often opened in a spreadsheet and saved again, so any delimiter and number format is read.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from math import gcd
from typing import NamedTuple, TextIO

from cclsweep.cases.tensors import FULL_TILE, SHARDED, TILE, Memory, TensorSpec
from cclsweep.errors import SweepError, unknown
from cclsweep.importers.calls import (
    Call,
    Trace,
    arguments_of,
    entry_point_named,
    is_collective,
    parse_recorded,
    parse_tensor,
)
from cclsweep.importers.memory_configs import memory_in, parse_memory
from cclsweep.importers.spellings import field_named, letters_of
from cclsweep.importers.streams import MAX_RECORD_CHARACTERS, lines_of
from cclsweep.importers.tables import DELIMITERS, HEADER_WITHIN_ROWS, MAX_COLUMNS

# One tensor's cells in a row, in the order of _TENSOR_PARTS.
TensorCells = tuple[str, ...]

_TENSOR_PARTS = ("W", "Z", "Y", "X", "LAYOUT", "DATATYPE", "MEMORY")
_REQUIRED_HEADINGS = ("OP CODE", "DEVICE ID", "ATTRIBUTES", *(f"INPUT_0_{part}" for part in _TENSOR_PARTS))
# What a file is, by a pattern in its header's letters, if it proves to have no shapes. The first match counts.
_PROFILER_FILES = {
    "opcode.*devicetime": "a summary by tt-perf-report",
    "opcode": "a summary of a profile",
    "globalcallcount.*kernelduration|timerid.*zonename|^messagenametotalns$": "one of the profiler's own logs",
}

# 'name': 'value', where the value may hold quotes of its own.
_ATTRIBUTE = re.compile(r"""['"](\w+)['"]\s*:\s*(['"])(.*?)\2\s*(?=[;,]\s*['"]|\}\s*$)""", re.DOTALL)
# A config within the attributes of a fused op's matmul. It may hold one more level of brackets.
_MATMUL_CONFIG = re.compile(r"(program_config|compute_kernel_config|\bconfig)=(\w+\((?:[^()]|\([^()]*\))*\))")
_ENDS_OF_ATTRIBUTES = ("'}", '"}', "\u2019}", "{}")
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")
_OUTPUT_MEMORY_ATTRIBUTES = (
    "qkv_memory_config",
    "output_mem_config",
    "output_memory_config",
    "memory_config",
    "output_spec",
)

_IF_CUT = "Copy or record it again, or delete that row to import the others"

# These keep memory from growing with the file, even with a damaged one.
_MAX_DEVICES = 1024
_MAX_SIGNPOSTS = 1024
_MAX_SHARDED_OUTPUTS = 8192


class Header(NamedTuple):
    """How a profile's rows are split, and which line, counted from 0, names the columns."""

    delimiter: str
    line: int


def find_header(start: str) -> Header | None:
    """Returns the header if a file starts as a profile does.

    Raises SweepError for the profiler's other files, which have too little to import.
    """
    first_kind = None
    lines = start.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS]
    for number, whole_line in enumerate(lines):
        line = whole_line[: 2**16].replace("\0", "")
        kind = _kind_of_profiler_file(line)
        if kind is None:
            continue
        delimiter = _delimiter_of(line)
        places = _column_places(_split(line, delimiter))
        if "opcode" in places and "input0x" in places:
            if missing := _missing_heading(places):
                raise SweepError(f"it is a Tracy profile with no column {missing}. Import it as Tracy wrote it")
            return Header(delimiter, number)
        first_kind = first_kind or kind

    # A table of one's own may have such a word in a title or a remark.
    if first_kind and not _has_shape_heading(start):
        raise SweepError(f"it is {first_kind}, which has no shapes. Import that run's ops_perf_results CSV")
    return None


def read_profile(file: TextIO, header: Header, signpost: str | None = None) -> Trace:
    """Returns the collectives in a profile. With `signpost`, only those between any of that name and the next."""
    reader = _Reader(signpost)
    usual_limit = csv.field_size_limit(MAX_RECORD_CHARACTERS)
    try:
        for row in _rows(file, header):
            reader.add(row)
    finally:
        csv.field_size_limit(usual_limit)
    return reader.finish()


# The header


def _kind_of_profiler_file(line: str) -> str | None:
    letters = re.sub(r"[^a-z0-9]", "", line.lower())
    for pattern, kind in _PROFILER_FILES.items():
        if re.search(pattern, letters):
            return kind
    return None


def _split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter))


def _delimiter_of(line: str) -> str:
    return max(DELIMITERS, key=lambda delimiter: len(_split(line, delimiter)))


def _has_shape_heading(start: str) -> bool:
    return any(field_named(cell) == "shape" for cell in re.split(r"[\n,;|\t]", start[: 2**14]))


def _column_places(headings: Sequence[str]) -> dict[str, int]:
    """Returns each column's place, by its heading's letters. Older profiles have no _PAD[LOGICAL] after a size."""
    places = {}
    for place, heading in enumerate(headings[:MAX_COLUMNS]):
        places[letters_of(heading).removesuffix("padlogical")] = place
    return places


def _missing_heading(places: Mapping[str, int]) -> str | None:
    return next((heading for heading in _REQUIRED_HEADINGS if letters_of(heading) not in places), None)


class _Columns:
    """Where the cells are in a row. Their number varies from one profile to the next."""

    def __init__(self, headings: Sequence[str]) -> None:
        self.width = len(headings)
        self.places = _column_places(headings)
        if missing := _missing_heading(self.places):
            raise SweepError(f"a second header has no column {missing}. Import each profile by itself")
        self.inputs = self._tensor_places("input")
        self.outputs = self._tensor_places("output")

    def _tensor_places(self, side: str) -> list[list[int]]:
        tensors: list[list[int]] = []
        while True:
            names = [f"{side}{len(tensors)}{part.lower()}" for part in _TENSOR_PARTS]
            if not all(name in self.places for name in names):
                return tensors
            tensors.append([self.places[name] for name in names])


# Rows


class _Row:
    """One row of a profile, with its cells under the letters of their headings."""

    def __init__(self, number: int, cells: list[str], columns: _Columns) -> None:
        self.number = number
        self._columns = columns
        cells = _rejoin_attributes(cells, columns.places["attributes"])
        # A spreadsheet drops the empty cells at the end, so a short row is not always a damaged one.
        self.is_short = len(cells) < columns.width
        self._cells = cells + [""] * (columns.width - len(cells))

    def cell(self, name: str) -> str:
        place = self._columns.places.get(name)
        return "" if place is None else self._cells[place].strip()

    def inputs(self) -> tuple[TensorCells, ...]:
        return self._tensors(self._columns.inputs)

    def outputs(self) -> tuple[TensorCells, ...]:
        return self._tensors(self._columns.outputs)

    def _tensors(self, tensor_places: list[list[int]]) -> tuple[TensorCells, ...]:
        tensors = []
        for places in tensor_places:
            if not self._cells[places[0]].strip():
                continue
            *others, memory = [self._cells[place].strip() for place in places]
            # The memory begins with a device's number, which is not even the row's own.
            tensors.append((*others, re.sub(r"^DEV_\d+_", "", memory.upper())))
        return tuple(tensors)


def _rejoin_attributes(cells: list[str], first: int) -> list[str]:
    """Returns the cells with the attributes in one again, since a spreadsheet may split them at their semicolons."""
    if first >= len(cells) or not cells[first].startswith("{"):
        return cells
    for last in range(first, len(cells)):
        if cells[last].rstrip().endswith(_ENDS_OF_ATTRIBUTES):
            return [*cells[:first], ";".join(cells[first : last + 1]), *cells[last + 1 :]]
    return cells


def _rows(file: TextIO, header: Header) -> Iterator[_Row]:
    lines = _Lines(islice(lines_of(file), header.line, None))
    records = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
    try:
        columns = _Columns(next(records))
        for number, cells in enumerate(records, start=header.line + 2):
            if lines.are_exhausted:
                raise SweepError(f'the file ends inside row {number}, whose quote (") is never closed. {_IF_CUT}')
            if "OP CODE" in cells[:3]:
                # Profiles were joined end to end, and this one may have other columns.
                columns = _Columns(cells)
            elif cells:
                row = _Row(number, cells, columns)
                if row.is_short and lines.last_is_unfinished():
                    raise SweepError(f"the file ends inside row {number}, so later calls may be missing. {_IF_CUT}")
                yield row
    except csv.Error as error:
        raise SweepError(f"row {header.line + records.line_num} is not CSV: {error}. Check its quotes") from None


class _Lines:
    """The lines that csv.reader takes, watched for the end of the file, which it passes over in silence."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines = lines
        self._last = ""
        # The reader looks beyond a row's last line only from within a quote.
        self.are_exhausted = False

    def __iter__(self) -> Iterator[str]:
        for line in self._lines:
            self._last = line
            yield line
        self.are_exhausted = True

    def last_is_unfinished(self) -> bool:
        return not self._last.endswith(("\n", "\x1a")) and not self._last.isspace()


class _Reader:
    """Counts a profile's rows by call and by device."""

    def __init__(self, signpost: str | None) -> None:
        self._wanted_signpost = signpost
        self._signposts: dict[str, None] = {}
        self._is_counting = signpost is None
        self._trace = Trace()
        self._devices: set[int] = set()
        # Numbers of rows by device, for each call and for each reason to skip one.
        self._rows: defaultdict[Call | str, Counter[int | None]] = defaultdict(Counter)
        # A file may begin or end within a call. These are its first and last, if no other op lies beyond them.
        self._first_call: Call | None = None
        self._last_call: Call | None = None
        # For each device and kind of sharded tensor, the memory in which an op last made one.
        self._sharded_outputs: dict[tuple[int | None, TensorCells], Memory | None] = {}

        # The caches last for one file, since the answers depend on the project's ops. A call's rows on the other
        # devices come next, so few calls need be kept.
        self._is_collective = lru_cache(1024)(is_collective)
        self._parse_call = lru_cache(64)(_parse_call)
        self._output_memory_of_any_op = lru_cache(64)(_output_memory_of_any_op)

    def add(self, row: _Row) -> None:
        name = row.cell("opcode")
        if not name:
            return
        if row.cell("optype").lower() == "signpost":
            self._pass_signpost(name)
            return
        is_first_row = not self._devices
        device = _whole_number(row.cell("deviceid"))
        if device is not None and len(self._devices) < _MAX_DEVICES:
            self._devices.add(device)

        attributes = row.cell("attributes")
        if self._is_counting and (self._is_collective(name) or "'num_links'" in attributes):
            call = self._add_collective(row, device)
            if is_first_row:
                self._first_call = call
            # A row that was cut short cannot be read, and may belong to the call before it.
            if call:
                self._last_call = call
        elif attributes:
            self._last_call = None
        if "SHARDED" in row.cell("output0memory").upper():
            self._remember_sharded_output(row, device)

    def _pass_signpost(self, name: str) -> None:
        is_wanted = name == self._wanted_signpost
        if is_wanted or len(self._signposts) < _MAX_SIGNPOSTS:
            self._signposts[name] = None
        self._is_counting = is_wanted or self._wanted_signpost is None

    def finish(self) -> Trace:
        if self._wanted_signpost is not None and self._wanted_signpost not in self._signposts:
            raise SweepError(unknown("signpost", self._wanted_signpost, self._signposts).removesuffix("."))
        if self._wanted_signpost is not None and not self._rows:
            raise SweepError(f"no collective follows that signpost. Its signposts are: {', '.join(self._signposts)}")
        for call, rows_by_device in self._rows.items():
            calls = max(rows_by_device.values())
            if isinstance(call, str):
                self._trace.skipped[call] = calls
                continue
            tally = self._trace.tallies[call]
            tally.calls = calls
            may_be_cut = calls == 1 and call in (self._first_call, self._last_call)
            # A transfer has rows only for its two ends.
            if may_be_cut or call.argument("receiver"):
                tally.devices = len(self._devices)
            else:
                tally.devices = len(rows_by_device)
        return self._trace

    def _add_collective(self, row: _Row, device: int | None) -> Call | None:
        """Counts a collective's row. Returns its call, or None if it is skipped."""
        if not self._trace.arch:
            self._trace.arch = row.cell("devicearch")
        name = row.cell("opcode")
        place = f"row {row.number}"
        counted_device = device if device in self._devices else None
        inputs = row.inputs()
        made_in = self._sharded_outputs.get((device, inputs[0])) if inputs else None
        try:
            call = self._parse_call(name, row.cell("attributes"), inputs, row.outputs(), made_in)
            if device is None:
                raise SweepError("it records no device")
        except SweepError as error:
            self._rows[self._trace.reason(name, error, place)][counted_device] += 1
            return None

        tally = self._trace.tally(call, place)
        self._rows[call][counted_device] += 1
        if nanoseconds := _whole_number(row.cell("devicekerneldurationns")):
            tally.timings += 1
            tally.total_ns += nanoseconds
        return call

    def _remember_sharded_output(self, row: _Row, device: int | None) -> None:
        if len(self._sharded_outputs) > _MAX_SHARDED_OUTPUTS:
            oldest = next(iter(self._sharded_outputs))
            del self._sharded_outputs[oldest]
        if outputs := row.outputs():
            self._sharded_outputs[device, outputs[0]] = self._output_memory_of_any_op(row.cell("attributes")[: 2**14])


# Cells


def _parse_call(
    name: str,
    attributes_cell: str,
    inputs: tuple[TensorCells, ...],
    outputs: tuple[TensorCells, ...],
    made_in: Memory | None,
) -> Call:
    """Returns the call in a row. `made_in` is the memory in which an op last made a tensor like its first input."""
    attributes = _parse_attributes(attributes_cell)
    entry_point = entry_point_named(name, attributes)
    if not inputs:
        raise SweepError("it records no shape")
    if not attributes:
        raise SweepError("it records no attributes")

    first_input, *other_inputs = map(_parse_tensor, inputs)
    memory = first_input.memory
    assumed: tuple[str, ...] = ()
    # ttnn calls ND shards by the name of any other layout that they amount to.
    is_made_so = made_in and made_in.buffer == memory.buffer and made_in.layout in (memory.layout, "nd")
    if memory.layout in SHARDED and is_made_so and made_in and made_in.grid:
        first_input = first_input._replace(memory=made_in)
        assumed = ("the input's shards are those of the last op that made a tensor like it",)
    if first_input.tile != FULL_TILE:
        assumed += ("the tile is the largest that gives the input's padded sizes",)
    return Call(
        name,
        entry_point,
        inputs=(first_input, *other_inputs),
        outputs=tuple(map(_parse_tensor, outputs)),
        arguments=arguments_of(attributes, entry_point.op),
        out_memory=_output_memory(attributes),
        hides_rank=True,
        assumed=assumed,
    )


def _parse_attributes(cell: str) -> dict[str, str]:
    text = cell[: 2**16].translate(_PLAIN_PUNCTUATION)
    own = {name: value for name, _, value in _ATTRIBUTE.findall(text)}
    attributes = dict(own)
    for name, value in own.items():
        # A fused op keeps the attributes of its collective within one of its own.
        if "gather" in name or "scatter" in name:
            nested = dict(re.findall(r"(\w+)=([\w:-]+)(?=[;)])", value))
            attributes = nested | attributes
        elif name.startswith("matmul"):
            attributes = dict(_MATMUL_CONFIG.findall(value)) | attributes
    # An op that follows the fabric records a topology for each axis, of which an idle one is a line.
    if "axis_topology" in attributes:
        is_ring = re.search("ring|torus", attributes["axis_topology"], re.IGNORECASE)
        attributes["topology"] = "ring" if is_ring else "line"
    return attributes


def _output_memory(attributes: Mapping[str, str]) -> Memory | None:
    for name in _OUTPUT_MEMORY_ATTRIBUTES:
        if memory := memory_in(attributes.get(name, "")):
            return memory
    return None


def _output_memory_of_any_op(attributes_cell: str) -> Memory | None:
    """Returns the output config of an op that need not be a collective, or None if it cannot be read."""
    try:
        return _output_memory(_parse_attributes(attributes_cell))
    except SweepError:
        return None


def _parse_tensor(cells: TensorCells) -> TensorSpec:
    *sizes, layout, dtype, memory = cells
    shape = tuple(map(_logical_size, sizes))
    if None in shape:
        raise SweepError(f"its sizes, {' '.join(sizes)[:60]!r}, cannot be read")
    buffer, _, memory_layout = memory.partition("_")
    tensor = parse_tensor(shape, dtype, layout, parse_memory(buffer, memory_layout))
    if tensor.layout != "tile":
        return tensor
    return tensor._replace(tile=parse_recorded("tile", tuple(map(_side_of_tile, sizes[-2:]))))


def _side_of_tile(cell: str) -> int:
    """Returns the largest side of a tile that a size can have been padded to. Only that padding shows a small tile."""
    padded = re.fullmatch(r"(\d{1,10}) ?\[\d+\]", cell)
    return gcd(int(padded[1]), TILE) if padded else TILE


def _logical_size(cell: str) -> int | None:
    """Returns a size, which is written as padded[logical], or as one number in an older file."""
    both = re.fullmatch(r"\d+ ?\[(\d+)\]", cell)
    return _whole_number(both[1] if both else cell)


def _whole_number(cell: str) -> int | None:
    """Returns a number that Tracy wrote whole, so that three digits after a point or a comma can only be thousands."""
    has_thousands = re.fullmatch(r"\d{1,3}([^\dEe]\d{3})+([.,]\d{1,2})?", cell)
    if has_thousands:
        cell = re.sub(r"\D(?=\d{3})", "", cell)
    if not re.fullmatch(r"\d{1,20}([.,]\d+)?([Ee]\+?\d\d?)?", cell):
        return None
    return round(float(cell.replace(",", ".")))
