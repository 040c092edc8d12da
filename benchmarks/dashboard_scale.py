"""The dashboard of 30 made-up runs, with 10,000 and with 100,000 results each. It needs 3 GB of disk."""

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


def made_up(run: int, size: int) -> Iterator[Result]:
    for number in range(size):
        dice = random.Random(number)
        line = number % 2
        params: Values = {
            "op": ("all_gather", "line_all_gather")[line],
            "topology": ("ring", "line")[line],
            "num_links": 1,
        }
        params |= {"mesh": dice.choice(["1x2", "1x4", "1x8"]), "shape": [1, 1, 32, 32 * dice.randint(1, 500)]}
        params |= {"dim": dice.randrange(4), "shard_grid": f"0,0-{dice.randrange(8)},{dice.randrange(8)}"}
        result = Result(run, "all_gather", "sharded", f"{dice.getrandbits(64):016x}", params, Status.PASS)
        if random.Random(number + run).random() < 0.02:
            result.status, result.message = Status.ERROR, "it failed " * 20
            result.signature = f"error: cause {chr(65 + number % 50)}"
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
                columns = ", ".join(RESULT_COLUMNS[1:])
                store.db.execute(f"INSERT INTO results SELECT {night}, {columns} FROM results WHERE run = 1")


def main() -> None:
    seconds = []
    for size in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as folder:
            page = Path(folder, "dashboard.html")
            build(Path(folder), size)
            seconds.append(sweep(Path(folder), "report", "--html", page).seconds)
            print(f"{RUNS} runs of {size:,}: {seconds[-1]:.1f} s")
            goal("MB", page.stat().st_size / 1e6, at_most=5)
    goal("time for ten times the results", seconds[1] / seconds[0], at_most=10)
    finish()


if __name__ == "__main__":
    main()
