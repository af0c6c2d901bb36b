"""From a script to its pair of tasks."""

import re
from collections.abc import Sequence
from random import Random

from misstep.core.leaves import scalars
from misstep.core.plan import OneOf, Parallel, Plan, call_steps, subplans
from misstep.core.plan_parser import parse_plan
from misstep.core.slots import all_steps
from misstep.core.values import JsonObject
from misstep.generation.draft import Unfit
from misstep.generation.tools.lexicon import lexicon
from misstep.generation.tools.script import Script
from misstep.generation.wording import unstated, word_request

WORDINGS = ("explicit", "indirect")


def task_pair(script: Script, name: str, random: Random) -> list[JsonObject]:
    data = script.plan()
    plan = parse_plan(data, None)
    expect = {"calls": data, **({"says": script.says} if script.says else {}), **script.checks}
    tags = {"kind": script.kind, "shape": shape_of(plan), "calls": length_of(plan)}
    prompts = [_explicit(script, random), _indirect(script, random)]
    for prompt in prompts:
        if unstated(prompt, {str(value): value for value in scalars(script.stated)}):
            raise Unfit("a wording leaves out a value that the plan needs")
    return [
        {
            "id": f"{name}@{wording}",
            "prompt": prompt,
            "tags": {**tags, "wording": wording, "written_by": "template"},
            **({"user": script.user} if script.user else {}),
            "expect": expect,
        }
        for wording, prompt in zip(WORDINGS, prompts, strict=True)
    ]


def _explicit(script: Script, random: Random) -> str:
    parts = [" ".join(script.opening), *dict.fromkeys(script.commands)]
    opening, *commands = script.render("\n".join(parts), explicit=True).split("\n")
    if len(commands) > 4:
        steps = "".join(f"\n{n}. {_capital(command)}." for n, command in enumerate(commands, 1))
        return f"{opening} Here's what I need, step by step:{steps}".strip()
    words = {"opening": opening, "asks": _in_turn(commands)}
    return word_request("{opening}", ["{asks}"], words, random)


def _in_turn(commands: Sequence[str]) -> str:
    *first, last = commands
    if len(first) == 1:
        return f"{first[0]}{', then' if re.search(',| and ', first[0] + last) else ' and'} {last}"
    return ", ".join([*first, f"and then {last}"]) if first else last


def _indirect(script: Script, random: Random) -> str:
    sentences = script.render("\n".join([*script.opening, *script.wishes]), explicit=False)
    nudge = "" if "?" in sentences else random.choice(lexicon()["nudges"])
    return " ".join([*map(_capital, sentences.split("\n")), nudge]).strip()


def _capital(text: str) -> str:
    """A file's name or an address keeps its case."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+[ ,']", text) else text


def length_of(plan: Plan) -> int:
    """The calls on its first route."""
    return sum(
        length_of(step.branches[0])
        if isinstance(step, OneOf)
        else sum(map(length_of, subplans(step)))
        if subplans(step)
        else len(list(call_steps((step,))))
        for step in plan
    )


def shape_of(plan: Plan) -> str:
    steps = list(all_steps(plan))
    if any(isinstance(step, OneOf) for step in steps):
        return "alternatives"
    if not any(isinstance(step, Parallel) for step in steps):
        return "sequential" if length_of(plan) > 1 else "single"
    is_flat = len(plan) == 1 and all(len(branch) == 1 for branch in subplans(plan[0]))
    return "parallel" if is_flat else "mixed"
