"""Finding e-mail addresses, phone numbers and the like, and replacing each in one way throughout.

Only what has a form of its own can be found. Names and street addresses have none.
"""

import ipaddress
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar, cast

from msgspec.structs import replace

from misstep.core.compare import normalize_text
from misstep.core.records import Episode
from misstep.core.secrets import map_strings
from misstep.core.values import encode
from misstep.text.words import join_with_and, plural

T = TypeVar("T")

MAX_LISTED = 10  # of the values that were kept
_LOCAL_DIGITS = 7  # the end of a phone number, which every spelling of it has

NOT_FOUND = "Names, street addresses, dates of birth, ids and attached files are not looked for"

# A result is often JSON in a string, where a value may follow an escape such as \n.
_START = r"(?:(?<=\\[nrt])|(?<![A-Za-z0-9_À-ɏ\\]))"
_END = r"(?![A-Za-z0-9_]|[.-]\d)"
_NUMBER_START = rf"{_START}(?<![#$€£+])(?<![A-Za-z0-9][-./])"
_UP_TO_NUMBER = r"[^\d\n+(,;]{0,24}?"  # from a word that says what it is
_LETTERS = "A-Za-z0-9À-ɏＡ-Ｚａ-ｚ０-９"
_AT, _DOT = r"[@＠]|%40| ?[(\[]at[)\]] ?", r"[.．]| ?[(\[]dot[)\]] ?"
_PHONE_WORD = (
    r"(?i:phone|mobile|\bcell|\btel\b|\bfax|whatsapp|\bsms|(?:call|text|reach) me|电话|手机)"
)


class PersonalValue(NamedTuple):
    """One e-mail address or number, however it is spelt."""

    kind: str
    key: str


class _Kind(NamedTuple):
    name: str
    pattern: str  # the value is its last group, or all of it
    key: Callable[[str], str | None]  # the same for every spelling; None if it is not one after all
    fake: Callable[[str, int], str]  # the replacement for the nth value, in the same layout


def _digits(text: str) -> str:
    return re.sub(r"\D", "", text)


def _with_last_digits(text: str, digits: str) -> str:
    """Return the text with these in the place of its last digits."""
    new = iter((_digits(text)[: -len(digits)] + digits)[-len(_digits(text)) :])
    return re.sub(r"\d", lambda _: next(new), text)


def _luhn_sum(digits: str) -> int:
    return sum(sum(divmod(int(d) * (1 + n % 2), 10)) for n, d in enumerate(reversed(digits)))


def _card_key(text: str) -> str | None:
    return None if _luhn_sum(_digits(text)) % 10 else _digits(text)


def _fake_card(text: str, number: int) -> str:
    body = f"4{number:0{len(_digits(text)) - 2}}"
    return _with_last_digits(text, f"{body}{-_luhn_sum(body + '0') % 10}")


def _iban_remainder(iban: str) -> int:
    return int("".join(str(int(char, 36)) for char in iban[4:] + iban[:4])) % 97


def _iban_key(text: str) -> str | None:
    iban = re.sub("[ -]", "", text).upper()
    return iban if _iban_remainder(iban) == 1 else None


def _fake_iban(text: str, number: int) -> str:
    country, body = text[:2].upper(), f"{number:0{len(re.sub('[ -]', '', text)) - 4}}"
    return f"{country}{98 - _iban_remainder(f'{country}00{body}'):02}{body}"


def _ip_key(text: str) -> str | None:
    try:
        return text if ipaddress.ip_address(text).is_global else None
    except ValueError:
        return None


def _phone_key(text: str) -> str | None:
    is_date = re.fullmatch(r"\d{4}-\d\d-\d\d( \d\d)?|\d\d[-.]\d\d[-.]\d{4}( \d\d)?", text)
    is_phone = _LOCAL_DIGITS <= len(digits := _digits(text)) <= 15 and not is_date
    return digits[-_LOCAL_DIGITS:] if is_phone else None


def _fake_phone(text: str, number: int) -> str:
    return _with_last_digits(text, str(5_550_099 + number))  # 555-01xx are kept for fiction


