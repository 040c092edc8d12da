"""Decides whether a collective's outputs are right: exactly, and on every device."""

from collections.abc import Callable, Sequence

import numpy as np

from cclsweep.ccl.case import Case
from cclsweep.ccl.op import Array, Piece
from cclsweep.ccl.tensors import TensorSpec
from cclsweep.space.values import show

# Given an output's number and a device's. One is read at a time, which bounds the host's memory.
Reader = Callable[[int, int], Array]


class Mismatch(Exception):
    pass


def check(case: Case, found: Sequence[Sequence[TensorSpec]], inputs: Sequence[Array], read: Reader | None) -> None:
    """`found` has, for each output, what each device holds. With no reader, there is no data to compare."""
    if len(found) != case.copies:
        raise Mismatch(f"wrong number of outputs: expected {case.copies}, got {len(found)}")
    for specs in found:
        if len(specs) != case.mesh_size:
            raise Mismatch(f"the output is on {len(specs)} devices, not {case.mesh_size}")
    for part in ("shape", "dtype", "layout"):
        _check_part(case, found, part)
    if read:
        _check_data(case, inputs, read)
    # Last, so that a known fault in where the output lands cannot hide wrong data.
    _check_part(case, found, "memory")


def _check_part(case: Case, found: Sequence[Sequence[TensorSpec]], part: str) -> None:
    name, text = ("memory config", str) if part == "memory" else (part, show)
    asked = getattr(case.result, part)
    for specs in found:
        for device, spec in enumerate(specs):
            if (got := getattr(spec, part)) != asked:
                raise Mismatch(f"wrong {name} on device {device}: asked for {text(asked)}, got {text(got)}")


def _check_data(case: Case, inputs: Sequence[Array], read: Reader) -> None:
    problems: list[str] = []
    compared = 0
    for group in case.groups:
        members = [inputs[device] for device in group]
        for position, device in enumerate(group):
            elements, problem = _check_device(case, members, position, device, read)
            compared += elements
            problems += [problem] if problem else []
    if problems:
        raise Mismatch(f"{problems[0]}\n{len(problems)} of {case.mesh_size} devices are wrong")
    if not compared:
        raise RuntimeError(f"the reference of {case.collective.name} gave nothing to compare")


def _check_device(case: Case, inputs: Sequence[Array], position: int, device: int, read: Reader) -> tuple[int, str]:
    """How many elements were compared, and what is wrong with them."""
    loaded, output = -1, np.empty(0)
    compared, wrong, first = 0, 0, ""
    for piece in case.expected(inputs, position):
        number, dim, start, _, expected = piece
        if number != loaded:
            loaded, output = number, read(number, device)
        if output.shape != case.result.shape:
            raise Mismatch(f"wrong shape on device {device}: asked for {show(case.result.shape)}, read {output.shape}")
        found = output[region(output.ndim, dim, start, expected.shape[dim])]
        differs = found != expected
        compared += expected.size
        if count := int(np.count_nonzero(differs)):
            wrong += count
            first = first or _describe(piece, found, differs, inputs, device)
    if compared not in (0, case.result.elements * case.copies):
        raise RuntimeError(f"the reference of {case.collective.name} covers only part of the output")
    return compared, first and f"{first}; {wrong:,} of {compared:,} elements differ"


def region(rank: int, dim: int, start: int, length: int) -> tuple[slice, ...]:
    return (*[slice(None)] * (dim % rank), slice(start, start + length))


def _describe(piece: Piece, found: Array, differs: Array, inputs: Sequence[Array], device: int) -> str:
    _, dim, start, source, expected = piece
    at = np.unravel_index(int(differs.argmax()), differs.shape)
    index = [int(each) for each in at]
    index[dim] += start
    chunk = "the sum" if source is None else f"the chunk from source {source}"
    twins = [number for number, values in enumerate(inputs) if np.array_equal(values, found)]
    if twins:
        kind = f"holds the input of source {twins[0]}"
    else:
        kind = "has wrong values" if found[differs].any() else "has zeros"
    values = f"expected {expected[at].item()!r}, got {found[at].item()!r}"
    return f"wrong data on device {device}: {chunk} {kind}\nfirst at index {index}: {values}"
