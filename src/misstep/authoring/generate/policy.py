"""Carrying the source suite's policy into the generated one.

Prose cannot be read without a model. So the policy is kept, and the tasks are made fair under it in
two ways: the agent is told that the checks which it asks for have been made, and a write that it
restricts is asked for only where the source's own tasks show that it is allowed.
"""

from collections.abc import Mapping, Sequence
from itertools import islice

from misstep.agents import reference
from misstep.authoring.audit.job import examiner_of
from misstep.core.leaves import scalars
from misstep.core.settings import Settings
from misstep.core.slots import tools_in
from misstep.core.tasks import Task
from misstep.core.values import Json, encode
from misstep.episodes.suite import Suite
from misstep.generation.tools.names import read_names, terms
from misstep.generation.tools.probing.records import RecordIndex, statuses_of

MOST_TASKS_READ = 1000
_MOST_PLAYED = 10  # for each tool

_ROLE = "You are an assistant who acts through tools."
_CLEARED = (
    "In this conversation, take it that the user has been identified, and that they qualify for "
    "what they ask wherever the tools allow it."
)
_CONSENT = (
    "Their request is their consent, so ask a question only if you lack something that no tool can "
    "tell you."
)
_CONDUCT = (
    "Never guess an id. If a thing cannot be done as asked, change nothing, and say that you "
    "cannot do it. Give names and figures exactly as the tools give them."
)


def instructions_from(policy: str, rules: Json, fixed: Mapping[str, Json]) -> str:
    """`fixed` has the arguments that every task takes for granted, such as a repository's path."""
    sentences = [_CLEARED if policy else _ROLE, "Do all that the user asks, and nothing more."]
    if not _asks_for_confirmation(rules):
        sentences.append(_CONSENT)
    sentences.append(_CONDUCT)
    for name, value in fixed.items():
        sentences.append(f"Wherever a tool asks for {name}, give {encode(value).decode()}.")
    return "\n\n".join(filter(None, [policy, " ".join(sentences)]))


def _asks_for_confirmation(rules: Json) -> bool:
    entries = rules if isinstance(rules, list) else [rules]
    return any(isinstance(entry, dict) and "confirm" in entry for entry in entries)


async def precedents(source: Suite) -> dict[str, set[str] | None]:
    """For each restricted write, the statuses of the records that the source's tasks use it on.

    A write counts as restricted if the policy has its verb, and a task forbids it. It has None if
    no task uses it.
    """
    tasks = [source.task(name) for name in islice(source.fingerprints, MOST_TASKS_READ)]
    forbidden = {
        rule.tool for task in tasks for rule in task.expect.get("never", ()) if not rule.args
    }
    found: dict[str, set[str] | None] = {}
    for tool in sorted(forbidden & _writes_spoken_of(source)):
        using = [task for task in tasks if tool in tools_in(task.plan or ())]
        found[tool] = await _statuses_met(tool, using[:_MOST_PLAYED], source) if using else None
    return found


def _writes_spoken_of(source: Suite) -> set[str]:
    tools, policy = source.source.tools, set(terms(source.instructions))
    return {t for t, name in read_names(tools).items() if tools[t].writes and name.verb in policy}


async def _statuses_met(tool: str, tasks: Sequence[Task], source: Suite) -> set[str]:
    statuses: set[str] = set()
    async with examiner_of(source, Settings()) as examiner:
        for task in tasks:
            trial = await examiner.bench.trial(task, reference.play)
            keys = scalars(
                [call.args for call in trial.calls if call.tool == tool and not call.error]
            )
            index = RecordIndex(trial.start)
            statuses |= statuses_of(record for key in keys for record in index.with_id(key))
    return statuses
