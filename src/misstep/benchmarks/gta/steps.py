"""`gta/atomic`, step by step: the agent sees the reference so far, and takes the next step."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.gta.answers import ALIKE, answer_score, passes_strictly
from misstep.benchmarks.gta.atomic import Atomic, plan_of, wrong_answer
from misstep.benchmarks.gta.base import add_tool_sr
from misstep.benchmarks.gta.data import Aliases, Function, Turn
from misstep.core.chat import Models, ToolCall
from misstep.core.errors import InputError
from misstep.core.records import NO_FAULT, Actor, Call, Episode, Event, Message, Misstep
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import JsonObject, brief, call_text, digest
from misstep.core.world import Response, World, failed, returned
from misstep.diagnosis.calls import by_agent
from misstep.episodes.scene import Scene, Setup
from misstep.episodes.suite import Fingerprint, States
from misstep.grading.evidence import Evidence, Grade
from misstep.suites.published.grades import add_share, failure_of
from misstep.worlds.recorded import RecordedTools

ANSWER_NOW = "Now give your final answer, without calling a tool."


class Step(NamedTuple):
    """A task's `data`."""

    shown: list[Turn]  # the reference, after the request and before this step
    due: Turn
    is_last: bool
    answer: Aliases | list[str] | None  # on the last step only


def _lead_in(step: Step) -> list[Event]:
    events: list[Event] = []
    for turn in step.shown:
        if call := turn.call:
            args = call.arguments or {}
            events.append(Call(actor="agent", tool=call.name, args=args, result="", error=None))
        elif turn.role != "tool":
            events.append(Message(actor="user" if turn.role == "user" else "agent", text=turn.text))
        elif events and isinstance(last := events[-1], Call) and not last.result:
            last.result, last.plain = turn.text, True
    if step.is_last:
        events.append(Message(actor="user", text=ANSWER_NOW))
    return events


