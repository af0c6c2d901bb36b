"""What a model server's error means: retry, leave a part out, fail the episode or stop the run.

Servers agree on few codes, so much is told by wording. An error that fits no pattern is
`RequestRefused`, which is never held against the agent.
"""

import re
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from misstep.core.chat import (
    AssistantMessage,
    ContentBlocked,
    GenerateConfig,
    ModelRequest,
    ToolMessage,
)
from misstep.core.errors import ContextFull, InputError, RequestRefused, RunStopped
from misstep.core.values import JsonObject, decode, shorten
from misstep.models.endpoint import Endpoint
from misstep.models.formats.anthropic import DEFAULT_LIMITS

MAX_RETRY_AFTER = 600.0  # seconds
FEW_TOOLS = 16  # no server finds these too many


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CONTEXT = _any_of(
    r"context[_ ](length|size|window|limit)|maximum (context|prompt length|model length)",
    r"(prompt|input) is too long|request_too_large|input token count.*exceeds",
    r"range of input length|reduce the length of the messages|exceeded model token limit",
    r"number of tokens allowed|too many (input )?tokens in|`inputs` (tokens|must have less)",
    r"max_tokens must be at least 1, got -",
)
# llama.cpp answers 500 when other requests have filled the context that they all share.
_OWN_LENGTH = _any_of(r"prompt|input|request|messages")
_WINDOW = _any_of(
    r"(?:context (?:length|size|window)\D{1,12}|max_total_tokens=|max_model_len=)(\d+)"
)
_QUOTA = _any_of(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit.balance|PerDay",
    r"insufficient (credits|balance)|specified (api |workspace api )?usage limits",
    r"(spend|usage)_limit_(exceeded|reached)|exceeded_current_quota",
)
# DashScope words its per-minute limit as a spent quota.
_THROTTLE = _any_of(r"#token-limit|Throttling\.(Allocation|Rate)Quota|(?<!free )allocated quota")
_OVER_RATE_LIMIT = _any_of(r"request too large for")
_BUSY = _any_of(r"overloaded|over capacity")
_KEY = _any_of(r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key")
_MODEL = _any_of(
    r"model_not_found|(unknown|invalid) model|not a valid model|model\b.{0,80}does not exist"
)
_FILTER = _any_of(
    r"content[_ ]?(filter|policy|management policy)|\bflagged\b|requires moderation",
    r"data_inspection_failed|content exists risk|(bio|cyber)_policy",
    r"violates? .{0,20}(usage|safety) (guidelines|polic)|safety_check",
)
_OTHER_FORMAT = _any_of(r"v1/responses|responses api")
_TOO_MANY_TOOLS = _any_of(
    r"too many (tools|function)|(at most|maximum( of)?|more than) \d+ (tools|function)",
    r"maximum (number of )?(tools|function)|invalid 'tools'|'tools' : maximum",
    r'(^|")array too long',
)
_SCHEMA = _any_of(r"invalid (json )?schema for (function|tool)|input_schema|\.parameters")
_TOOL_INDEX = _any_of(r"(?:declarations|tools)[.\[](\d+)(?!\]\.function_)")
_SETTING = _any_of(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request argument",
    r"does not support tools|enable-auto-tool-choice",
)
_SETTING_NAMES = {
    "temperature": _any_of("temperature"),
    "max_tokens": _any_of(r"max_?(completion_?|output_?)?tokens"),
    "reasoning_effort": _any_of(r"effort|thinking.?(level|budget)|(adaptive|support) thinking"),
}
# How Ollama, and llama.cpp under it, say that they could not read the model's call.
_UNPARSED_CALL = _any_of(
    r"(error parsing|failed to parse) (the )?tool.?call|tool.?call parsing",
    r"XML syntax error|expected element type <function>",
)

_RAW_CALL = re.compile(r"raw='(.*)', err=", re.DOTALL)
# The status that an error would have had, had it not come inside a stream or a 200.
_STATUSES = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "insufficient_quota": 429,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "server_error": 500,
}


