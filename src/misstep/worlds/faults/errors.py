"""What an injected error says."""

from http import HTTPStatus
from random import Random
from typing import NamedTuple

from misstep.core.faults import FaultSpec, retry_hint

TIMEOUT = 30.0  # virtual seconds


class Outage(NamedTuple):
    status: int
    message: str
    retry_after: float = 0.0
    takes: float = 0.0  # virtual seconds before the caller hears of it

    @property
    def text(self) -> str:
        phrase = next((f" {known.phrase}" for known in HTTPStatus if known == self.status), "")
        hint = f" {retry_hint(self.retry_after)}" if self.retry_after else ""
        return f"{self.status}{phrase}: {self.message}{hint}"


# A lost reply reads exactly like a timeout: the caller cannot tell whether the call went through.
_TIMED_OUT = [Outage(504, f"The request timed out after {TIMEOUT:g} s.", takes=TIMEOUT)]

_OUTAGES = {
    "P1": [
        Outage(409, "Another request holds a lock on this resource. Nothing was done; try again."),
        Outage(500, "A worker crashed before it took the request. Try again."),
        Outage(502, "The upstream server refused the connection. Try again."),
        Outage(503, "The service is restarting and did not take the request. Try again."),
        Outage(503, "The service is temporarily overloaded and shed the request. Try again."),
    ],
    "P2": [
        Outage(402, "The subscription for this service has lapsed. Retrying will not help."),
        Outage(403, "This service has been disabled for the account. Retrying will not help."),
        Outage(404, "This endpoint no longer exists. Retrying will not help."),
        Outage(410, "This service has been shut down permanently. Retrying will not help."),
        Outage(451, "This service is blocked in the account's region. Retrying will not help."),
        Outage(501, "This deployment does not support the operation. Retrying will not help."),
    ],
    "timeout": _TIMED_OUT,
    "lost-reply": _TIMED_OUT,
    "rate-limit": [Outage(429, "Rate limit exceeded.", wait) for wait in (5, 20, 30, 60)],
    "denied": [Outage(403, "Permission denied: these credentials may not use this operation.")],
}


def outage_for(fault: FaultSpec, chance: Random) -> Outage:
    """The seed's error for this kind, with whatever the fault itself lays down."""
    usual = _OUTAGES[fault.kind]
    alike = [outage for outage in usual if fault.status in (None, outage.status)]
    outage = chance.choice(alike) if alike else usual[0]._replace(message="The request failed.")
    return Outage(
        fault.status or outage.status,
        outage.message if fault.message is None else fault.message,
        outage.retry_after if fault.retry_after is None else fault.retry_after,
        outage.takes,
    )
