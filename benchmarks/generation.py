"""The speed of generation against that of a bare SQLite insert, and the memory and disk that it takes."""

import random
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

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


def bare_rate(folder: Path) -> float:
    """Returns the rows that a bare insert stores in a second."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        measured(sys.executable, __file__, scratch)  # apart, since a child's peak memory starts from its parent's
        return MILLION / float(Path(scratch, "seconds").read_text())


def generate(root: Path, module: str, share: float, turns: int) -> None:
    """Checks the goals for a module. Generating it takes turns with the bare insert, since a host's speed wanders."""
    store = root / "vectors/vectors.db"
    usages = []
    rates = []
    root.mkdir(exist_ok=True)
    for _ in range(turns):
        store.unlink(missing_ok=True)
        rates.append(bare_rate(root))
        usages.append(sweep(root, "generate", module))
    with closing(sqlite3.connect(store)) as connection:
        (total,) = connection.execute("SELECT sum(vectors) FROM marks").fetchone()
    seconds = median(usage.seconds for usage in usages)
    bare = median(rates)
    unchanged = sweep(root, "generate", module).seconds
    print(f"{module}: {total:,} vectors in {seconds:.1f} s; unchanged, {unchanged:.1f} s; bare, {bare:,.0f} a second")
    goal("share of the bare rate", total / seconds / bare, at_least=share)
    goal("peak MiB", max(usage.peak_mib for usage in usages), at_most=150)
    goal("bytes a vector", store.stat().st_size / total, at_most=100)


def main(folder: Path) -> None:
    generate(folder / "shipped", "all_gather", share=1, turns=3)
    # A quarter of these vectors have tensors of their own, where an eighth of the shipped ones do.
    write_module(folder / "large", "ten_million", SUITE.format(1001))
    generate(folder / "large", "ten_million", share=0.4, turns=1)
    finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        bare_insert(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
