"""An episode as the turns that its agent saw and took, for the formats that hold only those."""

import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message, Usage
from misstep.core.tasks import UNFAMILIAR_TWIN, Task
from misstep.core.terminal import printable
from misstep.core.values import counted, encode
from misstep.episodes.faulting import instructions_under
from misstep.episodes.suite import Fingerprint, Suite
from misstep.traces.formats import IMPORTED, IMPORTED_AGENT, Export, NoSuite


class Turn(NamedTuple):
    """A message of the user's, or one reply of the agent's."""

    actor: str
    text: str
    calls: dict[str, Call]  # by an id that is unique in the episode
    reasoning: str
    usage: Usage | None


class Conversations:
    """The episodes of a run that were played, and what their agent was given."""

    def __init__(self, run: Export) -> None:
        self.run = run
        self._unprompted = 0  # episodes whose instructions were asked for, and are lost

    def __iter__(self) -> Iterator[Episode]:
        yield from (episode for episode in self.run.episodes if episode.events)
        if self._unprompted:
            gone = isinstance(self._suite, InputError)
            why = self._suite if gone else "the suite changed after the run"
            lacking = f"No system prompt for {counted(self._unprompted, 'episode')}"
            print(printable(f"{lacking}: {why}"), file=sys.stderr)

    def model(self, episode: Episode) -> str | None:
        if self.run.settings.agent not in ("reference", "idle", IMPORTED_AGENT):
            return self.run.settings.model
        traced: str | None = episode.details.get(IMPORTED, {}).get("model")
        return traced

    def instructions(self, episode: Episode) -> str:
        """A trace keeps its own; a run's are in its suite, unless that has changed."""
        if IMPORTED in episode.details or "instructions" in episode.details:
            return str(episode.details.get("instructions", ""))
        if isinstance(self._suite, Suite) and (task := self.task(episode)):
            return instructions_under(self._suite, task, episode.faults, self.run.settings)
        self._unprompted += 1
        return ""

    def required_suite(self) -> Suite | None:
        """None if the run never had one. Raises `InputError` if it had, and that is gone."""
        if isinstance(self._suite, NoSuite):
            return None
        if isinstance(self._suite, InputError):
            raise self._suite
        return self._suite

    def task(self, episode: Episode) -> Task | None:
        """The episode's task, if the suite still has it as it was."""
        name, suite = episode.task.removesuffix(UNFAMILIAR_TWIN), self._suite
        if isinstance(suite, Suite) and name in suite.fingerprints:
            return None if self.has_changed(episode) else suite.task(name)
        return None

    def has_changed(self, episode: Episode) -> bool:
        """Whether anything that the agent could meet differs in the suite now."""
        then = self._tasks.get(episode.task)
        if not (then and then.setup and isinstance(self._suite, Suite)):
            return False  # a trace that was paired with no task has no fingerprint
        now = self._suite.fingerprints.get(episode.task.removesuffix(UNFAMILIAR_TWIN))
        return now is None or now.setup != then.setup

    @cached_property
    def _tasks(self) -> Mapping[str, Fingerprint]:
        return self.run.tasks()

    @cached_property
    def _suite(self) -> Suite | InputError:
        try:
            return self.run.load_suite()
        except InputError as error:
            return error


def turns_of(events: list[Event]) -> Iterator[Turn]:
    """Waits, and a simulated user's own calls and asides, are left out."""
    seen = [(index, event) for index, event in enumerate(events) if _is_seen(event)]
    taken: set[str] = set()
    for _, group in groupby(seen, key=lambda pair: _turn_key(*pair)):
        together = dict(group)
        texts = [event.text for event in together.values() if isinstance(event, Message)]
        calls = {
            _fresh_id(event, index, taken): event
            for index, event in together.items()
            if isinstance(event, Call)
        }
        head = next(iter(together.values()))
        yield Turn(head.actor, "\n".join(filter(None, texts)), calls, head.reasoning, head.usage)


def arguments_of(call: Call) -> str:
    if call.refusal in ("malformed", "cut_off"):
        return call.raw or ""
    return encode(call.args).decode()


def _is_seen(event: Event) -> bool:
    if isinstance(event, Message):
        return event.actor == "agent" or not event.aside
    return isinstance(event, Call) and event.actor == "agent"


def turn_start(events: list[Event], index: int) -> int:
    """Where the turn that holds this event begins."""
    key = _turn_key(index, events[index])
    while index and _is_seen(last := events[index - 1]) and _turn_key(index - 1, last) == key:
        index -= 1
    return index


def _turn_key(index: int, event: Event) -> tuple[int, int | None]:
    """What is said aloud is a turn of its own. Calls share one with the words beside them."""
    aloud = isinstance(event, Message) and not event.aside
    return event.turn, index if aloud else None


def _fresh_id(call: Call, index: int, taken: set[str]) -> str:
    call_id = call.id
    while not call_id or call_id in taken:
        call_id = f"{call_id or 'call'}_{index}"
    taken.add(call_id)
    return call_id
