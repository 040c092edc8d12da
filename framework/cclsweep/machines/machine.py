"""The machines that vectors are marked for and placed on, as data.

A `Machine` is a whole mesh of like chips. `--machine` finds one in three ways:

- By its name, if it is shipped or registered. docs/machines.md gives the source of each shipped figure.
- From the path of a tt-umd cluster descriptor.
- From a *spelled-out name*, such as `p150-2x2-4links-12x10cores`, which is what a descriptor's machine is called when
  it is like no known one:

      BOARD-ROWSxCOLUMNS[-torus[_x|_y]]-Nlinks-XxYcores[-Nbanks][-pcieMASK]

A spelled-out name holds all that marks depend on, and leaves out how the chips are numbered and which way up they lie.
So two machines are the same hardware just when they have the same one, and a stored run's machine is known without the
file that it came from. With `torus_x` only the rows wrap round, and with `torus_y` only the columns. `banks` is there
if the DRAM banks are not the board's usual. MASK is there if some chip is not on PCIe. It is in hex, with a bit for
each chip, row by row, and the first chip in the highest bit.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cclsweep.errors import SweepError, unknown
from cclsweep.machines.arch import BOARDS, Arch
from cclsweep.machines.descriptors import MOST_CHIPS, Cluster, read_cluster
from cclsweep.machines.layouts import Grid, transposed

# The cluster axes that wrap round, for each value of `torus`.
_WRAPPED_AXES: dict[bool | str, frozenset[int]] = {
    False: frozenset(),
    True: frozenset([0, 1]),
    "x": frozenset([1]),
    "y": frozenset([0]),
}
_TORUS_OF = {axes: torus for torus, axes in _WRAPPED_AXES.items()}
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,159}")
_SPELLED_OUT = re.compile(
    r"""
    (?P<board>\w+)
    -(?P<rows>\d{1,3})x(?P<columns>\d{1,3})
    (?P<torus>-torus(_(?P<only>[xy]))?)?
    -(?P<links>\d\d?)links
    -(?P<x>\d\d?)x(?P<y>\d\d?)cores
    (-(?P<banks>\d\d?)banks)?
    (-pcie(?P<pcie>[0-9a-f]+))?
    """,
    re.ASCII | re.VERBOSE,
)


@dataclass(frozen=True, init=False)
class Machine:
    """A mesh of chips of one kind, with a cable between each two neighbours. Pass it to `register` to use its name.

    >>> lab = Machine("lab", board="p150", grid=[[0, 1], [2, 3]], links_per_cable=4)
    >>> lab.shape, lab.arch.name, lab.cores
    ((2, 2), 'blackhole', (13, 10))

    board: The kind of card, as cluster descriptors name it, such as "n300".
    grid: The chips' numbers, row by row.
    links_per_cable: The Ethernet links between two neighbours.
    title: What messages call it. By default, its name.
    arch: The figures of its chips. By default, the board's.
    pcie_chips: By default, all. Any other is reached over Ethernet, through the chip that shares its card.
    torus: Whether the rows and columns of a Galaxy wrap round. With "x" only the rows do, and with "y" only the
        columns.
    cores: The worker cores of each chip, as x and y. By default, the board's usual.

    Raises SweepError if these describe no machine that ttnn could open.
    """

    name: str
    title: str
    board: str
    arch: Arch
    grid: Grid
    pcie_chips: frozenset[int]
    links_per_cable: int
    torus: bool | str
    cores: tuple[int, int]

    def __init__(
        self,
        name: str,
        *,
        board: str,
        grid: Iterable[Iterable[int]],
        links_per_cable: int,
        title: str | None = None,
        arch: Arch | None = None,
        pcie_chips: Iterable[int] | None = None,
        torus: bool | str = False,
        cores: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SweepError(f"{name!r} cannot name a machine. Use small letters, digits, '_', '-' and '.'")
        try:
            if not isinstance(board, str) or board not in BOARDS:
                raise SweepError(unknown("board", str(board), BOARDS))
            usual = BOARDS[board]
            rows = _checked_grid(grid)
            if pcie_chips is None:
                pcie_chips = _chips_of(rows)
            if cores is None:
                cores = usual.arch.cores_left(usual.harvested)
            # A frozen dataclass refuses assignment.
            self.__dict__.update(
                name=name,
                title=str(title or name),
                board=board,
                arch=usual.arch if arch is None else arch,
                grid=rows,
                pcie_chips=frozenset(_whole_numbers(pcie_chips, "pcie_chips")),
                links_per_cable=links_per_cable,
                torus=torus if isinstance(torus, str) else bool(torus),
                cores=_whole_numbers(cores, "cores"),
            )
            self._check_chips()
            self._check_cables()
            self._check_cores()
        except SweepError as error:
            raise SweepError(f"machine '{name}': {error}") from None

    def _check_chips(self) -> None:
        board = BOARDS[self.board]
        if not isinstance(self.arch, Arch) or self.arch.name != board.arch.name:
            raise SweepError(f"{self.board} boards carry {board.arch.name} chips. Leave arch out, or give that Arch")
        if len(self.chips) % board.chips:
            raise SweepError(f"{self.board} boards have {board.chips} chips each, and the grid has {len(self.chips)}")
        if not self.pcie_chips or not self.pcie_chips.issubset(self.chips):
            raise SweepError("pcie_chips must be one or more of the chips in the grid")

    def _check_cables(self) -> None:
        if self.torus not in _WRAPPED_AXES:
            raise SweepError(f"torus must be True, False, 'x' for the rows or 'y' for the columns, not {self.torus!r}")
        if self.torus and not BOARDS[self.board].is_galaxy:
            raise SweepError("ttnn uses the cables that wrap round a mesh only on a Galaxy. Leave torus out")
        # The chip with the most neighbours shares its Ethernet channels among their cables.
        cables = 4 if self.torus else sum(min(size - 1, 2) for size in self.shape)
        least = 1 if cables else 0
        most = len(self.arch.ethernet_channels) // max(cables, 1)
        if type(self.links_per_cable) is not int or not least <= self.links_per_cable <= most:
            raise SweepError(f"links_per_cable must be from {least} to {most} here, not {self.links_per_cable!r}")

    def _check_cores(self) -> None:
        x, y = self.arch.die_cores
        if len(self.cores) != 2 or not (0 < self.cores[0] <= x and 0 < self.cores[1] <= y):
            raise SweepError(f"cores must be x and y, at most ({x}, {y}), not {self.cores}")

    def __hash__(self) -> int:
        # Caches hash a machine for every vector, and equal machines have equal names.
        return hash(self.name)

    @staticmethod
    def from_descriptor(path: str | os.PathLike[str], name: str | None = None) -> "Machine":
        """Returns the machine in a tt-umd cluster descriptor: a shipped one if it is that, and under `name` if given.

        For example, in sweepconf.py: `register(Machine.from_descriptor("lab.yaml", name="lab"))`.
        """
        machine = _described_machine(Path(path), MACHINES)
        return machine if name is None else replace(machine, name=name, title=name)

    @property
    def chips(self) -> list[int]:
        """The chips' numbers, row by row."""
        return _chips_of(self.grid)

    @property
    def shape(self) -> tuple[int, int]:
        """Its rows and columns."""
        return len(self.grid), len(self.grid[0])

    @property
    def wrapped_axes(self) -> frozenset[int]:
        """The cluster axes along which a cable joins the two ends of every line."""
        return _WRAPPED_AXES[self.torus]

    @property
    def l1_bytes_per_core(self) -> int:
        return self.arch.l1_bytes_per_core

    @property
    def dram_banks(self) -> int:
        return self.arch.dram_banks

    @property
    def dram_bytes_per_bank(self) -> int:
        return self.arch.dram_bytes_per_bank

    def links_among(self, chips: list[int]) -> int:
        """Returns the links that a group of these chips can use. Dispatch takes one to every chip that is off PCIe."""
        if self.pcie_chips.issuperset(chips):
            return self.links_per_cable
        return self.links_per_cable - 1


