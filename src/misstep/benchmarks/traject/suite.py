"""TRAJECT-Bench as suites, whose tools replay recordings or call a ToolBench gateway."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from misstep.benchmarks.data import DataFolder, fetched_folder
from misstep.benchmarks.download import chosen_domains
from misstep.benchmarks.traject import TrajectOptions
from misstep.benchmarks.traject.data import (
    CATALOGUES,
    DOWNLOAD,
    CatalogueTool,
    TrajectCall,
    TrajectTask,
    answer_text,
    read_catalogue,
    read_tasks,
    replay_key,
)
from misstep.benchmarks.traject.scoring import TrajectGold, TrajectGradedSuite, make_task
from misstep.core import secrets
from misstep.core.chat import Models
from misstep.core.errors import EpisodeError
from misstep.core.settings import Settings
from misstep.core.task import Task
from misstep.core.values import JsonObject, decode, digest, encode
from misstep.core.world import Response, Tools, World, error_response, success_response
from misstep.episodes.suite import Fingerprint
from misstep.models.endpoint import check_base_url
from misstep.worlds.recorded import RecordedCall, RecordedTools

INSTRUCTIONS = (
    "Meet the user's request with the tools on offer. Make the calls that it needs and no "
    "others, then answer from what they return. The user cannot answer questions."
)

KEY_ENV = "TOOLBENCH_KEY"

_RESERVED = ("from", "class", "return", "false", "true", "id", "and")


class _DataSplit(NamedTuple):
    """One of the task files that a domain may have."""

    folder: str
    file: str
    suffix: str = ""  # of its tasks' ids
    wording: str = ""

    @property
    def sequential(self) -> bool:
        return self.folder == "sequential"


_SIMPLE = _DataSplit("parallel", "simple_ver.json", wording="simple")
_HARD = _DataSplit("parallel", "hard_ver.json", wording="hard")
_CHAINS = _DataSplit("sequential", "traj_query.json")
_EXTRA = _DataSplit("sequential", "simple_ver.json", "-extra")  # released, but not in the paper
_SPLITS = {
    "traject/parallel-simple": [_SIMPLE],
    "traject/parallel-hard": [_HARD],
    "traject/parallel": [_SIMPLE._replace(suffix="@simple"), _HARD._replace(suffix="@hard")],
    "traject/sequential": [_CHAINS],
}


class _ListedTask(NamedTuple):
    entry: TrajectTask
    domain: str
    split: _DataSplit


class TrajectSuite(TrajectGradedSuite):
    """One TRAJECT-Bench suite.

    It reads files lazily, since grading imported predictions needs none.
    """

    instructions = INSTRUCTIONS

    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings
        self.options = TrajectOptions.of(settings.options)
        self._splits = _SPLITS[name]
        if self.options.extra and _CHAINS in self._splits:
            self._splits = [*self._splits, _EXTRA]

    @property
    def has_data(self) -> bool:
        """Whether the tasks can be read without a download."""
        if self.settings.data:
            return True
        if self.options.domain or not DOWNLOAD.layout.find(DOWNLOAD.folder):
            return False
        return bool(self._files(self._splits[0]))

    @cached_property
    def _folder(self) -> DataFolder:
        needs = [CATALOGUES]
        if self.options.domain and not self.settings.data:
            needs += [file.path for file in DOWNLOAD.files(self.settings.options)]
        return fetched_folder(DOWNLOAD, self.settings, needs)

    @cached_property
    def _catalogues(self) -> dict[str, list[CatalogueTool]]:
        return {
            Path(name).name.removesuffix("_tool.json"): read_catalogue(self._folder, name)
            for name in self._folder.glob(f"{CATALOGUES}/*_tool.json")
        }

    @cached_property
    def source(self) -> RecordedTools:  # type: ignore[override]
        rows: dict[str, CatalogueTool] = {}
        listed = ((domain, row) for domain, found in self._catalogues.items() for row in found)
        # A name can be listed several times. The first listing in its own domain stands.
        for _, row in sorted(listed, key=lambda pair: pair[0] != pair[1].domain):
            rows.setdefault(row.name, row)
        tools = {name: row.spec() for name, row in rows.items()}
        shared = self._shared_recordings if self.options.replay else tuple
        source = RecordedTools(tools, digest(tools), shared, partial(replay_key, tools))
        if url := self.options.gateway:
            source.fallback, source.kind = ToolBenchGateway(url, rows, self.settings), "live"
        return source

    @cached_property
    def _domain_tools(self) -> dict[str, Tools]:
        tools = self.source.tools
        return {
            domain: {row.name: tools[row.name] for row in rows}
            for domain, rows in self._catalogues.items()
        }

    def _files(self, split: _DataSplit) -> dict[str, str]:
        """Return the split's file in each domain that has one."""
        names = self._folder.glob(f"{split.folder}/*/{split.file}")
        return {Path(name).parent.name: name for name in names}

    def _domains(self) -> list[str]:
        first = self._splits[0]
        if not (present := self._files(first)):
            raise self._folder.unusable(f"{first.folder}/*/{first.file}", "is missing")
        domains = chosen_domains(self.options.domain, present)
        for domain in domains:
            if domain not in self._catalogues:
                raise self._folder.unusable(f"{CATALOGUES}/{domain}_tool.json", "is missing")
        return domains

    @cached_property
    def _listed(self) -> dict[str, _ListedTask]:
        """The tasks by id.

        Domains alternate, so that `--limit` samples all, and pairs stay together.
        """
        found = [
            (index, _ListedTask(entry, domain, split))
            for domain in self._domains()
            for split in self._splits
            if (name := self._files(split).get(domain))
            for index, entry in enumerate(read_tasks(self._folder, name, split.sequential))
        ]
        found.sort(key=lambda pair: pair[0])
        return {f"{item.domain}-{index}{item.split.suffix}": item for index, item in found}

    @cached_property
    def fingerprints(self) -> Mapping[str, Fingerprint]:
        shared = {d: digest([INSTRUCTIONS, tools]) for d, tools in self._domain_tools.items()}
        return {
            task_id: Fingerprint(
                digest([entry.query, shared[domain], [c.executed_output for c in entry.calls]]),
                digest([[call.tool, call.lists()] for call in entry.calls]),
            )
            for task_id, (entry, domain, _) in self._listed.items()
        }

    def task(self, task_id: str) -> Task:
        entry, domain, split = self._listed[task_id]
        tools = self.source.tools
        absent = tuple(call.tool for call in entry.calls if call.tool not in tools)
        answer = answer_text(entry.final_answer)
        gold = TrajectGold(entry.calls, split.sequential, answer, domain, absent)
        tags = {"domain": domain, "solvable": "no" if absent else "yes"}
        tags |= {"wording": split.wording} if split.wording else {}
        return make_task(task_id, entry.query, gold, tools, tags)

    @cached_property
    def ids_by_query(self) -> dict[tuple[str, ...], str]:
        """Task ids, by query and the names of the gold tools, since some queries occur twice."""
        return {
            (item.entry.query, *(call.tool for call in item.entry.calls)): task_id
            for task_id, item in reversed(self._listed.items())
        }

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if settings.judge:
            await models.get("judge")

    def tools_for(self, task: Task) -> Tools:
        return self._domain_tools[task.data.domain]

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        own = map(_recording, task.data.calls) if self.options.replay else ()
        return self.source.open(self.start(task, seed), own, self.tools_for(task))

    def _shared_recordings(self) -> Iterator[RecordedCall]:
        """Yield the recordings of every task present, less the failures of upstream's gateway."""
        for split in (_SIMPLE, _HARD, _CHAINS, _EXTRA):
            for name in self._files(split).values():
                for entry in read_tasks(self._folder, name, split.sequential):
                    recordings = map(_recording, entry.calls)
                    yield from (r for r in recordings if not r.response.text.startswith("ERROR:"))


