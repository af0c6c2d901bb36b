"""Sending an OpenAPI tool's calls to a real service, as HTTP requests."""

import io
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus, unquote_plus, urlencode

import aiohttp
from msgspec.structs import replace
from yarl import URL

from misstep.core.errors import EpisodeError, ToolError
from misstep.core.records import Actor, Attachment
from misstep.core.secrets import given_to_servers
from misstep.core.values import MISSING, Json, JsonObject, digest, encode, shorten
from misstep.core.world import (
    Response,
    World,
    WorldKind,
    WorldStart,
    error_response,
    invalid_arguments,
    no_such_tool,
    success_response,
)
from misstep.models.endpoint import proxy_for
from misstep.models.http import read_body
from misstep.plans.expressions import as_text
from misstep.worlds.file_fields import ValueSchema
from misstep.worlds.file_types import BYTES
from misstep.worlds.files import BrokenFile, EpisodeFiles, ReturnedFiles
from misstep.worlds.openapi.document import OpenApiDocument
from misstep.worlds.openapi.files import HttpReply, content_type_for, read_reply, with_files
from misstep.worlds.openapi.operations import (
    FORM,
    JSON,
    MULTIPART,
    PATH_PARAMETER,
    ApiArgument,
    ApiOperation,
    ValueEncoding,
)
from misstep.worlds.outages import (
    UNAUTHORIZED,
    is_outage_status,
    outage_response,
    raise_on_lasting_outage,
)

MAX_RESPONSE_BYTES = 16 * 2**20
CONTENT_TOO_LARGE = 413

# What `allowReserved` lets through: all that cannot end a value or change how a query is read.
_RESERVED = re.compile(r"(%[0-9A-Fa-f]{2}|[:/?@!$'()*,;])")

Escape = Callable[[str], str]


class ApiService(NamedTuple):
    """A real service's address, with the headers and query that every request carries."""

    url: str
    headers: dict[str, str]
    query: dict[str, str]


class LiveApi:
    """An OpenAPI document as a tool source, against the service that the user named.

    With `locate`, each episode has a service of its own: a copy of one of the suite's resources.
    """

    def __init__(
        self,
        document: OpenApiDocument,
        operations: Mapping[str, ApiOperation],
        service: ApiService,
        locate: Callable[[], ApiService] | None = None,
    ) -> None:
        self.operations, self.service, self._locate = operations, service, locate
        self.document = document
        self.kind: WorldKind = "forkable" if locate else "live"
        self.tools = {name: operation.spec for name, operation in operations.items()}
        self.fingerprint = digest([document.fingerprint, "live"])

    @asynccontextmanager
    async def open(self, start: WorldStart) -> AsyncIterator[World]:
        service = self._locate() if self._locate else self.service
        async with aiohttp.ClientSession(
            # aiohttp would resend a PUT or DELETE that a stale connection had dropped.
            connector=aiohttp.TCPConnector(force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, connect=30),
            proxy=proxy_for(service.url),
        ) as http:
            world = _LiveApiWorld(self, service, http, start)
            with raise_on_lasting_outage(world, "the service") as served:
                yield served


class _LiveApiWorld:
    def __init__(
        self, api: LiveApi, service: ApiService, http: aiohttp.ClientSession, start: WorldStart
    ) -> None:
        self.api, self.service, self.http = api, service, http
        self.tools, self.state, self.clock = api.tools, start.state, start.clock
        self._files = EpisodeFiles(start)

    async def call(self, tool: str, args: JsonObject, actor: Actor = "agent") -> Response:
        operation, service = self.api.operations.get(tool), self.service
        if operation is None or actor != "agent":
            return no_such_tool(tool)
        try:
            checked, sent = with_files(operation, args, self._files)
            if refusal := operation.refusal(checked):
                return refusal
            url = _build_url(operation, sent, service)
            headers = _build_headers(operation, sent, service)
        except ToolError as error:
            return invalid_arguments(tool, error)
        body = operation.body(sent)
        data = _build_body(operation, body)
        if isinstance(body, Attachment):
            headers["Content-Type"] = content_type_for(body, operation.media_type)
        elif isinstance(data, bytes):
            headers["Content-Type"] = operation.media_type
        try:
            reply = await self._send(operation.method, url, headers, data)
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = error if isinstance(error, OSError) else type(error).__name__
            raise EpisodeError(f"{tool} got no reply from {url.origin()}: {cause}") from None
        if reply.status >= 300:
            return _failure(reply, tool, has_files=sent != args)
        return given_to_servers.masked(self._success(reply, operation, args))

    async def _send(self, method: str, url: URL, headers: JsonObject, data: Any) -> HttpReply:
        # A redirect could carry the credentials to a host that the user never named.
        response = await self.http.request(
            method, url, headers=headers, data=data, allow_redirects=False
        )
        if (body := await read_body(response, MAX_RESPONSE_BYTES)) is None:
            raise EpisodeError(f"a response is over {MAX_RESPONSE_BYTES // 2**20} MB")
        return HttpReply.of(response, body)

    def _success(self, reply: HttpReply, operation: ApiOperation, args: JsonObject) -> Response:
        if not reply.body.strip():
            return success_response({"ok": True})
        returned = ReturnedFiles(self._files, operation.spec.name, args)
        schema = ValueSchema([operation.returns], self.api.document.target)
        try:
            return replace(read_reply(reply, schema, returned), attachments=tuple(returned.found))
        except BrokenFile as error:
            return outage_response(str(error))


