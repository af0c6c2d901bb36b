"""The user that `--user-model` simulates. `scripted_user` has the one that needs no model."""

import re

from misstep.agents.base import EpisodeHandle
from misstep.agents.job import job_of
from misstep.agents.native import sees_files, tool_message
from misstep.core.chat import AssistantMessage, ChatMessage, ModelRequest, UserMessage
from misstep.core.errors import EpisodeError
from misstep.core.records import calls_in
from misstep.core.task import Task, User
from misstep.plans.expressions import as_text
from misstep.text.dialogue import USER_STOP, is_farewell
from misstep.text.requests import asking_sentences

MAX_TOOL_TURNS = 10  # of a model's user, between two messages
MAX_FAREWELLS = 3  # in a row, that reach an agent whose job is still open


_ROLE_PROMPT = """\
You play a person who is chatting with an assistant to get something done. You are the one who \
needs help: never offer help, and never speak for the assistant. Write only that person's next \
message, in a sentence or two, in the language of the chat."""
_FACTS_PROMPT = "What you know. Give each of these only when the assistant asks for it:"
_TOOLS_PROMPT = """\
Your tools are things that you can do on your own side. Use one only when the assistant asks you \
to, then say what happened."""
_RULES_PROMPT = f"""\
Make nothing up: if you are asked for something that is not written here, say that you don't know.
If the assistant asks for your go-ahead, answer, and stay until it has acted.
When it says that all you wanted is done, or that it cannot be done, write {USER_STOP}"""

_GREETING = "Hello. What can I do for you?"
_STOP_MARKER = re.compile(r"#{2,}\s*STOP\s*#{2,}", re.IGNORECASE)


class ModelUser:
    """A user whose messages and calls come from `--user-model`."""

    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.task, self.handle = task, handle
        self.system_prompt = user_system_prompt(user, task, bool(handle.tools("user")))
        self.messages: list[ChatMessage] = [UserMessage(_GREETING)]
        for asked, answered in task.history:
            self.messages += [AssistantMessage(asked), UserMessage(answered)]
        if task.prompt:
            self.messages.append(AssistantMessage(task.prompt))
        self.is_leaving = False
        self._farewells = self._calls = 0

    async def first_message(self) -> str:
        if words := await self._speak():
            return words
        raise EpisodeError("the simulated user left before it had asked for anything")

    async def reply(self, message: str, turns_left: float) -> str | None:
        """Return the user's reply, or None once they have left. `turns_left` are the agent's.

        Words that come with the stop marker still reach the agent. So do mere thanks, which may be
        a yes, unless nothing is left to do or to answer.
        """
        job, may_ask = job_of(self.task, self.handle), bool(asking_sentences(message))
        if self.is_leaving or (turns_left < 1 and not job.must_write):
            return None
        self.messages.append(UserMessage(message if message.strip() else "…"))
        words = await self._speak()
        calls = sum(1 for _ in calls_in(self.handle.events))
        if not is_farewell(words) or calls > self._calls:
            self._farewells, self._calls = 0, calls
        self._farewells += is_farewell(words)
        # Two models can thank each other until the agent runs out of turns.
        if job.due or (may_ask and not job.has_ended):
            allowed = MAX_FAREWELLS
        else:
            allowed = 0 if self.is_leaving else 1
        if not words or self._farewells > allowed:
            self.is_leaving = True
            return None
        return words

    async def _speak(self) -> str:
        """Return the user's next words, after any calls that it makes first."""
        handle = self.handle
        for _ in range(MAX_TOOL_TURNS):
            request = ModelRequest(
                self.system_prompt,
                self.messages,
                handle.tools("user"),
                sample=handle.sample,
                usable=_has_content,
            )
            reply = await handle.generate(request, "user")
            if not _has_content(reply):
                raise EpisodeError("the simulated user's model gave an empty reply")
            self.messages.append(reply)
            if not reply.calls:
                words, markers = _STOP_MARKER.subn("", reply.text)
                self.is_leaving = markers > 0
                return words.strip()
            responses = await handle.call_tools(reply.calls, reply.text, "user")
            for call, response in zip(reply.calls, responses, strict=True):
                self.messages.append(
                    tool_message(call, response, sees_files(handle.settings, "user"))
                )
        raise EpisodeError(
            f"the simulated user used its tools {MAX_TOOL_TURNS} times without a word"
        )


def user_system_prompt(user: User, task: Task, has_tools: bool) -> str:
    """Return the system prompt that tells a model which user to simulate."""
    facts = [f"- {name}: {as_text(value)}" for name, value in user.knows.items()]
    parts = [
        _ROLE_PROMPT,
        user.persona and f"Who you are: {user.persona}",
        f"What you want: {user.goal or task.prompt}",
        "\n".join([_FACTS_PROMPT, *facts]) if facts else "",
        _TOOLS_PROMPT if has_tools else "",
        _RULES_PROMPT,
    ]
    return "\n\n".join(filter(None, parts))


def _has_content(reply: AssistantMessage) -> bool:
    return bool(reply.calls or reply.text.strip())
