import json
import random

import jsonschema_rs
import pytest
from support.bank import task, write_agent, write_suite
from support.model_server import Http, call

from misstep.core.world import ToolSpec
from misstep.features.unfamiliar import ToolChanges
from misstep.features.unfamiliar.renaming import RenamedTool
from misstep.features.unfamiliar.summary import relative_drop

PAY = call("deposit", account_id="A1", amount=7)
OTHER = task([], "other", calls=[call("deposit", account_id="B1", amount=3)])

# It knows no name, and goes by the description and the types.
READER = """
def fill(schema, amount):
    if schema["type"] == "object":
        return {key: fill(schema["properties"][key], amount) for key in schema["required"]}
    return "A1" if schema["type"] == "string" else amount

async def agent(ctx):
    tool = next(tool for tool in ctx.tools if tool.description.startswith("Pay money"))
    refused = await ctx.call(tool.name, fill(tool.parameters, "seven"))
    await ctx.call(tool.name, fill(tool.parameters, 7))
    return f"{ctx.instructions} {refused.text} {refused.error} {ctx.history[1:]}"
"""


def shown(cli, server, changes, **top):
    suite = write_suite([task(["Done."], calls=[PAY]), OTHER], **top)
    cli.run(suite, *server.flags, "--task", "t", "-o", f"unfamiliar={changes},alone")
    return [tool["function"] for tool in server.requests[-1].body["tools"]]


@pytest.mark.parametrize("changes", ["all", "opaque,parameters", "all,docs:vague,examples:2"])
def test_an_agent_that_reads_the_tools_passes_and_never_meets_a_real_name(cli, changes):
    suite = write_suite([task([], calls=[PAY])], instructions="Use `deposit`, not close_account.")
    ran = cli.run(suite, "--agent", write_agent(READER), "-o", f"unfamiliar={changes}")
    known, variant = ran.episodes
    assert (variant["task"], ran.outcomes) == ("t@unfamiliar", ["passed", "passed"])
    assert {key: variant["events"][2][key] for key in PAY} == PAY
    for name in ("`deposit`", " deposit:", "'deposit'", "close_account", "amount:", "account_id"):
        assert name in known["events"][-1]["text"]
        assert name not in variant["events"][-1]["text"]
    assert ran.summary["metrics"]["generalisation_drop"]["value"] == 0


@pytest.mark.parametrize(
    ("changes", "refusal"),
    [
        ("names", "unknown_tool"),
        ("parameters", "invalid_arguments"),
        ("shapes", "invalid_arguments"),
    ],
)
def test_a_model_that_goes_by_habit_shows_a_drop(cli, server, changes, refusal):
    tasks = [task([PAY, "Done."], calls=[PAY]), task(["Hi."], "chat", says=["Hi"])]
    tasks.append(task(["No."], "hard", calls=[PAY]))
    ran = cli.run(write_suite(tasks), *server.flags, "-o", f"unfamiliar={changes}")
    variant = next(episode for episode in ran.episodes if episode["task"] == "t@unfamiliar")
    assert (variant["outcome"], variant["events"][1]["refusal"]) == ("failed", refusal)
    drop = ran.summary["metrics"]["generalisation_drop"]
    assert (drop["value"], drop["n"]) == (0.5, 3) and drop["low"] < 0.5 < drop["high"]
    assert "What unfamiliar tools cost" in cli("report", ran.path).out
    again = cli.run(ran.path, command="grade").summary
    assert again["metrics"]["generalisation_drop"] == drop


def test_there_is_no_drop_from_nothing(cli):
    ran = cli.run(write_suite([OTHER]), "--agent", "idle", "-o", "unfamiliar=all")
    assert ran.outcomes == ["failed", "failed"]
    assert "generalisation_drop" not in ran.summary["metrics"]


def test_the_drops_interval_covers_the_truth():
    chance, kinds = random.Random(0), [(1, 1), (1, 0), (0, 1), (0, 0)]
    drops = [relative_drop(chance.choices(kinds, [40, 20, 5, 35], k=40)) for _ in range(1000)]
    assert 0.93 < sum(drop.low < 0.25 < drop.high for drop in drops) / 1000 < 0.99
    same = relative_drop([(1, 1)] * 10)
    assert same.low < -0.25 and same.high > 0.25  # ten such pairs are likely at a drop of 0.25


def test_enforced_rules_go_by_the_real_names(cli):
    suite = write_suite([task([], never=["deposit"])])
    flags = ["-o", "unfamiliar=all,alone", "-o", "enforce=true"]
    episode = cli.run(suite, "--agent", write_agent(READER), *flags).only
    assert (episode["outcome"], episode["events"][2]["refusal"]) == ("failed", "blocked")


@pytest.mark.parametrize(
    "flags",
    [
        ["shop", "--limit", "12", "--faults", "P0,P1,lost-reply"],
        ["maze", "--limit", "4", "--pool", "fixed"],
        ["workflows", "--limit", "12"],
    ],
)
def test_the_reference_agent_runs_each_variant_as_it_runs_the_task(cli, flags):
    ran = cli.run(*flags, "--agent", "reference", "-o", "unfamiliar=all,examples:1")
    by_key = {(e["task"], e["faults"]): e for e in ran.episodes}
    variants = [e for e in ran.episodes if e["task"].endswith("@unfamiliar")]
    assert len(variants) * 2 == len(by_key) and "failed" not in ran.outcomes
    assert any(variant["details"].get("unfamiliar") for variant in variants)
    for variant in variants:
        known = by_key[variant["task"].removesuffix("@unfamiliar"), variant["faults"]]
        assert variant["events"] == known["events"]


