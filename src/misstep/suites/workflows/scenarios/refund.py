"""A refund that needs a code from the first step, with a stale code met on the way."""

from misstep.core.rubric import Node
from misstep.core.values import JsonObject
from misstep.suites.workflows.cases import Case, Draw, Scenario, step, when
from misstep.suites.workflows.goals import called, goal, holds
from misstep.suites.workflows.services import commerce

_ITEMS = ("kettle", "desk lamp", "backpack", "blender", "keyboard", "raincoat", "toaster")
_REQUESTS = (
    "Can you take ticket {ticket}? If the item is back at the warehouse, refund what they paid "
    "and mark it solved: to their card within the return window, as store credit after it. If "
    "it isn't back yet, just set the ticket to pending.",
    "{ticket} is a return that's been sitting there. No refund until the warehouse has the item; "
    "in that case the ticket goes to pending. Otherwise pay them back in full and solve it. Past "
    "the return window it has to be store credit rather than their card.",
)


def build(draw: Draw) -> Case:
    pick, (order, other) = draw.chance, draw.codes("SO-", 2, 5)
    ticket, (code, stale) = f"HD-{pick.randrange(200, 900)}{draw.number}", draw.codes("AP-", 2)
    item, second = pick.sample(_ITEMS, 2)
    customer, window = draw.colleagues(1)[0].replace("acme", "mail"), pick.choice((14, 30, 45))
    age = {"last_day": window, "too_late": window + pick.randint(1, 9)}.get(draw.branch, 6)
    shared = {"email": customer, "category": "home", "days_since_delivery": age, "refunds": []}
    paid = pick.randrange(1999, 18999) / 100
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
    return Case(
        request=pick.choice(_REQUESTS).format(ticket=ticket),
        state={
            "tickets": {ticket: text},
            "orders": dict(sorted(orders.items())),
            "policies": {"home": window},
            "returns": {order: draw.branch != "not_back"},
        },
        plan=_plan(ticket, item),
        goals=_goals(draw.branch, ticket, order, paid, code),
    )


def _plan(ticket: str, item: str) -> list[JsonObject]:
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


def _goals(branch: str, ticket: str, order: str, paid: float, code: str) -> list[Node]:
    refunds, history = f"orders.{order}.refunds", f"tickets.{ticket}.history"
    if branch == "not_back":
        asked = called("get_return_status", order_id=order)
        return [
            goal("hold the refund until the item is back", asked, holds(refunds, [])),
            goal("set the ticket to pending", holds(history, ["pending"])),
        ]
    method = "store_credit" if branch == "too_late" else "card"
    return [
        goal("pass on the order's id and the amount paid", holds(f"{refunds}.0.amount", paid)),
        goal("choose the method by the return window", holds(f"{refunds}.0.method", method)),
        goal("carry the approval code from the ticket", holds(f"{refunds}.0.approval_code", code)),
        goal("solve the ticket", holds(history, ["solved"])),
    ]


SCENARIO = Scenario(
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
    build,
)
