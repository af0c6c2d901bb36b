"""Guessing which kind of record a parameter names, from its name and the descriptions."""

from misstep.core.schema import types
from misstep.generate.tools.files import link_paths
from misstep.generate.tools.names import ID_LIKE_WORDS, ID_WORDS, lexicon, terms
from misstep.generate.tools.profiles import FlatParameter, ToolProfile
from misstep.generate.tools.records import FILE, FOLDER, RecordIndex

# How well a kind fits a parameter, by what suggests it.
_SCORE_NAMED = 30  # `order_id` for an order
_SCORE_ID_FIELD = 29  # `item_id` for a variant, whose id is its `item_id`
_SCORE_PREFIX = 25  # `brand_sid` for a brand registration
_SCORE_IN_TOOL_NAME = 20  # the `id` of `get_order`
_SCORE_IN_DESCRIPTION = 10  # a `source`, described as "the account to pay from"
MAX_SCORE_GAP = 7  # a kind that is further than this behind the best is not tried

Terms = tuple[str, ...]


def link_parameters(tool: ToolProfile, index: RecordIndex) -> None:
    """Guess which kind of record each parameter names. A call that works then confirms it."""
    for parameter in tool.parameters:
        if _may_name_a_record(parameter, tool, index) and (
            kinds := _likely_kinds(parameter, tool, index)
        ):
            parameter.role, parameter.kinds = "record", kinds
            word, examples = parameter.terms[-1], index.of_kind(kinds[0])[:1]
            may_be_a_field = word in (*ID_LIKE_WORDS, "name") and word not in ID_WORDS
            if may_be_a_field and any(example.value_of(word) for example in examples):
                parameter.key_field = "" if examples[0].id_field == word else word
    if index.has_files:
        link_paths(tool)


def _may_name_a_record(parameter: FlatParameter, tool: ToolProfile, index: RecordIndex) -> bool:
    if parameter.role == "number":
        is_whole = "integer" in types(parameter.schema)
        return is_whole and (parameter.is_id or parameter.terms[-1] == "number")
    if parameter.role != "text":
        return False
    if tool.name.family == "create" and parameter.terms[-1] == "name":
        return parameter.noun not in ("", tool.name.subject)  # or it names the new thing
    if parameter.noun or parameter.is_id or tool.writes or parameter.is_list:
        return True
    # A field to search by, such as a flight's origin, names no record.
    return not any(example.value_of(parameter.name) for example in index.examples)


def _likely_kinds(
    parameter: FlatParameter, tool: ToolProfile, index: RecordIndex
) -> tuple[str, ...]:
    fits = {
        kind: _kind_score(
            parameter, tool, tuple(kind.split()), records[0].id_field if records else ""
        )
        for kind, records in index.by_kind.items()
        if kind and not (index.has_files and kind in (FILE, FOLDER))
    }
    floor = max(0, max(fits.values(), default=0) - MAX_SCORE_GAP)
    likely = [kind for kind, fit in fits.items() if fit > floor or fit == _SCORE_ID_FIELD]
    return tuple(sorted(likely, key=lambda kind: -fits[kind])[:3])


def _kind_score(parameter: FlatParameter, tool: ToolProfile, kind: Terms, id_field: str) -> float:
    noun = tuple(lexicon()["kinds"].get(parameter.noun, parameter.noun).split())
    place_in_name = _end_position(tool.name.terms, kind)
    longer_first = len(kind) / 10
    if noun and (_ends_with(noun, kind) or _ends_with(kind, noun)):
        return _SCORE_NAMED + 5 * (kind == noun) + 6 * bool(place_in_name) + longer_first
    if len(terms(id_field)) > 1 and _ends_with(parameter.terms, terms(id_field)):
        return _SCORE_ID_FIELD
    if noun:
        return _SCORE_PREFIX if parameter.is_id and kind[: len(noun)] == noun else 0
    if place_in_name and parameter.terms[-1] in ID_LIKE_WORDS:
        return _SCORE_IN_TOOL_NAME + place_in_name + longer_first
    if parameter.terms == ("name",) and id_field != "name":
        return 0
    described = terms(f"{parameter.description} {tool.spec.description[:200]}")
    place = _end_position(described[::-1], kind[::-1])  # backwards, so the first to be named wins
    return _SCORE_IN_DESCRIPTION + place / len(described) if place else 0


def _ends_with(whole: Terms, end: Terms) -> bool:
    return whole[-len(end) :] == end


def _end_position(whole: Terms, part: Terms) -> int:
    """Return where the part last ends in the whole; 0 if it is not there."""
    return max((end for end in range(len(whole) + 1) if _ends_with(whole[:end], part)), default=0)
