"""Could these calls meet the request? A judge rates any episode, with no reference.

The measure is Traj-Satisfy, of He et al. (arXiv:2510.04550).
"""

from collections.abc import Sequence

from msgspec import Struct

from misstep.core.chat import Models
from misstep.core.options import switch
from misstep.core.records import Event, calls_in, messages_in
from misstep.core.settings import Settings
from misstep.core.values import encode
from misstep.core.world import Tools
from misstep.grading.evidence import Evidence, Grade
from misstep.grading.judge import ask_judge

_DESCRIPTION = 120  # characters of each, as in the paper; its judge sees no arguments either
_QUESTION = (
    "An assistant chose these tools, in this order, to meet a user's request. Rate from 0 to 10 "
    "how fully they could meet it, if each were given the right arguments. 0 to 2: of no use. "
    "3 or 4: the heart of the request is missed. 5 or 6: it is met in part. 7 or 8: only small "
    "gaps remain. 9 or 10: all of it is met."
)


class _Rating(Struct):
    reason: str
    score: float


async def amend(grade: Grade, evidence: Evidence) -> None:
    events = evidence.episode.events
    grade.metrics |= await asked_for(events, evidence.tools, evidence.settings, evidence.models)


async def asked_for(
    events: Sequence[Event], tools: Tools, settings: Settings, models: Models
) -> dict[str, float]:
    """The metric, under `-o satisfy=on`."""
    if not switch(settings, "satisfy"):
        return {}
    return {"satisfaction": await satisfaction(events, tools, models)}


async def satisfaction(events: Sequence[Event], tools: Tools, models: Models) -> float:
    """From 0 to 10."""
    request = "\n".join(m.text for _, m in messages_in(events, "user") if not m.aside)
    names = [call.tool for _, call in calls_in(events) if call.actor == "agent"]
    chosen = [
        {"tool": name, "does": tools[name].description[:_DESCRIPTION] if name in tools else ""}
        for name in names
    ]
    material = {"request": request, "tools": encode(chosen).decode()}
    rating = await ask_judge(models, _QUESTION, material, _Rating)
    return min(10.0, max(0.0, rating.score))
