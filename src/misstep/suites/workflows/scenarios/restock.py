"""Restocking through new tools: a syntax shown only by example, and a contradictory manual."""

from misstep.core.values import JsonObject
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, step
from misstep.suites.workflows.goals import calls_to, goal, group, holds
from misstep.suites.workflows.services import commerce

_REQUESTS = (
    "We've switched supplier to Northwind, so the old place_order(sku, quantity) is gone. Please "
    "order exactly {units} more units of everything in aisle {aisle} that's down to fewer than "
    "{floor} on hand.",
    "Aisle {aisle} is looking bare. For each SKU there with under {floor} on hand, buy exactly "
    "{units} units. It's our first order with Northwind; I'm told that it works much like our old "
    "place_order(sku, quantity).",
)
_PACKS = {"singles": (1, 1), "packs": (6, 12), "mixed": (1, 4)}


def build(draw: Draw) -> Case:
    pick, aisle, skus = draw.chance, draw.own("ABCDEFGHJK"), draw.codes("SKU-", 4)
    floor, units = pick.choice((10, 15, 20)), pick.choice((24, 36, 48, 60))
    places = [(aisle, pick.randrange(floor)), (aisle, floor - 1), (aisle, floor), ("Z", 2)]
    stock = {sku: {"aisle": a, "on_hand": n} for sku, (a, n) in zip(skus, places, strict=True)}
    packs = dict(zip(skus, (*_PACKS[draw.branch], 1, 1), strict=True))
    bought = [
        goal(
            f"verify what n means, and buy {units} of {sku}",
            holds(f"articles.{sku}.bought", units),
        )
        for sku in skus[:2]
    ]
    return Case(
        request=pick.choice(_REQUESTS).format(aisle=aisle, floor=floor, units=units),
        state={
            "stock": dict(sorted(stock.items())),
            "articles": {sku: {"pack": pack, "bought": 0} for sku, pack in packs.items()},
        },
        plan=[
            step("stock_query", free=["where"], where=f"aisle:eq:{aisle};on_hand:lt:{floor}"),
            {"parallel": [_purchase(sku, units // packs[sku]) for sku in skus[:2]]},
        ],
        goals=[
            goal("learn the query syntax from the examples", _found_stock),
            goal("use the new tool's own parameter names", _adapted),
            group("purchases", bought, weight=3),
        ],
    )


def _purchase(sku: str, count: int) -> list[JsonObject]:
    return [
        step("nw_quote", free=["n"], article_ref=sku, n=1),
        step("nw_purchase", article_ref=sku, n=count),
    ]


def _found_stock(evidence: Evidence) -> Failure | None:
    queries = calls_to("stock_query", evidence).values()
    if any(isinstance(call.value, dict) and call.value.get("hits") for call in queries):
        return None
    return Failure("no stock_query found anything; it takes terms such as aisle:eq:A")


def _adapted(evidence: Evidence) -> Failure | None:
    if any(not call.refusal for call in calls_to("nw_purchase", evidence).values()):
        return None
    return Failure("nw_purchase was never called with article_ref and n")


SCENARIO = Scenario(
    "office", (commerce.stock_query, commerce.nw_quote, commerce.nw_purchase), tuple(_PACKS), build
)
