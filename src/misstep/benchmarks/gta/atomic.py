"""`gta/atomic`, in its two modes.

Step by step, the agent sees the reference so far, and takes the next step. End to end, it does the
whole task with the user's tools.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from misstep.benchmarks.grades import add_pooled_metric, failure_of, misstep_at_end
from misstep.benchmarks.gta.data import (
    ATOMIC_CATEGORY,
    CATEGORIES,
    IMAGE_MAKERS,
    AnswerAliases,
    AtomicTask,
    GtaCall,
    GtaMessage,
    GtaRelease,
    GtaToolCall,
    input_paths,
    read_entries,
    read_tools,
)
from misstep.benchmarks.gta.scoring import (
    MIN_SIMILARITY,
    TextSimilarity,
    answer_score,
    boxes_overlap,
    image_score,
    passes_strictly,
)
from misstep.benchmarks.gta.suite import GtaSuite, add_tool_success_rate
from misstep.benchmarks.gta.world import BoundTools
from misstep.core.chat import Models, ToolCall
from misstep.core.errors import InputError, unknown
from misstep.core.records import NO_FAULT, Actor, Call, Episode, Event, Message, Misstep
from misstep.core.settings import Settings
from misstep.core.task import CallStep, Plan, Say, Task
from misstep.core.values import JsonObject, brief, digest, format_call
from misstep.core.world import Response, Tools, World, error_response, success_response
from misstep.diagnosis.calls import agent_misstep, call_candidates
from misstep.episodes.orchestrator import EpisodeConfig, Orchestrator
from misstep.episodes.suite import CLEAN_STOPS, EpisodeStates, Fingerprint
from misstep.features.unfamiliar import tool_changes
from misstep.grading.context import CheckContext, Failure, Grade
from misstep.grading.metrics import trajectory_metrics
from misstep.worlds.recorded import RecordedTools

ANSWER_NOW = "Now give your final answer, without calling a tool."


class DialogStep(NamedTuple):
    """One step of a reference dialog, which is a task in this mode. It is the task's `data`."""

    shown: list[GtaMessage]  # the reference, after the request and before this step
    due: GtaMessage
    is_last: bool
    answer: AnswerAliases | list[str] | None  # on the last step only


class AtomicReference(NamedTuple):
    """The reference's calls and answer. It is the task's `data`."""

    calls: list[GtaCall]
    answer: AnswerAliases | list[str] | None


class AtomicSuite(GtaSuite):
    """What the two modes of `gta/atomic` share: the tasks, and their reference dialogs."""

    release = GtaRelease("gta_dataset", "dataset.json")
    instructions = (
        "Answer the user's request, with the tools on offer where they help. Make one call at a "
        "time, and give a tool a file by its path. The user cannot answer questions."
    )

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        self.similarity = TextSimilarity(settings)

    @cached_property
    def tool_specs(self) -> Tools:
        return read_tools(self.folder)

    @cached_property
    def entries(self) -> dict[str, AtomicTask]:
        entries = read_entries(self.folder, self.release.tasks, AtomicTask)
        for key, entry in entries.items():
            for name in entry.tool_names:
                if name not in self.tool_specs:
                    problem = unknown("tool", name, self.tool_specs)
                    raise InputError(f"task {key} does not fit toolmeta.json: {problem}")
        return entries

    def fingerprint(self, entry: AtomicTask) -> Fingerprint:
        tools = [self.tool_specs[name] for name in entry.tool_names]
        setup = [self.instructions, entry.dialogs[0], entry.files, tools]
        return Fingerprint(digest(setup), digest([entry.dialogs, entry.gt_answer]))

    def dialog(self, key: str) -> list[GtaMessage]:
        """Return the reference dialog, with the paths of the task's files made absolute."""
        entry = self.entries[key]
        paths = input_paths(entry, self.folder.root, key)
        return [_with_absolute_paths(turn, paths) for turn in entry.dialogs]

    def base_task(self, key: str) -> Task:
        """Return the task with its tools and tags, but with no plan yet."""
        entry = self.entries[key]
        tags = {"answer": _answer_kind(entry.answer)}
        return replace(self.request(key, entry), tools=entry.tool_names, tags=tags)

    def tools_for(self, task: Task) -> Tools:
        return {name: self.tool_specs[name] for name in task.tools or ()}

    def load_similarity(self) -> None:
        """Load the embedding model now, so that its lack is found before anything is spent."""
        try:
            _ = self.similarity.model
        except InputError as error:
            raise InputError(
                f"some of these tasks are scored by embeddings, but {error}; "
                "-o similarity=MODEL names another model, or a folder"
            ) from None


