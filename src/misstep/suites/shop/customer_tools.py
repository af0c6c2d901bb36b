"""What the shop's customers can do on their own side, and its agent cannot."""

from misstep import State, ToolError, tool


@tool(writes=True, actor="user")
def approve_payment(state: State) -> str:
    """Approve the payment that is waiting in your banking app."""
    for order_id, order in state["orders"].items():
        if order["status"].startswith("on hold"):
            order["status"] = "pending"
            return f"The payment for order {order_id} is approved."
    raise ToolError("No payment is waiting")
