"""This module starts a Python child that imports exactly what this process can."""

import json
import sys
from collections.abc import Mapping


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
