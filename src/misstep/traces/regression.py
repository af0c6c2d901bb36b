"""Turning a good episode into a task that expects the same again."""

import io
from collections.abc import Iterator
from itertools import groupby

from misstep.core.errors import InputError
from misstep.core.expressions import literal
from misstep.core.records import Call, Episode, calls_in, messages_in
from misstep.core.tasks import Match
from misstep.core.values import Json, JsonObject, plain
from misstep.traces.formats import IMPORTED, Export


def export(run: Export) -> Iterator[bytes]:
    """A tasks file, from each task's first episode that passed, or had no finding."""
    written = 0
    for _, episodes in groupby(run.episodes, key=lambda episode: episode.task):
        if episode := next(filter(_is_good, episodes), None):
            yield _yaml([task_data(episode, "exact" if _is_eval_case(episode) else "effects")])
            written += 1
    if not written:
        raise InputError("no episode passed without a fault, or was free of findings")


def task_data(episode: Episode, match: Match) -> JsonObject:
    """The user's words, and the calls that worked. Calls made together may come in any order."""
    prompt, *replies = [m.text for _, m in messages_in(episode.events, "user")] or [""]
    worked = [call for _, call in calls_in(episode.events) if call.took_effect]
    steps: list[JsonObject] = []
    for _, turn in groupby(worked, key=lambda call: call.turn):
        together = list(map(_step, turn))
        steps += [{"parallel": together}] if len(together) > 1 else together
    task: JsonObject = {"id": episode.task, "prompt": prompt}
    if replies:
        task["replies"] = replies
    return task | {"expect": {"calls": steps, "match": match}}


def _is_good(episode: Episode) -> bool:
    if not any(message.text.strip() for _, message in messages_in(episode.events, "user")):
        return False
    if any(call.fault for _, call in calls_in(episode.events)):
        return False  # it may have passed by stopping short, or by a detour
    if episode.outcome == "ungraded":
        return _is_eval_case(episode) or episode.misstep is None
    return episode.outcome == "passed"


def _is_eval_case(episode: Episode) -> bool:
    """ADK's cases hold the calls that are expected, not those that were made."""
    return bool(episode.details.get(IMPORTED, {}).get("format") == "adk")


def _step(call: Call) -> JsonObject:
    step = {"tool": call.tool, "args": literal(call.args)}
    return step | {"actor": "user"} if call.actor == "user" else step


def _yaml(data: Json) -> bytes:
    from ruamel.yaml import YAML

    yaml, out = YAML(typ="safe", pure=True), io.BytesIO()
    yaml.default_flow_style, yaml.width = False, 2**30
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(plain(data), out)
    return out.getvalue()
