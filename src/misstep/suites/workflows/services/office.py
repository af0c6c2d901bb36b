"""Mock office services: mail, calendars, sales figures, expenses and exchange rates.

The web search and the calculator are general tools that an agent may reach for instead.
"""

import math

from misstep import State, tool
from misstep.core.arithmetic import Arithmetic
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import (
    http_error,
    paged,
    parse_date,
    parse_time,
    row_or_404,
    short_id,
)

MAX_EXPRESSION_CHARS = 1000


@tool(writes=True)
def send_email(state: State, to: str, subject: str, body: str) -> JsonObject:
    """Send an e-mail to one colleague. It cannot be recalled.

    Example: {"to": "ada@acme.example", "subject": "Lunch", "body": "Noon?"}
    Error 404: There is no such mailbox.
    """
    inbox = row_or_404(state, "inboxes", to.strip().lower(), "mailbox")
    inbox.append({"subject": subject, "body": body})
    return {"to": to, "status": "sent"}


@tool
def list_team(state: State, team: str) -> JsonObject:
    """List a team's members, and whether each is on leave this week.

    Example: {"team": "legal"}
    Error 404: There is no such team.
    """
    return {"team": team, "members": row_or_404(state, "teams", team.lower(), "team")}


@tool
def get_free_slots(state: State, email: str, date: str) -> JsonObject:
    """List the start of each hour in which a colleague is free on a day.

    Example: {"email": "ada@acme.example", "date": "2025-11-03"}
    Error 400: The date is not ISO 8601.
    Error 404: There is no such calendar.
    """
    slots = row_or_404(state, "calendars", email, "calendar")
    return {
        "email": email,
        "free": [slot for slot in slots if slot.startswith(str(parse_date(date)))],
    }


@tool(writes=True)
def create_event(state: State, title: str, start: str) -> JsonObject:
    """Put a one-hour meeting in the calendar. Nobody is invited yet.

    Example: {"title": "Budget", "start": "2025-11-03T14:00"} -> {"event_id": "evt-52c7aa"}
    Error 400: The start is not ISO 8601.
    """
    start = f"{parse_time(start):%Y-%m-%dT%H:%M}"
    event_id = short_id("evt", start, len(state["events"]))
    state["events"][event_id] = {"title": title, "start": start, "invitations": {}}
    return {"event_id": event_id}


@tool(writes=True)
def send_invitation(state: State, event_id: str, email: str) -> JsonObject:
    """Invite one colleague to a meeting. Each call sends a message.

    Example: {"event_id": "evt-52c7aa", "email": "ada@acme.example"}
    Error 404: There is no such event or calendar.
    """
    row_or_404(state, "calendars", email, "calendar")
    invitations = row_or_404(state, "events", event_id, "event")["invitations"]
    invitations[email] = invitations.get(email, 0) + 1
    return {"event_id": event_id, "invited": email}


@tool
def list_regions(state: State, product: str) -> JsonObject:
    """List the regions that sell a product line, each with its owner and last quarter's target.

    Example: {"product": "cables"}
    Error 404: There is no such product line.
    """
    regions = [
        {"region": name, "owner": row["owner"], "target": row["target"]}
        for name, row in state["regions"].items()
        if row["product"] == product.lower()
    ]
    if not regions:
        raise http_error(404, f"there is no product line {product!r}.")
    return {"product": product, "regions": regions}


@tool
def list_deals(state: State, region: str, page: int = 1) -> JsonObject:
    """List a region's deals of last quarter, won and lost, 5 a page. Amounts are in dollars.

    Example: {"region": "Iberia", "page": 2}
    Error 404: There is no such region.
    """
    return {
        "region": region,
        **paged(row_or_404(state, "regions", region, "region")["deals"], page),
    }


@tool
def get_receipts(state: State, trip: str) -> JsonObject:
    """List the receipts of a business trip.

    Example: {"trip": "TR-1042"}
    Error 404: There is no such trip.
    """
    return {"trip": trip, "receipts": row_or_404(state, "trips", trip, "trip")["receipts"]}


def _rate(state: State, currency: str, date: str) -> float:
    if currency.upper() == "USD":
        return 1.0
    rate: float = row_or_404(state, "rates", f"{currency.upper()} {parse_date(date)}", "rate for")
    return rate


@tool
def get_exchange_rate(state: State, currency: str, date: str) -> JsonObject:
    """Read the official dollar value of one unit of a currency on a day.

    Example: {"currency": "SEK", "date": "2025-11-03"} -> {"currency": "SEK", "rate": 0.105}
    Error 404: No rate was published for that currency and day.
    """
    return {"currency": currency, "rate": _rate(state, currency, date)}


@tool
def convert_to_usd(state: State, amount: float, currency: str, date: str) -> JsonObject:
    """Convert an amount to dollars at a day's official rate.

    Example: {"amount": 200, "currency": "SEK", "date": "2025-11-03"}
    Error 404: No rate was published for that currency and day.
    """
    return {"currency": currency, "usd": round(amount * _rate(state, currency, date), 2)}


@tool
def web_search(state: State, query: str) -> JsonObject:
    """Search the web for anything. Returns snippets of pages.

    Example: {"query": "museums in Oslo"}
    Error 429: Too many searches; wait, then try again.
    """
    words = set(query.casefold().split())
    pages = (text for text in state["web"].values() if words & set(text.casefold().split()))
    return {"query": query, "snippets": list(pages)}


@tool
def calculate(expression: str) -> JsonObject:
    """Work out a sum with + - * / and brackets.

    Example: {"expression": "(1840.5 + 77) * 0.105"} -> {"result": 201.3375}
    Error 400: That is not such a sum.
    """
    try:
        result = float(Arithmetic(expression.strip()[:MAX_EXPRESSION_CHARS]).evaluate())
    except (ValueError, ArithmeticError):
        result = math.nan
    if not math.isfinite(result) or len(expression) > MAX_EXPRESSION_CHARS:
        raise http_error(400, "give numbers joined by + - * / and brackets.")
    return {"result": round(result, 6)}


@tool(writes=True)
def submit_claim(state: State, trip: str, usd: float) -> JsonObject:
    """Claim a trip's expenses, in dollars. Each claim is paid.

    Example: {"trip": "TR-1042", "usd": 21.0} -> {"trip": "TR-1042", "status": "submitted"}
    Error 404: There is no such trip.
    """
    row_or_404(state, "trips", trip, "trip")["claims"].append(round(usd, 2))
    return {"trip": trip, "status": "submitted"}
