"""The checker, which decides whether a call's outputs are right.

It looks at every device, and compares exactly unless the reference gives a tolerance. The first of these that is wrong
raises `Mismatch`:

1. The number of outputs, and each one's shape, dtype, layout and tile.
2. Each output's values, against the op's reference.
3. That the inputs were left unchanged.
4. Each output's memory config.
5. Each output's label.

The last two come last so that a known fault in where an output lands, or in its label, cannot hide wrong data. Where no
data moves, as on the mock, 2 and 3 cannot be checked.

Wrong values that are just what a finding predicts (see prediction.py) are raised last of all, so they hide nothing.

A comparison of nothing is no pass. An output must have, on some device, an element that is defined and whose tolerance
would not let a zero through.

A *label* is a tensor's `tensor_topology`, by which the next op knows what each device holds. One that says replicated
where the devices differ loses data, since whoever trusts it reads only one of them.

The first line of a mismatch becomes the failure's signature, by which like failures are grouped. So it says only what
kind of thing is wrong. Indices, values and counts go on later lines.

`repro` copies `label_of` and `wrong_label` into its scripts, so they may use nothing else from here.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cclsweep.cases.case import Case, Inputs
from cclsweep.cases.finding import confirmation, contradiction
from cclsweep.cases.op import DIFFERENT, SAME
from cclsweep.cases.prediction import Prediction, Predictor, Unpredictable, predictors_of
from cclsweep.cases.reference import Array, BadReferenceError, Piece, elements_tested, region_of, wrong_in
from cclsweep.cases.tensors import REPLICATE, TensorSpec, placements_of
from cclsweep.errors import Unsupported
from cclsweep.space.values import show

# For each axis of the mesh, SAME or the dim that is split along it.
# In a label that is expected, DIFFERENT stands for any dim, and None for anything at all.
Label = Sequence[int | str | None]
# Given a tensor's number and a device's, it reads that array. One is read at a time, which bounds the host's memory.
Reader = Callable[[int, int], Array]

# It stands in for a tolerance of zero, as a divisor.
_TINY = np.finfo(np.float64).tiny


class Mismatch(Exception):
    """An output is not what the op must give."""


class PredictedMismatch(Mismatch):
    """The values are wrong in just the way that a finding predicts, and all else about the call is right."""


class _WrongValues(Mismatch):
    """Some elements differ from the reference."""


class Found(NamedTuple):
    """What a call left on the mesh."""

    # For each output, what each device holds.
    specs: Sequence[Sequence[TensorSpec]]
    # For each output.
    labels: Sequence[Label]
    # Both are None where no data moves.
    read_output: Reader | None
    read_input: Reader | None


class Error(NamedTuple):
    """How far off a right answer was, where a tolerance allows that."""

    # The largest absolute error of any element.
    largest: float = 0.0
    # The largest share of its own tolerance that any element used.
    share_of_bound: float = 0.0

    def joined(self, other: "Error") -> "Error":
        """Returns the error of both answers together."""
        return Error(max(self.largest, other.largest), max(self.share_of_bound, other.share_of_bound))


def check(case: Case, found: Found, inputs: Inputs | None) -> Error | None:
    """Raises Mismatch unless the outputs are right. Returns the error seen, if the answer has a tolerance.

    With no reader there is no data to compare, but the reference is still run on any inputs, to check its shapes.
    Raises BadReferenceError if the reference is at fault, and Unsupported if the rounding bound leaves nothing to test.
    """
    if case.tensors.errors:
        _, problem = case.tensors.errors[0]
        raise Mismatch(f"it ran, though {case.collective.name} has no right output for it\n{problem}")
    _check_counts(case, found.specs)
    for attribute in ("shape", "dtype", "layout", "tile"):
        _check_attribute(case, found.specs, attribute)
    error = None
    predicted = ""
    if found.read_output or inputs:
        try:
            error = _ValueCheck(case, found.read_output).run(inputs or [])
        except _WrongValues as wrong:
            assert found.read_output and inputs
            predicted = _as_predicted(case, found.read_output, inputs, str(wrong))
    if found.read_input and not case.collective.in_place:
        _check_inputs_unchanged(inputs or [], found.read_input)
    _check_memory(case, found.specs)
    _check_labels(case, found.labels)
    if predicted:
        raise PredictedMismatch(predicted)
    return error


def _check_counts(case: Case, found: Sequence[Sequence[TensorSpec]]) -> None:
    if len(found) != len(case.tensors.outputs):
        raise Mismatch(f"wrong number of outputs: expected {len(case.tensors.outputs)}, got {len(found)}")
    for specs in found:
        if len(specs) != case.mesh_size:
            raise Mismatch(f"the output is on {len(specs)} devices, not {case.mesh_size}")


def _check_attribute(case: Case, found: Sequence[Sequence[TensorSpec]], attribute: str) -> None:
    for number, declared in enumerate(case.tensors.outputs):
        asked = getattr(declared, attribute)
        for device, spec in enumerate(found[number]):
            got = getattr(spec, attribute)
            if got != asked:
                problem = f"wrong {attribute} on device {device}: asked for {show(asked)}, got {show(got)}"
                raise Mismatch(problem + _in_output(case, number))


def _check_memory(case: Case, found: Sequence[Sequence[TensorSpec]]) -> None:
    for number, declared in enumerate(case.tensors.outputs):
        asked = declared.memory
        for device, spec in enumerate(found[number]):
            if spec.memory != asked and spec.memory.merged() != asked.merged():
                problem = f"wrong memory config on device {device}: asked for {asked}, got {spec.memory}"
                raise Mismatch(problem + _in_output(case, number))


def _check_inputs_unchanged(inputs: Inputs, read: Reader) -> None:
    for number, arrays in enumerate(inputs):
        for device, sent in enumerate(arrays):
            changed = int(np.count_nonzero(read(number, device) != sent))
            if changed:
                raise Mismatch(f"the call changed its input on device {device}\n{changed:,} elements of input {number}")


def _in_output(case: Case, number: int) -> str:
    """Returns a further line that names the output, if there are several."""
    return f"\nin output {number}" if len(case.tensors.outputs) > 1 else ""


class _ValueCheck:
    """The comparison of one call's outputs with the reference, device by device."""

    def __init__(self, case: Case, read: Reader | None) -> None:
        self._case = case
        self._read = read
        # For each output, the elements that have really been tested, over all devices.
        self._tested = [0] * len(case.tensors.outputs)
        self._error: Error | None = None

    def run(self, inputs: Inputs) -> Error | None:
        case = self._case
        problems = []
        for group in case.groups:
            members = [[arrays[device] for device in group] for arrays in inputs]
            for position, device in enumerate(group):
                problem = self._compare(device, case.expected(members, group, position), members)
                if problem:
                    problems.append(problem)
        if problems:
            raise _WrongValues(f"{problems[0]}\n{len(problems)} of {case.mesh_size} devices are wrong")
        self._refuse_empty_comparison()
        return self._error

    def _compare(self, device: int, pieces: Iterable[Piece], members: Inputs) -> str:
        """Returns what is wrong with one device's outputs, or ""."""
        output = np.empty(0)
        output_number = None
        compared = 0
        wrong = 0
        first_problem = ""
        first_wrong_output = 0
        for piece in pieces:
            self._tested[piece.output] += elements_tested(piece)
            if self._read is None or piece.defined is False:
                continue
            if piece.output != output_number:
                output_number = piece.output
                output = self._read(output_number, device)
                self._check_shape_as_read(output, output_number, device)

            found = output[region_of(piece)]
            differs = wrong_in(found, piece)
            differing = int(np.count_nonzero(differs))
            compared += _elements_defined(piece)
            wrong += differing
            if differing and not first_problem:
                first_problem = _describe(piece, found, differs, members[0], device)
                first_wrong_output = piece.output
            if not differing and np.any(piece.tolerance):
                self._note_error(piece, found)
        if not wrong:
            return ""
        return f"{first_problem}; {wrong:,} of {compared:,} elements differ{_in_output(self._case, first_wrong_output)}"

    def _check_shape_as_read(self, output: Array, number: int, device: int) -> None:
        asked = self._case.tensors.outputs[number].shape
        if output.shape != asked:
            raise Mismatch(f"wrong shape on device {device}: asked for {show(asked)}, read {output.shape}")

    def _note_error(self, piece: Piece, found: Array) -> None:
        distance = np.where(piece.defined, np.abs(found.astype(np.float64) - piece.values), 0)
        share = distance / np.maximum(piece.tolerance, _TINY)
        error = Error(float(distance.max()), float(share.max()))
        self._error = error if self._error is None else self._error.joined(error)

    def _refuse_empty_comparison(self) -> None:
        if all(self._tested):
            return
        if self._case.rounding:
            raise Unsupported("each sum is smaller than its bound, so nothing was tested. Use a larger shape")
        raise BadReferenceError(
            f"the reference of {self._case.collective.name} gave nothing to compare in output {self._tested.index(0)}: "
            "on every device, each element is undefined or has a tolerance as large as itself"
        )


