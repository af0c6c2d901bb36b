"""The airline domain: booking, changing and cancelling flights."""

from collections.abc import Iterator
from typing import Annotated, Literal, TypedDict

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

_AIRPORTS = {
    "SFO": "San Francisco",
    "JFK": "New York",
    "LAX": "Los Angeles",
    "ORD": "Chicago",
    "DFW": "Dallas",
    "DEN": "Denver",
    "SEA": "Seattle",
    "ATL": "Atlanta",
    "MIA": "Miami",
    "BOS": "Boston",
    "PHX": "Phoenix",
    "IAH": "Houston",
    "LAS": "Las Vegas",
    "MCO": "Orlando",
    "EWR": "Newark",
    "CLT": "Charlotte",
    "MSP": "Minneapolis",
    "DTW": "Detroit",
    "PHL": "Philadelphia",
    "LGA": "LaGuardia",
}

_DEPARTS, _ARRIVES = "scheduled_departure_time_est", "scheduled_arrival_time_est"

NEW_RESERVATIONS = ("HATHAT", "HATHAU", "HATHAV")
NEW_CERTIFICATES = ("certificate_3221322", "certificate_3221323", "certificate_3221324")

NOW = "2024-05-15T15:00:00"
_BAG_FEE, _INSURANCE_FEE = 50, 30

Airport = Annotated[str, Meta(description="A three-letter airport code.")]
Date = Annotated[str, Meta(description="As YYYY-MM-DD.")]
MethodId = Annotated[str, Meta(description="One of the customer's, as in credit_card_1234567.")]
Cabin = Literal["business", "economy", "basic_economy"]


class _AvailableFlight(DomainRecord):
    status: Literal["available"]
    available_seats: dict[str, int]
    prices: dict[str, int]


class _ScheduledFlight(DomainRecord):
    status: Literal["on time", "delayed"]
    estimated_departure_time_est: str
    estimated_arrival_time_est: str


class _FlyingFlight(DomainRecord):
    status: Literal["flying"]
    actual_departure_time_est: str
    estimated_arrival_time_est: str


class _LandedFlight(DomainRecord):
    status: Literal["landed"]
    actual_departure_time_est: str
    actual_arrival_time_est: str


class _CancelledFlight(DomainRecord):
    status: Literal["cancelled"]


_FlightOnDate = Annotated[
    _AvailableFlight | _ScheduledFlight | _FlyingFlight | _LandedFlight | _CancelledFlight,
    Field(discriminator="status"),
]


class _Flight(DomainRecord):
    flight_number: str
    origin: str
    destination: str
    scheduled_departure_time_est: str
    scheduled_arrival_time_est: str
    dates: dict[str, _FlightOnDate]


class _FlightInfo(DomainRecord, title="FlightInfo"):
    flight_number: str
    date: str


class _PassengerRecord(DomainRecord, title="Passenger"):
    first_name: str
    last_name: str
    dob: str


class _PaymentRecord(DomainRecord, title="Payment"):
    payment_id: str
    amount: int


class _Certificate(DomainRecord, title="Certificate"):
    source: Literal["certificate"]
    id: str
    amount: float


class _AirlineGiftCard(DomainRecord):
    source: Literal["gift_card"]
    id: str
    amount: float


_PaymentMethod = Annotated[
    CreditCard | _AirlineGiftCard | _Certificate, Field(discriminator="source")
]


class _AirlineAddress(DomainRecord):
    address1: str
    address2: str | None = None
    city: str
    country: str
    state: str
    zip: str


class _AirlineUser(DomainRecord):
    user_id: str
    name: PersonName
    address: _AirlineAddress
    email: str
    dob: str
    payment_methods: dict[str, _PaymentMethod]
    saved_passengers: list[_PassengerRecord]
    membership: str
    reservations: list[str]


class _BookedFlight(DomainRecord):
    flight_number: str
    origin: str
    destination: str
    date: str
    price: int


class _Reservation(DomainRecord, title="Reservation"):
    reservation_id: str
    user_id: str
    origin: str
    destination: str
    flight_type: Literal["round_trip", "one_way"]
    cabin: Cabin
    flights: list[_BookedFlight]
    passengers: list[_PassengerRecord]
    payment_history: list[_PaymentRecord]
    created_at: str
    total_baggages: int
    nonfree_baggages: int
    insurance: Literal["yes", "no"]
    status: Literal["cancelled"] | None = None


class _FlightDB(DomainRecord, title="FlightDB"):
    flights: dict[str, _Flight]
    users: dict[str, _AirlineUser]
    reservations: dict[str, _Reservation]


# The types of the tools' parameters, which only describe them.


class Leg(TypedDict):
    flight_number: str
    date: Date


class Passenger(TypedDict):
    first_name: str
    last_name: str
    dob: Date


class Payment(TypedDict):
    payment_id: MethodId
    amount: int


agent = Toolkit("AirlineTools")


