"""Splitting a table into rows of named cells, with no cell parsed yet.

A table is CSV or TSV as people save it, JSON Lines, a JSON list, or one of tt-metal's vector files.

In CSV, the header and the delimiter are found together: they are the row near the top, and the delimiter, that give the
most field names. So a title above the header does no harm. Rows below it are passed over if they are empty, start with
`# `, or repeat the header.

A quoted cell may span lines, so a stray quote, such as a ditto mark, would take the rows after it into one cell. A row
of several lines is therefore refused unless its quotes are in order and at most one of its lines has a shape.

A table is held in memory, so it has limits, which benchmarks/limits.py measures.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple, TypeGuard

from cclsweep.cases.registry import parse_field
from cclsweep.errors import SweepError
from cclsweep.importers.json_stream import JsonStream
from cclsweep.importers.spellings import field_named
from cclsweep.importers.streams import decode, encoding_of, open_text

DELIMITERS = ",\t;|"
HEADER_WITHIN_ROWS = 50

MAX_BYTES = 64 * 2**20
MAX_ROWS = 100_000
MAX_DEPTH = 16
# These are checked before parsing, which takes tens of bytes for each cell or bracket, even an empty one. A sheet of
# Excel's greatest width, or of its greatest height, fits.
MAX_COLUMNS = 16_384
MAX_LINES = 2_000_000
MAX_CELLS = 30_000_000
MAX_JSON_BRACKETS = 3_000_000
MAX_JSON_VALUES = 10_000_000

_SPLIT_IT = "Split it, or declare its axes in a suite"
_LINE = re.compile(r"[^\n]+\n?|\n")
_LIST_OF_NUMBERS = re.compile(r"[\[(][\d\s,;]+[\])]")
# With the no-break and zero-width spaces that come with pasted text.
_SPACES = " \t\n\xa0\u200b"


class Row(NamedTuple):
    """One case as its file gives it."""

    # Where it is, as its author would look for it.
    place: str
    cells: dict[str, object]
    # tt-metal's generator wrote it, so each of its names is a parameter and none is a remark.
    is_generated: bool = False


def read_bytes(data: bytes) -> list[Row]:
    """Returns the rows of a file's contents."""
    if len(data) > MAX_BYTES:
        raise SweepError(f"it is larger than {MAX_BYTES // 2**20} MiB. {_SPLIT_IT}")
    text = decode(data, encoding_of(data))
    all_rows = _json_rows(text) if is_json(text) else _csv_rows(text)
    rows = list(islice(all_rows, MAX_ROWS + 1))
    _check_limit(len(rows), MAX_ROWS, "rows")
    if not rows:
        raise SweepError("it has no cases. Put one on each row below the header")
    return rows


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[\[{\]])", text))


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SweepError(f"it has more than {limit:,} {what}. {_SPLIT_IT}")


# JSON


def _json_rows(text: str) -> Iterator[Row]:
    _check_limit(text.count("{") + text.count("["), MAX_JSON_BRACKETS, "objects and lists")
    _check_limit(text.count(","), MAX_JSON_VALUES, "values")
    # StringIO would copy the text at four bytes to a character.
    stream = JsonStream(open_text(io.BytesIO(text.encode()), "utf-8"), MAX_DEPTH)
    values = 0
    while not stream.at_end():
        # An empty object gives no row, but takes as long as one.
        values += 1
        _check_limit(values, MAX_ROWS, "rows")
        if stream.peek() == "start_array":
            for number, _ in enumerate(stream.items(), start=1):
                yield _json_row(f"item {number}", stream.value())
        else:
            place = f"row {stream.line}"
            value = stream.value()
            if _is_vector_file(value):
                yield from _vector_rows(value)
            else:
                yield _json_row(place, value)


def _json_row(place: str, cells: object) -> Row:
    if not isinstance(cells, dict):
        raise SweepError(f'{place} is not an object. Write a case as {{"op": "all_gather", "shape": [32, 64]}}')
    return Row(place, cells)


# tt-metal's {suite: {hash: {parameter: value}}}.
VectorFile = dict[str, dict[str, dict[str, object]]]


def _is_vector_file(value: object) -> TypeGuard[VectorFile]:
    return isinstance(value, dict) and all(map(_is_dict_of_dicts, value.values()))


