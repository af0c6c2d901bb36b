"""Assembling an episode from the spans of a conversation.

A call may show in a model's output, in a tool's span or two, and in every later input. The first of
these that is not history makes the call; the others only fill in its result.
"""

import math
import re
from itertools import chain
from typing import NamedTuple, TypeGuard

from misstep.core.records import Call, Event, Message, calls_in
from misstep.core.values import JsonObject, digest
from misstep.traces.base import MARKS_KEY, Trace, restore_marks
from misstep.traces.builder import MAX_OPEN_CALLS, OpenCalls, TraceBuilder
from misstep.traces.json_access import as_text, get_count, get_first, get_text, parse_if_json
from misstep.traces.messages import read_message
from misstep.traces.otel.history import InputHistory
from misstep.traces.otel.losses import losses_of
from misstep.traces.otel.spans import Span
from misstep.traces.otel.steps import UNNAMED, ModelSpan, ToolSpan, read_model_span
from misstep.traces.otel.tree import MAX_LOOKBACK, SpanTree, content_key, overlap

_PROMPT_KEYS = ("task", "input", "query", "question")
# How agents that act in text, as smolagents' and ReAct's do, are told what came of it.
_OBSERVATION = re.compile(r"(Call id: \S+\s+)?(Observation:\s*|(?=Error:))")


class _Opening(NamedTuple):
    """The start of a trace whose model was shown no earlier reply."""

    prompt: str
    events: list[Event]  # all that the trace added


