"""Making outside text safe for a terminal or a CI log, which obey some of what they show."""

import re

from misstep.core.secrets import mask

GUTTER = "│ "

_LINE_COMMAND = re.compile(r"^([^\S\n]*)(?=::)", re.MULTILINE)
_INLINE_COMMAND = re.compile(r"##(?=(vso)?\[)")  # obeyed anywhere in a line

# Control characters, Unicode's line breaks and the marks that reverse text; not newlines or tabs.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(message: str) -> str:
    """Return a message that may quote outside text, masked and escaped, with later lines marked."""
    return without_ci_commands(f"\n{GUTTER}".join(escape_controls(mask(message)).splitlines()))


def without_ci_commands(text: str) -> str:
    """Return the text with nothing that GitHub Actions or Azure Pipelines takes for a command."""
    return _INLINE_COMMAND.sub("## ", _LINE_COMMAND.sub(rf"\1{GUTTER}", text))


def escape_controls(text: str) -> str:
    """Return the text with anything that a terminal would obey written out as an escape."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