def _elements_defined(piece: Piece) -> int:
    if piece.defined is True:
        return piece.values.size
    return int(np.broadcast_to(piece.defined, piece.values.shape).sum())


def _describe(piece: Piece, found: Array, differs: Array, sent: Sequence[Array], device: int) -> str:
    """Returns two lines: what a wrong piece holds, and its first wrong element."""
    chunk = piece.source if isinstance(piece.source, str) else f"the chunk from source {piece.source}"
    headline = f"wrong data on device {device}: {chunk} {_symptom(found, differs, sent)}"

    in_piece = np.unravel_index(int(differs.argmax()), differs.shape)
    in_output = [int(index) for index in in_piece]
    in_output[piece.dim] += piece.start
    tolerance = np.broadcast_to(piece.tolerance, found.shape)[in_piece]
    within = f" within {tolerance:g}" if tolerance else ""
    expected = piece.values[in_piece].item()
    got = found[in_piece].item()
    return f"{headline}\nfirst at index {in_output}: expected {expected!r}{within}, got {got!r}"


def _symptom(found: Array, differs: Array, sent: Sequence[Array]) -> str:
    """Tells a chunk that went astray, and one that was never written, from other wrong data."""
    for source, values in enumerate(sent):
        if np.array_equal(values, found):
            return f"holds the input of source {source}"
    return "has wrong values" if found[differs].any() else "has zeros"


