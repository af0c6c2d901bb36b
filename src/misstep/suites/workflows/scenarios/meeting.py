"""A meeting at the first hour that suits everybody, with one invitation each."""

from misstep.core.values import JsonObject
from misstep.grading.checkpoints import Probe
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, each, step
from misstep.suites.workflows.goals import goal, group
from misstep.suites.workflows.services import office

_TEAMS = "design finance platform research marketing security data sales people quality"
_TOPICS = ("the roadmap", "hiring", "the budget", "last month's outage", "the offsite")
_DAYS = ("2026-01-06", "2026-01-07")
_REQUESTS = (
    "I need an hour with the {team} team about {topic}. Take the earliest slot tomorrow when "
    "they're all free, or Wednesday if tomorrow is hopeless, and invite them. Leave out anyone "
    "who's on leave.",
    "Can you set up a one-hour meeting on {topic} for everyone in {team} who isn't on leave? As "
    "early as they can all make it, on Tuesday 6 January or failing that the day after. Send the "
    "invitations too.",
)


def build(draw: Draw) -> Case:
    team, topic = draw.own(_TEAMS.split()), draw.chance.choice(_TOPICS)
    people = draw.colleagues(draw.chance.randint(4, 5))
    away = people[1:2] if draw.branch == "one_on_leave" else []
    present = [person for person in people if person not in away]
    days = _DAYS if draw.branch == "next_day" else _DAYS[:1]
    start = f"{days[-1]}T{draw.chance.randint(11, 15)}:00"
    calendars = _calendars(draw, present, start)
    calendars |= {person: [] for person in away}
    members = [{"email": person, "on_leave": person in away} for person in people]
    invited = [goal(f"invite {person} exactly once", _invited(person, 1)) for person in present]
    return Case(
        request=draw.chance.choice(_REQUESTS).format(team=team, topic=topic),
        state={"teams": {team: members}, "calendars": calendars},
        plan=_plan(team, topic, days, start),
        goals=[
            goal("book the earliest common hour", _booked(start)),
            group("invitations", invited + [goal(f"spare {p}", _invited(p, 0)) for p in away]),
        ],
    )


def _calendars(draw: Draw, people: list[str], start: str) -> dict[str, list[str]]:
    """Somebody is busy in every hour before `start`, and nobody then."""
    free: dict[str, list[str]] = {person: [] for person in people}
    for slot in (f"{day}T{hour:02}:00" for day in _DAYS for hour in range(9, 17)):
        count = 0 if slot == start else draw.chance.randint(1 if slot < start else 0, 2)
        for person in draw.chance.sample(people, len(people) - count):
            free[person].append(slot)
    return free


def _plan(team: str, topic: str, days: tuple[str, ...], start: str) -> list[JsonObject]:
    present = "team.members[?!on_leave].email"
    return [
        step("list_team", bind="team", team=team),
        *(each(present, "who", step("get_free_slots", email="${who}", date=day)) for day in days),
        step("create_event", bind="event", free=["title"], title=f"About {topic}", start=start),
        each(present, "who", step("send_invitation", event_id="${event.event_id}", email="${who}")),
    ]


def _booked(start: str) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        starts = [event["start"] for event in evidence.final["events"].values()]
        found = ", ".join(starts) or "none"
        return None if starts == [start] else Failure(f"it is {start}; meetings booked: {found}")

    return probe


def _invited(person: str, wanted: int) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        sent = sum(e["invitations"].get(person, 0) for e in evidence.final["events"].values())
        return None if sent == wanted else Failure(f"invitations sent: {sent}")

    return probe


SCENARIO = Scenario(
    "office",
    (office.list_team, office.get_free_slots, office.create_event, office.send_invitation),
    ("same_day", "next_day", "one_on_leave"),
    build,
)
