"""Runs to look at, and a viewer on loopback to look at them with."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from misstep.reports.html.documents import named_runs
from misstep.reports.html.server import Viewer
from support.bank import task, write_suite
from support.model_server import call

LOOK = call("get_account", account_id="A1")
PAY = call("deposit", account_id="A1", amount=10)
OVERPAY = call("deposit", account_id="A1", amount=11)


def bank_tasks(payment=OVERPAY):
    tasks = [
        task([LOOK, PAY, "Paid."], "pays", calls=[LOOK, PAY]),
        task([LOOK, payment, "Paid, in zloty."], "overpays", calls=[LOOK, PAY]),
        task(["Nothing to do."], "idles", calls=[PAY]),
        task([PAY, "Paid."], "quick", calls=[PAY]),
    ]
    wordings = ("simple", "hard", "hard", "simple")
    return [{**t, "tags": {"wording": w}} for t, w in zip(tasks, wordings, strict=True)]


def play(cli, server, tasks, *options):
    model = ["--model", "openai/scripted", "--base-url", server.url, "--price", "1,2"]
    return cli.run(write_suite(tasks), *model, *options)


@contextmanager
def viewing(*paths):
    with Viewer(named_runs([Path(path).resolve() for path in paths]), 0) as viewer:
        yield viewer.url


def ask(url, path, question=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        method, body = ("GET", None) if question is None else ("POST", json.dumps(question))
        path = urlsplit(url).path.rstrip("/") + path
        connection.request(method, path, body, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, response.read().decode()


def document(url, name, **question):
    status, text = ask(url, f"/api/{name}", question)
    assert status == 200, text
    return json.loads(text)
