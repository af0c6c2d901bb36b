"""Runs with chosen outcomes, and a suite that stand-in models pass at chosen rates."""

from pathlib import Path

from misstep.core.records import Episode, Misstep, Verdict
from misstep.core.settings import Settings
from misstep.episodes.suite import Fingerprint
from misstep.grading.checks import CHECKS
from misstep.grading.context import Check
from misstep.runner.runfile import RunFile, RunHeader
from support.bank import task, write_suite
from support.model_server import completion

OUTCOMES = {"+": "passed", "-": "failed", "!": "errored", "?": "ungraded"}


def episode(name, mark="+", trial=0, category="arguments", reason="wrong", **fields):
    made = Episode(task=name, trial=trial, outcome=OUTCOMES[mark], **fields)
    if mark == "-":
        made.misstep = Misstep(0, "agent", category, "wrong_value", reason)
        made.checks = made.checks or [Verdict("calls", False, reason)]
    if mark == "?":
        made.checks = [Verdict("answer", None, "could not tell what the answer was")]
    return made


def episodes(marks, **fields):
    """One task for each word, and one trial for each mark: "+- ++" is two tasks of two trials."""
    return [
        episode(f"t{number}", mark, trial, **fields)
        for number, word in enumerate(marks.split())
        for trial, mark in enumerate(word)
    ]


def write_run(name, played, changed=(), missing=0, tools=None, suite="bank", **settings):
    played = episodes(played) if isinstance(played, str) else played
    path, settings = Path(f"{name}.db"), Settings(**{"model": f"openai/{name}", **settings})
    header = RunHeader(suite=suite, source=suite, settings=settings, tools=tools or {})
    header.planned = len(played) + missing
    tasks = {e.task: Fingerprint("new" if e.task in changed else "setup", "c") for e in played}
    RunFile.create(path, header, tasks)
    with RunFile.writing(path) as run:
        for each in played:
            run.save(each)
    return path


def graded_suite(server, tasks=20, **top):
    """The model `openai/pN` passes N tasks in every ten. Returns the suite and its flags."""

    def respond(request):
        number = int(request.body["messages"][-1]["content"])
        return completion("yes" if number % 10 < int(request.body["model"][1:]) else "no")

    server.respond = respond
    made = [task([], f"t{n}", says=["yes"]) | {"prompt": str(n)} for n in range(tasks)]
    return write_suite(made, **top), "--base-url", server.url


def doubting_suite(monkeypatch, subject="what was meant"):
    """A suite with a task that any agent passes, and one whose only check is always unclear."""

    async def doubt(subject, context):
        if subject:
            context.readings.doubt(subject)

    check, find, names = Check(lambda data, *_: data, doubt), CHECKS.find, CHECKS.names()
    monkeypatch.setattr(CHECKS, "names", lambda: [*names, "doubt"])
    monkeypatch.setattr(CHECKS, "find", lambda name: check if name == "doubt" else find(name))
    doubted = task([], "doubted", checkpoints=[{"doubt": subject}])
    return write_suite([task([], "plain", doubt=""), doubted])
