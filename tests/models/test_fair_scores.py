"""What a vendor or its server does is never the model's mistake, and never a pass."""

import json
import time

import pytest
from support.bank import task, write_agent, write_suite
from support.hosted import (
    CHAT,
    CLAUDE,
    DEPOSIT,
    EVERY_FORMAT,
    GEMINI,
    LOOK,
    OPENAI,
    deposit_suite,
    error,
    in_turn,
    ok_suite,
)
from support.model_server import Http, call, completion, follow_script, turn_of
from support.vendors import Reply

from misstep.core.reasoning import split_reasoning


def never_suite():
    """A task that any silent agent passes."""
    return write_suite([task([], never=[{"tool": "close_account"}])])


@pytest.mark.parametrize("step", [None, ["Here goes.", DEPOSIT]], ids=["empty", "with a call"])
@pytest.mark.parametrize(
    ("model", "ending"),
    [
        (CLAUDE, "refusal"),
        (CHAT, "content_filter"),
        (OPENAI, "content_filter"),
        *((GEMINI, ending) for ending in ("SAFETY", "RECITATION", "PUP_LIMITED_DISABLED")),
    ],
)
def test_a_blocked_reply_is_neither_graded_nor_run(cli, vendors, model, ending, step):
    vendors.play = lambda _: Reply(step, ending=ending)
    ran = cli.run(never_suite(), "--model", model)
    episode = ran.only
    assert (episode["outcome"], episode["stop"], episode["misstep"]) == ("errored", "blocked", None)
    assert [event["kind"] for event in episode["events"]] == ["message", "message"]
    assert (episode["events"][1]["finish_reason"], len(vendors.requests)) == (ending, 1)
    assert (ran.status, ran.summary["blocked"], episode["metrics"]["tokens"] > 0) == (3, 1, True)
    assert "The vendor blocked 1 episode" in cli("report", ran.path).out


def test_a_block_keeps_the_vendors_explanation(cli, vendors):
    details = {"type": "refusal", "category": "cyber", "explanation": "It looks like malware."}
    vendors.play = lambda _: Reply(ending="refusal", extra={"stop_details": details})
    assert "cyber: It looks like malware." in cli.run(ok_suite(), "--model", CLAUDE).only["error"]


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        (GEMINI, Reply(ending="PROMPT_BLOCKED")),
        (CHAT, error(400, "The response was filtered.", code="content_filter")),
        (OPENAI, error(400, "Your prompt was flagged as violating.", code="invalid_prompt")),
    ],
)
def test_a_blocked_prompt_is_sent_once(cli, vendors, model, reply):
    vendors.play = lambda _: reply
    episode = cli.run(never_suite(), "--model", model).only
    assert (episode["stop"], len(vendors.requests), "{" in episode["error"]) == (
        "blocked",
        1,
        False,
    )


@pytest.mark.parametrize(
    ("model", "reply"),
    [
        *((model, Reply(None)) for model in EVERY_FORMAT),
        (CLAUDE, Reply("Partly", ending="pause_turn")),
        (CLAUDE, Reply(DEPOSIT, ending="schema_enforcement_failed")),
        (CLAUDE, Reply(None, ending="a_reason_of_tomorrow")),
        (CHAT, Reply("Partly", ending="insufficient_system_resource")),
        (CHAT, Reply(None, ending="a_reason_of_tomorrow")),
        (OPENAI, Reply(DEPOSIT, ending="reasoning_deadline_exceeded")),
        (GEMINI, Reply(DEPOSIT, ending="OTHER")),
        (GEMINI, Reply(None, ending="UNEXPECTED_TOOL_CALL")),
        (GEMINI, Reply(None, ending="MISSING_THOUGHT_SIGNATURE")),
        (GEMINI, Reply("Partly", ending="MALFORMED_RESPONSE")),
    ],
)
def test_an_empty_or_aborted_reply_is_tried_again_and_then_errored(cli, vendors, model, reply):
    vendors.play = in_turn(reply, "ok", reply)
    flags = ("--model", model, "--retries", 1)
    passed = cli.run(ok_suite(), *flags).only
    assert [event["text"] for event in passed["events"][1:]] == ["ok"]
    errored = cli.run(never_suite(), *flags).only
    assert (errored["outcome"], len(errored["events"]), len(vendors.requests)) == ("errored", 1, 4)
    assert (reply.ending or "whole reply") in errored["error"]


def test_claude_may_finish_in_silence_after_a_result(cli, vendors):
    vendors.play = in_turn(DEPOSIT, Reply(None))
    ran = cli.run(write_suite([task([], calls=[DEPOSIT])]), "--model", CLAUDE)
    assert (ran.outcomes, len(vendors.requests)) == (["passed"], 2)


