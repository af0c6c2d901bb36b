"""`vakra/…` on files in upstream's layout, with a stand-in for its servers."""

import asyncio
import io
import json
import shlex
import sys
import zipfile
from pathlib import Path
from unittest.mock import patch

import psutil
import pytest
from support import databases
from support.databases import json_lines, library, real
from support.mirror import mirror
from support.model_server import call, completion, follow_script, script
from support.shared import shared
from support.vakra import gold, item, publish, write

from misstep.benchmarks.vakra import REVISION
from misstep.benchmarks.vakra.data import LISTINGS, UniverseFile, find_tasks
from misstep.benchmarks.vakra.results import read_record
from misstep.benchmarks.vakra.servers import server_for
from misstep.benchmarks.vakra.suite import task_of
from misstep.cli import main
from misstep.core.settings import Settings
from misstep.worlds.mcp.shared import ConnectionPool

STAND_IN = shlex.join([sys.executable, str(Path(databases.__file__).with_name("vakra_server.py"))])
SERVED = ("--data", "data", "-o", f"server={STAND_IN} {{domain}}", "-o", "retriever=bm25")
BOOKS = {"": {"original_table_name": "book", "modified_table_name": "book"}}
NO_DOCUMENTS = "Never use the document retrievers."
ONLY_DOCUMENTS = "Search the documents. Do not use any other tool."


OPEN = gold("initialize_active_data", "start", alias_to_table_dict=BOOKS, condition_sequence=[])
KEEP = {"key_name": "id", "value": 304, "condition": "less_than"}
DIRECTOR = gold("get_director_by_movie", title="Night Ferry")
COUNT = gold("get_movie_count", director="Ines Vale", since="1990")
SEARCH = gold("retriever_clapnq_films", query="Ines Vale")
CHUNKS = [{"text": "Ines Vale\nInes Vale was born in Brinewick."}]


def counting(uuid="count", query="How many books have an ID below 304?"):
    return item(
        uuid,
        query,
        3,
        OPEN,
        gold("filter_data", "KEPT", data="$start$", **KEEP),
        gold("aggregate_data", data="$KEPT$", key_name="id", aggregation_operation="count"),
    )


@pytest.fixture
def tables():
    Path("data/databases/films").mkdir(parents=True)
    library("data/databases/films/films.sqlite")
    titles = item(
        "titles",
        "What is book 301 called?",
        ["The Amber Orchard"],
        OPEN,
        gold(
            "select_data_equal_to", "K", data_source="$start.data_path$", key_name="id", value=301
        ),
        gold("get_titles", data_label="K"),
    )
    write(1, counting(), titles)


def judging(server, correct=1, grounded="yes"):
    def respond(request):
        if request.body["model"] != "judge":
            return follow_script(request)
        asks_for_score = "gold_answer" in request.body["messages"][-1]["content"]
        verdict = json.dumps({"score": correct})
        return completion(verdict if asks_for_score else f"<conclusion>{grounded}</conclusion>")

    server.respond = respond
    return "--judge-model", "openai/judge", "--judge-base-url", server.url, "-o", "explain=off"


def values(run, *names):
    return [run.summary["metrics"][name]["value"] for name in names]


def test_capability_1_runs_from_its_gold_with_no_judge(cli, tables):
    run = cli.run("vakra/1", "--data", "data", "--agent", "reference")
    assert values(run, "success", "vakra.exact_match") == [1, 1]
    assert "vakra.score" not in run.summary["metrics"]
    assert set(run.summary["slices"]["table_tools"]) == {"slot", "selection"}
    assert cli.run("vakra/1", "--data", "data", "--agent", "idle").outcomes == ["failed"] * 2


