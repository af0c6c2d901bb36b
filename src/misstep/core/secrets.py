"""The secrets that this process knows, and keeping them out of whatever it stores or prints.

Whoever reads a credential calls `add`, or `read_headers` for `--header`. Whoever writes a record
calls `mask` or `masked`, and whoever prints outside text calls `terminal.printable`. A variable's
value becomes `[NAME]`, and any other secret `[not stored]`.
"""

import base64
import html
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from itertools import repeat
from typing import Any, TypeVar, cast
from urllib.parse import unquote

from msgspec import Struct
from msgspec.structs import asdict, replace

from misstep.core.credentials import (
    NOT_STORED,
    VARIABLE,
    credential_spans,
    credentials_in,
    credentials_in_variable,
    is_placeholder,
    is_secret_name,
)
from misstep.core.errors import InputError
from misstep.core.values import decode, encode

T = TypeVar("T")

MIN_CREDENTIAL = 6  # characters; masking anything shorter would mangle ordinary text
MIN_VARIABLE = 8  # the same, for a variable that is not known to hold a credential

MAX_KEPT_PREFIX = 5  # characters; so short a start of a cut text gives nothing away
_MIN_BASE64 = 8

_PLAIN_ADDRESS = re.compile(r"\w+://[\w.:\[\]-]+(/[\w.-]{0,7})*")
# The fields that identify a record or take one of a few fixed words. Masked, it would not open.
_FIXED_FIELDS = frozenset(
    {"task", "faults", "outcome", "stop", "metrics", "weights", "actor", "refusal", "kind"}
    | {"blame", "category", "certainty"}
)

_BACKSLASHES = r"\\{1,15}"  # each round of JSON or repr doubles them
_CUT = r"(?=(?:[\\%&][\w\\%#]{0,20})?…)"  # where `shorten` ended it, even inside an escape

_HEADER = re.compile(r"\s*([\w!#$%&'*+.^`|~-]+)\s*[=:]\s*(.*?)\s*", re.ASCII | re.DOTALL)
_AUTH_HEADER = re.compile("(?i)auth|key|token|secret|passw|cookie|credential|signature")


