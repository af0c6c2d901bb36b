import json
from pathlib import Path

import pytest
from support.mirror import mirror
from support.model_server import Http, call, completion
from support.traject import (
    BERGEN,
    BY_POINT,
    CHAIN,
    CHART,
    FORECAST,
    OSLO,
    OUTLOOK,
    TIDES,
    write,
    write_data,
)

from misstep.benchmarks.traject.data import DOWNLOAD

SIMPLE = ("traject/parallel-simple", "--data", "data")
RIGHT = [call(FORECAST, city="Oslo", days=3), call(TIDES, port="Bergen")]


@pytest.fixture(autouse=True)
def root(isolated):
    return write_data()


@pytest.fixture
def play(cli, server):
    """Run one task with a model that lists these calls."""

    def run(calls, *flags, suite="parallel-simple"):
        server.respond = lambda _: completion(json.dumps({"calls": calls}))
        task = ("--data", "data", "--task", "Weather-0", "--agent", "direct")
        return cli.run(f"traject/{suite}", *task, *server.flags, *flags)

    return run


def results(episode):
    return [event["result"] for event in episode["events"] if event["kind"] == "call"]


def test_the_reference_passes_and_unsolvable_tasks_are_counted_apart(cli):
    ran = cli.run(*SIMPLE, "--agent", "reference")
    assert {e["task"]: e["outcome"] for e in ran.episodes} == {
        "Music-0": "passed",
        "Weather-0": "passed",
        "Music-1": "ungraded",
        "Weather-1": "passed",
    }
    assert "Gone: Play" in ran.episodes[2]["details"]["ungraded"]
    assert ran.summary["metrics"]["strict_success"]["value"] == 1
    assert set(ran.summary["slices"]["domain"]) == {"Music", "Weather"}
    assert set(ran.summary["slices"]["calls"]) == {"1", "2"}
    assert "1 task cannot be solved" in ran.summary["notes"][0]


def test_every_key_spelling_loads_and_repeats_replay_in_order(cli):
    flags = ("--data", "data/public_data", "--agent", "reference")
    assert len(cli.run("traject/sequential", *flags).episodes) == 1
    ran = cli.run("traject/sequential", *flags, "-o", "extra=on")
    assert ran.outcomes == ["passed", "passed"]
    assert results(ran.episodes[1]) == ["first", "{'rain': True}", "second"]


def test_replay_falls_back_on_other_tasks_and_counts_its_misses(play):
    asked = [call(FORECAST, city="oslo", days="3"), call(FORECAST, city="Rome", days="")]
    episode = play([*asked, call(TIDES, port="Atlantis")]).only
    own, borrowed, missing = results(episode)
    assert (own, borrowed) == ("{'rain': True}", "sunny")
    assert "no recording" in missing
    assert episode["metrics"]["replay_misses"] == 1


def test_upstream_ignores_what_the_strict_figures_catch(play):
    episode = play([RIGHT[0], call(TIDES, port="Hull"), RIGHT[0]]).only
    assert episode["outcome"] == "passed"
    scores = episode["metrics"]
    assert (scores["traject.em"], scores["traject.usage"]) == (1, 0.5)
    assert (scores["exact_match"], scores["strict_success"], scores["redundant_calls"]) == (0, 0, 1)
    assert play(RIGHT[::-1]).only["metrics"]["strict_success"] == 1


@pytest.mark.parametrize(
    ("calls", "event", "kind"),
    [
        ([RIGHT[1], call(OUTLOOK, city="Oslo", days=3)], 2, "similar_tool"),
        ([call(BY_POINT, lat=60), RIGHT[1]], 1, "ignored_parameters"),
        ([RIGHT[0], call(CHART)], 2, "misread_intent"),
        ([*RIGHT, call(OUTLOOK, city="Oslo")], 3, "redundant_related"),
        ([call(CHART), *RIGHT], 1, "redundant_unrelated"),
        ([call(CHART), call(OUTLOOK, city="Oslo"), RIGHT[1]], 1, "redundant_unrelated"),
        ([call("Made: Up"), RIGHT[1]], 1, "unknown_tool"),
        ([call(FORECAST, city="Rome")], 1, "missing_call"),
    ],
)
def test_failure_modes(play, calls, event, kind):
    misstep = play(calls).only["misstep"]
    assert (misstep["event"], misstep["kind"], misstep["blame"]) == (event, kind, "agent")