def _chips_of(grid: Grid) -> list[int]:
    return [chip for row in grid for chip in row]


def _whole_numbers(values: object, what: str) -> tuple[int, ...]:
    if isinstance(values, Iterable):
        numbers = tuple(values)
        if all(type(number) is int and number >= 0 for number in numbers):
            return numbers
    raise SweepError(f"{what} must be a list of whole numbers, not {values!r:.60}")


def _checked_grid(grid: object) -> Grid:
    rows: Grid = ()
    if isinstance(grid, Iterable):
        rows = tuple(_whole_numbers(row, "each row of grid") for row in grid)
    chips = _chips_of(rows)
    if not chips or len({len(row) for row in rows}) > 1:
        raise SweepError("grid must be rows of chip numbers, all of one length, such as [[0, 1], [2, 3]]")
    if len(set(chips)) < len(chips) or len(chips) > MOST_CHIPS:
        raise SweepError(f"grid must name each chip once, and at most {MOST_CHIPS} of them")
    return rows


def _in_rows(rows: int, columns: int) -> list[range]:
    """Returns a grid that is numbered row by row."""
    return [range(row * columns, (row + 1) * columns) for row in range(rows)]


T3000 = Machine(
    "t3000", title="T3000", board="n300", grid=((4, 0, 2, 6), (5, 1, 3, 7)), pcie_chips=range(4), links_per_cable=2
)
SHIPPED_MACHINES = (
    T3000,
    Machine("n300", title="N300", board="n300", grid=_in_rows(1, 2), pcie_chips=[0], links_per_cable=2),
    Machine("n150x4", title="N150x4", board="n150", grid=_in_rows(2, 2), links_per_cable=2),
    Machine("galaxy", title="Galaxy", board="ubb", grid=_in_rows(8, 4), links_per_cable=4, torus=True),
    Machine("p300", title="P300", board="p300", grid=_in_rows(1, 2), links_per_cable=2),
    Machine("p300x2", title="P300x2", board="p300", grid=_in_rows(2, 2), links_per_cable=2),
    Machine("p150x8", title="P150x8", board="p150", grid=_in_rows(2, 4), links_per_cable=2),
    Machine(
        "bh_galaxy", title="Blackhole Galaxy", board="ubb_blackhole", grid=_in_rows(8, 4), links_per_cable=2, torus=True
    ),
)
MACHINES = {machine.name: machine for machine in SHIPPED_MACHINES}