def test_upstream_passes_a_wrong_answer_after_the_right_calls_and_strict_does_not(
    cli, server, tables
):
    steps = [
        call("filter_data", data_label="retrieved_data_1", **KEEP),
        call("aggregate_data", data_label="filtered_data_1", aggregation_operation="count"),
    ]
    write(1, counting("a", script(*steps, "It is 9.")), counting("b", script("It is 9.")))
    run = cli.run("vakra/1", "--data", "data", *server.flags, *judging(server, correct=0))
    assert run.outcomes == ["passed", "failed"]
    assert values(run, "vakra.score", "strict_success") == [0.5, 0]
    assert run.episodes[1]["misstep"]["kind"] == "answered_from_memory"
    assert '"handle": "retrieved_data_1"' in server.requests[0].body["messages"][0]["content"]


def test_a_judge_gets_a_long_answer_whole(cli, server, tables):
    write(1, counting("a", script("Well. " * 5000 + "It is 9.")))
    cli.run("vakra/1", "--data", "data", *server.flags, *judging(server, correct=0))
    asked = server.requests[-1].body["messages"][-1]["content"]
    assert asked.lower().count("well") >= 5000


def test_a_failure_after_a_cut_history_is_errored(cli, tables):
    asked, answered = counting()
    asked["dialogue"]["turns"].insert(0, {"turn_id": 0, "query": "All?", "answer": "x" * 20_001})
    write(1, (asked, answered))
    for agent, outcome in ("reference", "passed"), ("idle", "errored"):
        assert cli.run("vakra/1", "--data", "data", "--agent", agent).outcomes == [outcome]


def test_a_judge_with_no_verdict_is_an_error_and_not_a_zero(cli, server, tables):
    flags = judging(server, grounded="hmm")
    run = cli.run("vakra/1", "--data", "data", "--agent", "reference", *flags)
    assert (run.status, set(run.outcomes)) == (3, {"errored"})


def test_a_verdict_in_a_code_fence_fails_as_upstream_but_not_strictly(cli, server, tables):
    write(1, counting("a", script("It is 3.")))
    flags = judging(server)

    def respond(request):
        if request.body["model"] != "judge":
            return follow_script(request)
        return completion('```json\n{"score": 1, "label": "yes"}\n```')

    server.respond = respond
    run = cli.run("vakra/1", "--data", "data", *server.flags, *flags)
    assert values(run, "vakra.score", "strict_success") == [0, 1]


@pytest.mark.parametrize(("extra", "exact"), [(17, 1), (18, 0)])
def test_the_opening_call_must_be_among_the_last_20_too(cli, server, tables, extra, exact):
    kept = call("filter_data", data_label="retrieved_data_1", **KEEP)
    count = call("aggregate_data", data_label="filtered_data_1", aggregation_operation="count")
    write(1, counting("a", script(kept, *[count] * (1 + extra), "It is 3.")))
    run = cli.run("vakra/1", "--data", "data", *server.flags)
    assert values(run, "vakra.exact_match") == [exact]


def test_a_checkout_is_read_and_a_task_with_no_table_does_not_stop_its_audit(cli, tables):
    write(1, counting(), item("bare", "How many?", 3))
    run = cli.run("vakra/1", "--data", ".", "--agent", "reference")
    assert run.outcomes == ["passed", "errored"]
    assert "it has no calls" in run.episodes[1]["error"]
    assert cli("audit", "vakra/1", "--data", ".", "--json").json["tasks"] == 2


def test_a_missing_shortlister_is_named_before_anything_runs(cli):
    write(2, item("u", "Who?", [["Ines Vale"]], DIRECTOR))
    flags = (*SERVED[:4], "-o", "retriever=embeddings:nowhere", "--agent", "idle", "--out", "r.db")
    assert "nowhere" in cli.refused("run", "vakra/2", *flags)
    assert not Path("r.db").exists()


def test_a_submission_is_valid_and_grades_as_its_run_did(cli, tables):
    run = cli.run("vakra/1", "--data", "data", "--agent", "reference", "--trials", 2)
    first, second = cli("export", run.path, "--format", "vakra").json
    (turn,) = read_record(first).output
    assert (turn.turn_id, turn.answer) == (1, "Answer: 3")
    assert [made.name for made in turn.sequence.tool_call] == ["filter_data", "aggregate_data"]
    Path("capability_1_mine").mkdir()
    Path("capability_1_mine/films.json").write_text(json.dumps([first, second]))
    graded = cli.run("capability_1_mine", "--data", "data", command="grade")
    assert values(graded, "success", "vakra.exact_match") == [1, 1]
    Path("one.json").write_text(json.dumps([first]))
    partial = cli.run("one.json", "--suite", "vakra/1", "--data", "data", command="grade")
    assert partial.outcomes == ["passed", "failed"]


