"""The findings of all_gather_matmul and matmul_reduce_scatter that have a message.

They are part of findings.py's list, and are written as the others are.
"""

from cclsweep.cases.finding import finding
from cclsweep.cases.tensors import SHARDED, TILE, ceil_div
from cclsweep.marks import bounds
from cclsweep.space.formula import Function

_GIVES_2D_MATMUL_SHARDS: list[Function] = [
    lambda out_memory_layout: out_memory_layout in SHARDED,
    # ttnn refuses the others before it makes the matmul.
    lambda shape, num_devices: shape[:2] == (1, 1) and num_devices > 2,
    # Only the 1D matmul leaves its product in width shards.
    lambda _tensors: _tensors.outputs[-1].memory.layout != "width",
]

OF_FUSED_OPS = [
    finding(
        "fused-scatter-divides-by-zero",
        ops=["matmul_reduce_scatter"],
        reason="matmul_reduce_scatter divides by zero when the product has fewer tiles across than there are devices",
        example="matmul_reduce_scatter shape=1,1,32,32 out_features=224",
        seen_on="mock",
        details="It ends in SIGFPE, where an error is due.",
        matching="^crash: .*SIGFPE",
        when=[lambda out_features, num_devices: ceil_div(out_features, TILE) < num_devices],
        strict=False,
    ),
    finding(
        "fused-gather-refuses-two-chips",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul makes a line of a ring of two, and then refuses it",
        example="all_gather_matmul mesh=1x2 shape=1,1,32,32",
        seen_on="mock",
        matching="linear is not support when using fused",
        when=[lambda num_devices: num_devices == 2],
    ),
    finding(
        "fused-gather-takes-no-batch",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul takes no batch",
        example="all_gather_matmul shape=2,1,32,32",
        seen_on="mock",
        matching="requires input tensor to have batch size of 1",
        when=[lambda shape, num_devices: shape[:2] != (1, 1) and num_devices > 2],
    ),
    finding(
        "fused-gather-into-shards-runs-once",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul gathers into width or height shards for its 2D matmul once, and fails the next time",
        example="all_gather_matmul shape=1,1,32,32 out_memory_layout=width out_shard_grid=0,0-0,0",
        seen_on="both",
        details=(
            "With no buffer to reuse, it never validates its matmul. A cached 2D matmul moves a circular buffer to "
            "any sharded input, and makes that buffer only for block shards. The 1D matmul works."
        ),
        matching="No circular buffer with id 0 exists",
        when=[lambda reuse_buffers: not reuse_buffers, *_GIVES_2D_MATMUL_SHARDS, bounds.reads_shards_once],
    ),
    finding(
        "fused-gather-refuses-its-shards",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul refuses its own width or height shards as a buffer to reuse for its 2D matmul",
        example="all_gather_matmul shape=1,1,32,32 out_memory_layout=width out_shard_grid=0,0-0,0 reuse_buffers=true",
        seen_on="mock",
        details="The second call validates the matmul that the first one ran.",
        matching="Batch fusion is required when input A is sharded",
        when=[lambda reuse_buffers: reuse_buffers, *_GIVES_2D_MATMUL_SHARDS, bounds.reads_shards_once],
    ),
    finding(
        "fused-gather-no-block-shards",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul cannot gather into block shards",
        example="all_gather_matmul shape=1,1,32,32 out_memory_layout=block out_shard_grid=0,0-0,0",
        seen_on="mock",
        details="The matmul's reader of block shards is never joined to the gather's signals.",
        matching="MatmulFusedOpSignaler not initialized fully",
        when=[*_GIVES_2D_MATMUL_SHARDS, lambda out_memory: out_memory[:2] == ("l1", "block")],
    ),
    finding(
        "fused-gather-no-dram-shards",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul cannot gather into height or block shards in DRAM",
        example="all_gather_matmul shape=1,1,32,32 out_memory_layout=height out_shard_grid=0,0-0,0 out_buffer=dram",
        seen_on="mock",
        matching="Only L1 buffers can have an associated circular buffer",
        when=[
            *_GIVES_2D_MATMUL_SHARDS,
            lambda out_memory: out_memory.buffer == "dram" and out_memory.layout != "width",
        ],
    ),
]
