"""The commands about vectors and their marks."""

from collections.abc import Sequence

import click

from cclsweep.cli import completion, options
from cclsweep.cli.output import print_answer, print_answers, print_json, project, say


@click.command()
@options.modules
@options.module_name
@options.of("generate")
@click.option("--force", is_flag=True, help="Expand even a suite that looks unchanged.")
@options.as_json
def generate(
    modules: Sequence[str], module_name: Sequence[str], force: bool, as_json: bool, **keywords: object
) -> None:
    """Expand suites into the vector store.

    MODULE is a module's name or the path of a .py file. The target matters only to a tt-metal module that asks
    ttnn about devices as it loads.

    \b
    Example:
      sweep generate all_gather --suite smoke
    """
    suites = project(as_json).generate(*modules, *module_name, force=force, **options.given(keywords))
    print_answers(suites, as_json)


@click.command("list")
@options.modules
@click.option(
    "--machine", metavar="NAME|FILE", help="Only suites marked for this machine.", shell_complete=completion.machines
)
@options.as_json
def list_suites(modules: Sequence[str], machine: str | None, as_json: bool) -> None:
    """List the stored suites, with their counts.

    \b
    Example:
      sweep list all_gather
    """
    suites = project(as_json).suites(modules, machine=machine)
    if as_json:
        print_json([suite.to_json() for suite in suites])
    elif suites:
        from cclsweep.render.commands import suites_table

        say(suites_table(suites))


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
    print_answer(project(as_json).show(vector_id), as_json, quietly=True)


@click.command("import")
@click.argument("file", type=click.Path())
@click.option("--suite", required=True, metavar="NAME", help="The suite to make, or replace, in the module `imported`.")
@click.option("--op", metavar="OP", help="The op of rows that name none.", shell_complete=completion.ops)
@click.option("--mesh", metavar="RxC", help="The mesh of calls or rows that name none, such as 2x4.")
@click.option("--ignore-column", multiple=True, metavar="NAME", help="A column that is no field. Repeatable.")
@click.option("--signpost", metavar="NAME", help="Of a Tracy profile, only the calls from this signpost to the next.")
@options.of("import")
@options.as_json
def import_cases(
    file: str,
    suite: str,
    op: str | None,
    mesh: str | None,
    ignore_column: Sequence[str],
    signpost: str | None,
    machine: str | None,
    as_json: bool,
) -> None:
    """Make a suite from a model's trace, or from a table of cases.

    A trace is Tracy's ops CSV, the model tracer's JSON, or MLIR in the TTNN dialect. A table is CSV, TSV, JSON Lines
    or a tt-metal vector file.

    \b
    Example:
      sweep import ops_perf_results.csv --suite llama --mesh 1x8
      sweep import shapes.csv --suite llama --op all_gather
    """
    imported = project(as_json).import_cases(
        file, suite=suite, op=op, mesh=mesh, ignore_column=ignore_column, signpost=signpost, machine=machine
    )
    print_answers([imported], as_json)


@click.command()
@options.of("marks")
@options.as_json
def marks(machine: str | None, as_json: bool) -> None:
    """List the known failures and quarantines in force.

    They are shipped, or come from marks.toml or from a suite.

    \b
    Example:
      sweep marks
    """
    in_force = project(as_json).marks(machine=machine)
    if as_json:
        print_json([mark.to_json() for mark in in_force])
    else:
        from cclsweep.render.commands import marks_table

        say(marks_table(in_force))


@click.command()
@options.modules
@options.module_name
@options.of("kernels")
@options.as_json
def kernels(modules: Sequence[str], module_name: Sequence[str], as_json: bool, **keywords: object) -> None:
    """List the collective kernels that the suites build, and those that they do not.

    The first time, it runs a small part of each suite on the mock, which takes a few minutes for them all. The target
    only decides the machine and the marks. Built is not executed.

    \b
    Examples:
      sweep kernels
      sweep kernels all_gather --suite smoke --machine p300x2
    """
    print_answer(project(as_json).kernels(*modules, *module_name, **options.given(keywords)), as_json, quietly=True)
