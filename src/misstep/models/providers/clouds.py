"""The providers for Azure, Bedrock and Vertex AI, which sign in with each cloud's library."""

import asyncio
import base64
import logging
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

from yarl import URL

from misstep.core import secrets
from misstep.core.chat import Model
from misstep.core.errors import InputError, RequestRefused, RunStopped
from misstep.core.secrets import read_headers
from misstep.core.values import JsonObject, decode, encode, shorten
from misstep.models.client import HttpRequest, ModelServer, PreparedRequest, http_model
from misstep.models.endpoint import Endpoint, read_key
from misstep.models.errors import TransientError
from misstep.models.formats import anthropic, gemini, openai_chat, openai_responses
from misstep.models.formats.base import SHAPE_ERRORS, EventParser, ServerEvent, write_event
from misstep.models.providers import (
    AWS_REGIONS,
    AZURE_KEY,
    BEDROCK_KEY,
    CLAUDE_PLACES,
    GOOGLE_PLACES,
)
from misstep.models.providers.hosted import ANTHROPIC_VERSION, bearer, join_url, server_for

_AZURE_SCOPE = "https://ai.azure.com/.default"
_AZURE_ADVICE = f"run az login, or set {AZURE_KEY}"

_BEDROCK_CLAUDE_VERSION = "bedrock-2023-05-31"
_BEDROCK_ADVICE = f"run aws configure or aws sso login, or set {BEDROCK_KEY}"
_BEDROCK_HOST = re.compile(
    r"(?:^|\.)bedrock-(?P<kind>runtime|mantle)(?:-fips)?\.(?P<region>[a-z0-9-]+)\."
)
_NEEDS_RESPONSES = re.compile(r"openai\.gpt-(?!oss)")
# The status that an error would have had outside a stream. Any other kind is tried again.
_BEDROCK_STATUSES = {"validationException": 400, "throttlingException": 429}

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_VERTEX_CLAUDE_VERSION = "vertex-2023-10-16"
_GOOGLE_KEY_FILE = "GOOGLE_APPLICATION_CREDENTIALS"
_VERTEX_ADVICE = f"run gcloud auth application-default login, or set {_GOOGLE_KEY_FILE}"

T = TypeVar("T")

# Without a handler, Python would print the library's own account of each failure as well as ours.
logging.getLogger("azure.identity").addHandler(logging.NullHandler())


# Azure


@asynccontextmanager
async def connect_azure(endpoint: Endpoint) -> AsyncIterator[Model]:
    """Connect to a deployment at Azure OpenAI's v1 API, with a key or through Entra ID."""
    key, sign_in = read_key(endpoint, (AZURE_KEY,), False), CloudSignIn(endpoint, _AZURE_ADVICE)
    headers = {"api-key": key} if key else {}
    server = server_for(openai_responses, endpoint, _azure_url(endpoint), headers)
    with ExitStack() as stack:
        if not (key or _has_header(endpoint, "authorization", "api-key")):
            token = await sign_in.start(lambda: _entra_token(endpoint, stack))

            async def adapt(post: HttpRequest, _prepared: PreparedRequest) -> HttpRequest:
                return _with_token(post, await sign_in.renew(token))

            server = server._replace(adapt=adapt)
        async with http_model(server, endpoint) as model:
            yield model


def _azure_url(endpoint: Endpoint) -> str:
    """Return the resource's v1 URL, from any of the addresses that Azure's portal shows."""
    if not endpoint.base_url:
        raise InputError(
            f"{endpoint.label} needs its resource's address: set AZURE_OPENAI_ENDPOINT or give "
            f"{endpoint.flag('base-url')}, as in https://NAME.openai.azure.com"
        )
    undated = str(URL(endpoint.base_url).without_query_params("api-version"))
    return str(join_url(_strip_path_suffix(undated, "/openai(/.*)?"), "/openai/v1"))


def _entra_token(endpoint: Endpoint, stack: ExitStack) -> Callable[[], str]:
    """Return a function that gives a token, and renews it some minutes before it expires."""
    with _requiring_cloud_extra(endpoint):
        from azure.identity import DefaultAzureCredential, get_bearer_token_provider
    token = get_bearer_token_provider(stack.enter_context(DefaultAzureCredential()), _AZURE_SCOPE)
    token()
    return token


# Amazon Bedrock


