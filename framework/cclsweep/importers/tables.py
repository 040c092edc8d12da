"""This module splits a file into rows of named cells: CSV or TSV as people save it, JSON, or tt-metal's vectors."""

import codecs
import csv
import json
import re
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import compress, islice
from typing import Any, NamedTuple

from cclsweep.errors import SweepError
from cclsweep.importers.spellings import field_named

MAX_BYTES, MAX_ROWS, MAX_DEPTH = 64 * 2**20, 100_000, 16
# These are checked before parsing, which takes tens of bytes for each cell or bracket, even an empty one. A sheet of
# Excel's greatest width, or of its greatest height, fits.
MAX_COLUMNS, MAX_LINES, MAX_CELLS = 16_384, 2_000_000, 30_000_000
MAX_JSON_BRACKETS, MAX_JSON_VALUES = 3_000_000, 10_000_000
HEADER_WITHIN_ROWS, DELIMITERS = 50, ",\t;|"
_SPLIT_IT = "Split it, or declare its axes in a suite"
_NOT_A_SEPARATOR, _SPACE, _LINE = re.compile(r"[^\s,]"), re.compile(r"[ \t\n]*"), re.compile(r"[^\n]+\n?|\n")
_MARKS = (
    *((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32")),
    *((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")),
)


class Row(NamedTuple):
    """A row is one case as its file gives it, with no cell parsed yet."""

    # Where it is, as its author would look for it.
    place: str
    cells: dict[str, Any]
    # tt-metal's generator wrote it, so each of its names is a parameter and none is a remark.
    is_generated: bool = False


def read_bytes(data: bytes) -> list[Row]:
    """Returns the rows of a file's contents."""
    if len(data) > MAX_BYTES:
        raise SweepError(f"it is larger than {MAX_BYTES // 2**20} MiB. {_SPLIT_IT}")
    text = _decoded(data).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    rows = list(islice(_json_rows(text) if is_json(text) else _table_rows(text), MAX_ROWS + 1))
    _check_limit(len(rows), MAX_ROWS, "rows")
    if not rows:
        raise SweepError("it has no cases. Put one on each row below the header")
    return rows


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(\{|\[\s*[\[{\]])", text))


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise SweepError(f"it has more than {limit:,} {what}. {_SPLIT_IT}")


def encodings_of(data: bytes) -> list[str]:
    """Returns the encodings that a file which starts so may have, the likeliest first."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SweepError("it is a workbook or an archive. Save the sheet as CSV")
    if data.startswith((b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")):
        raise SweepError("it is compressed. Unpack it, or pipe it in and give /dev/stdin as the file")
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:  # UTF-16 with no mark
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return encodings or ["utf-8", "cp1252"]


def _decoded(data: bytes) -> str:
    for encoding in encodings_of(data):
        try:
            return data.decode(encoding).replace("\ufeff", "")
        except UnicodeDecodeError:
            continue
    raise SweepError("it is not text. Save it as CSV in UTF-8")


def _json_rows(text: str) -> Iterator[Row]:
    _check_limit(text.count("{") + text.count("["), MAX_JSON_BRACKETS, "objects and lists")
    _check_limit(text.count(","), MAX_JSON_VALUES, "values")
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    position, line, values = 0, 1, 0
    while start := _NOT_A_SEPARATOR.search(text, position):
        line += text.count("\n", position, start.start())
        values += 1
        _check_limit(values, MAX_ROWS, "rows")  # an empty object gives no row, but takes as long as one
        try:
            if start[0] == "[":
                position = yield from _listed_rows(decoder, text, start.end())
            else:
                value, position = decoder.raw_decode(text, start.start())
                _check_depth(value, 0)
                yield from _rows_in(value, f"row {line}")
        except json.JSONDecodeError as error:
            raise SweepError(f"row {error.lineno}, column {error.colno}: bad JSON: {error.msg}. Correct it") from None
        except RecursionError:
            raise SweepError(f"row {line} is nested more than {MAX_DEPTH} deep. Flatten it") from None
        except ValueError as error:
            raise SweepError(f"row {line}: {str(error)[:100]}") from None
        line += text.count("\n", start.start(), position)


def _listed_rows(decoder: json.JSONDecoder, text: str, position: int) -> Generator[Row, None, int]:
    """Yields a list's items as they are parsed, so that a list too long is never built. Returns where it ends."""
    number = 0
    while not text.startswith("]", position := _after_space(text, position)):
        if number and not text.startswith(",", position):
            raise json.JSONDecodeError("Expecting ',' delimiter", text, position)
        item, position = decoder.raw_decode(text, _after_space(text, position + bool(number)))
        _check_depth(item, 1)
        number += 1
        yield _row(f"item {number}", item)
    return position + 1


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} is given twice. Keep one")
        found[key] = value
    return found


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, (list, dict)):
        if depth >= MAX_DEPTH:
            raise RecursionError
        for item in value.values() if isinstance(value, dict) else value:
            _check_depth(item, depth + 1)


def _rows_in(value: Any, place: str) -> Iterator[Row]:
    if _is_dict_of_dicts(value) and all(map(_is_dict_of_dicts, value.values())):
        for suite, vectors in value.items():
            for number, (name, cells) in enumerate(vectors.items(), 1):
                yield Row(f"suite {suite}, row {number} (vector {name[:12]})", cells, is_generated=True)
    else:
        yield _row(place, value)


def _row(place: str, cells: Any) -> Row:
    if not isinstance(cells, dict):
        raise SweepError(f'{place} is not an object. Write a case as {{"op": "all_gather", "shape": [32, 64]}}')
    return Row(place, cells)


def _is_dict_of_dicts(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


def _table_rows(text: str) -> Iterator[Row]:
    delimiter, header_row = _find_header(text)
    _check_limit(text.count("\n"), MAX_LINES, "lines")
    _check_limit(text.count(delimiter), MAX_CELLS, "cells")
    records = islice(enumerate(_records(text, delimiter), 1), header_row - 1, None)
    header = [cell or f"column {number}" for number, cell in enumerate(next(records)[1], 1)]
    for heading, times in Counter(header).items():
        if times > 1:
            raise SweepError(f"row {header_row} has the column {heading!r} twice. Keep one")
    # The first row names every column, so that an unknown one is refused even if it is empty throughout.
    empty = dict.fromkeys((name for name in header if not name.startswith("column ")), "")
    for number, cells in records:
        filled = list(filter(None, cells))
        if not filled or filled[0].startswith("# ") or _is_header_again(filled, header):
            continue
        if any(cells[len(header) :]):
            raise SweepError(
                f"row {number} has {len(cells)} cells, and the header has {len(header)}. "
                'Put a value with commas in quotes, as "1,1,32,64", or write it as 1x1x32x64'
            )
        yield Row(f"row {number}", empty | dict(compress(zip(header, cells, strict=False), cells)))
        empty = {}


def _is_header_again(filled: list[str], header: list[str]) -> bool:
    return len(filled) > 1 and filled[0] in header and filled == list(filter(set(filled).__contains__, header))


def _find_header(text: str) -> tuple[str, int]:
    """Returns the delimiter, and the row counted from 1, that give the most field names."""
    best = (0, 0, "")
    start = "".join(islice(_lines(text[: 2**20]), HEADER_WITHIN_ROWS))
    for delimiter in DELIMITERS:
        for number, cells in enumerate(_records(start, delimiter, strict=False), 1):
            names = sum(field_named(cell) is not None for cell in cells[:MAX_COLUMNS] if cell)
            best = max(best, (names, -number, delimiter))
    if not best[0]:
        raise SweepError(
            f"none of its first {HEADER_WITHIN_ROWS} rows is a header. Add a row of field names, such as op,shape,dim"
        )
    return best[2], -best[1]


def _lines(text: str) -> Iterator[str]:
    """Yields a text's lines. StringIO would copy the whole of it, at four bytes to a character."""
    return (line[0] for line in _LINE.finditer(text))


def _narrow_lines(text: str, delimiter: str) -> Iterator[str]:
    for number, line in enumerate(_lines(text), 1):
        if line.count(delimiter) >= MAX_COLUMNS:
            raise SweepError(f"row {number} has more than {MAX_COLUMNS:,} columns. Put each case on a row of its own")
        yield line


def _records(text: str, delimiter: str, *, strict: bool = True) -> Iterator[list[str]]:
    lines = _narrow_lines(text, delimiter) if strict else _lines(text)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            joined = "".join(cells)
            stripped = [cell and cell.strip(" \t\n\xa0\u200b") for cell in cells] if joined else []
            yield _rejoined(stripped, delimiter) if "[" in joined or "(" in joined else stripped
    except csv.Error as error:
        if strict:
            raise SweepError(f"row {reader.line_num} is not CSV: {error}. Check its quotes") from None


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """Returns the cells with each bracketed list whole again: typed by hand, [1, 1, 32, 64] has no quotes."""
    whole: list[str] = []
    pending: list[str] = []
    depth = 0
    for cell in cells:
        pending.append(cell)
        depth += cell.count("[") + cell.count("(") - cell.count("]") - cell.count(")")
        if depth <= 0:
            whole.append(delimiter.join(pending))
            pending, depth = [], 0
    return whole + pending
