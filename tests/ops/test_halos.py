"""The ops that pass a border to a neighbour: their references against answers worked by hand, and their import."""

import io

import numpy as np
import pytest

from cclsweep.cases.checker import Found, Mismatch, PredictedMismatch, check, expected_labels
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.reference import region_of
from cclsweep.errors import SweepError
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES, T3000
from cclsweep.marks.collective import mark_of
from trace_files import cells, enum, profile, rows, tensor, traced

# On a 2x2 mesh, these are the quarters of an image whose pixels count from 1 to 16, row by row.
QUARTERS = [[1, 2, 5, 6], [3, 4, 7, 8], [9, 10, 13, 14], [11, 12, 15, 16]]


def values_of(text):
    op, *fields = text.split()
    layout = {} if op.startswith("ring") else {"layout": "row_major"}
    return read_case({"op": op} | layout | dict(pair.split("=") for pair in fields))


def answer(text, position, *inputs):
    """Returns each of a device's outputs as a flat list, with -1 for what is undefined. The inputs are flat too."""
    case = case_of(values_of(text), T3000)
    arrays = [[np.reshape(values, case.source.shape) for values in by_device] for by_device in inputs]
    outputs = [np.empty(spec.shape, int) for spec in case.tensors.outputs]
    for piece in case.expected(arrays, case.groups[0], position):
        outputs[piece.output][region_of(piece)] = np.where(piece.defined, piece.values, -1)
    return [output.ravel().tolist() for output in outputs]


def imported(text, *names, mesh=None):
    """Returns some fields of a trace's one case, which must be valid, and what was assumed."""
    file = io.BytesIO(text.encode())
    model = fold(read_trace(file.read(START_BYTES), file)[1], mesh, T3000)
    (case,) = model.cases.values()
    assert mark_of(case, T3000).kind != "invalid", mark_of(case, T3000).reason
    return [case.get(name) for name in names], list(model.assumed)


def sticks(shape):
    return cells(shape, layout="ROW_MAJOR")


def video(*shape):
    return tensor(*shape, mesh="[2, 4]", layout="ROW_MAJOR")


# neighbor_pad


@pytest.mark.parametrize(
    ("mode", "position", "expected"),
    [
        ("zeros", 0, [0, 0, 1, 2, 3]),
        ("zeros", 1, [1, 2, 3, 4, 5]),
        ("zeros", 2, [3, 4, 5, 6, 0]),
        ("replicate", 0, [1, 1, 1, 2, 3]),
        ("replicate", 2, [3, 4, 5, 6, 6]),
    ],
)
def test_a_line_is_padded_by_its_neighbours_and_at_its_ends_by_the_mode(mode, position, expected):
    text = f"neighbor_pad mesh=1x3 shape=2,1 dim=0 padding=2,1 padding_mode={mode}"
    assert answer(text, position, [[1, 2], [3, 4], [5, 6]]) == [expected]


@pytest.mark.parametrize(
    ("fields", "position", "expected"),
    [
        ("padding=1", 1, [[0, 0, 0, 0], [2, 3, 4, 0], [6, 7, 8, 0], [10, 11, 12, 0]]),
        ("padding=1,0,0,2 padding_mode=replicate", 0, [[1, 2, 3, 4], [1, 2, 3, 4], [5, 6, 7, 8]]),
    ],
)
def test_both_axes_take_their_corners_from_the_diagonal_neighbour(fields, position, expected):
    text = f"neighbor_pad mesh=2x2 shape=1,2,2,1 dim=1 {fields}"
    assert answer(text, position, QUARTERS) == [np.ravel(expected).tolist()]


def test_an_op_that_goes_axis_by_axis_gets_the_1d_fabric_and_its_own_default_of_links():
    padding = case_of(values_of("neighbor_pad mesh=2x2 shape=1,2,2,32 dim=1"), MACHINES["n150x4"])
    gather = case_of(values_of("all_gather mesh=2x2 shape=1,2,2,32 dim=1"), MACHINES["n150x4"])
    assert [(case.placement.fabric, case.links) for case in (padding, gather)] == [("1d", 1), ("2d", 2)]


@pytest.mark.parametrize("padding", ["1,2,3", "-1", "a", "1.5"])
def test_a_padding_is_one_two_or_four_whole_numbers(padding):
    with pytest.raises(SweepError, match="is not a padding"):
        values_of(f"neighbor_pad shape=2,2 padding={padding}")


PADDING_FIELDS = ("op", "mesh", "cluster_axis", "dim", "padding", "padding_mode", "num_links")


