"""Parsers turn a field's value, however it was spelled, into its one stored form."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.tensors import Shape
from cclsweep.errors import SweepError, nearest

MAX_TEXT, MAX_GRID_TEXT, MAX_SIZE = 200, 4000, 2**31 - 1
Parser = Callable[[Any], Any]

# Not 3.000, which is three thousand in much of the world.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,10}(\.0{1,2})?(e\+0\d)?", re.ASCII)
_CORNERS = r"(\d{1,3}),(\d{1,3})[-,](\d{1,3}),(\d{1,3})"
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")


def _text(value: Any, limit: int = MAX_TEXT) -> str:
    """Returns the value in lower case, with a word processor's dashes, spaces and multiplication signs made plain."""
    text = str(value)
    if len(text) > limit:
        raise SweepError(f"a value is longer than {limit} characters")
    text = unicodedata.normalize("NFKC", text).lower().replace("\u00d7", "x")
    return re.sub("[\u2010-\u2015\u2212]", "-", text).strip().strip("'\"\u2018\u2019\u201c\u201d").strip()


def _refuse(value: Any, expected: str) -> SweepError:
    return SweepError(f"{str(value)[:60]!r} is not {expected}")


def one_of(*choices: Any, **aliases: Any) -> Parser:
    """Returns a parser of the choices, each of which may also be spelled as an alias or as ttnn's enum."""
    return Choice(choices, {str(choice).lower(): choice for choice in choices} | aliases)


@dataclass(frozen=True, eq=False)
class Choice:
    """A choice parses one of a few values, from any of their spellings."""

    choices: tuple[Any, ...]
    spellings: dict[str, Any]

    def __call__(self, value: Any) -> Any:
        choices, spellings = self.choices, self.spellings
        text = re.sub(r"\.0+$", "", _text(value))
        # ttnn.bfloat16, DataType.BFLOAT16, DataType::BFLOAT16 and <DataType.BFLOAT16: 0> all end in the name.
        word = re.sub(r"^<?(?:[a-z_]\w*(?:\.|::))+|: \d+>$", "", text)
        word = re.sub(r"[\s-]+", "_", word) if word[:1].isalpha() else word
        for spelling in (_text(value), word):
            if spelling in spellings:
                return spellings[spelling]
        match = spellings[nearest(word, spellings, cutoff=0) or ""]
        listing = ", ".join(str(choice).lower() for choice in choices)
        raise _refuse(value, f"valid. The nearest valid value is '{str(match).lower()}'; choose from {listing}")


def whole_number(low: int, high: int, *words: str) -> Parser:
    """Returns a parser of the numbers from `low` to `high`, and of a few words such as "auto"."""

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


def parse_shape(value: Any) -> Shape:
    if type(value) is int:
        raise _refuse(value, "a shape. A list is many values: write [(1, 1, 32, 64)], or return a tuple")
    return _sizes(value, range(1, 9), "a shape: 1 to 8 positive sizes, such as (1, 1, 32, 64)")


def parse_shard_shape(value: Any) -> Shape:
    return _sizes(value, range(2, 3), "a shard shape: a height and a width, such as (32, 64)")


def parse_mesh(value: Any) -> str:
    rows, columns = _sizes(value, range(2, 3), "a mesh: rows and columns, such as 1x8")
    if rows * columns > 4096:
        raise _refuse(value, "a mesh of at most 4,096 devices")
    return f"{rows}x{columns}"


def parse_grid(value: Any) -> str:
    text = _text(value, MAX_GRID_TEXT)
    text = re.sub(r"corerange(set)?|corecoord|ttnn\.|[xy]\s*=|[\s()\[\]{}]", "", text)
    if not re.fullmatch(rf"{_CORNERS}([+,;]{_CORNERS})*", text, re.ASCII):
        raise _refuse(value, "a set of cores: corners as x,y-x,y, such as 0,0-7,3, or several such joined by +")
    return str(CoreSet.of(map(int, corners) for corners in re.findall(_CORNERS, text)))


def parse_cores_or_none(value: Any) -> str:
    return "none" if _text(value, MAX_GRID_TEXT) in ("none", "null") else parse_grid(value)


def parse_block(value: Any) -> str:
    size, at, offset = _text(value).partition("@")
    corner = re.fullmatch(r"[(\[]?\s*(\d{1,3})\s*,\s*(\d{1,3})\s*[)\]]?", offset.strip() if at else "0,0", re.ASCII)
    if not corner or not re.fullmatch(r"\d+\s*x\s*\d+\s*", size, re.ASCII):
        raise _refuse(value, "a block: rows by columns, and the row and column of its first chip, such as 2x4@0,0")
    return f"{parse_mesh(size)}@{int(corner[1])},{int(corner[2])}"