def test_a_chain_must_keep_its_order(play):
    tides = call(TIDES, port="Hull")
    assert play([tides, RIGHT[0], tides], suite="sequential").outcomes == ["passed"]
    for calls, event, kind in [
        ([RIGHT[0], tides, tides], 1, "wrong_order"),
        ([tides, tides], 2, "missing_call"),
        ([tides, RIGHT[0], tides, tides], 4, "redundant_related"),
    ]:
        misstep = play(calls, suite="sequential").only["misstep"]
        assert (misstep["event"], misstep["kind"]) == (event, kind)


def test_reports_list_confused_pairs(play):
    summary = play([call(OUTLOOK, city="Oslo", days=3), RIGHT[1]], "--trials", 2).summary
    grids = {grid["title"]: grid["rows"] for grid in summary["grids"]}
    assert grids["Most-confused tools"] == [[FORECAST, OUTLOOK, 2]]


def test_a_tool_that_was_never_offered_is_not_the_models_fault(play):
    ran = play(RIGHT, "--pool", "retrieved", "--top-k", 1)
    assert (ran.only["metrics"]["retrieval_rate"], ran.only["metrics"]["traject.em"]) == (0.5, 1)
    assert (ran.only["misstep"]["kind"], ran.only["misstep"]["blame"]) == ("retrieval_miss", "task")
    assert "Most-confused tools" not in [grid["title"] for grid in ran.summary["grids"]]


def test_simple_and_hard_are_paired(cli, server):
    def respond(request):
        hard = request.body["messages"][-1]["content"].startswith("Hmm")
        return completion(json.dumps({"calls": [] if hard else RIGHT}))

    server.respond = respond
    flags = ("--data", "data", "-o", "domain=Weather", "--agent", "direct", *server.flags)
    summary = cli.run("traject/parallel", *flags).summary
    (grid,) = (grid for grid in summary["grids"] if grid["title"].startswith("Paired"))
    assert grid["columns"][1] == "Only simple"
    assert [cell["value"] for cell in grid["rows"][0][:4]] == [0, 0.5, 0, 0.5]


def test_faults_that_the_reference_recovers_from_leave_the_match_exact(cli):
    ran = cli.run("traject/sequential", "--data", "data", "--agent", "reference", "--faults", "P1")
    assert (ran.only["outcome"], ran.only["metrics"]["exposure"]) == ("passed", 1)


def judge(request):
    rates = "0 to 10" in request.body["messages"][0]["content"]
    return completion(json.dumps({"reason": "", **({"score": 12} if rates else {"agrees": False})}))


def test_judged_metrics(cli, server):
    server.respond = judge
    flags = ("--judge-model", "openai/judge", "--judge-base-url", server.url, "--task", "Weather-0")
    scores = cli.run(*SIMPLE, "--agent", "reference", *flags).only["metrics"]
    assert (scores["traject.satisfy"], scores["traject.acc"]) == (10, 0)
    rated, compared = (request.body["messages"][1]["content"] for request in server.requests)
    assert "high water" in rated
    assert "Take a coat." in compared


def test_satisfaction_is_judged_on_any_suite(cli, server):
    server.respond = judge
    flags = ("--judge-model", "openai/judge", "--judge-base-url", server.url, "-o", "satisfy=on")
    ran = cli.run("shop", "--agent", "reference", "--limit", 1, *flags)
    assert ran.only["metrics"]["satisfaction"] == 10


@pytest.mark.parametrize("name", ["parallel/Music/simple_ver.json", "tools/Weather_tool.json"])
@pytest.mark.parametrize(
    "content", [None, "", "[]", '{"a": 1}', '[{"query": "q"}]', "<html>", "\0\1", "[" * 9999]
)
def test_a_truncated_or_foreign_file_is_named(cli, root, name, content):
    path = root / name
    path.write_text(path.read_text()[:-20] if content is None else content)
    assert str(path) in cli.refused("run", *SIMPLE, "--agent", "idle")


def test_missing_data_and_bad_options_are_refused(cli, root):
    assert "'Weather'" in cli.refused("run", *SIMPLE, "-o", "domain=Wether")
    assert "gateway" in cli.refused("run", *SIMPLE, "-o", "replay=off")
    (root / "tools/Music_tool.json").unlink()
    assert "Music_tool.json is missing" in cli.refused("run", *SIMPLE)
    assert "misstep fetch traject" in cli.refused("run", "traject/sequential", "--data", "nowhere")


