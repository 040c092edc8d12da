"""Turning a file into cases: a table's rows, all or none, or the collectives in a model's trace.

The format is told from how the file starts, and never from its name, so it may be a pipe.

A table's column must be a field, have one of the few headings in `REMARK_HEADINGS`, or be pandas' index. Any other is
refused until the user renames or ignores it: if it was meant as a field, skipping it would quietly change every case.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers import mlir, tracer, tracy
from cclsweep.importers.calls import Trace
from cclsweep.importers.folding import Model, fold
from cclsweep.importers.spellings import BadCell, field_named, letters_of, read_case, unknown_field
from cclsweep.importers.streams import decode, encoding_of, open_text, rewind, whole_characters
from cclsweep.importers.tables import MAX_BYTES, Row, is_json, read_bytes
from cclsweep.loading.declarations import declared_from_cases
from cclsweep.machines.machine import Machine
from cclsweep.space.expansion import Expansion
from cclsweep.space.values import Values, vector_id

# Enough for the widest header, and for the tracer's metadata.
START_BYTES = 2**18
# Matched by their letters, as fields are. docs/migrating.md lists them.
REMARK_HEADINGS = (
    "note",
    "notes",
    "comment",
    "comments",
    "remark",
    "remarks",
    "description",
    "model",
    "layer",
    "owner",
)

# pandas writes its index first and with no heading, which tables.py calls "column 1". It reads that as "Unnamed: 0".
_INDEX_HEADING = re.compile(r"column 1|Unnamed: 0(\.\d+)?")
# How files begin: .xlsx and .zip, and .xls; gzip, xz and zstd.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED_SIGNATURES = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_MAX_PROBLEMS_SHOWN = 10
_MAX_COLUMNS_SHOWN = 20


class Cases(NamedTuple):
    """A file's cases, with what else there is to say of it."""

    distinct: list[Values]
    # Of a table: how many rows only repeated another, and the headings of the columns that were skipped.
    repeats: int = 0
    remarks: Sequence[str] = ()
    # "table", "tracy", "model_tracer" or "mlir".
    format: str = "table"
    # Of a trace.
    model: Model | None = None


def read_cases(
    path: Path, ignored: Sequence[str], op: str | None, mesh: str | None, machine: Machine, signpost: str | None = None
) -> Cases:
    """Returns the cases in a file. `ignored` is --ignore-column, and the rest are the options of their names.

    Raises SweepError, with a message that is worded to follow the file's name.
    """
    try:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
            found = read_trace(start, file, signpost)
            if found is None:
                rows = read_bytes(start + file.read(MAX_BYTES + 1 - len(start)))
                return cases_in(rows, ignored, op, mesh)
    except OSError as error:
        raise SweepError(f"it cannot be read: {error.strerror}. Check the path") from None
    if op:
        raise SweepError("a trace names the op of every call. Leave out --op, and choose ops with `run --where`")
    format_name, trace = found
    model = fold(trace, mesh, machine)
    return Cases(list(model.cases.values()), format=format_name, model=model)


# Traces


def read_trace(start: bytes, rest: BinaryIO, signpost: str | None = None) -> tuple[str, Trace] | None:
    """Returns a file's format and its trace. If it is no trace, returns None and leaves the rest unread."""
    if start.startswith(_WORKBOOK_SIGNATURES):
        raise SweepError("it is a workbook or an archive. Save the sheet as CSV")
    if start.startswith(_COMPRESSED_SIGNATURES):
        raise SweepError("it is compressed. Unpack it, or pipe it in and give /dev/stdin as the file")
    encoding = encoding_of(whole_characters(start))
    reader = _trace_reader(decode(start, encoding), signpost)
    if signpost is not None and (reader is None or reader[0] != "tracy"):
        raise SweepError("only a Tracy profile has signposts, and this is none. Leave out --signpost")
    if reader is None:
        return None
    format_name, read = reader
    return format_name, read(open_text(rewind(start, rest), encoding))


