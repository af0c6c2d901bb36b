"""What a failed model request means, and whether to try it again."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from misstep.core.errors import ContextFull, Errored, InputError, RunStopped
from misstep.core.values import Json, decode, shorten
from misstep.models.endpoint import Endpoint

LONGEST_WAIT = 600.0
USUAL_TOOL_LIMIT = 128

_CONTEXT = re.compile(
    r"context[_ ](length|size|window|limit)|maximum context|prompt is too long|request_too_large"
    r"|input token count.*exceeds|input is too long",
    re.IGNORECASE,
)
_QUOTA = re.compile(
    r"insufficient_quota|billing_(error|hard_limit|not_active)|credit balance|insufficient credits"
    r"|specified (api |workspace api )?usage limits|PerDay",
    re.IGNORECASE,
)
_KEY = re.compile(r"api[_ ]key[_ ](not valid|invalid|expired)|invalid[_ ]api[_ ]key", re.IGNORECASE)
_MODEL = re.compile(
    r"model_not_found|(unknown|invalid) model|not a valid model|model\b.{0,80}does not exist",
    re.IGNORECASE,
)
_SETTING = re.compile(
    r"unsupported[_ ](parameter|value)|unknown[_ ]parameter|unrecognized request argument"
    r"|does not support tools|enable-auto-tool-choice",
    re.IGNORECASE,
)
_MODERATION = re.compile(r"moderation|flagged", re.IGNORECASE)


class Transient(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, wait: float = 0.0, throttled: bool = False) -> None:
        super().__init__(cause)
        self.wait, self.throttled = wait, throttled


def failure(
    status: int, text: str, headers: Mapping[str, str], endpoint: Endpoint, tools: int
) -> Exception:
    """The exception for a response that holds no reply."""
    error = _error_in(text)
    if status == 200 and isinstance(error.get("code"), int):
        status = error["code"]
    detail = shorten(" ".join(str(error.get("message") or text).split()), 300)
    cause = f"{endpoint.label} answered {status}: {detail or 'an empty body'}"
    if status == 402 or (status < 500 and status != 200 and _QUOTA.search(text)):
        return RunStopped(f"the quota is spent. {cause}")
    if status in (401, 403) and not _MODERATION.search(text):
        return RunStopped(f"the key was refused. {cause}")
    if status in (400, 413, 422, 500) and _CONTEXT.search(text):
        return ContextFull(cause)
    passing = passing_failure(status, text, headers, cause)
    return passing or _refusal(status, text, cause, endpoint, tools)


def passing_failure(
    status: int, text: str, headers: Mapping[str, str], cause: str
) -> Transient | RunStopped | None:
    """The exception for a status that says to try again; None for any other."""
    if status < 500 and status not in (200, 408, 409, 425, 429):
        return None
    if (wait := _asked_wait(headers, text)) > LONGEST_WAIT:
        return RunStopped(f"the server asks for a wait of {wait:,.0f} s (Retry-After). {cause}")
    return Transient(cause, wait, throttled=status in (429, 529))


def _refusal(status: int, text: str, cause: str, endpoint: Endpoint, tools: int) -> Exception:
    if _KEY.search(text):
        return RunStopped(f"the key was refused. {cause}")
    if status in (404, 405) or status < 400 or _MODEL.search(text):
        flags = f"{endpoint.flag('model')} and {endpoint.flag('base-url')}"
        return RunStopped(f"no such model at that address; check {flags}. {cause}")
    if tools > USUAL_TOOL_LIMIT:
        advice = "offer fewer with --pool retrieved"
        return InputError(f"{tools} tools are more than the provider allows; {advice}. {cause}")
    if _SETTING.search(text):
        return RunStopped(f"the model does not take these settings. {cause}")
    return Errored(cause)


def _error_in(text: str) -> dict[str, Json]:
    try:
        body = decode(text)
    except ValueError:
        return {}
    body = body[0] if isinstance(body, list) and body else body
    error = body.get("error") or body if isinstance(body, dict) else {}
    return error if isinstance(error, dict) else {"message": error}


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
