import json
from pathlib import Path

import pytest
from support.bank import STATE, TOOLS, task, write_suite

HEAD = "tools: tools.py\nstate: state.json\n"
GOOD = "tasks:\n  - id: a\n    prompt: Hi\n    expect:\n      says: [hi]\n"
BOMB = "".join(f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else 'x'] * 9)}]\n" for n in range(12))


@pytest.fixture(autouse=True)
def files(isolated):
    Path("tools.py").write_text(TOOLS)
    Path("state.json").write_text(json.dumps(STATE))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (GOOD + "instrucions: x", 8, "unknown key 'instrucions'. Did you mean 'instructions'?"),
        (GOOD + "      nevr: [find]", 8, "unknown key 'nevr'. Did you mean 'never'?"),
        (GOOD + "    promt: x", 8, "Did you mean 'prompt'?"),
        (GOOD + GOOD[7:], 8, "duplicate id 'a'"),
        (GOOD + "      never:\n      - find\n      - depost", 10, "Did you mean 'deposit'?"),
        (GOOD + "      calls:\n      - tool: fnd", 9, "unknown tool 'fnd'"),
        (GOOD + "      calls: [{tool: find, args: {ownr: x}}]", 8, "Did you mean 'owner'?"),
        (GOOD + "      calls: []\n      match: exactly", 9, "Did you mean 'exact'?"),
        (GOOD + "      state: {accounts.A1.balanse: 1}", 8, "Did you mean 'balance'?"),
        (GOOD + "      state: {accounts.A77.balance: 1}", 8, "accounts.A77.balance is not in"),
        (GOOD + "      calls: [{tool: list_plans}]\n      state: {acounts.A1: 1}", 9, "'accounts'"),
        (GOOD + "    state: {accounts.A1.opn: false}", 8, "Did you mean 'open'?"),
        (GOOD + "    state: {accounts.Z.open: false}", 8, "is not in the state"),
        (GOOD + "    prompt: again", 8, "'prompt' appears twice"),
        (GOOD + "compare: {a: unorderd}", 8, "Did you mean 'unordered'?"),
        (GOOD + "max_steps: many", 8, "max_steps: expected a whole number, got text"),
        (GOOD + "format: 2", 8, "upgrade"),
        (GOOD + "\tname: x", 8, "tab"),
        (GOOD.replace("Hi", "Note: this"), 5, "in quotes"),
        (GOOD.replace("Hi", "!!python/object/apply:os.getcwd []"), 5, "not supported"),
        (GOOD.replace("[hi]", "[]"), 7, "says takes words"),
        ("tasks:\n  - {id: a, prompt: Hi}", 4, "no check"),
        ("tasks: taks.csv", 3, "unknown file"),
        (BOMB + GOOD, 3, "aliases expand"),
        ("x-a: &a [*a]\n" + GOOD, 3, "holds itself"),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_fix(cli, server, text, line, message):
    Path("suite.yaml").write_text(HEAD + text)
    error = cli.refused("run", "suite.yaml", *server.flags, "--out", "run.db")
    assert f"suite.yaml, line {line}:" in error
    assert message in error
    assert not server.requests
    assert not Path("run.db").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("tools.py", "def (", "tools.py, line 1"),
        ("tools.py", "\nimport absent_module", "(tools.py, line 2)"),
        ("tools.py", "x = 1", "has no tools"),
        ("tools.py", "from misstep import tool\n@tool\ndef f(*a): ...", "line 2: cannot make a"),
        ("state.json", '{\n"a": 1,\n}', "state.json, line 2: not JSON: remove the comma"),
        ("state.json", '{\n"a": [1],\n"b" 2}', "state.json, line 3: not JSON"),
        ("state.json", "[" * 5000 + "]" * 5000, "nested"),
        ("state.json", "[]", "must be a mapping"),
        ("t.jsonl", '\n{"prompt": "x", "expect": {"says": 1}}\n{"id": ', "t.jsonl, line 3"),
        ("t.jsonl", "\n\n", "nothing to measure"),
        ("t.jsonl", "\0\0\0\1\0\0\0\0", "not a text file"),
    ],
)
def test_a_bad_file_beside_the_suite_is_named(cli, name, text, message):
    Path("suite.yaml").write_text(HEAD + "tasks: t.jsonl")
    Path("t.jsonl").write_text('{"prompt": "x", "expect": {"says": 1}}')
    Path(name).write_text(text)
    assert message in cli.refused("run", ".", "--agent", "idle")


