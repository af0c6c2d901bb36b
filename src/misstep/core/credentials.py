"""Finding the credentials that are written out in an address, a command line, a header or JSON."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from misstep.core.errors import InputError
from misstep.core.values import Json, decode

VARIABLE = re.compile(r"\$\{(\w+)\}")
NOT_STORED = "[not stored]"

TextSpan = tuple[int, int]

_SECRET_NAME = re.compile(
    r"(key|token|secret|pass(w(or)?d|phrase)?|pwd|credential|cookie|signature|authorization"
    r"|(^|_)(auth|(db|root|admin|bind)?pw|pat|jwt|sig|bearer|credentials|secrets|api_keys))"
    r"(_(\d+|base|value|prod|production|staging|dev|test))?$"
)
_HARMLESS_NAME = re.compile(
    r"^no_|(cache|sort|primary|partition|idempotency|public)_?key$|(eos|bos|pad|stop|page)_token$"
    r"|(by|com|sur|tres|over|under|ask|multi|single|one|two|first|second|low|high|band)pass$"
    r"|^oldpwd$"
)
_PLACEHOLDER = re.compile(
    r"(sk-)?(changeme|password|postgres|placeholder|anything|whatever|lm-studio|x+|\*+"
    r"|(not?|dummy|fake|test|your)[-_]?(a[-_]|api[-_])?(key|token|needed|used|set|required)"
    r"([-_](here|required|needed))?)",
    re.IGNORECASE,
)
_ADDRESS = re.compile(
    r"://(?:(?P<user>[^\s/?\"]*)@)?[^\s/?\"']*(?P<path>[^\s?\"']*)(?P<query>\?[^\s#\"']*)?"
)
_PARAMETER = re.compile(r"[?&]([^=&]*)=([^&]+)")
_PLAIN_PARAMETER = re.compile(r".{0,7}|[a-z]{8,12}|\d{4}-\d\d-\d\d(-preview)?")
_NAME = re.compile(r"(?<![\w-])(?:(-[\w-]+) +(?!-)|([\w-]+)(?:\\?[\"']\s*:\s*(?=\\?[\"'])|=|: *))")
_VALUE = re.compile(
    r"\\\"(.*?)\\\"|\"((?:[^\"\\]|\\.)*)\"|'([^']*)'|\{([^{}\"]*)\}(?![^\s;\"'])"
    r"|(?:(?i:bearer|basic|token) +)?([^\s\"'&;]+)"
)
_LOGIN = re.compile(r"(?<!\S)(?:-u|--user)[ =][\"']?[^\s:]+:([^\s\"']+)")
_BARE_LOGIN = re.compile(
    r"(?<![^\s=:\"'])(?!(?:command|mailto|npm|jsr|sip|from|to|cc|bcc):)"  # these are no users
    r"[\w.-]+:([^\s/\"']{1,256})@"
    r"(?!sha\d+:|(?:latest|v?\d+(?:\.\d+){0,2})(?![\w.]))[\w\[]"  # an image's digest, or a version
)
_PASSWORD_FLAG = re.compile(  # of the programs whose -p is known to be one
    r"(?<![\w.-])--\w[\w-]*[ =](?:mysql|mariadb)"  # a flag's value is no program
    r"|(?<![\w.-])(?:"
    r"(?:(?:mysql|mariadb)(?:-?(?:dump|admin|import|show|check|pump|binlog|sh))?|7z[arz]?|unrar)"
    r"(?:\.exe)?(?: +[^\s;|&]+){0,30}? +-p(?!\d{2,5}(?![^\s:]))"  # nor is a port a password
    r"|sshpass +-p *)(?:\"([^\"]*)\"|'([^']*)'|([^\s\"']+))"
)
_JOINED_FLAG = re.compile(r"(?<!\S)-p(?=\S*[A-Z])(?=\S*\d)([^\s\"'=:/]{8,})(?![^\s\"'])")
_CONNECTION_PART = r"([\w-]+) *= *(?:\{((?:[^}]|\}\})*)\}(?![^;\"'])|(%s))"
_PART_IN_LINE = re.compile(";" + _CONNECTION_PART % r"[^\s;\"']+")
_PART_IN_VARIABLE = re.compile(r"(?<![\w-])" + _CONNECTION_PART % r"(?:(?![, &][\w-]+=)[^;\n])+")
_WEBHOOK_NAME = re.compile(r"hook[\w-]{0,40}[= ][\"']?https?$", re.IGNORECASE)
_PATH_STEP = re.compile(r"[^/]+")
_WORD = re.compile(r".{0,5}|\d+|[A-Z]+\d?|[A-Za-z][a-z]*(?:[A-Z][a-z]{2,}){0,3}\d{0,4}")
_KEY = re.compile(r"(?<![\w-])(?:[sprv]k-[\w-]{6,}|(?=[\w-]*\d)[\w-]*?[A-Za-z0-9]{20}[\w-]*)")


def require_stored(setting: str | None, flag: str) -> None:
    """Refuse a setting that came from a run file without its secret."""
    if setting and NOT_STORED in setting:
        raise InputError(f"a secret in {setting} was not stored; give it again with {flag}")


def is_secret_name(name: str) -> bool:
    """Return whether a variable, flag or field of this name holds a credential."""
    words = re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", name).strip("_").lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def is_placeholder(value: str) -> bool:
    """Return whether a value is a path, or a stand-in for a key that is not needed."""
    folder = os.path.dirname(os.path.expanduser(value))  # noqa: PTH111, PTH120 (Path may raise)
    is_path = os.path.exists(value) or (folder.strip("/") != "" and os.path.isdir(folder))  # noqa: PTH110, PTH112
    return is_path or value in ("misstep", "unused") or bool(_PLACEHOLDER.fullmatch(value))


def credential_spans(text: str) -> list[TextSpan]:
    """Return where the text holds credentials, in order. A `${NAME}` is not one itself."""
    spans: list[TextSpan] = []
    for start, end in sorted(_candidate_spans(text)):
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


def _candidate_spans(text: str) -> Iterator[TextSpan]:
    for address in _ADDRESS.finditer(text):
        if address["user"]:
            yield address.start("user") + address["user"].find(":") + 1, address.end("user")
        if address["query"]:
            for found in _PARAMETER.finditer(text, *address.span("query")):
                if not _PLAIN_PARAMETER.fullmatch(found[2]):
                    yield found.span(2)
        is_named = _WEBHOOK_NAME.search(text, max(0, address.start() - 60), address.start())
        if is_named or "hook" in address[0].lower():
            steps = _PATH_STEP.finditer(text, *address.span("path"))
            yield from (step.span() for step in steps if _looks_random(step[0]))
    yield from _labelled_spans(text, _PART_IN_LINE)
    yield from (flag.span(1) for flag in _JOINED_FLAG.finditer(text) if _looks_random(flag[1]))
    for word in re.finditer(r"[^\s=\"']+", text):
        if _KEY.search(word[0]) and not is_placeholder(word[0]):
            yield from (key.span() for key in _KEY.finditer(text, *word.span()))


def _labelled_spans(text: str, parts: re.Pattern[str]) -> Iterator[TextSpan]:
    """Yield the values that a name, a flag or a login marks as credentials, however they look."""
    for name in _NAME.finditer(text):
        if is_secret_name(name[1] or name[2]) and (value := _VALUE.match(text, name.end())):
            yield value.span(value.lastindex or 0)
    for part in parts.finditer(text):
        if is_secret_name(part[1]):
            yield part.span(part.lastindex or 0)
    for pattern in (_LOGIN, _BARE_LOGIN, _PASSWORD_FLAG):
        yield from (found.span(n) for found in pattern.finditer(text) if (n := found.lastindex))


def _looks_random(text: str) -> bool:
    return not all(map(_WORD.fullmatch, re.findall("[A-Za-z0-9]+", text)))


def credentials_in_variable(value: str) -> Iterator[str]:
    """Yield the credentials in a connection string, or other settings that one variable holds.

    A variable may also hold a commit's hash or message, so neither a value's looks nor a word after
    a colon makes one.
    """
    for start, end in _labelled_spans(value, _PART_IN_VARIABLE):
        found = value[start:end]
        is_prose = value.endswith(": ", 0, start) and found.rstrip(".,").isalpha()
        if not is_prose and not VARIABLE.search(found):
            yield found


def credentials_in(text: str) -> Iterator[str]:
    """Yield the credentials in the text, as they are written."""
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