class TransientError(Exception):
    """A failure that is worth retrying, after at least `wait` seconds."""

    def __init__(
        self, cause: str, wait: float = 0.0, *, busy: bool = False, abandoned: bool = False
    ) -> None:
        super().__init__(cause)
        self.wait = wait
        self.busy = busy  # the server is throttling or overloaded
        self.abandoned = abandoned  # it may have billed for a reply that never came whole


class ErrorResponse(NamedTuple):
    """A response that holds no reply. `text` is its body, with any secret masked."""

    status: int
    text: str
    headers: Mapping[str, str]
    fields: JsonObject  # of the error object in it

    @property
    def message(self) -> str:
        """The server's message, and the vendor's own if OpenRouter has wrapped it."""
        details = self.fields.get("metadata")
        raw = str(details.get("raw") or "") if isinstance(details, dict) else ""
        own = str(self.fields.get("message") or self.text)
        return f"{own}: {_error_fields(raw).get('message') or raw}" if raw else own


def read_error(status: int, text: str, headers: Mapping[str, str]) -> ErrorResponse:
    """Parse an error response. One that came with status 200 gets the status that it stands for."""
    fields = _error_fields(text)
    if status == 200:
        named = (str(fields.get(name)) for name in ("status_code", "code", "type"))
        stated = (int(n) if re.fullmatch(r"[45]\d\d", n) else _STATUSES.get(n) for n in named)
        status = next(filter(None, stated), status)
    return ErrorResponse(status, text, headers, fields)


def _error_fields(text: str) -> JsonObject:
    try:
        body = decode(text)
    except ValueError:
        return {}
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else {}
    return error if isinstance(error, dict) else {"message": error}


def unparsed_call(error: ErrorResponse) -> str | None:
    """Return the text of the model's call, if the error is that the server could not parse it."""
    if error.fields.get("code") in ("tool_use_failed", "output_parse_failed"):  # Groq
        return str(error.fields.get("failed_generation") or error.message)
    if error.status in (200, 500) and _UNPARSED_CALL.search(error.message):
        return raw[1] if (raw := _RAW_CALL.search(error.message)) else error.message
    return None


def classify_error(error: ErrorResponse, request: ModelRequest, endpoint: Endpoint) -> Exception:
    """Return the exception that an error response stands for."""
    status, text = error.status, error.text
    detail = shorten(" ".join(error.message.split()), 400)
    cause = f"{endpoint.label} answered {status}: {detail or 'an empty body'}"
    if status == 402 or (
        400 <= status < 500 and _QUOTA.search(text) and not _THROTTLE.search(text)
    ):
        return RunStopped(f"the quota is spent. {cause}")
    if status in (400, 403, 451) and _FILTER.search(text):
        reason = str(error.fields.get("code") or "")
        return ContentBlocked(
            f"the vendor blocked the request. {cause}", AssistantMessage(finish_reason=reason)
        )
    if status in (401, 403) or (status == 400 and _KEY.search(text)):
        return RunStopped(f"the key was refused. {cause}")
    if status in (413, 429) and _OVER_RATE_LIMIT.search(text):
        return RequestRefused(f"one request is over the account's rate limit. {cause}", (400, text))
    is_about_request = status in (400, 413, 422) or (status == 500 and _OWN_LENGTH.search(detail))
    if is_about_request and _CONTEXT.search(text):
        return _overflow_error(error, cause, endpoint)
    passing = retryable_error(status, text, error.headers, cause)
    return (
        passing
        or _fatal_error(error, cause, request, endpoint)
        or RequestRefused(cause, (status, text))
    )


def retryable_error(
    status: int, text: str, headers: Mapping[str, str], cause: str
) -> TransientError | RunStopped | None:
    """Return the exception for a status that says to try again, and None for any other."""
    if status < 500 and status not in (200, 408, 409, 425, 429):
        return None
    if (wait := _retry_after(headers, text)) > MAX_RETRY_AFTER:
        return RunStopped(f"the server asks for a wait of {wait:,.0f} s (Retry-After). {cause}")
    return TransientError(cause, wait, busy=status in (429, 503, 529) or bool(_BUSY.search(text)))