@asynccontextmanager
async def connect_bedrock(endpoint: Endpoint) -> AsyncIterator[Model]:
    """Connect to a model at Amazon Bedrock, with an API key or signed requests."""
    sign_in, key = CloudSignIn(endpoint, _BEDROCK_ADVICE), read_key(endpoint, (BEDROCK_KEY,), False)
    host = _BEDROCK_HOST.search(URL(endpoint.base_url or "").host or "")
    is_mantle = bool(host and host["kind"] == "mantle")
    session = await sign_in.start(lambda: _aws_session(endpoint))
    region = host["region"] if host else await sign_in.start(lambda: _aws_region(endpoint, session))
    credentials = None
    if not (key or _has_header(endpoint, "authorization", "x-api-key")):
        credentials = await sign_in.start(lambda: _aws_credentials(session))
    base = endpoint.base_url or f"https://bedrock-runtime.{region}.amazonaws.com"
    server = _bedrock_server(endpoint, base, key, is_mantle)
    signed_for = "bedrock-mantle" if is_mantle else "bedrock"

    async def adapt(post: HttpRequest, prepared: PreparedRequest) -> HttpRequest:
        if server.parser is _FrameParser:
            post = _for_invoke(post, prepared, endpoint)
        if credentials is None:
            return post
        return await sign_in.renew(lambda: _sign(post, credentials, signed_for, region))

    async with http_model(server._replace(adapt=adapt), endpoint) as model:
        yield model


def _bedrock_server(endpoint: Endpoint, base: str, key: str, is_mantle: bool) -> ModelServer:
    """Return the server for this model. Mantle, Bedrock's second endpoint, has its own paths."""
    base = _strip_path_suffix(base, "(/openai|/anthropic)?(/v1)?")

    def under(path: str) -> str:
        return str(join_url(base, path))

    if _NEEDS_RESPONSES.search(endpoint.name):
        return server_for(openai_responses, endpoint, under("/openai/v1"), bearer(key))
    if not _is_claude(endpoint.name):
        root = under("/v1" if is_mantle else "/openai/v1")
        return server_for(openai_chat, endpoint, root, bearer(key))
    if is_mantle:
        return server_for(anthropic, endpoint, under("/anthropic"), bearer(key), ANTHROPIC_VERSION)

    def url(stream: bool, _operation: str) -> URL:
        action = "invoke-with-response-stream" if stream else "invoke"
        return join_url(base, f"/model/{quote(endpoint.name, safe=':')}/{action}")

    server = server_for(anthropic, endpoint, base, bearer(key), ANTHROPIC_VERSION)
    return server._replace(url=url, parser=_FrameParser)


def _for_invoke(post: HttpRequest, prepared: PreparedRequest, endpoint: Endpoint) -> HttpRequest:
    """Rewrite a Messages request as InvokeModel takes it."""
    if prepared.passed_through and (operation := prepared.passed_through.operation):
        problem = f"{endpoint.label} lacks {operation}"
        raise RequestRefused(
            problem, (404, encode(anthropic.write_error(404, problem, False)).decode())
        )
    fields = _claude_body(prepared.fields, post.headers, _BEDROCK_CLAUDE_VERSION)
    fields.pop("stream", None)
    headers = dict(post.headers)
    if betas := headers.pop("anthropic-beta", "").replace(",", " ").split():
        fields["anthropic_beta"] = list(dict.fromkeys([*fields.get("anthropic_beta", ()), *betas]))
    return HttpRequest(post.url.without_query_params("beta"), encode(fields), headers)


class _FrameParser(EventParser):
    """Splits AWS's binary event stream into the server-sent events that Anthropic would send."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[ServerEvent]:
        from botocore.eventstream import ParserError

        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                if event := _frame_event(frame.headers, frame.payload):
                    yield ServerEvent(write_event(event), encode(event))
        except (ParserError, *SHAPE_ERRORS):
            # This is not JSON, so the reply counts as broken off.
            yield ServerEvent(b"", b"a damaged frame")


def _frame_event(headers: dict[str, str], payload: bytes) -> JsonObject | None:
    if headers[":message-type"] == "event":
        is_chunk = headers[":event-type"] == "chunk"
        return dict(decode(base64.b64decode(decode(payload)["bytes"]))) if is_chunk else None
    kind = headers.get(":exception-type") or headers[":error-code"]
    message = headers.get(":error-message") or decode(payload).get("message") or kind
    error = {"type": kind, "message": message, "status_code": _BEDROCK_STATUSES.get(kind, 500)}
    return {"type": "error", "error": error}


def _aws_session(endpoint: Endpoint) -> Any:
    with _requiring_cloud_extra(endpoint):
        from botocore.session import Session
    return Session()


def _aws_region(endpoint: Endpoint, session: Any) -> str:
    if not (region := _first_variable(AWS_REGIONS) or session.get_config_variable("region")):
        raise InputError(f"{endpoint.label} needs a region: set AWS_REGION, as in us-east-1")
    return _check_region(region, "us-east-1")


def _aws_credentials(session: Any) -> Any:
    if (credentials := session.get_credentials()) is None:
        raise LookupError("No AWS credentials were found.")
    credentials.get_frozen_credentials()  # a role or a single sign-on is first tried here
    return credentials


def _sign(post: HttpRequest, credentials: Any, server: str, region: str) -> HttpRequest:
    """Add a SigV4 signature. It covers only AWS's own headers, as a gateway may change others."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest

    current = credentials.get_frozen_credentials()  # renewed if they are about to expire
    covered = {n: v for n, v in post.headers.items() if n.startswith(("x-amz", "content-type"))}
    request = AWSRequest("POST", str(post.url), covered, post.body)
    SigV4Auth(current, server, region).add_auth(request)
    headers = post.headers | {name.lower(): value for name, value in request.headers.items()}
    for secret in (current.token or "", current.access_key, current.secret_key):
        secrets.add(secret)
    return post._replace(headers=headers, signature=headers["authorization"].rpartition("=")[2])


