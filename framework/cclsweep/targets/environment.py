"""The environment that turns one ttnn code path into hardware, ttsim or the mock, and the record kept of it."""

import os
import platform
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from cclsweep.space.values import fingerprint
from cclsweep.targets import mock_runtime
from cclsweep.targets.catalog import MOCK_DESCRIPTOR, SIMULATOR, ttnn_folder
from cclsweep.targets.faults import FAULTS_VARIABLE, declared_faults
from cclsweep.targets.settings import Settings

# What may be recorded, and so be published. Anything else could hold a secret.
_RECORDED = (
    "ARCH_NAME",
    "TT_METAL_DEVICE_PROFILER",
    "TT_METAL_DISABLE_SFPLOADMACRO",
    "TT_METAL_FABRIC_ROUTER_SYNC_TIMEOUT_MS",
    "TT_METAL_LLK_ASSERTS",
    "TT_METAL_OPERATION_TIMEOUT_SECONDS",
    "TT_METAL_PROFILER_CPP_POST_PROCESS",
    "TT_METAL_PROFILER_MID_RUN_DUMP",
    "TT_METAL_SLOW_DISPATCH_MODE",
    "TT_METAL_WATCHER",
    "WH_ARCH_YAML",
)
# Recorded only as being set: a path says nothing about timing, and differs from host to host.
_RECORDED_AS_SET = (SIMULATOR, "TT_MESH_GRAPH_DESC_PATH", "TT_METAL_DPRINT_CORES", "TTNN_CONFIG_OVERRIDES")
_PROFILER = ("TT_METAL_DEVICE_PROFILER", "TT_METAL_PROFILER_MID_RUN_DUMP", "TT_METAL_PROFILER_CPP_POST_PROCESS")


class Provenance(NamedTuple):
    environment: dict[str, str]
    environment_hash: str
    versions: dict[str, str]


def _switches(settings: Settings) -> dict[str, str]:
    """The defaults that need no folder. The user's own value wins over each."""
    switches = {"TT_METAL_INSPECTOR_RPC": "0", "LOGURU_LEVEL": "WARNING"}
    if settings.target.name in ("ttsim", "mock"):
        switches |= {"TT_METAL_SLOW_DISPATCH_MODE": "1", "TT_METAL_INSPECTOR": "0", "TT_LOGGER_LEVEL": "Error"}
    if settings.target.name == "ttsim":
        switches |= {"TT_METAL_DISABLE_SFPLOADMACRO": "1", "TT_METAL_FABRIC_ROUTER_SYNC_TIMEOUT_MS": "3600000"}
    if settings.watcher:
        switches["TT_METAL_WATCHER"] = "1"
    if settings.device_perf and settings.target.name == "hardware":
        switches |= dict.fromkeys(_PROFILER, "1")
    return switches


def worker_environment(settings: Settings, scratch: Path) -> dict[str, str]:
    """Builds in `scratch` what the target needs. The caller removes it."""
    environment = _switches(settings) | {"TT_METAL_LOGS_PATH": str(scratch / "logs")} | dict(os.environ)
    # ttnn's MPI leaves a folder in TMPDIR for every process that does not shut it down, and a worker never does.
    environment["TMPDIR"] = str(scratch)
    if settings.target.name == "ttsim":
        descriptor = Path(environment[SIMULATOR]).with_name("cluster_descriptor.yaml")
        cache = Path(environment.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cclsweep/ttsim"
        return {MOCK_DESCRIPTOR: str(descriptor), "TT_METAL_CACHE": f"{cache}/"} | environment
    wheel = ttnn_folder()
    if settings.target.name == "hardware" or not wheel:
        return environment
    # The emulator too: a module that opens ttnn there by itself must not reach the cards.
    return _as_mock(environment, mock_runtime.prepare(scratch, wheel, settings.machine))


def _as_mock(environment: dict[str, str], runtime: mock_runtime.Runtime) -> dict[str, str]:
    if environment.pop(SIMULATOR, None) or not environment.get(MOCK_DESCRIPTOR):
        environment[MOCK_DESCRIPTOR] = str(runtime.descriptor)
    # Never the user's: null kernels in a cache that hardware reads would be run as real ones.
    private = {"TT_METAL_RUNTIME_ROOT": str(runtime.root), "TT_METAL_CACHE": f"{runtime.cache}/"}
    return {"TT_METAL_SLOW_DISPATCH_MODE": "1", "TT_METAL_INSPECTOR": "0"} | environment | private


def provenance(settings: Settings) -> Provenance:
    effective: Mapping[str, str] = _switches(settings) | dict(os.environ)
    recorded = {name: effective[name] for name in _RECORDED if name in effective}
    recorded |= {name: "(set)" for name in _RECORDED_AS_SET if effective.get(name)}
    if settings.target.name != "ttsim":
        recorded.pop(SIMULATOR, None)
    # Kept out of the hash: an injected fault stands for a change in ttnn, which runs are compared across.
    is_faulted = settings.target.name == "emulator" and declared_faults()
    faults = {FAULTS_VARIABLE: effective[FAULTS_VARIABLE]} if is_faulted else {}
    return Provenance(recorded | faults, fingerprint(recorded), versions())


def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for package in ("cclsweep", "ttnn", "numpy"):
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = "not installed"
    return found
