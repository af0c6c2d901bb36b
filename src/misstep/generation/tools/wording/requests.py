"""From a script to its pair of tasks."""

import re
from collections.abc import Sequence
from random import Random

from misstep.core.leaves import scalars
from misstep.core.plan_parser import parse_plan
from misstep.core.values import JsonObject
from misstep.generation.draft import Unfit
from misstep.generation.english import capitalized
from misstep.generation.tools.names import lexicon
from misstep.generation.tools.planning.steps import length_of, shape_of
from misstep.generation.tools.script import Script
from misstep.generation.wording import unstated, word_request

_MOST_IN_A_SENTENCE = 4  # commands; more are numbered


def task_pair(script: Script, name: str, random: Random) -> list[JsonObject]:
    expect: JsonObject = {"calls": script.steps.plan()}
    plan = parse_plan(expect["calls"], None)
    if script.says:
        expect["says"] = list(dict.fromkeys(script.says))
    if script.refusal:
        expect["calls"].append({"say": script.refusal})
        expect["refuses"] = True
    prompts = {"explicit": _explicit(script, random), "indirect": _indirect(script, random)}
    if any(lacks_a_value(prompt, script) for prompt in prompts.values()):
        raise Unfit("a wording leaves out a value that the plan needs")
    tags = {"kind": script.kind, "shape": shape_of(plan), "calls": length_of(plan)}
    return [
        {
            "id": f"{name}@{wording}",
            "prompt": prompt,
            "tags": {**tags, "wording": wording, "written_by": "template"},
            **({"user": script.user} if script.user else {}),
            "expect": expect,
        }
        for wording, prompt in prompts.items()
    ]


def lacks_a_value(prompt: str, script: Script) -> bool:
    return bool(unstated(prompt, {str(value): value for value in scalars(script.stated)}))


def _explicit(script: Script, random: Random) -> str:
    texts = [*script.opening, *_without_repeats(script.commands)]
    texts, first_command = script.mentions.render(texts, is_explicit=True), len(script.opening)
    opening, commands = " ".join(map(capitalized, texts[:first_command])), texts[first_command:]
    if len(commands) > _MOST_IN_A_SENTENCE:
        steps = "".join(f"\n{n}. {capitalized(text)}." for n, text in enumerate(commands, 1))
        request = f"{opening} Here's what I need, step by step:{steps}".strip()
    else:
        parts = {"opening": opening, "commands": _in_turn(commands, script.kind == "workflow")}
        request = word_request("{opening}", ["{commands}"], parts, random)
    return "\n\n".join([request, *script.appendix])


def _without_repeats(commands: Sequence[str]) -> list[str]:
    """One look-up may find several records, but "tell me its name" is new each time."""
    return [c for n, c in enumerate(commands) if c.startswith("tell me") or c not in commands[:n]]


def _in_turn(commands: Sequence[str], order_matters: bool) -> str:
    *earlier, last = commands
    if len(earlier) == 1:
        needs_then = order_matters or re.search(",| and ", earlier[0] + last)
        return f"{earlier[0]}, then {last}" if needs_then else f"{earlier[0]} and {last}"
    return ", ".join([*earlier, f"and then {last}"]) if earlier else last


def _indirect(script: Script, random: Random) -> str:
    texts = [*script.opening, script.setting, *script.wishes]
    sentences = script.mentions.render(list(filter(None, texts)), is_explicit=False)
    request = " ".join(map(capitalized, sentences))
    if "?" not in request:
        request = f"{request} {random.choice(lexicon()['nudges'])}".strip()
    return "\n\n".join([request, *script.appendix])
