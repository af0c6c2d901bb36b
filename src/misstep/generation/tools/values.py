"""Values for the arguments that name no record: real ones where they fit, else made up."""

import re
from random import Random

from misstep.core.parameters import properties, required
from misstep.core.values import Json
from misstep.generation.tools.lexicon import lexicon
from misstep.generation.tools.needs import Need, read_need
from misstep.generation.tools.records import Record
from misstep.worlds.openapi.patterns import matching

COUNTS = ("quantity", "qty", "count", "seat", "guest", "night", "unit")
_SUMS = ("amount", "price", "total", "cost", "limit", "budget", "balance", "salary", "fee")
# These tell one record from another, so a new value must not be some other record's.
_OWN = (
    "name",
    "title",
    "subject",
    "email",
    "phone",
    "message",
    "description",
    "note",
    "text",
    "body",
    "username",
    "url",
    "content",
    "comment",
)
_FORMATS = {
    "date": "date",
    "email": "email",
    "uri": "url",
    "url": "url",
    "hostname": "hostname",
    "person": "person",
}


def is_filler(value: Json) -> bool:
    """Whether it is a mock's stand-in, such as `plan-37`."""
    return isinstance(value, str) and re.fullmatch(r"[A-Za-z_:/.]+-\d\d?", value) is not None


def has_words_for(need: Need) -> bool:
    return need.role != "text" or _bank(need) is not None


def is_distinctive(need: Need) -> bool:
    return need.terms[-1] in _OWN[:5]


def can_borrow(need: Need) -> bool:
    return need.role == "text" and need.terms[-1] not in _OWN


def make_value(need: Need, random: Random, donor: Record | None = None, depth: int = 0) -> Json:
    """One value; None if there is no telling what would do."""
    match need.role:
        case "choice":
            return random.choice(need.choices)
        case "flag":
            return not need.schema.get("default", random.random() < 0.3)
        case "number":
            return _number(need, random)
        case "object":
            return _object(need, random, depth)
    real = donor.value_of(need.name) if donor and can_borrow(need) else None
    return real if isinstance(real, str) and real and not is_filler(real) else _text(need, random)


def _number(need: Need, random: Random) -> Json:
    is_sum = any(term in _SUMS for term in need.terms)
    options = [5, 10, 20, 25, 40, 50, 75, 120, 250] if is_sum else [2, 3, 4, 5]
    if "cent" in f"{need.name} {need.schema['description']}":
        options = [250, 400, 500, 750, 1200, 1500, 2500]
    low, high = (need.schema.get(key) for key in ("minimum", "maximum"))
    fitting = [n for n in options if (low is None or n >= low) and (high is None or n <= high)]
    return random.choice(fitting or [bound for bound in (low, high) if bound is not None])


def _object(need: Need, random: Random, depth: int) -> Json:
    fields = properties(need.schema)
    names = required(need.schema) or list(fields)[:1]
    if not names or depth:
        return None
    inner = (read_need(name, fields.get(name, {}), True, {}) for name in names)
    made = {each.name: None if each.many else make_value(each, random, None, 1) for each in inner}
    return None if None in made.values() else made


def _text(need: Need, random: Random) -> str:
    schema = need.schema
    if schema.get("format") == "date-time":
        return f"{random.choice(lexicon()['values']['date'])}T09:00:00Z"
    text: str = random.choice(_bank(need) or _examples(need) or lexicon()["values"]["any"])
    if isinstance(pattern := schema.get("pattern"), str):
        return matching(pattern, random) or text
    return text


def _bank(need: Need) -> list[str] | None:
    banks: dict[str, list[str]] = lexicon()["values"]
    parts = [re.sub(r"\d", "", term) for term in need.terms]
    names = [_FORMATS.get(need.schema.get("format", "")), " ".join(parts[-2:])]
    names += [term for term in reversed(parts) if term != "name"][
        : 1 + (parts[-1] == "number")
    ] + parts[-1:]
    return next((banks[name] for name in names if name in banks), None)


def _examples(need: Need) -> list[str]:
    listed = need.schema.get("examples") or [need.schema.get("example")]
    shown = re.findall(
        r"(?:such as|as in|e\.g\.,?|like) ['\"`]?([\w#@./:-]*\w)", need.schema["description"]
    )
    return [example for example in (*listed, *shown) if isinstance(example, str)]


def made_up_id(need: Need, kind: str, random: Random) -> str | int:
    """For a tool that takes the id of something that no other tool shows."""
    if need.role == "number" or need.schema.get("type") == "integer":
        return random.randint(1000, 9999)
    pattern = need.schema.get("pattern")
    shaped = matching(pattern, random) if isinstance(pattern, str) else None
    return shaped or f"{kind[:3].upper()}-{random.randint(1000, 9999)}"
