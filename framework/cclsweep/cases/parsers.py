"""Parsers turn a field's value, however it was spelled, into its one stored form.

A value may come from a suite, a command line, a spreadsheet or ttnn's own printing: `(32, 64)`, `32x64` and
`Shape([32, 64])` are one shape. Ids are made from the stored form, so what a parser returns for a spelling may never
change. Every parser accepts its own result, and refuses what is ambiguous with a SweepError that says what to write.
"""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

from cclsweep.cases.cores import CoreSet
from cclsweep.cases.tensors import REPLICATE, TILES, Mapper, Shape
from cclsweep.errors import SweepError, nearest
from cclsweep.space.formula import Value

Parser = Callable[[Value], Value]

_MAX_TEXT = 200
_MAX_GRID_TEXT = 4000
_MAX_SIZE = 2**31 - 1
_MAX_DEVICES = 4096

# As a spreadsheet may write one: 3, 3.0 or 3e+00. Not 3.000, which is three thousand in much of the world.
_WHOLE_NUMBER = re.compile(r"[+-]?\d{1,10}(\.0{1,2})?(e\+0\d)?", re.ASCII)
_THOUSANDS = re.compile(r"\d{1,3}(,\d{3})+")
_CORNERS = r"(\d{1,3}),(\d{1,3})[-,](\d{1,3}),(\d{1,3})"
_DASHES = "[\u2010-\u2015\u2212]"
_QUOTES = "'\"\u2018\u2019\u201c\u201d"


def one_of(*choices: object, **aliases: object) -> Parser:
    """Returns a parser of the choices, each of which may also be spelled as an alias or as ttnn's enum.

    >>> one_of("ring", "line", linear="line")("ttnn.Topology.Linear")
    'line'
    """
    spellings = {str(choice).lower(): choice for choice in choices}
    return Choice(choices, spellings | aliases)


@dataclass(frozen=True, eq=False)
class Choice:
    """A parser of one of a few values, from any of their spellings."""

    choices: tuple[object, ...]
    spellings: dict[str, object]

    def __call__(self, value: object) -> Value:
        text = _plain_text(value)
        word = _bare_word(text)
        for spelling in (text, word):
            if spelling in self.spellings:
                return self.spellings[spelling]
        closest = self.spellings[nearest(word, self.spellings, cutoff=0) or ""]
        listing = ", ".join(str(choice).lower() for choice in self.choices)
        raise _is_not(value, f"valid. The nearest valid value is '{str(closest).lower()}'; choose from {listing}")


def _bare_word(text: str) -> str:
    """Returns a choice without what ttnn, a spreadsheet or a typist puts around it."""
    word = re.sub(r"\.0+$", "", text)
    # ttnn.bfloat16, DataType.BFLOAT16, DataType::BFLOAT16 and <DataType.BFLOAT16: 0> all end in the name.
    word = re.sub(r"^<?(?:[a-z_]\w*(?:\.|::))+|: \d+>$", "", word)
    if word[:1].isalpha():  # "row major" and "row-major", but not "-1"
        word = re.sub(r"[\s-]+", "_", word)
    return word


def whole_number(low: int, high: int, *words: str) -> Parser:
    """Returns a parser of the numbers from `low` to `high`, and of a few words such as "auto"."""

    def parse(value: object) -> int | str:
        text = _plain_text(value)
        if text in words:
            return text
        if _WHOLE_NUMBER.fullmatch(text) and low <= int(float(text)) <= high:
            return int(float(text))

        expected = " or ".join([*words, f"a whole number from {low} to {high:,}"])
        digits = re.match(r"-?\d{1,10}", text, re.ASCII)
        closest = min(high, max(low, int(digits[0]))) if digits else nearest(text, words)
        if closest is not None:
            expected += f". The nearest valid value is '{closest}'"
        raise _is_not(value, expected)

    return parse


def parse_shape(value: object) -> Shape:
    if type(value) is int:
        # An axis was given one shape where it takes a list of them.
        raise _is_not(value, "a shape. A list is many values: write [(1, 1, 32, 64)], or return a tuple")
    return _sizes(value, 1, 8, "a shape: 1 to 8 positive sizes, such as (1, 1, 32, 64)")


def parse_shard_shape(value: object) -> Shape:
    return _sizes(value, 1, 8, "a shard shape: a height and a width, such as (32, 64), or 1 to 8 sizes for nd shards")


def parse_tile(value: object) -> Shape:
    expected = "a tile: a height of 1, 2, 4, 8, 16 or 32, and a width of 16 or 32, such as (16, 32)"
    tile = _sizes(value, 2, 2, expected)
    if tile not in TILES:
        raise _is_not(value, expected)
    return tile


