"""Drafting a suite from tools, auditing each task as it is made."""

import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

import msgspec

from misstep.authoring.audit.examine import LIVE, Examiner
from misstep.authoring.audit.job import examiner_of
from misstep.authoring.generate_order import Order
from misstep.authoring.generate_origin import Origin, find_origin
from misstep.core.errors import Errored, InputError, Invalid, RunStopped, unknown
from misstep.core.settings import Settings
from misstep.core.state import DEFAULT_START
from misstep.core.tasks import Task
from misstep.core.values import JsonObject, counted, encode, plain
from misstep.core.world import Tools
from misstep.episodes.suite import Suite
from misstep.generation.draft import Draft
from misstep.generation.tools.compose import KINDS, UNREPEATABLE, Composer, Pair
from misstep.generation.tools.lab import Lab, LiveMemory
from misstep.generation.tools.lexicon import terms
from misstep.generation.tools.rewriting import rewrite
from misstep.generation.tools.survey import LIVE_WRITE, Survey, survey_tools
from misstep.grading.evidence import Scope
from misstep.models.pool import ModelPool
from misstep.suites.borrowed import Borrowed
from misstep.suites.file_suite import FileSuite
from misstep.suites.task_parser import TaskParser
from misstep.worlds.memory import Memory

DEFAULT_COUNT = 50
BREADTH = 8  # candidates for each task, where trying one costs little

INSTRUCTIONS = (
    "You are an assistant who acts through tools. Do all that the user asks, and nothing more. "
    "Their request is their consent, so ask a question only if you lack something that no tool "
    "can tell you. Never guess an id. If a thing cannot be done as asked, change nothing, and say "
    "that you cannot do it. Give names and figures exactly as the tools give them."
)
_UNSOUND = {
    "reference_fails": "its reference plan does not pass",
    "nondeterministic": UNREPEATABLE,
    "mutant_passes": "its checks let a wrong write through",
    "unseen_value": "it needs a value that the agent cannot see",
    "answer_leaks": "its words give the answer away",
}
_STRAY_WORDS = ("a", "an", "the", "of", "to", "for", "and", "or", "my", "their", "in", "on")


async def draft_from_tools(order: Order, folder: Path) -> Draft:
    if strays := [kind for kind in order.kinds if kind not in KINDS]:
        hint = ". To name what the tasks are about, use --goal"
        raise InputError(unknown("kind of task", strays[0], KINDS) + hint)
    origin = find_origin(order)
    try:
        async with ModelPool(order.settings) as models:
            for role in ("agent", "judge") if order.rewrite else ():
                await models.get(role)
            if origin.lacks_state:
                origin.entry["state"] = await _state_readers(origin, order)
            draft, pairs, tools = await _draft(origin, order, folder)
            if order.rewrite:
                await _rewrite(draft, pairs, tools, models)
    except Errored as error:
        raise RunStopped(f"nothing was written: {error}") from None
    return draft


def _load(origin: Origin) -> FileSuite:
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        file.write(encode({**origin.keys(None), "tasks": []}))
        file.flush()
        try:
            suite = FileSuite(Path(file.name))
        except InputError as error:
            text = str(error)  # a place in that file would mean nothing to the user
            raise InputError(
                text.partition(": ")[2] if text.startswith(file.name) else text
            ) from None
    if isinstance(suite.source, Borrowed):
        suite.compare, suite.now = suite.source.suite.compare, suite.source.suite.now
    return suite


@asynccontextmanager
async def _lab(suite: Suite, origin: Origin, order: Order) -> AsyncIterator[Lab]:
    kind, opener = suite.source.kind, partial(suite.open, Task(id="probe"), 0)
    memory = (LiveMemory if kind == "live" else Memory)(opener, 3 if kind == "forkable" else 1)
    async with aclosing(memory):
        lab = Lab(memory, await memory.start(), origin.places, order.seed)
        lab.sees_state = kind != "live"
        yield lab


async def _state_readers(origin: Origin, order: Order) -> JsonObject:
    """The look-ups that need no id, and so can show a server's state at any time."""
    async with _lab(_load(origin), origin, order) as lab:
        await survey_tools(lab, may_write=False)
        found = {
            name: tool.samples[0].args
            for name, tool in lab.tools.items()
            if not (tool.refs or tool.clues)
        }
        # A view that is empty now is the very one that a write may fill.
        found |= {name: args for name, args in lab.empty.items() if name not in found}
        for name, args in found.items():
            widest = [
                n.name for n in getattr(lab.tools.get(name), "needs", ()) if "all" in n.choices
            ]
            found[name] = args | dict.fromkeys(widest, "all")
    if not found:
        raise InputError(
            f"no tool of {order.source} is marked as only reading and shows its state. Write a "
            "suite file that names such tools under `state` and `read_only`, and generate from that"
        )
    return {name: {"tool": name, "args": args} for name, args in found.items()}


