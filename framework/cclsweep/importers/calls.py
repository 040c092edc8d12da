"""The calls in a trace, in the same terms whichever format the file has.

A reader makes a `Call` of each record and counts it in a `Trace`. All three formats use ttnn's names for collectives
and their arguments, and those are translated here.

Here and in the readers, a SweepError about one record is the reason to skip it, worded to follow the op's name.
"""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from cclsweep.cases.op import TUNING_NUMBERS, Op
from cclsweep.cases.registry import current, parse_field, per_registry
from cclsweep.cases.tensors import FULL_TILE, Memory, TensorSpec
from cclsweep.errors import SweepError
from cclsweep.importers.tables import MAX_ROWS
from cclsweep.text import one_line

# Its type depends on the field's name, and users add fields of their own.
FieldValue: TypeAlias = Any

# A reason may quote a cell, so a damaged file could give a new one on every row.
_MAX_REASONS = 200


class EntryPoint(NamedTuple):
    """The ttnn function that a record names, as one of our ops and one of its apis."""

    op: Op
    api: str


@dataclass(frozen=True)
class Call:
    """One collective as it was recorded. Equal calls are counted together."""

    # As the file spells it.
    name: str
    entry_point: EntryPoint
    inputs: tuple[TensorSpec, ...]
    # Whatever it returned or was given to write into, which may include buffers of partial results.
    outputs: tuple[TensorSpec, ...]
    # From `arguments_of`.
    arguments: tuple[tuple[str, str], ...]
    out_memory: Memory | None = None
    mesh: str | None = None
    # Its shapes were given leading ones, or cut, to make four sizes, and its dims count the real ones.
    hides_rank: bool = False
    # What the reader had to assume, in words for the user.
    assumed: tuple[str, ...] = ()

    @property
    def op(self) -> Op:
        return self.entry_point.op

    def argument(self, name: str) -> str | None:
        return dict(self.arguments).get(name)

    def cluster_axis(self) -> int | str:
        """Returns 0, 1 or "none"."""
        axis: int | str = parse_recorded("cluster_axis", self.argument("cluster_axis") or "none")
        return axis

    def group_size(self) -> int | None:
        """Returns how many devices work together, if that is recorded."""
        numbers = numbers_in(self.argument("group"))
        return numbers[0] if numbers and numbers[0] else None


@dataclass
class Tally:
    """How often one call was made, and the sum of the times that were measured."""

    # Where the call first appears, such as "row 12".
    place: str
    calls: int = 0
    # How many devices made it, or 0 if the file does not say.
    devices: int = 0
    timings: int = 0
    total_ns: float = 0


@dataclass
class Trace:
    """A file's collectives. Each distinct call is held once, so a trace grows with the model and not with the file."""

    tallies: dict[Call, Tally] = field(default_factory=dict)
    # Numbers of calls, by reason.
    skipped: Counter[str] = field(default_factory=Counter)
    # The chips that it was recorded on or compiled for, in the file's spelling.
    arch: str = ""
    _reasons: dict[str, str] = field(default_factory=dict)

    def tally(self, call: Call, place: str) -> Tally:
        """Returns a call's tally, which is started if the call is new."""
        if call not in self.tallies:
            if len(self.tallies) == MAX_ROWS:
                raise SweepError(f"it has more than {MAX_ROWS:,} different calls. Record a shorter run")
            self.tallies[call] = Tally(place)
        return self.tallies[call]

    def skip(self, name: str, problem: SweepError, place: str, calls: int = 1) -> None:
        self.skipped[self.reason(name, problem, place)] += calls

    def reason(self, name: str, problem: SweepError, place: str) -> str:
        """Returns the reason that a record is skipped for, which names the first place that had the problem."""
        text = one_line(f"{name}: {problem}", 300)
        if text not in self._reasons and len(self._reasons) == _MAX_REASONS:
            return "other reasons"
        return self._reasons.setdefault(text, f"{text} (first at {place})")


# Recorded values


def parse_recorded(name: str, value: object) -> FieldValue:
    """Returns the value of a field that a record must have."""
    if value is None or value == "":
        raise SweepError(f"it records no {name}")
    try:
        return parse_field(name, value)
    except SweepError:
        raise SweepError(f"cclsweep cannot take its {name}, {str(value)[:60]!r}") from None


def parse_tensor(shape: object, dtype: object, layout: object, memory: Memory, tile: object = FULL_TILE) -> TensorSpec:
    return TensorSpec(
        shape=parse_recorded("shape", shape),
        dtype=parse_recorded("dtype", dtype),
        layout=parse_recorded("layout", layout),
        memory=memory,
        tile=parse_recorded("tile", tile),
    )


