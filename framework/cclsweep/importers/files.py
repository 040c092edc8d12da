"""This module turns a file into cases: a table's rows, all or none, or the collectives in a model's trace.

This module tells the formats of traces apart, by how a file starts.
"""

import io
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from cclsweep.cases.registry import current
from cclsweep.errors import SweepError
from cclsweep.importers import mlir, tracer, tracy
from cclsweep.importers.calls import Trace
from cclsweep.importers.folding import Model, fold
from cclsweep.importers.remarks import is_remarks
from cclsweep.importers.spellings import BadCell, field_named, read_case, unknown_field
from cclsweep.importers.streams import Rewound
from cclsweep.importers.tables import MAX_BYTES, Row, encodings_of, is_json, read_bytes
from cclsweep.loading.declarations import declared_from_cases
from cclsweep.machines.machine import Machine
from cclsweep.space.expansion import Expansion
from cclsweep.space.values import Values, vector_id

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
    if tracer.is_tracer_json(start):
        return "model_tracer", tracer.read_tracer_json
    if mlir.is_mlir(start):
        return "mlir", mlir.read_mlir
    header = None if is_json(start) else tracy.find_header(start)
    return header and ("tracy", partial(tracy.read_profile, header=header))


_MOST_PROBLEMS = 10
_MOST_REMARKS, _CELLS_JUDGED = 50, 20


class Cases(NamedTuple):
    """These are a file's cases, with what else there is to say of it."""

    distinct: list[Values]
    # The number of a table's rows that only repeated another, and its columns that were skipped.
    repeats: int = 0
    remarks: Sequence[str] = ()
    format: str = "table"
    model: Model | None = None


def read_cases(path: Path, ignored: Sequence[str], op: str | None, mesh: str | None, machine: Machine) -> Cases:
    """Returns the cases in a file, whose format is told from its contents."""
    try:
        with path.open("rb") as file:
            start = file.read(START_BYTES)
            if not (found := read_trace(start, file)):
                return cases_in(read_bytes(start + file.read(MAX_BYTES + 1 - len(start))), ignored, op, mesh)
    except OSError as error:
        raise SweepError(f"it cannot be read: {error.strerror}. Check the path") from None
    if op:
        raise SweepError("a trace names the op of every call. Leave out --op, and choose ops with `run --where`")
    model = fold(found[1], mesh, machine)
    return Cases(list(model.cases.values()), format=found[0], model=model)


def cases_in(
    rows: Sequence[Row], ignored: Sequence[str] = (), default_op: str | None = None, default_mesh: str | None = None
) -> Cases:
    """Returns the cases in some rows, or raises with the first few problems."""
    skipped = {name.strip().lower() for name in ignored}
    headings = dict.fromkeys(heading for row in rows for heading in row.cells if heading.lower() not in skipped)
    remarks = _remarks(rows, list(headings))
    wanted = headings.keys() - remarks
    cases: dict[str, Values] = {}
    problems: list[str] = []
    for row in rows:
        try:
            cells = {heading: cell for heading, cell in row.cells.items() if heading in wanted}
            case = read_case(cells, default_op, default_mesh)
            cases.setdefault(vector_id(case, current().defaults), case)
        except BadCell as error:
            problems.append(f"{row.place}, column '{error.column}': {error.problem}")
        if len(problems) == _MOST_PROBLEMS:
            break
    if problems:
        raise SweepError(".\n".join(problems))
    return Cases(list(cases.values()), len(rows) - len(cases), remarks)


def _remarks(rows: Sequence[Row], headings: Sequence[str]) -> list[str]:
    """Returns the columns to skip, or raises SweepError for one that is no field and may have been meant as one."""
    present = set(map(field_named, headings))
    strangers = [heading for heading in headings if field_named(heading) is None]
    remarks = [
        heading
        for heading in ([] if any(row.is_generated for row in rows) else strangers[:_MOST_REMARKS])
        if is_remarks(heading, list(islice(filter(None, (r.cells.get(heading) for r in rows)), _CELLS_JUDGED)), present)
    ]
    if unknown := [heading for heading in strangers if heading not in remarks]:
        others = f" Also unknown: {', '.join(map(repr, unknown[1:20]))}." if unknown[1:] else ""
        remedy = f"Rename it, or leave it out with --ignore-column {unknown[0][:80]!r}"
        raise SweepError(f"{unknown_field(unknown[0], 'column')}{others} {remedy}")
    return remarks


def best_machine(model: Model, chosen: Machine) -> tuple[Machine, int]:
    """Returns the machine on which most of a model's cases can run, and how many can.

    Among equals, it has the chips that the model ran on, and is then the chosen one, or else the smallest.
    """
    runnable = {each: _runnable(list(model.cases.values()), each) for each in (chosen, *current().machines.values())}

    def merit(machine: Machine) -> tuple[int, bool, bool, int]:
        has_its_chips = bool(model.arch) and machine.arch.name.startswith(model.arch.lower())
        return runnable[machine], has_its_chips, machine == chosen, -len(machine.chips)

    best = max(runnable, key=merit)
    return best, runnable[best]


def _runnable(cases: Sequence[Values], machine: Machine) -> int:
    expansion = Expansion(declared_from_cases("", "trial", cases, machine).space)
    codes = [code for batch in expansion for code in batch.marks.tolist()]
    marks = expansion.marker.marks
    return sum(marks[code].kind != "invalid" for code in codes)
