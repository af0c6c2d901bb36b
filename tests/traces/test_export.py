import csv
import io
import json
import re

import pytest
from openai.types.chat import ChatCompletionMessageParam
from pydantic import TypeAdapter
from support.bank import task, write_agent, write_suite
from support.model_server import Http, call
from support.talking import talking_suite
from support.traces import calls, grade, says, spoken, user, write

PAY = call("deposit", account_id="A1", amount=5)
STEPS = [[call("get_account", account_id=name) for name in ("A1", "nope")], PAY, "Paid."]


@pytest.fixture
def played(cli, server):
    suite = write_suite([task(STEPS, calls=[PAY])], instructions="Be a bank.")
    return cli.run(suite, "--model", "openai/m", "--base-url", server.url, "--trials", 2)


def exported(cli, path, form, *more):
    result = cli("export", path, "--format", form, *more)
    assert result.status == 0, result.err
    return result.out


@pytest.mark.parametrize("form", ["atif", "openai", "otlp"])
def test_an_export_reads_back_and_grades_the_same(cli, played, form):
    again = grade(cli, write("out.jsonl", exported(cli, played.path, form)), "--suite", "bank")
    for before, after in zip(played.episodes, again.episodes, strict=True):
        for part in calls, spoken, lambda e: [e[k] for k in ("task", "trial", "checks", "outcome")]:
            assert part(after) == part(before)
        assert after["details"]["instructions"] == "Be a bank."
    assert again.summary["model"] == ("m" if form == "otlp" else "openai/m")


PATIENT = """
async def agent(ctx):
    for _ in range(2):
        if not (await ctx.call("deposit", {"account_id": "A1", "amount": 5})).error:
            return "Paid."
        ctx.wait(60)
    ctx.give_up("The deposit failed, so nothing was paid.")
"""


def grading(episode):
    marks = [
        (event["kind"], event.get("fault"), event.get("gave_up")) for event in episode["events"]
    ]
    cause = episode["misstep"] and (episode["misstep"]["event"], episode["misstep"]["kind"])
    recovery = [episode["metrics"].get(name) for name in ("recovery_rate", "recovery_cost")]
    return marks, cause, recovery, [episode[key] for key in ("faults", "outcome", "stop", "checks")]


@pytest.mark.parametrize("form", ["atif", "openai", "otlp"])
def test_faults_waits_and_giving_up_survive_an_export(cli, form):
    flags = ("--agent", write_agent(PATIENT), "--faults", "P0,P2,P3,lost-reply,rate-limit")
    ran = cli.run(write_suite([task([], calls=[PAY])]), *flags)
    assert ran.outcomes == ["passed", "passed", "ungraded", "failed", "passed"]
    again = grade(cli, write("out.jsonl", exported(cli, ran.path, form)), "--suite", "bank")
    played = [episode for episode in ran.episodes if episode["events"]]
    assert list(map(grading, again.episodes)) == list(map(grading, played))


@pytest.mark.parametrize("form", ["atif", "openai", "otlp"])
def test_an_outage_a_limit_and_the_users_calls_survive_an_export(cli, server, form):
    def again(*flags):
        ran = cli.run(suite, *flags)
        path = write("out.jsonl", exported(cli, ran.path, form))
        read = grade(cli, path, "--suite", "bank").only
        return [(e["outcome"], e["stop"], calls(e)) for e in (ran.only, read)]

    unlock = {**call("unlock_card", account_id="A1"), "actor": "user"}
    suite = talking_suite({"calls": [unlock, PAY]}, user={"knows": {}})
    server.respond = lambda _: Http(503, {})
    for flags, outcome in [
        (("--agent", "reference"), "passed"),
        (("--agent", write_agent(PATIENT), "--faults", "P1", "--max-steps", 1), "failed"),
        ((*server.flags, "--retries", 0), "errored"),
    ]:
        before, after = again(*flags)
        assert (after, after[0]) == (before, outcome)


