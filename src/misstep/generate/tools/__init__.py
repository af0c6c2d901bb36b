"""Generating tasks from any set of tools, with no model.

A *record* is a thing with an id, such as an order. A *look-up* is a call that only reads.
`generate_from_tools`, here, runs these steps:

1. `source` finds the tools that the user named, and the policy that comes with them.
2. `probing` calls each tool, with values from `arguments`. What it learns of the tools goes into
   `profiles`, of the world into `records`, and for the tools' author into `tool_report`.
3. The `composer` picks a tool and a kind of task, from `read_tasks` or `write_tasks`. That kind
   fills a `task_draft` with calls that have just worked, and with words for each of them:
   `references` names its records, and `phrasing` its other arguments.
4. `prompts` turns the draft into two tasks: an explicit one, which lists the steps, and an indirect
   one, which says only what is wanted.
5. The audit checks both, and the pair is dropped if it finds anything.

Every step reads tools' names as English, through `names` and the word lists of `lexicon.yaml`.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec

from misstep.agents import reference
from misstep.audit import open_auditor
from misstep.audit.task_audit import SKIPPED_LIVE, TaskAuditor
from misstep.core.errors import DocumentError, EpisodeError, InputError, RunStopped
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START
from misstep.core.values import JsonObject, counted, scalars, to_plain
from misstep.core.world import Tools
from misstep.episodes.suite import Suite
from misstep.generate.draft import GenerateRequest, SuiteDraft, UnusableTask, refuse_flags
from misstep.generate.tools.composer import (
    KINDS,
    UNREPEATABLE,
    TaskComposer,
    TaskPair,
    tools_for_goals,
)
from misstep.generate.tools.probing import (
    LIVE_WRITE,
    ToolProber,
    find_state_readers,
    survey_tools,
)
from misstep.generate.tools.prompts import rewrite_prompt
from misstep.generate.tools.source import (
    ToolsEntry,
    allowed_statuses,
    lacks_state,
    policy_of,
    resolve_source,
)
from misstep.generate.tools.tool_report import build_tool_report
from misstep.grading.context import ParseContext
from misstep.models import ModelPool
from misstep.suites.task_parser import TaskParser

DEFAULT_COUNT = 50

_CANDIDATES_PER_TASK = 8  # where trying one costs little
_FORBIDDEN = "the source suite's policy seems to forbid it"
_REJECTION_REASONS = {  # by the kind of the audit's finding
    "reference_fails": "its reference plan does not pass",
    "nondeterministic": UNREPEATABLE,
    "mutant_passes": "its checks let a wrong write through",
    "unseen_value": "it needs a value that the agent cannot see",
    "answer_leaks": "its words give the answer away",
}


async def generate_from_tools(request: GenerateRequest, folder: Path) -> SuiteDraft:
    """Return a suite for the tools that the request names, with paths relative to the folder."""
    refuse_flags(
        {"--questions": request.questions, "--documents": request.documents}, "a SQLite file"
    )
    request.require_kinds_among(KINDS, hint=". To name what the tasks are about, use --goal")
    entry = resolve_source(request)
    try:
        async with ModelPool(request.settings) as models:
            if request.rewrite:  # a wrong name or key should show before the work is done
                await models.get("agent")
                await models.get("judge")
            if lacks_state(entry.tools):
                entry.tools["state"] = await _find_state_entry(entry, request)
            await entry.discover_tools()
            suite = entry.load()
            if request.allow_writes and suite.source.kind == "live":
                suite.guard = None
            draft, pairs = await _draft_suite(suite, entry, request, folder)
            if request.rewrite:
                await _rewrite_prompts(draft, pairs, suite.source.tools, models)
    except EpisodeError as error:
        raise RunStopped(f"nothing was written: {error}") from None
    return draft


@asynccontextmanager
async def _open_prober(
    suite: Suite, entry: ToolsEntry, request: GenerateRequest
) -> AsyncIterator[ToolProber]:
    async with aclosing(entry.new_cache(suite)) as cache:
        yield ToolProber(cache, await cache.start(), suite.compare, entry.places, request.seed)


async def _find_state_entry(entry: ToolsEntry, request: GenerateRequest) -> JsonObject:
    """Return the `state` of a server's entry in the suite file: the look-ups that show it."""
    async with _open_prober(entry.load(), entry, request) as prober:
        readers = await find_state_readers(prober)
    if not readers:
        raise InputError(
            f"no tool of {request.source} is marked as only reading and shows its state. Write a "
            "suite file that names such tools under `state` and `read_only`, and generate from that"
        )
    return {name: {"tool": name, "args": args} for name, args in readers.items()}


