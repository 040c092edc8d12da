"""This is what cclsweep's own processes do as they start. A program that uses the library never runs it."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Marking a suite makes millions of small tuples, and no cycles. At the usual 700, looking takes a tenth of its time.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


@contextmanager
def importing() -> Iterator[None]:
    """Keeps the garbage collector off what is imported in a block. None of it is garbage, and looking is slow."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()


def without_pandas() -> None:
    """Imports sqlite-utils with pandas hidden from it.

    It imports pandas if it can, for column types that we never use, and ttnn installs pandas. That would cost every
    command and every worker more time and memory than all our own imports.
    """
    if "pandas" not in sys.modules:
        sys.modules["pandas"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("sqlite_utils")
        finally:
            del sys.modules["pandas"]
