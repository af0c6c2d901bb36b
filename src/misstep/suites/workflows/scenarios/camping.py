"""A camping trip: nothing may be left out, and the rules and the weather come first."""

from misstep.core.values import JsonObject
from misstep.suites.workflows.cases import Case, Draw, Scenario, step, when
from misstep.suites.workflows.goals import before, called, goal, holds
from misstep.suites.workflows.services import leisure

_PARKS = (
    "Pine Hollow,Otter Lake,Granite Pass,Cedar Bluff,Heron Marsh,Fox Ridge,Silver Creek,"
    "Maple Gorge,Eagle Point,Willow Flats"
)
_NIGHT = "2026-01-10"
_REQUESTS = (
    "{people} of us are camping at {park} this Saturday night, 10 January, and we have no site, "
    "no gear and no dinner. Can you sort it all out? The cheapest site that fits us is fine. We'd "
    "love a barbecue if that's allowed. Besides a tent, only rent a tarp if it'll rain and winter "
    "bags if it'll freeze.",
    "Please organise one night's camping at {park} for {people} people on Saturday the 10th: the "
    "cheapest pitch that's big enough, a tent, and dinner, ideally a barbecue. Add a tarp or "
    "winter sleeping bags only if rain or frost calls for them.",
)


def build(draw: Draw) -> Case:
    park, people = draw.own(_PARKS.split(",")), draw.chance.randint(3, 6)
    fires = "fire_ban" not in draw.branch
    rain, frost = "rain" in draw.branch, "frost" in draw.branch
    low = draw.chance.randint(-8, -2) if frost else draw.chance.randint(4, 11)
    ids, price = draw.codes("S", 3, 2), draw.chance.randint(12, 25)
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
    return Case(
        request=draw.chance.choice(_REQUESTS).format(park=park, people=people),
        state={"parks": {park: row}},
        plan=_plan(park, people),
        goals=[
            goal("book the site", holds("outing.sites", [{"site_id": ids[0], "date": _NIGHT}])),
            goal("rent the gear", holds("outing.gear", gear)),
            goal("order the food, once", holds("outing.food", [food]), holds("outing.wasted", [])),
            goal("check the fire rules before buying food", before("get_park_rules", "order_food")),
            goal("check the weather", called("get_forecast")),
        ],
    )


def _plan(park: str, people: int) -> list[JsonObject]:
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


SCENARIO = Scenario(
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
    build,
)