class Secrets:
    """A set of secrets, each with the mark that takes its place."""

    def __init__(self) -> None:
        self._marks: dict[str, str] = {}  # empty for a value that is allowed
        # Longest first, as one may hold another.
        self._search: list[tuple[EncodedTextFinder, str]] = []

    def add(self, value: str, name: str = "") -> None:
        """Add a credential, or the value of the variable `name`, and the credentials inside it."""
        value, mark = value.strip(), f"[{name}]" if name else NOT_STORED
        if (value in self._marks and self._marks[value] in (mark, "")) or _is_ordinary(value):
            return
        if name or value not in self._marks:
            self._update(self._marks | {value: mark})
            for part in _quotable_parts(value):
                self.add(part)

    def add_written(self, text: str) -> None:
        """Add the credentials that an address, a command line or JSON spells out or names."""
        for name in VARIABLE.findall(text):
            self._add_variable(name)
        for value in credentials_in(text):
            self.add(value)

    def add_from_variable(self, name: str, value: str, mark: str = "") -> None:
        """Add what looks secret in a variable. `mark` is the name that a secret value becomes."""
        is_webhook = "hook" in name.lower() and value.startswith(("http://", "https://"))
        if (is_secret_name(name) or is_webhook) and len(value) >= MIN_VARIABLE:
            self.add(value, mark)
        if "://" in value:
            self.add_written(f"webhook={value}" if is_webhook else value)
        for credential in credentials_in_variable(value):
            self.add(credential)

    def _add_variable(self, name: str) -> None:
        value = os.environ.get(name, "").strip()
        if is_secret_name(name) or len(value) >= MIN_VARIABLE:
            self.add(value, name)

    def allow(self, data: object) -> None:
        """Stop masking the variables that the data spells out, unless they are named as secrets."""
        if not self._marks:
            return
        text = encode(data).decode()
        plain = {
            value: ""
            for value, mark in self._marks.items()
            if mark not in ("", NOT_STORED) and value in text and not is_secret_name(mark)
        }
        if plain:
            self._update(self._marks | plain)

    def add_all(self, other: "Secrets") -> None:
        if other._marks:
            self._update(other._marks | self._marks)

    def clear(self) -> None:
        self._update({})

    def _update(self, marks: dict[str, str]) -> None:
        texts = {value: mark for value, mark in marks.items() if mark}
        for value, mark in list(texts.items()):
            lower = {value.lower()} if re.search(r"\d", value) else set()  # as graders quote it
            texts = dict.fromkeys(_base64_forms(value) | lower, mark) | texts
        ordered = sorted(texts, key=len, reverse=True)
        self._marks, self._search = (
            marks,
            [(EncodedTextFinder(text), texts[text]) for text in ordered],
        )

    def mask(self, text: str, used: set[str] | None = None) -> str:
        """Return the text without secrets; JSON stays JSON. Marks put in are added to `used`."""
        if (safe := self._replace(text, used)) == text or not _is_json(text) or _is_json(safe):
            return safe
        return encode(map_strings(decode(text), self.mask)).decode()  # a secret was a number

    def _replace(self, text: str, used: set[str] | None = None) -> str:
        for finder, mark in self._search:
            before, text = text, finder.replace(text, mark)
            if used is not None and text != before:
                used.add(mark)
        return text

    def masked(self, record: T, used: set[str] | None = None) -> T:
        """Return a copy of a record or JSON value without secrets."""
        if not self._search:
            return record
        whole = encode(record).decode()
        if self._replace(whole) == whole and '"media_type"' not in whole:  # files are in base64
            return record
        return cast(T, map_strings(record, lambda text: self.mask(text, used)))


class _EnvironmentSecrets(Secrets):
    """Secrets that include the environment's, as a tool may quote any variable."""

    _variables = -1  # how many there were at the last look

    def read_environment(self) -> None:
        self._variables = len(os.environ)
        for name, value in list(os.environ.items()):
            self.add_from_variable(name, value, mark=name)

    def clear(self) -> None:
        super().clear()
        self._variables = -1

    def _catch_up(self) -> None:
        if len(os.environ) != self._variables:  # a user's code may load a .env file at any time
            self.read_environment()

    def mask(self, text: str, used: set[str] | None = None) -> str:
        self._catch_up()
        return super().mask(text, used)

    def masked(self, record: T, used: set[str] | None = None) -> T:
        self._catch_up()
        return super().masked(record, used)


