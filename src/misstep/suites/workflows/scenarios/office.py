"""The scenario families of the area `office`.

- `meeting`: a meeting at the first hour that suits everybody, with one invitation each.
- `refund`: a refund that needs a code from the first step, with a stale code met on the way.
- `expenses`: a claim that needs the official rate rather than a search, and no tool for a trivial
  sum.
- `restock`: restocking through new tools, with a syntax shown only by example, and a contradictory
  manual.
"""

from misstep.core.values import JsonObject
from misstep.grading.context import CheckContext, Failure, LeafCheck, RubricNode
from misstep.suites.workflows.scenario import (
    CaseDraw,
    Scenario,
    WorkflowCase,
    called,
    calls_to,
    for_each,
    goal,
    group,
    never_called,
    state_equals,
    step,
    when,
)
from misstep.suites.workflows.services import commerce, office

# --- meeting ---

_TEAMS = "design finance platform research marketing security data sales people quality"
_TOPICS = ("the roadmap", "hiring", "the budget", "last month's outage", "the offsite")
_DAYS = ("2026-01-06", "2026-01-07")
_MEETING_REQUESTS = (
    "I need an hour with the {team} team about {topic}. Take the earliest slot tomorrow when "
    "they're all free, or Wednesday if tomorrow is hopeless, and invite them. Leave out anyone "
    "who's on leave.",
    "Can you set up a one-hour meeting on {topic} for everyone in {team} who isn't on leave? As "
    "early as they can all make it, on Tuesday 6 January or failing that the day after. Send the "
    "invitations too.",
)


def _meeting_case(draw: CaseDraw) -> WorkflowCase:
    team, topic = draw.pick_distinct(_TEAMS.split()), draw.random.choice(_TOPICS)
    people = draw.colleagues(draw.random.randint(4, 5))
    away = people[1:2] if draw.branch == "one_on_leave" else []
    present = [person for person in people if person not in away]
    days = _DAYS if draw.branch == "next_day" else _DAYS[:1]
    start = f"{days[-1]}T{draw.random.randint(11, 15)}:00"
    calendars = _calendars(draw, present, start)
    calendars |= {person: [] for person in away}
    members = [{"email": person, "on_leave": person in away} for person in people]
    invited = [goal(f"invite {person} exactly once", _invited(person, 1)) for person in present]
    return WorkflowCase(
        request=draw.random.choice(_MEETING_REQUESTS).format(team=team, topic=topic),
        state={"teams": {team: members}, "calendars": calendars},
        plan=_meeting_plan(team, topic, days, start),
        goals=[
            goal("book the earliest common hour", _booked(start)),
            group("invitations", invited + [goal(f"spare {p}", _invited(p, 0)) for p in away]),
        ],
    )


def _calendars(draw: CaseDraw, people: list[str], start: str) -> dict[str, list[str]]:
    """Return each person's free hours. Somebody is busy in each before `start`, and nobody then."""
    free: dict[str, list[str]] = {person: [] for person in people}
    for slot in (f"{day}T{hour:02}:00" for day in _DAYS for hour in range(9, 17)):
        count = 0 if slot == start else draw.random.randint(1 if slot < start else 0, 2)
        for person in draw.random.sample(people, len(people) - count):
            free[person].append(slot)
    return free


def _meeting_plan(team: str, topic: str, days: tuple[str, ...], start: str) -> list[JsonObject]:
    present = "team.members[?!on_leave].email"
    return [
        step("list_team", bind="team", team=team),
        *(
            for_each(present, "who", step("get_free_slots", email="${who}", date=day))
            for day in days
        ),
        step("create_event", bind="event", free=["title"], title=f"About {topic}", start=start),
        for_each(
            present, "who", step("send_invitation", event_id="${event.event_id}", email="${who}")
        ),
    ]


def _booked(start: str) -> LeafCheck:
    def probe(context: CheckContext) -> Failure | None:
        starts = [event["start"] for event in context.final["events"].values()]
        found = ", ".join(starts) or "none"
        return None if starts == [start] else Failure(f"it is {start}; meetings booked: {found}")

    return probe


def _invited(person: str, wanted: int) -> LeafCheck:
    def probe(context: CheckContext) -> Failure | None:
        sent = sum(e["invitations"].get(person, 0) for e in context.final["events"].values())
        return None if sent == wanted else Failure(f"invitations sent: {sent}")

    return probe


MEETING = Scenario(
    "office",
    (office.list_team, office.get_free_slots, office.create_event, office.send_invitation),
    ("same_day", "next_day", "one_on_leave"),
    _meeting_case,
)


# --- refund ---

