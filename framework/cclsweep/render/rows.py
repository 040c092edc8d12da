"""The output of `sweep results`: one row for each result, as a table, CSV or JSON Lines.

`COLUMNS` declares each column once, with how it is read from a `Result` and its `Run`. To add one, add a line at the
end of that list:

    Column("tag", lambda result, run: run.tag),

CSV, JSON Lines and the Python API then have it. To show it in the table too, give it an `InTable`.
"""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TextIO

from cclsweep.machines.placement import RanAs
from cclsweep.marks.rings import why_a_line
from cclsweep.render import outputs
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.store.nights import Night
from cclsweep.store.records import Json, Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.text import duration, one_line, printable


@dataclass(frozen=True)
class InTable:
    """How a column shows in the table, which has room for only a few."""

    # Columns go from left to right in the order of this number.
    position: int
    # Its alignment and width, as `format` takes them. Widths are fixed, so that the table streams.
    layout: str
    # By default these are the column's key and its value. `text` is given the whole row.
    heading: str = ""
    text: Callable[[Json], str] | None = None


@dataclass(frozen=True)
class Column:
    """One column of `results`. `read` must return JSON data."""

    key: str
    read: Callable[[Result, Run], object]
    in_table: InTable | None = None
    in_csv: bool = True


def _module_and_suite(row: Json) -> str:
    return f"{row['module']}.{row['suite']}"


def _params_and_message(row: Json) -> str:
    params = one_line(show_all(row["params"]), 400)
    if row["outputs"]:
        params += f"  -> {outputs.shapes(row['outputs'])}"
    if row["why_a_line"]:
        params += f"  (a line, since {row['why_a_line']})"
    if not row["message"]:
        return params
    return f"{params}  -- {one_line(row['message'])}"


def _median_time(row: Json) -> str:
    return duration(row["perf"]["median_ns"]) if row["perf"] else "-"


# Programs may read these by position, so a new one goes last.
COLUMNS = [
    Column("run", lambda result, run: result.run, InTable(10, "<4")),
    Column("module", lambda result, run: result.module),
    Column("suite", lambda result, run: result.suite, InTable(60, "<28", text=_module_and_suite)),
    Column("vector_id", lambda result, run: result.vector_id, InTable(20, "<16")),
    Column("params", lambda result, run: result.params, InTable(70, "", "params, and message", _params_and_message)),
    Column("status", lambda result, run: result.status.value, InTable(30, "<12")),
    Column("message", lambda result, run: result.message),
    Column("signature", lambda result, run: result.signature),
    Column("target", lambda result, run: result.target, InTable(40, "<8")),
    Column("host", lambda result, run: result.host),
    Column("duration_s", lambda result, run: result.duration_s),
    Column("perf", lambda result, run: result.perf, InTable(50, ">9", "time", _median_time)),
    Column("call", lambda result, run: result.call),
    Column("flag", lambda result, run: result.flag.value),
    Column("machine", lambda result, run: run.machine),
    Column("ttnn", lambda result, run: run.versions.get("ttnn")),
    Column("started", lambda result, run: result.started),
    Column("ttnn_commit", lambda result, run: run.versions.get("ttnn_commit")),
    Column("known", lambda result, run: result.known),
    Column("ran_as", lambda result, run: result.ran_as or RanAs(topology=None, num_links=None)),
    Column("attempts", lambda result, run: result.attempts, in_csv=False),
    Column("after", lambda result, run: result.after, in_csv=False),
    Column("sfpi", lambda result, run: run.versions.get("sfpi")),
    Column("ttsim", lambda result, run: run.versions.get("ttsim")),
    Column("kernels", lambda result, run: list(result.built.kernels) if result.built else []),
    Column("programs", lambda result, run: list(result.built.programs) if result.built else []),
    Column("factories", lambda result, run: list(result.built.factories) if result.built else []),
    Column("outputs", lambda result, run: result.outputs or []),
    Column("why_a_line", lambda result, run: why_a_line(result.params, result.ran_as, run.machine)),
]


def rows_of(store: ResultStore, night: Night, only: Sequence[Status] = ()) -> Iterator[Json]:
    """Yields the results of a night as plain data: all of them, or those with certain statuses."""
    for run in night.runs:
        for result in store.results([run], only):
            yield {column.key: column.read(result, run) for column in COLUMNS}


def write_jsonl(rows: Iterable[Json], out: TextIO) -> None:
    for row in rows:
        out.write(json.dumps(row) + "\n")


def write_csv(rows: Iterable[Json], out: TextIO) -> None:
    keys = [column.key for column in COLUMNS if column.in_csv]
    writer = csv.writer(out)
    writer.writerow(keys)
    for row in rows:
        writer.writerow([_csv_cell(row[key]) for key in keys])


def _csv_cell(value: object) -> object:
    if isinstance(value, (dict, list)):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    text = printable(value)
    # A spreadsheet would run a cell that starts like a formula.
    if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t"):
        return f"'{text}"
    return text


def write_table(rows: Iterable[Json], out: TextIO) -> None:
    shown = [(column.key, column.in_table) for column in COLUMNS if column.in_table]
    shown.sort(key=lambda pair: pair[1].position)
    headings = [format(cell.heading or key, cell.layout) for key, cell in shown]
    out.write("  ".join(headings) + "\n")
    for row in rows:
        texts = []
        for key, cell in shown:
            text = cell.text(row) if cell.text else str(row[key])
            texts.append(format(text, cell.layout))
        out.write(printable("  ".join(texts)) + "\n")


WRITERS = {"table": write_table, "jsonl": write_jsonl, "csv": write_csv}
