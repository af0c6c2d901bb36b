"""VAKRA's dialogues, gold, databases and source: downloading them, and reading them."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, get_args
from urllib.parse import quote

import msgspec
from msgspec import Struct

from misstep.benchmarks.data import DataFolder, fetched_folder
from misstep.benchmarks.download import (
    DataLayout,
    Download,
    RawOptions,
    RemoteFile,
    chosen_domains,
    pinned_files,
    print_status,
    read_listing,
)
from misstep.benchmarks.vakra import COMMIT, REVISION, Split, VakraDataOptions, VakraDownloadOptions
from misstep.benchmarks.vakra.endpoints import (
    APP_FILE,
    ROUTES_FOLDER,
    derive_endpoints,
    served_domains,
)
from misstep.benchmarks.vakra.world import Universe
from misstep.core.errors import InputError
from misstep.core.settings import Settings
from misstep.core.validation import as_list
from misstep.core.values import JsonObject
from misstep.files.disk import read_text
from misstep.files.documents import parse_yaml
from misstep.worlds.sql.table_tools import SELECTION_TOOLS, SLOT_TOOLS

LISTINGS = "https://huggingface.co/api/datasets/ibm-research/VAKRA/tree/"
_CONTENTS = "https://huggingface.co/datasets/ibm-research/VAKRA/resolve/"
SOURCE_URL = f"https://raw.githubusercontent.com/IBM/vakra/{COMMIT}/"
_TOKEN = "HF_TOKEN"

SOURCE_FILES = pinned_files(__package__)
DECOYS_FILE = "environment/retrievers/domain_negatives.json"
DESCRIPTIONS_FILE = "environment/retrievers/domain_description_dict.json"
_SOURCE_FOLDER = "source"  # where `fetch` puts those, so that it never alters a checkout's own
_DOCUMENTS_FOLDER, _DOCUMENTS_FILE = "indexed_documents", "chroma.sqlite3"

DIRECTORIES = {
    1: "capability_1_bi_apis",
    2: "capability_2_dashboard_apis",
    3: "capability_3_multihop_reasoning",
    4: "capability_4_multiturn",
}
INITIAL_TOOL = "initialize_active_data"

_IN_SLOT = {tool.spec.name for tool in SLOT_TOOLS}
_IN_BOTH = _IN_SLOT & {tool.spec.name for tool in SELECTION_TOOLS}


class _LfsPointer(msgspec.Struct):
    oid: str


class _ListingEntry(msgspec.Struct):
    type: str
    path: str
    size: int | None = None
    oid: str | None = None
    lfs: _LfsPointer | None = None

    def as_file(self, revision: str) -> RemoteFile:
        checksum = self.lfs.oid if self.lfs else self.oid
        url = f"{_CONTENTS}{revision}/{quote(self.path)}"
        return RemoteFile(self.path, self.size, checksum, url)


def _list_files(folder: str, suffix: str, options: VakraDownloadOptions) -> list[RemoteFile]:
    revision = quote(options.revision or REVISION, safe="")
    url = f"{LISTINGS}{revision}/{quote(folder)}?recursive=true"
    try:
        entries = msgspec.json.decode(read_listing(url, _TOKEN), type=list[_ListingEntry])
    except ValueError as error:
        raise InputError(f"{url} is not a list of files: {error}") from None
    return [e.as_file(revision) for e in entries if e.type == "file" and e.path.endswith(suffix)]


def _files_to_fetch(given: RawOptions) -> list[RemoteFile]:
    """Return the chosen domains' files, from the host's listing. The whole data set is 35 GB."""
    options = VakraDownloadOptions.of(given)
    if not options.domain:
        raise InputError("VAKRA is fetched by domain; add -o domain=NAME, such as hockey")
    by_domain: dict[str, list[RemoteFile]] = {}
    for file in _list_files(options.split, ".json", options):
        by_domain.setdefault(PurePosixPath(file.path).stem, []).append(file)
    files, databases, needs_source = [], [], False
    for domain in chosen_domains(options.domain, by_domain):
        files += by_domain[domain]
        uses_tables = [DIRECTORIES[1] in file.path for file in by_domain[domain]]
        if any(uses_tables):
            databases.append(domain)
        if not (all(uses_tables) or options.server):
            needs_source = True
            databases += sharing_a_prefix(domain, _pinned_domains())
    for domain in dict.fromkeys(databases):
        files += _list_files(f"databases/{domain}", ".sqlite", options)
    if options.documents:
        files += _list_files(_DOCUMENTS_FOLDER, f"/{_DOCUMENTS_FILE}", options)
    if needs_source:
        files += (
            file._replace(
                path=f"{_SOURCE_FOLDER}/{file.path}", url=SOURCE_URL + file.path, is_public=True
            )
            for file in SOURCE_FILES
        )
    # Inputs come last, so that an interrupted fetch leaves no task without its gold.
    return sorted(files, key=lambda file: "/input/" in file.path)


def _pinned_domains() -> list[str]:
    paths = (file.path for file in SOURCE_FILES if file.path.startswith(ROUTES_FOLDER))
    return [PurePosixPath(path).stem for path in paths]


def sharing_a_prefix(domain: str, domains: Iterable[str]) -> list[str]:
    """Return the domains whose endpoints upstream offers for this one, as `movie_3` for `movie`."""
    return [name for name in domains if name.startswith(domain)]


def _report_endpoints(root: Path) -> None:
    """Derive every endpoint of the fetched source, and say which could not be."""
    source = DataFolder(root / _SOURCE_FOLDER, "fetch a domain of capabilities 2 to 4 again")
    if not all((source.root / file.path).exists() for file in SOURCE_FILES):
        return
    count, problems = 0, list[tuple[str, str]]()
    for domain in served_domains(source):
        derived = derive_endpoints(source, domain)
        count += sum(endpoint.query is not None for endpoint in derived.endpoints)
        problems += derived.problems.items()
    print_status(f"Derived {count:,} of {count + len(problems):,} endpoints.")
    for name, problem in problems:
        print_status(f"  Not {name}: {problem}")


DOWNLOAD = Download(
    name="vakra",
    licence="by IBM Research, under CC BY-NC-SA 4.0, which forbids commercial use",
    base_url=f"{_CONTENTS}{REVISION}/",
    files=_files_to_fetch,
    layout=DataLayout(get_args(Split), candidates=[".", "data"]),
    options=VakraDownloadOptions,
    token_env=_TOKEN,
    finish=_report_endpoints,
)


class VakraTurn(Struct):
    """One question of a dialogue. Earlier turns have their answers."""

    turn_id: int
    query: str
    answer: Any = None


class _InputDialogue(Struct):
    turns: list[VakraTurn]


class _InputRecord(Struct):
    uuid: str
    dialogue: _InputDialogue
    additional_instructions: str | None = None


class VakraCall(Struct):
    """A gold call. Later calls refer to its result by its `label`."""

    name: str
    arguments: JsonObject = {}
    label: str | None = None

    def current_name(self, tools: Collection[str]) -> str:
        """Return the tool's name among these. Older gold has longer names."""
        name = re.sub("^retriever_clapnq_", "query_", self.name)
        return name if name in tools else re.sub(r"_v1_.*_get$", "", name)