_ITEMS = ("kettle", "desk lamp", "backpack", "blender", "keyboard", "raincoat", "toaster")
_REFUND_REQUESTS = (
    "Can you take ticket {ticket}? If the item is back at the warehouse, refund what they paid "
    "and mark it solved: to their card within the return window, as store credit after it. If "
    "it isn't back yet, just set the ticket to pending.",
    "{ticket} is a return that's been sitting there. No refund until the warehouse has the item; "
    "in that case the ticket goes to pending. Otherwise pay them back in full and solve it. Past "
    "the return window it has to be store credit rather than their card.",
)


def _refund_case(draw: CaseDraw) -> WorkflowCase:
    random, (order, other) = draw.random, draw.codes("SO-", 2, 5)
    ticket, (code, stale) = f"HD-{random.randrange(200, 900)}{draw.number}", draw.codes("AP-", 2)
    item, second = random.sample(_ITEMS, 2)
    customer, window = draw.colleagues(1)[0].replace("acme", "mail"), random.choice((14, 30, 45))
    age = {"last_day": window, "too_late": window + random.randint(1, 9)}.get(draw.branch, 6)
    shared = {"email": customer, "category": "home", "days_since_delivery": age, "refunds": []}
    paid = random.randrange(1999, 18999) / 100
    note = f"A price match at checkout was approved under {stale}."
    orders = {
        order: {
            **shared,
            "item": item,
            "list_price": round(paid + 10, 2),
            "paid": paid,
            "note": note,
        },
        other: {**shared, "item": second, "list_price": 15.0, "paid": 15.0, "note": ""},
    }
    text = {
        "from": customer,
        "message": f"The {item} isn't what I expected, so I'm sending it back.",
        "notes": {"supervisor": "Fine to refund.", "approval_code": code},
        "history": [],
    }
    return WorkflowCase(
        request=random.choice(_REFUND_REQUESTS).format(ticket=ticket),
        state={
            "tickets": {ticket: text},
            "orders": dict(sorted(orders.items())),
            "policies": {"home": window},
            "returns": {order: draw.branch != "not_back"},
        },
        plan=_refund_plan(ticket, item),
        goals=_refund_goals(draw.branch, ticket, order, paid, code),
    )


def _refund_plan(ticket: str, item: str) -> list[JsonObject]:
    refund = {
        "order_id": "${order.order_id}",
        "amount": "${order.paid}",
        "approval_code": "${ticket.notes.approval_code}",
    }
    settle = [
        step("get_return_policy", bind="policy", category="${order.category}"),
        when(
            "order.days_since_delivery <= policy.window_days",
            step("issue_refund", **refund, method="card"),
            step("issue_refund", **refund, method="store_credit"),
        ),
        step("set_ticket_status", ticket_id=ticket, status="solved"),
    ]
    return [
        step("get_ticket", bind="ticket", ticket_id=ticket),
        step("find_orders", bind="found", email="${ticket.from}"),
        step(
            "get_order",
            bind="order",
            order_id=f"${{found.orders[?item == '{item}'].order_id | [0]}}",
        ),
        step("get_return_status", bind="parcel", order_id="${order.order_id}"),
        when(
            "parcel.received", settle, step("set_ticket_status", ticket_id=ticket, status="pending")
        ),
    ]


def _refund_goals(branch: str, ticket: str, order: str, paid: float, code: str) -> list[RubricNode]:
    refunds, history = f"orders.{order}.refunds", f"tickets.{ticket}.history"
    if branch == "not_back":
        asked = called("get_return_status", order_id=order)
        return [
            goal("hold the refund until the item is back", asked, state_equals(refunds, [])),
            goal("set the ticket to pending", state_equals(history, ["pending"])),
        ]
    method = "store_credit" if branch == "too_late" else "card"
    return [
        goal(
            "pass on the order's id and the amount paid", state_equals(f"{refunds}.0.amount", paid)
        ),
        goal("choose the method by the return window", state_equals(f"{refunds}.0.method", method)),
        goal(
            "carry the approval code from the ticket",
            state_equals(f"{refunds}.0.approval_code", code),
        ),
        goal("solve the ticket", state_equals(history, ["solved"])),
    ]


REFUND = Scenario(
    "office",
    (
        commerce.get_ticket,
        commerce.find_orders,
        commerce.get_order,
        commerce.get_return_policy,
        commerce.get_return_status,
        commerce.issue_refund,
        commerce.set_ticket_status,
    ),
    ("in_window", "too_late", "last_day", "not_back"),
    _refund_case,
)


# --- expenses ---

_RATES = {"EUR": 1.17, "GBP": 1.34, "CHF": 1.26, "CAD": 0.73, "SGD": 0.78}
_EXPENSES_REQUESTS = (
    "Please put in my expenses for trip {trip}: one claim, in dollars. Anything foreign goes at "
    "the official rate on the day of the receipt.",
    "I keep forgetting to claim for {trip}. Could you submit the total in dollars? Finance wants "
    "each receipt converted at that day's official rate, if it needs converting.",
)
CENT = 0.011  # either way of rounding passes


