"""Generating tasks from any set of tools, with no model.

A *record* is a thing with an id, such as an order. A *look-up* is a call that only reads.
`generate_from_tools`, here, runs these steps:

1. `source` finds the tools that the user named, and `policy` where their use is restricted.
2. The `survey` calls each tool through `probing`, with values from `arguments` and `files`. It
   learns what each parameter names (`linking`), and which calls must come first. That goes into
   `profiles`, what the world holds into `records`, and notes for the author into `tool_report`.
3. The `composer` picks a tool and a kind of task, from `read_tasks` (with its `questions`),
   `write_tasks` or `refusals`. That kind fills a `task_draft` with calls that have just worked.
   `wording` asks for each in its description's words, and `references` names its records.
4. `verification` plays the task on fresh worlds, and drops it if anything is wrong.
5. With `--model`, `rewriting` adds a twin that is worded indirectly.
"""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import msgspec

from misstep.audit import open_auditor
from misstep.core.compare import CompareRule
from misstep.core.errors import EpisodeError, InputError, RunStopped
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START
from misstep.core.values import JsonObject, counted, to_plain
from misstep.core.world import Tools
from misstep.episodes.suite import Suite
from misstep.generate.draft import GenerateRequest, SuiteDraft, UnusableTask, refuse_flags
from misstep.generate.tools.composer import KINDS, ComposedTask, TaskComposer, tools_for_goals
from misstep.generate.tools.policy import write_limits
from misstep.generate.tools.probing import ToolProber
from misstep.generate.tools.rewriting import rewrite_prompt
from misstep.generate.tools.source import ToolsEntry, lacks_state, policy_of, resolve_source
from misstep.generate.tools.survey import LIVE_WRITE, find_state_readers, survey_tools, takes_paths
from misstep.generate.tools.tool_report import build_tool_report
from misstep.generate.tools.verification import UNREPEATABLE, verify_task
from misstep.grading.context import ParseContext
from misstep.models import ModelPool
from misstep.suites.task_parser import TaskParser
from misstep.worlds.mcp.sandbox import FILES_ENTRY

DEFAULT_COUNT = 50

_FORBIDDEN = "the source suite's policy seems to forbid it"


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
                await _add_state_keys(entry, request)
            await entry.discover_tools()
            suite = entry.load()
            if request.allow_writes and suite.source.kind == "live":
                suite.guard = None
            if _sandbox_of(entry) and entry.tools.get("files"):  # a last line break is no mistake
                suite.compare = (CompareRule((FILES_ENTRY, "*"), "text"),)
            draft, tasks = await _draft_suite(suite, entry, request, folder)
            if request.rewrite:
                await _add_indirect_twins(draft, tasks, suite.source.tools, models)
                del draft.tasks[request.count or DEFAULT_COUNT :]
    except EpisodeError as error:
        raise RunStopped(f"nothing was written: {error}") from None
    return draft


def _sandbox_of(entry: ToolsEntry) -> Path | None:
    return entry.tools.get("sandbox") if isinstance(entry.tools, dict) else None


@asynccontextmanager
async def _open_prober(
    suite: Suite, entry: ToolsEntry, request: GenerateRequest
) -> AsyncIterator[ToolProber]:
    async with aclosing(entry.new_cache(suite)) as cache:
        prober = ToolProber(cache, await cache.start(), suite.compare, entry.places, request.seed)
        prober.unproven_sandbox = _sandbox_of(entry)
        yield prober


async def _add_state_keys(entry: ToolsEntry, request: GenerateRequest) -> None:
    """Add to a server's entry what shows its state: its look-ups, and its sandbox's files.

    The files count if the tools name them, or if no look-up shows the state. Otherwise they are
    the server's own store, whose bytes may differ where its contents do not.
    """
    if _sandbox_of(entry):
        entry.tools["files"] = True
    async with _open_prober(entry.load(), entry, request) as prober:
        readers = await find_state_readers(prober)
        if readers and not takes_paths(prober):
            entry.tools.pop("files", None)
    if readers:
        entry.tools["state"] = {name: {"tool": name, "args": a} for name, a in readers.items()}
    elif not _sandbox_of(entry):
        raise InputError(
            f"no tool of {request.source} is marked as only reading and shows its state. Write a "
            "suite file that names such tools under `state` and `read_only`, and generate from that"
        )


