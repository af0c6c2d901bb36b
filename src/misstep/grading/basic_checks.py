"""The checks `calls`, `state`, `says` and `answer`."""

import re

from misstep.core.compare import Change, below, state_differences
from misstep.core.dialogue import is_farewell, spoken, takes_back
from misstep.core.errors import BrokenTask, Inconclusive, Invalid, Location
from misstep.core.paths import lookup, walk
from misstep.core.plan import Plan
from misstep.core.plan_parser import parse_plan
from misstep.core.shapes import as_list, as_mapping
from misstep.core.tokens import tokens
from misstep.core.values import MISSING, Json, JsonObject, brief, call_text
from misstep.grading.answers import answer_problem
from misstep.grading.calls import calls_failure, listed
from misstep.grading.evidence import Check, Evidence, Failure, Scope
from misstep.grading.text import keys_of, places


def _parse_calls(data: Json, scope: Scope, at: Location) -> Plan:
    if data is None:
        raise Invalid(at, "calls is empty; list the steps, or write `calls: []` to forbid writes")
    return parse_plan(data, scope.tools, at)


async def _calls(_plan: Plan, evidence: Evidence) -> Failure | None:
    assert evidence.route is not None
    failure = calls_failure(evidence.route, evidence)
    if failure and evidence.route.doubt:
        raise Inconclusive(f"the calls could not be graded: {evidence.route.doubt}")
    if failure and evidence.settings.agent == "reference":
        _require_usable_arguments(evidence)
    return failure


def _require_usable_arguments(evidence: Evidence) -> None:
    """A step may accept any arguments, but the reference agent has only those that it gives."""
    planned = [(move.step.tool, move.args) for move in evidence.moves]
    for call in evidence.calls.values():
        if call.refusal == "invalid_arguments" and (call.tool, call.args) in planned:
            raise BrokenTask(
                f"the reference plan fails at {call_text(call.tool, call.args)}: {call.error}; "
                "give the step an example under `args`, and `compare` it as `any` to accept others"
            )


def _parse_state(data: Json, _scope: Scope, at: Location) -> JsonObject:
    if not as_mapping(data, "state", at):
        raise Invalid(
            at, "state checks nothing; give paths and values, as in {orders.A1.paid: true}"
        )
    return dict(data)


def state_mismatches(wanted: JsonObject, evidence: Evidence) -> list[Change]:
    mismatches: list[Change] = []
    for path, value in wanted.items():
        taken, _, left = walk(evidence.final, path)
        found, rules = lookup(evidence.final, path), evidence.compare
        for key in (*taken, *left):
            rules = rules and below(rules, key)
        rules = tuple(rule for rule in rules if rule.path or rule.how != "any")  # it was asked for
        if not (value is None and found is MISSING):
            mismatches += state_differences(value, found, rules, (*taken, *left))
    return mismatches


async def _state(wanted: JsonObject, evidence: Evidence) -> Failure | None:
    return listed(change.as_mismatch() for change in state_mismatches(wanted, evidence))


def _parse_says(data: Json, _scope: Scope, at: Location) -> list[Json]:
    items = as_list(data)
    for index, item in enumerate(items or [None]):
        if item is None or isinstance(item, list | dict) or not keys_of(item):
            problem = f"says takes words, phrases or numbers, not {brief(item if items else data)}"
            raise Invalid((*at, index), f"{problem}; put text that has a colon in quotes")
    return items


async def _says(items: list[Json], evidence: Evidence) -> Failure | None:
    said = [tokens(message.text) for message in evidence.said]
    unsaid = [item for item in items if not any(places(item, words) for words in said)]
    if not unsaid:
        return None
    parts = {(word.key,) for words in said for word in words if word.is_part}
    but = ", except inside a date, time or id" if parts.issuperset(map(keys_of, unsaid)) else ""
    return Failure(f"the agent never said {', '.join(map(brief, unsaid))}{but}")


def _parse_answer(data: Json, _scope: Scope, at: Location) -> Json:
    if isinstance(data, str) and not keys_of(data):
        raise Invalid(at, "answer is blank; give a value, a list of values or a list of rows")
    return data


async def _answer(expected: Json, evidence: Evidence) -> Failure | None:
    if not evidence.answer:
        return Failure(f"there is no final answer; it should state {brief(expected)}")
    problem = answer_problem(expected, evidence.answer)
    if problem and (earlier := _before_goodbyes(evidence)):
        problem = answer_problem(expected, earlier)
        return Failure(f"the answer {brief(earlier)} {problem}") if problem else None
    return Failure(f"the answer {brief(evidence.answer)} {problem}") if problem else None


def _before_goodbyes(evidence: Evidence) -> str | None:
    """The agent's last words before the user's thanks, if it was only polite after them."""
    talk = [said for _, said in spoken(evidence.episode.events[evidence.opening :])]
    end = len(talk)
    for place in reversed(range(1, len(talk) - 1)):
        before, said = talk[place - 1], talk[place]
        if said.actor == "user" and not is_farewell(said.text):
            break
        if said.actor == "user" and before.actor == "agent":
            end = place
    later = " ".join(said.text for said in talk[end:] if said.actor == "agent")
    if end == len(talk) or takes_back(later) or re.search(r"\d|(?i:actually|correction)", later):
        return None
    return talk[end - 1].text


CALLS = Check(_parse_calls, _calls)
STATE = Check(_parse_state, _state)
SAYS = Check(_parse_says, _says)
ANSWER = Check(_parse_answer, _answer)