def _trace_reader(start: str, signpost: str | None) -> tuple[str, Callable[[TextIO], Trace]] | None:
    if tracer.is_tracer_json(start):
        return "model_tracer", tracer.read_tracer_json
    if mlir.is_mlir(start):
        return "mlir", mlir.read_mlir
    if not is_json(start) and (header := tracy.find_header(start)):
        return "tracy", partial(tracy.read_profile, header=header, signpost=signpost)
    return None


def best_machine(model: Model, chosen: Machine) -> tuple[Machine, int]:
    """Returns the machine that a model's trace is taken to be from, and how many of its cases can run there.

    It has the chips that the model ran on, and can run the most. Among equals it is the chosen one, or the smallest.
    """
    cases = list(model.cases.values())
    runnable = {machine: _count_runnable(cases, machine) for machine in (chosen, *current().machines.values())}

    def merit(machine: Machine) -> tuple[bool, int, bool, int]:
        has_its_chips = bool(model.arch) and machine.arch.name.startswith(model.arch.lower())
        return has_its_chips, runnable[machine], machine == chosen, -len(machine.chips)

    best = max(runnable, key=merit)
    return best, runnable[best]


def _count_runnable(cases: Sequence[Values], machine: Machine) -> int:
    expansion = Expansion(declared_from_cases("", "trial", cases, machine).space)
    runnable = 0
    for batch in expansion:
        marks = expansion.marker.marks
        runnable += sum(marks[code].kind != "invalid" for code in batch.marks.tolist())
    return runnable


# Tables


def cases_in(
    rows: Sequence[Row], ignored: Sequence[str] = (), default_op: str | None = None, default_mesh: str | None = None
) -> Cases:
    """Returns the cases in some rows, or raises SweepError with the first few problems."""
    field_headings, remarks = _sort_columns(rows, ignored)
    cases: dict[str, Values] = {}
    problems: list[str] = []
    for row in rows:
        cells = {heading: cell for heading, cell in row.cells.items() if heading in field_headings}
        try:
            case = read_case(cells, default_op, default_mesh)
        except BadCell as error:
            problems.append(f"{row.place}, column '{error.column}': {error.problem}")
            if len(problems) == _MAX_PROBLEMS_SHOWN:
                break
        else:
            cases.setdefault(vector_id(case, current().defaults), case)
    if problems:
        raise SweepError(".\n".join(problems))
    return Cases(list(cases.values()), repeats=len(rows) - len(cases), remarks=remarks)


def _sort_columns(rows: Sequence[Row], ignored: Sequence[str]) -> tuple[set[str], list[str]]:
    """Returns the headings of the fields, and of the remarks. Raises SweepError for any other that is not ignored."""
    ignored_headings = {heading.strip().lower() for heading in ignored}
    may_have_remarks = not any(row.is_generated for row in rows)
    fields = set()
    remarks = []
    unknown = []
    for heading in dict.fromkeys(chain.from_iterable(row.cells for row in rows)):
        if heading.lower() in ignored_headings:
            continue
        if field_named(heading):
            fields.add(heading)
        elif may_have_remarks and (letters_of(heading) in REMARK_HEADINGS or _is_pandas_index(heading, rows)):
            remarks.append(heading)
        else:
            unknown.append(heading)
    if unknown:
        raise _unknown_columns(unknown)
    return fields, remarks


def _is_pandas_index(heading: str, rows: Sequence[Row]) -> bool:
    """Returns whether a column has no name and numbers the rows. After a filter or a sort, it is in no order."""
    if not _INDEX_HEADING.fullmatch(heading):
        return False
    cells = [str(row.cells.get(heading, "")) for row in rows]
    return all(cell.isdecimal() for cell in cells) and len(set(cells)) == len(cells)


def _unknown_columns(headings: Sequence[str]) -> SweepError:
    first, *others = headings[:_MAX_COLUMNS_SHOWN]
    message = unknown_field(first, "column")
    if others:
        message += f" Also unknown: {', '.join(map(repr, others))}."
    return SweepError(f"{message} Rename it, or leave it out with --ignore-column {first[:80]!r}")
