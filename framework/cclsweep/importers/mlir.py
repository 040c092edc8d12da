"""This module reads MLIR in the TTNN dialect, as tt-mlir and tt-xla print it. Its types are those of one device."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TextIO

from cclsweep.cases.tensors import TILE, Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.calls import (
    COMMON_SIDE,
    Call,
    Trace,
    arguments_of,
    entry_named,
    first_cores,
    grid_in,
    is_collective,
    memory_of,
    parsed,
    tensor,
)
from cclsweep.importers.streams import lines_of

_START = re.compile(
    r"^[ \t]*(#[\w.]+ *= *(#tt|loc\(|affine_map)|(builtin\.)?module (@|attributes |\{)|func\.func )"
    r'|= "ttnn\.\w+"\(',
    re.M,
)
_ALIAS = re.compile(r"\s*(#[\w.]+)\s*=\s*(#ttnn\.(?:ttnn_layout|buffer_type)<.*>)")
_OP = re.compile(r'=\s*"?(ttnn|ttir|stablehlo|vhlo)\.(\w+)')
_MESH = re.compile(r"meshShape = (\d+x\d+)|mesh_shape (\d+x\d+)|meshes<\[<\"\w+\" = (\d+x\d+)>\]")
_SIGNATURE = re.compile(r":\s*\((?P<inputs>\s*tensor<.*?)\)\s*->\s*(?P<outputs>\(?\s*tensor<.*)")
_ATTRIBUTE = re.compile(r"(\w+)\s*=\s*(?:array<i\d+:([^>]*)>|#[\w.]*<([^>]*)>|<(\w+)>|([\w-]+))")
_LAYOUT = re.compile(
    r"<(?P<rows>\d{1,4})x(?P<columns>\d{1,4})(?P<map>.*?)memref<(?P<high>\d{1,9})x(?P<wide>\d{1,9})x"
    r"(?:!\w+\.tile<(?P<tile>\d+x\d+),\s*(?P<tiled>\w+)>|(?P<plain>\w+)),\s*#ttnn\.buffer_type<(?P<buffer>\w+)>\s*>"
    r"(?:,\s*<?(?P<layout>interleaved|single_bank|\w+_sharded))?(?:.*core_ranges\s*=(?P<cores>[^]]*))?"
)
_DTYPES = {
    **{"bf16": "bfloat16", "f32": "float32", "bfp_bf8": "bfloat8_b", "bfp_bf4": "bfloat4_b"},
    **dict.fromkeys(("si32", "i32"), "int32"),
    **{f"{prefix}{bits}": f"uint{bits}" for prefix in ("u", "ui") for bits in (8, 16, 32)},
}
_DIALECTS = {"ttir": "TTIR", "stablehlo": "StableHLO", "vhlo": "StableHLO"}
_LONGEST_OP, _MOST_LINES_OF_OP, _MOST_ALIASES = 2**14, 20, 200_000


def is_mlir(start: str) -> bool:
    return bool(_START.search(start))


class _Reader:
    """A reader holds what earlier lines have said. A dump may have several modules, and each redefines the names."""

    def __init__(self) -> None:
        self.trace = Trace()
        self._aliases: dict[str, str] = {}
        self._mesh: str | None = None
        self._is_constant = False

    def note(self, line: str) -> None:
        if alias := _ALIAS.match(line):
            if len(self._aliases) == _MOST_ALIASES:
                raise SweepError(f"it has more than {_MOST_ALIASES:,} layouts. Import one module at a time")
            self._aliases[alias[1]] = self._spelled_out(alias[2])
        elif "func.func" in line:
            self._is_constant = "const_eval" in line.partition("(")[0]
        elif "mesh" in line and (mesh := _MESH.search(line)):
            self._mesh = next(filter(None, mesh.groups()))
        if not self.trace.arch and (arch := re.search(r"arch = <(\w+)>", line)):
            self.trace.arch = arch[1]

    def add(self, name: str, text: str, place: str) -> None:
        try:
            call = self._call(name, text)
        except SweepError as error:
            self.trace.skipped[self.trace.reason(name, error, place)] += 1
        else:
            self.trace.tally(call, place).calls += 1

    def _spelled_out(self, text: str) -> str:
        return re.sub(r"#[\w.]+", lambda name: self._aliases.get(name[0], name[0]), text)[:_LONGEST_OP]

    def _call(self, name: str, text: str) -> Call:
        entry, signature = entry_named(name), _SIGNATURE.search(text)
        if not signature:
            raise SweepError("it records no types")
        attributes = {key: "".join(forms) for key, *forms in _ATTRIBUTE.findall(text[: signature.start()])}
        inputs, outputs = (
            tuple(_tensor(self._spelled_out(each)) for each in signature[side].split("tensor<")[1:])
            for side in ("inputs", "outputs")
        )
        return Call(
            *(name, entry, inputs, outputs, arguments_of(attributes, entry.op)),
            mesh=self._mesh and parsed("mesh", self._mesh),
            assumed=("a call that prepares a constant is counted, though it runs only as the model loads",)
            * self._is_constant,
        )


def read_mlir(file: TextIO) -> Trace:
    """Returns the collectives in some modules. Each counts once for each time that it is written."""
    reader, dialects, is_wanted = _Reader(), set(), lru_cache(1024)(is_collective)
    lines = ((number, line[:_LONGEST_OP].strip()) for number, line in enumerate(lines_of(file), 1))
    for number, line in lines:
        if line.startswith("//"):
            continue
        reader.note(line)
        if op := _OP.search(line):
            dialects.add(op[1])
            if op[1] == "ttnn" and (is_wanted(op[2]) or "num_links" in line):
                reader.add(f"ttnn.{op[2]}", _whole_op(line, lines), f"line {number}")
    if dialects and "ttnn" not in dialects:
        raise SweepError(
            f"it is MLIR in the {_DIALECTS[min(dialects)]} dialect, which has no layouts yet. "
            "Import the compiler's last stage, which is in the TTNN dialect"
        )
    return reader.trace


def _whole_op(text: str, lines: Iterator[tuple[int, str]]) -> str:
    """Returns an op up to its result, which is on a later line if a person has wrapped it."""
    rest = islice(lines, _MOST_LINES_OF_OP)
    while not re.search(r"\)\s*->.*[^,\s]$", text) and (line := next(rest, None)):
        text = f"{text} {line[1]}"
    return text


def _tensor(text: str) -> TensorSpec:
    shape, layout = re.match(r"(\d+x)*", text), _LAYOUT.search(text)
    if not layout:
        raise SweepError("a tensor has no layout that can be read")
    if layout["tile"] not in (None, f"{TILE}x{TILE}"):
        raise SweepError(f"cclsweep has no tiles of {layout['tile']}")
    element = layout["tiled"] or layout["plain"]
    sizes = shape[0].removesuffix("x") if shape else ""
    return tensor(sizes, _DTYPES.get(element, element), "tile" if layout["tile"] else "row_major", _memory(layout))


def _memory(layout: re.Match[str]) -> Memory:
    rows, columns, unit = int(layout["rows"]), int(layout["columns"]), TILE if layout["tile"] else 1
    if layout["cores"]:
        grid = grid_in(layout["cores"])
    elif layout["layout"] == "block_sharded":
        grid = f"0,0-{columns - 1},{rows - 1}"
    else:
        # A grid of one row or one column is wrapped round the chip, by a map that says how wide that is.
        width = re.search(r"mod ([1-9]\d?)", layout["map"])
        grid = first_cores(rows * columns, int(width[1]) if width else COMMON_SIDE)
    shard = int(layout["high"]) * unit, int(layout["wide"]) * unit
    return memory_of(layout["buffer"], layout["layout"], shard, grid)
