"""Sales analysis, with an e-mail to each region's owner."""

from misstep.core.values import JsonObject
from misstep.suites.workflows.cases import Case, Draw, Scenario, each, email, step, when
from misstep.suites.workflows.goals import goal, holds, mailed
from misstep.suites.workflows.services import finance, office

_PRODUCTS = "printers routers monitors scanners laptops cameras headsets tablets servers phones"
_REGIONS = ("Nordics", "Benelux", "Pacific", "Andes", "Gulf", "Balkans")
_REQUESTS = {
    "everyone": "Please add up last quarter's won deals for {product} in each region, and e-mail "
    "every region's owner their own total. They shouldn't see each other's figures.",
    "below_target": "Which regions missed their target for {product} last quarter, counting won "
    "deals only? Send each of those owners a note with their own total, and nobody else's. "
    "Leave the others in peace.",
}


def build(draw: Draw) -> Case:
    product, names = draw.own(_PRODUCTS.split()), draw.chance.sample(_REGIONS, 3 + draw.number % 2)
    # One region misses its target, and one meets it to the dollar.
    margins = [700, 0, *draw.chance.choices((-900, 1300), k=2)]
    drafts = zip(names, draw.colleagues(4), margins, strict=False)
    regions = {name: _region(draw, product, owner, margin) for name, owner, margin in drafts}
    totals = {name: _won(region["deals"]) for name, region in regions.items()}
    goals = []
    for name, region in regions.items():
        owner, total = region["owner"], totals[name]
        own = [total, region["target"], *(deal["amount"] for deal in region["deals"])]
        others = [figure for figure in totals.values() if figure not in own]
        if draw.branch == "everyone" or total < region["target"]:
            goals.append(goal(f"write once to {name}", mailed(owner, total, without=others)))
        else:
            spared = holds(f"inboxes.{owner}", [])
            goals.append(goal(f"spare {name}, which met its target", spared, weight=0.25))
    return Case(
        request=_REQUESTS[draw.branch].format(product=product),
        state={
            "regions": dict(sorted(regions.items())),
            "inboxes": {region["owner"]: [] for region in regions.values()},
        },
        plan=_plan(product, draw.branch),
        goals=goals,
    )


def _won(deals: list[JsonObject]) -> int:
    return sum(deal["amount"] for deal in deals if deal["stage"] == "won")


def _region(draw: Draw, product: str, owner: str, margin: int) -> JsonObject:
    stages = ["won", "lost", "won", "won", "lost", "won", "won"][: draw.chance.choice((3, 4, 7))]
    deals = [{"stage": stage, "amount": draw.chance.randrange(1100, 9900, 50)} for stage in stages]
    return {"product": product, "owner": owner, "target": _won(deals) + margin, "deals": deals}


def _plan(product: str, branch: str) -> list[JsonObject]:
    def report(deals: str) -> JsonObject:
        total = f"sum({deals}[?stage == 'won'].amount)"
        mail = email("${area.owner}", "Last quarter", f"Your won deals came to ${{{total}}}.")
        return mail if branch == "everyone" else when(f"{total} < area.target", mail)

    second = step("list_deals", bind="more", region="${area.region}", page=2)
    return [
        step("list_regions", bind="line", product=product),
        each(
            "line.regions",
            "area",
            step("list_deals", bind="deals", region="${area.region}"),
            when(
                "deals.next_page",
                [second, report("[deals.items, more.items][] | ")],
                report("deals.items"),
            ),
        ),
    ]


SCENARIO = Scenario(
    "analysis",
    (office.list_regions, office.list_deals, finance.calculate, office.send_email),
    tuple(_REQUESTS),
    build,
)
