"""What makes a TRAJECT-Bench task, and how an episode of it is graded."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.benchmarks.traject import metrics
from misstep.benchmarks.traject.arguments import typed
from misstep.benchmarks.traject.data import GoldCall
from misstep.core.chat import Models
from misstep.core.compare import Loosen
from misstep.core.plan import CallStep, Parallel, Plan, Say
from misstep.core.records import Call, Episode, Misstep
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import JsonObject
from misstep.core.world import Tools
from misstep.diagnosis.calls import by_agent, unwanted_call
from misstep.episodes.suite import States, Suite
from misstep.grading.calls import calls_failure
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.judge import ask_judge
from misstep.grading.retrieval import pooled, withheld_from
from misstep.grading.satisfaction import satisfaction
from misstep.suites.published.grades import at_the_end, failure_of
from misstep.worlds.recorded import missed

_ANY_CASE = (Loosen(("*",), "text"),)
_ANSWER_QUESTION = (
    "A user made a request, and a reference answer to it is given. Decide whether the other "
    "answer agrees with the reference in meaning, in its facts and in its key points. Wording, "
    "order and length do not matter."
)


class Gold(Struct):
    """A task's `data`."""

    calls: list[GoldCall]
    sequential: bool
    answer: str
    domain: str = ""
    absent: tuple[str, ...] = ()  # the tools among the calls that no catalogue has
    predicted: list[object] | None = None  # for an imported episode, its calls as they came


class _Agreement(Struct):
    reason: str
    agrees: bool


def make_task(task_id: str, query: str, gold: Gold, tools: Tools, tags: Mapping[str, str]) -> Task:
    steps = [
        CallStep(call.tool, typed(call.tool, call.args(), tools), compare=_ANY_CASE)
        for call in gold.calls
    ]
    plan: Plan = tuple(steps) if gold.sequential else (Parallel(tuple((s,) for s in steps)),)
    return Task(
        id=task_id,
        prompt=query,
        tags={**tags, "calls": str(len(steps))},
        plan=(*plan, Say(gold.answer)),
        match="exact" if gold.sequential else "unordered",
        data=gold,
    )


class Scored(Suite):
    """Passes an episode by upstream's exact match, and puts the strict verdict beside it."""

    async def evidence(
        self, task: Task, episode: Episode, states: States, settings: Settings, models: Models
    ) -> Evidence:
        """The calls are matched with their arguments in the same form as the plan's."""
        tools = self.source.tools
        events = [
            replace(event, args=typed(event.tool, event.args, tools))
            if isinstance(event, Call)
            else event
            for event in episode.events
        ]
        evidence = await super().evidence(
            task, replace(episode, events=events), states, settings, models
        )
        return replace(evidence, episode=episode, tools=tools)

    async def grade(self, evidence: Evidence) -> Grade:
        gold: Gold = evidence.task.data
        figures, weights = upstream_figures(gold, evidence)
        if evidence.settings.judge_model:
            figures |= await _judged(gold, evidence)
        if gold.absent:
            # Upstream's figures count such tasks, so they are kept although there is no verdict.
            evidence.episode.metrics |= figures
            evidence.episode.weights = weights
            return Grade({}, ungraded=f"it cannot be solved: no catalogue has {gold.absent[0]}")
        usual = await super().grade(evidence)
        assert evidence.route
        strict = not any(usual.checks.values()) and not calls_failure(evidence.route, evidence)
        figures |= usual.metrics | {"strict_success": float(strict)}
        if gold.predicted is None:
            figures["replay_misses"] = sum(map(missed, evidence.calls.values()))
        failure = None if figures["traject.em"] else _mismatch(gold, evidence)
        checks = {"traject.em": failure}
        if not failure and (guess := _guessed(evidence)):
            checks["offered"] = guess
        return Grade(checks, figures, weights)


def _guessed(evidence: Evidence) -> Failure | None:
    """A call that was refused because the pool lacked its tool has the right name, and no more."""
    withheld = withheld_from(evidence)
    refused = (n for n, call in evidence.calls.items() if call.refusal and call.tool in withheld)
    return next((failure_of(unwanted_call(index, evidence)) for index in refused), None)


