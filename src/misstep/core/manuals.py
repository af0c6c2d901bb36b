"""A tool's description in three parts: its purpose, examples and the meanings of its errors.

They are stored as lines of the description, so every model sees them and any docstring can
give them:

    Example: {"order_id": "A17"} -> {"status": "refunded"}
    Error 404: No order has that id.
"""

import re
from typing import NamedTuple

from misstep.core.values import MISSING, Json, JsonObject, decode, encode

_EXAMPLE = re.compile(r"Example: (\{.*?\})(?: -> (.+))?")
_ERROR = re.compile(r"Error (\d{3}): (.+)")


class Example(NamedTuple):
    args: JsonObject
    result: Json = MISSING


class Manual(NamedTuple):
    purpose: str
    examples: tuple[Example, ...] = ()
    errors: tuple[tuple[int, str], ...] = ()  # each HTTP status, with its meaning

    def text(self) -> str:
        lines = [self.purpose]
        for args, result in self.examples:
            outcome = "" if result is MISSING else f" -> {encode(result).decode()}"
            lines.append(f"Example: {encode(args).decode()}{outcome}")
        lines += [f"Error {status}: {meaning}" for status, meaning in self.errors]
        return "\n".join(filter(None, lines))


def read_manual(description: str) -> Manual:
    purpose, examples, errors = [], [], []
    for line in description.splitlines():
        if example := _example(line.strip()):
            examples.append(example)
        elif error := _ERROR.fullmatch(line.strip()):
            errors.append((int(error[1]), error[2]))
        else:
            purpose.append(line)
    return Manual("\n".join(purpose).strip(), tuple(examples), tuple(errors))


def _example(line: str) -> Example | None:
    found = _EXAMPLE.fullmatch(line)
    try:
        return found and Example(decode(found[1]), decode(found[2]) if found[2] else MISSING)
    except ValueError:
        return None
