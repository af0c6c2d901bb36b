import base64
import sys
from pathlib import Path

import pytest
from support import notes_server
from support.gta import (
    INPUTS,
    PDF,
    PNG,
    atomic_data,
    calls,
    drawing,
    entry,
    openapi_tools,
    receipt,
    values,
    write,
)
from support.model_server import Http, call, completion, follow_script, script

WHOLE = ("-o", "mode=end-to-end")


def picture():
    return str(Path("data/image/a.png").resolve())


@pytest.fixture
def tools(server):
    """The one stand-in plays the model, the tools, and an embedding model that counts digits."""

    def respond(request):
        if request.path.endswith("/embeddings"):
            vectors = [[9, *map(text.count, "0123456789")] for text in request.body["input"]]
            return {"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]}
        return follow_script(request) if "messages" in request.body else "from the server"

    server.respond = respond
    return "-o", "similarity=openai/digits", "-o", f"embeddings_url={server.url}"


def test_the_reference_takes_every_step_and_idle_none(cli):
    suite = atomic_data(receipt(), drawing())
    ran = cli.run(*suite, "--agent", "reference")
    assert [episode["task"] for episode in ran.episodes] == ["0.1", "0.2", "0.3", "1.1", "1.2"]
    found = values(ran)
    assert found["success"] == found["gta.arg_acc"] == found["gta.summ_acc"] == 1
    assert found["gta.inst_acc"] == pytest.approx(5 / 4)
    found = values(cli.run(*suite, "--agent", "idle"))
    assert found["success"] == found["gta.inst_acc"] == found["gta.tool_acc"] == found["calls"] == 0


def test_each_step_shows_the_reference_so_far_and_takes_one_turn(cli, server):
    server.respond = lambda _: completion([call("Calculator", expression="2*6"), call("OCR")])
    ran = cli.run(*atomic_data(receipt()), *server.flags, "--concurrency", 1)
    shown = [request.body["messages"] for request in server.requests]
    assert [len(messages) for messages in shown] == [2, 4, 7]
    assert picture() in shown[1][2]["tool_calls"][0]["function"]["arguments"]
    assert shown[1][3]["content"] == "6 each"
    assert "without calling a tool" in shown[2][-1]["content"]
    kinds = [episode["misstep"]["kind"] for episode in ran.episodes]
    assert kinds == ["wrong_tool", "wrong_value", "extra_call"]
    assert (values(ran)["gta.tool_acc"], values(ran)["calls"]) == (0.5, 1)


def test_react_takes_steps_too(cli, server):
    action = 'Thought: sum\nAction: Calculator\nAction Input: {"expression": "6*2"}'
    server.respond = lambda _: completion(action)
    ran = cli.run(*atomic_data(receipt()), *server.flags, "--agent", "react")
    assert ran.outcomes == ["failed", "passed", "failed"]


def test_part_of_a_number_passes_as_upstream_but_not_strictly(cli, server):
    server.respond = lambda _: completion("12.5")
    found = values(cli.run(*atomic_data(receipt()), *server.flags, "--task", "0.3"))
    assert (found["gta.summ_acc"], found["success"], found["strict_success"]) == (1, 1, 0)


def b64(data):
    return base64.b64encode(data).decode()


PNG_URL, PDF_URL = f"data:image/png;base64,{b64(PNG)}", f"data:application/pdf;base64,{b64(PDF)}"
WIRE = {
    "openai": [
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "b.pdf", "file_data": PDF_URL}},
    ],
    "openai-responses": [
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "b.pdf", "file_data": PDF_URL},
    ],
    "anthropic": [
        {"type": kind, "source": {"type": "base64", "media_type": media, "data": b64(data)}}
        for kind, media, data in [("image", "image/png", PNG), ("document", "application/pdf", PDF)]
    ],
    "gemini": [
        {"inlineData": {"mimeType": "image/png", "data": b64(PNG)}},
        {"inlineData": {"mimeType": "application/pdf", "data": b64(PDF)}},
    ],
}


@pytest.mark.parametrize("provider", WIRE)
def test_images_and_files_reach_each_provider(cli, server, provider):
    write("data/b.pdf", PDF), write("data/c.wav", b"RIFF....WAVE")
    suite = atomic_data(receipt(files=[{"path": p} for p in ("image/a.png", "b.pdf", "c.wav")]))
    server.respond = lambda _: Http(503)
    model = ["--model", f"{provider}/m", "--base-url", server.url, "--retries", 0]
    cli("run", *suite, *model, "--task", "0.1")
    body = server.requests[0].body
    said = (body.get("messages") or body.get("input") or body["contents"])[-1]
    parts = said.get("content") or said["parts"]
    assert [part for part in parts if "text" not in part] == WIRE[provider]
    assert "c.wav" in str(parts)


def test_files_can_go_by_path_alone(cli, server):
    cli.run(*atomic_data(receipt()), *server.flags, "--task", "0.1", "-o", "attach=off")
    assert server.requests[0].body["messages"][1]["content"].endswith(f"Files:\n{picture()}")


