"""The fields of a collective case, and the one place where their values are read, however they were spelled."""

import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

from cclsweep.ccl.op import all_ops
from cclsweep.ccl.tensors import ELEMENT_BYTES, SHARDED, Shape, grid_text
from cclsweep.errors import SweepError, nearest

MAX_TEXT, MAX_SIZE = 200, 2**31 - 1
Parser = Callable[[Any], Any]

# Not 3.000, which is three thousand in much of the world.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,10}(\.0{1,2})?(e\+0\d)?", re.ASCII)
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


def _text(value: Any) -> str:
    """Lower case, with a word processor's dashes, spaces and multiplication signs made plain."""
    text = str(value)
    if len(text) > MAX_TEXT:
        raise SweepError(f"a value is longer than {MAX_TEXT} characters")
    text = unicodedata.normalize("NFKC", text).lower().replace("\u00d7", "x")
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip().strip("'\"\u2018\u2019\u201c\u201d").strip()


def _refuse(value: Any, expected: str) -> SweepError:
    return SweepError(f"{str(value)[:60]!r} is not {expected}")


def _choice(*choices: Any, **aliases: Any) -> Parser:
    spellings = {str(choice).lower(): choice for choice in choices} | aliases

    def parse(value: Any) -> Any:
        text = re.sub(r"\.0+$", "", _text(value))
        # ttnn.bfloat16, DataType.BFLOAT16, DataType::BFLOAT16 and <DataType.BFLOAT16: 0> all end in the name.
        word = re.sub(r"^<?(?:[a-z_]\w*(?:\.|::))+|: \d+>$", "", text)
        word = re.sub(r"[\s-]+", "_", word) if word[:1].isalpha() else word
        if word in spellings:
            return spellings[word]
        match = spellings[nearest(word, spellings, cutoff=0) or ""]
        listing = ", ".join(str(choice).lower() for choice in choices)
        raise _refuse(value, f"valid. The nearest valid value is '{str(match).lower()}'; choose from {listing}")

    return parse


def _integer(low: int, high: int, *words: str) -> Parser:
    def parse(value: Any) -> int | str:
        text = _text(value)
        if text in words:
            return text
        if _WHOLE_NUMBER.fullmatch(text) and low <= int(float(text)) <= high:
            return int(float(text))
        number = re.match(r"-?\d{1,10}", text, re.ASCII)
        match = min(high, max(low, int(number[0]))) if number else nearest(text, words)
        expected = " or ".join([*words, f"a whole number from {low} to {high:,}"])
        raise _refuse(value, expected + ("" if match is None else f". The nearest valid value is '{match}'"))

    return parse


def _sizes(value: Any, counts: range, expected: str) -> Shape:
    if type(value) is tuple and all(type(size) is int for size in value):
        sizes = value
    else:
        text = re.sub(r"^(?:[a-z_][\w.]*)?[(\[]+|,?\s*[)\]]+$", "", _text(value)).strip()
        parts = re.split(r"\s*[,x*;]\s*|\s+", text)
        # In 32,1,024 or 1x1,024 a comma groups thousands.
        if any(re.match(r"0\d", part) for part in parts) or ("x" in text and _THOUSANDS.search(text)):
            raise _refuse(value, f"clear: write each size with no thousands separator. Expected {expected}")
        if not all(_WHOLE_NUMBER.fullmatch(part) for part in parts):
            raise _refuse(value, expected)
        sizes = tuple(int(float(part)) for part in parts)
    if len(sizes) not in counts or not all(1 <= size <= MAX_SIZE for size in sizes):
        raise _refuse(value, expected)
    return sizes


def _shape(value: Any) -> Shape:
    if type(value) is int:
        raise _refuse(value, "a shape. A list is many values: write [(1, 1, 32, 64)], or return a tuple")
    return _sizes(value, range(2, 6), "a shape: 2 to 5 positive sizes, such as (1, 1, 32, 64)")


