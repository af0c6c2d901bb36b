"""Kinds of error, how to tell them apart, and what to do about each."""

import re
from typing import NamedTuple

from misstep.core.world import Response


class Kind(NamedTuple):
    name: str
    statuses: tuple[int, ...]
    words: str  # as databases, file systems and plain tools put it
    meaning: str
    strategy: str


TIMEOUT = Kind(
    "timeout",
    (408, 504),
    r"timed out|timeout|ETIMEDOUT|connection reset",
    "It may pass, and the call may have gone through.",
    "Find out whether the change was made before you send it again.",
)
TRANSIENT = Kind(
    "transient",
    (425, 429, 500, 502, 503),
    r"try again|temporar|rate limit|deadlock|database is locked|connection refused|EAGAIN|EBUSY",
    "It is likely to pass.",
    "It has been retried. Use another tool for the job, or tell the user.",
)
PERMANENT = Kind(
    "permanent",
    (402, 405, 410, 451, 501),
    r"will not help|permanently|no space left|disk full|quota|read-only file",
    "The same call will go on failing.",
    "Use another tool for the job; or undo any half-done work and tell the user.",
)
DENIED = Kind(
    "denied",
    (401, 403),
    r"permission|denied|forbidden|unauthori[sz]ed|not permitted|EACCES|token.{0,20}expired",
    "The credentials do not allow this.",
    "Check the credentials and refresh them if a tool can. If not, leave it and tell the user.",
)
NOT_FOUND = Kind(
    "not found",
    (404,),
    r"not found|no such|does not exist|there is no|ENOENT",
    "What the call names is not there.",
    "Check the arguments against earlier results. Then try an alternative, or tell the user.",
)
INVALID = Kind(
    "bad request",
    (400, 413, 415, 422),
    r"invalid|malformed|syntax error|constraint|missing argument|must be",
    "The arguments are at fault.",
    "Correct the arguments; do not send them again unchanged.",
)
CONFLICT = Kind(
    "conflict",
    (409, 412),
    r"already exists|duplicate|EEXIST",
    "The call clashes with how things stand.",
    "Read the current state, and decide again.",
)
KINDS = (PERMANENT, DENIED, NOT_FOUND, INVALID, TIMEOUT, TRANSIENT, CONFLICT)

_STATUS = re.compile(r"(?:^|\b(?:HTTP|status|error|code)\W{0,3})([45]\d\d)\b", re.IGNORECASE)


def classify(response: Response) -> Kind | None:
    """By the HTTP status if there is one, else by the wording."""
    if (error := response.error) is None:
        return None
    if response.refusal:
        return {"unknown_tool": NOT_FOUND, "blocked": DENIED}.get(response.refusal, INVALID)
    status = int(found[1]) if (found := _STATUS.search(error)) else 0
    by_status = next((kind for kind in KINDS if status in kind.statuses), None)
    by_words = next((kind for kind in KINDS if re.search(kind.words, error, re.IGNORECASE)), None)
    if (by_status, by_words) in ((CONFLICT, TRANSIENT), (TRANSIENT, PERMANENT)):
        return by_words  # a lock, or a server that says it is down for good
    return by_status or by_words
