"""Reading token counts, under the names of each vendor, framework and tracing convention."""

from msgspec.structs import replace

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject
from misstep.traces.json_access import (
    as_number,
    get_count,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)

_INPUT = (
    "input_tokens",
    "prompt_tokens",
    "inputTokens",
    "promptTokens",
    "promptTokenCount",
    "prompt_token_count",
    "request_tokens",  # early Pydantic AI
)
_OUTPUT = (
    "output_tokens",
    "completion_tokens",
    "outputTokens",
    "completionTokens",
    "candidatesTokenCount",
    "candidates_token_count",
    "response_tokens",
)
# The objects that break the input down. ATIF keeps a vendor's own counts under `extra`.
_DETAILS = (
    "extra",
    "prompt_tokens_details",
    "input_tokens_details",
    "input_token_details",
    "inputTokenDetails",
)
# Anthropic, Inspect and Bedrock count these apart from the input.
_READ_APART = ("cache_read_input_tokens", "input_tokens_cache_read", "cacheReadInputTokens")
_WRITTEN_APART = (
    "cache_creation_input_tokens",
    "input_tokens_cache_write",
    "cacheWriteInputTokens",
)
_READ = (
    *_READ_APART,
    "cached_tokens",  # OpenAI, ATIF
    "cache_read",  # LangChain
    "cache_read_tokens",  # Pydantic AI
    "cachedContentTokenCount",  # Gemini
    "cached_content_token_count",
    "cacheReadTokens",  # Vercel
    "cachedInputTokens",
    "cached_input_tokens",  # Codex
    "prompt_cache_hit_tokens",  # DeepSeek
    "num_cached_tokens",  # Mistral
)
_WRITTEN = (
    *_WRITTEN_APART,
    "cache_write_tokens",  # OpenAI, Pydantic AI
    "cache_creation",  # LangChain
    "cache_creation_tokens",  # LiteLLM
    "cacheWriteTokens",  # Vercel
    "cache_write_input_tokens",  # Codex
)
_LIFETIMES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens", "cache_write_1h_tokens")
_CACHE_KEYS = frozenset(
    (*_DETAILS, *_READ, *_WRITTEN, *_LIFETIMES, "cache_creation_token_details", "cacheDetails")
)

CACHE_READ = "gen_ai.usage.cache_read.input_tokens"
# Both names are in use, and a tool may read only one.
CACHE_WRITE = ("gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cache_creation.input_tokens")
CACHE_WRITE_1H = "anthropic.usage.cache_creation.ephemeral_1h_input_tokens"  # no convention has it
# A span's attributes for each count, under a name that `read_usage` reads.
_ATTRIBUTES = {
    "input_tokens": (
        "gen_ai.usage.input_tokens",
        "gen_ai.usage.prompt_tokens",
        "llm.token_count.prompt",
        "ai.usage.inputTokens",
        "ai.usage.promptTokens",
    ),
    "output_tokens": (
        "gen_ai.usage.output_tokens",
        "gen_ai.usage.completion_tokens",
        "llm.token_count.completion",
        "ai.usage.outputTokens",
        "ai.usage.completionTokens",
    ),
    "total_tokens": (
        "gen_ai.usage.total_tokens",
        "llm.usage.total_tokens",
        "llm.token_count.total",
        "ai.usage.totalTokens",
    ),
    "cache_read_tokens": (
        CACHE_READ,
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.input_tokens.cached",
        "llm.token_count.prompt_details.cache_read",
        "ai.usage.inputTokenDetails.cacheReadTokens",
        "ai.usage.cachedInputTokens",
    ),
    "cache_write_tokens": (
        *CACHE_WRITE,
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ),
    "ephemeral_1h_input_tokens": (CACHE_WRITE_1H,),
    "reasoning_tokens": (
        "gen_ai.usage.reasoning.output_tokens",
        "llm.token_count.completion_details.reasoning",
        "ai.usage.reasoningTokens",
    ),
    "cost": ("operation.cost", "gen_ai.usage.cost", "llm.cost.total"),
}


def find_usage(holder: Json) -> Usage | None:
    """Return the usage that a message, a response or a log's record carries, if any."""
    return read_usage(get_first(holder, "usage", "usage_metadata", "usageMetadata", "token_usage"))


