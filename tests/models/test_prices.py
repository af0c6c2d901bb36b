import random
import subprocess
import sys

import genai_prices
import pytest
from genai_prices.data import providers
from support.bank import write_suite
from support.model_server import Http, completion
from support.traces import grade, says, user, write

from misstep.core.errors import InputError
from misstep.core.records import Usage
from misstep.core.settings import Settings
from misstep.features.aids.base import _add_usage
from misstep.files.disk import cache_folder
from misstep.models.endpoint import Endpoint
from misstep.models.pricing import listed_price, parse_price, price_for, price_of_entry

CACHING = Usage(25_100, 100, 5000, cache_write_tokens=20_000)
OWN, GATEWAY = "http://localhost:8000/v1", "https://llm.example.com/v1"


def input_rate(model, address=None):
    """Dollars for a million tokens of short prompts. Nothing is sent to the address."""
    price = listed_price(Endpoint(*model.split("/", 1), base_url=address))
    return price and round(price(Usage(1000)) * 1000, 6)


def test_listed_models_cost_what_genai_prices_says():
    rng = random.Random(2)
    lengths = [0, 1, 5000, 128_000, 128_001, 200_000, 200_001, 272_001, 900_000]
    for provider in providers:
        for model in provider.models[:: 1 if provider.id == "anthropic" else 5]:
            tiered = "Tier" in repr(model.prices)
            for length in lengths if tiered else [rng.choice(lengths)]:
                cached, output = rng.randint(0, length), rng.randint(0, 4000)
                written = rng.randint(0, length - cached)
                for_an_hour = rng.randint(0, written)
                writes = {"cache_write_tokens": written, "cache_write_1h_tokens": for_an_hour}
                theirs = genai_prices.Usage(
                    input_tokens=length, output_tokens=output, cache_read_tokens=cached, **writes
                )
                expected = float(model.calc_price(theirs, provider).total_price)
                cost = price_of_entry(model)(Usage(length, output, cached, **writes))
                assert cost == pytest.approx(expected, rel=1e-9), (model.id, length)


def test_each_kind_of_token_has_its_listed_rate():
    price = listed_price(Endpoint("anthropic", "claude-sonnet-4-5"))
    assert price(CACHING) == pytest.approx(0.0783)
    for_an_hour = Usage(25_100, 100, 5000, cache_write_tokens=20_000, cache_write_1h_tokens=20_000)
    assert price(for_an_hour) == pytest.approx(0.1233)


@pytest.mark.parametrize(
    ("text", "cost"), [("3,15", 0.0768), ("3,15,0.3", 0.0633), ("3, 15, 0.3, 3.75", 0.0783)]
)
def test_a_stated_price_may_give_the_cache_rates(text, cost):
    assert parse_price(text)(CACHING) == pytest.approx(cost)


@pytest.mark.parametrize("text", ["3", "3,15,", "1,2,3,4,5", "1,2,-3", "1,2,3,nan", "$3,$15"])
def test_a_mistyped_price_is_refused(text):
    with pytest.raises(InputError, match=r"--price takes IN,OUT.*CACHE_READ"):
        parse_price(text)


