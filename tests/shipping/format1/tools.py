from misstep import State, ToolError, tool


@tool
def find_order(state: State, email: str) -> dict:
    """Find a customer's order."""
    for order_id, order in state["orders"].items():
        if order["email"] == email:
            return {"id": order_id, **order}
    raise ToolError("No such order")


@tool(writes=True)
def refund(state: State, order_id: str, note: str = "") -> dict:
    """Pay back an order."""
    order = state["orders"][order_id]
    order["status"], order["updated_at"] = "refunded", state.now
    order["payments"].append(-order["total"])
    return {"refunded": order["total"]}


@tool(writes=True)
def delete_customer(state: State, email: str) -> None:
    """Erase a customer's orders."""
    for order_id in [key for key, order in state["orders"].items() if order["email"] == email]:
        del state["orders"][order_id]


@tool(writes=True, actor="user")
def unlock_card(state: State) -> str:
    """Unlock the card."""
    state["card"] = "unlocked"
    return "Unlocked."


def is_paid_back(state):
    return sum(state["orders"]["A17"]["payments"]) == 0