def _convert_items(values: Json, record: type[DomainRecord]) -> Json:
    """Return the items as records if all are objects; otherwise, as upstream, unchanged."""
    if all(isinstance(value, dict) for value in values):
        return [record.parse(value) for value in values]
    return values


def _require_objects(flights: Json) -> Json:
    if not all(isinstance(leg, dict) for leg in flights):
        raise TypeError("each of flights should be an object with flight_number and date")
    return flights


def _flight_on_date(db: State, number: Json, date: Json) -> Json:
    flight = look_up(db["flights"], number, f"Flight {number} not found")
    return look_up(flight["dates"], date, f"Flight {number} not found on date {date}")


def _priced_leg(db: State, request: Json, cabin: Json, seats: int) -> Json:
    number, date = request["flight_number"], request["date"]
    instance = _flight_on_date(db, number, date)
    require(instance["status"] == "available", f"Flight {number} not available on date {date}")
    require(instance["available_seats"][cabin] >= seats, f"Not enough seats on flight {number}")
    ends = {end: db["flights"][number][end] for end in ("origin", "destination")}
    return {"flight_number": number, **ends, "date": date, "price": instance["prices"][cabin]}


def _charge(db: State, reservation: Json, payment_id: Json, total: float) -> None:
    methods = get_user_details(db, reservation["user_id"])["payment_methods"]
    method = look_up(methods, payment_id, "Payment method not found")
    require(method["source"] != "certificate", "Certificate cannot be used to update reservation")
    if method["source"] == "gift_card":
        require(method["amount"] >= total, "Gift card balance is not enough")
        method["amount"] -= total
    if total != 0:
        payment = _PaymentRecord.parse({"payment_id": payment_id, "amount": total})
        reservation["payment_history"].append(payment)


def _take_payments(methods: Json, payments: Json, total: float) -> None:
    for payment in payments:
        name = payment["payment_id"]
        method = look_up(methods, name, f"Payment method {name} not found")
        enough = method["source"] == "credit_card" or method["amount"] >= payment["amount"]
        require(enough, f"Not enough balance in payment method {name}")
    paid = sum(payment["amount"] for payment in payments)
    require(
        paid == total, f"Payment amount does not add up, total price is {total}, but paid {paid}"
    )
    for payment in payments:
        method = methods[payment["payment_id"]]
        if method["source"] == "gift_card":
            method["amount"] -= payment["amount"]
        elif method["source"] == "certificate":
            del methods[payment["payment_id"]]


def _unused_id(ids: tuple[str, ...], table: Json, refusal: str) -> str:
    for candidate in ids:
        if candidate not in table:
            return candidate
    raise ToolError(refusal)


def _available_flights(
    db: State, origin: Json, destination: Json, date: Json, shown: Json
) -> Iterator[Json]:
    for flight in db["flights"].values():
        if origin in (None, flight["origin"]) and destination in (None, flight["destination"]):
            instance = flight["dates"].get(date)
            if instance and instance["status"] == "available":
                yield {
                    **{name: flight[name] for name in ("flight_number", "origin", "destination")},
                    "status": "available",
                    _DEPARTS: flight[_DEPARTS],
                    _ARRIVES: flight[_ARRIVES],
                    "date": shown,
                    "available_seats": instance["available_seats"],
                    "prices": instance["prices"],
                }


@agent.add("write")
def book_reservation(
    db: State,
    user_id: str,
    origin: Airport,
    destination: Airport,
    flight_type: Literal["round_trip", "one_way"],
    cabin: Cabin,
    flights: list[Leg],
    passengers: list[Passenger],
    payment_methods: list[Payment],
    total_baggages: int,
    nonfree_baggages: int,
    insurance: Literal["yes", "no"],
) -> Json:
    """Book a trip. The payments, in whole dollars, must add up to its price."""
    flights = _convert_items(flights, _FlightInfo)
    passengers = _convert_items(passengers, _PassengerRecord)
    payments = _convert_items(payment_methods, _PaymentRecord)
    user = get_user_details(db, user_id)
    new_id = _unused_id(NEW_RESERVATIONS, db["reservations"], "Too many reservations")
    reservation = _Reservation.parse(
        {"reservation_id": new_id, "user_id": user_id, "created_at": NOW, "flights": []}
        | {"origin": origin, "destination": destination, "flight_type": flight_type}
        | {"cabin": cabin, "passengers": passengers, "payment_history": payments}
        | {"total_baggages": total_baggages, "nonfree_baggages": nonfree_baggages}
        | {"insurance": insurance}
    )
    seats = len(passengers)
    legs = [_priced_leg(db, request, cabin, seats) for request in _require_objects(flights)]
    each = sum(leg["price"] for leg in legs) + _INSURANCE_FEE * (insurance == "yes")
    _take_payments(user["payment_methods"], payments, each * seats + _BAG_FEE * nonfree_baggages)
    for leg in legs:
        _flight_on_date(db, leg["flight_number"], leg["date"])["available_seats"][cabin] -= seats
    reservation["flights"] = legs
    db["reservations"][new_id] = reservation
    user["reservations"].append(new_id)
    return reservation