@pytest.mark.parametrize(
    ("model", "address", "rate"),
    [
        ("openai/gpt-4o", None, 2.5),
        ("openai-chat/gpt-4o", None, 2.5),
        ("openai-responses/gpt-4o-2024-08-06", "https://api.openai.com/v1", 2.5),
        ("gemini/models/gemini-2.5-flash", None, 0.3),
        ("gemini/gemini-2.0-flash-001", None, 0.1),
        ("azure/gpt-4o", GATEWAY, 2.5),
        ("vertex/gemini-2.5-flash", None, 0.3),
        ("vertex/claude-sonnet-4-5@20250929", None, 3),
        ("bedrock/global.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 3),
        ("bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 3.3),
        ("openai/ft:gpt-4o-mini-2024-07-18:acme::7p4", None, 0.3),
        ("local/any.gguf", None, 0),
        # Closed models, behind a gateway.
        ("openai/gpt-4o", OWN, 2.5),
        ("openai/claude-sonnet-4-5", GATEWAY, 3),
        ("openai/anthropic/claude-sonnet-4-5", OWN, 3),
        ("anthropic/claude-sonnet-4-5-20250929", GATEWAY, 3),
        ("gemini/models/gemini-2.5-flash", OWN, 0.3),
    ],
)
def test_a_model_has_the_price_of_whoever_sells_it(model, address, rate):
    assert input_rate(model, address) == rate


@pytest.mark.parametrize(
    "name",
    ["gpt-oss-20b", "openai/gpt-oss-120b", "gpt-oss-safeguard-20b", "gemma-2-27b-it", "mistral-7b"],
)
def test_open_weights_at_the_users_own_address_have_no_price(name):
    for provider in ("openai", "anthropic", "gemini"):
        assert input_rate(f"{provider}/{name}", OWN) is None
        assert input_rate(f"{provider}/{name}", GATEWAY) is None


def test_another_vendors_model_is_priced_only_at_its_address():
    assert input_rate("openai/deepseek-chat", "https://api.deepseek.com")
    assert input_rate("openai/openai/gpt-oss-120b", "https://api.groq.com/openai/v1")
    assert input_rate("openai/deepseek-chat", OWN) is None


@pytest.mark.parametrize(
    "model",
    [
        "openai/no-such-model",
        "openai/gpt-5-nano-pro",
        "anthropic/claude-opus-4-10",
        "anthropic/claude-sonnet-4-5-turbo",
        "gemini/gemini-2.5-pro-ultra",
        "vertex/distilled-from-claude-sonnet-4-5",
        "bedrock/global.anthropic.claude-sonnet-4-60-v1:0",
    ],
)
def test_a_model_that_is_not_listed_does_not_take_a_price_by_its_prefix(model):
    assert input_rate(model) is None


def test_each_role_has_its_own_price_and_the_agents_model_shares_the_agents():
    def cost(role, name, **prices):
        settings = Settings(model="openai/m", price="1,0", **prices)
        price = price_for(Endpoint("openai", name, role), settings)
        return price and round(price(Usage(1_000_000)), 6)

    assert (cost("user", "m"), cost("user", "other", judge_price="3,0")) == (1, None)
    assert (cost("user", "m", user_price="2,0"), cost("judge", "j", judge_price="3,0")) == (2, 3)


def test_a_cap_asks_for_the_judges_price_by_its_flag_and_then_counts_it(cli, server):
    suite = write_suite([{"id": "t", "prompt": "Hi", "expect": {"judge": "It is polite."}}])
    server.respond = lambda _: completion('{"reason": "It is.", "verdict": "pass"}')
    judge = ["--judge-model", "openai/j", "--judge-base-url", server.url, "--max-cost", 1]
    traces = ({"messages": [user("Hi"), says(reply)]} for reply in ("Hello", "Hi", "Hey"))
    given = [write("t.jsonl", *traces), "--suite", suite, *judge]
    assert "with --judge-price" in cli.refused("grade", *given, "--price", "1,1")
    assert "--judge-price takes" in cli.refused("grade", *given, "--judge-price", "1")
    ran = grade(cli, *given, "--judge-price", "10000,0", "--concurrency", 1)
    assert len(server.requests) == 1
    assert "spending cap" in ran.summary["stopped"]
    assert "with --judge-price" in cli.refused("grade", ran.path, "--judge-model", "openai/other")


def test_resume_takes_the_price_that_a_new_cap_needs(cli, server):
    suite = write_suite([{"id": "t", "prompt": "Hi", "expect": {"answer": "Hello"}}])
    server.respond = lambda _: Http(500)
    path = cli.run(suite, *server.flags, "--retries", 0).path
    server.respond = lambda _: completion("Hello")
    assert "with --price" in cli.refused("resume", path, "--max-cost", 9)
    assert "--user-price takes" in cli.refused("resume", path, "--user-price", "1")
    assert cli("resume", path, "--max-cost", 9, "--price", "10000,0,1,1").status == 0
    assert cli.episodes(path)[0]["metrics"]["cost"] == pytest.approx(1)


def test_the_tokens_of_an_aids_request_keep_their_kinds():
    one = Usage(10, 1, 2, 0.5, 1.0, cache_write_tokens=4, cache_write_1h_tokens=3)
    assert _add_usage(one, one) == Usage(20, 2, 4, 1.0, 2.0, 8, 6)


def test_a_listed_price_is_saved_so_that_the_next_run_need_not_load_the_list():
    code = """
import sys
from misstep.core.records import Usage
from misstep.models.endpoint import Endpoint
from misstep.models.pricing import listed_price
for name in ("gpt-4o", "gpt-4o-mini", "no-such-model"):
    price = listed_price(Endpoint("openai", name))
    print(price and round(price(Usage(1_000_000)), 6))
print("genai_prices" in sys.modules)
"""

    def printed():
        return subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert printed() == ["2.5", "0.15", "None", "True"]
    assert printed() == ["2.5", "0.15", "None", "False"]
    for path in cache_folder("prices").iterdir():
        path.write_text("[[")
    assert printed() == ["2.5", "0.15", "None", "True"]


def test_a_price_that_changes_with_time_is_not_saved():
    timed = next(
        m for p in providers if p.id == "openai" for m in p.models if type(m.prices) is list
    )
    assert listed_price(Endpoint("openai", timed.id))(CACHING) == price_of_entry(timed)(CACHING)
    assert not cache_folder("prices").exists()
