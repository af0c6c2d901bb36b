import asyncio
import re
from collections import Counter
from random import Random

import jsonschema_rs
import pytest
from support.wording import tools_named

from misstep.core.state import Clock, snapshot_of
from misstep.core.world import WorldStart
from misstep.suites.maze.catalogue import DOMAINS, catalogue
from misstep.suites.maze.suite import MazeSource, MazeWorld

TOPICS = {topic.name: topic for topic in catalogue().topics}
SOURCE = MazeSource(catalogue().tools)

each_topic = pytest.mark.parametrize("topic", TOPICS.values(), ids=TOPICS)


def world_of(topic, seed=0):
    record = topic.draw_record(Random(seed))
    state = snapshot_of({"records": {topic.name: record}, "actions": {}})
    return MazeWorld(SOURCE, WorldStart(state, Clock(), "s")), record


def call(world, tool, **args):
    return asyncio.run(world.call(tool, args))


async def walk(topic, choice, seed=0, spoil=None):
    """Take every step by one of its routes, with one argument wrong if `spoil` names it."""
    world, record = world_of(topic, seed)
    values = {}
    for step in topic.graph.steps.values():
        for operation in step.routes[choice]:
            args = {name: values.get(name, record.get(name)) for name, _ in operation.inputs}
            if spoil and spoil[0] == operation.tool:
                args[spoil[1]] = other_than(args[spoil[1]])
            response = await world.call(operation.tool, args)
            if response.error:
                return response.error, None
            values[operation.gives] = response.value[operation.gives]
    return {name: values[name] for name in topic.graph.steps}, world.state["actions"]


def other_than(value):
    return value[:-1] + "12"[value[-1] == "1"] if isinstance(value, str) else value + 7


def test_size_and_spread():
    tools = [tool for topic in TOPICS.values() for tool in topic.tools]
    assert len({tool.spec.name for tool in tools}) == len(tools) >= 270
    assert len({tool.spec.description for tool in tools}) == len(tools)
    assert not [tool.spec.name for tool in tools if re.search(r"\d", tool.spec.name)]
    assert len({(tool.topic.domain, tool.role) for tool in tools}) == 3 * len(DOMAINS)
    shapes = Counter(s.shape for t in TOPICS.values() for s in t.graph.steps.values() if s.shape)
    assert len(shapes) == 3
    assert shapes.total() >= 126


def test_the_command_line_lists_every_tool_with_a_valid_schema(cli):
    listed = cli("tools", "maze", "--json").json["tools"]
    assert {tool["name"] for tool in listed} == {*catalogue().tools, "list_recent_actions"}
    assert all(jsonschema_rs.meta.is_valid(tool["parameters"]) for tool in listed)


@each_topic
def test_all_routes_give_the_same_values_and_state(topic):
    for seed in range(10):
        values, state = asyncio.run(walk(topic, 0, seed))
        assert len(state) == len(topic.actions)
        assert asyncio.run(walk(topic, -1, seed)) == (values, state)
        assert all(isinstance(value, str) or value > 0 for value in values.values())


@each_topic
def test_every_argument_of_every_tool_matters(topic):
    right = asyncio.run(walk(topic, 0))
    for step in topic.graph.steps.values():
        for choice, route in enumerate(step.routes):
            for spoil in [(op.tool, name) for op in route for name, _ in op.inputs]:
                assert asyncio.run(walk(topic, -choice, spoil=spoil)) != right, spoil


@each_topic
def test_every_wording_holds_the_values_it_needs_and_names_no_tool(topic):
    for goal in topic.asks:
        steps = topic.graph.steps_to([goal])
        givens = {name for step in steps for name in step.needs} - set(topic.graph.steps)
        for opening in topic.openings:
            for ask in topic.asks[goal]:
                stated = set(re.findall(r"\{(\w+)\}", opening + ask))
                assert givens <= stated
                assert stated.isdisjoint(topic.graph.steps)
                assert tools_named(f"{opening} {ask}", SOURCE.tools) == []


def test_a_processor_really_computes():
    world, _ = world_of(TOPICS["supplier_invoice"])
    assert call(world, "apply_tax_rate", net_amount=200, tax_rate=19).value["gross_total"] == 238
    world, _ = world_of(TOPICS["flight_arrival"])
    late = call(world, "add_exit_delay", landing_time="13:45", exit_minutes=30)
    assert late.value["pickup_time"] == "14:15"
    world, _ = world_of(TOPICS["new_hire"])
    early = call(world, "subtract_lead_time", first_day="2026-03-02", lead_days=3)
    assert early.value["delivery_date"] == "2026-02-27"


def test_a_wrong_key_leads_to_another_record_unless_the_user_gave_it():
    world, record = world_of(TOPICS["supplier_invoice"])
    other = other_than(record["supplier_id"])
    tools = "get_supplier_bank_account", "get_last_payout_account"
    (iban,) = {call(world, tool, supplier_id=other).value["iban"] for tool in tools}
    assert iban != record["iban"]
    typo = call(world, "get_invoice_amount", invoice_no=other_than(record["invoice_no"]))
    assert "no record has invoice_no" in typo.error


def test_tools_remember_what_was_done():
    topic = TOPICS["library_loan"]
    world, record = world_of(topic)
    renewal = call(world_of(topic)[0], "renew_loan", loan_id=record["loan_id"]).value["renewal_id"]
    assert (
        "no record has renewal_id" in call(world, "get_renewed_due_date", renewal_id=renewal).text
    )
    assert call(world, "list_recent_actions").value == {"actions": []}

    call(world, "renew_loan", loan_id=record["loan_id"].lower())
    assert call(world, "get_renewed_due_date", renewal_id=renewal).error is None
    again = call(world, "ask_desk_to_extend", loan_id=record["loan_id"]).value["renewal_id"]
    assert again != renewal
    assert call(world, "list_recent_actions").value["actions"] == [
        {"action": "renewal", "loan_id": record["loan_id"], "renewal_id": receipt}
        for receipt in (renewal, again)
    ]


@pytest.mark.parametrize(
    ("tool", "args", "problem"),
    [
        ("get_employee_team", {}, "missing required field `employee_id`"),
        ("get_employee_team", {"employee_id": 7}, "Expected `str`"),
        ("get_employee_team", {"employee_id": "x", "more": 1}, "unknown field `more`"),
        ("get_employee_team", {"employee_id": "EMP-0"}, 'no record has employee_id "EMP-0"'),
        ("subtract_lead_time", {"first_day": "soon", "lead_days": 1}, "first_day"),
        ("subtract_lead_time", {"first_day": "2026-13-40", "lead_days": 1}, "cannot be worked"),
        ("subtract_lead_time", {"first_day": "2026-01-01", "lead_days": 9**30}, "cannot be worked"),
        ("apply_tax_rate", {"net_amount": 1, "tax_rate": 1}, "nothing on record"),
        ("make_coffee", {}, "no tool named"),
    ],
)
def test_a_bad_call_gets_an_error_and_changes_nothing(tool, args, problem):
    world, _ = world_of(TOPICS["new_hire"])
    before = world.state
    assert problem in call(world, tool, **args).error
    assert world.state is before
