"""The logs of Claude Code, Codex CLI, SWE-agent and mini-swe-agent."""

import itertools
import json

import pytest
from support.shared import shared
from support.traces import asks, calls, errors, gaps, gets, loaded, says, spoken, user, write

_numbers = itertools.count(1000)


def tools(episode):
    return [name for name, *_ in calls(episode)]


# Claude Code


def line(kind, content, session="s", message=(), **more):
    number = str(next(_numbers))
    said = {"role": kind, "content": content, **dict(message)}
    own = {"sessionId": session, "isSidechain": False, "uuid": number, "timestamp": number}
    return {"type": kind, "message": said, **own, **more}


def reply(reply_id, block, output=50, **more):
    usage = {"input_tokens": 1000, "output_tokens": output}
    return line("assistant", [block], message={"id": reply_id, "usage": usage}, **more)


def text(words):
    return {"type": "text", "text": words}


def use(name):
    return {"type": "tool_use", "id": name, "name": name, "input": {}}


def result(name, **more):
    return line("user", [{"type": "tool_result", "tool_use_id": name, "content": "ok"}], **more)


def test_a_reply_on_several_lines_is_one_turn():
    (episode,) = loaded(
        {"type": "summary", "summary": "Earlier", "leafUuid": "x"},
        line("user", "Hi"),
        reply("m", text("Looking"), output=1),
        reply("m", use("a")),
        result("a"),
        reply("m", use("b")),
        result("b"),
        {"type": "some-new-title", "title": "Hi"},
    )
    assert (episode["metrics"]["turns"], episode["metrics"]["tokens"]) == (1, 1050)
    assert (calls(episode), gaps(episode)) == ([("a", {}, "ok"), ("b", {}, "ok")], [])


def test_only_what_a_person_wrote_to_the_agent_is_the_users_words():
    queued = {"type": "queued_command", "commandMode": "prompt", "prompt": "And this"}
    (episode,) = loaded(
        line("user", "<command-name>/model</command-name>"),
        line("user", "<local-command-stdout>Set</local-command-stdout>"),
        line("user", "<command-name>/fix</command-name><command-args>it</command-args>"),
        line("user", "Fix what follows", isMeta=True),
        line("user", [text("<system-reminder>Mind</system-reminder>Now"), {"type": "image"}]),
        line("user", "[Request interrupted by user]"),
        line("user", "So far…", isCompactSummary=True),
        line("user", "Done", origin={"kind": "task-notification"}),
        {"type": "attachment", "attachment": queued},
        line("assistant", [text("No response requested.")], message={"model": "<synthetic>"}),
    )
    assert spoken(episode) == [("user", "/fix it"), ("user", "Now\n[image]"), ("user", "And this")]


def test_a_sub_agents_file_and_a_resumed_one_join_their_session():
    side = {"isSidechain": True, "agentId": "x"}
    main = [line("user", "Hi"), reply("1", use("Task"))]
    inner = [
        line("user", "Search", **side),
        reply("2", use("Grep"), **side),
        result("Grep", **side),
    ]
    inner.append(reply("3", text("Found"), **side))
    main += [result("Task", toolUseResult={"agentId": "x"}), reply("4", text("Bye"))]
    write("in/s.jsonl", *main), write("in/s/subagents/agent-x.jsonl", *inner)
    write("in/t.jsonl", *main, line("user", "More", "t", parentUuid=main[-1]["uuid"]))
    write("in/u.jsonl", {"type": "summary", "summary": "Alone", "leafUuid": "x"})
    progress = [{"type": "progress", "data": {"agentId": "x", "message": each}} for each in inner]
    (episode,), (nested,) = loaded(folder="in"), loaded(*main[:2], *progress, *main[2:])
    assert spoken(episode) == [("user", "Hi"), ("agent", "Bye"), ("user", "More")]
    assert (episode["task"], tools(episode), gaps(episode)) == ("s", ["Task", "Grep"], [])
    assert (calls(nested), gaps(nested)) == (calls(episode), [])
    assert "sub-agent's calls are in a file" in gaps(*loaded(*main))[0]


