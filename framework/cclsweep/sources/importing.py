"""This module turns a file's rows into cases, all or none."""

from collections.abc import Sequence
from typing import NamedTuple

from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.sources.spellings import BadCell, field_named, read_case, unknown_field
from cclsweep.sources.tables import Row
from cclsweep.space.values import Values, vector_id

_MOST_PROBLEMS = 10


class Cases(NamedTuple):
    """These are a file's cases, and the number of rows that only repeated one."""

    distinct: list[Values]
    repeats: int


def cases_in(rows: Sequence[Row], ignored: Sequence[str] = (), default_op: str | None = None) -> Cases:
    """Returns the cases in some rows, or raises with the first few problems."""
    skipped = {name.strip().lower() for name in ignored}
    headings = dict.fromkeys(heading for row in rows for heading in row.cells if heading.lower() not in skipped)
    if strangers := [heading for heading in headings if field_named(heading) is None]:
        others = f" Also unknown: {', '.join(map(repr, strangers[1:20]))}." if strangers[1:] else ""
        remedy = f"Rename it, or leave it out with --ignore-column {strangers[0][:80]!r}"
        raise SweepError(f"{unknown_field(strangers[0], 'column')}{others} {remedy}")
    cases: dict[str, Values] = {}
    problems: list[str] = []
    for place, cells in rows:
        try:
            case = read_case({heading: cell for heading, cell in cells.items() if heading in headings}, default_op)
            cases.setdefault(vector_id(case, current().defaults), case)
        except BadCell as error:
            problems.append(f"{place}, column '{error.column}': {error.problem}")
        if len(problems) == _MOST_PROBLEMS:
            break
    if problems:
        raise SweepError(".\n".join(problems))
    return Cases(list(cases.values()), len(rows) - len(cases))