def find_machine(text: str, known: Mapping[str, Machine]) -> Machine:
    """Returns the machine that `--machine NAME|FILE` means. A name wins over a file of the same name."""
    name = text.lower()
    machine = known.get(name) or _from_spelled_out(name, known)
    if machine:
        return machine
    # Unlike pathlib, os.path does not raise for a name that is too long, or for a home that is unknown.
    looks_like_path = os.sep in text or name.endswith((".yaml", ".yml"))
    if looks_like_path or os.path.isfile(text):  # noqa: PTH113
        return _described_machine(Path(os.path.expanduser(text)), known)  # noqa: PTH111
    raise SweepError(f"{unknown('machine', text, known)} Or give the path of a tt-umd cluster descriptor.")


def _described_machine(path: Path, known: Mapping[str, Machine]) -> Machine:
    cluster = read_cluster(path)
    machine = machine_of(cluster, known)
    if machine is None:
        raise SweepError(
            f"the {len(cluster.chips)} chips in {path} are not whole {cluster.board.name} boards cabled as one mesh. "
            "Check its 'ethernet_connections', or describe only the cards that are joined."
        )
    return machine


def machine_of(cluster: Cluster, known: Mapping[str, Machine]) -> Machine | None:
    """Returns the known machine that a cluster is, or else one with a spelled-out name. None if it is no whole mesh."""
    layout = cluster.layout()
    if layout is None or len(cluster.chips) % cluster.board.chips:
        return None
    as_numbered_here = Machine(
        "found",
        board=cluster.board.name,
        grid=layout.grid,
        links_per_cable=layout.links_per_cable,
        arch=cluster.arch,
        pcie_chips=cluster.pcie_chips,
        torus=_TORUS_OF[layout.wrapped_axes],
        cores=cluster.cores,
    )
    # Going through the name gives every host with this hardware an equal machine.
    return _from_spelled_out(spelled_out(as_numbered_here), known)


