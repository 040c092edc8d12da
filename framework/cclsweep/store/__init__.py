"""The two SQLite files, vectors.db and results.db."""

import importlib
import sys

# sqlite-utils imports pandas if it can, for column types that we never use, and ttnn installs pandas.
# That would cost every command and every worker more time and memory than all our own imports.
if "pandas" not in sys.modules:
    sys.modules["pandas"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("sqlite_utils")
    finally:
        del sys.modules["pandas"]