def parse_mapper(value: object) -> Mapper:
    """Returns a mesh mapper's placements. They may be written as ttnn prints them.

    >>> parse_mapper("['PlacementReplicate', 'PlacementShard(3)']"), parse_mapper((None, -1)), parse_mapper(2)
    ('replicate,3', 'replicate,-1', 2)
    """
    text = re.sub(r"""ttnn\.|placement(shard)?|[\s'"()\[\]]""", "", _plain_text(value))
    parts = re.split("[,;]", text.removesuffix(","))
    if len(parts) > 2 or not all(re.fullmatch(r"replicate|none|-?\d", part, re.ASCII) for part in parts):
        raise _is_not(
            value, "a mesh mapper: a dim or `replicate` for the whole mesh, or one for each axis, such as 2,3"
        )
    placements: list[int | str] = [REPLICATE if part.isalpha() else int(part) for part in parts]
    return placements[0] if len(placements) == 1 else ",".join(map(str, placements))


def parse_mesh(value: object) -> str:
    """Returns rows by columns, as "1x8"."""
    rows, columns = _sizes(value, 2, 2, "a mesh: rows and columns, such as 1x8")
    if rows * columns > _MAX_DEVICES:
        raise _is_not(value, f"a mesh of at most {_MAX_DEVICES:,} devices")
    return f"{rows}x{columns}"


def parse_grid(value: object) -> str:
    """Returns a set of cores, as "0,0-7,3". It may be written as ttnn prints a CoreRangeSet."""
    text = _plain_text(value, _MAX_GRID_TEXT)
    text = re.sub(r"corerange(set)?|corecoord|ttnn\.|[xy]\s*=|[\s()\[\]{}]", "", text)
    if not re.fullmatch(rf"{_CORNERS}([+,;]{_CORNERS})*", text, re.ASCII):
        raise _is_not(value, "a set of cores: corners as x,y-x,y, such as 0,0-7,3, or several such joined by +")
    return str(CoreSet.of(map(int, corners) for corners in re.findall(_CORNERS, text)))


def parse_cores_or_none(value: object) -> str:
    if _plain_text(value, _MAX_GRID_TEXT) in ("none", "null"):
        return "none"
    return parse_grid(value)


def parse_block(value: object) -> str:
    """Returns a block of chips, as "2x4@0,0". With no first chip, it starts at the machine's."""
    size, at_sign, offset = _plain_text(value).partition("@")
    if not at_sign:
        offset = "0,0"
    first_chip = re.fullmatch(r"[(\[]?\s*(\d{1,3})\s*,\s*(\d{1,3})\s*[)\]]?", offset.strip(), re.ASCII)
    if not first_chip or not re.fullmatch(r"\d+\s*x\s*\d+\s*", size, re.ASCII):
        raise _is_not(value, "a block: rows by columns, and the row and column of its first chip, such as 2x4@0,0")
    return f"{parse_mesh(size)}@{int(first_chip[1])},{int(first_chip[2])}"


def _sizes(value: object, fewest: int, most: int, expected: str) -> Shape:
    if type(value) is tuple and all(type(size) is int for size in value):
        sizes: Shape = value
    else:
        sizes = _sizes_in_text(value, expected)
    if not fewest <= len(sizes) <= most or not all(1 <= size <= _MAX_SIZE for size in sizes):
        raise _is_not(value, expected)
    return sizes


def _sizes_in_text(value: object, expected: str) -> Shape:
    # The brackets go, with any name before them, as in torch.Size([32, 64]).
    text = re.sub(r"^(?:[a-z_][\w.]*)?[(\[]+|,?\s*[)\]]+$", "", _plain_text(value)).strip()
    parts = re.split(r"\s*[,x*;]\s*|\s+", text)
    # In 32,1,024 or 1x1,024 a comma groups thousands.
    has_leading_zero = any(re.match(r"0\d", part) for part in parts)
    if has_leading_zero or ("x" in text and _THOUSANDS.search(text)):
        raise _is_not(value, f"clear: write each size with no thousands separator. Expected {expected}")
    if not all(_WHOLE_NUMBER.fullmatch(part) for part in parts):
        raise _is_not(value, expected)
    return tuple(int(float(part)) for part in parts)


def _plain_text(value: object, limit: int = _MAX_TEXT) -> str:
    """Returns the value in lower case, with a word processor's dashes, spaces and multiplication signs made plain."""
    text = str(value)
    if len(text) > limit:
        raise SweepError(f"a value is longer than {limit} characters")
    text = unicodedata.normalize("NFKC", text).lower().replace("\u00d7", "x")
    text = re.sub(_DASHES, "-", text)
    return text.strip().strip(_QUOTES).strip()


def _is_not(value: object, expected: str) -> SweepError:
    return SweepError(f"{str(value)[:60]!r} is not {expected}")