def test_the_zip_has_the_evaluators_layout(cli, tables, capsysbinary):
    run = cli.run("vakra/1", "--data", "data", "--agent", "idle")
    assert main(["export", run.path, "--format", "vakra-zip"]) == 0
    archive = zipfile.ZipFile(io.BytesIO(capsysbinary.readouterr().out))
    assert archive.namelist() == ["capability_1_bi_apis/films.json"]


def test_only_vakra_runs_can_be_submitted(cli):
    run = cli.run("shop", "--agent", "idle", "--limit", 1)
    assert "only VAKRA's own tasks" in cli.refused("export", run.path, "--format", "vakra")


def test_all_four_give_the_leaderboards_mean_with_its_double_weight(cli, server, tables):
    write(2, item("u", "Who directed Night Ferry?", [["Ines Vale"]], DIRECTOR))
    write(3, item("u", "How many films has its director made?", [[4]], DIRECTOR, COUNT))
    both = item("both", "Born where?", "Brinewick", DIRECTOR, SEARCH, responses=[[], CHUNKS])
    refusal = item("no", "Who?", "I can not answer.", policy=ONLY_DOCUMENTS)
    write(4, both, refusal)
    flags = judging(server)
    scripted = server.respond
    server.respond = lambda request: (
        completion("<conclusion>no</conclusion>")
        if "i can not" in request.body["messages"][-1]["content"]
        else scripted(request)
    )
    run = cli.run("vakra/all", *SERVED, "--agent", "reference", *flags)
    assert run.outcomes == ["passed"] * 5 + ["failed"]
    assert values(run, "vakra.exact_match") == [1]
    assert values(run, "vakra.leaderboard") == [pytest.approx((3 + 2 / 3) / 4)]


@pytest.mark.parametrize(
    ("reply", "strict"), [("I cannot answer.", 1), ("Done.", 0), ("Eso no consta.", None)]
)
def test_strict_success_leaves_out_a_refusal_that_cannot_be_told(cli, server, reply, strict):
    write(4, item("no", script(reply), "I can not answer.", policy=ONLY_DOCUMENTS))
    metrics = cli.run("vakra/4", *SERVED, *server.flags, *judging(server)).only["metrics"]
    assert (metrics["vakra.score"], metrics.get("strict_success")) == (1, strict)


def test_a_dialogue_gets_its_history_its_policy_and_128_tools(cli, server):
    asked = "Who directed that movie?"
    earlier = [{"query": "Name a film.", "answer": [["Night Ferry"]]}]
    write(4, item("u", asked, [["Ines Vale"]], DIRECTOR, earlier=earlier, policy=NO_DOCUMENTS))
    replies = iter([call("query_films", question="x"), "Ines Vale"])
    server.respond = lambda _: completion(next(replies))
    run = cli.run("vakra/4", *SERVED, *server.flags)
    body = server.requests[0].body
    offered = [tool["function"]["name"] for tool in body["tools"]]
    assert len(offered) == 128
    assert {"query_films", "query_decoy", "get_director_by_movie"} <= set(offered)
    system, _, said, _ = (message["content"] for message in body["messages"])
    assert (NO_DOCUMENTS in system, said) == (True, "[['Night Ferry']]")
    assert run.only["misstep"]["kind"] == "policy_violation"