def _counted_calls(evidence: Evidence) -> dict[int, Call]:
    """A try that met an injected fault is left out, so that a retry is not a second call."""
    calls = evidence.calls.items()
    return {index: call for index, call in calls if call.actor == "agent" and not call.fault}


def upstream_figures(gold: Gold, evidence: Evidence) -> tuple[dict[str, float], dict[str, float]]:
    """The metrics, and the weight that pools Usage over tools."""
    wanted, predicted = msgspec.to_builtins(gold.calls), gold.predicted
    if predicted is None:
        made = (evidence.episode.events[index] for index in _counted_calls(evidence))
        predicted = [_in_lists(call, gold.calls) for call in made if isinstance(call, Call)]
    names, called = metrics.names_of(wanted), metrics.names_of(predicted)
    figures = {
        "traject.em": float(metrics.exact_match(names, called, gold.sequential)),
        "traject.inclusion": metrics.inclusion(names, called),
    }
    if (offered := pooled(evidence)) is not None:
        figures["traject.retrieval_rate"] = metrics.inclusion(names, offered)
    if not (usage := metrics.usage(wanted, predicted)):
        return figures, {}
    figures["traject.usage"] = sum(usage.values()) / len(usage)
    return figures, {"traject.usage": len(usage)}


def _in_lists(call: Call, gold: Sequence[GoldCall]) -> JsonObject:
    """A call has one set of arguments and upstream has two lists. Each goes where the gold's is."""
    first = next((wanted for wanted in gold if wanted.tool == call.tool), GoldCall(call.tool))
    required, optional = ({item.name.strip() for item in items} for items in first.lists())
    items = [{"name": name, "value": value} for name, value in call.args.items()]
    return {
        "tool name": call.tool,
        "required_parameters": [item for item in items if item["name"] in required],
        "optional_parameters": [
            item for item in items if item["name"] in optional or item["name"] not in required
        ],
    }


def _mismatch(gold: Gold, evidence: Evidence) -> Failure:
    """Exact match goes by names alone, so the step to blame does too."""
    wanted, calls = [call.tool for call in gold.calls], _counted_calls(evidence)
    made = [call.tool for call in calls.values()]
    for place, (index, call) in enumerate(calls.items()):
        due = wanted[place : place + 1] if gold.sequential else wanted
        if call.tool not in due:
            return failure_of(_stray(index, due, place, made, evidence))
    missing = wanted[len(made) :] if gold.sequential else [n for n in wanted if n not in made]
    episode, reason = evidence.episode, f"the agent stopped without calling {missing[0]}"
    kind = "missing_call"
    if episode.error:
        kind, reason = episode.stop, f"{reason}: {episode.error}"
    return failure_of(at_the_end(evidence, "planning", kind, reason))


def _stray(index: int, due: list[str], place: int, made: list[str], evidence: Evidence) -> Misstep:
    gold: Gold = evidence.task.data
    planned = sum(call.tool == made[place] for call in gold.calls)
    if not planned and made[place] and made[place] not in evidence.tools:
        reason = f"there is no tool named {made[place]!r}"
        return by_agent(index, "tool_selection", "unknown_tool", reason)
    if made[: place + 1].count(made[place]) > planned:
        return unwanted_call(index, evidence)
    if due[0] in made[place:]:
        reason = f"{made[place]} was called before {due[0]}, and must come after it"
        return by_agent(index, "planning", "wrong_order", reason)
    reason = f"{made[place]} was called without {due[0]} before it"
    return by_agent(index, "planning", "missing_call", reason)


async def _judged(gold: Gold, evidence: Evidence) -> dict[str, float]:
    rating = await satisfaction(evidence.episode.events, evidence.tools, evidence.models)
    figures = {"traject.satisfy": rating}
    answer, agent = evidence.answer, evidence.settings.agent
    # Calls that were only listed lead to no answer, so there is none to be wrong.
    if not answer and agent in ("direct", "cot", "imported"):
        return figures
    if not answer or not gold.answer.strip():
        return figures | {"traject.acc": float(not answer and not gold.answer.strip())}
    material = {"request": evidence.task.prompt, "reference": gold.answer, "answer": answer}
    verdict = await ask_judge(evidence.models, _ANSWER_QUESTION, material, _Agreement)
    return figures | {"traject.acc": float(verdict.agrees)}
