"""These two ops send each token to the devices of the experts that it picked, and bring the experts' answers back.

Expert e lives on device e modulo the size of the mesh. A token reaches only the experts within its own group.
"""

from collections.abc import Callable, Sequence
from math import prod
from types import ModuleType
from typing import Any

import numpy as np

from cclsweep.cases.field import Field
from cclsweep.cases.op import Op, Operands, Tensor, scaled
from cclsweep.cases.reference import Array, Piece
from cclsweep.space.rules import invalid

Shape = tuple[int, ...]

EXPERTS_PER_DEVICE = Field(
    "experts_per_device", default=2, choices=range(1, 257), strategy=lambda st: st.integers(2, 5)
)
TOP_K = Field("top_k", default=2, choices=range(1, 65), strategy=lambda st: st.integers(1, 2))
# With "even" all experts get as many tokens; with "skewed" a few get most; with "empty" half the devices get none.
ROUTING = Field("routing", default="even", choices=["even", "skewed", "empty"])


def mesh_size(mesh: str) -> int:
    return prod(map(int, mesh.split("x")))


def picks(shape: Shape, dice: np.random.Generator, experts: int, mesh: str, routing: str) -> Array:
    """Returns the experts that each token picks, all different."""
    tokens, top_k = prod(shape[:-1]), shape[-1]
    if routing == "even":
        return dice.permutation(experts)[np.arange(tokens * top_k) % experts].reshape(shape)
    rows, columns = np.divmod(np.arange(experts) % mesh_size(mesh), int(mesh.partition("x")[2]))
    appeal = -3 * np.log1p(np.arange(experts)) if routing == "skewed" else -1e9 * ((rows + columns) % 2)
    return np.argsort(-appeal - dice.gumbel(size=(tokens, experts)))[:, :top_k].reshape(shape)


def picks_of_each(experts: int) -> Callable[..., Array]:
    def own_picks(shape: Shape, seed: int, turn: int, device: int, mesh: str, routing: str) -> Array:
        own = picks(shape, np.random.default_rng([seed, turn, device]), experts, mesh, routing)
        # A token goes only to experts in its own group. With few tokens, there might be none to check but for this.
        if device == 0 and not (own == 0).any():
            own[0, 0, 0, 0] = 0
        return own

    return own_picks


def picks_of_all(experts: int) -> Callable[..., Array]:
    def shared_picks(shape: Shape, seed: int, turn: int, mesh: str, routing: str) -> Array:
        return picks(shape, np.random.default_rng([seed, turn]), experts, mesh, routing)

    return shared_picks


def homes(shape: Shape) -> Array:
    """Returns a row for each expert, with a 1 in the column of its device."""
    experts, devices = shape[-2:]
    return np.eye(devices)[np.arange(experts) % devices].reshape(shape)


def indices(shape: Sequence[int], data: Callable[..., Array] | None = None, spread: str | None = None) -> Tensor:
    return Tensor(shape, dtype="uint16", layout="row_major", data=data, spread=spread)


def dispatch_inputs(shape: Shape, mesh: str, experts_per_device: int, top_k: int) -> list[Tensor]:
    experts = experts_per_device * mesh_size(mesh)
    picked, mapping = (*shape[:-1], top_k), (1, 1, experts, mesh_size(mesh))
    return [Tensor(), indices(picked, picks_of_each(experts)), indices(mapping, homes)]


def dispatch_outputs(shape: Shape, num_devices: int, top_k: int) -> list[Tensor]:
    batch, _, sequence, hidden = scaled(shape, 0, times=num_devices)
    return [Tensor((1, batch, sequence, hidden), spread="different"), indices((1, batch, sequence, top_k))]


def dispatched(
    tokens: Sequence[Array], picked: Sequence[Array], mapping: Sequence[Array], position: int, group: Sequence[int]
) -> list[Piece]:
    """Returns the group's tokens, of which only those routed here are defined, and the picks of them all."""
    everyone, all_picks = (np.concatenate(each).swapaxes(0, 1) for each in (tokens, picked))
    is_here = mapping[position][0, 0, all_picks, group[position]].any(axis=-1, keepdims=True)
    return [Piece(everyone, source="a routed token", defined=is_here), Piece(all_picks, output=1, source="a pick")]


def routed(operands: Operands, mesh: str, **others: object) -> dict[str, Any]:
    """Returns the call's keywords. A row or a column has only one axis, so that need not be named."""
    rows, columns = mesh.split("x")
    return ({"cluster_axis": int(rows == "1")} if "1" in (rows, columns) else {}) | operands.options(**others)


