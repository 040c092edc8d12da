"""The memory that importing a long trace takes, against that for one a hundredth as long.

    python benchmarks/import_memory.py [MEGABYTES]

Each trace makes the same call again and again, with a new semaphore or value name each time, as a real one does. Memory
would grow if a reader kept its records, or took them for different calls.
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from _measure import Usage, finish, goal, sweep

MEGABYTES = int(sys.argv[1]) if sys.argv[1:] else 300

_TRACY_HEADER = (
    "OP CODE,DEVICE ID,ATTRIBUTES,"
    "INPUT_0_W,INPUT_0_Z,INPUT_0_Y,INPUT_0_X,INPUT_0_LAYOUT,INPUT_0_DATATYPE,INPUT_0_MEMORY,"
    "OUTPUT_0_W,OUTPUT_0_Z,OUTPUT_0_Y,OUTPUT_0_X,OUTPUT_0_LAYOUT,OUTPUT_0_DATATYPE,OUTPUT_0_MEMORY\n"
)
_TRACY_ROW = (
    "{name},{device},{{'dim': '3'; 'ring_size': '2'; 'kernel': '{filler}'; 'semaphore': 'NUMBER'}},"
    "1,1,32,64,TILE,BFLOAT16,DEV_0_DRAM_INTERLEAVED,1,1,32,128,TILE,BFLOAT16,DEV_0_DRAM_INTERLEAVED\n"
)
_TRACER_RECORD = """{"arguments": {"dim": 1, "semaphore": NUMBER, "arg0": {"original_shape": [32, 64], "layout": "TILE",
"original_dtype": "BFLOAT16", "memory_config": {"buffer_type": "DRAM", "memory_layout": "INTERLEAVED"}}},
"executions": [{"count": 1, "machine_info": {"mesh_device_shape": [1, 2]}}]FILLER},\n"""
_MLIR_HEAD = """#a = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<32x64xbf16, #ttnn.buffer_type<dram>>, \
<interleaved>>\nmodule {\nttcore.device @device = <meshShape = 1x2>\n"""
_MLIR_OP = """%NUMBER = "ttnn.{}"(%0) <{{all_gather_dim = 1 : si32}}> : (tensor<32x64xbf16, #a>) -> \
tensor<32x128xbf16, #a> loc(#locNUMBER)\n"""


class Trace(NamedTuple):
    """A file of any length: a head, a part that is repeated with its NUMBER counting up, and a tail."""

    head: str
    part: str
    tail: str

    def write(self, path: Path, megabytes: float) -> None:
        repeats = int(megabytes * 1e6 / len(self.part))
        with path.open("w") as file:
            file.write(self.head)
            for number in range(repeats):
                file.write(self.part.replace("NUMBER", str(number)))
            file.write(self.tail)


def tracy_rows(name: str) -> str:
    return "".join(_TRACY_ROW.format(name=name, device=device, filler="k" * 1500) for device in (0, 1))


TRACES = {
    "Tracy": Trace(_TRACY_HEADER, tracy_rows("AllGatherAsync") + tracy_rows("Matmul") * 4, ""),
    "model tracer": Trace(
        '{"operations": {"ttnn.all_gather": {"configurations": [',
        _TRACER_RECORD.replace("FILLER", " " * 4000),
        "{}]}}}",
    ),
    "MLIR": Trace(_MLIR_HEAD, _MLIR_OP.format("all_gather") + _MLIR_OP.format("matmul") * 40, "}\n"),
}


def measure_import(trace: Trace, megabytes: float) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace")
        trace.write(path, megabytes)
        return sweep(Path(folder), "import", str(path), "--suite", "model")


def main() -> None:
    for name, trace in TRACES.items():
        short = measure_import(trace, MEGABYTES / 100)
        long = measure_import(trace, MEGABYTES)
        print(f"{'':7}{name}, {MEGABYTES} MB: {long.seconds:.1f} s, {long.peak_mib:.0f} MiB")
        goal(f"{name}, memory over that for a hundredth", long.peak_mib / short.peak_mib, at_most=1.15)
    finish()


if __name__ == "__main__":
    main()
