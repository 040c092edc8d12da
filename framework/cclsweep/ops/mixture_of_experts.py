"""all_to_all_dispatch and all_to_all_combine, the two collectives of a mixture of experts.

Each token picks `top_k` experts. Dispatch sends it to the devices of those experts, and combine brings their answers
back. Expert e lives on device e modulo the size of the mesh. A token reaches only the experts within its own group, and
a row of an output that no token was routed to may hold anything.

Each op has three inputs, and these are the shapes on one device:

              first input                                picks                       mapping
    dispatch  batch, 1, sequence, hidden                 batch, 1, sequence, top_k   1, 1, experts, devices
    combine   own experts, batch, sequence, hidden       1, batch, sequence, top_k   1, 1, experts, devices

Dispatch's batch is the device's own, and combine's is the whole group's. The mapping has a row for each expert, with a
1 in the column of its device.
"""

from collections.abc import Callable, Sequence
from math import ceil, prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.cases.tensors import Shape
from cclsweep.ops.shared import axis_of, is_2d, rows_and_columns
from cclsweep.space.rules import invalid

EXPERTS_PER_DEVICE = Field(
    "experts_per_device",
    help="How many experts each device has. Expert e lives on device e modulo the size of the mesh.",
    default=2,
    choices=range(1, 257),
    strategy=lambda st: st.integers(2, 5),
)
TOP_K = Field(
    "top_k",
    help="How many experts each token picks.",
    default=2,
    choices=range(1, 65),
    aliases=["select_experts_k"],
    strategy=lambda st: st.integers(1, 2),
)
ROUTING = Field(
    "routing",
    help=(
        "How the tokens pick. With `even` every expert gets as many tokens, with `skewed` a few get most, and with "
        "`empty` half of the devices get none."
    ),
    default="even",
    choices=["even", "skewed", "empty"],
)


def mesh_size(mesh: str) -> int:
    return prod(rows_and_columns(mesh))


def draw_picks(shape: Shape, rng: np.random.Generator, experts: int, mesh: str, routing: str) -> Array:
    """Returns the experts that each token picks, all different."""
    tokens = prod(shape[:-1])
    top_k = shape[-1]
    if routing == "even":
        # Deal the shuffled experts out, round and round.
        shuffled = rng.permutation(experts)
        return shuffled[np.arange(tokens * top_k) % experts].reshape(shape)

    if routing == "skewed":
        # An expert's weight falls with the cube of its number.
        log_weights = -3 * np.log1p(np.arange(experts))
    else:
        # The empty devices are like the dark squares of a chessboard, so that every row and column has some.
        _, columns = rows_and_columns(mesh)
        row, column = np.divmod(np.arange(experts) % mesh_size(mesh), columns)
        log_weights = -1e9 * ((row + column) % 2)
    # The Gumbel top-k method: the k best scores are a weighted draw without replacement.
    scores = log_weights + rng.gumbel(size=(tokens, experts))
    return np.argsort(-scores)[:, :top_k].reshape(shape)


def expert_mapping(shape: Shape) -> Array:
    experts, devices = shape[-2:]
    device_of_expert = np.arange(experts) % devices
    return np.eye(devices)[device_of_expert].reshape(shape)


def index_tensor(shape: Sequence[int], data: Callable[..., Array] | None = None) -> Tensor:
    return Tensor(shape, dtype="uint16", layout="row_major", data=data)


def mapping_tensor(experts: int, mesh: str) -> Tensor:
    return index_tensor((1, 1, experts, mesh_size(mesh)), data=expert_mapping)


def call_options(operands: Operands, mesh: str, **others: object) -> dict[str, Any]:
    """Returns the call's keywords. A row or a column has only one axis, so the case need not name it."""
    options = operands.options(**others)
    if is_2d(mesh):
        return options
    return {"cluster_axis": axis_of(mesh, "none")} | options


def too_few_experts(experts_per_device: int, mesh: str, top_k: int, routing: str) -> bool:
    devices_with_tokens = ceil(mesh_size(mesh) / 2) if routing == "empty" else mesh_size(mesh)
    return top_k > experts_per_device * devices_with_tokens


def shapes(st: ModuleType, first_size: object, second_size: object) -> object:
    sequence = st.integers(1, 9)
    hidden = st.one_of(st.integers(1, 300), st.sampled_from([2048, 7168]))
    return st.tuples(first_size, second_size, sequence, hidden)


_TOO_FEW_EXPERTS = "top_k is more than the experts that a token can pick from"
HAS_ENOUGH_EXPERTS = invalid(_TOO_FEW_EXPERTS, when=too_few_experts)
TOKEN_RULES = [
    invalid("the tokens must have a shape of rank 4", when=lambda rank: rank != 4),
    invalid(
        "the tokens must be bfloat16, and have layout=row_major",
        when=lambda dtype, layout: dtype != "bfloat16" or layout != "row_major",
    ),
    invalid("the output must not be sharded", when=lambda out_memory_layout: out_memory_layout != "interleaved"),
]
TOKEN_STRATEGIES = {
    "dtype": lambda st: st.just("bfloat16"),
    "layout": lambda st: st.just("row_major"),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
}


# all_to_all_dispatch


def call_dispatch(ttnn: Any, operands: Operands, mesh: str) -> Any:
    return ttnn.all_to_all_dispatch(*operands.inputs, **call_options(operands, mesh, output_tensors=operands.reused))


