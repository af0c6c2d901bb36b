"""The telecom domain: the carrier's tools, and how its records reach the customer's phone."""

from collections.abc import Iterator
from itertools import count

from misstep.benchmarks.tau2.domains import phone_tools, toolkit
from misstep.benchmarks.tau2.domains import telecom_records as records
from misstep.benchmarks.tau2.domains.toolkit import (
    DomainSide,
    Tau2Domain,
    Toolkit,
    free_key,
    require,
)
from misstep.core.errors import ToolError
from misstep.core.state import State
from misstep.core.values import Json

TODAY = "2025-02-25"
_AWAITING = "Awaiting Payment"
_KINDS = {"L": "Line", "D": "Device", "B": "Bill", "C": "Customer", "P": "Plan"}

agent = Toolkit("TelecomTools")


def _row(db: State, kind: str, key: Json) -> Json:
    table = db[f"{kind.lower()}s"]
    if not (isinstance(key, str) and key in table):
        raise ToolError(f"{kind} with ID {key} not found")
    return table[key]


def _owned_line(db: State, customer_id: Json, line_id: Json) -> Json:
    owned = line_id in _row(db, "Customer", customer_id)["line_ids"]
    require(owned, f"Line {line_id} not found for customer {customer_id}")
    return _row(db, "Line", line_id)


def _bills(db: State, customer: Json, status: str | None = None) -> Iterator[Json]:
    bills = (_row(db, "Bill", bill_id) for bill_id in customer["bill_ids"])
    return (bill for bill in bills if status in (None, bill["status"]))


def _new_bill(db: State, customer: Json, bill_id: Json, month: str, status: str) -> Json:
    bill = records.Bill.parse(
        {"bill_id": bill_id, "customer_id": customer["customer_id"], "status": status}
        | {"period_start": f"{month}-01", "period_end": f"{month}-31", "total_due": 0}
        | {"issue_date": f"{month}-01", "due_date": f"{month}-15"}
    )
    db["bills"][free_key(db["bills"], bill_id)] = bill
    customer["bill_ids"].append(bill_id)
    return bill


def _add_charge(bill: Json, description: str, amount: float) -> None:
    item = {"description": description, "amount": amount, "date": TODAY, "item_type": "Charge"}
    bill["line_items"].append(records.LineItem.parse(item))
    bill["total_due"] += amount


@agent.add("read")
def get_customer_by_phone(db: State, phone_number: str) -> Json:
    """Find a customer by their contact number, or by the number of any of their lines."""
    for customer in db["customers"].values():
        numbers = (_row(db, "Line", line_id)["phone_number"] for line_id in customer["line_ids"])
        if customer["phone_number"] == phone_number or phone_number in numbers:
            return customer
    raise ToolError(f"Customer with phone number {phone_number} not found")


@agent.add("read")
def get_customer_by_id(db: State, customer_id: str) -> Json:
    """Look up a customer, with the ids of their lines and bills."""
    return _row(db, "Customer", customer_id)


@agent.add("read")
def get_customer_by_name(db: State, full_name: str, dob: str) -> Json:
    """Find the customers with this full name and date of birth (YYYY-MM-DD)."""
    named = (c for c in db["customers"].values() if c["full_name"].lower() == full_name.lower())
    return [customer for customer in named if customer["date_of_birth"] == dob]


@agent.add("read")
def get_details_by_id(db: State, id: str) -> Json:
    """Look up a customer, line, device, bill or plan by its id."""
    for letter, kind in _KINDS.items():
        if id.startswith(letter):
            return _row(db, kind, id)
    raise ToolError(f"Unknown ID format or type: {id}")


@agent.add("write")
def suspend_line(db: State, customer_id: str, line_id: str, reason: str) -> Json:
    """Suspend an active line, for six months at most."""
    line = _owned_line(db, customer_id, line_id)
    require(line["status"] == "Active", "Line must be active to suspend")
    line.update(status="Suspended", suspension_start_date=TODAY)
    message = "Line suspended successfully. $5/month holding fee will apply."
    return {"message": message, "line": line}