agent.add("generic")(toolkit.calculate)


@agent.add("write")
def cancel_reservation(db: State, reservation_id: str) -> Json:
    """Cancel a whole reservation, and refund its payments."""
    reservation = get_reservation_details(db, reservation_id)
    history = reservation["payment_history"]
    history += [{**payment, "amount": -payment["amount"]} for payment in history]
    reservation["status"] = "cancelled"
    return reservation


@agent.add("read")
def get_reservation_details(db: State, reservation_id: str) -> Json:
    """Look up a reservation: its flights, passengers, bags and payments."""
    return look_up(db["reservations"], reservation_id, f"Reservation {reservation_id} not found")


@agent.add("read")
def get_user_details(db: State, user_id: str) -> Json:
    """Look up a customer: membership, payment methods and reservation ids."""
    return look_up(db["users"], user_id, f"User {user_id} not found")


@agent.add("read")
def list_all_airports(db: State) -> Json:
    """List the airports served, with their codes."""
    return [{"iata": code, "city": city} for code, city in _AIRPORTS.items()]


@agent.add("read")
def search_direct_flight(db: State, origin: Airport, destination: Airport, date: Date) -> Json:
    """Find non-stop flights on a day, with seats and prices for each cabin."""
    return list(_available_flights(db, origin, destination, date, None))


@agent.add("read")
def search_onestop_flight(db: State, origin: Airport, destination: Airport, date: Date) -> Json:
    """Find pairs of connecting flights that leave on a day."""
    pairs = []
    for first in _available_flights(db, origin, None, date, date):
        day = f"2024-05-{int(date[-2:]) + 1}" if "+1" in first[_ARRIVES] else date
        onward = _available_flights(db, first["destination"], destination, day, day)
        pairs += [[first, second] for second in onward if second[_DEPARTS] >= first[_ARRIVES]]
    return pairs


@agent.add("write")
def send_certificate(db: State, user_id: str, amount: int) -> str:
    """Give a customer a travel certificate for this many dollars. It cannot be taken back."""
    methods = get_user_details(db, user_id)["payment_methods"]
    new_id = _unused_id(NEW_CERTIFICATES, methods, "Too many certificates")
    methods[new_id] = _Certificate.parse({"source": "certificate", "id": new_id, "amount": amount})
    return f"Certificate {new_id} added to user {user_id} with amount {amount}."


agent.add("generic")(toolkit.transfer_to_human_agents)


@agent.add("write")
def update_reservation_baggages(
    db: State, reservation_id: str, total_baggages: int, nonfree_baggages: int, payment_id: MethodId
) -> Json:
    """Set a reservation's new bag counts, and charge for any added bags that are not free."""
    reservation = get_reservation_details(db, reservation_id)
    added = max(0, nonfree_baggages - reservation["nonfree_baggages"])
    _charge(db, reservation, payment_id, _BAG_FEE * added)
    reservation.update(total_baggages=total_baggages, nonfree_baggages=nonfree_baggages)
    return reservation


@agent.add("write")
def update_reservation_flights(
    db: State, reservation_id: str, cabin: Cabin, flights: list[Leg], payment_id: MethodId
) -> Json:
    """Change a reservation's flights or cabin, and charge or refund the difference.

    Args:
        flights: Every leg of the trip as it should be, unchanged ones too.
    """
    flights = _convert_items(flights, _FlightInfo)
    reservation = get_reservation_details(db, reservation_id)
    seats, old = len(reservation["passengers"]), reservation["flights"]
    keepable = reversed(old) if cabin == reservation["cabin"] else ()
    kept = {(leg["flight_number"], leg["date"]): leg for leg in keepable}
    legs = [
        kept.get((leg["flight_number"], leg["date"])) or _priced_leg(db, leg, cabin, seats)
        for leg in _require_objects(flights)
    ]
    difference = sum(leg["price"] for leg in legs) - sum(leg["price"] for leg in old)
    _charge(db, reservation, payment_id, difference * seats)
    reservation.update(flights=legs, cabin=cabin)
    return reservation


@agent.add("write")
def update_reservation_passengers(
    db: State, reservation_id: str, passengers: list[Passenger]
) -> Json:
    """Replace a reservation's passengers with as many others."""
    passengers = _convert_items(passengers, _PassengerRecord)
    reservation = get_reservation_details(db, reservation_id)
    same_number = len(passengers) == len(reservation["passengers"])
    require(same_number, "Number of passengers does not match")
    reservation["passengers"] = passengers
    return reservation


@agent.add("read")
def get_flight_status(db: State, flight_number: str, date: Date) -> Json:
    """Tell whether a flight is available, on time, delayed, flying, landed or cancelled."""
    return _flight_on_date(db, flight_number, date)["status"]


DOMAIN = Tau2Domain(
    "airline", DomainSide(agent, "db.json", _FlightDB, ("flights", "users", "reservations"))
)
