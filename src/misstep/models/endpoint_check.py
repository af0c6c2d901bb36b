"""`misstep check`: testing a model's endpoint with five small requests like a run's own."""

import re
from collections.abc import AsyncIterator
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from misstep.core.chat import (
    CALL_IN_TEXT,
    AssistantMessage,
    ContentBlocked,
    Model,
    ModelRequest,
    ToolMessage,
    UserMessage,
)
from misstep.core.errors import ContextFull, EpisodeError, InputError, ModelUnreachable, RunStopped
from misstep.core.secrets import mask
from misstep.core.settings import Settings
from misstep.core.values import format_call, shorten
from misstep.core.world import ToolSpec
from misstep.models import errors, truncation
from misstep.models.client import HttpModel
from misstep.models.endpoint import Endpoint, endpoint_for
from misstep.models.pricing import Budget, MeteredModel, Price, price_for
from misstep.models.providers import PROVIDERS

MAX_RETRIES = 1
MAX_DETAIL_CHARS = 600  # characters

FindingStatus = Literal["works", "fails", "unknown"]

# Each check, and whether a run depends on it.
CHECKS = {
    "endpoint": True,
    "plain_reply": True,
    "streaming": False,
    "tool_call": True,
    "forced_call": False,
    "tool_result": True,
    "long_prompt": True,
    "token_counts": False,
    "price": False,
}

_SYSTEM = "You work in a library. Keep your answers short."
_ARGS = {"author": "Basho", "page[size]": 3}  # Anthropic refuses such a name, so it is mapped
_TOOL = ToolSpec(
    "list_books",
    "List an author's books.",
    {
        "type": "object",
        "properties": {
            "author": {"type": "string"},
            "page[size]": {"type": "integer", "description": "How many books to list."},
        },
        "required": list(_ARGS),
    },
)
_RESULT = '{"books": ["The Narrow Road", "Winter Days", "The Seashell Game"]}'
_PASSWORDS = ("heron", "quartz")
# Each word is at least one token for any model.
_FILLER = "every morning these people bring their books along while others watch quietly\n" * 500

_PLAIN = ModelRequest(_SYSTEM, [UserMessage("Say that you are ready.")])
_CALL = ModelRequest(
    _SYSTEM, [UserMessage("List books by Basho, with a page size of 3.")], (_TOOL,)
)
_FORCED = ModelRequest(_SYSTEM, [UserMessage("Say hello.")], (_TOOL,), "required")
_LONG_TEXT = "The first password is {}.\n{}The second password is {}. Repeat both passwords."
_LONG = ModelRequest(
    _SYSTEM, [UserMessage(_LONG_TEXT.format(_PASSWORDS[0], _FILLER, _PASSWORDS[1]))]
)

# A run waits longer than a check does, so it may get past these.
_MAY_SUCCEED_LATER = re.compile(r"^\S+ (answered 429|was silent)")


class EndpointFinding(Struct, frozen=True):
    """The result of one check. `required` says that a run fails if this check does."""

    name: str
    status: FindingStatus
    detail: str
    required: bool


class EndpointReport(Struct, frozen=True, kw_only=True):
    """The result of `misstep check`. Tokens and cost are those of the check's own replies."""

    format: int = 1
    model: str
    address: str | None  # unknown for a provider that does not use Misstep's client
    wire_format: str | None
    usable: bool
    checks: list[EndpointFinding]
    notes: list[str]
    replies: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class _ProbeResult(NamedTuple):
    """What one test request showed."""

    status: FindingStatus
    detail: str


async def check_endpoint(settings: Settings) -> EndpointReport:
    """Test the agent's model, and report what works.

    Raises `InputError` if the settings are such that nothing can be sent.
    """
    endpoint = replace(endpoint_for("agent", settings), retries=MAX_RETRIES)
    price, budget = price_for(endpoint, settings), Budget(None)
    connect = PROVIDERS.require(endpoint.provider, "provider")
    async with connect(endpoint) as model:
        server = model.server if isinstance(model, HttpModel) else None
        address = server and str(URL(server.base_url).with_query(None))
        where = f"{server.wire.NAME} at {address}" if server else endpoint.label
        checker = _EndpointProber(MeteredModel(model, price, budget), endpoint, price)
        verdicts = {name: verdict async for name, verdict in checker.verdicts(where)}
    findings = []
    for name, required in CHECKS.items():
        status, detail = verdicts.get(name, _ProbeResult("unknown", "not tried"))
        findings.append(
            EndpointFinding(name, status, shorten(mask(detail), MAX_DETAIL_CHARS), required)
        )
    usages = [reply.usage for reply in checker.replies]
    return EndpointReport(
        model=endpoint.label,
        address=address,
        wire_format=server and server.wire.NAME,
        usable=not any(found.required and found.status == "fails" for found in findings),
        checks=findings,
        notes=list(dict.fromkeys(note for reply in checker.replies for note in reply.notes)),
        replies=len(usages),
        input_tokens=sum(usage.input_tokens for usage in usages),
        output_tokens=sum(usage.output_tokens for usage in usages),
        cost=budget.spent if checker.knows_cost else None,
    )