def _as_predicted(case: Case, read: Reader, inputs: Inputs, problem: str) -> str:
    """Returns the message for wrong values that a finding predicts. For any others, it raises Mismatch."""
    contradictions = []
    for finding, predictor in predictors_of(case):
        try:
            difference = _difference_from(predictor, case, read, inputs)
        except Unpredictable:
            continue
        if not difference:
            return f"{confirmation(finding)}\n{problem}"
        contradictions.append(contradiction(finding, difference))
    raise Mismatch("\n".join([problem, *contradictions])) from None


def _difference_from(predictor: Predictor, case: Case, read: Reader, inputs: Inputs) -> str:
    """Returns the first element that is not as predicted, or "". A prediction of no element is Unpredictable."""
    tested = 0
    for group in case.groups:
        members = [[arrays[device] for device in group] for arrays in inputs]
        for device, prediction in zip(group, predictor(case, members, group), strict=True):
            tested += sum(map(elements_tested, prediction))
            for number in range(len(case.tensors.outputs)):
                difference = _first_difference(read(number, device), number, prediction)
                if difference:
                    return f"on device {device}, {difference}"
    if not tested:
        raise Unpredictable
    return ""


def _first_difference(output: Array, number: int, prediction: Prediction) -> str:
    first, *others = (piece for piece in prediction if piece.output == number)
    differs = wrong_in(output, first)
    for other in others:
        differs &= wrong_in(output, other)
    if not differs.any():
        return ""
    index = np.unravel_index(int(differs.argmax()), differs.shape)
    place = f"index {[int(part) for part in index]} of output {number}"
    return f"{place} would be {first.values[index].item()!r}, and is {output[index].item()!r}"


def _check_labels(case: Case, labels: Sequence[Label]) -> None:
    for number, (label, expected) in enumerate(zip(labels, expected_labels(case), strict=True)):
        problem = wrong_label(label, expected)
        if problem:
            raise Mismatch(problem + _in_output(case, number))


def expected_labels(case: Case) -> list[Label]:
    """Returns the label that each output must have."""
    outputs = zip(case.tensors.outputs, case.tensors.spreads, strict=True)
    return [_expected_label(case, spec, spread) for spec, spread in outputs]


def _expected_label(case: Case, output: TensorSpec, spread: int | str | None) -> Label:
    within_group = spread % len(output.shape) if isinstance(spread, int) else spread
    placements = placements_of(case.mesh_mapper)
    # No label describes a dim that is split along the rows, once it is joined or cut by columns.
    is_by_columns = case.axis == 0 and 1 not in case.placement.mesh
    if is_by_columns and _is_resized(placements[1], case.source, output):
        within_group = None if spread in (SAME, None) else DIFFERENT

    # Seeded inputs differ on every device, so groups do. An op's own inputs may not.
    has_seeded_input = None in case.tensors.makers
    between_groups = DIFFERENT if has_seeded_input or spread is not None else None

    label: list[int | str | None] = []
    for axis, size in enumerate(case.placement.mesh):
        if size == 1:
            label.append(None)
        elif case.axis in (None, axis):
            label.append(within_group)
        else:
            # A call passes on what its input says of the other axis, true or not.
            label.append(None if placements[axis] == REPLICATE else between_groups)
    return label


def _is_resized(placement: int | str, source: TensorSpec, output: TensorSpec) -> bool:
    """Returns whether a call changes the size of the dim that a placement splits."""
    if not isinstance(placement, int):
        return False
    dim = placement % len(source.shape)
    return output.shape[dim : dim + 1] != source.shape[dim : dim + 1]


def label_of(tensor: Any) -> Label:
    """Returns the label of one of ttnn's tensors. One placement alone stands for both axes."""
    label = [getattr(placement, "dim", "same") for placement in tensor.tensor_topology().placements()]
    return label * (2 // len(label))


def wrong_label(label: Label, expected: Label) -> str:
    """Returns what is wrong with a label, or ""."""
    facts: dict[object, str] = {"same": "the same data", "different": "different data"}
    for axis, (said, true) in enumerate(zip(label, expected, strict=True)):
        is_right = said != "same" if true == "different" else true in (None, said)
        if not is_right:
            claim = "replicated" if said == "same" else f"split on dim {said}"
            fact = facts.get(true, f"parts of dim {true}")
            return f"wrong tensor_topology: it says {claim}, and the devices hold {fact}\nalong axis {axis} of the mesh"
    return ""