class ToolBenchGateway:
    """Sends a tool call to the gateway, in ToolBench's request format."""

    def __init__(self, url: str, rows: Mapping[str, CatalogueTool], settings: Settings) -> None:
        self.url, self.rows, self.settings = check_base_url(url), rows, settings
        self._key = os.environ.get(KEY_ENV, "").strip()
        for each in (secrets.known, secrets.given_to_servers):
            each.add(self._key, KEY_ENV)

    async def __call__(self, tool: str, args: JsonObject) -> Response:
        from misstep.models.http import post_json  # aiohttp is slow to import

        row, key = self.rows[tool], self._key
        api = _slug(row.api)
        body = {
            "category": row.domain,
            "tool_name": _slug(row.provider),
            "api_name": f"is_{api}" if api in _RESERVED else api,
            "tool_input": encode(args).decode(),
            "strip": "truncate",
            "toolbench_key": key,
        }
        headers = {"toolbench_key": key}
        payload = await post_json("the gateway", self.url, body, headers, self.settings)
        try:
            answer = secrets.given_to_servers.masked(decode(payload))
            if problem := answer.get("error"):
                return error_response(str(problem))
            return success_response(answer["response"])
        except (ValueError, AttributeError, KeyError):
            raise EpisodeError("the gateway's answer is not a ToolBench response") from None


def _recording(call: TrajectCall) -> RecordedCall:
    return RecordedCall(call.tool, call.args(), success_response(call.executed_output))


def _slug(name: str) -> str:
    """Return a name as ToolBench spells it."""
    slug = re.sub("[^\u4e00-\u9fa5a-z0-9]+", "_", name.lower()).strip("_")
    return f"get_{slug}" if slug[:1].isdigit() else slug
