"""Each output of a call has a memory config of its own, and every one is shown."""

import pytest

from cclsweep import Memory, SweepError, Tensor
from cclsweep.cases.derived import case_of
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import T3000
from support import EMULATOR, MOCK

GATHER = "op=all_gather_matmul shape=1,1,32,512 out_features=512"
SCATTER = "op=matmul_reduce_scatter shape=1,1,32,512 out_features=512"
# From issue 26423 of tenstorrent/tt-metal.
DECODE = "out_memory_layout=width out_shard_shape=32,512 out_shard_grid=0,0-7,0"
GATHERED = "L1 width sharded (32,512 on 0,0-7,0, row order)"
PRODUCT = "L1 width sharded (32,64 on 0,0-7,0, row order)"


@pytest.mark.parametrize(
    ("fields", "memories"),
    [
        (f"{GATHER} out_buffer=l1", ["L1 interleaved", "L1 interleaved"]),
        (f"{GATHER} {DECODE}", [GATHERED, PRODUCT]),
        (
            f"{GATHER} {DECODE} out_shard_grid=0,0-3,1 out_features=160",
            [
                "L1 width sharded (32,512 on 0,0-3,1, row order)",
                "L1 width sharded (32,32 on 0,0-3,0+0,1-0,1, row order)",
            ],
        ),
        # These cores are the collective's, so no matmul can read the shards where they lie.
        (
            f"{GATHER} {DECODE} out_shard_grid=0,4-7,4",
            ["L1 width sharded (32,512 on 0,4-7,4, row order)", "L1 interleaved"],
        ),
        (
            f"{SCATTER} out_memory_layout=width out_shard_shape=32,32 out_shard_grid=0,0-1,0",
            ["L1 interleaved", "L1 width sharded (32,32 on 0,0-1,0, row order)"],
        ),
        (
            f"{SCATTER} shape=1,1,160,64 out_memory_layout=block out_shard_grid=2,2-3,2",
            ["L1 block sharded (64,64 on 0,0-7,2, row order)", "L1 block sharded (160,32 on 2,2-3,2, row order)"],
        ),
    ],
)
def test_the_out_fields_describe_the_collectives_output_and_not_the_product(fields, memories):
    case = case_of(read_case(dict(pair.split("=") for pair in fields.split())), T3000)
    assert [str(output.memory) for output in case.tensors.outputs] == memories


@pytest.mark.ttnn
def test_ttnn_gives_each_output_its_own_memory_and_every_command_shows_both(project):
    tried = project("try", *f"{GATHER} {DECODE}".removeprefix("op=").split(), *MOCK).stdout
    gathered = f"1,1,32,4096 bfloat16 tile, in {GATHERED}"
    product = f"1,1,32,512 bfloat16 tile, in {PRODUCT}"
    assert tried.startswith("accepted")
    assert f"  output  {gathered}\n          {product}\n" in tried

    (row,) = project.results()
    assert row["outputs"] == [
        {"shape": [1, 1, 32, 4096], "dtype": "bfloat16", "layout": "tile", "memory": GATHERED},
        {"shape": [1, 1, 32, 512], "dtype": "bfloat16", "layout": "tile", "memory": PRODUCT},
    ]
    assert "-> 1,1,32,4096 and 1,1,32,512" in project("results").stdout
    assert f"It returned:\n  {gathered}\n  {product}" in project("show", row["vector_id"]).stdout
    assert "no fault seen" in project("repro", row["vector_id"], "--run", *MOCK).stdout


def test_outputs_that_are_alike_are_counted(project):
    tried = project("try", "all_broadcast", "shape=32,64", *EMULATOR).stdout
    assert "  output  8 of 32,64 bfloat16 tile, in DRAM interleaved\n" in tried


@pytest.mark.parametrize(
    ("memory", "problem"),
    [
        (Memory("sram", "interleaved"), "unknown buffer 'sram'"),
        (Memory("l1", "widht"), "Did you mean 'width'"),
        (Memory("l1", "width", (32, 32)), "needs a grid"),
    ],
)
def test_a_mistake_in_a_tensors_own_memory_is_refused(memory, problem):
    with pytest.raises(SweepError, match=problem):
        Tensor(memory=memory)
