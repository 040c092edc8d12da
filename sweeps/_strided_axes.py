"""The groups of chips and the matmul settings that the suites of the strided and minimal-matmul ops share."""

from _common_axes import GALAXY_COLUMN, LINE_OF_FOUR, PAIR, RING_OF_FOUR, SQUARES, WHOLE_RING, Case

# Every machine that has a ring has one of these.
ANY_RING: list[Case] = [WHOLE_RING, GALAXY_COLUMN]
GALAXY_RINGS: list[Case] = [{"mesh": "8x4", "cluster_axis": axis, "topology": "ring"} for axis in (0, 1)]
RINGS: list[Case] = [WHOLE_RING, RING_OF_FOUR | {"cluster_axis": 1}, *GALAXY_RINGS]
LONGEST_RINGS: list[Case] = [*ANY_RING, GALAXY_RINGS[0]]
LINES_AND_RINGS: list[Case] = [PAIR, LINE_OF_FOUR, *SQUARES, *RINGS]

# The input's dtype, and what a model sets beside it.
PRECISIONS: list[Case] = [
    {},
    {"weight_dtype": "bfloat8_b", "math_fidelity": "hifi2", "packer_l1_acc": True},
    {"dtype": "bfloat8_b", "math_fidelity": "lofi"},
]


def minimal_config(m: int, k: int, n: int, grid: str, **subblocks: int) -> dict[str, object]:
    return {"M_block_size": m, "K_block_size": k, "N_block_size": n, "grid": grid, **subblocks}
