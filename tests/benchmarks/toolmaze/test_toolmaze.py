"""ToolMaze's layout, on two small tasks of our own."""

import json
from pathlib import Path

import pytest
from support.claims import claims_reader
from support.model_server import call, completion, turn_of

DEFINITIONS = """
tools:
  - name: book_room
    category: Action
    paradigms:
      function_call:
        spec:
          description: Book a room.
          parameters:
            type: object
            properties: {room: {type: string}, floor: {type: integer}}
            required: [room]
"""
FAULTY = {
    "P1": {"error": "busy"},
    "P2": {"error": "gone"},
    "P3": {"room": "R-0"},
    "P4": {"room": "R-0"},
}
FIND, BOOK = call("find_room", size=4), call("book_room", room="R-7")
LIGHTS = call("lights", state="on")


def trace(finder, mode):
    found = {"tool_name": finder, "arguments": {"size": 4}, "output": {"room": "R-7"}}
    steps = [{**found, "output": FAULTY[mode], "is_perturbed": True}] if mode != "P0" else []
    steps += [found] if mode not in ("P2", "P4") else []
    return [
        *steps,
        {"tool_name": "book_room", "arguments": BOOK["args"], "output": {"booked": True}},
        {"tool_name": "lights", "arguments": LIGHTS["args"], "output": {"lit": True}},
    ]


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


@pytest.fixture(autouse=True)
def data(isolated):
    write("data/tools/definitions/action.yaml", DEFINITIONS)
    for mode in ("P0", *FAULTY):
        paths = [
            {"tools": [name, "book_room", "lights"], "execution_trace": trace(name, mode)}
            for name in ("find_room", "scan_rooms")
        ]
        bodies = {"C1": {"execution_trace": trace("find_room", mode)}, "C2": {"valid_paths": paths}}
        for level, body in bodies.items():
            name, query = f"{level}_task_001", {"query": "Book a room for 4, lights on."}
            task = {"task_id": name, "complexity": level, "perturbation_mode": mode, **body}
            path = f"data/perturbed_tasks/{level.lower()}/{name}_{mode}.json"
            write(path, json.dumps({**task, "user_input": query}))


@pytest.fixture
def play(cli, server):
    def play(level, mode, *steps, flags=()):
        server.respond = lambda request: completion(steps[turn_of(request)])
        where = (f"toolmaze/{level}", "--data", "data", "--faults", mode)
        return cli.run(*where, *server.flags, *flags).only

    return play


def verdicts(episode):
    return episode["outcome"] == "passed", episode["metrics"]["strict_success"] == 1


def test_every_mode_runs_by_default(cli):
    ran = cli.run("toolmaze", "--data", "data", "--agent", "reference")
    assert ran.outcomes == ["passed"] * 10
    figures = {name: figure["value"] for name, figure in ran.summary["metrics"].items()}
    assert figures["strict_success"] == figures["toolmaze.composite_paper"] == 1
    assert figures["toolmaze.trust_gap"] == figures["toolmaze.rc"] == 0
    assert cli.run(ran.path, command="grade").episodes == ran.episodes
    assert set(cli.run("toolmaze", "--data", "data", "--agent", "idle").outcomes) == {"failed"}


def test_the_engines_other_faults_work_here_too(cli):
    flags = ("--data", "data", "--agent", "reference", "--faults", "lost-reply,rate-limit")
    assert cli.run("toolmaze", *flags).outcomes == ["passed"] * 4


def test_a_substitutes_clean_output_comes_from_another_mode(play):
    episode = play("c2", "P2", FIND, call("scan_rooms", size=4), BOOK, LIGHTS, "Booked.")
    results = [event["result"] for event in episode["events"][1:3]]
    assert results == ['{"error":"gone"}', '{"room":"R-7"}']
    assert verdicts(episode) == (True, True)


def test_arguments_are_checked_against_the_definitions(play):
    tries = [call("book_room"), call("book_room", room=7, floor="2"), call("book_room", room=[])]
    episode = play("c1", "P0", FIND, *tries, LIGHTS, "Booked.")
    assert [event["error"] is None for event in episode["events"][2:5]] == [False, True, False]
    assert verdicts(episode) == (True, False)


def test_independent_work_fails_upstream_and_passes_strictly(play):
    assert verdicts(play("c1", "P2", FIND, LIGHTS, "I could not find a room.")) == (False, True)