def test_a_profile_gives_a_padding_along_one_axis_or_both():
    usual = {"dim": 1, "padding_left": 2, "padding_right": 0, "padding_mode": "replicate", "num_links": 1}
    usual |= {"cluster_axis": 0, "ring_size": 2, "pad_dim2": "std::nullopt", "pad2_left": 0, "pad2_right": 0}

    def padding_to(shape, **changes):
        call = rows("NeighborPadAsyncDeviceOperation", [sticks((2, 4, 5, 32))], [sticks(shape)], **usual | changes)
        return imported(profile(call), *PADDING_FIELDS, mesh="2x4")[0]

    assert padding_to((2, 6, 5, 32)) == ["neighbor_pad", "2x4", 0, 1, (2, 0), "replicate", 1]
    both = padding_to((2, 6, 9, 32), pad_dim2=2, pad2_left=1, pad2_right=3, pad2_cluster_axis=1)
    assert both == ["neighbor_pad", "2x4", "none", 1, (2, 0, 1, 3), "replicate", 1]


def test_the_tracers_lists_give_a_padding_and_one_that_no_case_says_is_skipped():
    def call(axes):
        by_position = [video(1, 3, 4, 5, 32), [2, 3], [1, 2], [1, 0], "zeros", axes]
        arguments = {f"arg{place}": value for place, value in enumerate(by_position)}
        return traced(("ttnn.experimental.neighbor_pad_async", arguments | {"num_links": [1, 1], "logical_h": 7}))

    fields, assumed = imported(call([0, 1]), *PADDING_FIELDS)
    assert fields == ["neighbor_pad", "2x4", "none", 2, (1, 1, 2, 0), "zeros", 1]
    assert "logical_h is left out, as no field says it" in assumed
    with pytest.raises(SweepError, match="spreads the height along axis 0"):
        imported(call([1, 0]))


# slice_reshard


@pytest.mark.parametrize(
    ("offset", "length", "expected"),
    [(1, 4, [[2, 3], [4, 5]]), (2, 4, [[3, 4], [5, 6]]), (0, 8, [[1, 2, 3, 4], [5, 6, 0, 0]])],
)
def test_a_slice_is_shared_out_evenly_with_zeros_past_the_end(offset, length, expected):
    text = f"slice_reshard mesh=1x2 shape=3,1,1,1 output_dim_offset={offset} output_dim_shape={length}"
    assert [answer(text, position, [[1, 2, 3], [4, 5, 6]])[0] for position in (0, 1)] == expected


def test_a_profile_gives_a_slice():
    attributes = {"dim": 0, "output_dim_offset": 2, "output_dim_shape": 88, "cluster_axis": 1, "ring_size": 8}
    call = rows("SliceReshardAsyncDeviceOperation", [sticks((12, 3, 5, 64))], [sticks((11, 3, 5, 64))], **attributes)
    fields, _ = imported(profile(call), "op", "mesh", "output_dim_offset", "output_dim_shape")
    assert fields == ["slice_reshard", "1x8", 2, 88]


# ring_attention_all_gather


def test_ring_attention_gathers_keys_and_values_but_not_a_devices_own():
    text = "ring_attention_all_gather mesh=1x3 topology=line shape=1,2,1,1 dim=2"
    keys = [[1, 2], [3, 4], [5, 6]]
    values = [[7, 8], [9, 10], [11, 12]]
    assert answer(text, 1, keys, values) == [[1, -1, 5, 2, -1, 6], [7, -1, 11, 8, -1, 12]]


@pytest.mark.parametrize(("position", "first"), [(0, 1024), (1, 1280), (3, 1792)])
def test_a_sliding_halo_is_the_window_before_a_devices_second_slab(position, first):
    """Each token is its place in the sequence, and the second slabs start at 1024."""
    caches = [np.arange(2048).reshape(2, 4, 256)[:, device] for device in range(4)]
    text = "ring_attention_all_gather api=sliding mesh=1x4 topology=line shape=1,1,512,1 dim=2"
    assert answer(text, position, caches, caches) == [list(range(first - 128, first))] * 2


def test_a_profile_gives_a_gather_of_keys_and_values():
    attributes = {"dim": 2, "cluster_axis": 1, "ring_size": 4, "num_links": 1, "topology": "Topology::Linear"}
    call = rows("RingAttentionAllGatherAsyncDeviceOperation", [(1, 5, 64, 64)] * 2, [(1, 5, 256, 64)] * 2, **attributes)
    fields, _ = imported(profile(call), "op", "api", "mesh", "dim")
    assert fields == ["ring_attention_all_gather", "async", "2x4", 2]


