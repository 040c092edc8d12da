"""What ttnn built for one vector, and how the names of its source files are read.

A kernel is known by its source file, from ttnn's runtime root. Built is not executed: ttnn may compile a kernel that
has no work to do, and no kernel takes all its branches.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

OPERATIONS = "ttnn/cpp/ttnn/operations"
COLLECTIVE_FOLDERS = tuple(f"{OPERATIONS}/{folder}/" for folder in ("ccl", "experimental/ccl", "point_to_point"))

_TTNN_FUNCTION = re.compile(r"\bttnn\.(?:experimental\.)?([a-z]\w*)\(")


@dataclass(frozen=True)
class Built:
    """The kernels of a vector's calls, and the host code that chose them. It holds only what was seen."""

    # In the order of their names.
    kernels: tuple[str, ...] = ()
    # For each kernel, a hash of the binaries that were compiled from it, or nothing if that is not known. Other
    # defines or compile-time arguments make another program of the same source.
    programs: tuple[str, ...] = ()
    # Each is a device op with its program factory: "AllGatherDeviceOperation/AllGatherMulticastFactory".
    factories: tuple[str, ...] = ()
    # The functions of ttnn that were called: "all_gather_async". A composite has no device op of its own name.
    functions: tuple[str, ...] = ()
    # Those of the run's changed files that the compiler read for these kernels.
    compiled: tuple[str, ...] = ()

    @classmethod
    def of(cls, programs: Mapping[str, str], factories: Iterable[str] = ()) -> "Built":
        """Returns the record of some kernels, given the program of each."""
        kernels = tuple(sorted(programs))
        return cls(kernels, tuple(programs[kernel] for kernel in kernels), tuple(sorted(set(factories))))

    @property
    def parts(self) -> frozenset[str]:
        """The kernels, factories and functions together. A change to ttnn is traced to some of these."""
        return frozenset(self.kernels + self.factories + self.functions)

    @property
    def program_by_kernel(self) -> dict[str, str]:
        return dict(zip(self.kernels, self.programs, strict=True))

    def by_call(self, source: str) -> "Built":
        """Returns it with the functions in the source text of its call."""
        return replace(self, functions=tuple(sorted(set(_TTNN_FUNCTION.findall(source)))))


def is_collective_kernel(file: str) -> bool:
    return file.startswith(COLLECTIVE_FOLDERS) and "/kernels/" in file and file.endswith(".cpp")


def folder_of(kernel: str) -> str:
    """Returns the folder of a kernel's op: `ccl/all_gather` for ccl/all_gather/device/kernels/a.cpp."""
    return short_name(kernel).partition("/kernels/")[0].removesuffix("/device")


def op_of(kernel: str) -> str:
    return PurePosixPath(folder_of(kernel)).name


def short_name(file: str) -> str:
    """Returns the end of a file's path that a reader needs. --changed takes it."""
    return file.removeprefix(f"{OPERATIONS}/")


def device_op_of(factory: str) -> str:
    """Returns a factory's device op as its folder is named: `all_gather` for AllGatherDeviceOperation."""
    name = re.sub(r"(Device)?(Operation|Op)$", "", factory.partition("/")[0])
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