def test_variants_resume(cli, server):
    follow, server.respond = server.respond, lambda _: Http(503)
    suite = write_suite([task(["Hi."], says=["Hi"])])
    ran = cli.run(suite, *server.flags, "--retries", "0", "-o", "unfamiliar=all")
    assert ran.outcomes == ["errored", "errored"]
    server.respond = follow
    assert cli("resume", ran.path, "--json").json["episodes"]["passed"] == 2


DOCUMENTED = '''
from misstep import State, tool

@tool(writes=True)
def deposit(state: State, account_id: str, amount: int) -> int:
    """Pay money in. The account_id must be open.

    Error 404: No such account.

    Args:
        amount: In cents.
    """
    state["accounts"][account_id]["balance"] += amount
    return state["accounts"][account_id]["balance"]
'''


@pytest.mark.parametrize(
    ("docs", "present", "absent"),
    [
        ("full", ["must be open", "In cents", "Error 404"], ["account_id"]),
        ("stale", ["The account_id must be open", "In cents"], []),
        ("vague", ["Pay money in."], ["must be open", "In cents", "Error 404"]),
        ("none", [], ["Pay money", "In cents"]),
    ],
)
def test_documentation_varies(cli, server, docs, present, absent):
    text = json.dumps(shown(cli, server, f"parameters,docs:{docs}", tools=DOCUMENTED))
    assert all(words in text for words in present)
    assert not any(words in text for words in absent)


def test_examples_are_in_the_new_shape_and_as_many_as_asked(cli, server):
    (tool,) = shown(cli, server, "shapes,examples:1", tools=DOCUMENTED)
    assert 'Example: {"request":{"account_id":"B1","amount":3}} -> 43' in tool["description"]
    (tool,) = shown(cli, server, "shapes,examples:0", tools=DOCUMENTED)
    assert "Example" not in tool["description"]


def closed(**fields):
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    return {**schema, "additionalProperties": False}


TEXT = {"type": "string"}
LINE = {"$ref": "#/$defs/line"}
NESTED = {
    "lists and references": (
        {**closed(lines={"type": "array", "items": LINE}), "$defs": {"line": closed(sku=TEXT)}},
        {"lines": [{"sku": "x"}]},
    ),
    "alternatives": (
        closed(payer={"anyOf": [closed(card=TEXT), closed(iban=TEXT), {"type": "null"}]}),
        {"payer": {"iban": "x"}},
    ),
    "tied parameters": (
        {
            "properties": {"card": TEXT, "iban": TEXT, "bic": TEXT},
            "oneOf": [{"required": ["card"]}, {"required": ["iban"]}],
            "dependentRequired": {"iban": ["bic"]},
        },
        {"iban": "x", "bic": "y"},
    ),
    "a tree": (
        closed(parts={"type": "array", "items": {"$ref": "#"}}),
        {"parts": [{"parts": []}]},
    ),
    "fields named like keywords": (
        closed(properties=closed(default=TEXT, title={"const": "x"})),
        {"properties": {"default": "x", "title": "x"}},
    ),
}


def keys_in(value):
    if isinstance(value, dict):
        return set(value) | keys_in(list(value.values()))
    return set().union(*map(keys_in, value)) if isinstance(value, list) else set()


def renamed_tool(schema):
    return RenamedTool(
        ToolSpec("buy", "", schema), "buy", ToolChanges(parameters=True, shapes=True), "0"
    )


@pytest.mark.parametrize("name", NESTED)
def test_fields_are_renamed_at_every_depth(name):
    schema, args = NESTED[name]
    renamed = renamed_tool(schema)
    shown_args, offered = renamed.shown_arguments(args), renamed.spec({}, None, "full").parameters
    assert keys_in(shown_args).isdisjoint(keys_in(args))
    assert jsonschema_rs.is_valid(offered, shown_args) and not jsonschema_rs.is_valid(offered, args)
    assert renamed.real_arguments(shown_args) == args


def test_the_keys_of_a_map_are_data():
    renamed = renamed_tool(closed(stock={"additionalProperties": closed(size=TEXT)}))
    shown = renamed.shown_arguments({"stock": {"size": {"size": "L"}}})
    assert shown == {"request": {"stockValue": {"size": {"sizeValue": "L"}}}}


SHIPPING = '''
from typing import TypedDict
from misstep import State, tool

class Address(TypedDict):
    zip_code: int

@tool(writes=True)
def ship(state: State, address: Address) -> None:
    """Ship it."""
    state["accounts"]["A1"]["balance"] = address["zip_code"]
'''
SHIPPER = """
async def agent(ctx):
    told = []
    for address in ({"zip_code": 5}, {"zipCode": "five"}, {"zipCode": 5}):
        args = {"request": {"addressValue": address}}
        told.append((await ctx.call("ship", args)).text)
        assert ctx.history[-1].args == args
    return "|".join(told)
"""


def test_a_nested_field_is_refused_by_its_old_name_and_reported_by_its_new(cli):
    suite = write_suite([task([], calls=[call("ship", address={"zip_code": 5})])], tools=SHIPPING)
    flags = ["--agent", write_agent(SHIPPER), "-o", "unfamiliar=parameters,shapes,alone"]
    episode = cli.run(suite, *flags).only
    old, mistyped, _ = episode["events"][-1]["text"].split("|")
    assert episode["outcome"] == "passed"
    assert "unknown argument 'zip_code'" in old and "addressValue.zipCode:" in mistyped
