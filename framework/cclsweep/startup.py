"""This is what cclsweep's own processes do as they start. A program that uses the library never runs it.

This module starts a Python child that imports exactly what this process can.
"""

import gc
import importlib
import json
import sys
from collections.abc import Iterator, Mapping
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


def python_calling(module: str, *arguments: object, uses_store: bool = False) -> list[str]:
    """Returns the command that calls a module's `main`. `uses_store` says that importing it imports the store.

    It is not `python -m`, which lets a file in the working directory shadow a library.
    """
    first = "from cclsweep.startup import without_pandas; without_pandas(); " if uses_store else ""
    start = f"import sys, json; sys.path[:] = json.loads(sys.argv.pop(1)); {first}from {module} import main; main()"
    return [sys.executable, "-c", start, json.dumps([entry for entry in sys.path if entry]), *map(str, arguments)]


def with_asserts(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns an environment without PYTHONOPTIMIZE, under which every `assert` of a test would pass."""
    return {name: value for name, value in environment.items() if name != "PYTHONOPTIMIZE"}