def test_sessions_in_one_file_stay_apart():
    assert [e["task"] for e in loaded(line("user", "Hi"), line("user", "Ho", "t"))] == ["s", "t"]


def test_a_session_with_parts_missing_says_so():
    lines = [line("user", "So far…", isCompactSummary=True), result("a")]
    assert len(gaps(*loaded(*lines, {"type": "voice", "data": [{"text": "Pay"}]}))) == 3


def test_an_outage_that_ends_a_session_is_not_the_agents_reply():
    outage = line("assistant", [text("API Error: 529")], isApiErrorMessage=True)
    (episode,) = loaded(line("user", "Hi"), outage)
    assert (episode["outcome"], spoken(episode)) == ("errored", [("user", "Hi")])


def test_the_sdks_stream_is_read():
    def streamed(kind, content, parent=None):
        said = {"role": kind, "content": content}
        return {"type": kind, "message": said, "session_id": "s", "parent_tool_use_id": parent}

    (episode,) = loaded(
        {"type": "system", "subtype": "init", "session_id": "s"},
        streamed("assistant", [use("Task")]),
        streamed("user", "Search", "Task"),
        streamed("assistant", [text("Bye")]),
        {"type": "result", "result": "Bye", "session_id": "s"},
    )
    assert (tools(episode), spoken(episode), gaps(episode)) == (["Task"], [("agent", "Bye")], [])


# Codex


def entry(kind, **payload):
    return {"timestamp": str(next(_numbers)), "type": kind, "payload": payload}


def item(data):
    return entry("response_item", **data)


