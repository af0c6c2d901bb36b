"""Finding the credentials that are written out in an address, a command line, a header or JSON."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from misstep.core.errors import InputError
from misstep.core.values import Json, decode

VARIABLE = re.compile(r"\$\{(\w+)\}")
NOT_STORED = "[not stored]"

Span = tuple[int, int]

_SECRET_NAME = re.compile(
    r"(key|token|secret|passw(or)?d|passphrase|credential|cookie|signature|authorization"
    r"|(^|_)(auth|pass|pwd|pw|pat|jwt|sig|bearer|credentials|secrets|api_keys))"
    r"(_(\d+|base|value|prod|production|staging|dev|test))?$"
)
_HARMLESS_NAME = re.compile(
    r"^no_|(cache|sort|primary|partition|idempotency|public)_?key$|(eos|bos|pad|stop|page)_token$"
)
_PLACEHOLDER = re.compile(
    r"(sk-)?(changeme|password|postgres|placeholder|anything|whatever|lm-studio|x+|\*+"
    r"|(not?|dummy|fake|test|your)[-_]?(a[-_]|api[-_])?(key|token|needed|used|set|required)"
    r"([-_](here|required|needed))?)",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"://(?:(?P<user>[^\s/?\"]*)@)?[^\s?\"']*(?P<query>\?[^\s#\"']*)?")
_PARAMETER = re.compile(r"[?&]([^=&]*)=([^&]+)")
_PLAIN_PARAMETER = re.compile(r".{0,7}|[a-z]{8,12}|\d{4}-\d\d-\d\d(-preview)?")
_NAME = re.compile(r"(?<![\w-])(?:(-[\w-]+) +(?!-)|([\w-]+)(?:\\?[\"']\s*:\s*(?=\\?[\"'])|=|: *))")
_VALUE = re.compile(
    r"\\\"(.*?)\\\"|\"((?:[^\"\\]|\\.)*)\"|'([^']*)'|(?:(?i:bearer|basic|token) +)?([^\s\"'&;]+)"
)
_LOGIN = re.compile(r"(?<!\S)(?:-u|--user)[ =][\"']?[^\s:]+:([^\s\"']+)")
_KEY = re.compile(r"(?<![\w-])(?:[sprv]k-[\w-]{6,}|(?=[\w-]*\d)[\w-]*?[A-Za-z0-9]{20}[\w-]*)")


def require_stored(setting: str | None, flag: str) -> None:
    """Refuse a setting that came from a run file without its secret."""
    if setting and NOT_STORED in setting:
        raise InputError(f"a secret in {setting} was not stored; give it again with {flag}")


def is_secret_name(name: str) -> bool:
    """Whether a variable, flag or field of this name holds a credential."""
    words = re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def is_placeholder(value: str) -> bool:
    """Whether a value is a path, or a stand-in for a key that is not needed."""
    folder = os.path.dirname(os.path.expanduser(value))  # noqa: PTH111, PTH120 (Path may raise)
    is_path = os.path.exists(value) or (folder.strip("/") != "" and os.path.isdir(folder))  # noqa: PTH110, PTH112
    return is_path or value in ("misstep", "unused") or bool(_PLACEHOLDER.fullmatch(value))


def credential_spans(text: str) -> list[Span]:
    """Where the text holds credentials, in order. A `${NAME}` is not one itself."""
    spans: list[Span] = []
    for start, end in sorted(_candidates(text)):
        value = text[start:end]
        if not value or VARIABLE.search(value) or is_placeholder(value):
            continue
        if text.startswith(NOT_STORED, start):
            continue
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans


def _candidates(text: str) -> Iterator[Span]:
    for address in _ADDRESS.finditer(text):
        if address["user"]:
            yield address.start("user") + address["user"].find(":") + 1, address.end("user")
        if address["query"]:
            for found in _PARAMETER.finditer(text, *address.span("query")):
                if not _PLAIN_PARAMETER.fullmatch(found[2]):
                    yield found.span(2)
    for name in _NAME.finditer(text):
        if is_secret_name(name[1] or name[2]) and (value := _VALUE.match(text, name.end())):
            yield value.span(value.lastindex or 0)
    yield from (login.span(1) for login in _LOGIN.finditer(text))
    for word in re.finditer(r"[^\s=\"']+", text):
        if _KEY.search(word[0]) and not is_placeholder(word[0]):
            yield from (key.span() for key in _KEY.finditer(text, *word.span()))


def credentials_in(text: str) -> Iterator[str]:
    """The credentials in the text, as they are written."""
    yield from (text[start:end] for start, end in credential_spans(text))
    with suppress(ValueError):
        yield from _secret_fields(decode(text), is_secret=False)


def _secret_fields(value: Json, is_secret: bool) -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _secret_fields(item, is_secret or is_secret_name(name))
    elif isinstance(value, list):
        for item in value:
            yield from _secret_fields(item, is_secret)
    elif is_secret and isinstance(value, str):
        yield value
