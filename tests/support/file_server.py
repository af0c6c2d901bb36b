"""A service that takes and returns files, on top of the `server` fixture."""

import base64
from email import message_from_bytes
from typing import NamedTuple
from urllib.parse import parse_qsl

from support.model_server import Http

TEXT = {"type": "string"}


class Part(NamedTuple):
    filename: str | None
    media_type: str
    data: bytes


def b64(data):
    return base64.b64encode(data).decode()


def operation(name, media_type, takes, returns=None):
    """An item of a spec's `paths`."""
    body = {"content": {media_type: {"schema": takes}}}
    reply = {"content": {"application/json": {"schema": returns or {}}}}
    entry = {"operationId": name, "requestBody": body, "responses": {"200": reply}}
    return {f"/files/{name}": {"post": entry}}


def fields(**properties):
    return {"type": "object", "properties": properties}


def serve_files(server, monkeypatch, reply):
    """Answer each operation with `reply(name, parts)`, and return the list of the parts that came.

    A body that is no form is the one part `body`.
    """
    got, others = [], server.RequestHandlerClass.do_POST

    def post(handler):
        if "/files/" not in handler.path:
            return others(handler)
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        got.append(parts := parts_of(handler.headers["Content-Type"], body))
        answer = reply(handler.path.rpartition("/")[2], parts)
        return handler.send(answer if isinstance(answer, Http) else Http(200, answer))

    monkeypatch.setattr(server.RequestHandlerClass, "do_POST", post)
    return got


def parts_of(media_type, body):
    if media_type.endswith("urlencoded"):
        return {name: Part(None, "", text.encode()) for name, text in parse_qsl(body.decode())}
    if not media_type.startswith("multipart/"):
        return {"body": Part(None, media_type, body)}
    message = message_from_bytes(f"Content-Type: {media_type}\n\n".encode() + body)
    return {
        part.get_param("name", header="content-disposition"): Part(
            part.get_filename(), part.get_content_type(), part.get_payload(decode=True)
        )
        for part in message.get_payload()
    }