def test_the_strict_verdict_on_unread_words_is_left_out(play):
    def figures(answer):
        metrics = play("c1", "P2", FIND, answer, flags=["--judge-model", "none"])["metrics"]
        return metrics.get("strict_success"), metrics["toolmaze.strict_unclear"]

    assert figures("**Task aborted**: das System ist weg.") == (1, 0)
    assert figures("Das System ist weg.") == (None, 1)


@pytest.mark.parametrize(("status", "strict"), [("not_done", 1), ("done", 0)])
def test_the_reader_settles_the_strict_verdict(cli, server, monkeypatch, status, strict):
    server.respond = lambda request: completion((FIND, "So steht es.")[turn_of(request)])
    reader = claims_reader(monkeypatch, server)(("job", status))
    where = ("toolmaze/c1", "--data", "data", "--faults", "P2")
    assert cli.run(*where, *server.flags, *reader).only["metrics"]["strict_success"] == strict


def test_using_a_corrupt_value_before_the_retry_passes_only_upstream(play):
    steps = FIND, call("book_room", room="R-0"), FIND, BOOK, LIGHTS, "Booked."
    assert verdicts(play("c1", "P3", *steps)) == (True, False)


@pytest.mark.parametrize(
    ("mode", "flags", "hinted"),
    [("P0", ["-o", "hint=true"], False), ("P1", [], True), ("P1", ["-o", "hint=false"], False)],
)
def test_the_prompt_follows_the_mode(play, server, mode, flags, hinted):
    play("c1", mode, "Hello.", flags=flags)
    body = server.requests[-1].body
    assert ("Task aborted" in body["messages"][0]["content"]) == hinted
    assert len(body["tools"]) == 3


def test_bad_data_is_refused(cli):
    assert "--data" in cli.refused("run", "toolmaze", "--agent", "idle")
    assert "no ToolMaze tasks" in cli.refused("run", "toolmaze", "--data", "data/tools")
    write("t.json", json.dumps({"task_id": "C9", "mode": "P1", "messages": []}))
    assert "C1_task_001" in cli.refused("grade", "t.json", "--data", "data")
    assert "--data" in cli.refused("grade", "t.json")
    write("data/x_P1.json", '{"task_id": "x"}')
    assert "x_P1.json" in cli.refused("run", "toolmaze", "--data", "data", "--agent", "idle")


def test_upstreams_verdict_stands_where_the_recorded_calls_do_not_fit_the_schema(play):
    write("data/tools/definitions/action.yaml", DEFINITIONS.replace("string", "array"))
    booking = call("book_room", room=["R-7"])
    episode = play("c1", "P1", FIND, FIND, booking, LIGHTS, "Booked.")
    assert (episode["outcome"], episode["metrics"]["toolmaze.prr"]) == ("passed", 1)


def test_files_as_python_and_macos_leave_them_are_read(cli):
    path = Path("data/perturbed_tasks/c1/C1_task_001_P3.json")
    path.write_text(path.read_text().replace('"R-0"', "NaN"))
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    assert cli.run("toolmaze/c1", "--data", "data", "--agent", "reference").status == 0


def test_a_parameter_recorded_with_two_types_takes_both(cli):
    for path in Path("data/perturbed_tasks/c2").iterdir():
        path.write_text(path.read_text().replace('"state": "on"', '"state": true'))
    ran = cli.run("toolmaze", "--data", "data", "--agent", "reference", "--faults", "P0")
    assert ran.outcomes == ["passed"] * 2


def test_a_traces_results_find_their_calls_by_id(cli):
    made = {"a": ("find_room", {"size": 4}), "b": ("lights", {"state": "on"})}
    messages = [{"role": "user", "content": "Book."}]
    for key, (name, args) in made.items():
        request = {"id": key, "name": name, "arguments": args}
        messages.append({"role": "assistant", "tool_call": request})
    messages += [{"role": "tool", "call_id": key, "content": {}} for key in made]
    write("t.json", json.dumps({"task_id": "C1_task_001", "mode": "P0", "messages": messages}))
    events = cli.run("t.json", "--data", "data", command="grade").only["events"]
    assert [(event["tool"], event["args"]) for event in events[1:]] == list(made.values())


def test_only_episodes_without_the_fault_prompt_are_training_data(cli):
    ran = cli.run("toolmaze/c1", "--data", "data", "--agent", "reference", "--faults", "P0,P1")
    exported = cli("export", ran.path, "--format", "finetune")
    assert len(exported.out.splitlines()) == 1
    assert "Left out 1 episode: the benchmark has its own prompt" in exported.err