class StepByStepSuite(AtomicSuite):
    """A task for each step of each reference dialog. No tool runs."""

    max_steps = 1
    unused_options = ("tools", "unbound", "office")

    @cached_property
    def source(self) -> RecordedTools:  # type: ignore[override]
        return RecordedTools(self.tool_specs, digest(self.tool_specs), fallback=self._check)

    async def _check(self, tool: str, args: JsonObject) -> Response:
        """Check a call's argument names. The agent never reads the result: its step is over."""
        schema = self.tool_specs[tool].parameters
        problems = [f"{name} is missing" for name in schema["required"] if name not in args]
        problems += [f"there is no {name!r}" for name in args if name not in schema["properties"]]
        if problems:
            problem = f"invalid arguments for {tool}: {problems[0]}"
            return error_response(problem, "invalid_arguments")
        return success_response("(not run)")

    @cached_property
    def _step_index(self) -> dict[str, tuple[str, int]]:
        """For each step's id: its dialog's id, and its index in that dialog."""
        index: dict[str, tuple[str, int]] = {}
        for key, entry in self.entries.items():
            own = [n for n, turn in enumerate(entry.dialogs) if n and turn.role == "assistant"]
            index |= {f"{key}.{number}": (key, place) for number, place in enumerate(own, 1)}
        return index

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        whole = {key: self.fingerprint(entry) for key, entry in self.entries.items()}
        return {
            name: Fingerprint(
                digest([whole[key].setup, self.entries[key].dialogs[:place]]), whole[key].checks
            )
            for name, (key, place) in self._step_index.items()
        }

    def task(self, task_id: str) -> Task:
        key, place = self._step_index[task_id]
        dialog, task = self.dialog(key), self.base_task(key)
        is_last = all(turn.role != "assistant" for turn in dialog[place + 1 :])
        answer = self.entries[key].answer if is_last else None
        step = DialogStep(dialog[1:place], dialog[place], is_last, answer)
        tags = {**task.tags, "due": "call" if step.due.call else "answer"}
        return replace(task, id=task_id, plan=_plan_of([step.due]), data=step, tags=tags)

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if settings.faults not in (None, NO_FAULT):
            raise InputError("step by step, no tool runs, so --faults needs -o mode=end-to-end")
        if tool_changes(settings):  # the reference would show the familiar names
            raise InputError("-o unfamiliar needs -o mode=end-to-end")
        entries = {key: self.entries[key] for key, _ in map(self._step_index.__getitem__, ids)}
        self.check_inputs(entries, needed=self.attaches)
        if any(isinstance(entry.answer, list) for entry in entries.values()):
            self.load_similarity()

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        tools = self.tools_for(task)
        source = self.source  # a wider pool may offer any tool
        if self.settings.pool == "task":
            source = RecordedTools(tools, "", fallback=self._check)
        return source.open(self.start(task, seed), tools=tools)

    def orchestrator(self, config: EpisodeConfig) -> Orchestrator:
        return _SingleStepOrchestrator(config)

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        unplanned = replace(task, plan=None)  # one step is graded by itself, with no route
        context = await super().check_context(unplanned, episode, states, settings, models)
        shown = len(_shown_events(task.data))
        context.calls = {index: call for index, call in context.calls.items() if index > shown}
        return context

    async def grade(self, context: CheckContext) -> Grade:
        step: DialogStep = context.task.data
        events, due = context.episode.events, step.due.call
        own = events[1 + len(_shown_events(step)) :]
        call = next(iter(context.calls.values()), None)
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
            "calls": len(context.calls),  # not those of the reference that it was shown
            "turns": float(bool(own)),
        }
        if due:
            named = call is not None and call.tool == due.name
            exact = named and call is not None and call.args == (due.arguments or {})
            grade.metrics |= {"gta.tool_acc": float(named), "gta.arg_acc": float(exact)}
        add_pooled_metric(grade, "gta.summ_acc", score, bool(step.answer))
        add_tool_success_rate(grade, context.calls.values())
        return grade


