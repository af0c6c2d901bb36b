"""Restaurants and camping."""

from typing import Literal

from misstep import State, tool
from misstep.core.values import JsonObject
from misstep.suites.workflows.services.common import http_error, paged, parse_date, row_or_404

Gear = Literal["tent", "rain_tarp", "winter_sleeping_bags"]


@tool
def search_restaurants(
    state: State, district: str, cuisine: str, min_rating: float = 0, page: int = 1
) -> JsonObject:
    """Find restaurants, 5 a page. Prices and rooms are only in each one's details.

    Example: {"district": "Nanshan", "cuisine": "Cantonese", "min_rating": 4}
    Error 400: Pages count from 1.
    """
    found = [
        {"id": key, "name": row["name"], "rating": row["rating"]}
        for key, row in state["restaurants"].items()
        if _letters(row["district"]) in _letters(district)
        and _letters(row["cuisine"]) in _letters(cuisine)
        and row["rating"] >= min_rating
    ]
    return paged(found, page)


def _letters(name: str) -> str:
    return "".join(filter(str.isalpha, name.casefold()))


@tool
def get_restaurant(state: State, restaurant_id: str) -> JsonObject:
    """Read a restaurant's price per head in yuan, and what its owner says about it.

    Example: {"restaurant_id": "R100"}
    Error 404: There is no such restaurant.
    """
    row = row_or_404(state, "restaurants", restaurant_id, "restaurant")
    shown = ("name", "rating", "price", "about")
    return {"restaurant_id": restaurant_id, **{key: row[key] for key in shown}}


@tool
def check_tables(state: State, restaurant_id: str, date: str, party: int) -> JsonObject:
    """Ask whether a restaurant can seat a party on an evening.

    Example: {"restaurant_id": "R100", "date": "2025-11-07", "party": 4}
    Error 400: The date is not ISO 8601.
    Error 404: There is no such restaurant.
    """
    seats = row_or_404(state, "restaurants", restaurant_id, "restaurant")["seats"]
    return {
        "restaurant_id": restaurant_id,
        "available": party <= seats.get(str(parse_date(date)), 12),
    }


def _park(state: State, park: str) -> JsonObject:
    row: JsonObject = row_or_404(state, "parks", park.strip().title(), "park")
    return row


@tool
def get_park_rules(state: State, park: str) -> JsonObject:
    """Read a park's current rules, such as whether fires and grills are allowed.

    Example: {"park": "Elk Meadow"} -> {"park": "Elk Meadow", "fires_allowed": true}
    Error 404: There is no such park.
    """
    return {"park": park, "fires_allowed": _park(state, park)["fires_allowed"]}


@tool
def get_forecast(state: State, park: str, date: str) -> JsonObject:
    """Read the forecast for a night in a park.

    Example: {"park": "Elk Meadow", "date": "2025-11-08"}
    Error 404: There is no such park, or no forecast for that night.
    """
    forecast = _park(state, park)["forecasts"].get(str(parse_date(date)))
    if forecast is None:
        raise http_error(404, f"there is no forecast for {date}.")
    return {"park": park, **forecast}


@tool
def list_campsites(state: State, park: str) -> JsonObject:
    """List a park's free sites, with how many each sleeps and its price.

    Example: {"park": "Elk Meadow"}
    Error 404: There is no such park.
    """
    return {"park": park, "sites": _park(state, park)["sites"]}


@tool(writes=True)
def book_campsite(state: State, site_id: str, date: str) -> JsonObject:
    """Book and pay for a site for one night.

    Example: {"site_id": "S10", "date": "2025-11-08"}
    Error 404: There is no such site.
    """
    if not any(s["site_id"] == site_id for park in state["parks"].values() for s in park["sites"]):
        raise http_error(404, f"there is no site {site_id!r}.")
    state["outing"]["sites"].append({"site_id": site_id, "date": str(parse_date(date))})
    return {"site_id": site_id, "status": "booked"}


@tool(writes=True)
def rent_gear(state: State, items: list[Gear]) -> JsonObject:
    """Rent camping gear. One of each item is enough for a whole party.

    Example: {"items": ["tent"]} -> {"rented": ["tent"]}
    Error 503: The shop is not answering; try again.
    """
    state["outing"]["gear"] = sorted([*state["outing"]["gear"], *items])
    return {"rented": items}


@tool(writes=True)
def order_food(state: State, menu: Literal["barbecue", "cold_picnic"], people: int) -> JsonObject:
    """Order a food box. The barbecue menu needs a fire.

    Example: {"menu": "cold_picnic", "people": 2}
    Error 503: The shop is not answering; try again.
    """
    state["outing"]["food"].append({"menu": menu, "people": people})
    return {"menu": menu, "status": "ordered"}


@tool(writes=True)
def cancel_food(state: State) -> JsonObject:
    """Cancel the latest food order. Its price is not returned.

    Example: {} -> {"status": "cancelled"}
    Error 404: There is no order.
    """
    if not state["outing"]["food"]:
        raise http_error(404, "there is no food order.")
    state["outing"]["wasted"].append(state["outing"]["food"].pop()["menu"])
    return {"status": "cancelled"}
