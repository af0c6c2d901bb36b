"""A6 to A8: what to do when a call fails."""

import re
from collections.abc import Sequence

from misstep.agents.aids.aid import Aid
from misstep.agents.aids.error_kinds import TIMEOUT, TRANSIENT, classify
from misstep.agents.aids.manuals import documentation
from misstep.agents.aids.memory import Recap
from misstep.core.chat import ToolCall
from misstep.core.records import Actor
from misstep.core.values import call_text, shorten
from misstep.core.world import Response

RETRIES = 3
LONGEST_WAIT = 3600.0

_RETRY_AFTER = re.compile(r"retry.after\W{0,3}(\d+(?:\.\d+)?)", re.IGNORECASE)


class Classify(Aid):
    """Says what kind an error is."""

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
        return ""  # the recap is for the adviser alone