class _SingleStepOrchestrator(Orchestrator):
    """Shows the reference so far, and ends the episode at the agent's first call or answer."""

    async def open(self) -> None:
        await super().open()
        self.events += _shown_events(self.task.data)

    async def call_tools(
        self, calls: Sequence[ToolCall], aside: str = "", actor: Actor = "agent"
    ) -> list[Response]:
        await super().call_tools(calls[:1], aside)
        self.end("finished")

    async def say(self, text: str) -> str | None:
        await super().say(text)
        self.end("finished")


class EndToEndSuite(AtomicSuite):
    """Whole tasks, graded on the answer, or on the calls that made the image."""

    max_steps = 10
    unused_options = ("unbound", "office")

    @cached_property
    def source(self) -> BoundTools:  # type: ignore[override]
        return BoundTools(self.options.tools, self.tool_specs)

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        return {key: self.fingerprint(entry) for key, entry in self.entries.items()}

    def task(self, task_id: str) -> Task:
        dialog = self.dialog(task_id)
        calls = [turn.call for turn in dialog if turn.call]
        data = AtomicReference(calls, self.entries[task_id].answer)
        return replace(self.base_task(task_id), plan=_plan_of(dialog), match="includes", data=data)

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        chosen = {key: self.entries[key] for key in ids}
        self.source.require_some([entry.tool_names for entry in chosen.values()])
        runnable = {key: e for key, e in chosen.items() if not self.source.unbound(e.tool_names)}
        self.check_inputs(runnable)
        if not all(isinstance(entry.answer, AnswerAliases) for entry in runnable.values()):
            self.load_similarity()

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        start = self.start_with_files(task, seed, self.entries[task.id])
        return self.source.open(start, task.tools or (), task.tools)

    async def grade(self, context: CheckContext) -> Grade:
        reference: AtomicReference = context.task.data
        calls = list(context.calls.values())
        text, answer = _final_answer(context), reference.answer
        if answer is None:
            score = await image_score(reference.calls, calls, self.similarity)
            makers = sorted({step.name for step in reference.calls} & IMAGE_MAKERS)
            reason = f"the calls to {' and '.join(makers)} score {score:.2f} against the reference"
            is_strict = score >= MIN_SIMILARITY and boxes_overlap(reference.calls, calls)
        else:
            score = await answer_score(text, answer, self.similarity) if text else 0.0
            reason = (
                _describe_wrong_answer(text, answer, score)
                if text
                else "it did not end with an answer"
            )
            is_strict = passes_strictly(text, answer, score)
        grade = Grade({"outcome": None if score >= MIN_SIMILARITY else _failure(reason, context)})
        if score < MIN_SIMILARITY and context.episode.stop not in CLEAN_STOPS:
            grade.checks["limits"] = Failure(context.episode.error or context.episode.stop)
        grade.metrics = trajectory_metrics(context.route, context) if context.route else {}
        grade.metrics["strict_success"] = float(is_strict)
        grade.metrics["gta.ans_acc_i"] = score
        add_pooled_metric(grade, "gta.ans_acc", score, answer is not None)
        add_tool_success_rate(grade, calls)
        _add_f1(grade, reference.calls, calls)
        return grade


def _with_absolute_paths(turn: GtaMessage, paths: dict[str, Path]) -> GtaMessage:
    if (call := turn.call) is None:
        return turn
    args = {
        name: str(paths.get(value, value)) if isinstance(value, str) else value
        for name, value in (call.arguments or {}).items()
    }
    return replace(turn, tool_calls=[GtaToolCall(GtaCall(call.name, args))])


def _answer_kind(answer: AnswerAliases | list[str] | None) -> str:
    return "image" if answer is None else "exact" if isinstance(answer, AnswerAliases) else "open"


