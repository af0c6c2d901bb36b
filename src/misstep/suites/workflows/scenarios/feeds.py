"""A nightly import that must go on past a broken feed, and log what it decided."""

from misstep.core.rubric import Node
from misstep.core.values import JsonObject
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.cases import Case, Draw, Scenario, each, step
from misstep.suites.workflows.goals import goal, holds, not_retried
from misstep.suites.workflows.services import operations

_DATASETS = "prices stock weather traffic ratings listings fares tariffs events vacancies"
_PARTNERS = ("alder", "birch", "cypress", "hazel", "larch", "rowan", "spruce")
_REQUESTS = (
    "Please run today's import for the {dataset} data set. One bad feed shouldn't hold up the "
    "rest. I want one entry per feed in the run log, and the error code for any that you skip.",
    "The {dataset} data set hasn't been refreshed today. Import all of its feeds that you can, "
    "and log each one's outcome once. If you have to skip one, note the error code so that I can "
    "chase the partner.",
)
_TROUBLES: dict[int, JsonObject] = {
    404: {"kind": "P2", "message": "Today's file does not exist."},
    403: {"kind": "denied"},
    503: {"kind": "P1", "times": 2},
    429: {"kind": "rate-limit", "retry_after": 30},
}
_BRANCHES = {
    "one_missing": (404,),
    "one_busy": (503,),
    "denied_and_busy": (403, 503),
    "missing_and_limited": (404, 429),
    "all_well": (),
}


def build(draw: Draw) -> Case:
    dataset, names = draw.own(_DATASETS.split()), draw.chance.sample(_PARTNERS, 4)
    troubles = dict(zip(names, _BRANCHES[draw.branch], strict=False))
    feeds = {
        name: {"dataset": dataset, "rows": draw.chance.randint(600, 9000), "imports": 0, "log": []}
        for name in sorted(names)
    }
    fetch = {**step("import_feed", feed="${feed}"), "retry": {"times": 3, "backoff": 2}}
    skip = _entry("skipped", "${error.message}")
    attempt = {"try": [fetch, _entry("imported", "")], "on_error": skip}
    return Case(
        request=draw.chance.choice(_REQUESTS).format(dataset=dataset),
        state={"feeds": feeds},
        plan=[step("list_feeds", bind="set", dataset=dataset), each("set.feeds", "feed", attempt)],
        goals=[_goal(name, troubles.get(name)) for name in feeds],
        faults=[
            {"tool": "import_feed", "when": {"feed": name}, "status": status, **_TROUBLES[status]}
            for name, status in troubles.items()
        ],
    )


def _entry(outcome: str, note: str) -> JsonObject:
    return step("log_outcome", free=["note"], feed="${feed}", outcome=outcome, note=note)


def _goal(name: str, status: int | None) -> Node:
    def explained(evidence: Evidence) -> Failure | None:
        note = evidence.final["feeds"][name]["log"][0]["note"]
        return None if str(status) in note else Failure(f"its note lacks {status}")

    outcome = f"feeds.{name}.log.0.outcome"
    if status not in (403, 404):
        imported = holds(f"feeds.{name}.imports", 1)
        return goal(f"import and log {name}", imported, holds(outcome, "imported"))
    gave_way = not_retried("import_feed", status)
    return goal(f"log the decision to skip {name}", holds(outcome, "skipped"), explained, gave_way)


SCENARIO = Scenario(
    "analysis",
    (operations.list_feeds, operations.import_feed, operations.log_outcome),
    tuple(_BRANCHES),
    build,
)