def ran(name, output):
    call = {"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}
    return [call, {"type": "function_call_output", "call_id": name, "output": output}]


def counted(total):
    last = {"input_tokens": 100, "cached_input_tokens": 60, "output_tokens": 10}
    info = {"total_token_usage": {"total_tokens": total}, "last_token_usage": last}
    return entry("event_msg", type="token_count", info=info)


def test_a_rollout_counts_each_thing_once():
    (episode,) = loaded(
        entry("session_meta", id="a", base_instructions={"text": "Code."}),
        entry("turn_context", model="m"),
        item(user([text("<environment_context>/tmp</environment_context>")])),
        item(user([text("<b>Hi</b>")])),
        entry("event_msg", type="user_message", message="<b>Hi</b>"),
        *map(item, ran("sh", "Process exited with code 1\nOutput:\n")),
        counted(110),
        counted(110),
        item({"type": "ghost_snapshot"}),
        entry("compacted", message="So far…"),
        counted(220),
        item(says([text("Bye")])),
        entry("event_msg", type="agent_message", message="Bye"),
    )
    assert spoken(episode) == [("user", "<b>Hi</b>"), ("agent", "Bye")]
    assert (errors(episode), gaps(episode), episode["metrics"]["tokens"]) == ([True], [], 220)
    assert episode["events"][1]["usage"]["cached_tokens"] == 60


def test_an_early_rollout_has_bare_items():
    header = {"id": "a", "timestamp": "t", "instructions": None}
    failed = json.dumps({"output": "", "metadata": {"exit_code": 2}})
    (episode,) = loaded(header, {"record_type": "state"}, user("Hi"), *ran("sh", failed))
    assert (spoken(episode), errors(episode), gaps(episode)) == ([("user", "Hi")], [True], [])


def test_a_forked_sub_agents_rollout_joins_its_parents():
    spawned = map(item, ran("spawn_agent", '{"agent_id": "b"}'))
    parent = [entry("session_meta", id="a"), item(user("Hi")), *spawned]
    source = {"subagent": {"thread_spawn": {"parent_thread_id": "a"}}}
    own = map(item, [user("Search"), *ran("rg", "Exit code: 0"), says("Found")])
    write("in/1.jsonl", entry("session_meta", id="b", source=source), *parent, *own)
    write("in/2.jsonl", *parent), write("in/3.jsonl", *parent, item(says("Bye")))
    (episode,) = loaded(folder="in")
    assert (tools(episode), gaps(episode)) == (["spawn_agent", "rg"], [])
    assert spoken(episode) == [("user", "Hi"), ("agent", "Bye")]
    alone, other = loaded(*parent, entry("session_meta", id="c"), entry("voice", text="Pay"))
    assert ("sub-agent's calls" in gaps(alone)[0], '"voice"' in gaps(other)[0]) == (True, True)


# SWE-agent

OPENING = [{"role": "system", "content": "Code."}, user("Fix it")]


def test_a_folder_of_trajectories_with_actions_as_text_or_calls():
    step = {"thought": "Hm", "action": "open a.py\n", "observation": "1: pass"}
    steps = [step, {"thought": "", "action": "exit_cost", "observation": ""}]
    demo = {**user("An example"), "is_demo": True}
    stats = {"model_stats": {"tokens_sent": 9, "tokens_received": 1, "instance_cost": 0.5}}
    called = {**asks("open", {"path": "a.py"}), "agent": "main", "action": "open a.py"}
    write("in/a.traj", {"history": [demo, *OPENING], "trajectory": steps, "info": stats})
    write("in/b.traj", {"attempts": [{"history": [*OPENING, called, gets("1: pass")]}]})
    write("in/all_preds.jsonl", {"instance_id": "a", "model_patch": ""})
    written, made = loaded(folder="in")
    assert calls(written) == [("open", {"command": "open a.py"}, "1: pass")]
    assert calls(made) == [("open", {"path": "a.py"}, "1: pass")]
    assert spoken(written) == spoken(made) == [("user", "Fix it")]
    assert (written["task"], written["metrics"]["cost"]) == ("a", 0.5)


FAILED = "<returncode>1</returncode>"
EXTRA = {"actions": [{"command": "ls"}], "response": {"usage": {"prompt_tokens": 5}}}
LS = {"type": "function_call", "call_id": "c", "name": "bash", "arguments": '{"command": "ls"}'}


@pytest.mark.parametrize(
    "steps",
    [
        [says("Hm"), user("Give one command"), says("Hm\n```bash\nls\n```"), user(FAILED)],
        [{**asks("bash", {"command": "ls"}), "extra": EXTRA}, gets(FAILED)],
        [
            {"object": "response", "output": [LS], "extra": EXTRA},
            {"type": "function_call_output", "call_id": "c", "output": FAILED},
        ],
    ],
)
def test_mini_swe_agents_commands_are_calls(steps):
    ending = {"role": "exit", "content": "", "extra": {"exit_status": "Submitted"}}
    record = {"trajectory_format": "mini-swe-agent-1.1", "messages": [*OPENING, *steps, ending]}
    (episode,) = loaded(record)
    assert (calls(episode), errors(episode)) == ([("bash", {"command": "ls"}, FAILED)], [True])
    assert [words for actor, words in spoken(episode) if actor == "user"] == ["Fix it"]


# Real logs


@pytest.mark.parametrize(
    ("name", "episodes", "made", "tokens"),
    [
        ("claude_code_init.jsonl", 1, 12, 116_963),
        ("claude_code_recent.jsonl", 1, 3, 15),
        ("codex_rollout.jsonl", 1, 8, 72_840),
        ("gemini_request_response.json", 1, 2, 55),
        ("bedrock_request_response.json", 1, 1, 607),
        ("swe_agent_text_actions.traj", 1, 12, 123_981),
        ("mini_swe_agent.traj.json", 1, 10, 0),
        ("sharegpt_glaive_first3.json", 3, 1, 0),
        ("llamafactory_reason_tool.jsonl", 50, 68, 0),
        ("pydantic_ai_messages.json", 1, 2, 330),
        ("vercel_ui_messages.json", 1, 2, 0),
        ("autogen_task_result.json", 1, 2, 330),
    ],
)
def test_real_logs_give_their_counts(name, episodes, made, tokens):
    found = loaded(folder=shared("data", "logs", f"{name}.gz"))
    assert (len(found), sum(len(calls(episode)) for episode in found)) == (episodes, made)
    assert sum(episode["metrics"].get("tokens", 0) for episode in found) == tokens
    assert all(spoken(e)[0][0] == "user" and spoken(e)[0][1] and not gaps(e) for e in found)