_DIGIT_RUN = r"\+?\(?\d(?:[ .()-]{0,2}\d){6,14}"
_KINDS = (
    _Kind(
        "e-mail address",
        rf"{_START}[{_LETTERS}_][{_LETTERS}_.．+'-]{{0,63}}(?:{_AT})"
        rf"(?:[{_LETTERS}-]{{1,63}}(?:{_DOT})){{1,8}}[A-Za-zＡ-Ｚａ-ｚ]{{2,24}}",
        lambda text: normalize_text(re.sub(_DOT, ".", re.sub(_AT, "@", text))),
        lambda text, number: f"person{number}{'%40' if '%40' in text else '@'}example.com",
    ),
    _Kind(
        "IBAN",
        rf"(?ai){_START}[A-Z]{{2}}\d\d(?:[ -]?[A-Z0-9]{{4}}){{2}}"
        # Each later group has a figure, or it would take in the next word.
        rf"(?:[ -]?(?=[A-Z]{{0,3}}\d)[A-Z0-9]{{1,4}}+){{1,6}}{_END}",
        _iban_key,
        _fake_iban,
    ),
    _Kind(
        "card number",
        rf"{_NUMBER_START}[2-6]\d{{3}}(?:(?:[ -]?\d{{4}}){{3}}|[ -]?\d{{6}}[ -]?\d{{5}}){_END}",
        _card_key,
        _fake_card,
    ),
    _Kind(
        "social security number",
        rf"(?:(?i:ssn|social.security){_UP_TO_NUMBER}(?P<cued>\d{{3}}[ .]?\d\d[ .]?\d{{4}})"
        rf"|{_NUMBER_START}\d{{3}}-\d\d-\d{{4}}){_END}",
        _digits,
        lambda text, number: _with_last_digits(text, str(900_000_000 + number)),
    ),
    _Kind(
        "IP address",
        rf"{_START}(?<!\d\.)(?<!ersion )(?<!uild )(?<!ersion\":\")"
        rf"\d{{1,3}}(?:\.\d{{1,3}}){{3}}{_END}",
        _ip_key,
        lambda _, number: str(ipaddress.ip_address("198.18.0.0") + number),
    ),
    _Kind(
        "key",
        rf"{_START}(?:(?:[sr]k[-_]|gh[pousr]_|github_pat_|xox[abprs]-|AKIA|AIza)(?=[\w-]*\d)"
        r"[\w-]{16,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)",
        str,
        lambda _, number: f"redacted-key-{number}",
    ),
    _Kind(
        "phone number",
        rf"(?:{_PHONE_WORD}{_UP_TO_NUMBER}(?P<cued>{_NUMBER_START}{_DIGIT_RUN})"
        rf"|{_NUMBER_START}(?:(?=\+){_DIGIT_RUN}"
        r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}"  # (415) 555-0123
        r"|\(?0\d{1,4}\)?[ .-]\d(?:[ .-]?\d){6,8}|0\d{4} \d{6}"  # 020 7946 0958
        rf")){_END}",
        _phone_key,
        _fake_phone,
    ),
)
_CUED_KINDS = [kind for kind in _KINDS if "<cued>" in kind.pattern]
_ANY_NUMBER = re.compile(rf"{_NUMBER_START}{_DIGIT_RUN}{_END}")


class Redactor:
    """Replaces personal data. A value gets the same stand-in wherever and however it is written."""

    def __init__(self, kept: Iterable[PersonalValue] = ()) -> None:
        self.kept = set(kept)  # these stay as they are
        self._numbers: dict[PersonalValue, int] = {}  # of those replaced, from 1 in each kind
        self._counts = Counter[str]()
        self._spellings: dict[PersonalValue, str] = {}  # the first of each value that was found

    @classmethod
    def offer(cls, data: object) -> str | None:
        """Return a sentence on the personal data that this holds, if it holds any."""
        found = Counter(value.kind for value in cls().find(data))
        return f"--redact would replace {_listed(found)} in them." if found else None

    def find(self, data: object) -> set[PersonalValue]:
        """Return the personal values in a record or in JSON."""
        found: set[PersonalValue] = set()

        def note(value: PersonalValue, text: str, _kind: _Kind) -> str:
            found.add(value)
            self._spellings.setdefault(value, text)
            return text

        # As JSON, a bare number stands beside its field's name, which may show it to be a phone's.
        self._substitute(encode(data).decode(), note)
        found.clear()
        map_strings(data, lambda text: self._substitute(text, note))
        return found

    def redact(self, data: T) -> T:
        """Return a copy of a record, or of JSON, with stand-ins."""
        if not self.find(data):
            return data
        return cast(T, map_strings(data, lambda text: self._substitute(text, self._stand_in)))

    def redact_episode(self, episode: Episode) -> Episode:
        """Return a copy of an episode with stand-ins, in its task's id too."""
        return replace(self.redact(episode), task=self.redact(episode.task))

    def report(self) -> str:
        """Return what was replaced, and what was kept."""
        sentences = [f"Replaced {_listed(self._counts) or 'nothing'}"]
        if kept := sorted(self._spellings[value] for value in self.kept):
            listed = ", ".join(kept[:MAX_LISTED]) + (", …" if len(kept) > MAX_LISTED else "")
            sentences.append(f"Kept {listed}, which the suite's world holds and the tasks need")
        return ". ".join([*sentences, f"{NOT_FOUND}, and were kept."])

    def _stand_in(self, value: PersonalValue, text: str, kind: _Kind) -> str:
        if value in self.kept:
            return text
        if value not in self._numbers:
            self._counts[value.kind] += 1
            self._numbers[value] = self._counts[value.kind]
        return kind.fake(text, self._numbers[value])

    def _substitute(self, text: str, change: Callable[[PersonalValue, str, _Kind], str]) -> str:
        """Return the text with `change` applied to each value. Where two overlap, the first is."""
        spans: dict[range, tuple[PersonalValue, _Kind]] = {}
        taken: set[int] = set()

        def claim(span: range, kind: _Kind, key: str | None) -> None:
            if key and taken.isdisjoint(span):
                taken.update(span)
                spans[span] = PersonalValue(kind.name, key), kind

        for kind in _KINDS:
            for match in re.finditer(kind.pattern, text):
                group = match.lastgroup or 0
                claim(range(*match.span(group)), kind, kind.key(match[group]))
        for match in _ANY_NUMBER.finditer(text):  # a known one, with nothing here to show it
            for kind in _CUED_KINDS:
                if PersonalValue(kind.name, (key := kind.key(match[0])) or "") in self._spellings:
                    claim(range(*match.span()), kind, key)
        parts, end = [], 0
        for span in sorted(spans, key=lambda span: span.start):
            value, kind = spans[span]
            parts += [text[end : span.start], change(value, text[span.start : span.stop], kind)]
            end = span.stop
        return "".join([*parts, text[end:]])


def _listed(counts: Counter[str]) -> str:
    def of_kind(kind: str) -> str:
        return f"{counts[kind]:,} {kind if counts[kind] == 1 else plural(kind)}"

    return join_with_and([of_kind(kind.name) for kind in _KINDS if counts[kind.name]])
