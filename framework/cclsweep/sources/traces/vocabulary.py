"""This module knows ttnn's names for collectives and their arguments, which all three formats draw on."""

import re
from collections.abc import Mapping

from cclsweep.ccl.op import TUNING_NUMBERS, Op
from cclsweep.ccl.registry import current
from cclsweep.errors import SweepError
from cclsweep.sources.traces.calls import Entry

# `direct` is a path that the public reduce_scatter takes by itself.
_VARIANT = re.compile(r"(?P<stem>.*?)(minimal)?(direct|(?P<is_async>async)(generic)?)?(deviceoperation|op)?")
_CROSSES_CHIPS = re.compile(
    r"(?<!pre)(?<!post)allgather|reducescatter|allreduce|alltoall|allbroadcast|pointtopoint|reducetoroot|collective"
    r"|sendasync|recvasync|neighborpad|reshardasync|ringjoint|reducecombine"
)
_OUR_NAMES = {
    **{name: name for name in ("cluster_axis", "topology", "num_links", *TUNING_NUMBERS)},
    # ttnn's all_to_all splits out_dim, and joins along in_dim.
    **dict.fromkeys(("dim", "all_gather_dim", "scatter_dim", "dim_from_end", "out_dim"), "dim"),
    **{"in_dim": "concat_dim", "axis": "cluster_axis", "num_preferred_links": "num_links", "dtype": "out_dtype"},
    **dict.fromkeys(("ring_size", "num_devices"), "group"),
    **dict.fromkeys(("sender_coord", "send_coord"), "sender"),
    **dict.fromkeys(("receiver_coord", "receive_coord"), "receiver"),
    **dict.fromkeys(("reduce_type", "math_op", "binary_op_type"), "reduction"),
    "using_persistent_buffers": "reuse_buffers",
}
# These change a call, and no field says them. Each has the value that changes nothing.
LEFT_OUT = {
    **dict.fromkeys(("sub_core_grid", "sub_core_grids", "bias", "compute_kernel_config", "compute_config"), ""),
    **dict.fromkeys(("intermediate_memory_config", "optional_intermediate_mem_config", "program_config"), ""),
    **dict.fromkeys(("sub_device_id", "subdevice_id"), "0"),
    **dict.fromkeys(("output_concat_dim", "output_shard_dim"), "1"),
    **dict.fromkeys(("reverse_order", "local_reduce", "locally_reduced", "use_broadcast"), "false"),
    **dict.fromkeys(("use_optimal_ccl_for_llama", "use_all_gather_async_llama_sharded"), "false"),
    "use_all_gather_async_via_broadcast": "false",
}


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", re.split(r"\.|::", name.strip()[:200])[-1].lower())


def _entry(name: str) -> Entry | None:
    ops = {_letters(op.name): op for op in current().ops.values()}
    variant = _VARIANT.fullmatch(_letters(name))
    if not variant or not (op := ops.get(_letters(name)) or ops.get(variant["stem"])):
        return None
    api = "async" if variant["is_async"] else "public"
    return Entry(op, api if api in op.calls else next(iter(op.calls)))


def is_collective(name: str) -> bool:
    """Returns whether a name, such as AllGatherAsyncDeviceOperation or ttnn.all_gather, moves data between chips."""
    return bool(_entry(name) or _CROSSES_CHIPS.search(_letters(name)))


def entry_named(name: str) -> Entry:
    """Returns the op and the api of a collective, or raises SweepError with the reason to skip it."""
    if entry := _entry(name):
        return entry
    raise SweepError("cclsweep has no such op")


def is_unset(value: object) -> bool:
    return value is None or str(value).strip().lower() in ("", "none", "null", "nullopt", "std::nullopt")


def arguments_of(recorded: Mapping[str, object], op: Op) -> tuple[tuple[str, str], ...]:
    """Returns the arguments that tell one call from another. Semaphores and addresses do not."""
    found: dict[str, str] = {}
    for name, value in recorded.items():
        if is_unset(value):
            continue
        text = str(value).strip().lower()
        if name in _OUR_NAMES or name in op.own_fields:
            found[_OUR_NAMES.get(name, name)] = text
        elif name in LEFT_OUT and re.sub(r"^subdeviceid\((\d+)\)$", r"\1", text) != LEFT_OUT[name]:
            found[name] = "set"
    return tuple(sorted(found.items()))


def numbers_in(text: object) -> list[int]:
    """Returns the whole numbers in some text, but not those within a word, such as the 64 of i64, or after a point."""
    return [int(digits) for digits in re.findall(r"(?<![A-Za-z0-9_.])[0-9]{1,10}", str(text))]
