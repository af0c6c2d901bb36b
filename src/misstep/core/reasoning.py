"""Reasoning that a server left inside a model's text, between tags such as `<think>`."""

import re

from misstep.core.chat import Reply

_NAMES = "think|thinking|thought|reasoning|seed:think"
# The usual tags, then Mistral's, Kimi's, Cohere's, Gemma's and gpt-oss's.
_OPENING = (
    rf"<(?:{_NAMES})>|\[THINK\]|◁think▷|<\|START_THINKING\|>"
    r"|<\|channel>thought|<\|channel\|>analysis<\|message\|>"
)
_CLOSING = (
    rf"</(?:{_NAMES})>|\[/THINK\]|◁/think▷|<\|END_THINKING\|>"
    r"|<channel\|>|<\|channel\|>final<\|message\|>"
)
# A tag right after a backtick is being quoted, not used.
_TAG = re.compile(rf"(?<!`)(?:{_OPENING}|({_CLOSING}))", re.IGNORECASE)


def split_reasoning(text: str) -> tuple[str, str]:
    """The reasoning in a text, and the speech that is left.

    A chat template may supply the opening tag, so all before a lone closing tag is reasoning. A
    reply may be cut off before the closing tag, so all after a lone opening tag is too.
    """
    if not _TAG.search(text):
        return "", text
    thoughts: list[str] = []
    speech: list[str] = []
    start, thinking = 0, False
    for tag in _TAG.finditer(text):
        (thoughts if thinking else speech).append(text[start : tag.start()])
        closes = bool(tag[1])
        if closes and not thinking:
            thoughts += speech
            speech.clear()
        start, thinking = tag.end(), not closes
    (thoughts if thinking else speech).append(text[start:])
    return joined(*thoughts), "".join(speech).strip()


class InlineReasoning:
    """Takes one model's reasoning out of its replies' text."""

    def __init__(self) -> None:
        self._template_opens = False

    def separate(self, reply: Reply) -> None:
        """Where the template opens each thought, a reply that is cut off in one has no tag."""
        if first := _TAG.search(reply.text):
            self._template_opens |= bool(first[1])
            thought, reply.text = split_reasoning(reply.text)
            reply.reasoning = joined(reply.reasoning, thought)
        elif reply.truncated and self._template_opens:
            reply.reasoning, reply.text = joined(reply.reasoning, reply.text), ""


def joined(*thoughts: str) -> str:
    """Pieces of reasoning as one text."""
    return "\n\n".join(filter(None, map(str.strip, thoughts)))
