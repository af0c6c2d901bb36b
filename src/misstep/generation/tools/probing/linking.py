"""Guessing which kind of record each parameter names. A call that works then confirms it."""

from misstep.core.parameters import types
from misstep.generation.tools.names import ID_LIKE, IDS, lexicon, terms
from misstep.generation.tools.probing.parameters import Parameter
from misstep.generation.tools.probing.profiles import Profile
from misstep.generation.tools.probing.records import RecordIndex

# How well a kind fits a parameter, by what suggests it.
_NAMED_FOR_IT = 30  # `order_id` for an order
_SPELT_AS_ITS_ID = 29  # `item_id` for a variant, whose id is its `item_id`
_NAMED_FOR_ITS_START = 25  # `brand_sid` for a brand registration
_IN_TOOL_NAME = 20  # the `id` of `get_order`
_IN_DESCRIPTION = 10  # a `source`, described as "the account to pay from"
_NEAR_ENOUGH = 7  # a kind that is further than this behind the best is not tried

Terms = tuple[str, ...]


def link_parameters(tool: Profile, index: RecordIndex) -> None:
    for parameter in tool.parameters:
        if _may_name_a_record(parameter, tool, index) and (kinds := _kinds(parameter, tool, index)):
            parameter.role, parameter.kinds = "record", kinds
            word, examples = parameter.terms[-1], index.of_kind(kinds[0])[:1]
            may_be_a_field = word in (*ID_LIKE, "name") and word not in IDS
            if may_be_a_field and any(example.value_of(word) for example in examples):
                parameter.named_by = word


def _may_name_a_record(parameter: Parameter, tool: Profile, index: RecordIndex) -> bool:
    if parameter.role == "number":
        is_whole = "integer" in types(parameter.schema)
        return is_whole and (parameter.is_id or parameter.terms[-1] == "number")
    if parameter.role != "text":
        return False
    if tool.name.family == "create" and parameter.terms[-1] == "name":
        return parameter.noun not in ("", tool.name.subject)  # or it names the new thing
    if parameter.noun or parameter.is_id or tool.writes:
        return True
    # A field to search by, such as a flight's origin, names no record.
    return not any(example.value_of(parameter.name) for example in index.examples)


def _kinds(parameter: Parameter, tool: Profile, index: RecordIndex) -> tuple[str, ...]:
    fits = {
        kind: _fit(parameter, tool, tuple(kind.split()), records[0].id_field if records else "")
        for kind, records in index.by_kind.items()
        if kind
    }
    floor = max(0, max(fits.values(), default=0) - _NEAR_ENOUGH)
    likely = [kind for kind, fit in fits.items() if fit > floor or fit == _SPELT_AS_ITS_ID]
    return tuple(sorted(likely, key=lambda kind: -fits[kind])[:3])


def _fit(parameter: Parameter, tool: Profile, kind: Terms, id_field: str) -> float:
    noun = tuple(lexicon()["kinds"].get(parameter.noun, parameter.noun).split())
    place_in_name = _place_in(tool.name.terms, kind)
    longer_first = len(kind) / 10
    if noun and (_ends_with(noun, kind) or _ends_with(kind, noun)):
        return _NAMED_FOR_IT + 5 * (kind == noun) + 6 * bool(place_in_name) + longer_first
    if len(terms(id_field)) > 1 and _ends_with(parameter.terms, terms(id_field)):
        return _SPELT_AS_ITS_ID
    if noun:
        return _NAMED_FOR_ITS_START if parameter.is_id and kind[: len(noun)] == noun else 0
    if place_in_name and parameter.terms[-1] in ID_LIKE:
        return _IN_TOOL_NAME + place_in_name + longer_first
    if parameter.terms == ("name",):
        return 0
    described = terms(f"{parameter.description} {tool.spec.description[:200]}")
    place = _place_in(described[::-1], kind[::-1])  # backwards, so the first to be named wins
    return _IN_DESCRIPTION + place / len(described) if place else 0


def _ends_with(whole: Terms, end: Terms) -> bool:
    return whole[-len(end) :] == end


def _place_in(whole: Terms, part: Terms) -> int:
    """Where the part last ends in the whole; 0 if it is not there."""
    return max((end for end in range(len(whole) + 1) if _ends_with(whole[:end], part)), default=0)