class Assembler:
    """Builds the episode of one conversation, from the span tree of each of its traces in turn."""

    def __init__(self) -> None:
        self.builder, self.tree = TraceBuilder(), SpanTree([])
        self.steps: list[ModelSpan | ToolSpan] = []
        self.root: JsonObject | None = None  # the attributes of the first span
        # Asked for by the model, and not yet seen in a tool's span.
        self.awaited = OpenCalls()
        self.runs: dict[Span, tuple[ToolSpan, Call]] = {}
        self.known_calls: set[str] = set()  # each by its id, and by its content
        self.last: ModelSpan | None = None
        self.first_message: str | None = None  # of the main conversation, as this trace has it
        self.has_stated_prompt = False  # and no request has repeated it yet
        # Each with its place in the request, and the reply that it follows.
        self.seen_messages: set[tuple[int, str, str]] = set()
        self.openings: list[_Opening] = []

    def add(self, tree: SpanTree) -> None:
        """Add a trace that began after those added so far."""
        builder = self.builder
        self.tree, self.steps = tree, tree.steps()
        self.root = tree.spans[0].attributes if self.root is None else self.root
        histories = {s: InputHistory(s.inputs) for s in self.steps if isinstance(s, ModelSpan)}
        main = self._main_history(histories)
        self._begin_trace(main)
        start = len(builder.events)
        self._add_stated_prompt()
        is_model_traced = any(request.inputs or request.outputs for request in histories)
        for step in self.steps:
            if isinstance(step, ModelSpan):
                self._add_request(step, histories[step])
            elif not (step.is_inferred and (is_model_traced or any(self.awaited))):
                self._add_tool_run(step)
        if not _ends_with_reply(builder.events[start:]):
            self._add_stated_answer()
        builder.gaps += losses_of(tree)
        if tree.is_unfinished() and not _ends_with_reply(builder.events[start:]):
            builder.gaps.append("a trace had not ended, or its last spans were lost")
        if main and not main.replied:
            self.openings.append(_Opening(main.first_message, builder.events[start:]))

    def build(self) -> Trace:
        self._mark_unseen()
        root = self.root or {}
        trace = self.builder.build(get_text(root, "misstep.task"), get_count(root, "misstep.trial"))
        restore_marks(trace.episode, parse_if_json(root.get(MARKS_KEY)))
        return trace

    def _main_history(self, histories: dict[ModelSpan, InputHistory]) -> InputHistory | None:
        """Return the first input that carries the conversation on, or else the first of all."""
        outer = [
            history
            for request, history in histories.items()
            if history.user_texts and not self.tree.is_inner(request.span)
        ]
        carried = (history for history in outer if history.first_message == self.first_message)
        return next(chain(carried, outer), None)

    def _begin_trace(self, main: InputHistory | None) -> None:
        if _ends_with_reply(self.builder.events):
            self.awaited, self.runs, self.last = OpenCalls(), {}, None
            # An agent with no memory may be told the same thing twice.
            self.seen_messages = {seen for seen in self.seen_messages if seen[2]}
        if main:
            self.first_message = main.first_message
            self._drop_side_prompts(main)

    def _drop_side_prompts(self, main: InputHistory) -> None:
        """Take back the prompts of traces that a later input shows to be no part of the chat.

        A sub-agent, or a request for a title, may have a trace of its own in the same session.
        """
        if not (main.replied and any(o.prompt in main.user_texts for o in self.openings)):
            return
        first = next(n for n, o in enumerate(self.openings) if o.prompt in main.user_texts)
        side = [o for o in self.openings[first:] if o.prompt not in main.user_texts]
        self.openings = [o for o in self.openings[first:] if o.prompt in main.user_texts]
        said = [e for opening in side for e in opening.events if isinstance(e, Message)]
        for message in said:
            message.aside = True
        if prompts := {id(message) for message in said if message.actor == "user"}:
            self.builder.events[:] = [e for e in self.builder.events if id(e) not in prompts]

    def _add_stated_prompt(self) -> None:
        prompt, events = self._stated_prompt(), self.builder.events
        self.has_stated_prompt = bool(prompt)
        is_retry = events and events[-1].actor == "user" and content_key(events[-1]) == prompt
        if prompt and not is_retry:
            self.builder.add_user_message(prompt)

    def _stated_prompt(self) -> str:
        """Return what the agent was given, which a framework may reword before a model sees it."""
        begun = self.steps[0].span.start if self.steps else math.inf
        for span in (s for s in self.tree.outermost() if s.start <= begun):
            given = parse_if_json(span.attributes.get("input.value"))
            text = given if isinstance(given, str) else get_text(given, *_PROMPT_KEYS)
            if text and not text.startswith(("{", "[")):
                return text
            if news := InputHistory(read_model_span(span).inputs).new_messages:
                return news[-1][1]
        return ""

    def _add_stated_answer(self) -> None:
        """Add the answer in the agent's own span, or all that it did if no step is traced."""
        for span in self.tree.outermost():
            outputs = read_model_span(span).outputs
            for message in () if self.steps else outputs:
                read_message(message, self.builder)
            said = parse_if_json(get_first(span.attributes, "final_result", "output.value"))
            replies = filter(_is_reply, InputHistory(outputs).events)
            answers = [said] if isinstance(said, str) else [reply.text for reply in replies]
            if answers and (self.steps or not outputs):
                self.builder.begin_turn()
                self.builder.add_text(answers[-1])
            if answers or outputs:
                return

    def _add_request(self, request: ModelSpan, history: InputHistory) -> None:
        builder, inner = self.builder, self.tree.is_inner(request.span)
        if self.last and not self.last.outputs and not self.runs:
            self._recall_calls(history)
        self._take_results(history)
        self._check_past_calls(history)
        self._add_new_messages(history, inner)
        builder.instructions = builder.instructions or history.instructions
        builder.model = builder.model or request.model
        builder.add_tools(request.tools)
        start = len(builder.events)
        builder.end_turn()
        builder.begin_turn(request.usage)
        for message in request.outputs:
            read_message(message, builder, begun=True)
        for _, call in calls_in(builder.events[start:]):
            self.awaited.add(call)
            self._remember(call)
        if inner:
            builder.mark_aside(start)
        if not request.outputs and request.span.error is None:
            builder.gaps.append("a reply of the model's was not recorded, or is in no known form")
        builder.gaps += history.gaps
        self.last = request

    def _take_results(self, history: InputHistory) -> None:
        """Add the results in a request's input.

        An id may be reused, so the latest result goes first. Those with none go in order.
        """
        results = [result for result in reversed(history.results) if result.call_id]
        if not self.runs:
            results += [r for r in history.results if not r.call_id and r.place >= history.replied]
        for result in results:
            self.builder.add_result(result.call_id, result.content, result.failed, result.tool)

    def _check_past_calls(self, history: InputHistory) -> None:
        """Report a call that a request's input recalls, and that no span so far has recorded."""
        for _, call in calls_in(history.events):
            if call.id not in self.known_calls and content_key(call) not in self.known_calls:
                self.builder.gaps.append("the model was shown an earlier call that no span records")
                return

    def _remember(self, call: Call) -> None:
        self.known_calls.update(filter(None, (call.id, content_key(call))))

    def _recall_calls(self, history: InputHistory) -> None:
        """Add the last reply's calls from the next input, where replies are not recorded."""
        turn = history.events[history.replied - 1].turn if history.replied else None
        for event in history.events:
            if isinstance(event, Call) and event.turn == turn:
                self._remember(self.builder.add_call(event.id, event.tool, event.raw or event.args))

    def _add_new_messages(self, history: InputHistory, inner: bool) -> None:
        """Add the user's new messages, but not a sub-agent's brief or the prompt once more."""
        builder = self.builder
        is_main = history.first_message == self.first_message and not inner
        for place, text in history.new_messages:
            seen = (place, text, history.last_reply)
            if history.replied and (observed := _OBSERVATION.match(text)):
                builder.add_result("", text[observed.end() :])
            elif is_main and seen not in self.seen_messages:
                self.seen_messages.add(seen)
                if not self.has_stated_prompt:
                    builder.add_user_message(text)
        if is_main and history.new_messages:
            self.has_stated_prompt = False

    def _add_tool_run(self, run: ToolSpan) -> None:
        if (call := self._known_call(run)) is None:  # a code agent's, or its model is not traced
            if self.last is None:
                self.builder.begin_turn()
            call = self.builder.add_call(run.id, run.tool, run.args)
            if run.args is None:
                self.builder.gaps.append(f"the arguments of a call of {run.tool} were not recorded")
        self.runs[run.span] = (run, call)
        self._remember(call)
        if not call.args and call.refusal is None:
            call.args = run.args or {}
        outcome = run.result if run.result is not None else run.error
        if call.result is None and outcome is not None:
            self.builder.set_result(call, outcome)
        call.error = call.error or run.error

    def _known_call(self, run: ToolSpan) -> Call | None:
        if outer := self._enclosing_call(run):
            return outer
        duplicate = self._concurrent_call(run)
        if duplicate and run.id:
            return duplicate
        return self._requested_call(run, duplicate) or duplicate

    def _enclosing_call(self, run: ToolSpan) -> Call | None:
        """Return the call of the tool span round this one, if both record the same run."""
        span = self.tree.enclosing(run.span)
        if span not in self.runs:
            return None
        outer, call = self.runs[span]
        if "mcp.method.name" in run.span.attributes and outer.tool.endswith(run.tool):
            return call
        return call if outer.tool == run.tool and _same_id(outer.id, run.id) else None

    def _requested_call(self, run: ToolSpan, duplicate: Call | None) -> Call | None:
        """Return the model's call for this run: by id, else by arguments, else by name alone."""
        fitting = [
            call
            for call in self.awaited
            if (run.id and call.id == run.id)
            or (call.tool == run.tool and (call.result is None or _same_args(run, call)))
        ]
        call = min(
            fitting,
            key=lambda c: (not run.id or c.id != run.id, not _same_args(run, c), -c.turn),
            default=None,
        )
        if call and duplicate and not _same_args(run, call):
            return None
        if call:
            self.awaited.discard(call)
        return call

    def _concurrent_call(self, run: ToolSpan) -> Call | None:
        """Return the call of a span that another instrumentation made at the same time."""
        for seen, (other, call) in enumerate(reversed(self.runs.values())):
            if call.turn < self.builder.turn - MAX_LOOKBACK:
                break
            if seen == MAX_OPEN_CALLS:
                if overlap(other.span, run.span):
                    raise ValueError(f"over the limit of {MAX_OPEN_CALLS:,} tools run at one time")
                break
            if other.tool != run.tool or not overlap(other.span, run.span):
                continue
            foreign = _convention(other.span) != _convention(run.span)
            same = run.id == other.id if run.id and other.id else foreign
            if same and (run.args is None or _same_args(run, call)):
                return call
        return None

    def _mark_unseen(self) -> None:
        """Mark as asides all but the model's last message between two of the user's turns."""
        later = False
        for event in reversed(self.builder.events):
            if event.actor == "user":
                later = False
            elif isinstance(event, Message) and not event.aside:
                event.aside, later = later, True


def _is_reply(event: Event) -> TypeGuard[Message]:
    return isinstance(event, Message) and event.actor == "agent" and not event.aside


def _ends_with_reply(events: list[Event]) -> bool:
    return bool(events) and _is_reply(events[-1])


def _same_id(one: str, other: str) -> bool:
    return one == other or not (one and other)


def _same_args(run: ToolSpan, call: Call) -> bool:
    """Return whether the arguments match. They may be recorded as one, without a name."""
    one, other = run.args, call.args
    if one == {UNNAMED: other}:
        return True
    if one and len(one) == len(other) == 1 and UNNAMED in (*one, *other):
        return as_text(*one.values()) == as_text(*other.values())
    return digest(one) == digest(other)


def _convention(span: Span) -> tuple[bool, ...]:
    names = ("openinference.span.kind", "traceloop.span.kind", "gen_ai.tool.name")
    return tuple(span.attributes.get(name) is not None for name in names)
