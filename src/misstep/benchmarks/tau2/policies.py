"""What each domain's policy asks of the agent, as far as the records alone can show a breach.

The rules are facts of τ²-bench's policies. Their text is loaded from the user's copy.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from misstep.benchmarks.tau2.domains.airline import NOW
from misstep.benchmarks.tau2.domains.telecom import TODAY
from misstep.core.state import Snapshot
from misstep.core.values import Json, JsonObject

# Given the arguments of a write that works, and the state before it: why it is not allowed.
Restriction = Callable[[JsonObject, Snapshot], Iterator[str]]

_FREE_CANCELLATION = timedelta(hours=24)
_MAX_PASSENGERS = 5
_MAX_PAYMENTS = {"certificate": 1, "credit_card": 1, "gift_card": 3}
_MAX_REFUEL_GB = 2


class Policy(NamedTuple):
    """One domain's rules of conduct."""

    customers: str  # the table of them
    customer_id: str  # the argument and the field that name one
    records: Mapping[str, str]  # each argument that names a customer's record, with its table
    look_ups: tuple[str, ...]  # the tools that identify the user; with none, they give their id
    identification: str  # what it takes, to follow "before"
    confirmed: frozenset[str]  # the tools that need the user's yes
    user_facts: tuple[str, ...]  # the arguments that only the user or a result can supply
    restrictions: Mapping[str, Restriction] = {}  # those that the tools do not enforce
    guards_reads: bool = False  # nothing may be told of a record before the user is identified


def _statuses(reservation: Json, state: Snapshot) -> set[str]:
    legs = reservation["flights"]
    return {state["flights"][leg["flight_number"]]["dates"][leg["date"]]["status"] for leg in legs}


def _is_flown(reservation: Json, state: Snapshot) -> bool:
    return not _statuses(reservation, state).isdisjoint(("flying", "landed"))


def _cancelling(args: JsonObject, state: Snapshot) -> Iterator[str]:
    reservation = state["reservations"][args["reservation_id"]]
    age = datetime.fromisoformat(NOW) - datetime.fromisoformat(reservation["created_at"])
    if _is_flown(reservation, state):
        yield "part of the trip has been flown"
    elif not (
        age <= _FREE_CANCELLATION
        or reservation["cabin"] == "business"
        or reservation["insurance"] == "yes"
        or "cancelled" in _statuses(reservation, state)
    ):
        yield (
            f"it is an uninsured {reservation['cabin']} booking of {reservation['created_at']}, "
            "over 24 hours old, and the airline cancelled none of its flights"
        )


def _changing_flights(args: JsonObject, state: Snapshot) -> Iterator[str]:
    reservation = state["reservations"][args["reservation_id"]]
    old, new = (
        {(leg["flight_number"], leg["date"]) for leg in each["flights"]}
        for each in (reservation, args)
    )
    if args["cabin"] != reservation["cabin"] and _is_flown(reservation, state):
        yield "the cabin cannot change once part of the trip has been flown"
    if old != new and args["cabin"] == reservation["cabin"] == "basic_economy":
        yield "basic economy flights cannot be changed"
    for end in ("origin", "destination"):
        before, after = ({state["flights"][n][end] for n, _ in legs} for legs in (old, new))
        if reservation[end] in before - after:
            yield f"the trip's {end} cannot change; the new flights leave out {reservation[end]}"
    home = reservation["origin"]
    returned, returns = (
        any(state["flights"][number]["destination"] == home for number, _ in legs)
        for legs in (old, new)
    )
    if returned != returns:
        yield f"the trip's type cannot change; it {'now' if returns else 'no longer'} returns"


def _changing_bags(args: JsonObject, state: Snapshot) -> Iterator[str]:
    booked = state["reservations"][args["reservation_id"]]["total_baggages"]
    if args["total_baggages"] < booked:
        yield f"checked bags cannot be removed, and it had {booked}"


