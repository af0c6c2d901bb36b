"""Telling a column of amounts from one of numbers that only name things, such as ids and codes.

A column's name is judged by its head: the "code" of "postal code", the "price" of "phone price",
and the "number" of "number of rooms". Where that says nothing, its values may.
"""

import re
from collections.abc import Sequence

from misstep.text.words import humanize, split_unit
from misstep.worlds.sql.database import Cell

MIN_SERIAL_ROWS = 10  # fewer whole numbers may be consecutive by chance
MIN_CODE_DIGITS = 7

_KEY = re.compile(r"ids?|[ug]?uid|identifier|key|pk|fk|ref|reference")
_LABEL = re.compile(
    # Codes
    r"\w*code|cd|number|num|no|nr|nbr|serial|sku|isbn|issn|ean|upc|gtin|ssn|vin|iban|pin|fips"
    r"|account|index|idx|seq|sequence|version|port"
    # Places, and ways to reach someone
    r"|zip|postal|plz|\w*phone|tel|mobile|cell|fax|extension|ext|room|floor|latitude|longitude"
    r"|lat|lon|lng"
    # Choices from a list, and other rows
    r"|status|state|type|kind|class|category|group|flag|gender|sex|region|zone|district"
    r"|parent|owner|manager|user|by|to|via"
    # Points in time
    r"|year|quarter|month|week|weekday|day|hour|date|timestamp|at|on"
)
_ADDS_UP = re.compile(
    r"amount|total|subtotal|sales|revenue|profit|spend|budget|cost|fee|freight|salary|balance"
    r"|quantity|qty|count|units|stock|population|area|volume|distance|duration|length|weight"
    r"|bytes|(milli)?seconds|minutes|hours|days|points|votes|pages|copies"
)
_OTHER_AMOUNT = re.compile(
    r"price|value|rate|ratio|percent(age)?|discount|score|rating|level|age|height|width|size|speed"
)
_COUNTING = re.compile(r"(number|no|count) of |(num|n) \w")
_SHARE = re.compile(r"\b(per|average|avg|mean|median|unit|min|max)\b")


def is_named_as_key(column: str) -> bool:
    """Return whether the column is named as an id is: `user_id`, `ref`, `FID`."""
    return bool(_KEY.fullmatch(_head(column)) or re.fullmatch(r"[A-Z]ID", column))


def is_named_as_amount(column: str) -> bool:
    """Return whether the column's name leaves no doubt that it holds amounts."""
    head = _head(column)
    return bool(split_unit(column)[1] or _OTHER_AMOUNT.fullmatch(head)) or _names_a_sum(column)


def adds_up(column: str) -> bool:
    """Return whether a sum of the column means something, as one of rates or of ages does not."""
    return _names_a_sum(column) and not _SHARE.search(humanize(column))


def holds_amounts(column: str, numbers: Sequence[Cell]) -> bool:
    """Return whether a column of numbers can be averaged and ranked, as far as it shows itself."""
    if is_named_as_amount(column):
        return True
    if is_named_as_key(column) or _LABEL.fullmatch(_head(column)) or are_years(numbers):
        return False
    whole = [int(number) for number in numbers if float(number).is_integer()]
    return len(whole) < len(numbers) or not (_are_serial(whole) or _are_codes(whole))


def are_years(cells: Sequence[Cell]) -> bool:
    return all(isinstance(cell, int) and 1800 <= cell <= 2100 for cell in cells)


def _names_a_sum(column: str) -> bool:
    return bool(_COUNTING.match(humanize(column)) or _ADDS_UP.fullmatch(_head(column)))


def _head(column: str) -> str:
    """Return the word that says what a column holds, without a number such as that of `phone2`."""
    phrase = re.split(r" (?:of|in|on|per|for) ", humanize(column).lower())[0]
    return next(reversed(re.findall(r"[^\W\d]+", phrase)), "")


def _are_serial(numbers: Sequence[int]) -> bool:
    """Return whether the numbers count the rows off, with few gaps."""
    is_unique = len(set(numbers)) == len(numbers) >= MIN_SERIAL_ROWS
    return is_unique and max(numbers) - min(numbers) < 1.2 * len(numbers)


def _are_codes(numbers: Sequence[int]) -> bool:
    """Return whether the numbers are long, all as long, and not round, as phone numbers are."""
    widths = {len(str(number)) for number in numbers}
    are_round = 2 * sum(number % 100 == 0 for number in numbers) > len(numbers)
    return len(widths) == 1 and min(widths) >= MIN_CODE_DIGITS and not are_round
