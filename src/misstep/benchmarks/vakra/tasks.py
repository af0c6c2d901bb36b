"""A VAKRA item as a task: its gold calls as a plan, and the checks that need no judge."""

import re
from collections.abc import Iterator
from typing import Any

from misstep.benchmarks.vakra.items import OPENING, Gold, GoldCall, Item
from misstep.benchmarks.vakra.scoring import coerced, is_search
from misstep.core.expressions import literal
from misstep.core.plan import Plan, Say
from misstep.core.plan_parser import parse_plan
from misstep.core.tasks import Task
from misstep.core.values import Json, JsonObject, shorten
from misstep.core.world import Tools
from misstep.diagnosis.waterfall import Policy, Refusal

LONGEST_HISTORY = 20_000  # characters of one earlier answer; some run to millions

_TABLE_ARGUMENT = re.compile(r"data(?:_source|_label)?(_[12])?")
_REFERENCE = re.compile(r"\$(\w+)(?:\.\w+)?\$")
_CONDITIONAL = re.compile(r"is/are about|pertain|\bif\b|\btopics?\b", re.IGNORECASE)
_NO_DOCUMENTS = re.compile(r"\b(not|never) use (the |any )?(document|retri)", re.IGNORECASE)
_SEARCHES = ["query_*"]


def task_of(name: str, item: Item, tools: Tools, first_handle: str = "") -> Task:
    answers = [str(turn.answer) if turn.answer is not None else "…" for turn in item.turns[:-1]]
    history = zip(item.turns, answers, strict=False)
    tags = {"capability": str(item.capability), "domain": item.domain}
    if any(len(answer) > LONGEST_HISTORY for answer in answers):
        tags["history"] = "cut"
    plan, expect = None, dict[str, Any]()
    if gold := item.gold:
        steps = list(_steps(gold, tools, first_handle))
        plan = (Say(str(gold.answer)),) if gold.refuses else parse_plan(steps, None)
        policy = _policy(item.policy, gold, steps)
        expect = _checks(item, gold, plan, policy)
        tags |= _slices(item, gold, steps, policy)
    if item.capability == 1 and tools:
        tags["table_tools"] = "slot" if "filter_data" in tools else "selection"
    return Task(
        id=name,
        prompt=item.turns[-1].query,
        history=tuple((turn.query, shorten(said, LONGEST_HISTORY)) for turn, said in history),
        instructions=item.policy,
        tags=tags,
        plan=plan,
        expect=expect,
        data=item,
    )


def _steps(gold: Gold, tools: Tools, first_handle: str) -> Iterator[JsonObject]:
    """The gold calls as plan steps, in which a label becomes the name of the step that made it."""
    handles, values = dict[str, str](), dict[str, str]()
    for number, call in enumerate(gold.calls):
        if call.name == OPENING:
            handles[call.label or ""] = first_handle
            continue
        tool = _tool_name(call, tools)
        args = dict(_arguments(call, tool, tools, handles, values))
        yield {"tool": tool, "args": args, "as": f"step_{number}"}
        if call.label:
            handles[call.label] = f"${{step_{number}.handle}}"
            values[call.label] = f"${{step_{number}}}"


def _arguments(
    call: GoldCall, tool: str, tools: Tools, handles: dict[str, str], values: dict[str, str]
) -> Iterator[tuple[str, Json]]:
    """Gold spells a table's argument, and a label in it, in several ways."""
    for key, value in call.arguments.items():
        reference = _REFERENCE.fullmatch(str(value))
        label = reference[1] if reference else None
        if handles and (table := _TABLE_ARGUMENT.fullmatch(key)):
            yield f"data_label{table[1] or ''}", handles.get(label or str(value), value)
        elif (key, value) != ("key_name", ""):  # which upstream's own server refuses
            name = "question" if is_search(tool) and key == "query" else key
            yield name, values[label] if label in values else _escaped(tool, name, value, tools)


def _escaped(tool: str, key: str, value: Json, tools: Tools) -> Json:
    return literal(coerced(tool, {key: value}, tools)[key])


def _tool_name(call: GoldCall, tools: Tools) -> str:
    """Older gold names a retriever, or an endpoint, in a longer way."""
    name = re.sub("^retriever_clapnq_", "query_", call.name)
    return name if name in tools else re.sub(r"_v1_.*_get$", "", name)


def _policy(text: str, gold: Gold, steps: list[JsonObject]) -> Policy | None:
    """Ours, since upstream's checker is unpublished. A topic applies where the gold shows it."""
    if not text.strip():
        return None
    searches = [is_search(step["tool"]) for step in steps]
    only = not _NO_DOCUMENTS.search(text)
    policy = Policy(only=_SEARCHES) if only else Policy(never=_SEARCHES)
    if gold.refuses:
        return policy
    if only:
        return policy if all(searches) and not _CONDITIONAL.search(text) else None
    return None if any(searches) or _CONDITIONAL.search(text) else policy


def _checks(item: Item, gold: Gold, plan: Plan, policy: Policy | None) -> dict[str, Any]:
    checks: dict[str, Any] = {"policy": policy} if policy else {}
    if gold.refuses:
        return checks | {"refuses": Refusal()}
    return checks | {"results": plan, "answer": _typed(item, gold.answer), "grounded": True}


def _typed(item: Item, answer: Json) -> Json:
    """Capability 1 gives several columns one after the other, where the others give rows."""
    if not isinstance(answer, list):
        return answer
    if item.capability == 1 and answer and all(isinstance(part, list) for part in answer):
        return [list(row) for row in zip(*answer, strict=False)]
    return [cell for cell in answer if cell not in (None, [None])]


def _slices(
    item: Item, gold: Gold, steps: list[JsonObject], policy: Policy | None
) -> dict[str, str]:
    tags = {"hops": str(len(steps))} if item.capability > 1 and not gold.refuses else {}
    if item.capability == 4:
        used = {"documents" if is_search(step["tool"]) else "endpoints" for step in steps}
        tags["sources"] = "both" if len(used) == 2 else next(iter(used), "none")
        unchanged = "allows" if policy else "no effect" if item.policy else "none"
        tags["policy"] = "blocks" if gold.refuses and policy else unchanged
    return tags