async def _draft_suite(
    suite: Suite, entry: ToolsEntry, request: GenerateRequest, folder: Path
) -> tuple[SuiteDraft, list[ComposedTask]]:
    """Survey the tools and compose the tasks. Return the suite, and the tasks that it holds."""
    count, source = request.count or DEFAULT_COUNT, entry.source_suite(suite)
    count = (count + 1) // 2 if request.rewrite else count  # each is to get a twin
    policy, limits = (policy_of(source), await write_limits(source)) if source else ("", {})
    async with _open_prober(suite, entry, request) as prober:
        prober.has_policy = bool(policy)
        prober.limits = {tool: found for tool, found in limits.items() if found}
        forbidden = dict.fromkeys(limits.keys() - prober.limits.keys(), _FORBIDDEN)
        may_write = request.allow_writes or not prober.is_live
        set_aside = await survey_tools(prober, may_write, forbidden)
        for name, agent in entry.hidden_tools().items():
            if name in prober.tools:
                prober.tools[name].reached_through = agent
        suite.instructions = entry.instructions(policy, prober.chooser.fixed_values)
        composer = await _compose_tasks(count, prober, suite, entry, request)
        set_aside |= dict.fromkeys(composer.unrepeatable, UNREPEATABLE)
        report = await build_tool_report(prober, set_aside)
    tasks = [to_plain(task.data) for task in composer.tasks]
    draft = SuiteDraft(
        suite=_suite_settings(entry, suite, folder),
        tasks=tasks,
        dropped=composer.dropped,
        notes=list(_notes(tasks, count, report.usable, set_aside, bool(policy))),
        tools=msgspec.to_builtins(report),
    )
    return draft, composer.tasks


async def _compose_tasks(
    count: int, prober: ToolProber, suite: Suite, entry: ToolsEntry, request: GenerateRequest
) -> TaskComposer:
    goals = tools_for_goals(request.goals, prober.tools)
    is_slow = prober.is_live or entry.is_server
    composer = TaskComposer(prober, list(request.kinds or KINDS), goals, is_slow)
    parser = TaskParser(
        ParseContext(suite.source.tools, Path.cwd()), suite.state, "", rules=entry.rules
    )
    async with open_auditor(suite, Settings()) as auditor:
        if entry.is_server and suite.source.kind == "forkable":
            auditor.runner.use_cache(prober.cache)

        async def verify(task: JsonObject) -> None:
            if suite.source.kind != "forkable":
                await prober.cache.aclose()  # there is only one such world
            request.progress(f"{len(composer.tasks)} of {count} tasks")
            await verify_task(task, parser, auditor)

        await composer.compose(count, verify)
    return composer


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


async def _add_indirect_twins(
    draft: SuiteDraft, composed: Sequence[ComposedTask], tools: Tools, models: ModelPool
) -> None:
    """Follow each task with one in a model's words, if those pass the checks."""
    plain, draft.tasks = draft.tasks, []
    prompts, refused = {task["prompt"].casefold() for task in plain}, Counter[str]()
    for task, source in zip(plain, composed, strict=True):
        try:
            text = await rewrite_prompt(task, source.draft, tools, models)
            if text.casefold() in prompts:
                raise UnusableTask("it repeats a request")
        except UnusableTask as reason:
            refused[str(reason)] += 1
            draft.tasks.append(task)
            continue
        prompts.add(text.casefold())
        twin = {**task, "prompt": text, "tags": {**task["tags"], "written_by": "model"}}
        for wording, each in (("explicit", task), ("indirect", twin)):
            tags = {**each["tags"], "wording": wording}
            draft.tasks.append({**each, "id": f"{task['id']}@{wording}", "tags": tags})
    kept = counted(len(plain) - refused.total(), "request")
    draft.notes.append(f"{models.settings.model} reworded {kept}, tagged `written_by: model`.")
    draft.notes += [f"{n:,} got no indirect twin, as {why}." for why, n in refused.items()]
