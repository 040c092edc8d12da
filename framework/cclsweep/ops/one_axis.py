"""What the calls share that always work along one axis of the mesh."""

from types import ModuleType

from cclsweep.ops.shared import is_2d, rows_and_columns
from cclsweep.space.rules import invalid

HAS_AN_AXIS = invalid(
    "the call works along one axis, so it cannot be given a 2D mesh with no cluster_axis",
    when=[lambda cluster_axis: cluster_axis == "none", is_2d],
)


def axis_of(mesh: str, cluster_axis: int | str) -> int:
    """Returns the cluster axis for a call that must have one. A single row or column has only one to take."""
    if cluster_axis != "none":
        return int(cluster_axis)
    _, columns = rows_and_columns(mesh)
    return 1 if columns > 1 else 0


def own_part(mesh_mapper: int | str) -> str | None:
    """Returns the spread of an output that differs on each device, and has its input's label, true or not."""
    return None if "replicate" in str(mesh_mapper) else "different"


def some_axis(st: ModuleType, mesh: str) -> object:
    """Returns a strategy for the cluster axis."""
    return st.sampled_from([1, 0] if is_2d(mesh) else ["none"])