def test_a_path_that_the_plan_creates_may_be_expected(cli):
    calls = "      calls: [{tool: deposit, args: {account_id: A1, amount: 5}}]\n"
    Path("suite.yaml").write_text(
        HEAD + GOOD + calls + "      state: {accounts.A1.payments.0.amount: 5}"
    )
    assert cli.run(".", "--agent", "reference").outcomes == ["passed"]


TASK = {"id": 7, "prompt": "请存入 5 元; 好吗, 谢谢", "tags": {"area": "存款"}}
CALLS = [{"tool": "deposit", "args": {"account_id": "A1", "amount": 5}}]
FULL = {**TASK, "expect": {"calls": CALLS, "says": ["已完成"]}}
CELL = json.dumps(CALLS).replace('"', '""')
CSV = f'id,prompt,tags.area,expect.calls,says\n7,"{TASK["prompt"]}",存款,"{CELL}",已完成\n'
SEMICOLONS = (
    f'sep=;\nID;Prompt;tags.area;calls;says;\n;;;\n7;"{TASK["prompt"]}";存款;"{CELL}";已完成;\n'
)
FORMS = {
    "t.jsonl": f"\n{json.dumps(FULL, ensure_ascii=False)}\n\n",
    "t.json": json.dumps([FULL], ensure_ascii=False, indent="\t"),
    "t.yaml": f"- {json.dumps(FULL, ensure_ascii=False)}\n\n",
    "t.csv": CSV,
    "semicolons.csv": SEMICOLONS,
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "gbk"])
def test_files_as_people_save_them(cli, name, encoding):
    files = {
        name: FORMS[name],
        "suite.yaml": f"{HEAD}tasks: {name}\n",
        "state.json": json.dumps(STATE),
    }
    for file, text in files.items():
        Path(file).write_bytes(text.replace("\n", "\r\n").encode(encoding))
    episode = cli.run(".", "--agent", "reference", "--task", 7).only
    assert (episode["task"], episode["outcome"], episode["tags"]["area"]) == ("7", "passed", "存款")
    assert episode["events"][0]["text"] == TASK["prompt"]
    assert episode["events"][1]["args"] == CALLS[0]["args"]


def test_yaml_keeps_codes_dates_and_words_as_written_and_merges_anchors(cli):
    Path("suite.yaml").write_text(
        f"{HEAD}x-base: &base {{prompt: no, expect: {{says: [2026-01-05, 007]}}}}\n"
        "tasks: [{<<: *base, id: 007}, {<<: *base, id: 1.10}]"
    )
    episodes = cli.run(".", "--agent", "reference").episodes
    assert [episode["task"] for episode in episodes] == ["007", "1.10"]
    assert [event["text"] for event in episodes[0]["events"]] == [
        "no",
        "Note: 2026-01-05\nNote: 007",
    ]


@pytest.mark.parametrize(
    ("expect", "problem"),
    [
        ({"checkpoints": [{"state": {"acounts.A1.open": True}}]}, "acounts.A1.open is not in the"),
        ({"leftovers": ["acounts"]}, "leftovers names acounts"),
        ({"checkpoints": [{"leftovers": "accounts.A1.open"}]}, "not a table or a list"),
    ],
)
def test_a_mistyped_path_in_any_check_is_refused_before_the_run(cli, expect, problem):
    assert problem in cli.refused("run", write_suite([task([], **expect)]), "--agent", "idle")