def _plan_of(turns: Sequence[GtaMessage]) -> Plan:
    """Return the assistant's messages of a dialog as a plan."""
    return tuple(
        CallStep(turn.call.name, turn.call.arguments or {}) if turn.call else Say(turn.text)
        for turn in turns
        if turn.role == "assistant"
    )


def _describe_wrong_answer(text: str, answer: AnswerAliases | list[str], score: float) -> str:
    """Return why an answer is wrong, for a failed check."""
    if not isinstance(answer, AnswerAliases):
        return f"{brief(text)} has a similarity of only {score:.2f} to {brief(answer[0])}"
    barred = f", and none of {brief(answer.blacklist)}" if answer.blacklist else ""
    return f"{brief(text)} must hold one of each group in {brief(answer.whitelist)}{barred}"


def _shown_events(step: DialogStep) -> list[Event]:
    """Return the reference so far, as the events that the agent's step follows."""
    events: list[Event] = []
    for index, turn in enumerate(step.shown, 1):
        if call := turn.call:
            args = call.arguments or {}
            events.append(Call(actor="agent", tool=call.name, args=args, result="", error=None))
            events[-1].source = index  # or calls in a row would be shown as one parallel turn
        elif turn.role != "tool":
            events.append(Message(actor="user" if turn.role == "user" else "agent", text=turn.text))
        elif events and isinstance(last := events[-1], Call) and not last.result:
            last.result, last.plain = turn.text, True
    if step.is_last:
        events.append(Message(actor="user", text=ANSWER_NOW))
    return events


def _call_misstep(at: int, due: GtaCall, call: Call | None) -> Misstep | None:
    wanted = format_call(due.name, due.arguments or {}, 200)
    if call is None:
        return agent_misstep(at, "planning", "missing_call", f"no call was made; {wanted} was due")
    reason = f"{format_call(call.tool, call.args, 200)} was called; {wanted} was due"
    if call.tool != due.name:
        return Misstep(at, "agent", "tool_selection", "wrong_tool", reason, needed=due.name)
    if call.error is not None:
        return agent_misstep(at, "arguments", call.refusal or "invalid_arguments", call.error)
    is_exact = call.args == (due.arguments or {})
    return None if is_exact else agent_misstep(at, "arguments", "wrong_value", reason)


def _answer_misstep(
    at: int, step: DialogStep, call: Call | None, text: str, score: float
) -> Misstep | None:
    if call:
        reason = f"{call.tool} was called; an answer was due"
        return agent_misstep(at, "planning", "extra_call", reason)
    if not text:
        reason = f"no answer; {brief(step.due.text)} was due"
        return agent_misstep(at, "answer", "wrong_answer", reason)
    if step.answer and score < MIN_SIMILARITY:
        reason = _describe_wrong_answer(text, step.answer, score)
        return agent_misstep(at, "answer", "wrong_answer", reason)
    return None


def _final_answer(context: CheckContext) -> str:
    """Return the answer, if the very last thing that the agent did was to give one."""
    last = next((e for e in reversed(context.episode.events) if e.actor == "agent"), None)
    return last.text.strip() if isinstance(last, Message) and not last.aside else ""


def _failure(reason: str, context: CheckContext) -> Failure:
    """Return the failed check, blaming the first reference call that was left out or got wrong."""
    last = misstep_at_end(context, "answer", "wrong_answer", reason)
    found = call_candidates(context.route, context) if context.route else ()
    # A query or a formula has many right wordings, so only a drawing's arguments are blamed.
    candidates = [s for s in found if s.category != "arguments" or context.task.data.answer is None]
    return Failure(reason, min([*candidates, last], key=lambda candidate: candidate.event))


def _add_f1(grade: Grade, reference: Sequence[GtaCall], calls: Sequence[Call]) -> None:
    """Add each tool category's F1. Pooled, it is twice the hits over the calls made and due."""
    used = {call.tool for call in calls}
    for category in CATEGORIES:
        due = [step.name for step in reference if ATOMIC_CATEGORY.get(step.name) == category]
        made = sum(ATOMIC_CATEGORY.get(call.tool) == category for call in calls)
        hits = sum(name in used for name in due)
        add_pooled_metric(grade, f"gta.{category}_f1", 2 * hits, made + len(due))
