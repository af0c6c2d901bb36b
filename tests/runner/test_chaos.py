"""Whatever goes wrong, every episode ends up there exactly once, as in a calm run."""

import random
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest
from support.bank import task, write_suite
from support.model_server import Http, call, follow_script

PAY = call("deposit", account_id="A1", amount=5)
MISSTEP = [sys.executable, "-m", "misstep"]


def results(episodes):
    fields = ("task", "trial", "outcome", "checks", "misstep")
    return [
        [*(episode[name] for name in fields), [e.get("result") for e in episode["events"]]]
        for episode in episodes
    ]


@pytest.fixture
def calm(cli, server):
    scripts = ([call("deposit", account_id="A1", amount=5 + (n % 4 == 3))] for n in range(160))
    suite = write_suite([task(steps, f"t{n}", calls=[PAY]) for n, steps in enumerate(scripts)])
    return results(cli.run(suite, *server.flags).episodes)


def test_twenty_kills_at_random_moments(cli, server, calm):
    chance, asked = random.Random(0), threading.Semaphore(0)
    server.requests.clear()

    def respond(request):
        asked.release()
        time.sleep(0.01)
        return follow_script(request)

    server.respond = respond
    command = ["run", "bank", *server.flags, "--concurrency", "3", "--out", "run.db"]
    for _ in range(20):
        with subprocess.Popen([*MISSTEP, *command], stdout=subprocess.DEVNULL) as process:
            while asked.acquire(timeout=0.05):  # the last victim's requests
                pass
            for _ in range(chance.randint(1, 10)):
                assert asked.acquire(timeout=120)
            time.sleep(chance.uniform(0, 0.012))
            process.kill()
        assert process.returncode == -signal.SIGKILL
        command = ["resume", "run.db"]
    assert cli("resume", "run.db").status == 0
    assert results(cli.episodes("run.db")) == calm
    assert len(server.requests) <= 2 * (160 + 20 * 3)  # only those in flight ran again


def test_a_full_disk(cli, server, calm):
    def little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    command = [*MISSTEP, "run", "bank", *server.flags, "--out", "run.db"]
    cramped = subprocess.run(command, preexec_fn=little_room, capture_output=True, text=True)
    assert cramped.returncode == 3
    assert "cannot write to run.db" in cramped.stderr
    assert "Traceback" not in cramped.stderr
    assert 0 < len(cli.episodes("run.db")) < 160
    assert cli("resume", "run.db").status == 0
    assert results(cli.episodes("run.db")) == calm


def test_a_server_that_drops_stalls_or_babbles_on_a_fifth_of_requests(cli, server, calm):
    chance = random.Random(0)
    troubles = [lambda: None, lambda: time.sleep(1.5), lambda: Http(200, b'{"choi\xff\x00')]
    server.respond = lambda r: (
        chance.choice(troubles)() if chance.random() < 0.2 else follow_script(r)
    )
    ran = cli.run("bank", *server.flags, "--request-timeout", 1, "--retries", 1)
    assert "errored" in ran.outcomes
    assert cli("resume", ran.path, "--retries", 12).status == 0
    assert results(cli.episodes(ran.path)) == calm
