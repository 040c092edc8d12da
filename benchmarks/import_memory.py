"""This measures the memory that importing a long trace takes, against that for one a hundredth as long."""

import sys
import tempfile
from pathlib import Path

from _measure import Usage, finish, goal, sweep

MEGABYTES = int(sys.argv[1]) if sys.argv[1:] else 300

_PARTS = ("W", "Z", "Y", "X", "LAYOUT", "DATATYPE", "MEMORY")
_HEADER = ",".join(["OP CODE,DEVICE ID,ATTRIBUTES", *(f"{io}_0_{p}" for io in ("INPUT", "OUTPUT") for p in _PARTS)])
_ROW = (
    "{name},{device},{{'dim': '3'; 'ring_size': '2'; 'kernel': '{filler}'; 'semaphore': 'NUMBER'}},"
    "1,1,32,64,TILE,BFLOAT16,DEV_0_DRAM_INTERLEAVED,1,1,32,128,TILE,BFLOAT16,DEV_0_DRAM_INTERLEAVED\n"
)
_RECORD = """{"arguments": {"dim": 1, "semaphore": NUMBER, "arg0": {"original_shape": [32, 64], "layout": "TILE",
"original_dtype": "BFLOAT16", "memory_config": {"buffer_type": "DRAM", "memory_layout": "INTERLEAVED"}}},
"executions": [{"count": 1, "machine_info": {"mesh_device_shape": [1, 2]}}]FILLER},\n"""
_MODULE = """#a = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <1x1>, memref<32x64xbf16, #ttnn.buffer_type<dram>>, \
<interleaved>>\nmodule {\nttcore.device @device = <meshShape = 1x2>\n"""
_OP = """%NUMBER = "ttnn.{}"(%0) <{{all_gather_dim = 1 : si32}}> : (tensor<32x64xbf16, #a>) -> \
tensor<32x128xbf16, #a> loc(#locNUMBER)\n"""

# Each is a head, a part that is repeated with its NUMBER counting up, and a tail.
TRACES = {
    "Tracy": (
        _HEADER + "\n",
        "".join(
            _ROW.format(name=name, device=device, filler="k" * 1500)
            for name in ("AllGatherAsync", *["Matmul"] * 4)
            for device in (0, 1)
        ),
        "",
    ),
    "model tracer": (
        '{"operations": {"ttnn.all_gather": {"configurations": [',
        _RECORD.replace("FILLER", " " * 4000),
        "{}]}}}",
    ),
    "MLIR": (_MODULE, _OP.format("all_gather") + _OP.format("matmul") * 40, "}\n"),
}


def imported(head: str, part: str, tail: str, megabytes: float) -> Usage:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "trace").open("w") as file:
            file.write(head)
            file.writelines(part.replace("NUMBER", str(number)) for number in range(int(megabytes * 1e6 / len(part))))
            file.write(tail)
        return sweep(Path(folder), "import", file.name, "--suite", "model")


def main() -> None:
    for name, trace in TRACES.items():
        short, long = imported(*trace, MEGABYTES / 100), imported(*trace, MEGABYTES)
        print(f"{'':7}{name}, {MEGABYTES} MB: {long.seconds:.1f} s, {long.peak_mib:.0f} MiB")
        goal(f"{name}, memory over that for a hundredth", long.peak_mib / short.peak_mib, at_most=1.15)
    finish()


if __name__ == "__main__":
    main()
