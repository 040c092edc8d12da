"""The fields by which a model sets up the matmul of a fused op: its weight's dtype, and its two configs.

`matmul_config` holds the sizes of ttnn's 2D multicast program config, under ttnn's names and in tiles. The grid follows
from them, since the product has only so many shares. With `auto`, the op works out a config for itself.
"""

import re
from math import ceil
from types import ModuleType
from typing import Any

from cclsweep.cases.field import Field
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.space.rules import invalid

_REQUIRED_SIZES = ("per_core_M", "per_core_N", "in0_block_w")
_SIZES = (*_REQUIRED_SIZES, "out_block_h", "out_block_w", "out_subblock_h", "out_subblock_w")
_FIDELITIES = {"lofi": "LoFi", "hifi2": "HiFi2", "hifi3": "HiFi3", "hifi4": "HiFi4"}
_WEIGHT_DTYPES = ("bfloat16", "bfloat8_b", "bfloat4_b", "float32")


def parse_matmul_config(value: object) -> str:
    """Returns a config's sizes as text, less any that is at ttnn's default. It may be a dict, or have = for :.

    >>> parse_matmul_config({"in0_block_w": 2, "per_core_M": 1, "per_core_N": 4, "out_block_w": 4})
    'per_core_M:1,per_core_N:4,in0_block_w:2'
    """
    text = re.sub(r"""[\s'"{}]""", "", str(value)).lower()
    if text == "auto":
        return text
    names = {name.lower(): name for name in _SIZES}
    given = {}
    for part in re.split("[,;]", text):
        setting = re.fullmatch(r"(\w+)[:=]([1-9][0-9]{0,3})", part)
        if not setting or setting[1] not in names or names[setting[1]] in given:
            raise SweepError(
                f"{part[:60]!r} is not a size of a matmul. Give each once, as NAME:TILES: {', '.join(_SIZES)}"
            )
        given[names[setting[1]]] = int(setting[2])
    if not given.keys() >= set(_REQUIRED_SIZES):
        raise SweepError("a matmul config needs three sizes at least, such as per_core_M:1,per_core_N:4,in0_block_w:2")
    defaults = _default_sizes(given)
    return ",".join(f"{name}:{given[name]}" for name in _SIZES if name in given and given[name] != defaults.get(name))


def _default_sizes(given: dict[str, int]) -> dict[str, int]:
    blocks = {"out_block_h": given["per_core_M"], "out_block_w": given["per_core_N"]}
    return blocks | {"out_subblock_h": 1, "out_subblock_w": 1}


def sizes_of(matmul_config: str) -> dict[str, int]:
    """Returns all the sizes of a config that is not `auto`."""
    given = {name: int(size) for name, size in re.findall(r"(\w+):(\d+)", matmul_config)}
    return given | {name: size for name, size in _default_sizes(given).items() if name not in given}


def cores_of(matmul_config: str, shape: Shape, out_features: int) -> tuple[int, int]:
    """Returns the columns and rows of cores that a config shares the product among."""
    sizes = sizes_of(matmul_config)
    rows = shape[-2] if len(shape) > 1 else 1
    return ceil(out_features / (TILE * sizes["per_core_N"])), ceil(rows / (TILE * sizes["per_core_M"]))


def given_program_config(ttnn: Any, matmul_config: str, shape: Shape, out_features: int) -> Any:
    columns, rows = cores_of(matmul_config, shape, out_features)
    cores = ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(columns - 1, rows - 1))
    return ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        allowed_worker_cores=ttnn.CoreRangeSet([cores]),
        compute_with_storage_grid_size=ttnn.CoreCoord(columns, rows),
        **sizes_of(matmul_config),
        transpose_mcast=False,
        fuse_batch=False,
    )


def compute_config(ttnn: Any, math_fidelity: str, fp32_accumulate: bool | str, packer_l1_acc: bool | str) -> Any:
    """Returns the matmul's compute config, or None if the case leaves all of it to ttnn."""
    if math_fidelity == fp32_accumulate == packer_l1_acc == "auto":
        return None
    fidelity = getattr(ttnn.MathFidelity, _FIDELITIES.get(math_fidelity, "HiFi4"))
    flags = {"fp32_dest_acc_en": fp32_accumulate, "packer_l1_acc": packer_l1_acc}
    given = {name: flag for name, flag in flags.items() if flag != "auto"}
    return ttnn.WormholeComputeKernelConfig(math_fidelity=fidelity, **given)


