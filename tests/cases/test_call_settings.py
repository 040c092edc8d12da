"""The fields that say how a call is made: what reaches ttnn, and what the data then has to be."""

import pytest

from cclsweep import Op, SweepError
from cclsweep.cases.checker import Found, Mismatch, check, expected_labels
from cclsweep.cases.data import inputs_for
from cclsweep.cases.derived import case_of
from cclsweep.cases.registry import built_in, using
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000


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
