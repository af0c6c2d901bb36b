"""Putting a task's natural-language assertions to the judge."""

from collections.abc import Sequence

from msgspec import Struct

from misstep.benchmarks.tau2.messages import messages_of
from misstep.benchmarks.tau2.reward import Opinion
from misstep.benchmarks.tau2.wording import Wording
from misstep.core.chat import Models, Request, Said
from misstep.core.records import Event, parsed
from misstep.core.values import encode
from misstep.grading.judge import ask_judge, consult, read_verdict, transcript

_QUESTION = (
    "A support agent has served a customer. For each statement in turn, decide from the "
    "conversation whether it is true of what happened. Give one result for each statement."
)


class _Result(Struct, rename="camel", kw_only=True):
    expected_outcome: str = ""
    reasoning: str = ""
    met_expectation: bool


class _Verdict(Struct):
    results: list[_Result]


async def ask_opinions(
    assertions: list[str], events: Sequence[Event], wording: Wording, models: Models
) -> list[Opinion]:
    if "judge_system" in wording.prompts:
        lines = (f"{message['role']}: {message['content']}" for message in messages_of(events))
        asked = wording.fill("judge_user", conversation="\n".join(lines), assertions=assertions)
        request = Request(wording.fill("judge_system"), [Said(asked)])
        verdict = await consult(models, request, lambda reply: _as_upstream_reads(reply, asked))
    else:
        material = {"conversation": transcript(events), "statements": encode(assertions).decode()}
        verdict = await ask_judge(
            models,
            _QUESTION,
            material,
            _Verdict,
            accept=lambda found: len(found.results) == len(assertions),
        )
    return [Opinion(r.expected_outcome, r.met_expectation, r.reasoning) for r in verdict.results]


def _as_upstream_reads(reply: str, asked: str) -> _Verdict | None:
    """A bare object with no results passes upstream. The strict figure does not accept it."""
    data = parsed(reply, plain=False)
    if isinstance(data, dict) and "results" not in data:
        return _Verdict([])
    return read_verdict(reply, _Verdict, quoted=asked)