def test_the_gateway_answers_what_replay_cannot(cli, server, monkeypatch):
    monkeypatch.setenv("TOOLBENCH_KEY", "sesame-123")
    live = {"error": "", "response": "live sesame-123"}
    listing = completion(json.dumps({"calls": [RIGHT[1], call(FORECAST, city="Lima")]}))
    server.respond = lambda request: live if request.path.endswith("virtual") else listing
    flags = (*SIMPLE, "--task", "Weather-0", "--agent", "direct", *server.flags, "--retries", 0)
    flags += ("-o", f"gateway={server.url}/virtual")
    ran = cli.run(*flags)
    assert results(ran.only) == ["high at 6", "live [TOOLBENCH_KEY]"]
    _, sent = server.requests
    assert (sent.body["tool_name"], sent.body["api_name"]) == ("sky", "forecast_city")
    assert json.loads(sent.body["tool_input"]) == {"city": "Lima"}
    assert sent.headers["toolbench_key"] == "sesame-123"
    assert b"sesame" not in Path(ran.path).read_bytes()
    assert results(cli.run(*flags, "-o", "replay=off").only) == ["live [TOOLBENCH_KEY]"] * 2
    live = Http(503, "down")
    assert cli.run(*flags).outcomes == ["errored"]


def test_fetch_takes_one_domain_and_checks_it(cli, monkeypatch):
    files = DOWNLOAD.files({"domain": "Email"})
    assert sum("/Email/" in file.path for file in files) == 2
    assert sum(file.path.startswith("tools/") for file in files) == 10
    everything = DOWNLOAD.files({})
    assert len(everything) == len({file.path for file in everything}) == 41
    with mirror(monkeypatch) as served:
        served.put(DOWNLOAD.base_url.replace("public_data/", "LICENSE"), b"Some other text.")
        assert "LICENSE does not match" in cli.refused("fetch", "traject", "-o", "domain=Email")


def prediction(predicted, gold=(OSLO, BERGEN), **more):
    query = "Get the Sky forecast for Oslo, then the tides at Bergen."
    fields = {"query": query, "gt tool list": gold, "trajectory_type": "parallel"}
    return {**fields, "pred tool list": predicted, "gt answer": "Take a coat.", **more}


def test_grade_reads_upstreams_predictions_without_any_data(cli):
    flat = {"tool name": FORECAST, "parameters": {"city": "Oslo", "days": 3}}
    records = [
        prediction([BERGEN, OSLO], retrieved_tools=[{"tool name": TIDES}]),
        prediction([flat, BERGEN]),
        prediction([OSLO, {"name": TIDES}]),
        prediction([], error="API_ERROR: overloaded"),
    ]
    write(Path("log.json"), records)
    ran = cli.run("log.json", command="grade")
    assert ran.outcomes == ["passed", "passed", "failed", "errored"]
    first, second, third, _ = (episode["metrics"] for episode in ran.episodes)
    assert (first["traject.usage"], first["retrieval_rate"]) == (1, 0.5)
    assert (second["traject.usage"], second["strict_success"]) == (0.5, 1)
    assert third["traject.inclusion"] == 0.5
    assert ran.summary["metrics"]["traject.usage"]["value"] == pytest.approx(4 / 5)
    again = cli.run(ran.path, command="grade")
    assert again.summary["metrics"] == ran.summary["metrics"]


def test_predictions_find_their_tasks_in_the_data(cli):
    write(Path("log.json"), [prediction([{**OSLO, "tool name": OUTLOOK}, BERGEN])])
    episode = cli.run("log.json", "--suite", *SIMPLE, command="grade").only
    assert (episode["task"], episode["tags"]["domain"]) == ("Weather-0", "Weather")
    assert episode["misstep"]["kind"] == "similar_tool"


def test_sequential_predictions_are_ordered(cli):
    write(Path("log.json"), [prediction(CHAIN[:2], CHAIN, trajectory_type="unknown")])
    ran = cli.run("log.json", command="grade")
    assert (ran.summary["suite"], ran.outcomes) == ("traject/sequential", ["failed"])
    write(Path("bad.json"), [prediction([], "nonsense")])
    assert "bad.json" in cli.refused("grade", "bad.json")


def test_a_wrong_tool_stands_in_for_the_missing_call_that_has_its_values(play):
    # By its description it is far more like the forecast, which is missing too.
    misstep = play([call(OUTLOOK, city="Bergen")]).only["misstep"]
    assert (misstep["event"], misstep["needed"]) == (1, TIDES)
