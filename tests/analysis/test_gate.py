"""The gate passes no candidate that got worse, or that was not wholly compared."""

import random
from itertools import combinations, product
from math import prod
from xml.etree import ElementTree

import pytest
from support.bank import write_suite
from support.contests import episode, episodes, write_run
from support.traces import says, user, write

from misstep.core import stats as exact
from misstep.core.records import Episode
from misstep.core.stats import PairedTrials, within_tasks_test


def gate(cli, base, new, *flags):
    result = cli("compare", base, new, "--gate", "--json", *flags)
    (candidate,) = result.json["candidates"]
    return result.status, " ".join(candidate["gate"]["reasons"]), candidate


def ungraded(task, trial=0, **fields):
    return Episode(task=task, trial=trial, outcome="ungraded", **fields)


@pytest.mark.parametrize(
    ("before", "after", "status", "here"),
    [
        (("+" * 20 + " ") * 5, ("-" * 20 + " ") * 5, 1, "worse"),
        ("++++ " * 10, "---- " * 2 + "++++ " * 8, 1, "worse"),
        ("++++ " * 10, "+++- " * 2 + "++++ " * 8, 0, "undecided"),
        ("---- " * 3, "++++ " * 3, 0, "better"),
        ("+ + +", "- - -", 3, "undecided"),
        ("+ " * 10, "- " + "+ " * 9, 0, "undecided"),
    ],
)
def test_a_few_tasks_can_fail_the_gate_or_leave_it_undecided(cli, before, after, status, here):
    found, reasons, candidate = gate(cli, write_run("a", before), write_run("b", after))
    assert (found, candidate["on_these_tasks"]["verdict"]) == (status, here)
    assert (candidate["verdict"], "--trials" in reasons) == ("undecided", status == 3)


def test_the_starter_suite_stops_an_agent_that_does_nothing(cli):
    cli("init", "starter")
    runs = [cli.run("starter", "--agent", a, "--trials", 4).path for a in ("reference", "idle")]
    assert cli("compare", *runs, "--gate").status == 1


def test_the_p_value_is_that_of_dealing_the_trials_in_every_way():
    tasks = [
        PairedTrials(3, 4, 1, 4),
        PairedTrials(2, 2, 1, 3),
        PairedTrials(1, 3, 0, 1),
        PairedTrials(2, 2, 2, 2),
    ]
    deals = []
    for task in tasks:
        marks = [1] * (task.base_passed + task.passed)
        marks += [0] * (task.base_trials + task.trials - len(marks))
        deals.append([sum(hand) for hand in combinations(marks, task.trials)])
    as_bad = sum(sum(deal) <= sum(t.passed for t in tasks) for deal in product(*deals))
    lead, p = within_tasks_test(tasks)
    assert (lead < 0, p) == (True, pytest.approx(as_bad / prod(map(len, deals))))


def test_the_normal_curve_takes_over_smoothly(monkeypatch):
    chance = random.Random(1)
    tasks = [PairedTrials(chance.randint(0, 4), 4, chance.randint(0, 4), 4) for _ in range(600)]
    counted = within_tasks_test(tasks)
    monkeypatch.setattr(exact, "MAX_EXACT_VARIANCE", 0)
    assert within_tasks_test(tasks) == pytest.approx(counted, rel=0.01)


def test_a_gain_alone_hides_no_loss_in_conversation(cli):
    def run(name, talk, alone):
        solo = [episode("s@solo", m, n, tags={"mode": "solo"}) for n, m in enumerate(alone)]
        return write_run(name, episodes(talk) + solo)

    assert gate(cli, run("a", "+" * 9, "-" * 9), run("b", "-" * 9, "+" * 9))[0] == 1
    assert gate(cli, "a.db", "a.db")[0] == 0


CLEAN, FAULTY = episodes("+ " * 9), episodes("+ " * 9, faults="P1")


