"""`misstep export --format tasks`: recorded conversations as regression tasks.

`draft` makes a task of an episode, from the user's `turns` and a `plan` of its calls. `duplicates`
merges those that are nearly the same, and `verification` tries each on a suite's world.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby
from typing import NamedTuple

from msgspec import convert

from misstep.core.errors import InputError
from misstep.core.records import Episode
from misstep.core.settings import Settings
from misstep.core.terminal import printable
from misstep.core.values import JsonObject, counted
from misstep.core.world import ToolSpec
from misstep.files.documents import yaml_text
from misstep.regression.draft import KnownTools, TaskDraft, Unusable, draft_task, what_went_wrong
from misstep.regression.duplicates import DistinctTasks
from misstep.regression.verification import TaskVerifier, open_verifier
from misstep.runner.event_loop import run_to_end
from misstep.runner.run import for_each
from misstep.traces.base import ExportedRun
from misstep.traces.conversations import RunConversations
from misstep.traces.personal_data import Redactor

MAX_NAMED = 3  # of the episodes that were left out for one reason


class TaskOptions(NamedTuple):
    """The flags of `export --format tasks`."""

    suite: str | None = None  # on whose world each task is tried
    settings: Settings = Settings()  # that it is loaded with
    redactor: Redactor | None = None


def export_tasks(run: ExportedRun, options: TaskOptions | None = None) -> Iterator[bytes]:
    """Yield a YAML tasks file, and say on stderr what was left out of it."""
    export = _TaskExport(run, options or TaskOptions())
    tasks = run_to_end(export.tasks())
    if not tasks:
        raise InputError("\n".join(["there is no task to export", *export.notes]))
    print(*map(printable, export.notes), sep="\n", file=sys.stderr)
    yield yaml_text(tasks).encode()


class _TaskExport:
    def __init__(self, run: ExportedRun, options: TaskOptions) -> None:
        self.run, self.options, self.notes = run, options, list[str]()
        self._conversations = RunConversations(run)

    async def tasks(self) -> list[JsonObject]:
        suite, settings, redactor = self.options
        async with open_verifier(suite, settings) if suite else nullcontext() as verifier:
            drafts = self._drafts(verifier.tools if verifier else None)
            if verifier:
                drafts = await self._passable(drafts, verifier)
            if verifier and redactor:
                await _keep_what_the_world_needs(drafts, verifier, redactor)
        if drafts:
            self.notes = [*_totals(drafts, verifier), *self.notes]
        tasks = _finished(drafts)
        if redactor:
            return _with_unique_ids(redactor.redact(tasks))
        self.notes += filter(None, [Redactor.offer(tasks)])
        return _with_unique_ids(tasks)

    def _drafts(self, tools: KnownTools | None) -> list[TaskDraft]:
        """Return the distinct tasks of the run, and note the episodes that make none."""
        distinct, left_out = DistinctTasks(), defaultdict[str, list[str]](list)
        for _, trials in groupby(self.run.episodes, key=lambda episode: episode.task):
            drafts = []
            for episode in _good_first(trials):
                is_graded = episode.outcome in ("passed", "failed")
                original = self._conversations.task(episode) if is_graded else None
                try:
                    drafts.append(draft_task(episode, tools or _own_tools(episode), original))
                except Unusable as error:
                    left_out[str(error)].append(episode.task)
                if drafts and is_graded:  # its other trials are attempts at the same task
                    break
            for draft in drafts:
                distinct.add(draft)
        for reason, names in left_out.items():
            some = ", ".join(names[:MAX_NAMED]) + (", …" if len(names) > MAX_NAMED else "")
            self.notes.append(f"Left out {counted(len(names), 'episode')} ({some}): {reason}.")
        return distinct.drafts

    async def _passable(self, drafts: list[TaskDraft], verifier: TaskVerifier) -> list[TaskDraft]:
        problems: dict[int, str | None] = {}

        async def attempt(draft: TaskDraft) -> None:
            problem = await verifier.problem(draft, draft.data)
            problems[id(draft)] = problem or await verifier.refusal_that_works(draft)

        finished = [draft for draft in drafts if not draft.is_todo]
        await for_each(finished, attempt, verifier.at_once)
        self.notes += [
            f"Dropped {draft.data['id']} (from {draft.source}): on {verifier.suite.name}, {problem}"
            for draft in finished
            if (problem := problems[id(draft)])
        ]
        return [draft for draft in drafts if not problems.get(id(draft))]


def _good_first(episodes: Iterable[Episode]) -> list[Episode]:
    return sorted(episodes, key=lambda episode: what_went_wrong(episode) is not None)


def _own_tools(episode: Episode) -> KnownTools:
    return KnownTools({s.name: s for s in convert(episode.own_tools or [], list[ToolSpec])})


async def _keep_what_the_world_needs(
    drafts: Iterable[TaskDraft], verifier: TaskVerifier, redactor: Redactor
) -> None:
    """Have the redactor keep each value without which a task no longer passes."""
    for draft in drafts:
        found = redactor.find(draft.data)
        for value in sorted(redactor.find(draft.data.get("expect")) - redactor.kept):
            if await verifier.problem(draft, Redactor(found - {value}).redact(draft.data)):
                redactor.kept.add(value)


def _finished(drafts: Iterable[TaskDraft]) -> list[JsonObject]:
    """Return the tasks, each saying how many conversations it stands for."""
    tasks = []
    for draft in drafts:
        task = dict(draft.data)
        if draft.duplicates and "description" in task:
            task["description"] += f", and {draft.duplicates:,} more like it"
        tasks.append(task)
    return tasks


def _with_unique_ids(tasks: Iterable[JsonObject]) -> list[JsonObject]:
    by_id: dict[str, JsonObject] = {}
    last_number: dict[str, int] = defaultdict(lambda: 1)
    for task in tasks:
        name = stem = task["id"]
        while name in by_id:
            last_number[stem] += 1
            name = f"{stem}-{last_number[stem]}"
        by_id[name] = task | {"id": name}
    return list(by_id.values())


def _totals(drafts: list[TaskDraft], verifier: TaskVerifier | None) -> Iterator[str]:
    exported = f"Exported {counted(len(drafts), 'task')}"
    if merged := sum(draft.duplicates for draft in drafts):
        exported += f", with {counted(merged, 'near-duplicate')} merged"
    yield f"{exported}."
    if todo := sum(draft.is_todo for draft in drafts):
        yield f"Marked {counted(todo, 'task')} `todo`, for you to complete."
    if unchecked := sum(draft.checks_no_answer for draft in drafts):
        yield (
            f"In {counted(unchecked, 'task')} that only look things up, nothing checks what the "
            "agent says; add `says` or `answer`."
        )
    if verifier is None:
        yield "None was tried; with --suite, those that cannot pass on its world are dropped."
    elif verifier.is_live:
        yield f"None was run, since the world of {verifier.suite.name} is live."
