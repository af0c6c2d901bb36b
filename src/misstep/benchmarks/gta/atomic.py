"""What the two modes of `gta/atomic` share: the data, and the reference that it holds."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from misstep.benchmarks.gta.answers import Similarity
from misstep.benchmarks.gta.base import GtaSuite
from misstep.benchmarks.gta.data import (
    Aliases,
    Archive,
    AtomicEntry,
    Function,
    Requested,
    Turn,
    input_paths,
    read_entries,
    read_tools,
)
from misstep.core.errors import InputError, unknown
from misstep.core.plan import CallStep, Plan, Say
from misstep.core.settings import Settings
from misstep.core.tasks import Task
from misstep.core.values import brief, digest
from misstep.core.world import Tools
from misstep.episodes.suite import Fingerprint


class Atomic(GtaSuite):
    archive = Archive("gta_dataset", "dataset.json")
    instructions = (
        "Answer the user's request, with the tools on offer where they help. Make one call at a "
        "time, and give a tool a file by its path. The user cannot answer questions."
    )

    def __init__(self, name: str, settings: Settings, options: Sequence[str] = ()) -> None:
        super().__init__(name, settings, ("similarity", *options))
        self.similarity = Similarity(settings)

    @cached_property
    def described(self) -> Tools:
        return read_tools(self.folder)

    @cached_property
    def entries(self) -> dict[str, AtomicEntry]:
        entries = read_entries(self.folder, self.archive.tasks, AtomicEntry)
        for key, entry in entries.items():
            for name in entry.tool_names:
                if name not in self.described:
                    problem = unknown("tool", name, self.described)
                    raise InputError(f"task {key} does not fit toolmeta.json: {problem}")
        return entries

    def fingerprint(self, entry: AtomicEntry) -> Fingerprint:
        tools = [self.described[name] for name in entry.tool_names]
        setup = [self.instructions, entry.dialogs[0], entry.files, tools]
        return Fingerprint(digest(setup), digest([entry.dialogs, entry.gt_answer]))

    def dialog(self, key: str) -> list[Turn]:
        """The reference, with each argument that names one of the task's files made absolute."""
        entry = self.entries[key]
        paths = input_paths(entry, self.folder.root, key)
        return [_located(turn, paths) for turn in entry.dialogs]

    def posed(self, key: str) -> Task:
        entry = self.entries[key]
        tags = {"answer": _kind_of(entry.answer)}
        return replace(self.request(key, entry), tools=entry.tool_names, tags=tags)

    def tools_for(self, task: Task) -> Tools:
        return {name: self.described[name] for name in task.tools or ()}

    def load_similarity(self) -> None:
        """So that a missing model is found before the run spends anything."""
        try:
            _ = self.similarity.model
        except InputError as error:
            raise InputError(
                f"some of these tasks are scored by embeddings, but {error}; "
                "-o similarity=MODEL names another model, or a folder"
            ) from None


def _located(turn: Turn, paths: dict[str, Path]) -> Turn:
    if (call := turn.call) is None:
        return turn
    args = {
        name: str(paths.get(value, value)) if isinstance(value, str) else value
        for name, value in (call.arguments or {}).items()
    }
    return replace(turn, tool_calls=[Requested(Function(call.name, args))])


def _kind_of(answer: Aliases | list[str] | None) -> str:
    return "image" if answer is None else "exact" if isinstance(answer, Aliases) else "open"


def plan_of(turns: Sequence[Turn]) -> Plan:
    return tuple(
        CallStep(turn.call.name, turn.call.arguments or {}) if turn.call else Say(turn.text)
        for turn in turns
        if turn.role == "assistant"
    )


def wrong_answer(text: str, answer: Aliases | list[str], score: float) -> str:
    if not isinstance(answer, Aliases):
        return f"{brief(text)} has a similarity of only {score:.2f} to {brief(answer[0])}"
    barred = f", and none of {brief(answer.blacklist)}" if answer.blacklist else ""
    return f"{brief(text)} must hold one of each group in {brief(answer.whitelist)}{barred}"
