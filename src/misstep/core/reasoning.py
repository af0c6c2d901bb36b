"""Separating a model's reasoning, between tags such as `<think>`, from the rest of its reply."""

import re

from misstep.core.chat import AssistantMessage

_REASONING_NAMES = "think|thinking|thought|reasoning|seed:think"
# The usual tags, then Mistral's, Kimi's, Cohere's, Gemma's and gpt-oss's.
_REASONING_OPENS = (
    rf"<(?:{_REASONING_NAMES})>|\[THINK\]|◁think▷|<\|START_THINKING\|>"
    r"|<\|channel>thought|<\|channel\|>analysis<\|message\|>"
)
_REASONING_CLOSES = (
    rf"</(?:{_REASONING_NAMES})>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>"
    r"|<channel\|>|<\|channel\|>final<\|message\|>"
)
# A tag right after a backtick is being quoted, not used.
_REASONING_TAG = re.compile(rf"(?<!`)(?:{_REASONING_OPENS}|({_REASONING_CLOSES}))", re.IGNORECASE)


def split_reasoning(text: str) -> tuple[str, str]:
    """Split a text into the reasoning between tags such as `<think>`, and the rest.

    A chat template may supply the opening tag, so all before a lone closing tag is reasoning. A
    reply may be cut off before the closing tag, so all after a lone opening tag is too.
    """
    if not _REASONING_TAG.search(text):
        return "", text
    thoughts: list[str] = []
    speech: list[str] = []
    start, thinking = 0, False
    for tag in _REASONING_TAG.finditer(text):
        (thoughts if thinking else speech).append(text[start : tag.start()])
        closes = bool(tag[1])
        if closes and not thinking:
            thoughts += speech
            speech.clear()
        start, thinking = tag.end(), not closes
    (thoughts if thinking else speech).append(text[start:])
    return join_reasoning(*thoughts), "".join(speech).strip()


class InlineReasoning:
    """Takes one model's reasoning out of its replies' text."""

    def __init__(self) -> None:
        self._template_opens = False

    def separate(self, reply: AssistantMessage) -> None:
        """Move the reasoning in the reply's text to its `reasoning`.

        Where the template opens each thought, a reply that is cut off in one has no tag.
        """
        if first := _REASONING_TAG.search(reply.text):
            self._template_opens |= bool(first[1])
            thought, reply.text = split_reasoning(reply.text)
            reply.reasoning = join_reasoning(reply.reasoning, thought)
        elif reply.truncated and self._template_opens:
            reply.reasoning, reply.text = join_reasoning(reply.reasoning, reply.text), ""


def join_reasoning(*thoughts: str) -> str:
    """Return pieces of reasoning as one text."""
    return "\n\n".join(filter(None, map(str.strip, thoughts)))
