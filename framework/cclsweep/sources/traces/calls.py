"""A trace is what a file says of a model's collectives, in the same terms whichever format it has."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cclsweep.ccl.fields import parse_field
from cclsweep.ccl.op import Op
from cclsweep.ccl.tensors import Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.sources.tables import MAX_ROWS
from cclsweep.text import one_line

# A reason may quote a cell, so a damaged file could give a new one on every row.
_MOST_REASONS = 200


class Entry(NamedTuple):
    """An entry is the ttnn function that a record names, as one of our ops and one of its apis."""

    op: Op
    api: str


@dataclass(frozen=True)
class Call:
    """A call is one collective as it was recorded. Equal calls are counted together."""

    # As the file spells it.
    name: str
    entry: Entry
    inputs: tuple[TensorSpec, ...]
    # Whatever it returned or was given to write into, which may include buffers of partial results.
    outputs: tuple[TensorSpec, ...]
    # As text, under the names in vocabulary.py.
    arguments: tuple[tuple[str, str], ...]
    out_memory: Memory | None = None
    mesh: str | None = None
    # Its shapes were given leading ones, or cut, to make four sizes, and its dims count the real ones.
    hides_rank: bool = False
    assumed: tuple[str, ...] = ()

    def get(self, argument: str) -> str | None:
        return dict(self.arguments).get(argument)


@dataclass
class Tally:
    """A tally counts the times that one call was made, and adds up those that were measured."""

    # Where the call first appears.
    place: str
    calls: int = 0
    # How many devices made it, or 0 if the file does not say.
    devices: int = 0
    timings: int = 0
    total_ns: float = 0


@dataclass
class Trace:
    """A trace holds each distinct call once, so it grows with the model and not with the file."""

    tallies: dict[Call, Tally] = field(default_factory=dict)
    # These are numbers of calls, by reason.
    skipped: Counter[str] = field(default_factory=Counter)
    # The chips that it was recorded on or compiled for, in the file's spelling.
    arch: str = ""
    _reasons: dict[str, str] = field(default_factory=dict)

    def tally(self, call: Call, place: str) -> Tally:
        if call not in self.tallies:
            if len(self.tallies) == MAX_ROWS:
                raise SweepError(f"it has more than {MAX_ROWS:,} different calls. Record a shorter run")
            self.tallies[call] = Tally(place)
        return self.tallies[call]

    def reason(self, name: str, problem: object, place: str) -> str:
        """Returns the reason that a record is skipped for, which names the first place that had the problem."""
        text = one_line(f"{name}: {problem}", 300)
        if text not in self._reasons and len(self._reasons) == _MOST_REASONS:
            return "other reasons"
        return self._reasons.setdefault(text, f"{text} (first at {place})")


def parsed(name: str, value: Any) -> Any:
    """Returns the value of a field that a record must have, or raises SweepError with the reason to skip it."""
    if value is None or value == "":
        raise SweepError(f"it records no {name}")
    try:
        return parse_field(name, value)
    except SweepError:
        raise SweepError(f"cclsweep cannot take its {name}, {str(value)[:60]!r}") from None


def tensor(shape: object, dtype: object, layout: object, memory: Memory) -> TensorSpec:
    return TensorSpec(parsed("shape", shape), parsed("dtype", dtype), parsed("layout", layout), memory)