def is_given(matmul_config: str) -> bool:
    return matmul_config != "auto"


def has_several_blocks(matmul_config: str) -> bool:
    """Returns whether a core works out its share in more than one block."""
    sizes = sizes_of(matmul_config)
    return sizes["out_block_h"] * sizes["out_block_w"] < sizes["per_core_M"] * sizes["per_core_N"]


def _blocks_do_not_nest(matmul_config: str, shape: Shape) -> bool:
    sizes = sizes_of(matmul_config)
    wholes_and_parts = [
        (ceil(shape[-1] / TILE), sizes["in0_block_w"]),
        (sizes["per_core_M"], sizes["out_block_h"]),
        (sizes["per_core_N"], sizes["out_block_w"]),
        (sizes["out_block_h"], sizes["out_subblock_h"]),
        (sizes["out_block_w"], sizes["out_subblock_w"]),
    ]
    return any(whole % part for whole, part in wholes_and_parts)


def _overflows_registers(matmul_config: str, fp32_accumulate: bool | str) -> bool:
    sizes = sizes_of(matmul_config)
    return sizes["out_subblock_h"] * sizes["out_subblock_w"] > (4 if fp32_accumulate is True else 8)


def _takes_too_many_cores(matmul_config: str, shape: Shape, out_features: int, machine: Machine) -> bool:
    columns, rows = cores_of(matmul_config, shape, out_features)
    return columns > machine.cores[0] or rows >= machine.cores[1]


def _configs(st: ModuleType, shape: Shape, out_features: int) -> object:
    """Returns a strategy that half of the time shares the product among up to 4x2 cores."""
    share = {"per_core_M": ceil(shape[-2] / (2 * TILE)), "per_core_N": ceil(out_features / (4 * TILE))}
    subblock = max(size for size in range(1, 5) if share["per_core_N"] % size == 0)
    return st.sampled_from(["auto", share | {"in0_block_w": 1, "out_subblock_w": subblock}])


WEIGHT_DTYPE = Field(
    "weight_dtype",
    help="The dtype of a fused op's weight. By default it is the input's.",
    choices=_WEIGHT_DTYPES,
    strategy=lambda st: st.sampled_from([None, None, *_WEIGHT_DTYPES]),
)
MATH_FIDELITY = Field(
    "math_fidelity",
    help=(
        "The fidelity of a fused op's matmul. If it, `fp32_accumulate` and `packer_l1_acc` are all `auto`, a matmul "
        "that can do without a compute config is given none. Otherwise `auto` is `hifi4`. The products are exact "
        "under each."
    ),
    default="auto",
    choices=["auto", *_FIDELITIES],
)
PACKER_L1_ACC = Field(
    "packer_l1_acc",
    help="Whether a fused op's matmul adds its partial sums in L1. In a compute config, `auto` is `false`.",
    default="auto",
    choices=["auto", False, True],
)
MATMUL_SETTINGS = [
    WEIGHT_DTYPE,
    Field(
        "matmul_config",
        help=(
            "The sizes of a MatmulMultiCoreReuseMultiCastProgramConfig, in tiles, such as "
            "`per_core_M:1,per_core_N:2,in0_block_w:2`. Those three must be given. `out_block_h` and `out_block_w` "
            "default to a core's whole share, and `out_subblock_h` and `out_subblock_w` to 1. The matmul takes as many "
            "cores as the product has shares, and the output must be interleaved. With `auto`, the op chooses."
        ),
        default="auto",
        parse=parse_matmul_config,
        strategy=_configs,
        rules=[
            invalid(
                "each block of the matmul must divide what holds it, and in0_block_w the input's width",
                when=[is_given, _blocks_do_not_nest],
            ),
            invalid(
                "a subblock of the matmul holds up to 8 tiles, or 4 with fp32_accumulate",
                when=[is_given, _overflows_registers],
            ),
            invalid(
                "the matmul must fit on the chip, and leave a row of cores for the collective",
                when=[is_given, _takes_too_many_cores],
            ),
            invalid(
                "a matmul_config needs an interleaved output",
                when=[is_given, lambda out_memory_layout: out_memory_layout != "interleaved"],
            ),
        ],
    ),
    MATH_FIDELITY,
    PACKER_L1_ACC,
]
