"""The agent's tools. Their schemas come from the type hints and the docstrings."""

from typing import Any, Literal

from misstep import State, ToolError, tool


@tool
def get_ticket(state: State, ticket_id: str) -> Any:
    """Look up one ticket.

    Args:
        ticket_id: The ticket's id, such as T7.
    """
    if ticket_id not in state["tickets"]:
        raise ToolError(f"There is no ticket {ticket_id}")  # the agent reads this
    return state["tickets"][ticket_id]


@tool(writes=True)
def set_status(state: State, ticket_id: str, status: Literal["open", "closed"]) -> str:
    """Open or close a ticket."""
    get_ticket(state, ticket_id)["status"] = status
    return f"{ticket_id} is {status}."


@tool(writes=True)
def assign_ticket(state: State, ticket_id: str, owner: str) -> str:
    """Give a ticket to someone.

    Args:
        ticket_id: The ticket's id.
        owner: The new owner's name.
    """
    get_ticket(state, ticket_id)["owner"] = owner
    return f"{owner} owns {ticket_id}."
