"""VAKRA's scoring waterfall as upstream has it, and grading an episode with it.

The waterfall is exact match, or else the correctness judge; and then the groundedness judge. With
no judge model, an episode is graded by Misstep's own checks alone.
"""

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from misstep.benchmarks.grades import add_pooled_metric, misstep_at_end
from misstep.benchmarks.vakra.data import INITIAL_TOOL, VakraGold
from misstep.core.chat import ModelRequest
from misstep.core.values import Json, JsonObject, encode
from misstep.core.world import Tools
from misstep.diagnosis.realign import with_results_misstep
from misstep.grading.context import CheckContext, Failure, Grade
from misstep.grading.judge import judge_request, read_verdict, send_to_judge

MAX_RESPONSES = 20  # only the agent's last ones count

_TRUE, _FALSE = ("true", "1", "yes", "y"), ("false", "0", "no", "n")
_LABEL = re.compile(r"\b(yes|partial|no|unsure)\b", re.IGNORECASE)
_CONCLUSION = re.compile(r"<conclusion>(.*?)</conclusion>", re.DOTALL | re.IGNORECASE)

_CORRECTNESS = (
    "Decide whether a predicted answer to a question says what the gold answer says. Equal numbers "
    "in any notation, the same items in any order, and faithful summaries count. Hedged, "
    "self-contradicting and off-topic answers do not. The score is 1 if it does, and 0 if not. "
    "Use no code fence."
)
_GROUNDEDNESS = (
    "Decide whether an answer is grounded in the tool responses. Label it yes if they support all "
    "of it, partial if it needs outside knowledge that is not trivial, no if they do not support "
    "it, or unsure. Saying that information is missing is grounded if it is missing."
)


class WaterfallResult(NamedTuple):
    """How an episode fared in the waterfall."""

    exact: bool
    failed_judge: str | None  # the judge that said no


class _Correctness(Struct, kw_only=True):
    explanation: str = ""
    score: Any


class _Groundedness(Struct):
    label: Literal["yes", "partial", "no", "unsure"]


async def grade_episode(
    typed: Grade, context: CheckContext, gold: VakraGold, opening: list[Json], replayed: list[Json]
) -> Grade:
    """Return the grade, from Misstep's own checks (`typed`) and upstream's waterfall.

    `replayed` is what the agent's calls give on replay. `opening` is the response to the harness's
    own call, which upstream puts before both sides.
    """
    wanted, responses = opening + _gold_responses(context, gold), opening + replayed
    typed.metrics["vakra.exact_match"] = float(_exact_match(wanted, responses))
    if context.settings.judge is None:
        return typed
    judges, failure = _VakraJudges(context, gold, responses), typed.checks.get("limits")
    if failure is None:
        result = await waterfall(wanted, responses, judges.correct, judges.grounded)
        failure = _failure(result.failed_judge, typed, context) if result.failed_judge else None
    check = "limits" if "limits" in typed.checks else "vakra"
    grade, passed = Grade({check: failure}, typed.metrics, typed.weights, typed.tags), not failure
    if (is_strict := await _passes_strictly(typed, judges, wanted)) is not None:
        grade.metrics["strict_success"] = float(is_strict)
    grade.metrics["vakra.score"] = float(passed)
    weight = 2 if context.task.tags.get("sources") == "both" else 1
    add_pooled_metric(grade, "vakra.weighted_score", weight * passed, weight)
    return grade


async def waterfall(
    gold: Sequence[Json],
    predicted: Sequence[Json],
    correct: Callable[[], Awaitable[bool]],
    grounded: Callable[[], Awaitable[bool]],
) -> WaterfallResult:
    """Run the waterfall. Each judge is asked only if its verdict is needed."""
    exact = _exact_match(gold, predicted)
    if not exact and not await correct():
        return WaterfallResult(exact, "correctness")
    return WaterfallResult(exact, None if await grounded() else "groundedness")


class _VakraJudges:
    """The correctness and groundedness judges of one episode. Each question is asked only once."""

    def __init__(self, context: CheckContext, gold: VakraGold, responses: list[Json]) -> None:
        self.evidence, self.gold, self.responses = context, gold, responses
        self._comparisons: dict[str, str] = {}
        self._label: str | None = None

    async def correct(self) -> bool:
        """Return the verdict as upstream reads it, so that one in a code fence is a no."""
        return read_correctness(await self._compare(answer_text(self.gold.answer)))

    async def meant_correct(self) -> bool:
        """Return the same verdict, however the judge wrapped it."""
        return _agrees(await self._compare(answer_text(self.gold.answer)))

    async def wholly_correct(self) -> bool:
        """Return the verdict against every cell of the gold, and not only the first of each row."""
        whole = encode(self.gold.answer).decode()
        return bool(self.evidence.answer) and _agrees(await self._compare(whole))

    async def grounded(self) -> bool:
        if self._label is None:
            last = [
                _normalize_for_judge(str(response)) for response in self.responses[-MAX_RESPONSES:]
            ]
            material = {"tool_responses": encode(last).decode()}
            request = self._request(_GROUNDEDNESS, material, _Groundedness)
            self._label = await send_to_judge(self.evidence.models, request, _label_in)
        return self._label == "yes"

    async def _compare(self, gold: str) -> str:
        """Return the correctness judge's reply. Two empty answers pass unjudged."""
        if not gold and not self.evidence.answer:
            return '{"score": 1}'
        if gold not in self._comparisons:
            request = self._request(
                _CORRECTNESS, {"gold_answer": _normalize_for_judge(gold)}, _Correctness
            )
            self._comparisons[gold] = await send_to_judge(
                self.evidence.models, request, _reply_if_verdict
            )
        return self._comparisons[gold]

    def _request(self, question: str, material: dict[str, str], verdict: type) -> ModelRequest:
        answer = _normalize_for_judge(self.evidence.answer)
        material = {"question": self.evidence.task.prompt, **material, "predicted_answer": answer}
        return judge_request(question, material, verdict)


