"""Detecting that a server truncated a prompt, as Ollama does when its context is too short.

Such a server answers 200, so the only sign is its own count of the prompt's tokens.
"""

import re

from misstep.core.chat import AssistantMessage, ModelRequest, UserMessage

MIN_CONTEXT = 1024  # tokens. No server cuts to less, and stand-ins often state a small constant
MAX_BYTES_PER_TOKEN = 3  # below this, the count may well be that of the whole prompt

TRUNCATION_ADVICE = "give the server a longer context, as with OLLAMA_CONTEXT_LENGTH"

# A word, a few digits, or a few characters of a script that is written without spaces.
_AT_LEAST_A_TOKEN = re.compile(r"[\u3040-\u9fff]{1,3}|\d{1,3}|[^\W\d_\u3040-\u9fff]+")


class TruncationDetector:
    """Follows the token counts of one party's requests through an episode."""

    def __init__(self) -> None:
        self._last: ModelRequest | None = None
        self._turns = self._tokens = 0  # of that request; its list of turns may have grown since
        self._has_grown = False

    def was_cut(self, request: ModelRequest, reply: AssistantMessage) -> bool:
        """Return whether the server read only part of this request's prompt."""
        tokens = reply.usage.input_tokens
        stalled = 0 < tokens <= self._tokens and self._has_stalled(request, tokens)
        self._has_grown |= 0 < self._tokens < tokens
        self._last, self._turns, self._tokens = request, len(request.turns), tokens
        return stalled or has_too_few_tokens(request, reply)

    def _has_stalled(self, request: ModelRequest, tokens: int) -> bool:
        """Return whether the count should have risen: the server counts, and the prompt grew."""
        counts = self._has_grown or tokens < self._tokens
        if not counts and tokens < MIN_CONTEXT:
            return False
        assert self._last is not None
        last, turns = self._last, list(request.turns)
        if tokens < self._tokens and any(
            type(turn) is UserMessage for turn in turns[self._turns :]
        ):
            return False  # servers forget a model's earlier reasoning once the user has spoken
        grew = (
            len(turns) > self._turns
            and (request.system, request.tools) == (last.system, last.tools)
            and turns[: self._turns] == list(last.turns[: self._turns])
        )
        return grew and (counts or _prompt_bytes(request) > MAX_BYTES_PER_TOKEN * tokens)


def has_too_few_tokens(request: ModelRequest, reply: AssistantMessage) -> bool:
    """Return whether the count is too low for the prompt, or is low and is a context's size."""
    tokens = reply.usage.input_tokens
    if tokens < MIN_CONTEXT or (size := _prompt_bytes(request)) <= 2 * tokens:
        return False
    if size > 5 * tokens and (tokens.bit_count() == 1 or (tokens + 1).bit_count() == 1):
        return True
    return _min_tokens(request) > tokens


def _min_tokens(request: ModelRequest) -> int:
    return sum(len(_AT_LEAST_A_TOKEN.findall(text)) for text in _texts(request))


def _prompt_bytes(request: ModelRequest) -> int:
    return sum(len(text.encode(errors="replace")) for text in _texts(request))


def _texts(request: ModelRequest) -> list[str]:
    return [request.system, *(turn.text for turn in request.turns)]