def _is_dict_of_dicts(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


def _vector_rows(suites: VectorFile) -> Iterator[Row]:
    for suite, vectors in suites.items():
        for number, (vector_hash, cells) in enumerate(vectors.items(), start=1):
            yield Row(f"suite {suite}, row {number} (vector {vector_hash[:12]})", cells, is_generated=True)


# CSV and TSV


def _csv_rows(text: str) -> Iterator[Row]:
    delimiter, header_row = _find_header(text)
    _check_limit(text.count("\n"), MAX_LINES, "lines")
    _check_limit(text.count(delimiter), MAX_CELLS, "cells")
    records = _records(text, delimiter)
    headings = next(islice(records, header_row - 1, None)).cells
    header = [heading or f"column {number}" for number, heading in enumerate(headings, start=1)]
    for heading, times in Counter(header).items():
        if times > 1:
            raise SweepError(f"row {header_row} has the column {heading!r} twice. Keep one")

    # The first row names every column, so that an unknown one is refused even if it is empty throughout.
    blanks: dict[str, object] = {heading: "" for heading in headings if heading}
    for number, record in enumerate(records, start=header_row + 1):
        if len(record.lines) > 1 and _has_stray_quote(record.lines, delimiter, header):
            raise SweepError(
                f'row {number} has a quote (") that is not closed on its line, so the rows after it would be read as '
                "part of one cell. Close it or remove it, and write out what a ditto mark stands for"
            )
        filled = list(filter(None, record.cells))
        if not filled or filled[0].startswith("# ") or _is_header_again(filled, header):
            continue
        if any(record.cells[len(header) :]):
            raise SweepError(
                f"row {number} has {len(record.cells)} cells, and the header has {len(header)}. "
                'Put a value with commas in quotes, as "1,1,32,64", or write it as 1x1x32x64'
            )
        cells = {heading: cell for heading, cell in zip(header, record.cells, strict=False) if cell}
        yield Row(f"row {number}", blanks | cells)
        blanks = {}


def _is_header_again(filled: list[str], header: list[str]) -> bool:
    """Returns whether a row's cells are two or more of the headings, in their order, as where files were joined."""
    if len(filled) < 2 or filled[0] not in header:
        return False
    present = set(filled)
    return filled == [heading for heading in header if heading in present]


def _find_header(text: str) -> tuple[str, int]:
    """Returns the delimiter, and the row counted from 1, that give the most field names. The earliest row wins."""
    lines = list(islice(_lines(text[: 2**20]), HEADER_WITHIN_ROWS))
    candidates = []
    for delimiter in DELIMITERS:
        try:
            for number, record in enumerate(_split(lines, delimiter), start=1):
                names = sum(field_named(cell) is not None for cell in record.cells[:MAX_COLUMNS] if cell)
                if names:
                    candidates.append((names, -number, delimiter))
        except SweepError:
            continue  # If this delimiter proves to be the right one, the error is met again.
    if not candidates:
        raise SweepError(
            f"none of its first {HEADER_WITHIN_ROWS} rows is a header. Add a row of field names, such as op,shape,dim. "
            "If it has one, save the file as UTF-8"
        )
    _, negated_number, delimiter = max(candidates)
    return delimiter, -negated_number


class _Record(NamedTuple):
    """What a spreadsheet shows as one row."""

    cells: list[str]
    # Its lines in the file: one, unless a quoted cell spans several.
    lines: list[str]


def _records(text: str, delimiter: str) -> Iterator[_Record]:
    # With a line added, even a quote that opens on the last line makes a record of several.
    return _split(chain(_lines_within_width(text, delimiter), ["\n"]), delimiter)


def _lines(text: str) -> Iterator[str]:
    """Yields a text's lines. StringIO would copy the whole of it, at four bytes to a character."""
    return (line[0] for line in _LINE.finditer(text))


def _lines_within_width(text: str, delimiter: str) -> Iterator[str]:
    for number, line in enumerate(_lines(text), start=1):
        if line.count(delimiter) >= MAX_COLUMNS:
            raise SweepError(f"row {number} has more than {MAX_COLUMNS:,} columns. Put each case on a row of its own")
        yield line


def _split(lines: Iterable[str], delimiter: str) -> Iterator[_Record]:
    lines_of_record: list[str] = []

    def remember(line: str) -> str:
        lines_of_record.append(line)
        return line

    reader = csv.reader(map(remember, lines), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield _Record(_tidy(cells, delimiter, lines_of_record), lines_of_record)
            lines_of_record = []
    except csv.Error as error:
        first_line = reader.line_num - len(lines_of_record) + 1
        raise SweepError(f"row {first_line} is not CSV: {error}. Check its quotes") from None


def _has_stray_quote(lines: list[str], delimiter: str, header: list[str]) -> bool:
    """Returns whether a quote has joined some lines into one record by accident."""
    try:
        next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True  # It is never closed, or is closed by the quote that was meant to open another cell.
    # Two ditto marks are well-formed CSV, and only the content tells them from a note of two lines.
    shape_columns = [column for column, heading in enumerate(header) if field_named(heading) == "shape"]
    return sum(_has_shape(line, delimiter, shape_columns) for line in lines) > 1


def _has_shape(line: str, delimiter: str, columns: list[int]) -> bool:
    """Returns whether a line, read by itself and without its unpaired quote, has a shape in one of some columns."""
    if line.count('"') % 2:
        before, _, after = line.rpartition('"')
        line = before + after
    cells = next(_split([line], delimiter)).cells
    return any(_is_shape(cells[column]) for column in columns if column < len(cells))


def _is_shape(cell: str) -> bool:
    try:
        parse_field("shape", cell)
    except SweepError:
        return False
    return True


def _tidy(cells: list[str], delimiter: str, lines: list[str]) -> list[str]:
    content = "".join(cells)
    if not content:
        return []
    stripped = [cell.strip(_SPACES) for cell in cells]
    if "[" not in content and "(" not in content:
        return stripped
    rejoined = _rejoin_lists(stripped, delimiter)
    if len(rejoined) == len(stripped):
        return stripped
    return _restore_spaces(rejoined, "".join(lines))


def _restore_spaces(cells: list[str], source: str) -> list[str]:
    """Returns the cells with each list of numbers spaced as it was typed. Only that shows [32, 7,168] to be unclear."""
    typed = {"".join(numbers.split()): numbers for numbers in _LIST_OF_NUMBERS.findall(source)}
    return [_LIST_OF_NUMBERS.sub(lambda numbers: typed.get(numbers[0], numbers[0]), cell) for cell in cells]


def _rejoin_lists(cells: list[str], delimiter: str) -> list[str]:
    """Returns the cells with each bracketed list whole again: typed by hand, [1, 1, 32, 64] has no quotes."""
    whole: list[str] = []
    pending: list[str] = []
    depth = 0
    for cell in cells:
        pending.append(cell)
        depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
        if depth <= 0:
            whole.append(delimiter.join(pending))
            pending = []
            depth = 0
    return whole + pending
