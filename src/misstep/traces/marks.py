"""What grading needs and other tools' formats have no place for: faults, waits and the ending.

An export carries these under one key, so that it grades the same when it is read back.
"""

from collections import defaultdict

import msgspec
from msgspec import Struct

from misstep.core.errors import unknown
from misstep.core.faults import KINDS
from misstep.core.records import (
    NO_FAULT,
    Call,
    Episode,
    Event,
    Fault,
    Message,
    Wait,
    calls_in,
    messages_in,
)
from misstep.core.values import Json, shorten

KEY = "misstep.marks"


class Marks(Struct, omit_defaults=True):
    """A place counts the agent's calls and the user's messages, which every format keeps."""

    faults: str = NO_FAULT
    stop: str = "finished"
    error: str | None = None
    errored: bool = False
    gave_up: bool = False
    injected: dict[int, Fault] = {}  # by the call's place, from 1
    times: dict[int, float] = {}
    unseen: dict[int, list[Call | Wait]] = {}  # waits and the user's calls, after that place


def marks_of(episode: Episode) -> Marks | None:
    """None if there is nothing to mark."""
    marks = Marks(episode.faults, episode.stop, episode.details.get("grading_error", episode.error))
    marks.errored = episode.outcome == "errored" and "grading_error" not in episode.details
    place = 0
    for event in episode.events:
        place += _has_place(event)
        if isinstance(event, Message):
            marks.gave_up |= event.gave_up
        elif isinstance(event, Wait) or event.actor == "user":
            marks.unseen.setdefault(place, []).append(event)
        else:
            if event.fault:
                marks.injected[place] = event.fault
            if event.time:
                marks.times[place] = event.time
    return None if marks == Marks() else marks


def restore_marks(episode: Episode, data: Json) -> None:
    """Raises ValueError if the data is not what `marks_of` gives."""
    if data is None:
        return
    try:
        marks = msgspec.convert(data, Marks, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(f"{KEY}: {error}") from None
    episode.faults, episode.stop, episode.error = marks.faults, marks.stop, marks.error
    if marks.errored:
        episode.outcome = "errored"
    said = [message for _, message in messages_in(episode.events, "agent")]
    if marks.gave_up and said:
        said[-1].gave_up = True
    episode.events = _marked(episode.events, marks)
    check_faults(episode)


def check_faults(episode: Episode) -> None:
    """Raises ValueError for a kind of fault that grading does not know."""
    for _, call in calls_in(episode.events):
        if call.fault and call.fault.kind not in KINDS:
            raise ValueError(unknown("fault kind", shorten(call.fault.kind), KINDS))


def _marked(events: list[Event], marks: Marks) -> list[Event]:
    """A wait goes straight after its place; the user's calls go just before the next one."""
    waits: dict[int, list[Event]] = defaultdict(list)
    users_calls: dict[int, list[Event]] = defaultdict(list)
    for place, unseen in marks.unseen.items():
        for hidden in unseen:
            (waits if isinstance(hidden, Wait) else users_calls)[place].append(hidden)
    place, marked = 0, list(waits[0])
    for event in events:
        if not _has_place(event):
            marked.append(event)
            continue
        marked += [*users_calls.pop(place, ()), event, *waits[place + 1]]
        place += 1
        if isinstance(event, Call):
            event.fault, event.time = marks.injected.get(place), marks.times.get(place, 0.0)
    return marked + [call for calls in users_calls.values() for call in calls]


def _has_place(event: Event) -> bool:
    if isinstance(event, Message):
        return event.actor == "user" and not event.aside
    return isinstance(event, Call) and event.actor == "agent"
