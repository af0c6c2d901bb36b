"""Reasoning that a server left inside a model's text, between tags such as `<think>`."""

import re

_NAMES = "think|thinking|thought|reasoning|seed:think"
# A tag right after a backtick is being quoted, not used.
_TAG = re.compile(
    rf"(?<!`)(?:<(/?)(?:{_NAMES})>|\[(/?)THINK\]|◁(/?)think▷)",
    re.IGNORECASE,
)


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
        closes = any(tag.groups())
        if closes and not thinking:
            thoughts += speech
            speech.clear()
        start, thinking = tag.end(), not closes
    (thoughts if thinking else speech).append(text[start:])
    return joined(*thoughts), "".join(speech).strip()


def joined(*thoughts: str) -> str:
    """Pieces of reasoning as one text."""
    return "\n\n".join(filter(None, map(str.strip, thoughts)))
