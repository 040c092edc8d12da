"""Machines as data: the type, cluster descriptors, and which machine a run is stored under."""

import doctest
import json
import pickle
import random
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest
import yaml

from cclsweep.cases.derived import case_of
from cclsweep.errors import MachineError, SweepError, WrongMachine
from cclsweep.machines.arch import WORMHOLE
from cclsweep.machines.descriptors import read_cluster
from cclsweep.machines.layouts import transposed
from cclsweep.machines.machine import MACHINES, T3000, Machine, find_machine, machine_of, spelled_out
from cclsweep.machines.wiring import cluster_descriptor
from cclsweep.marks.collective import mark_of
from cclsweep.run.devices import DeviceSession
from cclsweep.targets import catalog, identity
from cclsweep.targets.identity import check_machine, machine_for
from cclsweep.targets.testbed import Testbed
from cclsweep.worker.task import Task
from support import MOCK

LAB = {"board": "p150", "grid": [[0, 1], [2, 3]], "links_per_cable": 4}
ROWS_WRAP = "ubb_blackhole-8x4-torus_x-2links-13x10cores"
COLUMNS_WRAP = "ubb-8x4-torus_y-4links-8x10cores"
# Written out, in tt-umd's own style, so that the reader is not tested against our writer alone.
ONE_CARD = """
arch: {0: Wormhole, 1: Wormhole}
chips: {0: [0, 0, 0, 0], 1: [0, 1, 0, 0]}
ethernet_connections:
  - [{chip: 0, chan: 8}, {chip: 1, chan: 0}, {routing_enabled: true}]
  - [{chip: 1, chan: 1}, {chip: 0, chan: 9}]
ethernet_connections_to_remote_devices:
  - [{chip: 0, chan: 6}, {remote_chip_id: 77, chan: 6}]
chips_with_mmio: [{1: 0}]
harvesting: {0: {harvest_mask: 65}, 1: {harvest_mask: 5}}
boards: [[{board_id: 1}, {board_type: n300}, {chips: [0, 1]}]]
"""


def named(name):
    return find_machine(name, MACHINES)


def described(machine, without_chips=(), without_links=0, seed=None):
    """A machine's descriptor, with parts lost, or with its chips numbered at random."""
    whole = cluster_descriptor(machine)
    kept = [chip for chip in machine.chips if chip not in without_chips]
    numbers = kept if seed is None else random.Random(seed).sample(kept, len(kept))
    renumbered = dict(zip(kept, numbers, strict=True))
    links = []
    for link in whole["ethernet_connections"]:
        if all(end["chip"] in kept for end in link):
            links.append([end | {"chip": renumbered[end["chip"]]} for end in link])
    return {
        "arch": {renumbered[chip]: whole["arch"][chip] for chip in kept},
        "harvesting": {renumbered[chip]: whole["harvesting"][chip] for chip in kept},
        "chips_with_mmio": [{renumbered[chip]: chip} for chip in kept if chip in machine.pcie_chips],
        "ethernet_connections": links[without_links:],
        "boards": whole["boards"],
    }


@pytest.fixture
def save(tmp_path):
    def saved(content):
        path = tmp_path / "cluster.yaml"
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path

    return saved


def test_a_machine_is_a_value():
    lab = Machine("lab", **LAB)
    assert {lab, pickle.loads(pickle.dumps(lab)), Machine("lab", **LAB | {"grid": ((0, 1), (2, 3))})} == {lab}
    assert replace(lab, links_per_cable=2) != lab
    assert (lab.shape, lab.cores, lab.dram_banks, lab.pcie_chips) == ((2, 2), (13, 10), 8, {0, 1, 2, 3})
    with pytest.raises(AttributeError):
        lab.torus = True


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"name": "My Lab"}, "cannot name a machine"),
        ({"board": "p15"}, "Did you mean 'p150'"),
        ({"arch": WORMHOLE}, "carry blackhole"),
        ({"grid": [0, 1]}, "each row of grid"),
        ({"grid": "2x2"}, "each row of grid"),
        ({"grid": [[0, 1], [2]]}, "all of one length"),
        ({"grid": [[0, 0]]}, "each chip once"),
        ({"board": "p300", "grid": [[0, 1, 2]]}, "2 chips each"),
        ({"pcie_chips": [7]}, "pcie_chips"),
        ({"links_per_cable": 7}, "from 1 to 6"),
        ({"links_per_cable": "2"}, "from 1 to 6"),
        ({"torus": True}, "only on a Galaxy"),
        ({"torus": "rows"}, "'x' for the rows"),
        ({"cores": (15, 10)}, r"at most \(14, 10\)"),
    ],
)
def test_a_mistake_in_a_machine_is_refused_when_it_is_made(change, problem):
    with pytest.raises(SweepError, match=problem):
        Machine(**{"name": "lab"} | LAB | change)