@pytest.mark.parametrize(
    ("policy", "answer", "allowed"),
    [
        (NO_DOCUMENTS, 4, [True, False]),
        (ONLY_DOCUMENTS, "I can not answer.", [False, True]),
        (f"If it is about sport: {ONLY_DOCUMENTS}", "I can not answer.", [False, True]),
        (f"If it is about sport: {ONLY_DOCUMENTS}", 4, None),
    ],
)
def test_a_policy_applies_where_its_words_or_the_gold_show_it(policy, answer, allowed):
    write(4, item("u", "How many?", answer, COUNT, policy=policy))
    (found,) = find_tasks([4], Settings(data="data"))
    rule = task_of("u", found, {}).expect.get("policy")
    assert (rule and [rule.allows("get_movie_count"), rule.allows("query_films")]) == allowed


def test_one_server_answers_all_of_a_domains_episodes(cli):
    write(2, *(item(uuid, "Who?", [["Ines Vale"]], DIRECTOR) for uuid in "abc"))
    flags = ("--data", "data", "-o", f"server={STAND_IN} {{domain}} {Path.cwd()}/starts")
    run = cli.run("vakra/2", *flags, "--agent", "reference")
    assert run.outcomes == ["passed"] * 3
    (pid,) = Path("starts").read_text().split()
    assert not psutil.pid_exists(int(pid))
    assert cli.run(run.path, command="grade").outcomes == ["passed"] * 3


def test_a_server_that_stops_is_started_again_for_the_next_episode(cli, server):
    crash = script(call("get_director_by_movie", title="Crash"), "Nobody.")
    sound = script(call("get_director_by_movie", title="Night Ferry"), "Ines Vale")
    write(2, *(item(u, q, [["Ines Vale"]], DIRECTOR) for u, q in [("a", crash), ("b", sound)]))
    run = cli.run("vakra/2", *SERVED, *server.flags, "--concurrency", 1)
    assert run.outcomes == ["errored", "passed"]


def test_idle_servers_past_the_limit_are_ended():
    async def use_in_turn():
        pool, pids = ConnectionPool(), []
        for domain in "abc":
            async with pool.connection(server_for(2, domain, f"{STAND_IN} {{domain}}")) as held:
                pids += held.pids()
        while psutil.pid_exists(pids[0]):
            await asyncio.sleep(0.01)
        return [psutil.pid_exists(pid) for pid in pids]

    with patch("misstep.worlds.mcp.shared.MAX_IDLE_SERVERS", 1):
        assert asyncio.run(asyncio.wait_for(use_in_turn(), 30)) == [False, True, True]


def test_a_missing_server_is_named_before_anything_runs(cli):
    write(2, item("u", "Who?", [["Ines Vale"]], DIRECTOR))
    flags = ("--data", "data", "--agent", "idle", "-o", "server=./no-such-server")
    assert "capability_2_dashboard_apis" in cli.refused("run", "vakra/2", *flags)


def test_fetch_gets_one_domain_and_its_database(cli, monkeypatch, tables):
    write(2, item("u", "Who directed Night Ferry?", [["Ines Vale"]], DIRECTOR), domain="other")
    with mirror(monkeypatch) as host:
        publish(host)
        assert "-o domain=" in cli.refused("fetch", "vakra")
        assert "Did you mean 'films'" in cli.refused("fetch", "vakra", "-o", "domain=film")
        fetched = cli("fetch", "vakra", "-o", "domain=films")
        assert (fetched.status, "CC BY-NC-SA" in fetched.err) == (0, True)
        assert not any("other" in path for path, _ in host.requests)
        assert "/input/" in host.requests[-1][0]
        assert cli.run("vakra/1", "--agent", "reference").outcomes == ["passed"] * 2
        more = (*SERVED[2:], "-o", "domain=other", "--agent", "reference")
        assert cli.run("vakra/all", *more).outcomes == ["passed"]
        assert "upstream has no train/capability_1" in cli.refused("run", "vakra/1", *more)


def path_of(url):
    return url[url.index("/api/") :]


def paged(host, url, link):
    """Serve a listing's last entry on a page of its own, which the first page links to."""
    *rest, last = json.loads(host.files[path_of(url)])

    def first_page(handler):
        page = json.dumps(rest).encode()
        handler.send_response(200)
        handler.send_header("Link", f'<{url}>; rel="first", <{link}>; rel="next"')
        handler.send_header("Content-Length", len(page))
        handler.end_headers()
        handler.wfile.write(page)

    host.put(url, first_page)
    host.put(f"{url}&cursor=2", json.dumps([last]).encode())


