"""The ways in which a text comes back: escaped, percent-encoded, in base64, or cut short."""

import base64
import html
import re
from functools import cached_property

MAX_KEPT_PREFIX = 5  # characters; so short a start of a cut text gives nothing away
_MIN_BASE64 = 8

_BACKSLASHES = r"\\{1,15}"  # each round of JSON or repr doubles them
_CUT = r"(?=(?:[\\%&][\w\\%#]{0,20})?…)"  # where `shorten` ended it, even inside an escape


class Spellings:
    """Finds one text in any of its spellings. The pattern is compiled only once it may match."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._word, self._first_word = map(_longest_word, (text, text[: MAX_KEPT_PREFIX + 1]))

    def replace(self, text: str, mark: str) -> str:
        if self._word in text or ("…" in text and self._first_word in text):
            return self._pattern.sub(lambda _: mark, text)
        return text

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        parts = list(map(_character, self._text))
        start, rest = parts[: MAX_KEPT_PREFIX + 1], parts[MAX_KEPT_PREFIX + 1 :]
        return re.compile("".join([*start, *(f"(?:{part}|{_CUT})" for part in rest)]))


def in_base64(text: str) -> set[str]:
    """What the text becomes inside longer base64, at each of the three offsets it may have."""
    data, found = text.encode(errors="replace"), set()
    for offset in range(3):
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            whole = encode(bytes(offset) + data).decode()
            found.add(whole[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6])
    return {spelling for spelling in found if len(spelling) >= _MIN_BASE64}


def _longest_word(text: str) -> str:
    """No escaping alters ASCII letters and digits."""
    return str(max(re.findall("[A-Za-z0-9]+", text), key=len, default=""))


def _character(char: str) -> str:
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
