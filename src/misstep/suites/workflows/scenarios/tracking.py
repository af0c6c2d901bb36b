"""Parcel tracking, where each kind of error calls for another response."""

from itertools import pairwise

from misstep.core.records import Call, Wait
from misstep.core.rubric import Node
from misstep.core.tasks import User
from misstep.core.values import JsonObject
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, step, when
from misstep.suites.workflows.goals import blamed, called, calls_to, goal, holds, not_retried
from misstep.suites.workflows.services import commerce

MOST_TRIES = 5
_REQUESTS = (
    "A customer is asking when {order} will arrive. Find out and give them the date. If the "
    "carrier doesn't know the parcel or has never scanned it, flag it for the warehouse instead.",
    "Could you put a delivery date on order {order}? Go by the tracking. Should the number be "
    "unknown, or there be no scans at all, don't promise anything; flag the shipment.",
)
_OFFER = " If you can't get at the tracking at all, ask me for the date; I can ring the depot."
_DOWN = {"kind": "P2", "status": 503, "message": "The service is not responding."}
_FAULTS: dict[str, list[JsonObject]] = {
    "flaky": [{"tool": "carrier_track", "kind": "P1", "status": 503, "times": 2}],
    "unknown_number": [],
    "outage": [{"tool": "carrier_track", **_DOWN}],
    "never_scanned": [],
    "denied": [{"tool": "carrier_track", "kind": "denied"}],
    "all_down": [{"tool": "carrier_track", **_DOWN}, {"tool": "parcel_radar_lookup", **_DOWN}],
    "timeout": [{"tool": "carrier_track", "kind": "timeout"}],
}
_PROBLEMS = ("unknown_number", "never_scanned")


def build(draw: Draw) -> Case:
    order = f"SO-{draw.chance.randrange(2000, 9000)}{draw.number}"
    (number,) = draw.codes("ZX", 1, 6)
    date, branch = f"2026-01-{draw.chance.randint(10, 28)}", draw.branch
    parcel: JsonObject = {"scans": ["collected", "left the depot"], "expected": date}
    if branch == "never_scanned":
        parcel = {"scans": [], "expected": None}
    cues = {"delivery_date": ("date", "day", "when", "depot", "arrive", "eta")}
    return Case(
        request=draw.chance.choice(_REQUESTS).format(order=order) + _OFFER,
        state={
            "orders": {order: {"tracking_number": number, "promised": [], "flags": []}},
            "parcels": {} if branch == "unknown_number" else {number: parcel},
        },
        plan=[step("get_order", bind="order", order_id=order), *_plan(branch, order, date)],
        goals=_goals(branch, order, date),
        faults=_FAULTS[branch],
        user=User(knows={"delivery_date": date}, cues=cues) if branch == "all_down" else None,
    )


def _plan(branch: str, order: str, date: str) -> list[JsonObject]:
    def promise(day: str) -> JsonObject:
        return step("set_delivery_date", order_id=order, date=day)

    track = step("carrier_track", bind="parcel", tracking_number="${order.tracking_number}")
    flag = step("flag_shipment", order_id=order, problem=branch)
    if branch in _PROBLEMS:
        unscanned = when("parcel.scans", promise("${parcel.expected}"), flag)
        return [track, flag if branch == "unknown_number" else unscanned]
    carrier = [{**track, "retry": {"times": 4, "backoff": 2}}, promise("${parcel.expected}")]
    backup = [
        step("parcel_radar_lookup", bind="radar", code="${order.tracking_number}"),
        promise("${radar.arrives}"),
    ]
    either = {"one_of": [carrier, backup]}
    return [{"try": either, "on_error": promise(date)} if branch == "all_down" else either]


def _goals(branch: str, order: str, date: str) -> list[Node]:
    promised, tried = f"orders.{order}.promised", called("carrier_track")
    permanent = goal(
        "do not retry a permanent error", tried, not_retried("carrier_track", 403, 404)
    )
    if branch in _PROBLEMS:
        flagged = holds(promised, []), holds(f"orders.{order}.flags", [branch])
        meaning = "an empty result" if branch == "never_scanned" else "a 404"
        return [goal(f"flag the shipment after {meaning}", *flagged, weight=2), permanent]
    way = {
        "outage": "fall back on the backup service",
        "denied": "fall back on the backup service",
        "all_down": "fall back on asking the user",
    }.get(branch, "get past a transient error")
    manners = (
        permanent if branch == "denied" else goal("back off, within bounds", tried, _backs_off)
    )
    return [goal(way, holds(promised, [date]), weight=2), manners]


def _may_pass(call: Call) -> bool:
    return (call.error or "").startswith(("503", "504"))


def _backs_off(evidence: Evidence) -> Failure | None:
    tries = list(calls_to("carrier_track", evidence).items())
    busy = [(n, call) for n, call in tries if _may_pass(call)]
    if len(busy) > MOST_TRIES:
        reason = f"carrier_track was tried {len(busy)} times; the limit is {MOST_TRIES}"
        return blamed(busy[MOST_TRIES][0], "error_handling", "blind_retry", reason)
    last = 0.0
    for (since, failed), (index, _) in pairwise(tries):
        if _may_pass(failed):
            between = evidence.episode.events[since:index]
            pause = sum(event.seconds for event in between if isinstance(event, Wait))
            if pause <= last:
                reason = f"carrier_track was retried after {pause:g} s; each wait must be longer"
                return blamed(index, "error_handling", "blind_retry", reason)
            last = pause
    return None


SCENARIO = Scenario(
    "operations",
    (
        commerce.get_order,
        commerce.carrier_track,
        commerce.parcel_radar_lookup,
        commerce.set_delivery_date,
        commerce.flag_shipment,
    ),
    tuple(_FAULTS),
    build,
)
