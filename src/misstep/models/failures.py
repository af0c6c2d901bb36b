"""What a failed model request means, and whether to try it again.

Servers agree on few codes, so much is told by wording. What none of it fits is `Refused`, which
is never held against the agent.
"""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from misstep.core.chat import Blocked, Reply, Request
from misstep.core.errors import ContextFull, InputError, Refused, RunStopped
from misstep.core.values import JsonObject, decode, shorten
from misstep.models.endpoint import Endpoint

LONGEST_WAIT = 600.0
FEW_TOOLS = 16  # no server finds these too many


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CONTEXT = _words(
    r"context[_ ](length|size|window|limit)|maximum (context|prompt length|model length)",
    r"(prompt|input) is too long|request_too_large|input token count.*exceeds",
    r"range of input length|reduce the length of the messages|exceeded model token limit",
    r"number of tokens allowed|too many (input )?tokens in|`inputs` (tokens|must have less)",
    r"max_tokens must be at least 1, got -",
)
# llama.cpp answers 500 when other requests have filled the context that they all share.
_OWN_LENGTH = _words(r"prompt|input|request|messages")
_WINDOW = _words(
    r"(?:context (?:length|size|window)\D{1,12}|max_total_tokens=|max_model_len=)(\d+)"
)
_QUOTA = _words(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit.balance|PerDay",
    r"insufficient (credits|balance)|specified (api |workspace api )?usage limits",
    r"(spend|usage)_limit_(exceeded|reached)|exceeded_current_quota",
)
# DashScope words its per-minute limit as a spent quota.
_THROTTLE = _words(r"#token-limit|Throttling\.(Allocation|Rate)Quota|(?<!free )allocated quota")
_OVER_RATE_LIMIT = _words(r"request too large for")
_BUSY = _words(r"overloaded|over capacity")
_KEY = _words(r"api[_ ]key[_ ](not valid|invalid|expired)|(invalid|incorrect)[_ ]api[_ ]key")
_MODEL = _words(
    r"model_not_found|(unknown|invalid) model|not a valid model|model\b.{0,80}does not exist"
)
_FILTER = _words(
    r"content[_ ]?(filter|policy|management policy)|\bflagged\b|requires moderation",
    r"data_inspection_failed|content exists risk|(bio|cyber)_policy",
    r"violates? .{0,20}(usage|safety) (guidelines|polic)|safety_check",
)
_OTHER_FORMAT = _words(r"v1/responses|responses api")
_TOO_MANY_TOOLS = _words(
    r"too many (tools|function)|(at most|maximum( of)?|more than) \d+ (tools|function)",
    r"maximum (number of )?(tools|function)|invalid 'tools'|'tools' : maximum",
    r'(^|")array too long',
)
_SCHEMA = _words(r"invalid (json )?schema for (function|tool)|input_schema|\.parameters")
_TOOL_INDEX = _words(r"(?:declarations|tools)[.\[](\d+)(?!\]\.function_)")
_SETTING = _words(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request argument",
    r"does not support tools|enable-auto-tool-choice",
)
_SETTING_NAMES = {
    "temperature": _words("temperature"),
    "max_tokens": _words(r"max_?(completion_?|output_?)?tokens"),
    "reasoning_effort": _words(r"effort|thinking.?(level|budget)|(adaptive|support) thinking"),
}
# How Ollama, and llama.cpp under it, say that they could not read the model's call.
_UNPARSED_CALL = _words(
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


class Transient(Exception):
    """A failure that another try may not meet."""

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
        """OpenRouter keeps the vendor's own words apart, under a general message."""
        details = self.fields.get("metadata")
        raw = str(details.get("raw") or "") if isinstance(details, dict) else ""
        own = str(self.fields.get("message") or self.text)
        return f"{own}: {_error_in(raw).get('message') or raw}" if raw else own


def read_error(status: int, text: str, headers: Mapping[str, str]) -> ErrorResponse:
    fields = _error_in(text)
    if status == 200:
        named = (str(fields.get(name)) for name in ("status_code", "code", "type"))
        stated = (int(n) if re.fullmatch(r"[45]\d\d", n) else _STATUSES.get(n) for n in named)
        status = next(filter(None, stated), status)
    return ErrorResponse(status, text, headers, fields)


def _error_in(text: str) -> JsonObject:
    try:
        body = decode(text)
    except ValueError:
        return {}
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else {}
    return error if isinstance(error, dict) else {"message": error}


def unparsed_call(error: ErrorResponse) -> str | None:
    """What is known of the model's call, if the error is that the server could not read it."""
    if error.fields.get("code") in ("tool_use_failed", "output_parse_failed"):  # Groq
        return str(error.fields.get("failed_generation") or error.message)
    if error.status in (200, 500) and _UNPARSED_CALL.search(error.message):
        return raw[1] if (raw := _RAW_CALL.search(error.message)) else error.message
    return None


def failure(error: ErrorResponse, request: Request, endpoint: Endpoint) -> Exception:
    """The exception for an error response to a request."""
    status, text = error.status, error.text
    detail = shorten(" ".join(error.message.split()), 400)
    cause = f"{endpoint.label} answered {status}: {detail or 'an empty body'}"
    if status == 402 or (
        400 <= status < 500 and _QUOTA.search(text) and not _THROTTLE.search(text)
    ):
        return RunStopped(f"the quota is spent. {cause}")
    if status in (400, 403, 451) and _FILTER.search(text):
        reason = str(error.fields.get("code") or "")
        return Blocked(f"the vendor blocked the request. {cause}", Reply(finish_reason=reason))
    if status in (401, 403) or (status == 400 and _KEY.search(text)):
        return RunStopped(f"the key was refused. {cause}")
    if status in (413, 429) and _OVER_RATE_LIMIT.search(text):
        return Refused(f"one request is over the account's rate limit. {cause}", (400, text))
    is_about_request = status in (400, 413, 422) or (status == 500 and _OWN_LENGTH.search(detail))
    if is_about_request and _CONTEXT.search(text):
        return _overflow(error, cause, endpoint)
    passing = passing_failure(status, text, error.headers, cause)
    return passing or _hopeless(error, cause, request, endpoint) or Refused(cause, (status, text))


def passing_failure(
    status: int, text: str, headers: Mapping[str, str], cause: str
) -> Transient | RunStopped | None:
    """The exception for a status that says to try again; None for any other."""
    if status < 500 and status not in (200, 408, 409, 425, 429):
        return None
    if (wait := _asked_wait(headers, text)) > LONGEST_WAIT:
        return RunStopped(f"the server asks for a wait of {wait:,.0f} s (Retry-After). {cause}")
    return Transient(cause, wait, busy=status in (429, 503, 529) or bool(_BUSY.search(text)))


def _overflow(error: ErrorResponse, cause: str, endpoint: Endpoint) -> Exception:
    """Some servers set the token limit aside from the context, so it can be what does not fit."""
    limit, window = endpoint.max_tokens, _WINDOW.search(error.text)
    if limit and str(limit) in error.text and (not window or limit > int(window[1]) / 2):
        return RunStopped(f"--max-tokens leaves no room for the prompt; lower it. {cause}")
    return ContextFull(cause, (400 if error.status == 500 else error.status, error.text))


def _hopeless(
    error: ErrorResponse, cause: str, request: Request, endpoint: Endpoint
) -> Exception | None:
    """The exception that ends the run, if the refusal is of something that every request has."""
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
    """The user's flag that the server's message names."""
    for name, words in _SETTING_NAMES.items():
        if getattr(endpoint, name) is not None and words.search(error.message):
            return endpoint.flag(name.replace("_", "-"))
    if any(re.search(rf"\b{re.escape(name)}\b", error.message) for name in endpoint.extra):
        return endpoint.flag("extra")
    return None


def _asked_wait(headers: Mapping[str, str], text: str) -> float:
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