@pytest.mark.parametrize("name", ["../own.png", "..\\own.png", "link.png", "absolute"])
def test_a_path_may_not_leave_the_folder(cli, server, name):
    own = write("own.png", PNG).resolve()
    suite = atomic_data(receipt(files=[{"path": str(own) if name == "absolute" else name}]))
    Path("data/link.png").symlink_to(own)
    assert "outside" in cli.refused("run", *suite, *server.flags)
    assert not server.requests


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"files": [{"path": "gone.png"}]}, [], "task 0 needs gone.png"),
        ({"dialogs": []}, [], "dataset.json"),
        ({"tools": ["Calculater"]}, [], "Calculator"),
        ({}, ["-o", "mode=every"], "step-by-step or end-to-end"),
        ({}, ["-o", "office=off"], "-o office is no option of gta/atomic"),
        ({}, ["-o", "tools=bound.yaml"], "-o tools is no option of gta/atomic"),
        ({}, ["--faults", "P1"], "no tool runs"),
        ({}, ["-o", "unfamiliar=names"], "needs -o mode=end-to-end"),
        ({}, WHOLE, "no task is runnable without Calculator, OCR"),
        ({"gt_answer": ["A sum."]}, ["-o", "similarity=nowhere"], "scored by embeddings"),
    ],
)
def test_bad_input_is_named(cli, server, changes, flags, message):
    assert message in cli.refused("run", *atomic_data(receipt(**changes)), *server.flags, *flags)


def test_without_data(cli):
    assert "gta_dataset.zip" in cli.refused("run", "gta/atomic", "--agent", "idle")


def test_end_to_end_on_an_openapi_server_skips_a_task_with_an_unbound_tool(cli, server, tools):
    steps = call("OCR", image=picture()), call("Calculator", expression="6*2")
    suite = atomic_data(receipt(script(*steps, "Twelve.")), drawing(), receipt(script("13")))
    served = {"read_text": ["image"], "Calculator": ["expression"]}
    bound = openapi_tools(server, served, names={"OCR": "read_text"})
    ran = cli.run(*suite, *WHOLE, *bound, *server.flags)
    assert (ran.status, ran.outcomes) == (0, ["passed", "ungraded", "failed"])
    assert "no server for DrawBox" in ran.episodes[1]["error"]
    assert not ran.episodes[1]["events"]
    assert "no server for DrawBox" in ran.summary["notes"][0]
    assert "from the server" in ran.episodes[0]["events"][1]["result"]
    assert [r.body for r in server.requests if r.path == "/v1/read_text"] == [{"image": picture()}]
    assert ran.episodes[2]["misstep"]["kind"] == "missing_call"
    assert (values(ran)["gta.ans_acc"], values(ran)["gta.p_f1"]) == (0.5, pytest.approx(2 / 3))
    Path("bound.yaml").unlink()  # grading again needs no server
    assert cli.run(ran.path, command="grade").outcomes == ran.outcomes


def test_a_misplaced_box_passes_as_upstream_but_not_strictly(cli, server, tools):
    boxes = ["(0, 0, 10, 11)", "(10, 10, 20, 20)"]
    prompts = [script(call("DrawBox", image=picture(), bbox=box)) for box in boxes]
    suite = atomic_data(*map(drawing, [*prompts, script("I would rather not.")]))
    ran = cli.run(*suite, *WHOLE, *openapi_tools(server, INPUTS), *tools, *server.flags)
    assert ran.outcomes == ["passed", "passed", "failed"]
    assert [episode["metrics"]["strict_success"] for episode in ran.episodes] == [1, 0, 0]
    assert 0.9 < ran.episodes[1]["metrics"]["gta.ans_acc_i"] < 1


def test_end_to_end_on_an_mcp_server(cli):
    write(
        "bound.yaml",
        {"tools": [{"mcp": [sys.executable, notes_server.__file__]}], "names": {"OCR": "picture"}},
    )
    read = entry(
        "Read it.", calls("OCR", "x", image="image/a.png"), "12", receipt()["gt_answer"], ["OCR"]
    )
    ran = cli.run(*atomic_data(read), *WHOLE, "-o", "tools=bound.yaml", "--agent", "reference")
    assert ran.outcomes == ["passed"]
    assert ran.only["events"][1]["attachments"][0]["media_type"] == "image/png"


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({"tools": [{"openapi": "api.json"}]}, "a mock would make up results"),
        ({"tools": [{"mcp": "tools.json"}]}, "a saved list runs no tool"),
        ({"tools": [], "names": {"Ocr": "x"}}, "OCR"),
        ({"tools": [], "names": {"OCR": "x"}}, "'x'"),
        ({"tools": [], "output": "x"}, "outputs"),
        ({"tools": [], "outputs": "x"}, "there is no folder"),
    ],
)
def test_bad_bindings(cli, bindings, message):
    write("bound.yaml", bindings)
    flags = [*WHOLE, "-o", "tools=bound.yaml", "--agent", "idle"]
    assert message in cli.refused("run", *atomic_data(receipt()), *flags)


@pytest.mark.parametrize(("said", "strict"), [("It is $12.", 1), ("It is $12, or $13.", 0)])
def test_an_alias_that_opens_with_a_sign_fails_upstream_and_can_pass_strictly(
    cli, server, said, strict
):
    server.respond = lambda _: completion(said)
    suite = atomic_data(receipt(gt_answer={"whitelist": [["$12"]], "blacklist": [["$13"]]}))
    found = values(cli.run(*suite, *server.flags, "--task", "0.3"))
    assert (found["success"], found["strict_success"]) == (0, strict)


def test_the_folder_above_the_unpacked_archive_will_do(cli):
    atomic_data(receipt())
    Path("data").rename("gta_dataset")
    assert cli.run("gta/atomic", "--data", ".", "--agent", "reference").outcomes == ["passed"] * 3


def test_a_request_with_a_file_is_no_training_data(cli):
    suite = atomic_data(receipt(), receipt(files=[]))
    ran = cli.run(*suite, "--agent", "reference", "-o", "attach=on")
    exported = cli("export", ran.path, "--format", "finetune")
    assert len(exported.out.splitlines()) == 3
    assert "Left out 3 episodes: the user attached a file" in exported.err
