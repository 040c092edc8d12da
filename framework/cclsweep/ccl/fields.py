"""This module reads values by the fields of the current registry."""

from typing import Any

from cclsweep.ccl.common_fields import REQUIRED as REQUIRED
from cclsweep.ccl.registry import current


def parse_field(name: str, value: Any) -> Any:
    """Returns the value in its one stored form. None means the default; a name that is no field keeps its value."""
    return current().parse(name, value)
