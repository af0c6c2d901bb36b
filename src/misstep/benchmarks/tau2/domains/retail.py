"""The retail domain: orders, returns and exchanges."""

from typing import Annotated, Literal

from msgspec import Meta
from pydantic import Field

from misstep.benchmarks.tau2.domains import toolkit
from misstep.benchmarks.tau2.domains.toolkit import (
    CreditCard,
    DomainRecord,
    DomainSide,
    PersonName,
    Tau2Domain,
    Toolkit,
    look_up,
    require,
)
from misstep.core.errors import ToolError
from misstep.core.state import State
from misstep.core.values import Json


class _UserAddress(DomainRecord, title="UserAddress"):
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class _RetailGiftCard(DomainRecord):
    source: Literal["gift_card"]
    id: str
    balance: float


class _Paypal(DomainRecord):
    source: Literal["paypal"]
    id: str


_PaymentMethod = Annotated[CreditCard | _RetailGiftCard | _Paypal, Field(discriminator="source")]


class _RetailUser(DomainRecord):
    user_id: str
    name: PersonName
    address: _UserAddress
    email: str
    payment_methods: dict[str, _PaymentMethod]
    orders: list[str]


class _ProductVariant(DomainRecord):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class _RetailProduct(DomainRecord):
    name: str
    product_id: str
    variants: dict[str, _ProductVariant]


class _OrderItem(DomainRecord):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class _Fulfillment(DomainRecord):
    tracking_id: list[str]
    item_ids: list[str]


class _OrderPayment(DomainRecord, title="OrderPayment"):
    transaction_type: str
    amount: float
    payment_method_id: str


class _RetailOrder(DomainRecord):
    order_id: str
    user_id: str
    address: _UserAddress
    items: list[_OrderItem]
    status: str
    fulfillments: list[_Fulfillment]
    payment_history: list[_OrderPayment]
    cancel_reason: str | None = None
    exchange_items: list[str] | None = None
    exchange_new_items: list[str] | None = None
    exchange_payment_method_id: str | None = None
    exchange_price_difference: float | None = None
    return_items: list[str] | None = None
    return_payment_method_id: str | None = None


class _RetailDB(DomainRecord, title="RetailDB"):
    products: dict[str, _RetailProduct]
    users: dict[str, _RetailUser]
    orders: dict[str, _RetailOrder]


OrderId = Annotated[str, Meta(description="With its leading #, as in #W1234567.")]
ItemIds = Annotated[list[str], Meta(description="Items of the order. Repeat an id for each copy.")]
NewItemIds = Annotated[
    list[str], Meta(description="For each of item_ids in turn, a variant of the same product.")
]
MethodId = Annotated[str, Meta(description="One of the customer's, as in credit_card_1234567.")]

agent = Toolkit("RetailTools")


def _order(db: State, order_id: Json) -> Json:
    return look_up(db["orders"], order_id, "Order not found")


def _method(db: State, order: Json, method_id: Json) -> Json:
    methods = get_user_details(db, order["user_id"])["payment_methods"]
    return look_up(methods, method_id, "Payment method not found")


def _has_balance(method: Json, amount: float) -> bool:
    return method["source"] != "gift_card" or not method["balance"] < amount


def _credit(method: Json, amount: float) -> None:
    if method["source"] == "gift_card":
        method["balance"] = round(method["balance"] + amount, 2)


def _record_payment(order: Json, kind: str, amount: float, method_id: str) -> None:
    entry = {"transaction_type": kind, "amount": amount, "payment_method_id": method_id}
    order["payment_history"].append(_OrderPayment.parse(entry))


def _require_items(order: Json, item_ids: Json, refusal: str) -> None:
    held = [item["item_id"] for item in order["items"]]
    for item_id in item_ids:
        require(item_ids.count(item_id) <= held.count(item_id), refusal.format(item_id))


def _item(order: Json, item_id: Json) -> Json:
    return next(item for item in order["items"] if item["item_id"] == item_id)


def _replacement(db: State, item: Json, new_id: Json) -> Json:
    variants = get_product_details(db, item["product_id"])["variants"]
    new = look_up(variants, new_id, "Variant not found")
    require(new["available"], f"New item {new_id} not found or available")
    return new


