"""One loopback server that answers for every vendor, as an HTTPS proxy or over plain HTTP."""

import json
import os
import re
import ssl
import tempfile
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import trustme

from support.model_server import Http
from support.vendors import anthropic, gemini, openai
from support.vendors.conversation import Refused, Reply, Request, Stream, follow_script

VENDORS = (openai, anthropic, gemini)
OTHER_SETTINGS = ("ANTHROPIC_AUTH_TOKEN", "GOOGLE_API_KEY", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR")


class Vendors(ThreadingHTTPServer):
    """The stand-ins. As a proxy it ends each tunnel itself, and never connects to anything."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.play = follow_script  # Conversation -> a step, a Reply or an Http
        self.before = lambda request: None  # an Http from this is sent, and no rule is checked
        self.hosts = {host for vendor in VENDORS for host in vendor.HOSTS}
        self.keys = {vendor.KEY: f"stand-in-{vendor.KEY.lower()}" for vendor in VENDORS}
        self.models = {name: m for vendor in VENDORS for name, m in vendor.MODELS.items()}
        self.unlisted = {"client_metadata"}  # fields to accept that the SDKs' types leave out
        self.requests, self.connects = [], []
        self.stored = {}  # what the vendors remember: responses, signatures and cached prompts
        self.closing, self.crashes = threading.Event(), []
        self._authority, self._folder = trustme.CA(), tempfile.TemporaryDirectory()
        self.ca_file = str(Path(self._folder.name, "ca.pem"))
        self._authority.cert_pem.write_to_path(self.ca_file)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()
        self._folder.cleanup()
        if self.crashes:
            raise self.crashes[0]

    @property
    def environment(self):
        """The variables that send a program's requests for the vendors here."""
        return {"HTTPS_PROXY": self.url, "SSL_CERT_FILE": self.ca_file, **self.keys}

    @property
    def refused(self):
        """The requests that were answered with an error."""
        return [request for request in self.requests if request.status not in (None, 200)]

    def install(self, monkeypatch):
        """Take the vendors' place for this process and its children."""
        for name in list(os.environ):
            if name.upper().endswith("_PROXY") or name in OTHER_SETTINGS:
                monkeypatch.delenv(name)
        for name, value in self.environment.items():
            monkeypatch.setenv(name, value)

    def reply_to(self, conversation):
        played = self.play(conversation)
        if isinstance(played, Http):
            raise Refused(played)
        return played if isinstance(played, Reply) else Reply(played)

    def tls(self, host):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._authority.issue_cert(host).configure_cert(context)
        return context

    def answer(self, request):
        try:
            answer = self.before(request) or self._route(request)
        except Refused as refused:
            return refused.answer
        except Exception as crash:  # raised again on exit; a 400 is not retried meanwhile
            self.crashes.append(crash)
            return Http(400, {"error": {"message": f"The stand-in crashed: {crash!r}"}})
        return Http(200, answer) if isinstance(answer, dict) else answer

    def _route(self, request):
        """A vendor's own host serves its exact paths; any other host, under any prefix."""
        owners = [vendor for vendor in VENDORS if request.host in vendor.HOSTS]
        for vendor in owners or VENDORS:
            for path, handle in vendor.ROUTES.items():
                prefix = vendor.PREFIX if owners else ".*"
                if found := re.fullmatch(prefix + path, request.path.partition("?")[0]):
                    if not isinstance(request.body, dict):
                        raise vendor.error("The request body is not a valid JSON object.")
                    return handle(self, request, *found.groups())
        return Http(404, {"error": {"message": f"Invalid URL ({request.path})"}})


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    host = "127.0.0.1"

    def do_CONNECT(self):
        self.host = self.path.rpartition(":")[0]
        allowed = self.host in self.server.hosts
        request = self._request(None)
        request.status = 200 if allowed else 403
        self.server.connects.append(request)
        if not allowed:
            self.send_error(403)
            return
        self.send_response(200)
        self.end_headers()
        self.finish()
        context = self.server.tls(self.host)
        with context.wrap_socket(self.connection, server_side=True) as self.request:
            self.setup()
            self.handle()
        self.close_connection = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with suppress(ValueError):
            body = json.loads(body)
        request = self._request(body)
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if isinstance(answer, Stream):
            request.status = 200
            self._stream(*answer)
        else:
            request.status = answer.status
            request.error = None if answer.status == 200 else answer.body
            self._send(*answer)

    do_GET = do_POST

    def _request(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        return Request(self.host, self.path, headers, body)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status, body, headers):
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        usual = {"Content-Type": "application/json", "Content-Length": len(payload)}
        self._start(status, usual | headers)
        self.wfile.write(payload)

    def _stream(self, events, reply):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        last = [reply.last_event] if reply.last_event else []
        for sent, event in enumerate(events[: reply.break_after] + last):
            self.server.closing.wait(reply.pauses.get(sent, 0))
            self._chunk(self._frame(event))
        if reply.break_after is None or last:
            self._chunk(b"")
        else:
            self.close_connection = True

    def _frame(self, event):
        if isinstance(event, str):
            return f"data: {event}\n\n".encode()
        name = f"event: {event['type']}\n" if "type" in event else ""
        end = "\r\n\r\n" if "usageMetadata" in event else "\n\n"  # Gemini's line ends
        return f"{name}data: {json.dumps(event, ensure_ascii=False)}{end}".encode()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def handle(self):
        with suppress(OSError):  # the client hung up, or did not trust the certificate
            super().handle()

    def log_message(self, *_):
        pass
