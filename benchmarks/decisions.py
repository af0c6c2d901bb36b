"""Intervals, the gate and early stopping, on simulated suites whose truth is known.

Each task has its own chance of passing, drawn from a beta distribution, so its trials are
correlated. A drop scales every task's chance down, or breaks a share of the tasks outright.
"""

import sys
from itertools import product
from statistics import fmean

import numpy as np
from measure import verdict

from misstep.analysis.gate import MAX_UNSETTLED_DROP
from misstep.core.stats import (
    ALPHA,
    WITHIN_TASKS_ALPHA,
    MetricAccumulator,
    PairedTrials,
    RunProgress,
    paired_difference,
    paired_p,
    sequential_p,
    within_tasks_test,
)
from misstep.runner.multi_run import rounds
from misstep.runner.run import DEFAULT_CONCURRENCY

RUNS = int(sys.argv[1]) if len(sys.argv) > 1 else 2000
BOOTSTRAPPED = 100  # of the runs
TRIALS = 4
SIZES = (30, 50, 100, 500)
SMALL_SIZES = (3, 5, 10)
# Each has a mean of a/(a+b), and a correlation between trials of 1/(a+b+1).
SHAPES = {"60%, ρ 0.17": (3, 2), "70%, ρ 0.5": (0.7, 0.3), "90%, ρ 0.25": (2.7, 0.3)}
chance = np.random.default_rng(0)


def simulate(shape, tasks, drop=0.0, broken=False, trials=TRIALS):
    """Whether each trial (a row) of each task (a column) passed, in the base and the candidate."""
    base, lost = chance.beta(*shape, tasks), drop * sum(shape) / shape[0]
    candidate = base * (chance.random(tasks) >= lost if broken else 1 - lost)
    return [(chance.random((trials, tasks)) < each) * 1.0 for each in (base, candidate)]


def rate(shares):
    tally = MetricAccumulator()
    for share in shares.tolist():
        tally.add(share * TRIALS, TRIALS, TRIALS)
    return tally.rate()


def difference(differences):
    return paired_difference(differences.tolist())[0]


def quality(samples, estimator, truth):
    """How often the interval covers the truth, and its width over a task bootstrap's."""
    found = [estimator(sample) for sample in samples]
    means = [chance.choice(s, (1000, len(s))).mean(axis=1) for s in samples[:BOOTSTRAPPED]]
    bootstrap = fmean(np.ptp(np.percentile(m, [2.5, 97.5])) for m in means)
    width = fmean(e.high - e.low for e in found[:BOOTSTRAPPED])
    return fmean(e.low <= truth <= e.high for e in found), width / bootstrap


def gate_fails(pair):
    """Either test: on tasks like these, or on these very tasks."""
    base, candidate = pair
    gap, trials = candidate - base, len(base)
    passes = zip(*(each.sum(0).astype(int).tolist() for each in pair), strict=True)
    lead, p = within_tasks_test([PairedTrials(old, trials, new, trials) for old, new in passes])
    return lead < 0 and (p < WITHIN_TASKS_ALPHA or paired_p(gap.mean(0).tolist()) < ALPHA)


def fell_far(pair):
    """Unless the gate fails, this gives exit status 3."""
    return pair[0].mean() - pair[1].mean() > MAX_UNSETTLED_DROP + 1e-9


def share_saved(pair):
    """The share of its episodes that a race leaves unplayed."""
    gap = pair[1] - pair[0]
    trials, tasks = gap.shape
    for trial, places in rounds(tasks, trials, DEFAULT_CONCURRENCY)[:-1]:
        lap = RunProgress(trial + places.stop / tasks, trials)
        if sequential_p((-gap[: trial + 1, : places.stop].mean(0)).tolist(), lap) < ALPHA:
            return 1 - lap.sweeps / trials
    return 0.0


def pairs(shape, tasks, drop=0.0, broken=False, trials=TRIALS, runs=RUNS):
    return [simulate(shape, tasks, drop, broken, trials) for _ in range(runs)]


def intervals():
    print("| Tasks | Success | A rate: covers | Width | A 10-point drop: covers | Width |")
    covers, widths = [], []
    for tasks in SIZES:
        for name, shape in SHAPES.items():
            samples = [simulate(shape, tasks)[0].mean(0) for _ in range(RUNS)]
            own = quality(samples, rate, shape[0] / sum(shape))
            gaps = [(new - old).mean(0) for old, new in pairs(shape, tasks, 0.1)]
            paired = quality(gaps, difference, -0.1)
            covers += [own[0], paired[0]]
            widths += [own[1], paired[1]] if shape[0] / sum(shape) < 0.8 else []
            cells = " | ".join(f"{cover:.1%} | {width:.2f}×" for cover, width in (own, paired))
            print(f"| {tasks} | {name} | {cells} |", flush=True)
    return min(covers), max(widths)


