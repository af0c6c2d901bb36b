"""`${NAME}` in a suite file, which is how a credential reaches a server without being stored."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from misstep.core import secrets
from misstep.core.credentials import NOT_STORED, VARIABLE
from misstep.core.errors import Invalid, Location
from misstep.core.headers import learn_header
from misstep.models.addresses import is_web_address

_SECRETS = (secrets.known, secrets.given_to_servers)


def filled_command(words: Sequence[str], at: Location) -> list[str]:
    _learn(shlex.join(words))
    return [filled(word, at) for word in words]


def filled_headers(texts: Mapping[str, str], at: Location) -> dict[str, str]:
    for name, text in texts.items():
        for each in _SECRETS:
            learn_header(each, name, text)
    return {name: filled(text, (*at, name)) for name, text in texts.items()}


def filled_values(texts: Mapping[str, str], at: Location) -> dict[str, str]:
    """A server's environment, or the parameters of a query."""
    for name, text in texts.items():
        _learn(f"{name}={shlex.quote(text)}")
    return {name: filled(text, (*at, name)) for name, text in texts.items()}


def filled_url(text: str, at: Location) -> str:
    _learn(text)
    url = filled(text, at)
    if not is_web_address(url):
        raise Invalid(at, "an address should look like http://localhost:8000/path")
    if "@" in urlsplit(url).netloc:
        raise Invalid(at, "put credentials under `headers`, as ${NAME}, not in the address")
    return url


def _learn(text: str) -> None:
    for each in _SECRETS:
        each.add_written(text)


def filled(text: str, at: Location) -> str:
    def value(match: re.Match[str]) -> str:
        if not (found := os.environ.get(match[1], "").strip()):
            raise Invalid(at, f"the environment variable {match[1]} is not set")
        if not found.isprintable():
            raise Invalid(at, f"the environment variable {match[1]} holds a control character")
        return found

    if NOT_STORED in text:
        raise Invalid(at, "a credential is never copied into a suite; write it as ${NAME}")
    return VARIABLE.sub(value, text)
