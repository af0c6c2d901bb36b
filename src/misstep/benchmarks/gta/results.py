"""Reading GTA-Workflow's eval packs, which hold what an outside agent delivered.

Each episode keeps its files and its checkpoint tree, so that it can be graded again.
"""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.benchmarks.gta import WORKFLOW
from misstep.benchmarks.gta.data import CheckpointTree, GtaMessage, file_inside, read_attachment
from misstep.benchmarks.gta.deliverables import MAX_FILES, MAX_TOTAL_BYTES
from misstep.benchmarks.gta.scoring import WorkflowRubric, as_tree
from misstep.core.errors import InputError
from misstep.core.records import Attachment, Call, Episode, Event, Message
from misstep.core.task import Task
from misstep.core.validation import parse_as
from misstep.core.values import JsonObject, brief
from misstep.plans.expressions import as_text
from misstep.traces.base import ReadContext, Trace


class _PackRubric(Struct):
    origin_prompt: list[str] | str
    full_tree: CheckpointTree

    @property
    def request(self) -> str:
        prompt = self.origin_prompt
        return prompt if isinstance(prompt, str) else "\n".join(prompt)


class PackTask(_PackRubric):
    """What an outside agent did for one task."""

    task_id: int | str
    assistant_outputs: list[list[GtaMessage]] = []
    attached_files: list[str] = []


def read_pack(pack: JsonObject, origin: ReadContext) -> Iterator[Trace | InputError]:
    """Yield each of a pack's tasks as a trace, or an error if it is broken."""
    if (version := pack.get("schema_version", 1)) != 1:
        raise origin.error(f"only eval packs of schema_version 1 are read, not {brief(version)}")
    suite, folders = origin.load_suite(WORKFLOW), result_folders(origin)
    for number, item in enumerate(pack["tasks"], 1):
        try:
            episode = episode_of(parse_as(item, PackTask, ()), folders)
        except InputError as error:
            yield origin.error(f"task number {number}: {error}")
        else:
            yield Trace(episode=episode, suite=suite, task=stored_task(episode))


def result_folders(origin: ReadContext) -> list[Path]:
    """Return the folders in which an outside agent's files may lie."""
    data = origin.settings.data
    return [origin.path.parent, *([Path(data).expanduser()] if data else [])]


def stored_task(episode: Episode) -> Task:
    """Return the task that an imported episode stores in its details."""
    reference = parse_as(episode.details["gta"], _PackRubric, ())
    rubric = WorkflowRubric(reference.request, as_tree(reference.full_tree))
    return Task(id=episode.task, prompt=reference.request, data=rubric)


def episode_of(packed: PackTask, folders: list[Path]) -> Episode:
    """Return the task's episode, with its files. Raises `InputError` if one is not found."""
    events: list[Event] = [Message(actor="user", text=packed.request)]
    events += _events(next(iter(packed.assistant_outputs), []))
    if files := tuple(_attached_files(packed, folders)):
        if len(events) == 1 or not isinstance(events[-1], Message):
            events.append(Message(actor="agent", text="", turn=events[-1].turn + 1))
        events[-1].attachments = files
    reference = msgspec.to_builtins(_PackRubric(packed.origin_prompt, packed.full_tree))
    return Episode(task=str(packed.task_id), events=events, details={"gta": reference})


def _events(turns: list[GtaMessage]) -> list[Event]:
    events: list[Event] = []
    number = 0
    for source, turn in enumerate(turns):
        if turn.role == "tool" and events and isinstance(events[-1], Call):
            events[-1].result = turn.text
        if turn.role != "assistant":
            continue
        number += 1
        if turn.text.strip():
            said = Message(actor="agent", text=turn.text, turn=number, source=source)
            said.aside = turn.call is not None or turn.kind == "thought"
            events.append(said)
        if made := turn.call:
            error = as_text(turn.error) if turn.error else None
            args = made.arguments or {}
            events.append(Call(actor="agent", tool=made.name, args=args, result=None, error=error))
            events[-1].turn, events[-1].source = number, source
    return events


def _endings(name: str) -> list[str]:
    """Return the ends of another machine's path, the longest first, down to a folder and a file."""
    parts = name.replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(1, len(parts) - 1)]


def _attached_files(packed: PackTask, folders: list[Path]) -> Iterator[Attachment]:
    bytes_left, own = MAX_TOTAL_BYTES, f"/{packed.task_id}/files/"
    for number, name in enumerate(dict.fromkeys(packed.attached_files)):
        # A pack built elsewhere has that machine's paths, which still end as the layout says.
        _, in_layout, short = ("/" + name.replace("\\", "/")).rpartition(own)
        names = [name, own[1:] + short] if in_layout else [name, *_endings(name)]
        found = (file_inside(folder, n) for n in names for folder in folders)
        if (path := next(filter(None, found), None)) is None:
            raise InputError(
                f"{name!r} is not a file inside {' or '.join(map(str, folders))}; "
                "give the folder of the agent's results as --data"
            )
        try:
            file = read_attachment(
                path, short if in_layout else name, bytes_left if number < MAX_FILES else 0
            )
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        bytes_left -= len(file.data)
        yield file