def _failure(reply: HttpReply, tool: str, has_files: bool) -> Response:
    status, text = reply.status, given_to_servers.mask(reply.text)
    if status == UNAUTHORIZED:
        raise EpisodeError(f"the service refused the credentials for {tool}: {shorten(text, 300)}")
    message = f"HTTP {status}: {shorten(text.strip(), 2000)}".removesuffix(": ")
    # The agent did not choose the size of a file that it was given.
    is_outage = is_outage_status(status) or (has_files and status == CONTENT_TOO_LARGE)
    return outage_response(message) if is_outage else error_response(message)


def _arguments_in(
    operation: ApiOperation, args: JsonObject, place: str
) -> list[tuple[ApiArgument, Json]]:
    known = operation.arguments.items()
    return [
        (arg, _floats_to_ints(args[key]))
        for key, arg in known
        if arg.place == place and key in args
    ]


def _floats_to_ints(value: Json) -> Json:
    """Return 3.0 as 3: JSON Schema takes it for an integer, and a service may not."""
    if isinstance(value, list):
        return [_floats_to_ints(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _percent_encode(text: str) -> str:
    return quote(text, safe="")


def _escape_for(encoding: ValueEncoding, escape: Escape) -> Escape:
    def sparing(text: str) -> str:
        parts = _RESERVED.split(text)
        return "".join(part if place % 2 else escape(part) for place, part in enumerate(parts))

    return sparing if encoding.allow_reserved else escape


def _build_url(operation: ApiOperation, args: JsonObject, service: ApiService) -> URL:
    """Return a call's URL. Raises `ToolError` for an argument that would leave its path."""
    base = URL(service.url)
    template, _, fixed_query = operation.path.partition("#")[0].partition("?")
    path = _fill_path(template.lstrip("/"), _arguments_in(operation, args, "path"))
    queries = [base.raw_query_string, fixed_query, _query(operation, args, service)]
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=f"{base.raw_path.rstrip('/')}/{path}",
        query_string="&".join(filter(None, queries)),
        encoded=True,
    )


def _fill_path(template: str, given: list[tuple[ApiArgument, Json]]) -> str:
    words = {
        arg.name: _as_segment(arg.name, value, arg.encoding, _percent_encode)
        for arg, value in given
    }

    def fill(match: re.Match[str]) -> str:
        if (word := words.get(match[1], "")) in ("", ".", ".."):
            raise ToolError(f"{match[1]} cannot be {word!r}")
        return word

    return quote(PATH_PARAMETER.sub(fill, template), safe="%/:@!$&'()*+,;=")


def _query(operation: ApiOperation, args: JsonObject, service: ApiService) -> str:
    words = []
    for arg, value in _arguments_in(operation, args, "query"):
        pairs = _as_pairs(arg.name, value, arg.encoding, _escape_for(arg.encoding, _percent_encode))
        words += [f"{name}={text}" for name, text in pairs]
    for arg, value in _arguments_in(operation, args, "querystring"):
        if arg.encoding.content_type == FORM and isinstance(value, dict):
            words += _form_pairs(value, operation.form)
        else:
            words.append(_percent_encode(_as_content(value, arg.encoding)))
    theirs = [word for word in words if unquote_plus(word.partition("=")[0]) not in service.query]
    return "&".join(filter(None, [*theirs, urlencode(service.query, quote_via=quote)]))


def _build_headers(
    operation: ApiOperation, args: JsonObject, service: ApiService
) -> dict[str, str]:
    """Return a call's headers and cookies. Those of the service win over the call's."""
    headers = {
        arg.name: _as_segment(arg.name, value, arg.encoding, str)
        for arg, value in _arguments_in(operation, args, "header")
        if value is not None
    }
    ours = {name.lower(): value for name, value in service.headers.items()}
    cookies = _cookies(_arguments_in(operation, args, "cookie"), ours.get("cookie", ""))
    for name, value in [*headers.items(), ("Cookie", cookies)]:
        if not (name + value).isprintable():
            raise ToolError(f"{name} goes in a header, so it cannot hold a control character")
    headers = {"Accept": "application/json, */*;q=0.5", **headers}
    headers = {k: v for k, v in headers.items() if k.lower() not in ours} | service.headers
    if cookies:
        headers = {k: v for k, v in headers.items() if k.lower() != "cookie"} | {"Cookie": cookies}
    return headers


def _cookies(given: list[tuple[ApiArgument, Json]], ours: str) -> str:
    """Return the user's own cookies, and after them those of the call that have other names."""
    taken, crumbs = {crumb.partition("=")[0].strip() for crumb in ours.split(";")}, [ours]
    for arg, value in given:
        escape = str if arg.encoding.style == "cookie" else _percent_encode
        for name, text in _as_pairs(arg.name, value, arg.encoding, escape):
            if ";" in name + text:
                raise ToolError(f"{arg.name} goes in a cookie, so it cannot hold a semicolon")
            if name not in taken:
                crumbs.append(f"{name}={text}")
    return "; ".join(filter(None, crumbs))


def _build_body(operation: ApiOperation, body: Json) -> Any:
    """Return a call's body in the operation's media type, or None."""
    media_type = operation.media_type.partition(";")[0]
    if body is MISSING:
        return None
    if isinstance(body, Attachment):
        return io.BytesIO(body.data)
    if "xml" in media_type and isinstance(body, dict | list):
        raise EpisodeError(
            f"the service takes {media_type}, and Misstep cannot write an object as XML"
        )
    if media_type not in (FORM, MULTIPART) or not isinstance(body, dict):
        return encode(body) if "json" in media_type else as_text(body).encode()
    if media_type == FORM:
        return "&".join(_form_pairs(body, operation.form)).encode()
    form = aiohttp.FormData(default_to_multipart=True)
    for name, value, encoding in _form_fields(body, operation.form):
        if isinstance(value, Attachment):
            sent_as = content_type_for(value, encoding.content_type or "*/*")
            filename = value.name.rpartition("/")[2]
            form.add_field(name, io.BytesIO(value.data), content_type=sent_as, filename=filename)
            continue
        is_file = encoding.is_file and isinstance(value, str)
        is_json = isinstance(value, dict | list) and not encoding.style
        kind = encoding.content_type or (BYTES if is_file else JSON if is_json else None)
        for key, text in _as_pairs(name, value, encoding, str):
            form.add_field(key, text, content_type=kind, filename=key if is_file else None)
    return form


def _form_pairs(body: JsonObject, form: dict[str, ValueEncoding]) -> list[str]:
    return [
        f"{key}={text}"
        for name, value, encoding in _form_fields(body, form)
        for key, text in _as_pairs(name, value, encoding, _escape_for(encoding, quote_plus))
    ]


def _form_fields(
    body: JsonObject, form: dict[str, ValueEncoding]
) -> Iterator[tuple[str, Json, ValueEncoding]]:
    """Yield a form's fields. A list with no style is a field for each item, under one name."""
    for name, value in body.items():
        encoding = form.get(name, ValueEncoding())
        items = value if isinstance(value, list) and not encoding.style else [value]
        yield from ((name, item, encoding) for item in items)


def _as_content(value: Json, encoding: ValueEncoding) -> str:
    """Return the value in its media type. A file's text is its content already."""
    is_json = "json" in encoding.content_type and not encoding.is_file
    return encode(value).decode() if is_json else as_text(value)


def _as_segment(name: str, value: Json, encoding: ValueEncoding, escape: Escape) -> str:
    """Return a value for a path or a header, in the style `simple`, `label` or `matrix`."""
    if not encoding.style:
        return escape(_as_content(value, encoding))
    if encoding.style == "matrix":
        pairs = _as_pairs(name, "" if value is None else value, encoding, escape)
        return "".join(f";{key}={text}" if text else f";{key}" for key, text in pairs)
    prefix = "." if encoding.style == "label" else ""
    if not encoding.explode:
        return prefix + _joined(value, encoding.delimiter, escape)
    if isinstance(value, dict):
        words = [f"{escape(key)}={escape(as_text(item))}" for key, item in value.items()]
    else:
        words = [escape(as_text(item)) for item in _items(value)]
    return prefix + (prefix or ",").join(words)


def _as_pairs(
    name: str, value: Json, encoding: ValueEncoding, escape: Escape
) -> Iterator[tuple[str, str]]:
    """Yield escaped names and texts for a query, a cookie or a form. Null yields nothing."""
    if value is None:
        return
    if not encoding.style:
        yield escape(name), escape(_as_content(value, encoding))
    elif encoding.explode or encoding.style == "deepObject":
        spreads = isinstance(value, dict) and encoding.style != "deepObject"
        for outer, inner in value.items() if spreads else [(name, value)]:
            yield from ((escape(key), escape(text)) for key, text in _bracketed(outer, inner))
    else:
        yield escape(name), _joined(value, encoding.delimiter, escape)


def _bracketed(name: str, value: Json) -> Iterator[tuple[str, str]]:
    """Yield an object as name[key]=value, the usual way for the depths that OpenAPI leaves open."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _bracketed(f"{name}[{key}]", item)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from _bracketed(f"{name}[{place}]" if isinstance(item, dict) else name, item)
    elif value is not None:
        yield name, as_text(value)


def _joined(value: Json, delimiter: str, escape: Escape) -> str:
    """Return the items, joined. A comma is escaped only inside one, so a server can split them."""
    between = delimiter if delimiter == "," else escape(delimiter)
    return between.join(escape(as_text(item)) for item in _items(value))


def _items(value: Json) -> list[Json]:
    if isinstance(value, dict):
        return [part for pair in value.items() for part in pair]
    return value if isinstance(value, list) else [] if value is None else [value]
