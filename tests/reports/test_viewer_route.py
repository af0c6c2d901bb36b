"""An episode keeps its reference route, lined up against its events."""

from support.bank import task
from support.model_server import call
from support.viewing import LOOK, OVERPAY, PAY, play

CLOSE = call("close_account", account_id="A2")


def test_each_reference_call_names_the_event_that_answered_it(cli, server):
    ran = play(cli, server, [task([LOOK, OVERPAY, "Done."], calls=[LOOK, PAY, CLOSE])])
    near = {"event": 2, "near": True, "differs": ["amount"]}
    assert ran.only["route"] == [{**LOOK, "event": 1}, {**PAY, **near}, CLOSE]


def test_an_argument_that_the_plan_loosens_does_not_differ(cli, server):
    planned = {**call("deposit", **PAY["args"], note="a"), "compare": {"note": "any"}}
    made = call("deposit", **OVERPAY["args"], note="b")
    ran = play(cli, server, [task([made, "Done."], calls=[planned])])
    assert ran.only["route"][0]["differs"] == ["amount"]


def test_grading_again_replaces_the_route(cli, server):
    ran = play(cli, server, [task([PAY, "Done."], calls=[PAY])])
    for expect, route in (({"calls": []}, []), ({"says": ["done"]}, None)):
        play(cli, server, [task([PAY, "Done."], **expect)])
        assert cli.run(ran.path, "--suite", "bank", command="grade").only["route"] == route
