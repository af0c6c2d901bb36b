"""The optional parts of a request, which are left out once a server has refused them.

Models change faster than a table of their names could, so the server's own refusal decides. What
the user set for the run is never among these.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from misstep.core.chat import Options, Request, ToolReply
from misstep.models.formats.anthropic import DEFAULT_LIMITS


class Fallback(NamedTuple):
    """`name` is a field of `Options`, or is looked for in `Target.refused`."""

    name: str
    refusal: str  # a pattern for the server's message
    note: str = ""  # for the run's summary, where a score or a cost could differ


def _asked_for(name: str, refusal: str = "") -> Fallback:
    """One of an outside agent's own options, in a translated request."""
    note = f"does not take the agent's {name.replace('_', ' ')}, so it was left out"
    return Fallback(name, refusal or name.replace("_", ".?"), note)


_LIMIT = r"max_?(completion_?|output_?)?tokens"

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
    _asked_for("reasoning_effort", r"effort|thinking.?level"),
    Fallback("thought_summaries", r"summar|include.?thoughts|display|reasoning|thinking"),
    Fallback("adaptive_thinking", r"adaptive|thinking", "has no adaptive thinking to turn on"),
    *map(_asked_for, ("top_k", "top_p", "temperature")),
    _asked_for("frequency_penalty", "penalty"),
    _asked_for("presence_penalty", "penalty"),
    _asked_for("max_tokens", _LIMIT),
    _asked_for("strict_tools", r"strict|schema"),
    Fallback("stop", r"\bstop"),
    Fallback("one_call", r"parallel"),
    *(Fallback(f"default_limit_{limit}", _LIMIT) for limit in DEFAULT_LIMITS[:-1]),
    Fallback(
        "result_files",
        r"image|vision|multi-?modal|\b(pdf|file|document)s?\b",
        "does not take images or files, so those in tools' results were only named",
    ),
)
_NOTES = {fallback.name: fallback.note for fallback in FALLBACKS}
_UNSET = Options()


def candidates(message: str, refused: Collection[str]) -> Iterator[str]:
    """The parts that a server's message may be about, and that have not been left out yet."""
    for name, refusal, _ in FALLBACKS:
        if name not in refused and re.search(refusal, message, re.IGNORECASE):
            yield name


def without(request: Request, refused: Collection[str]) -> tuple[Request, list[str]]:
    """The request without these parts, and the names of those that it had."""
    options: dict[str, Any] = {
        name: getattr(_UNSET, name)
        for name in refused
        if getattr(request.options, name, None) != getattr(_UNSET, name, None)
    }
    changes: dict[str, Any] = {}
    if "seed" in refused and request.seed is not None:
        changes["seed"] = None
    if "tool_choice" in refused and request.tool_choice == "required":
        changes |= {"tool_choice": "auto", "required_tool": ""}
    removed = [*options, *(name for name in changes if name in refused)]
    if "result_files" in refused:
        turns = [replace(t, attachments=()) if type(t) is ToolReply else t for t in request.turns]
        if turns != list(request.turns):
            changes["turns"] = turns
            removed.append("result_files")
    return replace(request, options=replace(request.options, **options), **changes), removed


def notes_for(label: str, names: Collection[str]) -> tuple[str, ...]:
    return tuple(f"{label} {note}." for name in sorted(names) if (note := _NOTES[name]))
