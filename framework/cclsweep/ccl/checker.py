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


def check_specs(case: Case, found: Sequence[Sequence[TensorSpec]]) -> None:
    """`found` has, for each output, what each device holds."""
    if len(found) != case.copies:
        raise Mismatch(f"wrong number of outputs: expected {case.copies}, got {len(found)}")
    for specs in found:
        if len(specs) != case.mesh_size:
            raise Mismatch(f"the output is on {len(specs)} devices, not {case.mesh_size}")
        for device, spec in enumerate(specs):
            for part, asked, got in zip(("shape", "dtype", "layout", "memory config"), case.result, spec, strict=True):
                if asked != got:
                    texts = [str(each) if part == "memory config" else show(each) for each in (asked, got)]
                    raise Mismatch(f"wrong {part} on device {device}: asked for {texts[0]}, got {texts[1]}")


def check_data(case: Case, inputs: Sequence[Array], read: Reader) -> None:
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
