"""A9 to A11: learning a tool that is new."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from misstep.agents.aids.aid import Aid, own_tool
from misstep.core.chat import ToolCall
from misstep.core.errors import unknown
from misstep.core.expressions import as_text
from misstep.core.manuals import Example, read_manual
from misstep.core.parameters import placeholder, properties, required, types
from misstep.core.values import MISSING, JsonObject, brief, encode
from misstep.core.world import Response, ToolSpec, failed, returned

MOST_DEMOS = 3
_CONSTRAINTS = {
    "enum": "one of",
    "format": "format",
    "pattern": "matching",
    "minimum": "at least",
    "maximum": "at most",
    "minLength": "shortest",
    "maxLength": "longest",
    "minItems": "fewest items",
    "maxItems": "most items",
    "default": "default",
}


def documentation(spec: ToolSpec) -> str:
    return f"{spec.name}: {spec.description}\nParameters: {encode(spec.parameters).decode()}"


def with_examples(spec: ToolSpec, examples: Sequence[Example]) -> ToolSpec:
    """The tool with these examples in place of its own."""
    manual = read_manual(spec.description)._replace(examples=tuple(examples))
    return replace(spec, description=manual.text())


class Descriptions(Aid):
    """Spells the schema out in words, with a right call and a wrong one."""

    name = "descriptions"

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return tuple(replace(spec, description="\n".join(_in_words(spec))) for spec in specs)


def _in_words(spec: ToolSpec) -> Iterator[str]:
    yield spec.description
    yield from _parameter_lines(spec.parameters)
    if not (needed := required(spec.parameters)):
        return
    good = placeholder({**spec.parameters, "type": "object", "examples": None})
    first, kinds = needed[0], types(properties(spec.parameters).get(needed[0]))
    yield f"Right: {brief(good, 400)}"
    if kinds and "string" not in kinds:
        yield f"Wrong: {brief({**good, first: 'some words'}, 400)}, as {first} is not text."
    else:
        rest = {name: value for name, value in good.items() if name != first}
        yield f"Wrong: {brief(rest, 400)}, as {first} is required."


def _parameter_lines(schema: JsonObject, prefix: str = "") -> Iterator[str]:
    for name, field in properties(schema).items():
        need = "required" if name in required(schema) else "optional"
        limits = [f"{say} {brief(field[key])}" for key, say in _CONSTRAINTS.items() if key in field]
        yield f"- {prefix}{name}: {', '.join([' or '.join(types(field)) or 'any', need, *limits])}"
        yield from _parameter_lines(field, f"{prefix}{name}.")


class Demonstrations(Aid):
    """Adds whole calls, with their results where those are known."""

    name = "demos"
    guidance = "The tools' examples come from other cases. Learn the form; do not use the values."

    def offer(self, specs: tuple[ToolSpec, ...]) -> tuple[ToolSpec, ...]:
        return tuple(with_examples(spec, self.kit.examples(spec)[:MOST_DEMOS]) for spec in specs)


class Expert(Aid):
    """A model that has a tool's whole documentation, and knows nothing of the task."""

    name = "expert"
    guidance = "If you are unsure how a tool works, use ask_expert before you call it."
    own_tools = (
        own_tool(
            "ask_expert",
            "Ask someone who knows a tool well how to use it.",
            tool="The tool's name.",
            question="What you want to know.",
        ),
    )
    brief = (
        "You maintain the tool below. Answer a colleague's question about it briefly, from what is "
        "written here. If it does not say, admit that."
    )

    async def answer(self, call: ToolCall) -> Response:
        name, question = (as_text(call.args.get(key, "")) for key in ("tool", "question"))
        if (spec := self.spec(name)) is None:
            return failed(unknown("tool", name, [spec.name for spec in self.inner.tools()]))
        worked = [e for e in self.kit.examples(spec) if e.result is not MISSING][:MOST_DEMOS]
        whole = self.kit.manual(spec)
        known = documentation(with_examples(whole, worked) if worked else whole)
        reply = await self.consult(f"{self.brief}\n\n{known}", question or "How do I call it?")
        self.log(f"asked about {name}: {question}\nanswer: {reply}")
        return returned(reply)
