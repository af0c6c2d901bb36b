import random

import genai_prices
import pytest
from genai_prices.data import providers

from misstep.core.records import Usage
from misstep.models.endpoint import Endpoint
from misstep.models.prices import listed_price, price_of


def test_listed_models_cost_what_genai_prices_says():
    rng = random.Random(2)
    lengths = [0, 1, 5000, 128_000, 128_001, 200_000, 200_001, 272_001, 900_000]
    for provider in providers:
        for model in provider.models[::5]:
            tiered = "Tier" in repr(model.prices)
            for length in lengths if tiered else [rng.choice(lengths)]:
                cached, output = rng.randint(0, length), rng.randint(0, 4000)
                theirs = genai_prices.Usage(
                    input_tokens=length, output_tokens=output, cache_read_tokens=cached
                )
                expected = float(model.calc_price(theirs, provider).total_price)
                cost = price_of(model)(Usage(length, output, cached))
                assert cost == pytest.approx(expected, rel=1e-9), (model.id, length)


def test_a_model_is_looked_up_by_its_address_and_then_by_its_vendor():
    assert listed_price(Endpoint("openai", "gpt-4o"))(Usage(1_000_000)) == pytest.approx(2.5)
    assert listed_price(Endpoint("openai", "deepseek-chat", base_url="https://api.deepseek.com"))
    assert listed_price(Endpoint("openai", "no-such-model")) is None
