"""Messages for a terminal or a CI log, which obeys some of the lines that it is shown."""

import re

from misstep.core.secrets import mask
from misstep.core.values import inert

GUTTER = "│ "

_LINE_COMMAND = re.compile(r"^([^\S\n]*)(?=::)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=(vso)?\[)")  # obeyed anywhere in a line


def printable(message: str) -> str:
    """A message that may quote outside text: masked, inert, and with a gutter on later lines."""
    return without_commands(f"\n{GUTTER}".join(inert(mask(message)).splitlines()))


def without_commands(text: str) -> str:
    """The text with nothing that GitHub Actions or Azure Pipelines would take for a command."""
    return _INLINE_COMMAND.sub("## ", _LINE_COMMAND.sub(rf"\1{GUTTER}", text))
