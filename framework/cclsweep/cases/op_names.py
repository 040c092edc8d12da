"""The names that a user may type for an op.

A vector holds only our name for its op, so that a call has one id. But ttnn has a function for each api, such as
`all_gather_async`, and that is the name which people know. It stands for two fields, `op` and `api`, so each reader of
fields turns it into those: a case, a suite's axes, and --where.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cclsweep.cases.op import Op
from cclsweep.cases.parsers import Choice, Parser, one_of
from cclsweep.errors import SweepError


class Meaning(NamedTuple):
    """What a name for an op stands for."""

    op: str
    # The calls that it may be, with the default first. There are none if it may be any of the op's.
    apis: tuple[str, ...] = ()

    def api_beside(self, name: str, given: str | None) -> str | None:
        """Returns the api of a case that has this name for its op, and perhaps an api too."""
        if not self.apis:
            return given
        if given and given not in self.apis:
            raise SweepError(f"{name} is {self}, so it cannot have api={given}. Leave api out, or write {self.op}")
        return given or self.apis[0]

    def __str__(self) -> str:
        return f"op={self.op} with api={self.apis[0]}" if self.apis else f"op={self.op}"


class OpNames:
    """Our names and ttnn's for some ops. Where a name is both, it is ours."""

    def __init__(self, ops: Iterable[Op]) -> None:
        ops = list(ops)
        self.meanings = {op.name: Meaning(op.name) for op in ops}
        for op in ops:
            for name in op.ttnn_names.values():
                apis = tuple(api for api in op.calls if op.ttnn_names.get(api) == name)
                self.meanings.setdefault(name, Meaning(op.name, apis if len(apis) < len(op.calls) else ()))
        # It returns a key of `meanings`, however that is spelled: in capitals, or after `ttnn.experimental.`.
        self.parse: Parser = one_of(*self.meanings)
        plain = {name: meaning.op for name, meaning in self.meanings.items() if not meaning.apis}
        self.parse_op: Parser = _OpAlone(tuple(op.name for op in ops), dict(plain), self)


@dataclass(frozen=True, eq=False)
class _OpAlone(Choice):
    """The parser of the field `op`, which has no place for an api."""

    names: OpNames

    def __call__(self, value: object) -> str:
        name = self.names.parse(value)
        meaning = self.names.meanings[name]
        if meaning.apis:
            raise SweepError(f"{name} is {meaning}. Here, give those two fields in its place")
        return meaning.op
