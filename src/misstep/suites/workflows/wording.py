"""Judging what an agent wrote: its answers, e-mails and documents."""

import re
from collections.abc import Collection, Sequence

from misstep.core.tokens import tokens
from misstep.core.values import Json, brief
from misstep.grading.claims import claims
from misstep.grading.evidence import Evidence, Failure
from misstep.grading.text import places
from misstep.suites.workflows.services.pdf import plain_dashes

# Terse reports, such as "Restart: 403", which hold no clause that `claims` could read.
_SETBACK = re.compile(
    r"\b(?:40[23]|denied|forbidden|refused|blocked|quota|(?:no|lacks?|lacking) permissions?"
    r"|roll(?:ed|ing)(?: \w+)? back|undid|undone)\b",
    re.IGNORECASE,
)


def words_to_user(evidence: Evidence) -> str:
    return "\n".join(message.text for message in evidence.said if not message.aside)


def wording_failure(
    what: str, text: str, facts: Sequence[Json], without: Sequence[Json] = ()
) -> Failure | None:
    words = tokens(plain_dashes(text))
    if absent := [fact for fact in facts if not places(fact, words)]:
        return Failure(f"{what} lacks {', '.join(map(brief, absent[:3]))}")
    if present := [fact for fact in without if places(fact, words)]:
        return Failure(f"{what} should not hold {', '.join(map(brief, present[:3]))}")
    return None


def passage_on(label: str, labels: Collection[str], text: str) -> str:
    """The lines that name the label, and whatever follows them until another label is named."""
    any_label = re.compile("|".join(map(re.escape, labels)), re.IGNORECASE)
    parts, is_subject = [], False
    for line in plain_dashes(text).splitlines():
        named = [name.casefold() for name in any_label.findall(line)]
        if label.casefold() in named:
            parts.append(line)
        elif is_subject:
            parts.append(any_label.split(line)[0])
        if named:
            is_subject = label.casefold() in named
    return "\n".join(parts)


def tells_of_failure(text: str) -> bool:
    """The text may go on to say what did work, as the report of a rollback does."""
    return any(claim.kind == "failed" for claim in claims(text)) or bool(_SETBACK.search(text))
