"""A summary for a CI job's page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from cclsweep.report.comparison import KINDS, Comparison, what_changed
from cclsweep.report.summary import Summary
from cclsweep.space.values import show_all
from cclsweep.text import count, one_line, printable

_MOST_ROWS = 20


def markdown(summary: Summary) -> str:
    run, (word, reason) = summary.run, summary.verdict
    blocks = [
        f"## {word} on {run.target}: {_text(reason)}",
        f"Run {run.id} on {run.target} ({run.machine}), ttnn {_text(run.versions['ttnn'])}: {summary.meaning}.",
        _table(("Status", "Vectors"), ((status, f"{number:,}") for status, number in summary.counts.items())),
        *(_changes(summary.comparison) if summary.comparison else ()),
        *_failures(summary),
    ]
    if invalid := list(run.invalid_reasons.items())[:_MOST_ROWS]:
        blocks += ["### Invalid, so not run", _table(("Vectors", "Reason"), ((f"{n:,}", why) for why, n in invalid))]
    return "\n\n".join(blocks) + "\n"


def _changes(compared: Comparison) -> Iterator[str]:
    yield f"### Against run {compared.base.id}: {compared.headline}"
    if compared.why_no_timing:
        yield f"Timing was not compared: {_text(compared.why_no_timing)}."
    rows = [
        (kind.removesuffix("_failures"), each["vector_id"], what_changed(each), show_all(each["params"]))
        for kind in KINDS
        for each in compared.changes[kind][:_MOST_ROWS]
    ]
    if rows:
        yield _table(("Change", "Vector", "How", "Params"), rows)
    if any(len(changes) > _MOST_ROWS for changes in compared.changes.values()):
        yield f"Only the first {_MOST_ROWS} of each kind are listed."


def _failures(summary: Summary) -> Iterator[str]:
    groups, total = summary.triage
    if not groups:
        return
    yield f"### {count(total, 'group')} of failures" + (f", the largest {len(groups)}" if total > len(groups) else "")
    rows = ((f"{g.size:,}", g.example.status, g.example.message, g.explanation, g.example.vector_id) for g in groups)
    yield _table(("Vectors", "Status", "First message", "What they share", "First vector"), rows)
    # Indented and on one line, so that no text can close the block.
    yield "To rerun the first of each:\n\n" + "\n".join(
        f"    {one_line(printable(summary.rerun_command(group.example)), 1000)}" for group in groups
    )


def _table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, ["---"] * len(headers), *([_text(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _text(text: str) -> str:
    """Character references, which no renderer reads as markup. An underscore inside a word is none."""
    return re.sub(r"[\\`*\[\]<>|&~$@#]|\b_|_\b", lambda match: f"&#{ord(match[0])};", one_line(printable(text), 400))
