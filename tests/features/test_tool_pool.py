import pytest
from support.bank import task, write_suite
from support.model_server import Http, call, completion, turn_of

DEPOSIT = call("deposit", account_id="A1", amount=5)


def suite(prompt="Pay money in.", **more):
    return write_suite([{"id": "t", "prompt": prompt, "expect": {"calls": [DEPOSIT]}, **more}])


def offers(server):
    return [[t["function"]["name"] for t in r.body.get("tools", ())] for r in server.requests]


def test_a_fixed_pool_is_seeded_shuffled_and_holds_what_is_needed(cli):
    def offer(seed):
        flags = ("--agent", "idle", "--pool", "fixed", "--top-k", 3, "--seed", seed)
        return tuple(cli.run(suite(), *flags).only["events"][0]["offered"])

    drawn = [offer(seed) for seed in range(6)]
    assert all(len(set(tools)) == 3 and "deposit" in tools for tools in drawn)
    assert len({tools.index("deposit") for tools in drawn}) > 1
    assert offer(0) == drawn[0]


def test_retrieval_is_scored_with_no_model(cli):
    flags = ("--agent", "idle", "--pool", "retrieved", "--top-k", 1)
    assert cli.run(suite(), *flags).only["metrics"]["retrieval_rate"] == 1
    missed = cli.run(suite("Which plans are there?"), *flags).only
    assert (missed["metrics"]["retrieval_rate"], missed["misstep"]["kind"]) == (0, "retrieval_miss")
    assert "retrieval_rate" not in cli.run(suite(), "--agent", "idle").only["metrics"]


@pytest.mark.parametrize("pool", ["retrieved", "dynamic"])
def test_a_tool_outside_the_pool_does_not_run(cli, pool):
    flags = ("--agent", "reference", "--pool", pool, "--top-k", 1)
    episode = cli.run(suite("Which plans are there?"), *flags).only
    assert episode["events"][1]["refusal"] == "unknown_tool"
    assert (episode["outcome"], episode["misstep"]["kind"]) == ("failed", "retrieval_miss")


def test_each_step_of_a_request_gets_a_tool(cli, server):
    prompt = "Look up one account, look it up by its account id; then tell me the kinds on offer."
    cli.run(suite(prompt), *server.flags, "--pool", "retrieved", "--top-k", 2)
    assert set(offers(server)[0]) == {"get_account", "list_plans"}


def test_a_dynamic_pool_follows_the_agents_thought(cli, server):
    replies = [
        "Thought: I must pay money in.",
        'Action: deposit\nAction Input: {"account_id": "A1", "amount": 5}',
        "Final Answer: Done.",
    ]
    server.respond = lambda request: completion(replies[turn_of(request)])
    flags = (*server.flags, "--agent", "react", "--top-k", 1, "--pool")
    assert cli.run(suite("Which plans are there?"), *flags, "retrieved").outcomes == ["failed"]
    server.requests.clear()
    episode = cli.run(suite("Which plans are there?"), *flags, "dynamic").only
    assert (episode["outcome"], episode["metrics"]["retrieval_rate"]) == ("passed", 1)
    shown = ['"deposit"' in r.body["messages"][0]["content"] for r in server.requests]
    assert shown[:2] == [False, True]


def test_a_dynamic_pool_follows_the_user(cli, server):
    path = suite("Which plans are there?", replies=["Pay money in."])
    cli.run(path, *server.flags, "--pool", "dynamic", "--top-k", 1)
    assert offers(server) == [["list_plans"], ["deposit"]]


def test_too_many_tools_is_one_error_that_suggests_retrieval(cli, server):
    tools = "from misstep import tool\n" + "".join(
        f"@tool\ndef tool_{n}() -> int:\n    'Number {n}.'\n    return {n}\n" for n in range(130)
    )
    path = write_suite([task([], f"t{n}", says=["x"]) for n in range(3)], tools=tools)
    server.respond = lambda _: Http(400, {"error": {"message": "array too long"}})
    assert cli.refused("run", path, *server.flags).count("--pool retrieved") == 1


@pytest.mark.parametrize(
    ("option", "named"),
    [
        ("retriever=bm26", "bm25"),
        ("retriever=bm25:x", "takes no model"),
        ("retriever=hybrid:./nowhere", "neither a folder"),
        ("retriever=hybrid:bank", "tokenizer.json"),
        ("catalogue=every", "task or all"),
        ("vote=banana", "true or false"),
    ],
)
def test_bad_options_are_refused_before_a_run_file_is_made(cli, tmp_path, option, named):
    flags = ("--agent", "idle", "--pool", "retrieved", "-o", option, "--out", "r.db")
    assert named in cli.refused("run", suite(), *flags)
    assert not (tmp_path / "r.db").exists()


def embeddings(request):
    vectors = [[1, 0] if "money" in t or "funds" in t else [0, 1] for t in request.body["input"]]
    return {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)][::-1]}


@pytest.mark.parametrize("name", ["embeddings", "hybrid", "intent"])
def test_an_embeddings_endpoint_finds_synonyms_and_is_asked_once(cli, server, name):
    server.respond = embeddings
    flags = ("--agent", "idle", "--pool", "retrieved", "--top-k", 1)
    flags += ("-o", f"retriever={name}:openai/small", "-o", f"embeddings_url={server.url}")
    for _ in range(2):
        assert cli.run(suite("Add funds"), *flags).only["metrics"]["retrieval_rate"] == 1
        assert [request.path for request in server.requests] == ["/v1/embeddings"] * 2


def test_an_embeddings_outage_is_not_a_failure(cli, server):
    server.respond = lambda _: Http(500, "down")
    flags = ("--agent", "idle", "--pool", "retrieved", "--retries", 0, "--base-url", server.url)
    ran = cli.run(suite(), *flags, "-o", "retriever=embeddings:openai/small")
    assert (ran.status, ran.outcomes) == (3, ["errored"])


def test_an_embeddings_endpoint_that_asks_for_a_long_wait_stops_the_run(cli, server):
    server.respond = lambda _: Http(429, {}, {"Retry-After": "86400"})
    flags = ("--agent", "idle", "--pool", "retrieved", "--base-url", server.url)
    ran = cli.run(suite(), *flags, "-o", "retriever=embeddings:openai/small")
    assert "a wait of 86,400 s" in ran.summary["stopped"]


@pytest.mark.model
def test_the_default_embedding_model_knows_synonyms(cli):
    flags = ("--agent", "idle", "--pool", "retrieved", "--top-k", 1, "-o", "retriever=intent")
    assert cli.run(suite("Add some cash"), *flags).only["metrics"]["retrieval_rate"] == 1
