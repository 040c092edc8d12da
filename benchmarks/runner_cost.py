"""The runner on vectors that do nothing, against a bare pipe round trip and one commit."""

import multiprocessing
import sqlite3
import tempfile
import time
from contextlib import closing
from multiprocessing.connection import Connection
from pathlib import Path

from _measure import finish, goal, sweep, write_module


def echo(channel: Connection) -> None:
    while message := channel.recv():
        channel.send(message)


def bare_seconds(folder: Path, rounds: int = 20_000) -> float:
    """With the runner's own journal settings, which are the cheapest that survive a kill."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.Process(target=echo, args=(theirs,))
    child.start()
    with closing(sqlite3.connect(folder / "bare.db")) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; CREATE TABLE t (x)")
        start = time.perf_counter()
        for number in range(1, rounds + 1):
            ours.send(number)
            with connection:
                connection.execute("INSERT INTO t VALUES (?)", [ours.recv()])
        seconds = (time.perf_counter() - start) / rounds
    ours.send(None)
    child.join()
    return seconds


def main(folder: Path) -> None:
    bare = bare_seconds(folder)
    print(f"bare: {bare * 1e6:.0f} us")
    costs, peaks = [], []
    for size in (10_000, 100_000):
        root = folder / str(size)
        write_module(root, "idle", f's = Suite("s", dict(a=range({size // 100}), b=range(100)), run=lambda: None)')
        sweep(root, "generate", "idle")
        usage = sweep(root, "run", "idle", "--all", "--target", "emulator")
        costs.append(usage.seconds / size)
        peaks.append(usage.peak_mib)
        print(f"{size:,} vectors: {costs[-1] * 1e6:.0f} us each, {usage.peak_mib:.0f} MiB")
        goal("cost over bare", costs[-1] / bare, at_most=10)
    goal("cost at 100,000 over cost at 10,000", costs[1] / costs[0], at_most=1.1)
    goal("memory at 100,000 over memory at 10,000", peaks[1] / peaks[0], at_most=1.15)
    finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