# neighbor_pad_halo


def test_a_compact_halo_is_top_bottom_left_and_right_with_the_corners_in_the_sides():
    halo, padded = answer("neighbor_pad_halo mesh=2x2 shape=1,1,2,2,1 api=fused", 1, QUARTERS)
    assert halo == [0, 0, 11, 12, 0, 2, 6, 10, 0, 0, 0, 0]
    assert padded == [0, 0, 0, 0, 2, 3, 4, 0, 6, 7, 8, 0, 10, 11, 12, 0]


@pytest.mark.parametrize(("more", "api"), [({}, "public"), ({"padded_output": video(1, 2, 7, 7, 32)}, "fused")])
def test_the_tracer_gives_a_halo(more, api):
    arguments = {"arg0": video(1, 2, 3, 5, 32), "arg1": video(68, 32), "np_padding_h": 2, "np_padding_w": 1}
    arguments |= {"np_cluster_axis": 0, "np_pad2_cluster_axis": 1, "np_pad2_left": 1, "np_pad2_right": 1}
    arguments |= {"np_num_links": 1, "np_topology": enum("Topology.Linear"), "padding_mode": "replicate"}
    text = traced(("ttnn.experimental.neighbor_pad_halo", arguments | more))
    fields, _ = imported(text, "op", "api", "cluster_axis", "padding", "padding_mode", "num_links")
    assert fields == ["neighbor_pad_halo", api, "none", (2, 2, 1, 1), "replicate", 1]


def test_stale_columns_at_the_edge_of_the_mesh_are_excused_and_no_others():
    case = case_of(values_of("neighbor_pad_halo mesh=2x2 shape=1,1,14,1,160"), MACHINES["p300x2"])
    inputs = [inputs_for(case, 1, 0)]

    def check_with_stale(section):
        def read(_, device):
            halo = np.concatenate([piece.values for piece in case.expected(inputs, case.groups[0], device)])
            if device == 0:
                halo[section] = 7
            return halo

        check(case, Found([case.tensors.outputs * 4], expected_labels(case), read, None), inputs)

    with pytest.raises(PredictedMismatch, match="halo-mux-writes-no-zeros"):
        check_with_stale(slice(2, 18))
    for top_or_right in (slice(0, 1), slice(18, 34)):
        with pytest.raises(Mismatch, match="it is not the answer that halo-mux-writes-no-zeros predicts"):
            check_with_stale(top_or_right)


# The bounds of their findings. Each case that has none lies just outside some.


@pytest.mark.parametrize(
    ("text", "findings"),
    [
        ("neighbor_pad shape=2,2176 dim=0", []),
        ("neighbor_pad shape=2,2177 dim=0", ["neighbor-pad-overfills-a-packet"]),
        ("neighbor_pad shape=2,25 dim=0 out_buffer=l1", []),
        ("neighbor_pad shape=2,24 dim=0 out_buffer=l1", ["neighbor-pad-overfills-a-page"]),
        ("slice_reshard shape=4,1,1,32 output_dim_offset=3", []),
        ("slice_reshard shape=4,1,1,32 output_dim_offset=4", ["slice-reshard-keeps-nothing"]),
        ("slice_reshard shape=4,1,1,32 output_dim_offset=1 output_dim_shape=4", []),
        ("slice_reshard shape=4,1,1,32 output_dim_offset=2 output_dim_shape=4", ["slice-reshard-forgets-its-offset"]),
        ("ring_attention_all_gather shape=1,2,40,32 dim=3", []),
        ("ring_attention_all_gather shape=1,2,40,32 dim=2", ["ring-attention-of-a-padded-dim"]),
        ("neighbor_pad_halo mesh=2x2 shape=1,1,2,2,1089", []),
        ("neighbor_pad_halo mesh=2x2 shape=1,1,2,2,1088", ["halo-coalesces-for-a-blackhole"]),
        ("neighbor_pad_halo mesh=2x2 shape=1,1,2,2,32 padding=2,2,1,1", []),
        ("neighbor_pad_halo mesh=2x4 shape=1,1,2,2,32 padding=2,2,1,1", ["halo-coalesces-for-a-blackhole"]),
    ],
)
def test_a_call_is_within_just_these_findings(text, findings):
    notes = mark_of({"mesh": "1x2"} | values_of(text), T3000).notes
    assert [note.id or note.reason for note in notes] == findings
