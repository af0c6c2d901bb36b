"""Real specifications, and the limits on any."""

import asyncio
import gzip
import json
from pathlib import Path

import jsonschema_rs
import pytest
from support.model_server import call
from support.outside import calls_of, scripted, suite_of
from support.shared import shared

from misstep.core.state import Clock
from misstep.core.world import WorldStart
from misstep.worlds.openapi import read_source

COUNTS = {
    "mcp/filesystem.json": 14,
    "mcp/git.json": 12,
    "mcp/github.json.gz": 114,
    "mcp/todoist-mcp-server.json": 5,
    "openapi/adyen_disputes.json": 5,
    "openapi/adyen_session_cycles.json": 1,
    "openapi/netlify.swagger2.yml.gz": 174,
    "openapi/schema_circular.json": 3,
    "openapi/twilio_messaging.json.gz": 58,
}


@pytest.mark.parametrize(("name", "count"), COUNTS.items())
def test_counts(cli, name, count):
    suite = suite_of([{name.partition("/")[0]: str(shared("data/specs", name))}])
    tools = cli("tools", suite, "--json").json["tools"]
    assert len(tools) == count
    assert any(tool["parameters"]["properties"] for tool in tools)
    for tool in tools:
        jsonschema_rs.validator_for(tool["parameters"], offline=True)


@pytest.mark.parametrize("name", [name for name in COUNTS if name.startswith("openapi")])
def test_the_mock_answers_every_operation(name):
    api = read_source({"openapi": str(shared("data/specs", name))}, Path(), ())

    async def errors():
        async with api.open(WorldStart({}, Clock(), "0/t")) as world:
            for tool, operation in api.operations.items():
                sample = api.document.sampler(tool).value
                needed = [(k, a) for k, a in operation.arguments.items() if a.required]
                yield (await world.call(tool, {k: sample(a.schema) for k, a in needed})).error

    async def collect():
        return [error async for error in errors()]

    assert [e for e in asyncio.run(collect()) if e and not e.startswith("HTTP 404")] == []


def test_a_form_field_written_to_twilio_is_read_back(cli):
    spec = shared("data/specs/openapi/twilio_messaging.json.gz")
    plan = [
        {**call("CreateService", FriendlyName="Alerts"), "as": "made"},
        call("FetchService", Sid="${made.sid}"),
    ]
    suite = suite_of([{"openapi": str(spec)}], {"expect": {"calls": plan}})
    episode = cli.run(suite, "--agent", "reference").only
    assert episode["outcome"] == "passed"
    assert json.loads(calls_of(episode)[1]["result"])["friendly_name"] == "Alerts"


def test_a_saved_tool_list_checks_arguments(cli):
    schema = {"type": "object", "required": ["to"]}
    listed = [{"name": name, "input_schema": schema} for name in ("send", "peek", "drop")]
    Path("tools.json").write_text(json.dumps({"tools": listed}))
    source = {"mcp": "tools.json", "only": ["send", "p*"], "read_only": "peek"}
    suite = suite_of([source], {"expect": {"calls": [call("send", to=1)]}})
    steps = [call("send"), call("drop", to=1), call("peek", to=1), call("send", to=1)]
    episode = cli.run(suite, "--agent", scripted(*steps)).only
    refusals = [made.get("refusal") for made in calls_of(episode)]
    assert refusals == ["invalid_arguments", "unknown_tool", None, None]
    assert episode["outcome"] == "passed"
    assert "Did you mean 'send'" in cli.refused("tools", suite_of([{**source, "only": "sned"}]))


def aliases():
    levels = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 12)]
    return "\n".join(["a0: &a0 [x]", *levels]).encode()


@pytest.mark.parametrize("kind", ["mcp", "openapi"])
@pytest.mark.parametrize(
    ("name", "make", "words"),
    [
        ("big.json.gz", lambda: gzip.compress(b" " * 2**20) * 5000, "limit of 64 MB"),
        ("deep.json", lambda: b"[" * 100_000 + b"]" * 100_000, "nested"),
        ("deep.json", lambda: b'{"a":' * 200 + b"1" + b"}" * 200, "100 levels"),
        ("aliases.yaml", aliases, "aliases"),
        ("cut.json.gz", lambda: gzip.compress(b"{}" * 99)[:20], "cannot read"),
        ("other.json", lambda: b'{"a": 1}', "is not"),
    ],
)
def test_limits(cli, kind, name, make, words):
    Path(name).write_bytes(make())
    assert words in cli.refused("tools", suite_of([{kind: name}]))