# Vertex AI


class _GoogleAccount(NamedTuple):
    """Google's default credentials: a function that gives a token, and their projects."""

    token: Callable[[], str] | None = None
    project: str | None = None
    quota_project: str | None = None


@asynccontextmanager
async def connect_vertex(endpoint: Endpoint) -> AsyncIterator[Model]:
    """Connect to Gemini or Claude at Vertex AI, with Google's default credentials."""
    name, claude = endpoint.name.rpartition("/")[2], _is_claude(endpoint.name)
    places = (CLAUDE_PLACES, GOOGLE_PLACES) if claude else (GOOGLE_PLACES, CLAUDE_PLACES)
    project, location = map(_first_variable, zip(*places, strict=True))
    if not location:
        raise InputError(
            f"{endpoint.label} needs a location: set GOOGLE_CLOUD_LOCATION to global, "
            "or to a region such as us-east5"
        )
    host = _vertex_host(_check_region(location, "us-east5"))
    key, sign_in, account = (
        read_key(endpoint, (), False),
        CloudSignIn(endpoint, _VERTEX_ADVICE),
        _GoogleAccount(),
    )
    if not (key or _has_header(endpoint, "authorization", "x-goog-api-key")):
        account = await sign_in.start(lambda: _google_account(endpoint))
    if not (project := project or account.project or account.quota_project or ""):
        raise InputError(f"{endpoint.label} needs a project: set GOOGLE_CLOUD_PROJECT to its id")
    base = _strip_path_suffix(endpoint.base_url or f"https://{host}", "/v1(beta1)?")
    place = f"projects/{quote(project, safe=':')}/locations/{location}"

    def url(stream: bool, operation: str) -> URL:
        return join_url(
            base, (_claude_path if claude else _gemini_path)(place, name, stream, operation)
        )

    async def adapt(post: HttpRequest, prepared: PreparedRequest) -> HttpRequest:
        if claude:
            post = _for_vertex_claude(post, prepared, name)
        if account.token:
            post = _with_token(post, await sign_in.renew(account.token))
        return post

    usual = {"x-goog-user-project": account.quota_project} if account.quota_project else {}
    usual |= ANTHROPIC_VERSION if claude else {}
    server = server_for(anthropic if claude else gemini, endpoint, base, bearer(key), usual)
    async with http_model(server._replace(url=url, adapt=adapt), endpoint) as model:
        yield model


def _vertex_host(location: str) -> str:
    if location in ("us", "eu"):
        return f"aiplatform.{location}.rep.googleapis.com"
    return f"{location}-aiplatform.googleapis.com".removeprefix("global-")


def _gemini_path(place: str, name: str, stream: bool, operation: str) -> str:
    model = gemini.path(name, stream, operation).removeprefix("/v1beta/")
    return f"/v1beta1/{place}/publishers/google/{model}"


def _claude_path(place: str, name: str, stream: bool, operation: str) -> str:
    model = "count-tokens" if operation else quote(name, safe="@")
    method = "streamRawPredict" if stream else "rawPredict"
    return f"/v1/{place}/publishers/anthropic/models/{model}:{method}"


def _for_vertex_claude(post: HttpRequest, prepared: PreparedRequest, name: str) -> HttpRequest:
    fields = _claude_body(prepared.fields, post.headers, _VERTEX_CLAUDE_VERSION)
    if prepared.passed_through and prepared.passed_through.operation:
        fields["model"] = name  # the address for counting tokens names none
    return post._replace(url=post.url.without_query_params("beta"), body=encode(fields))


def _google_account(endpoint: Endpoint) -> _GoogleAccount:
    with _requiring_cloud_extra(endpoint):
        import google.auth
        from google.auth.transport.requests import Request
    # The library's own message would quote the value, which is often the key itself.
    if (path := os.environ.get(_GOOGLE_KEY_FILE)) and not os.path.exists(path):  # noqa: PTH110
        raise InputError(
            f"{_GOOGLE_KEY_FILE} should be the path of a key file, and no file is there"
        )
    request = Request()
    credentials, project = google.auth.default(scopes=[_GOOGLE_SCOPE], request=request)

    def token() -> str:
        if not credentials.valid:  # which it ceases to be some minutes before it expires
            credentials.refresh(request)
        return str(credentials.token)

    token()
    return _GoogleAccount(token, project, credentials.quota_project_id)


