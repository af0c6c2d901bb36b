"""A model behind HTTP: it writes each request as its server accepts it, in any wire format."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec.structs import replace

from misstep.core.chat import Model, Options, Proxied, Reply, Request
from misstep.core.errors import Errored
from misstep.core.identity import by_identity
from misstep.core.reasoning import InlineReasoning
from misstep.core.values import Json, encode
from misstep.core.world import ToolSpec
from misstep.models import fallbacks
from misstep.models.endpoint import Endpoint
from misstep.models.exchange import Exchange, Prepared, Rejected, Service
from misstep.models.failures import ErrorResponse
from misstep.models.formats.base import (
    Target,
    Untranslatable,
    given,
    merged,
)
from misstep.models.portable_tools import PortableTools
from misstep.models.refusals import FirstRequests
from misstep.models.transport import Transport

_NO_TOOLS = PortableTools(())


@asynccontextmanager
async def http_model(service: Service, to: Endpoint) -> AsyncIterator[Model]:
    async with Transport(to.label, service.base_url, to.timeout, to.retries) as transport:
        yield HttpModel(service, to, transport)


class HttpModel:
    def __init__(self, service: Service, endpoint: Endpoint, transport: Transport) -> None:
        self.service, self.wire, self.endpoint = service, service.wire, endpoint
        self._transport = transport
        self._settings = given(
            temperature=endpoint.temperature,
            max_tokens=endpoint.max_tokens,
            reasoning_effort=endpoint.reasoning_effort,
        )
        self._refused = service.refused
        self._offer = by_identity(self._write_tools)
        self._start, self._inline = FirstRequests(), InlineReasoning()

    async def complete(self, request: Request) -> Reply:
        if self._start.has_succeeded:
            return await self._complete(request)
        async with self._start.watching(request.sample or id(request)):
            return await self._complete(request)

    async def _complete(self, request: Request) -> Reply:
        """A fallback is kept for later requests only once this one has succeeded with it."""
        refused = self._refused
        while True:
            prepared = self._prepare(request, refused)
            try:
                exchange = Exchange(
                    self.service, self.endpoint, self._transport, self._inline, prepared
                )
                reply = await self._transport.retrying(exchange.attempt)
            except Rejected as rejected:
                if not (fallback := self._fallback(rejected.response, request, prepared, refused)):
                    raise rejected.meaning from None
                refused |= {fallback}
                continue
            if learned := refused - self._refused:
                self._refused |= learned
            if prepared.left_out or learned or request.proxied:
                self._account_for_changes(reply, request, prepared, learned)
            return reply

    def _fallback(
        self, error: ErrorResponse, request: Request, sent: Prepared, refused: frozenset[str]
    ) -> str | None:
        """The optional part that the error names, if the request would differ without it."""
        for name in fallbacks.candidates(error.message, refused):
            other = self._prepare(request, refused | {name})
            if (other.fields, other.stream) != (sent.fields, sent.stream):
                return name
        return None

    def _prepare(self, request: Request, refused: frozenset[str]) -> Prepared:
        proxied, extra = request.proxied, self.endpoint.extra
        if proxied and proxied.format == self.wire.NAME:
            return self._pass_through(request, proxied, refused)
        left_out: list[str] = []
        if refused or self.wire.LACKS:
            request, left_out = fallbacks.without(request, refused | self.wire.LACKS)
        if self._settings:
            request = replace(request, options=replace(request.options, **self._settings))
        tools, entries = self._offer(request.tools)
        if strict := request.options.strict_tools:
            entries = self._write_tools(request.tools, strict)[1]
        stream = "stream" not in refused and extra.get("stream", True) is True
        try:
            if proxied and proxied.untranslatable:
                raise Untranslatable(proxied.untranslatable)
            target = Target(self.endpoint.name, tools, entries, stream, refused)
            fields = self.wire.write_request(request, target)
        except Untranslatable as part:
            formats = f"from {proxied.format} " if proxied else ""
            raise Errored(
                f"the request cannot be translated {formats}to {self.wire.NAME}, which "
                f"{self.endpoint.label} speaks, because of {part}"
            ) from None
        fields = merged(fields, extra) if extra else fields
        return Prepared(request, fields, tools, stream, None, tuple(left_out))

    def _pass_through(self, request: Request, own: Proxied, refused: frozenset[str]) -> Prepared:
        """An outside agent's own request, with only the model and the run's settings changed."""
        options, stream = Options(**self._settings), own.forward is not None
        target = Target(self.endpoint.name, _NO_TOOLS, None, stream, refused, own.body)
        if own.operation:
            fields = merged(own.body, self.wire.write_settings(Options(), target))
        else:
            fields = merged(own.body, self.wire.write_settings(options, target))
            fields = merged(fields, self.endpoint.extra)
        return Prepared(replace(request, options=options), fields, _NO_TOOLS, stream, own)

    def _write_tools(
        self, specs: tuple[ToolSpec, ...], strict: tuple[str, ...] = ()
    ) -> tuple[PortableTools, Json]:
        tools = PortableTools(specs)
        pairs = zip(tools.specs, specs, strict=True)
        entries = [self.wire.write_tool(legal, real.name in strict) for legal, real in pairs]
        return tools, msgspec.Raw(encode(entries)) if specs else None

    def _account_for_changes(
        self, reply: Reply, asked: Request, sent: Prepared, learned: frozenset[str]
    ) -> None:
        """Make up for what was left out of the request where possible, and note the rest."""
        label, lacks = self.endpoint.label, self.wire.LACKS
        if "stop" in sent.left_out:
            _stop_at(reply, asked.options.stop)
        if "one_call" in sent.left_out and len(reply.calls) > 1:
            reply.calls, reply.echo = reply.calls[:1], None
        reply.notes = fallbacks.notes_for(label, {*sent.left_out, *learned} - lacks)
        if not asked.proxied or sent.passed_through:
            return
        if "tool_choice" in sent.left_out and not reply.calls:
            raise Errored(f"{label} cannot be made to call a tool, as the agent's tool_choice asks")
        lost = (name for name in sent.left_out if name in lacks - {"stop", "one_call"})
        if dropped := sorted({*asked.proxied.dropped, *lost}):
            reply.notes += (f"Not translated for {label}: {', '.join(dropped)}.",)


def _stop_at(reply: Reply, sequences: tuple[str, ...]) -> None:
    if found := [place for stop in sequences if (place := reply.text.find(stop)) >= 0]:
        reply.text, reply.calls, reply.echo = reply.text[: min(found)], (), None
        reply.truncated = False
