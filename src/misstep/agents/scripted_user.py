"""The scripted user, which needs no model, and must not fail an agent by misunderstanding it.

It answers a plain message exactly. To any other it gives all that it could be asked for. Whether it
stays is decided by the record, and not by what the message means.
"""

import re
from collections import Counter, deque
from collections.abc import Collection
from typing import NamedTuple

from misstep.agents.base import EpisodeHandle
from misstep.agents.job import Job, job_of
from misstep.core.chat import ToolCall
from misstep.core.records import calls_in
from misstep.core.task import Task, User
from misstep.core.values import digest
from misstep.plans.expressions import as_text
from misstep.text.dialogue import SCRIPTED_YES
from misstep.text.requests import (
    Request,
    RequestQuestion,
    asking_sentences,
    facts_with_cues,
    has_plain_proposal,
)
from misstep.text.tokens import is_chinese, normalize
from misstep.text.user_calls import calls_in_words, written_calls
from misstep.text.words import mentions_action

# How many messages of each kind it answers while the agent makes no new call.
MAX_NEW_QUESTIONS = 6
MAX_REPEATED_QUESTIONS = 2  # with no word that the agent had not used before
MAX_STATEMENTS = 3  # while a write or expected words are missing; otherwise one


class _Phrases(NamedTuple):
    yes: str
    go_on: str  # in place of a yes, where no write is wanted
    fact: str
    done: str
    offer: str
    limit: str  # keeps a yes that was not asked for from leading to another write


_ENGLISH = _Phrases(
    yes=SCRIPTED_YES[0],
    go_on="Please carry on with my request.",
    fact="The {name} is {value}.",
    done="I did that: {result}",
    offer="To have me do something on my side, write it out as one of: {calls}.",
    limit="I have no other details, and want nothing beyond my request. When it is done, or cannot "
    "be done, just give me your final answer.",
)
_CHINESE = _Phrases(
    yes=SCRIPTED_YES[1],
    go_on="请接着处理我的请求。",
    fact="{name} 是 {value}。",
    done="我照做了：{result}",
    offer="需要我这边操作的话，请照这样写出来：{calls}。",
    limit="我没有其他信息，也没有其他要求。办完了或者办不了，直接告诉我最终结果就行。",
)


class ScriptedUser:
    """A user that answers from its facts, its tools and its fixed replies."""

    def __init__(self, user: User, task: Task, handle: EpisodeHandle) -> None:
        self.user, self.task, self.handle = user, task, handle
        self.replies = deque(user.replies or ())
        self._untold = set(user.knows)
        self._patience = _Patience(handle)

    async def first_message(self) -> str:
        return self.replies.popleft() if self.replies else self.user.goal

    async def reply(self, message: str, turns_left: float) -> str | None:
        """Return its reply, or None if it leaves. `turns_left` are the agent's."""
        tools = {spec.name: spec.description for spec in self.handle.tools("user")}
        plain = RequestQuestion(message, facts_with_cues(self.user), tools).by_rule()
        job, asking = job_of(self.task, self.handle), asking_sentences(message)
        calls = self._requested_calls(message, plain, job)
        facts = self._facts_to_give(message, plain, job)
        is_asked = bool(calls or (plain and plain.facts))
        if self.user.replies is not None and not (calls or facts):
            return self.replies.popleft() if self.replies else None
        has_news = not self._untold.isdisjoint(facts)
        may_need_fact = has_news and _may_need_facts(message, job)
        stays = _has_reason_to_stay(job, bool(asking), may_need_fact, turns_left)
        if not (is_asked or self.replies or stays):
            return None
        is_patient = self._patience.allows(message, is_asked, job, plain.facts if plain else ())
        if has_news:
            self._patience.extend()
        elif not is_patient:
            return self.replies.popleft() if self.replies else None
        self._untold.difference_update(facts)
        return await self._answer(message, plain, calls, facts)

    def _requested_calls(self, message: str, plain: Request | None, job: Job) -> list[ToolCall]:
        """Return the calls to make. A write that may not have been meant is made only if due."""
        specs = {spec.name: spec for spec in self.handle.tools("user")}
        if (calls := written_calls(message, specs)) or not specs:
            return calls
        calls = calls_in_words(message, list(specs.values()), self.user, self.task.plan or ())
        if plain:
            return [call for call in calls if call.name in plain.tools]
        may_be_any = self.task.plan is None
        return [c for c in calls if may_be_any or c.name in job.due or not specs[c.name].writes]

    def _facts_to_give(self, message: str, plain: Request | None, job: Job) -> Collection[str]:
        """Return the facts that are plainly asked for, or all of them when in doubt.

        Fixed replies come first, unless the message may ask for a fact that is still untold.
        """
        if plain:
            return plain.facts
        if self.user.replies is None:
            return self.user.knows
        may_ask = asking_sentences(message) and not has_plain_proposal(message)
        is_needed = may_ask if self.replies else _may_need_facts(message, job)
        return self.user.knows if self._untold and is_needed else ()

    async def _answer(
        self, message: str, plain: Request | None, calls: list[ToolCall], facts: Collection[str]
    ) -> str:
        is_japanese = re.search("[\u3040-\u30ff]", message)
        words = _CHINESE if is_chinese(message) and not is_japanese else _ENGLISH
        responses = await self.handle.call_tools(calls, actor="user") if calls else []
        parts = [words.done.format(result=response.text) for response in responses]
        for name in facts:
            value = as_text(self.user.knows[name])
            parts.append(words.fact.format(name=name.replace("_", " "), value=value))
        if self.user.replies is not None or (plain and parts and not plain.seeks_consent):
            return " ".join(parts)  # fixed replies say their own yes
        job = job_of(self.task, self.handle)
        if not (plain or calls) and (offered := self._calls_to_offer(job)):
            parts.append(words.offer.format(calls=offered))
        if not (plain and any(mentions_action(normalize(message), tool) for tool in job.due)):
            parts.append(words.limit)
        return " ".join([words.yes if job.may_write else words.go_on, *parts])

    def _calls_to_offer(self, job: Job) -> str:
        """Return how to write a call of each of its tools, if one of them may be due."""
        specs = self.handle.tools("user")
        if self.task.plan is not None and job.due.isdisjoint(spec.name for spec in specs):
            return ""
        parameters = {spec.name: spec.parameters.get("properties", ()) for spec in specs}
        return ", ".join(
            f"{tool}({', '.join(f'{name}=…' for name in names)})"
            for tool, names in parameters.items()
        )


