"""The fused norms: their references, how far a fault in the statistics moves them, and their import."""

import io

import numpy as np
import pytest

from cclsweep.cases.checker import expected_labels
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.prediction import predictors_of
from cclsweep.explore.repro import script_for
from cclsweep.explore.subject import Subject
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.marks.collective import mark_of
from cclsweep.ops.norms import EPSILON
from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.testbed import Testbed
from trace_files import cells, enum, memory, profile, rows, tensor, traced

GALAXY = MACHINES["galaxy"]
MINIMAL = {"op": "fused_rms_minimal", "memory_layout": "width", "shard_shape": "32,32", "shard_grid": "0,0-0,0"}
RMS = {"op": "dit_fused_distributed_rmsnorm"}
LAYER = {"op": "dit_fused_distributed_layernorm"}


def case_with(fields, **more):
    return case_of(read_case({"mesh": "1x2", "shape": "1,1,1,32"} | fields | more), GALAXY)


def filled(case, *inputs):
    """Returns a pair's inputs, each given as the values that repeat through it on either device."""
    specs = case.tensors.inputs
    return [
        [np.resize(np.float32(values), spec.shape) for values in pair] for pair, spec in zip(inputs, specs, strict=True)
    ]


def second_devices_answer(case, *inputs):
    return [piece.values for piece in case.expected(filled(case, *inputs), [0, 1], position=1)]


def assert_repeats(array, values):
    np.testing.assert_allclose(array, np.resize(values, array.shape), rtol=1e-4)


@pytest.mark.parametrize("op", [MINIMAL, RMS])
def test_an_rms_norm_divides_by_the_root_of_every_devices_mean_square(op):
    # The mean of 1 and 49 is 25.
    (norm,) = second_devices_answer(case_with(op), (1, [7, -7]), (9, [1, 2]))
    assert_repeats(norm, [1.4, -2.8])


def test_a_residual_is_added_first_and_the_sum_is_an_output():
    norm, sums = second_devices_answer(case_with(MINIMAL, residual=True), (3, 4), (9, 2), (-2, 3))
    assert_repeats(norm, 2.8)
    assert_repeats(sums, 7)


def test_heads_come_before_rows_and_may_each_have_a_norm_of_their_own():
    case = case_with(RMS, shape="1,1,2,64", heads_per_device=2, per_head_norm=True)
    (norm,) = second_devices_answer(case, (9, [1, 7] * 16 + [-3] * 32 + [2] * 64), (9, 1))
    np.testing.assert_allclose(norm[0, :, :, :2], [[[0.2, 1.4], [1, 1]], [[-1, -1], [1, 1]]], rtol=1e-4)


def test_rope_turns_each_pair_of_columns():
    case = case_with(RMS, rope=True)
    rotation = inputs_for(case, seed=0, turn=0, number=2)
    (norm,) = second_devices_answer(case, (5, [1, 7]), (9, 5), rotation, (9, 2), (9, 10))
    assert_repeats(norm, [1 * 2 - 7 * 10, 7 * 2 + 1 * 10])


def test_a_layer_norm_takes_off_the_mean_of_every_device():
    # The mean is 4, and the distances from it are 7, 1, 1 and 7.
    (norm,) = second_devices_answer(case_with(LAYER), ([-3, 3], [5, 11]), (9, 10), (9, [1, -1]))
    assert_repeats(norm, [3, 13])


def test_the_findings_predict_a_mean_over_padding_and_tables_that_start_again():
    def predicted(case, *inputs):
        ((_, predictor),) = predictors_of(case)
        return list(predictor(case, filled(case, *inputs), [0, 1]))[1][0].values

    padded = case_with(MINIMAL, shape="1,1,1,96", shard_shape="32,64", shard_grid="0,0-1,0")
    assert_repeats(predicted(padded, (1, 1), (1, 1)), (128 / 96) ** 0.5)
    row_numbers = np.repeat(np.arange(1, 35), 32)
    turned = predicted(case_with(RMS, shape="1,1,34,32", rope=True), (1, 1), (1, 1), (0, 0), (0, row_numbers), (0, 0))
    assert_repeats(turned[0, 0, :, 0], np.arange(1, 33))


def norm_from(means, mean_squares, values, is_layer_norm):
    """Returns a norm from each device's statistics, as the kernels make it."""
    mean = np.mean(means, axis=0) if is_layer_norm else 0
    variance = np.maximum(np.mean(mean_squares, axis=0) - mean**2, 0)
    return (values - mean) / np.sqrt(variance + EPSILON)


