"""An episode from one trace's spans.

A call may show in a model's output, in a tool's span or two, and in every later input. It is made
by the first of these that is not history; the others only fill in its result.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeGuard

from misstep.core.errors import InputError
from misstep.core.records import Call, Event, Message, calls_in
from misstep.core.values import Json, digest
from misstep.traces import marks
from misstep.traces.formats import Origin, Reader, Trace
from misstep.traces.loose import as_text, count, first, label, unpacked
from misstep.traces.messages import read_message
from misstep.traces.spans.containers import Span, holds_spans, spans_in
from misstep.traces.spans.exchanges import Exchange, exchange_of
from misstep.traces.spans.history import History
from misstep.traces.spans.tool_runs import UNNAMED, ToolRun
from misstep.traces.spans.tree import NEARBY, Tree, overlap
from misstep.traces.transcript import MOST_OPEN, OpenCalls, Transcript

# How agents that act in text, as smolagents' and ReAct's do, are told what came of it.
_OBSERVATION = re.compile(r"(Call id: \S+\s+)?(Observation:\s*|(?=Error:))")


def _read(data: Json, origin: Origin) -> Iterator[Trace | InputError]:
    traces: dict[str, list[Span]] = defaultdict(list)
    for span in spans_in(data):
        traces[span.trace].append(span)
    trees = {name: Tree(spans) for name, spans in traces.items()}
    trees = {name: tree for name, tree in trees.items() if _is_about_an_agent(tree)}
    if not trees:
        raise ValueError("none of its spans has GenAI or OpenInference attributes")
    for name, tree in trees.items():
        try:
            yield _Assembly(tree).trace(name if len(trees) > 1 else "")
        except ValueError as error:
            yield origin.broken(f"trace {name}: {error}")


def _is_about_an_agent(tree: Tree) -> bool:
    kinds = (label(span.attributes, "openinference.span.kind") for span in tree.spans)
    return any(tree.kinds.values()) or any(kind in ("CHAIN", "RETRIEVER") for kind in kinds)


class _Assembly:
    def __init__(self, tree: Tree) -> None:
        self.tree, self.transcript = tree, Transcript()
        self.steps = tree.steps()
        # Asked for by the model, and not yet seen in a tool's span.
        self.awaited = OpenCalls()
        self.runs: dict[Span, tuple[ToolRun, Call]] = {}
        self.last: Exchange | None = None
        self.opening: str | None = None  # the first message of the main conversation
        self.heard: set[tuple[int, str]] = set()

    def trace(self, name: str) -> Trace:
        transcript = self.transcript
        if prompt := self._stated_prompt():
            transcript.hear(prompt)
        for step in self.steps:
            if isinstance(step, Exchange):
                self._exchange(step)
            else:
                self._tool_run(step)
        if not transcript.events or not _is_reply(transcript.events[-1]):
            self._stated_answer()
        self._set_aside_unheard()
        root = self.tree.spans[0].attributes
        trace = transcript.trace(label(root, "misstep.task") or name, count(root, "misstep.trial"))
        marks.restore_marks(trace.episode, unpacked(root.get(marks.KEY)))
        return trace

    def _outermost(self) -> Iterator[Span]:
        tree = self.tree
        return (s for s in tree.spans if tree.kinds[s] in ("agent", "") and not tree.enclosing(s))

    def _stated_prompt(self) -> str:
        """What the agent was given, which a framework may reword before a model sees it."""
        begun = self.steps[0].span.start if self.steps else math.inf
        for span in (s for s in self._outermost() if s.start <= begun):
            given = unpacked(span.attributes.get("input.value"))
            text = given if isinstance(given, str) else label(given, "task", "input", "query")
            if text and not text.startswith(("{", "[")):
                return text
            if news := History(exchange_of(span).inputs).news:
                return news[-1][1]
        return ""

    def _stated_answer(self) -> None:
        """The agent's own span may hold its answer, or all that it did if no step is traced."""
        for span in self._outermost():
            outputs = exchange_of(span).outputs
            for message in () if self.steps else outputs:
                read_message(message, self.transcript)
            said = unpacked(first(span.attributes, "final_result", "output.value"))
            replies = filter(_is_reply, History(outputs).events)
            answers = [said] if isinstance(said, str) else [reply.text for reply in replies]
            if answers and (self.steps or not outputs):
                self.transcript.begin_turn()
                self.transcript.say(answers[-1])
            if answers or outputs:
                return

    def _exchange(self, exchange: Exchange) -> None:
        transcript, history = self.transcript, History(exchange.inputs)
        inner = self.tree.in_tool(exchange.span)
        if self.last and not self.last.outputs and not self.runs:
            self._recall_calls(history)
        self._take_results(history)
        self._hear(history, inner)
        transcript.instructions = transcript.instructions or history.instructions
        transcript.model = transcript.model or exchange.model
        transcript.offer(exchange.tools)
        start = len(transcript.events)
        transcript.end_turn()
        transcript.begin_turn(exchange.usage)
        for message in exchange.outputs:
            read_message(message, transcript, begun=True)
        for _, call in calls_in(transcript.events[start:]):
            self.awaited.add(call)
        if inner:
            transcript.set_aside(start)
        self.last = exchange

    def _take_results(self, history: History) -> None:
        """An id may be reused, so the latest result goes first. Those with none go in order."""
        results = [result for result in reversed(history.results) if result.call_id]
        if not self.runs:
            results += [r for r in history.results if not r.call_id and r.place >= history.replied]
        for result in results:
            self.transcript.answer(result.call_id, result.content, result.failed, result.tool)

    def _recall_calls(self, history: History) -> None:
        """Where replies are not recorded, the next input is the only sign of their calls."""
        turn = history.events[history.replied - 1].turn if history.replied else None
        for event in history.events:
            if isinstance(event, Call) and event.turn == turn:
                self.transcript.call(event.id, event.tool, event.raw or event.args)

    def _hear(self, history: History, inner: bool) -> None:
        """Take in what is new, unless it is a sub-agent's brief or the prompt once more."""
        transcript = self.transcript
        is_first = self.opening is None and not inner and bool(history.news)
        if is_first:
            self.opening = history.opening
        for place, text in history.news:
            if history.replied and (observed := _OBSERVATION.match(text)):
                transcript.answer("", text[observed.end() :])
            elif history.opening == self.opening and not inner and (place, text) not in self.heard:
                self.heard.add((place, text))
                if not (is_first and any(event.actor == "user" for event in transcript.events)):
                    transcript.hear(text)

    def _tool_run(self, run: ToolRun) -> None:
        if (call := self._known_call(run)) is None:  # a code agent's, or its model is not traced
            if self.last is None:
                self.transcript.begin_turn()
            call = self.transcript.call(run.id, run.tool, run.args)
        self.runs[run.span] = (run, call)
        if not call.args and call.refusal is None:
            call.args = run.args or {}
        outcome = run.result if run.result is not None else run.error
        if call.result is None and outcome is not None:
            self.transcript.settle(call, outcome)
        call.error = call.error or run.error

    def _known_call(self, run: ToolRun) -> Call | None:
        if outer := self._wrapped(run):
            return outer
        twin = self._beside(run)
        if twin and run.id:
            return twin
        return self._asked_for(run, twin) or twin

    def _wrapped(self, run: ToolRun) -> Call | None:
        """The call of the tool span round this one, if both record the same run."""
        span = self.tree.enclosing(run.span)
        if span not in self.runs:
            return None
        outer, call = self.runs[span]
        if "mcp.method.name" in run.span.attributes and outer.tool.endswith(run.tool):
            return call
        return call if outer.tool == run.tool and _same_id(outer.id, run.id) else None

    def _asked_for(self, run: ToolRun, twin: Call | None) -> Call | None:
        """The model's call for this run: by id, else by arguments, else by name alone."""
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
        if call and twin and not _same_args(run, call):
            return None
        if call:
            self.awaited.discard(call)
        return call

    def _beside(self, run: ToolRun) -> Call | None:
        """The call of a span that another instrumentation made at the same time."""
        for seen, (other, call) in enumerate(reversed(self.runs.values())):
            if call.turn < self.transcript.turn - NEARBY:
                break
            if seen == MOST_OPEN:
                if overlap(other.span, run.span):
                    raise ValueError(f"over the limit of {MOST_OPEN:,} tools run at one time")
                break
            if other.tool != run.tool or not overlap(other.span, run.span):
                continue
            foreign = _convention(other.span) != _convention(run.span)
            same = run.id == other.id if run.id and other.id else foreign
            if same and (run.args is None or _same_args(run, call)):
                return call
        return None

    def _set_aside_unheard(self) -> None:
        """Of what the model wrote between two of the user's turns, the user saw only the last."""
        later = False
        for event in reversed(self.transcript.events):
            if event.actor == "user":
                later = False
            elif isinstance(event, Message) and not event.aside:
                event.aside, later = later, True


def _is_reply(event: Event) -> TypeGuard[Message]:
    return isinstance(event, Message) and event.actor == "agent" and not event.aside


def _same_id(one: str, other: str) -> bool:
    return one == other or not (one and other)


def _same_args(run: ToolRun, call: Call) -> bool:
    """Some instrumentations record a sole argument without its name."""
    one, other = run.args, call.args
    if one and len(one) == len(other) == 1 and UNNAMED in (*one, *other):
        return as_text(*one.values()) == as_text(*other.values())
    return digest(one) == digest(other)


def _convention(span: Span) -> tuple[bool, ...]:
    names = ("openinference.span.kind", "traceloop.span.kind", "gen_ai.tool.name")
    return tuple(span.attributes.get(name) is not None for name in names)


READER = Reader(
    "OpenTelemetry GenAI and OpenInference spans, as OTLP JSON, Jaeger, Zipkin or a flat list",
    holds_spans,
    _read,
    is_piece=holds_spans,
)
