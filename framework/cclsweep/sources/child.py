"""The command line for a Python child that imports exactly what this process can."""

import json
import sys


def python_calling(module: str, *arguments: object) -> list[str]:
    """Calls a module's `main`. Not `python -m`, which lets a file in the working directory shadow a library."""
    start = f"import sys, json; sys.path[:] = json.loads(sys.argv.pop(1)); from {module} import main; main()"
    return [sys.executable, "-c", start, json.dumps([entry for entry in sys.path if entry]), *map(str, arguments)]
