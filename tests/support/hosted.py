"""Names and small suites for tests against the vendors' stand-ins."""

from support.bank import task, write_suite
from support.model_server import Http, call

OPENAI = "openai/gpt-6"
CHAT = "openai-chat/gpt-4.1"
CLAUDE = "anthropic/claude-opus-5-5"
GEMINI = "gemini/gemini-3.8-flash"
CURRENT = (OPENAI, CLAUDE, GEMINI)
EVERY_FORMAT = (CHAT, *CURRENT)

LOOK = call("get_account", account_id="A1")
DEPOSIT = call("deposit", account_id="A1", amount=7)


def ok_suite(size=1):
    """Tasks that pass when the model says "ok", as its script tells it to."""
    return write_suite([task(["ok"], f"t{n}", says="ok") for n in range(size)])


def deposit_suite(size=1):
    """Tasks of a look, a deposit and a closing message."""
    steps = [LOOK, DEPOSIT, "It now holds 107."]
    return write_suite([task(steps, f"t{n}", calls=steps[:2], says=[107]) for n in range(size)])


def in_turn(*replies):
    """A `play` that gives these replies, one to a request, and repeats the last."""
    waiting = list(replies)
    return lambda _: waiting.pop(0) if len(waiting) > 1 else waiting[0]


def error(status, message, **fields):
    return Http(status, {"error": {"message": message, **fields}})
