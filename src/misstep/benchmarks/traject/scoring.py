"""TRAJECT-Bench's metrics as upstream computes them, and grading an episode with them.

The metrics take calls in upstream's format. Where upstream raises, a call with no name is a wrong
tool, and unreadable arguments are wrong.
"""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from misstep.agents import agent_traits
from misstep.benchmarks.grades import failure_of, misstep_at_end
from misstep.benchmarks.traject.data import TrajectCall, typed_arguments
from misstep.core.chat import Models
from misstep.core.compare import CompareRule
from misstep.core.records import Call, Episode, Misstep
from misstep.core.settings import Settings
from misstep.core.task import CallStep, Parallel, Plan, Say, Task
from misstep.core.values import Json, JsonObject
from misstep.core.world import Tools
from misstep.diagnosis.calls import agent_misstep, unwanted_call
from misstep.episodes.suite import EpisodeStates, Suite
from misstep.grading.alignment import calls_failure
from misstep.grading.context import CheckContext, Failure, Grade, offered_tools, withheld_tools
from misstep.grading.judge import ask_judge, rate_satisfaction
from misstep.worlds.recorded import is_replay_miss

_COUNTRIES = {
    "Australia": "AU", "Austria": "AT", "Belgium": "BE", "Brazil": "BR", "Bulgaria": "BG",
    "Canada": "CA", "China": "CN", "Croatia": "HR", "Czech Republic": "CZ", "Denmark": "DK",
    "Estonia": "EE", "Finland": "FI", "France": "FR", "Germany": "DE", "Greece": "GR",
    "Hungary": "HU", "India": "IN", "Italy": "IT", "Japan": "JP", "Latvia": "LV",
    "Lithuania": "LT", "Mexico": "MX", "Netherlands": "NL", "Norway": "NO", "Poland": "PL",
    "Portugal": "PT", "Romania": "RO", "Russia": "RU", "Slovakia": "SK", "Slovenia": "SI",
    "South Korea": "KR", "Spain": "ES", "Sweden": "SE", "Switzerland": "CH", "Turkey": "TR",
    "United Kingdom": "GB UK", "United States": "US USA",
}  # fmt: skip
_COUNTRY = {
    alias.lower(): name for name, codes in _COUNTRIES.items() for alias in (name, *codes.split())
}
_TRUE, _FALSE = ("true", "1", "yes", "on"), ("false", "0", "no", "off")
_DATE = re.compile(r"\d{4}-\d{1,2}-\d{1,2}")

_ANY_CASE = (CompareRule(("*",), "text"),)
_ANSWER_QUESTION = (
    "A user made a request, and a reference answer to it is given. Decide whether the other "
    "answer agrees with the reference in meaning, in its facts and in its key points. Wording, "
    "order and length do not matter."
)


class TrajectGold(Struct):
    """A task's gold calls and answer. It is the task's `data`."""

    calls: list[TrajectCall]
    sequential: bool
    answer: str
    domain: str = ""
    absent: tuple[str, ...] = ()  # the tools among the calls that no catalogue has
    predicted: list[object] | None = None  # for an imported episode, its calls as they came


class _AnswerAgreement(Struct):
    reason: str
    agrees: bool


class TrajectGradedSuite(Suite):
    """Base class that grades by upstream's exact match, with the strict verdict beside it."""

    async def check_context(
        self,
        task: Task,
        episode: Episode,
        states: EpisodeStates,
        settings: Settings,
        models: Models,
    ) -> CheckContext:
        """The calls are matched with their arguments in the same form as the plan's."""
        tools = self.source.tools
        events = [
            replace(event, args=typed_arguments(event.tool, event.args, tools))
            if isinstance(event, Call)
            else event
            for event in episode.events
        ]
        context = await super().check_context(
            task, replace(episode, events=events), states, settings, models
        )
        return replace(context, episode=episode, tools=tools)

    async def grade(self, context: CheckContext) -> Grade:
        gold: TrajectGold = context.task.data
        metrics, weights = upstream_metrics(gold, context)
        if context.settings.judge:
            metrics |= await _judge_metrics(gold, context)
        if gold.absent:
            # Upstream's figures count such tasks, so they are kept although there is no verdict.
            context.episode.metrics |= metrics
            context.episode.weights = weights
            return Grade({}, ungraded=f"it cannot be solved: no catalogue has {gold.absent[0]}")
        usual = await super().grade(context)
        assert context.route
        strict = not any(usual.checks.values()) and not calls_failure(context.route, context)
        metrics |= usual.metrics | {"strict_success": float(strict)}
        if gold.predicted is None:
            metrics["replay_misses"] = sum(map(is_replay_miss, context.calls.values()))
        failure = None if metrics["traject.em"] else _exact_match_failure(gold, context)
        checks = {"traject.em": failure}
        if not failure and (guess := _unoffered_call_failure(context)):
            checks["offered"] = guess
        return Grade(checks, metrics, weights)