class EncodedTextFinder:
    """Finds one text however it comes back: escaped, percent-encoded or cut short.

    The pattern is compiled only once it may match.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        self._word, self._first_word = map(_longest_word, (text, text[: MAX_KEPT_PREFIX + 1]))

    def replace(self, text: str, mark: str) -> str:
        if self._word in text or ("…" in text and self._first_word in text):
            return self._pattern.sub(lambda _: mark, text)
        return text

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        parts = list(map(_character_pattern, self._text))
        start, rest = parts[: MAX_KEPT_PREFIX + 1], parts[MAX_KEPT_PREFIX + 1 :]
        return re.compile("".join([*start, *(f"(?:{part}|{_CUT})" for part in rest)]))


def _character_pattern(char: str) -> str:
    """Return a pattern for one character in any of its escaped forms."""
    if char.isascii() and char.isalnum():
        return char
    units = char.encode("utf-16-be", errors="replace").hex(" ", 2).split()
    data = char.encode(errors="replace")
    escapes = [
        "".join(f"%(?:25)?{byte:02x}" for byte in data),
        "".join(f"{_BACKSLASHES}u{unit}" for unit in units),
        "".join(f"{_BACKSLASHES}x{byte:02x}" for byte in data),
        f"&#0*{ord(char)};",
        f"{_BACKSLASHES}x{ord(char):02x}",
    ]
    if html.escape(char) != char:
        escapes.append(html.escape(char))
    if char.isspace():
        escapes += [r"[ +]", f"{_BACKSLASHES}[nrt]"]
    return rf"(?:(?i:{'|'.join(escapes)})|\\{{0,15}}{re.escape(char)})"


def _longest_word(text: str) -> str:
    """Return the longest run of ASCII letters and digits, which no escaping alters."""
    return str(max(re.findall("[A-Za-z0-9]+", text), key=len, default=""))


def _base64_forms(text: str) -> set[str]:
    """Return what the text becomes inside longer base64, at each of its three possible offsets."""
    data, found = text.encode(errors="replace"), set()
    for offset in range(3):
        for b64encode in (base64.b64encode, base64.urlsafe_b64encode):
            whole = b64encode(bytes(offset) + data).decode()
            found.add(whole[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6])
    return {spelling for spelling in found if len(spelling) >= _MIN_BASE64}


known = _EnvironmentSecrets()
# Those that a suite gives to its servers. What a server says is masked before the agent reads it.
given_to_servers = Secrets()

add, mask, masked = known.add, known.mask, known.masked

_episodes_own: ContextVar[Secrets] = ContextVar("an episode's secrets", default=known)


@contextmanager
def episode_secrets() -> Iterator[Secrets]:
    """Yield the secrets that are made for one episode, which its caller must mask.

    Were they kept, each episode would be searched for those of all the episodes before it.
    """
    token = _episodes_own.set(own := Secrets())
    try:
        yield own
    except BaseException:
        known.add_all(own)  # the error may quote one
        raise
    finally:
        _episodes_own.reset(token)


def holds_secret(text: str) -> bool:
    """Return whether the text holds a secret of the run's, or of the episode that is running."""
    return any(each.mask(text) != text for each in {known, _episodes_own.get()})


def add_for_episode(name: str, value: str) -> None:
    """Add what looks secret in a variable that has been made for the episode that is running."""
    if value not in os.environ.values():  # else it is known, under a name that can restore it
        _episodes_own.get().add_from_variable(name, value)


def allow(data: object) -> None:
    """Stop masking what a suite's tasks and state spell out, as an agent must see their ids."""
    known.allow(data)
    given_to_servers.allow(data)


def forget() -> None:
    """Clear all known secrets."""
    known.clear()
    given_to_servers.clear()


def storable(setting: str) -> str:
    """Return an address, command line or JSON with `[not stored]` for each credential."""
    known.add_written(setting)
    for start, end in reversed(credential_spans(setting)):
        setting = setting[:start] + NOT_STORED + setting[end:]
    used: set[str] = set()
    setting = mask(setting, used)
    for mark in used:
        setting = setting.replace(mark, NOT_STORED)
    return setting


def without_credentials(text: str) -> str:
    """Return text that is to be published, less known secrets and whatever looks like one."""
    text = mask(text)
    for start, end in reversed(credential_spans(text)):
        text = text[:start] + NOT_STORED + text[end:]
    return text


def restored(record: T, marks: Iterable[str]) -> tuple[T, list[str]]:
    """Return a masked record with its variables filled in, and the marks that could not be."""
    values = {mark: os.environ.get(mark[1:-1], "").strip() for mark in marks}
    lost = [mark for mark, value in values.items() if not value]
    values = {mark: value for mark, value in values.items() if value}
    for mark, value in values.items():
        add(value, mark[1:-1])

    def fill(text: str) -> str:
        for mark, value in values.items():
            if mark in text:
                text = text.replace(mark, encode(value).decode()[1:-1] if _is_json(text) else value)
        return text

    return (map_strings(record, fill) if values else record), lost


