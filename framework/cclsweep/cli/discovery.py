"""The commands that say what can be said: the ops, their fields, and the machines."""

import click

from cclsweep.cli import completion, options
from cclsweep.cli.output import print_json, project, say


@click.command()
@options.as_json
def ops(as_json: bool) -> None:
    """List the collectives, with ttnn's names for them.

    \b
    Example:
      sweep ops
    """
    found = project(as_json).ops()
    if as_json:
        print_json([op.to_json() for op in found])
    else:
        from cclsweep.render.discovery import ops_text

        say(ops_text(found))


@click.command()
@click.argument("op", required=False, shell_complete=completion.ops)
@options.as_json
def fields(op: str | None, as_json: bool) -> None:
    """List the fields of a case, with their values and defaults.

    With OP, it describes that op, and lists only the fields that it takes.

    \b
    Example:
      sweep fields reduce_scatter
    """
    opened = project(as_json)
    found = opened.fields(op)
    if as_json:
        print_json([field.to_json() for field in found])
    else:
        from cclsweep.render.discovery import fields_text

        say(fields_text(found, opened.ops(op)[0] if op else None))


@click.command()
@options.as_json
def machines(as_json: bool) -> None:
    """List the machines that --machine takes by name.

    \b
    Example:
      sweep machines
    """
    found = project(as_json).machines()
    if as_json:
        print_json([machine.to_json() for machine in found])
    else:
        from cclsweep.render.discovery import machines_text

        say(machines_text(found))