BROKEN = '{"account_id": "A1" "amount": 7}'
MALFORMED = {
    "most": (CHAT, {"tool": "deposit", "args": BROKEN}),
    "gemini": (
        GEMINI,
        Reply(
            ending="MALFORMED_FUNCTION_CALL",
            extra={"finishMessage": f"Malformed function call: default_api.deposit({BROKEN})"},
        ),
    ),
    "groq": (
        CHAT,
        error(
            400, "Failed.", code="tool_use_failed", failed_generation=f"<function=deposit>{BROKEN}"
        ),
    ),
    "ollama": (CHAT, error(500, f"error parsing tool call: raw='{BROKEN}', err=invalid character")),
}


@pytest.mark.parametrize("server_kind", MALFORMED)
def test_a_malformed_call_scores_the_same_everywhere(cli, vendors, server_kind):
    model, broken = MALFORMED[server_kind]
    suite = write_suite([task([], calls=[DEPOSIT])])
    vendors.play = in_turn(broken, DEPOSIT, "Done.", broken, "I give up.")
    recovered, failed = (cli.run(suite, "--model", model).only for _ in range(2))
    assert (recovered["outcome"], failed["outcome"], len(vendors.requests)) == (
        "passed",
        "failed",
        5,
    )
    attempt = failed["events"][1]
    assert (attempt["refusal"], BROKEN in attempt["raw"]) == ("malformed", True)
    assert (failed["misstep"]["blame"], failed["misstep"]["event"]) == ("agent", 1)
    assert failed["misstep"]["kind"] == "malformed_arguments"


def test_the_same_refusal_of_every_request_stops_the_run(cli, server):
    server.respond = lambda _: error(400, f"Region is closed (request {len(server.requests)})")
    ran = cli.run(ok_suite(200), *server.flags)
    assert (ran.status, len(server.requests) <= 20) == (3, True)
    assert "Region is closed" in ran.summary["stopped"]


def test_refusals_of_some_tasks_do_not_stop_the_run_though_they_come_first(cli, server):
    def respond(request):
        if "ok" not in json.dumps(request.body["messages"]):
            return error(400, "That picture is too wide.")
        time.sleep(0.3)
        return follow_script(request)

    server.respond = respond
    tasks = [task(["no" if n < 8 else "ok"], f"t{n}", says="ok") for n in range(12)]
    ran = cli.run(write_suite(tasks), *server.flags)
    assert ran.outcomes == ["errored"] * 8 + ["passed"] * 4


@pytest.mark.parametrize(
    ("model", "flags", "flag"),
    [
        (CLAUDE, ["--temperature", 0], "--temperature"),
        (OPENAI, ["--temperature", 0], "--temperature"),
        ("anthropic/claude-haiku-4-5", ["--reasoning-effort", "low"], "--reasoning-effort"),
        ("gemini/gemini-2.5-pro", ["--reasoning-effort", "low"], "--reasoning-effort"),
        (CLAUDE, ["--max-tokens", 999_999], "--max-tokens"),
        (CLAUDE, ["--extra", '{"made_up": 1}'], "--extra"),
    ],
)
def test_a_setting_that_the_model_refuses_stops_the_run(cli, vendors, model, flags, flag):
    ran = cli.run(ok_suite(9), "--model", model, *flags, "--concurrency", 1)
    assert (ran.status, ran.episodes, flag in ran.summary["stopped"]) == (3, [], True)


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(429, "No.", details={"error_code": "enforced_spend_limit_reached"}), "quota"),
        (error(429, "No.", code="project_spend_limit_exceeded"), "quota"),
        (error(400, "tools.1.custom.input_schema: JSON schema is invalid."), "schema of find"),
        (error(400, "* tools[0].function_declarations[2].parameters: bad"), "of list_plans"),
        (
            error(
                400,
                "'max_tokens' or 'max_completion_tokens' is too large: 9000. This model's maximum "
                "context length is 8192 tokens and your request has 412 input tokens.",
            ),
            "--max-tokens",
        ),
    ],
)
def test_a_hopeless_error_stops_the_run_at_once(cli, server, reply, cause):
    server.respond = lambda _: reply
    ran = cli.run(ok_suite(9), *server.flags, "--max-tokens", 9000, "--concurrency", 1)
    assert (ran.status, len(server.requests), ran.episodes) == (3, 1, [])
    assert cause in ran.summary["stopped"]


