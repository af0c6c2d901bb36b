"""Regular expressions that a user wrote. A search has a time limit, as a bad one never ends."""

import re
from re import _parser  # type: ignore[attr-defined]  # the standard library has no public parser

from misstep.core.errors import Errored
from misstep.core.values import brief

MAX_SECONDS = 2.0  # of CPU, for one search
MAX_WIDTH = 100_000  # characters in the shortest match; compiling writes its repeats out


def pattern_problem(pattern: str) -> str | None:
    """Why the pattern cannot be used, to follow "the pattern …"."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        return f"does not compile: {error}"
    is_wide = _parser.parse(pattern).getwidth()[0] > MAX_WIDTH
    return f"needs over {MAX_WIDTH:,} characters to match" if is_wide else None


def is_found(pattern: str, text: str) -> bool:
    """Raises `Errored` if the time runs out."""
    import regex  # slow to import, and most suites have no pattern

    try:
        return regex.search(pattern, text, timeout=MAX_SECONDS) is not None
    except (TimeoutError, MemoryError):
        raise Errored(
            f"the pattern {brief(pattern)} ran past its limit of {MAX_SECONDS:g} s on "
            f"{brief(text, 60)}; avoid a repeat inside a repeat"
        ) from None
