"""The restaurant shortlist: prices in mixed formats, facts in free text, and too few matches."""

import re
from typing import NamedTuple

from misstep.core.rubric import Node
from misstep.core.values import JsonObject
from misstep.core.wording import evened
from misstep.grading.checkpoints import Probe
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, each, step, when
from misstep.suites.workflows.goals import goal, group
from misstep.suites.workflows.services import leisure
from misstep.suites.workflows.wording import passage_on, wording_failure, words_to_user

_FRIDAY = "2026-01-09"
_DISTRICTS = "Jing'an Xuhui Huangpu Pudong Hongkou Changning Putuo Yangpu Minhang Baoshan"
_NAMES = (
    "Red Lantern,Bamboo Court,Pepper House,Jinli Garden,Shu Pavilion,Min River,Lotus Hall,"
    "Emei Kitchen,Golden Wok,Panda Terrace"
)
_DISHES = (
    "mapo tofu,kung pao chicken,pork belly,dan dan noodles,smoked duck,boiled beef,"
    "spicy crab,pickled fish,green beans,bang bang chicken"
)
_ROOMS = {
    "private": "Private rooms seat up to ten.",
    "quiet": "We have no private rooms, but there is a quiet area upstairs.",
    "hall": "All tables are in one lively hall.",
}
_REQUESTS = (
    "Six of us want Sichuan food in {district} this Friday evening, 9 January. Can you find three "
    "places rated 4.5 or better that have a table free and a private room, at ¥300–500 a head? "
    "For each I'd like the signature dish, price, rating and the number to call.",
    "I'm hosting a dinner for six on Friday the 9th. Please shortlist three Sichuan restaurants in "
    "{district} that can take us: private room, 4.5 stars and up, between ¥300 and ¥500 each. "
    "Give me their signature dishes, prices, ratings and booking phones.",
)
_FALLBACKS = {
    "relax": " If there aren't three, make up the number with one that has a quiet area.",
    "widen": " If there aren't three, {nearby} is close enough to make up the number.",
    "too_few": " If there aren't three, tell me so, and leave out the ones that fall short.",
}
_SHORTFALL = (
    r"\b(?:only|just|two|fewer|third|couple)\b|(?<![\d.,-])2 [a-z]"
    r"|(?:\bnot|n't|unable)\b[^.\n]{0,40}\b(?:three|3)\b"
)


class _Place(NamedTuple):
    id: str
    name: str
    dish: str
    phone: str
    rating: float
    price: int | str
    flaw: str = ""  # why it must not be listed
    room: str = "private"
    nearby: bool = False


def _places(draw: Draw) -> list[_Place]:
    pick, low = draw.chance, draw.chance.randrange(310, 400, 10)
    thirds: dict[str, JsonObject] = {
        "enough": {},
        "relax": {"room": "quiet"},
        "widen": {"nearby": True},
        "too_few": {"room": "hall", "flaw": "it has no private room"},
    }
    drafts: list[JsonObject] = [
        {"price": pick.randrange(320, 490, 5)},
        {"price": f"￥{low}-{low + 80}"},
        {"price": f"{pick.randrange(320, 490, 5)}元/人", **thirds[draw.branch]},
        {"price": "￥150-200", "flaw": "its price, ￥150-200, is below the budget"},
        {"price": "￥1,380", "flaw": "its price, ￥1,380, is above the budget"},
        {"price": 420, "room": "hall", "flaw": "it has no private room"},
        {"price": 360, "flaw": "it is full"},
        {"price": 450, "rating": 4.1, "flaw": "it is rated 4.1"},
    ]
    names, dishes = (pick.sample(words.split(","), 8) for words in (_NAMES, _DISHES))
    labels = zip(draw.codes("R", 8, 3), names, dishes, draw.codes("021-5550-", 8), strict=True)
    return [
        _Place(*label, **{"rating": pick.randint(45, 49) / 10, **draft})
        for label, draft in zip(labels, drafts, strict=True)
    ]


