"""Reading MLIR in the TTNN dialect, as tt-mlir and tt-xla print it.

Three kinds of line matter, and each is found by a pattern, with no parser of the whole language:

    #layout = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<1x2x!ttcore.tile<32x32, bf16>, #dram>, ...>
    ttcore.device @default_device = <..., meshShape = 2x4, ...>
    %1 = "ttnn.all_gather"(%0) <{all_gather_dim = 1 : si32}> : (tensor<32x64xbf16, #layout>) -> tensor<32x256x...>

Types are those of one device. A dump may hold several modules, each of which defines its aliases and its mesh anew, so
an op takes the latest definitions above it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TextIO

from cclsweep.cases.tensors import FULL_TILE, Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import (
    Call,
    Trace,
    arguments_of,
    entry_point_named,
    is_collective,
    parse_recorded,
    parse_tensor,
)
from cclsweep.importers.memory_configs import COMMON_SIDE, ShardSpec, first_cores, grid_in, parse_memory
from cclsweep.importers.streams import lines_of

_LOOKS_LIKE_MLIR = re.compile(
    r"^[ \t]*(#[\w.]+ *= *(#tt|loc\(|affine_map)|(builtin\.)?module (@|attributes |\{)|func\.func )"
    r'|= "ttnn\.\w+"\(',
    re.MULTILINE,
)
_ALIAS = re.compile(r"\s*(?P<name>#[\w.]+)\s*=\s*(?P<value>#ttnn\.(?:ttnn_layout|buffer_type)<.*>)")
_MESH = re.compile(r"meshShape = (\d+x\d+)|mesh_shape (\d+x\d+)|meshes<\[<\"\w+\" = (\d+x\d+)>\]")
_ARCH = re.compile(r"arch = <(\w+)>")
_OP = re.compile(r'=\s*"?(?P<dialect>ttnn|ttir|stablehlo|vhlo)\.(?P<name>\w+)')
_ENDS_WITH_RESULT = re.compile(r"\)\s*->.*[^,\s]$")
_SIGNATURE = re.compile(r":\s*\((?P<inputs>\s*tensor<.*?)\)\s*->\s*(?P<outputs>\(?\s*tensor<.*)")
# A value has one of four forms: array<i64: 0, 2>, #ttcore.topology<ring>, <ring> or 3.
_ATTRIBUTE = re.compile(r"(\w+)\s*=\s*(?:array<i\d+:([^>]*)>|#[\w.]*<([^>]*)>|<(\w+)>|([\w-]+))")
_LAYOUT = re.compile(
    r"""
    <(?P<grid_rows>\d{1,4})x(?P<grid_columns>\d{1,4}) (?P<grid_map>.*?)
    memref<(?P<shard_height>\d{1,9})x(?P<shard_width>\d{1,9})x
        (?: !\w+\.tile<(?P<tile>\d+x\d+),\s*(?P<tiled_dtype>\w+)> | (?P<plain_dtype>\w+) ),\s*
        \#ttnn\.buffer_type<(?P<buffer>\w+)>\s*>
    (?: ,\s*<?(?P<memory_layout>interleaved|single_bank|\w+_sharded) )?
    (?: .*core_ranges\s*=(?P<core_ranges>[^]]*) )?
    """,
    re.VERBOSE,
)
_DTYPES = {
    "bf16": "bfloat16",
    "f32": "float32",
    "bfp_bf8": "bfloat8_b",
    "bfp_bf4": "bfloat4_b",
    "si32": "int32",
    "i32": "int32",
    "u8": "uint8",
    "ui8": "uint8",
    "u16": "uint16",
    "ui16": "uint16",
    "u32": "uint32",
    "ui32": "uint32",
}
_EARLIER_DIALECTS = {"ttir": "TTIR", "stablehlo": "StableHLO", "vhlo": "StableHLO"}

_MAX_OP_CHARACTERS = 2**14
_MAX_OP_LINES = 20
_MAX_ALIASES = 200_000


def is_mlir(start: str) -> bool:
    return bool(_LOOKS_LIKE_MLIR.search(start))


def read_mlir(file: TextIO) -> Trace:
    """Returns the collectives in some modules. Each counts once for each time that it is written."""
    reader = _Reader()
    dialects = set()
    # The cache lasts for one file, since the answer depends on the project's ops.
    names_collective = lru_cache(1024)(is_collective)
    lines = enumerate((line[:_MAX_OP_CHARACTERS].strip() for line in lines_of(file)), start=1)
    for number, line in lines:
        if line.startswith("//"):
            continue
        reader.read_definitions(line)
        op = _OP.search(line)
        if not op:
            continue
        dialects.add(op["dialect"])
        if op["dialect"] == "ttnn" and (names_collective(op["name"]) or "num_links" in line):
            reader.add_op(f"ttnn.{op['name']}", _whole_op(line, lines), f"line {number}")

    if dialects and "ttnn" not in dialects:
        raise SweepError(
            f"it is MLIR in the {_EARLIER_DIALECTS[min(dialects)]} dialect, which has no layouts yet. "
            "Import the compiler's last stage, which is in the TTNN dialect"
        )
    return reader.trace


def _whole_op(first_line: str, later_lines: Iterator[tuple[int, str]]) -> str:
    """Returns an op up to its result, which is on a later line if a person has wrapped it."""
    text = first_line
    if not _ENDS_WITH_RESULT.search(text):
        for _, line in islice(later_lines, _MAX_OP_LINES):
            text += f" {line}"
            if _ENDS_WITH_RESULT.search(text):
                break
    return text


class _Reader:
    """The trace so far, and the definitions that are in force at the current line."""

    def __init__(self) -> None:
        self.trace = Trace()
        self._aliases: dict[str, str] = {}
        self._mesh: str | None = None
        self._in_const_eval = False

    def read_definitions(self, line: str) -> None:
        if alias := _ALIAS.match(line):
            if len(self._aliases) == _MAX_ALIASES:
                raise SweepError(f"it has more than {_MAX_ALIASES:,} layouts. Import one module at a time")
            self._aliases[alias["name"]] = self._expand_aliases(alias["value"])
        elif "func.func" in line:
            self._in_const_eval = "const_eval" in line.partition("(")[0]
        elif "mesh" in line and (mesh := _MESH.search(line)):
            self._mesh = "".join(mesh.groups(default=""))
        if not self.trace.arch and (arch := _ARCH.search(line)):
            self.trace.arch = arch[1]

    def add_op(self, name: str, text: str, place: str) -> None:
        try:
            call = self._call(name, text)
        except SweepError as error:
            self.trace.skip(name, error, place)
        else:
            self.trace.tally(call, place).calls += 1

    def _call(self, name: str, text: str) -> Call:
        entry_point = entry_point_named(name)
        signature = _SIGNATURE.search(text)
        if not signature:
            raise SweepError("it records no types")
        attributes = {key: "".join(forms) for key, *forms in _ATTRIBUTE.findall(text[: signature.start()])}
        assumed: tuple[str, ...] = ()
        if self._in_const_eval:
            assumed = ("a call that prepares a constant is counted, though it runs only as the model loads",)
        return Call(
            name,
            entry_point,
            inputs=self._tensors(signature["inputs"]),
            outputs=self._tensors(signature["outputs"]),
            arguments=arguments_of(attributes, entry_point.op),
            mesh=parse_recorded("mesh", self._mesh) if self._mesh else None,
            assumed=assumed,
        )

    def _tensors(self, types: str) -> tuple[TensorSpec, ...]:
        return tuple(_tensor(self._expand_aliases(text)) for text in types.split("tensor<")[1:])

    def _expand_aliases(self, text: str) -> str:
        expanded = re.sub(r"#[\w.]+", lambda name: self._aliases.get(name[0], name[0]), text)
        return expanded[:_MAX_OP_CHARACTERS]


def _tensor(text: str) -> TensorSpec:
    """Returns the tensor of a type such as `32x64xbf16, #ttnn.ttnn_layout<...>`."""
    layout = _LAYOUT.search(text)
    if not layout:
        raise SweepError("a tensor has no layout that can be read")
    sizes = re.match(r"(\d+x)+", text)
    dtype = layout["tiled_dtype"] or layout["plain_dtype"]
    return parse_tensor(
        shape=sizes[0].removesuffix("x") if sizes else None,
        dtype=_DTYPES.get(dtype, dtype),
        layout="tile" if layout["tile"] else "row_major",
        memory=_memory(layout),
        tile=layout["tile"] or FULL_TILE,
    )


def _memory(layout: re.Match[str]) -> Memory:
    rows = int(layout["grid_rows"])
    columns = int(layout["grid_columns"])
    if layout["core_ranges"]:
        grid = grid_in(layout["core_ranges"])
    elif layout["memory_layout"] == "block_sharded":
        grid = f"0,0-{columns - 1},{rows - 1}"
    else:
        # A grid of one row or one column is wrapped round the chip, by a map that says how wide that is.
        width = re.search(r"mod ([1-9]\d?)", layout["grid_map"])
        grid = first_cores(rows * columns, int(width[1]) if width else COMMON_SIDE)
    page_height, page_width = parse_recorded("tile", layout["tile"]) if layout["tile"] else (1, 1)
    shard_shape = (int(layout["shard_height"]) * page_height, int(layout["shard_width"]) * page_width)
    return parse_memory(layout["buffer"], layout["memory_layout"], ShardSpec(shard_shape, grid))