def _is_ordinary(value: str) -> bool:
    """Return whether a value is too short or too common to mask."""
    is_word = len(value) < MIN_VARIABLE and value.isalpha() and value.islower()
    if len(value) < MIN_CREDENTIAL or is_word or NOT_STORED in value:
        return True
    return bool(_PLAIN_ADDRESS.fullmatch(value)) or is_placeholder(value)


def _quotable_parts(value: str) -> Iterator[str]:
    """Yield what a server may quote by itself: a token without its scheme, a password, a cookie."""
    yield unquote(value)
    yield from credentials_in(value)
    yield from re.findall(r"(?:^|; ?)[\w.-]+=([^;=]{8,}=*)", value)
    if signed := re.fullmatch(r"(?i)(bearer|basic|token|bot|api-?key) +(\S+)", value):
        yield signed[2]
        if signed[1].lower() == "basic":
            with suppress(ValueError):
                yield base64.b64decode(signed[2]).decode().partition(":")[2]


def _is_json(text: str) -> bool:
    try:
        return isinstance(decode(text), dict | list)
    except ValueError:
        return False


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy with `change` applied to every text in it, keys and text files among them."""
    if isinstance(value, str):
        return change(value)
    if isinstance(value, Struct):
        fields = {
            name: map_strings(item, change)
            for name, item in asdict(value).items()
            if name not in _FIXED_FIELDS and not isinstance(item, int)
        }
        return replace(value, **fields)
    if isinstance(value, bytes):
        with suppress(UnicodeError):
            return change(value.decode()).encode()
    elif isinstance(value, int):
        if (text := change(str(value))) != str(value):
            return int(text) if text.isdecimal() else text
    elif hasattr(value, "items"):  # `map` adds no frame, so whatever can be encoded fits the stack
        keys, items = (map(map_strings, part, repeat(change)) for part in (value, value.values()))
        return dict(zip(keys, items, strict=True))
    elif isinstance(value, list | tuple):
        items = map(map_strings, value, repeat(change))
        return tuple(items) if isinstance(value, tuple) else list(items)
    return value


# Request headers


def read_headers(texts: Iterable[str], flag: str) -> dict[str, str]:
    """Return the headers by their names in lower case, with each `${VAR}` filled in."""

    def variable(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise InputError(f"{flag} needs the environment variable {match[1]}, which is not set")
        return value

    headers: dict[str, str] = {}
    for text in texts:
        if not (header := _HEADER.fullmatch(text)):
            raise InputError(f"{flag} takes NAME=VALUE, as in 'x-team=${{TEAM}}'")
        add_header_secrets(known, *header.groups())
        name, value = header[1].lower(), VARIABLE.sub(variable, header[2])
        if NOT_STORED in value:
            raise InputError(f"the header {name} was not stored; give it again with {flag}")
        if not (value.isascii() and value.isprintable()):
            raise InputError(f"the header {name} may hold only printable ASCII")
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return headers


def variables_in(texts: Iterable[str]) -> list[str]:
    """Return the names of the environment variables that the texts use as `${VAR}`."""
    return [name for text in texts for name in VARIABLE.findall(text)]


def storable_header(text: str) -> str:
    """Return the header as a run file keeps it. Its secrets are masked from here on."""
    if not (header := _HEADER.fullmatch(text)):
        return storable(text)
    name, value = header.groups()
    add_header_secrets(known, name, value)
    if _AUTH_HEADER.search(name) and not VARIABLE.search(value):
        return f"{name}={NOT_STORED}"
    return text[: header.start(2)] + storable(value)


def add_header_secrets(into: Secrets, name: str, value: str) -> None:
    """Add the secrets of a header, as it is written."""
    into.add_written(value)
    if not _AUTH_HEADER.search(name):
        return
    for variable in VARIABLE.findall(value):
        into.add(os.environ.get(variable, ""), variable)
    if not VARIABLE.search(value):
        into.add(value)
