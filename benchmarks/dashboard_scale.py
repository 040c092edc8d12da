"""The reports on 30 made-up runs, with 10,000 and with 100,000 results each. It needs 3 GB of disk.

The dashboard must stay small, and its time must grow no faster than the results. All four reports of the larger night,
written by one command, must fit in 250 MiB.
"""

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from _measure import finish, goal, sweep

from cclsweep.options import Settings
from cclsweep.space.values import Values
from cclsweep.statuses import Status
from cclsweep.store.records import Result, Run, counts_of_all
from cclsweep.store.results import RESULT_COLUMNS, ResultStore
from cclsweep.worker import timing

RUNS = 30
SMALL = 10_000
LARGE = 100_000
FAILING_SHARE = 0.02
SIGNATURES = 50


def made_up(run: int, size: int) -> Iterator[Result]:
    """Yields a run's results. Every run has the same vectors and times, and fails in others of them."""
    for number in range(size):
        dice = random.Random(number)
        is_line = number % 2 == 1
        params: Values = {
            "op": "line_all_gather" if is_line else "all_gather",
            "topology": "line" if is_line else "ring",
            "num_links": 1,
            "mesh": dice.choice(["1x2", "1x4", "1x8"]),
            "shape": [1, 1, 32, 32 * dice.randint(1, 500)],
            "dim": dice.randrange(4),
            "shard_grid": f"0,0-{dice.randrange(8)},{dice.randrange(8)}",
        }
        result = Result(run, "all_gather", "sharded", f"{dice.getrandbits(64):016x}", params, Status.PASS)
        if random.Random(number + run).random() < FAILING_SHARE:
            result.status = Status.ERROR
            result.message = "it failed " * 20
            result.signature = f"error: cause {chr(ord('A') + number % SIGNATURES)}"
        else:
            samples = [10_000 + dice.randrange(200) for _ in range(20)]
            result.perf = timing.summary("host", 1e6, samples) | {"bytes": 2 ** dice.randint(10, 28), "busbw_gb_s": 9}
        yield result


def build(root: Path, size: int) -> None:
    suite = counts_of_all("all_gather", "sharded", size)
    with ResultStore(root / "results/results.db", write=True) as store:
        for night in range(1, RUNS + 1):
            store.save_run(
                Run(
                    target="emulator",
                    machine="t3000",
                    finished=1,
                    settings=Settings(samples=20),
                    sequence=night,
                    suites=[suite],
                    versions={"ttnn": "-"},
                )
            )
            if night in (1, RUNS):
                store.put_all(made_up(night, size))
            else:
                # To copy the first run is far quicker than to make another.
                columns = ", ".join(RESULT_COLUMNS[1:])
                store.db.execute(f"INSERT INTO results SELECT {night}, {columns} FROM results WHERE run = 1")


def dashboard_seconds(root: Path, size: int) -> float:
    build(root, size)
    page = root / "dashboard.html"
    usage = sweep(root, "report", "--html", page)
    print(f"{RUNS} runs of {size:,}: {usage.seconds:.1f} s, {usage.peak_mib:.0f} MiB")
    goal("MB", page.stat().st_size / 1e6, at_most=5)
    return usage.seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small = dashboard_seconds(Path(folder), SMALL)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        large = dashboard_seconds(root, LARGE)
        goal("time for ten times the results", large / small, at_most=10)
        files = ["--html", root / "d.html", "--junit", root / "j.xml", "--markdown", root / "s.md", "--oprun", root]
        usage = sweep(root, "report", *files)
        print(f"All four reports of {LARGE:,}: {usage.seconds:.1f} s")
        goal("MiB for all four reports", usage.peak_mib, at_most=250)
    finish()


if __name__ == "__main__":
    main()
