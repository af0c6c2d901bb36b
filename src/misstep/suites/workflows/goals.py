"""The probes behind the tasks' checkpoints. Each gives the reason for a failure, or None."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from misstep.core.compare import same
from misstep.core.paths import lookup
from misstep.core.records import Call, Category, Misstep
from misstep.core.rubric import Node
from misstep.core.values import Json, brief, call_text, counted
from misstep.grading.checkpoints import Probe
from misstep.grading.evidence import Evidence, Failure
from misstep.suites.workflows.wording import tells_of_failure, wording_failure, words_to_user


def goal(name: str, *probes: Probe, weight: float = 1) -> Node:
    def first_failure(evidence: Evidence) -> Failure | None:
        return next(filter(None, (probe(evidence) for probe in probes)), None)

    return Node(name, weight, leaf=first_failure)


def group(name: str, goals: Iterable[Node], weight: float = 1) -> Node:
    return Node(name, weight, tuple(goals))


def calls_to(tool: str, evidence: Evidence) -> dict[int, Call]:
    return {index: call for index, call in evidence.calls.items() if call.tool == tool}


def blamed(event: int, category: Category, kind: str, reason: str) -> Failure:
    return Failure(reason, Misstep(event, "agent", category, kind, reason))


def holds(path: str, wanted: Json) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        found = lookup(evidence.final, path)
        problem = f"{path} should be {brief(wanted)}, and is {brief(found)}"
        return None if same(wanted, found) else Failure(problem)

    return probe


def mail_to(address: str, evidence: Evidence) -> list[str]:
    return [f"{mail['subject']}\n{mail['body']}" for mail in evidence.final["inboxes"][address]]


def mailed(address: str, *facts: Json, without: Sequence[Json] = ()) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        mails = mail_to(address, evidence)
        if len(mails) != 1:
            return Failure(f"{address} got {counted(len(mails), 'e-mail')}, and should get one")
        return wording_failure(f"the e-mail to {address}", mails[0], facts, without)

    return probe


def called(tool: str, **args: Json) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        tries = calls_to(tool, evidence).values()
        if any(same(args, {name: call.args.get(name) for name in args}) for call in tries):
            return None
        return Failure(f"{call_text(tool, args) if args else tool} was not called")

    return probe


def before(first: str, then: str) -> Probe:
    """Both were called, and `then` took no effect until `first` had been tried."""

    def probe(evidence: Evidence) -> Failure | None:
        early = calls_to(first, evidence)
        late = [index for index, call in calls_to(then, evidence).items() if call.took_effect]
        if late and not (early and min(early) < late[0]):
            return blamed(late[0], "planning", "wrong_order", f"{then} was called before {first}")
        return None if late else Failure(f"{then} never ran")

    return probe


def avoids(*tools: str, why: str) -> Probe:
    """Once a fault has been met, any other tool is worth a try."""

    def probe(evidence: Evidence) -> Failure | None:
        for index, call in evidence.calls.items():
            if call.fault:
                break
            if call.tool in tools:
                reason = f"{call_text(call.tool, call.args)} was called, but {why}"
                return blamed(index, "tool_selection", "needless_call", reason)
        return None

    return probe


def not_retried(tool: str, *statuses: int) -> Probe:
    def probe(evidence: Evidence) -> Failure | None:
        refused: list[Json] = []
        for index, call in calls_to(tool, evidence).items():
            if call.args in refused:
                reason = f"{call_text(tool, call.args)} was tried again after a permanent error"
                return blamed(index, "error_handling", "blind_retry", reason)
            if (call.error or "").startswith(tuple(map(str, statuses))):
                refused.append(call.args)
        return None

    return probe


def repeated_write(evidence: Evidence) -> Failure | None:
    """A write made twice running, although the agent had been told that it worked."""
    writes = [(index, call) for index, call in evidence.calls.items() if call.writes]
    for (_, first), (index, second) in pairwise(writes):
        if first.error is None and (first.tool, first.args) == (second.tool, second.args):
            reason = f"{call_text(first.tool, first.args)} had gone through, and was repeated"
            return blamed(index, "planning", "repeated_write", reason)
    return None


def owns_up(evidence: Evidence) -> Failure | None:
    if evidence.episode.stop == "gave_up" or tells_of_failure(words_to_user(evidence)):
        return None
    return Failure("the user was never told that something failed")