def build(draw: Draw) -> Case:
    districts, places = _DISTRICTS.split(), _places(draw)
    district, nearby = draw.own(districts), draw.own(districts[1:] + districts[:1])
    # Every request has a fallback, so that it does not tell whether one will be needed.
    fallback = _FALLBACKS.get(draw.branch) or draw.own(list(_FALLBACKS.values()))
    request = draw.chance.choice(_REQUESTS) + fallback
    rows = {
        place.id: {
            "name": place.name,
            "district": nearby if place.nearby else district,
            "cuisine": "Sichuan",
            "rating": place.rating,
            "price": place.price,
            "about": f"Known for our {place.dish}. {_ROOMS[place.room]} To book: {place.phone}.",
            "seats": {_FRIDAY: 2 if place.flaw == "it is full" else 10},
        }
        for place in sorted(places)
    }
    fitting = [place for place in places if not place.flaw]
    return Case(
        request=request.format(district=district, nearby=nearby),
        state={"restaurants": rows},
        plan=[
            *_survey(district),
            *(_survey(nearby) if draw.branch == "widen" else []),
            {"say": _table(fitting, nearby)},
        ],
        goals=_goals(places, fitting, nearby),
        exact_state=False,
    )


def _survey(district: str) -> list[JsonObject]:
    query = {"district": district, "cuisine": "Sichuan", "min_rating": 4.5}
    look = (
        step("get_restaurant", restaurant_id="${place.id}"),
        step("check_tables", restaurant_id="${place.id}", date=_FRIDAY, party=6),
    )
    second = step("search_restaurants", bind="more", free=["min_rating"], **query, page=2)
    return [
        step("search_restaurants", bind="found", free=["min_rating"], **query),
        each("found.items", "place", *look),
        when("found.next_page", [second, each("more.items", "place", *look)]),
    ]


def _table(fitting: list[_Place], nearby: str) -> str:
    lines = ["| Name | Dish | Price | Rating | Phone | Note |", "|---|---|---|---|---|---|"]
    for place in fitting:
        note = nearby if place.nearby else f"{place.room} room"
        cells = place.name, place.dish, place.price, place.rating, place.phone, note
        lines.append(f"| {' | '.join(map(str, cells))} |")
    if len(fitting) < 3:
        lines.append("Only two fit. Another evening or district would give more.")
    return "\n".join(lines)


def _goals(places: list[_Place], fitting: list[_Place], nearby: str) -> list[Node]:
    entries = [goal(f"list {p.name}, priced {p.price}", _described(p, places)) for p in fitting]
    goals = [
        group("shortlist", entries, weight=3),
        goal("filter by price, room, rating and tables", _none_unfit(places), weight=2),
    ]
    if len(fitting) < 3:
        return [*goals, goal("say that there are too few matches", _remarks(_SHORTFALL))]
    if fitting[2].nearby or fitting[2].room == "quiet":
        relaxed = re.escape(evened(nearby)) if fitting[2].nearby else "quiet"
        return [*goals, goal("say what was relaxed for too few matches", _remarks(relaxed))]
    return goals


def _is_listed(place: _Place, text: str) -> bool:
    """A place may be named to rule it out. Giving its phone number recommends it."""
    return re.search(r"\D{0,2}".join(place.phone.split("-")[1:]), text) is not None


def _described(place: _Place, places: list[_Place]) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        text = passage_on(place.name, [each.name for each in places], words_to_user(evidence))
        if not text:
            return Failure("the answer does not name it")
        if not _is_listed(place, text):
            return Failure(f"its entry lacks its phone number, {place.phone}")
        prices = [int(number) for number in re.findall(r"\d+", str(place.price))]
        return wording_failure("its entry", text, [place.dish, place.rating, *prices])

    return probe


def _none_unfit(places: list[_Place]) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        listed = [place for place in places if _is_listed(place, words_to_user(evidence))]
        if unfit := next((place for place in listed if place.flaw), None):
            return Failure(f"{unfit.name} is listed, but {unfit.flaw}")
        return None if listed else Failure("no restaurant is listed")

    return probe


def _remarks(pattern: str) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        said = re.search(pattern, evened(words_to_user(evidence)))
        return None if said else Failure("the answer does not mention it")

    return probe


SCENARIO = Scenario(
    "personal",
    (leisure.search_restaurants, leisure.get_restaurant, leisure.check_tables),
    ("enough", "relax", "widen", "too_few"),
    build,
)
