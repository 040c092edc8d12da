"""ttnn's own timeout on cards, and tt-triage, which its hook runs to get the call stack of each core.

When the devices make no progress for so long, ttnn runs a shell command, and then raises. The chips are still as they
hung while that command runs. tt-triage ships with ttnn, but needs the packages of the extra `triage`.
"""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from cclsweep.targets.ttnn_build import ttnn_folder

TIMEOUT_VARIABLE = "TT_METAL_OPERATION_TIMEOUT_SECONDS"
HOOK_VARIABLE = "TT_METAL_DISPATCH_TIMEOUT_COMMAND_TO_EXECUTE"
# In a worker's scratch folder. The hook makes the first as it starts, and the second as it ends.
OUTPUT = "triage.txt"
DONE = "triage.done"
# The timeout also bounds ttnn's waits as it opens the devices, which a short --timeout must not fail.
LEAST_TIMEOUT_SECONDS = 10

_PACKAGES = ("ttexalens", "capnp")
# Beside the package in a wheel, and under tools/ in a checkout.
_PLACES = ("../triage/triage.py", "../../tools/triage/triage.py")
# The whole report is far longer than a result can keep. These say which op hung, whether a link is down, and where
# each core is. Cores with the same stack are listed together.
_SCRIPTS = ("dump_running_operations", "check_eth_status", "dump_aggregated_callstacks")


def find_triage() -> Path | None:
    """Returns tt-triage's program, if it and its packages are installed."""
    folder = ttnn_folder()
    if not (folder and all(map(find_spec, _PACKAGES))):
        return None
    programs = [(folder / place).resolve() for place in _PLACES]
    return next(filter(Path.is_file, programs), None)


def timeout_variables(call_seconds: float, scratch: Path) -> dict[str, str]:
    """Returns the variables that set ttnn's timeout and its hook. The user's own values are kept."""
    variables = {TIMEOUT_VARIABLE: f"{max(call_seconds, LEAST_TIMEOUT_SECONDS):.1f}"}
    command = os.environ.get(HOOK_VARIABLE)
    if not command and (program := find_triage()):
        command = _triage_command(program)
        # It asks the Inspector, on localhost, which kernels are on each core.
        variables["TT_METAL_INSPECTOR_RPC"] = "1"
        variables["TT_TRIAGE_ENABLE_AGGREGATED_CALLSTACKS"] = "1"
    variables = {name: value for name, value in variables.items() if name not in os.environ}
    if command:
        output = shlex.quote(str(scratch / OUTPUT))
        done = shlex.quote(str(scratch / DONE))
        variables[HOOK_VARIABLE] = f"/bin/sh -c {shlex.quote(command)} > {output} 2>&1; : > {done}"
    return variables


def _triage_command(program: Path) -> str:
    scripts = [f"--run={name}" for name in _SCRIPTS if program.with_name(f"{name}.py").is_file()]
    # It would refuse a tt-exalens that is newer than the one it was released with.
    options = ["--disable-progress", "--llm-output", "--skip-version-check"]
    return shlex.join([sys.executable, "-u", "-Wignore", str(program), *options, *scripts])
