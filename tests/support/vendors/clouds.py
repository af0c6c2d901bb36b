"""The clouds' front doors and token servers, ahead of the stand-ins for the models' makers."""

import base64
import hashlib
import hmac
import json
import re
import struct
import zlib
from dataclasses import replace
from urllib.parse import parse_qs, quote, unquote

from support.model_server import Http
from support.vendors import anthropic
from support.vendors.conversation import Stream

ENTRA = "login.microsoftonline.com"
HOSTS = {
    *("aiplatform.googleapis.com", "us-east5-aiplatform.googleapis.com"),
    *("aiplatform.eu.rep.googleapis.com", "mine.openai.azure.com", ENTRA),
    *("bedrock-runtime.us-west-2.amazonaws.com", "bedrock-mantle.eu-west-1.api.aws"),
}


class Clouds:
    """Checks a request's sign-in, and hands it on in the form that the model's maker takes."""

    def __init__(self, vendors):
        self.vendors, vendors.before = vendors, self.answer
        vendors.hosts |= HOSTS
        self.tokens, self.scopes, self.lifetime = [], [], 3600
        self.keys = {"a-ready-key"}
        self.asked = []  # the requests for a model
        self.token_failure = lambda: None  # an Http from this takes a token's place
        self.instead = lambda request: None  # an Http from this takes a reply's place

    def answer(self, request):
        if request.path.endswith("/openid-configuration"):
            root = f"https://{ENTRA}/tenant"
            names = {"authorization_endpoint": "authorize", "token_endpoint": "token", "issuer": ""}
            return Http(200, {name: f"{root}/{end}" for name, end in names.items()})
        if "/discovery/instance" in request.path:  # Entra's other hosts, asked for after a refusal
            return Http(200, {"metadata": []})
        if request.path.partition("?")[0].endswith("/token"):
            return self.token_failure() or self._token(request)
        self.asked.append(request)
        if not self._is_signed_in(request):
            return Http(403, {"message": f"Not signed in: {request.headers}"})
        return self.instead(request) or self._model(request)

    def _token(self, request):
        self.scopes += parse_qs(request.body.decode()).get("scope", [])
        self.tokens.append(f"issued-token-{len(self.tokens)}")
        return Http(200, {"access_token": self.tokens[-1], "expires_in": self.lifetime})

    def _is_signed_in(self, request):
        given = request.headers.get("api-key") or request.headers.get("authorization", "")
        if given.startswith("AWS4-HMAC-SHA256 "):
            return given.endswith(f"Signature={signature(request)}")
        return given.removeprefix("Bearer ") in {*self.keys, *self.tokens}

    def _model(self, request):
        path, body = request.path, request.body
        if found := re.search(r"/anthropic/models/([^:]+):(?:streamR|r)awPredict$", path):
            if found[1] == "count-tokens":
                return self._claude(request, body["model"], "/count_tokens")
            assert "model" not in body
            return self._claude(request, found[1].partition("@")[0])
        if found := re.search(r"/model/([^/]+)/invoke(-with-response-stream)?$", path):
            assert not {"model", "stream", "cache_control"} & body.keys()
            assert "anthropic-beta" not in request.headers
            name = re.search("claude-.*?(?=-v1:0|$)", unquote(found[1]))[0]
            answer = self._claude(replace(request, body=body | {"stream": bool(found[2])}), name)
            is_stream = isinstance(answer, Stream)
            return Http(200, b"".join(map(chunk, answer.events))) if is_stream else answer
        if "model" in body:
            body = body | {"model": re.sub(r"^([a-z]+\.)+", "", body["model"])}
        return self._maker(replace(request, body=body))

    def _claude(self, request, model, operation=""):
        body = request.body | {"model": model}
        version = re.sub("^(vertex|bedrock)-.*", "2023-06-01", body.pop("anthropic_version"))
        headers = request.headers | {"anthropic-version": version}
        if betas := body.pop("anthropic_beta", None):
            headers["anthropic-beta"] = ",".join(betas)
        path = f"/v1/messages{operation}"
        return self._maker(replace(request, path=path, headers=headers, body=body))

    def _maker(self, request):
        keys = self.vendors.keys
        headers = request.headers | {
            "authorization": f"Bearer {keys['OPENAI_API_KEY']}",
            "x-api-key": keys[anthropic.KEY],
            "x-goog-api-key": keys["GEMINI_API_KEY"],
        }
        return self.vendors._route(replace(request, headers=headers))


def signature(request):
    """The request's SigV4 signature, worked out afresh. Each key's secret is named after it."""
    found = re.search(
        r"Credential=(\w+)/(\S+), SignedHeaders=(\S+),", request.headers["authorization"]
    )
    key_id, scope, names = found.groups()
    path, _, query = request.path.partition("?")
    body = json.dumps(request.body, separators=(",", ":"), ensure_ascii=False)
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", quote(path), query, headers, names, _sha256(body)])
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, _sha256(canonical)])
    key = f"AWS4secret-of-{key_id}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def _sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def chunk(event):
    return frame("event", "chunk", {"bytes": base64.b64encode(json.dumps(event).encode()).decode()})


def frame(kind, name, payload):
    """One message of AWS's binary event stream. `kind` is `event` or `exception`."""
    headers = b"".join(
        struct.pack(f">B{len(k)}sBH{len(v)}s", len(k), k.encode(), 7, len(v), v.encode())
        for k, v in {":message-type": kind, f":{kind}-type": name}.items()
    )
    rest = headers + json.dumps(payload).encode()
    prelude = struct.pack(">II", len(rest) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + rest
    return message + struct.pack(">I", zlib.crc32(message))
