"""A stand-in model on loopback.

By default it speaks chat completions and follows the script in the first user message (see
`script`). Set `respond` to a function of the request for anything else.
"""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

MARKER = "SCRIPT="


class Request(NamedTuple):
    path: str
    headers: dict
    body: dict
    time: float


class Http(NamedTuple):
    status: int
    body: object = None
    headers: dict = {}


def call(tool, /, **args):
    """A step of a script, or of a plan."""
    return {"tool": tool, "args": args}


def script(*steps):
    """A prompt that makes the model take these steps: text, a call, a list of calls, or
    {"message": …} to send as it is."""
    return f"Please help. {MARKER}{json.dumps(steps, ensure_ascii=False)}"


def completion(step, turn=0, finish=None, output_tokens=10):
    """The chat completion for one step of a script."""
    if isinstance(step, str) or "say" in step:
        message = {"role": "assistant", "content": step if isinstance(step, str) else step["say"]}
    elif "message" in step:
        message = {"role": "assistant", "content": None, **step["message"]}
    else:
        calls = [
            {
                "id": f"c{turn}_{number}",
                "type": "function",
                "function": {"name": made["tool"], "arguments": json.dumps(made.get("args", {}))},
            }
            for number, made in enumerate(step if isinstance(step, list) else [step])
        ]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    finish = finish or ("tool_calls" if message.get("tool_calls") else "stop")
    usage = {"prompt_tokens": 100, "completion_tokens": output_tokens}
    return {
        "id": f"scripted-{turn}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {**usage, "total_tokens": sum(usage.values())},
    }


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request.body["messages"])


def follow_script(request):
    text = next((m["content"] for m in request.body["messages"] if m["role"] == "user"), "")
    text = text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
    has_script = MARKER in text and not text.startswith("<data-")  # a reader's material quotes it
    steps = json.JSONDecoder().raw_decode(text.partition(MARKER)[2])[0] if has_script else []
    turn = turn_of(request)
    return completion(steps[turn] if turn < len(steps) else "I have nothing to add.", turn)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, body, time.time())
        self.server.requests.append(request)
        reply = self.server.respond(request)
        if reply is None:  # drop the connection
            self.close_connection = True
            return
        self.send(reply if isinstance(reply, Http) else Http(200, reply))

    def send(self, reply):
        status, body, extra = reply
        payload = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        usual = {"Content-Type": "application/json", "Content-Length": len(payload)}
        for name, value in {**usual, **extra}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.requests, self.respond = [], follow_script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ("--model", "openai/scripted", "--base-url", self.url)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
