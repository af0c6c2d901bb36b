import asyncio
from itertools import islice
from random import Random

import pytest
from support.maze_topology import Topology, topology
from support.wording import tools_named

from misstep.core.world import success_response
from misstep.plans.interpreter import run_plan
from misstep.plans.syntax import parse_plan
from misstep.suites.maze.graph import (
    GraphConstraints,
    GraphNode,
    TaskGraph,
    ToolEdge,
    ToolGraph,
    reference_plan,
    sample_task_graphs,
)
from misstep.text.words import compose_request, format_value, unstated_values


def op(tool, needs, gives, path="value", writes=False):
    return ToolEdge(tool, tuple((name, name) for name in needs.split()), gives, path, writes)


def only(*args, **keywords):
    return GraphNode(((op(*args, **keywords),),))


USER = GraphNode(((op("by_mail", "mail", "user"),), (op("search", "mail", "user", "[0].id"),)))
CITY = GraphNode(
    (
        (op("profile", "user", "zip"), op("zip_city", "zip", "city")),
        (op("last_order", "user", "order"), op("order_city", "order", "city")),
    )
)
GIFT = only("send_gift", "user city", "gift", writes=True)
NOTE = only("add_note", "gift text", "note", writes=True)
GRAPH = ToolGraph([USER, CITY, only("weather", "city", "sky"), GIFT, NOTE])


class Echo:
    """Runs a plan by its last branches. Each tool returns its own name."""

    async def call(self, move):
        tool = move.step.tool
        return success_response([{"id": tool}] if tool == "search" else {"value": tool})

    def choose(self, step):
        return [len(step.branches) - 1]


def moves(steps, values):
    plan = parse_plan(reference_plan(TaskGraph((), tuple(steps)), values), None)
    return asyncio.run(run_plan(plan, Echo())).calls


def drawn(constraints, goals=("sky", "note")):
    return list(islice(sample_task_graphs(GRAPH, goals, constraints, Random(1)), 40))


def test_a_goal_takes_only_the_steps_it_rests_on():
    assert [step.gives for step in GRAPH.steps_to(["gift"])] == ["user", "city", "gift"]


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ([CITY, USER], "user must be given once, before"),
        ([USER, USER], "user must be given once"),
        ([GraphNode(((op("a", "x", "z"),), (op("b", "y", "z"),)))], "need and give the same"),
        ([GraphNode(((op("a", "x", "y"), op("b", "x", "z")),))], "nothing after a uses its y"),
    ],
)
def test_an_unsound_graph_is_refused(steps, problem):
    with pytest.raises(ValueError, match=problem):
        ToolGraph(steps)


def test_every_path_is_listed():
    paths = TaskGraph(("gift",), (USER, CITY, GIFT)).paths
    assert {" ".join(operation.tool for operation in path) for path in paths} == {
        "by_mail profile zip_city send_gift",
        "by_mail last_order order_city send_gift",
        "search profile zip_city send_gift",
        "search last_order order_city send_gift",
    }


def test_sampled_graphs_keep_to_their_constraints():
    found = drawn(GraphConstraints(5, 5, 1, ("n-to-n",)))
    assert len(found) == 40
    for graph in found:
        assert [step.shape for step in graph.steps if step.shape] == ["n-to-n"]
        assert [len(path) for path in graph.paths] == [5, 5]


def test_a_slot_can_be_required_to_read():
    writing = GraphNode((*GIFT.routes, (op("post_gift", "user city", "gift", writes=True),)))
    graph = ToolGraph([USER, CITY, writing])

    def slots(constraints):
        found = sample_task_graphs(graph, ["gift"], constraints, Random(1), tries=50)
        return {step.gives for drawn in found for step in drawn.steps if step.shape}

    assert slots(GraphConstraints(1, 9, 1)) == {"user", "city", "gift"}
    assert slots(GraphConstraints(1, 9, 1, reading_slots=1)) == {"user", "city"}


def test_a_write_on_the_way_is_asked_for_too():
    (graph, *_) = drawn(GraphConstraints(1, 9), ["note"])
    assert (graph.goals, graph.given_values) == (("gift", "note"), ("mail", "text"))


@pytest.mark.parametrize(
    "constraints",
    [GraphConstraints(7, 9), GraphConstraints(1, 9, 3), GraphConstraints(4, 4, must_write=True)],
)
def test_an_outline_that_nothing_fits_gives_nothing(constraints):
    assert drawn(constraints) == []


def test_a_plan_binds_whichever_route_was_taken_and_keeps_text_literal():
    *_, gift, note = moves([USER, CITY, GIFT, NOTE], {"mail": "a@b.c", "text": "${user}"})
    assert gift.args == {"user": "search", "city": "order_city"}
    assert note.args == {"gift": "send_gift", "text": "${user}"}


@pytest.mark.parametrize("seed", range(40))
def test_a_plan_orders_exactly_the_calls_that_rest_on_each_other(seed):
    random, names = Random(seed), list("abcdefg")
    steps = [
        only(name, " ".join(random.sample(["x", *names[:n]], min(n + 1, 2))), name)
        for n, name in enumerate(names)
    ]
    calls, before = moves(steps, {"x": 1}), {}
    for move in calls:
        earlier = [before[calls[index].step.tool] for index in move.after]
        before[move.step.tool] = {move.step.tool}.union(*earlier)
    assert before == ToolGraph(steps).upstream


def test_topology():
    graphs = [TaskGraph((), (USER,)), TaskGraph((), (USER, CITY))]
    assert topology(graphs) == Topology(2, 6, 14 / 6, 1, 3, 2 / 6)


@pytest.mark.parametrize("count", range(1, 8))
def test_a_request_holds_each_ask_once_and_values_stay_text(count):
    asks = [f"do job{n} for {{who}}" for n in range(count)]
    request = compose_request(
        "It costs {price}.", asks, {"who": "{price}", "price": 9.5}, Random(2)
    )
    assert request.startswith("It costs 9.50. ")
    assert [request.count(f"o job{n} for {{price}}") for n in range(count)] == [1] * count


def test_checks_on_wording():
    assert [format_value(value) for value in (3.0, 0.125, 7)] == ["3", "0.125", "7"]
    assert unstated_values("Pay 12.50 to A-17.", {"a": 12.5, "b": 12, "c": "A-1", "d": "A-17"}) == [
        "b",
        "c",
    ]
    assert tools_named("Please Send gift, or research.", ["send_gift", "search"]) == ["send_gift"]