async def _draft_suite(
    suite: Suite, entry: ToolsEntry, request: GenerateRequest, folder: Path
) -> tuple[SuiteDraft, list[TaskPair]]:
    """Survey the tools and compose the tasks. Return the suite, and the pairs that it holds."""
    count, source = request.count or DEFAULT_COUNT, entry.source_suite(suite)
    policy, allowed = (policy_of(source), await allowed_statuses(source)) if source else ("", {})
    async with _open_prober(suite, entry, request) as prober:
        prober.allowed_statuses = {
            tool: found for tool, found in allowed.items() if found is not None
        }
        forbidden = dict.fromkeys(allowed.keys() - prober.allowed_statuses.keys(), _FORBIDDEN)
        set_aside = await survey_tools(
            prober, request.allow_writes or not prober.is_live, forbidden
        )
        suite.instructions = entry.instructions(policy, prober.chooser.fixed_values)
        composer = await _compose_tasks((count + 1) // 2, prober, suite, entry, request)
        set_aside |= dict.fromkeys(composer.unrepeatable, UNREPEATABLE)
        report = await build_tool_report(prober, set_aside)
    tasks = [to_plain(task) for pair in composer.pairs for task in pair.tasks][:count]
    draft = SuiteDraft(
        suite=_suite_settings(entry, suite, folder),
        tasks=tasks,
        dropped=composer.dropped,
        notes=list(_notes(tasks, count, report.usable, set_aside, bool(policy))),
        tools=msgspec.to_builtins(report),
    )
    return draft, composer.pairs


async def _compose_tasks(
    pairs: int, prober: ToolProber, suite: Suite, entry: ToolsEntry, request: GenerateRequest
) -> TaskComposer:
    candidates_per_task = 1 if prober.is_live or entry.is_server else _CANDIDATES_PER_TASK
    goals = tools_for_goals(request.goals, prober.tools)
    composer = TaskComposer(prober, list(request.kinds or KINDS), goals, candidates_per_task)
    parser = TaskParser(
        ParseContext(suite.source.tools, Path.cwd()), suite.state, "", rules=entry.rules
    )
    async with open_auditor(suite, Settings()) as auditor:
        if entry.is_server and suite.source.kind == "forkable":
            auditor.runner.use_cache(prober.cache)
        await composer.compose(pairs, partial(_audit_pair, parser, auditor, prober))
    return composer


async def _audit_pair(
    parser: TaskParser, auditor: TaskAuditor, prober: ToolProber, pair: TaskPair
) -> None:
    """Raise `UnusableTask` if the audit finds anything in either task, or the answer varies."""
    if auditor.suite.source.kind != "forkable":
        await prober.cache.aclose()  # there is only one such world
    for data in pair.tasks:
        try:
            task = parser.parse(to_plain(data), data["id"])
            found = await auditor.audit(task)
        except DocumentError:
            raise UnusableTask("its plan cannot be written down") from None
        if found.findings:
            kind = found.findings[0].kind
            raise UnusableTask(_REJECTION_REASONS.get(kind, "it can be passed without doing it"))
        if SKIPPED_LIVE in found.skipped:
            data["tags"]["audited"] = "in part"
    # The audit allows a write to generate a time or a random id, but no task can ask for one.
    if pair.draft.outcome is not None and not prober.is_live:
        run = await auditor.runner.run(task, reference.run_reference, again=True)
        if pair.draft.outcome not in scalars([call.value for call in run.calls]):
            raise UnusableTask("its answer differs from one run to the next")


def _suite_settings(entry: ToolsEntry, suite: Suite, folder: Path) -> JsonObject:
    """Return suite.yaml, without its tasks."""
    keys = {
        "name": f"{entry.name}-generated",
        "instructions": suite.instructions,
        **entry.suite_keys(folder),
    }
    if not suite.instructions:
        del keys["instructions"]
    if suite.compare:
        keys["compare"] = {
            ".".join(rule.path): rule.how if rule.setting is None else {rule.how: rule.setting}
            for rule in suite.compare
        }
    if suite.now != DEFAULT_START:
        keys["now"] = suite.now.isoformat()
    return keys


def _notes(
    tasks: Sequence[JsonObject],
    count: int,
    usable: Sequence[str],
    set_aside: Mapping[str, str],
    has_policy: bool,
) -> Iterator[str]:
    """Yield what the report should tell the user, such as why there are few tasks."""
    if not usable:
        reasons = [f"{name}: {why}" for name, why in set_aside.items()]
        yield f"No tool could be used. {'; '.join(reasons[:5])}".strip()
    elif len(tasks) < count:
        yield "The tools and their data give no more distinct, sound tasks of these kinds."
    if tasks and has_policy:
        yield (
            "The source's instructions are kept, but were not read. If they forbid something "
            "that the tools allow, remove the tasks that ask for it."
        )
    if LIVE_WRITE in set_aside.values():
        yield (
            "The world is live, so no tool that may write was called. To include those, give it a "
            "fresh start (--sandbox, or `reset` in a suite file), or pass --allow-writes."
        )
    if any("audited" in task["tags"] for task in tasks):
        yield (
            "The world is live: each write worked once, when it was probed, but tasks that write "
            "were not replayed or mutated. They have the tag `audited: in part`."
        )


async def _rewrite_prompts(
    draft: SuiteDraft, pairs: Sequence[TaskPair], tools: Tools, models: ModelPool
) -> None:
    """Have the model rewrite each prompt. One that fails the checks keeps the template's words."""
    task_drafts = {task["id"]: pair.draft for pair in pairs for task in pair.tasks}
    prompts, refused = {task["prompt"].casefold() for task in draft.tasks}, Counter[str]()
    for task in draft.tasks:
        try:
            text = await rewrite_prompt(task, task_drafts[task["id"]], tools, models)
            if text.casefold() in prompts:
                raise UnusableTask("it repeats a request")
        except UnusableTask as reason:
            refused[str(reason)] += 1
        else:
            prompts.add(text.casefold())
            task["prompt"], task["tags"]["written_by"] = text, "model"
    kept = counted(len(draft.tasks) - refused.total(), "request")
    draft.notes.append(f"{models.settings.model} rewrote {kept}, tagged `written_by: model`.")
    draft.notes += [f"{n:,} kept the template's words, as {why}." for why, n in refused.items()]
