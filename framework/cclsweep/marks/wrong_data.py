"""The findings in which ttnn gives wrong data, with no error.

Wrong data has no message by which its cause could be told. So such a finding excuses only the answer that it predicts
(see cases/prediction.py). For a call that it cannot predict it is only a suspect, unless marks.toml accepts it.
"""

from collections.abc import Sequence
from dataclasses import replace

from cclsweep.cases.prediction import STRAY_WRITE, Predictor, confirmed_pattern, unexplained_pattern
from cclsweep.cases.tensors import BLOCK_FLOATS, FULL_TILE, SHARDED, TILE, Memory, TensorSpec
from cclsweep.marks import bounds, predictions
from cclsweep.marks.all_to_all_pages import exchanged_pages
from cclsweep.marks.bounds import BROADCASTS, GATHERS
from cclsweep.space.formula import Function
from cclsweep.space.rules import FAST_SIMULATOR, KERNEL_TARGETS, Note, Rule


def _finding(
    id: str,
    *,
    ops: Sequence[str],
    reason: str,
    when: Sequence[Function],
    predictor: Predictor | None,
    symptom: str = "",
    strays: str = "",
    targets: Sequence[str] = KERNEL_TARGETS,
    intermittent: bool = False,
) -> Rule:
    """Returns a finding. `symptom` is a regular expression for what a mismatch says after the device's number.

    `strays` is one for the place of a stray write. Without it, a finding is suspected of none, and can excuse none.
    None is strict: the data or the memory's old contents can make a wrong address give the right answer.
    """
    suspected = unexplained_pattern(symptom)
    if strays:
        suspected += rf"|\Amismatch: {STRAY_WRITE} on device \d+: {strays}"
    note = Note(
        "known_failure",
        reason,
        matching=confirmed_pattern(id),
        suspected=suspected,
        targets=tuple(targets),
        strict=False,
        intermittent=intermittent,
        id=id,
        seen_in=("0.81.1",),
    )
    return replace(Rule.of(note, [lambda op: op in ops, *when]), predictor=predictor)


def _cuts_a_padded_dim(source: TensorSpec, dim: int, rank: int) -> bool:
    is_last = dim in (-1, rank - 1)
    return bounds.is_padded(source, dim) or (is_last and bounds.rows_end_inside_a_shard(source))


_ADDRESS_SHARDS = (*GATHERS, "reduce_scatter", "all_reduce", *BROADCASTS)
_MAY_MISADDRESS: list[Function] = [
    bounds.may_misaddress_shards,
    bounds.runs_kernels_that_misaddress,
    lambda memory, out_memory: bounds.has_rows_and_columns(memory.grid) or bounds.has_rows_and_columns(out_memory.grid),
    bounds.has_misordered_shards,
]
_MAY_MISADDRESS_HEIGHT_SHARDS: list[Function] = [
    lambda memory_layout, out_memory_layout: "height" in (memory_layout, out_memory_layout),
    *_MAY_MISADDRESS,
]

WRONG_DATA = [
    _finding(
        "height-shards-in-wrong-core-order",
        ops=_ADDRESS_SHARDS,
        reason="height shards on a grid of several rows and columns are addressed in the wrong core order",
        when=[*_MAY_MISADDRESS_HEIGHT_SHARDS, bounds.swaps_height_shards],
        predictor=predictions.misaddressed_shards,
    ),
    _finding(
        "height-shards-on-unused-cores",
        ops=_ADDRESS_SHARDS,
        reason="height shards that do not fill such a grid are looked for on its unused cores",
        when=[*_MAY_MISADDRESS_HEIGHT_SHARDS, bounds.loses_height_shards],
        predictor=predictions.misaddressed_shards,
    ),
    _finding(
        "block-shards-short-of-the-grid",
        ops=_ADDRESS_SHARDS,
        reason="block shards that do not reach across their grid are looked for on the wrong cores",
        when=[
            lambda memory_layout, out_memory_layout: "block" in (memory_layout, out_memory_layout),
            *_MAY_MISADDRESS,
            bounds.loses_block_shards,
        ],
        predictor=predictions.misaddressed_shards,
    ),
    _finding(
        "all-to-all-rejoins-inside-a-tile",
        ops=["all_to_all"],
        reason="all_to_all gives wrong data when one dim is split inside a tile and joined again",
        when=[
            bounds.rejoins_in_a_tile,
            lambda source, dim, num_devices: not bounds.leaves_under_half_a_tile(source, dim, num_devices),
        ],
        predictor=exchanged_pages,
    ),
    _finding(
        "all-to-all-halves-block-float-tiles",
        ops=["all_to_all"],
        reason="all_to_all cuts a tile of block floats at its middle byte, which parts the values from their exponents",
        when=[lambda dtype: dtype in BLOCK_FLOATS, bounds.halves_a_tile],
        predictor=exchanged_pages,
    ),
    _finding(
        "mesh-partition-of-a-padded-dim",
        ops=["mesh_partition"],
        reason="mesh_partition gives the wrong slice of a dim that ends inside a tile or a shard",
        when=[
            lambda rank, layout: rank > 1 or layout != "tile",
            _cuts_a_padded_dim,
            lambda source, result, dim, num_devices: (
                not bounds.partitions_inside_a_tile(source, result, dim, num_devices)
            ),
        ],
        predictor=predictions.partition_with_padding,
    ),
    _finding(
        "async-gather-of-small-tiles",
        ops=GATHERS,
        reason="all_gather_async counts a tensor's size in full tiles, and so leaves out some small ones",
        when=[
            lambda tile, api: tile != FULL_TILE and api == "async",
            lambda source, dim: not bounds.is_padded(source, dim),
        ],
        predictor=predictions.gather_with_short_strides,
    ),
    _finding(
        "fused-gather-of-a-padded-dim",
        ops=["all_gather_matmul"],
        reason="all_gather_matmul gathers the padding of a dim that ends inside a tile",
        when=[lambda shape, num_devices: shape[-1] % TILE and num_devices > 2],
        predictor=None,
        strays=".*just past the room for .*an output",
    ),
    _finding(
        "fused-scatter-inside-a-tile",
        ops=["matmul_reduce_scatter"],
        reason="matmul_reduce_scatter gives wrong sums when a device's slice is not whole tiles",
        when=[lambda out_features, num_devices: out_features % (TILE * num_devices)],
        predictor=None,
        symptom="the sum",
        strays=".*just past the room for a buffer",
    ),
    # These two write outside the output, which is left with whatever was in its memory.
    _finding(
        "broadcast-ignores-output-memory",
        ops=["broadcast"],
        reason="broadcast writes its output as if it were placed like its input",
        when=[bounds.is_placed_otherwise],
        predictor=None,
        strays=".*",
    ),
    _finding(
        "all-broadcast-ignores-output-sharding",
        ops=["all_broadcast"],
        reason="all_broadcast writes its output as if it were sharded like its input",
        when=[lambda memory_layout: memory_layout in SHARDED, bounds.is_placed_otherwise],
        predictor=None,
        strays=".*",
    ),
    _finding(
        "composite-reduce-scatter-from-l1",
        ops=["reduce_scatter"],
        reason="a composite reduce_scatter of a tensor in L1 gives wrong sums under fast dispatch",
        when=[lambda memory: memory == Memory("l1", "interleaved"), bounds.may_be_composite],
        predictor=None,
        symptom="the sum has wrong values",
        targets=["hardware", FAST_SIMULATOR],
        intermittent=True,
    ),
]