@pytest.mark.parametrize(
    "message",
    [
        "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]",
        "This model's maximum prompt length is 131072 but the request contains 140000 tokens.",
        "This model's maximum context length is 8192 tokens. However, you requested 8300 tokens "
        "(8044 in the messages, 256 in the completion).",
    ],
)
def test_a_full_context_fails_in_any_vendors_words(cli, server, message):
    server.respond = lambda _: error(400, message)
    episode = cli.run(ok_suite(), *server.flags, "--max-tokens", 256).only
    assert (episode["outcome"], episode["stop"]) == ("failed", "context_limit")


def test_a_throttle_that_is_worded_as_a_spent_quota_is_waited_out(cli, server):
    words = "You exceeded your current quota. See https://docs.example/error-code#token-limit"
    server.respond = in_turn(error(429, words, code="insufficient_quota"), completion("ok"))
    assert cli.run(ok_suite(), *server.flags).outcomes == ["passed"]


def test_a_request_over_the_rate_limit_itself_is_not_sent_again(cli, server):
    words = "Request too large for m on tokens per min (TPM): Limit 30000, Requested 31538."
    server.respond = lambda _: error(429, words, code="rate_limit_exceeded")
    assert (cli.run(ok_suite(), *server.flags).outcomes, len(server.requests)) == (["errored"], 1)


def test_many_tools_are_blamed_only_if_the_server_blames_them(cli, server):
    tools = "".join(f"@tool\ndef f{n}() -> int: return 1\n" for n in range(140))
    suite = write_suite([task([], says="ok")], tools=f"from misstep import tool\n{tools}")
    raw = json.dumps({"error": {"message": "The region is closed."}})
    server.respond = lambda _: error(400, "Provider returned error", metadata={"raw": raw})
    assert cli.run(suite, *server.flags).only["error"].endswith("error: The region is closed.")


@pytest.mark.parametrize(
    ("text", "speech"),
    [
        ("<think>It could be 64.</think>The balance is 46.", "The balance is 46."),
        ("It could be 64.</think>\n\nThe balance is 46.", "The balance is 46."),
        ("<think>It could be 64, or", ""),
        ("One moment. <thinking>64?</thinking>It is 46.<think>Or 64.", "One moment. It is 46."),
        ("[THINK]64?[/THINK]It is 46.", "It is 46."),
    ],
)
@pytest.mark.parametrize("agent", ["native", "own"])
def test_inline_reasoning_is_not_speech(cli, server, text, speech, agent):
    if agent == "own":
        agent = write_agent(f"def agent(ctx): return {text!r}")
    episode = cli.run(write_suite([task([text], says=[64])]), *server.flags, "--agent", agent).only
    reply = episode["events"][1]
    assert (episode["outcome"], reply["text"], "64" in reply["reasoning"]) == (
        "failed",
        speech,
        True,
    )


def test_a_quoted_tag_is_speech():
    text = "Qwen writes `<think>` and `</think>` round its thoughts. "
    assert split_reasoning(text) == ("", text)


def test_a_simulated_users_thought_is_not_heard_and_does_not_end_the_talk(cli, server):
    def respond(request):
        if request.body["model"] == "user":
            thought = "<think>My PIN is 1234. Do I write ###STOP### yet?</think>It is A1."
            return completion(thought if turn_of(request) == 1 else "###STOP###")
        return completion("ok" if turn_of(request) else "Which account?")

    server.respond = respond
    suite = write_suite([{**task([], says="ok"), "user": {"goal": "Hear ok."}}])
    assert cli.run(suite, *server.flags, "--user-model", "openai/user").outcomes == ["passed"]
    assert server.requests[2].body["messages"][-1] == {"role": "user", "content": "It is A1."}


def test_mistrals_thinking_parts_are_recorded_and_sent_back(cli, server):
    def thinking(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    made = completion(LOOK)["choices"][0]["message"]["tool_calls"]
    deltas = [{"content": ""}, {"content": [thinking("Hm, ")]}, {"content": [thinking("A1.")]}]
    deltas += [{"content": "Looking."}, {"tool_calls": made}]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    chunks[-1]["choices"][0]["finish_reason"] = "tool_calls"
    stream = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]"
    server.respond = in_turn(Http(200, stream.encode()), completion("ok"))
    events = cli.run(ok_suite(), *server.flags).only["events"]
    assert (events[1]["text"], events[1]["reasoning"]) == ("Looking.", "Hm, A1.")
    assert server.requests[1].body["messages"][1]["content"][0] == thinking("Hm, A1.")