def read_usage(data: Json) -> Usage | None:
    """Return an object of token counts as a `Usage`, whose input includes the cache's tokens."""
    if not isinstance(data, dict) or not data:
        return None
    read, written, for_an_hour = _cache_counts(data)
    sent, output = get_count(data, *_INPUT), get_count(data, *_OUTPUT)
    sent += _cached_apart(data, sent, output, read, written)
    sent += get_count(data, "toolUsePromptTokenCount", "tool_use_prompt_token_count")
    output += _thinking_apart(data, sent + output)
    cost = as_number(get_first(data, "cost", "cost_usd", "total_cost"))
    if not (sent or output or cost):
        return None
    return Usage(
        sent, output, read, cost, cache_write_tokens=written, cache_write_1h_tokens=for_an_hour
    )


def span_usage(attributes: JsonObject) -> Usage | None:
    """Return a model span's usage, from the vendor's own counts where a framework keeps them."""
    usage = read_usage({name: get_first(attributes, *keys) for name, keys in _ATTRIBUTES.items()})
    from_adk = find_usage(parse_if_json(attributes.get("gcp.vertex.agent.llm_response")))
    if usage is None or from_adk:
        return from_adk and replace(from_adk, cost=usage and usage.cost)
    from_vercel = find_usage(
        get_first(parse_if_json(attributes.get("ai.response.providerMetadata")), "anthropic")
    )
    if from_vercel:  # it is taken as a stream begins, so only its input is final
        return replace(from_vercel, output_tokens=usage.output_tokens, cost=usage.cost)
    return usage


def _cache_counts(data: JsonObject) -> tuple[int, int, int]:
    """Return the tokens read from the cache, those written to it, and those written for an hour."""
    if _CACHE_KEYS.isdisjoint(data):
        return 0, 0, 0
    counts = dict(data)
    for name in _DETAILS:
        counts |= get_object(data, name)
    lifetimes = get_object(counts, "cache_creation", "cache_creation_token_details") or counts
    for_an_hour = get_count(lifetimes, "ephemeral_1h_input_tokens", "cache_write_1h_tokens") + sum(
        get_count(part, "inputTokens")
        for part in get_list(data, "cacheDetails")
        if get_text(part, "ttl") == "1h"
    )
    # LangChain gives no sum of the writes when it gives them by lifetime.
    by_lifetime = get_count(lifetimes, "ephemeral_5m_input_tokens") + for_an_hour
    return _largest(counts, _READ), max(_largest(counts, _WRITTEN), by_lifetime), for_an_hour


def _largest(counts: JsonObject, names: tuple[str, ...]) -> int:
    """Return the largest of these counts. A gateway may give several names, and leave some at 0."""
    return max((get_count(counts, name) for name in names if name in counts), default=0)


def _cached_apart(data: JsonObject, sent: int, output: int, read: int, written: int) -> int:
    """Return the cache's tokens that the input count leaves out.

    Recorders do not all keep to their convention, so the arithmetic decides where it can.
    """
    total = get_count(data, "total_tokens", "totalTokens")
    if total == sent + read + written + output:
        return read + written
    if "prompt_tokens" in data and read <= sent:  # it holds the reads, but not always the writes
        return written if read + written > sent or total == sent + written + output else 0
    is_named_apart = get_first(data, *_READ_APART, *_WRITTEN_APART) is not None
    is_apart = read + written > sent or (is_named_apart and total != sent + output)
    return read + written if is_apart else 0


def _thinking_apart(data: JsonObject, counted: int) -> int:
    """Return the thinking tokens that the output count leaves out. They are billed as output."""
    if thoughts := get_count(data, "thoughtsTokenCount", "thoughts_token_count"):
        return thoughts
    rest = max(0, get_count(data, "total_tokens", "totalTokens") - counted)
    is_thinking = rest == get_count(data, "reasoning_tokens", "reasoningTokens")
    # In OpenAI's chat format, Gemini shows its thinking only in the total.
    return rest if is_thinking or {"prompt_tokens", "completion_tokens"} <= data.keys() else 0
