"""The names that completion.py offers, taken from a loaded project."""

from pathlib import Path

from cclsweep.cli.completion import Names
from cclsweep.project.project import Project


def names_in(root: Path) -> Names:
    """Returns the names of a root's ops, fields and machines. It has no suites."""
    project = Project(root)
    fields = [field for field in project.fields() if field.name != "op"]
    names = Names(
        ops={},
        apis={},
        values={field.name: field.choices for field in fields},
        machines=[machine.name for machine in project.machines()],
        suites={},
    )
    for op in project.ops():
        for name in (op.name, *op.ttnn_names.values()):
            apis = [api for api in op.apis if name in (op.name, op.ttnn_names.get(api))]
            names["ops"].setdefault(name, [field.name for field in fields if op.name in field.ops])
            names["apis"].setdefault(name, apis)
    return names