@pytest.mark.parametrize("op", [MINIMAL, RMS, LAYER])
@pytest.mark.parametrize(
    ("group", "least"),
    [
        ({"mesh": "1x2", "shape": "1,1,32,32"}, 8),
        ({"mesh": "8x4", "cluster_axis": 0, "shape": "1,1,32,32"}, 8),
        ({"mesh": "1x32", "shape": "1,1,32,32"}, 5),
        # With one row, no device can stand out.
        ({"mesh": "1x8", "shape": "1,1,1,1024", "shard_shape": "32,1024"}, 1.4),
    ],
)
def test_any_chips_statistics_that_are_lost_doubled_or_stale_put_the_answer_far_out(op, group, least):
    case = case_with(op, **{name: value for name, value in group.items() if name in op or name != "shard_shape"})
    devices = case.groups[-1]

    def sent_in(turn):
        by_input = [inputs_for(case, 7, turn, number) for number in range(len(case.tensors.inputs))]
        return [[arrays[device] for device in devices] for arrays in by_input]

    def statistics(inputs):
        return np.mean([inputs, np.square(inputs)], axis=-1, keepdims=True)

    members = sent_in(1)
    (piece,) = case.expected(members, devices, position=0)
    bias = members[2][0] if op is LAYER else 0

    def times_the_tolerance(gathered):
        norm = norm_from(*gathered, members[0][0], op is LAYER) * members[1][0].ravel() + bias
        return np.max(np.abs(norm - piece.values) / piece.tolerance)

    right = statistics(members[0])
    stale = statistics(sent_in(0)[0])
    assert times_the_tolerance(right) < 0.01
    for chip in range(len(devices)):
        for wrong in (0, 2 * right[:, chip], stale[:, chip]):
            gathered = right.copy()
            gathered[:, chip] = wrong
            assert times_the_tolerance(gathered) > least


def test_too_few_rows_to_show_a_lost_chip_are_invalid():
    assert "a row for every 8 devices" in mark_of(case_with(RMS, mesh="1x32", shape="1,1,3,32").values, GALAXY).reason


@pytest.mark.parametrize("repeats", [{}, {"burst": 2}])
def test_a_script_makes_the_buffer_of_statistics_before_its_first_call(repeats):
    script = script_for(Subject("ab" * 8, case_with(RMS | repeats).values, None, None), Testbed(TARGETS["emulator"]))
    made = script.index("persistent = ttnn.experimental.dit_fused_distributed_rmsnorm_create_stats_buffer(")
    assert made < script.index("persistent_output_buffer=persistent")


def imported(text, *names, mesh=None):
    file = io.BytesIO(text.encode())
    (case,) = fold(read_trace(file.read(START_BYTES), file)[1], mesh, GALAXY).cases.values()
    assert mark_of(case, GALAXY).kind == "none", mark_of(case, GALAXY).reason
    return [case.get(name) for name in names]


def in_shards(width, *cores):
    config = memory("L1", "WIDTH_SHARDED", [32, width], cores)
    config["shard_spec"]["orientation"] = "ROW_MAJOR"
    return config


@pytest.mark.parametrize("has_residual", [False, True])
def test_a_traced_fused_rms_minimal_keeps_its_residual(has_residual):
    sharded = tensor(1, 1, 32, 2048, config=in_shards(128, 1, 0, 2, 7))
    arguments = {
        "arg0": sharded,
        "arg2": 1,
        "topology": enum("Topology.Linear"),
        "weight": tensor(1, 1, 64, 32, layout="ROW_MAJOR"),
        "stats": tensor(1, 1, 32, 128, config=in_shards(128, 1, 0, 1, 0)),
        "residual_input_tensor": sharded if has_residual else None,
    }
    text = traced(("ttnn.fused_rms_minimal", arguments))
    assert imported(text, "op", "cluster_axis", "residual") == ["fused_rms_minimal", 1, has_residual]


def test_a_traced_diffusion_norm_keeps_its_heads_and_rope_and_its_statistics_are_no_output():
    table = tensor(1, 1, 64, 128, dtype="FLOAT32")
    arguments = {
        "arg0": tensor(1, 1, 64, 256),
        "arg1": 1,
        "num_heads_per_device": 2,
        "weight": tensor(1, 256),
        "transformation_mat": tensor(1, 1, 32, 32),
        "rope_cos": table,
        "rope_sin": table,
        "persistent_output_buffer": tensor(1, 1, 8, 1088, dtype="FLOAT32", layout="ROW_MAJOR"),
    }
    text = traced(("ttnn.experimental.dit_fused_distributed_rmsnorm", arguments))
    assert imported(text, "heads_per_device", "rope", "reuse_buffers") == [2, True, None]


@pytest.mark.parametrize(("norm_type", "op", "affine"), [(0, RMS, None), (1, LAYER, "weight")])
def test_a_profile_tells_the_two_diffusion_norms_apart(norm_type, op, affine):
    shape = (1, 1, 64, 256)
    statistics = cells((1, 1, 8, 1088), layout="ROW_MAJOR", dtype="FLOAT32")
    call = rows(
        "DitFusedDistributedRmsnormDeviceOperation",
        [shape, (1, 1, 1, 256), statistics],
        [shape, statistics],
        devices=range(32),
        cluster_axis=1,
        ring_size=4,
        topology="Topology::Linear",
        norm_type=norm_type,
    )
    assert imported(profile(call), "op", "affine", mesh="8x4") == [op["op"], affine]


@pytest.mark.parametrize("op", [MINIMAL, RMS, LAYER, {"op": "ring_attention_all_gather", "topology": "line"}])
def test_a_replicated_input_does_not_let_an_output_that_differs_be_called_replicated(op):
    case = case_with(op, shape="1,1,32,32", mesh_mapper="3,replicate")
    assert all(label == [None, "different"] for label in expected_labels(case))
    assert "replicated input's label" in mark_of(case.values, GALAXY).reason


@pytest.mark.parametrize(("affine", "kind"), [("none", "known_failure"), ("weight", "none")])
def test_a_wholly_replicated_label_is_kept_only_by_a_norm_of_one_tensor(affine, kind):
    assert mark_of(case_with(LAYER, affine=affine, mesh_mapper="replicate").values, GALAXY).kind == kind
