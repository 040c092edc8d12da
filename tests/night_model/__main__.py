"""Plays histories until the product and the model disagree. It then prints the history, and exits 1."""

import argparse
import ast
import gc
import itertools
import logging
import sys
from collections import Counter
from contextlib import closing

from cclsweep.startup import without_pandas

without_pandas()

from night_model import drawing, probe  # noqa: E402
from night_model.moves import World  # noqa: E402
from night_model.undone import FIXES, undoing  # noqa: E402


class Player:
    """Plays histories, and sums the counts of those that went well."""

    def __init__(self):
        self.faults = Counter()
        self.verdicts = Counter()

    def play(self, moves):
        """Returns the first disagreement, with the moves that led to it, or None."""
        with closing(World()) as world:
            for made, move in enumerate(moves, 1):
                try:
                    world.make(move)
                except AssertionError as error:
                    return str(error), moves[:made]
            self.faults.update(world.faults)
            self.verdicts.update(world.verdicts)
        return None

    def shrink(self, complaint, moves):
        """Returns a disagreement and its history, less each move that it does not need."""
        for place in reversed(range(len(moves) - 1)):
            found = self.play(moves[:place] + moves[place + 1 :])
            if found and found[0].partition(":")[0] == complaint.partition(":")[0]:
                complaint, moves = found
        return complaint, moves


def warm_up():
    """Makes one run here, so that no child pays for the imports and the environment."""
    logging.getLogger("cclsweep").setLevel(logging.ERROR)
    with closing(World()) as world:
        probe.current = probe.Probe(world.folder / "journal", strike=None)
        world.hosts["a"].project.run("m", target="emulator", in_process=True, budget="1h")
        probe.current = None
    gc.freeze()


def parse_arguments():
    parser = argparse.ArgumentParser(prog="night_model", description=__doc__)
    parser.add_argument("--theme", choices=drawing.THEMES, help="by default, the seeds take the themes in turn")
    parser.add_argument("--seed", type=int, default=0, help="that of the first history")
    parser.add_argument("--histories", type=int, default=20)
    parser.add_argument("--faults", type=int, default=0, help="go on until this many have been injected")
    parser.add_argument("--moves", type=ast.literal_eval, help="play only this history, as it was printed")
    parser.add_argument("--undo", choices=FIXES)
    parser.add_argument("--shrink", action="store_true", help="leave out the moves that a disagreement does not need")
    return parser.parse_args()


def main():
    given = parse_arguments()
    warm_up()
    player = Player()
    themes = [given.theme] if given.theme else list(drawing.THEMES)
    for played, seed in enumerate(itertools.count(given.seed), 1):
        theme = themes[seed % len(themes)]
        with undoing(given.undo):
            found = player.play(given.moves or drawing.history(theme, seed))
            if found and given.shrink:
                found = player.shrink(*found)
        if found:
            complaint, moves = found
            if given.undo and player.play(moves):
                complaint = "this history fails with the fix in place too"
            origin = "" if given.moves else f" (--theme {theme} --seed {seed})"
            lines = "".join(f"    {move},\n" for move in moves)
            sys.exit(f"{complaint}\nafter these moves{origin}:\n[\n{lines}]")
        if given.moves or (played >= given.histories and player.faults.total() >= given.faults):
            break
    print(f"{played} histories, {player.faults.total()} faults, and no false green or lost result")
    print("faults:", dict(+player.faults))
    print("verdicts:", dict(player.verdicts))


if __name__ == "__main__":
    main()
