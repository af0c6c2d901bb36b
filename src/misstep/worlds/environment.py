"""`${NAME}` in a suite file, which is how a credential reaches a server without being stored."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from misstep.core.errors import Invalid, Location
from misstep.models.addresses import is_web_address

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SHORTEST_SECRET = 8  # hiding anything shorter would mangle ordinary text


class Variables:
    """Fills in variables, and remembers their values so that they can be kept out of records."""

    def __init__(self) -> None:
        self._secrets: dict[str, str] = {}

    def fill(self, text: str, at: Location) -> str:
        def value(match: re.Match[str]) -> str:
            if not (found := os.environ.get(match[1], "").strip()):
                raise Invalid(at, f"the environment variable {match[1]} is not set")
            if not found.isprintable():
                raise Invalid(at, f"the environment variable {match[1]} holds a control character")
            return found

        return _VARIABLE.sub(value, text)

    def secrets(self, texts: Mapping[str, str], at: Location) -> dict[str, str]:
        """Fill in each value, and hide what was filled in from now on."""
        filled = {key: self.fill(text, (*at, key)) for key, text in texts.items()}
        self._remember(name for text in texts.values() for name in _VARIABLE.findall(text))
        return filled

    def _remember(self, names: Iterable[str]) -> None:
        for name in names:
            value = os.environ[name].strip()
            if len(value) >= _SHORTEST_SECRET and not os.path.isdir(value):  # noqa: PTH112
                self._secrets[value] = f"[{name}]"

    def hide(self, text: str) -> str:
        for secret, mark in self._secrets.items():
            text = text.replace(secret, mark)
        return text

    def url(self, text: str, at: Location) -> str:
        url = self.fill(text, at)
        if not is_web_address(url):
            raise Invalid(at, "an address should look like http://localhost:8000/path")
        if "@" in urlsplit(url).netloc:
            raise Invalid(at, "put credentials under `headers`, as ${NAME}, not in the address")
        return url
