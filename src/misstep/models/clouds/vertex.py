"""Gemini and Claude at Google's Vertex AI, with application default credentials."""

import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from misstep.core.chat import Model
from misstep.core.errors import InputError
from misstep.core.values import encode
from misstep.models.client import http_model
from misstep.models.clouds import CLAUDE_PLACES, GOOGLE_PLACES
from misstep.models.clouds.claude import cloud_fields, is_claude
from misstep.models.clouds.sign_in import (
    SignIn,
    checked_region,
    first_set,
    gives_header,
    needing_extra,
    with_token,
    without_ending,
)
from misstep.models.endpoint import Endpoint, read_key
from misstep.models.exchange import Outgoing, Prepared
from misstep.models.formats import anthropic, gemini
from misstep.models.providers import ANTHROPIC_VERSION, address_of, bearer, service_for

SCOPE = "https://www.googleapis.com/auth/cloud-platform"
CLAUDE_VERSION = "vertex-2023-10-16"

_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_ADVICE = f"run gcloud auth application-default login, or set {_KEY_FILE}"


class _Account(NamedTuple):
    token: Callable[[], str] | None = None
    project: str | None = None
    quota_project: str | None = None


@asynccontextmanager
async def connect(endpoint: Endpoint) -> AsyncIterator[Model]:
    name, claude = endpoint.name.rpartition("/")[2], is_claude(endpoint.name)
    places = (CLAUDE_PLACES, GOOGLE_PLACES) if claude else (GOOGLE_PLACES, CLAUDE_PLACES)
    project, location = map(first_set, zip(*places, strict=True))
    if not location:
        raise InputError(
            f"{endpoint.label} needs a location: set GOOGLE_CLOUD_LOCATION to global, "
            "or to a region such as us-east5"
        )
    host = _host(checked_region(location, "us-east5"))
    key, sign_in, account = read_key(endpoint, (), False), SignIn(endpoint, _ADVICE), _Account()
    if not (key or gives_header(endpoint, "authorization", "x-goog-api-key")):
        account = await sign_in.start(lambda: _default_account(endpoint))
    if not (project := project or account.project or account.quota_project or ""):
        raise InputError(f"{endpoint.label} needs a project: set GOOGLE_CLOUD_PROJECT to its id")
    base = without_ending(endpoint.base_url or f"https://{host}", "/v1(beta1)?")
    place = f"projects/{quote(project, safe=':')}/locations/{location}"

    def url(stream: bool, operation: str) -> URL:
        return address_of(base, (_claude if claude else _gemini)(place, name, stream, operation))

    async def adapt(outgoing: Outgoing, prepared: Prepared) -> Outgoing:
        if claude:
            outgoing = _for_claude(outgoing, prepared, name)
        if account.token:
            outgoing = with_token(outgoing, await sign_in.renew(account.token))
        return outgoing

    usual = {"x-goog-user-project": account.quota_project} if account.quota_project else {}
    usual |= ANTHROPIC_VERSION if claude else {}
    service = service_for(anthropic if claude else gemini, endpoint, base, bearer(key), usual)
    async with http_model(service._replace(url=url, adapt=adapt), endpoint) as model:
        yield model


def _host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com".removeprefix("global-")


def _gemini(place: str, name: str, stream: bool, operation: str) -> str:
    model = gemini.path(name, stream, operation).removeprefix("/v1beta/")
    return f"/v1beta1/{place}/publishers/google/{model}"


def _claude(place: str, name: str, stream: bool, operation: str) -> str:
    model = "count-tokens" if operation else quote(name, safe="@")
    method = "streamRawPredict" if stream else "rawPredict"
    return f"/v1/{place}/publishers/anthropic/models/{model}:{method}"


def _for_claude(outgoing: Outgoing, prepared: Prepared, name: str) -> Outgoing:
    fields = cloud_fields(prepared.fields, outgoing.headers, CLAUDE_VERSION)
    if prepared.passed_through and prepared.passed_through.operation:
        fields["model"] = name  # the address for counting tokens names none
    return outgoing._replace(url=outgoing.url.without_query_params("beta"), body=encode(fields))


def _default_account(endpoint: Endpoint) -> _Account:
    with needing_extra(endpoint):
        import google.auth
        from google.auth.transport.requests import Request
    # The library's own message would quote the value, which is often the key itself.
    if (path := os.environ.get(_KEY_FILE)) and not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{_KEY_FILE} should be the path of a key file, and no file is there")
    request = Request()
    credentials, project = google.auth.default(scopes=[SCOPE], request=request)

    def token() -> str:
        if not credentials.valid:  # which it ceases to be some minutes before it expires
            credentials.refresh(request)
        return str(credentials.token)

    token()
    return _Account(token, project, credentials.quota_project_id)
