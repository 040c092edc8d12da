"""How the cost of a sample grows from a thousand vectors to a million and a trillion, and what a cover costs."""

import tempfile
from pathlib import Path

from _measure import finish, goal, sweep, write_module

from cclsweep import Project

SUITE = """
rule = invalid("the first two must differ", when=lambda a0, a1: a0 == a1)
Suite("s", {{f"a{{n}}": range(10) for n in range({})}}, [rule], run=lambda: None)
"""
AXES = {"thousand": 3, "million": 6, "trillion": 12}
SAMPLE = ("--sample", 200)
COVER = ("--cover", 2)
TURNS = 5


def first_night(folder: Path, name: str, *how: object) -> float:
    """Returns the time of a root's first night, which also stores what the suite declared."""
    for file in (folder / name).glob("results/*"):
        file.unlink()
    return sweep(folder / name, "run", name, *how, "--target", "emulator").seconds


def main(folder: Path) -> None:
    for name, axes in AXES.items():
        write_module(folder / name, name, SUITE.format(axes))
        if name != "trillion":
            sweep(folder / name, "generate", name)

    # The commands take turns, since a host's speed wanders. Each is judged by its best time.
    sample_times: dict[str, list[float]] = {name: [] for name in AXES}
    cover_times = []
    for _ in range(TURNS):
        for name in AXES:
            sample_times[name].append(first_night(folder, name, *SAMPLE))
        cover_times.append(first_night(folder, "trillion", *COVER))
    thousand, million, trillion = map(min, sample_times.values())
    cover_run = Project(folder / "trillion").runs()[-1]

    print(f"--sample 200 of a thousand: {thousand:.2f} s")
    goal("of a stored million, over that", million / thousand, at_most=1.5)
    goal("of a trillion, over that", trillion / thousand, at_most=2)
    goal("a pairwise cover of the trillion, over its sample", min(cover_times) / trillion, at_most=10)
    goal("vectors in that cover", sum(cover_run.counts.values()), at_most=200)
    finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
