"""llama_all_gather_matmul: its reference, the wrong answer that its finding predicts, and its import."""

import io
import re
from types import SimpleNamespace

import numpy as np
import pytest

from cclsweep.cases.derived import case_of
from cclsweep.cases.prediction import predictors_of
from cclsweep.cases.registry import built_in
from cclsweep.errors import Unsupported
from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.targets.ttnn_mesh import TtnnMesh
from trace_files import enum, memory, tensor, traced

GALAXY = MACHINES["galaxy"]
GROUP = [0, 1, 2, 3]


def case_with(rows):
    shards = {"memory_layout": "width", "shard_shape": (rows, 32), "shard_grid": "1,0-2,0"}
    fields = {"op": "llama_all_gather_matmul", "mesh": "1x4", "shape": (1, 1, rows, 64), "out_features": 64}
    return case_of(read_case(fields | shards), GALAXY)


def picking(source):
    """Returns a weight whose product is one device's input."""
    return np.eye(256, 64, -64 * source)[None, None]


def test_each_device_multiplies_all_the_inputs_by_its_own_weight():
    inputs = [np.full((1, 1, 32, 64), value) for value in (1, 20, 300, 4000)]
    weights = [picking(0), picking(0) + 2 * picking(3), picking(1), picking(2)]
    (product,) = case_with(32).expected([inputs, weights], GROUP, position=1)
    assert np.unique(product.values).tolist() == [8001]


def test_shards_two_tiles_high_are_predicted_to_be_read_down_their_columns():
    case = case_with(64)
    tiles = np.kron([[1, 2], [3, 4]], np.ones((1, 1, 32, 32)))
    ((_, predictor),) = predictors_of(case)
    (product,) = next(predictor(case, [[tiles] * 4, [picking(2)] * 4], GROUP))
    assert product.values[0, 0, ::32, ::32].tolist() == [[1, 3], [2, 4]]


def test_it_is_unsupported_where_dispatch_has_taken_the_tenth_row():
    dispatching = SimpleNamespace(_mesh=SimpleNamespace(core_grid=SimpleNamespace(x=8, y=9)))
    with pytest.raises(Unsupported, match="dispatch leaves 8x9"):
        TtnnMesh._refuse_cores_of_dispatch(dispatching, case_with(32))


def test_a_traced_call_keeps_its_weight_and_the_shards_of_its_product():
    def in_shards(height, width, *cores):
        return memory("L1", "WIDTH_SHARDED", [height, width], cores)

    arguments = {
        "arg0": tensor(1, 1, 32, 64, mesh="[8, 4]", config=in_shards(32, 32, 1, 0, 2, 0)),
        "arg1": tensor(1, 1, 256, 384, dtype="BFLOAT8_B", config=in_shards(256, 96, 5, 0, 6, 1)),
        "arg2": tensor(1, 1, 32, 256, config=in_shards(32, 64, 3, 0, 3, 3)),
        "cluster_axis": 1,
        "topology": enum("Topology.Ring"),
        "ag_memory_config": in_shards(32, 64, 3, 0, 3, 3),
        "mm_memory_config": in_shards(32, 96, 5, 0, 6, 1),
    }
    file = io.BytesIO(traced(("ttnn.experimental.llama_all_gather_matmul_async", arguments)).encode())
    (case,) = fold(read_trace(file.read(START_BYTES), file)[1], None, GALAXY).cases.values()
    names = ("op", "out_features", "weight_dtype", "out_shard_grid")
    assert [case[name] for name in names] == ["llama_all_gather_matmul", 384, "bfloat8_b", "5,0-6,1"]


@pytest.mark.parametrize(("got", "is_excused"), [("1,1,32,256", True), ("1,1,32,2560", False), ("1,4,32,256", False)])
def test_padded_rows_excuse_no_other_wrong_shape(got, is_excused):
    matching = built_in().findings["llama-gather-matmul-pads-its-rows"].matching
    assert bool(re.search(matching, f"mismatch: wrong shape on device 0: asked for 1,1,8,256, got {got}")) == is_excused