class _OneStep(Scene):
    async def open(self) -> None:
        await super().open()
        self.events += _lead_in(self.task.data)

    async def perform(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        await super().perform(calls[:1], aside)
        self.end("finished")

    async def say(self, text: str) -> str | None:
        await super().say(text)
        self.end("finished")


class StepByStep(Atomic):
    max_steps = 1

    @cached_property
    def source(self) -> RecordedTools:  # type: ignore[override]
        return RecordedTools(self.described, digest(self.described), fallback=self._check)

    async def _check(self, tool: str, args: JsonObject) -> Response:
        """No tool runs, and the agent never reads this: its step is over."""
        schema = self.described[tool].parameters
        problems = [f"{name} is missing" for name in schema["required"] if name not in args]
        problems += [f"there is no {name!r}" for name in args if name not in schema["properties"]]
        if problems:
            return failed(f"invalid arguments for {tool}: {problems[0]}", "invalid_arguments")
        return returned("(not run)")

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """For each step's id, its task's, and its place in the dialog."""
        places: dict[str, tuple[str, int]] = {}
        for key, entry in self.entries.items():
            own = [n for n, turn in enumerate(entry.dialogs) if n and turn.role == "assistant"]
            places |= {f"{key}.{number}": (key, place) for number, place in enumerate(own, 1)}
        return places

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        whole = {key: self.fingerprint(entry) for key, entry in self.entries.items()}
        return {
            name: Fingerprint(
                digest([whole[key].setup, self.entries[key].dialogs[:place]]), whole[key].checks
            )
            for name, (key, place) in self._places.items()
        }

    def task(self, task_id: str) -> Task:
        key, place = self._places[task_id]
        dialog, task = self.dialog(key), self.posed(key)
        is_last = all(turn.role != "assistant" for turn in dialog[place + 1 :])
        answer = self.entries[key].answer if is_last else None
        step = Step(dialog[1:place], dialog[place], is_last, answer)
        tags = {**task.tags, "due": "call" if step.due.call else "answer"}
        return replace(task, id=task_id, plan=plan_of([step.due]), data=step, tags=tags)

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if settings.faults not in (None, NO_FAULT):
            raise InputError("step by step, no tool runs, so --faults needs -o mode=end-to-end")
        if "unfamiliar" in settings.options:  # the reference would show the familiar names
            raise InputError("-o unfamiliar needs -o mode=end-to-end")
        entries = {key: self.entries[key] for key, _ in map(self._places.__getitem__, ids)}
        self.check_inputs(entries, needed=self.attaches)
        if any(isinstance(entry.answer, list) for entry in entries.values()):
            self.load_similarity()

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        tools = self.tools_for(task)
        source = self.source  # a wider pool may offer any tool
        if self.settings.pool == "task":
            source = RecordedTools(tools, "", fallback=self._check)
        return source.open(self.start(task, seed), tools=tools)

    def scene(self, setup: Setup) -> Scene:
        return _OneStep(setup)

    async def evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        unplanned = replace(task, plan=None)  # one step is graded by itself, with no route
        evidence = await super().evidence(unplanned, episode, states, settings, models)
        shown = len(_lead_in(task.data))
        evidence.calls = {index: call for index, call in evidence.calls.items() if index > shown}
        return evidence

    async def grade(self, evidence: Evidence) -> Grade:
        step: Step = evidence.task.data
        events, due = evidence.episode.events, step.due.call
        own = events[1 + len(_lead_in(step)) :]
        call = next(iter(evidence.calls.values()), None)
        text = "".join(e.text for e in own if isinstance(e, Message) and not e.aside).strip()
        answered = bool(text) and not call and not due
        score = 0.0
        if answered and step.answer:
            score = await answer_score(text, step.answer, self.similarity)
        at = len(events) - 1
        if due:
            misstep = _call_misstep(at, due, call)
        else:
            misstep = _answer_misstep(at, step, call, text, score)
        is_strict = misstep is None
        if answered and step.answer:
            is_strict = passes_strictly(text, step.answer, score)
        grade = Grade({"step": failure_of(misstep) if misstep else None})
        grade.metrics = {
            "strict_success": float(is_strict),
            "gta.aligned_steps": float(answered or bool(due and call and call.error is None)),
            "gta.counted_steps": bool(due) + bool(step.answer),
            "calls": len(evidence.calls),  # not those of the reference that it was shown
            "turns": float(bool(own)),
        }
        if due:
            named = call is not None and call.tool == due.name
            exact = named and call is not None and call.args == (due.arguments or {})
            grade.metrics |= {"gta.tool_acc": float(named), "gta.arg_acc": float(exact)}
        add_share(grade, "gta.summ_acc", score, bool(step.answer))
        add_tool_sr(grade, evidence.calls.values())
        return grade


def _call_misstep(at: int, due: Function, call: Call | None) -> Misstep | None:
    wanted = call_text(due.name, due.arguments or {}, 200)
    if call is None:
        return by_agent(at, "planning", "missing_call", f"no call was made; {wanted} was due")
    reason = f"{call_text(call.tool, call.args, 200)} was called; {wanted} was due"
    if call.tool != due.name:
        return Misstep(at, "agent", "tool_selection", "wrong_tool", reason, needed=due.name)
    if call.error is not None:
        return by_agent(at, "arguments", call.refusal or "invalid_arguments", call.error)
    is_exact = call.args == (due.arguments or {})
    return None if is_exact else by_agent(at, "arguments", "wrong_value", reason)


def _answer_misstep(
    at: int, step: Step, call: Call | None, text: str, score: float
) -> Misstep | None:
    if call:
        return by_agent(at, "planning", "extra_call", f"{call.tool} was called; an answer was due")
    if not text:
        return by_agent(at, "answer", "wrong_answer", f"no answer; {brief(step.due.text)} was due")
    if step.answer and score < ALIKE:
        return by_agent(at, "answer", "wrong_answer", wrong_answer(text, step.answer, score))
    return None
