"""Claude and other models at Amazon Bedrock, with an API key or signed requests."""

import base64
import re
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

from yarl import URL

from misstep.core import secrets
from misstep.core.chat import Model
from misstep.core.errors import InputError, Refused
from misstep.core.values import JsonObject, decode, encode
from misstep.models.client import http_model
from misstep.models.clouds import AWS_REGIONS, BEDROCK_KEY
from misstep.models.clouds.claude import cloud_fields, is_claude
from misstep.models.clouds.sign_in import (
    SignIn,
    checked_region,
    first_set,
    gives_header,
    needing_extra,
    without_ending,
)
from misstep.models.endpoint import Endpoint, read_key
from misstep.models.exchange import Outgoing, Prepared, Service
from misstep.models.formats import anthropic, openai_chat, openai_responses
from misstep.models.formats.base import UNREADABLE
from misstep.models.providers import ANTHROPIC_VERSION, address_of, bearer, service_for
from misstep.models.sse import Event, EventParser, write_event

CLAUDE_VERSION = "bedrock-2023-05-31"

_ADVICE = f"run aws configure or aws sso login, or set {BEDROCK_KEY}"
_HOST = re.compile(r"(?:^|\.)bedrock-(?P<kind>runtime|mantle)(?:-fips)?\.(?P<region>[a-z0-9-]+)\.")
_NEEDS_RESPONSES = re.compile(r"openai\.gpt-(?!oss)")
# The status that an error would have had outside a stream. Any other kind is tried again.
_STATUSES = {"validationException": 400, "throttlingException": 429}


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Model]:
    sign_in, key = SignIn(endpoint, _ADVICE), read_key(endpoint, (BEDROCK_KEY,), False)
    host = _HOST.search(URL(endpoint.base_url or "").host or "")
    is_mantle = bool(host and host["kind"] == "mantle")
    session = await sign_in.start(lambda: _session(endpoint))
    region = host["region"] if host else await sign_in.start(lambda: _region(endpoint, session))
    credentials = None
    if not (key or gives_header(endpoint, "authorization", "x-api-key")):
        credentials = await sign_in.start(lambda: _credentials(session))
    base = endpoint.base_url or f"https://bedrock-runtime.{region}.amazonaws.com"
    service = _service(endpoint, base, key, is_mantle)
    signed_for = "bedrock-mantle" if is_mantle else "bedrock"

    async def adapt(outgoing: Outgoing, prepared: Prepared) -> Outgoing:
        if service.parser is _FrameParser:
            outgoing = _for_invoke(outgoing, prepared, endpoint)
        if credentials is None:
            return outgoing
        return await sign_in.renew(lambda: _signed(outgoing, credentials, signed_for, region))

    async with http_model(service._replace(adapt=adapt), endpoint) as model:
        yield model


def _service(endpoint: Endpoint, base: str, key: str, is_mantle: bool) -> Service:
    """Mantle, Bedrock's second endpoint, has other paths than the usual one."""
    base = without_ending(base, "(/openai|/anthropic)?(/v1)?")

    def under(path: str) -> str:
        return str(address_of(base, path))

    if _NEEDS_RESPONSES.search(endpoint.name):
        return service_for(openai_responses, endpoint, under("/openai/v1"), bearer(key))
    if not is_claude(endpoint.name):
        root = under("/v1" if is_mantle else "/openai/v1")
        return service_for(openai_chat, endpoint, root, bearer(key))
    if is_mantle:
        return service_for(anthropic, endpoint, under("/anthropic"), bearer(key), ANTHROPIC_VERSION)

    def url(stream: bool, _operation: str) -> URL:
        action = "invoke-with-response-stream" if stream else "invoke"
        return address_of(base, f"/model/{quote(endpoint.name, safe=':')}/{action}")

    service = service_for(anthropic, endpoint, base, bearer(key), ANTHROPIC_VERSION)
    return service._replace(url=url, parser=_FrameParser)


def _for_invoke(outgoing: Outgoing, prepared: Prepared, endpoint: Endpoint) -> Outgoing:
    """A Messages request as InvokeModel takes it."""
    if prepared.passed_through and (operation := prepared.passed_through.operation):
        problem = f"{endpoint.label} lacks {operation}"
        raise Refused(problem, (404, encode(anthropic.write_error(404, problem, False)).decode()))
    fields = cloud_fields(prepared.fields, outgoing.headers, CLAUDE_VERSION)
    fields.pop("stream", None)
    headers = dict(outgoing.headers)
    if betas := headers.pop("anthropic-beta", "").replace(",", " ").split():
        fields["anthropic_beta"] = list(dict.fromkeys([*fields.get("anthropic_beta", ()), *betas]))
    return Outgoing(outgoing.url.without_query_params("beta"), encode(fields), headers)


class _FrameParser(EventParser):
    """Splits AWS's binary event stream into the server-sent events that Anthropic would send."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[Event]:
        from botocore.eventstream import ParserError

        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                if event := _event_in(frame.headers, frame.payload):
                    yield Event(write_event(event), encode(event))
        except (ParserError, *UNREADABLE):
            yield Event(b"", b"a damaged frame")  # not JSON, so the reply counts as broken off


def _event_in(headers: dict[str, str], payload: bytes) -> JsonObject | None:
    if headers[":message-type"] == "event":
        is_chunk = headers[":event-type"] == "chunk"
        return dict(decode(base64.b64decode(decode(payload)["bytes"]))) if is_chunk else None
    kind = headers.get(":exception-type") or headers[":error-code"]
    message = headers.get(":error-message") or decode(payload).get("message") or kind
    error = {"type": kind, "message": message, "status_code": _STATUSES.get(kind, 500)}
    return {"type": "error", "error": error}


def _session(endpoint: Endpoint) -> Any:
    with needing_extra(endpoint):
        from botocore.session import Session
    return Session()


def _region(endpoint: Endpoint, session: Any) -> str:
    if not (region := first_set(AWS_REGIONS) or session.get_config_variable("region")):
        raise InputError(f"{endpoint.label} needs a region: set AWS_REGION, as in us-east-1")
    return checked_region(region, "us-east-1")


def _credentials(session: Any) -> Any:
    if (credentials := session.get_credentials()) is None:
        raise LookupError("No AWS credentials were found.")
    credentials.get_frozen_credentials()  # a role or a single sign-on is first tried here
    return credentials


def _signed(outgoing: Outgoing, credentials: Any, service: str, region: str) -> Outgoing:
    """With a SigV4 signature. It covers AWS's own headers only, as a gateway may change others."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    current = credentials.get_frozen_credentials()  # renewed if they are about to expire
    covered = {n: v for n, v in outgoing.headers.items() if n.startswith(("x-amz", "content-type"))}
    request = AWSRequest("POST", str(outgoing.url), covered, outgoing.body)
    SigV4Auth(current, service, region).add_auth(request)
    headers = outgoing.headers | {name.lower(): value for name, value in request.headers.items()}
    for secret in (current.token or "", current.access_key, current.secret_key):
        secrets.add(secret)
    return outgoing._replace(headers=headers, signature=headers["authorization"].rpartition("=")[2])