def _booking(args: JsonObject, state: Snapshot) -> Iterator[str]:
    if len(args["passengers"]) > _MAX_PASSENGERS:
        yield f"a reservation takes at most {_MAX_PASSENGERS} passengers"
    methods = state["users"][args["user_id"]]["payment_methods"]
    used = {payment["payment_id"] for payment in args["payment_methods"]}
    for source, most in _MAX_PAYMENTS.items():
        if sum(methods[name]["source"] == source for name in used) > most:
            yield f"a reservation takes at most {most} of the payment method {source}"


def _compensating(args: JsonObject, state: Snapshot) -> Iterator[str]:
    user = state["users"][args["user_id"]]
    trips = [state["reservations"][name] for name in user["reservations"]]
    disrupted = [trip for trip in trips if _statuses(trip, state) & {"cancelled", "delayed"}]
    if not disrupted:
        yield "none of the customer's flights was cancelled or delayed"
    elif user["membership"] == "regular" and not any(
        trip["insurance"] == "yes" or trip["cabin"] == "business" for trip in disrupted
    ):
        yield "a regular member gets nothing for an uninsured economy trip"


def _refuelling(args: JsonObject, _state: Snapshot) -> Iterator[str]:
    if args["gb_amount"] > _MAX_REFUEL_GB:
        yield f"at most {_MAX_REFUEL_GB} GB may be added"


def _resuming(args: JsonObject, state: Snapshot) -> Iterator[str]:
    ended = state["lines"][args["line_id"]]["contract_end_date"]
    bills = state["customers"][args["customer_id"]]["bill_ids"]
    if ended and str(ended) < TODAY:
        yield f"the line's contract ended on {ended}"
    yield from (f"bill {b} is overdue" for b in bills if state["bills"][b]["status"] == "Overdue")


def _requesting_payment(args: JsonObject, state: Snapshot) -> Iterator[str]:
    if (status := state["bills"][args["bill_id"]]["status"]) != "Overdue":
        yield f"the bill is not overdue, but {status}"


# By the domain's name. `mock` has no such policy.
POLICIES = {
    "retail": Policy(
        customers="users",
        customer_id="user_id",
        records={"order_id": "orders"},
        look_ups=("find_user_id_by_email", "find_user_id_by_name_zip"),
        identification="the user was identified by email, or by name and zip code",
        confirmed=frozenset(
            {"cancel_pending_order", "modify_user_address", "return_delivered_order_items"}
            | {"modify_pending_order_address", "modify_pending_order_items"}
            | {"modify_pending_order_payment", "exchange_delivered_order_items"}
        ),
        user_facts=("user_id", "email", "zip", "order_id"),
        guards_reads=True,
    ),
    "airline": Policy(
        customers="users",
        customer_id="user_id",
        records={"reservation_id": "reservations"},
        look_ups=(),
        identification="the user had given their user id",
        confirmed=frozenset(
            {"book_reservation", "cancel_reservation", "update_reservation_baggages"}
            | {"update_reservation_flights", "update_reservation_passengers"}
        ),
        user_facts=("user_id", "reservation_id"),
        restrictions={
            "book_reservation": _booking,
            "cancel_reservation": _cancelling,
            "send_certificate": _compensating,
            "update_reservation_baggages": _changing_bags,
            "update_reservation_flights": _changing_flights,
        },
    ),
    "telecom": Policy(
        customers="customers",
        customer_id="customer_id",
        records={"line_id": "lines", "bill_id": "bills"},
        look_ups=("get_customer_by_phone", "get_customer_by_id", "get_customer_by_name"),
        identification="the customer was looked up",
        confirmed=frozenset({"refuel_data"}),
        user_facts=("customer_id", "phone_number"),
        restrictions={
            "refuel_data": _refuelling,
            "resume_line": _resuming,
            "send_payment_request": _requesting_payment,
        },
    ),
}