class _GoldSequence(Struct):
    tool_call: list[VakraCall] = []
    tool_response: Any = None


class _GoldTurn(Struct):
    answer: Any = None
    sequence: list[_GoldSequence] | _GoldSequence = []


class _GoldRecord(Struct):
    uuid: str
    output: list[_GoldTurn]


class VakraGold(Struct):
    """The gold of a dialogue's last turn, which alone is scored."""

    answer: Any
    calls: list[VakraCall]
    responses: list[Any]

    @property
    def refuses(self) -> bool:
        """Whether the right answer is that there is none."""
        return "i can not answer" in str(self.answer).lower()

    def universe(self) -> Universe:
        """Infer the task's universe.

        The first call gives the table, and the first call that is in only one tool set gives the
        set.
        """
        if not self.calls:
            raise ValueError("it has no calls")
        opening, *rest = self.calls
        distinctive = next((call.name for call in rest if call.name not in _IN_BOTH), None)
        kind = "slot_filling" if distinctive in (None, *_IN_SLOT) else "selection"
        return msgspec.convert({"init_args": opening.arguments, "server_type": kind}, Universe)


class VakraTask(Struct):
    """One dialogue, with its gold where that is published. It is the `data` of Misstep's task."""

    capability: int
    domain: str
    uuid: str
    turns: list[VakraTurn]
    policy: str
    gold: VakraGold | None


