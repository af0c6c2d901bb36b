"""Making one task from one episode: a finished one, or one for the user to complete."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct

from misstep.applications.catalogue import HANDOFF_NAME
from misstep.core.records import Call, Episode, calls_in
from misstep.core.state import dotted
from misstep.core.task import Task
from misstep.core.values import JsonObject, digest, leaves
from misstep.core.world import Tools
from misstep.regression.plan import PlanWriter
from misstep.regression.turns import UserTurn, is_bare_reply, user_keys, user_turns
from misstep.text.words import may_write, slug
from misstep.traces.adk import NAME as ADK
from misstep.traces.conversations import exact_task
from misstep.traces.gaps import gaps_of

_TO_DO = "Write what should have happened under `expect`, and remove `todo`."
_GENERIC_ID_WORDS = {"trace", "session", "chat", "conversation", "conv", "thread", "run", "log"}
_SHORT_ID = re.compile(r"#?(?=.*\d)[A-Za-z]{0,4}[-_]?\d{1,8}")


class Unusable(Exception):
    """An episode makes no task. The message says why, in words that many episodes can share."""


class TaskDraft(Struct):
    """A task as a suite file holds it, with the episode that it came from."""

    data: JsonObject
    source: str  # the episode's id
    calls: list[Call]  # the recorded ones that its plan makes
    words: str  # all that the user said
    refused: list[Call] = []  # those that failed, and that nothing made good
    only_reads: bool = False
    duplicates: int = 0  # episodes that were merged into it

    @property
    def checks_no_answer(self) -> bool:
        """Whether any words at all would pass it, once its look-ups are made."""
        return self.only_reads and not self.is_todo and "says" not in self.data["expect"]

    @property
    def is_todo(self) -> bool:
        return "todo" in self.data


class KnownTools(Struct, frozen=True):
    """What is known of the tools that the tasks are for."""

    specs: Tools = {}
    is_complete: bool = False  # there are no others, and each says whether it writes
    can_be_tried: bool = False  # each task will be run on them

    def writes(self, call: Call) -> bool:
        """Return whether the call may have changed something. Failing all else, its name tells."""
        if self.is_complete and call.tool in self.specs:
            return self.specs[call.tool].writes
        is_guessed = may_write(call.tool) and not _is_handoff(call)
        return call.writes or bool(call.changes) or is_guessed

    def is_agents_own(self, call: Call) -> bool:
        """Return whether this is a step such as `think`, which the suite lacks and never needs."""
        return self.is_complete and call.tool not in self.specs and not self.writes(call)


def _is_handoff(call: Call) -> bool:
    """Return whether a call seems to pass the conversation on. `transfer_to_savings` has a sum."""
    takes_text = all(isinstance(value, str) for value in call.args.values())
    return takes_text and HANDOFF_NAME.search(call.tool) is not None


def what_went_wrong(episode: Episode) -> str | None:
    """Return why an episode is no example of good work, or None if nothing says so."""
    if episode.outcome == "passed":
        return None
    if episode.misstep:
        return episode.misstep.reason
    if failed := [check.reason for check in episode.checks if check.passed is False]:
        return failed[0]
    if episode.outcome == "failed" or episode.stop != "finished":
        return episode.error or f"it ended with {episode.stop}"
    if episode.metrics.get("recorded.reward", 1) <= 0:
        return "its recorded reward is 0"
    return None


def draft_task(episode: Episode, tools: KnownTools, original: Task | None) -> TaskDraft:
    """Return the episode as a task, or raise `Unusable`. `original` is the task that it was of."""
    history = original.history if original and not episode.is_imported else ()
    turns = user_turns(episode.events)[len(history) :]
    _require_usable(episode, turns)
    if not original and is_bare_reply(turns[0].text):
        raise Unusable("it begins in the middle of a conversation; record a session id")
    words = "\n".join(turn.text for turn in turns)
    if episode.origin.get("format") == ADK:  # its calls are expected ones, and were never made
        return TaskDraft(exact_task(episode), episode.task, [], words)
    made = [call for turn in turns for call in turn.calls]
    calls = _without_repeats(
        (call for call in made if call.took_effect and not tools.is_agents_own(call)), tools.writes
    )
    writer, problem = PlanWriter(turns, tools.specs, tools.writes), what_went_wrong(episode)
    refused = _never_made_good(made)
    if not (problem or original or tools.can_be_tried):
        problem = _doubt_about_world(writer, [call for call in refused if tools.writes(call)])
    task: JsonObject = {"id": _task_id(episode, made, tools, turns[0].text)}
    task["description"] = _provenance(episode)
    if problem:
        task["todo"] = {"do": _TO_DO, "problem": problem, "recorded_calls": writer.steps(made)}
    task |= user_keys(turns, tools.writes) | (_set_up_keys(original) if original else {})
    if not problem:
        if all(_is_handoff(call) and not call.args for call in calls):
            raise Unusable("no call worked, so there is nothing to check")
        said = writer.said()
        task["expect"] = {"calls": writer.steps(calls)} | ({"says": said} if said else {})
    return TaskDraft(task, episode.task, calls, words, refused, not any(map(tools.writes, calls)))


def _require_usable(episode: Episode, turns: Sequence[UserTurn]) -> None:
    if any(call.fault for _, call in calls_in(episode.events)):
        raise Unusable("it met a fault, so it may have passed by stopping short, or by a detour")
    if episode.outcome == "errored":
        raise Unusable("it errored")
    if episode.is_unclear:
        raise Unusable("a check is unclear")
    if gaps_of(episode):
        raise Unusable("a part of its trace is missing")
    if not turns:
        raise Unusable("the user said nothing")


def _never_made_good(calls: Sequence[Call]) -> list[Call]:
    """Return the last call of each tool, where that call failed."""
    last = {call.tool: call for call in calls}
    return [call for call in last.values() if call.error and not call.refusal]


def _doubt_about_world(writer: PlanWriter, refused_writes: Sequence[Call]) -> str | None:
    """Return what only a run on a world could settle about a conversation that went well."""
    if refused_writes:
        return f"{refused_writes[0].tool} failed, which may have been an outage or a fair refusal"
    if writer.repeats_new_id():
        return "the user repeats an id that a write made, and another world may make another"
    return None


def _without_repeats(calls: Iterable[Call], writes: Callable[[Call], bool]) -> list[Call]:
    """Return the calls, less each look-up that was already made since the last write."""
    kept: list[Call] = []
    known: set[str] = set()
    for call in calls:
        key = digest([call.tool, call.args])
        if key not in known:
            kept.append(call)
        known = set() if writes(call) or _is_handoff(call) else known | {key}
    return kept


def _set_up_keys(task: Task) -> JsonObject:
    """Return the keys that set a task's world and agent apart from its suite's."""
    keys = {
        "history": [{"user": user, "agent": agent} for user, agent in task.history],
        "instructions": "" if task.solo else task.instructions,
        "state": {dotted(path): value for path, value in task.state},
    }
    return {key: value for key, value in keys.items() if value}


def _provenance(episode: Episode) -> str:
    file = episode.origin.get("file")
    return f"From {episode.task}" + (f" in {Path(file).name}" if file else "")


def _task_id(episode: Episode, calls: Sequence[Call], tools: KnownTools, prompt: str) -> str:
    """Return the episode's own id if a person chose it, else one such as `cancel-order-1008`."""
    if episode.outcome != "ungraded" or _is_readable(episode.task):
        return episode.task
    if not calls:
        plain = (word for word in prompt.split() if word.strip(".,?!").isalpha())
        return "-".join(slug(" ".join(plain)).split("_")[:5]) or "task"
    main = next(filter(tools.writes, reversed(calls)), calls[-1])
    ids = [
        str(value).lstrip("#").lower()
        for path, value in leaves(main.args)
        if slug(dotted(path)).rpartition("_")[2] in ("id", "number", "order")
        if _SHORT_ID.fullmatch(str(value))
    ]
    return "-".join([slug(main.tool) or "task", *ids[:1]]).replace("_", "-")


def _is_readable(name: str) -> bool:
    parts = re.split(r"[-_ ./]", name.lower())
    is_opaque = ":" in name or any(len(p) > 5 and re.search(r"\d", p) for p in parts)
    words = {part for part in parts if part.isalpha() and len(part) > 2}
    return not is_opaque and bool({word.removesuffix("s") for word in words} - _GENERIC_ID_WORDS)