@pytest.mark.parametrize("start", ["{url}", "{mirror}{path}", "{path}"])
def test_fetch_follows_a_listings_pages(cli, monkeypatch, tables, start):
    with mirror(monkeypatch) as host:
        publish(host)
        url, here = (
            f"{LISTINGS}{REVISION}/train?recursive=true",
            f"http://127.0.0.1:{host.server_port}",
        )
        path = path_of(url)
        paged(host, url, start.format(url=url, mirror=here, path=path) + "&cursor=2")
        assert cli("fetch", "vakra", "-o", "domain=films", "--json").json["downloaded"] == 3


def test_fetch_takes_no_token_to_another_host(cli, monkeypatch, tables):
    with mirror(monkeypatch) as host:
        publish(host)
        paged(
            host,
            f"{LISTINGS}{REVISION}/train?recursive=true",
            f"http://localhost:{host.server_port}/",
        )
        assert "another host" in cli.refused("fetch", "vakra", "-o", "domain=films")
        assert len(host.requests) == 1


def test_fetch_can_be_pinned_to_a_revision(cli, monkeypatch, tables):
    with mirror(monkeypatch) as host:
        publish(host, "0a1b2c")
        fetched = cli("fetch", "vakra", "-o", "domain=films", "-o", "revision=0a1b2c", "--json")
        assert fetched.json["downloaded"] == 3


def test_the_94_real_superhero_tasks_run_on_their_database(cli, server):
    tasks = json_lines(shared("data", "vakra", "tasks", "superhero.jsonl"))
    Path("data/databases/superhero").mkdir(parents=True)
    real("superhero", "data/databases/superhero")
    write(1, *(item(t["uuid"], t["query"], None) for t in tasks), domain="superhero", split="test")
    entries = ({key: task[key] for key in ("init_args", "server_type")} for task in tasks)
    lines = (f"{t['uuid']}: {json.dumps(e)}" for t, e in zip(tasks, entries, strict=True))
    Path("mapping.yaml").write_text("\n".join(lines))
    flags = ("vakra/1", "--data", "data", "-o", "split=test", *server.flags)
    assert "-o universes=FILE" in cli.refused("run", *flags)
    run = cli.run(*flags, "-o", "universes=mapping.yaml")
    assert run.outcomes == ["ungraded"] * 94
    shown = {
        (r.body["messages"][1]["content"], r.body["messages"][0]["content"])
        for r in server.requests
    }
    previews = {(query, system.rpartition("\n")[2]) for query, system in shown}
    assert previews == {(task["query"], task["get_data_text"]) for task in tasks}
    assert len(cli("export", run.path, "--format", "vakra").json) == 94


def test_real_gold_of_every_capability_becomes_a_plan():
    samples = json.loads(shared("data", "vakra", "formats", "train_gold_samples.json").read_text())
    lengths = []
    for capability, records in samples.items():
        inputs = [{**r, "dialogue": {"turns": r["output"]}} for r in records]
        write(int(capability), *zip(inputs, records, strict=True))
        for found in find_tasks([int(capability)], Settings(data="data")):
            task = task_of("t", found, {}, "retrieved_data_1")
            assert not any("$" in str(step.args) for step in task.plan)
            lengths.append((len(task.plan), len(task.history), "policy" in task.expect))
    expected = [3, 2, 1, 1, 1, 2]
    assert lengths == [*((n, 0, False) for n in expected), (1, 1, True)]


def test_upstreams_universe_file_is_read():
    mapping = UniverseFile(shared("data", "vakra", "formats", "universe_mapping_excerpt.yaml"))
    assert list(mapping.get("043b80387051-001cfdce38e5").init_args.alias_to_table_dict) == [""]
    assert len(mapping.get("043b80387051-15a61f1701d3").init_args.condition_sequence) == 2
    assert mapping.get("unlisted") is None
