"""ND shards and small tiles, held against real ttnn: what they take of a chip, and how they are read back."""

import sys

import pytest

from cclsweep.targets.catalog import TARGETS
from cclsweep.targets.environment import worker_environment
from cclsweep.targets.testbed import Testbed
from support import MOCK

pytestmark = pytest.mark.ttnn

CHECK = """
import ttnn
from cclsweep.cases.tensors import Memory, TensorSpec, bytes_per_bank
from cclsweep.machines.machine import T3000
from cclsweep.targets import ttnn_objects as objects

def nd(*shard):
    return Memory("l1", "nd", shard, "0,0-3,0", "row")

mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, 2))
for spec in [
    TensorSpec((1, 1, 128, 576), "bfloat16", "tile", nd(1, 1, 32, 576)),  # ttnn calls these height shards
    TensorSpec((3, 40, 72), "bfloat8_b", "tile", nd(2, 64, 64)),
    TensorSpec((5, 3, 32, 64), "bfloat16", "tile", nd(2, 32, 32)),
    TensorSpec((64,), "bfloat16", "tile", nd(32, 32)),
    TensorSpec((3, 5, 72), "bfloat16", "row_major", nd(2, 7)),
    TensorSpec((3, 5, 72), "float32", "row_major", nd(16)),
    TensorSpec((3, 20, 40), "bfloat16", "tile", nd(1, 8, 16), (8, 16)),
    TensorSpec((3, 64), "bfloat8_b", "tile", Memory("l1", "width", (3, 32), "0,0-1,0", "row"), (1, 32)),
    TensorSpec((9, 40, 72), "bfloat4_b", "tile", Memory("l1", "interleaved"), (16, 32)),
]:
    tensor = objects.allocated(ttnn, mesh, spec)
    taken = ttnn.get_memory_view(mesh, ttnn.BufferType.L1).total_bytes_allocated_per_bank
    assert 0 <= taken - bytes_per_bank(spec, T3000) < 32, (spec, taken)  # the allocator rounds the whole up
    assert objects.spec_of(tensor) == spec
    del tensor
"""


def test_ttnn_allocates_what_the_footprint_counts_and_gives_the_same_spec_back(project):
    environment = worker_environment(Testbed(TARGETS["mock"]), project.temporary)
    project("-c", CHECK, program=sys.executable, env=environment)


def test_a_reduce_scatters_own_buffer_has_the_inputs_tile(project):
    case = ("reduce_scatter", "mesh=1x2", "api=async", "shape=32,64", "tile=16,32", "reuse_buffers=true")
    assert project.json("try", *case, *MOCK)["status"] == "accepted"