def is_unset(value: object) -> bool:
    return value is None or str(value).strip().lower() in ("", "none", "null", "nullopt", "std::nullopt")


def numbers_in(text: object) -> list[int]:
    """Returns the whole numbers in some text, but not those within a word, such as the 64 of i64, or after a point."""
    return [int(digits) for digits in re.findall(r"(?<![A-Za-z0-9_.])[0-9]{1,10}", str(text))]


# ttnn's names for collectives. The patterns match what `_bare_name` leaves of them.

# `direct` is a path that the public reduce_scatter takes by itself.
_NAME_PARTS = re.compile(r"(?P<stem>.*?)(minimal)?(direct|(?P<is_async>async)(generic)?)?(deviceoperation|op)?")
# The norms that come before and after an all-gather are named for it, and stay on one chip.
_CROSSES_CHIPS = re.compile(
    r"(?<!pre)(?<!post)allgather|reducescatter|allreduce|alltoall|allbroadcast|pointtopoint|reducetoroot|collective"
    r"|sendasync|recvasync|neighborpad|reshardasync|ringjoint|reducecombine"
)


def is_collective(name: str) -> bool:
    """Returns whether a name, such as AllGatherAsyncDeviceOperation or ttnn.all_gather, moves data between chips."""
    return bool(_find_entry_point(name) or _CROSSES_CHIPS.search(_bare_name(name)))


def entry_point_named(name: str, attributes: Mapping[str, str] | None = None) -> EntryPoint:
    """Returns what a record calls. Only a device op has `attributes`. They tell apart the ops that share it."""
    device_op = _without_suffix(_bare_name(name))
    for attribute, value in (attributes or {}).items():
        if told_apart := _declared_entry_points(True).get(device_op + _bare_name(attribute) + _bare_name(value)):
            return told_apart
    entry_point = _find_entry_point(name, is_device_op=attributes is not None)
    if entry_point is None:
        raise SweepError("cclsweep has no such op")
    return entry_point


def _find_entry_point(name: str, is_device_op: bool = False) -> EntryPoint | None:
    parts = _NAME_PARTS.fullmatch(_bare_name(name))
    if parts is None:
        return None
    if declared := _declared_entry_points(is_device_op).get(_without_suffix(parts[0])):
        return declared
    ops = _ops_by_bare_name()
    op = ops.get(parts[0]) or ops.get(parts["stem"])
    if op is None:
        return None
    api = "async" if parts["is_async"] else "public"
    if api not in op.calls:
        api = next(iter(op.calls))
    return EntryPoint(op, api)


@per_registry
def _declared_entry_points(is_device_op: bool) -> dict[str, EntryPoint]:
    """Returns the calls whose ops give their names. Of two with one name, the first counts.

    A device op may have the name of a function of which it is only one overload.
    """
    of_traces: dict[str, EntryPoint] = {}
    of_functions: dict[str, EntryPoint] = {}
    for op in current().ops.values():
        for api, names in op.trace_names.items():
            for name in names:
                of_traces.setdefault(_without_suffix(_bare_name(name)), EntryPoint(op, api))
        for api, name in op.ttnn_names.items():
            of_functions.setdefault(_bare_name(name), EntryPoint(op, api))
    return of_functions | of_traces if is_device_op else of_traces | of_functions


def _without_suffix(bare_name: str) -> str:
    return bare_name.removesuffix("deviceoperation")


@per_registry
def _ops_by_bare_name() -> dict[str, Op]:
    return {_bare_name(op.name): op for op in current().ops.values()}


def _bare_name(name: str) -> str:
    """Returns a name's letters and digits, without its namespace: ttnn.all_gather and AllGather are both allgather."""
    last_part = re.split(r"\.|::", name.strip()[:200])[-1]
    return re.sub(r"[^a-z0-9]", "", last_part.lower())


# ttnn's names for arguments

# Each of our names is a field's, but for `group` and `reduction`, which are only checked.
_OUR_NAMES = {
    # No trace has this one, but an op's `trace_arguments` may work it out.
    "api": "api",
    "cluster_axis": "cluster_axis",
    "axis": "cluster_axis",
    "topology": "topology",
    "num_links": "num_links",
    "num_preferred_links": "num_links",
    "dim": "dim",
    "all_gather_dim": "dim",
    "scatter_dim": "dim",
    "dim_from_end": "dim",
    # ttnn's all_to_all splits out_dim, and joins along in_dim.
    "out_dim": "dim",
    "in_dim": "concat_dim",
    "dtype": "out_dtype",
    "queue_id": "queue",
    "cq_id": "queue",
    "input_placements": "mesh_mapper",
    "packet_size": "packet_bytes",
    "ring_size": "group",
    "num_devices": "group",
    "sender_coord": "sender",
    "send_coord": "sender",
    "receiver_coord": "receiver",
    "receive_coord": "receiver",
    "reduce_type": "reduction",
    "math_op": "reduction",
    "binary_op_type": "reduction",
    "using_persistent_buffers": "reuse_buffers",
    "fp32_dest_acc": "fp32_accumulate",
} | {name: name for name in TUNING_NUMBERS}