# What the clouds share


def _is_claude(name: str) -> bool:
    return "claude" in name.lower()


def _claude_body(fields: JsonObject, headers: Mapping[str, str], first_version: str) -> JsonObject:
    """Return a Messages body as Vertex AI and Bedrock take it: with the API's version, no model.

    Each cloud has its own name for the version that Misstep asks for, and none for later ones.
    """
    asked = headers["anthropic-version"]
    version = first_version if asked in ANTHROPIC_VERSION.values() else asked
    kept = {name: value for name, value in fields.items() if name != "model"}
    return _move_cache_control({"anthropic_version": version, **kept})


def _move_cache_control(fields: JsonObject) -> JsonObject:
    """Move a request's `cache_control` to its last block, where every cloud takes it."""
    match fields:
        case {
            "cache_control": mark,
            "messages": [*earlier, {"role": "user", "content": [*blocks, dict(last)]} as turn],
            **rest,
        }:
            content = [*blocks, {"cache_control": mark, **last}]
            return {**rest, "messages": [*earlier, {**turn, "content": content}]}
    return fields


class CloudSignIn:
    """Calls a cloud's sign-in library, which blocks, and whose errors may quote a secret.

    Calls are made in a thread, and one at a time, so that a token is renewed once.
    """

    def __init__(self, endpoint: Endpoint, advice: str) -> None:
        self._endpoint, self._advice, self._lock = endpoint, advice, asyncio.Lock()

    async def start(self, call: Callable[[], T]) -> T:
        """Make a call before the first request. A failure is an `InputError`."""
        try:
            return await asyncio.to_thread(call)
        except InputError:
            raise
        except Exception as error:
            raise InputError(self._message(error)) from None

    async def renew(self, call: Callable[[], T]) -> T:
        """Make a call before a request. An outage is retried, and a refusal stops the run."""
        try:
            async with self._lock:
                return await asyncio.to_thread(call)
        except Exception as error:
            raise (TransientError if _is_transient(error) else RunStopped)(
                self._message(error)
            ) from None

    def _message(self, error: Exception) -> str:
        label = self._endpoint.label
        # google-auth's second argument is the token server's whole answer.
        words = error.args[0] if error.args and isinstance(error.args[0], str) else error
        cause = shorten(" ".join(secrets.mask(str(words)).split()), 400)
        return f"cannot sign in for {label}; {self._advice}. {cause or type(error).__name__}"


def _is_transient(error: BaseException | None) -> bool:
    while error and not (isinstance(error, OSError) or getattr(error, "retryable", False)):
        # azure-core keeps the cause in a field of its own.
        error = error.__cause__ or getattr(error, "inner_exception", None) or error.__context__
    return error is not None


@contextmanager
def _requiring_cloud_extra(endpoint: Endpoint) -> Iterator[None]:
    """Turn a failed import into advice to install the `cloud` extra."""
    try:
        yield
    except ImportError:
        raise InputError(
            f"{endpoint.label} needs the `cloud` extra: "
            "run pip install '.[cloud]' in Misstep's checkout"
        ) from None


def _has_header(endpoint: Endpoint, *names: str) -> bool:
    """Return whether the user gave one of these headers with `--header`."""
    return not read_headers(endpoint.headers, endpoint.flag("header")).keys().isdisjoint(names)


def _with_token(post: HttpRequest, token: str) -> HttpRequest:
    """Return the request with a bearer token, which is masked from now on."""
    secrets.add(token)
    headers = {**post.headers, "authorization": f"Bearer {token}"}
    return post._replace(headers=headers)


def _first_variable(names: Iterable[str]) -> str:
    """Return the value of the first of these environment variables that is set."""
    return next((value for name in names if (value := os.environ.get(name, "").strip())), "")


def _check_region(region: str, example: str) -> str:
    """Return the region if it is well formed.

    It becomes part of a host's name, so anything else could send a token astray.
    """
    if not re.fullmatch("[a-z][a-z0-9-]*", region):
        raise InputError(f"{region!r} is not the name of a region; one looks like {example}")
    return region


def _strip_path_suffix(base_url: str, ending: str) -> str:
    """Return the URL without an end of its path that matches `ending`, which we add ourselves."""
    url = URL(base_url)
    path = re.sub(f"({ending})$", "", url.raw_path.rstrip("/"))
    return str(url.with_path(path, encoded=True, keep_query=True))