def dispatched(
    tokens: Sequence[Array], picks: Sequence[Array], mappings: Sequence[Array], position: int, group: Sequence[int]
) -> list[Piece]:
    """Returns the group's tokens, of which only those routed here are defined, and the picks of them all."""
    # The batch moves from dim 0 to dim 1.
    all_tokens = np.concatenate(tokens).swapaxes(0, 1)
    all_picks = np.concatenate(picks).swapaxes(0, 1)
    lives_here = mappings[position][0, 0, :, group[position]]
    is_routed_here = lives_here[all_picks].any(axis=-1, keepdims=True)
    return [
        Piece(all_tokens, source="a routed token", defined=is_routed_here),
        Piece(all_picks, output=1, source="a pick"),
    ]


def own_picks(
    shape: Shape, seed: int, turn: int, device: int, mesh: str, experts_per_device: int, routing: str
) -> Array:
    experts = experts_per_device * mesh_size(mesh)
    picks = draw_picks(shape, np.random.default_rng([seed, turn, device]), experts, mesh, routing)
    # A token goes only to experts in its own group. With few tokens, there might be none to check but for this.
    if device == 0 and not (picks == 0).any():
        picks.flat[0] = 0
    return picks


def dispatch_inputs(shape: Shape, mesh: str, experts_per_device: int, top_k: int) -> list[Tensor]:
    experts = experts_per_device * mesh_size(mesh)
    return [Tensor(), index_tensor((*shape[:-1], top_k), data=own_picks), mapping_tensor(experts, mesh)]


def dispatch_outputs(shape: Shape, num_devices: int, top_k: int) -> list[Tensor]:
    batch, _, sequence, hidden = scaled(shape, 0, times=num_devices)
    return [Tensor((1, batch, sequence, hidden), spread="different"), index_tensor((1, batch, sequence, top_k))]


DISPATCH = Op(
    "all_to_all_dispatch",
    help=(
        "The tokens that picked one of its experts, and every token's picks. `shape` is the device's own batch, 1, "
        "sequence, hidden, in bfloat16 with `layout=row_major`. It works along the batch. A row that no token was "
        "routed to may hold anything, and is not checked."
    ),
    calls={"public": call_dispatch},
    reference=dispatched,
    fields=[EXPERTS_PER_DEVICE, TOP_K, ROUTING],
    inputs=dispatch_inputs,
    outputs=dispatch_outputs,
    rules=[
        *TOKEN_RULES,
        invalid("the shape must be batch, 1, sequence, hidden", when=lambda shape: shape[1] != 1),
        HAS_ENOUGH_EXPERTS,
    ],
    honours={"public": ["sub_device"]},
    strategies=TOKEN_STRATEGIES | {"shape": lambda st: shapes(st, st.integers(4, 12), st.just(1))},
)


# all_to_all_combine


def call_combine(ttnn: Any, operands: Operands, mesh: str) -> Any:
    return ttnn.all_to_all_combine(*operands.inputs, **call_options(operands, mesh, output_tensor=operands.reused))


def combined(
    answers: Sequence[Array], picks: Sequence[Array], mappings: Sequence[Array], position: int, group: Sequence[int]
) -> Piece:
    """Returns each pick's answer, for this device's share of the batch. Other groups' experts give none."""
    lives_on = mappings[position][0, 0].astype(bool)  # expert, device
    is_in_group = lives_on[:, list(group)].any(axis=1)  # expert

    by_expert = np.zeros((len(lives_on), *answers[0].shape[1:]), answers[0].dtype)  # expert, batch, sequence, hidden
    for device, own_answers in zip(group, answers, strict=True):
        by_expert[lives_on[:, device]] = own_answers

    picked = np.moveaxis(picks[position][0], -1, 0)[..., None].astype(int)  # top_k, batch, sequence, 1
    by_pick = np.take_along_axis(by_expert, picked, axis=0)  # top_k, batch, sequence, hidden
    values = np.split(by_pick, len(group), axis=1)[position]
    defined = np.split(is_in_group[picked], len(group), axis=1)[position]
    return Piece(values, source="an expert's answer", defined=defined)


def combine_inputs(shape: Shape, mesh: str, top_k: int) -> list[Tensor]:
    experts = shape[0] * mesh_size(mesh)

    # It does not read `device`, since after a dispatch every device has the picks of all the tokens.
    def shared_picks(shape: Shape, seed: int, turn: int, mesh: str, routing: str) -> Array:
        return draw_picks(shape, np.random.default_rng([seed, turn]), experts, mesh, routing)

    return [Tensor(), index_tensor((1, *shape[1:3], top_k), data=shared_picks), mapping_tensor(experts, mesh)]


def combine_outputs(shape: Shape, num_devices: int, top_k: int) -> list[Tensor]:
    own_batch = scaled(shape, 1, over=num_devices)
    return [Tensor((top_k, *own_batch[1:]), spread="different")]


COMBINE = Op(
    "all_to_all_combine",
    help=(
        "The experts' answers to its own tokens. `shape` is the experts on one device, the whole group's batch, "
        "sequence, hidden, in bfloat16 with `layout=row_major`. It works along the batch, and is not run with "
        "`local_reduce`. The row of an expert in another group may hold anything, and is not checked."
    ),
    calls={"public": call_combine},
    reference=combined,
    fields=[TOP_K, ROUTING],
    inputs=combine_inputs,
    outputs=combine_outputs,
    rules=[
        *TOKEN_RULES,
        invalid(
            "the batch, which is dim 1, must divide by the number of devices",
            when=lambda shape, num_devices: shape[1] % num_devices,
        ),
        invalid(
            _TOO_FEW_EXPERTS,
            when=lambda shape, mesh, top_k, routing: too_few_experts(shape[0], mesh, top_k, routing),
        ),
    ],
    honours={"public": ["sub_device"]},
    strategies=TOKEN_STRATEGIES | {"shape": lambda st: shapes(st, st.integers(2, 4), st.integers(1, 4))},
)