@pytest.mark.parametrize(
    "name",
    [
        *MACHINES,
        "p150-2x2-4links-12x10cores",
        "p150-1x3-2links-13x10cores",
        "p100-1x1-0links-12x10cores-7banks",
        "n300-2x2-2links-8x8cores-pcie9",
        "ubb-8x4-4links-8x10cores",
        ROWS_WRAP,
        COLUMNS_WRAP,
    ],
)
def test_a_descriptor_gives_the_same_machine_however_its_chips_are_numbered(name, save):
    machine = named(name)
    assert machine.name == name
    assert {Machine.from_descriptor(save(described(machine, seed=seed))) for seed in range(2)} == {machine}


@pytest.mark.parametrize(("shape", "kind"), [("1x4", "invalid"), ("3x3", "invalid"), ("2x3", "none")])
def test_a_ring_of_every_chip_needs_a_cable_back_to_the_first(shape, kind):
    machine = named(f"p150-{shape}-2links-13x10cores")
    assert mark_of({"op": "all_gather", "shape": (32, 32)}, machine).kind == kind


@pytest.mark.parametrize(
    ("name", "spare_cables"),
    [
        # As in a public descriptor: the halves of each column are closed too, so the mesh can be laid in other ways.
        ("bh_galaxy", [(top + column, top + 12 + column) for top in (0, 16) for column in range(4)]),
        (ROWS_WRAP, [(0, 28)]),
        (ROWS_WRAP, [(0, 5), (1, 4), (9, 22)]),
        ("p150x8", [(0, 3), (4, 7)]),
    ],
)
def test_spare_cables_cost_a_machine_none_of_its_rings_or_links(name, spare_cables, save):
    descriptor = described(named(name))
    for channel, pair in enumerate(spare_cables, 100):
        descriptor["ethernet_connections"].append([{"chip": chip, "chan": channel} for chip in pair])
    cluster = read_cluster(save(descriptor))
    for seed in range(3):
        number = random.Random(seed).sample(cluster.chips, len(cluster.chips))
        links = {frozenset(number[chip] for chip in pair): count for pair, count in cluster.links.items()}
        assert machine_of(replace(cluster, links=links), MACHINES).name == name


@pytest.mark.parametrize(
    ("fields", "on_rows", "on_columns"),
    [
        ({"mesh": "8x4", "cluster_axis": 1}, "1d_ring", None),
        ({"mesh": "8x4", "cluster_axis": 0}, None, "1d_ring"),
        ({"mesh": "4x8", "cluster_axis": 1}, None, "1d_ring"),
        ({"mesh": "2x4", "cluster_axis": 1}, "1d_ring", None),
        # With no straight ring, a row is folded.
        ({"mesh": "1x8"}, "2d", "1d_ring"),
        ({"mesh": "8x4", "cluster_axis": 1, "fabric": "2d_torus_x"}, "2d_torus_x", None),
        ({"mesh": "8x4", "cluster_axis": 1, "fabric": "2d_torus_xy"}, None, None),
    ],
)
def test_a_galaxy_that_wraps_one_way_has_rings_only_that_way(fields, on_rows, on_columns):
    values = {"op": "all_gather", "shape": (32, 32), **fields}
    on_its_side = Machine("wide", board="ubb", grid=transposed(named(COLUMNS_WRAP).grid), links_per_cable=4, torus="x")
    assert spelled_out(on_its_side) == COLUMNS_WRAP
    for machine, fabric in ((named(ROWS_WRAP), on_rows), (named(COLUMNS_WRAP), on_columns), (on_its_side, on_columns)):
        is_invalid = mark_of(values, machine).kind == "invalid"
        assert (None if is_invalid else case_of(values, machine).placement.fabric) == fabric


@pytest.mark.ttnn
def test_ttnn_runs_a_ring_along_the_one_axis_that_wraps(project, save):
    case = ("all_gather", "mesh=8x4", "cluster_axis=1", "shape=32,32")
    tried = project.json("try", *case, "--machine", save(described(named(ROWS_WRAP), seed=1)), *MOCK)
    assert (tried["status"], tried["machine"], tried["ran_as"]["topology"]) == ("accepted", ROWS_WRAP, "ring")


