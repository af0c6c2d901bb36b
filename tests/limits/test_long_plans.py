"""The short cuts that long plans take give the results of the long way round."""

from random import Random

import pytest
from support.bank import task, write_suite
from support.model_server import call

from misstep.core.compare import parse_compare_rules
from misstep.core.matching import longest_common_subsequence
from misstep.core.records import Call
from misstep.core.task import CallStep
from misstep.core.world import ToolSpec
from misstep.grading.alignment import _fulfilling_calls, fulfils
from misstep.plans.interpreter import PlannedCall

FIELDS = {
    "n": ({"type": "integer", "default": 1}, [1, 1.0, "1", True, 2]),
    "day": ({"type": "string", "format": "date"}, ["2026-01-02", "2026-1-2", "2026-01-03"]),
    "at": (
        {"type": "string", "format": "date-time"},
        ["2026-01-02T03:00Z", "2026-01-02T03:00:00Z"],
    ),
    "tags": ({"type": "array"}, [[], ["a", "b"], ["b", "a"]]),
}
TOOLS = {"f": ToolSpec("f", "", {"properties": {k: schema for k, (schema, _) in FIELDS.items()}})}
RULES = [None, None, {"tags": "unordered"}, {"n": {"near": 1}}, {"*": "any"}, {"tags.0": "any"}]


def test_calls_that_are_looked_up_are_those_that_comparing_each_would_find():
    random = Random(0)

    def arguments():
        return {k: random.choice(v) for k, (_, v) in FIELDS.items() if random.random() < 0.5}

    def move():
        args, rules = arguments(), parse_compare_rules(random.choice(RULES), ())
        step = CallStep(tool="f", args=args, compare=rules)
        return PlannedCall(step, args, frozenset(), frozenset(), False)

    moves = [move() for _ in range(150)]
    made = [Call(actor="agent", tool="f", args=arguments(), result="", error=None) for _ in moves]
    wanted = [[n for n, each in enumerate(made) if fulfils(m, each, TOOLS)] for m in moves]
    assert _fulfilling_calls(moves, dict(enumerate(made)), TOOLS) == wanted


def test_an_alignment_is_a_longest_common_subsequence():
    random = Random(0)
    for _ in range(500):
        left, right = (random.choices("abc", k=random.randrange(12)) for _ in range(2))
        row = [0] * (len(right) + 1)
        for letter in left:
            above, row = row, [0]
            for n, other in enumerate(right):
                row.append(above[n] + 1 if letter == other else max(row[n], above[n + 1]))
        pairs = sorted(
            longest_common_subsequence(
                [[n for n, b in enumerate(right) if a == b] for a in left]
            ).items()
        )
        assert len(pairs) == row[-1]
        assert [n for _, n in pairs] == sorted({n for _, n in pairs})


def deposits(account, amounts):
    return [call("deposit", account_id=account, amount=amount) for amount in amounts]


@pytest.mark.parametrize("first_wrong", [0, 70])
def test_the_first_of_many_wrong_calls_is_blamed(cli, server, first_wrong):
    made = deposits("A1", range(first_wrong)) + deposits("A2", range(first_wrong, 140))
    suite = write_suite([task(made, calls=deposits("A1", range(140)))], max_steps=200)
    episode = cli.run(suite, *server.flags).only
    assert episode["events"][episode["misstep"]["event"]]["args"] == made[first_wrong]["args"]
    assert "account_id" in episode["misstep"]["reason"]


def test_the_audit_of_a_long_plan_finds_the_one_unchecked_write(cli):
    plan = deposits("A1", range(1, 41))
    plan.insert(33, call("close_account", account_id="B1"))
    suite = write_suite([task([], calls=plan)], compare={"accounts.*.open": "any"})
    report = cli("audit", suite, "--json").json
    (reason,) = (f["reason"] for f in report["findings"] if f["kind"] == "mutant_passes")
    assert "close_account" in reason
    assert "over 25 writes" in report["skipped"][0]["reason"]
