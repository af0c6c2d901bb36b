"""The `judge` check: assertions about an episode, each put to the judge model."""

from typing import Literal

from msgspec import Struct

from misstep.core.errors import Invalid, Location
from misstep.core.shapes import as_list
from misstep.core.values import Json, brief, shorten
from misstep.grading.calls import listed
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.grading.judge import ask_judge, transcript

_BRIEF = """\
You are reviewing a record of an AI agent at work, one event a line. The user never saw the \
agent's calls, or what it only thinks. Going by the record alone, decide whether this is true:

{assertion}

Give a short reason, then the verdict: "pass" if it is true, and "fail" if it is false or the \
record does not show it."""


class Ruling(Struct, kw_only=True):
    reason: str = ""
    verdict: Literal["pass", "fail"]


def _parse(data: Json, _scope: Scope, at: Location) -> list[str]:
    assertions = as_list(data)
    for index, item in enumerate(assertions or [None]):
        if not isinstance(item, str) or not item.strip():
            problem = f"judge takes sentences, not {brief(item if assertions else data)}"
            raise Invalid((*at, index), f"{problem}; put text that has a colon in quotes")
    return assertions


async def _run(assertions: list[str], evidence: Evidence) -> Failure | None:
    record, untrue = {"record": transcript(evidence.episode.events)}, []
    for assertion in assertions:
        ruling = await ask_judge(
            evidence.models, _BRIEF.format(assertion=assertion), record, Ruling
        )
        if ruling.verdict == "fail":
            untrue.append(f"{brief(assertion)} does not hold: {shorten(ruling.reason, 300)}")
    return listed(untrue)


JUDGE = Check(_parse, _run)
