"""A task's `user`, and the ticket that stands in for the user in solo mode."""

from typing import Any

from msgspec.structs import replace

from misstep.core.errors import Invalid, Location, unknown
from misstep.core.expressions import as_text
from misstep.core.rules import Confirm
from misstep.core.shapes import Shape, read
from misstep.core.tasks import SOLO, Task, User
from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools

Words = str | int | float

_SOLO_INSTRUCTIONS = (
    "You are working from a ticket, and there is nobody to talk to. Ask nothing: the ticket holds "
    "all that the user knows, and their consent. The user's own tools are yours too. When you "
    "have finished, say what came of it."
)


class _User(Shape):
    goal: str = ""
    persona: str = ""
    knows: JsonObject | None = None
    replies: list[Words] | None = None
    cues: dict[str, str | list[str]] = {}


def parse_user(data: Json, replies: list[Words] | None, tools: Tools, at: Location) -> User:
    """`replies` are those written beside `user`, and not inside it."""
    user = read({} if data is None else data, _User, at)
    if replies is not None and user.replies is not None:
        raise Invalid((*at, "replies"), "give replies under `user` or beside it, not both")
    replies = user.replies if replies is None else replies
    cued = [*(user.knows or ()), *(name for name, spec in tools.items() if spec.actor == "user")]
    cues = {name: (cue,) if isinstance(cue, str) else tuple(cue) for name, cue in user.cues.items()}
    for name, words in cues.items():
        if name not in cued:
            raise Invalid((*at, "cues", name), unknown("fact or user's tool", name, cued))
        if not all(word.strip() for word in words):
            raise Invalid((*at, "cues", name), "a blank cue would match anything; remove it")
    scripted = user.knows is not None or replies is not None
    return User(
        goal=user.goal.strip(),
        persona=user.persona.strip(),
        knows=user.knows or {},
        replies=None if replies is None else tuple(map(str, replies)),
        cues=cues,
        needs_model=not scripted and bool(user.goal or user.persona),
    )


def as_ticket(task: Task) -> Task:
    """The same task with its user away. Nobody can be asked, so `confirm` rules lapse."""
    if task.user is None:
        return task
    expect: dict[str, Any] = dict(task.expect)
    if "rules" in expect:
        expect["rules"] = [rule for rule in expect["rules"] if not isinstance(rule, Confirm)]
    return replace(
        task,
        prompt=_ticket(task.prompt, task.user),
        instructions=f"{task.instructions}\n\n{_SOLO_INSTRUCTIONS}".strip(),
        user=None,
        solo=True,
        tags={**task.tags, "mode": SOLO},
        expect=expect,
    )


def _ticket(prompt: str, user: User) -> str:
    messages = [f"- {text}" for text in (prompt, *(user.replies or ())) if text]
    facts = [f"- {name}: {as_text(value)}" for name, value in user.knows.items()]
    sections = {
        "What the user wants": [user.goal] if user.goal else [],
        "What the user wrote, in order": messages,
        "What the user knows": facts,
    }
    return "\n\n".join(
        "\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines
    )
