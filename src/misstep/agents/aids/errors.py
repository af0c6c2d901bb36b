"""A6 to A8: what to do when a call fails."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from misstep.agents.aids.aid import Aid
from misstep.agents.aids.manuals import documentation
from misstep.agents.aids.memory import Recap
from misstep.core.chat import ToolCall
from misstep.core.records import Actor
from misstep.core.values import call_text, shorten
from misstep.core.world import Response

RETRIES = 3
LONGEST_WAIT = 3600.0


class Kind(NamedTuple):
    name: str
    statuses: tuple[int, ...]
    words: str  # as databases, file systems and plain tools put it
    meaning: str
    strategy: str


TIMEOUT = Kind(
    "timeout",
    (408, 504),
    r"timed out|timeout|ETIMEDOUT|connection reset",
    "It may pass, and the call may have gone through.",
    "Find out whether the change was made before you send it again.",
)
TRANSIENT = Kind(
    "transient",
    (425, 429, 500, 502, 503),
    r"try again|temporar|rate limit|deadlock|database is locked|connection refused|EAGAIN|EBUSY",
    "It is likely to pass.",
    "It has been retried. Use another tool for the job, or tell the user.",
)
PERMANENT = Kind(
    "permanent",
    (402, 405, 410, 451, 501),
    r"will not help|permanently|no space left|disk full|quota|read-only file",
    "The same call will go on failing.",
    "Use another tool for the job; or undo any half-done work and tell the user.",
)
DENIED = Kind(
    "denied",
    (401, 403),
    r"permission|denied|forbidden|unauthori[sz]ed|not permitted|EACCES|token.{0,20}expired",
    "The credentials do not allow this.",
    "Check the credentials and refresh them if a tool can. If not, leave it and tell the user.",
)
NOT_FOUND = Kind(
    "not found",
    (404,),
    r"not found|no such|does not exist|there is no|ENOENT",
    "What the call names is not there.",
    "Check the arguments against earlier results. Then try an alternative, or tell the user.",
)
INVALID = Kind(
    "bad request",
    (400, 413, 415, 422),
    r"invalid|malformed|syntax error|constraint|missing argument|must be",
    "The arguments are at fault.",
    "Correct the arguments; do not send them again unchanged.",
)
CONFLICT = Kind(
    "conflict",
    (409, 412),
    r"already exists|duplicate|EEXIST",
    "The call clashes with how things stand.",
    "Read the current state, and decide again.",
)
KINDS = (PERMANENT, DENIED, NOT_FOUND, INVALID, TIMEOUT, TRANSIENT, CONFLICT)

_STATUS = re.compile(r"(?:^|\b(?:HTTP|status|error|code)\W{0,3})([45]\d\d)\b", re.IGNORECASE)
_RETRY_AFTER = re.compile(r"retry.after\W{0,3}(\d+(?:\.\d+)?)", re.IGNORECASE)


def classify(response: Response) -> Kind | None:
    """By the HTTP status if there is one, else by the wording."""
    if (error := response.error) is None:
        return None
    if response.refusal:
        return {"unknown_tool": NOT_FOUND, "blocked": DENIED}.get(response.refusal, INVALID)
    status = int(found[1]) if (found := _STATUS.search(error)) else 0
    by_status = next((kind for kind in KINDS if status in kind.statuses), None)
    by_words = next((kind for kind in KINDS if re.search(kind.words, error, re.IGNORECASE)), None)
    if (by_status, by_words) in ((CONFLICT, TRANSIENT), (TRANSIENT, PERMANENT)):
        return by_words  # a lock, or a server that says it is down for good
    return by_status or by_words


class Classify(Aid):
    name = "errors"

    async def amend(self, call: ToolCall, response: Response) -> Response:
        if kind := classify(response):
            return self.advised(response, f"Kind of error: {kind.name}. {kind.meaning}")
        return response


class Strategy(Aid):
    """Retries what may pass, with backoff, and says what to do about the rest."""

    name = "retry"

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        """One at a time, so that a retry comes before the calls that were meant to follow it."""
        responses = await super().perform(calls[:1], aside, actor)
        for call in calls[1:]:
            responses += await super().perform([call], "", actor)
        return responses

    async def amend(self, call: ToolCall, response: Response) -> Response:
        spec = self.spec(call.name)
        passing = (TRANSIENT, TIMEOUT) if spec and not spec.writes else (TRANSIENT,)
        for attempt in range(RETRIES):
            if classify(response) not in passing:
                break
            asked = _RETRY_AFTER.search(response.error or "")
            self.wait(min(max(2.0**attempt, float(asked[1]) if asked else 0), LONGEST_WAIT))
            self.log(f"retry {attempt + 1} of {call.name}")
            (response,) = await self.inner.perform([ToolCall(call.name, call.args)])
        if (kind := classify(response)) is None:
            return response
        return self.advised(response, (TRANSIENT if kind in passing else kind).strategy)


class Diagnose(Recap):
    """Has a model look into an error of no known kind."""

    name = "diagnose"
    brief = (
        "An agent's tool call has failed. From the error, the work so far and the tool's "
        "documentation, give the likely cause and the best next step, in two sentences."
    )

    async def amend(self, call: ToolCall, response: Response) -> Response:
        await super().amend(call, response)
        spec = self.spec(call.name)
        if response.error is None or spec is None or classify(response):
            return response
        failure = f"{call_text(call.name, call.args, 300)} failed: {shorten(response.error, 2000)}"
        question = "\n\n".join([super().note(), documentation(spec), failure])
        return self.advised(response, f"Diagnosis: {await self.consult(self.brief, question)}")

    def note(self) -> str:
        return ""