def call_dispatch(ttnn: Any, operands: Operands, mesh: str) -> Any:
    return ttnn.all_to_all_dispatch(*operands.inputs, **routed(operands, mesh, output_tensors=operands.reused))


def combine_inputs(shape: Shape, mesh: str, top_k: int) -> list[Tensor]:
    experts = shape[0] * mesh_size(mesh)
    picked, mapping = (1, *shape[1:3], top_k), (1, 1, experts, mesh_size(mesh))
    return [Tensor(), indices(picked, picks_of_all(experts)), indices(mapping, homes)]


def combined(
    answers: Sequence[Array], picked: Sequence[Array], mapping: Sequence[Array], position: int, group: Sequence[int]
) -> Piece:
    """Returns each pick's answer for this device's share of the batch. Other groups' experts give none."""
    lives_on = mapping[position][0, 0].astype(bool)
    by_expert = np.zeros((len(lives_on), *answers[0].shape[1:]), answers[0].dtype)
    for device, own in zip(group, answers, strict=True):
        by_expert[lives_on[:, device]] = own
    by_pick = np.moveaxis(picked[position][0], -1, 0)[..., None]
    whole = np.take_along_axis(by_expert, by_pick.astype(int), axis=0), lives_on[:, list(group)].any(axis=1)[by_pick]
    values, is_in_group = (np.split(each, len(group), axis=1)[position] for each in whole)
    return Piece(values, source="an expert's answer", defined=is_in_group)


def call_combine(ttnn: Any, operands: Operands, mesh: str) -> Any:
    return ttnn.all_to_all_combine(*operands.inputs, **routed(operands, mesh, output_tensor=operands.reused))


def too_few_experts(per_device: int, mesh: str, top_k: int, routing: str) -> bool:
    return top_k > per_device * (-(-mesh_size(mesh) // 2) if routing == "empty" else mesh_size(mesh))


def shapes(st: ModuleType, first: Any, second: Any) -> Any:
    return st.tuples(first, second, st.integers(1, 9), st.one_of(st.integers(1, 300), st.sampled_from([2048, 7168])))


_TOO_FEW = "top_k is more than the experts that a token can pick from"
_RULES = [
    invalid("the tokens must have a shape of rank 4", when=lambda rank: rank != 4),
    invalid(
        "the tokens must be bfloat16, and have layout=row_major",
        when=lambda dtype, layout: (dtype, layout) != ("bfloat16", "row_major"),
    ),
    invalid(
        "the output must not be sharded",
        when=lambda out_memory_layout: out_memory_layout in ("width", "height", "block"),
    ),
]
_STRATEGIES = {
    "dtype": lambda st: st.just("bfloat16"),
    "layout": lambda st: st.just("row_major"),
    "memory_layout": lambda st: st.just("interleaved"),
    "out_memory_layout": lambda st: st.none(),
}

DISPATCH = Op(
    "all_to_all_dispatch",
    calls={"public": call_dispatch},
    reference=dispatched,
    fields=[EXPERTS_PER_DEVICE, TOP_K, ROUTING],
    inputs=dispatch_inputs,
    outputs=dispatch_outputs,
    rules=[
        *_RULES,
        invalid("the shape must be batch, 1, sequence, hidden", when=lambda shape: shape[1] != 1),
        invalid(
            _TOO_FEW,
            when=lambda experts_per_device, mesh, top_k, routing: too_few_experts(
                experts_per_device, mesh, top_k, routing
            ),
        ),
    ],
    honours={"public": ["sub_device"]},
    strategies=_STRATEGIES | {"shape": lambda st: shapes(st, st.integers(4, 12), st.just(1))},
)
COMBINE = Op(
    "all_to_all_combine",
    calls={"public": call_combine},
    reference=combined,
    fields=[TOP_K, ROUTING],
    inputs=combine_inputs,
    outputs=lambda shape, num_devices, top_k: [
        Tensor((top_k, *scaled(shape, 1, over=num_devices)[1:]), spread="different")
    ],
    rules=[
        *_RULES,
        invalid(
            "the batch, which is dim 1, must divide by the number of devices",
            when=lambda shape, num_devices: shape[1] % num_devices,
        ),
        invalid(_TOO_FEW, when=lambda shape, mesh, top_k, routing: too_few_experts(shape[0], mesh, top_k, routing)),
    ],
    honours={"public": ["sub_device"]},
    strategies=_STRATEGIES | {"shape": lambda st: shapes(st, st.integers(2, 4), st.integers(1, 4))},
)
