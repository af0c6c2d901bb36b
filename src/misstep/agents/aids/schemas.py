"""A1: making one call's output fit the next one's input."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from misstep.agents.aids.aid import Aid
from misstep.core.chat import ToolCall
from misstep.core.leaves import leaves
from misstep.core.parameters import properties
from misstep.core.values import Json, shorten, type_name
from misstep.core.world import Response, ToolSpec
from misstep.worlds.unfamiliar.words import stems, words_in

_DEEPEST, _MOST_LINKS, _MOST_FIELDS = 4, 6, 200


def shape_of(value: Json, depth: int = 0) -> str:
    if isinstance(value, dict) and depth < _DEEPEST:
        fields = (f"{key}: {shape_of(item, depth + 1)}" for key, item in value.items())
        return f"{{{', '.join(fields)}}}"
    if isinstance(value, list) and value and depth < _DEEPEST:
        return f"[{shape_of(value[0], depth + 1)}]"
    return type_name(value)


def _initials(name: str) -> str:
    *first, last = words_in(name) or [""]
    return "".join(word[0] for word in first) + last


def fits(field: str, owner: str, parameter: str) -> bool:
    """Whether a result's field looks made for a parameter: `user_id` for `uid`, or the `id` in
    what `get_order` returns for `order_id`."""
    own, needed = stems(field), stems(parameter)
    if own and own <= needed <= own | stems(owner):
        return True
    return _initials(field) == parameter.lower() or _initials(parameter) == field.lower()


class _Field(NamedTuple):
    tool: str
    name: str
    owner: str  # the words for what it belongs to
    path: str


class _Sources:
    """The fields of some results, indexed so that hundreds of tools can be linked quickly."""

    def __init__(self, results: Iterable[tuple[str, Json]]) -> None:
        self._by_word: dict[str, dict[_Field, None]] = {}
        for field in dict.fromkeys(f for pair in results for f in _fields(*pair)):
            for word in (*stems(field.name), _initials(field.name)):
                self._by_word.setdefault(word, {})[field] = None

    def links(self, spec: ToolSpec) -> list[str]:
        found = (
            f"{parameter} ← {field.path}"
            for parameter in properties(spec.parameters)
            for field in islice(self._fitting(spec.name, parameter), 2)
        )
        return list(islice(found, _MOST_LINKS))

    def _fitting(self, tool: str, parameter: str) -> Iterator[_Field]:
        words = sorted({*stems(parameter), _initials(parameter)})
        near = dict.fromkeys(field for word in words for field in self._by_word.get(word, ()))
        return (f for f in near if f.tool != tool and fits(f.name, f.owner, parameter))


def _fields(tool: str, result: Json) -> Iterator[_Field]:
    for path, _ in islice(leaves(result), _MOST_FIELDS):
        if keys := [key for key in path if isinstance(key, str)]:
            written = "".join(f".{key}" if isinstance(key, str) else "[]" for key in path)
            yield _Field(tool, keys[-1], " ".join([tool, *keys[:-1]]), tool + written)


class Schemas(Aid):
    """Says what each tool returns, and which fields of results fit which parameters."""

    name = "schemas"
    guidance = "Plan from the tools' exact inputs and outputs: each input must have a source."
    _unforeseen: _Sources | None = None  # the latest result, if its shape was not known

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        sources = _Sources((s.name, result) for s in specs for result in self.kit.results(s))
        return tuple(self._described(spec, sources) for spec in specs)

    def _described(self, spec: ToolSpec, sources: _Sources) -> ToolSpec:
        lines = [spec.description]
        if results := self.kit.results(spec):
            lines.append(f"Returns: {shorten(max(map(shape_of, results), key=len), 600)}")
        if links := sources.links(spec):
            lines.append(f"Likely sources: {'; '.join(links)}")
        return replace(spec, description="\n".join(lines))

    async def amend(self, call: ToolCall, response: Response) -> Response:
        foreseen = self.results_of(call.name)
        self._unforeseen = None if foreseen else _Sources([(call.name, response.value)])
        return response

    def note(self) -> str:
        if (sources := self._unforeseen) is None:
            return ""
        links = [f"{s.name}: {link}" for s in self.inner.tools() for link in sources.links(s)]
        return f"[Likely uses of that result: {'; '.join(links[:_MOST_LINKS])}]" if links else ""
