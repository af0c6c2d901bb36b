"""The trajectories of SWE-agent and mini-swe-agent, whose commands may be calls or fenced text.

After the task, what comes in the user's role is a command's output or the harness's own words.
"""

import re
from collections.abc import Iterator

from misstep.core.records import Usage
from misstep.core.values import Json, JsonObject
from misstep.traces.base import ReadContext, Trace, TraceReader
from misstep.traces.builder import TraceBuilder
from misstep.traces.json_access import (
    as_number,
    get_count,
    get_first,
    get_list,
    get_object,
    get_text,
    parse_if_json,
)
from misstep.traces.logs.common import Numbered, call_part, message, result_message
from misstep.traces.messages import read_numbered
from misstep.traces.parts import text_of

_FENCED = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\n(.*?)\n```", re.DOTALL)
_RETURN_CODE = re.compile(r"<returncode>(-?\d{1,9})</returncode>")


def _build(data: Json, messages: Numbered, model: str) -> Trace:
    builder = TraceBuilder()
    builder.model = model
    read_numbered(messages, builder)
    trace = builder.build(get_text(data, "instance_id"))
    stats = get_object(get_object(data, "info"), "model_stats")
    sent, received = get_count(stats, "tokens_sent"), get_count(stats, "tokens_received")
    cost = as_number(stats.get("instance_cost")) or None
    if sent or received or cost:
        builder.set_total_usage(Usage(sent, received, cost=cost))
    return trace


# SWE-agent


def _is_trajectory(data: Json) -> bool:
    if not isinstance(data, dict):
        return False
    if _is_prediction(data):
        return True
    steps, history = get_list(data, "trajectory"), get_list(data, "history")
    return (
        any("action" in step and "observation" in step and "thought" in step for step in steps[:1])
        or any("agent" in item and "action" in item for item in history[:5])
        or any(map(_is_trajectory, get_list(data, "attempts")[:1]))
    )


def _is_prediction(data: JsonObject) -> bool:
    """Return whether this is a line of `all_preds.jsonl`, which lies beside the trajectories."""
    return "model_patch" in data and data.keys() <= {
        "model_patch",
        "instance_id",
        "model_name_or_path",
    }


def _read_trajectory(data: JsonObject, context: ReadContext) -> Iterator[Trace]:
    if _is_prediction(data):
        return
    for attempt in get_list(data, "attempts") or [data]:
        config = parse_if_json(attempt.get("replay_config"))
        model = get_text(get_first(get_first(config, "agent"), "model"), "name")
        yield _build(attempt, _trajectory_messages(attempt), model)


def _trajectory_messages(data: JsonObject) -> Numbered:
    """Yield the opening of the history, and then the steps.

    The history lacks the last result and the steps that were taken back, and the steps lack calls.
    """
    history = [item for item in get_list(data, "history") if not item.get("is_demo")]
    replies = [n for n, item in enumerate(history) if item.get("role") == "assistant"]
    yield from ((0, item) for item in history[: replies[0] if replies else None])
    calls = {get_text(history[n], "action"): history[n].get("tool_calls") for n in replies}
    steps = get_list(data, "trajectory") or [
        {
            **history[n],
            "observation": get_first(next(iter(history[n + 1 : n + 2]), None), "content"),
        }
        for n in replies
    ]
    for index, step in enumerate(steps):
        action = get_text(step, "action")
        if not action.startswith("exit_"):  # the harness's own, as when the cost limit is reached
            reply, ids = _reply({"tool_calls": calls.get(action) if action else None, **step})
            yield index, reply
            if (observation := step.get("observation")) is not None:
                yield from ((index, result_message(observation, each)) for each in ids)


def _reply(item: JsonObject) -> tuple[JsonObject, list[Json]]:
    """Return a step as a message, and its calls' ids. A text action is named by its first word."""
    if calls := get_list(item, "tool_calls"):
        reply = message("assistant", item.get("thought"), tool_calls=calls)
        return reply, [call.get("id") for call in calls]
    if not (action := get_text(item, "action").strip()):
        return message("assistant", get_first(item, "content", "response")), []
    call = call_part(action.split(maxsplit=1)[0], {"command": action})
    return message("assistant", [get_text(item, "thought"), call]), [None]


READER = TraceReader("SWE-agent's .traj files", _is_trajectory, _read_trajectory)


# mini-swe-agent


def _mini_history(data: Json) -> list[Json]:
    return data if isinstance(data, list) else get_list(data, "messages")


def _is_mini(data: Json) -> bool:
    if get_text(data, "trajectory_format").startswith("mini-swe-agent"):
        return True
    if isinstance(data, dict) and "info" not in data:
        return False
    # The first versions saved only the messages.
    inputs = (each for each in _mini_history(data)[3:8] if get_text(each, "role") == "user")
    return any(_RETURN_CODE.match(text_of(each.get("content"))) for each in inputs)


def _read_mini(data: Json, context: ReadContext) -> Iterator[Trace]:
    config = get_object(get_object(data, "info"), "config")
    model = get_text(config.get("model"), "model_name")
    yield _build(data, _mini_messages(_mini_history(data)), model)


def _mini_messages(history: list[Json]) -> Numbered:
    has_begun, waiting = False, 0
    for index, item in enumerate(history):
        role, extra = get_text(item, "role"), get_object(item, "extra")
        text = text_of(get_first(item, "content", "output"))
        if role == "assistant" or item.get("object") == "response":
            replies, waiting = _mini_reply(item, text)
            has_begun = True
            yield from ((index, reply) for reply in replies)
        elif get_text(extra, "interrupt_type").startswith("User") or not (has_begun or extra):
            yield index, item
        elif waiting:
            waiting -= 1
            code = _RETURN_CODE.match(text)
            failed = bool(extra.get("returncode") or (code and int(code[1])))
            yield index, result_message(text, get_first(item, "tool_call_id", "call_id"), failed)


def _mini_reply(item: JsonObject, text: str) -> tuple[list[Json], int]:
    """Return a reply as messages, and how many commands it ran."""
    extra = get_object(item, "extra")
    counts = get_object(extra.get("response") or item, "usage")
    usage = {**counts, "cost": extra.get("cost") or None} if counts else None
    actions = get_list(extra, "actions")
    if output := get_list(item, "output"):  # of the Responses API
        return [message("assistant", None, usage=usage), *output], len(actions)
    if calls := get_list(item, "tool_calls"):
        return [{**item, "usage": usage}], len(calls)
    commands = [get_text(action, "command") for action in actions] or _FENCED.findall(text)
    if len(commands) != 1:  # the harness runs none, and asks again
        return [{**item, "usage": usage}], 0
    parts = [_FENCED.sub("", text).strip(), call_part("bash", {"command": commands[0].strip()})]
    return [item | message("assistant", parts, usage=usage)], 1


MINI_READER = TraceReader("mini-swe-agent's trajectories", _is_mini, _read_mini)
