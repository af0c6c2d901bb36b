"""Which airline states the strict figure takes as equivalent, on upstream's data."""

import msgspec
import pytest
from support.tau2 import files_of
from support.tau2_fixture import task

from misstep.benchmarks.tau2.records import Tau2Task
from misstep.benchmarks.tau2.scoring import db_mismatches, is_equivalent_state
from misstep.benchmarks.tau2.world import PreparedTask

USER, CARD = "mia_li_3668", "credit_card_4421486"
ANN, BOB = ({"first_name": name, "last_name": "Li", "dob": "1990-01-01"} for name in ("Ann", "Bob"))


def bags(total, paid=0):
    args = {"total_baggages": total, "nonfree_baggages": paid, "payment_id": CARD}
    return "update_reservation_baggages", {"reservation_id": "NO6JO3", **args}


def book(*passengers):
    trip = {"origin": "JFK", "destination": "SEA", "flight_type": "one_way", "cabin": "economy"}
    extras = {"total_baggages": 0, "nonfree_baggages": 0, "insurance": "no", "flights": []}
    people = {"user_id": USER, "passengers": list(passengers), "payment_methods": []}
    return "book_reservation", trip | extras | people


def played(*actions):
    files = files_of("airline")
    case = PreparedTask(
        files.domain, files.state, msgspec.convert(task("t", *actions), Tau2Task), "dual"
    )
    assert not any(move.response.error for move in case.trace.calls)
    return case


@pytest.mark.parametrize(
    ("gold", "made", "same"),
    [
        ([bags(4)], [bags(4.0)], True),
        ([bags(4, 2)], [bags(3, 1), bags(4, 2)], True),
        ([book(ANN, BOB)], [book(BOB, ANN)], True),
        ([book(ANN), book(BOB)], [book(BOB), book(ANN)], True),
        ([bags(4)], [bags(5)], False),
        ([bags(4)], [bags(4, 1), bags(4)], False),
        ([book(ANN), book(BOB)], [book(ANN), book(ANN)], False),
        ([book(ANN)], [book(ANN), book(ANN)], False),
        ([book(ANN)], [], False),
    ],
)
def test_equivalence(gold, made, same):
    case, final = played(*gold), played(*made).solved
    assert list(db_mismatches(case, final))
    assert is_equivalent_state(case, final) == same
