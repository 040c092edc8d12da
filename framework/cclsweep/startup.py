"""This is what cclsweep's own processes do as they start. A program that uses the library never runs it."""

import importlib
import sys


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