@agent.add("write")
def resume_line(db: State, customer_id: str, line_id: str) -> Json:
    """Make a line active that is suspended or waiting for activation."""
    line = _owned_line(db, customer_id, line_id)
    resumable = line["status"] in ("Suspended", "Pending Activation")
    require(resumable, "Line must be suspended to resume")
    line.update(status="Active", suspension_start_date=None)
    return {"message": "Line resumed successfully", "line": line}


@agent.add("read")
def get_bills_for_customer(db: State, customer_id: str, limit: int = 12) -> Json:
    """List a customer's latest bills, the newest first."""
    bills = _bills(db, _row(db, "Customer", customer_id))
    return sorted(bills, key=lambda bill: bill["issue_date"], reverse=True)[:limit]


@agent.add("write")
def send_payment_request(db: State, customer_id: str, bill_id: str) -> str:
    """Ask a customer to pay a bill. Only one request may be open.

    It does not check that the bill is unpaid, so look first.
    """
    customer = _row(db, "Customer", customer_id)
    if any(_bills(db, customer, _AWAITING)):
        raise ToolError("A bill is already awaiting payment for this customer")
    require(bill_id in customer["bill_ids"], f"Bill {bill_id} not found for customer {customer_id}")
    _row(db, "Bill", bill_id)["status"] = _AWAITING
    return f"Payment request sent to the customer for bill {bill_id}"


@agent.add("read")
def get_data_usage(db: State, customer_id: str, line_id: str) -> Json:
    """See the data that a line has used in this cycle, its limit and its top-ups."""
    line = _owned_line(db, customer_id, line_id)
    return {
        "line_id": line_id,
        "data_used_gb": str(line["data_used_gb"]),
        "data_limit_gb": str(_row(db, "Plan", line["plan_id"])["data_limit_gb"]),
        "data_refueling_gb": str(line["data_refueling_gb"]),
        "cycle_end_date": "2025-02-28",
    }


def _set_roaming(line: Json, wanted: bool, word: str) -> str:
    if line["roaming_enabled"] == wanted:
        return f"Roaming was already {word}"
    line["roaming_enabled"] = wanted
    return f"Roaming {word} successfully"


@agent.add("write")
def enable_roaming(db: State, customer_id: str, line_id: str) -> str:
    """Allow a line to roam abroad."""
    return _set_roaming(_owned_line(db, customer_id, line_id), True, "enabled")


@agent.add("write")
def disable_roaming(db: State, customer_id: str, line_id: str) -> str:
    """Stop a line from roaming abroad."""
    return _set_roaming(_owned_line(db, customer_id, line_id), False, "disabled")


agent.add("generic")(toolkit.transfer_to_human_agents)


@agent.add("write")
def refuel_data(db: State, customer_id: str, line_id: str, gb_amount: float) -> Json:
    """Top up a line's data by some gigabytes, and bill them at its plan's rate."""
    line, customer = _owned_line(db, customer_id, line_id), _row(db, "Customer", customer_id)
    require(gb_amount > 0, "Refuel amount must be positive")
    price = _row(db, "Plan", line["plan_id"])["data_refueling_price_per_gb"]
    charge = gb_amount * price
    line["data_refueling_gb"] += gb_amount
    bill = next(_bills(db, customer, "Draft"), None)
    if bill is None:  # upstream draws the id at random
        bill_id = next(name for n in count(1) if (name := f"B{n:08}") not in db["bills"])
        bill = _new_bill(db, customer, bill_id, "2025-03", "Draft")
    _add_charge(bill, f"Data refueling: {gb_amount} GB at ${price}/GB", charge)
    return {
        "message": f"Successfully added {gb_amount} GB of data for line {line_id} "
        f"for ${charge:.2f}",
        "new_data_refueling_gb": str(line["data_refueling_gb"]),
        "charge": str(charge),
    }