def _read_tasks(folder: DataFolder, capability: int, inputs: str) -> Iterator[VakraTask]:
    """Yield the tasks in a file of inputs, with their gold from the `output` folder beside it."""
    outputs, domain = inputs.replace("/input/", "/output/"), PurePosixPath(inputs).stem
    has_gold = (folder.root / outputs).exists()
    golds = folder.read(outputs, list[_GoldRecord], strict=False) if has_gold else []
    last_turns = {gold.uuid: gold.output[-1] for gold in golds if gold.output}
    for given in folder.read(inputs, list[_InputRecord], strict=False):
        if not given.dialogue.turns:
            raise folder.unusable(inputs, f"has no turns in the dialogue {given.uuid}")
        gold = _flatten_gold(last_turns[given.uuid]) if given.uuid in last_turns else None
        policy = given.additional_instructions or ""
        yield VakraTask(capability, domain, given.uuid, given.dialogue.turns, policy, gold)


def _flatten_gold(turn: _GoldTurn) -> VakraGold:
    sequences: list[_GoldSequence] = as_list(turn.sequence)
    calls = [call for sequence in sequences for call in sequence.tool_call]
    responses = [r for sequence in sequences for r in as_list(sequence.tool_response or [])]
    return VakraGold(turn.answer, calls, responses)


def find_tasks(capabilities: Sequence[int], settings: Settings) -> Iterator[VakraTask]:
    """Yield the tasks of these capabilities, in the split and domains that the options choose."""
    options = VakraDataOptions.of(settings.options)
    split = options.split
    domains = [glob.escape(domain) for domain in options.domain] or ["*"]
    # Few domains have all four capabilities, so among several, any one will do.
    required = DIRECTORIES[capabilities[0]] if len(capabilities) == 1 else "*"
    needs = [f"{split}/{required}/input/{domain}.json" for domain in domains]
    folder = fetched_folder(DOWNLOAD, settings, needs)
    for capability in capabilities:
        for domain in domains:
            for name in folder.glob(f"{split}/{DIRECTORIES[capability]}/input/{domain}.json"):
                yield from _read_tasks(folder, capability, name)


def find_database(name: str, settings: Settings, domain: str) -> Path:
    """Return the file of a database that a domain's tools read."""
    return _find_file(f"databases/{name}/{name}.sqlite", settings, {"domain": domain})


def find_documents(domain: str, settings: Settings) -> Path:
    """Return the file that holds the documents of every domain."""
    part = {"domain": domain, "documents": "true"}
    return _find_file(f"{_DOCUMENTS_FOLDER}/{_DOCUMENTS_FILE}", settings, part)


def _find_file(name: str, settings: Settings, part: RawOptions) -> Path:
    return fetched_folder(DOWNLOAD, settings, [glob.escape(name)], part).root / name


def find_source(domain: str, settings: Settings) -> DataFolder:
    """Return upstream's source: the checkout that holds the data, or else what `fetch` gets."""
    folder = fetched_folder(DOWNLOAD, settings, [], {"domain": domain})
    for root in (folder.root, folder.root.absolute().parent):
        if (root / APP_FILE).exists():
            return DataFolder(root, f"check out upstream's commit {COMMIT}")
    needs = [f"{_SOURCE_FOLDER}/{file.path}" for file in SOURCE_FILES]
    folder = fetched_folder(DOWNLOAD, settings, needs, {"domain": domain})
    return folder._replace(root=folder.root / _SOURCE_FOLDER)


class UniverseFile:
    """Upstream's mapping from uuid to universe. It is large, so an entry is parsed when needed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        entries = re.split(r"\n(?=[\w'\"])", read_text(path))
        self._entries = {entry.partition(":")[0].strip("'\""): entry for entry in entries}

    def get(self, uuid: str) -> Universe | None:
        if uuid not in self._entries:
            return None
        (entry,) = parse_yaml(self._entries[uuid], self.path).values()
        try:
            return msgspec.convert(entry, Universe)
        except msgspec.ValidationError as error:
            raise InputError(f"{self.path}: the entry {uuid} is not a universe: {error}") from None