def is_alike(one: Machine, other: Machine) -> bool:
    """Returns whether two machines are the same hardware, whatever they are called."""
    return spelled_out(one) == spelled_out(other)


def fabric_axes_wrapped(machine: Machine) -> frozenset[int]:
    """Returns the axes that wrap when the machine lies as ttnn has it, which for a Galaxy is tall."""
    rows, columns = machine.shape
    return turned(machine.wrapped_axes) if rows < columns else machine.wrapped_axes


def turned(axes: frozenset[int]) -> frozenset[int]:
    """Returns what some axes become when their mesh is turned on its side."""
    return frozenset(1 - axis for axis in axes)


def spelled_out(machine: Machine) -> str:
    """Returns the machine's spelled-out name.

    >>> spelled_out(T3000)
    'n300-2x4-2links-8x8cores-pcie66'
    """
    board = BOARDS[machine.board]
    # ttnn lays a Galaxy out tall, and any other machine wide.
    rows, columns = sorted(machine.shape, reverse=board.is_galaxy)
    x, y = machine.cores
    name = f"{board.name}-{rows}x{columns}"
    if torus := _TORUS_OF[fabric_axes_wrapped(machine)]:
        name += "-torus" if torus is True else f"-torus_{torus}"
    name += f"-{machine.links_per_cable}links-{x}x{y}cores"
    if machine.dram_banks != board.arch.dram_banks:
        name += f"-{machine.dram_banks}banks"
    if len(machine.pcie_chips) < len(machine.chips):
        # Taking the largest makes the mask the same whichever way up the grid was given.
        mask = max(_pcie_mask(machine, grid) for grid in _orientations(machine.grid) if len(grid) == rows)
        name += f"-pcie{mask:x}"
    return name


def _orientations(grid: Grid) -> Iterator[Grid]:
    """Yields the eight ways to turn and to mirror a grid."""
    for lying in (grid, transposed(grid)):
        for flipped in (lying, lying[::-1]):
            yield flipped
            yield tuple(row[::-1] for row in flipped)


def _pcie_mask(machine: Machine, grid: Grid) -> int:
    bits = ["1" if chip in machine.pcie_chips else "0" for chip in _chips_of(grid)]
    return int("".join(bits), 2)


def _from_spelled_out(name: str, known: Mapping[str, Machine]) -> Machine | None:
    """Returns the machine of a spelled-out name, which is a known one if any is like it. None if it is no such name."""
    match = _SPELLED_OUT.fullmatch(name)
    if not match or match["board"] not in BOARDS:
        return None
    rows = int(match["rows"])
    columns = int(match["columns"])
    size = rows * columns
    if size > MOST_CHIPS:
        raise SweepError(f"machine '{name}': it has {size:,} chips, and a machine has at most {MOST_CHIPS}")

    # A place is a position in the grid, counted row by row.
    mask = int(match["pcie"], 16) if match["pcie"] else 2**size - 1
    on_pcie = [place for place in range(size) if mask & (1 << (size - 1 - place))]
    off_pcie = [place for place in range(size) if place not in on_pcie]
    # As tt-umd numbers chips: those on PCIe first.
    chip_at = {place: chip for chip, place in enumerate(on_pcie + off_pcie)}

    arch = BOARDS[match["board"]].arch
    machine = Machine(
        name,
        board=match["board"],
        grid=[[chip_at[place] for place in row] for row in _in_rows(rows, columns)],
        links_per_cable=int(match["links"]),
        arch=replace(arch, dram_banks=int(match["banks"] or arch.dram_banks)),
        pcie_chips=range(len(on_pcie)),
        torus=match["only"] or bool(match["torus"]),
        cores=(int(match["x"]), int(match["y"])),
    )
    for candidate in known.values():
        if is_alike(candidate, machine):
            return candidate
    return machine
