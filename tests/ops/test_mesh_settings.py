"""The fields that the runner sets round a call, as real ttnn sees them from within it."""

import pytest

from support import MOCK

pytestmark = pytest.mark.ttnn

# Its call notes what ttnn says, and then gathers.
SPY = """
from pathlib import Path

from cclsweep import Op, register

def call(ttnn, operands):
    if isinstance(ttnn.__dict__.get("__file__"), str):  # and not a symbol
        seen = [int(ttnn.get_current_command_queue_id_for_thread()), ttnn.get_tt_fabric_max_payload_size_bytes()]
        seen += [getattr(each, "dim", "same") for each in operands.tensor.tensor_topology().placements()]
        with Path(__file__).with_name("calls.log").open("a") as log:
            print(*seen, file=log)
    return ttnn.all_reduce(operands.tensor, **operands.options())

register(Op("spy", calls={"public": call}, reference=lambda inputs, position: sum(inputs), reduces=True))
"""


def test_a_call_sees_its_own_queue_packets_and_label_and_not_those_of_the_case_before(project):
    project.write("sweepconf.py", SPY)
    cases = "[dict(queue=1, packet_bytes=7616, mesh_mapper=(None, 1)), dict(queue=0)]"
    project.suite(f's = Suite("s", dict(op=["spy"], mesh=["1x2"], shape=[(32, 64)]), cases={cases})')
    assert project.json("run", "mine", *MOCK)["counts"] == {"accepted": 2}
    assert set(project.calls()) == {"1 7616 same 1", "0 4352 0"}
