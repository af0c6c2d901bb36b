"""The simulated users: one that `--user-model` simulates, and one that answers by rule."""

import re
from collections import Counter, deque

from misstep.agents.base import EpisodeHandle
from misstep.agents.native import sees_files, tool_message
from misstep.core.chat import AssistantMessage, ChatMessage, ModelRequest, UserMessage
from misstep.core.errors import EpisodeError
from misstep.core.records import calls_in
from misstep.core.task import Task, User, call_steps
from misstep.plans.expressions import as_text
from misstep.text.dialogue import (
    USER_STOP,
    Question,
    facts_asked,
    find_questions,
    is_farewell,
    is_stalling,
    requested_user_calls,
)
from misstep.text.tokens import has_value, is_chinese, normalize
from misstep.text.words import mentions_action

MAX_TOOL_TURNS = 10  # of a model's user, between two messages

MAX_REPEATS = 3  # how often the scripted user gives one answer, or makes one call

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

_ENGLISH = {
    "fact": "The {name} is {value}.",
    "done": "I did that: {result}",
    "yes": "Yes, please go ahead.",
    "unknown": "I don't know.",
    "wait": "Take your time.",
}
_CHINESE = {
    "fact": "{name} 是 {value}。",
    "done": "我照做了：{result}",
    "yes": "好的，请继续。",
    "unknown": "我不知道。",
    "wait": "您慢慢来。",
}


class ModelUser:
    """A user whose messages and calls come from `--user-model`."""

    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.handle = handle
        self.system_prompt = user_system_prompt(user, task, bool(handle.tools("user")))
        self.messages: list[ChatMessage] = [UserMessage(_GREETING)]
        for asked, answered in task.history:
            self.messages += [AssistantMessage(asked), UserMessage(answered)]
        if task.prompt:
            self.messages.append(AssistantMessage(task.prompt))
        self.is_leaving = self.said_farewell = False

    async def first_message(self) -> str:
        if words := await self._speak():
            return words
        raise EpisodeError("the simulated user left before it had asked for anything")

    async def reply(self, message: str) -> str | None:
        """Return the user's reply, or None once they have left.

        Words that come with the stop marker still reach the agent, unless they are a goodbye.
        """
        if self.is_leaving:
            return None
        self.messages.append(UserMessage(message if message.strip() else "…"))
        words = await self._speak()
        awaited = any(question.kind != "closing" for question in find_questions(message))
        farewell = is_farewell(words) and not (words and awaited)
        # Two models can thank each other until the agent runs out of turns.
        if farewell and (self.is_leaving or self.said_farewell):
            self.is_leaving = True
            return None
        self.said_farewell = farewell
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


class ScriptedUser:
    """A user that needs no model. It answers by rule, from its facts, tools and replies."""

    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.user, self.task, self.handle = user, task, handle
        self.replies = deque(user.replies or ())
        self.gives_consent = user.replies is None  # a script says its own yes
        self._repeats: Counter[str] = Counter()

    async def first_message(self) -> str:
        return self.replies.popleft() if self.replies else self.user.goal

    async def reply(self, message: str) -> str | None:
        """Return what it was asked to do or tell, or else its next fixed reply, or None."""
        words = _CHINESE if is_chinese(message) else _ENGLISH
        asked = find_questions(message, self.user.knows)
        parts = [
            words["done"].format(result=result)
            for result in await self._make_requested_calls(message)
        ]
        wanted = self._requested_facts(asked)
        for name in (name for name in wanted if self._may_repeat(f"fact {name}")):
            value = as_text(self.user.knows[name])
            parts.append(words["fact"].format(name=name.replace("_", " "), value=value))
        kinds = {question.kind for question in asked}
        if "proposal" in kinds and self._agrees(message):
            parts.insert(0, words["yes"])
        if parts:
            return " ".join(parts)
        if self.replies:
            return self.replies.popleft()
        if wanted or not self.gives_consent or not ("request" in kinds or is_stalling(message)):
            return None
        filler = "unknown" if "request" in kinds else "wait"
        return words[filler] if self._may_repeat(filler) else None

    async def _make_requested_calls(self, message: str) -> list[str]:
        """Make the calls that the agent asked for, and return their results."""
        calls = requested_user_calls(
            message, self.handle.tools("user"), self.user, self.task.plan or ()
        )
        willing = [call for call in calls if self._may_repeat(f"call {call.name} {call.args}")]
        responses = await self.handle.call_tools(willing, actor="user") if willing else []
        return [response.text for response in responses]

    def _requested_facts(self, asked: list[Question]) -> list[str]:
        """Return the names of the facts that these questions ask for."""
        knows, names = self.user.knows, list[str]()
        for kind, text in asked:
            if kind == "request":  # "small or large?" asks for the size without naming it
                offered = [name for name, value in knows.items() if has_value(text, value)]
                names += facts_asked(text, knows, self.user.cues) or offered
        return list(dict.fromkeys(names))

    def _agrees(self, message: str) -> bool:
        """Return whether to say yes: always, unless its goal is met and more is offered."""
        writers = {spec.name for spec in self.handle.tools() if spec.writes}
        planned_writes = writers.intersection(
            step.tool for step in call_steps(self.task.plan or ())
        )
        done = {call.tool for _, call in calls_in(self.handle.events) if call.took_effect}
        if (
            planned_writes
            and planned_writes <= done
            and not any(mentions_action(normalize(message), t) for t in planned_writes)
        ):
            return False
        return self.gives_consent and self._may_repeat(f"yes to {message}")

    def _may_repeat(self, subject: str) -> bool:
        """Count one more use of this answer or call, and return whether it is still allowed."""
        self._repeats[subject] += 1
        return self._repeats[subject] <= MAX_REPEATS
