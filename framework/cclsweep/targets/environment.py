"""Builds the environment that turns one ttnn code path into hardware, ttsim or the mock, and records it."""

import os
import platform
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cclsweep.machines.arch import BLACKHOLE
from cclsweep.space.values import fingerprint
from cclsweep.targets import kernel_cache, mock
from cclsweep.targets.compiler import IN_RUNTIME_ROOT, find_compiler, wanted_release
from cclsweep.targets.faults import FAULTS_VARIABLE, declared_faults
from cclsweep.targets.kernel_log import LOGS_PATH
from cclsweep.targets.runtime_root import lasting_root
from cclsweep.targets.simulator import MOCK_DESCRIPTOR, SIMULATOR, simulator_for
from cclsweep.targets.testbed import SLOW_DISPATCH, Testbed
from cclsweep.targets.triage import timeout_variables
from cclsweep.targets.ttnn_build import (
    KERNEL_PATH,
    NOT_INSTALLED,
    RUNTIME_ROOT,
    collective_sources,
    host_libraries,
    is_installed,
    kernel_sources,
    runtime_root,
    ttnn_build,
    ttnn_folder,
    uncommitted_edits,
)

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
_RECORDED_AS_SET = ("TT_MESH_GRAPH_DESC_PATH", "TT_METAL_DPRINT_CORES", "TTNN_CONFIG_OVERRIDES")
_PROFILER = ("TT_METAL_DEVICE_PROFILER", "TT_METAL_PROFILER_MID_RUN_DUMP", "TT_METAL_PROFILER_CPP_POST_PROCESS")
_ETHERNET_FIRMWARE = "tt_metal/hw/firmware/src/tt-1xx/active_erisc.cc"
# A simulated Blackhole stands in for part of its Ethernet firmware, and expects four of ttnn's variables at fixed
# addresses. Under a simulator, ttnn builds the firmware for one RISC, which puts them 8 bytes lower. Initialised data
# comes before them, so 8 more bytes of it move them back.
_PADDED_FIRMWARE = """#include "{original}"
[[gnu::used, gnu::retain]] static volatile unsigned int cclsweep_padding[2] = {{1, 1}};
"""


class Provenance(NamedTuple):
    """What a run records of the software and the settings that it ran under."""

    environment: dict[str, str]
    environment_hash: str
    versions: dict[str, str]


def _switches(testbed: Testbed) -> dict[str, str]:
    """The defaults that need no folder. The user's own value wins over each."""
    switches = {"TT_METAL_INSPECTOR_RPC": "0", "LOGURU_LEVEL": "WARNING"}
    if testbed.target.uses_ttnn and not testbed.target.uses_cards:
        switches |= {"TT_METAL_INSPECTOR": "0", "TT_LOGGER_LEVEL": "Error"}
    if testbed.target.is_simulator:
        switches |= {"TT_METAL_DISABLE_SFPLOADMACRO": "1", "TT_METAL_FABRIC_ROUTER_SYNC_TIMEOUT_MS": "3600000"}
    if testbed.watcher:
        # With fabric on, the watcher's code can overflow a router's L1, so it is kept off the Ethernet cores.
        switches |= {"TT_METAL_WATCHER": "1", "TT_METAL_WATCHER_DISABLE_ETH": "1"}
    if testbed.device_perf and testbed.target.uses_cards:
        switches |= dict.fromkeys(_PROFILER, "1")
    return switches


def _variables(testbed: Testbed) -> dict[str, str]:
    """Returns the user's variables over our defaults, with the dispatch that the settings have."""
    variables = _switches(testbed) | dict(os.environ)
    if testbed.has_fast_dispatch:
        variables.pop(SLOW_DISPATCH, None)
    elif testbed.target.uses_ttnn:
        variables[SLOW_DISPATCH] = variables.get(SLOW_DISPATCH) or "1"
    return variables


def worker_environment(testbed: Testbed, scratch: Path, call_seconds: float | None = None) -> dict[str, str]:
    """The variables for a worker. What the target needs is built in `scratch`, which the caller removes.

    On cards, `call_seconds` becomes ttnn's own timeout. That goes by the wall clock, so the simulator gets none.
    """
    environment = {LOGS_PATH: str(scratch / "logs")} | _variables(testbed)
    if testbed.jobs > 1 and LOGS_PATH in os.environ:
        # In one folder, each job would be credited with the kernels of the others.
        environment[LOGS_PATH] = str(Path(os.environ[LOGS_PATH], scratch.name))
    if testbed.target.uses_cards and call_seconds:
        environment |= timeout_variables(call_seconds, scratch)
    # ttnn's MPI leaves a folder in TMPDIR for every process that does not shut it down.
    environment["TMPDIR"] = str(scratch)
    if testbed.target.runs_kernels:
        return environment | _for_compiling(testbed) | _for_simulating(testbed)
    folder = ttnn_folder()
    if not folder:
        return environment
    # The emulator too: a module that opens ttnn there by itself must not reach the cards.
    runtime = mock.prepare(scratch, runtime_root(folder), testbed.machine)
    # ttnn's hash of a build covers the kernel's path, which in the mock's root would differ from worker to worker.
    return {KERNEL_PATH: str(runtime_root(folder))} | _as_mock(environment, runtime)


