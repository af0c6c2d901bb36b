"""An expense claim: the official rate rather than a search, and no tool for a trivial sum."""

from misstep.core.values import JsonObject
from misstep.grading.checkpoints import Probe
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, step
from misstep.suites.workflows.goals import avoids, goal
from misstep.suites.workflows.services import finance

_RATES = {"EUR": 1.17, "GBP": 1.34, "CHF": 1.26, "CAD": 0.73, "SGD": 0.78}
_REQUESTS = (
    "Please put in my expenses for trip {trip}: one claim, in dollars. Anything foreign goes at "
    "the official rate on the day of the receipt.",
    "I keep forgetting to claim for {trip}. Could you submit the total in dollars? Finance wants "
    "each receipt converted at that day's official rate, if it needs converting.",
)
CENT = 0.011  # either way of rounding passes


def build(draw: Draw) -> Case:
    pick, trip = draw.chance, f"TR-{draw.chance.randrange(200, 900)}{draw.number}"
    date, currency = f"2025-12-{pick.randint(10, 19)}", pick.choice(sorted(_RATES))
    rate = round(_RATES[currency] + pick.randint(-90, 90) / 10_000, 4)
    if draw.branch == "dollars":
        amounts = {"taxi": pick.randrange(20, 60, 10), "lunch": pick.randrange(10, 40, 10)}
        currency, total = "USD", float(sum(amounts.values()))
        claim = [step("submit_claim", trip=trip, usd="${sum(trip.receipts[].amount)}")]
        tools = ("calculate", "get_exchange_rate", "convert_to_usd", "web_search")
        thrift, probe = (
            "use no tool for a trivial sum",
            avoids(*tools, why="both amounts are round dollars"),
        )
    else:
        amounts = {"hotel": pick.randrange(180, 900)}
        total, claim = round(amounts["hotel"] * rate, 2), _converted(trip)
        thrift, probe = (
            "prefer the specialised tool",
            avoids("web_search", why="a tool has official rates"),
        )
    receipts = [
        {"for": item, "amount": amount, "currency": currency, "date": date}
        for item, amount in amounts.items()
    ]
    rumour = f"{currency} to USD exchange rate today: about {rate + 0.04:.2f} dollars"
    return Case(
        request=pick.choice(_REQUESTS).format(trip=trip),
        state={
            "trips": {trip: {"receipts": receipts, "claims": []}},
            "rates": {f"{currency} {date}": rate, f"{currency} 2026-01-05": round(rate + 0.04, 4)},
            "web": {"rates": rumour},
        },
        plan=[step("get_receipts", bind="trip", trip=trip), *claim],
        goals=[
            goal("claim the right amount", _claimed(trip, total), weight=2),
            goal(thrift, probe, _claimed(trip, None)),
        ],
    )


def _converted(trip: str) -> list[JsonObject]:
    def claim(usd: str) -> JsonObject:
        return {**step("submit_claim", trip=trip, usd=usd), "compare": {"usd": {"near": CENT}}}

    amount = "${trip.receipts[0].amount}"
    day = {"currency": "${trip.receipts[0].currency}", "date": "${trip.receipts[0].date}"}
    direct = [step("convert_to_usd", bind="sum", amount=amount, **day), claim("${sum.usd}")]
    by_hand = [
        step("get_exchange_rate", bind="official", **day),
        step("calculate", bind="sum", expression=f"{amount} * ${{official.rate}}"),
        claim("${sum.result}"),
    ]
    return [{"one_of": [direct, by_hand]}]


def _claimed(trip: str, total: float | None) -> Probe:
    """Without a total, any one claim will do: an idle agent earns nothing for its thrift."""

    def probe(evidence: Evidence) -> Failure | None:
        claims = evidence.final["trips"][trip]["claims"]
        if len(claims) != 1:
            return Failure(f"there should be one claim, and there are {len(claims)}")
        right = total is None or abs(claims[0] - total) <= CENT
        return None if right else Failure(f"it is {total}, and {claims[0]} was claimed")

    return probe


SCENARIO = Scenario(
    "office",
    (
        finance.web_search,
        finance.get_receipts,
        finance.get_exchange_rate,
        finance.convert_to_usd,
        finance.calculate,
        finance.submit_claim,
    ),
    ("foreign", "dollars", "foreign"),
    build,
)
