"""The user that needs no model. It answers by rule, from its facts, tools and replies."""

from collections import Counter, deque

from misstep.agents.stage import Stage
from misstep.agents.users.directions import calls_asked_for
from misstep.core.dialogue import Question, facts_asked, is_stalling, questions
from misstep.core.expressions import as_text
from misstep.core.plan import call_steps
from misstep.core.records import calls_in
from misstep.core.tasks import Task, User
from misstep.core.wording import evened, has_value, is_chinese, names_deed

PATIENCE = 3  # how often it will give one answer, or make one call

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


class ScriptedUser:
    def __init__(self, user: User, task: Task, stage: Stage) -> None:
        self.user, self.task, self.stage = user, task, stage
        self.replies = deque(user.replies or ())
        self.agreeable = user.replies is None  # a script says its own yes
        self.times: Counter[str] = Counter()

    async def opening(self) -> str:
        return self.replies.popleft() if self.replies else self.user.goal

    async def answer(self, heard: str) -> str | None:
        """What it was asked to do or to tell; or else its next reply; None if it has nothing."""
        words = _CHINESE if is_chinese(heard) else _ENGLISH
        asked = questions(heard, self.user.knows)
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
        calls = calls_asked_for(heard, self.stage.tools("user"), self.user, self.task.plan or ())
        willing = [call for call in calls if self._patient(f"call {call.name} {call.args}")]
        responses = await self.stage.perform(willing, actor="user") if willing else []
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
        writers = {spec.name for spec in self.stage.tools() if spec.writes}
        errand = writers.intersection(step.tool for step in call_steps(self.task.plan or ()))
        done = {call.tool for _, call in calls_in(self.stage.events) if call.took_effect}
        if errand and errand <= done and not any(names_deed(evened(heard), t) for t in errand):
            return False
        return self.agreeable and self._patient(f"yes to {heard}")

    def _patient(self, matter: str) -> bool:
        self.times[matter] += 1
        return self.times[matter] <= PATIENCE
