import re
import sys

import pytest

from support import REPOSITORY

MODEL = REPOSITORY / "tests/night_model.py"


def test_no_drawn_history_gives_a_false_green_or_loses_a_result(project):
    said = project(MODEL, "--histories", 6, "--seed", 1, program=sys.executable).stdout
    assert [
        kind for kind in ("kills", "bad modules", "failing vectors", "green nights") if f"'{kind}': 0" in said
    ] == []


@pytest.mark.parametrize(
    ("fix", "complaint"),
    [
        ("lone-shard", "is green, with a failure or a gap"),
        ("merge", "lost or replaced|is green"),
        ("rerun", "the latest night is green|the latest night was pruned"),
    ],
)
def test_the_model_finds_a_fault_whose_fix_is_undone(project, fix, complaint):
    process = project.start(MODEL, "--undo", fix, "--histories", 300, program=sys.executable)
    said = process.communicate(timeout=400)[1]
    assert process.returncode == 1
    assert re.search(f"AssertionError: .*({complaint})", said), said