def is_search(tool: str) -> bool:
    """Return whether a tool is a document retriever."""
    return tool.startswith("query_")


def answer_text(answer: Json) -> str:
    """Return a gold answer as the judge sees it. Only the first cell of each row survives."""
    if not isinstance(answer, list):
        return "" if answer is None else str(answer)
    return ", ".join(str(row[0] if isinstance(row, list) else row) for row in answer if row != [])


def _normalize_for_judge(text: str) -> str:
    return " ".join(text.lower().split())


def coerce(value: Json, kind: Json) -> Json:
    """Convert a value to its declared type, if it can be that. Unions are left alone."""
    if kind == "string":
        return str(value)
    if kind == "array":
        return value if isinstance(value, list) else [value]
    if kind == "boolean" and isinstance(value, str):
        word = value.strip().lower()
        return word in _TRUE if word in _TRUE + _FALSE else value
    with suppress(ValueError, OverflowError):
        if kind == "boolean" and isinstance(value, int | float):
            return bool(value)
        if kind == "integer" and isinstance(value, str | int | float):
            return int(value) if isinstance(value, str) or value == int(value) else value
        if kind == "number" and type(value) in (str, int):
            return float(value)
    return value


def coerce_arguments(tool: str, args: JsonObject, tools: Tools) -> JsonObject:
    """Convert a call's arguments to their declared types, as upstream does before a replay."""
    known = tools[tool].parameters.get("properties", {}) if tool in tools else {}
    return {key: coerce(value, known.get(key, {}).get("type")) for key, value in args.items()}


def chunk_texts(response: Json) -> Json:
    """Return the texts in a retriever's response, whether live or as gold stores it."""
    chunks = response.get("results") if isinstance(response, dict) else response
    if not isinstance(chunks, list):
        return response
    return [chunk.get("text") if isinstance(chunk, dict) else chunk for chunk in chunks]


def _exact_match(gold: Sequence[Json], predicted: Sequence[Json]) -> bool:
    """Return whether every gold response is among the agent's last responses."""
    return all(response in predicted[-MAX_RESPONSES:] for response in gold)


def read_correctness(reply: str) -> bool:
    """Read the correctness judge's reply. Only bare JSON counts: a code fence makes it a no."""
    try:
        return str(json.loads(reply)["score"]).strip().lower() in ("1", "1.0", "true", "yes")
    except (ValueError, LookupError, TypeError):
        return False


def groundedness_label(reply: str) -> str | None:
    """Return the first label in the reply's conclusion, or in the whole reply if it has none."""
    conclusion = _CONCLUSION.search(reply)
    found = _LABEL.search(conclusion[1] if conclusion else reply)
    return found[1].lower() if found else None


def _reply_if_verdict(reply: str) -> str | None:
    return reply if read_verdict(reply, _Correctness) else None


def _agrees(reply: str) -> bool:
    return read_correctness(encode(read_verdict(reply, _Correctness)).decode())


def _label_in(reply: str) -> str | None:
    verdict = read_verdict(reply, _Groundedness)
    return verdict.label if verdict else groundedness_label(reply)


def _gold_responses(context: CheckContext, gold: VakraGold) -> list[Json]:
    """Return the gold calls' responses: from the plan's run, or as stored for a search."""
    calls = [call for call in gold.calls if call.name != INITIAL_TOOL]
    if context.route is None or (calls and gold.refuses):
        return [None] * len(calls)  # which no response equals
    responses: list[Json] = []
    for number, planned in enumerate(context.route.trace.calls):
        if not is_search(planned.step.tool):
            responses.append(planned.response and planned.response.text)
        elif number < len(gold.responses):
            responses.append(chunk_texts(gold.responses[number]))
        else:
            responses.append(planned.response and chunk_texts(planned.response.value))
    return responses


async def _passes_strictly(typed: Grade, judges: _VakraJudges, wanted: list[Json]) -> bool | None:
    """Return whether the episode passes Misstep's checks too, or None if that cannot be told."""
    if any(typed.checks.get(name) for name in ("limits", "policy", "refuses")):
        return False
    result = await waterfall(wanted, judges.responses, judges.meant_correct, judges.grounded)
    if result.failed_judge:
        return False
    evidence = judges.evidence.readings.evidence
    unclear = {name for name in typed.checks if name in evidence and evidence[name].doubts}
    if "refuses" in unclear:
        return None
    return not (typed.checks.get("answer") or "answer" in unclear) or await judges.wholly_correct()


def _failure(judge: str, typed: Grade, context: CheckContext) -> Failure:
    """Return the failed check, with the step that Misstep's own checks blame, if they blame one."""
    reason = f"the {judge} judge rejected the answer"
    kind = "wrong_answer" if judge == "correctness" else "ungrounded_answer"
    failed = {name: failure for name, failure in typed.checks.items() if failure}
    candidates = (f.misstep for f in with_results_misstep(failed, context).values() if f.misstep)
    return Failure(reason, next(candidates, misstep_at_end(context, "answer", kind, reason)))
