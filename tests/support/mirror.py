"""A file server on loopback that stands in for every download host."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(self.path)
        self.server.requests.append((path, self.headers.get("Authorization")))
        found = self.server.files.get(path, 404)
        if callable(found):
            found = found(self)
        if isinstance(found, int):
            self.send_error(found)
        elif found is not None:
            self.send_response(200)
            self.send_header("Content-Length", len(found))
            self.end_headers()
            self.wfile.write(found)

    def log_message(self, *_):
        pass


class Mirror(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests = {}, []

    def put(self, url, content):
        """Serve bytes, an HTTP status, or what a function of the request handler returns."""
        self.files[unquote(urlsplit(url)._replace(scheme="", netloc="").geturl())] = content


@contextmanager
def mirror(monkeypatch):
    with Mirror() as server:
        monkeypatch.setenv("MISSTEP_MIRROR", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
