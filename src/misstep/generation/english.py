"""Reading programmers' names as English, and the little grammar that requests need."""

import re
from collections.abc import Container, Sequence
from functools import cache
from itertools import count

import inflection

_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z\d])(?=[A-Z][a-z])|(?<=[a-z]\d)(?=[A-Z])")
_ACRONYMS = "api|csv|dns|https?|iban|id|ip|isbn|iso|otp|pdf|sid|sku|sms|ssh|ssl|tls|ur[il]|uuid|vat"
_ACRONYM = re.compile(rf"\b({_ACRONYMS})(s?)\b")
_IN_FULL = {"zip": "zip code", "phone": "phone number", "qty": "quantity", "dob": "date of birth"}
_UNITS = "mg|g|kg|lbs?|mm|cm|m|km|ml|ms|kb|mb|gb|seconds|minutes|hours|cents|usd|eur|gbp"
_UNIT = re.compile(rf"(.+?)(?: in)? ({_UNITS})")


@cache
def words(name: str) -> str:
    """`SurfaceArea` and `surface_area` are both "surface area"; `GNP` stays as it is."""
    parts = re.findall(r"[^\W_]+", _WORD_BREAK.sub(" ", name))
    keeps_capitals = len(parts) == 1 or not name.isupper()
    shown = [p if keeps_capitals and p.isupper() and len(p) < 4 else p.lower() for p in parts]
    return " ".join("ID" if part.lower() == "id" else part for part in shown) or name


def split_unit(name: str) -> tuple[str, str]:
    """`weight_kg` is a "weight" in "kg". The unit is empty if the name has none."""
    found = _UNIT.fullmatch(words(name))
    return (found[1], found[2]) if found else (words(name), "")


@cache
def said(name: str) -> str:
    """A field's name as it stands in a sentence: "callback URL", "weight in kg"."""
    text, unit = split_unit(name)
    text = _ACRONYM.sub(lambda found: found[1].upper() + found[2], _IN_FULL.get(text, text))
    return f"{text} in {unit}" if unit else text


@cache
def singular(word: str) -> str:
    is_abbreviation = len(word) < 4 and word != "ids"  # such as "sms"
    return word if is_abbreviation else str(inflection.singularize(word))


@cache
def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith("hero") else str(inflection.pluralize(noun))


def is_plural(noun: str) -> bool:
    last = split_unit(noun)[0].rpartition(" ")[2]
    return singular(last) != last


def indefinite(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeioAEIO" or noun.startswith(("up", "un")) else f"a {noun}"


def capitalized(text: str) -> str:
    """Text that opens with a file's name or an address keeps its case."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+([ ,':]|$)", text) else text


def series(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def slug(text: str) -> str:
    """The text as part of a tool's or a parameter's name. It may come out empty."""
    return "_".join(re.findall(r"[a-z0-9]+", inflection.transliterate(words(text)).lower()))


def unused(name: str, taken: Container[str]) -> str:
    """The name, with a number after it if it is taken."""
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(n for n in numbered if n not in taken)