@pytest.mark.parametrize(
    ("played", "changed", "named", "excused"),
    [
        (CLEAN[:1] + FAULTY[:1], (), "t1, t2", True),
        (CLEAN, (), "under P1", True),
        (CLEAN + FAULTY, ["t3"], "(t3): changed", True),
        (CLEAN + FAULTY[1:] + [ungraded("t0", faults="P1")], (), "(t0) went ungraded", False),
    ],
)
def test_what_was_not_compared_never_passes(cli, played, changed, named, excused):
    base, new = write_run("a", CLEAN + FAULTY), write_run("b", played, changed)
    cli("report", base, "--save-baseline", "base.json")
    for against in (base, "base.json"):
        status, reasons, _ = gate(cli, against, new)
        assert (status, named in reasons) == (3, True)
    junit = ElementTree.fromstring(cli("compare", base, new, "--gate", "--junit").out)
    assert junit.get("errors") == "1"
    assert gate(cli, base, new, "--allow-missing")[0] == (0 if excused else 3)


def test_new_tasks_new_faults_and_faults_that_do_not_apply_do_no_harm(cli):
    unplayed = [ungraded("t0", faults="P3", stop="not_applicable")]
    unplayed.append(ungraded("never", stop="not_applicable"))
    worse = episode("new", "-", metrics={"forbidden_action_rate": 1.0})
    base, new = (
        write_run("a", CLEAN + unplayed),
        write_run("b", [*CLEAN, *FAULTY, *unplayed, worse]),
    )
    assert gate(cli, base, new)[0] == cli("report", base, "--min-success", 1).status == 0


def test_a_failure_is_not_softened_by_something_missing(cli):
    status, reasons, _ = gate(cli, write_run("a", "++++ " * 4), write_run("b", "---- " * 3))
    assert (status, "t3" in reasons) == (1, True)


@pytest.mark.parametrize(("unclear", "status"), [(1, 0), (9, 3)])
def test_ungraded_trials_matter_only_if_they_could_change_the_result(cli, unclear, status):
    played = episodes("++++ " * 9)
    hidden = [
        ungraded(e.task, e.trial) if n % 4 == 0 and n < 4 * unclear else e
        for n, e in enumerate(played)
    ]
    assert gate(cli, write_run("a", played), write_run("b", hidden))[0] == status


def test_a_first_forbidden_action_fails_the_gate(cli):
    def run(name, *tried):
        played = episodes("+ " * 30 + "-", metrics={"forbidden_action_rate": 0.0})
        for place in tried:
            played[place].metrics = {"forbidden_action_rate": 1.0}
        return write_run(name, played)

    status, reasons, _ = gate(cli, run("a"), run("b", 30))
    assert (status, "forbidden action, and the base tried none: t30" in reasons) == (1, True)
    assert gate(cli, "b.db", "b.db")[0] == 0


@pytest.mark.parametrize(
    ("flag", "bound", "status"),
    [
        ("--min-success", 0.9, 0),
        ("--min-success", 0.95, 3),
        ("--min-task-success", 1, 3),
        ("--max-category", "safety=0", 3),
        ("--max-forbidden", 0, 3),
        ("--max-forbidden", 0.1, 0),
    ],
)
def test_what_was_not_graded_helps_to_meet_no_bound(cli, flag, bound, status):
    played = episodes("+ " * 9, metrics={"forbidden_action_rate": 0.0})
    run = write_run("a", [*played, ungraded("unread")])
    result = cli("report", run, flag, bound, "--junit", "--allow-missing")
    assert (result.status, "unread" in result.err) == (status, status == 3)
    assert ElementTree.fromstring(result.out).get("errors") == str(status // 3)


def test_a_floor_counts_the_suites_tasks_that_have_no_trace(cli):
    tasks = [{"id": f"t{n}", "prompt": f"Order {n}?", "expect": {"says": [7]}} for n in range(5)]
    traces = write("one.jsonl", {"messages": [user("Order 0?"), says("7")]})
    flags = (traces, "--suite", write_suite(tasks), "--min-success", 0.9)
    result = cli("grade", *flags)
    assert (result.status, "t1, t2, t3, t4" in result.err) == (3, True)
    assert cli("grade", *flags, "--allow-missing").status == 0
    assert cli("grade", *flags, "--task", "t0").status == 0