def make_task(
    task_id: str, query: str, gold: TrajectGold, tools: Tools, tags: Mapping[str, str]
) -> Task:
    """Return a task whose plan is the gold calls, and then the gold answer."""
    steps = [
        CallStep(call.tool, typed_arguments(call.tool, call.args(), tools), compare=_ANY_CASE)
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


def upstream_metrics(
    gold: TrajectGold, context: CheckContext
) -> tuple[dict[str, float], dict[str, float]]:
    """Return upstream's metrics, and the weight that pools Usage over tools."""
    wanted, predicted = msgspec.to_builtins(gold.calls), gold.predicted
    if predicted is None:
        made = (context.episode.events[index] for index in _counted_calls(context))
        predicted = [_as_upstream_call(call, gold.calls) for call in made if isinstance(call, Call)]
    names, called = tool_names(wanted), tool_names(predicted)
    metrics = {
        "traject.em": float(exact_match(names, called, gold.sequential)),
        "traject.inclusion": inclusion(names, called),
    }
    if gold.predicted is None:  # an import does not say which tools existed
        # Perfect play makes the gold calls until one names a tool that does not exist.
        best = names[: names.index(gold.absent[0]) + 1] if gold.absent else names
        metrics["traject.max_em"] = float(exact_match(names, best, gold.sequential))
        metrics["traject.max_inclusion"] = inclusion(names, best)
    if (offered := offered_tools(context)) is not None:
        metrics["traject.retrieval_rate"] = inclusion(names, offered)
    if not (usage := usage_by_tool(wanted, predicted)):
        return metrics, {}
    metrics["traject.usage"] = sum(usage.values()) / len(usage)
    return metrics, {"traject.usage": len(usage)}


def tool_names(calls: Iterable[Json]) -> list[str]:
    """Return each call's tool name, or an empty string for a call that has none."""
    names = (call.get("tool name") if isinstance(call, dict) else None for call in calls)
    return [name if isinstance(name, str) else "" for name in names]


def exact_match(gold: Sequence[str], predicted: Sequence[str], ordered: bool) -> bool:
    """Return whether the same tools were called. Arguments do not count."""
    return list(gold) == list(predicted) if ordered else set(gold) == set(predicted)


def inclusion(gold: Sequence[str], predicted: Iterable[str]) -> float:
    """Return the share of gold tools that were predicted, or retrieved.

    A tool that the gold repeats counts once, yet divides each time.
    """
    return len(set(gold) & set(predicted)) / max(1, len(gold))


def usage_by_tool(gold: Sequence[Json], predicted: Sequence[Json]) -> dict[str, bool]:
    """Return, for each tool on both sides, whether its first calls have the same arguments."""
    wanted, made = _first_calls(gold), _first_calls(predicted)
    return {name: _same_arguments(wanted[name], made[name]) for name in wanted if name in made}


def normalize_argument(value: Json) -> object:
    """Return a value in the form in which upstream compares it."""
    text = str(value).strip()
    literal = _python_literal(text)
    if not isinstance(literal, str):
        return literal
    text = " ".join(re.sub(r"\s*,\s*", ",", literal).split())
    if "," in text:
        text = ",".join(_COUNTRY.get(part.lower(), part) for part in text.split(","))
    if _DATE.fullmatch(text):
        with suppress(ValueError):
            text = datetime.strptime(text, "%Y-%m-%d").date().isoformat()
    if text.lower() in _TRUE + _FALSE:
        return text.lower() in _TRUE
    with suppress(ValueError):
        return int(text) if text.isdigit() else float(text)
    return text


def _first_calls(calls: Sequence[Json]) -> dict[str, Json]:
    first: dict[str, Json] = {}
    for name, call in zip(tool_names(calls), calls, strict=True):
        first.setdefault(name, call)
    return first


def _same_arguments(gold: Json, predicted: Json) -> bool:
    try:
        lists = ("required", "optional")
        return all(_arguments(gold, which) == _arguments(predicted, which) for which in lists)
    except (AttributeError, KeyError, TypeError):
        return False


def _arguments(call: Json, which: str) -> list[tuple[str, object]]:
    items = call.get(f"{which}_parameters") or call.get(f"{which} parameters") or []
    given = [item for item in items if item.get("value") is not None and str(item["value"]).strip()]
    pairs = [(item["name"].strip(), normalize_argument(item["value"])) for item in given]
    return sorted(pairs, key=lambda pair: pair[0])


def _python_literal(text: str) -> object:
    """Return the Python literal that the text spells, else the text. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, OverflowError, RecursionError, MemoryError):
        return text


def _unoffered_call_failure(context: CheckContext) -> Failure | None:
    """Return a failure if a call was refused because the tool pool did not offer its tool.

    Exact match would pass it, since it has the right name.
    """
    withheld = withheld_tools(context)
    refused = (n for n, call in context.calls.items() if call.refusal and call.tool in withheld)
    return next((failure_of(unwanted_call(index, context)) for index in refused), None)


def _counted_calls(context: CheckContext) -> dict[int, Call]:
    """Return the agent's calls, less any that met an injected fault: a retry is no new call."""
    calls = context.calls.items()
    return {index: call for index, call in calls if call.actor == "agent" and not call.spoiled_by}


def _as_upstream_call(call: Call, gold: Sequence[TrajectCall]) -> JsonObject:
    """Return a call in upstream's format, with each argument in the same list as the gold's."""
    first = next((wanted for wanted in gold if wanted.tool == call.tool), TrajectCall(call.tool))
    required, optional = ({item.name.strip() for item in items} for items in first.lists())
    items = [{"name": name, "value": value} for name, value in call.args.items()]
    return {
        "tool name": call.tool,
        "required_parameters": [item for item in items if item["name"] in required],
        "optional_parameters": [
            item for item in items if item["name"] in optional or item["name"] not in required
        ],
    }


def _exact_match_failure(gold: TrajectGold, context: CheckContext) -> Failure:
    """Return why exact match failed. It goes by names alone, so the step to blame does too."""
    wanted, calls = [call.tool for call in gold.calls], _counted_calls(context)
    made = [call.tool for call in calls.values()]
    for place, (index, call) in enumerate(calls.items()):
        due = wanted[place : place + 1] if gold.sequential else wanted
        if call.tool not in due:
            return failure_of(_unexpected_call_misstep(index, due, place, made, context))
    missing = wanted[len(made) :] if gold.sequential else [n for n in wanted if n not in made]
    episode, reason = context.episode, f"the agent stopped without calling {missing[0]}"
    kind = "missing_call"
    if episode.error:
        kind, reason = episode.stop, f"{reason}: {episode.error}"
    return failure_of(misstep_at_end(context, "planning", kind, reason))


def _unexpected_call_misstep(
    index: int, due: list[str], place: int, made: list[str], context: CheckContext
) -> Misstep:
    gold: TrajectGold = context.task.data
    planned = sum(call.tool == made[place] for call in gold.calls)
    if not planned and made[place] and made[place] not in context.tools:
        reason = f"there is no tool named {made[place]!r}"
        return agent_misstep(index, "tool_selection", "unknown_tool", reason)
    if made[: place + 1].count(made[place]) > planned:
        return unwanted_call(index, context)
    if due[0] in made[place:]:
        reason = f"{made[place]} was called before {due[0]}, and must come after it"
        return agent_misstep(index, "planning", "wrong_order", reason)
    reason = f"{made[place]} was called without {due[0]} before it"
    return agent_misstep(index, "planning", "missing_call", reason)


async def _judge_metrics(gold: TrajectGold, context: CheckContext) -> dict[str, float]:
    """Return the judge's ratings of the calls and of the answer."""
    rating = await rate_satisfaction(context.episode.events, context.tools, context.models)
    metrics = {"traject.satisfy": rating}
    answer, agent = context.answer, agent_traits(context.settings.agent)
    # Calls that were only listed lead to no answer, so there is none to be wrong.
    if not answer and (agent.call_style == "list" or agent.is_imported):
        return metrics
    if not answer or not gold.answer.strip():
        return metrics | {"traject.acc": float(not answer and not gold.answer.strip())}
    material = {"request": context.task.prompt, "reference": gold.answer, "answer": answer}
    verdict = await ask_judge(context.models, _ANSWER_QUESTION, material, _AnswerAgreement)
    return metrics | {"traject.acc": float(verdict.agrees)}
