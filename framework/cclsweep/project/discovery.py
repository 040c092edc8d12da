"""`ops`, `fields` and `machines`: what a project's cases can say, read from the definitions themselves."""

from cclsweep.answers import FieldInfo, MachineInfo, OpInfo
from cclsweep.cases.field import Field
from cclsweep.cases.op import OPTIONAL, Op
from cclsweep.cases.registry import current
from cclsweep.machines.simulated import simulated_as
from cclsweep.project.workspace import Workspace
from cclsweep.space.values import show


def ops(workspace: Workspace, name: str | None) -> list[OpInfo]:
    """Returns every op, or the one that has a name."""
    with workspace.working():
        chosen = [_op_named(name)] if name else sorted(current().ops.values(), key=lambda op: op.name)
        return [_op_info(op) for op in chosen]


def fields(workspace: Workspace, op_name: str | None) -> list[FieldInfo]:
    """Returns every field, or those that an op takes."""
    with workspace.working():
        op = _op_named(op_name) if op_name else None
        return [_field_info(field, op) for field in current().fields.values() if op is None or _takes(op, field.name)]


def machines(workspace: Workspace) -> list[MachineInfo]:
    with workspace.working():
        known = list(current().machines.values())
    return [
        MachineInfo(
            name=machine.name,
            title=machine.title,
            arch=machine.arch.name,
            board=machine.board,
            chips=len(machine.chips),
            mesh="x".join(map(str, machine.shape)),
            links=machine.links_among(machine.chips),
            torus=machine.torus,
            cores="x".join(map(str, machine.cores)),
            simulated=simulated_as(machine) is not None,
            text=machine.name,
        )
        for machine in known
    ]


def _op_named(name: str) -> Op:
    names = current().op_names
    return current().op(names.meanings[names.parse(name)].op)


def _op_info(op: Op) -> OpInfo:
    return OpInfo(
        name=op.name,
        help=op.help,
        apis=list(op.calls),
        ttnn_names=dict(op.ttnn_names),
        topology=op.topology,
        fields=list(op.own_fields),
        honours={api: _options_of(op, api) for api in op.calls},
        text=op.name,
    )


def _options_of(op: Op, api: str) -> list[str]:
    links = ["num_links"] if api in op.honours_links else []
    return [*links, *op.honours[api]]


def _takes(op: Op, name: str) -> bool:
    if name in (*OPTIONAL, "num_links"):
        return any(name in _options_of(op, api) for api in op.calls)
    return name in op.own_fields or name not in current().own_fields


def _field_info(field: Field, op: Op | None) -> FieldInfo:
    choices = list(op.calls) if op and field.name == "api" else field.listed_values
    return FieldInfo(
        name=field.name,
        help=field.help,
        choices=[_as_typed(choice) for choice in choices],
        default=None if field.default is None else _as_typed(field.default),
        aliases=list(field.aliases),
        ops=sorted(other.name for other in current().ops.values() if _takes(other, field.name)),
        is_common=field.name not in current().own_fields,
        text=field.name,
    )


def _as_typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else show(value)