def _overflow_error(error: ErrorResponse, cause: str, endpoint: Endpoint) -> Exception:
    """Return the exception for a full context.

    Some servers reserve `max_tokens` out of the context, so that limit can be what does not fit.
    """
    limit, window = endpoint.max_tokens, _WINDOW.search(error.text)
    if limit and str(limit) in error.text and (not window or limit > int(window[1]) / 2):
        return RunStopped(f"--max-tokens leaves no room for the prompt; lower it. {cause}")
    return ContextFull(cause, (400 if error.status == 500 else error.status, error.text))


def _fatal_error(
    error: ErrorResponse, cause: str, request: ModelRequest, endpoint: Endpoint
) -> Exception | None:
    """Return an exception that stops the run, if every request would be refused in this way."""
    status, text = error.status, error.text
    if _OTHER_FORMAT.search(error.message) and endpoint.provider in ("openai", "openai-chat"):
        other = f"{endpoint.flag('model')} openai-responses/{endpoint.name}"
        return RunStopped(f"the model needs the Responses format; use {other}. {cause}")
    if status in (404, 405) or status < 400 or _MODEL.search(text):
        flags = f"{endpoint.flag('model')} and {endpoint.flag('base-url')}"
        return RunStopped(f"no such model at that address; check {flags}. {cause}")
    if setting := _refused_setting(error, endpoint):
        return RunStopped(f"the model does not take these settings; see {setting}. {cause}")
    if request.proxied:  # the rest is the agent's own, and it may know what to do
        return None
    if len(request.tools) > FEW_TOOLS and _TOO_MANY_TOOLS.search(text):
        advice = "offer fewer with --pool retrieved"
        return InputError(f"{len(request.tools)} tools are more than it allows; {advice}. {cause}")
    if _SCHEMA.search(error.message):
        # The vendor may name the tool only by its place in the list.
        named = [t for n in _TOOL_INDEX.findall(error.message) for t in request.tools[int(n) :][:1]]
        tool = named[-1].name if named else "a tool"
        return RunStopped(f"the model does not take the schema of {tool}. {cause}")
    if _SETTING.search(text):
        return RunStopped(f"the model does not take these settings. {cause}")
    return None


def _refused_setting(error: ErrorResponse, endpoint: Endpoint) -> str | None:
    """Return the user's flag that the server's message names, if any."""
    for name, words in _SETTING_NAMES.items():
        if getattr(endpoint, name) is not None and words.search(error.message):
            return endpoint.flag(name.replace("_", "-"))
    if any(re.search(rf"\b{re.escape(name)}\b", error.message) for name in endpoint.extra):
        return endpoint.flag("extra")
    return None


def _retry_after(headers: Mapping[str, str], text: str) -> float:
    """Return the seconds that the server asks the client to wait."""
    waits = [0.0]
    if delay := re.search(r'"retryDelay":\s*"(\d+(\.\d+)?)s"', text):  # Gemini's way
        waits.append(float(delay[1]))
    if (millis := headers.get("retry-after-ms", "")).replace(".", "", 1).isdecimal():
        waits.append(float(millis) / 1000)
    asked = headers.get("Retry-After", "").strip()
    if asked.replace(".", "", 1).isdecimal():
        waits.append(float(asked))
    elif asked:
        with suppress(ValueError):
            date = parsedate_to_datetime(asked)
            waits.append(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time())
    return max(waits)


# Leaving out what a server refuses


class Fallback(NamedTuple):
    """An optional part of a request, and the refusal that makes the client leave it out.

    Models change faster than a table of their names could, so the server's own refusal decides.
    What the user set for the run is never optional. `name` is a field of `GenerateConfig`, or a
    name that a format looks for in `RequestTarget.refused`.
    """

    name: str
    refusal: str  # a pattern for the server's message
    note: str = ""  # for the run's summary, where a score or a cost could differ


