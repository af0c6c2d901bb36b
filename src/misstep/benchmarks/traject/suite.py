"""The suites: whichever domains are in the data folder, with their recordings as the world."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from misstep.benchmarks.traject.arguments import replay_key
from misstep.benchmarks.traject.data import (
    Entry,
    GoldCall,
    Row,
    answer_text,
    read_catalogue,
    read_entries,
)
from misstep.benchmarks.traject.download import CATALOGUES, DOWNLOAD
from misstep.benchmarks.traject.scoring import Gold, Scored, make_task
from misstep.core.chat import Models
from misstep.core.errors import InputError
from misstep.core.options import switch
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World, returned
from misstep.episodes.suite import Fingerprint, check_options
from misstep.suites.published.downloads import chosen_domains
from misstep.suites.published.folder import DataFolder, fetched_folder
from misstep.worlds.recorded import RecordedTools, Recording

INSTRUCTIONS = (
    "Meet the user's request with the tools on offer. Make the calls that it needs and no "
    "others, then answer from what they return. The user cannot answer questions."
)


class _Split(NamedTuple):
    folder: str
    file: str
    suffix: str = ""  # of its tasks' ids
    wording: str = ""

    @property
    def sequential(self) -> bool:
        return self.folder == "sequential"


_SIMPLE = _Split("parallel", "simple_ver.json", wording="simple")
_HARD = _Split("parallel", "hard_ver.json", wording="hard")
_CHAINS = _Split("sequential", "traj_query.json")
_EXTRA = _Split("sequential", "simple_ver.json", "-extra")  # in the release, but not in the paper
_SPLITS = {
    "traject/parallel-simple": [_SIMPLE],
    "traject/parallel-hard": [_HARD],
    "traject/parallel": [_SIMPLE._replace(suffix="@simple"), _HARD._replace(suffix="@hard")],
    "traject/sequential": [_CHAINS],
}


class _Listed(NamedTuple):
    entry: Entry
    domain: str
    split: _Split


class TrajectSuite(Scored):
    """Reads no file until it must, since grading imported predictions needs none."""

    instructions = INSTRUCTIONS

    def __init__(self, name: str, settings: Settings) -> None:
        check_options(settings, ("domain", "extra", "gateway", "replay"))
        self.name, self.settings = name, settings
        self._splits = _SPLITS[name]
        if switch(settings, "extra") and _CHAINS in self._splits:
            self._splits = [*self._splits, _EXTRA]
        self._replays = switch(settings, "replay", default=True)
        if not self._replays and not settings.options.get("gateway"):
            raise InputError("with -o replay=off, calls need somewhere to go: add -o gateway=URL")

    @property
    def has_data(self) -> bool:
        """Whether the tasks can be read without a download."""
        if self.settings.data:
            return True
        if self.settings.options.get("domain") or not DOWNLOAD.layout.find(DOWNLOAD.folder):
            return False
        return bool(self._files(self._splits[0]))

    @cached_property
    def _folder(self) -> DataFolder:
        needs, options = [CATALOGUES], self.settings.options
        if options.get("domain") and not self.settings.data:
            needs += [file.path for file in DOWNLOAD.files(options)]
        return fetched_folder(DOWNLOAD, self.settings, needs)

    @cached_property
    def _catalogues(self) -> dict[str, list[Row]]:
        return {
            Path(name).name.removesuffix("_tool.json"): read_catalogue(self._folder, name)
            for name in self._folder.glob(f"{CATALOGUES}/*_tool.json")
        }

    @cached_property
    def source(self) -> RecordedTools:  # type: ignore[override]
        rows: dict[str, Row] = {}
        listed = ((domain, row) for domain, found in self._catalogues.items() for row in found)
        # A name can be listed several times. The first listing in its own domain stands.
        for _, row in sorted(listed, key=lambda pair: pair[0] != pair[1].domain):
            rows.setdefault(row.name, row)
        tools = {name: row.spec() for name, row in rows.items()}
        shared = self._shared_recordings if self._replays else tuple
        source = RecordedTools(tools, digest(tools), shared, partial(replay_key, tools))
        if url := self.settings.options.get("gateway"):
            from misstep.benchmarks.traject.gateway import Gateway

            source.fallback, source.kind = Gateway(url, rows, self.settings), "live"
        return source

    @cached_property
    def _domain_tools(self) -> dict[str, Tools]:
        tools = self.source.tools
        return {
            domain: {row.name: tools[row.name] for row in rows}
            for domain, rows in self._catalogues.items()
        }

    def _files(self, split: _Split) -> dict[str, str]:
        """The split's file in each domain that has one."""
        names = self._folder.glob(f"{split.folder}/*/{split.file}")
        return {Path(name).parent.name: name for name in names}

    def _domains(self) -> list[str]:
        first = self._splits[0]
        if not (present := self._files(first)):
            raise self._folder.unusable(f"{first.folder}/*/{first.file}", "is missing")
        domains = chosen_domains(self.settings.options, present)
        for domain in domains:
            if domain not in self._catalogues:
                raise self._folder.unusable(f"{CATALOGUES}/{domain}_tool.json", "is missing")
        return domains

    @cached_property
    def _listed(self) -> dict[str, _Listed]:
        """The domains take turns, so that `--limit` samples them all, and twins stay together."""
        found = [
            (index, _Listed(entry, domain, split))
            for domain in self._domains()
            for split in self._splits
            if (name := self._files(split).get(domain))
            for index, entry in enumerate(read_entries(self._folder, name, split.sequential))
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
        gold = Gold(entry.calls, split.sequential, answer, domain, absent)
        tags = {"domain": domain, "solvable": "no" if absent else "yes"}
        tags |= {"wording": split.wording} if split.wording else {}
        return make_task(task_id, entry.query, gold, tools, tags)

    @cached_property
    def ids_by_query(self) -> dict[tuple[str, ...], str]:
        """A query, and then the names of its gold tools, since some queries occur twice."""
        return {
            (item.entry.query, *(call.tool for call in item.entry.calls)): task_id
            for task_id, item in reversed(self._listed.items())
        }

    async def prepare(self, ids: Sequence[str], settings: Settings, models: Models) -> None:
        if settings.judge_model:
            await models.get("judge")

    def tools_for(self, task: Task) -> Tools:
        return self._domain_tools[task.data.domain]

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[World]:
        own = map(_recording, task.data.calls) if self._replays else ()
        return self.source.open(self.start(task, seed), own, self.tools_for(task))

    def _shared_recordings(self) -> Iterator[Recording]:
        """Every task's, in every file present, less the failures of upstream's gateway."""
        for split in (_SIMPLE, _HARD, _CHAINS, _EXTRA):
            for name in self._files(split).values():
                for entry in read_entries(self._folder, name, split.sequential):
                    recordings = map(_recording, entry.calls)
                    yield from (r for r in recordings if not r.response.text.startswith("ERROR:"))


def _recording(call: GoldCall) -> Recording:
    return Recording(call.tool, call.args(), returned(call.executed_output))
