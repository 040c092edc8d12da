"""generate, list, show and import."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cclsweep.cli import common
from cclsweep.cli.common import in_root, print_json, say, split_names, warn
from cclsweep.errors import SweepError
from cclsweep.text import count, one_line

if TYPE_CHECKING:
    from cclsweep.sources.generation import Generated
    from cclsweep.store.database import Root
    from cclsweep.store.vectors import StoredSuite


def _sizes(suite: "StoredSuite") -> dict[str, Any]:
    sizes = {"total": suite.total, "runnable": suite.runnable, "invalid": suite.count("invalid")}
    marks = {kind: suite.count(kind) for kind in ("must_reject", "known_failure", "quarantine")}
    return {
        "module": suite.module,
        "suite": suite.name,
        **sizes,
        "reasons": suite.reasons(),
        **marks,
        "machine": suite.machine,
    }


def _report(generated: Sequence["Generated"], warnings: Sequence[str], as_json: bool) -> None:
    for suite, change in generated:
        news = f"{change.came:,} added, {change.went:,} removed" if change else "unchanged"
        sizes = f"{count(suite.total, 'vector')}, {suite.runnable:,} runnable, {suite.count('invalid'):,} invalid"
        say(f"{suite.label}: {sizes} ({news})", aside=as_json)
        for reason, number in [] if as_json else list(suite.reasons().items())[:10]:
            say(f"  {number:>9,}  {one_line(reason)}")
    for warning in warnings:
        warn(warning)
    if as_json:
        changes = [dict(zip(("added", "removed"), change or (0, 0), strict=True)) for _, change in generated]
        print_json([_sizes(each.suite) | change for each, change in zip(generated, changes, strict=True)])


@click.command()
@common.which_suites
@common.machine
@common.target
@click.option("--force", is_flag=True, help="Expand even a suite that looks unchanged.")
@common.as_json
@in_root
def generate(
    root: "Root",
    modules: Sequence[str],
    named_modules: Sequence[str],
    suites: Sequence[str],
    skip_modules: Sequence[str],
    max_vectors: int,
    force: bool,
    as_json: bool,
    **where: Any,
) -> None:
    """Expand suites into the vector store.

    MODULE is a module's name or the path of a .py file. The target matters only to a tt-metal module that asks
    ttnn about devices as it loads.

    \b
    Example:
      sweep generate all_gather --suite smoke
    """
    from cclsweep.sources.generation import Expander

    expander = Expander(root, common.settings_from(**where), max_vectors, force)
    generated = expander.generate(split_names(modules, named_modules), split_names(suites), split_names(skip_modules))
    _report(generated, expander.warnings, as_json)


@click.command("list")
@click.argument("modules", nargs=-1, metavar="[MODULE]...")
@click.option("--machine", metavar="NAME", help="Only suites marked for this machine.")
@common.as_json
@in_root
def list_suites(root: "Root", modules: Sequence[str], machine: str | None, as_json: bool) -> None:
    """List the stored suites, with their counts.

    \b
    Example:
      sweep list all_gather
    """
    from tabulate import tabulate

    from cclsweep.ccl.machines import machine_named
    from cclsweep.sources.catalog import find_modules
    from cclsweep.store.vectors import VectorStore

    store = VectorStore(root.vectors)
    names = [module.name for module in find_modules(root, store, modules)]
    stored = store.suites(machine and machine_named(machine).name)
    rows = [_sizes(suite) for suite in stored if suite.module in names]
    if as_json:
        print_json(rows)
    elif rows:
        table = [{name: value for name, value in row.items() if name != "reasons"} for row in rows]
        say(tabulate(table, headers="keys", intfmt=",", disable_numparse=[0, 1]))
    if absent := [name for name in names if all(suite.module != name for suite in stored)]:
        say(f"Not generated yet: {', '.join(absent)}. Use `sweep generate {absent[0]}`.", aside=as_json)


@click.command()
@click.argument("vector_id", metavar="ID")
@common.as_json
@in_root
def show(root: "Root", vector_id: str, as_json: bool) -> None:
    """Show one vector, with its mark and its history.

    The first four or more digits of an id will do.

    \b
    Example:
      sweep show 3f9c2a71
    """
    from cclsweep.report import terminal
    from cclsweep.report.details import details_of

    details = details_of(root, vector_id)
    print_json(details) if as_json else say(terminal.details(details))


@click.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--suite", required=True, metavar="NAME", help="The suite to make, or replace, in the module `imported`.")
@click.option("--op", metavar="OP", help="The op of rows that name none.")
@click.option(
    "--ignore-column", "ignored", multiple=True, metavar="NAME", help="A column that is no field. Repeatable."
)
@common.machine
@common.as_json
@in_root
def import_cases(
    root: "Root", file: Path, suite: str, op: str | None, ignored: Sequence[str], machine_name: str, as_json: bool
) -> None:
    """Make a suite from a CSV, TSV, JSON Lines or tt-metal vector file.

    \b
    Example:
      sweep import shapes.csv --suite llama --ignore-column notes
    """
    from cclsweep.ccl.fields import parse_field
    from cclsweep.sources.catalog import IMPORTED
    from cclsweep.sources.generation import Expander
    from cclsweep.sources.importing import cases_in
    from cclsweep.sources.tables import read_file

    expander = Expander(root, common.settings_from("emulator", machine_name))
    default_op = op and parse_field("op", op)
    try:
        cases = cases_in(read_file(file), ignored, default_op)
    except SweepError as error:
        raise SweepError(f"{file}: {error}.\nNothing was imported.") from None
    generated = expander.save_cases(IMPORTED, suite, cases.distinct)
    repeats = [f"{count(cases.repeats, 'row')} repeated an earlier one"] if cases.repeats else []
    _report([generated], repeats, as_json)
