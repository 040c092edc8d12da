"""This module reads values by the fields of the current registry."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from cclsweep.ccl.common_fields import REQUIRED as REQUIRED
from cclsweep.ccl.registry import current


def parse_field(name: str, value: Any) -> Any:
    """Returns the value in its one stored form. None means the default; a name that is no field keeps its value."""
    return current().parse(name, value)


class _Live(Mapping[str, Any]):
    """This is a view of a table of whichever registry is current, for callers that have not moved to it yet."""

    def __init__(self, table: Callable[[], Mapping[str, Any]]) -> None:
        self._table = table

    def __getitem__(self, name: str) -> Any:
        return self._table()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def __len__(self) -> int:
        return len(self._table())


PARSERS, DEFAULTS = _Live(lambda: current().fields), _Live(lambda: current().defaults)