def _address(*values: Json) -> Json:
    return _UserAddress.parse(dict(zip(_UserAddress.model_fields, values, strict=True)))


agent.add("generic")(toolkit.calculate)


@agent.add("write")
def cancel_pending_order(db: State, order_id: OrderId, reason: str) -> Json:
    """Cancel an order that is still pending, and refund it. Get the customer's consent first.

    A gift card is credited at once; other refunds take five to seven working days.

    Args:
        reason: Either "no longer needed" or "ordered by mistake".
    """
    order = _order(db, order_id)
    require(order["status"] == "pending", "Non-pending order cannot be cancelled")
    require(reason in {"no longer needed", "ordered by mistake"}, "Invalid reason")
    for entry in list(order["payment_history"]):  # upstream refunds earlier refunds too
        _record_payment(order, "refund", entry["amount"], entry["payment_method_id"])
        _credit(_method(db, order, entry["payment_method_id"]), entry["amount"])
    order.update(status="cancelled", cancel_reason=reason)
    return order


@agent.add("write")
def exchange_delivered_order_items(
    db: State,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: NewItemIds,
    payment_method_id: MethodId,
) -> Json:
    """Swap delivered items for other variants. Get the customer's consent first.

    An order allows one exchange or one return, so name every item in one call.
    """
    order = _order(db, order_id)
    require(order["status"] == "delivered", "Non-delivered order cannot be exchanged")
    _require_items(order, item_ids, "Number of {} not found.")
    require(len(item_ids) == len(new_item_ids), "The number of items to be exchanged should match.")
    difference = 0
    for old_id, new_id in zip(item_ids, new_item_ids, strict=True):
        item = _item(order, old_id)
        difference += _replacement(db, item, new_id)["price"] - item["price"]
    difference = round(difference, 2)
    require(
        _has_balance(_method(db, order, payment_method_id), difference),
        "Insufficient gift card balance to pay for the price difference",
    )
    order.update(
        status="exchange requested",
        exchange_items=sorted(item_ids),
        exchange_new_items=sorted(new_item_ids),
        exchange_payment_method_id=payment_method_id,
        exchange_price_difference=difference,
    )
    return order


@agent.add("read")
def find_user_id_by_name_zip(db: State, first_name: str, last_name: str, zip: str) -> Json:
    """Identify a customer by name and zip code, when no email address will do."""
    for user_id, user in db["users"].items():
        if (
            user["name"]["first_name"].lower() == first_name.lower()
            and user["name"]["last_name"].lower() == last_name.lower()
            and user["address"]["zip"] == zip
        ):
            return user_id
    raise ToolError("User not found")


@agent.add("read")
def find_user_id_by_email(db: State, email: str) -> Json:
    """Identify a customer by email address."""
    for user_id, user in db["users"].items():
        if user["email"].lower() == email.lower():
            return user_id
    raise ToolError("User not found")


@agent.add("read")
def get_order_details(db: State, order_id: OrderId) -> Json:
    """Look up an order: its status, items, address and payments."""
    return _order(db, order_id)


@agent.add("read")
def get_product_details(db: State, product_id: str) -> Json:
    """Look up a product and all its variants. A product id is not an item id."""
    return look_up(db["products"], product_id, "Product not found")


@agent.add("read")
def get_item_details(db: State, item_id: str) -> Json:
    """Look up one variant of a product: its options, price and availability."""
    for product in db["products"].values():
        if item_id in product["variants"]:
            return product["variants"][item_id]
    raise ToolError("Item not found")


@agent.add("read")
def get_user_details(db: State, user_id: str) -> Json:
    """Look up a customer: address, payment methods and order ids."""
    return look_up(db["users"], user_id, "User not found")


@agent.add("read")
def list_all_product_types(db: State) -> Json:
    """List every product's name with its product id."""
    ids = {product["name"]: product["product_id"] for product in db["products"].values()}
    return dict(sorted(ids.items()))


