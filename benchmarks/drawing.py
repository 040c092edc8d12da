"""This compares a sample of a thousand vectors with one of a million and of a trillion, and with a cover of that."""

import tempfile
from pathlib import Path

from _measure import finish, goal, sweep, write_module

from cclsweep import Project

SUITE = """
rule = invalid("the first two must differ", when=lambda a0, a1: a0 == a1)
Suite("s", {{f"a{{n}}": range(10) for n in range({})}}, [rule], run=lambda: None)
"""
AXES = {"thousand": 3, "million": 6, "trillion": 12}
SAMPLE, COVER = ("--sample", 200), ("--cover", 2)
TURNS = 5


def run(folder: Path, name: str, *how: object) -> float:
    """Returns the time of a root's first night, which also stores what the suite declared."""
    for file in (folder / name).glob("results/*"):
        file.unlink()
    return sweep(folder / name, "run", name, *how, "--target", "emulator").seconds


def main(folder: Path) -> None:
    for name, axes in AXES.items():
        write_module(folder / name, name, SUITE.format(axes))
        if name != "trillion":
            sweep(folder / name, "generate", name)
    commands = [*((name, *SAMPLE) for name in AXES), ("trillion", *COVER)]
    turns = [[run(folder, *command) for command in commands] for _ in range(TURNS)]
    thousand, million, trillion, cover = map(min, zip(*turns, strict=True))
    print(f"--sample 200 of a thousand: {thousand:.2f} s")
    goal("of a stored million, over that", million / thousand, at_most=1.5)
    goal("of a trillion, over that", trillion / thousand, at_most=2)
    goal("a pairwise cover of the trillion, over its sample", cover / trillion, at_most=10)
    goal("vectors in that cover", sum(Project(folder / "trillion").runs()[-1].counts.values()), at_most=200)
    finish()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
