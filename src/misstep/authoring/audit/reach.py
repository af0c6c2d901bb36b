"""Whether look-ups that the plan leaves out could show a value."""

import re
from collections.abc import Iterator
from itertools import product

from misstep.core.errors import Errored
from misstep.core.leaves import Scalar, leaves, scalars
from misstep.core.parameters import properties, required, types
from misstep.core.values import Json, JsonObject, encode
from misstep.core.wording import evened, has_value
from misstep.core.world import ToolSpec, World

MOST_CALLS = 1500


async def may_be_shown(value: Scalar, seen: str, world: World) -> bool:
    """False only if every look-up has been tried with all that can be known, and none shows it."""
    reads = [spec for spec in world.tools.values() if not spec.writes]
    if any(len(required(spec.parameters)) > 1 for spec in reads):
        return True  # too many combinations to rule it out
    known, tried = _words(seen) | {"": None}, set[bytes]()
    while calls := _untried(reads, known, tried):
        for spec, args in calls:
            tried.add(encode([spec.name, args]))
            try:
                response = await world.call(spec.name, args, spec.actor)
            except Errored:
                continue
            if len(tried) > MOST_CALLS or _shows(response.value, value):
                return True
            known |= _leads(response.value)
    return False


def _untried(
    reads: list[ToolSpec], known: dict[Scalar, None], tried: set[bytes]
) -> list[tuple[ToolSpec, JsonObject]]:
    calls = ((spec, args) for spec in reads for args in _arguments(spec, known))
    return [(spec, args) for spec, args in calls if encode([spec.name, args]) not in tried]


def _shows(result: Json, value: Scalar) -> bool:
    text = encode(result).decode().replace("\\n", " ")
    return result is not None and has_value(evened(text), value)


def _words(text: str) -> dict[Scalar, None]:
    found = re.findall(r"[#\w](?:[\w@./+-]*\w)?", text)
    return dict.fromkeys(
        [*found, *(int(word) for word in found if re.fullmatch(r"[0-9]{1,18}", word))]
    )


def _leads(result: Json) -> dict[Scalar, None]:
    if isinstance(result, str):
        return _words(result)
    keys = [key for path, _ in leaves(result) for key in path if isinstance(key, str)]
    return dict.fromkeys([*keys, *sorted(scalars(result), key=str)])


def _arguments(spec: ToolSpec, known: dict[Scalar, None]) -> Iterator[JsonObject]:
    names, options = required(spec.parameters), []
    for name in names:
        schema = properties(spec.parameters).get(name, {})
        is_text = not {"integer", "number"} & set(types(schema))
        fitting = [each for each in known if isinstance(each, str) == is_text]
        options.append(
            schema.get("enum")
            or ([[each] for each in fitting] if "array" in types(schema) else fitting)
        )
    return (dict(zip(names, chosen, strict=True)) for chosen in product(*options))
