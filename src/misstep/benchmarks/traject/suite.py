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
from misstep.benchmarks.traject.download import DOWNLOAD, ROOT
from misstep.benchmarks.traject.scoring import Gold, Scored, make_task
from misstep.core.chat import Models
from misstep.core.errors import InputError, unknown
from misstep.core.options import choice, names_in
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import digest
from misstep.core.world import Tools, World, returned
from misstep.episodes.suite import Fingerprint, check_options
from misstep.suites.downloads import data_folder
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
        extra = choice(settings, "extra", ("off", "on")) == "on" and _CHAINS in _SPLITS[name]
        self._splits = _SPLITS[name] + [_EXTRA] * extra
        self._replays = choice(settings, "replay", ("on", "off")) == "on"
        if not self._replays and not settings.options.get("gateway"):
            raise InputError("with -o replay=off, calls need somewhere to go: add -o gateway=URL")

    @property
    def has_data(self) -> bool:
        """Whether the tasks can be read without a download."""
        return bool(self.settings.data) or (
            not self.settings.options.get("domain")
            and (DOWNLOAD.folder / ROOT / "tools").is_dir()
            and bool(self._files(self._splits[0]))
        )

    @cached_property
    def _root(self) -> Path:
        data = self.settings.data
        if data and (folder := Path(data).expanduser() / "tools").is_dir():
            return folder.parent
        part = {key: value for key, value in self.settings.options.items() if key == "domain"}
        needs = [file.path for file in DOWNLOAD.files(part)] if part and not data else []
        return data_folder(DOWNLOAD, self.settings, [f"{ROOT}/tools", *needs], part) / ROOT

    @cached_property
    def _catalogues(self) -> dict[str, list[Row]]:
        paths = sorted((self._root / "tools").glob("[!.]*_tool.json"))
        return {path.name.removesuffix("_tool.json"): read_catalogue(path) for path in paths}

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

    def _files(self, split: _Split) -> dict[str, Path]:
        paths = sorted((self._root / split.folder).glob(f"*/{split.file}"))
        return {path.parent.name: path for path in paths}

    def _domains(self) -> list[str]:
        first = self._splits[0]
        present, wanted = self._files(first), names_in(self.settings.options, "domain")
        if not present:
            path = self._root / first.folder / "<domain>" / first.file
            raise InputError(f"there is no {path}; `misstep fetch traject` gets the tasks")
        for domain in wanted or present:
            if domain not in present:
                raise InputError(f"{self.name}: {unknown('domain', domain, present)}")
            if domain not in self._catalogues:
                path = self._root / "tools" / f"{domain}_tool.json"
                raise InputError(f"{path} is missing; `misstep fetch traject` gets it")
        return wanted or list(present)

    @cached_property
    def _listed(self) -> dict[str, _Listed]:
        """The domains take turns, so that `--limit` samples them all, and twins stay together."""
        found = [
            (index, _Listed(entry, domain, split))
            for domain in self._domains()
            for split in self._splits
            if (path := self._files(split).get(domain))
            for index, entry in enumerate(read_entries(path, split.folder == "sequential"))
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
        gold = Gold(entry.calls, split.folder == "sequential", answer, domain, absent)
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
            for path in self._files(split).values():
                for entry in read_entries(path, split.folder == "sequential"):
                    recordings = map(_recording, entry.calls)
                    yield from (r for r in recordings if not r.response.text.startswith("ERROR:"))


def _recording(call: GoldCall) -> Recording:
    return Recording(call.tool, call.args(), returned(call.executed_output))
