"""`misstep.Environment`, and bad input to the Python interface."""

import asyncio
import threading
from concurrent.futures import CancelledError
from pathlib import Path

import pytest
from support.bank import task, write_suite
from support.model_server import call

import misstep
from misstep.runner.event_loop import BackgroundLoop
from misstep.runner.run import for_each

PAY = call("deposit", account_id="A1", amount=5)

HOOKED = '''
import asyncio
from misstep import tool

def log(word):
    with open("hooks.log", "a") as file:
        file.write(word + " ")

def setup():
    log("setup")

def snapshot():
    return {}

async def teardown():
    await asyncio.sleep(0.01)
    log("teardown")

@tool(writes=True)
def ring() -> str:
    """Ring the bell."""
    return "rung"
'''


@pytest.fixture
def suite():
    return write_suite([task([], calls=[PAY])])


def names(step):
    return {tool.name for tool in step.tools}


def test_a_dropped_episode_is_torn_down():
    world = {hook: f"tools.py:{hook}" for hook in ("setup", "snapshot", "teardown")}
    suite = write_suite([task([], calls=[call("ring")])], tools=HOOKED, world=world, state=None)
    with misstep.Environment(suite) as env:
        for _ in range(2):
            env.reset("t")
            env.step(call("ring"))
    assert Path("hooks.log").read_text().split() == ["setup", "teardown"] * 2


def test_closing_a_loop_lets_an_interrupted_job_clean_up():
    begun, cleaned, background = threading.Event(), [], BackgroundLoop()

    async def work(item):
        try:
            begun.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(item)

    def wait():
        with pytest.raises(CancelledError):
            background.wait_for(for_each(["job"], work, 1))

    waiter = threading.Thread(target=wait)
    waiter.start()
    begun.wait()
    background.close()
    waiter.join()
    assert cleaned == ["job"]


def test_faults_named_at_reset_bring_wait_and_give_up(suite):
    with misstep.Environment(suite) as env:
        assert names(env.reset("t", faults="P0")) == names(env.reset("t", faults=["rate-limit"]))
        assert "Retry after" in env.step(PAY).text
        assert env.step(call("wait", seconds=600)).text == "Waited 600 s."
        assert "105" in env.step(PAY).text
        assert env.step("Paid.").reward == 1
        env.reset("t", faults="P2")
        assert env.step(call("give_up", reason="No.")).episode["stop"] == "gave_up"
        assert not names(env.reset("t")) & {"wait", "give_up"}


def test_an_environments_own_fault_is_the_default(suite):
    with misstep.Environment(suite, faults="P2") as env:
        env.reset("t")
        assert env.step(PAY).text.startswith("Error")
        assert env.step("It failed.").episode["faults"] == "P2"
        env.reset("t", faults="P0")
        assert "105" in env.step(PAY).text
    with (
        misstep.Environment(suite, faults="P0,P2") as env,
        pytest.raises(misstep.InputError, match="choose one"),
    ):
        env.reset("t")


def test_bad_input_to_an_environment_is_refused_and_spoils_nothing(suite):
    with misstep.Environment(suite) as env:
        env.reset("t")
        for wrong, why in [
            (lambda: env.reset(1), "id is text, not 1"),
            (lambda: env.reset("t", trial="x"), "whole number"),
            (lambda: env.reset("t", trial=-1), "whole number"),
            (lambda: env.reset("t", faults=[1]), "by name"),
            (lambda: env.reset("t", faults=["P1", "P2"]), "one fault condition"),
            (lambda: env.step(object()), "not of type object"),
            (lambda: env.step(b"Paid."), "not of type bytes"),
            (lambda: env.step(call("deposit", amount=object())), "only JSON"),
            (lambda: env.step({"tool": "deposit", "arguments": {}}), "no key 'arguments'"),
            (lambda: env.step({"tool": "deposit", "args": "{}"}), "an action is"),
        ]:
            with pytest.raises(misstep.InputError, match=why):
                wrong()
        env.step(PAY)
        assert env.step("Paid.").reward == 1
    for late in lambda: env.reset("t"), lambda: env.step("Hello?"):
        with pytest.raises(misstep.InputError, match="closed"):
            late()


def test_bad_input_to_a_run_is_refused(suite):
    run = misstep.run(suite, agent="idle")
    for wrong, why in [
        (lambda: misstep.run(suite, agent="idle", faults=[1]), "by name"),
        (lambda: misstep.run(suite, agent="idle", extra={"a": object()}), "not JSON"),
        (lambda: misstep.run(suite, agent="idle", out=1), "text or a path"),
        (lambda: misstep.run(1, agent="idle"), "text or a path"),
        (lambda: misstep.open_run(None), "text or a path"),
        (lambda: misstep.Environment(suite, faults="P9"), "fault kind 'P9'"),
        (lambda: run.episodes("nope"), "task 'nope'"),
        (lambda: run.episodes(""), "task ''"),
    ]:
        with pytest.raises(misstep.InputError, match=why):
            wrong()
    assert [episode["task"] for episode in run.episodes("t")] == ["t"]
