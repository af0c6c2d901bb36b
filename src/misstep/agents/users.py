"""The simulated users: one that a model plays, and one that answers by rule."""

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

MAX_TOOL_TURNS = 10  # between two things that it says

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

MAX_REPEATS = 3  # how often it will give one answer, or make one call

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


def user_system_prompt(user: User, task: Task, has_tools: bool) -> str:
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


class ModelUser:
    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.handle = handle
        self.briefing = user_system_prompt(user, task, bool(handle.tools("user")))
        self.turns: list[ChatMessage] = [UserMessage(_GREETING)]
        for asked, answered in task.history:
            self.turns += [AssistantMessage(asked), UserMessage(answered)]
        if task.prompt:
            self.turns.append(AssistantMessage(task.prompt))
        self.leaving = self.said_farewell = False

    async def first_message(self) -> str:
        if words := await self._speak():
            return words
        raise EpisodeError("the simulated user left before it had asked for anything")

    async def reply(self, heard: str) -> str | None:
        """Words that come with the leaving marker reach the agent, unless they are a goodbye."""
        if self.leaving:
            return None
        self.turns.append(UserMessage(heard if heard.strip() else "…"))
        words = await self._speak()
        awaited = any(question.kind != "closing" for question in find_questions(heard))
        farewell = is_farewell(words) and not (words and awaited)
        # Two models can thank each other until the agent runs out of turns.
        if farewell and (self.leaving or self.said_farewell):
            self.leaving = True
            return None
        self.said_farewell = farewell
        return words

    async def _speak(self) -> str:
        handle = self.handle
        for _ in range(MAX_TOOL_TURNS):
            request = ModelRequest(
                self.briefing,
                self.turns,
                handle.tools("user"),
                sample=handle.sample,
                usable=_has_content,
            )
            reply = await handle.generate(request, "user")
            if not _has_content(reply):
                raise EpisodeError("the simulated user's model gave an empty reply")
            self.turns.append(reply)
            if not reply.calls:
                words, markers = _STOP_MARKER.subn("", reply.text)
                self.leaving = markers > 0
                return words.strip()
            responses = await handle.call_tools(reply.calls, reply.text, "user")
            for call, response in zip(reply.calls, responses, strict=True):
                self.turns.append(tool_message(call, response, sees_files(handle.settings, "user")))
        raise EpisodeError(
            f"the simulated user used its tools {MAX_TOOL_TURNS} times without a word"
        )


def _has_content(reply: AssistantMessage) -> bool:
    return bool(reply.calls or reply.text.strip())


class ScriptedUser:
    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.user, self.task, self.handle = user, task, handle
        self.replies = deque(user.replies or ())
        self.agreeable = user.replies is None  # a script says its own yes
        self.times: Counter[str] = Counter()

    async def first_message(self) -> str:
        return self.replies.popleft() if self.replies else self.user.goal

    async def reply(self, heard: str) -> str | None:
        """What it was asked to do or to tell; or else its next reply; None if it has nothing."""
        words = _CHINESE if is_chinese(heard) else _ENGLISH
        asked = find_questions(heard, self.user.knows)
        parts = [words["done"].format(result=result) for result in await self._act(heard)]
        wanted = self._facts(asked)
        for name in (name for name in wanted if self._patient(f"fact {name}")):
            value = as_text(self.user.knows[name])
            parts.append(words["fact"].format(name=name.replace("_", " "), value=value))
        kinds = {question.kind for question in asked}
        if "proposal" in kinds and self._agrees(heard):
            parts.insert(0, words["yes"])
        if parts:
            return " ".join(parts)
        if self.replies:
            return self.replies.popleft()
        if wanted or not self.agreeable or not ("request" in kinds or is_stalling(heard)):
            return None
        filler = "unknown" if "request" in kinds else "wait"
        return words[filler] if self._patient(filler) else None

    async def _act(self, heard: str) -> list[str]:
        calls = requested_user_calls(
            heard, self.handle.tools("user"), self.user, self.task.plan or ()
        )
        willing = [call for call in calls if self._patient(f"call {call.name} {call.args}")]
        responses = await self.handle.call_tools(willing, actor="user") if willing else []
        return [response.text for response in responses]

    def _facts(self, asked: list[Question]) -> list[str]:
        knows, names = self.user.knows, list[str]()
        for kind, text in asked:
            if kind == "request":  # "small or large?" asks for the size without naming it
                offered = [name for name, value in knows.items() if has_value(text, value)]
                names += facts_asked(text, knows, self.user.cues) or offered
        return list(dict.fromkeys(names))

    def _agrees(self, heard: str) -> bool:
        """It says yes to anything, until its errand is done and it is offered something else."""
        writers = {spec.name for spec in self.handle.tools() if spec.writes}
        errand = writers.intersection(step.tool for step in call_steps(self.task.plan or ()))
        done = {call.tool for _, call in calls_in(self.handle.events) if call.took_effect}
        if (
            errand
            and errand <= done
            and not any(mentions_action(normalize(heard), t) for t in errand)
        ):
            return False
        return self.agreeable and self._patient(f"yes to {heard}")

    def _patient(self, matter: str) -> bool:
        self.times[matter] += 1
        return self.times[matter] <= MAX_REPEATS
