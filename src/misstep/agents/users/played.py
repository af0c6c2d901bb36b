"""The user that `--user-model` plays."""

import re

from misstep.agents.results import sees_files, tool_reply
from misstep.agents.stage import Stage
from misstep.core.chat import Reply, Request, Said, Turn
from misstep.core.dialogue import LEAVES, is_farewell, questions
from misstep.core.errors import Errored
from misstep.core.expressions import as_text
from misstep.core.tasks import Task, User

MOST_TOOL_TURNS = 10  # between two things that it says

_ROLE = """\
You play a person who is chatting with an assistant to get something done. You are the one who \
needs help: never offer help, and never speak for the assistant. Write only that person's next \
message, in a sentence or two, in the language of the chat."""
_FACTS = "What you know. Give each of these only when the assistant asks for it:"
_TOOLS = """\
Your tools are things that you can do on your own side. Use one only when the assistant asks you \
to, then say what happened."""
_MANNERS = f"""\
Make nothing up: if you are asked for something that is not written here, say that you don't know.
If the assistant asks for your go-ahead, answer, and stay until it has acted.
When it says that all you wanted is done, or that it cannot be done, write {LEAVES}"""

_GREETING = "Hello. What can I do for you?"
_LEAVING = re.compile(r"#{2,}\s*STOP\s*#{2,}", re.IGNORECASE)


def briefing(user: User, task: Task, has_tools: bool) -> str:
    facts = [f"- {name}: {as_text(value)}" for name, value in user.knows.items()]
    parts = [
        _ROLE,
        user.persona and f"Who you are: {user.persona}",
        f"What you want: {user.goal or task.prompt}",
        "\n".join([_FACTS, *facts]) if facts else "",
        _TOOLS if has_tools else "",
        _MANNERS,
    ]
    return "\n\n".join(filter(None, parts))


class PlayedUser:
    def __init__(self, user: User, task: Task, stage: Stage) -> None:
        self.stage = stage
        self.briefing = briefing(user, task, bool(stage.tools("user")))
        self.turns: list[Turn] = [Said(_GREETING)]
        for asked, answered in task.history:
            self.turns += [Reply(asked), Said(answered)]
        if task.prompt:
            self.turns.append(Reply(task.prompt))
        self.leaving = self.said_farewell = False

    async def opening(self) -> str:
        if words := await self._speak():
            return words
        raise Errored("the simulated user left before it had asked for anything")

    async def answer(self, heard: str) -> str | None:
        """Words that come with the leaving marker reach the agent, unless they are a goodbye."""
        if self.leaving:
            return None
        self.turns.append(Said(heard if heard.strip() else "…"))
        words = await self._speak()
        awaited = any(question.kind != "closing" for question in questions(heard))
        farewell = is_farewell(words) and not (words and awaited)
        # Two models can thank each other until the agent runs out of turns.
        if farewell and (self.leaving or self.said_farewell):
            self.leaving = True
            return None
        self.said_farewell = farewell
        return words

    async def _speak(self) -> str:
        stage = self.stage
        for _ in range(MOST_TOOL_TURNS):
            request = Request(
                self.briefing,
                self.turns,
                stage.tools("user"),
                sample=stage.sample,
                usable=_is_a_turn,
            )
            reply = await stage.think(request, "user")
            if not _is_a_turn(reply):
                raise Errored("the simulated user's model gave an empty reply")
            self.turns.append(reply)
            if not reply.calls:
                words, markers = _LEAVING.subn("", reply.text)
                self.leaving = markers > 0
                return words.strip()
            responses = await stage.perform(reply.calls, reply.text, "user")
            for call, response in zip(reply.calls, responses, strict=True):
                self.turns.append(tool_reply(call, response, sees_files(stage.settings, "user")))
        raise Errored(f"the simulated user used its tools {MOST_TOOL_TURNS} times without a word")


def _is_a_turn(reply: Reply) -> bool:
    return bool(reply.calls or reply.text.strip())
