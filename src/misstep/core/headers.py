"""`--header NAME=VALUE`: request headers, whose secrets come from the environment."""

import os
import re
from collections.abc import Iterable

from misstep.core import secrets
from misstep.core.credentials import NOT_STORED, VARIABLE
from misstep.core.errors import InputError

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[=:]\s*(.*?)\s*", re.ASCII | re.DOTALL)
_SIGNS_IN = re.compile("(?i)auth|key|token|secret|passw|cookie|credential|signature")


def read_headers(texts: Iterable[str], flag: str) -> dict[str, str]:
    """The headers by their names in lower case, with each `${VAR}` filled in."""

    def variable(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise InputError(f"{flag} needs the environment variable {match[1]}, which is not set")
        return value

    headers: dict[str, str] = {}
    for text in texts:
        if not (header := _HEADER.fullmatch(text)):
            raise InputError(f"{flag} takes NAME=VALUE, as in 'x-team=${{TEAM}}'")
        learn_header(secrets.known, *header.groups())
        name, value = header[1].lower(), VARIABLE.sub(variable, header[2])
        if NOT_STORED in value:
            raise InputError(f"the header {name} was not stored; give it again with {flag}")
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"the header {name} may hold only printable ASCII")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def variables_in(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in VARIABLE.findall(text)]


def storable_header(text: str) -> str:
    """The header as a run file keeps it. Its secrets are known from here on."""
    if not (header := _HEADER.fullmatch(text)):
        return secrets.storable(text)
    name, value = header.groups()
    learn_header(secrets.known, name, value)
    if _SIGNS_IN.search(name) and not VARIABLE.search(value):
        return f"{name}={NOT_STORED}"
    return text[: header.start(2)] + secrets.storable(value)


def learn_header(into: secrets.Secrets, name: str, value: str) -> None:
    """Add the secrets of a header, as it is written."""
    into.add_written(value)
    if not _SIGNS_IN.search(name):
        return
    for variable in VARIABLE.findall(value):
        into.add(os.environ.get(variable, ""), variable)
    if not VARIABLE.search(value):
        into.add(value)