async def _draft(origin: Origin, order: Order, folder: Path) -> tuple[Draft, list[Pair], Tools]:
    suite, count = _load(origin), order.count or DEFAULT_COUNT
    async with _lab(suite, origin, order) as lab, examiner_of(suite, Settings()) as examiner:
        survey = await survey_tools(lab, may_write=lab.sees_state or order.allow_writes)
        suite.instructions = INSTRUCTIONS + "".join(
            f" Wherever a tool asks for {name}, give {encode(value).decode()}."
            for name, value in lab.fixed.items()
        )
        if origin.is_server and suite.source.kind == "forkable":
            examiner.bench.remember(lab.memory)
        breadth = BREADTH if lab.sees_state and not origin.is_server else 1
        composer = Composer(lab, list(order.kinds or KINDS), _goals(order.goals, lab), breadth)
        parser = TaskParser(Scope(suite.source.tools, folder), suite.state, "")
        await composer.compose((count + 1) // 2, partial(_verify, parser, examiner, lab))
    tasks = [plain(task) for pair in composer.pairs for task in pair.tasks][:count]
    survey.set_aside |= dict.fromkeys(composer.unrepeatable, UNREPEATABLE)
    survey.usable = list(lab.tools)
    covered = [name for name in survey.usable if lab.used[name]]
    draft = Draft(
        suite=_top(origin, suite, folder),
        tasks=tasks,
        dropped=composer.dropped,
        notes=_notes(survey, lab, composer, len(tasks) < count),
        tools={"covered": covered, **msgspec.to_builtins(survey)},
    )
    return draft, composer.pairs, suite.source.tools


def _top(origin: Origin, suite: Suite, folder: Path) -> JsonObject:
    top = {
        "name": f"{origin.name}-generated",
        "instructions": suite.instructions,
        **origin.keys(folder),
    }
    if suite.compare:
        top["compare"] = {
            ".".join(r.path): r.how if r.setting is None else {r.how: r.setting}
            for r in suite.compare
        }
    return top | ({"now": suite.now.isoformat()} if suite.now != DEFAULT_START else {})


def _goals(goals: Sequence[str], lab: Lab) -> dict[str, str]:
    """For each goal, the tools whose words fit it best: names count more than descriptions."""
    chosen = {} if goals else dict.fromkeys(lab.tools, "")
    for goal in goals:
        wanted = set(terms(goal)).difference(_STRAY_WORDS)
        fit = {
            name: 3 * len(wanted & set(terms(name)))
            or len(wanted & set(terms(tool.spec.description or name)))
            for name, tool in lab.tools.items()
        }
        if not (best := max(fit.values(), default=0)):
            raise InputError(
                f"--goal {goal!r} fits none of the usable tools: {', '.join(list(lab.tools)[:20])}"
            )
        chosen |= {name: goal for name, score in fit.items() if score == best}
    return chosen


async def _verify(
    parser: TaskParser, examiner: Examiner, lab: Lab, tasks: list[JsonObject]
) -> str | None:
    if examiner.suite.source.kind != "forkable":
        await lab.memory.aclose()  # there is only one such world
    for data in tasks:
        try:
            found = await examiner.examine(parser.parse(plain(data), data["id"]))
        except Invalid:
            return "its plan cannot be written down"
        if found.findings:
            return _UNSOUND.get(found.findings[0].kind, "it can be passed without doing it")
        if LIVE in found.skipped:
            data["tags"]["audited"] = "in part"
    return None


def _notes(survey: Survey, lab: Lab, composer: Composer, is_short: bool) -> list[str]:
    notes = []
    if not survey.usable:
        reasons = [f"{name}: {why}" for name, why in survey.set_aside.items()]
        notes.append(f"No tool could be used. {'; '.join(reasons[:5])}".strip())
    elif is_short:
        notes.append("The tools and their data give no more distinct, sound tasks of these kinds.")
    if LIVE_WRITE in survey.set_aside.values():
        notes.append(
            "The world is live, so no tool that may write was called. To include those, give it a "
            "fresh start (--sandbox or --reset, for a server), or pass --allow-writes."
        )
    if any(pair.tasks[0]["tags"].get("audited") for pair in composer.pairs):
        notes.append(
            "The world is live: each write worked once, when it was probed, but tasks that write "
            "were not replayed or mutated. They have the tag `audited: in part`."
        )
    return notes


async def _rewrite(draft: Draft, pairs: list[Pair], tools: Tools, models: ModelPool) -> None:
    refused, prompts = Counter[str](), {task["prompt"].casefold() for task in draft.tasks}
    for place, task in enumerate(draft.tasks):
        text, problem = await rewrite(task, pairs[place // 2].script, tools, models)
        if problem := problem or ("it repeats a request" if text.casefold() in prompts else None):
            refused[problem] += 1
            continue
        prompts.add(text.casefold())
        task["prompt"], task["tags"]["written_by"] = text, "model"
    kept = len(draft.tasks) - refused.total()
    draft.notes.append(
        f"{models.settings.model} rewrote {counted(kept, 'request')}, tagged `written_by: model`."
    )
    draft.notes += [
        f"{count:,} kept the template's words, as {why}." for why, count in refused.items()
    ]
