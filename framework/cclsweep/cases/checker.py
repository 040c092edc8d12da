"""The checker decides whether a collective's outputs are right: on every device, and exactly unless told otherwise.

This module checks an output's `tensor_topology`, the label by which the next op knows what each device holds.

A label that says replicated where the devices differ loses data, since whoever trusts it reads only one of them.
`repro` prints the source of `label_of` and `wrong_label`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.op import DIFFERENT, SAME
from cclsweep.cases.reference import Array, BadReferenceError, Piece, elements_pinned, region_of, wrong_in
from cclsweep.cases.tensors import TensorSpec
from cclsweep.errors import Unsupported
from cclsweep.space.values import show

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


_TINY = np.finfo(np.float64).tiny
# A reader is given a tensor's number and a device's. One is read at a time, which bounds the host's memory.
Reader = Callable[[int, int], Array]


class Mismatch(Exception):
    """An output is not what the op must give."""


class Found(NamedTuple):
    """This is what a call left on the mesh. The readers are None where no data moves."""

    # For each output, this is what each device holds.
    specs: Sequence[Sequence[TensorSpec]]
    labels: Sequence[Label]
    read_output: Reader | None
    read_input: Reader | None


class Error(NamedTuple):
    """This is the most that an answer with a tolerance was off by, and the most as a share of its tolerance."""

    largest: float = 0.0
    share_of_bound: float = 0.0

    def joined(self, other: "Error") -> "Error":
        return Error(*map(max, self, other))


def check(case: Case, found: Found, inputs: Inputs | None) -> Error | None:
    """Raises Mismatch unless the outputs are right. It returns the error seen, if the answer allows one.

    With no reader there is no data to compare, but the reference is still run on any inputs, to check its shapes.
    """
    for _, problem in case.tensors.errors:
        raise Mismatch(f"it ran, though {case.collective.name} has no right output for it\n{problem}")
    if len(found.specs) != len(case.tensors.outputs):
        raise Mismatch(f"wrong number of outputs: expected {len(case.tensors.outputs)}, got {len(found.specs)}")
    for specs in found.specs:
        if len(specs) != case.mesh_size:
            raise Mismatch(f"the output is on {len(specs)} devices, not {case.mesh_size}")
    for part in ("shape", "dtype", "layout"):
        _check_part(case, found.specs, part)
    errors: list[Error] = []
    if found.read_output or inputs:
        _check_data(case, inputs or [], found.read_output, errors)
    if found.read_input and not case.collective.in_place:
        _check_inputs(inputs or [], found.read_input)
    # These are last, so that a known fault in where the output lands, or in its label, cannot hide wrong data.
    _check_part(case, found.specs, "memory")
    for number, (label, wanted) in enumerate(zip(found.labels, wanted_labels(case), strict=True)):
        if problem := wrong_label(label, wanted):
            raise Mismatch(problem + _which(case, number))
    return reduce(Error.joined, errors) if errors else None


def _check_inputs(inputs: Inputs, read: Reader) -> None:
    for number, arrays in enumerate(inputs):
        for device, sent in enumerate(arrays):
            if changed := int(np.count_nonzero(read(number, device) != sent)):
                raise Mismatch(f"the call changed its input on device {device}\n{changed:,} elements of input {number}")


def _check_part(case: Case, found: Sequence[Sequence[TensorSpec]], part: str) -> None:
    name, text = ("memory config", str) if part == "memory" else (part, show)
    for number, (declared, specs) in enumerate(zip(case.tensors.outputs, found, strict=True)):
        asked = getattr(declared, part)
        for device, spec in enumerate(specs):
            if (got := getattr(spec, part)) != asked and (part != "memory" or got.merged() != asked.merged()):
                problem = f"wrong {name} on device {device}: asked for {text(asked)}, got {text(got)}"
                raise Mismatch(problem + _which(case, number))


def _which(case: Case, output: int) -> str:
    """Returns a line that names the output. It is never the first, from which a failure's signature is made."""
    return f"\nin output {output}" if len(case.tensors.outputs) > 1 else ""


def _check_data(case: Case, inputs: Inputs, read: Reader | None, errors: list[Error]) -> None:
    problems: list[str] = []
    pinned = [0] * len(case.tensors.outputs)

    def counted(pieces: Iterable[Piece]) -> Iterator[Piece]:
        for piece in pieces:
            pinned[piece.output] += elements_pinned(piece)
            yield piece

    for group in case.groups:
        members = [[arrays[device] for device in group] for arrays in inputs]
        for position, device in enumerate(group):
            pieces = counted(case.expected(members, group, position))
            if read is None:
                for _ in pieces:
                    pass
            elif problem := _check_device(case, pieces, members[0], device, read, errors):
                problems.append(problem)
    if problems:
        raise Mismatch(f"{problems[0]}\n{len(problems)} of {case.mesh_size} devices are wrong")
    if not all(pinned) and case.rounding:
        raise Unsupported("each sum is smaller than its bound, so nothing was tested. Use a larger shape")
    if not all(pinned):
        raise BadReferenceError(
            f"the reference of {case.collective.name} gave nothing to compare in output {pinned.index(0)}: "
            "on every device, each element is undefined or has a tolerance as large as itself"
        )


def _check_device(
    case: Case, pieces: Iterable[Piece], sent: Sequence[Array], device: int, read: Reader, errors: list[Error]
) -> str:
    """Returns what is wrong with one device's outputs, or "". It adds to `errors` for each piece with a tolerance."""
    loaded, output = -1, np.empty(0)
    compared, wrong, first, which = 0, 0, "", ""
    for piece in pieces:
        if piece.defined is False:
            continue
        if piece.output != loaded:
            loaded, output = piece.output, read(piece.output, device)
        if output.shape != (asked := case.tensors.outputs[loaded].shape):
            raise Mismatch(f"wrong shape on device {device}: asked for {show(asked)}, read {output.shape}")
        found = output[region_of(piece)]
        differs = wrong_in(found, piece)
        if np.any(piece.tolerance) and not differs.any():
            off = np.where(piece.defined, np.abs(found.astype(np.float64) - piece.values), 0)
            errors.append(Error(float(off.max()), float((off / np.maximum(piece.tolerance, _TINY)).max())))
        compared += found.size if piece.defined is True else int(np.broadcast_to(piece.defined, found.shape).sum())
        if count := int(np.count_nonzero(differs)):
            wrong += count
            if not first:
                first, which = _describe(piece, found, differs, sent, device), _which(case, loaded)
    return first and f"{first}; {wrong:,} of {compared:,} elements differ{which}"


def _describe(piece: Piece, found: Array, differs: Array, sent: Sequence[Array], device: int) -> str:
    at = np.unravel_index(int(differs.argmax()), differs.shape)
    index = [int(each) for each in at]
    index[piece.dim] += piece.start
    chunk = piece.source if isinstance(piece.source, str) else f"the chunk from source {piece.source}"
    twins = [number for number, values in enumerate(sent) if np.array_equal(values, found)]
    if twins:
        kind = f"holds the input of source {twins[0]}"
    else:
        kind = "has wrong values" if found[differs].any() else "has zeros"
    tolerance = np.broadcast_to(piece.tolerance, found.shape)[at]
    within = f" within {tolerance:g}" if tolerance else ""
    values = f"expected {piece.values[at].item()!r}{within}, got {found[at].item()!r}"
    return f"wrong data on device {device}: {chunk} {kind}\nfirst at index {index}: {values}"
