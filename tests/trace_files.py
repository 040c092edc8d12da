"""Writes small traces of made-up models, in the three formats."""

import json

PARTS = ("W_PAD[LOGICAL]", "Z_PAD[LOGICAL]", "Y_PAD[LOGICAL]", "X_PAD[LOGICAL]", "LAYOUT", "DATATYPE", "MEMORY")
HEADER = "OP CODE,OP TYPE,DEVICE ID,DEVICE ARCH,ATTRIBUTES,DEVICE KERNEL DURATION [ns]," + ",".join(
    f"{side}_{number}_{part}" for side in ("INPUT", "OUTPUT") for number in range(3) for part in PARTS
)


def config(buffer="DRAM", layout="INTERLEAVED", shards="std::nullopt"):
    return f"MemoryConfig(memory_layout=TensorMemoryLayout::{layout};buffer_type=BufferType::{buffer};shard_spec={shards};nd_shard_spec=std::nullopt)"


def cells(shape, memory="DRAM_INTERLEAVED", layout="TILE", dtype="BFLOAT16"):
    sizes = [f"{-(-size // 32) * 32 if dim > 1 else size}[{size}]" for dim, size in enumerate(shape)]
    return ",".join([*sizes, layout, dtype, f"DEV_0_{memory}"])


def rows(name, inputs, outputs, devices=range(8), ns=1500, **attributes):
    """Returns one call's rows. A tensor is a shape, or its cells."""
    text = "; ".join(f"'{key}': '{value}'" for key, value in attributes.items())
    padded = [each for side in (inputs, outputs) for each in [*side, *["," * 6] * (3 - len(side))]]
    tensors = ",".join(each if isinstance(each, str) else cells(each) for each in padded)
    return [f"{name},tt_dnn_device,{device},wormhole_b0,{{{text}}},{ns},{tensors}" for device in devices]


def gather(shape=(1, 1, 32, 64), out=(1, 1, 32, 256), **changes):
    usual = {"dim": 3, "cluster_axis": 1, "ring_size": 4, "num_links": 1, "topology": "Topology::Linear"}
    return rows("AllGatherAsyncDeviceOperation", [shape], [out], **usual | changes)


def profile(*calls):
    return "\n".join([HEADER, *(row for call in calls for row in call), ""])


def memory(buffer="DRAM", layout="INTERLEAVED", shard=None, *ranges):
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


def layout(name, memref="1x2x!ttcore.tile<32x32, bf16>", buffer="dram", grid="1x1", rest="<interleaved>"):
    return f"#{name} = #ttnn.ttnn_layout<(d0, d1) -> (d0, d1), <{grid}>, memref<{memref}, #{buffer}>, {rest}>"


def op(name, attributes, *types):
    """Returns a line of MLIR. A type is a shape and a layout's name, and the last is the result."""
    *inputs, result = (f"tensor<{'x'.join(map(str, shape))}xbf16, #{alias}>" for shape, alias in types)
    return f'%1 = "ttnn.{name}"(%0) <{{{attributes}}}> : ({", ".join(inputs)}) -> {result} loc(#loc4)'


def module(*ops, layouts=(), mesh="meshShape = 2x4, "):
    aliases = ["#dram = #ttnn.buffer_type<dram>", "#l1 = #ttnn.buffer_type<l1>", layout("plain"), *layouts]
    device = f"  ttcore.device @default_device = <workerGrid = #ttcore.grid<8x8>, {mesh}chipIds = [0]>"
    return "\n".join([*aliases, "module {", device, "  func.func @main() {", *ops, "  }", "}", ""])
