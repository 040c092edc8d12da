"""These are the commands about vectors and their marks."""

from collections.abc import Sequence
from typing import Any

import click

from cclsweep.cli import options
from cclsweep.cli.output import print_answers, print_json, project, say


@click.command()
@options.which_suites
@options.machine
@options.target
@click.option("--force", is_flag=True, help="Expand even a suite that looks unchanged.")
@options.as_json
def generate(modules: Sequence[str], module_name: Sequence[str], as_json: bool, **keywords: Any) -> None:
    """Expand suites into the vector store.

    MODULE is a module's name or the path of a .py file. The target matters only to a tt-metal module that asks
    ttnn about devices as it loads.

    \b
    Example:
      sweep generate all_gather --suite smoke
    """
    print_answers(project(as_json).generate(modules, module_name, **keywords), as_json)


@click.command("list")
@click.argument("modules", nargs=-1, metavar="[MODULE]...")
@click.option("--machine", metavar="NAME|FILE", help="Only suites marked for this machine.")
@options.as_json
def list_suites(modules: Sequence[str], machine: str | None, as_json: bool) -> None:
    """List the stored suites, with their counts.

    \b
    Example:
      sweep list all_gather
    """
    if as_json:
        print_json([each.to_json() for each in project(as_json).suites(modules, machine=machine)])
    elif table := project().suites_table(modules, machine):
        say(table)


@click.command()
@click.argument("vector_id", metavar="ID")
@options.as_json
def show(vector_id: str, as_json: bool) -> None:
    """Show one vector, with its mark and its history.

    The first four or more digits of an id will do.

    \b
    Example:
      sweep show 3f9c2a71
    """
    vector = project(as_json).show(vector_id)
    print_json(vector.to_json()) if as_json else say(vector.text)


@click.command("import")
@click.argument("file", type=click.Path())
@click.option("--suite", required=True, metavar="NAME", help="The suite to make, or replace, in the module `imported`.")
@click.option("--op", metavar="OP", help="The op of rows that name none.")
@click.option("--mesh", metavar="RxC", help="The mesh of calls or rows that name none, such as 2x4.")
@click.option("--ignore-column", multiple=True, metavar="NAME", help="A column that is no field. Repeatable.")
@options.machine
@options.as_json
def import_cases(as_json: bool, **keywords: Any) -> None:
    """Make a suite from a model's trace, or from a table of cases.

    A trace is Tracy's ops CSV, the model tracer's JSON, or MLIR in the TTNN dialect. A table is CSV, TSV, JSON Lines
    or a tt-metal vector file.

    \b
    Example:
      sweep import ops_perf_results.csv --suite llama --mesh 1x8
      sweep import shapes.csv --suite llama --op all_gather
    """
    print_answers([project(as_json).import_cases(**keywords)], as_json)


@click.command()
@options.machine
@options.as_json
def marks(machine: str | None, as_json: bool) -> None:
    """List the known failures and quarantines in force: shipped, from marks.toml, and from suites.

    \b
    Example:
      sweep marks
    """
    if as_json:
        print_json([each.to_json() for each in project(as_json).marks(machine=machine)])
    else:
        say(project().marks_table(machine))
