"""Between upstream's message lists and the engine's events."""

from collections.abc import Iterator, Sequence

from misstep.benchmarks.tau2.environment import Environment
from misstep.benchmarks.tau2.records import ACTORS, ROLES, RecordedMessage
from misstep.core.records import Call, Event, Message, Usage, Wait, parsed
from misstep.core.values import JsonObject, brief

NOT_RUN = "the call was never run"


def events_of(messages: Sequence[RecordedMessage]) -> tuple[list[Event], str | None]:
    """The events, and what is wrong if calls and results do not pair up."""
    events: list[Event] = []
    waiting: list[Call] = []
    problems, turn = [], 0
    for index, message in enumerate(messages):
        if message.role == "tool":
            if waiting and waiting[0].id == (message.id or ""):
                _answer(waiting.pop(0), message)
            else:
                problems.append(f"message {index} is a result that answers no call before it")
        elif message.role != "system":
            problems += [_unanswered(call) for call in waiting]
            turn += message.role == "assistant"
            events += (own := _events(message, index, turn))
            waiting = [event for event in own if isinstance(event, Call)]
    problems += [_unanswered(call) for call in waiting]
    return events, next(iter(problems), None)


def _events(message: RecordedMessage, index: int, turn: int) -> list[Event]:
    events: list[Event] = [
        Call(
            actor=ACTORS[call.requestor],
            tool=call.name,
            args=call.arguments,
            id=call.id,
            result=None,
            error=NOT_RUN,
        )
        for call in message.tool_calls or ()
    ]
    if message.content or not events:
        actor, text = ACTORS[message.role], message.content or ""
        events.insert(0, Message(actor=actor, text=text, aside=bool(events)))
    for event in events:
        event.source, event.turn = index, turn
    if tokens := message.usage:
        read, written = tokens.prompt_tokens or 0, tokens.completion_tokens or 0
        seconds = message.generation_time_seconds or 0.0
        events[0].usage = Usage(read, written, cost=message.cost, seconds=seconds)
    return events


def _answer(call: Call, message: RecordedMessage) -> None:
    call.result = message.content or ""
    failed = message.error or call.result.startswith("Error: ")  # some writers omit the flag
    call.error = call.result.removeprefix("Error: ") if failed else None
    call.plain = not call.result.startswith(("{", "["))


def _unanswered(call: Call) -> str:
    return f"the call to {call.tool} in message {call.source} has no result"


def replay(events: Sequence[Event], world: Environment) -> str | None:
    """Run the writes again, and note each one's changes. Returns the first result that differs."""
    toolkits = [side.toolkit for side in world.domain.sides]
    differing = None
    for call in events:
        if isinstance(call, Call):
            call.writes = any((tool := kit.tool(call.tool)) and tool.writes for kit in toolkits)
            if call.writes and call.result is not None:
                response = world.execute(call.tool, call.args, call.actor)
                call.changes, call.refusal = response.changes, response.refusal
                if not differing and not _same_result(response.text, call.result):
                    recorded, found = brief(call.result), brief(response.text)
                    differing = f"{call.tool} recorded {recorded}, and now gives {found}"
    return differing


def _same_result(first: str, second: str) -> bool:
    return first == second or parsed(first, False) == parsed(second, False)


def turns_of(events: Sequence[Event]) -> Iterator[list[Message | Call]]:
    """The events of each message that a party sent: its text, its calls, or both."""
    turn: list[Message | Call] = []
    for event in events:
        if not isinstance(event, Wait):
            if turn and not _continues(turn[-1], event):
                yield turn
                turn = []
            turn.append(event)
    if turn:
        yield turn


def _continues(last: Message | Call, event: Message | Call) -> bool:
    together = (last.actor, last.turn, last.source) == (event.actor, event.turn, event.source)
    is_open = isinstance(last, Call) or last.aside
    return together and is_open and isinstance(event, Call) and event.usage is None


def messages_of(events: Sequence[Event]) -> Iterator[JsonObject]:
    """The events as upstream lists them."""
    for turn in turns_of(events):
        first, calls = turn[0], [event for event in turn if isinstance(event, Call)]
        role = ROLES[first.actor]
        made = [
            {"id": call.id, "name": call.tool, "arguments": call.args, "requestor": role}
            for call in calls
        ]
        text = first.text if isinstance(first, Message) else None
        yield {"role": role, "content": text, "tool_calls": made or None, **_spending(first.usage)}
        for call in calls:
            if call.result is not None:
                outcome = {"content": call.result, "error": call.error is not None}
                yield {"role": "tool", "id": call.id, "requestor": role, **outcome}


def _spending(usage: Usage | None) -> JsonObject:
    if usage is None:
        return {}
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    return {"cost": usage.cost, "usage": tokens, "generation_time_seconds": usage.seconds}
