"""Small traces of made-up models, as text, in the three formats that `sweep import` reads."""

import json
import math

# Tracy's CSV

TENSORS_PER_SIDE = 3
PARTS = ("W_PAD[LOGICAL]", "Z_PAD[LOGICAL]", "Y_PAD[LOGICAL]", "X_PAD[LOGICAL]", "LAYOUT", "DATATYPE", "MEMORY")
NO_TENSOR = "," * (len(PARTS) - 1)


def header():
    headings = ["OP CODE", "OP TYPE", "DEVICE ID", "DEVICE ARCH", "ATTRIBUTES", "DEVICE KERNEL DURATION [ns]"]
    for side in ("INPUT", "OUTPUT"):
        for number in range(TENSORS_PER_SIDE):
            headings += [f"{side}_{number}_{part}" for part in PARTS]
    return ",".join(headings)


def config(buffer="DRAM", layout="INTERLEAVED", shards="std::nullopt"):
    """Returns a memory config as an attribute has it."""
    return f"MemoryConfig(memory_layout=TensorMemoryLayout::{layout};buffer_type=BufferType::{buffer};shard_spec={shards};nd_shard_spec=std::nullopt)"


def cells(shape, memory="DRAM_INTERLEAVED", layout="TILE", dtype="BFLOAT16"):
    """Returns one tensor's cells. Its last two sizes are padded to whole tiles."""
    padded = [*shape[:2], *(math.ceil(size / 32) * 32 for size in shape[2:])]
    sizes = [f"{padded_size}[{size}]" for padded_size, size in zip(padded, shape, strict=True)]
    return ",".join([*sizes, layout, dtype, f"DEV_0_{memory}"])


def rows(name, inputs, outputs, devices=range(8), ns=1500, **attributes):
    """Returns one call's rows. A tensor is a shape, or its cells."""
    text = "; ".join(f"'{key}': '{value}'" for key, value in attributes.items())
    tensors = f"{_side(inputs)},{_side(outputs)}"
    return [f"{name},tt_dnn_device,{device},wormhole_b0,{{{text}}},{ns},{tensors}" for device in devices]


def _side(tensors):
    given = [tensor if isinstance(tensor, str) else cells(tensor) for tensor in tensors]
    return ",".join(given + [NO_TENSOR] * (TENSORS_PER_SIDE - len(given)))


def gather(shape=(1, 1, 32, 64), out=(1, 1, 32, 256), **changes):
    """Returns the rows of an all-gather along the rows of a 2x4 mesh."""
    usual = {"dim": 3, "cluster_axis": 1, "ring_size": 4, "num_links": 1, "topology": "Topology::Linear"}
    return rows("AllGatherAsyncDeviceOperation", [shape], [out], **usual | changes)


def profile(*calls):
    """Returns a profile of some calls, each of which is a list of rows."""
    lines = [header()]
    for call in calls:
        lines += call
    return "\n".join(lines) + "\n"


# The model tracer's JSON


def memory(buffer="DRAM", layout="INTERLEAVED", shard=None, *ranges):
    """Returns a memory config. Each range of cores is (x0, y0, x1, y1)."""
    grid = [{"end": {"x": x1, "y": y1}, "start": {"x": x0, "y": y0}} for x0, y0, x1, y1 in ranges]
    spec = {"grid": grid, "shape": shard, "orientation": "COL_MAJOR"} if shard else "None"
    return {"memory_layout": f"TensorMemoryLayout.{layout}", "buffer_type": f"BufferType.{buffer}", "shard_spec": spec}


def tensor(*shape, mesh="[1, 8]", dtype="BFLOAT16", layout="TILE", config=None):
    return {
        "type": "ttnn.Tensor",
        "original_shape": shape,
        "original_dtype": f"DataType.{dtype}",
        "layout": f"Layout.{layout}",
        "memory_config": config or memory(),
        "tensor_placement": {"mesh_device_shape": mesh},
    }


def enum(text):
    return {"type": text.partition(".")[0], "repr": text}


def traced(*records, count=3):
    """Returns a tracer's file of (op, arguments) pairs."""
    operations = {}
    for name, arguments in records:
        executions = [{"source": "demo.py", "machine_info": {"board_type": "Wormhole"}, "count": count}]
        configurations = operations.setdefault(name, {"configurations": []})["configurations"]
        configurations.append({"arguments": arguments, "executions": executions})
    return json.dumps({"metadata": {"models": ["demo.py"]}, "operations": operations}, indent=2)


# MLIR


def layout(name, memref="1x2x!ttcore.tile<32x32, bf16>", buffer="dram", grid="1x1", rest="<interleaved>"):
    """Returns the line that defines a layout's alias."""
    return f"#{name} = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <{grid}>, memref<{memref}, #{buffer}>, {rest}>"


def op(name, attributes, *types):
    """Returns a line of MLIR. A type is a shape and a layout's name, and the last is the result."""
    *inputs, result = (f"tensor<{'x'.join(map(str, shape))}xbf16, #{alias}>" for shape, alias in types)
    return f'%1 = "ttnn.{name}"(%0) <{{{attributes}}}> : ({", ".join(inputs)}) -> {result} loc(#loc4)'


def module(*ops, layouts=(), mesh="meshShape = 2x4, "):
    """Returns a module of some ops. It defines the layout `plain`, besides those that are given."""
    aliases = ["#dram = #ttnn.buffer_type<dram>", "#l1 = #ttnn.buffer_type<l1>", layout("plain"), *layouts]
    device = f"  ttcore.device @default_device = <workerGrid = #ttcore.grid<8x8>, {mesh}chipIds = [0]>"
    return "\n".join([*aliases, "module {", device, "  func.func @main() {", *ops, "  }", "}", ""])