# These change a call, and no field says them. Each is given with the value that changes nothing, if it has one.
ARGUMENTS_WITHOUT_FIELDS = {
    "bias": None,
    "bias_tensor": None,
    "chunks": "1",
    "force_transpose": "true",
    "fsdp_cluster_axis": None,
    "fuse_swiglu": "false",
    "fused_activation": None,
    "fused_ternary_scalar": None,
    "mm_N_full_block_wt": None,
    "mm_window_blocks": None,
    "read_local_slice_from_input": "false",
    # One of these is left only if its settings cannot be read.
    "compute_config": None,
    "compute_kernel_config": None,
    "dispatch_algorithm": None,
    "intermediate_memory_config": None,
    "optional_intermediate_mem_config": None,
    "program_config": None,
    "sub_core_grid": None,
    "sub_core_grids": None,
    "worker_mode": None,
    "sub_device_id": "0",
    "subdevice_id": "0",
    "num_heads": "8",
    "num_kv_heads": "1",
    "output_concat_dim": "1",
    "output_shard_dim": "1",
    "logical_h": "0",
    "t_front_pad": "0",
    "input_pad_h": "0",
    "input_pad_w": "0",
    "border_only": "false",
    "local_reduce": "false",
    "locally_reduced": "false",
    "reverse_order": "false",
    "use_all_gather_async_llama_sharded": "false",
    "use_l1_small_for_semaphores": "false",
    "use_noc1_only": "false",
    "use_optimal_ccl_for_llama": "false",
}

LEFT_OUT = "(left out)"
_COMPUTE_CONFIGS = ("compute_config", "compute_kernel_config")


def arguments_of(recorded: Mapping[str, object], op: Op, stated: Collection[str] = ()) -> tuple[tuple[str, str], ...]:
    """Returns the arguments that tell one call from another, as text under our names.

    Semaphores and addresses are not among them. One that no field says has the value LEFT_OUT. That is so for those
    that are known to matter, and for any of `stated`, which the model's own code gave.
    """
    fields = current().fields
    own_names = {name: own for own in op.own_fields for name in (own, *fields[own].aliases)}
    arguments: dict[str, str] = {}
    given = {name: value for name, value in recorded.items() if not is_unset(value)}
    for name, value in op.trace_arguments(given).items():
        text = str(value).strip().lower()
        if name in own_names:
            arguments[own_names[name]] = text
        elif name in _OUR_NAMES:
            arguments[_OUR_NAMES[name]] = text
        elif name == "program_config" and "matmul_config" in op.own_fields:
            arguments["matmul_config"] = text
        elif name in _COMPUTE_CONFIGS and (settings := _compute_settings(text)):
            arguments |= settings
        elif name in ARGUMENTS_WITHOUT_FIELDS:
            unwrapped = re.sub(r"^subdeviceid\((\d+)\)$", r"\1", text)
            # A profile prints a flag as a number.
            as_flag = {"0": "false", "1": "true"}.get(text, text)
            if ARGUMENTS_WITHOUT_FIELDS[name] not in (unwrapped, as_flag):
                arguments[name] = LEFT_OUT
        elif name in stated and text != "false":
            arguments[name] = LEFT_OUT
    return tuple(sorted(arguments.items()))


def _compute_settings(config: str) -> dict[str, str]:
    """Returns what a compute config says, or nothing if it was recorded only as an object's address."""
    settings = dict(re.findall(r"(math_fidelity|fp32_dest_acc_en|packer_l1_acc)\W+(?:mathfidelity\W+)?(\w+)", config))
    if settings:
        # MLIR leaves out a flag that is off.
        settings["fp32_accumulate"] = settings.pop("fp32_dest_acc_en", "false")
    # A profile prints a flag as a number.
    settings = {name: {"0": "false", "1": "true"}.get(value, value) for name, value in settings.items()}
    if re.search(r"dst_full_sync_en\W+(1|true)", config):
        settings["dst_full_sync_en"] = LEFT_OUT
    return settings
