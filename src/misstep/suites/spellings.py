"""Numbers and dates as people and spreadsheets write them."""

import re
import unicodedata
from contextlib import suppress
from datetime import datetime
from functools import lru_cache


class Unclear(Exception):
    """A cell has no one reading. The message goes on from its text, and ends with the fix."""


_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽元]|USD|EUR|GBP|CNY|RMB|JPY|CHF|INR|CAD|AUD|kr\.?|zł)"
_AMOUNT = re.compile(
    rf"([-+]?) ?(?:{_CURRENCY} ?)?(-?)([.,]?\d(?:[\d.,'’ ]{{0,40}}\d)?)([eE][-+]?\d{{1,2}})?"
    rf"(?: ?{_CURRENCY})?"
)
# By decimal mark. The groups are of three, or of two as in 1,00,000.
_DIGITS = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}(?:[{group}'’ ]\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}})"
        rf"(?:[{mark}](\d+))?"
    )
    for mark, group in ((".", ","), (",", r"\."))
}

_ISO = re.compile(
    r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(:\d\d)?(\.0+)?(?:\.\d+)?(Z|[-+]\d\d:?\d\d)?)?"
)
_CLOCK = re.compile(r",? (\d\d?):(\d\d)(?::(\d\d))?(?: ?([ap])m)?$", re.IGNORECASE)
_DATE_LAYOUTS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d.%m.%Y"),
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%y"),
    *("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y"),
)


def number_readings(text: str) -> dict[str, int | float]:
    """The number that the text states, by each decimal mark under which it states one."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if owed := re.fullmatch(rf"({_CURRENCY}|) ?\((.*)\)", text):  # an accountant's minus
        text = f"-{owed[1]}{owed[2]}"
    if not (amount := _AMOUNT.fullmatch(text)):
        return {}
    sign, exponent = "-" if "-" in amount[1] + amount[2] else "", amount[4] or ""
    readings: dict[str, int | float] = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(amount[3]):
            whole, fraction = sign + re.sub(r"\D", "", digits[1]), digits[2] or ""
            is_whole = not (fraction or exponent)
            readings[mark] = int(whole) if is_whole else float(f"{whole}.{fraction}{exponent}")
    return readings


def date_readings(text: str) -> list[datetime]:
    """Every moment that the text may state: 01/02/2026 states two."""
    clock = {}
    if found := _CLOCK.search(text):
        hour = int(found[1]) % 12 + 12 * (found[4] in "pP") if found[4] else int(found[1])
        clock = {"hour": hour, "minute": int(found[2]), "second": int(found[3] or 0)}
        text = text[: found.start()]
    text = re.sub(r"^[A-Za-z]+day,? |(?<=\d)(?:st|nd|rd|th)\b|,", "", text)
    if not re.search(r"\d\d", text):
        return []
    days = set()
    for layout in _layouts_with(re.sub("[A-Za-z0-9]+", "", text[:40])):
        with suppress(ValueError):
            days.add(datetime.strptime(text, layout).replace(**clock))  # type: ignore[arg-type]
    return sorted(days)


@lru_cache(maxsize=256)
def _layouts_with(separators: str) -> list[str]:
    return [layout for layout in _DATE_LAYOUTS if re.sub("%.", "", layout) == separators]


def are_dates_spelt_apart(first: str, second: str) -> bool:
    """Whether both are dates, and only one is in ISO 8601."""
    if is_iso_date(first) == is_iso_date(second):
        return False
    return bool(date_readings(second if is_iso_date(first) else first))


@lru_cache(maxsize=1024)
def is_iso_date(text: str) -> bool:
    return _ISO.fullmatch(text) is not None


def written_like(moment: datetime, example: str) -> str:
    """The moment in the layout of an ISO 8601 example, and in its time zone."""
    layout = _ISO.fullmatch(example)
    assert layout
    separator, seconds, fraction, zone = layout.groups("")
    if not separator:
        return moment.isoformat(timespec="seconds").removesuffix("T00:00:00")
    text = moment.isoformat(separator, "seconds" if seconds or moment.second else "minutes")
    return text + fraction + zone