def test_an_episode_that_passed_by_giving_up_is_no_regression_task(cli):
    flags = ("--agent", write_agent(PATIENT), "--faults", "P2")
    ran = cli.run(write_suite([task([], calls=[PAY])]), *flags)
    assert ran.outcomes == ["passed"]
    assert "it met a fault" in cli.refused("export", ran.path, "--format", "tasks")


def test_openai_messages_fit_the_vendors_types(cli, played):
    messages = json.loads(exported(cli, played.path, "openai").splitlines()[0])["messages"]
    for message in messages:
        list(TypeAdapter(ChatCompletionMessageParam).validate_python(message).get("tool_calls", ()))
    roles = "system user assistant tool tool assistant tool assistant"
    assert " ".join(message["role"] for message in messages) == roles


def test_atif_steps_are_numbered_and_each_result_names_a_call_of_its_step(cli, played):
    steps = json.loads(exported(cli, played.path, "atif").splitlines()[0])["steps"]
    assert [step["step_id"] for step in steps] == [1, 2, 3, 4, 5]
    named = [result["source_call_id"] for result in steps[2]["observation"]["results"]]
    assert named == [made["tool_call_id"] for made in steps[2]["tool_calls"]] == ["c0_0", "c0_1"]


def test_otlp_is_one_document_with_well_formed_ids(cli, played):
    document = json.loads(exported(cli, played.path, "otlp"))
    spans = [s for r in document["resourceSpans"] for s in r["scopeSpans"][0]["spans"]]
    ids = {f"{span['traceId']} {span['spanId']}" for span in spans}
    assert len(ids) == len(spans) == 14
    assert all(re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", pair) for pair in ids)


def chat_attributes(text):
    spans = json.loads(text)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return {each["key"]: next(iter(each["value"].values())) for each in spans[1]["attributes"]}


@pytest.mark.parametrize(
    ("model", "provider", "name"),
    [
        ("openai-responses/gpt", "openai", "gpt"),
        ("openai/org/model", "openai", "org/model"),
        ("gemini/flash", "gcp.gemini", "flash"),
        ("bedrock/claude", "aws.bedrock", "claude"),
        ("plugged/m", "plugged", "m"),
        ("local", "local", "local"),
    ],
)
def test_otlp_names_the_provider_apart_from_the_model(cli, model, provider, name):
    agent = write_agent("async def agent(ctx): return 'Hello.'")
    ran = cli.run(write_suite([task([], calls=[PAY])]), "--agent", agent, "--model", model)
    found = chat_attributes(exported(cli, ran.path, "otlp"))
    assert (found["gen_ai.provider.name"], found["gen_ai.request.model"]) == (provider, name)


def test_otlp_keeps_every_kind_of_token(cli, played):
    tokens = {"input_tokens": 900, "output_tokens": 7, "cached_tokens": 500}
    tokens |= {"cache_write_tokens": 300, "cache_write_1h_tokens": 100}
    episode = played.episodes[0]
    episode["events"][1]["usage"] = tokens
    text = exported(cli, grade(cli, write("in.jsonl", episode)).path, "otlp")
    found = chat_attributes(text)
    assert found["gen_ai.usage.cache_read.input_tokens"] == "500"
    assert found["gen_ai.usage.cache_creation.input_tokens"] == "300"
    assert grade(cli, write("out.json", text)).only["events"][1]["usage"] == tokens


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\n=1", "＝1"])
def test_csv_holds_no_formula(cli, text):
    ran = grade(cli, write("t.json", {"id": text, "messages": [user(text), says(f'{text}",\n')]}))
    (row,) = csv.DictReader(io.StringIO(exported(cli, ran.path, "csv"), newline=""))
    assert (row["task"], row["prompt"], row["answer"]) == (f"'{text}", f"'{text}", f"'{text}\",\n")
    assert (row["outcome"], float(row["turns"])) == ("ungraded", 1)


def test_an_unknown_format_or_task_lists_the_choices(cli, played):
    assert "Did you mean 'atif'" in cli.refused("export", played.path, "--format", "atiff")
    assert "Choose from: t" in cli.refused("export", played.path, "--task", "x")
