"""GTA on a stand-in that speaks as upstream's tool server does, and upstream's prediction files."""

from pathlib import Path

from support.file_server import TEXT, b64, fields, operation, serve_files
from support.gta import PDF, PNG, judging, text_of, values, write
from support.model_server import Http, call, script

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
TREE = [{"id": "a", "requirements": "9"}]
SPEC = operation(
    "DrawBox",
    MULTIPART,
    fields(image=TEXT | {"format": "image;binary"}, bbox=TEXT),
    TEXT | {"format": "image/png;base64"},
) | operation(
    "PdfFileGenerator",
    FORM,
    fields(filename=TEXT, image_paths=TEXT, output_dir=TEXT),
    TEXT | {"format": "application/pdf;base64"},
)


def tasks(*prompts):
    entries = {}
    for key, prompt in enumerate(prompts, 7):
        write(f"up/gta_dataset_v2/{key}/in.png", PNG + b"%d" % key)
        dialogs, files = [{"role": "user", "content": prompt}], [{"path": f"{key}/in.png"}]
        entries[key] = {"dialogs": dialogs, "files": files, "sub_tasks": TREE}
    write("up/gta_dataset_v2/end.json", entries)
    return "--data", "up"


def run(cli, server, *prompts, score=float, more=()):
    write("api.json", {"openapi": "3.1.0", "paths": SPEC | dict(more)})
    write("bound.yaml", {"tools": [{"openapi": "api.json", "base_url": server.url}]})
    flags = ["-o", "tools=bound.yaml", "-o", "unbound=omit", *server.flags, *judging(server, score)]
    return cli.run("gta/workflow", *tasks(*prompts), *flags)


def test_each_episodes_own_drawing_reaches_the_judge(cli, server, monkeypatch):
    def reply(tool, parts):
        if tool == "DrawBox":
            return b64(parts["image"].data + b" boxed")
        if "output_dir" not in parts:
            return Http(400)
        paths = parts["image_paths"].data.decode().split(",")
        return b64(PDF + b"".join(Path(path).read_bytes() for path in paths))

    serve_files(server, monkeypatch, reply)
    paths = {key: str(Path(f"up/gta_dataset_v2/{key}/in.png").resolve()) for key in (7, 8)}
    prompts = [
        script(
            call("DrawBox", image=paths[key], bbox="1"),
            call("DrawBox", image=paths[15 - key], bbox="1"),
            call("PdfFileGenerator", filename="r", image_paths=paths[key]),
            call("PdfFileGenerator", filename="r", image_paths="r.pdf, in.png"),
            f"Done with {key}.",
        )
        for key in (7, 8)
    ]
    found = values(run(cli, server, *prompts))
    assert (found["gta.tool_sr"], found["gta.files_unseen"]) == (0.75, 0)
    judged = [request for request in server.requests if request.body["model"] == "judge"]
    for key in (7, 8):
        (request,) = [each for each in judged if f"\nDone with {key}." in text_of(each)]
        _, report, picture = request.body["messages"][-1]["content"]
        own = PNG + b"%d" % key
        assert picture["image_url"]["url"].endswith(b64(own + b" boxed"))
        assert report["file"]["file_data"].endswith(b64(PDF + PDF + own + own))


def test_the_servers_trouble_is_not_the_agents(cli, server, monkeypatch):
    def reply(tool, _):
        return "/elsewhere/a.png" if tool == "Plot" else Http(400, {"detail": "ImportError('x')"})

    serve_files(server, monkeypatch, reply)
    prompts = script(call("Plot", command="x"), "Done."), script(call("DrawBox", image="in.png"))
    plot = operation("Plot", FORM, fields(command=TEXT))
    ran = run(cli, server, *prompts, score=lambda _: 0, more=plot)
    assert (ran.outcomes, values(ran)["gta.files_unseen"]) == (["failed", "errored"], 1)
    misstep = ran.episodes[0]["misstep"]
    assert (misstep["blame"], misstep["kind"]) == ("server", "lost_file")


def predicted(prompt, *steps, files=()):
    sample = {"gold": [[]], "prediction": [steps], "origin_prompt": [prompt], "steps": []}
    return sample | {"full_tree": TREE, "attached_files": files, "assistant_outputs": []}


def test_upstreams_predictions_are_graded(cli, server):
    def made(arguments, **more):
        function = {"name": "Plot", "arguments": arguments}
        return {"role": "assistant", "tool_calls": [{"function": function}], **more}

    steps = [{"role": "assistant", "content": "Hm.", "meta": {"type": "thought"}}]
    steps += [made("not JSON", error={"msg": "bad"}), {"role": "tool", "content": None}]
    steps += [made({}), {"role": "tool", "content": [{"type": "image", "content": "made/a.png"}]}]
    steps += [{"role": "assistant", "content": "Here it is."}]
    crash = {"role": "assistant", "content": "[LagentAgentError] 503", "meta": {"type": "error"}}
    files = ["/other/machine/made/a.png", "https://example.org/a.html"]
    samples = [predicted("Tools: …\nPlot it.", *steps, files=files), predicted("Other.", crash)]
    samples += [predicted("Lost.", files=["made/b.png"])]
    path = write("out/gta_bench_end_2.json", dict(enumerate(samples)))
    write("up/made/a.png", PNG)
    ran = cli.run(path, *tasks("Plot it."), *judging(server, float), command="grade")
    outcomes = {episode["task"]: episode["outcome"] for episode in ran.episodes}
    assert outcomes == {"7": "passed", "2.1": "errored"}
    assert (values(ran)["gta.tool_sr"], values(ran)["gta.files_unseen"]) == (0.5, 0)
    assert any("sample 2" in note for note in ran.summary["notes"])
    (request,) = server.requests
    assert "Here it is." in text_of(request) and b64(PNG) in str(request.body)
    atomic = write("prediction.json", {"0": samples[0] | {"full_tree": None}})
    assert "only GTA-Workflow's" in cli.refused("grade", atomic)
