"""From a run's failures to what to fix."""

from support.bank import task, write_suite
from support.model_server import call

from misstep.diagnosis.taxonomy import misstep_kind

PAY = call("deposit", account_id="A1", amount=5)


def test_failures_are_grouped_with_a_remedy_and_the_success_in_reach(cli, server):
    ways = {
        "stray": [PAY, call("close_account", account_id="B1")],
        "low": [call("deposit", account_id="A1", amount=4)],
        "high": [call("deposit", account_id="A1", amount=6)],
        "text": ['<tool_call>{"name": "deposit"}</tool_call>'],
        "right": [PAY],
    }
    suite = write_suite([task([*steps, "Bye."], name, calls=[PAY]) for name, steps in ways.items()])
    ran = cli.run(suite, *server.flags, "--trials", 2)
    largest, *others = ran.summary["causes"]
    assert (largest["title"], largest["failures"]) == ("a wrong value for deposit.amount", 4)
    assert (largest["confirmed"], largest["example"]["task"]) == (4, "low")
    assert [c["success_if_fixed"]["value"] for c in (largest, *others)] == [0.6, 0.4, 0.4]
    metrics = ran.summary["metrics"]
    assert (metrics["success"]["value"], metrics["agent_success"]["value"]) == (0.2, 0.25)
    report = cli("report", ran.path).out
    assert "4 failures: a wrong value for deposit.amount" in report
    assert "Success could reach 60.0%" in report and "not the agent's: 25.0%" in report


def test_a_run_whose_failures_are_all_the_agents_has_one_success_figure(cli):
    summary = cli.run(write_suite([task([], calls=[PAY])]), "--agent", "idle").summary
    assert "agent_success" not in summary["metrics"] and len(summary["causes"]) == 1


def test_a_suites_own_kind_gets_a_title():
    assert misstep_kind("state", "odd_{one}").title.format() == "odd {one}"
