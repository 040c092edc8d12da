"""No reset is made in vain, or under somebody else."""

import fcntl
import itertools
import random

import pytest

from cclsweep.errors import MachineError
from cclsweep.importers.spellings import read_case
from cclsweep.machines.machine import MACHINES
from cclsweep.marks.collective import mark_of
from cclsweep.options import Selection
from cclsweep.project.kernels import KernelGuide
from cclsweep.project.workspace import Workspace
from cclsweep.run.devices import probe_cases
from cclsweep.run.families import Families
from cclsweep.run.stopping import Stopper
from cclsweep.select.planner import Planner
from cclsweep.space.rules import Mark, Setup
from cclsweep.statuses import Status
from cclsweep.store.database import Root
from cclsweep.store.records import Result, Run
from cclsweep.store.results import ResultStore
from cclsweep.store.vectors import Vector
from cclsweep.targets import catalog, kernel_cache
from cclsweep.targets.testbed import Testbed
from cclsweep.targets.ttnn_build import ttnn_folder
from cclsweep.worker import classify
from cclsweep.worker.task import Task
from support import EMULATOR, MOCK

RESET = ("--reset-command", "touch was-reset")


@pytest.mark.ttnn
def test_each_error_text_is_in_the_installed_ttnn():
    libraries = b"".join(
        (ttnn_folder() / "build/lib" / name).read_bytes() for name in ("libtt_metal.so", "libtt-umd.so", "_ttnncpp.so")
    )
    texts = [*itertools.chain(*classify.BY_STATUS.values()), *classify.OUT_OF_MEMORY, *classify.NEEDS_A_PERSON]
    texts += [classify.WAITING_FOR_LOCK, classify.CARD_LOCK, "TT_METAL_WATCHER_DISABLE_ETH"]
    assert [text for text in texts if text.encode() not in libraries] == []


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("Statically allocated dataflow buffers in program 7 clash with L1 buffers on core range [0-0]", "oom_l1"),
        ("Not enough space after considering dependencies to allocate 64 B L1 across 64 banks", "oom_l1"),
        ("Not enough space to allocate 64 B DRAM buffer across 12 banks", "oom_dram"),
        ("NOC0 appears hung: you should reset the board.", "machine_fault"),
        ("Timed out after waiting 1000 ms for ARC to respond.", "machine_fault"),
        ("Device 1 virtual ethernet core 25-17: Watcher detected 2 link retraining events.", "error"),
        ("Using sub device managers is unsupported with slow dispatch", "unsupported"),
    ],
)
def test_an_error_text_is_read_rightly(text, status):
    assert classify.from_text(text, Status.ERROR).status == status


@pytest.mark.ttnn
def test_a_ttnn_with_no_profiler_stops_the_run_with_no_reset(project):
    """This is ttnn's own refusal. On cards, --device-perf sets the variable."""
    said = project.error(
        "run", "all_reduce", "--suite", "smoke", *MOCK, *RESET, env={"TT_METAL_DEVICE_PROFILER": "1"}, code=3
    )
    assert "this ttnn has no profiler" in said
    assert not (project.path / "was-reset").exists()
    assert "no profiler" in project("report", "--check", code=3).stdout


def test_cards_that_another_process_holds_stop_the_run_with_no_reset(project):
    waiting = classify.WAITING_FOR_LOCK.format("{}", 41, 42)
    project.module(
        {"lock": ["ARC_MSG_0", "CHIP_IN_USE_0_PCIe"]},
        f'print({waiting!r}.format(lock))\nif "CHIP" in lock: time.sleep(99)',
    )
    assert "the cards are held by process 42" in project.error("run", "mod", *EMULATOR, *RESET, code=3)
    assert not (project.path / "was-reset").exists()
    assert [row["status"] for row in project.results()] == ["pass"]


@pytest.mark.ttnn
def test_cards_with_no_compiler_stop_the_run_and_auto_takes_no_other_target(tmp_path, monkeypatch):
    (tmp_path / "0").touch()
    monkeypatch.setattr(catalog, "CARD_DEVICES", tmp_path)
    monkeypatch.setattr("cclsweep.targets.compiler.PROGRAM", "no-such-compiler")
    with pytest.raises(MachineError, match=r"cannot run on hardware: the SFPI .* gets version \d+\.\d+"):
        catalog.ready_target("auto")


def test_the_kernel_cache_is_emptied_over_its_limit_unless_it_is_in_use_or_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = kernel_cache.folder_for(catalog.HARDWARE)

    def survives(kib):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "kernel").write_bytes(bytes(kib * 1024))
        folder.with_suffix(".weighed").unlink(missing_ok=True)
        with kernel_cache.in_use(catalog.HARDWARE):
            return (folder / "kernel").exists()

    monkeypatch.setenv(kernel_cache.LIMIT_VARIABLE, str(8 / 2**20))
    assert [survives(4), survives(12)] == [True, False]
    with folder.with_suffix(".lock").open() as other_worker:
        fcntl.flock(other_worker, fcntl.LOCK_SH)
        assert survives(12)
    monkeypatch.setenv("TT_METAL_CACHE", str(folder))
    assert survives(12)


