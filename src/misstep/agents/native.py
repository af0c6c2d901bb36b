"""The default agent: the provider's own tool calling, in a plain loop.

The other built-in agents and the simulated user show results to their models with its helpers.
"""

from collections.abc import Sequence

from misstep.agents.base import EpisodeHandle
from misstep.core.chat import (
    AssistantMessage,
    ChatMessage,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from misstep.core.records import Actor, Attachment, Event, Message, Turn, turns
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.world import Response
from misstep.worlds.file_types import MAX_SHOWN_BYTES, VIEWABLE_TYPES, AttachOptions


async def run_native(handle: EpisodeHandle, _task: Task) -> None:
    """Ask the model, and run its calls or pass on its words, until the user has no reply."""
    attach = sees_files(handle.settings)
    messages = as_messages(handle.events, attach)
    while True:
        reply = await handle.generate(handle.request(messages))
        messages.append(reply)
        if reply.calls:
            responses = await handle.call_tools(reply.calls, aside=reply.text)
            for call, response in zip(reply.calls, responses, strict=True):
                messages.append(tool_message(call, response, attach))
        elif (answer := await handle.say(reply.text)) is not None:
            messages.append(UserMessage(answer))
        else:
            return


def as_messages(events: list[Event], attach: bool = True) -> list[ChatMessage]:
    """Return the conversation so far, for a model that joins it as the agent."""
    messages: list[ChatMessage] = []
    for turn in turns(events):
        first = turn.first
        if first.actor == "agent" and turn.calls:
            messages += _call_messages(turn, len(messages), attach)
        elif not isinstance(first, Message) or first.aside:
            continue
        elif first.actor == "agent":
            messages.append(AssistantMessage(first.text))
        else:
            messages.append(user_message(first.text, first.attachments, attach))
    return messages


def _call_messages(turn: Turn, position: int, attach: bool) -> list[ChatMessage]:
    """Return a past turn's calls and their results. `position` numbers calls that have no id."""
    results = [
        tool_message(
            ToolCall(call.tool, call.args, call.id or f"past{number:05}"),
            Response(call.result or "", call.error, attachments=call.attachments),
            attach,
        )
        for number, call in enumerate(turn.calls, position)
    ]
    return [AssistantMessage(turn.text, tuple(result.call for result in results)), *results]


def sees_files(settings: Settings, actor: Actor = "agent") -> bool:
    """Return whether the actor's model is sent files. The embedded model reads only text."""
    model = settings.model if actor == "agent" else settings.user_model
    return AttachOptions.of(settings.options).applies_to(model)


def user_message(text: str, files: Sequence[Attachment], attach: bool) -> UserMessage:
    """Return a user's message, with its files if `attach` is set."""
    return UserMessage(*_split_attachments(text, files, attach))


def tool_message(call: ToolCall, response: Response, attach: bool) -> ToolMessage:
    """Return a call's result as a tool message, with its files if `attach` is set."""
    text, files = _split_attachments(response.text, response.attachments, attach)
    return ToolMessage(call, text, response.error is not None, files)


def observation_message(text: str, files: Sequence[Attachment], attach: bool) -> UserMessage:
    """Return a call's result as a user's message, for a model without tool calling."""
    return user_message(f"Observation: {text}", files, attach)


def _split_attachments(
    text: str, files: Sequence[Attachment], attach: bool
) -> tuple[str, tuple[Attachment, ...]]:
    """Return the text, with a line for each file that cannot be sent, and those that can."""
    lines, sent, room = [text], [], MAX_SHOWN_BYTES
    for file in (file for file in files if not file.collected):
        if attach and file.media_type in VIEWABLE_TYPES and len(file.data) <= room:
            sent.append(file)
            room -= len(file.data)
        else:
            lines.append(f"[Not shown: {file.name}, {file.media_type}, {len(file.data):,} bytes]")
    return "\n".join(lines), tuple(sent)
