"""Finding what a trace lacks: what its recorder dropped or cut, and spans of unknown kinds."""

import re
from collections.abc import Iterator

from misstep.core.values import brief
from misstep.traces.json_access import get_count, get_first, get_list, get_text, parse_if_json
from misstep.traces.otel.payloads import is_cut_json
from misstep.traces.otel.platforms import CHILDREN, INPUT, KIND, OUTPUT
from misstep.traces.otel.spans import DROPPED, Span
from misstep.traces.otel.steps import ARGUMENTS, MESSAGE_LISTS, span_kind
from misstep.traces.otel.tree import SpanTree

# The kinds and operations that are known to be neither a call nor a reply.
_OTHER_WORK = frozenset(
    (
        *("chain", "retriever", "embedding", "reranker", "guardrail", "evaluator", "prompt"),
        *("workflow", "task", "embeddings", "retrieval", "rerank", "create_agent"),
    )
)
_CONTENT = (INPUT, OUTPUT, *MESSAGE_LISTS)
_CALL_OR_REPLY = re.compile(
    r"(^|[._])(tool[._]?(calls?|name|args|arguments|input)|function[._]?call)($|[._])"
    r"|^(llm|gen_ai)\.(.*[._])?(completions?|output[._]messages?|response[._](text|content))($|\.)",
    re.IGNORECASE,
)
_OF_A_MODEL = ("llm.", "gen_ai.", "ai.", "openinference.")


def is_about_an_agent(span: Span) -> bool:
    """Return whether the span shows that its trace is an agent's, and no mere web request."""
    is_chain = get_text(span.attributes, KIND) in ("CHAIN", "RETRIEVER")
    return is_chain or bool(span_kind(span)) or _may_hold_a_step(span)


def _may_hold_a_step(span: Span) -> bool:
    """Return whether a span of no known kind looks as if it records a call or a reply."""
    fields = span.attributes
    label = get_text(fields, KIND, "traceloop.span.kind", "gen_ai.operation.name").lower()
    if label in _OTHER_WORK:
        return False
    # OpenInference calls LangChain's prompts and parsers UNKNOWN.
    has_content = label not in ("", "unknown") and get_first(fields, *_CONTENT)
    if has_content or fields.get("mcp.method.name") == "tools/call":
        return True
    names = (*fields, *(event.name for event in span.events))
    return any(map(_CALL_OR_REPLY.search, names))


def losses_of(tree: SpanTree) -> Iterator[str]:
    """Yield a gap for each span that is missing, incomplete or not understood."""
    ids = {span.id for span in tree.spans}
    steps = {span for span in tree.spans if tree.kinds[span] in ("model", "tool")}
    # A span round a step, or within one, is a framework's other record of it.
    wrappers = {outer for span in steps for outer in tree.ancestors(span)}
    for span in tree.spans:
        fields, name = span.attributes, brief(span.name, 60)
        if any(str(child) not in ids for child in get_list(fields, CHILDREN)):
            yield f"the file lacks some of the steps of {name}"
        if span in steps or (
            span not in wrappers and any(k.startswith(_OF_A_MODEL) for k in fields)
        ):
            yield from _recorded_losses(span, name)
        is_unknown = not tree.kinds[span] and span not in wrappers and _may_hold_a_step(span)
        if is_unknown and steps.isdisjoint(tree.ancestors(span)):
            yield f"the span {name}, of an unknown kind, may hold a call or a reply"


def _recorded_losses(span: Span, name: str) -> Iterator[str]:
    fields = span.attributes
    for what, key in DROPPED.items():
        if get_count(fields, key):
            yield f"its recorder dropped {what} of the span {name}"
    is_flagged = any(k.endswith("truncated") and v in (True, "true") for k, v in fields.items())
    lists = (value for key in MESSAGE_LISTS if (value := fields.get(key)))
    if is_flagged or any(is_cut_json(value) or _is_broken_list(value) for value in lists):
        yield f"its recorder cut a value of the span {name}"
    elif (
        is_cut_json(get_first(fields, *ARGUMENTS))
        and "llm.input_messages.0.message.role" not in fields
    ):
        yield f"its recorder cut the input of the span {name}"


def _is_broken_list(value: object) -> bool:
    return isinstance(value, str) and value.startswith("[") and parse_if_json(value) is value
