"""The field by which a model sets up ttnn's minimal matmul, and the sizes that an op chooses where it is `auto`.

`minimal_config` holds a MinimalMatmulConfig: the sizes of its blocks, under ttnn's names and in tiles, and its grid.
The matmul takes that rectangle of cores at the top left of the chip. Each works out its share of the product a block at
a time, from blocks of the input that are K_block_size wide.
"""

import re
from math import ceil
from types import ModuleType
from typing import Any, NamedTuple

from cclsweep.cases.field import Field
from cclsweep.cases.tensors import TILE, Shape
from cclsweep.errors import SweepError
from cclsweep.machines.machine import Machine
from cclsweep.ops.shared import rows_and_columns
from cclsweep.space.rules import invalid

_BLOCKS = ("M_block_size", "K_block_size", "N_block_size")
_SUBBLOCKS = ("subblock_h", "subblock_w")
_EXAMPLE = "M_block_size:4,K_block_size:4,N_block_size:6,grid:8x4"
_LARGEST_BLOCK = 4


class Blocking(NamedTuple):
    """A minimal matmul's config. The sizes are in tiles."""

    m: int
    k: int
    n: int
    columns: int
    rows: int
    subblock_h: int = 1
    subblock_w: int = 1

    def for_ttnn(self, ttnn: Any) -> Any:
        return ttnn.MinimalMatmulConfig(
            M_block_size=self.m,
            K_block_size=self.k,
            N_block_size=self.n,
            subblock_h=self.subblock_h,
            subblock_w=self.subblock_w,
            compute_with_storage_grid_size=ttnn.CoreCoord(self.columns, self.rows),
        )


def parse_minimal_config(value: object) -> str:
    """Returns a config as text, less any subblock of 1. It may be a dict, have = for :, or be as a trace prints it.

    >>> parse_minimal_config({"grid": "8x4", "M_block_size": 2, "K_block_size": 1, "N_block_size": 4, "subblock_h": 1})
    'M_block_size:2,K_block_size:1,N_block_size:4,grid:8x4'
    """
    text = re.sub(r"""[\s'"{}()]|(type\W+)?minimalmatmulconfig\W*""", "", str(value).lower())
    if text == "auto":
        return text
    text = re.sub(r"compute_with_storage_grid_size\D+(\d+)\D+(\d+)", r"grid:\1x\2", text)

    names = {name.lower(): name for name in (*_BLOCKS, *_SUBBLOCKS, "grid")}
    given = {}
    for part in filter(None, re.split("[,;]", text)):
        name, _, size = part.replace("=", ":").partition(":")
        form = r"[1-9]\d?x[1-9]\d?" if name == "grid" else r"[1-9]\d{0,3}"
        if name not in names or names[name] in given or not re.fullmatch(form, size, re.ASCII):
            raise SweepError(
                f"{part[:60]!r} is no part of a minimal matmul's config. Give each once, as in {_EXAMPLE},subblock_w:2"
            )
        given[names[name]] = size
    if not given.keys() >= {*_BLOCKS, "grid"}:
        raise SweepError(f"a minimal matmul's config needs its three blocks and its grid, such as {_EXAMPLE}")

    kept = [*_BLOCKS, *(name for name in _SUBBLOCKS if given.get(name, "1") != "1"), "grid"]
    return ",".join(f"{name}:{given[name]}" for name in kept)


def given_blocking(minimal_config: str) -> Blocking:
    """Returns the sizes of a config that is not `auto`."""
    given = dict(part.split(":") for part in minimal_config.split(","))
    m, k, n, subblock_h, subblock_w = (int(given.get(name, 1)) for name in (*_BLOCKS, *_SUBBLOCKS))
    columns, rows = rows_and_columns(given["grid"])
    return Blocking(m, k, n, columns, rows, subblock_h, subblock_w)


def tiles_in(size: int) -> int:
    return ceil(size / TILE)


def cores_for(tiles: int, fewest: int, most: int) -> int:
    """Returns how many cores share so many tiles. Each gets two or more if it can, and none is left idle."""
    share = max(2, ceil(tiles / most))
    return max(fewest, ceil(tiles / share))


def block_of(tiles: int, cores: int) -> int:
    """Returns the size of a block, along a side of so many tiles that some cores share."""
    return min(ceil(tiles / cores), _LARGEST_BLOCK)


def inner_block(shape: Shape) -> int:
    """Returns a K_block_size that divides a device's input, into two blocks or more if it can."""
    tiles = tiles_in(shape[-1])
    return max(size for size in range(1, _LARGEST_BLOCK + 1) if size == 1 or (tiles % size == 0 and size < tiles))


def _is_given(minimal_config: str) -> bool:
    return minimal_config != "auto"


def _subblocks_do_not_divide(minimal_config: str) -> bool:
    blocking = given_blocking(minimal_config)
    return bool(blocking.m % blocking.subblock_h or blocking.n % blocking.subblock_w)


def _overflows_registers(minimal_config: str, fp32_accumulate: bool | str) -> bool:
    blocking = given_blocking(minimal_config)
    return blocking.subblock_h * blocking.subblock_w > (4 if fp32_accumulate is True else 8)


def _grid_does_not_fit(minimal_config: str, machine: Machine) -> bool:
    blocking = given_blocking(minimal_config)
    wide, high = machine.cores
    return not (2 <= blocking.columns <= wide and 2 <= blocking.rows < high)


def _configs(st: ModuleType) -> object:
    sizes = {"M_block_size": st.integers(1, 3), "K_block_size": st.just(1), "N_block_size": st.integers(1, 3)}
    return st.one_of(st.just("auto"), st.fixed_dictionaries({**sizes, "grid": st.just("4x4")}))


MINIMAL_CONFIG = Field(
    "minimal_config",
    help=(
        f"The matmul's MinimalMatmulConfig, in tiles, such as `{_EXAMPLE}`. The grid is the cores across and down. "
        "`subblock_h` and `subblock_w` are 1 unless they are given. With `auto`, the op chooses them all."
    ),
    default="auto",
    parse=parse_minimal_config,
    aliases=["config"],
    strategy=_configs,
    rules=[
        invalid("each subblock of the matmul must divide its block", when=[_is_given, _subblocks_do_not_divide]),
        invalid(
            "a subblock of the matmul holds up to 8 tiles, or 4 with fp32_accumulate",
            when=[_is_given, _overflows_registers],
        ),
        invalid(
            "the matmul's grid must be 2x2 or more, fit on the chip, and leave a row of cores for the collective",
            when=[_is_given, _grid_does_not_fit],
        ),
    ],
)
