"""The airline domain's records."""

from misstep.benchmarks.tau2.domains.shapes import (
    choice,
    list_of,
    map_of,
    nullable,
    real,
    record,
    text,
    texts,
    variant,
    whole,
)

AIRPORTS = {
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

DEPARTS, ARRIVES = "scheduled_departure_time_est", "scheduled_arrival_time_est"

_TIMES = {
    "landed": ("actual_departure_time_est", "actual_arrival_time_est"),
    "flying": ("actual_departure_time_est", "estimated_arrival_time_est"),
    "delayed": ("estimated_departure_time_est", "estimated_arrival_time_est"),
    "on time": ("estimated_departure_time_est", "estimated_arrival_time_est"),
    "cancelled": (),
}
_INSTANCES = {
    "available": record("Flight", status=text, available_seats=map_of(whole), prices=map_of(whole)),
    **{status: record("Flight", **texts("status", *times)) for status, times in _TIMES.items()},
}
_FLIGHT = record(
    "Flight",
    **texts("flight_number", "origin", "destination", DEPARTS, ARRIVES),
    dates=map_of(variant("status", _INSTANCES)),
)

LEG_REQUEST = record("FlightInfo", **texts("flight_number", "date"))
PASSENGER = record("Passenger", **texts("first_name", "last_name", "dob"))
PAYMENT = record("Payment", payment_id=text, amount=whole)
CERTIFICATE = record("Certificate", **texts("source", "id"), amount=real)

_METHODS = {
    "credit_card": record("CreditCard", **texts("source", "id", "brand", "last_four")),
    "gift_card": record("GiftCard", **texts("source", "id"), amount=real),
    "certificate": CERTIFICATE,
}
_USER = record(
    "User",
    user_id=text,
    name=record("Name", **texts("first_name", "last_name")),
    address=record(
        "Address",
        address1=text,
        address2=nullable(text),
        **texts("city", "country", "state", "zip"),
    ),
    **texts("email", "dob"),
    payment_methods=map_of(variant("source", _METHODS)),
    saved_passengers=list_of(PASSENGER),
    membership=text,
    reservations=list_of(text),
)
_LEG = record("Leg", **texts("flight_number", "origin", "destination", "date"), price=whole)

RESERVATION = record(
    "Reservation",
    **texts("reservation_id", "user_id", "origin", "destination"),
    flight_type=choice("round_trip", "one_way"),
    cabin=choice("business", "economy", "basic_economy"),
    flights=list_of(_LEG),
    passengers=list_of(PASSENGER),
    payment_history=list_of(PAYMENT),
    created_at=text,
    total_baggages=whole,
    nonfree_baggages=whole,
    insurance=choice("yes", "no"),
    status=nullable(choice("cancelled")),
)
DATA = record(
    "FlightDB", flights=map_of(_FLIGHT), users=map_of(_USER), reservations=map_of(RESERVATION)
)
