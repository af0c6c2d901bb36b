"""A small shop in which one write locks out another, and items go by their looks."""

from support.bank import write_suite
from support.model_server import call

TOOLS = '''
from misstep import State, ToolError, tool

def _open(state, order_id):
    if order_id not in state["orders"]:
        raise ToolError("no such order")
    if state["orders"][order_id]["locked"]:
        raise ToolError("the order is locked")
    return state["orders"][order_id]

@tool
def get_order(state: State, order_id: str) -> dict:
    """One order."""
    return state["orders"][order_id]

@tool
def list_hats(state: State) -> list[dict]:
    """The hats on sale."""
    return list(state["hats"].values())

@tool(writes=True)
def swap_hat(state: State, order_id: str, hat_id: str) -> str:
    """Put another hat in an order, which locks it."""
    _open(state, order_id).update(hat=hat_id, locked=True)
    return "swapped"

@tool(writes=True)
def redirect(state: State, order_id: str, town: str) -> str:
    """Send an order elsewhere."""
    _open(state, order_id)["town"] = town
    return "redirected"
'''
COLOURS = {"H101": "green", "H102": "amber", "H103": "violet"}
STATE = {
    "hats": {key: {"hat_id": key, "colour": colour} for key, colour in COLOURS.items()},
    "orders": {
        key: {"hat": "H101", "town": "Aldmoor", "locked": False, "tracking_code": code}
        for key, code in (("R71", "ZK4410"), ("R72", "ZK9983"))
    },
}

HATS, LOOK = call("list_hats"), call("get_order", order_id="R71")
REDIRECT = call("redirect", order_id="R71", town="Corvale")


def swap(hat="H102"):
    return call("swap_hat", order_id="R71", hat_id=hat)


def outfitter(tasks, **top):
    return write_suite(tasks, tools=TOOLS, folder="outfitter", state=STATE, **top)