def _agent_option(name: str, refusal: str = "") -> Fallback:
    """Return the fallback for an option that an external agent set in a translated request."""
    note = f"does not take the agent's {name.replace('_', ' ')}, so it was left out"
    return Fallback(name, refusal or name.replace("_", ".?"), note)


_TOKEN_LIMIT = r"max_?(completion_?|output_?)?tokens"


FALLBACKS = (
    Fallback("max_tokens_name", r"use .?max_completion_tokens|max_tokens\W+is not supported"),
    Fallback("stream_usage", r"stream_options|include_usage"),
    Fallback("stream", r"\bstream(ing)?\b"),
    Fallback("prompt_cache", r"cache_control", "does not take cache_control, so nothing is cached"),
    Fallback(
        "tool_choice",
        r"tool.?choice|forc(e|ed|ing) (tool|function)|function calling mode",
        "cannot be made to call a tool, so the choice was left to it",
    ),
    Fallback("seed", r"\bseed\b", "does not take a seed, so none was sent"),
    Fallback("encrypted_reasoning", r"encrypted|\binclude\b"),
    _agent_option("reasoning_effort", r"effort|thinking.?level"),
    Fallback("thought_summaries", r"summar|include.?thoughts|display|reasoning|thinking"),
    Fallback("adaptive_thinking", r"adaptive|thinking", "has no adaptive thinking to turn on"),
    *map(_agent_option, ("top_k", "top_p", "temperature")),
    _agent_option("frequency_penalty", "penalty"),
    _agent_option("presence_penalty", "penalty"),
    _agent_option("max_tokens", _TOKEN_LIMIT),
    _agent_option("strict_tools", r"strict|schema"),
    Fallback("stop", r"\bstop"),
    Fallback("one_call", r"parallel"),
    *(Fallback(f"default_limit_{limit}", _TOKEN_LIMIT) for limit in DEFAULT_LIMITS[:-1]),
    Fallback(
        "result_files",
        r"image|vision|multi-?modal|\b(pdf|file|document)s?\b",
        "does not take images or files, so those in tools' results were only named",
    ),
)
_NOTES = {fallback.name: fallback.note for fallback in FALLBACKS}

_UNSET = GenerateConfig()


def fallbacks_named_in(message: str, refused: Collection[str]) -> Iterator[str]:
    """Yield the parts that a server's message may be about, and that are still being sent."""
    for name, refusal, _ in FALLBACKS:
        if name not in refused and re.search(refusal, message, re.IGNORECASE):
            yield name


def remove_parts(request: ModelRequest, refused: Collection[str]) -> tuple[ModelRequest, list[str]]:
    """Return the request without these parts, and the names of those that it had."""
    options: dict[str, Any] = {}
    if request.options != _UNSET:
        options = {
            name: getattr(_UNSET, name)
            for name in refused
            if getattr(request.options, name, None) != getattr(_UNSET, name, None)
        }
    changes: dict[str, Any] = {}
    if "seed" in refused and request.seed is not None:
        changes["seed"] = None
    if "tool_choice" in refused and request.tool_choice == "required":
        changes |= {"tool_choice": "auto", "required_tool": ""}
    if not (options or changes or "result_files" in refused):
        return request, []
    removed = [*options, *(name for name in changes if name in refused)]
    if "result_files" in refused:
        turns = [replace(t, attachments=()) if type(t) is ToolMessage else t for t in request.turns]
        if turns != list(request.turns):
            changes["turns"] = turns
            removed.append("result_files")
    return replace(request, options=replace(request.options, **options), **changes), removed


def fallback_notes(label: str, names: Collection[str]) -> tuple[str, ...]:
    """Return the sentences that tell the user which parts were left out."""
    return tuple(f"{label} {note}." for name in sorted(names) if (note := _NOTES[name]))
