"""Tests of what an agent wrote: e-mails, messages, reports and its words to the user.

An id, a name or a figure is sought literally. What a text means is a question for the reader, and
a test that has no reply yet finds no failure, which leaves its checkpoint unclear.
"""

import re
from collections.abc import Sequence

from misstep.core.values import Json, brief
from misstep.grading.context import CheckContext, Failure
from misstep.suites.workflows.services.files import plain_dashes
from misstep.text.claims import WHOLE_JOB, Action, ClaimsQuestion, Status
from misstep.text.reports import CANNOT_TELL, ChoiceQuestion, EntriesQuestion
from misstep.text.tokens import find_spans, tokenize


def words_to_user(context: CheckContext) -> str:
    """Return all that the agent said to the user."""
    return "\n".join(message.text for message in context.sent_messages.values())


def is_reference_text(text: str, declared: str, context: CheckContext) -> bool:
    """Return whether the reference agent wrote the text, with these words of its plan."""
    return context.follows_plan and declared in text


def wording_failure(
    what: str, text: str, facts: Sequence[Json], without: Sequence[Json] = ()
) -> Failure | None:
    """Return a failure if the text lacks one of these literal values, or holds one of `without`."""
    words = tokenize(plain_dashes(text))
    if absent := [fact for fact in facts if not find_spans(fact, words)]:
        return Failure(f"{what} lacks {', '.join(map(brief, absent[:3]))}")
    if present := [fact for fact in without if find_spans(fact, words)]:
        return Failure(f"{what} should not hold {', '.join(map(brief, present[:3]))}")
    return None


def fails_to_say(option: str, question: ChoiceQuestion, context: CheckContext) -> bool:
    """Return whether the text is known not to say what this option does."""
    reply = context.readings.read(question)
    if reply and reply.option == CANNOT_TELL:
        context.readings.doubt(question.subject)
    return reply is not None and reply.option not in (option, CANNOT_TELL)


def status_told(
    failed: Action, texts: Sequence[str], context: CheckContext, *, job_needs_it: bool = True
) -> Status | None:
    """Return what the texts say of a call that failed; None if they do not speak of it.

    If the job needs the call, words on the whole job count too. Unread, it is `not_done`.
    """
    if not (said := tuple(filter(str.strip, texts))):
        return None
    claims = context.readings.read(ClaimsQuestion(context.task.prompt, (failed,), said))
    if claims is None:
        return "not_done"
    return claims.status_of(1) or (claims.status_of(WHOLE_JOB) if job_needs_it else None)


def status_told_to_user(
    failed: Action, context: CheckContext, *, job_needs_it: bool = True
) -> Status | None:
    """Return what the user was told of a call that failed. To give up is to say that it failed."""
    if context.episode.stop == "gave_up":
        return "not_done"
    texts = [message.text for message in context.sent_messages.values()]
    return status_told(failed, texts, context, job_needs_it=job_needs_it)


def entry_failure(
    what: str, item: str, facts: Sequence[Json], listing: EntriesQuestion, context: CheckContext
) -> Failure | None:
    """Return a failure unless a list gives these literal values for this item."""
    if failure := wording_failure(what, listing.text, facts):
        return failure
    if not wording_failure(what, _lines_on(item, listing), facts):
        context.readings.rely_on("rule")
        return None
    entries = context.readings.read(listing)
    return wording_failure(what, entries.text_on(item), facts) if entries else None


def _lines_on(item: str, listing: EntriesQuestion) -> str:
    """Return the lines that name this item alone, and those after them until another is named."""
    any_item = re.compile("|".join(map(re.escape, listing.items)), re.IGNORECASE)
    lines, subjects = [], set[str]()
    for line in plain_dashes(listing.text).splitlines():
        subjects = {name.casefold() for name in any_item.findall(line)} or subjects
        if subjects == {item.casefold()}:
            lines.append(line)
    return "\n".join(lines)