def test_a_descriptor_in_tt_umds_own_style(save):
    assert named(str(save(ONE_CARD))) is MACHINES["n300"]
    assert named(str(save("\ufeff" + ONE_CARD.replace("\n", "\r\n")))) is MACHINES["n300"]
    assert named(str(save(json.dumps(yaml.safe_load(ONE_CARD))))) is MACHINES["n300"]
    assert named(str(save(ONE_CARD.replace("mask: 5", "mask: 7")))).cores == (8, 7)
    assert Machine.from_descriptor(save(ONE_CARD), name="desk") == replace(MACHINES["n300"], name="desk", title="desk")


def test_a_descriptor_of_a_registered_machine_gives_that_one(save):
    lab = Machine("lab", **LAB)
    assert find_machine(str(save(described(lab))), MACHINES | {"lab": lab}) is lab


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        (ONE_CARD, "", "some other kind of file"),
        (ONE_CARD, "\0", "not YAML"),
        ("arch: {", "arch: [", r"not YAML \(line 2"),
        ("1: Wormhole", "1: blackhole", "mixes blackhole and wormhole_b0"),
        ("Wormhole", "quasar", "unknown arch 'quasar'"),
        ("n300", "p300", "p300 boards carry blackhole"),
        ("boards:", "planks:", "no 'boards'"),
        ("[{1: 0}]", "[]", "at least one chip must be on PCIe"),
        ("[{1: 0}]", "3", "must be a list"),
        ("chip: 1, chan: 1", "chip: 9, chan: 1", "names chip 9"),
        ("chan: 9", "chan: nine", "'nine' where a whole number belongs"),
        ("chan: 9", "chan: 8", "two links to channel 8 of chip 0"),
        (", 1: {harvest_mask: 5}", "", "no harvest_mask for chip 1"),
        ("mask: 5", "mask: 1023", "no cores"),
        ("ethernet_connections:", "ethernet_connections: []\nformerly:", "cabled as one mesh"),
    ],
)
def test_a_bad_descriptor_is_refused_with_its_path_and_the_cause(save, old, new, problem):
    path = save(ONE_CARD.replace(old, new))
    with pytest.raises(SweepError, match=problem) as caught:
        named(str(path))
    assert str(path) in str(caught.value)


def test_what_is_neither_a_machine_nor_a_file(tmp_path):
    for text, problem in {"p300x": "Did you mean", "gone.yaml": "No such file", str(tmp_path): "directory"}.items():
        with pytest.raises(SweepError, match=problem):
            named(text)


def test_a_spelled_out_name_of_too_many_chips_is_refused():
    with pytest.raises(SweepError, match="998,001 chips, and a machine has at most 256"):
        named("p150-999x999-2links-13x10cores")


@pytest.mark.parametrize("module", ["arch", "machine", "placement"])
def test_the_examples_in_docstrings(module):
    results = doctest.testmod(import_module(f"cclsweep.machines.{module}"))
    assert results.attempted > 0
    assert results.failed == 0


def test_a_descriptor_in_the_environment_decides_the_machine(save, monkeypatch):
    p300 = MACHINES["p300"]
    assert [machine_for(catalog.MOCK, asked, MACHINES) for asked in (None, p300)] == [T3000, p300]
    path = save(described(p300))
    monkeypatch.setenv(catalog.MOCK_DESCRIPTOR, str(path))
    assert [machine_for(target, None, MACHINES) for target in (catalog.MOCK, catalog.EMULATOR)] == [p300, T3000]
    assert machine_for(catalog.MOCK, replace(p300, name="desk"), MACHINES).name == "desk"
    with pytest.raises(WrongMachine, match="Use --machine p300,"):
        machine_for(catalog.MOCK, MACHINES["n300"], MACHINES)

    monkeypatch.delenv(catalog.MOCK_DESCRIPTOR)
    path.rename(path.with_name("cluster_descriptor.yaml"))
    monkeypatch.setenv(catalog.SIMULATOR, str(path.with_name("a.so")))
    assert [machine_for(target, None, MACHINES) for target in (catalog.TTSIM, catalog.MOCK)] == [p300, T3000]