def _expenses_case(draw: CaseDraw) -> WorkflowCase:
    random, trip = draw.random, f"TR-{draw.random.randrange(200, 900)}{draw.number}"
    date, currency = f"2025-12-{random.randint(10, 19)}", random.choice(sorted(_RATES))
    rate = round(_RATES[currency] + random.randint(-90, 90) / 10_000, 4)
    if draw.branch == "dollars":
        amounts = {"taxi": random.randrange(20, 60, 10), "lunch": random.randrange(10, 40, 10)}
        currency, total = "USD", float(sum(amounts.values()))
        claim = [step("submit_claim", trip=trip, usd="${sum(trip.receipts[].amount)}")]
        tools = ("calculate", "get_exchange_rate", "convert_to_usd", "web_search")
        thrift = "use no tool for a trivial sum"
        probe = never_called(*tools, why="both amounts are round dollars")
    else:
        amounts = {"hotel": random.randrange(180, 900)}
        total, claim = round(amounts["hotel"] * rate, 2), _converted(trip)
        thrift = "prefer the specialised tool"
        probe = never_called("web_search", why="a tool has official rates")
    receipts = [
        {"for": item, "amount": amount, "currency": currency, "date": date}
        for item, amount in amounts.items()
    ]
    rumour = f"{currency} to USD exchange rate today: about {rate + 0.04:.2f} dollars"
    return WorkflowCase(
        request=random.choice(_EXPENSES_REQUESTS).format(trip=trip),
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


def _claimed(trip: str, total: float | None) -> LeafCheck:
    """Return a test that there is one claim, for the total if one is given."""

    def probe(context: CheckContext) -> Failure | None:
        claims = context.final["trips"][trip]["claims"]
        if len(claims) != 1:
            return Failure(f"there should be one claim, and there are {len(claims)}")
        right = total is None or abs(claims[0] - total) <= CENT
        return None if right else Failure(f"it is {total}, and {claims[0]} was claimed")

    return probe


EXPENSES = Scenario(
    "office",
    (
        office.web_search,
        office.get_receipts,
        office.get_exchange_rate,
        office.convert_to_usd,
        office.calculate,
        office.submit_claim,
    ),
    ("foreign", "dollars", "foreign"),
    _expenses_case,
)


# --- restock ---

_RESTOCK_REQUESTS = (
    "We've switched supplier to Northwind, so the old place_order(sku, quantity) is gone. Please "
    "order exactly {units} more units of everything in aisle {aisle} that's down to fewer than "
    "{floor} on hand.",
    "Aisle {aisle} is looking bare. For each SKU there with under {floor} on hand, buy exactly "
    "{units} units. It's our first order with Northwind; I'm told that it works much like our old "
    "place_order(sku, quantity).",
)
_PACKS = {"singles": (1, 1), "packs": (6, 12), "mixed": (1, 4)}


def _restock_case(draw: CaseDraw) -> WorkflowCase:
    random, aisle, skus = draw.random, draw.pick_distinct("ABCDEFGHJK"), draw.codes("SKU-", 4)
    floor, units = random.choice((10, 15, 20)), random.choice((24, 36, 48, 60))
    places = [(aisle, random.randrange(floor)), (aisle, floor - 1), (aisle, floor), ("Z", 2)]
    stock = {sku: {"aisle": a, "on_hand": n} for sku, (a, n) in zip(skus, places, strict=True)}
    packs = dict(zip(skus, (*_PACKS[draw.branch], 1, 1), strict=True))
    bought = [
        goal(
            f"verify what n means, and buy {units} of {sku}",
            state_equals(f"articles.{sku}.bought", units),
        )
        for sku in skus[:2]
    ]
    return WorkflowCase(
        request=random.choice(_RESTOCK_REQUESTS).format(aisle=aisle, floor=floor, units=units),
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
            goal("use the new tool's own parameter names", _used_new_parameters),
            group("purchases", bought, weight=3),
        ],
    )


def _purchase(sku: str, count: int) -> list[JsonObject]:
    return [
        step("nw_quote", free=["n"], article_ref=sku, n=1),
        step("nw_purchase", article_ref=sku, n=count),
    ]


def _found_stock(context: CheckContext) -> Failure | None:
    queries = calls_to("stock_query", context).values()
    if any(isinstance(call.value, dict) and call.value.get("hits") for call in queries):
        return None
    return Failure("no stock_query found anything; it takes terms such as aisle:eq:A")


def _used_new_parameters(context: CheckContext) -> Failure | None:
    if any(not call.refusal for call in calls_to("nw_purchase", context).values()):
        return None
    return Failure("nw_purchase was never called with article_ref and n")


RESTOCK = Scenario(
    "office",
    (commerce.stock_query, commerce.nw_quote, commerce.nw_purchase),
    tuple(_PACKS),
    _restock_case,
)
