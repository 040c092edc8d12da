"""Reads a tt-umd cluster descriptor, the YAML file in which Tenstorrent's driver lists chips and their links.

Only these sections are read. Here they describe one N300:

    arch: {0: wormhole_b0, 1: wormhole_b0}
    boards: [[{board_id: 1}, {board_type: n300}, {chips: [0, 1]}]]
    chips_with_mmio: [{0: 0}]
    harvesting: {0: {harvest_mask: 65}, 1: {harvest_mask: 5}}
    ethernet_connections:
      - [{chip: 0, chan: 8}, {chip: 1, chan: 0}]
      - [{chip: 0, chan: 9}, {chip: 1, chan: 1}]

`chips_with_mmio` are the chips on PCIe. A harvesting mask has a bit for each row or column of cores that is switched
off. Some files give the board in `chip_to_boardtype` or `boardtype` instead of `boards`.

Chips are numbered differently from host to host, and not every descriptor gives them coordinates. So the shape of the
mesh is found from the cables alone, in layouts.py.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from cclsweep.errors import SweepError, unknown
from cclsweep.machines.arch import ARCHS, BOARDS, Arch, Board
from cclsweep.machines.layouts import Layout, Links, find_layout

# A descriptor as YAML gives it, by section.
_Document = Mapping[object, object]

MOST_CHIPS = 256
_MOST_BYTES = 4 * 2**20
_ALIASES = {"wormhole": "wormhole_b0", "ubb_wormhole": "ubb"}
_HOW_TO_GET_ONE = "On the machine, ttnn.cluster.serialize_cluster_descriptor() writes one"


@dataclass(frozen=True)
class Cluster:
    """What a descriptor says. Unlike a Machine it can be any tangle of chips, such as a broken machine."""

    arch: Arch
    board: Board
    chips: tuple[int, ...]
    pcie_chips: frozenset[int]
    # The worker cores that every chip has, as x and y.
    cores: tuple[int, int]
    links: Links

    def layout(self) -> Layout | None:
        """Returns the mesh that the cables make, or None if they make none."""
        return find_layout(self.chips, self.links, may_wrap=self.board.is_galaxy)


def read_cluster(path: Path) -> Cluster:
    """Returns the cluster that a descriptor lists. Links to other hosts are left out, since a run opens one host."""
    try:
        return _cluster_in(_load(path))
    except SweepError as error:
        raise SweepError(f"cannot read the cluster descriptor {path}: {error}") from None


def _load(path: Path) -> _Document:
    import yaml  # every worker imports this module, and few of them read a descriptor

    try:
        with path.open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise SweepError(f"it is far too large to be one. {_HOW_TO_GET_ONE}.")
        # A few nested aliases can stand for gigabytes.
        if b"*" in content and _expanded_size(yaml.compose(content, yaml.SafeLoader), {}) > _MOST_BYTES:
            raise SweepError(f"its YAML aliases stand for far too much for it to be one. {_HOW_TO_GET_ONE}.")
        document = yaml.safe_load(content)
    except OSError as error:
        raise SweepError(f"{error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise SweepError(f"it is not YAML ({_yaml_problem(error)}). {_HOW_TO_GET_ONE}.") from None
    if not isinstance(document, dict) or not isinstance(document.get("arch"), dict) or not document["arch"]:
        raise SweepError(f"it has no 'arch' that lists chips, so it is some other kind of file. {_HOW_TO_GET_ONE}.")
    return document


def _expanded_size(node: object, sizes: dict[int, int]) -> int:
    """Returns how many values a YAML node has with its aliases written out. `sizes` holds those that are known."""
    if id(node) not in sizes:
        parts = node if isinstance(node, tuple) else getattr(node, "value", "")
        is_scalar = isinstance(parts, str)
        sizes[id(node)] = 1 if is_scalar else sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(node)]


def _yaml_problem(error: Exception) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return str(error).splitlines()[0]
    return f"line {mark.line + 1}: {getattr(error, 'problem', '')}"


def _cluster_in(document: _Document) -> Cluster:
    arch_by_chip = _mapping(document["arch"], "arch")
    chips = tuple(sorted({_number(chip, "arch") for chip in arch_by_chip}))
    if len(chips) > MOST_CHIPS:
        raise SweepError(f"it lists {len(chips)} chips, and a machine has at most {MOST_CHIPS}.")

    arch = ARCHS[_the_only("arch", arch_by_chip.values(), ARCHS)]
    board = BOARDS[_the_only("board type", _board_types(document), BOARDS)]
    if board.arch is not arch:
        raise SweepError(f"'arch' says {arch.name}, but {board.name} boards carry {board.arch.name}.")

    pcie_chips = _pcie_chips(document, chips)
    cores = arch.cores_left(_most_harvested(document, chips, "harvest_mask"))
    dram_banks = arch.dram_banks - _most_harvested(document, chips, "dram_harvesting_mask")
    if min(cores) < 1 or dram_banks < 1:
        raise SweepError("'harvesting' leaves a chip with no cores or no DRAM.")
    return Cluster(
        arch=replace(arch, dram_banks=dram_banks),
        board=board,
        chips=chips,
        pcie_chips=pcie_chips,
        cores=cores,
        links=_links(document, chips),
    )


def _board_types(document: _Document) -> list[object]:
    by_chip = document.get("chip_to_boardtype") or document.get("boardtype")
    if by_chip:
        return list(_mapping(by_chip, "chip_to_boardtype").values())
    return [_mapping(board, "boards").get("board_type") for board in _entries(document, "boards")]


def _the_only(what: str, found: Iterable[object], known: Mapping[str, object]) -> str:
    """Returns the one arch, or board type, that all the chips have."""
    spellings = {str(value).lower() for value in found}
    names = sorted({_ALIASES.get(spelling, spelling) for spelling in spellings})
    if not names:
        raise SweepError(f"it gives no {what}. Is the file cut short?")
    for name in names:
        if name not in known:
            raise SweepError(unknown(what, name, known))
    if len(names) > 1:
        raise SweepError(f"it mixes {' and '.join(names)}, and a machine has one {what}.")
    return names[0]


def _pcie_chips(document: _Document, chips: tuple[int, ...]) -> frozenset[int]:
    section = "chips_with_mmio"
    on_pcie = set()
    for entry in _entries(document, section):
        for chip in _mapping(entry, section):
            on_pcie.add(_chip(chip, chips, section))
    if not on_pcie:
        raise SweepError(f"'{section}' is empty, but at least one chip must be on PCIe.")
    return frozenset(on_pcie)


def _most_harvested(document: _Document, chips: tuple[int, ...], mask: str) -> int:
    """Returns the most bits that any chip has set in a harvesting mask. A mesh can use only what all its chips have."""
    section = "harvesting"
    masks_by_chip = {}
    for chip, masks in _mapping(document.get(section) or {}, section).items():
        masks_by_chip[_chip(chip, chips, section)] = _mapping(masks, section)
    for chip in chips:
        if "harvest_mask" not in masks_by_chip.get(chip, {}):
            raise SweepError(f"'{section}' has no harvest_mask for chip {chip}, so its cores are not known.")
    return max(_number(masks.get(mask, 0), section).bit_count() for masks in masks_by_chip.values())


def _links(document: _Document, chips: tuple[int, ...]) -> Counter[frozenset[int]]:
    """Returns how many links join each pair of chips."""
    section = "ethernet_connections"
    # A link is the set of its two ends, each a chip and a channel. So one that is listed from both ends counts once.
    links = set()
    for entry in _entries(document, section):
        if not isinstance(entry, list) or len(entry) < 2:
            raise SweepError(f"'{section}' has {entry!r:.40} where the two ends of a link belong.")
        links.add(frozenset(_link_end(end, chips, section) for end in entry[:2]))

    used_channels: defaultdict[int, set[int]] = defaultdict(set)
    counts: Counter[frozenset[int]] = Counter()
    for link in links:
        for chip, channel in link:
            if channel in used_channels[chip]:
                raise SweepError(f"'{section}' gives two links to channel {channel} of chip {chip}.")
            used_channels[chip].add(channel)
        pair = frozenset(chip for chip, _ in link)
        if len(pair) == 2:  # and not a chip that is cabled to itself
            counts[pair] += 1
    return counts


def _link_end(end: object, chips: tuple[int, ...], section: str) -> tuple[int, int]:
    """Returns the chip and the channel at one end of a link."""
    fields = _mapping(end, section)
    return _chip(fields.get("chip"), chips, section), _number(fields.get("chan"), section)


def _entries(document: _Document, section: str) -> list[object]:
    """Returns a section that must be there, and must be a list."""
    if section not in document:
        raise SweepError(f"it has no '{section}'. Is the file cut short?")
    entries = document[section] or []
    if not isinstance(entries, list):
        raise SweepError(f"'{section}' must be a list.")
    return entries


def _mapping(entry: object, section: str) -> dict[object, object]:
    """Returns the keys and values of an entry, which tt-umd writes as a mapping or as a list of mappings."""
    parts = entry if isinstance(entry, list) else [entry]
    merged: dict[object, object] = {}
    for part in parts:
        if not isinstance(part, dict):
            raise SweepError(f"'{section}' has {entry!r:.40} where keys and values belong.")
        merged.update(part)
    return merged


def _chip(value: object, chips: tuple[int, ...], section: str) -> int:
    chip = _number(value, section)
    if chip not in chips:
        raise SweepError(f"'{section}' names chip {chip}, which 'arch' does not list.")
    return chip


def _number(value: object, section: str) -> int:
    # JSON, which is YAML too, can only have text as keys.
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        return int(value)
    if type(value) is not int or value < 0:
        raise SweepError(f"'{section}' has {value!r:.40} where a whole number belongs.")
    return value
