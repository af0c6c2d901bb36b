import math
import random

import numpy as np
import pytest
from scipy import optimize, stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from misstep.core.stats import (
    RunProgress,
    holm,
    paired_difference,
    sequential_p,
    shuffled_tasks,
    sign_flip_p,
    tasks_needed,
)


def flips(fixed, regressed, same):
    return [1.0] * fixed + [-1.0] * regressed + [0.0] * same


@pytest.mark.parametrize(("fixed", "regressed"), [(0, 5), (0, 6), (3, 12), (9, 2), (7, 7)])
def test_one_trial_a_task_gives_mcnemars_exact_p(fixed, regressed):
    expected = mcnemar([[20, regressed], [fixed, 20]], exact=True).pvalue
    assert sign_flip_p(flips(fixed, regressed, 40)) == pytest.approx(expected)
    assert paired_difference(flips(fixed, regressed, 40))[1] >= expected - 1e-12


def test_several_trials_give_scipys_permutation_p():
    values = [0.25, -0.5, 0.75, 0.25, 1.0, 0.5, -0.25, 0.5, 0.0]
    exact = stats.permutation_test((values,), np.sum, permutation_type="samples", n_resamples=1e9)
    assert sign_flip_p(values) == pytest.approx(exact.pvalue)


def test_one_trial_a_task_gives_tangos_interval():
    fixed, regressed, n = 30, 70, 400

    def score(delta):  # Tango 1998, with its closed-form constrained estimate
        b = -fixed - regressed + (2 * n - fixed + regressed) * delta
        q = (math.sqrt(b * b + 8 * n * regressed * delta * (1 - delta)) - b) / (4 * n)
        return (fixed - regressed - n * delta) / math.sqrt(n * (2 * q + delta * (1 - delta)))

    t = stats.t.ppf(0.975, n - 1)
    ends = [optimize.brentq(lambda d, z=z: score(d) - z, -0.9, 0.9) for z in (t, -t)]
    found, _ = paired_difference(flips(fixed, regressed, n - fixed - regressed))
    assert [found.low, found.high] == pytest.approx(ends, abs=1e-6)


def test_the_interval_and_p_always_agree():
    chance = random.Random(3)
    for _ in range(300):
        pool = chance.sample([-1, -0.5, -0.25, 0, 0, 0.25, 1 / 3, 1], chance.randint(1, 4))
        values = chance.choices(pool, k=chance.choice([1, 2, 5, 9, 30, 120]))
        found, p = paired_difference(values)
        assert -1 - 1e-9 <= found.low <= found.value <= found.high <= 1 + 1e-9
        assert found.low < found.high
        assert (p < 0.05) == (found.low > 0 or found.high < 0), values


def test_runs_that_agree_on_every_task_still_have_an_interval():
    found, p = paired_difference([0.0] * 50)
    assert (found.high, p) == pytest.approx((stats.beta.ppf(0.95, 1, 50), 1))


def test_holm_agrees_with_statsmodels():
    ps = [0.04, 0.001, 0.03, 0.6, 0.03]
    assert holm(ps) == pytest.approx(multipletests(ps, method="holm")[1])


def test_the_tasks_asked_for_settle_the_gap_about_four_times_in_five():
    pilot, chance = flips(4, 10, 26), random.Random(1)
    needed = tasks_needed(pilot, 0.15)
    found = [paired_difference(chance.choices(pilot, k=needed))[1] < 0.05 for _ in range(200)]
    assert 0.68 < np.mean(found) < 0.9


def test_the_sequential_test_may_be_read_after_every_task():
    chance = random.Random(2)
    ps = [sequential_p(chance.choices([-1, 0, 1], k=150), RunProgress(0.5, 1)) for _ in range(1000)]
    assert np.mean(np.array(ps) < 0.05) <= 0.035


def test_later_sweeps_are_tested_only_when_whole_and_share_the_level():
    leads = flips(12, 1, 17)
    assert sequential_p(leads, RunProgress(2.0, 4)) == pytest.approx(
        4 * paired_difference(leads)[1]
    )
    assert (
        sequential_p(leads, RunProgress(2.5, 4))
        == sequential_p([-lead for lead in leads], RunProgress(2.0, 4))
        == 1
    )


def test_a_subset_of_tasks_keeps_its_racing_order():
    tasks = [f"t{n}" for n in range(30)]
    whole = shuffled_tasks(tasks, 1)
    assert tasks != whole != shuffled_tasks(tasks, 2)
    assert shuffled_tasks(tasks[:9], 1) == [task for task in whole if task in tasks[:9]]
