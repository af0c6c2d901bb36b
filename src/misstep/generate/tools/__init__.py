"""To be written."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec

from misstep.audit import open_auditor
from misstep.audit.task_audit import SKIPPED_LIVE, TaskAuditor
from misstep.core.errors import DocumentError, EpisodeError, InputError, RunStopped
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START
from misstep.core.task import Task
from misstep.core.values import JsonObject, counted, to_plain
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
    LiveWorldCache,
    ToolProber,
    find_state_readers,
    survey_tools,
)
from misstep.generate.tools.prompts import rewrite_prompt
from misstep.generate.tools.source import (
    ToolsEntry,
    allowed_statuses,
    build_instructions,
    lacks_state,
    resolve_source,
)
from misstep.generate.tools.tool_report import build_tool_report
from misstep.grading.context import ParseContext
from misstep.models import ModelPool
from misstep.suites.loader import BorrowedSource
from misstep.suites.suite_file import FileSuite
from misstep.suites.task_parser import TaskParser
from misstep.worlds.wrappers import WorldCache

DEFAULT_COUNT = 50

_CANDIDATES_PER_TASK = 8  # candidates for each task, where trying one costs little
_FORBIDDEN = "the source suite's policy seems to forbid it"
_REJECTION_REASONS = {  # by the kind of the audit's finding
    "reference_fails": "its reference plan does not pass",
    "nondeterministic": UNREPEATABLE,
    "mutant_passes": "its checks let a wrong write through",
    "unseen_value": "it needs a value that the agent cannot see",
    "answer_leaks": "its words give the answer away",
}


async def generate_from_tools(order: GenerateRequest, folder: Path) -> SuiteDraft:
    refuse_flags({"--questions": order.questions, "--documents": order.documents}, "a SQLite file")
    order.require_kinds_among(KINDS, hint=". To name what the tasks are about, use --goal")
    origin = resolve_source(order)
    try:
        async with ModelPool(order.settings) as models:
            if order.rewrite:  # a wrong name or key should show before the work is done
                await models.get("agent")
                await models.get("judge")
            if lacks_state(origin.entry):
                origin.entry["state"] = await _find_state_entry(origin, order)
            suite = origin.load()
            if order.allow_writes and suite.source.kind == "live":
                suite.guard = None
            draft, pairs = await _draft_suite(suite, origin, order, folder)
            if order.rewrite:
                await _rewrite_prompts(draft, pairs, suite.source.tools, models)
    except EpisodeError as error:
        raise RunStopped(f"nothing was written: {error}") from None
    return draft


@asynccontextmanager
async def _open_prober(
    suite: Suite, origin: ToolsEntry, order: GenerateRequest
) -> AsyncIterator[ToolProber]:
    kind, opener = suite.source.kind, partial(suite.open, Task(id="probe"), 0)
    worlds_at_once = 3 if kind == "forkable" else 1
    memory = (LiveWorldCache if kind == "live" else WorldCache)(opener, worlds_at_once)
    async with aclosing(memory):
        yield ToolProber(memory, await memory.start(), suite.compare, origin.places, order.seed)


async def _find_state_entry(origin: ToolsEntry, order: GenerateRequest) -> JsonObject:
    async with _open_prober(origin.load(), origin, order) as lab:
        readers = await find_state_readers(lab)
    if not readers:
        raise InputError(
            f"no tool of {order.source} is marked as only reading and shows its state. Write a "
            "suite file that names such tools under `state` and `read_only`, and generate from that"
        )
    return {name: {"tool": name, "args": args} for name, args in readers.items()}


def _source_suite(suite: Suite, origin: ToolsEntry) -> Suite | None:
    """The suite that the user named, if they named one."""
    if isinstance(suite.source, BorrowedSource):
        return suite.source.suite
    return FileSuite(origin.suite_file) if origin.suite_file else None


async def _draft_suite(
    suite: Suite, origin: ToolsEntry, order: GenerateRequest, folder: Path
) -> tuple[SuiteDraft, list[TaskPair]]:
    count, source = order.count or DEFAULT_COUNT, _source_suite(suite, origin)
    policy, permitted = (
        (source.instructions, await allowed_statuses(source)) if source else ("", {})
    )
    async with _open_prober(suite, origin, order) as lab:
        lab.permitted = {tool: found for tool, found in permitted.items() if found is not None}
        barred = dict.fromkeys(permitted.keys() - lab.permitted.keys(), _FORBIDDEN)
        set_aside = await survey_tools(lab, order.allow_writes or not lab.is_live, barred)
        suite.instructions = build_instructions(policy, origin.rules, lab.chooser.fixed)
        composer = await _compose_tasks((count + 1) // 2, lab, suite, origin, order)
        set_aside |= dict.fromkeys(composer.unrepeatable, UNREPEATABLE)
        findings = await build_tool_report(lab, set_aside)
    tasks = [to_plain(task) for pair in composer.pairs for task in pair.tasks][:count]
    draft = SuiteDraft(
        suite=_suite_settings(origin, suite, folder),
        tasks=tasks,
        dropped=composer.dropped,
        notes=list(_notes(tasks, count, findings.usable, set_aside, bool(policy))),
        tools=msgspec.to_builtins(findings),
    )
    return draft, composer.pairs


async def _compose_tasks(
    pairs: int, lab: ToolProber, suite: Suite, origin: ToolsEntry, order: GenerateRequest
) -> TaskComposer:
    breadth = 1 if lab.is_live or origin.is_server else _CANDIDATES_PER_TASK
    goals = tools_for_goals(order.goals, lab.tools)
    composer = TaskComposer(lab, list(order.kinds or KINDS), goals, breadth)
    parser = TaskParser(
        ParseContext(suite.source.tools, Path.cwd()), suite.state, "", rules=origin.rules
    )
    async with open_auditor(suite, Settings()) as examiner:
        if origin.is_server and suite.source.kind == "forkable":
            examiner.bench.remember(lab.memory)
        await composer.compose(pairs, partial(_audit_pair, parser, examiner, lab))
    return composer


async def _audit_pair(
    parser: TaskParser, examiner: TaskAuditor, lab: ToolProber, pair: TaskPair
) -> None:
    if examiner.suite.source.kind != "forkable":
        await lab.memory.aclose()  # there is only one such world
    for task in pair.tasks:
        try:
            found = await examiner.examine(parser.parse(to_plain(task), task["id"]))
        except DocumentError:
            raise UnusableTask("its plan cannot be written down") from None
        if found.findings:
            raise UnusableTask(
                _REJECTION_REASONS.get(found.findings[0].kind, "it can be passed without doing it")
            )
        if SKIPPED_LIVE in found.skipped:
            task["tags"]["audited"] = "in part"


def _suite_settings(origin: ToolsEntry, suite: Suite, folder: Path) -> JsonObject:
    keys = {
        "name": f"{origin.name}-generated",
        "instructions": suite.instructions,
        **origin.suite_keys(folder),
    }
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
    scripts = {task["id"]: pair.script for pair in pairs for task in pair.tasks}
    prompts, refused = {task["prompt"].casefold() for task in draft.tasks}, Counter[str]()
    for task in draft.tasks:
        try:
            text = await rewrite_prompt(task, scripts[task["id"]], tools, models)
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
