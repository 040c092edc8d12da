"""One row for each result: a table, JSON Lines or CSV."""

import csv
import json
from collections.abc import Iterable
from typing import TextIO

from cclsweep.space.values import show_all
from cclsweep.store.records import Json, Result
from cclsweep.text import duration, one_line, printable

COLUMNS = (
    *("run", "module", "suite", "vector_id", "params", "status", "message", "signature", "target", "host"),
    *("duration_s", "perf", "call", "flag"),
)


def write_jsonl(results: Iterable[Result], out: TextIO) -> None:
    for result in results:
        out.write(json.dumps({name: getattr(result, name) for name in (*COLUMNS, "attempts")}) + "\n")


def write_csv(results: Iterable[Result], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(getattr(result, name)) for name in COLUMNS] for result in results)


def _cell(value: Json | str | float | None) -> str | float | None:
    if isinstance(value, dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a cell that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text


def write_table(results: Iterable[Result], out: TextIO) -> None:
    """Fixed widths, so that it streams."""
    line = "{:<5} {:<16}  {:<12}  {:<8}  {:>9}  {:<28}  {}\n".format
    out.write(line("run", "vector_id", "status", "target", "time", "suite", "params, and message"))
    for result in results:
        time = duration(result.perf["median_ns"]) if result.perf else "-"
        about = one_line(show_all(result.params), 400) + (f"  -- {one_line(result.message)}" if result.message else "")
        place = f"{result.module}.{result.suite}"
        out.write(printable(line(result.run, result.vector_id, result.status, result.target, time, place, about)))


WRITERS = {"table": write_table, "jsonl": write_jsonl, "csv": write_csv}
