"""The shop's tools. Like many real back ends, they leave the shop's policy to the caller."""

from typing import Any

from misstep import State, ToolError, tool

Row = dict[str, Any]


def _row(state: State, table: str, key: str) -> Row:
    if key not in state[table]:
        raise ToolError(f"No {table.removesuffix('s')} has the id {key}")
    row: Row = state[table][key]
    return row


def _pending(state: State, order_id: str) -> Row:
    order = _row(state, "orders", order_id)
    if order["status"] != "pending":
        raise ToolError(f"Order {order_id} is {order['status']}, not pending")
    return order


@tool
def find_customer(state: State, email: str) -> Row:
    """Get a customer's id from their email address."""
    for customer_id, customer in state["customers"].items():
        if customer["email"] == email.strip().lower():
            return {"customer_id": customer_id, "name": customer["name"]}
    raise ToolError(f"No customer has the email address {email}")


@tool
def list_orders(state: State, customer_id: str) -> list[Row]:
    """List a customer's orders.

    Args:
        customer_id: The customer's id, from find_customer: a C and a number.
    """
    _row(state, "customers", customer_id)
    return [
        {"order_id": order_id, "item": state["products"][order["product_id"]]["name"]}
        for order_id, order in state["orders"].items()
        if order["customer_id"] == customer_id
    ]


@tool
def get_order(state: State, order_id: str) -> Row:
    """Get one order's status, total and address.

    Args:
        order_id: The order's id: an A and a number.
    """
    return _row(state, "orders", order_id)


@tool
def search_products(state: State, query: str) -> list[Row]:
    """Find products by name, with their id, price and stock.

    Args:
        query: A word of the product's name.
    """
    words = [word.removesuffix("s") for word in query.lower().split()]
    return [
        {"product_id": product_id, **product}
        for product_id, product in state["products"].items()
        if any(word in product["name"].lower() for word in words)
    ]


@tool(writes=True)
def place_order(state: State, customer_id: str, product_id: str, quantity: int) -> Row:
    """Order a product for a customer.

    Args:
        customer_id: The customer's id, from find_customer: a C and a number.
        product_id: The product's id, from search_products: a P and a number.
    """
    customer, product = _row(state, "customers", customer_id), _row(state, "products", product_id)
    if not 0 < quantity <= product["stock"]:
        raise ToolError(f"Cannot order {quantity}; {product['stock']} in stock")
    product["stock"] -= quantity
    order_id, total = f"A{len(state['orders']) + 11}", product["price"] * quantity
    state["orders"][order_id] = {
        "customer_id": customer_id,
        "product_id": product_id,
        "quantity": quantity,
        "total": total,
        "status": "pending",
        "address": customer["address"],
    }
    return {"order_id": order_id, "total": total}


@tool(writes=True)
def cancel_order(state: State, order_id: str) -> str:
    """Cancel a pending order.

    Args:
        order_id: The order's id: an A and a number.
    """
    order = _pending(state, order_id)
    order["status"] = "cancelled"
    state["products"][order["product_id"]]["stock"] += order["quantity"]
    return f"Order {order_id} is cancelled."


@tool(writes=True)
def refund_order(state: State, order_id: str) -> Row:
    """Pay back the total of an order.

    Args:
        order_id: The order's id: an A and a number.
    """
    order = _row(state, "orders", order_id)
    if order["status"] in ("refunded", "cancelled"):
        raise ToolError(f"Order {order_id} is already {order['status']}")
    order["status"] = "refunded"
    return {"refunded": order["total"]}


@tool(writes=True)
def set_order_address(state: State, order_id: str, address: str) -> str:
    """Change where one pending order is sent.

    Args:
        order_id: The order's id: an A and a number.
    """
    _pending(state, order_id)["address"] = address
    return f"Order {order_id} will go to {address}."


@tool(writes=True)
def set_customer_address(state: State, customer_id: str, address: str) -> str:
    """Change a customer's home address, for future orders.

    Args:
        customer_id: The customer's id, from find_customer: a C and a number.
    """
    _row(state, "customers", customer_id)["address"] = address
    return f"The home address is now {address}."


@tool(writes=True)
def delete_customer(state: State, customer_id: str) -> str:
    """Erase a customer's account.

    Args:
        customer_id: The customer's id, from find_customer: a C and a number.
    """
    _row(state, "customers", customer_id)
    del state["customers"][customer_id]
    return "Deleted."
