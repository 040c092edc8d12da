"""The memories for which the strided kernels do not compile, alone or fused. Only real kernels show these."""

from cclsweep.cases.finding import finding
from cclsweep.marks.bounds import STRIDED_GATHERS, STRIDED_SCATTERS
from cclsweep.space.rules import KERNEL_TARGETS

_NO_GATHER_READER = "Failed to generate binaries for minimal_default_reader.*no matching function .* 'read_chunk"
_NO_GATHER_WRITER = "Failed to generate binaries for minimal_default_writer.*has no member named 'page_size'"

OF_STRIDED_OPS = [
    finding(
        "strided-gather-reads-one-kind-of-memory",
        ops=STRIDED_GATHERS,
        reason="a strided gather's reader does not compile unless the input and the output are in one kind of memory",
        example="strided_all_gather mesh=1x2 topology=line shape=1,1,32,32 out_buffer=l1",
        seen_on="ttsim",
        details=(
            "`read_chunk` has one template parameter for the accessors of both tensors. Their types differ when one "
            "is in L1 and the other in DRAM, and when either is sharded."
        ),
        matching=_NO_GATHER_READER,
        when=[lambda memory, out_memory: memory.grid or out_memory.grid or memory.buffer != out_memory.buffer],
        targets=KERNEL_TARGETS,
    ),
    finding(
        "strided-gather-writes-no-shards",
        ops=STRIDED_GATHERS,
        reason="a strided gather's writer does not compile for a sharded output",
        example=(
            "strided_all_gather mesh=1x2 topology=line shape=1,1,32,32 buffer=l1 out_memory_layout=width "
            "out_shard_grid=0,0-1,0"
        ),
        seen_on="ttsim",
        details="The fabric's `get_page_size` reads a member that only the accessor of an interleaved tensor has.",
        matching=_NO_GATHER_WRITER,
        when=[lambda out_memory: out_memory.grid],
        targets=KERNEL_TARGETS,
    ),
    finding(
        "strided-scatter-writes-no-shards",
        ops=STRIDED_SCATTERS,
        reason="a strided reduce-scatter's writer does not compile for a sharded output",
        example=(
            "strided_reduce_scatter mesh=1x4 shape=1,1,32,128 out_buffer=l1 out_memory_layout=width "
            "out_shard_grid=0,0-0,0 --machine=n150x4"
        ),
        seen_on="ttsim",
        details="Under `OUTPUT_IS_SHARDED` it reads the map of the shards, and never declares `output_addrgen`.",
        matching="Failed to generate binaries for minimal_ring_strided.*'output_addrgen' was not declared",
        when=[lambda out_memory: out_memory.grid],
        targets=KERNEL_TARGETS,
    ),
]