@agent.add("write")
def modify_pending_order_address(
    db: State,
    order_id: OrderId,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> Json:
    """Send a pending order to another address. Get the customer's consent first.

    Args:
        address2: The second line, or an empty string.
        state: Abbreviated, as in TX.
        country: As in USA.
    """
    order = _order(db, order_id)
    require("pending" in order["status"], "Non-pending order cannot be modified")
    order["address"] = _address(address1, address2, city, country, state, zip)
    return order


@agent.add("write")
def modify_pending_order_items(
    db: State,
    order_id: OrderId,
    item_ids: ItemIds,
    new_item_ids: NewItemIds,
    payment_method_id: MethodId,
) -> Json:
    """Swap items of a pending order for other variants. Get the customer's consent first.

    It works once for an order, so name every item in one call.
    """
    order = _order(db, order_id)
    require(order["status"] == "pending", "Non-pending order cannot be modified")
    _require_items(order, item_ids, "{} not found")
    require(len(item_ids) == len(new_item_ids), "The number of items to be exchanged should match")
    pairs, difference = list(zip(item_ids, new_item_ids, strict=True)), 0
    for old_id, new_id in pairs:
        require(old_id != new_id, "The new item id should be different from the old item id")
        last = _replacement(db, item := _item(order, old_id), new_id)
        difference += last["price"] - item["price"]
    method = _method(db, order, payment_method_id)
    require(
        _has_balance(method, difference), "Insufficient gift card balance to pay for the new item"
    )
    _record_payment(
        order, "payment" if difference > 0 else "refund", abs(difference), payment_method_id
    )
    _credit(method, -difference)
    for old_id, new_id in pairs:  # upstream gives every item the last one's price and options
        _item(order, old_id).update(item_id=new_id, price=last["price"], options=last["options"])
    order["status"] = "pending (item modified)"
    return order


@agent.add("write")
def modify_pending_order_payment(db: State, order_id: OrderId, payment_method_id: MethodId) -> Json:
    """Pay for a pending order another way. Get the customer's consent first."""
    order = _order(db, order_id)
    require("pending" in order["status"], "Non-pending order cannot be modified")
    method, history = _method(db, order, payment_method_id), order["payment_history"]
    require(
        [entry["transaction_type"] for entry in history] == ["payment"],
        "There should be exactly one payment for a pending order",
    )
    amount, old_id = history[0]["amount"], history[0]["payment_method_id"]
    require(
        old_id != payment_method_id,
        "The new payment method should be different from the current one",
    )
    require(_has_balance(method, amount), "Insufficient gift card balance to pay for the order")
    _record_payment(order, "payment", amount, payment_method_id)
    _record_payment(order, "refund", amount, old_id)
    _credit(method, -amount)
    _credit(_method(db, order, old_id), amount)
    return order


@agent.add("write")
def modify_user_address(
    db: State,
    user_id: str,
    address1: str,
    address2: str,
    city: str,
    state: str,
    country: str,
    zip: str,
) -> Json:
    """Change a customer's default address. Get their consent first.

    Args:
        address2: The second line, or an empty string.
        state: Abbreviated, as in TX.
        country: As in USA.
    """
    user = get_user_details(db, user_id)
    user["address"] = _address(address1, address2, city, country, state, zip)
    return user


@agent.add("write")
def return_delivered_order_items(
    db: State, order_id: OrderId, item_ids: ItemIds, payment_method_id: MethodId
) -> Json:
    """Start a return of delivered items. Get the customer's consent first.

    An email will tell them how to send the items back.
    """
    order = _order(db, order_id)
    require(order["status"] == "delivered", "Non-delivered order cannot be returned")
    require(
        _method(db, order, payment_method_id)["source"] == "gift_card"
        or payment_method_id == order["payment_history"][0]["payment_method_id"],
        "Payment method should be the original payment method",
    )
    _require_items(order, item_ids, "Some item not found")
    order["status"] = "return requested"
    order.update(return_items=sorted(item_ids), return_payment_method_id=payment_method_id)
    return order


agent.add("generic")(toolkit.transfer_to_human_agents)

DOMAIN = Tau2Domain(
    "retail", DomainSide(agent, "db.json", _RetailDB, ("products", "users", "orders"))
)
