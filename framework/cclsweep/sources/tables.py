"""Splits a file into rows of named cells: CSV or TSV as people save or type them, JSON Lines, or tt-metal's vectors."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from cclsweep.errors import SweepError
from cclsweep.sources.spellings import field_named

MAX_BYTES, MAX_ROWS, MAX_DEPTH = 64 * 2**20, 100_000, 16
_HEADER_WITHIN_ROWS = 50
_MARKS = (
    *((codecs.BOM_UTF32_LE, "utf-32"), (codecs.BOM_UTF32_BE, "utf-32")),
    *((codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16")),
)


class Row(NamedTuple):
    # Where it is, as its author would look for it.
    place: str
    cells: dict[str, Any]


def read_file(path: Path) -> list[Row]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SweepError(f"it cannot be read: {error.strerror}. Check the path") from None
    return read_bytes(data)


def read_bytes(data: bytes) -> list[Row]:
    if len(data) > MAX_BYTES:
        raise SweepError(f"it is larger than {MAX_BYTES // 2**20} MiB. Split it, or declare its axes in a suite")
    text = re.sub("\r\n?", "\n", _decoded(data)).rstrip("\x1a")
    is_json = re.match(r"\s*(\{|\[\s*[\[{\]])", text)
    rows = list(islice(_json_rows(text) if is_json else _table_rows(text), MAX_ROWS + 1))
    if len(rows) > MAX_ROWS:
        raise SweepError(f"it has more than {MAX_ROWS:,} rows. Split it, or declare its axes in a suite")
    if not rows:
        raise SweepError("it has no cases. Put one on each row below the header")
    return rows


def _decoded(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise SweepError("it is a workbook or an archive. Save the sheet as CSV")
    encodings = [name for mark, name in _MARKS if data.startswith(mark)][:1]
    if not encodings and b"\0" in data[:2]:  # UTF-16 with no mark
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    for encoding in encodings or ["utf-8", "cp1252"]:
        try:
            return data.decode(encoding).replace("\ufeff", "")
        except UnicodeDecodeError:
            continue
    raise SweepError("it is not text. Save it as CSV in UTF-8")


def _json_rows(text: str) -> Iterator[Row]:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    position, line = 0, 1
    while start := re.compile(r"[^\s,]").search(text, position):
        line += text.count("\n", position, start.start())
        try:
            value, position = decoder.raw_decode(text, start.start())
            _check_depth(value, 0)
        except json.JSONDecodeError as error:
            raise SweepError(f"row {error.lineno}, column {error.colno}: bad JSON: {error.msg}. Correct it") from None
        except RecursionError:
            raise SweepError(f"row {line} is nested more than {MAX_DEPTH} deep. Flatten it") from None
        except ValueError as error:
            raise SweepError(f"row {line}: {str(error)[:100]}") from None
        yield from _rows_in(value, f"row {line}")
        line += text.count("\n", start.start(), position)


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
    if isinstance(value, list):
        found = [(f"item {number}", item) for number, item in enumerate(value, 1)]
    elif _is_dict_of_dicts(value) and all(map(_is_dict_of_dicts, value.values())):
        found = [
            (f"suite {suite}, row {number} (vector {name[:12]})", cells)
            for suite, vectors in value.items()
            for number, (name, cells) in enumerate(vectors.items(), 1)
        ]
    else:
        found = [(place, value)]
    for where, cells in found:
        if not isinstance(cells, dict):
            raise SweepError(f'{where} is not an object. Write a case as {{"op": "all_gather", "shape": [32, 64]}}')
        yield Row(where, cells)


def _is_dict_of_dicts(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


def _table_rows(text: str) -> Iterator[Row]:
    delimiter, header_row = _find_header(text)
    records = islice(enumerate(_records(text, delimiter), 1), header_row - 1, None)
    header = [cell or f"column {number}" for number, cell in enumerate(next(records)[1], 1)]
    for index, heading in enumerate(header):
        if heading in header[:index]:
            raise SweepError(f"row {header_row} has the column {heading!r} twice. Keep one")
    for number, cells in records:
        filled = [cell for cell in cells if cell]
        if (
            not filled
            or filled[0].startswith("# ")
            or filled == [name for name in header if name in filled] != filled[:1]
        ):
            continue  # empty, a comment, or the header again
        if any(cells[len(header) :]):
            raise SweepError(
                f"row {number} has {len(cells)} cells, and the header has {len(header)}. "
                'Put a value with commas in quotes, as "1,1,32,64", or write it as 1x1x32x64'
            )
        named = zip(header, cells, strict=False)
        yield Row(f"row {number}", {name: cell for name, cell in named if cell or not name.startswith("column ")})


def _find_header(text: str) -> tuple[str, int]:
    """The delimiter, and the row counted from 1, that give the most field names."""
    best = (0, 0, "")
    start = "".join(islice(io.StringIO(text[: 2**20]), _HEADER_WITHIN_ROWS))
    for delimiter in ",\t;|":
        for number, cells in enumerate(_records(start, delimiter, strict=False), 1):
            best = max(best, (sum(field_named(cell) is not None for cell in cells), -number, delimiter))
    if not best[0]:
        raise SweepError(
            f"none of its first {_HEADER_WITHIN_ROWS} rows is a header. Add a row of field names, such as op,shape,dim"
        )
    return best[2], -best[1]


def _records(text: str, delimiter: str, *, strict: bool = True) -> Iterator[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            yield _rejoined([cell.strip(" \t\n\xa0\u200b") for cell in cells], delimiter)
    except csv.Error as error:
        if strict:
            raise SweepError(f"row {reader.line_num} is not CSV: {error}. Check its quotes") from None


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """Typed by hand, [1, 1, 32, 64] has no quotes, and its brackets say where it ends."""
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
