"""The report as Markdown, for a CI job's page.

Messages and params can hold anything, so all text that comes from a result goes through `_escaped`.
"""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from cclsweep.analysis.comparison import KINDS, Comparison, what_changed
from cclsweep.analysis.summary import Summary, issue_link
from cclsweep.cases.built import short_name
from cclsweep.render.caveats import KnownFailures, after_machine_faults
from cclsweep.render.timing import shares_of_time, step_in_words
from cclsweep.space.values import show_all
from cclsweep.store.nights import Night
from cclsweep.text import about, capitalised, count, one_line, printable

_MOST_ROWS = 20
_LONGEST_TEXT = 400
# An underscore inside a word is no markup.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@#]|\b_|_\b")


def markdown(summary: Summary) -> str:
    """Returns the page."""
    known = KnownFailures(summary.counted)
    blocks = list(_verdict(summary))
    if known.warning:
        blocks.append(f"**{known.warning}.**")
    if summary.comparison:
        blocks += _comparison(summary.comparison)
    blocks += _failures(summary)
    blocks += [f"{_escaped(sentence)}." for sentence in summary.remarks[:_MOST_ROWS]]
    blocks += _machine_faults(summary)
    blocks += _known_failures(known)
    blocks += _fixed_findings(summary)
    blocks += _invalid(summary.night)
    return "\n\n".join(blocks) + "\n"


def _verdict(summary: Summary) -> Iterator[str]:
    night = summary.night
    yield f"## {summary.verdict.word} on {night.target}: {_escaped(summary.verdict.reason, 2000)}"
    place = f"{night.target} ({night.machine})"
    yield _escaped(f"{capitalised(night.label)} on {place}, {night.software}: {summary.meaning}.")
    yield _table(("Status", "Vectors"), [(status, f"{number:,}") for status, number in summary.counts.items()])
    if summary.spent:
        yield f"Time: {shares_of_time(summary.spent)}."


def _comparison(compared: Comparison) -> Iterator[str]:
    against = _escaped(compared.baseline_in_words)
    yield f"### Against {against}, ttnn {_escaped(compared.base.ttnn)}: {compared.headline}"
    if compared.timing_remark:
        yield _escaped(compared.timing_remark, 1000)
    if compared.steps:
        steps = [("new" if step.is_new else "standing", step_in_words(step)) for step in compared.steps[:_MOST_ROWS]]
        yield _table(("Step", "In time"), steps, whole="In time")
    if compared.lost_by_reason:
        losses = [(f"{number:,}", reason) for reason, number in compared.lost_by_reason[:_MOST_ROWS]]
        yield _table(("Coverage lost", "They are now"), losses)
    if compared.lost_kernels:
        yield f"Lost kernels: {_escaped(', '.join(map(short_name, compared.lost_kernels)), 2000)}."
    rows = []
    for kind in KINDS:
        label = kind.removesuffix("_failures")
        for change in compared.changes[kind][:_MOST_ROWS]:
            rows.append((label, change["vector_id"], what_changed(change), show_all(change["params"])))
    if rows:
        yield _table(("Change", "Vector", "How", "Params"), rows)
    if any(len(changes) > _MOST_ROWS for changes in compared.changes.values()):
        yield f"Only the first {_MOST_ROWS} of each kind are listed."


def _failures(summary: Summary) -> Iterator[str]:
    groups, total = summary.triage
    if not groups:
        return
    heading = f"### {count(total, 'group')} of failures"
    if total > len(groups):
        heading += f", the largest {len(groups)}"
    yield heading
    rows = []
    commands = []
    for group in groups:
        first = group.example
        rows.append((f"{group.size:,}", first.status, first.message, group.explanation, first.vector_id))
        # Indented and on one line, so that no text can close the block.
        commands.append("    " + one_line(printable(summary.rerun_command(first)), 1000))
    headers = ("Vectors", "Status", "First message", "What they share", "First vector")
    yield _table(headers, rows, whole="What they share")
    yield "To rerun the first of each:"
    yield "\n".join(commands)


def _machine_faults(summary: Summary) -> Iterator[str]:
    replacements = after_machine_faults(summary)
    if not replacements:
        return
    yield f"### Run again after a machine fault: {count(len(replacements), 'vector')}"
    rows = [
        (result.vector_id, f"{result.module}.{result.suite}", result.status, result.message)
        for result in replacements[:_MOST_ROWS]
    ]
    yield _table(("Vector", "Suite", "Status", "Message"), rows)
    if len(replacements) > _MOST_ROWS:
        yield f"Only the first {_MOST_ROWS} are listed. `sweep results --format csv` flags them all."


def _known_failures(known: KnownFailures) -> Iterator[str]:
    if not known.marks:
        return
    yield "### Known failures"
    items = []
    for mark in known.marks[:_MOST_ROWS]:
        number = f"{mark.vectors:,}"
        if mark.wrong_data:
            number += f" (wrong data in {mark.wrong_data:,})"
        about_it = f"{mark.id}: {mark.reason}" if mark.id else mark.reason
        items.append(f"- {number}: {_escaped(about_it)} {_link(mark.issue)}".rstrip())
    yield "\n".join(items)
    if rest := known.beyond(_MOST_ROWS):
        yield f"{rest}."


def _fixed_findings(summary: Summary) -> Iterator[str]:
    rows = [(f"{number:,}", finding["id"], finding["reason"]) for finding, number in summary.fixed_findings]
    if rows:
        yield "### Findings that are fixed in this ttnn"
        yield _table(("Vectors", "Id", "Finding"), rows)


def _invalid(night: Night) -> Iterator[str]:
    rows = [(about(number, night.is_estimated), reason) for reason, number in night.invalid_reasons.items()]
    if rows:
        yield "### Invalid, so not run"
        yield _table(("Vectors", "Reason"), rows[:_MOST_ROWS])


def _link(issue: str) -> str:
    address = issue_link(issue)
    return f"[{_escaped(issue)}]({address})" if address else _escaped(issue)


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]], whole: str = "") -> str:
    """Returns a table. The column headed `whole` is not clipped, since it has conditions to paste into --where."""
    lines = [headers, ["---"] * len(headers)]
    limits = [sys.maxsize if header == whole else _LONGEST_TEXT for header in headers]
    for row in rows:
        lines.append([_escaped(cell, limit) for cell, limit in zip(row, limits, strict=True)])
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _escaped(text: str, limit: int = _LONGEST_TEXT) -> str:
    """Returns text on one line, with character references in place of markup."""
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", one_line(printable(text), limit))
