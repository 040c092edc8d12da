"""Reads a tt-umd cluster descriptor, the YAML file in which Tenstorrent's driver lists chips and their links."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cclsweep.errors import SweepError, unknown
from cclsweep.machines.arch import ARCHS, BOARDS, Arch, Board

Grid = tuple[tuple[int, ...], ...]

MOST_CHIPS = 256
_MOST_BYTES = 4 * 2**20
_ALIASES = {"wormhole": "wormhole_b0", "ubb_wormhole": "ubb"}
_HOW_TO_GET_ONE = "On the machine, ttnn.cluster.serialize_cluster_descriptor() writes one"


def neighbours(grid: Grid, torus: bool) -> Iterator[tuple[int, int]]:
    """The pairs of chips that a mesh needs a cable between: along its rows, and then down its columns."""
    for line in (*grid, *zip(*grid, strict=True)):
        yield from zip(line, line[1:] + line[: torus and len(line) > 2], strict=False)


@dataclass(frozen=True)
class Cluster:
    """What a descriptor says. Unlike a Machine it can be any tangle of chips, such as a broken machine."""

    arch: Arch
    board: Board
    chips: tuple[int, ...]
    pcie_chips: frozenset[int]
    cores: tuple[int, int]
    # How many links join each pair of chips.
    links: Mapping[frozenset[int], int]

    def narrowest(self, grid: Grid, torus: bool) -> int:
        """The fewest links between any neighbours of the grid, which is 0 if a cable is missing."""
        return min((self.links.get(frozenset(pair), 0) for pair in neighbours(grid, torus)), default=0)

    def grid(self) -> Grid | None:
        """All the chips as the squarest mesh that the cables allow, or None if they allow none."""
        peers: dict[int, set[int]] = {chip: set() for chip in self.chips}
        for chip, peer in self.links:
            peers[chip].add(peer)
            peers[peer].add(chip)
        count = len(self.chips)
        # A path through a broken mesh is not a machine, and the search for one could take hours.
        fewest_rows = 1 if all(len(each) <= 2 for each in peers.values()) else 2
        for rows in range(int(count**0.5), fewest_rows - 1, -1):
            if count % rows == 0 and (found := _lay_out(peers, rows, [])):
                return tuple(tuple(found[row::rows]) for row in range(rows))
        return None


def _lay_out(peers: Mapping[int, set[int]], rows: int, placed: list[int]) -> list[int] | None:
    """Every chip, column by column, cabled to the one above and to its left. Short columns end wrong tries early."""
    if len(placed) == len(peers):
        return placed
    free = set(peers).difference(placed)
    if len(placed) % rows:
        free &= peers[placed[-1]]
    if len(placed) >= rows:
        free &= peers[placed[-rows]]
    return next(filter(None, (_lay_out(peers, rows, [*placed, chip]) for chip in sorted(free))), None)


def read_cluster(path: Path) -> Cluster:
    """The cluster that a descriptor lists. Links to other hosts are left out, since a run opens one host."""
    try:
        return _cluster(_load(path))
    except SweepError as error:
        raise SweepError(f"cannot read the cluster descriptor {path}: {error}") from None


def _load(path: Path) -> Mapping[str, Any]:
    import yaml  # every worker imports this module, and few of them read a descriptor

    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise SweepError(f"it is far too large to be one. {_HOW_TO_GET_ONE}.")
        document = yaml.safe_load(content)
    except OSError as error:
        raise SweepError(f"{error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"line {mark.line + 1}: {getattr(error, 'problem', '')}" if mark else str(error).splitlines()[0]
        raise SweepError(f"it is not YAML ({problem}). {_HOW_TO_GET_ONE}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("arch"), dict) or not document["arch"]:
        raise SweepError(f"it has no 'arch' that lists chips, so it is some other kind of file. {_HOW_TO_GET_ONE}.")
    return document


def _cluster(document: Mapping[str, Any]) -> Cluster:
    chips = tuple(sorted({_number(chip, "arch") for chip in document["arch"]}))
    if len(chips) > MOST_CHIPS:
        raise SweepError(f"it lists {len(chips)} chips, and a machine has at most {MOST_CHIPS}.")
    arch = ARCHS[_only("arch", list(document["arch"].values()), ARCHS)]
    board = BOARDS[_only("board type", _board_types(document), BOARDS)]
    if board.arch is not arch:
        raise SweepError(f"'arch' says {arch.name}, but {board.name} boards carry {board.arch.name}.")
    on_pcie = [chip for entry in _entries(document, "chips_with_mmio") for chip in _fields(entry, "chips_with_mmio")]
    if not on_pcie:
        raise SweepError("'chips_with_mmio' is empty, but at least one chip must be on PCIe.")
    harvested, lost_banks = (_harvested(document, chips, mask) for mask in ("harvest_mask", "dram_harvesting_mask"))
    if min(arch.cores_left(harvested)) < 1 or lost_banks >= arch.dram_banks:
        raise SweepError("'harvesting' leaves a chip with no cores or no DRAM.")
    return Cluster(
        replace(arch, dram_banks=arch.dram_banks - lost_banks),
        board,
        chips,
        frozenset(_chip(chip, chips, "chips_with_mmio") for chip in on_pcie),
        arch.cores_left(harvested),
        _links(document, chips),
    )


def _number(value: object, section: str) -> int:
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        return int(value)  # JSON, which is YAML too, can only have text as keys
    if type(value) is not int or value < 0:
        raise SweepError(f"'{section}' has {value!r:.40} where a whole number belongs.")
    return value


def _chip(value: object, chips: tuple[int, ...], section: str) -> int:
    if (chip := _number(value, section)) not in chips:
        raise SweepError(f"'{section}' names chip {chip}, which 'arch' does not list.")
    return chip


def _entries(document: Mapping[str, Any], section: str) -> list[object]:
    if section not in document:
        raise SweepError(f"it has no '{section}'. Is the file cut short?")
    entries = document[section] or []
    if not isinstance(entries, list):
        raise SweepError(f"'{section}' must be a list.")
    return entries


def _fields(entry: object, section: str) -> dict[object, object]:
    """The keys and values of an entry, which tt-umd writes as a mapping or as a list of mappings."""
    fields: dict[object, object] = {}
    for part in entry if isinstance(entry, list) else [entry]:
        if not isinstance(part, dict):
            raise SweepError(f"'{section}' has {entry!r:.40} where keys and values belong.")
        fields |= part
    return fields


def _only(what: str, found: list[object], known: Mapping[str, object]) -> str:
    """The one arch, or board type, that all the chips have."""
    names = sorted({_ALIASES.get(name, name) for name in (str(each).lower() for each in found)})
    if not names:
        raise SweepError(f"it gives no {what}. Is the file cut short?")
    if strange := [name for name in names if name not in known]:
        raise SweepError(unknown(what, strange[0], known))
    if len(names) > 1:
        raise SweepError(f"it mixes {' and '.join(names)}, and a machine has one {what}.")
    return names[0]


def _board_types(document: Mapping[str, Any]) -> list[object]:
    if by_chip := document.get("chip_to_boardtype") or document.get("boardtype"):
        return list(_fields(by_chip, "chip_to_boardtype").values())
    return [_fields(board, "boards").get("board_type") for board in _entries(document, "boards")]


def _harvested(document: Mapping[str, Any], chips: tuple[int, ...], mask: str) -> int:
    """The most bits that any chip has set in a harvesting mask. A mesh can use only what all its chips have."""
    listed = _fields(document.get("harvesting") or {}, "harvesting")
    by_chip = {_chip(chip, chips, "harvesting"): _fields(masks, "harvesting") for chip, masks in listed.items()}
    if missing := [chip for chip in chips if "harvest_mask" not in by_chip.get(chip, {})]:
        raise SweepError(f"'harvesting' has no harvest_mask for chip {missing[0]}, so its cores are not known.")
    return max(_number(masks.get(mask, 0), "harvesting").bit_count() for masks in by_chip.values())


def _links(document: Mapping[str, Any], chips: tuple[int, ...]) -> Counter[frozenset[int]]:
    section = "ethernet_connections"
    links = set()  # a link that is listed from both its ends counts once
    for entry in _entries(document, section):
        if not isinstance(entry, list) or len(entry) < 2:
            raise SweepError(f"'{section}' has {entry!r:.40} where the two ends of a link belong.")
        ends = [_fields(end, section) for end in entry[:2]]
        links.add(
            frozenset((_chip(end.get("chip"), chips, section), _number(end.get("chan"), section)) for end in ends)
        )
    if shared := [end for end, uses in Counter(end for link in links for end in link).items() if uses > 1]:
        raise SweepError(f"'{section}' gives two links to channel {shared[0][1]} of chip {shared[0][0]}.")
    pairs = (frozenset(chip for chip, _ in link) for link in links)
    return Counter(pair for pair in pairs if len(pair) == 2)
