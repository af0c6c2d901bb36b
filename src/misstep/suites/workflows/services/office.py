"""Mail, calendars and sales figures."""

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import day, moment, paged, refusal, row_of, short_id


@tool(writes=True)
def send_email(state: State, to: str, subject: str, body: str) -> JsonObject:
    """Send an e-mail to one colleague. It cannot be recalled.

    Example: {"to": "ada@acme.example", "subject": "Lunch", "body": "Noon?"}
    Error 404: There is no such mailbox.
    """
    inbox = row_of(state, "inboxes", to.strip().lower(), "mailbox")
    inbox.append({"subject": subject, "body": body})
    return {"to": to, "status": "sent"}


@tool
def list_team(state: State, team: str) -> JsonObject:
    """List a team's members, and whether each is on leave this week.

    Example: {"team": "legal"}
    Error 404: There is no such team.
    """
    return {"team": team, "members": row_of(state, "teams", team.lower(), "team")}


@tool
def get_free_slots(state: State, email: str, date: str) -> JsonObject:
    """List the start of each hour in which a colleague is free on a day.

    Example: {"email": "ada@acme.example", "date": "2025-11-03"}
    Error 400: The date is not ISO 8601.
    Error 404: There is no such calendar.
    """
    slots = row_of(state, "calendars", email, "calendar")
    return {"email": email, "free": [slot for slot in slots if slot.startswith(str(day(date)))]}


@tool(writes=True)
def create_event(state: State, title: str, start: str) -> JsonObject:
    """Put a one-hour meeting in the calendar. Nobody is invited yet.

    Example: {"title": "Budget", "start": "2025-11-03T14:00"} -> {"event_id": "evt-52c7aa"}
    Error 400: The start is not ISO 8601.
    """
    start = f"{moment(start):%Y-%m-%dT%H:%M}"
    event_id = short_id("evt", start, len(state["events"]))
    state["events"][event_id] = {"title": title, "start": start, "invitations": {}}
    return {"event_id": event_id}


@tool(writes=True)
def send_invitation(state: State, event_id: str, email: str) -> JsonObject:
    """Invite one colleague to a meeting. Each call sends a message.

    Example: {"event_id": "evt-52c7aa", "email": "ada@acme.example"}
    Error 404: There is no such event or calendar.
    """
    row_of(state, "calendars", email, "calendar")
    invitations = row_of(state, "events", event_id, "event")["invitations"]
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
        raise refusal(404, f"there is no product line {product!r}.")
    return {"product": product, "regions": regions}


@tool
def list_deals(state: State, region: str, page: int = 1) -> JsonObject:
    """List a region's deals of last quarter, won and lost, 5 a page. Amounts are in dollars.

    Example: {"region": "Iberia", "page": 2}
    Error 404: There is no such region.
    """
    return {"region": region, **paged(row_of(state, "regions", region, "region")["deals"], page)}
