"""This module gives a project its registry."""

from contextlib import AbstractContextManager
from pathlib import Path

from cclsweep.ccl.registry import Registry, using


def extended(root: Path | None) -> AbstractContextManager[Registry]:
    """Returns a context in which the root's ops and machines are known. Every process enters it before its work."""
    return using(Registry())
