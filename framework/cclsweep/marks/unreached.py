"""Why no shipped suite builds some of ttnn 0.81.1's collective kernels on a T3000 or a Galaxy, for `sweep kernels`."""

_DEAD = "dead in ttnn: "
_NOT_DONE = "not done: "
_BLACKHOLE_ONLY = "its path is quarantined on a Wormhole, so only a mesh of Blackholes runs it"

# By a part of the kernel's path.
_REASONS = {
    "/ccl_send.cpp": _DEAD + "no library names it",
    "/ccl_wait_completion.cpp": _DEAD + "no library names it",
    "/ccl_send_reader_two_input.cpp": _DEAD
    + "only generate_multi_command_stream_kernel_ct_args makes it, and nothing calls that",
    "/erisc_datamover.cpp": _DEAD
    + "only generate_edm_kernels_for_ring_or_linear_topology leads to it, and nothing calls that",
    "/np_h_mux_writer.cpp": _BLACKHOLE_ONLY,
    "/np_w_mux_writer.cpp": _BLACKHOLE_ONLY,
    "/moe_compute/": _NOT_DONE
    + "it needs weights that are packed for each DRAM bank, and a reference for three matmuls and an activation",
    "/moe_gpt/": _NOT_DONE + "it needs what moe_compute does, and its kernels are fixed to one model's sizes",
    "/recv_async_h2d/": _NOT_DONE
    + "the host must write to a socket during the call, and a case has no input that stays on the host",
    "/send_async_d2h/": _NOT_DONE
    + "its result is read from a socket on the host, and only tensors on devices are checked",
}


def why_no_suite_builds(kernel: str) -> str | None:
    """Returns the reason, or None if `smoke` builds the kernel on a T3000 or on a Galaxy."""
    return next((reason for part, reason in _REASONS.items() if part in kernel), None)
