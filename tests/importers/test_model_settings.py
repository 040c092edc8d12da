"""What a trace says of a call beyond its shapes and its route is carried over, so that it runs as the model's does."""

import io

import pytest

from cclsweep.importers.files import START_BYTES, read_trace
from cclsweep.importers.folding import fold
from cclsweep.machines.machine import T3000
from cclsweep.marks.collective import mark_of
from trace_files import gather, module, op, profile, rows, tensor, traced

SMALL = (1, 1, 32, 64)
WIDE = (1, 1, 32, 256)
ALONG_ROWS = {"dim": 3, "cluster_axis": 1, "ring_size": 4, "topology": "Topology::Linear"}


def read(text, mesh=None):
    file = io.BytesIO(text.encode())
    return fold(read_trace(file.read(START_BYTES), file)[1], mesh, T3000)


def only(text, *names, mesh=None):
    """Returns some fields of a trace's one case, which must be valid."""
    (case,) = read(text, mesh).cases.values()
    assert mark_of(case, T3000).kind != "invalid", mark_of(case, T3000).reason
    return [case.get(name) for name in names]


def scatter_in_mlir(settings):
    attributes = f"cluster_axis = 1 : ui32, compute_config = #ttnn.device_compute_kernel_config<{settings}>"
    return module(op("reduce_scatter", f"{attributes}, scatter_dim = 3 : si32", (WIDE, "plain"), (SMALL, "plain")))


def scatter_in_profile(config):
    return profile(rows("ReduceScatterDeviceOperation", [WIDE], [SMALL], compute_kernel_config=config, **ALONG_ROWS))


def scatter_in_tracer(config):
    return traced(("ttnn.reduce_scatter", {"arg0": tensor(*WIDE), "dim": 3, "compute_kernel_config": config}))


@pytest.mark.parametrize(
    ("text", "accumulates", "note"),
    [
        (scatter_in_mlir("math_fidelity = hifi4, fp32_dest_acc_en = true"), True, None),
        (scatter_in_mlir("math_fidelity = hifi4"), False, None),
        (scatter_in_profile("ComputeKernelConfig(math_fidelity=HiFi4;fp32_dest_acc_en=1;packer_l1_acc=0)"), True, None),
        (scatter_in_profile("std::nullopt"), None, None),
        (
            scatter_in_tracer({"math_fidelity": "MathFidelity.HiFi2", "fp32_dest_acc_en": False}),
            False,
            "math_fidelity is hifi4, and not the file's hifi2",
        ),
        (
            scatter_in_tracer({"type": "WormholeComputeKernelConfig", "repr": "<object at 0x7f>"}),
            None,
            "compute_kernel_config is left out, as no field says it",
        ),
    ],
    ids=range(6),
)
def test_a_reductions_compute_config_gives_fp32_accumulate(text, accumulates, note):
    assert only(text, "fp32_accumulate") == [accumulates]
    notes = [each for each in read(text).assumed if "fidelity" in each or "compute" in each]
    assert notes == ([note] if note else [])


@pytest.mark.parametrize(("recorded", "size"), [(7616, 7616), (4352, None)])
def test_the_size_of_packet_that_one_call_records_is_that_of_every_call(recorded, size):
    public = rows("AllGatherDeviceOperation", [SMALL], [WIDE], packet_size=recorded, **ALONG_ROWS)
    assert [case.get("packet_bytes") for case in read(profile(public, gather())).cases.values()] == [size, size]
