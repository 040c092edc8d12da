"""Steps in made-up histories, with 1% of noise between nights and 1% of drift."""

from itertools import product

import numpy as np
import pytest

from cclsweep.analysis.features import FeatureTable, any_of
from cclsweep.analysis.slowdowns import conditions_of
from cclsweep.analysis.steps import find_steps, still_slower
from cclsweep.space import where

VECTORS = [dict(zip("abc", values, strict=True)) for values in product(range(4), range(5), range(10))]
TABLE = FeatureTable(VECTORS)
FAMILY = list(range(10))


@pytest.fixture
def times():
    dice = np.random.default_rng(1)
    return 1e4 * dice.normal(1, 0.01, (len(VECTORS), 24)) * dice.normal(1, 0.01, 24)


def standing(times):
    steps = still_slower(find_steps(times, TABLE, 0.02), len(VECTORS), 0.02)
    return [(step.rows.tolist(), step.since, step.found, any_of(conditions_of(step, times, TABLE))) for step in steps]


def test_noise_and_drift_are_no_step(times):
    assert find_steps(times, TABLE, 0.02) == []


def test_a_family_is_found_on_its_first_night_and_stands_until_it_is_undone(times):
    times[FAMILY, 15:20] *= 1.04
    assert standing(times[:, :16]) == standing(times[:, :20]) == [(FAMILY, 15, 15, "a=0 and b=0")]
    assert standing(times) == []


def test_one_vector_is_found_with_the_night_on_which_it_began(times):
    times[77, 15:] *= 1.06
    ((rows, since, found, _),) = standing(times)
    assert (rows, since, found < 18) == ([77], 15, True)


def test_a_slowdown_of_everything_is_not_taken_for_drift(times):
    times[:, 20:] *= 1.1
    assert standing(times) == [(list(range(len(VECTORS))), 20, 20, "")]


@pytest.mark.parametrize("rows", [[77], slice(None)])
def test_a_time_that_creeps_up_is_a_step_before_it_has_risen_by_a_third(times, rows):
    times[rows] *= 1.04 ** np.arange(24)
    found = find_steps(times[:, :8], TABLE, 0.05)
    assert 77 in {row for step in found if step.sizes[0] > 0 for row in step.rows}


def test_a_speed_up_that_is_lost_is_a_slowdown(times):
    times[FAMILY, 10:20] *= 0.9
    assert standing(times) == [(FAMILY, 20, 20, "a=0 and b=0")]


def test_a_second_slowdown_outlives_the_undoing_of_the_first(times):
    times[FAMILY, 10:20] *= 1.1
    times[FAMILY, 15:] *= 1.1
    assert [rows for rows, *_ in standing(times)] == [FAMILY]


def test_a_member_that_a_budget_left_out_is_no_news_when_it_next_runs(times):
    times[FAMILY, 15:] *= 1.1
    times[FAMILY[:3], 15:20] = np.nan
    assert standing(times) == [(FAMILY, 15, 15, "a=0 and b=0")]


def test_a_noisy_vector_is_held_to_its_own_noise(times):
    times[5] *= np.random.default_rng(2).normal(1, 0.08, 24)
    assert standing(times) == []


def test_a_slowdown_in_the_first_nights_stands_and_is_no_news(times):
    times[FAMILY, 3:] *= 1.3
    assert standing(times) == [(FAMILY, 3, 3, "a=0 and b=0")]


@pytest.mark.parametrize("rows", [FAMILY, range(len(VECTORS))])
@pytest.mark.parametrize(("nights", "factor"), [(slice(2, 3), 2), (slice(3, None), 0.6)])
def test_an_early_spike_or_speed_up_hides_no_later_slowdown(times, rows, nights, factor):
    times[rows, nights] *= factor
    times[rows, 12:] *= 1.2
    assert [each[:3] for each in standing(times)] == [(list(rows), 12, 12)]


def test_when_most_vectors_slow_down_the_rest_are_not_called_faster(times):
    times[:150, 12:] *= 1.06
    steps = find_steps(times, TABLE, 0.05)
    assert {(row, each.found, each.sizes[0] > 0) for each in steps for row in each.rows} == {
        (row, 12, True) for row in range(150)
    }


@pytest.mark.parametrize(
    "fault", ["a=0 and c<=6", "a in (0, 1, 2)", "a=0 and not (b=1 and c>=4)", "b=1 or c=2", "a=1 and b in (1, 2)"]
)
def test_a_step_is_named_by_conditions_that_no_unmoved_vector_meets(times, fault):
    def rows_with(text):
        return {row for row, vector in enumerate(VECTORS) if where.matches(where.parse(text), vector)}

    times[sorted(rows_with(fault)), 15:] *= 1.1
    steps = standing(times)
    assert {row for rows, *_ in steps for row in rows} == rows_with(fault)
    for rows, _, _, name in steps:
        assert len(rows) == 1 or set(rows) <= rows_with(name) <= rows_with(fault)
