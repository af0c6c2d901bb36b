"""Files in the requests to a live service, and in its replies."""

from typing import TYPE_CHECKING, NamedTuple, Self

from misstep.core.records import Attachment
from misstep.core.values import Json, JsonObject
from misstep.core.world import Response, success_response
from misstep.worlds.file_fields import BINARY, ValueSchema
from misstep.worlds.file_types import as_text_file, is_textual, viewable_type
from misstep.worlds.files import EpisodeFiles, ReturnedFiles
from misstep.worlds.openapi.operations import JSON, MULTIPART, ApiOperation

if TYPE_CHECKING:
    from aiohttp import ClientResponse

_MEDIA = ("image/", "audio/", "video/")


class HttpReply(NamedTuple):
    """A service's reply."""

    status: int
    body: bytes
    media_type: str
    charset: str
    filename: str
    is_download: bool

    @classmethod
    def of(cls, response: "ClientResponse", body: bytes) -> Self:
        sent_as = response.content_disposition
        name, kind = (sent_as.filename or "", sent_as.type) if sent_as else ("", None)
        charset = response.charset or ""
        return cls(
            response.status, body, response.content_type, charset, name, kind == "attachment"
        )

    @property
    def text(self) -> str:
        try:
            return self.body.decode(self.charset or "utf-8", errors="replace")
        except LookupError:
            return self.body.decode(errors="replace")

    @property
    def is_binary(self) -> bool:
        if viewable_type(self.body):
            return True
        return not (self.charset or is_textual(self.media_type)) and as_text_file(self.body) is None


def with_files(
    operation: ApiOperation, args: JsonObject, files: EpisodeFiles
) -> tuple[JsonObject, JsonObject]:
    """Return a call's arguments with their files: as JSON, to be checked, and as they are sent.

    Raises `ToolError` for the name of a file that the episode does not have.
    """
    schema = ValueSchema.of(operation.spec.parameters)
    is_multipart = operation.media_type.startswith(MULTIPART)
    parts = {name for name, field in operation.form.items() if is_multipart and field.is_file}
    raw, given = set(), dict(args)
    for key, argument in operation.arguments.items():
        value, is_body = args.get(key), argument.place == "body"
        if argument.place == "field" and argument.name in parts:
            raw.add(key)
        elif is_body and is_multipart and isinstance(value, dict):
            given[key] = files.filled(value, schema.inside(key), parts)
            raw.add(key)
        elif is_body and _is_file_body(operation, schema.inside(key), value, files):
            raw.add(key)
    sent = files.filled(given, schema, raw)
    return {key: args[key] if key in raw else sent[key] for key in args}, sent


def content_type_for(file: Attachment, declared: str) -> str:
    """Return the type to send a file as: the spec's, unless that leaves the choice open."""
    is_same_kind = any(declared.startswith(k) and file.media_type.startswith(k) for k in _MEDIA)
    return file.media_type if "*" in declared or declared == JSON or is_same_kind else declared


def read_reply(reply: HttpReply, schema: ValueSchema, returned: ReturnedFiles) -> Response:
    """Return a successful reply with a name for each of its files. A text file stays readable."""
    if reply.is_binary:
        return success_response(returned.keep(reply.body, reply.media_type, reply.filename))
    is_declared = schema.file and schema.file.encoding == BINARY and reply.media_type != JSON
    if is_declared or reply.is_download or reply.media_type.startswith(_MEDIA):
        returned.keep(reply.body, reply.media_type, reply.filename)
        return Response(reply.text)
    return Response(returned.in_text(reply.text, schema))


def _is_file_body(
    operation: ApiOperation, schema: ValueSchema, value: Json, files: EpisodeFiles
) -> bool:
    """Return whether the whole body is a file. A body of text is one only if it names one."""
    if not isinstance(value, str):
        return False
    if schema.file or not is_textual(operation.media_type):
        return True
    return "json" not in operation.media_type and value in files