def paid_before_the_others_ran(points, hangs, families):
    """Returns how many vectors hung before the last good one ran, and all the results."""
    tasks = {("m", "s", str(n)): Task("m", "s", Vector(str(n), {}, Mark())) for n in range(len(points))}
    results = []
    for task in families.ordered(tasks.values(), lambda task: points[int(task.vector.id)], lambda key: [tasks[key]]):
        params = points[int(task.vector.id)]
        results.append(Result(1, *task.key, params, Status.HANG if hangs(params) else Status.PASS))
        families.learn(results[-1])
    assert sorted(result.key for result in results) == sorted(tasks)
    last_good = max(place for place, result in enumerate(results) if not result.failed)
    return sum(result.failed for result in results[:last_good]), results


@pytest.mark.parametrize("seed", range(30))
def test_with_one_vector_in_six_hanging_few_are_paid_for_and_the_next_night_pays_for_one(seed):
    dice = random.Random(seed)
    sizes = dice.sample([2, 3, 2, 3, 4, 2], 6)
    points = [dict(zip("abcdef", values, strict=True)) for values in itertools.product(*map(range, sizes))]
    points = dice.sample(points, len(points)) if seed % 2 else points
    family = {
        name: dice.randrange(size)
        for size in (2, 3)
        for name in [dice.choice([n for n, s in zip("abcdef", sizes, strict=True) if s == size])]
    }
    paid, results = paid_before_the_others_ran(points, lambda params: params.items() >= family.items(), Families())
    assert paid <= 8  # two of them are also rerun
    assert (
        paid_before_the_others_ran(points, lambda params: params.items() >= family.items(), Families(results))[0] <= 1
    )


def test_a_run_puts_a_family_of_crashes_off_says_so_and_remembers(project):
    project.module(
        {"a": [0, 1, 2, 3], "b": [0, 1, 2]}, 'note(f"{a}{b}")\nif b == 0 and not Path("mended").exists(): os.abort()'
    )
    said = project("run", "mod", *EMULATOR, code=1).stdout
    assert "Put off: 1 vector with b=0 waited until the end of run 1, since 4 like them hung or crashed" in said
    assert project.calls() == ["00", "00", "01", "02", "10", "10", "11", "12", "20", "21", "22", "31", "32", "30"]
    (project.path / "calls.log").unlink()
    project("run", "mod", *EMULATOR, code=1)
    assert [call for call in project.calls() if call[1] == "0"][:2] + project.calls()[-4:] == [
        "00",
        "00",
        "10",
        "10",
        "20",
        "30",
    ]
    project.write("mended", "")
    assert "Put off" not in project("run", "mod", *EMULATOR).stdout


@pytest.mark.parametrize("budget", [None, 60])
def test_on_cards_the_link_that_dispatch_reserves_is_used_last(project, budget):
    project.suite(
        's = Suite("smoke", dict(op=["all_gather"], mesh=["1x2"], shape=[(32, 32)], num_links=[2, 1], dim=[0, 1]))'
    )
    space, request = Workspace(Root(project.path)), Selection(modules=("mine",), budget_s=budget)
    settings, run = Testbed(catalog.HARDWARE), Run(selection=request)
    with space.working(), ResultStore(None) as store:
        planner = Planner(run, settings, space.expander(settings), store)
        plan = planner.plan(KernelGuide(space, run, settings, Stopper()))
        found = [planner.suites[0].find(vector_id)[0] for _, _, vector_id in plan.pending(run)]
    assert [vector.values["num_links"] for vector in found] == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("machine", "case", "is_held"),
    [
        ("t3000", "op=all_gather mesh=1x4 api=async", True),
        ("t3000", "op=all_gather mesh=1x8 fabric=2d shape=32,33", True),
        ("t3000", "op=all_broadcast mesh=1x4", True),
        ("t3000", "op=all_gather mesh=1x4", False),
        ("t3000", "op=line_all_gather mesh=1x4 num_links=2", False),
        ("t3000", "op=all_gather mesh=1x8 api=async", False),
        ("t3000", "op=all_gather mesh=1x8 api=async fabric=1d", False),
        ("t3000", "op=all_reduce mesh=2x4 topology=line fabric=1d", False),
        ("galaxy", "op=line_all_gather mesh=1x32", True),
        ("galaxy", "op=all_gather mesh=1x8", False),
    ],
)
def test_calls_that_turn_a_corner_are_kept_off_cards_and_not_off_the_mock(machine, case, is_held):
    mark = mark_of(read_case({"shape": "32,256"} | dict(pair.split("=") for pair in case.split())), MACHINES[machine])
    kinds = [mark.on(Setup(target, "0.81.1")).kind for target in ("hardware", "mock")]
    assert ([kind == "quarantine" for kind in kinds], "invalid" in kinds) == ([is_held, False], False)


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_the_health_probe_is_safe_on_every_machine(machine):
    assert {mark_of(case, machine).on(Setup("hardware", "0.81.1")).kind for case in probe_cases(machine)} == {"none"}
