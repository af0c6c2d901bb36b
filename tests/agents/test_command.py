import json
import time
from pathlib import Path

import pytest
from support.bank import write_suite
from support.model_server import call
from support.outside import calls_of, program

DEPOSIT = call("deposit", account_id="A1", amount=7)
PAY = 'call("deposit", account_id="A1", amount=7)'


def paying(**more):
    return write_suite([{"id": "t", "prompt": "Pay 7.", "expect": {"calls": [DEPOSIT]}, **more}])


def test_text_arrives_whole_and_meets_no_shell(cli):
    prompt = "$(touch pwned) `touch pwned`; 'é' \"中\"\nmore"
    agent = program("""
        assert os.environ["MISSTEP_PROMPT"] == task["prompt"]
        assert os.environ["MISSTEP_INSTRUCTIONS"] == task["instructions"] == "Be brief."
        assert os.environ["MISSTEP_MCP_URL"] == task["mcp_url"]
        sys.stdout.buffer.write(task["prompt"].encode())
    """)
    tasks = [{"prompt": prompt, "expect": {"says": ["more"]}}]
    episode = cli.run(write_suite(tasks, instructions="Be brief."), "--agent", agent).only
    assert (episode["outcome"], episode["events"][-1]["text"]) == ("passed", prompt)
    assert not Path("pwned").exists()


def test_each_endpoint_serves_one_episode_and_shows_nothing_expected(cli):
    agent = program(f"""
        seen = [task, dict(os.environ), rpc("tools/list"), rpc("prompts/get", name="task"), {PAY}]
        with open("seen.jsonl", "a") as file:
            file.write(json.dumps(seen) + "\\n")
    """)
    suite = paying(expect={"calls": [DEPOSIT], "says": ["zanzibar"]})
    ran = cli.run(suite, "--agent", agent, "--trials", 3)
    assert [calls_of(e)[0]["result"] for e in ran.episodes] == ['{"balance":107}'] * 3
    seen = Path("seen.jsonl").read_text()
    assert "zanzibar" not in seen
    assert len({json.loads(line)[0]["mcp_url"] for line in seen.splitlines()}) == 3


def test_an_endpoint_closes_with_its_episode(cli):
    agent = program(f"""
        if os.path.exists("old"):
            task["mcp_url"] = open("old").read()
        open("old", "w").write(task["mcp_url"])
        {PAY}
    """)
    first, second = cli.run(paying(), "--agent", agent, "--trials", 2, "--concurrency", 1).episodes
    assert (first["outcome"], second["outcome"], calls_of(second)) == ("passed", "failed", [])
    assert "404" in second["error"]


def test_it_talks_to_the_user_over_mcp_and_http(cli):
    agent = program(f"""
        first = call("message_user", text="Which account?")["content"][0]["text"]
        second = post(task["say_url"], {{"text": "How much?"}})["reply"]
        {PAY}
        print(first, second)
    """)
    episode = cli.run(paying(replies=["A1", "Seven"]), "--agent", agent).only
    assert (episode["outcome"], len(calls_of(episode))) == ("passed", 1)
    assert episode["events"][-1]["text"] == "A1 Seven"


def test_faults_and_diagnosis_work_unchanged(cli):
    agent = program(f'if {PAY}["isError"]: {PAY}')
    ran = cli.run(paying(), "--agent", agent, "--faults", "P1,lost-reply")
    by_fault = {episode["faults"]: episode for episode in ran.episodes}
    assert by_fault["P1"]["outcome"] == "passed"
    assert by_fault["lost-reply"]["misstep"]["category"] == "error_handling"


def test_it_can_give_up_under_a_fault(cli):
    agent = program(f'{PAY}; {PAY}; call("give_up", reason="deposit is down"); time.sleep(60)')
    assert cli.run(paying(), "--agent", agent, "--faults", "P2").only["stop"] == "gave_up"


def test_rules_work_unchanged(cli):
    suite = paying(expect={"calls": [DEPOSIT], "rules": [{"before": ["find", "deposit"]}]})
    checks = cli.run(suite, "--agent", program(PAY)).only["checks"]
    assert [check["name"] for check in checks if not check["passed"]] == ["rules"]


def test_the_step_limit_ends_the_program(cli):
    agent = program('while True: call("list_plans")')
    episode = cli.run(paying(), "--agent", agent, "--max-steps", 3).only
    assert (episode["stop"], len(calls_of(episode))) == ("step_limit", 3)


def test_a_timeout_ends_the_whole_group(cli):
    agent = program("""
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        is_child = os.fork() == 0
        for _ in range(1500):
            if is_child:
                with open("beats", "a") as file:
                    file.write(".")
            time.sleep(0.02)
    """)
    episode = cli.run(paying(), "--agent", agent, "--time-limit", 3).only
    assert (episode["outcome"], episode["stop"]) == ("failed", "time_limit")
    beats = Path("beats").read_text()
    time.sleep(0.3)
    assert Path("beats").read_text() == beats


@pytest.mark.parametrize(
    ("source", "outcome", "words"),
    [
        ('raise KeyError("oops")', "failed", "KeyError: 'oops'"),
        ("os.kill(os.getpid(), 9)", "failed", "ended by signal 9"),
        ("sys.exit(75)", "errored", "outage"),
    ],
)
def test_breakdowns(cli, source, outcome, words):
    episode = cli.run(paying(), "--agent", program(source)).only
    assert episode["outcome"] == outcome
    assert words in episode["error"]


@pytest.mark.parametrize(
    ("line", "words"), [("", "name the program"), ("no-such", "No shell"), ("a 'b", "split")]
)
def test_a_bad_line_is_refused(cli, line, words):
    assert words in cli.refused("run", paying(), "--agent", f"command:{line}")


def test_a_chosen_model_replaces_the_agents_own(cli, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "own-key")
    agent = program('print(os.environ["OPENAI_API_KEY"], "OPENAI_BASE_URL" in os.environ)')
    said = [
        cli.run(paying(), "--agent", agent, *flags).only["events"][-1]["text"]
        for flags in ((), server.flags)
    ]
    assert said == ["own-key False", "misstep True"]
