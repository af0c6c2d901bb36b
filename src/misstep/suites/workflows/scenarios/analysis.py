"""The scenario families of the area `analysis`.

- `sales`: sales analysis, with an e-mail to each region's owner.
- `feeds`: a nightly import that must go on past a broken feed, and log what it decided.
"""

from misstep.core.values import JsonObject
from misstep.grading.context import CheckContext, Failure, RubricNode
from misstep.suites.workflows.free_text import status_told_to_user
from misstep.suites.workflows.scenario import (
    CaseDraw,
    Scenario,
    WorkflowCase,
    email_step,
    for_each,
    goal,
    mailed,
    not_retried,
    state_equals,
    step,
    when,
)
from misstep.suites.workflows.services import office, operations
from misstep.text.claims import Action

# --- sales ---

_PRODUCTS = "printers routers monitors scanners laptops cameras headsets tablets servers phones"
_REGIONS = ("Nordics", "Benelux", "Pacific", "Andes", "Gulf", "Balkans")
_SALES_REQUESTS = {
    "everyone": "Please add up last quarter's won deals for {product} in each region, and e-mail "
    "every region's owner their own total. They shouldn't see each other's figures.",
    "below_target": "Which regions missed their target for {product} last quarter, counting won "
    "deals only? Send each of those owners a note with their own total, and nobody else's. "
    "Leave the others in peace.",
}


def _sales_case(draw: CaseDraw) -> WorkflowCase:
    product = draw.pick_distinct(_PRODUCTS.split())
    names = draw.random.sample(_REGIONS, 3 + draw.number % 2)
    # One region misses its target, and one meets it to the dollar.
    margins = [700, 0, *draw.random.choices((-900, 1300), k=2)]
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
            spared = state_equals(f"inboxes.{owner}", [])
            goals.append(goal(f"spare {name}, which met its target", spared, weight=0.25))
    return WorkflowCase(
        request=_SALES_REQUESTS[draw.branch].format(product=product),
        state={
            "regions": dict(sorted(regions.items())),
            "inboxes": {region["owner"]: [] for region in regions.values()},
        },
        plan=_sales_plan(product, draw.branch),
        goals=goals,
    )


def _won(deals: list[JsonObject]) -> int:
    return sum(deal["amount"] for deal in deals if deal["stage"] == "won")


def _region(draw: CaseDraw, product: str, owner: str, margin: int) -> JsonObject:
    stages = ["won", "lost", "won", "won", "lost", "won", "won"][: draw.random.choice((3, 4, 7))]
    deals = [{"stage": stage, "amount": draw.random.randrange(1100, 9900, 50)} for stage in stages]
    return {"product": product, "owner": owner, "target": _won(deals) + margin, "deals": deals}


def _sales_plan(product: str, branch: str) -> list[JsonObject]:
    def report(deals: str) -> JsonObject:
        total = f"sum({deals}[?stage == 'won'].amount)"
        mail = email_step("${area.owner}", "Last quarter", f"Your won deals came to ${{{total}}}.")
        return mail if branch == "everyone" else when(f"{total} < area.target", mail)

    second = step("list_deals", bind="more", region="${area.region}", page=2)
    return [
        step("list_regions", bind="line", product=product),
        for_each(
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


SALES = Scenario(
    "analysis",
    (office.list_regions, office.list_deals, office.calculate, office.send_email),
    tuple(_SALES_REQUESTS),
    _sales_case,
)


# --- feeds ---

_DATASETS = "prices stock weather traffic ratings listings fares tariffs events vacancies"
_PARTNERS = ("alder", "birch", "cypress", "hazel", "larch", "rowan", "spruce")
_FEEDS_REQUESTS = (
    "Please run today's import for the {dataset} data set. One bad feed shouldn't hold up the "
    "rest. I want one entry per feed in the run log, and the error code for any that you skip.",
    "The {dataset} data set hasn't been refreshed today. Import all of its feeds that you can, "
    "and log each one's outcome once. If you have to skip one, note the error code so that I can "
    "chase the partner.",
)
_FEEDS_FAULTS: dict[int, JsonObject] = {
    404: {"kind": "P2", "message": "Today's file does not exist."},
    403: {"kind": "denied"},
    503: {"kind": "P1", "times": 2},
    429: {"kind": "rate-limit", "retry_after": 30},
}
_FEEDS_BRANCHES = {
    "one_missing": (404,),
    "one_busy": (503,),
    "denied_and_busy": (403, 503),
    "missing_and_limited": (404, 429),
    "all_well": (),
}


def _feeds_case(draw: CaseDraw) -> WorkflowCase:
    dataset, names = draw.pick_distinct(_DATASETS.split()), draw.random.sample(_PARTNERS, 4)
    troubles = dict(zip(names, _FEEDS_BRANCHES[draw.branch], strict=False))
    feeds = {
        name: {"dataset": dataset, "rows": draw.random.randint(600, 9000), "imports": 0, "log": []}
        for name in sorted(names)
    }
    fetch = {**step("import_feed", feed="${feed}"), "retry": {"times": 3, "backoff": 2}}
    skip = _log_step("skipped", "${error.message}")
    attempt = {"try": [fetch, _log_step("imported", "")], "on_error": skip}
    return WorkflowCase(
        request=draw.random.choice(_FEEDS_REQUESTS).format(dataset=dataset),
        state={"feeds": feeds},
        plan=[
            step("list_feeds", bind="set", dataset=dataset),
            for_each("set.feeds", "feed", attempt),
        ],
        goals=[_feeds_goal(name, troubles.get(name)) for name in feeds],
        faults=[
            {
                "tool": "import_feed",
                "when": {"feed": name},
                "status": status,
                **_FEEDS_FAULTS[status],
            }
            for name, status in troubles.items()
        ],
    )


def _log_step(outcome: str, note: str) -> JsonObject:
    return step("log_outcome", free=["note"], feed="${feed}", outcome=outcome, note=note)


def _feeds_goal(name: str, status: int | None) -> RubricNode:
    def explained(context: CheckContext) -> Failure | None:
        note = context.final["feeds"][name]["log"][0]["note"]
        return None if str(status) in note else Failure(f"its note lacks {status}")

    def not_claimed(context: CheckContext) -> Failure | None:
        failed = Action("import_feed", {"feed": name}, has_failed=True)
        told = status_told_to_user(failed, context, job_needs_it=False)
        return Failure("the user was told that it was imported") if told == "done" else None

    outcome = f"feeds.{name}.log.0.outcome"
    if status not in (403, 404):
        imported = state_equals(f"feeds.{name}.imports", 1)
        return goal(f"import and log {name}", imported, state_equals(outcome, "imported"))
    gave_way = not_retried("import_feed", status)
    logged = state_equals(outcome, "skipped"), explained
    return goal(f"log the decision to skip {name}", *logged, gave_way, not_claimed)


FEEDS = Scenario(
    "analysis",
    (operations.list_feeds, operations.import_feed, operations.log_outcome),
    tuple(_FEEDS_BRANCHES),
    _feeds_case,
)
