"""`--header NAME=VALUE`: request headers, whose secrets come from the environment."""

import os
import re
from collections.abc import Iterable

from misstep.core.errors import InputError

NOT_STORED = "[not stored]"
VARIABLE = re.compile(r"\$\{(\w+)\}")

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[=:]\s*(.*?)\s*", re.ASCII | re.DOTALL)
_SECRET_VALUE = re.compile(r"\b[sprv]k-[\w-]{6,}|[\w-]*[A-Za-z0-9]{20}[\w-]*", re.ASCII)
_SECRET_NAME = re.compile("auth|key|token|secret|passw|cookie|credential|signature", re.IGNORECASE)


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
        name, value = header[1].lower(), VARIABLE.sub(variable, header[2])
        if value == NOT_STORED:
            raise InputError(f"the header {name} was not stored; give it again with {flag}")
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"the header {name} may hold only printable ASCII")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def variables_in(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in VARIABLE.findall(text)]


def secrets_in(texts: Iterable[str]) -> list[str]:
    """The values that must never be shown: those of variables, and credentials written out."""
    found = []
    for text in texts:
        found += [os.environ.get(name, "").strip() for name in variables_in([text])]
        if header := _credential(text):
            found += header[2].split()[-1:]  # without a scheme such as Bearer
            found += _SECRET_VALUE.findall(header[2])
    return found


def storable(text: str) -> str:
    """The header as a run file keeps it. A shell may already have put a secret in its value."""
    return f"{header[1]}={NOT_STORED}" if (header := _credential(text)) else text


def _credential(text: str) -> re.Match[str] | None:
    if not (header := _HEADER.fullmatch(text)):
        return None
    by_name = _SECRET_NAME.search(header[1]) and not VARIABLE.search(header[2])
    return header if by_name or _SECRET_VALUE.search(VARIABLE.sub("", header[2])) else None
