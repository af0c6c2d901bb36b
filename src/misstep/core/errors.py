"""The exceptions that cross layers, and helpers for their messages. Each says whose fault it is."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

Location = tuple[str | int, ...]


class InputError(Exception):
    """A file, option or name from the user cannot be used. The message says how to fix it."""


class DocumentError(InputError):
    """A problem at one place in a user's file. Its reader turns `location` into a line."""

    def __init__(self, location: Location, problem: str) -> None:
        super().__init__(problem)
        self.location = location


class UndeclaredEffect(InputError):
    """In a run of Misstep's own, a tool used something that the suite does not declare."""

    def __init__(self, message: str, action: str = "", target: str = "") -> None:
        super().__init__(message)
        self.action, self.target = action, target  # such as "connect to" and "example.com:443"


class ToolError(Exception):
    """Raised by a tool to refuse a call. The agent reads the message and carries on."""


class EpisodeError(Exception):
    """The episode cannot be judged, through no doing of the agent's. `resume` retries it."""


class BrokenTask(EpisodeError):
    """The task's own reference plan does not work."""


class SearchLimitReached(EpisodeError):
    """A search reached its limit, so what it did not find may still exist."""


class ModelUnreachable(EpisodeError):
    """A model gave no usable reply, even after retries."""


class ServerRejection(Exception):
    """A model's server rejected one request. `response` is its status and body, for the proxy."""

    def __init__(self, message: object, response: tuple[int, str] | None = None) -> None:
        super().__init__(message)
        self.response = response


class RequestRefused(ServerRejection, EpisodeError):
    """The request was refused for a reason that sending it again would not cure."""


class ContextFull(ServerRejection):
    """The conversation no longer fits the model's context."""


class RunStopped(Exception):
    """The whole run must stop, as for a bad key, a spent quota or the spending cap."""


class SpendingCapReached(RunStopped):
    """The run has spent what `--max-cost` allows."""


def unknown(what: str, name: str, known: Iterable[str], most: int = 20) -> str:
    """Return the message for an unknown name, with the likeliest match and the valid names."""
    choices = sorted(known)
    listed = ", ".join(choices[:most]) + (", …" if len(choices) > most else "")
    close = difflib.get_close_matches(name, choices, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {what} {name!r}.{guess}" + (f" Choose from: {listed}" if choices else "")


def describe_exception(error: BaseException) -> str:
    """Return one line for an exception from a user's code, with its place in their files."""
    ours = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, "<"))
    ]
    theirs = [frame for frame in frames if "/lib/python" not in frame.filename] or frames
    where = f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""
    detail = f": {error}" if str(error) else ""
    return f"{type(error).__name__}{detail}{where}"
