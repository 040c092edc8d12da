"""The machines that vectors are marked for, as data. docs/machines.md gives the source of each figure."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cclsweep.errors import SweepError, unknown
from cclsweep.machines.arch import BOARDS, Arch
from cclsweep.machines.descriptors import MOST_CHIPS, Cluster, Grid, read_cluster

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,159}")
_SPELLED_OUT = re.compile(
    r"(?P<board>\w+)-(?P<rows>\d{1,3})x(?P<columns>\d{1,3})(?P<torus>-torus)?-(?P<links>\d\d?)links"
    r"-(?P<x>\d\d?)x(?P<y>\d\d?)cores(-(?P<banks>\d\d?)banks)?(-pcie(?P<pcie>[0-9a-f]+))?",
    re.ASCII,
)


@dataclass(frozen=True, init=False)
class Machine:
    """A mesh of chips of one kind, with a cable between each two neighbours.

    >>> lab = Machine("lab", board="p150", grid=[[0, 1], [2, 3]], links_per_cable=4)
    >>> lab.shape, lab.arch.name, lab.cores
    ((2, 2), 'blackhole', (13, 10))

    `grid` holds the chips' numbers, row by row. The board decides `arch` and the worker `cores` (x, y) unless they
    are given. Chips left out of `pcie_chips` are reached over Ethernet, through the chip that shares their card.
    """

    name: str
    title: str
    board: str
    arch: Arch
    grid: Grid
    pcie_chips: frozenset[int]
    links_per_cable: int
    torus: bool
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
        torus: bool = False,
        cores: Sequence[int] | None = None,
    ) -> None:
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SweepError(f"{name!r} cannot name a machine. Use small letters, digits, '_', '-' and '.'")
        try:
            if not isinstance(board, str) or board not in BOARDS:
                raise SweepError(unknown("board", str(board), BOARDS))
            usual = BOARDS[board]
            rows = _checked_grid(grid)
            chips = [chip for row in rows for chip in row]
            self.__dict__.update(  # as a frozen dataclass refuses assignment
                name=name,
                title=str(title or name),
                board=board,
                arch=usual.arch if arch is None else arch,
                grid=rows,
                pcie_chips=frozenset(chips if pcie_chips is None else _numbers(pcie_chips, "pcie_chips")),
                links_per_cable=links_per_cable,
                torus=bool(torus),
                cores=usual.arch.cores_left(usual.harvested) if cores is None else _numbers(cores, "cores"),
            )
            self._check()
        except SweepError as error:
            raise SweepError(f"machine '{name}': {error}") from None

    def _check(self) -> None:
        board = BOARDS[self.board]
        if not isinstance(self.arch, Arch) or self.arch.name != board.arch.name:
            raise SweepError(f"{self.board} boards carry {board.arch.name} chips. Leave arch out, or give that Arch")
        if len(self.chips) % board.chips:
            raise SweepError(f"{self.board} boards have {board.chips} chips each, and the grid has {len(self.chips)}")
        if not self.pcie_chips or not self.pcie_chips.issubset(self.chips):
            raise SweepError("pcie_chips must be one or more of the chips in the grid")
        if self.torus and not board.is_galaxy:
            raise SweepError("ttnn uses the cables that wrap round a mesh only on a Galaxy. Leave torus out")
        cables = sum(2 if self.torus else min(size - 1, 2) for size in self.shape)
        least, most = min(cables, 1), len(self.arch.ethernet_channels) // max(cables, 1)
        if type(self.links_per_cable) is not int or not least <= self.links_per_cable <= most:
            raise SweepError(f"links_per_cable must be from {least} to {most} here, not {self.links_per_cable!r}")
        x, y = self.arch.die_cores
        if len(self.cores) != 2 or not (0 < self.cores[0] <= x and 0 < self.cores[1] <= y):
            raise SweepError(f"cores must be x and y, at most ({x}, {y}), not {self.cores}")

    def __hash__(self) -> int:
        # Caches hash a machine for every vector, and equal machines have equal names.
        return hash(self.name)

    @staticmethod
    def from_descriptor(path: str | os.PathLike[str], name: str | None = None) -> "Machine":
        """The machine in a tt-umd cluster descriptor: a shipped one if it is that, and under `name` if given."""
        machine = described_machine(Path(path), MACHINES)
        return machine if name is None else replace(machine, name=name, title=name)

    @property
    def chips(self) -> list[int]:
        return [chip for row in self.grid for chip in row]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.grid), len(self.grid[0])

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
        """The links that a group of these chips can use. Dispatch takes one to every chip that is not on PCIe."""
        return self.links_per_cable - (not self.pcie_chips.issuperset(chips))


def _numbers(values: object, what: str) -> tuple[int, ...]:
    numbers = tuple(values) if isinstance(values, Iterable) else (None,)
    if not all(type(each) is int and each >= 0 for each in numbers):
        raise SweepError(f"{what} must be a list of whole numbers, not {values!r:.60}")
    return tuple(each for each in numbers if each is not None)


def _checked_grid(grid: object) -> Grid:
    rows = tuple(_numbers(row, "each row of grid") for row in grid) if isinstance(grid, Iterable) else ()
    chips = [chip for row in rows for chip in row]
    if not chips or len({len(row) for row in rows}) > 1:
        raise SweepError("grid must be rows of chip numbers, all of one length, such as [[0, 1], [2, 3]]")
    if len(set(chips)) < len(chips) or len(chips) > MOST_CHIPS:
        raise SweepError(f"grid must name each chip once, and at most {MOST_CHIPS} of them")
    return rows


def _in_rows(rows: int, columns: int) -> list[range]:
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


def spelled_out(machine: Machine) -> str:
    """A name that holds all that marks depend on, such as `p150-2x2-4links-12x10cores`.

    It leaves out how the chips are numbered and which way up they lie, so like machines share it. It can be read
    back, so a stored run's machine is known without the file that it came from.
    """
    board = BOARDS[machine.board]
    upright = [machine.grid, tuple(zip(*machine.grid, strict=True))]
    shape = tuple(sorted(machine.shape, reverse=board.is_galaxy))  # as ttnn lays them out
    on_pcie = max(
        int("".join("01"[chip in machine.pcie_chips] for row in grid[::down] for chip in row[::across]), 2)
        for grid in upright
        if len(grid) == shape[0]
        for down in (1, -1)
        for across in (1, -1)
    )
    parts = [
        f"{board.name}-{shape[0]}x{shape[1]}",
        "torus" * machine.torus,
        f"{machine.links_per_cable}links-{machine.cores[0]}x{machine.cores[1]}cores",
        f"{machine.dram_banks}banks" * (machine.dram_banks != board.arch.dram_banks),
        f"pcie{on_pcie:x}" * (len(machine.pcie_chips) < len(machine.chips)),
    ]
    return "-".join(filter(None, parts))


def _read_back(name: str, known: Mapping[str, Machine]) -> Machine | None:
    """The machine of a spelled-out name, which is a known one if any is like it. None if it is no such name."""
    match = _SPELLED_OUT.fullmatch(name)
    if not match or match["board"] not in BOARDS:
        return None
    rows, columns, arch = int(match["rows"]), int(match["columns"]), BOARDS[match["board"]].arch
    places = range(min(rows * columns, MOST_CHIPS + 1))
    on_pcie = [place for place in places if int(match["pcie"] or "-1", 16) >> len(places) - 1 - place & 1]
    # As tt-umd numbers chips: those on PCIe first.
    number = {place: chip for chip, place in enumerate(sorted(places, key=lambda place: place not in on_pcie))}
    machine = Machine(
        name,
        board=match["board"],
        grid=[[number.get(place, 0) for place in row] for row in _in_rows(rows, columns)],
        links_per_cable=int(match["links"]),
        arch=replace(arch, dram_banks=int(match["banks"] or arch.dram_banks)),
        pcie_chips=range(len(on_pcie)),
        torus=bool(match["torus"]),
        cores=(int(match["x"]), int(match["y"])),
    )
    return next((each for each in known.values() if is_alike(each, machine)), machine)


def is_alike(one: Machine, other: Machine) -> bool:
    """Whether two machines are the same hardware, whatever they are called."""
    return spelled_out(one) == spelled_out(other)


def machine_of(cluster: Cluster, known: Mapping[str, Machine]) -> Machine | None:
    """The known machine that a cluster is, or else one under a spelled-out name. None if it is no whole mesh."""
    grid = cluster.grid()
    if grid is None or len(cluster.chips) % cluster.board.chips:
        return None
    torus = cluster.board.is_galaxy and cluster.narrowest(grid, torus=True) > 0
    found = Machine(
        "found",
        board=cluster.board.name,
        grid=grid,
        links_per_cable=cluster.narrowest(grid, torus),
        arch=cluster.arch,
        pcie_chips=cluster.pcie_chips,
        torus=torus,
        cores=cluster.cores,
    )
    return _read_back(spelled_out(found), known)


def described_machine(path: Path, known: Mapping[str, Machine]) -> Machine:
    """The machine in a cluster descriptor."""
    cluster = read_cluster(path)
    if machine := machine_of(cluster, known):
        return machine
    raise SweepError(
        f"the {len(cluster.chips)} chips in {path} are not whole {cluster.board.name} boards cabled as one mesh. "
        "Check its 'ethernet_connections', or describe only the cards that are joined."
    )


def find_machine(text: str, known: Mapping[str, Machine]) -> Machine:
    """The machine that `--machine NAME|FILE` means. A name wins over a file of the same name."""
    if machine := known.get(text.lower()) or _read_back(text.lower(), known):
        return machine
    if os.path.isfile(text) or os.sep in text or text.lower().endswith((".yaml", ".yml")):  # noqa: PTH113
        return described_machine(Path(os.path.expanduser(text)), known)  # noqa: PTH111
    raise SweepError(f"{unknown('machine', text, known)} Or give the path of a tt-umd cluster descriptor.")
