"""How cclsweep's own processes start: the command, and the Python children that it runs.

Importing is most of a short command's time, and `importing` and `without_pandas` cut it. Both change the whole
interpreter, so they are never used in a program that has cclsweep as a library.
"""

import gc
import importlib
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

# Marking a suite makes millions of small tuples, and no cycles. At the usual 700, collecting takes a tenth of its time.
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

    sqlite-utils imports pandas if it can, for a column type that we never use, and has no setting to stop that. ttnn
    installs pandas, so every command and every worker would pay about 0.2 s and 30 MiB for it.
    """
    if "pandas" in sys.modules:
        return
    # None in sys.modules is Python's documented way to make an import fail.
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("sqlite_utils")
    finally:
        del sys.modules["pandas"]


def python_calling(module: str, *arguments: object, uses_store: bool = False) -> list[str]:
    """Returns the command for a child that calls a module's `main`, and can import exactly what this process can.

    It is not `python -m`, which lets a file in the working directory shadow a library. `uses_store` says that importing
    the module imports sqlite-utils.
    """
    statements = ["import sys, json", "sys.path[:] = json.loads(sys.argv.pop(1))"]
    if uses_store:
        statements += ["from cclsweep.startup import without_pandas", "without_pandas()"]
    statements += [f"from {module} import main", "main()"]
    search_path = [folder for folder in sys.path if folder]
    return [sys.executable, "-c", "; ".join(statements), json.dumps(search_path), *map(str, arguments)]


def with_asserts(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns an environment without PYTHONOPTIMIZE, under which every `assert` of a test would pass."""
    return {name: value for name, value in environment.items() if name != "PYTHONOPTIMIZE"}