class _EndpointProber:
    """Sends the test requests in order, and keeps the replies."""

    def __init__(self, model: Model, endpoint: Endpoint, price: Price | None) -> None:
        self.model, self.endpoint, self.price = model, endpoint, price
        self.replies: list[AssistantMessage] = []
        self._called: tuple[ModelRequest, AssistantMessage] | None = (
            None  # the first reply that had a call
        )

    async def verdicts(self, where: str) -> AsyncIterator[tuple[str, _ProbeResult]]:
        first = await self._ask(_PLAIN)
        if isinstance(first, Exception) and not isinstance(first, ContentBlocked):
            yield "endpoint", _ProbeResult("fails", f"{where}: {first}")
            return
        yield "endpoint", _ProbeResult("works", f"reached and signed in: {where}")
        if isinstance(first, Exception):
            yield "plain_reply", _failure(first)
            return
        yield "plain_reply", _check_text(first)
        yield "streaming", _check_streaming(first)
        yield "tool_call", await self._tool_call()
        yield "forced_call", await self._forced_call()
        yield "tool_result", await self._tool_result()
        yield "long_prompt", await self._long_prompt()
        yield "token_counts", self._token_counts()
        yield "price", self._price()

    async def _ask(self, request: ModelRequest) -> AssistantMessage | Exception:
        try:
            reply = await self.model.complete(request)
        except (EpisodeError, ContextFull, RunStopped, InputError) as error:
            return error
        self.replies.append(reply)
        if reply.calls and request.tools and not self._called:
            self._called = request, reply
        return reply

    async def _tool_call(self) -> _ProbeResult:
        if isinstance(reply := await self._ask(_CALL), Exception):
            return _failure(reply)
        if not reply.calls and CALL_IN_TEXT.search(reply.text):
            return _ProbeResult(
                "fails", "the server left the call as text; check its tool-call parser"
            )
        if not reply.calls:
            return _ProbeResult("unknown", f"the model made no call: {_describe_reply(reply)}")
        if any((call.name, call.args) == (_TOOL.name, _ARGS) for call in reply.calls):
            return _ProbeResult("works", format_call(_TOOL.name, _ARGS))
        call = reply.calls[0]
        made = call.problem or format_call(call.name, call.args, MAX_DETAIL_CHARS * 2)
        return _ProbeResult("unknown", f"the model or the server got the call wrong: {made}")

    async def _forced_call(self) -> _ProbeResult:
        if isinstance(reply := await self._ask(_FORCED), Exception):
            return _failure(reply)
        if set(errors.fallback_notes(self.endpoint.label, ["tool_choice"])) <= set(reply.notes):
            return _ProbeResult("works", "by a fallback, which leaves the choice to the model")
        if reply.calls:
            return _ProbeResult("works", "the model called a tool when it had to")
        if reply.truncated:
            return _ProbeResult("unknown", _describe_reply(reply))
        return _ProbeResult("fails", "the server ignores the demand for a call")

    async def _tool_result(self) -> _ProbeResult:
        if not self._called:
            return _ProbeResult("unknown", "there was no call to answer")
        request, called = self._called
        results = [ToolMessage(c, c.problem or _RESULT, bool(c.refusal)) for c in called.calls]
        turns = [*request.turns, called, *results]
        if isinstance(
            reply := await self._ask(ModelRequest(_SYSTEM, turns, request.tools)), Exception
        ):
            return _failure(reply)
        return _ProbeResult("works", "the server took the model's own turn back, with the result")

    async def _long_prompt(self) -> _ProbeResult:
        if isinstance(reply := await self._ask(_LONG), Exception):
            return _failure(reply)
        tokens, words = reply.usage.input_tokens, len(_LONG.turns[0].text.split())
        counted = f"the server counted {tokens:,} tokens for {words:,} words"
        if truncation.has_too_few_tokens(_LONG, reply):
            return _ProbeResult("fails", f"cut short: {counted}; {truncation.TRUNCATION_ADVICE}")
        if tokens >= words:
            return _ProbeResult("works", counted)
        if all(password in reply.text.lower() for password in _PASSWORDS):
            return _ProbeResult("works", f"the model read the start and the end of {words:,} words")
        return _ProbeResult("unknown", f"{counted}, and the model did not repeat what they said")

    @property
    def _has_counts(self) -> bool:
        return all(r.usage.input_tokens or r.usage.output_tokens for r in self.replies)

    @property
    def knows_cost(self) -> bool:
        stated = all(reply.usage.cost for reply in self.replies)
        return bool(self.replies) and (stated or (self._has_counts and self.price is not None))

    def _token_counts(self) -> _ProbeResult:
        if self._has_counts:
            return _ProbeResult("works", "the server reports them")
        return _ProbeResult("fails", "the server leaves them out, so a run cannot count its tokens")

    def _price(self) -> _ProbeResult:
        if self.price is None:
            return _ProbeResult("fails", "none is listed, so --max-cost needs --price IN,OUT")
        if not self.knows_cost:
            return _ProbeResult("fails", "--max-cost cannot work without token counts")
        return _ProbeResult("works", "it is known, so --max-cost can work")


def _failure(error: Exception) -> _ProbeResult:
    may_pass = isinstance(error, ModelUnreachable) and _MAY_SUCCEED_LATER.match(str(error))
    return _ProbeResult("unknown" if may_pass else "fails", str(error))


def _describe_reply(reply: AssistantMessage) -> str:
    """Return how a reply ended and what it said, in words."""
    limit = ", at the token limit" * reply.truncated
    said = f'"{reply.text.strip()}"' if reply.text.strip() else "nothing"
    return f"it finished with {reply.finish_reason or 'no reason'}{limit}, and said {said}"


def _check_text(reply: AssistantMessage) -> _ProbeResult:
    return _ProbeResult("works" if reply.text.strip() else "unknown", _describe_reply(reply))


def _check_streaming(reply: AssistantMessage) -> _ProbeResult:
    if reply.streamed:
        return _ProbeResult("works", "the reply came as a stream")
    return _ProbeResult("fails", "replies come whole, so each must fit within --request-timeout")
