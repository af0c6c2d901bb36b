"""An eval pack's tasks as episodes. Each keeps its files and its tree, so it can be regraded."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from misstep.benchmarks.gta import WORKFLOW
from misstep.benchmarks.gta.data import Tree, Turn
from misstep.benchmarks.gta.deliverables import MOST_BYTES, MOST_FILES
from misstep.benchmarks.gta.files import file_inside, read_file
from misstep.benchmarks.gta.judging import Rubric, as_tree
from misstep.core.errors import InputError
from misstep.core.expressions import as_text
from misstep.core.records import Attachment, Call, Episode, Event, Message
from misstep.core.shapes import read
from misstep.core.tasks import Task
from misstep.core.values import JsonObject, brief
from misstep.traces.formats import Origin, Trace


class _Reference(Struct):
    origin_prompt: list[str] | str
    full_tree: Tree

    @property
    def request(self) -> str:
        prompt = self.origin_prompt
        return prompt if isinstance(prompt, str) else "\n".join(prompt)


class _Packed(_Reference):
    task_id: int | str
    assistant_outputs: list[list[Turn]] = []
    attached_files: list[str] = []


def read_pack(pack: JsonObject, origin: Origin) -> Iterator[Trace | InputError]:
    if (version := pack.get("schema_version", 1)) != 1:
        raise origin.broken(f"only eval packs of schema_version 1 are read, not {brief(version)}")
    suite, data = origin.load_suite(WORKFLOW), origin.settings.data
    folders = [origin.path.parent, *([Path(data).expanduser()] if data else [])]
    for number, item in enumerate(pack["tasks"], 1):
        try:
            episode = _episode(read(item, _Packed, ()), folders)
        except InputError as error:
            yield origin.broken(f"task number {number}: {error}")
        else:
            yield Trace(episode=episode, suite=suite, task=stored_task(episode))


def stored_task(episode: Episode) -> Task:
    reference = read(episode.details["gta"], _Reference, ())
    rubric = Rubric(reference.request, as_tree(reference.full_tree))
    return Task(id=episode.task, prompt=reference.request, data=rubric)


def _episode(packed: _Packed, folders: list[Path]) -> Episode:
    events: list[Event] = [Message(actor="user", text=packed.request)]
    events += _events(next(iter(packed.assistant_outputs), []))
    if files := tuple(_files(packed, folders)):
        if len(events) == 1 or not isinstance(events[-1], Message):
            events.append(Message(actor="agent", text="", turn=events[-1].turn + 1))
        events[-1].attachments = files
    reference = msgspec.to_builtins(_Reference(packed.origin_prompt, packed.full_tree))
    return Episode(task=str(packed.task_id), events=events, details={"gta": reference})


def _events(turns: list[Turn]) -> list[Event]:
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
            said.aside = turn.call is not None
            events.append(said)
        if made := turn.call:
            error = as_text(turn.error) if turn.error else None
            args = made.arguments or {}
            events.append(Call(actor="agent", tool=made.name, args=args, result=None, error=error))
            events[-1].turn, events[-1].source = number, source
    return events


def _files(packed: _Packed, folders: list[Path]) -> Iterator[Attachment]:
    room, own = MOST_BYTES, f"/{packed.task_id}/files/"
    for number, name in enumerate(dict.fromkeys(packed.attached_files)):
        # A pack built elsewhere has that machine's paths, which still end as the layout says.
        _, in_layout, short = ("/" + name.replace("\\", "/")).rpartition(own)
        names = [name, own[1:] + short] if in_layout else [name]
        found = (file_inside(folder, n) for n in names for folder in folders)
        if (path := next(filter(None, found), None)) is None:
            raise InputError(
                f"{name!r} is not a file inside {' or '.join(map(str, folders))}; "
                "give the folder of the agent's results as --data"
            )
        try:
            file = read_file(path, short if in_layout else name, room if number < MOST_FILES else 0)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        room -= len(file.data)
        yield file