def _shard_shape(value: Any) -> Shape:
    return _sizes(value, range(2, 3), "a shard shape: a height and a width, such as (32, 64)")


def _mesh(value: Any) -> str:
    rows, columns = _sizes(value, range(2, 3), "a mesh: rows and columns, such as 1x8")
    if rows * columns > 4096:
        raise _refuse(value, "a mesh of at most 4,096 devices")
    return f"{rows}x{columns}"


def _grid(value: Any) -> str:
    text = re.sub(r"corerange(set)?|corecoord|ttnn\.|[xy]\s*=|[\s()\[\]{}]", "", _text(value))
    match = re.fullmatch(r"(\d{1,3}),(\d{1,3})[-,](\d{1,3}),(\d{1,3})", text, re.ASCII)
    if not match:
        raise _refuse(value, "a shard grid: one rectangle's corner cores as x,y-x,y, such as 0,0-7,3")
    x0, y0, x1, y1 = map(int, match.groups())
    if x0 > x1 or y0 > y1:
        proper = grid_text(min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1))
        raise _refuse(value, f"in order: the lower corner comes first. The nearest valid value is '{proper}'")
    return grid_text(x0, y0, x1, y1)


_flag = _choice(False, True, yes=True, no=False, y=True, n=False, **{"1": True, "0": False})
_buffer = _choice("dram", "l1", dram_memory_config="dram", l1_memory_config="l1")
_memory_layout = _choice("interleaved", "single_bank", *SHARDED, **{f"{name}_sharded": name for name in SHARDED})
_dim = _integer(-16, 16)
_position = _integer(-4096, 4096)

PARSERS: dict[str, Parser] = {
    "op": lambda value: _choice(*all_ops())(value),
    "mesh": _mesh,
    "cluster_axis": _choice("none", 0, 1, null="none"),
    "topology": _choice("ring", "line", linear="line"),
    "fabric": _choice("1d", "1d_ring", "2d", fabric_1d="1d", fabric_1d_ring="1d_ring", fabric_2d="2d"),
    "num_links": _integer(1, 64, "auto"),
    "api": _choice("public", "async"),
    "shape": _shape,
    "dim": _dim,
    "concat_dim": _dim,
    "sender": _position,
    "receiver": _position,
    "layout": _choice("tile", "row_major", tile_layout="tile", row_major_layout="row_major", rowmajor="row_major"),
    "dtype": _choice(*ELEMENT_BYTES, bf16="bfloat16", bfp8="bfloat8_b", bfp4="bfloat4_b", fp32="float32"),
    "buffer": _buffer,
    "memory_layout": _memory_layout,
    "shard_shape": _shard_shape,
    "shard_grid": _grid,
    "orientation": _choice("row", "col", row_major="row", col_major="col", column="col"),
    "out_buffer": _buffer,
    "out_memory_layout": _memory_layout,
    "out_shard_shape": _shard_shape,
    "out_shard_grid": _grid,
    "iterations": _integer(1, 100_000),
    "reuse_buffers": _flag,
    "trace": _flag,
}
parse_device_count = _integer(1, 4096)

# None: worked out from the other fields. These are part of every id, and so can never change.
DEFAULTS: Mapping[str, Any] = dict.fromkeys(PARSERS) | {
    "cluster_axis": "none",
    "num_links": "auto",
    "dim": -1,
    "sender": 0,
    "receiver": -1,
    "layout": "tile",
    "dtype": "bfloat16",
    "memory_layout": "interleaved",
    "orientation": "row",
    "iterations": 1,
    "reuse_buffers": False,
    "trace": False,
}
REQUIRED = ("op", "shape")


def parse_field(name: str, value: Any) -> Any:
    """The value in its one stored form. None means the default; a name that is no field keeps its value."""
    if name not in PARSERS:
        return value
    return DEFAULTS[name] if value is None and name not in REQUIRED else PARSERS[name](value)
