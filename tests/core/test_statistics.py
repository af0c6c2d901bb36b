import random

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from misstep.core.stats import MetricAccumulator, pass_hat, t_critical


def tally(tasks):
    found = MetricAccumulator()
    for trials in tasks:
        found.add(sum(trials), len(trials), len(trials))
    return found


@pytest.mark.parametrize(("passed", "n"), [(0, 1), (0, 10), (3, 16), (300, 400), (50, 50)])
def test_one_trial_a_task_gives_wilsons_interval(passed, n):
    rate = tally([[1]] * passed + [[0]] * (n - passed)).rate()
    assert (rate.low, rate.high) == pytest.approx(proportion_confint(passed, n, method="wilson"))
    assert rate.low < rate.high


def test_trials_that_always_agree_add_nothing():
    once, often = (tally([[1] * k] * 6 + [[0] * k] * 4).rate() for k in (1, 20))
    assert (often.low, often.high, often.n) == pytest.approx((once.low, once.high, 200))


def test_the_variance_is_statsmodels_cluster_robust_one():
    chance = random.Random(1)
    tasks = [[chance.random() for _ in range(chance.randint(1, 5))] for _ in range(30)]
    values = [value for trials in tasks for value in trials]
    groups = [number for number, trials in enumerate(tasks) for _ in trials]
    fit = sm.OLS(values, np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert tally(tasks).variance == pytest.approx(fit.bse[0] ** 2)


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30, 300, 301, 5000])
def test_students_t_agrees_with_scipy(degrees):
    assert t_critical(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-6)


def test_an_amount_gets_students_interval_and_never_one_of_no_width():
    values = [30.0, 42.0, 35.0, 51.0, 38.0]
    amount = tally([[value] for value in values]).amount()
    expected = stats.t.interval(0.95, 4, np.mean(values), stats.sem(values))
    assert (amount.low, amount.high) == pytest.approx(expected)
    for constant in (0.0, 9.0):
        flat = tally([[constant]] * 5).amount()
        assert flat.low <= constant < flat.high


def test_pass_hat_is_hypergeometric():
    assert pass_hat(8, 5, 3) == pytest.approx(stats.hypergeom.pmf(3, 8, 5, 3))


@pytest.mark.parametrize(("tasks", "a", "b"), [(30, 0.5, 0.5), (30, 4, 0.5), (100, 2, 2)])
def test_intervals_cover_the_truth_with_correlated_trials(tasks, a, b):
    chance, runs = np.random.default_rng(7), 600
    covered = 0
    for _ in range(runs):
        found = MetricAccumulator()
        for passes in chance.binomial(4, chance.beta(a, b, tasks)):
            found.add(int(passes), 4, 4)
        covered += found.rate().low <= a / (a + b) <= found.rate().high
    assert covered / runs >= 0.93