def cutting_at(window):
    """A server that counts a prompt's tokens, and reads no more than its context holds."""

    def respond(request):
        reply = follow_script(request)
        count = min(window, len(json.dumps(request.body)) // 4)
        return reply | {"usage": {"prompt_tokens": count, "completion_tokens": 5}}

    return respond


@pytest.mark.parametrize(
    ("policy", "window", "outcome"),
    [(1000, 2048, "errored"), (5000, 4096, "errored"), (1000, 99_999, "failed")],
)
def test_a_prompt_that_the_server_cut_short_is_not_the_agents_failure(
    cli, server, policy, window, outcome
):
    server.respond = cutting_at(window)
    steps = [LOOK, call("list_plans"), "No."]
    suite = write_suite([task(steps, says="ok")], instructions="courteous " * policy)
    ran = cli.run(suite, *server.flags)
    assert (ran.outcomes, "cut the agent's prompt" in str(ran.summary["notes"])) == (
        [outcome],
        outcome == "errored",
    )


@pytest.mark.parametrize("count", [100, 2000, 1_000_000])
def test_a_server_that_states_one_count_for_every_prompt_cuts_nothing(cli, server, count):
    server.respond = lambda r: follow_script(r) | {"usage": {"prompt_tokens": count}}
    assert cli.run(deposit_suite(), *server.flags).summary["notes"] == []


@pytest.mark.parametrize(
    "text",
    [
        "<|channel>thought\n64?<channel|>It is 46.",
        "<|channel|>analysis<|message|>64?<|end|><|channel|>final<|message|>It is 46.",
        "<|START_THINKING|>64?<|END_THINKING|>It is 46.",
    ],
)
def test_other_makers_tags(text):
    thought, speech = split_reasoning(text)
    assert ("64" in thought, speech) == (True, "It is 46.")


@pytest.mark.parametrize("text", ["<think>I should close it, so", None, "Close it? Let me think"])
def test_a_reply_that_is_cut_off_in_thought_earns_no_pass(cli, server, text):
    first = completion(LOOK)
    first["choices"][0]["message"]["content"] = "I will look.</think>"
    cut = completion({"message": {"content": text}}, finish="length")
    server.respond = in_turn(first, cut)
    episode = cli.run(never_suite(), *server.flags).only
    assert (episode["outcome"], "token limit" in episode["error"]) == ("errored", True)


def test_a_judge_or_a_user_that_is_cut_off_decides_nothing(cli, server):
    def respond(request):
        if request.body["model"] == "scripted":
            return completion("Which one?")
        return completion('{"reason": "Fine.", "verdict": "pass"} But wait,', finish="length")

    server.respond = respond
    judged = write_suite([task([], judge="It is polite.")])
    assert (
        "token limit" in cli.run(judged, *server.flags, "--judge-model", "openai/j").only["error"]
    )
    talk = write_suite([{**task([], says="ok"), "user": {"goal": "Hear ok."}}])
    ran = cli.run(talk, *server.flags, "--user-model", "openai/u", "--max-steps", 2)
    assert (ran.outcomes, "simulated user" in ran.only["error"]) == (["errored"], True)


def test_json_that_the_model_left_unclosed_is_its_own_mistake(cli, vendors):
    vendors.play = in_turn({"tool": "deposit", "args": '{"amount": 7'}, "Oh.")
    misstep = cli.run(write_suite([task([], calls=[DEPOSIT])]), "--model", CHAT).only["misstep"]
    assert (misstep["blame"], misstep["kind"]) == ("agent", "malformed_arguments")


@pytest.mark.parametrize(
    ("reply", "stop"),
    [
        (error(500, "Context size has been exceeded."), "error"),
        (error(403, "Content violates usage guidelines. SAFETY_CHECK_TYPE_BIO"), "blocked"),
        (completion("Let me look.", finish="tool_calls"), "error"),
        (Http(200, b'data: {"choices":[{"delta":{"content":"o"}}]}\n\ndata: [DONE]\n\n'), "error"),
    ],
)
def test_more_ways_for_a_server_to_lose_one_episode(cli, server, reply, stop):
    server.respond = in_turn(reply, completion("ok"))
    ran = cli.run(ok_suite(2), *server.flags, "--retries", 0, "--concurrency", 1)
    assert (ran.outcomes, ran.episodes[0]["stop"]) == (["errored", "passed"], stop)


@pytest.mark.parametrize(
    ("policy", "window"),
    [("请礼貌地回答客户。" * 3000, 4000), ("Responsibilities " * 2000, 4096)],
    ids=["chinese", "long words"],
)
def test_a_first_prompt_that_is_cut_is_noticed(cli, server, policy, window):
    server.respond = cutting_at(window)
    suite = write_suite([task(["No."], says="ok")], instructions=policy)
    assert cli.run(suite, *server.flags).outcomes == ["errored"]
