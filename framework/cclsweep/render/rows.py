"""This module gives one row for each result: as a dict, and in a table, JSON Lines or CSV."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from cclsweep.machines.placement import RanAs
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.store.nights import Night
from cclsweep.store.records import Json
from cclsweep.store.results import ResultStore
from cclsweep.text import duration, one_line, printable

# Programs may read these by position, so new ones go last.
COLUMNS = (
    *("run", "module", "suite", "vector_id", "params", "status", "message", "signature", "target", "host"),
    *("duration_s", "perf", "call", "flag", "machine", "ttnn", "started", "ttnn_commit", "known", "ran_as"),
    *("sfpi", "ttsim"),
)


def rows_of(store: ResultStore, night: Night, only: Sequence[Status] = ()) -> Iterator[Json]:
    """Yields the results of a night as plain data."""
    for run in night.runs:
        of_run = {
            "machine": run.machine,
            "ttnn": run.versions.get("ttnn"),
            "ttnn_commit": run.versions.get("ttnn_commit"),
            "sfpi": run.versions.get("sfpi"),
            "ttsim": run.versions.get("ttsim"),
        }
        for result in store.results([run], only):
            known = vars(result) | of_run | {"status": result.status.value, "flag": result.flag.value}
            known["ran_as"] = result.ran_as or RanAs(topology=None, num_links=None)
            yield {name: known[name] for name in (*COLUMNS, "attempts", "after")}


def write_jsonl(rows: Iterable[Json], out: TextIO) -> None:
    for row in rows:
        out.write(json.dumps(row) + "\n")


def write_csv(rows: Iterable[Json], out: TextIO) -> None:
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(row[name]) for name in COLUMNS] for row in rows)


def _cell(value: Json | str | float | None) -> str | float | None:
    if isinstance(value, dict):
        return json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a cell that starts like a formula.
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t") else text


def write_table(rows: Iterable[Json], out: TextIO) -> None:
    """Writes a table of fixed widths, so that it streams."""
    line = "{:<5} {:<16}  {:<12}  {:<8}  {:>9}  {:<28}  {}\n".format
    out.write(line("run", "vector_id", "status", "target", "time", "suite", "params, and message"))
    for row in rows:
        time = duration(row["perf"]["median_ns"]) if row["perf"] else "-"
        about = one_line(show_all(row["params"]), 400) + (f"  -- {one_line(row['message'])}" if row["message"] else "")
        place = f"{row['module']}.{row['suite']}"
        out.write(printable(line(row["run"], row["vector_id"], row["status"], row["target"], time, place, about)))


WRITERS = {"table": write_table, "jsonl": write_jsonl, "csv": write_csv}
