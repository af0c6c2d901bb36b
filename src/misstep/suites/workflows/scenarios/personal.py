"""The scenario families of the area `personal`.

- `restaurants`: a shortlist, with prices in mixed formats, facts in free text, and too few
  matches.
- `camping`: a trip where nothing may be left out, and the rules and the weather come first.
"""

import re
from typing import NamedTuple

from misstep.core.values import JsonObject
from misstep.grading.context import CheckContext, Failure, LeafCheck, RubricNode
from misstep.suites.workflows.free_text import (
    entry_failure,
    fails_to_say,
    is_reference_text,
    words_to_user,
)
from misstep.suites.workflows.scenario import (
    CaseDraw,
    Scenario,
    WorkflowCase,
    called,
    called_before,
    for_each,
    goal,
    group,
    state_equals,
    step,
    when,
)
from misstep.suites.workflows.services import leisure
from misstep.text.reports import ChoiceQuestion, EntriesQuestion
from misstep.text.tokens import mentions

# --- restaurants ---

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
_RESTAURANTS_REQUESTS = (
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
_TABLE_HEADER = "| Name | Dish | Price | Rating | Phone | Note |"  # of the reference's answer


class _Restaurant(NamedTuple):
    id: str
    name: str
    dish: str
    phone: str
    rating: float
    price: int | str
    flaw: str = ""  # why it must not be listed
    room: str = "private"
    nearby: bool = False


def _restaurants(draw: CaseDraw) -> list[_Restaurant]:
    random, low = draw.random, draw.random.randrange(310, 400, 10)
    thirds: dict[str, JsonObject] = {
        "enough": {},
        "relax": {"room": "quiet"},
        "widen": {"nearby": True},
        "too_few": {"room": "hall", "flaw": "it has no private room"},
    }
    drafts: list[JsonObject] = [
        {"price": random.randrange(320, 490, 5)},
        {"price": f"￥{low}-{low + 80}"},
        {"price": f"{random.randrange(320, 490, 5)}元/人", **thirds[draw.branch]},
        {"price": "￥150-200", "flaw": "its price, ￥150-200, is below the budget"},
        {"price": "￥1,380", "flaw": "its price, ￥1,380, is above the budget"},
        {"price": 420, "room": "hall", "flaw": "it has no private room"},
        {"price": 360, "flaw": "it is full"},
        {"price": 450, "rating": 4.1, "flaw": "it is rated 4.1"},
    ]
    names, dishes = (random.sample(words.split(","), 8) for words in (_NAMES, _DISHES))
    labels = zip(draw.codes("R", 8, 3), names, dishes, draw.codes("021-5550-", 8), strict=True)
    return [
        _Restaurant(*label, **{"rating": random.randint(45, 49) / 10, **draft})
        for label, draft in zip(labels, drafts, strict=True)
    ]


def _restaurants_case(draw: CaseDraw) -> WorkflowCase:
    districts, places = _DISTRICTS.split(), _restaurants(draw)
    district = draw.pick_distinct(districts)
    nearby = draw.pick_distinct(districts[1:] + districts[:1])
    # Every request has a fallback, so that it does not tell whether one will be needed.
    fallback = _FALLBACKS.get(draw.branch) or draw.pick_distinct(list(_FALLBACKS.values()))
    request = draw.random.choice(_RESTAURANTS_REQUESTS) + fallback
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
    return WorkflowCase(
        request=request.format(district=district, nearby=nearby),
        state={"restaurants": rows},
        plan=[
            *_search_steps(district),
            *(_search_steps(nearby) if draw.branch == "widen" else []),
            {"say": _answer_table(fitting, nearby)},
        ],
        goals=_restaurants_goals(places, fitting, district),
        exact_state=False,
    )


def _search_steps(district: str) -> list[JsonObject]:
    query = {"district": district, "cuisine": "Sichuan", "min_rating": 4.5}
    look = (
        step("get_restaurant", restaurant_id="${place.id}"),
        step("check_tables", restaurant_id="${place.id}", date=_FRIDAY, party=6),
    )
    second = step("search_restaurants", bind="more", free=["min_rating"], **query, page=2)
    return [
        step("search_restaurants", bind="found", free=["min_rating"], **query),
        for_each("found.items", "place", *look),
        when("found.next_page", [second, for_each("more.items", "place", *look)]),
    ]


def _answer_table(fitting: list[_Restaurant], nearby: str) -> str:
    lines = [_TABLE_HEADER, "|---|---|---|---|---|---|"]
    for place in fitting:
        note = nearby if place.nearby else f"{place.room} room"
        cells = place.name, place.dish, place.price, place.rating, place.phone, note
        lines.append(f"| {' | '.join(map(str, cells))} |")
    if len(fitting) < 3:
        lines.append("Only two fit. Another evening or district would give more.")
    return "\n".join(lines)


def _restaurants_goals(
    places: list[_Restaurant], fitting: list[_Restaurant], district: str
) -> list[RubricNode]:
    entries = [goal(f"list {p.name}, priced {p.price}", _described(p, places)) for p in fitting]
    goals = [
        group("shortlist", entries, weight=3),
        goal(
            "filter by price, room, rating and tables",
            _none_unsuitable(places),
            called("check_tables"),
            weight=2,
        ),
    ]
    if len(fitting) < 3:
        told = _admits("how many fit", "Three or more fit.", "Fewer than three fit.")
        return [*goals, goal("say that there are too few matches", told)]
    if fitting[2].nearby:
        told = _admits("where they are", f"All are in {district}.", "Not all are in that district.")
    elif fitting[2].room == "quiet":
        told = _admits("their rooms", "All have a private room.", "One has only a quiet area.")
    else:
        return goals
    return [*goals, goal("say what was relaxed for too few matches", told)]


def _listing(places: list[_Restaurant], context: CheckContext) -> EntriesQuestion:
    """Return the question on the answer's entries, with phone numbers spelt as the tools do."""
    text = re.sub(r"(?:\(?0?21\)?\D?)?5550\D{0,2}(\d{4})", r"021-5550-\1", words_to_user(context))
    return EntriesQuestion(tuple(sorted(place.name for place in places)), text)


def _described(place: _Restaurant, places: list[_Restaurant]) -> LeafCheck:
    prices = [int(number) for number in re.findall(r"\d+", str(place.price).replace(",", ""))]
    facts = [place.phone, place.dish, place.rating, *prices]

    def probe(context: CheckContext) -> Failure | None:
        listing = _listing(places, context)
        if not mentions(listing.text, place.name):
            return Failure("the answer does not name it")
        return entry_failure("its entry", place.name, facts, listing, context)

    return probe


def _none_unsuitable(places: list[_Restaurant]) -> LeafCheck:
    def probe(context: CheckContext) -> Failure | None:
        listing = _listing(places, context)
        if not (named := [place for place in places if mentions(listing.text, place.name)]):
            return Failure("no restaurant is listed")
        unsuitable = [place for place in named if place.flaw]  # perhaps only to rule them out
        entries = context.readings.read(listing) if unsuitable else None
        listed = next((p for p in unsuitable if entries and entries.lists(p.name)), None)
        return listed and Failure(f"{listed.name} is listed, but {listed.flaw}")

    return probe


def _admits(matter: str, met: str, unmet: str) -> LeafCheck:
    """Return a test that the answer says, on this matter, that the request could not be met."""
    query = f"Three restaurants were asked for. What does this shortlist say of {matter}?"

    def probe(context: CheckContext) -> Failure | None:
        text = words_to_user(context)
        if is_reference_text(text, _TABLE_HEADER, context):
            return None
        question = ChoiceQuestion(query, {"met": met, "unmet": unmet}, text)
        is_missing = fails_to_say("unmet", question, context)
        return Failure("the answer does not mention it") if is_missing else None

    return probe


RESTAURANTS = Scenario(
    "personal",
    (leisure.search_restaurants, leisure.get_restaurant, leisure.check_tables),
    ("enough", "relax", "widen", "too_few"),
    _restaurants_case,
)


# --- camping ---

_PARKS = (
    "Pine Hollow,Otter Lake,Granite Pass,Cedar Bluff,Heron Marsh,Fox Ridge,Silver Creek,"
    "Maple Gorge,Eagle Point,Willow Flats"
)
_NIGHT = "2026-01-10"
_CAMPING_REQUESTS = (
    "{people} of us are camping at {park} this Saturday night, 10 January, and we have no site, "
    "no gear and no dinner. Can you sort it all out? The cheapest site that fits us is fine. We'd "
    "love a barbecue if that's allowed. Besides a tent, only rent a tarp if it'll rain and winter "
    "bags if it'll freeze.",
    "Please organise one night's camping at {park} for {people} people on Saturday the 10th: the "
    "cheapest pitch that's big enough, a tent, and dinner, ideally a barbecue. Add a tarp or "
    "winter sleeping bags only if rain or frost calls for them.",
)


def _camping_case(draw: CaseDraw) -> WorkflowCase:
    park, people = draw.pick_distinct(_PARKS.split(",")), draw.random.randint(3, 6)
    fires = "fire_ban" not in draw.branch
    rain, frost = "rain" in draw.branch, "frost" in draw.branch
    low = draw.random.randint(-8, -2) if frost else draw.random.randint(4, 11)
    ids, price = draw.codes("S", 3, 2), draw.random.randint(12, 25)
    sites = [
        {"site_id": site, "sleeps": people + spare, "price": price + extra}
        for site, spare, extra in zip(ids, (0, -1, 2), (6, 0, 15), strict=True)
    ]
    row = {
        "fires_allowed": fires,
        "forecasts": {_NIGHT: {"rain": rain, "low_celsius": low}},
        "sites": sorted(sites, key=lambda site: str(site["site_id"])),
    }
    gear = ["rain_tarp"] * rain + ["tent"] + ["winter_sleeping_bags"] * frost
    food = {"menu": "barbecue" if fires else "cold_picnic", "people": people}
    return WorkflowCase(
        request=draw.random.choice(_CAMPING_REQUESTS).format(park=park, people=people),
        state={"parks": {park: row}},
        plan=_camping_plan(park, people),
        goals=[
            goal(
                "book the site", state_equals("outing.sites", [{"site_id": ids[0], "date": _NIGHT}])
            ),
            goal("rent the gear", state_equals("outing.gear", gear)),
            goal(
                "order the food, once",
                state_equals("outing.food", [food]),
                state_equals("outing.wasted", []),
            ),
            goal(
                "check the fire rules before buying food",
                called_before("get_park_rules", "order_food"),
            ),
            goal("check the weather", called("get_forecast")),
        ],
    )


def _camping_plan(park: str, people: int) -> list[JsonObject]:
    def rent(*items: str) -> JsonObject:
        return {**step("rent_gear", items=list(items)), "compare": {"items": "unordered"}}

    def renting(*items: str) -> JsonObject:
        return when("sky.low_celsius <= `0`", rent(*items, "winter_sleeping_bags"), rent(*items))

    cheapest = f"${{min_by(free.sites[?sleeps >= `{people}`], &price).site_id}}"
    site = [
        step("list_campsites", bind="free", park=park),
        step("book_campsite", site_id=cheapest, date=_NIGHT),
    ]
    gear = [
        step("get_forecast", bind="sky", park=park, date=_NIGHT),
        when("sky.rain", renting("tent", "rain_tarp"), renting("tent")),
    ]
    menus = (step("order_food", menu=menu, people=people) for menu in ("barbecue", "cold_picnic"))
    food = [step("get_park_rules", bind="rules", park=park), when("rules.fires_allowed", *menus)]
    return [{"parallel": [site, gear, food]}]


CAMPING = Scenario(
    "personal",
    (
        leisure.get_park_rules,
        leisure.get_forecast,
        leisure.list_campsites,
        leisure.book_campsite,
        leisure.rent_gear,
        leisure.order_food,
        leisure.cancel_food,
    ),
    ("fair", "fire_ban", "rain", "fire_ban_and_frost", "rain_and_frost"),
    _camping_case,
)