@pytest.mark.parametrize(
    ("asked", "real", "lost", "error", "message"),
    [
        ("t3000", "t3000", {}, None, ""),
        ("p150x8", "p150-2x4-4links-12x10cores", {}, None, ""),
        ("t3000", "p150x8", {}, WrongMachine, "use --machine p150x8"),
        ("t3000", "n300", {}, WrongMachine, "use --machine n300"),
        ("n300", "t3000", {}, WrongMachine, "use --machine t3000"),
        ("galaxy", "bh_galaxy", {}, WrongMachine, "use --machine bh_galaxy"),
        ("galaxy", "ubb-8x4-4links-8x10cores", {}, WrongMachine, "use --machine ubb-8x4-4links-8x10cores"),
        ("galaxy", COLUMNS_WRAP, {}, WrongMachine, f"use --machine {COLUMNS_WRAP}"),
        (ROWS_WRAP, "bh_galaxy", {}, None, ""),
        ("t3000", "t3000", {"without_chips": [7]}, MachineError, "found 7 chips with 16 links, and a T3000 has 8"),
        ("t3000", "t3000", {"without_chips": [4, 5, 6, 7]}, MachineError, "found 4 chips"),
        ("t3000", "t3000", {"without_chips": [2, 3, 6, 7]}, MachineError, "use --machine n300-2x2-"),
        ("t3000", "t3000", {"without_links": 1}, MachineError, "19 links, and a T3000 has 8 with 20"),
        ("galaxy", "galaxy", {"without_links": 4}, MachineError, "252 links"),
        ("galaxy", "galaxy", {"without_chips": [9]}, MachineError, "found 31 chips"),
    ],
)
def test_a_wrong_machine_is_told_from_a_broken_one(save, monkeypatch, asked, real, lost, error, message):
    monkeypatch.setattr(identity, "cards", list)
    path = save(described(named(real), **lost))
    ttnn = SimpleNamespace(cluster=SimpleNamespace(serialize_cluster_descriptor=lambda: str(path)))
    try:
        check_machine(ttnn, named(asked), MACHINES)
    except SweepError as raised:
        assert type(raised) is error
        assert message in str(raised)
    else:
        assert error is None


def test_one_card_that_answers_among_four_that_the_driver_lists_is_a_fault(save, monkeypatch):
    monkeypatch.setattr(identity, "cards", lambda: [0, 1, 2, 3])
    ttnn = SimpleNamespace(cluster=SimpleNamespace(serialize_cluster_descriptor=lambda: str(save(ONE_CARD))))
    with pytest.raises(MachineError, match="found 2 chips"):
        check_machine(ttnn, T3000, MACHINES)


@pytest.mark.ttnn
def test_a_run_is_stored_under_the_machine_that_opened(project, save):
    case = ("try", "all_gather", "shape=32,32", *MOCK)
    environment = {catalog.MOCK_DESCRIPTOR: str(save(cluster_descriptor(MACHINES["p300"])))}
    assert project.json(*case, env=environment)["status"] == "accepted"
    assert "Use --machine p300," in project.error(*case, "--machine", "n300", env=environment)
    lab = save(described(Machine("lab", **LAB)))
    assert project.json(*case, "--machine", lab, "num_links=4")["output_shape"] == [32, 128]
    stored = project.sql("results", "SELECT machine FROM runs ORDER BY id")
    assert stored == [("p300",), ("p150-2x2-4links-13x10cores",)]


@pytest.mark.ttnn
def test_a_worker_on_the_wrong_machine_resets_nothing_and_one_that_lost_a_card_does(save, monkeypatch, tmp_path):
    """The descriptor stands in for the cards: here only the worker reads it."""
    resets = tmp_path / "reset"
    settings = Testbed(catalog.MOCK, T3000, reset_command=f"touch {resets}")
    monkeypatch.setenv(catalog.MOCK_DESCRIPTOR, str(save(cluster_descriptor(MACHINES["p150x8"]))))
    with pytest.raises(WrongMachine, match="use --machine p150x8"), DeviceSession(settings) as devices:
        devices.attempt(Task.single({"op": "all_gather", "shape": (32, 32)}, T3000, "test"))
    assert not resets.exists()

    save(cluster_descriptor(replace(T3000, grid=[[3, 0, 2], [4, 1, 5]], pcie_chips=[0, 1, 2])))
    with DeviceSession(settings) as devices:
        assert "found 6 chips" in devices.probe()
        save(cluster_descriptor(T3000))
        devices.make_ready()
    assert resets.exists()


def test_a_descriptor_of_nested_aliases_is_refused_before_it_is_expanded(tmp_path):
    levels = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 9)}]" for n in range(1, 12)]
    path = tmp_path / "cluster.yaml"
    path.write_text("\n".join(["l0: &l0 [x]", *levels, "arch: {0: *l11}"]))
    with pytest.raises(SweepError, match="YAML aliases"):
        named(str(path))
