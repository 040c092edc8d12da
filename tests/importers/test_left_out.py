"""An import says what it could not carry over."""

import json

from cclsweep import Project
from trace_files import cells, enum, memory, profile, rows, tensor, traced

INPUT, WEIGHT = (1, 1, 32, 64), (1, 1, 512, 512)


def imported(tmp_path, text, **options):
    (tmp_path / "file").write_text(text)
    return Project(tmp_path).import_cases(tmp_path / "file", suite="model", **options)


def test_every_keyword_that_no_field_says_is_listed(tmp_path):
    arguments = {"arg0": tensor(*INPUT), "arg1": tensor(*WEIGHT), "dim": 3, "topology": enum("Topology.Ring")}
    arguments |= {
        "activation": "silu",
        "transpose_a": False,
        "memory_config_ag": memory(),
        "memory_config_mm": memory("L1"),
    }
    made = imported(tmp_path, traced(("ttnn.experimental.all_gather_matmul_async", arguments)))
    assert sorted(sentence.split()[0] for sentence in made.assumed) == ["activation", "memory_config_mm"]


def test_a_product_of_the_gathers_shape_does_not_give_the_gather_its_memory(tmp_path):
    outputs = [(1, 1, 32, 512), cells((1, 1, 32, 512), "L1_INTERLEAVED")]
    call = rows("AllGatherMatmulAsyncDeviceOperation", [INPUT, WEIGHT], outputs, dim=3, topology="Topology::Ring")
    made = imported(tmp_path, profile(call), mesh="1x8")
    assert "out_buffer" not in made.vectors[0]["params"]
    assert "output 1 is in DRAM interleaved, unlike the file's" in made.assumed


def test_nd_shards_in_a_table_stay_nd_shards(tmp_path):
    grid = [{"start": {"x": 0, "y": 0}, "end": {"x": 3, "y": 0}}]
    config = {
        "buffer_type": 1,
        "memory_layout": 2,
        "created_with_nd_shard_spec": True,
        "shard_spec": {"grid": grid, "shape": [32, 576], "orientation": 0},
        "nd_shard_spec": {
            "grid": grid,
            "shard_shape": [1, 1, 32, 576],
            "orientation": 0,
            "shard_distribution_strategy": 0,
        },
    }
    imported(tmp_path, json.dumps([{"op": "all_gather", "shape": [1, 1, 128, 576], "dim": 2, "mem_config": config}]))
    (planned,) = Project(tmp_path).run("imported", target="emulator", dry_run=True).first
    assert (planned["params"]["memory_layout"], list(planned["params"]["shard_shape"])) == ("nd", [1, 1, 32, 576])
