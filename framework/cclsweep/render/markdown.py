"""This is a summary in Markdown, for a CI job's page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from cclsweep.analysis.comparison import KINDS, Comparison, what_changed
from cclsweep.analysis.summary import Summary, issue_link
from cclsweep.space.values import show_all
from cclsweep.statuses import Status
from cclsweep.text import about, capitalised, count, one_line, printable

_MOST_ROWS = 20


def markdown(summary: Summary) -> str:
    """Returns the page."""
    night, verdict = summary.night, summary.verdict
    blocks = [
        f"## {verdict.word} on {night.target}: {_text(verdict.reason, 2000)}",
        _text(f"{capitalised(night.label)} on {night.target} ({night.machine}), {night.software}: {summary.meaning}."),
        _table(("Status", "Vectors"), ((status, f"{number:,}") for status, number in summary.counts.items())),
        *(_changes(summary.comparison) if summary.comparison else ()),
        *_failures(summary),
        *(f"{_text(sentence)}." for sentence in summary.remarks[:_MOST_ROWS]),
        *_known_failures(summary),
    ]
    if invalid := list(night.invalid_reasons.items())[:_MOST_ROWS]:
        blocks += [
            "### Invalid, so not run",
            _table(("Vectors", "Reason"), ((about(n, night.is_estimated), why) for why, n in invalid)),
        ]
    return "\n\n".join(blocks) + "\n"


def _known_failures(summary: Summary) -> Iterator[str]:
    if known := summary.reasons(Status.XFAIL, _MOST_ROWS):
        yield "### Known failures"
        yield "\n".join(f"- {each.vectors:,}: {_text(each.text)} {_link(each.issue)}".rstrip() for each in known)
    if summary.fixed_findings:
        yield "### Findings that are fixed in this ttnn"
        rows = ((f"{number:,}", each["id"], each["reason"]) for each, number in summary.fixed_findings)
        yield _table(("Vectors", "Id", "Finding"), rows)


def _link(issue: str) -> str:
    return f"[{_text(issue)}]({address})" if (address := issue_link(issue)) else _text(issue)


def _changes(compared: Comparison) -> Iterator[str]:
    yield f"### Against {_text(compared.base.label)}, ttnn {_text(compared.base.ttnn)}: {compared.headline}"
    if compared.timing_remark:
        yield _text(compared.timing_remark, 1000)
    if steps := compared.steps[:_MOST_ROWS]:
        yield _table(("Step", "In time"), (("new" if each.is_new else "standing", str(each)) for each in steps))
    if lost := compared.lost_by_reason[:_MOST_ROWS]:
        yield _table(("Coverage lost", "They are now"), ((f"{number:,}", why) for why, number in lost))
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


def _text(text: str, limit: int = 400) -> str:
    """Returns text with character references in place of markup. An underscore inside a word is none."""
    return re.sub(r"[\\`*\[\]<>|&~$@#]|\b_|_\b", lambda match: f"&#{ord(match[0])};", one_line(printable(text), limit))