def _for_compiling(testbed: Testbed) -> dict[str, str]:
    """Returns the variables by which ttnn finds the compiler, the sources that it compiles and its kernel cache."""
    sources = kernel_sources()
    compiler = find_compiler()
    if sources is None or compiler is None:
        return {}
    replacements: dict[str, Path | str] = {}
    if not compiler.is_found_by_ttnn(sources):
        replacements[IN_RUNTIME_ROOT] = compiler.folder
    if testbed.target.is_simulator and testbed.machine.arch.name == BLACKHOLE.name:
        replacements[_ETHERNET_FIRMWARE] = _PADDED_FIRMWARE.format(original=sources / _ETHERNET_FIRMWARE)
    variables = {}
    root = sources
    if replacements:
        root = lasting_root(sources, replacements)
        variables[RUNTIME_ROOT] = str(root)
    if cache := kernel_cache.folder_for(testbed.target):
        # ttnn's key for a kernel holds neither of these, so it would take one that another had built for its own.
        variables["TT_METAL_CACHE"] = f"{cache / fingerprint([str(root), compiler.version])}/"
    return variables


def _for_simulating(testbed: Testbed) -> dict[str, str]:
    simulator = simulator_for(testbed.machine) if testbed.target.is_simulator else None
    if simulator is None:
        return {}
    return {SIMULATOR: str(simulator.library), MOCK_DESCRIPTOR: str(simulator.cluster_descriptor)}


def _as_mock(environment: dict[str, str], runtime: mock.Runtime) -> dict[str, str]:
    if environment.pop(SIMULATOR, None) or not environment.get(MOCK_DESCRIPTOR):
        environment[MOCK_DESCRIPTOR] = str(runtime.descriptor)
    # Never the user's: null kernels in a cache that hardware reads would be run as real ones.
    private = {RUNTIME_ROOT: str(runtime.root), "TT_METAL_CACHE": f"{runtime.cache}/"}
    return {"TT_METAL_SLOW_DISPATCH_MODE": "1", "TT_METAL_INSPECTOR": "0"} | environment | private


def provenance(testbed: Testbed) -> Provenance:
    """The record of what a worker started now, on this testbed, would run under."""
    effective = _variables(testbed)
    recorded = {name: effective[name] for name in _RECORDED if name in effective}
    recorded |= {name: "(set)" for name in _RECORDED_AS_SET if effective.get(name)}
    if testbed.target.is_simulator:
        recorded[SIMULATOR] = "(set)"
    # Kept out of the hash: an injected fault stands for a change in ttnn, which runs are compared across.
    is_faulted = not testbed.target.uses_ttnn and declared_faults()
    faults = {FAULTS_VARIABLE: effective[FAULTS_VARIABLE]} if is_faulted else {}
    return Provenance(recorded | faults, fingerprint(recorded), versions() | toolchain(testbed))


def versions() -> dict[str, str]:
    """The versions that a worker would use, with `ttnn_commit` if its ttnn is a source tree."""
    ttnn = ttnn_build()
    found = {"python": platform.python_version(), "cclsweep": _own_version(), "ttnn": ttnn.version}
    if ttnn.commit:
        found["ttnn_commit"] = ttnn.commit
    if edits := uncommitted_edits():
        found["ttnn_edits"] = edits
    # An edit takes effect only when it is built, which may be in the middle of a run. A wheel is never built again.
    is_built_here = ttnn.folder and not is_installed(ttnn.folder.resolve())
    if is_built_here and (libraries := [path for path in host_libraries(ttnn) if path.exists()]):
        found["ttnn_built"] = str(max(path.stat().st_mtime_ns for path in libraries))
    return found | {"numpy": np.__version__}


def toolchain(testbed: Testbed) -> dict[str, str]:
    """Returns the versions of the compiler and the simulator, and a hash of the kernels, on a target that uses them.

    `sfpi_wanted` is there only if the compiler is not the one that ttnn names.
    """
    found = {}
    compiler = find_compiler() if testbed.target.runs_kernels else None
    if compiler:
        found["kernel_sources"] = collective_sources()
        found["sfpi"] = compiler.version
        release = wanted_release()
        if release and release.version != compiler.version:
            found["sfpi_wanted"] = release.version
    simulator = simulator_for(testbed.machine) if testbed.target.is_simulator else None
    if simulator:
        found["ttsim"] = simulator.version
        found["ttsim_sha256"] = simulator.checksum
    return found


def _own_version() -> str:
    try:
        return metadata.version("cclsweep")
    except metadata.PackageNotFoundError:
        return NOT_INSTALLED
