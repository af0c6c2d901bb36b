"""Values for the arguments that name no record: real ones where they fit, else made up."""

import re
from collections import Counter
from datetime import date, timedelta
from random import Random

from misstep.core.values import Json
from misstep.generation.tools.names import TITLES, is_among, lexicon, terms
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.records import Record
from misstep.generation.tools.probing.results import is_filler
from misstep.worlds.openapi.patterns import matching

# These tell one record from another, so a new value must not be some other record's.
_IDENTIFYING = (*TITLES, "email", "phone", "username", "url")
_PROSE = ("message", "description", "note", "text", "body", "content", "comment")
_MONEY = ("amount", "price", "total", "cost", "limit", "budget", "balance", "salary", "fee")
_LISTS_BY_FORMAT = {"email": "email", "uri": "url", "url": "url", "hostname": "hostname"}
_EXAMPLE = re.compile(r"(?:such as|as in|e\.g\.,?|like) ['\"`]?([\w#@./:-]*\w)")
_FIRST_DAY = date(2026, 2, 2)


def is_identifying(parameter: Parameter) -> bool:
    return parameter.terms[-1] in _IDENTIFYING


def may_borrow(parameter: Parameter) -> bool:
    """Whether another record's value would do for it."""
    is_own = parameter.terms[-1] in (*_IDENTIFYING, *_PROSE)
    return parameter.role == "text" and not is_own and not is_date(parameter)


def is_date(parameter: Parameter) -> bool:
    if parameter.role != "text" or "birth" in parameter.terms:
        return False
    return (
        parameter.schema.get("format") in ("date", "date-time")
        or parameter.terms[-1] in ("date", "day", "deadline", "on")
        or "YYYY-MM-DD" in parameter.description.upper()
    )


def has_natural_values(parameter: Parameter) -> bool:
    return parameter.role != "text" or is_date(parameter) or bool(_word_list(parameter, ""))


class ValueMaker:
    """Makes the values of one call, so that they go together.

    All come from the same place in their word lists, or from the one `donor`, so a city has its
    own zip code. A second value from one list is the next, so an end date follows its start.
    """

    def __init__(self, random: Random, subject: str, donor: Record | None) -> None:
        self._random, self._subject, self._donor = random, subject, donor
        self._place = random.randrange(420)
        self._drawn = Counter[str]()

    def make(self, parameter: Parameter) -> Json:
        """None if there is no telling what would do."""
        match parameter.role:
            case "choice":
                return self._random.choice(parameter.choices)
            case "flag":
                return not parameter.schema.get("default", self._random.random() < 0.3)
            case "number":
                return self._number(parameter)
            case "opaque":
                return None
        return self._borrowed(parameter) or self._text(parameter)

    def _earlier_draws(self, source: str) -> int:
        self._drawn[source] += 1
        return self._drawn[source] - 1

    def _borrowed(self, parameter: Parameter) -> str | None:
        if not (self._donor and may_borrow(parameter)):
            return None
        value = self._donor.value_of(" ".join(term for term in parameter.terms if term != "new"))
        is_real = isinstance(value, str) and value.isprintable() and not is_filler(value)
        return value if is_real and not self._earlier_draws(f"donor's {parameter.name}") else None

    def _number(self, parameter: Parameter) -> Json:
        if re.search(r"\bcents?\b", " ".join([*parameter.terms, parameter.description])):
            options = [250, 400, 500, 750, 1200, 1500, 2500]
        elif set(parameter.terms) & set(_MONEY):
            options = [5, 10, 20, 25, 40, 50, 75, 120, 250]
        else:
            options = [2, 3, 4, 5]
        low, high = parameter.schema.get("minimum"), parameter.schema.get("maximum")
        fitting = [n for n in options if (low is None or n >= low) and (high is None or n <= high)]
        return self._random.choice(fitting or [bound for bound in (low, high) if bound is not None])

    def _text(self, parameter: Parameter) -> str:
        pattern = parameter.schema.get("pattern")
        if is_date(parameter):
            day = _FIRST_DAY + timedelta(self._place % 70 + 3 * self._earlier_draws("date"))
            has_time = parameter.schema.get("format") == "date-time"
            return f"{day}T09:00:00Z" if has_time else str(day)
        if isinstance(pattern, str) and (shaped := matching(pattern, self._random)):
            return shaped
        options = _word_list(parameter, self._subject) or _examples(parameter)
        options = options or lexicon()["values"]["any"]
        return options[(self._place + self._earlier_draws(options[0])) % len(options)]


def _word_list(parameter: Parameter, subject: str) -> list[str]:
    """`subject` is what the tool is about, which tells a person's name from a thing's."""
    lists: dict[str, list[str]] = lexicon()["values"]
    parts = [re.sub(r"\d", "", term) for term in parameter.terms]
    whose = " ".join(terms(parameter.holders[-1])) if parameter.holders else subject
    whose = " ".join(parts[:-1]) or whose
    if parts[-1] == "name" and (is_among("humans", whose) or whose in ("sender", "recipient")):
        return lists["person"]
    # A `phone_number` is a phone, and a `branch_name` a branch.
    meaning = parts[-2] if parts[-1] in ("name", "number") and len(parts) > 1 else parts[-1]
    by_format = _LISTS_BY_FORMAT.get(str(parameter.schema.get("format")))
    names = [by_format, " ".join(parts[-2:]), meaning, parts[-1]]
    return next((lists[name] for name in names if name in lists), [])


def _examples(parameter: Parameter) -> list[str]:
    listed = parameter.schema.get("examples") or [parameter.schema.get("example")]
    found = [*listed, *_EXAMPLE.findall(parameter.description)]
    return [example for example in found if isinstance(example, str)]


def made_up_id(parameter: Parameter, random: Random) -> str | int:
    """For a tool that takes the id of something that no other tool shows."""
    if parameter.schema.get("type") == "integer":
        return random.randint(1000, 9999)
    pattern = parameter.schema.get("pattern")
    shaped = matching(pattern, random) if isinstance(pattern, str) else None
    return shaped or f"{parameter.kinds[0][:3].upper()}-{random.randint(1000, 9999)}"
