"""This measures how soon, and in how much memory, input that could eat the machine is refused."""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from _measure import finish, goal, measured, write_module

MOST_SECONDS, MOST_MIB = 5, 300


class Input(NamedTuple):
    """An input is a module, or a file of a head, a part that is repeated, and a tail."""

    refusal: str
    module: str = ""
    head: str = ""
    part: str = ""
    millions: float = 0
    tail: str = ""

    def written_to(self, root: Path) -> list[str]:
        """Writes the input, and returns the arguments of the command that reads it."""
        if self.module:
            write_module(root, "huge", self.module)
            return ["generate", "huge", "--target", "emulator"]
        with (root / "huge.txt").open("w") as file:
            file.write(self.head)
            file.writelines(self.part * 10_000 for _ in range(int(self.millions * 100)))
            file.write(self.tail)
        return ["import", str(root / "huge.txt"), "--suite", "huge"]


_CASES = "({'op': 'all_gather', 'shape': (1, 1, 32, 32 * n), 'dim': 3} for n in range(1, 10**9))"
_DEPENDENT = "{'a': range(1000), 'b': lambda a: range(1000), 'c': lambda a, b: range(a, a + 1000)}"
_HEADER = "op,shape\nall_gather,32x32"
INPUTS = {
    "a billion cases": Input("more than 1,000,000 cases", f"Suite('s', cases={_CASES})"),
    "a billion dependent points": Input("over the limit", f"Suite('s', {_DEPENDENT}, run=lambda: None)"),
    "a list of 22 million {}": Input("objects and lists", head="[", part="{},", millions=22, tail="{}]"),
    "22 million lines of {}": Input("objects and lists", part="{}\n", millions=22),
    "a list of 2 million {}": Input("100,000 rows", head="[", part="{},", millions=2, tail="{}]"),
    "60 million commas on a line": Input("cells", head=_HEADER, part=",", millions=60),
    "60 million empty lines": Input("lines", head=_HEADER, part="\n", millions=60),
    "100,000 columns": Input("16,384 columns", head="op,shape", part=",x", millions=0.1, tail="\nall_gather,32x32"),
}


def main() -> None:
    for name, each in INPUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            command = [Path(sys.executable).with_name("sweep"), "--root", folder, *each.written_to(Path(folder))]
            usage = measured("sh", "-c", '"$@"; test $? = 2', "sh", *command)
        goal(f"{name}, seconds", usage.seconds, at_most=MOST_SECONDS)
        goal(f"{name}, MiB", usage.peak_mib, at_most=MOST_MIB)
    finish()


if __name__ == "__main__":
    main()
