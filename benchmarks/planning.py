"""Whether the memory of planning grows with the suite, and whether planning or `try` slows as the nights go by."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from _measure import finish, goal, sweep, write_module

SUITE = 'Suite("s", dict(w=range({}), x=range(100), y=range(10), z=range(10)), run=lambda: None)'
EACH_NIGHT = 2000
TURNS = 4
EMULATOR = ("--target", "emulator")
COMMANDS = {
    "planning a budget": ("run", "mine", "--budget", "1h", "--dry-run", *EMULATOR),
    "a night of 10 vectors": ("run", "mine", "--sample", 10, *EMULATOR),
    "try": ("try", "all_gather", "shape=32,32", *EMULATOR),
}


def add_nights(root: Path, first: int, last: int) -> None:
    """Copies the first night, each time with vectors that have not run yet, as a budget would choose."""
    with closing(sqlite3.connect(root / "results/results.db")) as db, db:
        db.execute("ATTACH ? AS suite", [str(root / "vectors/vectors.db")])
        for night in range(first, last):
            db.execute("CREATE TEMP TABLE copied AS SELECT * FROM runs WHERE id = 1")
            db.execute(
                """UPDATE copied SET id = (SELECT max(id) + 1 FROM runs), uid = :n, night = :n, started = started + :n,
                   sequence = (SELECT max(sequence) + 1 FROM runs)""",
                {"n": night},
            )
            db.execute("INSERT INTO runs SELECT * FROM copied")
            columns = [name for _, name, *_ in db.execute("PRAGMA table_info(results)")]
            changed = {"run": "(SELECT id FROM copied)", "vector_id": "printf('%016x', v.id)"}
            cells = ", ".join(changed.get(name, f"r.{name}") for name in columns)
            db.execute(
                f"""INSERT INTO results SELECT {cells}
                    FROM (SELECT * FROM results LIMIT 1) r,
                    (SELECT id FROM suite.vectors_1 ORDER BY id LIMIT {EACH_NIGHT} OFFSET {night * EACH_NIGHT}) v"""
            )
            db.execute("DROP TABLE copied")


def compare_ages(month: Path, year: Path) -> None:
    # Another program has changed the files, so the first command checks each whole.
    first = [sweep(root, *COMMANDS["try"]).seconds for root in (month, year)]
    print("the first command after the file was changed: {:.2f} s after a month, {:.2f} s after a year".format(*first))
    for name, command in COMMANDS.items():
        # The two take turns, since a host's speed wanders. Each is judged by its best time.
        after_a_month = []
        after_a_year = []
        for _ in range(TURNS):
            after_a_month.append(sweep(month, *command).seconds)
            after_a_year.append(sweep(year, *command).seconds)
        best = min(after_a_year)
        goal(f"{name}, {best:.2f} s after a year, over that after a month", best / min(after_a_month), at_most=1.25)


def compare_sizes(small: Path, large: Path) -> None:
    for flag, value in (("--budget", "1h"), ("--cover", 1), ("--sample", 200)):
        command = ("run", "mine", flag, value, "--dry-run", *EMULATOR)
        few = sweep(small, *command).peak_mib
        many = sweep(large, *command).peak_mib
        goal(f"memory of {flag}, {many:.0f} MiB for 3,000,000 vectors, over that for 300,000", many / few, at_most=1.15)


def main(folder: Path) -> None:
    small = folder / "small"
    large = folder / "large"
    for root, length in ((small, 30), (large, 300)):
        write_module(root, "mine", SUITE.format(length))
        sweep(root, "generate", "mine")
    compare_sizes(small, large)

    sweep(large, "run", "mine", "--sample", EACH_NIGHT, *EMULATOR)
    add_nights(large, 1, 30)
    month = shutil.copytree(large, folder / "month", ignore=shutil.ignore_patterns("sweeps"))
    (month / "sweeps").symlink_to(large / "sweeps")  # a module in another place would be generated again
    add_nights(large, 30, 365)
    compare_ages(month, large)
    finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
