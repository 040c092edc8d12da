"""The fields that say how a call is made: what reaches ttnn, and what the data then has to be."""

import pytest

from cclsweep import Op, SweepError
from cclsweep.cases.checker import Found, Mismatch, check, expected_labels
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import built_in, using
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from cclsweep.marks.collective import mark_of


def case(text):
    op, *fields = text.split()
    return case_of(read_case({"op": op, "shape": "1,1,32,256"} | dict(pair.split("=") for pair in fields)), T3000)


@pytest.mark.parametrize("api", ["public", "async"])
def test_fp32_accumulate_is_passed_to_the_call_and_auto_passes_no_config(api):
    assert "fp32_dest_acc_en=True" in case(f"reduce_scatter api={api} fp32_accumulate=true").call_source()
    assert "compute_kernel_config" not in case(f"reduce_scatter api={api}").call_source()


def test_a_call_that_claims_fp32_accumulate_and_drops_it_is_found_out():
    registry = built_in().copy()
    forgetful = Op(
        "forgetful",
        calls={"public": lambda ttnn, operands: ttnn.all_reduce(operands.tensor, **operands.options("topology"))},
        reference=lambda inputs, position: inputs[0],
        honours={"public": ["fp32_accumulate"]},
    )
    registry.add(forgetful)
    with using(registry):
        assert case("forgetful fp32_accumulate=true").dropped_field() == "fp32_accumulate"


def test_float32_that_is_added_in_16_bits_gets_the_data_and_the_bound_of_bfloat16():
    def largest_sum(setting):
        return sum(inputs_for(case(f"reduce_scatter dtype=float32 fp32_accumulate={setting}"), 1, 0)).max()

    def bound(setting):
        return case(f"reduce_scatter dtype=float32 data=normal fp32_accumulate={setting}").rounding.share

    assert largest_sum("false") <= 256 < largest_sum("true") == largest_sum("auto")
    assert (bound("false"), bound("true"), bound("auto")) == (8 / 2**7, 8 / 2**10, 8 / 2**10)


def test_an_output_with_another_tile_is_a_mismatch():
    small = case("all_gather tile=16,32")
    found = Found([[small.result._replace(tile=(32, 32))] * 8], expected_labels(small), None, None)
    with pytest.raises(Mismatch, match="wrong tile on device 0: asked for 16,32, got 32,32"):
        check(small, found, None)


def test_a_tile_that_no_chip_has_is_refused():
    with pytest.raises(SweepError, match="'32,8' is not a tile: a height of 1, 2, 4, 8, 16 or 32"):
        case("all_gather tile=32,8")


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ("line_all_gather cluster_axis=1 mesh_mapper=2,3", ["different", "same"]),
        ("line_all_gather cluster_axis=1 mesh_mapper=replicate,3", [None, "same"]),
        ("reduce_scatter cluster_axis=0 mesh_mapper=replicate,2", [3, "different"]),
        ("reduce_scatter cluster_axis=0 mesh_mapper=replicate,-1", ["different", "different"]),
    ],
)
def test_an_outputs_label_is_judged_by_what_its_inputs_says(fields, label):
    assert expected_labels(case(f"{fields} mesh=2x4 topology=line")) == [label]


CONFIG = "matmul_config=per_core_M:1,per_core_N:4,in0_block_w:2"


@pytest.mark.parametrize("op", ["all_gather_matmul", "matmul_reduce_scatter"])
def test_a_fused_op_passes_its_matmuls_settings_and_puts_the_collective_below_it(op):
    fused = case(
        f"{op} shape=1,1,160,64 {CONFIG},out_subblock_w:2 weight_dtype=bfloat4_b math_fidelity=LoFi packer_l1_acc=true"
    )
    assert [spec.dtype for spec in fused.tensors.inputs] == ["bfloat16", "bfloat4_b"]
    for wanted in (
        "per_core_M=1, per_core_N=4, in0_block_w=2, out_subblock_w=2, out_block_h=1, out_block_w=4, out_subblock_h=1",
        "grid_size=ttnn.CoreCoord(2, 5)",
        "grid_offset=ttnn.CoreCoord(0, 5)",
        "math_fidelity=ttnn.MathFidelity.LoFi, packer_l1_acc=True",
    ):
        assert wanted in fused.call_source()
    for setting in ("true", "false"):
        assert case(f"{op} math_fidelity=hifi2 fp32_accumulate={setting}").dropped_field() is None


@pytest.mark.parametrize(
    ("fields", "kind", "reason"),
    [
        (f"{CONFIG},out_subblock_w:3", "invalid", "must divide"),
        (f"{CONFIG} shape=1,1,32,96", "invalid", "must divide"),
        (f"{CONFIG} shape=1,1,256,64", "invalid", "leave a row of cores"),
        (f"{CONFIG} out_features=2048", "invalid", "must fit on the chip"),
        (f"{CONFIG.replace('N:4', 'N:8')},out_subblock_w:8 fp32_accumulate=true", "invalid", "4 with fp32_accumulate"),
        (f"{CONFIG},out_block_w:2", "quarantine", "several blocks"),
    ],
)
def test_a_matmul_that_cannot_run_is_marked(fields, kind, reason):
    mark = mark_of(case(f"all_gather_matmul {fields}").values, T3000)
    assert (mark.kind, reason in mark.reason) == (kind, True), mark.reason


@pytest.mark.parametrize(("config", "said"), [("per_core_M:1", "three sizes"), ("per_core_K:1", "not a size")])
def test_a_matmul_config_that_cannot_be_read_is_refused(config, said):
    with pytest.raises(SweepError, match=said):
        case(f"all_gather_matmul matmul_config={config}")
