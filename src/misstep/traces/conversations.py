"""An episode as the turns that its agent saw and took, for the formats that hold only those."""

from collections.abc import Iterator
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from misstep.core.errors import InputError
from misstep.core.records import Call, Episode, Event, Message, Usage
from misstep.core.tasks import UNFAMILIAR_TWIN, Task
from misstep.core.values import encode
from misstep.core.world import ToolSpec
from misstep.episodes.suite import Suite
from misstep.traces.formats import IMPORTED, IMPORTED_AGENT, Export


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

    def __iter__(self) -> Iterator[Episode]:
        return (episode for episode in self.run.episodes if episode.events)

    def model(self, episode: Episode) -> str | None:
        if self.run.settings.agent not in ("reference", "idle", IMPORTED_AGENT):
            return self.run.settings.model
        traced: str | None = episode.details.get(IMPORTED, {}).get("model")
        return traced

    def instructions(self, episode: Episode) -> str:
        """A trace keeps its own; a run's are in its suite."""
        if IMPORTED in episode.details or "instructions" in episode.details:
            return str(episode.details.get("instructions", ""))
        task = self._task(episode)
        return self._suite.instructions_for(task) if self._suite and task else ""

    def tools(self, episode: Episode) -> list[ToolSpec]:
        """Those that were offered, as far as the suite describes them."""
        if self._suite is None:
            return []
        specs = dict(self._suite.source.tools)
        if task := self._task(episode):
            specs |= self._suite.tools_for(task)
        offered = [name for event in episode.events for name in event.offered or ()]
        names = offered or [name for name, spec in specs.items() if spec.actor == "agent"]
        return [specs[name] for name in dict.fromkeys(names) if name in specs]

    @cached_property
    def _suite(self) -> Suite | None:
        try:
            return self.run.load_suite()
        except InputError:
            return None

    def _task(self, episode: Episode) -> Task | None:
        name = episode.task.removesuffix(UNFAMILIAR_TWIN)
        return self._suite.task(name) if self._suite and name in self._suite.fingerprints else None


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
