"""Sets of cores, as a shard grid or a sub-device names them."""

import pytest

from cclsweep.cases.cores import CoreSet
from cclsweep.errors import SweepError


def test_a_set_of_several_rectangles():
    cores = CoreSet.parse("1,0-2,1+5,0-5,1")
    assert str(cores) == "1,0-2,1+5,0-5,1"
    assert cores.count == 6
    assert cores.bounds == (1, 0, 5, 1)
    assert not cores.is_rectangle
    assert list(cores) == [(1, 0), (2, 0), (1, 1), (2, 1), (5, 0), (5, 1)]
    assert list(cores.in_order("col")) == [(1, 0), (1, 1), (2, 0), (2, 1), (5, 0), (5, 1)]
    assert [x for x in range(7) if (x, 1) in cores] == [1, 2, 5]


@pytest.mark.parametrize(
    ("text", "problem"), [("0,0-1,1+1,1-2,2", "overlap"), ("3,0-0,1", "'0,0-3,1'"), ("0,0-1,1+", "not a set")]
)
def test_a_mistake_is_refused(text, problem):
    with pytest.raises(SweepError, match=problem):
        CoreSet.parse(text)
