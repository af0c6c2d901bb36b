"""The check `answer`: facts of the record first, then rules for plain replies, then the reader."""

from msgspec.structs import replace

from misstep.core.errors import DocumentError, Location
from misstep.core.records import Message
from misstep.core.values import Json, brief
from misstep.grading.context import Check, CheckContext, Failure, ParseContext
from misstep.text.answers import (
    AnswerQuestion,
    Turn,
    answer_cells,
    answer_form,
    as_expected,
    declared_answer,
    said_by_agent,
)
from misstep.text.equality import is_same_value
from misstep.text.plain_answers import is_plainly_right
from misstep.text.questions import Readings
from misstep.text.tokens import token_keys


def final_message(context: CheckContext) -> tuple[int, Message] | None:
    """Return the agent's answer to the prompt, as against its answers in the task's history."""
    return next(
        ((n, m) for n, m in reversed(context.sent_messages.items()) if m.text.strip()), None
    )


def conversation(context: CheckContext) -> tuple[Turn, ...]:
    """Return what the user and the agent said to each other, from the task's prompt on."""
    events = context.episode.events[context.first_event :]
    said = [e for e in events if isinstance(e, Message) and not e.aside and e.text.strip()]
    opening = () if said and said[0].actor == "user" else (("user", context.task.prompt),)
    return (*opening, *((message.actor, message.text) for message in said))


def has_declared_answer(context: CheckContext) -> bool:
    """Return whether the agent was given the answer, and ends by declaring it word for word."""
    declared = declared_answer(context.task.expect["answer"]).strip()
    _, found, rest = f"\n{context.answer.strip()}".rpartition(f"\n{declared}")
    is_whole = not rest or rest.lstrip(" ").startswith(("\nNote: ", "\nAnswer: "))
    return context.follows_plan and bool(found) and is_whole


def answer_problem(context: CheckContext) -> str | None:
    """Return what is wrong with the agent's answer. None if it is right, or there is a doubt."""
    expected, readings = context.task.expect["answer"], context.readings
    if (closing := final_message(context)) is None:
        return f"there is no final answer; it should state {brief(expected)}"
    if closing[1].gave_up:
        return f"the agent gave up; the answer should state {brief(expected)}"
    if has_declared_answer(context):
        return None
    turns = conversation(context)
    is_right = is_plainly_right(expected, turns[0][1], said_by_agent(turns))
    unstated = f"the answer {brief(context.answer)} does not state {brief(expected)}"
    if is_right is not None:
        readings.rely_on("rule")
        return None if is_right else unstated
    question = AnswerQuestion(turns, answer_form(expected))
    if (reply := readings.read(question)) is None:
        return None
    if reply.verdict == "cannot_tell":
        readings.doubt(question.subject)
        return None
    if reply.verdict != "answer":
        return f"{unstated}: it gives {'several' if reply.verdict == 'several' else 'none'}"
    has_fraction = any(type(cell) is float and cell % 1 for cell in answer_cells(expected))
    wanted, given = as_expected(reply, expected)
    if is_same_value(wanted, given, readings, rounding=reply.is_measure or has_fraction):
        return None
    return f"{unstated}: it gives {brief(reply.items[0] if len(reply.items) == 1 else given)}"


def is_answer_right(context: CheckContext) -> bool | None:
    """Return whether the task's `answer` was given, or None if that is unclear. It asks nothing."""
    if "answer" not in context.task.expect:
        return False
    aside = Readings()
    aside.replies = context.readings.replies
    with aside.tracking() as evidence:
        problem = answer_problem(replace(context, readings=aside))
    return False if problem else None if evidence.doubts else True


def _parse_answer(data: Json, _scope: ParseContext, at: Location) -> Json:
    if isinstance(data, str) and not token_keys(data):
        raise DocumentError(at, "answer is blank; give a value, a list of values or a list of rows")
    return data


async def _check_answer(_expected: Json, context: CheckContext) -> Failure | None:
    return Failure(problem) if (problem := answer_problem(context)) else None


ANSWER = Check(_parse_answer, _check_answer)