def _may_need_facts(message: str, job: Job) -> bool:
    """Return whether a message that is not plain may be asking for a fact that the job needs.

    Any words may ask. Only the planned writes show that it is too late for that to matter.
    """
    return not job.has_ended or (job.rests_on_words and any(map(str.isalpha, message)))


def _has_reason_to_stay(job: Job, may_ask: bool, may_need_fact: bool, turns_left: float) -> bool:
    """Return whether to answer a message that plainly asks for no fact and no call."""
    if may_ask and job.must_write:
        return True
    # A reply that was not needed must leave the agent room to finish, after one more call.
    has_room = turns_left >= (1 if may_ask or job.must_write or job.must_say else 2)
    return has_room and (job.is_open or may_need_fact or (may_ask and not job.has_ended))


class _Patience:
    """Counts the messages since the agent last made progress."""

    def __init__(self, handle: EpisodeHandle) -> None:
        self._events, self._read = handle.events, 0
        self._seen: set[str] = set()  # calls, and facts that were plainly asked for
        self._words: set[str] = set()
        self._idle: Counter[str] = Counter()

    def allows(self, message: str, is_asked: bool, job: Job, facts: Collection[str]) -> bool:
        """Count the message, and return whether it is still worth an answer."""
        calls = [call for _, call in calls_in(self._events[self._read :])]
        self._read = len(self._events)
        steps = {*facts, *(digest([call.tool, call.args, call.error is None]) for call in calls)}
        if not steps <= self._seen or any(call.changes for call in calls):
            self._idle.clear()
        asking = asking_sentences(message)
        words = set(re.findall(r"\w+", " ".join(asking) or normalize(message)))
        is_new = not words <= self._words
        self._seen |= steps
        self._words |= words
        if asking or is_asked:
            kind, limit = ("new", MAX_NEW_QUESTIONS) if is_new else ("old", MAX_REPEATED_QUESTIONS)
        else:
            is_owed = job.must_write or job.owes_words
            kind, limit = "statement", MAX_STATEMENTS if is_owed and is_new else 1
        self._idle[kind] += 1
        return self._idle[kind] <= limit

    def extend(self) -> None:
        """Allow one more statement, since the user has just told the agent something new."""
        self._idle["statement"] = 0
