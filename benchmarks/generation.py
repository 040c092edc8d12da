"""This compares generation with a bare SQLite insert, and measures its memory and disk."""

import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from _measure import finish, goal, measured, sweep, write_module

MILLION = 1_000_000
# A collective suite, with a dependent axis and all the built-in rules: 10,000 vectors for each value of `w`.
SUITE = """
s = Suite("s", dict(
    op=["all_gather", "line_all_gather"], mesh=["1x2", "1x3", "1x4", "1x6", "1x8"], num_links=[1, 2],
    dtype=["bfloat16", "bfloat8_b"], buffer=["dram", "l1"], dim=range(-1, 4), y=range(32, 192, 32),
    x=range(32, 192, 32), w=range(1, {}), shape=lambda w, y, x: (w, 1, y, x)))
"""


def bare_insert(folder: Path) -> None:
    """Inserts a million rows of 12 integers from a generator, and builds the unique index afterwards."""
    dice = random.Random(0)
    rows = ((dice.getrandbits(63), *(number % 13,) * 11) for number in range(MILLION))
    with closing(sqlite3.connect(folder / "bare.db")) as connection, connection:
        connection.execute(f"CREATE TABLE t (id INTEGER, {', '.join(f'a{n} INTEGER' for n in range(11))})")
        start = time.perf_counter()
        connection.executemany(f"INSERT INTO t VALUES (?{', ?' * 11})", rows)
        connection.execute("CREATE UNIQUE INDEX by_id ON t (id)")
    (folder / "seconds").write_text(str(time.perf_counter() - start))


def generate(root: Path, module: str, bare_rate: float) -> None:
    usage = sweep(root, "generate", module)
    store = root / "vectors/vectors.db"
    with closing(sqlite3.connect(store)) as connection:
        (total,) = connection.execute("SELECT sum(vectors) FROM marks").fetchone()
    again = sweep(root, "generate", module)
    print(f"{module}: {total:,} vectors in {usage.seconds:.1f} s; unchanged, {again.seconds:.1f} s")
    goal("share of the bare rate", total / usage.seconds / bare_rate, at_least=1)
    goal("peak MiB", usage.peak_mib, at_most=150)
    goal("bytes a vector", store.stat().st_size / total, at_most=100)


def main(folder: Path) -> None:
    measured(sys.executable, __file__, folder)  # apart, since a child's peak memory starts from its parent's
    bare_rate = MILLION / float((folder / "seconds").read_text())
    print(f"bare executemany: {bare_rate:,.0f} rows a second")
    generate(folder / "shipped", "all_gather", bare_rate)
    for name, values in (("ten_million", 1000), ("million", 100)):
        write_module(folder / name, name, SUITE.format(values + 1))
        generate(folder / name, name, bare_rate)
    cover = sweep(folder / "million", "run", "million", "--cover", 2, "--dry-run", "--target", "emulator")
    goal(
        "picking a pairwise cover of the million, over the bare insert", cover.seconds * bare_rate / MILLION, at_most=2
    )
    finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        bare_insert(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
