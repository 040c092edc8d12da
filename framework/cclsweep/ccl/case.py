"""One collective call, with nothing left to work out."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cclsweep.ccl.machines import LINK_BYTES_PER_SECOND, Machine
from cclsweep.ccl.op import Array, Op, Operands, Pieces
from cclsweep.ccl.placement import Placement, Site, groups
from cclsweep.ccl.symbol import Symbol
from cclsweep.ccl.tensors import TensorSpec


@dataclass(frozen=True)
class Case:
    """After `values`, each attribute is the field or derived name of the same name in derived.py."""

    values: Mapping[str, Any]
    collective: Op
    machine: Machine
    mesh: str
    cluster_axis: int | str
    num_devices: int
    topology: str
    num_links: int | str
    api: str
    site: Site | None
    placement: Placement
    source: TensorSpec
    result: TensorSpec
    copies: int
    dim: int
    concat_dim: int
    sender: int
    receiver: int
    iterations: int
    reuse_buffers: bool
    trace: bool

    @property
    def axis(self) -> int | None:
        return None if self.cluster_axis == "none" else int(self.cluster_axis)

    @property
    def groups(self) -> list[list[int]]:
        return groups(self.mesh, self.cluster_axis)

    @property
    def mesh_size(self) -> int:
        return self.placement.mesh[0] * self.placement.mesh[1]

    @property
    def links(self) -> int:
        if self.num_links != "auto":
            return int(self.num_links)
        return self.site.links if self.site else 1

    @property
    def is_ring(self) -> bool:
        return self.topology == "ring" and self.num_devices > 2

    @property
    def message_bytes(self) -> int:
        """nccl-tests' S: the whole gathered or unscattered array."""
        return max(self.source.payload_bytes, self.result.payload_bytes * self.copies)

    @property
    def peak_bytes_per_second(self) -> float:
        """What the worst-placed device can take in: from both neighbours on a ring, from one at a line's end."""
        return LINK_BYTES_PER_SECOND * self.links * (2 if self.is_ring else 1)

    def reference_arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in list(inspect.signature(self.collective.reference).parameters)[2:]}

    def expected(self, inputs: Sequence[Array], position: int) -> Pieces:
        return self.collective.reference(inputs, position, **self.reference_arguments())

    def call(self, ttnn: Any, operands: Operands) -> Any:
        return self.collective.calls[self.api](ttnn, operands, self)

    def call_source(self, reusing: bool = False) -> str:
        names = Operands(
            Symbol("tensor"), Symbol("out_memory"), Symbol("semaphores"), Symbol("output") if reusing else None
        )
        return repr(self.call(Symbol("ttnn"), names))
