"""This module checks an output's `tensor_topology`, the label by which the next op knows what each device holds.

A label that says replicated where the devices differ loses data, since whoever trusts it reads only one of them.
`repro` prints the source of `label_of` and `wrong_label`.
"""

from collections.abc import Sequence
from typing import Any

from cclsweep.ccl.case import Case
from cclsweep.ccl.operands import DIFFERENT, SAME

# A label has, for each axis of the mesh, SAME or the dim that is split along it.
# In one that is wanted, DIFFERENT stands for any dim, and None for anything.
Label = Sequence[int | str | None]


def label_of(tensor: Any) -> Label:
    """Returns the label of one of ttnn's tensors. One placement alone stands for both axes."""
    placements = tensor.tensor_topology().placements()
    return [getattr(each, "dim", "same") for each in placements] * (2 // len(placements))


def wanted_labels(case: Case) -> list[Label]:
    """Returns the label that each output must have."""
    # Seeded inputs differ on every device, so groups do. An op's own inputs may not.
    groups_differ = DIFFERENT if None in case.tensors.makers else None
    labels: list[Label] = []
    for spec, spread in zip(case.tensors.outputs, case.tensors.spreads, strict=True):
        within = spread % len(spec.shape) if isinstance(spread, int) else spread
        # Inputs are split along dim 0, row by row. No label describes that dim once it is joined or cut by columns.
        if case.axis == 0 and 1 not in case.placement.mesh and spec.shape[0] != case.source.shape[0]:
            within = None if spread in (SAME, None) else DIFFERENT
        between = DIFFERENT if spread is not None else groups_differ
        sizes = enumerate(case.placement.mesh)
        labels.append([None if size == 1 else within if case.axis in (None, axis) else between for axis, size in sizes])
    return labels


def wrong_label(label: Label, wanted: Label) -> str:
    """Returns what is wrong with a label, or ""."""
    for axis, (said, true) in enumerate(zip(label, wanted, strict=True)):
        if true is not None and said != true and (true != "different" or said == "same"):
            claim = "replicated" if said == "same" else f"split on dim {said}"
            fact = (
                f"hold parts of dim {true}" if isinstance(true, int) else f"hold {'the ' * (true == 'same')}{true} data"
            )
            return f"wrong tensor_topology: it says {claim}, and the devices {fact}\nalong axis {axis} of the mesh"
    return ""
