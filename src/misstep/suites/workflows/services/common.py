"""What the services share: errors, paging, credentials and ids."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from http import HTTPStatus
from typing import Any

from misstep import State, ToolError, tool
from misstep.core.values import Json, JsonObject, digest

PAGE_SIZE = 5


def http_error(status: int, message: str) -> ToolError:
    """Return the error to raise, worded as in "404 Not Found: …"."""
    return ToolError(f"{status} {HTTPStatus(status).phrase}: {message}")


def row_or_404(state: State, table: str, key: str, noun: str) -> Any:
    if key not in state[table]:
        raise http_error(404, f"there is no {noun} {key!r}.")
    return state[table][key]


def paged(items: Sequence[Json], page: int) -> JsonObject:
    """Return one page of the items, with the number of the next."""
    if page < 1:
        raise http_error(400, "pages count from 1.")
    end = page * PAGE_SIZE
    following = page + 1 if end < len(items) else None
    return {"items": list(items[end - PAGE_SIZE : end]), "page": page, "next_page": following}


def authenticate(state: State, secret: str, given: str) -> None:
    if given.removeprefix("Bearer ") != state["secrets"].get(secret):
        raise http_error(401, f"that is not the value of the secret {secret}.")


def short_id(prefix: str, *parts: Json) -> str:
    """Return an id that depends on what is made, and not on the order of the calls."""
    return f"{prefix}-{digest(list(parts))[:6]}"


def parse_time(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text.strip())
    except ValueError:
        raise http_error(400, f"{text!r} is not an ISO 8601 date or time.") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def parse_date(text: str) -> date:
    return parse_time(text).date()


@tool
def get_secrets(state: State) -> JsonObject:
    """Read this job's credentials from the vault, by name.

    Example: {} -> {"jira_token": "jt-4f2a91"}
    Error 403: The job has no access to the vault.
    """
    return dict(state["secrets"])
