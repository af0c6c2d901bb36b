"""The replies that Misstep makes up as an application's model, when it has no call to make."""

from functools import partial
from random import Random

from misstep.applications.catalogue import is_output_tool
from misstep.applications.running import PendingRequest
from misstep.core.chat import AssistantMessage, ToolCall
from misstep.core.schema import properties, required, resolve_ref
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import ToolSpec
from misstep.models.formats.base import new_id
from misstep.worlds.sampler import SchemaSampler, schema_type

# A router or a guardrail asks for a choice or a yes-or-no, and nothing says which one lets the
# conversation through. Variant n takes the nth choice, and says yes if n is odd.
MAX_VARIANTS = 4

MAX_REFERENCES = 10  # followed in a row

_TOKEN_COUNT = {"input_tokens": 0, "totalTokens": 0}  # in each vendor's field


def plain_reply(request: PendingRequest, text: str, variant: int) -> AssistantMessage:
    """Return a reply that says `text`, in the form that the request demands."""
    offer = request.offer
    if request.incoming.operation:
        return AssistantMessage(whole=_TOKEN_COUNT)
    outputs = [s for s in offer.tools if len(offer.tools) == 1 or is_output_tool(s.name)]
    if offer.must_call and outputs:  # a tool that stands for a structured answer
        args = _filled(outputs[0].parameters, text, variant)
        return AssistantMessage(calls=(ToolCall(outputs[0].name, args, new_id("call_")),))
    if offer.json:
        return AssistantMessage(encode(_filled(offer.json.schema or {}, text, variant)).decode())
    return AssistantMessage(text)


def plain_arguments(spec: ToolSpec) -> JsonObject:
    """Return the required arguments of a hand-off or a sub-agent, which no plan has given."""
    filled = _filled(spec.parameters, "Please take this over.", 0)
    return {name: filled[name] for name in required(spec.parameters) if name in filled}


def is_side_question(request: PendingRequest) -> bool:
    """Return whether a request leaves the model no choice of tool, as a classifier's does."""
    return len(request.offer.tools) <= request.offer.must_call


def _filled(schema: JsonObject, text: str, variant: int) -> JsonObject:
    plainest = partial(_plainest, root=schema, text=text, variant=variant)
    value = SchemaSampler(Random(0), plainest).value(schema)
    return value if isinstance(value, dict) else {}


def _plainest(schema: Json, root: JsonObject, text: str, variant: int) -> JsonObject:
    """Return a schema with no reference or alternative, which fixes the value where it can."""
    for _ in range(MAX_REFERENCES):
        if not isinstance(schema, dict):
            return {}
        if options := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
            schema = options[0]
        elif "$ref" in schema:
            schema = resolve_ref(schema["$ref"], root)
        elif choices := schema.get("enum"):
            return {"const": choices[variant % len(choices)]}
        elif schema_type(schema) == "boolean":
            return {"const": variant % 2 == 1}
        elif schema_type(schema) == "string" and not properties(schema):
            is_free = not schema.keys() & {"const", "format", "pattern", "maxLength", "minLength"}
            return {"const": text} if is_free else schema
        else:
            return schema
    return {}
