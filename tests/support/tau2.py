"""τ²-bench's data and goldens from ../shared, and ways to drive the suite without a run file."""

import asyncio
import atexit
import gzip
import hashlib
import json
import shutil
import tarfile
import tempfile
from functools import cache
from pathlib import Path

import msgspec

from misstep.benchmarks.tau2.data import DomainFiles
from misstep.benchmarks.tau2.suite import Tau2Suite
from misstep.core.chat import AssistantMessage
from misstep.core.settings import Settings
from support.shared import shared


@cache
def data_folder():
    """Upstream's layout, with its wording."""
    source = shared("data", "tau2")
    folder = Path(tempfile.mkdtemp(prefix="tau2-"))
    atexit.register(shutil.rmtree, folder)
    with tarfile.open(source / "upstream.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    for name in ("prompts.json", "tool_schemas.json"):
        shutil.copy(source / name, folder)
    return folder


def lines(*path):
    with gzip.open(shared("data", "tau2", *path)) as file:
        return [msgspec.json.decode(line) for line in file]


def golden(name):
    return lines("golden", f"{name}.jsonl.gz")


@cache
def files_of(domain):
    return DomainFiles(domain, Settings(data=str(data_folder())), verify=True)


@cache
def suite_of(domain, **options):
    """Suites of one domain share its loaded files, which are the costly part."""
    return Tau2Suite(files_of(domain), Settings(options=options))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def finish(coroutine):
    return asyncio.run(coroutine)


def say(role, text):
    return {"role": role, "content": text}


def exchange(name, /, result="{}", *, requestor="assistant", error=False, **arguments):
    """A recorded call and its result."""
    call = {"id": "c", "name": name, "arguments": arguments, "requestor": requestor}
    answer = {"role": "tool", "id": "c", "content": result, "requestor": requestor, "error": error}
    return [{"role": requestor, "tool_calls": [call]}, answer]


def results_file(domain, tasks, simulations, solo=False):
    agent, user = ("llm_agent_solo", "dummy_user") if solo else ("llm_agent", "user_simulator")
    info = {
        "agent_info": {"implementation": agent, "llm": "scripted"},
        "user_info": {"implementation": user},
        "environment_info": {"domain_name": domain},
    }
    return {"info": info, "tasks": tasks, "simulations": simulations}


class ScriptedJudge:
    def __init__(self, verdicts):
        self.verdicts, self.requests = verdicts, []

    async def get(self, role):
        return self

    async def complete(self, request):
        self.requests.append(request)
        results = [{"reasoning": "scripted", "metExpectation": met} for met in self.verdicts]
        return AssistantMessage(json.dumps({"results": results}))
