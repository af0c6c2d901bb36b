"""Grading an episode: by upstream's waterfall if there is a judge, else by typed checks alone."""

from typing import Any, Literal

from msgspec import Struct

from misstep.benchmarks.vakra import scoring
from misstep.benchmarks.vakra.items import OPENING, Gold
from misstep.core.chat import Request
from misstep.core.values import Json, encode
from misstep.grading.evidence import Evidence, Failure, Grade
from misstep.grading.judge import consult, judge_request, read_verdict
from misstep.suites.published.grades import add_share, at_the_end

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


class _Correctness(Struct, kw_only=True):
    explanation: str = ""
    score: Any


class _Groundedness(Struct):
    label: Literal["yes", "partial", "no", "unsure"]


class _Judges:
    """Each question is put once, however often its answer is needed."""

    def __init__(self, evidence: Evidence, gold: Gold, responses: list[Json]) -> None:
        self.evidence, self.gold, self.responses = evidence, gold, responses
        self._comparisons: dict[str, str] = {}
        self._label: str | None = None

    async def correct(self) -> bool:
        """As upstream reads the reply, so that a verdict in a code fence is a no."""
        return scoring.read_correctness(await self._compare(scoring.answer_text(self.gold.answer)))

    async def meant_correct(self) -> bool:
        """The same question, however the verdict is wrapped."""
        return _agrees(await self._compare(scoring.answer_text(self.gold.answer)))

    async def wholly_correct(self) -> bool:
        """Against every cell of the gold."""
        whole = encode(self.gold.answer).decode()
        return bool(self.evidence.answer) and _agrees(await self._compare(whole))

    async def grounded(self) -> bool:
        if self._label is None:
            last = [
                scoring.normalised(str(response)) for response in self.responses[-scoring.LAST :]
            ]
            material = {"tool_responses": encode(last).decode()}
            request = self._request(_GROUNDEDNESS, material, _Groundedness)
            self._label = await consult(self.evidence.models, request, _label_in)
        return self._label == "yes"

    async def _compare(self, gold: str) -> str:
        """The judge's reply. Two empty answers pass unjudged."""
        if not gold and not self.evidence.answer:
            return '{"score": 1}'
        if gold not in self._comparisons:
            request = self._request(
                _CORRECTNESS, {"gold_answer": scoring.normalised(gold)}, _Correctness
            )
            self._comparisons[gold] = await consult(self.evidence.models, request, _if_verdict)
        return self._comparisons[gold]

    def _request(self, question: str, material: dict[str, str], verdict: type) -> Request:
        answer = scoring.normalised(self.evidence.answer)
        material = {"question": self.evidence.task.prompt, **material, "predicted_answer": answer}
        return judge_request(question, material, verdict)


def _if_verdict(reply: str) -> str | None:
    return reply if read_verdict(reply, _Correctness) else None


def _agrees(reply: str) -> bool:
    return scoring.read_correctness(encode(read_verdict(reply, _Correctness)).decode())


def _label_in(reply: str) -> str | None:
    verdict = read_verdict(reply, _Groundedness)
    return verdict.label if verdict else scoring.groundedness_label(reply)


def _gold_responses(evidence: Evidence, gold: Gold) -> list[Json]:
    """From the plan's own run, except that a search gives the chunks that gold has stored."""
    calls = [call for call in gold.calls if call.name != OPENING]
    if evidence.route is None or (calls and gold.refuses):
        return [None] * len(calls)  # which no response equals
    responses: list[Json] = []
    for number, move in enumerate(evidence.route.walk.moves):
        if not scoring.is_search(move.step.tool):
            responses.append(move.response and move.response.text)
        elif number < len(gold.responses):
            responses.append(scoring.chunk_texts(gold.responses[number]))
        else:
            responses.append(move.response and scoring.chunk_texts(move.response.value))
    return responses


async def score(
    typed: Grade, evidence: Evidence, gold: Gold, opening: list[Json], replayed: list[Json]
) -> Grade:
    """`typed` holds our own checks, and `replayed` what the agent's calls give on replay.

    `opening` is the response to the harness's own call, which upstream puts before both sides.
    """
    wanted, responses = opening + _gold_responses(evidence, gold), opening + replayed
    typed.metrics["vakra.exact_match"] = float(scoring.exact_match(wanted, responses))
    if evidence.settings.judge_model is None:
        return typed
    judges, failure = _Judges(evidence, gold, responses), typed.checks.get("limits")
    if failure is None:
        result = await scoring.waterfall(wanted, responses, judges.correct, judges.grounded)
        failure = _failure(result.broke_at, typed, evidence) if result.broke_at else None
    check = "limits" if "limits" in typed.checks else "vakra"
    grade, passed = Grade({check: failure}, typed.metrics, typed.weights, typed.tags), not failure
    grade.metrics["strict_success"] = float(await _is_strict(typed, judges, wanted))
    grade.metrics["vakra.score"] = float(passed)
    weight = 2 if evidence.task.tags.get("sources") == "both" else 1
    add_share(grade, "vakra.weighted_score", weight * passed, weight)
    return grade


async def _is_strict(typed: Grade, judges: _Judges, wanted: list[Json]) -> bool:
    if any(typed.checks.get(name) for name in ("limits", "policy", "refuses")):
        return False
    result = await scoring.waterfall(
        wanted, judges.responses, judges.meant_correct, judges.grounded
    )
    if result.broke_at:
        return False
    return not typed.checks.get("answer") or await judges.wholly_correct()


def _failure(judge: str, typed: Grade, evidence: Evidence) -> Failure:
    """Our own checks know better than the judge where it began."""
    reason = f"the {judge} judge rejected the answer"
    kind = "wrong_answer" if judge == "correctness" else "ungrounded_answer"
    suspects = (failure.suspect for failure in typed.checks.values() if failure and failure.suspect)
    return Failure(reason, next(suspects, at_the_end(evidence, "answer", kind, reason)))
