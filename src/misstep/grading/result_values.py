"""What a call's result tells the agent, whichever tool gave it and in whatever form."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from misstep.core.records import Call
from misstep.core.values import Json
from misstep.grading.context import CheckContext
from misstep.plans.interpreter import PlannedCall
from misstep.text.tokens import find_spans, tokenize

CanonicalValue = str | float

_SCALES = (1, 100, 10**-3, 10**-6, 10**-9)  # as it is, in per cent, in thousands, and so on
_MAX_COUNT = 100  # whole numbers up to this count items and number lists


def canonical_value(value: Json) -> CanonicalValue:
    """A scalar in the form by which it is compared: 7, 7.0 and "7" are one fact."""
    text = str(value).strip()
    if re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?(e[-+]?\d+)?", text):
        number = float(text)
        return number if number.is_integer() else float(f"{number:.10g}")
    return text.casefold()


def iter_scalars(value: Json) -> Iterator[Json]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from iter_scalars(item)
    elif value is not None:
        yield value


def result_content(value: Json) -> Json:
    """A result without its wrapping: a table's rows, and never its handle."""
    if not isinstance(value, dict):
        return value
    return value["rows"] if "rows" in value else {k: v for k, v in value.items() if k != "handle"}


def revealed_values(call: Call) -> list[Json]:
    """The values that the call revealed. A tool that hands back its arguments reveals nothing."""
    value = call.value
    if isinstance(value, dict) and "key_details" in value and "rows" not in value:
        found = _previewed(value, call.tool == "get_data")
    else:
        listed = result_content(value)
        found = [*iter_scalars(listed), *([len(listed)] if isinstance(listed, list) else [])]
    given = (
        set(map(canonical_value, iter_scalars(call.args))) if not isinstance(value, dict) else set()
    )
    return [item for item in found if canonical_value(item) not in given]


def _previewed(preview: dict[str, Json], is_opening: bool) -> list[Json]:
    """Any table may show 1, 2 and 3 by chance, so numbers count only in rows that were sought."""
    details = [detail for detail in preview["key_details"] or () if isinstance(detail, dict)]
    samples = list(iter_scalars([detail.get("first_3_values") for detail in details]))
    is_filtered = str(preview.get("handle")).startswith("filtered")
    if is_opening or (is_filtered and preview.get("num_records") not in (1, 2, 3)):
        samples = [sample for sample in samples if isinstance(sample, str)]
    return [*samples, preview.get("num_records")]


def missing_values(wanted: Iterable[Json], values: Iterable[Json], in_prose: bool) -> list[Json]:
    """Those of the wanted values that are not among the others, nor, `in_prose`, inside one."""
    known = set(map(canonical_value, values := list(values)))
    unknown = [item for item in wanted if canonical_value(item) not in known]
    if in_prose and unknown:
        prose = tokenize(" ¦ ".join(value for value in values if isinstance(value, str)))
        return [item for item in unknown if not find_spans(item, prose)]
    return unknown


def unsupported_numbers(answer: str, sources: Iterable[str]) -> list[str]:
    """The figures in an answer that no source holds, even rounded or scaled."""
    stated = [
        (abs(token.key), token.text)
        for token in tokenize(answer)
        if isinstance(token.key, Decimal) and (abs(token.key) > _MAX_COUNT or token.key % 1)
    ]
    if not stated:
        return []
    known = {float(n) for source in sources for n in _numbers_in(source)}
    return [text for number, text in stated if not any(_rounds_to(n, number) for n in known)]


def _numbers_in(text: str) -> Iterator[str]:
    """Both readings of 1,234, since in JSON it is two numbers."""
    for reading in (text, re.sub(r"(?<=\d),(?=\d{3})", "", text)):
        yield from re.findall(r"\d+(?:\.\d+)?(?:e[-+]?\d+)?", reading)


def _rounds_to(source: float, stated: Decimal) -> bool:
    last_place = stated.normalize() if stated >= 10_000 else stated  # 52,000 is a rounded figure
    slack = 0.5000001 * 10 ** int(last_place.as_tuple().exponent) + float(stated) * 1e-9
    return any(abs(source * scale - float(stated)) <= slack for scale in _SCALES)


def calls_with_same_result(planned: PlannedCall, context: CheckContext) -> list[int]:
    """The agent's calls of this tool that gave the same result, handles aside."""
    if planned.response is None or planned.response.error is not None:
        return []
    wanted, calls = result_content(planned.response.value), context.calls.items()
    alike = (
        (n, call) for n, call in calls if call.tool == planned.step.tool and call.error is None
    )
    return [n for n, call in alike if result_content(call.value) == wanted]
