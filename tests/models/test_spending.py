"""What a live run is charged, and the cap on it."""

import pytest
from support.bank import task, write_suite
from support.hosted import CLAUDE, GEMINI, LOOK, error, in_turn, ok_suite
from support.model_server import completion
from support.vendors import Reply


def with_usage(**usage):
    return lambda _: completion("ok") | {"usage": usage}


def test_claudes_prompt_cache_is_on_by_default(cli, vendors):
    suite = write_suite([task([LOOK] * 14 + ["ok"], says="ok")], instructions="Be kind. " * 2500)
    cached = cli.run(suite, "--model", CLAUDE).only["metrics"]["cost"]
    plain = cli.run(suite, "--model", CLAUDE, "--extra", '{"cache_control": null}').only
    assert plain["metrics"]["cost"] > 4 * cached > 0


def test_a_server_without_that_cache_still_runs(cli, vendors):
    refusal = error(400, "cache_control: Extra inputs are not permitted")
    vendors.before = lambda request: refusal if "cache_control" in request.body else None
    ran = cli.run(ok_suite(), "--model", CLAUDE)
    assert (ran.outcomes, "nothing is cached" in ran.summary["notes"][0]) == (["passed"], True)


def test_cache_writes_and_reads_have_their_own_prices(cli, server):
    usage = {"input_tokens": 100, "output_tokens": 100}
    usage |= {"cache_creation_input_tokens": 20_000, "cache_read_input_tokens": 5000}
    server.respond = lambda _: {"content": [{"type": "text", "text": "ok"}], "usage": usage}
    flags = ("--model", "anthropic/claude-sonnet-4-5", "--base-url", server.url)
    assert cli.run(ok_suite(), *flags).only["metrics"]["cost"] == pytest.approx(0.0783)


@pytest.mark.parametrize(
    ("usage", "cost"),
    [
        ({"cost": 0, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": 2}}, 2.1),
        ({"cost": 0.5, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.5}}, 0.5),
        ({"cost": 0}, 100 * 10 + 12 * 100),
        ({"cost": {"total_cost": 0.7}}, 0.7),
        ({"cache_read_input_tokens": 400}, 100 * 10 + 400 * 1 + 12 * 100),
        ({"total_tokens": 174}, 100 * 10 + 74 * 100),
        ({"num_cached_tokens": 40}, 60 * 10 + 40 * 1 + 12 * 100),
        ({"prompt_tokens_details": {"cache_write_tokens": 40}}, 60 * 10 + 40 * 20 + 12 * 100),
    ],
)
def test_every_kind_of_token_and_stated_cost(cli, server, usage, cost):
    server.respond = with_usage(prompt_tokens=100, completion_tokens=12, **usage)
    ran = cli.run(ok_suite(), *server.flags, "--price", "10e6,100e6,1e6,20e6")
    assert ran.only["metrics"]["cost"] == pytest.approx(cost)


def test_an_address_from_the_environment_finds_the_price(cli, vendors, monkeypatch):
    vendors.hosts.add("api.deepseek.com")
    vendors.before = lambda _: completion("ok")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.deepseek.com")
    assert cli.run(ok_suite(), "--model", "openai/deepseek-chat").only["metrics"]["cost"] > 0


def test_a_cap_is_refused_by_a_server_that_counts_nothing(cli, server):
    server.respond = with_usage()
    ran = cli.run(ok_suite(9), *server.flags, "--price", "1,1", "--max-cost", 5, "--concurrency", 1)
    assert (len(server.requests), "no token counts" in ran.summary["stopped"]) == (1, True)


def test_an_empty_reply_is_paid_for(cli, vendors):
    vendors.play = in_turn("ok", Reply(None), "ok")
    once, twice = (cli.run(ok_suite(), "--model", GEMINI).only["metrics"]["cost"] for _ in range(2))
    assert twice == pytest.approx(2 * once, rel=0.1)


@pytest.mark.parametrize("reply", [Reply(None), Reply("Some words.", break_after=2)])
def test_tries_that_give_no_reply_reach_the_cap(cli, vendors, reply):
    vendors.play = lambda _: reply
    ran = cli.run(ok_suite(), "--model", GEMINI, "--price", "1e6,1e6", "--max-cost", 1)
    assert (len(vendors.requests), "spending cap" in ran.summary["stopped"]) == (1, True)