def false_alarms():
    print("\n| Tasks × trials | Success | False alarms | With early stopping | Exit 3 |")
    rates = []
    for trials, tasks in product((TRIALS, 1), SMALL_SIZES + SIZES):
        for name, shape in SHAPES.items():
            samples = pairs(shape, tasks, trials=trials)
            plain = [gate_fails(sample) for sample in samples]
            early = [f or share_saved(s) > 0 for f, s in zip(plain, samples, strict=True)]
            unsure = [fell_far(s) and not f for f, s in zip(plain, samples, strict=True)]
            rates.append((fmean(plain), fmean(early), fmean(unsure)))
            cells = " | ".join(f"{rate:.1%}" for rate in rates[-1])
            print(f"| {tasks} × {trials} | {name} | {cells} |", flush=True)
    return tuple(map(max, zip(*rates, strict=True)))


def worst(measure, tasks, drop, trials=TRIALS):
    """The least favourable mean, over the shapes and the two kinds of drop."""
    return min(
        fmean(map(measure, pairs(shape, tasks, drop, broken, trials, RUNS // 2)))
        for shape in SHAPES.values()
        for broken in (False, True)
    )


def savings(tasks, trials):
    saved = worst(share_saved, tasks, 0.3, trials)
    print(f"| {tasks} × {trials} | {saved:.0%} |")
    return saved


def most_any_test_could_save(tasks, level):
    """With one trial, on a fall from 60% to 30%, even if it knew the gap and read every task.

    For any price put on a false alarm, backward induction finds the rule with the best saving net
    of that price. That, plus the price of the false alarms allowed, bounds every rule's saving.
    """
    a, b = SHAPES["60%, ρ 0.17"]
    both = a * (a + 1) / ((a + b) * (a + b + 1)) / 2  # the chance that a task passes in both runs
    lost, won = 0.6 - both, 0.3 - both
    losses, wins = np.indices((tasks + 2, tasks + 2))
    odds_of_no_gap = ((lost + won) / (2 * lost)) ** losses * ((lost + won) / (2 * won)) ** wins

    def net_saving(price):
        best = np.zeros_like(odds_of_no_gap)
        for played in reversed(range(tasks)):
            after_loss, after_win = np.roll(best, -1, 0), np.roll(best, -1, 1)
            going_on = lost * after_loss + won * after_win + (1 - lost - won) * best
            best = np.maximum(going_on, 1 - played / tasks - price * odds_of_no_gap)
        return best[0, 0]

    return min(net_saving(price) + price * level for price in np.geomspace(0.5, 20, 60))


def main():
    cover, width = intervals()
    plain, early, unsure = false_alarms()
    print(f"Two runs of one agent give exit 3 at most {unsure:.1%} of the time.")
    power = worst(gate_fails, 50, 0.2)
    steady = np.ones((TRIALS, 10))
    caught = gate_fails([steady, steady * (np.arange(10) >= 2)])
    print("\n| Tasks × trials | Episodes saved on a 30-point gap, at worst |")
    saved = {size: savings(*size) for size in product(SIZES, (TRIALS, 1))}
    print("\n| Tasks × 1 | The most that any test could save, at 2.5% false alarms | At 5% |")
    for tasks in SIZES[:3]:
        bounds = (f"{most_any_test_could_save(tasks, level):.0%}" for level in (ALPHA / 2, ALPHA))
        print(f"| {tasks} | {' | '.join(bounds)} |")
    one_trial = min(saved[tasks, 1] for tasks in SIZES)
    verdict("episodes saved, with one trial", f"{one_trial:.0%}", "40%", one_trial >= 0.4)
    least = min(saved[tasks, TRIALS] for tasks in SIZES)
    met = [
        verdict("lowest coverage", f"{cover:.1%}", "93%", cover >= 0.93),
        verdict("widest interval away from 0 and 1", f"{width:.2f}×", "1.2×", width <= 1.2),
        verdict("most false alarms", f"{plain:.1%}", "5%", plain <= 0.05),
        verdict("with early stopping", f"{early:.1%}", "5%", early <= 0.05),
        verdict("a 20-point drop caught, on 50 × 4", f"{power:.1%}", "97%", power >= 0.97),
        verdict("two of ten steady tasks lost", str(caught), "True", caught),
        verdict("episodes saved, with four trials", f"{least:.0%}", "40%", least >= 0.4),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