@agent.add("setup")
def set_data_usage(db: State, customer_id: str, line_id: str, data_used_gb: float) -> None:
    _owned_line(db, customer_id, line_id)["data_used_gb"] = data_used_gb


@agent.add("setup")
def suspend_line_for_overdue_bill(
    db: State, customer_id: str, line_id: str, new_bill_id: str, contract_ended: bool
) -> None:
    line = _row(db, "Line", line_id)
    require(line["status"] == "Active", "Line must be active to suspend")
    customer = _row(db, "Customer", customer_id)
    require(not any(_bills(db, customer, "Overdue")), "Customer already has an overdue bill")
    bill = _new_bill(db, customer, new_bill_id, "2025-01", "Overdue")
    price = _row(db, "Plan", line["plan_id"])["price_per_month"]
    _add_charge(bill, f"Charge for line {line_id}", price)
    line.update(status="Suspended", suspension_start_date=TODAY)
    if contract_ended:
        line["contract_end_date"] = "2025-01-31"


@agent.add("assertion")
def assert_data_refueling_amount(
    db: State, customer_id: str, line_id: str, expected_amount: float
) -> Json:
    return abs(_owned_line(db, customer_id, line_id)["data_refueling_gb"] - expected_amount) < 1e-6


@agent.add("assertion")
def assert_line_status(db: State, customer_id: str, line_id: str, expected_status: str) -> Json:
    return _owned_line(db, customer_id, line_id)["status"] == expected_status


@agent.add("assertion")
def assert_overdue_bill_exists(db: State, customer_id: str, overdue_bill_id: str) -> bool:
    overdue = _bills(db, _row(db, "Customer", customer_id), "Overdue")
    exists = any(bill["bill_id"] == overdue_bill_id for bill in overdue)
    require(exists, f"Overdue bill {overdue_bill_id} not found")
    return True


@agent.add("assertion")
def assert_no_overdue_bill(db: State, overdue_bill_id: str) -> bool:
    named = (bill for bill in db["bills"].values() if bill["bill_id"] == overdue_bill_id)
    return bool(next(named, {"status": "Paid"})["status"] == "Paid")


def _sync(db: State) -> list[tuple[tuple[str, ...], Json]]:
    """Return the writes that carry the line's status and bills to the phone, and a payment back."""
    around = db["surroundings"]
    if (number := around["phone_number"]) is None:
        return []
    line = next((line for line in db["lines"].values() if line["phone_number"] == number), None)
    if line is None:
        raise ToolError(f"Line with phone number {number} not found")
    allowance = _row(db, "Plan", line["plan_id"])["data_limit_gb"] + line["data_refueling_gb"]
    request, settled = around["payment_request"], {}
    if request and request["paid"]:
        settled = _row(db, "Bill", request["bill_id"])
        request = None
    if request is None:
        waiting = _bills(db, get_customer_by_phone(db, number), _AWAITING)
        if unpaid := [bill for bill in waiting if bill is not settled]:
            bill = unpaid[0]
            request = {"bill_id": bill["bill_id"], "amount_due": bill["total_due"], "paid": False}
    wanted = {
        "line_active": line["status"] == "Active",
        "roaming_allowed": line["roaming_enabled"],
        "mobile_data_usage_exceeded": line["data_used_gb"] >= allowance,
        "payment_request": request,
    }
    paid = [(("bills", settled["bill_id"], "status"), "Paid")] if settled else []
    stale = [key for key, value in wanted.items() if around[key] != value]
    return [*paid, *((("surroundings", key), wanted[key]) for key in stale)]


DOMAIN = Tau2Domain(
    "telecom",
    DomainSide(agent, "db.toml", records.TelecomDB, tuple(records.KEYS)),
    DomainSide(phone_tools.user, "user_db.toml", records.TelecomUserDB, ("device", "surroundings")),
    records.KEYS,
    _sync,
)
